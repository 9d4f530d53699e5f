from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
from scipy import special

import proxicausal as pc
from proxicausal.datasets import lagged_proxies, panel_proxies, worker_panel

from ..design import Ablation, Design
from ..pages import Figure

TITLE = "Panels"
ROLES = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w"}


def unbalanced(seed, units=300, spread=3.0):
    """Units stay for 1 to 12 periods. Every column has effects of its own, and the effect varies with U and x."""
    rng = np.random.default_rng(seed)
    stays = rng.integers(1, 13, units)
    unit, period = np.repeat(np.arange(units), stays), np.concatenate([np.arange(each) for each in stays])
    own = rng.standard_normal((4, units))[:, unit] + rng.standard_normal((4, 12))[:, period] / 2
    u, x, z, w = rng.standard_normal((4, len(unit)))
    a = rng.random(len(unit)) < special.expit(u + x / 2 + own[0] / 2 - 1)
    noise = rng.standard_t(5, len(unit)) * np.exp(rng.standard_normal(units) / 3)[unit]
    y = a * (1 + (u + x) / 2) + u + x + own[0] + spread * own[1] + noise
    columns = {"y": y, "a": a, "z": u + z + spread * own[2], "w": u + w + spread * own[3], "x": x}
    roles = ROLES | {"covariates": "x", "absorb": ["unit", "period"]}
    return pc.datasets.Simulation(pd.DataFrame(columns | {"unit": unit, "period": period}), roles, 1.0)


def lasting(seed, units=2500, periods=4, shift=0.0):
    """Half of U's variance lasts as long as the unit. The unit's own pull on the treatment may `shift` its proxies."""
    rng = np.random.default_rng(seed)
    unit = np.repeat(np.arange(units), periods)
    (mean, pull), (u, z, w, y) = rng.standard_normal((2, units))[:, unit], rng.standard_normal((4, len(unit)))
    u = u + mean
    a = rng.random(len(unit)) < special.expit(u + pull - 1)
    columns = {"y": a * (1 + u / 2) + u + pull + y, "a": a, "z": u + shift * pull + z, "w": u + shift * pull + w}
    return pc.datasets.Simulation(pd.DataFrame(columns | {"unit": unit}), ROLES | {"absorb": "unit"}, 1.0)


def staggered(seed, states=40, years=12):
    """States adopt a policy one after another, sooner where U has been high; errors persist."""
    rng = np.random.default_rng(seed)
    u, z, w, y = rng.standard_normal((4, states, years))
    u, y = u.cumsum(axis=1) / 2, y.cumsum(axis=1) / 2
    a = np.maximum.accumulate(rng.random((states, years)) < special.expit(u - 2.5), axis=1)
    state, year = np.indices((states, years))
    columns = {"y": a + u + y + year / 3, "a": a, "z": u + z / 2, "w": u + w / 2, "state": state, "year": year}
    data = pd.DataFrame({name: each.ravel() for name, each in columns.items()})
    return pc.datasets.Simulation(data, ROLES | {"absorb": ["state", "year"]}, 1.0)


def twins(seed, pairs=340):
    """Schooling is reported twice with errors, and each family confounds it."""
    rng = np.random.default_rng(seed)
    pair = np.repeat(np.arange(pairs), 2)
    family, (own, first, second, noise) = rng.standard_normal(pairs)[pair], rng.standard_normal((4, 2 * pairs))
    true = own + 2 * family
    columns = {"y": true + 3 * family + noise, "first": true + first, "second": true + second, "pair": pair}
    roles = {"outcome": "y", "treatment": "first", "second_reading": "second", "absorb": "pair"}
    return pc.datasets.Simulation(pd.DataFrame(columns), roles, 1.0)


def design(method, name, simulate, runs=400, **keywords):
    return Design(method, name, simulate, keywords={"method": method, **keywords}, runs=runs)


def lagged(units, periods, **keywords):
    """The first and the last period have no lag or no lead."""
    return partial(lagged_proxies, units, periods + 2, **keywords)


UNNAMED = design("2sls", "100 × 30, no cluster named", panel_proxies, cluster=None)
LASTING = design("g-formula", "the effect varies with a lasting confounder", lasting, 100)
DESIGNS = [
    design("2sls", "100 × 30, common shocks, two-way clusters", panel_proxies, 1000),
    design("g-formula", "100 × 30, common shocks, two-way clusters", panel_proxies),
    design("g-formula", "workers, firms and years", worker_panel),
    design("g-formula", "workers, firms and years", partial(worker_panel, 20_000), 100),
    design("g-formula", "unbalanced, varying effect", unbalanced),
    design("g-formula", "unbalanced, varying effect", partial(unbalanced, units=5000), 100),
    LASTING,
    design("g-formula", "the same, with shifts that go with the treatment", partial(lasting, shift=1.0), 100),
    design("g-formula", "staggered adoption in 40 states", staggered),
    Design("2sls", "twins, two readings", twins, function="instrumental"),
    design("2sls", "lead and lag, 500 × 5, pooled", lagged(500, 5)),
    design("2sls", "lead and lag, 60 × 30, units absorbed", lagged(60, 30), absorb="unit"),
    replace(design("2sls", "the same, U less persistent", lagged(60, 30, persistence=0.5), absorb="unit"), kind="weak"),
    design("2sls", "lead and lag, 200 × 100, units absorbed", lagged(200, 100), 200, absorb="unit"),
]
ABLATIONS = [Ablation("absorbed-clusters", UNNAMED), Ablation("lasting-confounder", LASTING)]


def figures(first_seed):
    """The bias that the limits on leads and lags prevent, with those limits lifted."""
    for periods in (10, 20, 30):
        panels = (lagged(2000, periods)(seed=first_seed + run) for run in range(20))
        with mock.patch.multiple("proxicausal.data.short_panels", FEWEST_PERIODS=0, MOST_UNITS_A_PERIOD=np.inf):
            fits = [pc.proximal(each.data, **each.roles, absorb="unit", method="2sls") for each in panels]
        errors = [fit.effects[0].inference.estimate for fit in fits]
        measured = f"{np.mean(errors):.3f} ± {np.std(errors) / np.sqrt(len(errors)):.3f}"
        yield Figure(f"Bias of a lead and a lag in 2,000 absorbed units of {periods} periods (refused)", measured)
