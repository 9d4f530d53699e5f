"""The linear bridge for a risk at the horizon, with variances that allow for censoring and delayed entry."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....numerics.arrays import Array
from ....safeguards import Answer
from ....safeguards.rules import UNFITTABLE
from ....safeguards.small_samples import LeverageCorrection
from ..factors import SIDES
from ..linear.fit import LinearFit
from ..question import BridgeMethod, Question
from .cohort import Weighted
from .curves import RiskCurves
from .means import Bridge, OutcomeMeans, targets_of
from .spells import Some


@dataclass(frozen=True)
class AtHorizon:
    """Each cause's risk at the horizon, and then the time lost to any cause as a share of the horizon."""

    means: OutcomeMeans
    targets: Sequence[tuple[int, int]]

    @classmethod
    def of(cls, bridge: Bridge, inflation: float) -> "AtHorizon":
        cohort = bridge.weighted.cohort
        causes = np.arange(len(cohort.events.causes))

        def outcomes(at: Some) -> Array:
            cause = cohort.cause[at]
            return np.vstack([cause == causes[:, None], (1 - cohort.time[at] / cohort.horizon) * (cause >= 0)])

        return cls(bridge.means(outcomes, len(causes) + 1, inflation), targets_of(bridge.averages.estimand))

    def under(self, outcome: int, population: int, values: Sequence[int]) -> Estimates:
        targets = [self.targets.index((population, value)) for value in values]
        return self.means.carried(self.means.estimates.take(outcome * len(self.targets) + np.array(targets)), targets)


@dataclass(frozen=True)
class MovedRisks:
    """A rival to a fit, with other risks."""

    fit: "SurvivalFit"
    at_horizon: AtHorizon
    curves: RiskCurves

    def main(self, answer: Answer["SurvivalFit"]) -> Inference:
        return self.fit.main(answer)


@dataclass(frozen=True, eq=False)
class SurvivalFit(LinearFit):
    """The safeguards choose a bridge for the main cause at the horizon, and it then serves every time and cause."""

    weighted: Weighted = field(kw_only=True)

    @classmethod
    def of(cls, method: BridgeMethod, weighted: Weighted, question: Question) -> "SurvivalFit":
        return cls.stated(method, weighted.rows, question, interacts=True, weighted=weighted)

    @property
    def is_risk(self) -> bool:
        return True

    @cached_property
    def _bridge(self) -> Bridge:
        line = self.line or self
        return Bridge(self.weighted, self.averages, self.model, line.model.among(*self.design.places_of(line.design)))

    def _finished(self, means: OutcomeMeans) -> OutcomeMeans:
        """With the line's surplus of instruments."""
        own, line = means.estimates.first_stage, self.estimates.first_stage
        if own is None or line is None:
            return means
        first_stage = replace(line, variance=own.variance, covariances=own.covariances)
        return replace(means, estimates=replace(means.estimates, first_stage=first_stage))

    @cached_property
    def at_horizon(self) -> AtHorizon:
        found = AtHorizon.of(self._bridge, self.estimates.inflation)
        return replace(found, means=self._finished(found.means))

    @cached_property
    def curves(self) -> RiskCurves:
        found = RiskCurves.of(self._bridge, self.estimates.inflation)
        return replace(found, at_nodes=self._finished(found.at_nodes))

    def moved_on(self, share: float) -> "MovedRisks":
        own, unaided = self.at_horizon, Bridge(self.weighted, self.averages, self.design.regression())
        means, risks = own.means.estimates, self.curves.risks
        values = means.values + share * (means.values - AtHorizon.of(unaided, 1).means.estimates.values)
        curves = replace(self.curves, risks=risks + share * (risks - RiskCurves.of(unaided, 1).risks))
        return MovedRisks(self, replace(own, means=replace(own.means, estimates=replace(means, values=values))), curves)

    def comparators(self) -> list[AtHorizon]:
        """Without the proxies, and with them as ordinary covariates if there are rows enough."""
        averages, found = (self.first or self).averages, []
        for roles in (), SIDES:
            try:
                inflation = averages.design.inflation(self.rows, averages.design.layout.width(*roles), spare=0)
            except UNFITTABLE:
                break
            found.append(AtHorizon.of(Bridge(self.weighted, averages, averages.design.regression(*roles)), inflation))
        return found

    def main(self, answer: Answer["SurvivalFit"]) -> Inference:  # type: ignore[override]
        estimand = self.estimand
        return estimand.compare(answer.estimates(lambda fit: fit.at_horizon.under(0, 0, estimand.pairs[0])), (0, 1))

    @cached_property
    def leverage(self) -> LeverageCorrection:
        return self.at_horizon.means.leverage

    @property
    def main_positions(self) -> Array:
        return np.array([self.at_horizon.targets.index((0, value)) for value in self.estimand.pairs[0]])

    def among_the_treated(self) -> Inference | None:
        if len(self.weighted.arms) == 1 or self.question.estimand == "att":
            return None
        try:
            stated = self.of(self.method, self.weighted.cohort.by_arm, replace(self.question, estimand="att"))
            answer = self.method.guards(self.question.safeguards).apply(stated)
        except UNFITTABLE:
            return None
        return answer.fit.main(answer)
