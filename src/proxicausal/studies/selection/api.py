"""The public function that finds proxies."""

from typing import Unpack

from ...data import Columns, Data, Role, TableKeywords, columns_of, listing, prepare
from ...errors import DataError
from ...features.curvature import Curvature
from ...features.curves import with_curves
from ...safeguards import SafeguardNames
from ..calls import Methods, study
from .methods import CurvesFirst, SelectionMethod
from .moments import SecondMoments
from .result import Selection
from .search import SelectionQuery

METHODS = Methods(
    __package__,
    {
        "auto": ".methods:Auto",
        "rank": ".methods:Rank",
        "gin": ".methods:GIN",
        "structure": ".methods:StructureFirst",
        "findnc": ".methods:FindNC",
        "naive": ".methods:Naive",
    },
)
# The factor model's cost grows with the cube of the treatments, and is some seconds here.
MAX_TREATMENTS = 300


@study
def select_proxies(
    data: Data,
    *,
    outcome: str,
    treatments: Columns,
    targets: Columns | None = None,
    covariates: Columns | None = None,
    effect: str = "total",
    method: str | SelectionMethod = "auto",
    n_confounders: int | None = None,
    categorical: Columns | None = None,
    safeguards: SafeguardNames = "default",
    alpha: float = 0.05,
    seed: int = 0,
    **table: Unpack[TableKeywords],
) -> Selection:
    """The effects of many treatments, with proxies for their hidden confounders found among the others.

    The model is X = BX + CU + e and Y = β'X + δ'U + e, with acyclic B, q hidden confounders U and
    independent noises (Xie, Chen, Luo, Miao, Cai and Geng 2024). A target for which no valid proxy
    is found keeps its row, with NaN and the reason. Intervals allow for the search.

    Args:
        data: A pandas, polars, Arrow or Dask table, or a file's path.
        outcome: The outcome.
        treatments: The numeric columns that may act on the outcome, or serve as proxies.
        targets: The treatments whose effects are wanted; all by default.
        covariates: Measured confounders: columns, or formulaic terms such as "bs(age, df=4)".
        effect: "total" lets the other treatments respond; "direct" holds them fixed.
        method: A method's name, or its settings from `pc.selection`.
        n_confounders: The number of hidden confounders; estimated if not given.
        categorical: Numeric covariates to read as categories.
        safeguards: "default"; "none" for the estimator as published; or the names of those to apply.
        alpha: Intervals miss with this probability.
        seed: Changes nothing: the search is the same for every seed.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
        NotIdentifiedError: There are too few treatments or rows, or `gin` was given Gaussian data.
    """
    chosen: SelectionMethod = METHODS.choose(method)
    guards = chosen.guards(safeguards)
    METHODS.refuse_for(chosen, effect=None if effect == "total" else effect, n_confounders=n_confounders)
    others = {"outcome": outcome, "covariates": covariates}
    listed = columns_of(data, "treatments", {**others, "treatments": treatments}, **table)
    targets = targets if targets is None else columns_of(data, "targets", {**others, "targets": targets}, **table)
    wanted = listed if targets is None else Role(targets).names("targets")
    if len(listed) > MAX_TREATMENTS:
        raise DataError(f"There are {len(listed):,} treatments, and the limit is {MAX_TREATMENTS}. Screen them first.")
    if strangers := [name for name in wanted if name not in listed]:
        raise DataError(f"targets names {listing(strangers)}, but every target must be listed in treatments too.")
    roles = {
        "treatments": Role(listed, "number"),
        "outcome": Role(outcome, "number", single=True),
        "covariates": Role.covariates(covariates),
    }
    rows = prepare(data, roles, categorical=categorical, seed=seed, main_treatment=wanted[0], **table)
    curvature = Curvature.of_roles(rows, "treatments", "outcome")
    if curvature is not None and CurvesFirst.name in guards:
        rows = with_curves(rows, curvature.curved, rows.n)
    moments = SecondMoments.of(rows)
    positions = [moments.names.index(name) for name in dict.fromkeys(wanted)]
    query = SelectionQuery(positions, effect, n_confounders, alpha, curvature)
    answer = chosen.answer(moments, query, guards)
    return Selection.of(chosen.name, answer, chosen.assumptions(answer.fit), seed)
