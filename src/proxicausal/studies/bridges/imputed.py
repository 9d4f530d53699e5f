"""The keywords of multiple imputation, and what a result says of it."""

import math
from collections.abc import Callable
from dataclasses import replace

from ...data import Rows
from ...data.stacks import MOST_IMPUTATIONS, USUAL_IMPUTATIONS, Imputation
from ...errors import DataError
from ...results import Diagnostic, Diagnostics, Effect, Result
from ..calls import require_whole
from .question import Question

# Variances are linear in the part between the tables. A step this small measures it, and changes no choice of model.
STEP = 1e-4
# The Monte Carlo error of an estimate should be under a tenth of its standard error (White, Royston and Wood 2011).
MONTE_CARLO_SHARE = 0.1
ASSUMPTION = (
    "Cells are missing at random: whether one is missing depends only on what was recorded, not on its own "
    "value or on the hidden confounder. The imputations follow the true relations among the columns."
)


def imputation_asked(question: Question) -> Imputation | None:
    """What the keywords of `proximal` ask for. Times at risk are never invented, nor outcomes that `dropout` treats."""
    missing, imputations, column = question.missing, question.imputations, question.imputation
    if missing not in ("drop", "impute"):
        raise DataError(f"missing is {missing!r}; choose from 'drop', 'impute'.")
    if column is not None and (missing == "impute" or imputations is not None):
        raise DataError("imputation names tables that are imputed already, so leave out missing and imputations.")
    if imputations is not None:
        require_whole("imputations", imputations, 2, MOST_IMPUTATIONS)
        if missing != "impute":
            raise DataError("imputations says how many tables to impute, so it needs missing='impute'.")
    if missing == "drop":
        return None if column is None else Imputation(column)
    spared = ["event", "entry", "person_time", *["outcome"] * (question.dropout is not None)]
    return Imputation(None, imputations or USUAL_IMPUTATIONS, spared)


def pooled(fit: Callable[[Rows], Result], rows: Rows) -> Result:
    """The fit to a stack, with each estimate's fraction of missing information, λ = (1 + 1/M) B / T."""
    result, count = fit(rows), rows.imputations
    nudged = fit(replace(rows, between=rows.between * (1 + STEP))).effects
    fractions = list(map(_fraction, result.effects, nudged))
    effects = tuple(
        replace(each, extra={**each.extra, "missing_information": fraction})
        for each, fraction in zip(result.effects, fractions, strict=True)
    )
    return replace(
        result,
        effects=effects,
        diagnostics=Diagnostics([*result.diagnostics, _verdict(fractions[0], count)]),
        assumptions=(*result.assumptions, ASSUMPTION),
    )


def _fraction(effect: Effect, nudged: Effect) -> float:
    before, after = effect.inference.std_error, nudged.inference.std_error
    return min(max(((after / before) ** 2 - 1) / STEP, 0.0), 1.0) if before > 0 else math.nan


def _verdict(fraction: float, count: int) -> Diagnostic:
    if math.isnan(fraction):
        return Diagnostic.untested("missing_information", "The main effect has no standard error to share out.")
    noise, enough = math.sqrt(fraction / (count + 1)), math.ceil(fraction / MONTE_CARLO_SHARE**2)
    verdict = (
        f"The fraction of missing information is {fraction:.2f}. With {count} imputations, chance moves the estimate "
        f"by about {noise:.2f} standard errors, which the interval allows for."
    )
    advice = f" With {enough} or more, that falls to {MONTE_CARLO_SHARE}." * (noise > MONTE_CARLO_SHARE)
    return Diagnostic("missing_information", fraction, math.nan, verdict + advice)
