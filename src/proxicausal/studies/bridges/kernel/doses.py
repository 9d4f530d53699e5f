"""Where the doses lie, and the rows that received one of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ....data import Block
from ....errors import DataError
from ....numerics.arrays import Array
from ....numerics.order_statistics import weighted_quantiles
from ....results.dose_response import Doses
from ....results.populations import Population
from .design import SAMPLE_ROWS, KernelDesign
from .inputs import KernelInputs

# The bandwidth is this times n^(−1/5) standard deviations: Silverman's, less a third so that bias is small.
BANDWIDTH = 0.7
# Where all the nearby rows share one dose, this keeps the local line level.
LEVELLING = 1e-3
# In a large table the doses are summed in this many bins of equal share, which places a quartile to a
# thousandth of a standard deviation.
DOSE_BINS = 4096


def dose_distribution(design: KernelDesign) -> Doses:
    """From every row: quartiles from the sample alone would move the default contrast with the seed."""
    rows, sample = design.rows, design.sample
    values, weight = sample.values("treatment"), sample.weight
    if values.min() == values.max():
        name = rows.layout.variable("treatment").name
        raise DataError(f"Treatment {name!r} takes one value in almost every row, so it has no curve to fit.")
    if rows.n > SAMPLE_ROWS:
        edges = np.unique(weighted_quantiles(values, weight, np.linspace(0, 1, DOSE_BINS)))
        weight, offsets = rows.reduce(partial(_binned_doses, edges))
        filled = weight > 0
        values, weight = np.append(edges[0], edges)[filled] + offsets[filled] / weight[filled], weight[filled]
    return Doses.of(values, weight, rows.n)


def _binned_doses(edges: Array, block: Block) -> tuple[Array, Array]:
    """Each bin's weight, and its sum of distances from its lower edge, which keeps tied doses exact."""
    values = block.values("treatment")
    bins = np.searchsorted(edges, values, side="right")
    offsets = values - np.append(edges[0], edges)[bins]
    return np.bincount(bins, block.weight, len(edges) + 1), np.bincount(bins, block.weight * offsets, len(edges) + 1)


@dataclass(frozen=True)
class AtDose:
    """The members of a population that received one dose: the weights of a local linear regression there."""

    population: Population
    inputs: KernelInputs
    dose: float
    bandwidth: float
    tilt: float = 0.0

    @classmethod
    def of(cls, design: KernelDesign, populations: Sequence[Population], dose: float) -> list["AtDose"]:
        """`dose` is in the user's units."""
        evened = float(design.inputs.encode_treatment(np.array([dose]))[1][0, 0])
        level = []
        for population in populations:
            members = population.members(design.sample)
            share = max(design.sample.sum(members) / design.sample.weight.sum(), 1 / design.rows.n)
            level.append(cls(population, design.inputs, evened, BANDWIDTH * (share * design.rows.effective_n) ** -0.2))
        moments = design.rows.reduce(partial(_local_moments, level))
        return [
            replace(each, tilt=first / (second + LEVELLING * total))
            for each, (total, first, second) in zip(level, moments.tolist(), strict=True)
        ]

    def distance(self, block: Block) -> Array:
        return (self.inputs.dose_warp(block["treatment"][:, 0]) - self.dose) / self.bandwidth

    def __call__(self, block: Block) -> Array:
        distance = self.distance(block)
        # The floor keeps a mean defined in a subgroup with no row near the dose.
        closeness = np.maximum(np.exp(-(distance**2) / 2), np.finfo(float).eps)
        return self.population.members(block) * closeness * (1 - self.tilt * distance)


def _local_moments(populations: list[AtDose], block: Block) -> Array:
    return np.array(
        [block.sum(each(block)[:, None] * np.vander(each.distance(block), 3, True)) for each in populations]
    )
