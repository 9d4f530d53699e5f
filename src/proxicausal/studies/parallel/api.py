"""The public function of parallel-outcome studies."""

from collections.abc import Sequence
from typing import Unpack

from ...data import Columns, Data, Role, TableKeywords, as_names, prepare
from ...results import Result
from ...results.estimand import Contrast, check_treatment
from ...safeguards import SafeguardNames
from ..calls import study
from . import METHODS
from .outcomes import OutcomeNames
from .question import ParallelMethod, ParallelQuestion


@study
def parallel_outcomes(
    data: Data,
    *,
    outcomes: Columns,
    treatment: str,
    covariates: Columns | None = None,
    method: str | ParallelMethod = "linear",
    null_outcomes: Columns | None = None,
    dependent_pairs: Sequence[tuple[str, str]] | None = None,
    contrast: Contrast | None = None,
    scale: str | None = None,
    treatment_type: str | None = None,
    categorical: Columns | None = None,
    n_confounders: int | None = None,
    hidden_levels: int | None = None,
    safeguards: SafeguardNames = "default",
    alpha: float = 0.05,
    seed: int = 0,
    **table: Unpack[TableKeywords],
) -> Result:
    """The effects of a treatment on several outcomes that share an unmeasured confounder.

    The outcomes are independent of each other given the treatment, the covariates and the hidden
    confounder, so whatever else links them is the confounder's trace (Zhou, Tang, Kong and Wang
    2024). "linear" takes two or more continuous outcomes and needs a skewed confounder;
    "discrete" takes three or more categorical ones; "factor" takes many continuous ones, most of
    them unaffected.

    Args:
        data: A pandas, polars, Arrow or Dask table, or a file's path.
        outcomes: The outcomes: names, or patterns such as "gene_*".
        treatment: The treatment: a dose for "linear", categories for "discrete", either for "factor".
        covariates: Measured confounders: columns, or formulaic terms such as "bs(age, df=4)".
        method: A method's name, or its settings from `pc.parallel`.
        null_outcomes: For "factor", outcomes known to be unaffected: names or patterns.
        dependent_pairs: For "linear", two outcomes whose errors may be dependent, for each such pair.
        contrast: The two treatment values compared, the reference first.
        scale: "difference"; for "discrete" also "ratio" or "odds-ratio".
        treatment_type: "binary", "categorical" or "continuous", to override how it is read.
        categorical: Numeric columns to read as categories.
        n_confounders: For "factor", the number of hidden factors; estimated if not given.
        hidden_levels: For "discrete", the confounder's number of levels; estimated if not given.
        safeguards: "default"; "none" for the estimator as published; or the names of those to apply.
        alpha: Intervals miss with this probability.
        seed: Fixes every random choice.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
        NotIdentifiedError: The data cannot answer for any outcome. Where they can for some, the
            others have NaN and a `reason`.
    """
    chosen: ParallelMethod = METHODS.choose(method)
    chosen.guards(safeguards)  # a wrong name is refused before the table is read
    METHODS.refuse_for(
        chosen,
        null_outcomes=as_names(null_outcomes, "null_outcomes") or None,
        dependent_pairs=dependent_pairs or None,
        scale=None if scale == "difference" else scale,
        n_confounders=n_confounders,
        hidden_levels=hidden_levels,
    )
    names = OutcomeNames.of(data, outcomes, null_outcomes, {"treatment": treatment, "covariates": covariates}, **table)
    chosen.check_count(len(names.columns))
    roles = {
        "treatment": Role.treatment(treatment, treatment_type),
        "outcomes": Role(names.columns, checked=chosen.pairwise_checks, may_be_missing=chosen.takes_holes),
        "covariates": Role.covariates(covariates),
    }
    rows = prepare(data, roles, categorical=categorical, seed=seed, least_rows=chosen.least_rows, **table)
    check_treatment(rows.layout.variable("treatment"), treatment_type)
    pairs = names.pairs(dependent_pairs or ())
    question = ParallelQuestion(
        names, pairs, contrast, scale or "difference", n_confounders, hidden_levels, alpha, seed, safeguards
    )
    return chosen.fit(rows, question)
