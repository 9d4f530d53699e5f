"""A test for hidden confounding that needs only one proxy (Lipsitch, Tchetgen Tchetgen and Cohen 2010)."""

from dataclasses import replace
from typing import Unpack

import numpy as np
from scipy import special

from ...data import Columns, Data, Role, TableKeywords, level_text, prepare
from ...equations.m_estimation import Predictor, Quantities, solve_linear, stacked_estimates
from ...errors import DataError
from ...inference.estimates import Estimates
from ...inference.intervals import Inference
from ...inference.rank import chi_square
from ...results import Diagnostic, Diagnostics, Effect, TestResult
from ...results.estimand import check_treatment
from ...results.wording import in_words, p_equals, with_interval
from ..calls import study
from .parametric.space import ROLES, Space

# The joint covariance of this many associations takes 8 MB; nobody has so many negative controls.
MAX_ASSOCIATIONS = 1000


@study
def negative_control_test(
    data: Data,
    *,
    treatment: str,
    outcome_proxies: Columns | None = None,
    treatment_proxies: Columns | None = None,
    outcome: str | None = None,
    covariates: Columns | None = None,
    treatment_type: str | None = None,
    categorical: Columns | None = None,
    alpha: float = 0.05,
    seed: int = 0,
    **table: Unpack[TableKeywords],
) -> TestResult:
    """Does the treatment appear to affect an outcome that it cannot? If so, the covariates leave confounding.

    Each outcome proxy W is regressed on (1, A, X), and the coefficients of A are tested together with
    a sandwich covariance. Treatment proxies Z give the mirror image: the coefficients of Z when the
    outcome is regressed on (1, A, X, Z). The test detects confounding; it does not remove it.

    Args:
        data: A pandas, polars, Arrow or Dask table, or a file's path.
        treatment: The treatment: two values, categories or a dose.
        outcome_proxies: Negative control outcomes: signs of the confounder that the treatment does not affect.
        treatment_proxies: Negative control exposures: signs of the confounder that do not affect the outcome.
        outcome: The outcome. Treatment proxies need it; its ordinary adjusted effect is shown for scale.
        covariates: Measured confounders: columns, or formulaic terms such as "bs(age, df=4)".
        treatment_type: "binary", "categorical" or "continuous", to override how it is read.
        categorical: Numeric columns to read as categories.
        alpha: The level of the test.
        seed: Fixes every random choice.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
    """
    roles = {
        "outcome": Role(outcome, "number", single=True, required=False),
        "treatment": Role.treatment(treatment, treatment_type),
        "treatment_proxies": Role(treatment_proxies, required=False),
        "outcome_proxies": Role(outcome_proxies, required=False),
        "covariates": Role.covariates(covariates),
    }
    named = {keyword for keyword in ROLES if roles[keyword].names(keyword)}
    if not named & {"outcome_proxies", "treatment_proxies"}:
        raise DataError("Name a negative control: in outcome_proxies, an outcome that the treatment cannot affect.")
    if "treatment_proxies" in named and "outcome" not in named:
        raise DataError("treatment_proxies are tested against the outcome, so name that too.")
    rows = prepare(data, roles, categorical=categorical, seed=seed, **table)
    check_treatment(rows.layout.variable("treatment"), treatment_type)
    return _test(Space.of(rows), alpha)


def _test(space: Space, alpha: float) -> TestResult:
    rows, layout = space.rows, space.layout
    coefficients = 1 + layout.width("treatment", "covariates", "treatment_proxies")
    rows.require(coefficients)
    outcomes = space.positions["outcome"].tolist()
    tested = [(position, "treatment") for position in space.positions["outcome_proxies"].tolist()]
    tested += [(position, "treatment_proxies") for position in outcomes if layout.width("treatment_proxies")]
    count = sum(layout.width(role) for _, role in tested)
    if count > MAX_ASSOCIATIONS:
        raise DataError(f"There are {count:,} associations to test, and the limit is {MAX_ASSOCIATIONS:,}. Use fewer.")
    regressions = [*tested, *((position, "treatment") for position in outcomes)]
    estimates = stacked_estimates(rows, space.features, [_slopes(space, *each) for each in regressions])
    estimates = replace(estimates, inflation=rows.sampling.small_sample_factor(coefficients))
    pairs = [(response, cause) for response, role in regressions for cause in space.positions[role].tolist()]
    effects = [_effect(space, *pair, found) for pair, found in zip(pairs, estimates.infer(alpha), strict=True)]
    diagnostics = [_verdict(estimates.take(slice(count)), effects[:count], rows.units, alpha)]
    for effect in effects[count : count + 1]:
        verdict = (
            f"Adjusted for the covariates alone, the effect of {effect.label} is {with_interval(effect.inference)}."
        )
        diagnostics.append(
            Diagnostic("ordinary_estimate", effect.inference.statistic, effect.inference.p_value, verdict)
        )
    return TestResult(
        title="Negative control test",
        method="linear",
        effects=tuple(effects[:count]),
        diagnostics=Diagnostics(diagnostics),
        assumptions=(
            *(
                f"{in_words(layout.names(role))} cannot affect {space.owners[position]}."
                for position, role in {space.owners[at]: (at, role) for at, role in tested}.values()
            ),
            "The negative controls share the hidden confounder of the treatment and the outcome, and have no other.",
            "The covariates act linearly; if they may not, give them as terms such as bs(age, df=4).",
        ),
        sample=rows.summary,
        alpha=alpha,
        seed=layout.seed,
        statistic=diagnostics[0].statistic,
        p_value=diagnostics[0].p_value,
        asked="Do the negative controls show hidden confounding?",
        verdict=diagnostics[0].verdict,
    )


def _slopes(space: Space, response: int, role: str) -> Quantities:
    """A role's coefficients, in the columns' own units, beside the treatment and the covariates."""
    regressors = np.hstack([space.forms(*dict.fromkeys([role, "treatment", "covariates"])), space.constant])
    solution = solve_linear(space.gram, regressors, regressors, Predictor(np.eye(len(space.gram))[response]))
    scales = space.units[response, 1] / space.units[space.positions[role], 1]
    return solution.linear(np.eye(len(scales), regressors.shape[1]) * scales[:, None])


def _effect(space: Space, response: int, cause: int, found: Inference) -> Effect:
    variable, contrast = space.layout.variables[space.owners[cause]], "per unit"
    if variable.levels:
        compared = variable.levels[1 + variable.labels.index(space.labels[cause])]
        contrast = f"{level_text(compared)} vs {level_text(variable.levels[0])}"
    outcome = space.labels[response]
    label = f"{variable.name} ({contrast}) on {outcome}"
    return Effect(variable.name, found, None, outcome, variable.name, contrast, "apparent", label=label)


def _verdict(estimates: Estimates, effects: list[Effect], units: float, alpha: float) -> Diagnostic:
    """Hotelling's form of the Wald test, which is the t test where there is one association."""
    scales = np.outer(estimates.std_errors, estimates.std_errors)
    test = chi_square(
        estimates.values / estimates.std_errors, estimates.covariance * estimates.inflation / scales, units
    )
    df = max(float(np.min(estimates.df)), test.df)
    p_value = float(special.fdtrc(test.df, df - test.df + 1, test.statistic * (df - test.df + 1) / (test.df * df)))
    clearest = min(effects, key=lambda effect: effect.inference.p_value)
    which = "The apparent effect" if len(effects) == 1 else f"The clearest of {len(effects)} apparent effects, that"
    found = f"{which} of {clearest.label}{',' * (len(effects) > 1)} is {with_interval(clearest.inference)}"
    if p_value < alpha:
        verdict = f"The covariates leave confounding ({p_equals(p_value)}). {found}, where there can be none."
    else:
        verdict = f"No sign of confounding ({p_equals(p_value)}), which does not prove that there is none. {found}."
    return Diagnostic("confounding", test.statistic, p_value, verdict, p_value < alpha)
