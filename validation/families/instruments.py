from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import proxicausal as pc
from proxicausal.datasets import Simulation, instrumented_demand, instrumented_dose

from ..design import Ablation, Design
from ..pages import Figure

TITLE = "Instruments"
# Each sample is judged at 19 doses, and so says more than one interval would.
RUNS, SEEDS, LARGE_SEEDS = 60, 40, 3
SIZES = {400: RUNS, 2000: RUNS, 50_000: 12}
# Curves are judged at these quantiles of the true treatment.
CENTRAL = np.linspace(0.05, 0.95, 19)
READINGS = {"outcome": "y", "treatment": "m", "second_reading": "n", "instruments": "z"}


def curve_points(result, simulation):
    doses = np.quantile(simulation.truth["treatment"], CENTRAL)
    found = result.dose_response.estimates(doses).infer(result.alpha)
    true = simulation.truth["curve"](doses)
    return [(each.estimate, each.confidence_set, value) for each, value in zip(found, true, strict=True)]


def quartile_contrast(result, simulation):
    low, high = simulation.truth["curve"](np.array(result.doses.quartiles))
    return [(result.effects[0].inference.estimate, result.confidence_set, high - low)]


def _simulation(curve, x, noise, errors, columns, **roles):
    data = pd.DataFrame({"y": curve(x) + noise, "m": x + errors[0], "n": x + errors[1], **columns})
    return Simulation(data, READINGS | roles, np.nan, {"curve": curve, "treatment": x})


def blood_pressure(seed, n=3000):
    """Clinical units, a hinge, a skewed confounder, errors that grow with the dose, and an offset."""
    rng = np.random.default_rng(seed)
    z, u = rng.binomial(20, 0.4, n), rng.gamma(4, 0.5, n) - 2
    x = 95 + 4 * z + 9 * u
    errors = [0.08 * x * rng.normal(size=n), 5 + 8 * rng.laplace(size=n)]
    noise = 0.6 * u + rng.normal(size=n)
    return _simulation(lambda x: np.logaddexp(0, (x - 130) / 6), x, noise, errors, {"z": z})


def three_instruments(seed, n=3000):
    """One instrument acts through its square; a covariate bends both stages; heavy-tailed errors."""
    rng = np.random.default_rng(seed)
    z1, z2, age, u = rng.normal(size=(4, n))
    arm = rng.choice(["a", "b", "c"], n)
    x = 0.7 * z1 + 0.4 * (z2**2 - 1) + 0.6 * (arm == "b") + np.sin(2 * age) + 0.7 * u
    noise = 2 * np.sin(2 * age) + u + 0.7 * rng.normal(size=n)
    columns = {"z1": z1, "z2": z2, "arm": arm, "age": age}
    roles = {"instruments": ["z1", "z2", "arm"], "covariates": "age"}
    return _simulation(lambda x: 2 * np.arctan(x), x, noise, 0.7 * rng.standard_t(4, (2, n)), columns, **roles)


def villages(seed, n=3000, clusters=60):
    """Half the variance of the instrument and of the confounder is shared within a village."""
    rng = np.random.default_rng(seed)
    village = rng.integers(clusters, size=n)
    z, u = (rng.normal(size=(2, n)) + rng.normal(size=(2, clusters))[:, village]) / np.sqrt(2)
    x, columns = z + 0.7 * u, {"z": z, "village": village}
    noise, errors = u + 0.5 * rng.normal(size=n), 0.8 * rng.normal(size=(2, n))
    return _simulation(lambda x: x - 0.3 * x**2, x, noise, errors, columns, cluster="village")


def two_humps(seed, n=2000):
    """The instrument shifts a two-valued dose, so a wave of period 4 in the curve cancels."""
    rng = np.random.default_rng(seed)
    z, u, e = rng.normal(size=(3, n))
    return _simulation(lambda x: 2 * np.tanh(x), z + np.sign(u), u + 0.5 * e, 0.7 * rng.normal(size=(2, n)), {"z": z})


def long_tail(seed, n=2000):
    """A lognormal dose, whose curve is steepest where the readings' errors swamp it."""
    rng = np.random.default_rng(seed)
    z, u, e = rng.normal(size=(3, n))
    x, errors = np.exp(z + 0.7 * u), 0.7 * rng.normal(size=(2, n))
    return _simulation(lambda x: 2 * np.tanh(x), x, u + 0.5 * e, errors, {"z": z})


def judges(seed, n=2000, count=100):
    """Each judge sees only twenty cases, so a first stage fitted to them partly follows the confounder."""
    rng = np.random.default_rng(seed)
    judge, (u, e) = rng.integers(count, size=n), rng.normal(size=(2, n))
    x = rng.normal(0, 0.4, count)[judge] + u
    data = pd.DataFrame({"y": x + u + 0.5 * e, "x": x, "judge": judge})
    roles = {"outcome": "y", "treatment": "x", "instruments": "judge", "categorical": "judge"}
    return Simulation(data, roles, 1.0, {"curve": np.positive, "treatment": x})


def correlated_errors(seed):
    simulation = instrumented_dose(20_000, seed=seed, shape="sine", level=0.7)
    shared = 0.2 * np.random.default_rng([seed, 1]).normal(size=20_000)
    data = simulation.data
    return replace(simulation, data=data.assign(dose=data.dose + shared, dose_again=data.dose_again + shared))


def other_units(seed):
    simulation = instrumented_dose(seed=seed)
    return replace(simulation, data=simulation.data.eval("dose_again = 1.5 * dose_again"))


def slope_of(seed, **settings):
    return replace(instrumented_dose(seed=seed, shape="linear", **settings), effect=4.0)


def line_in_other_units(seed):
    simulation = slope_of(seed)
    return replace(simulation, data=simulation.data.eval("dose_again = 1.5 * dose_again"))


def bent(seed, n=2000, curve=np.positive, reach=0.7, confounding=np.positive, error=0.0):
    """A normal dose, correlated with its instrument by `reach`, and read twice if there is `error`."""
    rng = np.random.default_rng(seed)
    z, u, e = rng.normal(size=(3, n))
    x, noise = reach * z + np.sqrt(1 - reach**2) * u, 0.7 * (confounding(u) + e)
    roles = {} if error else {"second_reading": None}
    return _simulation(curve, x, noise, error * rng.normal(size=(2, n)), {"z": z}, **roles)


def ripple(x):
    return x + 0.25 * np.cos(2.5 * x + 1)


def softplus(x):
    return np.logaddexp(0, 3 * x) / 2


def undone(seed, n=2000, bend=0.1):
    """Confounding cancels a parabola's bend in the regression on the dose, whatever its control.

    The instrument shows that bend at about 0.7 · `bend` · √n standard errors.
    """
    simulation = bent(seed, n, lambda x: x + bend * x**2)
    return replace(simulation, data=simulation.data.eval(f"y = y - {bend} * (m**2 - 0.49 * z**2 - 0.51)"))


def rare_instrument(seed, n=1000):
    """Four rows have the instrument, which moves their dose far."""
    rng = np.random.default_rng(seed)
    z, (u, e) = np.arange(n) < 4, rng.normal(size=(2, n))
    x = 8 * z + u
    data = pd.DataFrame({"y": x + 0.5 * u + e, "x": x, "z": z})
    return Simulation(data, {"outcome": "y", "treatment": "x", "instruments": "z"}, 1.0)


def invalid_instrument(seed, n=2000):
    """The first of three correlated instruments also moves the outcome."""
    rng = np.random.default_rng(seed)
    z, (u, e) = rng.normal(size=(3, n)) + 0.7 * rng.normal(size=n), rng.normal(size=(2, n))
    x = 0.4 * z.sum(axis=0) + u
    data = pd.DataFrame({"y": x + 0.15 * z[0] + u + e, "x": x, "z1": z[0], "z2": z[1], "z3": z[2]})
    return Simulation(data, {"outcome": "y", "treatment": "x", "instruments": ["z1", "z2", "z3"]}, 1.0)


def curve_design(method, name, simulate, kind="valid", runs=RUNS, **limits):
    return Design(f"{method}, curve", name, simulate, kind, "instrumental", runs=runs, score=curve_points, **limits)


def line_design(name, simulate, kind="valid", runs=200):
    return Design("2sls", name, simulate, kind, "instrumental", {"method": "2sls"}, runs)


SINE = partial(instrumented_dose, shape="sine")
# Noisy readings hide bends as large as the sigmoid's from every regression, so the band must allow for
# them even where the curve happens to have none.
BLURRED = {"most_width": 4.0}
RIPPLE = curve_design("KIV", "ripple", partial(bent, curve=ripple))
SIGMOID = curve_design("MEKIV", "sigmoid", instrumented_dose)
LONG_TAIL = curve_design("MEKIV", "lognormal dose", long_tail)

DESIGNS = [
    *curve_design("KIV", "line", partial(instrumented_dose, shape="linear", errors=None)).at_sizes(SIZES),
    *RIPPLE.at_sizes(SIZES),
    curve_design("KIV", "sigmoid", partial(instrumented_dose, errors=None)),
    curve_design("KIV", "sine", partial(SINE, errors=None)),
    *curve_design("KIV", "bend undone by confounding", undone).at_sizes({2000: RUNS, 30_000: 12}),
    curve_design("KIV", "100 judges", judges, runs=30),
    curve_design("MEKIV", "line", partial(instrumented_dose, shape="linear"), **BLURRED),
    *curve_design("MEKIV", "softplus", partial(bent, curve=softplus, error=0.6)).at_sizes(SIZES),
    SIGMOID,
    curve_design("MEKIV", "sine, skewed errors, offset", partial(SINE, errors="skewed", offset=0.5), **BLURRED),
    curve_design("MEKIV", "sine, 20 covariates", partial(SINE, covariates=20), runs=20, **BLURRED),
    curve_design("MEKIV", "blood pressure", blood_pressure, **BLURRED),
    curve_design("MEKIV", "three instruments", three_instruments, runs=15),
    curve_design("MEKIV", "60 villages", villages),
    *LONG_TAIL.at_sizes({2000: 40, 30_000: 10}),
    curve_design("MEKIV", "two-humped dose", two_humps),
    curve_design("MEKIV", "weak instrument", partial(instrumented_dose, strength=0.12), "weak"),
    curve_design("MEKIV", "irrelevant instrument", partial(instrumented_dose, strength=0.0), "weak"),
    curve_design("MEKIV", "second reading in other units", other_units, "broken", runs=20),
    curve_design("MEKIV", "correlated errors (untestable)", correlated_errors, "broken", runs=10, most_wrong=None),
    Design(
        "MEKIV, quartiles",
        "sine, mixture errors",
        partial(SINE, errors="mixture"),
        function="instrumental",
        runs=200,
        score=quartile_contrast,
        **BLURRED,
    ),
    line_design("two readings", partial(slope_of, offset=0.5)),
    line_design("100 judges", judges, "weak", runs=60),
    line_design("weak instrument", partial(slope_of, strength=0.1), "weak"),
    line_design("irrelevant instrument", partial(slope_of, strength=0.0), "weak"),
    line_design("four rows with the instrument", rare_instrument, "weak"),
    line_design("one of three instruments invalid", invalid_instrument, "broken"),
]

ERRORS = {"normal": {}, "doubled": {"level": 2.0}, "mixture": {"errors": "mixture"}}
# The median errors of the authors' program on other seeds, and the targets set from them.
PUBLISHED_DESIGNS = [
    ("linear", "normal", 0.077, 0.077 / 4),
    ("linear", "doubled", 0.064, 0.064 / 4),
    ("linear", "mixture", 0.122, 0.122 / 4),
    ("sine", "normal", 0.616, 0.15),
    ("sine", "mixture", 0.839, 0.42),
    ("sigmoid", "normal", 0.036, 0.036),
    ("sigmoid", "doubled", 0.119, 0.119),
    ("sigmoid", "mixture", 0.237, 0.118),
]


def fits(simulate, first_seed, seeds, **settings):
    """Each simulation with its fit, or with `None` where it was refused."""
    for seed in range(first_seed, first_seed + seeds):
        simulation = simulate(seed=seed, **settings)
        try:
            yield simulation, pc.instrumental(simulation.data, **simulation.roles)
        except pc.NotIdentifiedError:
            yield simulation, None


def curve_error(simulation, curve):
    grid = simulation.truth["grid"]
    return np.mean((curve.estimates(grid).values - simulation.truth["curve"](grid)) ** 2)


def surface_error(simulation, result):
    surface = simulation.truth["surface"]
    return np.mean((result.bridge(surface) - surface["sales"]) ** 2)


def accuracy(runs, error):
    """The median error and the coverage. A refusal counts as an infinite error."""
    errors, covered = [], []
    for simulation, result in runs:
        errors.append(error(simulation, result) if result else np.inf)
        covered += [true in pieces for _, pieces, true in curve_points(result, simulation)] if result else []
    return np.median(errors), np.mean(covered)


def accuracy_figures(name, median, coverage, authors, target):
    yield Figure(
        f"{name}: median MSE (authors' program: {authors})", f"{median:.3g}", f"{target:.3g}", median <= target
    )
    yield Figure(f"{name}: pointwise coverage", f"{coverage:.1%}", "90%", coverage >= 0.9)


def width_over_line(simulation, result):
    line = pc.instrumental(simulation.data, **simulation.roles, method="2sls", contrast=result.doses.quartiles)
    return np.ptp(result.confidence_set) / np.ptp(line.confidence_set)


def figures(first_seed):
    for name, error in (("seen", 0.0), ("read twice", 0.6)):
        ratio = np.median([width_over_line(*run) for run in fits(bent, first_seed, SEEDS, error=error)])
        what = f"A line, with a normal dose {name}: width of the quartiles' contrast, over that of 2sls"
        yield Figure(what, f"{ratio:.2f}", "1.5", ratio <= 1.5)
    medians = {}
    for shape, errors, authors, target in PUBLISHED_DESIGNS:
        runs = fits(instrumented_dose, first_seed, SEEDS, shape=shape, **ERRORS[errors])
        medians[shape, errors], coverage = accuracy(runs, lambda s, fit: curve_error(s, fit.dose_response))
        yield from accuracy_figures(f"{shape}, {errors} errors", medians[shape, errors], coverage, authors, target)
    demand = accuracy(fits(instrumented_demand, first_seed, SEEDS // 3), surface_error)
    yield from accuracy_figures("demand, normal errors", *demand, 8128, 400)
    for shape in ("sine", "sigmoid"):
        for errors in ("normal", "mixture"):
            runs = fits(instrumented_dose, first_seed, LARGE_SEEDS, n=100_000, shape=shape, **ERRORS[errors])
            pairs = [
                [curve_error(s, curve) for curve in (fit.dose_response, fit.crude_curve)] for s, fit in runs if fit
            ]
            ours, averaged = np.median(pairs, axis=0)
            what = f"{shape}, {errors} errors, 100,000 rows: median MSE, against KIV on the averaged readings"
            yield Figure(what, f"{ours:.3g} against {averaged:.3g}", "a fifth", ours <= averaged / 5)
            before = medians[shape, errors]
            what = f"{shape}, {errors} errors: median MSE at 100,000 rows, against 2,000"
            yield Figure(what, f"{ours:.3g} against {before:.3g}", "lower", ours < before)


ABLATIONS = [
    Ablation("weak-instruments", line_design("100 judges", judges, "weak", runs=60)),
    Ablation("tuned-stages", replace(RIPPLE, runs=30)),
    Ablation("smoothing-bias", replace(SIGMOID, runs=30)),
    Ablation("visible-bends", *RIPPLE.at_sizes({20_000: 12})),
    Ablation("diverging-series", *LONG_TAIL.at_sizes({30_000: 6})),
    Ablation("reading-agreement", line_design("second reading in other units", line_in_other_units, "broken")),
]
