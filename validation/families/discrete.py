from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri

import proxicausal as pc
from proxicausal.datasets import Simulation
from proxicausal.datasets.discrete import categorical_proxies, continuous_proxies, misclassified_confounder

from ..design import Ablation, Design
from ..pages import Figure

TITLE = "Categorical proxies and distributions"
BAND_RUNS, EXACT_RUNS = 200, 25
PROXIES = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w"}


def levels(z, w):
    return {"treatment_proxy_levels": z, "outcome_proxy_levels": w}


def choose(rng, probabilities):
    """One level for each row of probabilities."""
    return (rng.random((len(probabilities), 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)


def three_classes(seed, n=2000, w_levels=4):
    """Three hidden classes, text proxies, an outcome proxy that causes the outcome, and skewed noise."""
    rng = np.random.default_rng(seed)
    u = rng.choice(3, n, p=[0.4, 0.35, 0.25])
    z = choose(
        rng, np.array([[0.7, 0.1, 0.05, 0.1, 0.05], [0.1, 0.65, 0.1, 0.1, 0.05], [0.05, 0.1, 0.55, 0.1, 0.2]])[u]
    )
    w = np.minimum(choose(rng, (0.08 + 0.68 * np.eye(3, 4))[u]), w_levels - 1)
    a = rng.random(n) < np.array([0.3, 0.65, 0.5])[u] + 0.1 * (z == 0)
    y = a * (1 + (u == 2)) + np.array([0, 1, 3])[u] + 0.3 * w + rng.exponential(size=n)
    columns = {"y": y, "a": a, "z": np.array(list("abcde"))[z], "w": np.array(list("pqrs"))[w]}
    return Simulation(pd.DataFrame(columns), PROXIES, 1.25)


def faint_class(seed, n=2000):
    """A third, small hidden class that the proxies barely tell from the second, and that matters most."""
    rng = np.random.default_rng(seed)
    u = rng.choice(3, n, p=[0.45, 0.4, 0.15])
    z = choose(rng, np.array([[0.6, 0.2, 0.1, 0.1], [0.15, 0.45, 0.25, 0.15], [0.1, 0.2, 0.25, 0.45]])[u])
    w = choose(rng, np.array([[0.75, 0.15, 0.1], [0.2, 0.6, 0.2], [0.1, 0.35, 0.55]])[u])
    a = rng.random(n) < np.array([0.35, 0.3, 0.7])[u]
    y = 0.5 * a + np.array([0, 0.3, 1.6])[u] + rng.standard_normal(n)
    return Simulation(pd.DataFrame({"y": y, "a": a, "z": z, "w": w}), PROXIES, 0.5)


def small_arm(seed, n=1500, treated=0.5, outcome="common", heavy=None):
    """No effect. The `outcome` is "common", "rare" or "skewed", and one row may have a `heavy` weight."""
    rng = np.random.default_rng(seed)
    u = rng.random(n) < 0.5
    z, w = ((rng.random(n) < 0.1 + 0.8 * u) * 1 for _ in range(2))
    a = rng.random(n) < treated * (0.7 + 0.6 * u)
    y = rng.random(n) < (0.01 + 0.02 * u if outcome == "rare" else 0.2 + 0.3 * u)
    y = y * np.exp(1.4 * rng.standard_normal(n)) if outcome == "skewed" else y * 1
    data = pd.DataFrame({"y": y, "a": a * 1, "z": z, "w": w, "weight": np.append(heavy or 1, np.ones(n - 1))})
    return Simulation(data, PROXIES | ({"weights": "weight"} if heavy else {}), 0.0)


def restored(data, treatment_proxies, outcome_proxies, **keywords):
    """`restore_effect` on `small_arm`, whose proxy is right nine times in ten."""
    return pc.restore_effect(data, proxy=outcome_proxies, error_matrix=[[0.9, 0.1], [0.1, 0.9]], **keywords)


def untreated_class(seed, n=2000):
    """Half the rows are of a class that is never treated, has its own level of W, and would gain more."""
    rng = np.random.default_rng(seed)
    u, apart = rng.random((2, n)) < 0.5
    z, w = ((rng.random(n) < 0.15 + 0.7 * u) * 1 for _ in range(2))
    a = (rng.random(n) < 0.3 + 0.4 * u) & ~apart
    y = a + u + apart * a + rng.standard_normal(n)
    return Simulation(pd.DataFrame({"y": y, "a": a, "z": z, "w": np.where(apart, 2, w)}), PROXIES, 1.5)


def rare_outcome(seed):
    """About 90 events."""
    simulation = categorical_proxies(seed=seed, **levels(3, 2))
    kept = np.random.default_rng([seed, 1]).random(len(simulation.data)) < 0.1
    return replace(
        simulation, data=simulation.data.assign(y=simulation.data["y"] * kept), effect=0.1 * simulation.effect
    )


def split_levels(seed, parts=5):
    """Each level of each binary proxy is split at random, which adds levels and no information."""
    simulation, rng = categorical_proxies(seed=seed), np.random.default_rng([seed, 1])
    data = simulation.data
    split = {name: data[name] * parts + rng.integers(parts, size=len(data)) for name in "zw"}
    return replace(simulation, data=data.assign(**split))


def blind_stratum(seed):
    """In one of two strata, both proxies are noise."""
    simulation, rng = categorical_proxies(seed=seed, strata=2), np.random.default_rng([seed, 1])
    data = simulation.data
    noise = {name: np.where(data["x"], rng.permutation(data[name]), data[name]) for name in "zw"}
    return replace(simulation, data=data.assign(**noise))


def rare_level(seed, kept=0.02):
    """The middle one of three outcome levels holds about 18 rows."""
    simulation, rng = categorical_proxies(seed=seed), np.random.default_rng([seed, 1])
    data = simulation.data
    data = data.assign(y=data["y"] * np.where(rng.random(len(data)) < kept, 1, 2))
    return replace(simulation, data=data, truth={"risks": kept * simulation.truth["means"]})


def rare_probabilities(result, simulation):
    rows = result.tables["Each arm's probabilities"].query("level == 1").itertuples()
    return [(row.estimate, [(row.conf_low, row.conf_high)], simulation.truth["risks"][row.treatment]) for row in rows]


def wrong_matrix(seed):
    simulation = misclassified_confounder(seed=seed)
    return replace(simulation, roles={**simulation.roles, "error_matrix": [[0.6, 0.4], [0.4, 0.6]]})


def wrong_spare_level(seed):
    """The matrix gives the middle one of three levels too little, and restores nothing negative."""
    simulation = categorical_proxies(5000, seed=seed, outcome_proxy_levels=3)
    roles = {"outcome": "y", "treatment": "a", "proxy": "w", "error_matrix": [[0.92, 0.04], [0.06, 0.16], [0.02, 0.8]]}
    return replace(simulation, roles=roles)


def second_factor(seed, n=2000):
    """Two proxies of each kind, of which one also sees a second confounder faintly. Treatment shifts y by 1."""
    rng = np.random.default_rng(seed)
    u, v, *noise = rng.standard_normal((7, n))
    a = rng.random(n) < expit(0.6 * u + 0.7 * v)
    columns = {"z1": u + noise[0], "z2": u + 0.35 * v + noise[1], "w1": u + noise[2], "w2": u + 0.35 * v + noise[3]}
    roles = PROXIES | {"treatment_proxies": ["z1", "z2"], "outcome_proxies": ["w1", "w2"]}
    data = pd.DataFrame(columns | {"y": a + u + v + noise[4], "a": a})
    return Simulation(data, roles, 1.0, {"quantile_effects": np.ones(3)})


def costs(seed, n=2000):
    """A log-normal outcome, skewed proxies, two treatment proxies, and a text covariate."""
    rng = np.random.default_rng(seed)
    u, site, noise = rng.standard_normal(n), rng.integers(3, size=n), rng.standard_normal((4, n))
    a = rng.random(n) < expit(0.8 * u + 0.4 * site - 0.6)
    columns = {"z1": np.exp(u + 0.7 * noise[0]), "z2": u + site + noise[1], "w": (u + 0.6 * noise[2] + 5) ** 3}
    columns |= {"y": np.exp(0.5 * a + 0.6 * u + 0.8 * noise[3]), "a": a, "site": np.array(list("abc"))[site]}
    effects = np.exp(ndtri([0.25, 0.5, 0.75])) * np.expm1(0.5)
    truth = {"quantile_effects": effects, "cdf": lambda arm, y: ndtr(np.log(np.maximum(y, 1e-300)) - 0.5 * arm)}
    roles = PROXIES | {"treatment_proxies": ["z1", "z2"], "covariates": "site"}
    return Simulation(pd.DataFrame(columns), roles, effects[0], truth)


def quartile_effects(result, simulation):
    pairs = zip(result.effects, simulation.truth["quantile_effects"], strict=True)
    return [(effect.inference.estimate, effect.inference.confidence_set, truth) for effect, truth in pairs]


discrete = partial(Design, "discrete", keywords={"method": "discrete"}, runs=400)
restoration = partial(Design, "restore_effect", function="restore_effect", runs=400)
probabilities = partial(Design, "probabilities", function="proximal_distribution", runs=400)
quartiles = partial(Design, "quartile effects", function="proximal_distribution", score=quartile_effects, runs=200)
FEW_UNITS = {
    "one row of 1,500 has weight 1,500": partial(small_arm, heavy=1500),
    "an arm often without events": partial(small_arm, treated=0.05, outcome="rare"),
}
CURVES = {
    "binary proxies": partial(categorical_proxies, continuous=True),
    "continuous proxies": continuous_proxies,
    "continuous proxies, no bounded bridge": partial(continuous_proxies, outcome_proxy_noise=1, outcome_noise=0.3),
    "continuous proxies, 3 covariates": partial(continuous_proxies, covariates=3, spread=0.5),
    "skewed outcome and proxies": costs,
}
NOISY = partial(continuous_proxies, treatment_proxy_noise=0.9, outcome_proxy_noise=0.8, covariates=1, spread=0.3)

DESIGNS = [
    discrete("binary proxies", categorical_proxies),
    discrete("3 levels each, 2 hidden", partial(categorical_proxies, **levels(3, 3))),
    discrete("4 by 2 levels, 3 strata", partial(categorical_proxies, strata=3, **levels(4, 2))),
    discrete("three hidden classes", three_classes),
    *discrete("a faint third class", faint_class, "weak").at_sizes({2_000: 400, 50_000: 200}),
    discrete("40 clusters", partial(categorical_proxies, clusters=40)),
    discrete("rare outcome", rare_outcome),
    discrete("a skewed outcome in a small arm", partial(small_arm, treated=0.05, outcome="skewed"), "weak"),
    *(discrete(name, simulate, "weak") for name, simulate in FEW_UNITS.items()),
    discrete("weak proxies", partial(categorical_proxies, strength=0.4), "weak"),
    discrete("8 thin strata", partial(categorical_proxies, strata=8)),
    discrete("ten levels each, eight idle", split_levels, "weak", runs=200),
    discrete("proxies are noise in one stratum", blind_stratum, "broken", runs=200),
    discrete("three classes, binary W", partial(three_classes, w_levels=2), "broken", runs=200),
    discrete("half the rows are never treated", untreated_class, "broken", runs=200),
    restoration("one stratum", misclassified_confounder),
    restoration("4 strata", partial(misclassified_confounder, strata=4)),
    restoration("60% accuracy", partial(misclassified_confounder, sensitivity=0.6, specificity=0.6), "weak"),
    *(restoration(name, simulate, "weak", function=restored) for name, simulate in FEW_UNITS.items()),
    probabilities("a rare level", rare_level, score=rare_probabilities),
    *(probabilities(name, simulate, "weak") for name, simulate in FEW_UNITS.items()),
    *(quartiles(name, simulate) for name, simulate in CURVES.items()),
    *quartiles("noisy proxies, a covariate", NOISY).at_sizes({2_000: 200, 50_000: 100}),
    quartiles("a faint second factor", second_factor, "weak"),
    quartiles("weak proxies", partial(continuous_proxies, treatment_proxy_noise=3, outcome_proxy_noise=2), "weak"),
]


def band_covers(simulation):
    """Whether both true curves lie in the band at every point that `cdf()` shows."""
    table = pc.proximal_distribution(simulation.data, **simulation.roles).cdf()
    truth = np.concatenate([simulation.truth["cdf"](int(arm), own) for arm, own in table.groupby("treatment").outcome])
    return ((table.band_low <= truth) & (truth <= table.band_high)).all()


def rate(what, judge, simulate, seeds, target=None):
    """The share of answered samples that `judge` passes, as a percentage."""
    outcomes = []
    for seed in seeds:
        try:
            outcomes.append(judge(simulate(seed=seed)))
        except pc.NotIdentifiedError:
            continue
    share = np.mean(outcomes)
    measured = f"{100 * share:.1f} ± {100 * np.sqrt(share * (1 - share) / len(outcomes)):.1f}%"
    measured += f"; {len(seeds) - len(outcomes)} of {len(seeds)} refused" if len(outcomes) < len(seeds) else ""
    if target is None:
        return Figure(what, measured)
    return Figure(what, measured, f"{target[0]}–{target[1]}%", bool(target[0] <= 100 * share <= target[1]))


def exact_error(seed, hidden, z, w):
    """The error on the exact table of a random model with two strata and three outcome levels."""
    rng = np.random.default_rng(seed)

    def law(*shape):
        return rng.dirichlet(np.ones(shape[-1]), shape[:-1])

    parts = law(2 * hidden).reshape(2, hidden), law(2, hidden, z), law(2, hidden, z, 2), law(2, hidden, w)
    outcome = law(2, hidden, w, 2, 3)
    joint = np.einsum("xu,xuz,xuza,xuw,xuway->xzawy", *parts, outcome)
    truth = np.einsum("xu,xuw,xuway->ay", parts[0], parts[3], outcome)
    table = pd.DataFrame(np.indices(joint.shape).reshape(5, -1).T, columns=list("xzawy")).assign(p=joint.ravel())
    roles = PROXIES | {"covariates": "x", "weights": "p"}
    effect = pc.proximal(table, **roles, method="discrete").effects[0].inference.estimate
    curves = pc.proximal_distribution(table, **roles).cdf().estimate
    return max(abs(effect - (truth[1] - truth[0]) @ np.arange(3)), np.abs(curves - truth.cumsum(axis=1).ravel()).max())


def figures(first_seed):
    def seeds(runs):
        return range(first_seed, first_seed + runs)

    shapes = (2, 2, 2), (2, 4, 2), (2, 2, 4), (3, 5, 4)
    error = max(exact_error(seed, *shape) for shape in shapes for seed in seeds(EXACT_RUNS))
    yield Figure(
        f"Largest error on {len(shapes) * EXACT_RUNS} exact tables", f"{error:.0e}", "under 1e-9", bool(error < 1e-9)
    )
    for name, simulate in CURVES.items():
        yield rate(f"The band holds both curves: {name}", band_covers, simulate, seeds(BAND_RUNS), (92, 99))


ABLATIONS = [
    Ablation(
        "hidden-levels", discrete("3 levels each, 2 hidden", partial(categorical_proxies, **levels(3, 3)), runs=200)
    ),
    Ablation("negative-cells", restoration("wrong matrix", wrong_matrix, "broken", runs=200)),
    Ablation("error-matrix-fit", restoration("wrong matrix, a spare level", wrong_spare_level, "broken", runs=200)),
]
