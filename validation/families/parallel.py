from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import proxicausal as pc
from benchmarks.families.parallel import fit_leukaemia, leukaemia
from proxicausal.datasets import Simulation
from proxicausal.datasets.parallel import categorical_outcomes, many_outcomes, skewed_outcomes

from ..design import Ablation, Design
from ..pages import Figure

TITLE = "Parallel outcomes"
SIZES = (925, 5000)
LARGE = 50_000
WIDE = {"n": 100, "outcomes": 1000, "factors": 3}


def every_effect(result, simulation):
    truth = simulation.truth["effects"]
    return [(each.inference.estimate, each.inference.confidence_set, truth[each.term]) for each in result.effects]


def named(columns, effects, method, **roles):
    outcomes = [name for name in columns if name.startswith("y")]
    roles = {"outcomes": outcomes, "treatment": "x", "method": method, **roles}
    return Simulation(pd.DataFrame(columns), roles, effects[0], {"effects": dict(zip(outcomes, effects, strict=True))})


def rare_illness_in_clinics(seed, n=3000, clinics=60):
    """A rare binary confounder, errors shared within clinics, and three outcomes in units of their own."""
    rng = np.random.default_rng(seed)
    clinic, ill = rng.integers(clinics, size=n), rng.random(n) < 0.15
    x, *errors = rng.logistic(size=(4, n)) / 2 + 0.3 * rng.standard_normal((4, clinics))[:, clinic]
    x = x + 2 * ill
    columns = {"y1": 100 - 4 * x + 10 * (errors[0] - 3 * ill), "y2": 2 * ill + errors[1], "y3": x - 2 * ill + errors[2]}
    return named({**columns, "x": x, "clinic": clinic}, [-4, 0, 1], "linear", cluster="clinic")


def bent(seed, n=1000, dose=0.0, outcomes=0.0, effect=0.0, covariate=0.0):
    """A gamma confounder and three outcomes. Each keyword is the size of a curve; `effect`'s is in the third alone."""
    rng = np.random.default_rng(seed)
    u, v = (rng.gamma(1.2, size=n) - 1.2) / np.sqrt(1.2), rng.standard_normal(n)
    errors = rng.logistic(size=(4, n)) / 2
    x = 0.9 * u + dose * u**2 + covariate * v**2 + errors[0]
    y = np.outer([0.4, 0, -0.2], x) + np.outer([1, -0.7, 1.1], u + outcomes * np.logaddexp(0, u) ** 2) + errors[1:]
    columns = {"y1": y[0] - covariate * v**2, "y2": y[1], "y3": y[2] + effect * x**2, "x": x, "v": v}
    return named(columns, [0.4, 0, -0.2], "linear", covariates=["v"])


def kinked(seed, n=3000):
    """The outcomes rise twice as fast with an exponential confounder above its mean as below it."""
    rng = np.random.default_rng(seed)
    u, errors = rng.exponential(size=n) - 1, rng.standard_normal((3, n))
    x, kink = u + errors[0], u + np.maximum(u, 0)
    return named({"y1": 0.5 * x + kink + errors[1], "y2": 0.8 * kink + errors[2], "x": x}, [0.5, 0], "linear")


def skewed_by(seed, n=2000, skewness=1.0, dose=0.0, share=None):
    """A gamma confounder, or a binary one that this `share` of the rows have. `dose` is the size of a curve."""
    rng, shape = np.random.default_rng(seed), 4 / skewness**2
    u = rng.gamma(shape, size=n) if share is None else rng.random(n) < share
    u, errors = (u - u.mean()) / u.std(), rng.laplace(0, 0.6, (3, n))
    x = u + dose * u**2 + errors[0]
    return named({"y1": 0.3 * x + u + errors[1], "y2": errors[2] - 0.8 * u, "x": x}, [0.3, 0], "linear")


def ages_apart(seed, method, n=3000):
    """No effects. The young and the old are treated more often, and have more of the first outcome."""
    rng, outcomes = np.random.default_rng(seed), 4 if method == "discrete" else 12
    u, age = rng.integers(2, size=n) - 0.5, rng.standard_normal(n)
    curve = 0.5 * (age**2 - 1)
    y = 3 * u + np.outer(np.arange(outcomes) == 0, curve) + rng.logistic(size=(outcomes, n))
    columns = {f"y{j + 1}": (each > 0).astype(int) if method == "discrete" else each for j, each in enumerate(y)}
    x = rng.binomial(1, expit(1.5 * u + curve))
    return named({**columns, "x": x, "age": age}, [0.0] * outcomes, method, covariates=["age"])


def mostly_reversed(seed, n=3000):
    """The treatment reverses the levels' order on two outcomes of three, so the likest levels are not the same."""
    rng = np.random.default_rng(seed)
    u = rng.random(n) < 0.3
    x = rng.binomial(1, 0.25 + 0.5 * u)
    high = [u ^ (x == 1), u ^ (x == 1), u]
    columns = {f"y{j + 1}": rng.binomial(1, 0.2 + 0.6 * each) for j, each in enumerate(high)}
    return named({**columns, "x": x}, [0.24, 0.24, 0.0], "discrete")


def small_shifts(seed, n=2000, affected=8, third=0.0, shared=0.0, outcomes=26):
    """A binary treatment that shifts some outcomes a little, up or down. A `third` factor may be faint.

    Laplace noise; with `shared`, each outcome also has noise that is common to a clinic.
    """
    rng = np.random.default_rng(seed)
    u, clinic = rng.standard_normal((3, n)), rng.integers(50, size=n)
    x = (rng.random(n) < expit([0.7, -0.4, 0.7] @ u)).astype(int)
    effects = rng.choice([-1, 1], outcomes) * rng.uniform(0.12, 0.2, outcomes) * (np.arange(outcomes) < affected)
    loadings = [0.6, 0, 0] + rng.standard_normal((outcomes, 3)) * [0.2, 0.5, third]
    y = np.outer(effects, x) + loadings @ u + rng.laplace(0, 0.7, (outcomes, n))
    y += shared * rng.standard_normal((outcomes, 50))[:, clinic]
    columns = {f"y{j + 1}": each for j, each in enumerate(y)} | {"x": x, "clinic": clinic}
    return named(columns, effects.tolist(), "factor", **({"cluster": "clinic"} if shared else {}))


def long_tailed_dose(seed, n=100):
    simulation = many_outcomes(n, seed=seed, outcomes=100, affected=0)
    return replace(simulation, data=simulation.data.assign(x=np.exp(simulation.data["x"])))


def loading_by_sex(seed, n=2000, outcomes=30):
    """In one sex the confounder moves the treatment more, and the first outcome too."""
    rng = np.random.default_rng(seed)
    (u, x, age), sex, noise = rng.standard_normal((3, n)), rng.random(n) < 0.5, rng.standard_normal((outcomes, n))
    x += (0.4 + 0.8 * sex) * u
    y = np.outer(np.linspace(0.6, 1.4, outcomes), u) + 0.3 * age + noise
    y[0] += 0.5 * x + sex * u
    columns = {"x": x, "sex": sex, "age": age} | {f"y{j}": each for j, each in enumerate(y, 1)}
    return named(columns, [0.5, *[0.0] * (outcomes - 1)], "factor", covariates=["sex", "age"])


def blurred(seed, n=200, outcomes=500):
    """Weak traces of further confounders, one in each outcome, that no factor can take up."""
    simulation = many_outcomes(n, seed=seed, outcomes=outcomes, affected=0)
    data, names = simulation.data, simulation.roles["outcomes"]
    blur = np.outer(data["x"], np.random.default_rng([seed, 1]).normal(0, 0.06, outcomes))
    return replace(simulation, data=pd.concat([data["x"], data[names] + blur], axis=1))


def mixed_items_oversampled(seed, n=3000):
    """Items with two, three and four levels, and a sample that favours those with the first item."""
    rng = np.random.default_rng(seed)
    u = rng.random(3 * n) < 0.3
    x = (rng.random(3 * n) < 0.3 + 0.4 * u).astype(int)
    trials = np.array([1, 2, 3, 1])
    y = rng.binomial(trials[:, None], 0.15 + 0.5 * u + 0.1 * x)
    weight = np.where(y[0], 1.0, 2.5)
    kept = np.flatnonzero(rng.random(3 * n) * weight < 1)[:n]
    columns = {f"y{j + 1}": item[kept] for j, item in enumerate(y)} | {"x": x[kept], "w": weight[kept]}
    return named(columns, (0.1 * trials).tolist(), "discrete", weights="w")


def with_noise_covariates(seed, n, count):
    simulation = categorical_outcomes(n, seed=seed, covariate="continuous")
    noise = {f"noise{j}": np.random.default_rng([seed, j]).standard_normal(n) for j in range(count)}
    roles = {**simulation.roles, "covariates": ["v", *noise]}
    return replace(simulation, data=simulation.data.assign(**noise), roles=roles)


def continuous_confounder(seed, outcomes, n=5000):
    rng = np.random.default_rng(seed)
    u = rng.standard_normal(n)
    x = (rng.random(n) < expit(u)).astype(int)
    columns = {f"y{j + 1}": (rng.random(n) < expit(1.5 * u)).astype(int) for j in range(outcomes)}
    return named({**columns, "x": x}, [0.0] * outcomes, "discrete")


def two_kinds_of_people(seed, n, outcomes, trials, slope):
    """Items out of `trials` that the treatment does not affect. Their table is sparse."""
    rng = np.random.default_rng(seed)
    u = rng.integers(2, size=n) - 0.5
    columns = {f"y{j + 1}": rng.binomial(trials, expit(slope * u + 0.3 * (-1) ** j)) for j in range(outcomes)}
    return named({**columns, "x": rng.binomial(1, expit(1.5 * u))}, [0.0] * outcomes, "discrete")


def unequal_arms(seed, n=600, outcomes=50):
    """A fifth are treated, effects have both signs, and a third of the outcomes are noisier among the treated."""
    rng = np.random.default_rng(seed)
    u = rng.exponential(size=(2, n))
    x = (rng.random(n) < expit(u[0] - 2.7)).astype(int)
    effects = rng.choice([-1.5, 0, 1.5], outcomes, p=[0.1, 0.8, 0.1])
    spread = 1 + np.outer(np.arange(outcomes) % 3 == 0, x)
    y = np.outer(effects, x) + rng.standard_normal((outcomes, 2)) @ u + spread * rng.standard_t(8, (outcomes, n))
    return named({f"y{j + 1}": each for j, each in enumerate(y)} | {"x": x}, effects.tolist(), "factor")


def designs(method, simulate, kind, runs, settings, **others):
    """A design for each name in `settings`: the keywords of `simulate`, or a simulator of its own."""
    return [
        Design(
            method,
            name,
            each if callable(each) else partial(simulate, **each),
            kind,
            "parallel_outcomes",
            runs=runs,
            **others,
        )
        for name, each in settings.items()
    ]


def at_both_sizes(settings):
    return {f"{name}, n = {n}": {"n": n, **each} for name, each in settings.items() for n in SIZES}


linear = partial(designs, "linear", partial(skewed_outcomes, n=925))
discrete = partial(designs, "discrete", partial(categorical_outcomes, n=925))
factor = partial(designs, "factor", partial(many_outcomes, n=925), score=every_effect)
BASIC_LINEAR = linear("valid", 500, at_both_sizes({"exponential confounder": {}}))
BASIC_DISCRETE = discrete("valid", 500, at_both_sizes({"three binary outcomes": {}}))
NARROW = at_both_sizes({f"30 outcomes, {count} affected": {"affected": count} for count in (6, 12)})
THOUSAND = {f"1,000 outcomes, {count} affected, n = 100": {**WIDE, "affected": count} for count in (100, 400)}
DEPENDENT = {"n": 925, "outcomes": 4, "error_correlation": 0.4}
CURVES = {
    "a dose curved in the confounder": partial(bent, dose=0.12),
    "outcomes curved in the confounder": partial(bent, outcomes=0.25),
    "an outcome curved in the dose": partial(bent, effect=0.06),
}
CURVED = linear("broken", 200, CURVES)
SYMMETRIC, SKEWED_DOSE, UNNAMED_PAIR = linear("broken", 200, {
    "symmetric confounder": {"skewness": 0},
    "treatment's error skewed too": {"treatment_skewness": 1},
    "a dependent pair, not named": DEPENDENT,
})  # fmt: skip
TOO_WEAK, REVERSED, CONTINUUM = discrete("broken", 100, {
    "outcomes too weak": {"strength": 0.3},
    "two outcomes' order reversed": mostly_reversed,
    "continuous confounder, six outcomes": partial(continuous_confounder, outcomes=6),
}, score=every_effect)  # fmt: skip
(COVARIATES,) = discrete(
    "valid", 100, {"seven covariates": partial(with_noise_covariates, n=925, count=6)}, score=every_effect
)
FEW_SHIFTED, FAINT, HIDDEN_THIRD = factor("valid", 200, {
    "8 of 26 shifted a little": small_shifts,
    "the same, with a faint third factor": partial(small_shifts, n=4000, third=0.15),
    "12 outcomes, a weak third factor": partial(small_shifts, n=1000, affected=2, third=0.3, outcomes=12),
})  # fmt: skip
# A majority of effects breaks the method's assumption, and small ones cannot always be seen to do so.
MOST_SHIFTED, MAJORITY, FOLLOWING = factor("broken", 200, {
    "16 of 26 shifted a little": partial(small_shifts, affected=16),
    "26 of 30 affected": {"affected": 26},
    "18 of 30 with effects of 6 standard errors": {"affected": 18, "effect_size": 0.3},
}, most_wrong=0.15)  # fmt: skip
BY_SEX = Design("factor", "one outcome's loading differs by sex", loading_by_sex, "weak", "parallel_outcomes", runs=200)

DESIGNS = [
    *BASIC_LINEAR,
    *linear("valid", 100, {"exponential confounder": {"n": LARGE}}),
    *linear("valid", 200, {
        "Laplace errors": {"errors": "laplace"},
        "no confounding": {"confounding": 0},
        "four outcomes": {"outcomes": 4},
        "rare illness, 60 clusters": rare_illness_in_clinics,
        "a covariate on a curve": partial(bent, covariate=0.4),
        "a confounder that 2% have": partial(skewed_by, n=4000, share=0.02),
    }),
    *linear("valid", 200, {"a dependent pair, named": DEPENDENT}, keywords={"dependent_pairs": [("y1", "y2")]}),
    *linear("weak", 200, {"skewness 1": {"skewness": 1}, "skewness ½": {"skewness": 0.5}}),
    *(sized for each in CURVED for sized in each.at_sizes({1000: 200, LARGE: 30})),
    *linear("broken", 200, {
        f"a slightly curved dose, skewness {each}": partial(skewed_by, skewness=each, dose=0.06) for each in (1, 1.4)
    }),
    *linear("broken", 200, {"outcomes with a kink in the confounder": kinked}),
    SYMMETRIC, SKEWED_DOSE, UNNAMED_PAIR,
    *linear("broken", 200, {"second outcome untouched": {"loadings": (1, 0)}}),
    *linear("broken", 100, {
        "only the treatment's error skewed (untestable)": {"skewness": 0, "treatment_skewness": 2},
        "two outcomes, correlated errors (untestable)": {"error_correlation": 0.3},
    }, most_wrong=None),
    *BASIC_DISCRETE,
    *discrete("valid", 200, {
        "three levels": {"levels": 3},
        "six binary outcomes": {"outcomes": 6},
        "three arms": {"n": 5000, "arms": 3},
        "binary covariate": {"n": 5000, "covariate": "binary"},
        "continuous covariate": {"covariate": "continuous"},
        "mixed items, sampling weights": mixed_items_oversampled,
        "eight binary outcomes": partial(two_kinds_of_people, n=600, outcomes=8, trials=1, slope=3),
        "three six-point scales": partial(two_kinds_of_people, n=1000, outcomes=3, trials=5, slope=1.5),
    }),
    *discrete("valid", 100, {"four binary outcomes": {"n": LARGE, "outcomes": 4}}),
    COVARIATES,
    *discrete("valid", 50, {"a covariate on a curve": partial(ages_apart, method="discrete")}),
    *discrete("valid", 100, {"twelve outcomes": {"outcomes": 12}}, score=every_effect),
    *discrete("weak", 200, {"weak outcomes": {"n": 5000, "strength": 0.6}}),
    TOO_WEAK, REVERSED, CONTINUUM,
    *discrete("broken", 100, {
        "continuous confounder, three outcomes (untestable)": partial(continuous_confounder, outcomes=3),
    }, most_wrong=None),
    *factor("valid", 200, NARROW),
    *factor("valid", 40, THOUSAND),
    *factor("valid", 200, {
        "18 of 30 affected, 5 known nulls": {"affected": 18, "known_nulls": 5},
        "unequal arms and variances": unequal_arms,
        "a covariate on a curve": partial(ages_apart, method="factor"),
        "noise shared within 50 clinics": partial(small_shifts, shared=0.3),
    }),
    *FEW_SHIFTED.at_sizes({2000: 200, LARGE: 30}), FAINT, HIDDEN_THIRD,
    *BY_SEX.at_sizes({2000: 200, LARGE: 60}),
    *factor("weak", 100, {
        "12 outcomes, a faint third factor": partial(small_shifts, n=4000, affected=2, third=0.15, outcomes=12),
    }),
    *factor("weak", 200, {"12 of 30 with effects of 3 standard errors": {"affected": 12, "effect_size": 0.15}}),
    *factor("weak", 20, {"300 of 1,000 with half-size effects": {**WIDE, "affected": 300, "effect_size": 0.5}}),
    *MOST_SHIFTED.at_sizes({2000: 200, LARGE: 30}), MAJORITY, FOLLOWING,
    *factor("broken", 100, {
        "26 of 30 with effects of 8 standard errors": {"affected": 26, "effect_size": 0.4},
    }, most_wrong=0.15),
    *factor("broken", 40, {"700 of 1,000 affected": {**WIDE, "affected": 700}}),
]  # fmt: skip

ABLATIONS = [
    Ablation("curved-confounder", CURVED[1]),
    Ablation("skewed-confounder", SYMMETRIC),
    Ablation("one-skewed-source", SKEWED_DOSE),
    Ablation("dependent-errors", UNNAMED_PAIR),
    Ablation("further-levels", CONTINUUM),
    Ablation("many-slopes", COVARIATES),
    Ablation("level-matching", REVERSED),
    Ablation("varying-loadings", BY_SEX),
    Ablation("further-factors", HIDDEN_THIRD),
    Ablation("pooled-variances", *factor("valid", 100, {"100 outcomes of a lognormal dose": long_tailed_dose})),
    Ablation("identifying-nulls", MAJORITY),
    Ablation("false-nulls", *MOST_SHIFTED.at_sizes({3000: 200})),
    Ablation("calibration", *factor("weak", 30, {"a trace of confounding in each of 500 outcomes": blurred})),
]


def seeing_the_confounder(simulation):
    data = simulation.data
    design = np.column_stack([data["x"], np.ones(len(data)), simulation.truth["confounder"]])
    return np.linalg.lstsq(design, data[simulation.roles["outcomes"]].to_numpy())[0][0]


def factor_figures(name, settings, seeds):
    squares, false_shares = [], []
    for seed in seeds:
        simulation = many_outcomes(seed=seed, **settings)
        try:
            table = pc.parallel_outcomes(simulation.data, **simulation.roles).tidy()
        except pc.NotIdentifiedError:
            continue
        truth = np.array(list(simulation.truth["effects"].values()))
        squares.append(
            [np.mean((each - truth) ** 2) for each in (table["estimate"], seeing_the_confounder(simulation))]
        )
        false_shares.append(np.sum(table["discovery"] & (truth == 0)) / max(table["discovery"].sum(), 1))
    ours, seen = np.sqrt(np.mean(squares, axis=0))
    measured = (
        f"{ours / seen:.3f} ({ours:.4f} against {seen:.4f}); {np.mean(false_shares):.1%} false discoveries at 10%"
    )
    return Figure(f"`factor`'s RMSE over that of seeing the confounder: {name}", measured, "1.10", ours <= 1.1 * seen)


def leukaemia_figures(data, probes):
    table = fit_leukaemia(data[data["confounded_subset"] == 1], probes).tidy()
    sexual = probes["chrom"].isin(["X", "Y"])
    autosomal = probes["chrom"].notna() & ~sexual
    found, crude = (int((table[column][autosomal] <= 0.1).sum()) for column in ("q_value", "crude_q_value"))
    what = "Leukaemia arrays, confounded subset: "
    yield Figure(what + "autosomal discoveries at 10% FDR", f"{found} (crude: {crude})", "at most 3", found <= 3)
    top = int(sexual[table["p_value"].nsmallest(50).index].sum())
    yield Figure(what + "X or Y probes in the top 50", str(top), "at least 14", top >= 14)


def figures(first_seed):
    for design, target in zip(BASIC_LINEAR + BASIC_DISCRETE, (0.095, 0.040, 0.078, 0.035), strict=True):
        errors = [design.run(seed)[0, 0] for seed in range(first_seed, first_seed + 1000)]
        rmse = float(np.sqrt(np.nanmean(np.square(errors))))
        yield Figure(f"RMSE of `{design.method}`: {design.name}", f"{rmse:.4f}", f"at most {target}", rmse <= target)
    for settings, runs in ((NARROW, 100), (THOUSAND, 25)):
        for name, each in settings.items():
            yield factor_figures(name, each, range(first_seed, first_seed + runs))
    if (arrays := leukaemia()) is not None:
        yield from leukaemia_figures(*arrays)
