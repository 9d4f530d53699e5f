"""Risks at any time up to the horizon, from what a result may keep."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....inference.estimates import Estimates
from ....numerics.arrays import Array
from ....numerics.tables import reciprocal
from ....safeguards import Answer
from .cohort import ticks_of
from .means import Bridge, OutcomeMeans
from .spells import Some

# Variances are found at this many quantiles of each cause's times; between them they are good to about 1%.
MOST_NODES, LEAST_NODES = 12, 3
# Many subgroups or arms get fewer nodes, since the time goes as the square of this number of means.
USUAL_MEANS = 300


@dataclass(frozen=True)
class RiskCurves:
    """Each target's risk of each cause. Between two nodes, its error is taken to be a Brownian bridge.

    Attributes:
        ticks: The multiples of `tick` at which anything changes.
        risks: By target, cause and tick; with a first column for the times before any.
        events: The events of each cause so far, likewise.
        nodes: For each cause, the columns of those at which `at_nodes` has the risks.
    """

    tick: float
    ticks: Array
    risks: Array
    events: Array
    nodes: Array
    at_nodes: OutcomeMeans

    @classmethod
    def of(cls, bridge: Bridge, inflation: float) -> "RiskCurves":
        cohort = bridge.weighted.cohort
        (ticks, position), events = cohort.ticks, cohort.by_tick(cohort.count)
        risks = (
            np.array([cohort.by_tick(each * cohort.rows.held.weight) for each in bridge.leverages()]) / cohort.rows.n
        )
        count = int(np.clip(USUAL_MEANS // (len(risks) * len(events)), LEAST_NODES, MOST_NODES))
        nodes = np.array([np.searchsorted(each * count, np.arange(1, count + 1) * each[-1]) for each in events])
        causes = np.arange(len(events)).repeat(count)

        def outcomes(at: Some) -> Array:
            return (position[at] <= nodes.reshape(-1, 1)) & (cohort.cause[at] == causes[:, None])

        at_nodes = bridge.means(outcomes, nodes.size, inflation)
        return cls(
            cohort.tick, ticks, np.insert(risks, 0, 0, axis=2), np.insert(events, 0, 0, axis=1), nodes + 1, at_nodes
        )

    def at(self, targets: Sequence[int], causes: Sequence[int], times: Array) -> Estimates:
        """Each target's risk of any of the `causes`, at each time."""
        place, known = np.searchsorted(self.ticks, ticks_of(times, self.tick), "right"), self.at_nodes.estimates
        chosen, count = np.eye(len(self.risks))[targets], self.nodes.shape[1]
        size = len(targets) * len(times)
        jacobian, between = np.zeros((size, len(known.values))), np.zeros((size, size))
        for cause in causes:
            ends = self.events[cause, np.append(0, self.nodes[cause])]
            passed = np.clip((self.events[cause, place, None] - ends[:-1]) * reciprocal(np.diff(ends)), 0, 1)
            rises = np.diff(np.eye(count, self.nodes.size, cause * count), axis=0, prepend=0)
            jacobian += np.vstack([np.kron(passed @ rises, each) for each in chosen])
            for share, rise in zip(passed.T, rises, strict=True):
                if (bridge := np.minimum.outer(share, share) - np.outer(share, share)).any():
                    step = np.kron(rise, chosen)
                    between += np.kron(step @ known.covariance @ step.T, bridge)
        found = known.mapped(self.risks[targets][:, causes][..., place].sum(axis=1).ravel(), jacobian)
        # `carried` allows for an early time's few events, so every time has the main risk's degrees of freedom.
        df = np.reshape(known.df, (-1, len(self.risks)))[count - 1, targets].repeat(len(times))
        return self.at_nodes.carried(
            replace(found, covariance=found.covariance + between, df=df), np.repeat(targets, len(times)).tolist()
        )


@dataclass(frozen=True)
class GuardedCurves:
    """With everything that the safeguards have added."""

    answer: Answer[RiskCurves]

    def at(self, targets: Sequence[int], causes: Sequence[int], times: Array) -> Estimates:
        return self.answer.estimates(lambda curves: curves.at(list(targets), list(causes), times))
