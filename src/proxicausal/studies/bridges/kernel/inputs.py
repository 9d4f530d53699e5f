"""From a block's roles to the coordinates on which the kernels work."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ....data import Block, Layout, Variable
from ....data.layout import Part
from ....features.nystrom import Gaussian, Nystrom, thinned
from ....features.transforms import Warp, tail_imbalance
from ....numerics.arrays import Array, row_products
from ....numerics.ridge import RidgePath, select_penalty
from .covariates import CovariateTerms, Screen, effective_rows, least_squares, residuals

# The pilot regression that screens covariates has to be quick, not sharp.
PILOT_LANDMARKS, PILOT_CANDIDATES, PILOT_LENGTH = 60, 500, 1.25
# A covariate is tested for interaction with this many leading shapes of dose and proxy.
PILOT_SHAPES = 8
# The dose's length scales are shortened by a step only if that lowers the deviance by this much, a
# Bayes factor of 20,000: shorter ones cost precision, and extrapolate worse.
RESOLUTIONS, CLEAR_GAIN = (1.0, 0.55, 0.3), 20
# Proxies are pulled in to this many standard deviations, so that one wild cell cannot steer the linear terms.
FARTHEST_PROXY = 8.0
# Covariates' main effects are linear terms, so inside a kernel they only bend the other effects, slowly.
CONTEXT_LENGTH = 2.5
# Two levels of a category count as this many standard deviations apart, as in a balanced indicator.
LEVEL_DISTANCE = 2.0


@dataclass(frozen=True)
class Points:
    """Some rows in kernel coordinates, one row a row. New rows have no `z` or `y`.

    Attributes:
        treatment: 1 and the treatment's encoded columns, for linear terms.
        dose: The same without the 1 and evened out, for kernels.
        terms: The covariates' terms, 1 first.
        varying: The covariates whose slope may change with the treatment.
        context: The covariates that enter the kernels, in units of their length scales.
        w, z: The outcome and treatment proxies, net of `terms`.
    """

    treatment: Array
    dose: Array
    terms: Array
    varying: Array
    context: Array
    w: Array
    z: Array
    y: Array

    def take(self, rows: Array) -> "Points":
        return Points(*(values[rows] for values in vars(self).values()))


@dataclass(frozen=True)
class Proxies:
    """One role's columns, evened out, less `adjustment` times the covariates' terms, and turned by `axes`.

    Any function of a proxy and the covariates is again a proxy, so these need not be exact.
    """

    role: str
    warps: Sequence[Warp]
    adjustment: Array
    axes: Array

    @classmethod
    def evened(cls, role: str, sample: Block) -> "Proxies":
        """A column is warped only as far as it is skewed both with and without the covariates."""
        columns, plain = sample[role], sample.matrix("covariates")
        warps = []
        for column, net in zip(columns.T, residuals(sample, plain, columns).T, strict=True):
            imbalances = [0, *(tail_imbalance(each, sample.weight) for each in (column, net))]
            warps.append(Warp.fit(column, sample.weight, sorted(imbalances)[1]))
        return cls(role, warps, np.zeros((plain.shape[1], len(warps))), np.eye(len(warps)))

    def net_of(self, terms: Array, sample: Block) -> "Proxies":
        warped = self._warped(sample)
        adjustment = least_squares(sample, terms, warped)
        before, after = (
            sample.sum(np.square(each))
            for each in (warped - sample.sum(warped) / sample.weight.sum(), warped - terms @ adjustment)
        )
        # A rare level may be missing from the sample, and leave nothing to rescale.
        ratio = np.divide(before, after, out=np.ones_like(before), where=after > 1e-12 * sample.weight.sum())
        return replace(self, adjustment=adjustment, axes=np.diag(np.sqrt(ratio)))

    def turned(self, axes: Array) -> "Proxies":
        return replace(self, axes=self.axes @ axes)

    def __call__(self, block: Block, terms: Array) -> Array:
        return (self.axes.T @ (self._warped(block).T - self.adjustment.T @ terms.T)).T

    def _warped(self, block: Block) -> Array:
        warped = np.array([warp(column) for warp, column in zip(self.warps, block[self.role].T, strict=True)])
        return np.clip(warped, -FARTHEST_PROXY, FARTHEST_PROXY).T


@dataclass(frozen=True)
class Inputs:
    """Everything that turns a block into `Points`. It is fixed on a sample.

    Attributes:
        dose_warp: Evens out a continuous treatment; for arms it is the identity.
        varying: The covariates whose slope may change with the treatment.
        modifiers: The covariates that enter the kernels.
    """

    layout: Layout
    dose_warp: Warp
    terms: CovariateTerms
    w: Proxies
    z: Proxies
    varying: Array = field(default_factory=lambda: np.zeros(0, dtype=int))
    modifiers: Array = field(default_factory=lambda: np.zeros(0, dtype=int))

    @classmethod
    def fit(cls, sample: Block, by: Sequence[str]) -> "Inputs":
        layout = sample.layout
        warp = Warp() if layout.variable("treatment").levels else Warp.fit(sample["treatment"][:, 0], sample.weight)
        w, z = (Proxies.evened(role, sample) for role in ("outcome_proxies", "treatment_proxies"))
        inputs = cls(layout, warp, CovariateTerms(), w, z)._with_terms(CovariateTerms(), sample)
        subgroups = np.flatnonzero([part.name in by for part in _owners(layout)])
        return inputs._screened(sample, subgroups) if layout.width("covariates") else inputs

    @property
    def has_arms(self) -> bool:
        return bool(self.layout.variable("treatment").levels)

    def encode_treatment(self, values: Array) -> tuple[Array, Array]:
        """`Points.treatment` and `Points.dose` for doses in the user's units, or for arms by position."""
        variable = self.layout.variable("treatment")
        if self.has_arms:
            encoded = np.eye(len(variable.levels))[values.astype(int), 1:]
        else:
            encoded = ((values - variable.centre) / variable.scale)[:, None]
        return np.column_stack([np.ones(len(values)), encoded]), self.dose_warp(encoded)

    def for_bridge(self, block: Block) -> Points:
        """Reads only the treatment, the covariates and the outcome proxies."""
        treatment, columns, absent = block.matrix("treatment"), self.terms.columns(block), np.empty((len(block), 0))
        dose, terms = self.dose_warp(treatment[:, 1:]), self.terms(block, columns)
        varying, context = columns[:, self.varying], columns[:, self.modifiers] / self._context_lengths
        return Points(treatment, dose, terms, varying, context, self.w(block, terms), absent, absent)

    def __call__(self, block: Block) -> Points:
        points = self.for_bridge(block)
        return replace(points, z=self.z(block, points.terms), y=block["outcome"][:, 0])

    def describe(self) -> dict[str, list[str]]:
        """The covariates that enter other than linearly."""
        labels = [*self.layout.labels("covariates"), *self.terms.index_labels]
        return {
            "with_splines": [labels[j] for j in self.terms.curved],
            "products": [f"{labels[i]}:{labels[j]}" for i, j in self.terms.pairs],
            "times_treatment": [labels[j] for j in self.varying],
            "in_kernel": [labels[j] for j in self.modifiers],
        }

    @cached_property
    def _context_lengths(self) -> Array:
        owners = [*_owners(self.layout), *map(Variable, self.terms.index_labels)]
        chosen = [owners[j] for j in self.modifiers]
        units = [LEVEL_DISTANCE if isinstance(part, Variable) and part.levels else 1.0 for part in chosen]
        return CONTEXT_LENGTH * stretch(len({part.name for part in chosen})) / np.array(units)

    def _with_terms(self, terms: CovariateTerms, sample: Block) -> "Inputs":
        values = terms(sample)
        return replace(self, terms=terms, w=self.w.net_of(values, sample), z=self.z.net_of(values, sample))

    def _with_indices(self, sample: Block, treatment: Array) -> "Inputs":
        """`treatment` is centred. A dose's best predictor always gets bends, since the curve's could pass for them."""
        values, spread = self.terms(sample), np.sqrt(sample.sum(treatment**2) / sample.weight.sum())
        outcome = least_squares(sample, np.hstack([values, treatment]), sample["outcome"])
        slopes = {
            "E[treatment | covariates]": least_squares(sample, values, treatment / np.where(spread > 0, spread, 1)),
            # That part of the confounder is taken out of the proxies, so it must be able to interact as they do.
            "E[outcome proxies | covariates]": self.w.adjustment,
            "E[outcome | covariates]": outcome[: values.shape[1]],
        }
        terms = self.terms.with_indices(sample, slopes)
        # Arms have no such bends, and balancing a spline of the propensity would make their weights wild.
        best = Screen(sample, terms).predictors(treatment)[: 0 if self.has_arms else 1]
        return self._with_terms(terms.choosing(sample, best), sample)

    def _screened(self, sample: Block, subgroups: Array) -> "Inputs":
        points = self(sample)
        treatment = residuals(sample, points.terms[:, :1], points.treatment[:, 1:])
        unexplained = np.hstack([residuals(sample, points.terms, treatment), points.w])
        inputs = self._with_terms(Screen(sample, self.terms).extend(unexplained), sample)
        inputs = inputs._with_indices(sample, treatment)

        screen, points = Screen(sample, inputs.terms), inputs(sample)
        shapes = _pilot_features(points, sample)
        left = _pilot_residual(sample, points.terms, shapes, points.y)
        inputs = inputs._with_terms(screen.extend(left), sample)
        found = [screen.predictors(treatment), screen.predictors(treatment * left), subgroups]
        varying = np.unique(np.concatenate(found))

        linear = np.hstack([inputs.terms(sample), row_products(treatment, screen.columns[:, varying])])
        left = _pilot_residual(sample, linear, shapes, points.y)
        shapes = residuals(sample, points.treatment, shapes)
        leading = shapes @ np.linalg.eigh(sample.gram(shapes))[1][:, -PILOT_SHAPES:]
        return replace(inputs, varying=varying, modifiers=np.union1d(screen.modifiers(left, leading), subgroups))


def dose_resolution(points: Points, sample: Block) -> float:
    """The factor on the dose's length scales: 1, unless the outcome clearly has finer detail in the dose."""
    left = _pilot_residual(sample, points.terms, _pilot_features(points, sample), points.y)
    rows, counts = thinned(points.dose, sample.weight, PILOT_CANDIDATES)
    chosen, best = RESOLUTIONS[0], math.inf
    for factor in RESOLUTIONS:
        nystrom = Nystrom.fit(Gaussian(factor), points.dose[rows], PILOT_LANDMARKS, 0, counts)
        gram = sample.gram(np.hstack([nystrom(points.dose), left])) / sample.weight.sum()
        deviance = RidgePath.of(gram[:-1, :-1], gram[:-1, -1]).deviance(gram[-1, -1], effective_rows(sample)).min()
        if deviance > best - CLEAR_GAIN:
            break
        chosen, best = factor, deviance
    return chosen


def stretch(columns: int) -> float:
    """The factor on a length scale that keeps many columns no further apart than two are."""
    return math.sqrt(max(columns / 2, 1))


def _owners(layout: Layout) -> list[Part]:
    """The covariate of each encoded column."""
    return [part for part, kept in layout.parts["covariates"] for _ in kept]


def _pilot_features(points: Points, sample: Block) -> Array:
    both = np.hstack([points.dose, points.w / stretch(points.w.shape[1])])
    rows, counts = thinned(both, sample.weight, PILOT_CANDIDATES)
    # The seed is fixed, since which terms are chosen should not change with the user's.
    return Nystrom.fit(Gaussian(PILOT_LENGTH), both[rows], PILOT_LANDMARKS, 0, counts)(both)


def _pilot_residual(sample: Block, linear: Array, shapes: Array, y: Array) -> Array:
    """What a regression on `linear`, and a ridge regression on `shapes`, leave of y, as one column."""
    columns = np.column_stack([linear, shapes, y])
    gram = sample.gram(columns) / sample.weight.sum()
    path = RidgePath.of(gram[:-1, :-1], gram[:-1, -1], np.repeat([np.inf, 1], [linear.shape[1], shapes.shape[1]]))
    coefficients = path.coefficients(select_penalty(path.deviance(gram[-1, -1], effective_rows(sample))))
    return (columns @ np.append(-coefficients, 1))[:, None]
