"""The public function of studies that start from a graph."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from ...data import Columns, Data, TableKeywords, as_names, listing
from ...errors import DataError
from ...results.call import files_among
from ...results.estimand import Contrast
from ...safeguards import SafeguardNames
from ..calls import study
from .dagitty import Sketch
from .plan import Plan
from .query import Query
from .reading import Graph, build_dag, marked, read_sketch
from .steps import Names


@study
def identify(
    graph: Graph,
    *,
    treatment: Columns | None = None,
    outcome: str | None = None,
    hidden: Columns | None = None,
    levels: Mapping[str, int] | None = None,
    treatment_proxies: Columns | None = None,
    outcome_proxies: Columns | None = None,
    covariates: Columns | None = None,
    data: str | Data | None = None,
    contrast: Contrast | None = None,
    scale: str | None = None,
    safeguards: SafeguardNames = "default",
    alpha: float | None = None,
    **table: Unpack[TableKeywords],
) -> Plan:
    """Whether a causal graph with hidden nodes allows an effect to be found, and how.

    p(Y | do(A)) is a sum of products of tables, each reached from the observed law by summing
    nodes out and fixing them (Tian and Pearl 2002). A node that a hidden confounder keeps from
    being fixed may be fixed through a bridge between two proxies (Shpitser, Wood-Doughty and
    Tchetgen Tchetgen 2023). The search is complete for ordinary steps, but not known to be so for
    proximal ones: without a plan, the effect may still be identified in another way.

    Args:
        graph: A networkx DiGraph, dagitty text, or a file that holds such text; at most 60 nodes.
        treatment: The nodes that are set; by default, those that the graph marks as exposure.
        outcome: The node whose law is wanted; by default, the one that the graph marks so.
        hidden: The nodes that were not measured, besides those that the graph marks as latent.
        levels: How many levels nodes have, such as U=3. The rest are binary unless the data show otherwise.
        treatment_proxies: A choice of treatment proxies to check, and to use if it is valid.
        outcome_proxies: The outcome proxies that go with them.
        covariates: The covariates given which proxies are judged; by default, those marked as adjusted.
        data: A table or a file of categories, on which to estimate the effect at once.
        contrast: The two treatment values compared, the reference first; for two treatments, 0:0 and 1:1.
        scale: "difference" (the default), "ratio" or "odds-ratio".
        safeguards: "default"; "none" for the estimator as published; or the names of those to apply.
        alpha: Intervals miss with this probability; by default, 0.05.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong, or past a limit.
        NotIdentifiedError: There are data, but no plan, or they cannot support it.
    """
    sketch = read_sketch(graph)
    treatments, outcomes = _required(sketch, "treatment", treatment), _required(sketch, "outcome", outcome)
    if len(outcomes) > 1:
        raise DataError(f"There are several outcomes ({listing(outcomes)}). Name one at a time, as outcome.")
    dag = build_dag(sketch, as_names(hidden, "hidden"), levels)
    sides = (
        tuple(as_names(treatment_proxies, "treatment_proxies")),
        tuple(as_names(outcome_proxies, "outcome_proxies")),
    )
    if covariates is None and len(treatments) == 1:
        taken = {*treatments, *outcomes, *sides[0], *sides[1], *dag.names_of(dag.hidden)}
        covariates = [name for name in marked(sketch, "covariates") if name not in taken] or None
    adjusted = None if covariates is None else tuple(as_names(covariates, "covariates"))
    plan = Plan.of(Query(dag, treatments, outcomes[0], *sides, adjusted))
    marks = tuple(marked(sketch, "covariates")) if adjusted is None else adjusted
    plan = replace(plan, adjusted=marks, inputs=files_among(graph))

    keywords: dict[str, Any] = {**table, "contrast": contrast, "scale": scale, "alpha": alpha}
    keywords["safeguards"] = None if safeguards == "default" else safeguards
    given = {keyword: value for keyword, value in keywords.items() if value is not None}
    if data is not None:
        result = plan.estimate(data, **given)
        return replace(Plan.of(result.query, result), adjusted=plan.adjusted, inputs=plan.inputs)
    if given:
        raise DataError(f"Without data there is no use for {listing(list(given))}. Give data too.")
    return plan


def _required(sketch: Sketch, keyword: str, given: Columns | None) -> Names:
    names = marked(sketch, keyword) if given is None else as_names(given, keyword)
    if not names:
        raise DataError(f"No {keyword} is named, and the graph marks none. Give {keyword}.")
    return tuple(names)
