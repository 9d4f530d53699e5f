"""Step 2: the characteristic function ψ(t | z, w) = E[exp(itX) | z, w] of the treatment.

What is fitted is the law of the residual u = X − g(z, w). It changes slowly with z, while the
factor exp(itg), which changes quickly, is then exact. Arrays have one row a frequency.
"""

from dataclasses import dataclass

import numpy as np

from ....data import Block, Rows
from ....numerics.arrays import Array
from ....numerics.ridge import select_penalty
from ..readings import Readings
from .embedding import Centres, Embedding
from .plan import FitSizes
from .surface import from_parts, real_rows, spectrum, waves


@dataclass(frozen=True)
class Law:
    """What the second stage needs to know of the treatment's conditional law."""

    embedding: Embedding

    @property
    def readings(self) -> Readings:
        return self.embedding.readings

    def moments(self, block: Block, frequencies: Array) -> tuple[Centres, Array, Array]:
        """g, ψ, and each row's own stand-in for exp(itX), whose conditional mean is ψ."""
        raise NotImplementedError

    def error_root(self, sample: Block, frequencies: Array, amplitudes: Array) -> Array:
        """Columns whose sum, with standard normal weights, is the error in Re Σₜ aₜ ψ(t).

        There are none if the stand-ins already show all of that error.
        """
        return np.empty((len(sample), 0))


class TakenAsGiven(Law):
    """No instruments: the treatment stands for itself, which makes step 3 a plain regression."""

    def moments(self, block: Block, frequencies: Array) -> tuple[Centres, Array, Array]:
        seen = self.readings.average(block)
        turned = waves(seen, frequencies)
        return Centres(seen, seen, np.zeros(len(seen))), turned, turned


@dataclass(frozen=True)
class ObservedLaw(Law):
    """The law of a treatment that is seen: ridge regression of exp(itu), as in KIV's first stage.

    Attributes:
        coefficients: A row for the real part at each frequency, and then those for the imaginary parts.
    """

    coefficients: Array

    @classmethod
    def fit(cls, rows: Rows, plan: FitSizes, embedding: Embedding, frequencies: Array) -> "ObservedLaw":
        """One penalty serves all frequencies; it is chosen for the kernel's mean embedding as a whole."""

        def products(block: Block) -> Array:
            features = embedding.features(block)
            residual = embedding.readings.average(block) - embedding.centres(block, features).left_out
            return block.cross(features, real_rows(waves(residual, frequencies)).T)

        cross = rows.reduce(products, embedding.features.size + 2 * len(frequencies)) / rows.n
        weighted = embedding.regression(cross * np.sqrt(np.tile(spectrum(frequencies), 2)))
        penalty = select_penalty(weighted.cross_validation(1.0, plan.n))
        return cls(embedding, embedding.regression(cross).coefficients(penalty).T)

    def moments(self, block: Block, frequencies: Array) -> tuple[Centres, Array, Array]:
        features = self.embedding.features(block)
        centres = self.embedding.centres(block, features)
        expected = from_parts(*np.split(self.coefficients @ features.T, 2))
        expected *= waves(centres.fitted, frequencies)
        return centres, expected, waves(self.readings.average(block), frequencies)
