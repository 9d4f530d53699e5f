"""Whether a hazard difference is the same throughout follow-up."""

from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ....equations.m_estimation import Quantities, stacked_estimates
from ....inference.rank import chi_square
from ....results import Diagnostic, Diagnostics
from ....results.wording import in_words, number, p_equals
from ....safeguards import Answer, Finding, Safeguard, Unbounded
from ....safeguards.rules import UNFITTABLE
from ..parametric.two_stage import RegressionFit
from .lin_ying import Cause

# Follow-up is cut where these shares of a cause's events have happened.
CUTS = (0.25, 0.5, 0.75)
# A cut is tried only with this many events in every arm on either side; with fewer, the test is not normal.
LEAST_EVENTS = 10
# A constant difference loses its interval at the first level. The curves give it up at the second, since
# those of `survival` are right either way, and cost only precision.
REJECTED_LEVEL, DOUBTED_LEVEL = 0.01, 0.1


@dataclass(frozen=True)
class ConstantDifference(Safeguard[RegressionFit]):
    """Where the hazard difference changes with time, it has no one value, and the curves are those of `survival`.

    The model is fitted again with follow-up cut short, and the treatment's coefficients are compared.
    """

    name = "constant-difference"
    diagnostic: ClassVar[str] = "constant_difference"
    source = "Hausman (1978); Martinussen and Scheike (2006)"

    def check(self, answer: Answer[RegressionFit]) -> Finding:
        fit, name = answer.fit, self.diagnostic
        stages, width = fit.problem, fit.rows.layout.width("treatment")
        groups, times = [], []
        for cause, slopes in zip(stages.causes, fit.stack.estimates, strict=True):  # type: ignore[attr-defined]
            (whole,) = slopes.gradient  # the step that they come from
            for end in _cuts(cause):
                with suppress(*UNFITTABLE):
                    early = Cause.of(cause.risk.until(end), cause.event * (cause.risk.time <= end))
                    solution = early.solve(whole.regressors, whole.tests)
                    solution = solution if fit.rung else solution.with_generated(stages.first.scores(fit.rank))
                    groups.append(_less(solution.linear(np.eye(width, len(whole.coefficients))), slopes))
                    times.append(end)
        if not groups:
            return Finding(Diagnostic.untested(name, "Not testable: an arm has too few events."))
        changes = stacked_estimates(fit.space.rows, fit.space.features, groups)
        test = chi_square(changes.values, changes.covariance, fit.rows.units)
        rejected, cuts = test.p_value < REJECTED_LEVEL, in_words([number(each) for each in sorted(set(times))])
        change = "changes" if rejected else "may change" if test.p_value < DOUBTED_LEVEL else "shows no change"
        verdict = (
            f"The hazard difference {change} when follow-up is cut at {fit.estimand.outcome}={cuts} "
            f"({p_equals(test.p_value)})."
        )
        diagnostic = Diagnostic(name, test.statistic, test.p_value, verdict, rejected)
        trigger = f"the hazard difference changes with time, {p_equals(test.p_value)}"
        return Finding(diagnostic, Unbounded() if rejected else None, trigger, "So it has no one value to bound.")

    @classmethod
    def doubts(cls, answer: Answer[RegressionFit]) -> bool:
        """Whether the curves should assume no constant difference."""
        return (
            cls.name in answer.record.safeguards
            and Diagnostics(answer.diagnostics)[cls.diagnostic].p_value < DOUBTED_LEVEL
        )


def _less(first: Quantities, second: Quantities) -> Quantities:
    return Quantities(
        first.values - second.values, {**first.gradient, **{key: -each for key, each in second.gradient.items()}}
    )


def _cuts(cause: Cause) -> list[float]:
    held, time = cause.risk.rows.held, cause.risk.time
    arms = np.arange(len(held.layout.variable("treatment").levels))[:, None]
    events = np.cumsum(held.count * cause.event * (held.values("treatment") == arms if len(arms) else [[1]]), axis=1)
    total = events.sum(axis=0)
    ends = np.unique(time[np.searchsorted(total, np.multiply(CUTS, total[-1]))])
    before = events[:, np.searchsorted(time, ends, "right") - 1]
    return list(ends[(np.minimum(before, events[:, -1:] - before).min(axis=0) >= LEAST_EVENTS) & (ends > 0)])
