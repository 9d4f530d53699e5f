"""The public function for a pool of candidate proxies."""

import numbers
from typing import Unpack

from ....data import Columns, Data, Role, TableKeywords, as_names, columns_of, prepare
from ....errors import DataError
from ....features.curvature import Curvature
from ....features.curves import with_curves
from ....results.estimand import Contrast, check_scale, check_treatment
from ....safeguards import SafeguardNames, Safeguards
from ....safeguards.curved_covariates import CurvedCovariates
from ....safeguards.ladder import Unsettled
from ...calls import require_whole, study
from ..question import Question
from .bridges import ScoreBridge
from .candidates import Candidates
from .fit import PoolFit
from .result import PoolResult
from .safeguards import OutcomeEffects, RivalSets, SecondConfounder, Tolerance
from .search import Search, fewest_members

SAFEGUARDS = (SecondConfounder(), Tolerance(), OutcomeEffects(), RivalSets(), Unsettled())
# Each set that is tried tests every pair, which takes a tenth of a second at this size.
MAX_CANDIDATES = 200
MOST_CONFOUNDERS = 2


@study
def proximal_pool(
    data: Data,
    *,
    outcome: str,
    treatment: str,
    candidates: Columns,
    covariates: Columns | None = None,
    min_valid: int | None = None,
    tolerance: float | None = None,
    estimand: str = "ate",
    by: Columns | None = None,
    contrast: Contrast | None = None,
    scale: str | None = None,
    treatment_type: str | None = None,
    categorical: Columns | None = None,
    n_confounders: int | None = None,
    safeguards: SafeguardNames = "default",
    alpha: float = 0.05,
    seed: int = 0,
    **table: Unpack[TableKeywords],
) -> PoolResult:
    """The effect of one treatment, from candidate proxies of which some may be invalid.

    A candidate is valid if, given the hidden confounder and the covariates, it is independent of the treatment,
    the outcome and the other valid ones. The largest set that passes these tests is dealt into two kinds of proxy
    for the g-formula, and the rest are adjusted for. The interval holds the answers of the other sets that pass.

    Args:
        data: A pandas, polars, Arrow or Dask table, or a file's path.
        outcome: The outcome.
        treatment: The treatment: two values, or a dose.
        candidates: Signs of the confounder, of any type, all measured before treatment.
        covariates: Measured confounders: columns, or formulaic terms such as "bs(age, df=4)".
        min_valid: At least so many candidates are valid; by default, most of those related to the others.
        tolerance: The usual correlation of two columns beyond the confounding; by default, what the candidates show.
        estimand: "ate" for the average effect, or "att" for the effect on the treated.
        by: Columns whose values define subgroups. They also act as covariates.
        contrast: The two treatment values compared, the reference first.
        scale: "difference", "ratio" or "odds-ratio".
        treatment_type: "binary" or "continuous", to override how it is read.
        categorical: Numeric columns to read as categories.
        n_confounders: The number of hidden confounders, 1 or 2; estimated if not given.
        safeguards: "default"; "none" for the largest set's Wald interval; or the names of those to apply.
        alpha: Intervals miss with this probability.
        seed: Fixes every random choice.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
        NotIdentifiedError: There is no valid proxy.
    """
    on = Safeguards.of((*SAFEGUARDS, *ScoreBridge.safeguards), safeguards).on
    own, of_bridge = (
        [name for name in on if name in {each.name for each in offered}]
        for offered in (SAFEGUARDS, ScoreBridge.safeguards)
    )
    groups = columns_of(data, "by", {"by": by}, **table)
    question = Question(estimand, groups, contrast, scale, n_confounders, alpha=alpha, seed=seed, safeguards=of_bridge)
    if tolerance is not None and not (isinstance(tolerance, numbers.Real) and 0 <= float(tolerance) < 1):
        raise DataError(f"tolerance is {tolerance!r}; it is a correlation, from 0 to below 1, such as 0.05.")
    require_whole("n_confounders", confounders := n_confounders or 1, 1, MOST_CONFOUNDERS)
    roles = {
        "outcome": Role(outcome, "number", single=True),
        "treatment": Role.treatment(treatment, treatment_type),
        "candidates": Role(candidates),
        "covariates": Role.covariates_with(covariates, groups),
    }
    rows = prepare(data, roles, categorical=[*as_names(categorical, "categorical"), *groups], seed=seed, **table)
    arms, count, fewest = (
        rows.layout.variable("treatment"),
        len(rows.layout.parts["candidates"]),
        fewest_members(confounders),
    )
    check_treatment(arms, treatment_type)
    check_scale(rows.layout.variable("outcome"), scale)
    question.estimand_in(rows.layout)  # a wrong contrast is refused before the search
    if len(arms.levels) > 2:
        raise DataError(
            f"Treatment {arms.name!r} has {len(arms.levels)} levels. Compare two at a time, or give a dose."
        )
    if not fewest <= count <= MAX_CANDIDATES:
        raise DataError(
            f"candidates names {count:,} columns; it takes {fewest} to {MAX_CANDIDATES}. With proxies that you "
            "trust, use proximal."
        )
    if min_valid is not None:
        require_whole("min_valid", min_valid, fewest, count)

    curvature = Curvature.of_roles(rows, "candidates", "treatment", "outcome") if CurvedCovariates.name in on else None
    pool = Candidates.of(with_curves(rows, curvature.curved, rows.n) if curvature else rows)
    search = Search(pool, min_valid or max(len(pool.relevant) // 2 + 1, fewest), confounders, float(tolerance or 0))
    return PoolResult.of(Safeguards.of(SAFEGUARDS, own).apply(PoolFit(rows, question, search, tolerance)))
