"""From a block's roles to the coordinates on which the kernels work."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ....data import Block, Layout, Variable
from ....data.layout import Part
from ....features.covariate_terms import CovariateTerms
from ....features.screening import least_squares, residuals
from ....features.transforms import Warp, tail_imbalance
from ....numerics.arrays import Array

# Proxies are pulled in to this many standard deviations, so that one wild cell cannot steer the linear terms.
FARTHEST_PROXY = 8.0
# Covariates' main effects are linear terms, so inside a kernel they only bend the other effects, slowly.
CONTEXT_LENGTH = 2.5
# The two values of a balanced indicator are this many standard deviations apart.
LEVEL_DISTANCE = 2.0


@dataclass(frozen=True)
class Points:
    """Some rows in kernel coordinates, one row a row. New rows have no `z` or `y`.

    Attributes:
        treatment: 1 and the treatment's encoded columns, for linear terms.
        dose: The same without the 1 and evened out, for kernels.
        terms: The covariates' terms, 1 first.
        varying: The covariates whose slope may change with the treatment.
        multipliers: The indices of the covariates along which the proxies' slopes may change.
        context: The covariates that enter the kernels, in units of their length scales.
        w, z: The outcome and treatment proxies.
    """

    treatment: Array
    dose: Array
    terms: Array
    varying: Array
    multipliers: Array
    context: Array
    w: Array
    z: Array
    y: Array

    def lines(self, proxies: Array) -> Array:
        """The first proxy's products with the `multipliers`, and then the proxies; one row each."""
        return np.vstack([self.multipliers.T * proxies[:, 0], proxies.T])

    def take(self, rows: Array) -> "Points":
        return Points(*(values[rows] for values in vars(self).values()))


# Some functions of the points, one row a function.
Columns: TypeAlias = Callable[[Points], Array]


@dataclass(frozen=True)
class Proxies:
    """Some roles' columns, evened out by any `warps`, less `adjustment` times the leading terms, turned by `axes`.

    Any function of a proxy and the covariates is again a proxy, so these need not be exact.
    """

    roles: tuple[str, ...]
    warps: Sequence[Warp]
    adjustment: Array
    axes: Array

    @classmethod
    def of(cls, role: str, sample: Block, evened: bool) -> "Proxies":
        """A column is warped only as far as it is skewed both with and without the covariates."""
        columns, warps = sample[role], []
        if evened:
            for column, net in zip(columns.T, residuals(sample, sample.matrix("covariates"), columns).T, strict=True):
                imbalances = [0, *(tail_imbalance(each, sample.weight) for each in (column, net))]
                warps.append(Warp.fit(column, sample.weight, sorted(imbalances)[1]))
        return cls((role,), warps, np.zeros((0, columns.shape[1])), np.eye(columns.shape[1]))

    def net_of(self, terms: Array, sample: Block) -> "Proxies":
        warped = self.warped(sample)
        adjustment = least_squares(sample, terms, warped)
        before, after = (
            sample.sum(np.square(each))
            for each in (warped - sample.sum(warped) / sample.weight.sum(), warped - terms @ adjustment)
        )
        # A rare level may be missing from the sample, and leave nothing to rescale.
        ratio = np.divide(before, after, out=np.ones_like(before), where=after > 1e-12 * sample.weight.sum())
        return replace(self, adjustment=adjustment, axes=np.diag(np.sqrt(ratio)))

    def beside(self, other: "Proxies") -> "Proxies":
        """The columns of both, not turned."""
        adjustment = np.hstack([self.adjustment, other.adjustment])
        return Proxies(self.roles + other.roles, [*self.warps, *other.warps], adjustment, np.eye(adjustment.shape[1]))

    def turned(self, axes: Array) -> "Proxies":
        return replace(self, axes=self.axes @ axes)

    def __call__(self, block: Block, terms: Array) -> Array:
        return (self.axes.T @ (self.warped(block).T - self.adjustment.T @ terms.T[: len(self.adjustment)])).T

    def warped(self, block: Block) -> Array:
        columns = block.matrix(*self.roles)[:, 1:]
        if not self.warps:
            return columns
        warped = np.array([warp(column) for warp, column in zip(self.warps, columns.T, strict=True)])
        return np.clip(warped, -FARTHEST_PROXY, FARTHEST_PROXY).T


@dataclass(frozen=True)
class KernelInputs:
    """Everything that turns a block into `Points`. It is fixed on a sample.

    Attributes:
        dose_warp: Evens out a continuous treatment; for arms it is the identity.
        modifiers: The covariates that enter the kernels.
        varying: The covariates whose slope may change with the treatment.
        multipliers: `Points.multipliers`, as combinations of the leading terms.
    """

    layout: Layout
    dose_warp: Warp
    terms: CovariateTerms
    w: Proxies
    z: Proxies
    modifiers: Array
    varying: Array = field(default_factory=lambda: np.zeros(0, dtype=int))
    multipliers: Array = field(default_factory=lambda: np.zeros((0, 0)))

    @classmethod
    def of(cls, sample: Block, evened: bool) -> "KernelInputs":
        """As published, with every covariate inside the kernels."""
        layout = sample.layout
        is_dose = not layout.variable("treatment").levels
        warp = Warp.fit(sample["treatment"][:, 0], sample.weight) if evened and is_dose else Warp()
        w, z = (Proxies.of(role, sample, evened) for role in ("outcome_proxies", "treatment_proxies"))
        return cls(layout, warp, CovariateTerms(), w, z, np.arange(layout.width("covariates")))

    @property
    def arms(self) -> int:
        """How many there are; none for a dose."""
        return len(self.layout.variable("treatment").levels)

    def encode_treatment(self, values: Array) -> tuple[Array, Array]:
        """`Points.treatment` and `Points.dose` for doses in the user's units, or for arms by position."""
        variable = self.layout.variable("treatment")
        if self.arms:
            encoded = np.eye(self.arms)[values.astype(int), 1:]
        else:
            encoded = ((values - variable.centre) / variable.scale)[:, None]
        return np.column_stack([np.ones(len(values)), encoded]), self.dose_warp(encoded)

    def for_bridge(self, block: Block) -> Points:
        """Reads only the treatment, the covariates and the outcome proxies."""
        treatment, (columns, terms), absent = block.matrix("treatment"), self.terms(block), np.empty((len(block), 0))
        varying, context = columns[:, self.varying], columns[:, self.modifiers] / self._context_lengths
        dose, multipliers = self.dose_warp(treatment[:, 1:]), terms[:, : len(self.multipliers)] @ self.multipliers
        return Points(treatment, dose, terms, varying, multipliers, context, self.w(block, terms), absent, absent)

    def __call__(self, block: Block) -> Points:
        points = self.for_bridge(block)
        return replace(points, z=self.z(block, points.terms), y=block["outcome"][:, 0])

    def evened_columns(self) -> list[str]:
        """The dose and proxies that are warped, or that reach far enough to be pulled in."""
        changed = self.layout.names("treatment") if self.dose_warp.bend else []
        for proxies in (self.w, self.z):
            owners = self.layout.owners(proxies.roles[0])
            for part, warp in zip(owners, proxies.warps, strict=False):
                ends = (np.array([part.low, part.high]) - part.centre) / part.scale if isinstance(part, Variable) else 0
                if warp.bend or np.abs(warp(np.asarray(ends))).max() > FARTHEST_PROXY:
                    changed.append(part.name)
        return list(dict.fromkeys(changed))

    def describe(self) -> dict[str, list[str]]:
        """The covariates that enter other than linearly."""
        labels = [*self.layout.labels("covariates"), *self.terms.index_labels]
        joint = sorted({tuple(sorted(each)) for each in self.terms.pairs + self.terms.pieces})
        return {
            "with_splines": [labels[j] for j in sorted(self.terms.curved)],
            "products": [":".join(labels[j] for j in each) for each in joint if len(each) > 1],
            "with_kinks": [labels[each[0]] for each in joint if len(each) == 1],
            "times_treatment": [labels[j] for j in self.varying],
            "in_kernel": [labels[j] for j in self.modifiers],
        }

    @property
    def owners(self) -> list[Part]:
        """The covariate or index of each column."""
        stated = self.layout.owners("covariates")
        return [*stated, *map(Variable, self.terms.index_labels)]

    @cached_property
    def _context_lengths(self) -> Array:
        chosen = list(map(self.owners.__getitem__, self.modifiers))
        units = [LEVEL_DISTANCE if isinstance(part, Variable) and part.levels else 1.0 for part in chosen]
        return CONTEXT_LENGTH * stretch(len({part.name for part in chosen})) / np.array(units)


def stretch(columns: int) -> float:
    """The factor on a length scale that keeps many columns no further apart than two are."""
    return math.sqrt(max(columns / 2, 1))
