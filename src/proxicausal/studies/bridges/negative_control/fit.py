"""The tests of each association and of all together, as stated and with their safeguard."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from ....data import Rows
from ....features.curvature import Curvature
from ....inference.intervals import ConfidenceSet, Inference, wald_test
from ....inference.rank import ChiSquare
from ....inference.tails import cauchy_combination
from ....numerics.arrays import Array
from ....safeguards import Answer, Refit, Safeguard
from ....safeguards.small_samples import FEWEST_EVENTS
from .controls import ScoredControls
from .regressions import Regressions
from .scores import score_tests
from .targets import targets

# For each kind of control: the role that it should not predict, and the roles that are held fixed.
TARGETS = {
    "outcome_proxies": ("treatment", ("covariates",)),
    "treatment_proxies": ("outcome", ("covariates", "treatment")),
}
# With this many terms for each association, skewness is under 0.05 and Wald's test holds. It saves ten passes.
PLENTY_OF_TERMS = 500


@dataclass(frozen=True)
class ControlsFit:
    """The regressions, judged by Wald's tests or, if `randomised`, by score tests."""

    regressions: Regressions
    curvature: Curvature | None
    alpha: float
    randomised: bool = False
    estimand = None

    @property
    def rows(self) -> Rows:
        return self.regressions.rows

    def on(self, rows: Rows) -> "ControlsFit":
        return replace(self, regressions=Regressions(rows))

    def main(self, answer: Answer["ControlsFit"]) -> Inference:
        return self.inferences(answer)[0]

    def inferences(self, answer: Answer["ControlsFit"]) -> list[Inference]:
        """One for each of the regressions' estimates."""
        found = answer.estimates(lambda fit: fit.regressions.estimates).infer(self.alpha)
        if not self.randomised:
            return found
        scores = self._scores[0]
        return [*map(self._with_score, found, scores, self.regressions.one_event), *found[len(scores) :]]

    def joint_test(self, answer: Answer["ControlsFit"]) -> ChiSquare:
        """Cauchy's combination is put on the scale of Wald's statistic: the χ² that has its p-value."""
        count = len(self.regressions.tested)
        if self.randomised:
            p_value = self._scores[1]
            return ChiSquare(float(special.chdtri(count, p_value)), count, p_value)
        estimates = answer.estimates(lambda fit: fit.regressions.estimates).take(slice(count))
        scales = estimates.std_errors
        statistic, p_value = wald_test(estimates.values / scales, estimates.covariance / np.outer(scales, scales))
        return ChiSquare(statistic, count, p_value)

    @cached_property
    def _scores(self) -> tuple[Array, float]:
        """Each association's z, and the joint p-value. The sums of controls carry half of its weight."""
        own, singles, sums = [], [], []
        for role, (target, given) in TARGETS.items():
            if count := len(self.regressions.positions[role]):
                controls = ScoredControls.of(self.regressions, role, given)
                scores = np.array(
                    [score_tests(self.rows, each, controls) for each in targets(self.rows, target, given)]
                )
                own.append(scores[: self.rows.layout.width(target), :count].T.ravel())
                single, summed = np.split(scores, [scores.shape[1] - controls.summed], axis=1)
                singles.append(single[~np.isnan(single)])
                sums.append(summed[~np.isnan(summed)])
        groups = np.concatenate(singles), np.concatenate(sums)
        weights = np.concatenate([np.ones(len(group)) / max(len(group), 1) for group in groups])
        p_values = 2 * special.ndtr(-np.abs(np.concatenate(groups)))
        return np.nan_to_num(np.concatenate(own)), cauchy_combination(p_values, weights) if len(weights) else 1.0

    def _with_score(self, wald: Inference, score: float, one_event: float) -> Inference:
        """The interval allows for three unseen events, and holds zero unless the score test rejects it."""
        critical = -float(special.ndtri(self.alpha / 2))
        margin = critical * np.sqrt(FEWEST_EVENTS) * one_event
        if abs(score) < critical:
            margin = max(margin, critical * abs(wald.estimate) / max(abs(score), 1))
        pieces = ConfidenceSet.union(
            [*wald.confidence_set, (float(wald.estimate - margin), float(wald.estimate + margin))]
        )
        return Inference(wald.estimate, wald.std_error, float(score), 2 * float(special.ndtr(-abs(score))), pieces)


@dataclass(frozen=True)
class Randomisation(Safeguard[ControlsFit]):
    """Judge each control by redrawing the treatment, since the sandwich of a rare control has almost no variance.

    The p-values are joined by Cauchy's combination, which needs no covariance of hundreds of estimates.
    """

    name = "randomisation"
    source = "Dey, Schmidt, Abecasis and Lee (2017); Liu and Xie (2020)"

    def choose(self, fit: ControlsFit) -> Refit[ControlsFit] | None:
        regressions = fit.regressions
        if not fit.rows.sampling.clustered and regressions.fewest_terms >= PLENTY_OF_TERMS * len(regressions.tested):
            return None
        return Refit(replace(fit, randomised=True), "few rows, events or clusters for each control")
