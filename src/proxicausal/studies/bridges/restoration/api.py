"""The public function of effect restoration."""

from typing import Any, Unpack

from ....data import Columns, Data, Layout, Role, TableKeywords, as_names, columns_of, prepare
from ....results import Result
from ....results.estimand import Contrast, Estimand, check_scale, check_treatment
from ....results.wording import in_words
from ....safeguards import SafeguardNames, Safeguards
from ...calls import study
from ..discrete.categories import as_categories
from ..discrete.strata import Strata
from .error_matrix import ErrorMatrix
from .fit import RestorationFit


@study
def restore_effect(
    data: Data,
    *,
    outcome: str,
    treatment: str,
    proxy: str,
    error_matrix: Any,
    covariates: Columns | None = None,
    estimand: str = "ate",
    by: Columns | None = None,
    contrast: Contrast | None = None,
    scale: str | None = None,
    categorical: Columns | None = None,
    safeguards: SafeguardNames = "default",
    alpha: float = 0.05,
    seed: int = 0,
    **table: Unpack[TableKeywords],
) -> Result:
    """The effect of a treatment, from one categorical proxy whose errors are known.

    With M[w, u] = P(W = w | U = u), the hidden table is p(y, a, x, u) = Σ_w M⁺[u, w] p(y, a, x, w),
    and E[Y(a)] = Σ p(x, u) E[Y | a, x, u] (Kuroki and Pearl 2014). The proxy must depend on the
    confounder alone: unlike an outcome proxy, it may not affect the outcome.

    Args:
        data: A pandas, polars, Arrow or Dask table, or a file's path.
        outcome: The outcome.
        treatment: The treatment: two values or categories.
        proxy: The confounder as it was measured, with errors.
        error_matrix: P(proxy | confounder): a row for each value of the proxy, in rising order, and
            a column for each hidden level, as [[0.9, 0.2], [0.1, 0.8]] or "0.9,0.2;0.1,0.8". A dict
            or a frame's index may name the rows instead, as {"no": [0.9, 0.2], "yes": [0.1, 0.8]}.
        covariates: Measured confounders, whose combinations are the strata.
        estimand: "ate" for the average effect, or "att" for the effect on the treated.
        by: Columns whose values define subgroups. They also act as covariates.
        contrast: The two treatment values compared, the reference first.
        scale: "difference" (the default), "ratio" or "odds-ratio".
        categorical: Numeric columns to read as categories, however many values they take.
        safeguards: "default"; "none" for the estimator as published; or the names of those to apply.
        alpha: Intervals miss with this probability.
        seed: Fixes every random choice.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
        NotIdentifiedError: An arm is empty in some stratum, or the matrix is singular or refuted.
    """
    guards = Safeguards.of(RestorationFit.safeguards, safeguards)
    groups = columns_of(data, "by", {"by": by}, **table)
    roles = {
        "outcome": Role(outcome, "number", single=True),
        "treatment": Role.treatment(treatment),
        "proxy": Role(proxy, single=True),
        "covariates": Role.covariates_with(covariates, groups),
    }
    categories = [*as_names(categorical, "categorical"), *groups]
    rows = prepare(data, roles, categorical=categories, seed=seed, **table)
    rows = as_categories(rows, ("treatment", "proxy", "covariates"))
    check_treatment(rows.layout.variable("treatment"), None)
    check_scale(rows.layout.variable("outcome"), scale)
    estimand_asked = Estimand.of(rows.layout, estimand, groups, contrast, scale or "difference", alpha)
    matrix, strata = ErrorMatrix.read(error_matrix, rows.layout.variable("proxy")), Strata.of_one_proxy(rows)
    answer = guards.apply(RestorationFit(strata, estimand_asked, matrix))
    effects, diagnostics = answer.fit.report(answer)
    return Result(
        title="Effect restoration",
        method="restoration",
        effects=effects,
        diagnostics=diagnostics,
        assumptions=_assumptions(strata.layout),
        sample=strata.sample(),
        alpha=alpha,
        seed=seed,
        record=answer.record,
        tables={"The error matrix, as read": matrix.table()},
        details={"hidden_levels": len(matrix.hidden), "strata": strata.shape[0]},
    )


def _assumptions(layout: Layout) -> tuple[str, ...]:
    outcome, treatment, proxy = (in_words(layout.names(role)) for role in ("outcome", "treatment", "proxy"))
    return (
        f"The covariates and the hidden confounder account for all confounding of {treatment} and {outcome}.",
        f"The errors of {proxy} depend on the confounder alone, and {proxy} affects neither {treatment} nor {outcome}.",
        "The error matrix is exact: the intervals do not allow for noise in it.",
    )
