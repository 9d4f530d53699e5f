"""Studies that lose people, to death or to dropout."""

from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit

from ..periods import Period
from .simulation import Simulation, coin, roles_of


def missing_outcomes(
    n: int = 3000, *, seed: int = 0, dropout: Literal["observed", "hidden"] = "observed", strength: float = 1.0
) -> Simulation:
    """One treatment, whose outcome Y = A + U + A U / 2 + X / 2 + noise is often missing. The effect is 1.

    Y is seen with probability expit(1 − 0.8 A D), where the driver D is the outcome proxy or the confounder.

    Args:
        n: The number of rows.
        seed: Fixes the draw.
        dropout: "observed" makes the outcome proxy the driver, and "hidden" the confounder.
        strength: Scales how well Z reflects U; 0 makes it irrelevant.
    """
    rng = np.random.default_rng(seed)
    x, u, *noise = rng.standard_normal((5, n))
    a = coin(rng, 0.6 * u + 0.3 * x)
    z, w = strength * u + 0.3 * a + 0.6 * noise[0], u + 0.3 * x + 0.6 * noise[1]
    y = a + u + 0.5 * a * u + 0.5 * x + 0.5 * noise[2]
    seen = rng.random(n) < expit(1 - 0.8 * a * (w if dropout == "observed" else u))
    data = pd.DataFrame({"y": np.where(seen, y, np.nan), "a": a, "z": z, "w": w, "x": x})
    return Simulation(data, roles_of(data.columns) | {"dropout": dropout}, 1.0)


def cohort_visits(n: int = 4000, *, seed: int = 0, strength: float = 1.0, long: bool = True) -> Simulation:
    """Two visits, between which some die and others leave. The outcome is 1 for the dead, or for a later event.

    Death depends on the confounder and the treatment, and leaving on the treatment and the outcome proxy.
    `effect` is always against never treating, −0.129, and `truth["means"]` has the risk under each regime.

    Args:
        n: The number of people.
        seed: Fixes the draw.
        strength: Scales how well the treatment proxies reflect the confounder; 0 makes them irrelevant.
        long: Give a row a visit, and not a row a person.
    """
    rng = np.random.default_rng(seed)
    (x, u, *noise), draws = rng.standard_normal((7, n)), rng.random((5, n))
    a = draws[0] < expit(0.6 * u + 0.3 * x)
    w = u + 0.3 * x + 0.6 * noise[0]
    first = pd.DataFrame({"a": a * 1.0, "z": strength * u + 0.3 * a + 0.6 * noise[1], "w": w})
    died = draws[1] < expit(-2 + 0.6 * u - 0.5 * a)
    stayed = ~died & (draws[2] < expit(1.2 + 0.3 * a - 0.2 * w - 0.8 * a * w))
    later = 0.6 * u - 0.3 * a + 0.8 * noise[2]
    then = draws[3] < expit(-0.3 + 0.6 * a + 0.6 * later)
    second = pd.DataFrame(
        {"a": then * 1.0, "z": strength * later + 0.3 * then + 0.6 * noise[3], "w": later + 0.6 * noise[4]}
    )
    y = np.where(died, 1, np.where(stayed, draws[4] < expit(-1 + 0.3 * u + 0.6 * later - 0.5 * then), np.nan))

    means = {(a0, a1): _risk(a0, a1) for a0, a1 in np.ndindex(2, 2)}
    effect, roles = means[1, 1] - means[0, 0], {"outcome": "y", "covariates": ["x"]}
    if not long:
        data = first.add_suffix("0").join(second[stayed].add_suffix("1")).assign(x=x, died=died * 1.0, y=y)
        periods = [
            Period(treatment=f"a{t}", treatment_proxies=f"z{t}", outcome_proxies=f"w{t}", death=death)
            for t, death in enumerate(["died", None])
        ]
        return Simulation(data, {**roles, "periods": periods}, effect, {"means": means})
    rows = [
        first.assign(visit=0, x=x, died=died * 1, y=np.where(died, y, np.nan)),
        second.assign(visit=1, x=x, died=0, y=y)[stayed],
    ]
    data = pd.concat(rows).rename_axis("person").sort_index(kind="stable").reset_index()
    columns = {"id": "person", "time": "visit", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w"}
    return Simulation(data, {**roles, **columns, "death": "died"}, effect, {"means": means})


def _risk(first: int, second: int) -> float:
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    u, weights = nodes[:, None], weights / weights.sum()
    dying, later = expit(-2 + 0.6 * u - 0.5 * first), 0.6 * u - 0.3 * first + 0.8 * nodes
    return float(weights @ (dying + (1 - dying) * expit(-1 + 0.3 * u + 0.6 * later - 0.5 * second)) @ weights)
