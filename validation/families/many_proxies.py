from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import proxicausal as pc
from proxicausal.datasets import faint_proxies, image_proxies, many_codes

from ..design import Ablation, Design

TITLE = "Many proxies"
RUNS = 200
ROLES = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w"}


def with_vectors(y, a, z, w):
    return pc.datasets.Simulation(pd.DataFrame({"y": y, "a": a, "z": list(z), "w": list(w)}), ROLES, 1.0)


def readings(rng, factors, columns, size):
    """Noisy columns with random loadings on each factor."""
    loadings = rng.normal(0, size, (factors.shape[1], columns))
    return factors @ loadings + rng.standard_normal((len(factors), columns))


def confounded(rng, u):
    a = 1 * (rng.random(len(u)) < expit(0.8 * u.sum(axis=1)))
    return a + u.sum(axis=1) + rng.standard_normal(len(u)), a


def one_sided_factor(seed, n=2000, columns=60, seen_by="w", size=0.4):
    """Two confounders, of which one kind of proxy reflects only the first."""
    rng = np.random.default_rng(seed)
    u = rng.standard_normal((n, 2))
    z, w = (readings(rng, u[:, : 1 + (kind == seen_by)], columns, size) for kind in "zw")
    return with_vectors(*confounded(rng, u), z, w)


def faint_one_sided_factor(seed, n=2000, columns=8, loading=0.13):
    """The second confounder has a small `loading` on each outcome proxy, against the first's 0.6."""
    rng = np.random.default_rng(seed)
    u = rng.standard_normal((n, 2))
    z, w = 0.6 * u[:, :1] + rng.standard_normal((2, n, columns))
    return with_vectors(*confounded(rng, u), z, w + loading * np.resize([1, -1], columns) * u[:, 1:])


def two_slices(seed, n=2000, columns=60):
    """Both kinds are halves of one embedding, of a noisy reading of the confounder and of 20 other topics."""
    rng = np.random.default_rng(seed)
    u = rng.standard_normal((n, 1))
    text = np.hstack([u + rng.standard_normal((n, 1)), rng.standard_normal((n, 20))])
    return with_vectors(*confounded(rng, u), *np.hsplit(readings(rng, text, 2 * columns, 1), 2))


def panels(seed, n=2000, columns=60, factors=3):
    rng = np.random.default_rng(seed)
    u = rng.standard_normal((n, factors))
    return with_vectors(*confounded(rng, u), *(readings(rng, u, columns, 0.3) for _ in range(2)))


def along_the_curve(result, simulation):
    curve = result.curve(at=np.linspace(-1.25, 1.25, 11))
    truths = simulation.truth["response"](curve.treatment)
    return [
        (row.estimate, [(row.conf_low, row.conf_high)], at) for row, at in zip(curve.itertuples(), truths, strict=True)
    ]


def design(name, simulate, kind="valid", method="g-formula", runs=RUNS, **settings):
    return Design(method, name, simulate, kind, keywords={"method": method}, runs=runs, **settings)


def broken(name, simulate, runs=50, **settings):
    return design(name, simulate, "broken", runs=runs, **settings)


DESIGNS = [
    design("codes, 200 a side", many_codes),
    design("faint, 100 a side", faint_proxies),
    design("fainter, 100 a side", partial(faint_proxies, loading=0.06), "weak", runs=50),
    design("irrelevant, 100 a side", partial(faint_proxies, loading=0), "weak"),
    design("three factors, 60 a side", panels, runs=50),
    design("images, 1,024 pixels a side", image_proxies, method="kernel", runs=30, score=along_the_curve),
    broken("60 a side, a factor that only W sees", one_sided_factor),
    broken("6 a side, a factor that only W sees", partial(one_sided_factor, columns=6)),
    broken("8 a side, a factor that only W barely sees", faint_one_sided_factor),
    broken("4 a side, a factor that only W barely sees", partial(faint_one_sided_factor, columns=4), most_wrong=None),
    broken("30 a side, the same, at half the loading", partial(faint_one_sided_factor, columns=30, loading=0.065)),
    broken("60 a side, a factor that only Z sees", partial(one_sided_factor, seen_by="z")),
    broken("two slices of one embedding", two_slices),
]
ABLATIONS = [
    Ablation(
        "many-proxies",
        broken("30 a side, a factor that only W barely sees", partial(faint_one_sided_factor, columns=30), runs=30),
    )
]
