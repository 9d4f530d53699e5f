from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd

import proxicausal as pc
from benchmarks.baselines import selection as paper_style
from proxicausal.datasets.pool import candidate_pool
from proxicausal.datasets.selection import NOISES, linked_treatments, many_treatments, six_treatments
from proxicausal.datasets.simulation import Simulation

from ..design import Ablation, Design
from ..pages import Figure

TITLE = "Proxy selection"
GAUSSIAN, SKEWED = "gaussian", "exponential"
# The two targets for which the rank rules have valid proxies, and their columns.
PAIR = {"x2": 1, "x5": 4}
# With Gaussian noise nothing tells x1 → x2 from x2 → x1, so the total effects of x1 and x4 are not identified.
IDENTIFIED = {GAUSSIAN: ["x2", "x3", "x5", "x6"], SKEWED: None}
COMPARED, SIZES, COMPARISON_RUNS = ("naive", "findnc", "rank", "gin", "auto"), (1000, 3000, 5000), 40
RUNS, BASELINE_RUNS = 200, 200
LARGE_ERROR = 0.2


def every_target(result, simulation):
    return [
        (row.inference.estimate, row.inference.confidence_set, simulation.truth[row.estimand][row.term])
        for row in result.effects
    ]


def design(method, name, simulate, kind="valid", runs=RUNS, **keywords):
    return Design(method, name, simulate, kind, "select_proxies", {"method": method, **keywords}, runs, every_target)


def with_noise_columns(seed):
    """Columns of noise have no effect whatever the confounding is, and must not count as evidence."""
    simulation = six_treatments(1000, seed=seed, design="no-nulls")
    extra = dict(zip("abcd", np.random.default_rng([seed, 1]).standard_normal((4, 1000)), strict=True))
    roles = {"outcome": "y", "treatments": [*simulation.roles["treatments"], *extra]}
    return replace(simulation, data=simulation.data.assign(**extra), roles=roles | {"targets": roles["treatments"][:6]})


def by_sex(seed, gap, n=5000):
    """The confounder moves the first treatment and the outcome more in one sex, by `gap`."""
    rng = np.random.default_rng(seed)
    (u, y, age), sex = rng.standard_normal((3, n)), rng.random(n) < 0.5
    x = np.outer(np.linspace(0.8, 1.3, 6), u) + 0.3 * age + rng.standard_normal((6, n))
    x[0] += gap * sex * u
    treatments = {f"x{j}": each for j, each in enumerate(x, 1)}
    data = pd.DataFrame({"y": 0.5 * x[0] + (1 + gap * sex) * u + y, "sex": sex, "age": age, **treatments})
    roles = {"outcome": "y", "treatments": list(treatments), "targets": "x1", "covariates": ["sex", "age"]}
    return Simulation(data, roles, 0.5, {"total": {"x1": 0.5}})


def with_local_confounder(seed, noise):
    """x7 moves only x1, x2 and the outcome, and is then hidden."""
    simulation = linked_treatments(treatments=7, edges=[(7, 1), (7, 2)], causes=[7, 2], seed=seed, noise=noise)
    return replace(simulation, roles={"outcome": "y", "treatments": simulation.roles["treatments"][:6]})


def surveyed(seed, n=3000, clusters=150):
    """A covariate, a shock to the outcome that clusters share, and noise that grows with x2."""
    simulation, rng = six_treatments(n, seed=seed, noise=SKEWED), np.random.default_rng([seed, 1])
    age, site = rng.normal(size=n), rng.integers(clusters, size=n)
    data = simulation.data + np.outer(age, rng.normal(size=7))
    data["y"] += rng.normal(size=clusters)[site] + 0.5 * simulation.data["x2"] * rng.normal(size=n)
    roles = {**simulation.roles, "covariates": "age", "cluster": "site"}
    return replace(simulation, data=data.assign(age=age, site=site), roles=roles)


def rounded(seed):
    """Five treatments that have no effect are recorded on a scale of five points, and so are not linear in U."""
    simulation = linked_treatments(treatments=9, edges=[(1, 2)], causes=[1, 2, 3], seed=seed, noise="t5")
    coarse = {name: simulation.data[name].round().clip(-2, 2) for name in simulation.roles["treatments"][4:]}
    return replace(simulation, data=simulation.data.assign(**coarse))


def from_loadings(rng, n, loadings, effects, noise=GAUSSIAN):
    """Unlinked treatments, and confounders that each add themselves to the outcome."""
    hidden, own = np.split(NOISES[noise](rng, (n, sum(loadings.shape) + 1)), [loadings.shape[1]], axis=1)
    x, names = hidden @ loadings.T + own[:, 1:], [f"x{j + 1}" for j in range(len(effects))]
    data = pd.DataFrame(x, columns=names).assign(y=x @ effects + hidden.sum(axis=1) + own[:, 0])
    truth = dict(zip(names, effects, strict=True))
    return Simulation(data, {"outcome": "y", "treatments": names}, effects[0], {"total": truth, "direct": truth})


def modest(n=2000, *, seed=0, size, confounders=1, noise=GAUSSIAN):
    """Six of twelve treatments have effects of about one `size` and of one sign, as a further confounding would."""
    rng, treatments = np.random.default_rng(seed), 12
    loadings = rng.uniform(0.4, 1, (treatments, confounders))
    loadings[:, 1:] *= rng.choice([-1, 1], (treatments, confounders - 1))
    effects = size * rng.uniform(0.8, 1.2, treatments) * (np.arange(treatments) < treatments // 2)
    return from_loadings(rng, n, loadings, effects, noise)


def following(n=2000, *, seed=0, affected, size):
    """Some of twelve treatments have effects within a fifth of proportion to their loadings."""
    rng = np.random.default_rng(seed)
    loadings = rng.uniform(0.4, 1, (12, 1))
    effects = size * loadings[:, 0] / 0.7 * rng.uniform(0.8, 1.2, 12) * (np.arange(12) < affected)
    return from_loadings(rng, n, loadings, effects)


def faint(n=2000, *, seed=0, loading):
    """A second confounder moves every treatment a little, up or down, and the outcome as much as the first does."""
    rng = np.random.default_rng(seed)
    loadings = np.column_stack([rng.uniform(0.5, 0.9, 12), loading * rng.choice([-1, 1], 12)])
    return from_loadings(rng, n, loadings, np.array([0.5, -0.4, 0.3, *np.zeros(9)]))


def second_confounder(n=20_000, *, seed=0):
    """The second is faint, and uneven weights leave too few effective rows to show it."""
    rng = np.random.default_rng(seed)
    faint = np.resize([0.18, -0.18], 16) * (np.arange(16) < 7)
    loadings = np.column_stack([rng.uniform(0.5, 0.9, 16), faint])
    simulation = from_loadings(rng, n, loadings, np.array([0.5, -0.4, 0.3, *np.zeros(13)]))
    data = simulation.data.assign(w=np.where(rng.random(n) < 0.1, 30, 1))
    return replace(simulation, data=data, roles={**simulation.roles, "weights": "w"})


def dominant_weight(seed):
    simulation = modest(1500, seed=seed, size=0.5)
    data = simulation.data.assign(w=np.where(np.arange(1500) == 0, 150, 1))
    return replace(simulation, data=data, roles={**simulation.roles, "weights": "w"})


def one_target(n, *, seed, design):
    """A pool of candidates as treatments, of which only the first is asked about."""
    pool = candidate_pool(n, design=design, seed=seed)
    roles = {"outcome": "y", "treatments": ["a", *pool.roles["candidates"]], "targets": "a", "effect": "direct"}
    return replace(pool, roles=roles, truth={"direct": {"a": pool.effect}})


def six(n=3000, **settings):
    return partial(six_treatments, n, **settings)


def many(treatments, n=3000, **settings):
    return partial(many_treatments, n, treatments=treatments, **settings)


def graph(treatments, edges, causes, n=3000, noise=SKEWED):
    return partial(linked_treatments, n, treatments=treatments, edges=edges, causes=causes, noise=noise)


CHAIN = [(1, 2), (2, 3), (4, 3), (5, 6)]
AT_TWO_SIZES = {2000: 200, 50_000: 60}
DESIGNS = [
    design("auto", "six treatments, Gaussian", six(), targets=IDENTIFIED[GAUSSIAN]),
    design("auto", "six treatments, skewed", six(noise=SKEWED)),
    design("auto", "six treatments, uniform", six(noise="uniform"), runs=100),
    design("auto", "17 treatments, skewed", many(17), runs=60),
    design("auto", "17 treatments, two confounders, skewed", many(17, confounders=2), runs=60),
    design("auto", "17 treatments, Gaussian, direct effects", many(17, noise=GAUSSIAN), runs=60, effect="direct"),
    design("auto", "100 treatments, two confounders, skewed", many(100, confounders=2), runs=10),
    design("auto", "six treatments, two covariates", partial(by_sex, gap=0), runs=100),
    design("auto", "the confounding differs by sex", partial(by_sex, gap=0.6), "broken", runs=100),
    design("auto", "three treatments, skewed", graph(3, [(2, 1)], [1]), targets="x1"),
    design("auto", "a chain and a collider, skewed", graph(10, CHAIN, [1, 3, 6]), runs=100),
    design("auto", "covariate, clusters, unequal variances", surveyed, runs=100),
    *(
        each
        for size in (0.02, 0.1, 0.5)
        for each in design("auto", f"six effects of {size}", partial(modest, size=size)).at_sizes(AT_TWO_SIZES)
    ),
    design("auto", "six effects of -0.06", partial(modest, size=-0.06)),
    design("auto", "six effects of 0.08, two confounders", partial(modest, size=0.08, confounders=2), runs=100),
    design("auto", "six effects of 0.08, skewed", partial(modest, size=0.08, noise=SKEWED), runs=100),
    design("rank", "six treatments, Gaussian", six(), targets=list(PAIR)),
    design("gin", "six treatments, skewed", six(noise=SKEWED), targets=list(PAIR)),
    # Back doors give the rank rules a long tail of errors, which the quartiles behind "needed" do not see.
    replace(design("rank", "17 treatments, skewed", many(17), runs=10), most_width=3),
    design("gin", "17 treatments, skewed", many(17), runs=20),
    design("rank", "100 treatments, two confounders, skewed", many(100, confounders=2), runs=4),
    design("gin", "100 treatments, two confounders, skewed", many(100, confounders=2), runs=4),
    design("auto", "six treatments, coefficients near zero", six(noise=SKEWED, smallest=0), "weak"),
    design("auto", "six treatments, Gaussian, n = 300", six(300), "weak", targets=IDENTIFIED[GAUSSIAN]),
    design("auto", "eight treatments, two confounders", many(8, confounders=2), "weak", 100),
    design("auto", "17 treatments, dense links", many(17, degree=3), "weak", 20),
    design("auto", "one row with a tenth of the weight", dominant_weight, "weak"),
    *(design("auto", f"second loadings of {each}", partial(faint, loading=each), "weak", 60) for each in (0.05, 0.1)),
    *(
        design("auto", f"{k} of 12 effects follow the loadings", partial(following, affected=k, size=0.1), kind, 60)
        for k, kind in ((3, "weak"), (9, "broken"))
    ),
    design("auto", "nine treatments, five of them rounded to five values", rounded, "broken", 60),
    *(
        design(method, f"{name}, n = 1000", six(1000, design=name, noise=noise), "broken", 100, targets="x2")
        for name in ("no-nulls", "back-door")
        for method, noise in (("rank", GAUSSIAN), ("gin", SKEWED))
    ),
]
# Targets without valid proxies, where a refusal is right, and so is an interval that covers.
NO_PROXY = [
    *(
        design("auto", f"{name}, {noise}, n = {n}", six(n, design=name, noise=noise), runs=100, targets=targets)
        for (name, targets), noise, n in product(
            [("no-nulls", None), ("back-door", "x2")], (GAUSSIAN, SKEWED), (1000, 5000)
        )
    ),
    design("auto", "no-nulls, coefficients near zero, Gaussian", six(1000, design="no-nulls", smallest=0)),
    design("auto", "no-nulls with four columns of noise", with_noise_columns, runs=100),
    design("auto", "no-nulls, five treatments, t noise", graph(5, [(3, 4)], range(1, 6), noise="t5")),
    design("auto", "no-nulls, ten treatments, Gaussian", many(10, active=1, noise=GAUSSIAN, smallest=0.3), runs=100),
    design("auto", "no-nulls, dense links", many(7, active=1, degree=4), runs=100),
    design(
        "auto", "a back door of two steps, Gaussian", graph(8, [(3, 1), (3, 2)], [1, 2], noise=GAUSSIAN), targets="x2"
    ),
    design("auto", "a back door among four treatments", graph(4, [(2, 1)], [1, 2]), targets="x1"),
    *(
        design("auto", f"a confounder of two treatments only, {noise}", simulate, runs=100, targets=["x1", "x2"])
        for noise in (GAUSSIAN, SKEWED)
        for simulate in [partial(with_local_confounder, noise=noise)]
    ),
]


def outcomes(chosen, first_seed):
    """(error, covered, width) for every target of every run."""
    return np.vstack([chosen.run(seed) for seed in range(first_seed, first_seed + chosen.runs)])


@cache
def comparison(first_seed):
    """The errors on x2 and x5 by noise, method and n; NaN where a target was not answered."""
    return {
        (noise, method, n): outcomes(
            design(method, "", six(n, noise=noise), runs=COMPARISON_RUNS, targets=list(PAIR)), first_seed
        )[:, 0]
        for noise, method, n in product((GAUSSIAN, SKEWED), COMPARED, SIZES)
    }


def median_error(errors):
    return np.nan if np.isnan(errors).all() else np.nanmedian(np.abs(errors))


def comparison_figures(first_seed):
    for noise, method in product((GAUSSIAN, SKEWED), COMPARED):
        errors = [comparison(first_seed)[noise, method, n] for n in SIZES]
        cells = [
            "refused" if np.isnan(each).all() else f"{median_error(each):.3f} ({np.mean(~np.isnan(each)):.0%})"
            for each in errors
        ]
        sizes = " / ".join(map(str, SIZES))
        yield Figure(f"`{method}`, {noise} noise: median error (share answered) at n = {sizes}", " / ".join(cells))


def baseline_figures(noise, loop, first_seed):
    theirs = []
    for seed in range(first_seed, first_seed + BASELINE_RUNS):
        simulation = six_treatments(seed=seed, noise=noise)
        truth = [simulation.truth["total"][name] for name in PAIR]
        theirs.append(loop(simulation.data.to_numpy(), PAIR.values()) - truth)
    errors = outcomes(design("auto", "", six(noise=noise), runs=BASELINE_RUNS, targets=IDENTIFIED[noise]), first_seed)[
        :, 0
    ]
    names = IDENTIFIED[noise] or simulation.roles["treatments"]
    ours, theirs = (
        median_error(errors.reshape(BASELINE_RUNS, -1)[:, np.isin(names, list(PAIR))]),
        median_error(np.array(theirs)),
    )
    what = f"`auto`, six treatments, {noise} noise, n = 3000"
    measured = f"{ours / theirs:.2f} ({ours:.4f} against {theirs:.4f})"
    yield Figure(f"{what}: median error on x2 and x5 over our baseline's", measured, "at most 0.5", ours <= theirs / 2)
    answered = errors[~np.isnan(errors)]
    large, share = np.mean(np.abs(answered) > LARGE_ERROR), len(answered) / len(errors)
    yield Figure(f"{what}: errors above {LARGE_ERROR}", f"{large:.1%}", "under 1%", large < 0.01)
    yield Figure(f"{what}: identifiable targets answered", f"{share:.1%}", "at least 90%", share >= 0.9)


def sizes_of_tests(first_seed, runs=400):
    """Both conditions hold for the target x2, with x1 as its treatment proxy and x6 as its outcome proxy."""
    tests = {
        "rank_test": partial(pc.rank_test, left=["x2", "x3", "x1"], right=["x2", "y", "x6"]),
        "gin_test": partial(pc.gin_test, left=["x2", "x1"], right=["x2", "y", "x6"]),
    }
    for name, test in tests.items():
        samples = (six_treatments(1000, seed=seed, noise=SKEWED) for seed in range(first_seed, first_seed + runs))
        size = np.mean([test(sample.data).p_value < 0.05 for sample in samples])
        yield Figure(f"`{name}`: true conditions rejected at 5%, skewed noise, n = 1000", f"{size:.1%}")


def figures(first_seed):
    yield from comparison_figures(first_seed)
    yield from baseline_figures(GAUSSIAN, paper_style.proxy_rank, first_seed)
    yield from baseline_figures(SKEWED, paper_style.proxy_gin, first_seed)
    for chosen in NO_PROXY:
        errors, covered, _ = outcomes(chosen, first_seed).T
        answered = ~np.isnan(errors)
        wrong = np.mean(answered & (covered == 0))
        measured = f"{wrong:.1%} ({answered.mean():.1%} answered)"
        yield Figure(f"`auto`, {chosen.name}: targets given a wrong interval", measured, "at most 8%", wrong <= 0.08)
    yield from sizes_of_tests(first_seed)


def ablation(safeguard, method, name, simulate, runs=100, **keywords):
    return Ablation(safeguard, design(method, name, simulate, runs=runs, **keywords))


ABLATIONS = [
    ablation("unweighted-count", "auto", "a faint second confounder, uneven weights", second_confounder, 40),
    ablation("agreeing-nulls", "auto", "all six treatments have effects", six(1000, design="no-nulls")),
    ablation("modest-effects", "auto", "six effects of 0.07 in twelve", partial(modest, size=0.07)),
    ablation(
        "faint-confounder", "auto", "second loadings of 0.07, 20,000 rows", partial(faint, 20_000, loading=0.07), 40
    ),
    ablation(
        "rival-models", "auto", "8 of 12 effects follow the loadings", partial(following, affected=8, size=0.1), 60
    ),
    ablation("linear-outcome", "auto", "a quadratic confounder", partial(one_target, 1000, design="quadratic"), 50),
    ablation("tangled-targets", "auto", "a local confounder", partial(one_target, 1000, design="local-confounder"), 50),
    ablation("pooled-sets", "rank", "six treatments, Gaussian", six(), targets=list(PAIR)),
    ablation("powerful-sets", "auto", "four treatments, a back door", graph(4, [(2, 1)], [1, 2], 1000), targets="x1"),
    ablation("cross-check", "rank", "a back door", six(1000, design="back-door"), targets="x2"),
]
