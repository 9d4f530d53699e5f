"""`negative_control_test`, and its result in words."""

import math
from typing import Unpack

from ....data import Columns, Data, Role, TableKeywords, level_text, prepare
from ....errors import DataError
from ....inference.intervals import Inference
from ....inference.rank import ChiSquare
from ....results import Diagnostic, Diagnostics, Effect, TestResult
from ....results.estimand import check_treatment
from ....results.wording import in_words, p_equals, with_interval
from ....safeguards import Answer, SafeguardNames, Safeguards
from ....safeguards.curved_covariates import CurvedCovariates
from ....safeguards.small_samples import SmallSample
from ...calls import study
from .curved_index import CurvedIndex
from .fit import ControlsFit, Randomisation
from .regressions import CONTROLS, NULL_PAIRS, ORDINARY, ROLES, Association, Regressions

SAFEGUARDS = (CurvedCovariates(), CurvedIndex(), Randomisation(), SmallSample())
UNTESTED = "Not tested: it has no events, is constant, or repeats other columns of its regression."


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
    safeguards: SafeguardNames = "default",
    alpha: float = 0.05,
    seed: int = 0,
    **table: Unpack[TableKeywords],
) -> TestResult:
    """Does the treatment appear to affect an outcome that it cannot? If so, the covariates leave confounding.

    Each outcome proxy W is regressed on (1, A, X), and the coefficients of A should be zero. Treatment
    proxies Z give the mirror image: their coefficients when the outcome is regressed on (1, A, X, Z).
    Each gets a score test that holds with rare events, and the p-values are combined. The test detects
    confounding; it neither removes it nor shows that there is none.

    Args:
        data: A pandas, polars, Arrow or Dask table, or a file's path.
        treatment: The treatment: two values, categories or a dose.
        outcome_proxies: Negative control outcomes: signs of the confounder that the treatment does not affect.
        treatment_proxies: Negative control exposures: signs of the confounder that do not affect the outcome.
        outcome: The outcome. Treatment proxies need it; its ordinary adjusted effect is shown for scale.
        covariates: Measured confounders: columns, or formulaic terms such as "bs(age, df=4)".
        treatment_type: "binary", "categorical" or "continuous", to override how it is read.
        categorical: Numeric columns to read as categories.
        safeguards: "default"; "none" for Wald's test of the coefficients; or the names of those to apply.
        alpha: The level of the test.
        seed: Fixes every random choice.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
    """
    guards = Safeguards.of(SAFEGUARDS, safeguards)
    roles = {
        "outcome": Role(outcome, "number", single=True, required=False),
        "treatment": Role.treatment(treatment, treatment_type),
        "treatment_proxies": Role(treatment_proxies, required=False, may_be_idle=True),
        "outcome_proxies": Role(outcome_proxies, required=False, may_be_idle=True),
        "covariates": Role.covariates(covariates),
    }
    named = {keyword for keyword in ROLES if roles[keyword].names(keyword)}
    if not named & {"outcome_proxies", "treatment_proxies"}:
        raise DataError("Name a negative control: in outcome_proxies, an outcome that the treatment cannot affect.")
    if "treatment_proxies" in named and "outcome" not in named:
        raise DataError("treatment_proxies are tested against the outcome, so name that too.")
    rows = prepare(data, roles, categorical=categorical, seed=seed, **table)
    check_treatment(rows.layout.variable("treatment"), treatment_type)
    regressions = Regressions(rows)
    regressions.check()
    return _result(guards.apply(ControlsFit(regressions, regressions.curvature, alpha)))


def _result(answer: Answer[ControlsFit]) -> TestResult:
    fit, regressions, layout = answer.fit, answer.fit.regressions, answer.fit.rows.layout
    ordinary = regressions.associations(*ORDINARY)
    inferences = dict(zip(regressions.tested + ordinary, fit.inferences(answer), strict=True))
    effects = {each: _effect(regressions, each, inferences.get(each)) for each in regressions.listed}
    test = fit.joint_test(answer)
    diagnostics = [_verdict(test, [effects[each] for each in regressions.tested], fit.alpha)]
    varying = {regressions.variables[at].name for role in CONTROLS for at in regressions.positions[role]}
    untested = [name for name in layout.names(*CONTROLS) if name not in varying]
    if untested:
        verdict = f"Not tested, having no events or nothing of their own: {in_words(untested)}."
        diagnostics.append(Diagnostic("untested_controls", len(untested), math.nan, verdict))
    for each in ordinary[:1]:
        found, label = inferences[each], _effect(regressions, each, None).label
        verdict = f"Adjusted for the covariates alone, the effect of {label} is {with_interval(found)}."
        diagnostics.append(Diagnostic("ordinary_estimate", found.statistic, found.p_value, verdict))
    return TestResult(
        title="Negative control test",
        method="linear",
        effects=tuple(effects.values()),
        diagnostics=Diagnostics([*diagnostics, *answer.diagnostics]),
        assumptions=(
            *(
                f"{in_words(layout.names(causes))} cannot affect {in_words(layout.names(responses))}."
                for responses, causes in NULL_PAIRS
                if layout.names(causes) and layout.names(responses)
            ),
            "The negative controls share the hidden confounder of the treatment and the outcome, and have no other.",
            "Curves in the covariates, and in their combined score, capture what they do. Give any interaction that "
            "you expect as a term, such as age:sex.",
        ),
        sample=fit.rows.summary,
        alpha=fit.alpha,
        seed=layout.seed,
        record=answer.record,
        details={"untested_controls": untested},
        statistic=test.statistic,
        p_value=test.p_value,
        df=test.df,
        asked="Do the negative controls show hidden confounding?",
        verdict=diagnostics[0].verdict,
    )


def _effect(regressions: Regressions, association: Association, found: Inference | None) -> Effect:
    cause, contrast = regressions.variables[association.cause], "per unit"
    if cause.levels:
        compared = cause.levels[1 + cause.labels.index(regressions.labels[association.cause])]
        contrast = f"{level_text(compared)} vs {level_text(cause.levels[0])}"
    outcome, reason = regressions.labels[association.response], None if found else UNTESTED
    label = f"{cause.name} ({contrast}) on {outcome}"
    return Effect(
        cause.name, found or Inference(), None, outcome, cause.name, contrast, "apparent", reason=reason, label=label
    )


def _verdict(test: ChiSquare, effects: list[Effect], alpha: float) -> Diagnostic:
    clearest = min(effects, key=lambda effect: effect.inference.p_value)
    which = "The apparent effect" if len(effects) == 1 else f"The clearest of {len(effects)} apparent effects, that"
    found = f"{which} of {clearest.label}{',' * (len(effects) > 1)} is {with_interval(clearest.inference)}"
    if test.p_value < alpha:
        verdict = f"The covariates leave confounding ({p_equals(test.p_value)}). {found}, where there can be none."
    else:
        verdict = f"Confounding was not detected ({p_equals(test.p_value)}), and is not ruled out. {found}."
    return Diagnostic("confounding", test.statistic, test.p_value, verdict, test.p_value < alpha)
