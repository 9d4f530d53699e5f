"""From fitted linear bridges to effects: the g-formula's averaging step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ....data import Block, Rows, listing
from ....equations.iv import IVInference, LinearIV, iv_inference
from ....inference.estimates import Estimates
from ....numerics.arrays import Array
from ....results import LinearCurve
from ....results.estimand import Estimand, Means, Pair
from ....results.populations import Population
from ....results.wording import number
from ....safeguards.small_samples import LeverageCorrection, may_be_scarce
from .design import ROLES, SPARSE_ROWS, Design

CURVE_POINTS = 21


class Bends(Protocol):
    """A dose's bends, and the covariance of their slopes on it."""

    @property
    def tilts(self) -> Array: ...

    def __call__(self, doses: Array) -> Array: ...


@dataclass(frozen=True)
class Averages:
    """The mean, in each population, of the bridge's coefficient on 1 and on each column of T.

    The influence of such a mean is that of the bridge's coefficients plus that of the averaging.
    Fixed effects are part of the coefficient on 1, whose mean is then that of Y − h(A) + h(0).
    """

    design: Design
    estimand: Estimand
    dose_bends: Bends | None = None

    @property
    def targets(self) -> Array:
        """The averages are `targets.T @ fit.fitted`, one population after another."""
        targets = np.einsum("sfm,pm->fps", self.design.features.lifts, self.design.means)
        if self.design.net:
            targets[..., 0] -= self._departures.T
        return np.asarray(targets.reshape(len(targets), -1))

    @property
    def _departures(self) -> Array:
        """Each population's mean features, less everyone's."""
        return np.asarray(self.design.feature_means - self.design.gram[0])

    def leverage(self, rows: Rows, fit: LinearIV) -> LeverageCorrection | None:
        """How little data lies behind each average; `None` where there is surely enough."""
        populations = self.estimand.populations
        features, arms = self.design.features, bool(self.design.layout.variable("treatment").levels)
        to_means = np.eye(1 + features.treatment_columns)
        to_means[1:, 0] = arms
        leverages = fit.leverage @ (fit.regressors.T @ self.targets)
        # The covariates can leave a mean with far fewer effective rows than its arm has.
        overall = leverages[:, : len(to_means)] @ to_means.T
        effective = rows.n / np.vecdot(overall.T, overall.T @ self.design.gram).max()
        if populations[-1].group is None and not may_be_scarce(rows, effective=effective):
            return None
        return LeverageCorrection.of(
            rows, self.design.columns, leverages, np.kron(np.eye(len(populations)), to_means), fit.residual
        )

    def notes(self) -> list[str]:
        """Of doses beyond those observed, and of covariates with no product."""
        treatment, notes = self.design.layout.variable("treatment"), []
        if not treatment.levels and not all(
            treatment.low <= float(dose) <= treatment.high for dose in self.estimand.values
        ):
            seen = f"{number(treatment.low)} to {number(treatment.high)}"
            notes.append(f"The contrast extends a straight line beyond the observed doses ({seen}).")
        if self.design.main_effect_only:
            notes.append(f"Too sparse in one arm, so with a main effect only: {listing(self.design.main_effect_only)}.")
        return notes

    def iv_inference(self, rows: Rows, fits: Sequence[LinearIV], inflations: Sequence[float]) -> list[IVInference]:
        """Each fit's averages."""
        design, populations = self.design, self.estimand.populations
        lifts, size = design.features.lifts, design.features.size
        slopes = np.array([fit.fitted @ lifts for fit in fits])
        centres = np.einsum("ksm,pm->kps", slopes, design.means)[..., None]
        everyone, residuals = list(populations) == [Population()], np.array([fit.residual for fit in fits])
        if design.net:
            centres[:, :, 0, 0] += residuals @ self._departures.T
        if everyone:  # the centres fold into the constant's slope
            slopes[..., 0] -= centres[:, 0, :, 0]
        scales = 1 / np.where(design.shares > 0, design.shares, np.inf)[:, None]

        def averaging(block: Block, features: Array) -> Sequence[Array]:
            raw = design.features(block) if design.net else features
            values = (slopes.reshape(-1, size) @ raw.T[:size]).reshape(len(fits), 1, len(lifts), -1)
            if design.net:
                values[:, 0, 0] += residuals @ raw.T
            if not everyone:
                values = values - centres
                values *= (np.array([population.members(block) for population in populations]) * scales)[:, None]
            if design.net:  # the constant's own influence holds the net residual already
                values[:, :, 0] -= (residuals @ features.T)[:, None]
            return list(values.reshape(len(fits), -1, len(block)))

        rows = rows.averaging(lambda block: np.vstack(averaging(block, block.matrix(*ROLES))).T)
        # A surplus proxy counts once, although it is an instrument in every arm.
        copies = design.features.copies if design.interacts else 1
        excess = [fit.excess or -(-(fit.spare_instruments.shape[1] - 1) // copies) for fit in fits]
        found = iv_inference(rows, design.columns, fits, self.targets, averaging, excess, inflations)
        if not design.net:
            return found
        outcomes = np.outer(self._departures[:, size - 1], np.eye(len(lifts))[0]).ravel()
        return [
            replace(each, estimates=replace(each.estimates, values=each.estimates.values + outcomes)) for each in found
        ]

    def means(self, estimates: Estimates) -> Means:
        basis = self.basis if self.estimand.values else self.main_row()[None]
        if self.dose_bends is not None and not self.estimand.values:
            estimates = self._with_drawn_doses(estimates, self.dose_bends.tilts)
        return lambda population: self._combined(estimates, population, basis)

    def _with_drawn_doses(self, estimates: Estimates, tilts: Array) -> Estimates:
        """The line that best fits a curve depends on which doses were drawn, though the curve itself does not."""
        size = len(tilts) + 2
        bends, slopes = estimates.values[2:size], np.arange(len(estimates.values)) % size == 1
        added = bends @ tilts @ bends * np.outer(slopes, slopes)
        return replace(
            estimates,
            covariance=estimates.covariance + added,
            candidates=None if estimates.candidates is None else estimates.candidates + added,
            rivals=tuple(self._with_drawn_doses(each, tilts) for each in estimates.rivals),
        )

    def main_ends(self) -> Array:
        """(1, T) at the two ends of the first contrast; for a slope, one unit apart about the mean dose."""
        return self.basis[list(self.estimand.pairs[0])]

    def main_row(self) -> Array:
        return np.diff(self.main_ends(), axis=0)[0]

    def main_difference(self, estimates: Estimates) -> Estimates:
        """The first contrast as a difference, in the outcome's units."""
        return self._combined(estimates, 0, self.main_row()[None])

    def main_and_gaps(self, estimates: Estimates) -> Estimates:
        """`main_difference`, and then each subgroup's less that one."""
        main = np.eye(1, len(self.estimand.populations))
        rows = np.kron(np.vstack([main, self._subgroups - main]), self.main_row())
        return estimates.linear(rows * self.design.layout.variable("outcome").scale)

    @property
    def _subgroups(self) -> Array:
        """A unit row for each subgroup's population in the first contrast."""
        estimand = self.estimand
        mains = [bool(each.group) and estimand.pairs[0] in estimand.pairs_in(each) for each in estimand.populations]
        return np.eye(len(mains))[mains]

    def subgroup_correlation(self, own: Estimates) -> Array | None:
        """Of the subgroups' main contrasts, which share the bridge."""
        if not len(self._subgroups):
            return None
        found = own.plain().linear(np.kron(self._subgroups, self.main_row()))
        return found.covariance / np.outer(found.std_errors, found.std_errors).clip(np.finfo(float).tiny)

    def curve(self, own: Estimates) -> LinearCurve | None:
        treatment = self.design.layout.variable("treatment")
        if treatment.levels:
            return None
        grid = np.linspace(treatment.low, treatment.high, CURVE_POINTS)
        per_unit = np.diag(np.r_[1, 1 / treatment.scale, np.ones(self.design.features.treatment_columns - 1)])
        return LinearCurve(self._combined(own, 0, per_unit), treatment.centre, grid, self.dose_bends)

    def unanswerable(self, population: int, pair: Pair) -> str | None:
        arm_rows = self.design.arm_rows
        if arm_rows is None or self.estimand.populations[population].group is None:
            return None
        enough = arm_rows[population, list(pair)].min() >= SPARSE_ROWS
        return None if enough else f"The subgroup has fewer than {SPARSE_ROWS} rows in one of the arms."

    @property
    def basis(self) -> Array:
        """(1, T) at each treatment value."""
        treatment = self.design.layout.variable("treatment")
        if treatment.levels:
            return np.column_stack([np.ones(len(treatment.levels)), np.eye(len(treatment.levels))[:, 1:]])
        if not self.estimand.values:
            ends = np.array([[1, -0.5 / treatment.scale], [1, 0.5 / treatment.scale]])
            return np.pad(ends, [(0, 0), (0, self.design.features.treatment_columns - 1)])
        doses = np.array(self.estimand.values, dtype=float)
        bends = [] if self.dose_bends is None else [self.dose_bends(doses)]
        return np.column_stack([np.ones(2), (doses - treatment.centre) / treatment.scale, *bends])

    def _combined(self, estimates: Estimates, population: int, basis: Array) -> Estimates:
        outcome = self.design.layout.variable("outcome")
        chosen = np.zeros((len(basis), len(self.estimand.populations), basis.shape[1]))
        chosen[:, population] = basis * outcome.scale
        return estimates.linear(chosen.reshape(len(basis), -1), outcome.centre * basis[:, 0])
