from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from proxicausal.datasets import Simulation, mediated_effect, vaccine_study

from ..design import Ablation, Design

TITLE = "Mediation and test-negative studies"
# The tested are this rare among those drawn, so that odds of up to this many can be met.
POOL = 8
TRUTHS = {}
ROLES = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w", "covariates": "x"}


def proxies(rng, u, a, x, kind):
    """Normal ones, binary ones, or two of each kind for the one confounder."""
    if kind == "binary":
        z, w = (np.where(rng.random(len(u)) < np.where(u > 0, 0.85, 0.15), "high", "low") for _ in range(2))
        return {"z": z, "w": w}
    noise = 0.6 * rng.standard_normal((4, len(u)))
    found = {"z": u + 0.3 * a + noise[0], "w": u + 0.3 * x + noise[1]}
    return found | ({"z2": 0.7 * u + noise[2], "w2": 0.7 * u + noise[3]} if kind == "four" else {})


def roles_of(data):
    return ROLES | {
        f"{role}_proxies": [name for name in data if name[0] == letter]
        for role, letter in (("treatment", "z"), ("outcome", "w"))
    }


def pathways(seed, n=3000, mediator="normal", outcome="line", proxy="normal", shift=0.8):
    """The truth is the mean of each potential outcome in a large draw."""
    means = {
        "line": lambda a, m, u, x: a + 0.5 * m + 0.25 * a * m + u + 0.5 * x,
        "products": lambda a, m, u, x: a + m * (0.5 + 0.3 * u + 0.3 * x) + u + 0.5 * x,
        "curves": lambda a, m, u, x: a + 0.5 * m + 0.2 * m**2 + u + 0.3 * u**2 + np.cos(1.5 * x),
        "binary": lambda a, m, u, x: expit(-1.5 + 0.5 * a + 0.7 * m + 0.7 * u + 0.3 * x),
    }

    def draw(rng, size):
        u, x, noise = rng.standard_normal((3, size))
        u = np.sign(u) if proxy == "binary" else u
        m = np.array([shift * a + 0.7 * u + 0.3 * x + noise for a in (0, 1)])
        return u, x, (m > 0.5) * 1.0 if mediator == "binary" else m

    key = mediator, outcome, proxy, shift
    if key not in TRUTHS:
        u, x, m = draw(np.random.default_rng(0), 2_000_000)
        low, crossed, high = (means[outcome](a, m[other], u, x).mean() for a, other in ((0, 0), (1, 0), (1, 1)))
        TRUTHS[key] = {"direct": crossed - low, "indirect": high - crossed, "total": high - low}
    rng = np.random.default_rng(seed)
    u, x, m = draw(rng, n)
    a = (rng.random(n) < expit(0.6 * u + 0.3 * x)) * 1
    mean = means[outcome](a, m := np.where(a, m[1], m[0]), u, x)
    y = (rng.random(n) < mean) * 1 if outcome == "binary" else mean + rng.standard_normal(n)
    data = pd.DataFrame({"y": y, "a": a, "m": m, "x": x, **proxies(rng, u, a, x, proxy)})
    return Simulation(data, roles_of(data) | {"mediator": "m"}, TRUTHS[key]["direct"], TRUTHS[key])


def clinic(seed, n=5000, proxy="normal", ratio=0.4, link=0.6, curve=0.0, sites=0):
    """The tested are drawn directly, with the odds of a positive test that a rare infection gives."""
    rng = np.random.default_rng(seed)
    u, x = rng.standard_normal((2, POOL * n))
    u = np.sign(u) if proxy == "binary" else u
    site = rng.integers(sites or 1, size=POOL * n)
    a = (rng.random(POOL * n) < expit(link * u + 0.3 * x + curve * (u**2 + x**2 - 2) + np.sin(site) / 2)) * 1
    odds = np.exp(-2.2 + 0.6 * u + 0.2 * x + curve * x**2 / 2 + np.sin(site)) * ratio**a
    negative, positive = rng.random(POOL * n) < 1 / POOL, rng.random(POOL * n) < odds / POOL
    data = pd.DataFrame({"a": a, "x": x, "site": site, **proxies(rng, u, a, x, proxy)})
    data = pd.concat([data[negative].assign(y=0), data[positive].assign(y=1)])
    given = {"covariates": ["x", "site"], "categorical": "site"} if sites else {}
    return Simulation(data, roles_of(data) | given, ratio)


def term(name, result, simulation):
    found = next(each.inference for each in result.effects if each.term == name)
    return [(found.estimate, found.confidence_set, simulation.truth[name])]


def both_paths(result, simulation):
    return term("direct", result, simulation) + term("indirect", result, simulation)


def log_ratio(result, simulation):
    with np.errstate(divide="ignore"):
        found = result.effects[0].inference.transformed(np.log, 1)
    return [(found.estimate, found.confidence_set, np.log(simulation.effect))]


mediation = partial(Design, "mediation", function="proximal_mediation", score=both_paths, runs=150)
vaccine = partial(Design, "test-negative", keywords={"method": "test-negative"}, score=log_ratio, runs=200)
FAR_APART = mediation(
    "a binary outcome, mediators 2 SD apart", partial(pathways, n=20_000, outcome="binary", shift=2), runs=60
)
DESIGNS = [
    mediation("linear: the direct effect", mediated_effect, score=partial(term, "direct"), runs=500),
    mediation("linear: the indirect effect", mediated_effect, score=partial(term, "indirect"), runs=500),
    mediation("weak Z", partial(mediated_effect, strength=0.1), "weak", runs=300),
    mediation("very weak Z", partial(mediated_effect, strength=0.04), "weak"),
    mediation("200 rows", partial(pathways, n=200)),
    mediation("a binary mediator and outcome", partial(pathways, mediator="binary", outcome="binary")),
    FAR_APART,
    mediation("binary proxies", partial(pathways, proxy="binary")),
    mediation("four proxies of one factor", partial(pathways, proxy="four"), runs=100),
    mediation("the mediator's effect varies with U and X", partial(pathways, outcome="products")),
    *mediation("curves in M, U and X", partial(pathways, outcome="curves")).at_sizes({3000: 100, 50_000: 30}),
    vaccine("a population of 200,000", vaccine_study, runs=500),
    vaccine("weak Z", partial(vaccine_study, strength=0.1), "weak", runs=300),
    vaccine("very weak Z", partial(vaccine_study, strength=0.04), "weak", runs=200),
    vaccine("binary proxies", partial(clinic, proxy="binary", link=1.0)),
    vaccine("effectiveness of 90%, about 6 vaccinated cases", partial(clinic, n=800, ratio=0.1)),
    vaccine("40 sites", partial(clinic, n=2000, sites=40), runs=100),
    vaccine("four proxies of one factor", partial(clinic, proxy="four"), runs=100),
    *vaccine("curves in U and X", partial(clinic, curve=0.2)).at_sizes({5000: 100, 50_000: 30}),
]
ABLATIONS = [Ablation("mediator-weights", replace(FAR_APART, runs=50))]
