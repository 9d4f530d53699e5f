"""From fitted bridges to curves: two passes give the mean over each population, and its sampling error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from ....data import Block, Sandwich
from ....inference.rank import ChiSquare
from ....numerics.arrays import Array
from ....results.dose_response import Doses
from .curves import Averaged, KernelCurve
from .design import Design
from .fits import Fit
from .inputs import Inputs, Points
from .links import Probes

# Each row's weight in a population's mean.
Membership: TypeAlias = Callable[[Block], Array]

# Sampling error is as smooth as the curve, so it is found at some doses and interpolated: at the
# first number of them, and at up to the second for shorter length scales.
KNOTS, MOST_KNOTS = 33, 100
# The knots reach this many standard deviations beyond the doses.
KNOT_MARGIN = 1.0
# Populations share a pass, up to this many; their scores' covariance grows with the square.
POPULATIONS_A_PASS = 6


@dataclass(frozen=True)
class Model:
    """Bridges whose curves are averaged. `means` holds, for each, every population's `Averaged.means`."""

    fits: Sequence[Fit]
    means: Sequence[Array]

    def take(self, populations: slice) -> "Model":
        return Model(self.fits, [each[populations] for each in self.means])


def average(
    design: Design, models: Sequence[Sequence[Fit]], populations: Sequence[Membership], doses: Doses | None
) -> tuple[list[list[KernelCurve]], ChiSquare]:
    """Each model's curve in each population, and the test of the first bridge's residual."""
    rows, inputs = design.rows, design.inputs
    width = sum(fit.features.size for fits in models for fit in fits)
    sizes, sums = rows.reduce(partial(_population_sums, inputs, models, populations), width)
    sizes = np.where(sizes > 0, sizes, np.inf)  # a subgroup may have no treated rows
    averaged = [Model(fits, [each / sizes[:, None] for each in own]) for fits, own in zip(models, sums, strict=True)]
    knots, treatment, dose = _knots(design)
    found: list[list[KernelCurve]] = [[] for _ in models]
    for start in range(0, len(populations), POPULATIONS_A_PASS):
        batch = slice(start, start + POPULATIONS_A_PASS)
        parts = [model.take(batch) for model in averaged]
        influences = [
            [Influence.of(*pair, treatment, dose) for pair in zip(m.fits, m.means, strict=True)] for m in parts
        ]
        scores = Scores(inputs, influences, populations[batch], rows.n / sizes[batch], design.links.probes)
        sandwich = rows.sandwich(scores, width)
        for position, (m, p) in enumerate(np.ndindex(len(models), len(populations[batch]))):
            members = [Averaged.of(fit, means[p]) for fit, means in zip(parts[m].fits, parts[m].means, strict=True)]
            sampling = _sampling(design, models[m], sandwich, slice(position * len(knots), (position + 1) * len(knots)))
            found[m].append(KernelCurve(inputs, doses, members, knots, *sampling))
    return found, design.links.probes.test(sandwich)


def _sampling(design: Design, fits: Sequence[Fit], sandwich: Sandwich, part: slice) -> tuple[Array, Array]:
    spent = float(np.mean([fit.solution.degrees_of_freedom for fit in fits]))
    return sandwich.covariance[part, part] * design.rows.sampling.small_sample_factor(spent), sandwich.df[part]


def _knots(design: Design) -> tuple[Array, Array, Array]:
    """The knots, and `Points.treatment` and `Points.dose` at them."""
    inputs = design.inputs
    if inputs.has_arms:
        arms = np.arange(len(inputs.layout.variable("treatment").levels))
        return arms, *inputs.encode_treatment(arms)
    dose = design.candidates.dose
    count = int(np.clip(KNOTS / design.dose_length(1), KNOTS, MOST_KNOTS))
    knots = np.linspace(dose.min() - KNOT_MARGIN, dose.max() + KNOT_MARGIN, count)
    return knots, np.column_stack([np.ones(count), inputs.dose_warp.inverse(knots)]), knots[:, None]


def _population_sums(
    inputs: Inputs, models: Sequence[Sequence[Fit]], populations: Sequence[Membership], block: Block
) -> tuple[Array, tuple[tuple[Array, ...], ...]]:
    points = inputs.for_bridge(block)
    members = np.array([population(block) for population in populations]) * block.weight
    sums = tuple(tuple(members @ fit.features.other_factor(points).T for fit in fits) for fits in models)
    return members.sum(axis=1), sums


@dataclass(frozen=True)
class Influence:
    """A row's influence on one bridge's curves at the knots: through the coefficients, and through the mean.

    Attributes:
        at_knots: Turns the features' factor in (w, x) into the bridge at each knot.
        gains: Turns the moments into the curve, one row a population and knot.
        curves: One row a population.
    """

    fit: Fit
    at_knots: Array
    gains: Array
    curves: Array

    @classmethod
    def of(cls, fit: Fit, means: Array, treatment: Array, dose: Array) -> "Influence":
        factor = fit.features.dose_factor(treatment, dose).T
        at_knots = factor * fit.solution.coefficients
        gains = (means[:, None] * factor).reshape(-1, factor.shape[1]) @ fit.solution.gain
        return cls(fit, at_knots, gains, means @ at_knots.T)

    def __call__(self, points: Points, members: Array) -> tuple[Array, Array]:
        """The influence, one row a population and knot, and the bridge's residual."""
        features = self.fit.features
        other = features.other_factor(points)
        averaging = self.at_knots @ other - self.curves[:, :, None]
        averaging *= members[:, None]
        other *= features.dose_factor(points.treatment, points.dose)
        residual = points.y - self.fit.solution.coefficients @ other
        influence = self.gains @ self.fit.tests(points)
        influence *= residual
        influence += averaging.reshape(influence.shape)
        return influence, residual


@dataclass(frozen=True)
class Scores:
    """Each model's influence on each population's curve, and then the probes of the first bridge's residual."""

    inputs: Inputs
    influences: Sequence[Sequence[Influence]]
    populations: Sequence[Membership]
    scales: Array
    probes: Probes

    def __call__(self, block: Block) -> Array:
        points = self.inputs(block)
        members = np.array([population(block) for population in self.populations]) * self.scales[:, None]
        found = [[influence(points, members) for influence in model] for model in self.influences]
        scores = [reduce(np.add, (own for own, _ in model)) / len(model) for model in found]
        return np.vstack([*scores, self.probes(block, found[0][0][1])]).T
