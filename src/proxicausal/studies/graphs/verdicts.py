"""What an estimate from a plan assumes, and what the data say about its bridges, in sentences."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...inference.estimates import Estimates
from ...inference.intervals import chi2_tail
from ...inference.weak_tables import DOUBTFUL
from ...results import Diagnostic
from ...results.wording import number, p_equals
from .evaluation import Evaluation, Inversion
from .steps import listed
from .uncertainty import RankEvidence

# The usual rule of thumb for a first-stage F statistic.
WEAK_STRENGTH = 10

TABULATED = (
    "The rows list the cells of a table, so the weights are read as a population's probabilities. Intervals "
    "still count each row once; if the weights are numbers of people, give them as counts."
)


def of(
    evaluation: Evaluation, evidence: Sequence[RankEvidence | None], means: Estimates, widened: bool, alpha: float
) -> Iterator[Diagnostic]:
    bridges = evaluation.inversions
    if bridges:
        yield _strength(evaluation, means, alpha)
    for position, (bridge, test) in enumerate(zip(bridges, evidence, strict=True), 1):
        yield _hidden_levels("hidden_levels" + (f"_{position}" if position > 1 else ""), bridge, test, widened)


def _strength(evaluation: Evaluation, means: Estimates, alpha: float) -> Diagnostic:
    correlation, place = math.inf, ""
    for bridge in evaluation.inversions:
        own = np.where(bridge.scores.ranks >= bridge.rank, bridge.scores.correlations[:, bridge.rank - 1], math.inf)
        if own.min() < correlation:
            correlation, place = own.min(), evaluation.stratum(bridge.cells, int(own.argmin()))
    assert means.first_stage is not None
    strength, bounded = means.strength, means.infer(alpha)[0].confidence_set.bounded
    verdict = f"F = {number(strength)}. The proxies are least related where {place}: correlation {correlation:.2f}."
    if strength < WEAK_STRENGTH:
        verdict += f" They are weak, and the intervals are {'wide' if bounded else 'unbounded'} to allow for it."
    p_value = chi2_tail(strength, 1 + means.first_stage.excess)
    return Diagnostic("proxy_strength", strength, p_value, verdict, strength < WEAK_STRENGTH)


def _hidden_levels(name: str, bridge: Inversion, test: RankEvidence | None, widened: bool) -> Diagnostic:
    step = bridge.step
    verdict = f"The bridge for {step.node} takes {listed(step.hidden)} to have {bridge.rank} levels"
    verdict += "." if bridge.rank == step.rank else f": the data show more than the {step.rank} that were planned."
    if test is None:
        return Diagnostic.untested(name, f"{verdict} These tables cannot show whether there are more.")
    concern = test.p_value <= DOUBTFUL
    verdict += f" The test for another gives {p_equals(test.p_value)}"
    verdict += ", so there may be more, or the graph may lack an edge." if concern else "."
    if concern and widened:
        verdict += " The intervals are widened to allow for that."
    return Diagnostic(name, test.statistic, test.p_value, verdict, concern)


def assumptions(evaluation: Evaluation) -> tuple[str, ...]:
    return (
        "The graph is right: every edge and every common cause that it leaves out is absent.",
        *(
            f"The hidden {listed(bridge.step.hidden)} can be described by no more than {bridge.rank} levels."
            for bridge in evaluation.inversions
        ),
        "Every treatment value can occur at every level of its causes, hidden ones included.",
    )


def levels_read(levels: Mapping[str, int]) -> str:
    counts = ", ".join(f"{name} {count}" for name, count in levels.items())
    return f" Levels in the data: {counts}." if levels else ""
