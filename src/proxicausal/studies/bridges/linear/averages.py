"""From fitted linear bridges to effects: the g-formula's averaging step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....data import Block, Layout, Rows
from ....equations.iv import IVInference, LinearIV, iv_inference
from ....errors import DataError
from ....inference.estimates import Estimates
from ....numerics.arrays import Array
from ....results import Effect, LinearCurve
from ....results.estimand import Comparison, arm_pairs, dose_pair
from ....results.wording import number
from ..question import Population, Question, subgroups
from .design import SPARSE_ROWS, Design
from .scarcity import LeverageCorrection, may_be_scarce

CURVE_POINTS = 21


def populations_for(layout: Layout, question: Question) -> list[Population]:
    treatment, groups = layout.variable("treatment"), subgroups(layout, question.by)
    if question.estimand == "ate":
        return groups
    if not treatment.levels:
        raise DataError(f"estimand='att' needs treatment arms, but {treatment.name!r} is continuous.")
    return [replace(group, arm=arm) for group in groups for _, arm in arm_pairs(treatment, question.contrast)]


@dataclass(frozen=True)
class Averages:
    """The mean, in each population, of the bridge's coefficient on 1 and on each column of T.

    The influence of such a mean is that of the bridge's coefficients plus that of the averaging.
    """

    design: Design
    populations: Sequence[Population]
    question: Question

    @property
    def targets(self) -> Array:
        """The averages are `targets.T @ fit.fitted`, one population after another."""
        lifts = self.design.features.lifts
        return np.asarray(np.einsum("sfm,pm->fps", lifts, self.design.means).reshape(lifts.shape[1], -1))

    def scarcity(self, rows: Rows, fit: LinearIV) -> LeverageCorrection | None:
        """How little data lies behind each average; `None` where there is surely enough."""
        if not self.question.by and not may_be_scarce(rows):
            return None
        features, arms = self.design.features, bool(self.design.layout.variable("treatment").levels)
        to_means = np.eye(1 + features.treatment_columns)
        to_means[1:, 0] = arms
        leverages = fit.leverage @ (fit.regressors.T @ self.targets)
        return LeverageCorrection.of(rows, features, leverages, np.kron(np.eye(len(self.populations)), to_means))

    def extrapolation(self) -> list[str]:
        """A note, if the contrast names a dose beyond those observed."""
        treatment, contrast = self.design.layout.variable("treatment"), self.question.contrast
        if treatment.levels or contrast is None:
            return []
        if all(treatment.low <= dose <= treatment.high for dose in dose_pair(contrast)):
            return []
        seen = f"{number(treatment.low)} to {number(treatment.high)}"
        return [f"The contrast extends a straight line beyond the observed doses ({seen})."]

    def iv_inference(
        self, rows: Rows, fits: Sequence[LinearIV], inflation: float, further: Array | None = None
    ) -> list[IVInference]:
        """Each fit's averages, followed by any `further` targets."""
        design, populations = self.design, self.populations
        lifts, size = design.features.lifts, design.features.size
        targets = self.targets if further is None else np.hstack([self.targets, further])
        slopes = np.array([fit.fitted @ lifts for fit in fits])
        centres = np.einsum("ksm,pm->kps", slopes, design.means)[..., None]
        scales = 1 / np.where(design.shares > 0, design.shares, np.inf)[:, None]

        def averaging(block: Block, features: Array) -> Sequence[Array]:
            values = (slopes.reshape(-1, size) @ features.T[:size]).reshape(len(fits), 1, len(lifts), -1) - centres
            if populations != [Population()]:
                values *= (np.array([population.members(block) for population in populations]) * scales)[:, None]
            return list(values.reshape(len(fits), -1, len(block)))

        # A surplus proxy counts once, although it is an instrument in every arm.
        copies = len(lifts) if design.interacts else 1
        excess = [-(-(fit.spare_instruments.shape[1] - 1) // copies) for fit in fits]
        return iv_inference(rows, design.features, fits, targets, averaging, excess, inflation)

    def effects(self, own: Estimates, crude: Estimates | None = None) -> list[Effect]:
        """Each population's contrasts, and then the mean outcome under each treatment value."""
        layout, question = self.design.layout, self.question
        treatment = layout.variable("treatment")
        if not treatment.levels and question.contrast is None:
            return [self._slope(own, crude, i) for i in range(len(self.populations))]
        comparison, basis, pairs = self._comparison()
        effects, levels = [], []
        for i, population in enumerate(self.populations):
            means, crude_means = self._means(own, i, basis), crude and self._means(crude, i, basis)
            for pair in (pair for pair in pairs if population.arm in (None, pair[1])):
                if self._has_both_arms(population, pair):
                    effects.append(comparison.effect(means, crude_means, pair, population.group))
                else:
                    reason = f"The subgroup has fewer than {SPARSE_ROWS} rows in one of the arms."
                    effects.append(comparison.unanswered(pair, reason, population.group))
            if population.group is None and (population.arm is None or len(pairs) == 1):
                levels += comparison.means(means, crude_means)
        return effects + levels

    def main_ends(self) -> Array:
        """(1, T) at the two ends of the first contrast; for a slope, one unit apart about the mean dose."""
        treatment = self.design.layout.variable("treatment")
        if not treatment.levels and self.question.contrast is None:
            return np.array([[1, -0.5 / treatment.scale], [1, 0.5 / treatment.scale]])
        _, basis, pairs = self._comparison()
        return basis[list(pairs[0])]

    def main_row(self) -> Array:
        return np.diff(self.main_ends(), axis=0)[0]

    def main_difference(self, estimates: Estimates) -> Estimates:
        """The first contrast as a difference, in the outcome's units."""
        return self._means(estimates, 0, self.main_row()[None])

    def curve(self, own: Estimates) -> LinearCurve | None:
        treatment = self.design.layout.variable("treatment")
        if treatment.levels:
            return None
        grid = np.linspace(treatment.low, treatment.high, CURVE_POINTS)
        return LinearCurve(self._means(own, 0, np.diag([1, 1 / treatment.scale])), treatment.centre, grid)

    def _comparison(self) -> tuple[Comparison, Array, list[tuple[int, int]]]:
        """The treatment values that are reported, (1, T) at each, and the pairs that are compared."""
        layout, question = self.design.layout, self.question
        treatment = layout.variable("treatment")
        if treatment.levels or question.contrast is None:
            values, pairs = treatment.levels, arm_pairs(treatment, question.contrast)
            basis = np.eye(len(values))
        else:
            values, pairs = dose_pair(question.contrast), [(0, 1)]
            basis = np.column_stack([np.ones(2), (np.array(values) - treatment.centre) / treatment.scale])
        basis[:, 0] = 1
        names = layout.variable("outcome").name, treatment.name
        return (
            Comparison(*names, values, question.alpha, question.scale or "difference", question.estimand),
            basis,
            pairs,
        )

    def _means(self, estimates: Estimates, population: int, basis: Array) -> Estimates:
        outcome = self.design.layout.variable("outcome")
        chosen = np.zeros((len(basis), len(self.populations), basis.shape[1]))
        chosen[:, population] = basis * outcome.scale
        return estimates.linear(chosen.reshape(len(basis), -1), outcome.centre * basis[:, 0])

    def _slope(self, own: Estimates, crude: Estimates | None, population: int) -> Effect:
        outcome, treatment = (self.design.layout.variable(role) for role in ("outcome", "treatment"))
        if self.question.scale not in (None, "difference"):
            raise DataError(f"A ratio needs two doses of {treatment.name!r} to compare; give them as contrast.")
        basis, alpha = np.array([[0, 1 / treatment.scale]]), self.question.alpha
        found = self._means(own, population, basis).infer(alpha)[0]
        without = self._means(crude, population, basis).infer(alpha)[0] if crude else None
        names = outcome.name, treatment.name
        return Effect(treatment.name, found, without, *names, "per unit", group=self.populations[population].group)

    def _has_both_arms(self, population: Population, pair: tuple[int, int]) -> bool:
        if self.design.arm_rows is None or population.group is None:
            return True
        return bool(self.design.arm_rows[self.populations.index(population), list(pair)].min() >= SPARSE_ROWS)
