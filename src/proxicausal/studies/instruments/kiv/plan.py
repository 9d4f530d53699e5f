"""How finely the kernel method resolves each thing. Each size grows with the rows, as consistency needs."""

import math
from dataclasses import dataclass

import numpy as np

from ....data import Block, Rows
from ....features.screening import effective_rows
from ....numerics.arrays import Array, residual_forms
from ..question import ROLES

# Landmarks, knots, lengths and the identity's frequencies are chosen on this many rows.
TUNING_ROWS = 4000
# The landmarks are this multiple of n^(1/3): 150 at 2,000 rows. One column needs far fewer, and takes fewer.
LANDMARK_GROWTH, MOST_LANDMARKS = 12, 300
# Landmarks stop once they leave this multiple of n^(−1/4) of a kernel's variance: 0.0001 at 2,400 rows.
TOLERANCE_DECAY = 0.0007
# The series has order log n, so that it ends in terms too small to estimate and the band allows for them. It has
# at least this order, which a law with two humps needs to reach the first zero of its characteristic function.
LOWEST_ORDER = 6
# The highest frequency, in radians a standard deviation, is this multiple of n^(1/10): 8 at 2,000 rows.
FREQUENCY_GROWTH = 3.75


@dataclass(frozen=True)
class FitSizes:
    """The sizes of one fit, and the rows that it is tuned on.

    Attributes:
        design_effect: How many rows carry the information of one independent row; 1 without clusters.
        n: The number of independent rows that the table is worth.
        landmarks: The most that any kernel has.
        order: The highest order in the series for a hidden treatment's law.
    """

    sample: Block
    design_effect: float
    n: float
    landmarks: int
    order: int

    @classmethod
    def of(cls, rows: Rows, landmarks: int | None = None, order: int | None = None) -> "FitSizes":
        design_effect = _design_effect(rows)
        n = rows.effective_n / design_effect
        return cls(
            rows.sample(TUNING_ROWS),
            design_effect,
            n,
            landmarks or min(round(LANDMARK_GROWTH * n ** (1 / 3)), MOST_LANDMARKS),
            order or max(round(math.log(n)), LOWEST_ORDER),
        )

    @property
    def sample_n(self) -> float:
        """The number of independent rows that the sample is worth."""
        return min(effective_rows(self.sample), self.n)

    @property
    def tolerance(self) -> float:
        return TOLERANCE_DECAY / self.n ** (1 / 4)

    @property
    def directions(self) -> int:
        """In how many ways the shape of a hidden treatment's law may vary with the instruments."""
        return round(self.n ** (1 / 5))

    @property
    def highest_frequency(self) -> float:
        return FREQUENCY_GROWTH * self.n ** (1 / 10)


def _design_effect(rows: Rows) -> float:
    """The factor by which clusters raise the variance of the linear first stage's moments."""
    if not rows.sampling.clustered:
        return 1.0
    gram, positions = rows.role_gram(*ROLES), rows.layout.positions(*ROLES)
    columns = np.eye(len(gram))
    exogenous = columns[:, : 1 + rows.layout.width("covariates")]
    instruments = residual_forms(gram, columns[:, positions["instruments"]], exogenous)
    residual = residual_forms(gram, columns[:, positions["treatment"]], np.hstack([exogenous, instruments]))

    def moments(block: Block) -> Array:
        return (block.matrix(*ROLES) @ instruments) * (block.matrix(*ROLES) @ residual)

    return rows.sampling.design_effect(rows, moments)
