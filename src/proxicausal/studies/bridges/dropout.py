"""An answer for everyone who began a study, under each account of why some left it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd

from ...data import Role, Rows, without_copies
from ...data.cohort import Cohort, Remaining
from ...data.reweighting import reweighted
from ...equations.staying import Stayers, StayingWeights
from ...errors import DataError
from ...results import Diagnostic, Diagnostics, Result
from ...results.wording import in_words, with_interval
from ...safeguards.rules import UNFITTABLE

# The accounts under which those who left still count.
MODELLED = ("observed", "hidden")
ASSUMPTIONS = {
    "observed": "Who stays depends only on what was recorded before leaving, the proxies included, and its log odds "
    "follow the fitted model within each arm.",
    "hidden": "Who stays may depend on the confounder so far, the treatments, the covariates and the treatment "
    "proxies, but given those not on the outcome proxies or on anything later. The outcome bridge is right.",
    "drop": "Those who left are like those who stayed.",
}
REMEDIES = {
    "observed": "Those who stayed are weighted to stand for them",
    "hidden": "The outcome bridge is fitted to those who stayed, and averaged over everyone",
    "drop": "They are left out",
}
TRACED = " It may depend on the outcome too, which is recorded for all who left; empty that cell where it is not known."
# Outcomes that would be set aside matter if they differ from the rest by this many of their own standard errors,
# and would move the cohort's mean by this many of its.
CLEAR_GAP, MATERIAL_SHIFT = 4, 0.5


def for_the_cohort(cohort: Cohort, dropout: str, fit: Callable[[Rows], Result], periods: Sequence[str] = ()) -> Result:
    """What `fit` gives under one account, with the answer under the other. `periods` has a name for each."""
    fates = cohort.fates
    if dropout == "hidden" and fates.died.any() and fates.left.any():
        raise DataError("dropout='hidden' is not supported beside deaths. Use dropout='observed'.")
    table = {"period": periods, "present": fates.present, "died": fates.died, "left": fates.left}
    tables = {"Follow-up": pd.DataFrame(table)} if periods else {}
    if not fates.left.any():
        result = fit(cohort)
        return replace(result, tables={**tables, **result.tables})

    if dropout != "drop" and not fates.died.any():
        _refuse_unmarked_deaths(cohort)
    # Its refusal serves both accounts: no bridge reaches people who have nobody like them.
    weights = None if dropout == "drop" else StayingWeights.fit(cohort)

    def under(account: str) -> Result:
        if account == "drop":
            rows = reweighted(cohort, Remaining())
        else:
            rows = Stayers.of(cohort, weights if account == "observed" else None)
        # A rare level may be seen only among those who left.
        covariates = {role: Role.covariates(None) for role in rows.layout.roles if role.endswith("covariates")}
        return fit(without_copies(rows, covariates))

    result, left, details = under(dropout), int(fates.left.sum()), {}
    gone = "left, or lack a cell of a later visit" if periods else f"lack {cohort.layout.variable('outcome').name}"
    verdict, concern = f"{left:,} of the {fates.present[0]:,} rows {gone}. {REMEDIES[dropout]}.", dropout == "drop"
    if dropout == "observed" and weights and weights.curves:
        verdict += f" Who stays follows a curve in {in_words(weights.curves)}, which the weights have."
    if dropout in MODELLED and not fates.died.any():
        (other,) = set(MODELLED) - {dropout}
        verdict += f" If they left for {other} reasons (dropout={other!r}), "
        try:
            found = under(other).effects[0].inference
        except UNFITTABLE as error:
            verdict += f"there is no answer: {error}"
        else:
            concern = found.estimate not in result.confidence_set
            verdict += f"the estimate is {with_interval(found)}. The data cannot tell which holds."
            details = {"with_other_dropout": found}
    sample = result.sample
    if dropout == "drop":
        missing = {**sample.missing, "a later visit or the outcome": left}
        sample = replace(sample, n_rows=sample.n_rows - left, n_dropped=sample.n_dropped + left, missing=missing)
    check = Diagnostic("dropout", left / fates.present[0], math.nan, verdict, concern)
    return replace(
        result,
        diagnostics=Diagnostics([*result.diagnostics, check]),
        assumptions=(*result.assumptions, ASSUMPTIONS[dropout] + TRACED * (fates.traced and dropout == "observed")),
        sample=sample,
        tables={**tables, **result.tables},
        details={**result.details, "dropout": dropout, **details},
    )


def _refuse_unmarked_deaths(cohort: Cohort) -> None:
    """Weighting the dead away would give the risks of the survivors."""
    count, gap, outcome = cohort.fates.recorded, cohort.fates.gap, cohort.layout.variable("outcome").name
    if gap * math.sqrt(count) > CLEAR_GAP and gap * count > MATERIAL_SHIFT * math.sqrt(cohort.n):
        by_period = ", ".join(f"{each:,}" for each in cohort.fates.left)
        raise DataError(
            f"Of those who leave ({by_period} by period), {count:,.0f} have a value of {outcome!r}, unlike that of "
            "those who stay. If they died, or the outcome ended their follow-up, mark that by death, which each "
            "pc.Period takes too. If their outcome is not known, leave it empty."
        )
