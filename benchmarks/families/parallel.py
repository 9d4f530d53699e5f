import os
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import proxicausal as pc
from proxicausal.data import Role, prepare
from proxicausal.datasets.parallel import categorical_outcomes, many_outcomes, skewed_outcomes
from proxicausal.studies.parallel.discrete.regression import ClassRegressions
from proxicausal.studies.parallel.discrete.table import OutcomeTable, outcome_blocks
from validation.pages import Figure

from ..case import Case, best_time, seconds, simulated_time

TITLE = "Parallel outcomes"
DATA = Path(os.environ.get("PROXICAUSAL_DATA", "data"))
# StepMix stops when the mean log-likelihood gains less than its default 1e-10; it needs this many steps to get there.
STEPMIX_STEPS = 10_000
# StepMix has standard errors only by the bootstrap. This many draws leave them a noise of 1 / √(2 · 25), or 14%.
STEPMIX_DRAWS = 25


def skewed(rows, widen=1):
    return skewed_outcomes(rows, covariates=2 * widen)


def categorical(rows, widen=1):
    return categorical_outcomes(rows, outcomes=3 if widen == 1 else 30)


def many(rows, widen=1):
    return many_outcomes(rows, outcomes=30 * widen, affected=6 * widen)


def instruments_by_hand(simulation):
    """No package has this estimator. By hand: residuals, loadings from third moments, and an IV fit an outcome."""
    import pyfixest

    data, covariates = simulation.data.copy(), " + ".join(simulation.roles["covariates"])
    x, y1, y2 = (fit.resid() for fit in pyfixest.feols(f"x + y1 + y2 ~ {covariates}", data).to_list())
    data["z1"], data["z2"] = (np.mean(x**3) * y - np.mean(x**2 * y) * x for y in (y2, y1))
    return [pyfixest.feols(f"y{j} ~ {covariates} | x ~ z{j}", data, vcov="hetero", lean=True) for j in (1, 2)]


def stepmix(simulation, classes=2, measurement="binary", draws=0):
    """A latent class model in each arm, from one start. Gives the log-likelihood. Its errors need bootstrap `draws`."""
    from stepmix.stepmix import StepMix

    total = 0.0
    for _, arm in simulation.data.groupby("x"):
        outcomes = arm[simulation.roles["outcomes"]].to_numpy()
        model = StepMix(classes, measurement=measurement, max_iter=STEPMIX_STEPS, random_state=0, progress_bar=0)
        total += model.fit(outcomes).score(outcomes) * len(outcomes)
        if draws:
            model.bootstrap(outcomes, n_repetitions=draws, progress_bar=False, random_state=0)
    return total


def point_fit(simulation):
    """Our share of StepMix's work: read the table, and maximise the likelihood of two levels. No errors, no checks."""
    roles = {"treatment": Role.treatment("x"), "outcomes": Role(simulation.roles["outcomes"], "category")}
    rows = prepare(simulation.data, roles | {"covariates": Role.covariates(None)})
    regressions = ClassRegressions.of(rows, OutcomeTable.of(rows, outcome_blocks(rows)))
    return regressions.maximum(2, starts=0, seed=0)[0].log_likelihood


def factor_analysis_and_huber(simulation):
    """The robust-regression estimator of R's cate, from scikit-learn and statsmodels, told the number of factors."""
    from sklearn.decomposition import FactorAnalysis
    from statsmodels.api import RLM

    design = np.column_stack([np.ones(len(simulation.data)), simulation.data["x"]])
    outcomes = simulation.data[simulation.roles["outcomes"]].to_numpy()
    coefficients = np.linalg.lstsq(design, outcomes)[0]
    model = FactorAnalysis(simulation.truth["confounder"].shape[1]).fit(outcomes - design @ coefficients)
    spread = np.sqrt(model.noise_variance_)
    return RLM(coefficients[1] / spread, (model.components_ / spread).T).fit().resid * spread


_case = partial(Case, function="parallel_outcomes")
DISCRETE = _case(
    "parallel discrete",
    categorical,
    peer_name=f"StepMix, with errors from {STEPMIX_DRAWS} bootstrap draws",
    peer=partial(stepmix, draws=STEPMIX_DRAWS),
    peer_rows=100_000,
    narrow_peer_rows=1000,
)
CASES = [
    _case("linear", skewed, peer_name="pyfixest, with instruments by hand", peer=instruments_by_hand),
    DISCRETE,
    _case(
        "factor", many, peer_name="scikit-learn, then statsmodels", peer=factor_analysis_and_huber, peer_rows=100_000
    ),
]


def leukaemia():
    """The arrays of Chiaretti et al., one row a patient, and the table of their probes; `None` without the files."""
    folder = DATA / "leukaemia"
    if not folder.exists():
        return None
    probes = pd.read_csv(folder / "probes.csv", dtype={"chrom": str})
    expression = pd.read_parquet(folder / "expression_milli_log2.parquet").to_numpy().T / 1000
    samples = pd.read_csv(folder / "samples.csv", usecols=["male", "confounded_subset"])
    return pd.concat([samples, pd.DataFrame(expression, columns=probes["probe"])], axis=1), probes


def fit_leukaemia(data, probes):
    return pc.parallel_outcomes(data, outcomes=list(probes["probe"]), treatment="male", method="factor")


def figures():
    races = [
        ("three binary outcomes", {}, {}),
        ("six binary outcomes", {"outcomes": 6}, {}),
        ("three outcomes of three levels", {"levels": 3}, {"classes": 3, "measurement": "categorical"}),
    ]
    for name, design, settings in races:
        for rows in (925, 5000):
            simulation = categorical_outcomes(rows, **design)
            fit, peer = partial(DISCRETE.fit, simulation), partial(stepmix, simulation, **settings)
            with warnings.catch_warnings(action="ignore"):
                gain = fit().details["log_likelihood"] - peer()
                ours, theirs = best_time(fit), best_time(peer)
            measured = f"{theirs / ours:.0f}× ({seconds(ours)} against {seconds(theirs)}); log-likelihood {gain:+.4f}"
            met = theirs >= 20 * ours and gain > -1e-3
            yield Figure(
                f"`discrete` beside StepMix with no errors, {name}, {rows:,} rows",
                measured,
                "20×, at the same likelihood",
                met,
            )
    gain = point_fit(wide := categorical(10_000, 10)) - stepmix(wide)
    ours, theirs = (simulated_time(DISCRETE, 10_000, 10, each) for each in (point_fit, stepmix))
    measured = f"{theirs / ours:.2f}× ({seconds(ours)} against {seconds(theirs)}); log-likelihood {gain:+.4f}"
    what = "`discrete`'s point fit beside StepMix's, 30 binary outcomes, 10,000 rows"
    yield Figure(what, measured, "1×", theirs >= ours)
    if (arrays := leukaemia()) is not None:
        time = best_time(partial(fit_leukaemia, *arrays))
        yield Figure("`factor` on the leukaemia arrays, 125 × 12,625", seconds(time), "under 1 s", time < 1)
