"""What a kernel fit keeps: its curve, its structural function and the hidden treatment's law."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data import Block, Data, Layout, Variable, new_blocks
from ...errors import DataError
from ...inference.estimates import Estimates
from ...numerics.arrays import Array
from ...results.curves import as_points
from ...results.dose_response import DoseResponse, Doses
from ...safeguards import Answer
from .kiv.embedding import GIVEN_ROLES
from .kiv.surface import MeanCurve
from .mekiv.law import RecoveredLaw
from .readings import Readings


@dataclass(frozen=True)
class GuardedCurve:
    """That curve in the user's units, with what the safeguards add."""

    answer: Answer[MeanCurve]
    readings: Readings
    outcome: Variable
    doses: Doses

    @property
    def grid(self) -> Array:
        return self.doses.grid

    def estimates(self, doses: Array) -> Estimates:
        at, centre, scale = self.readings.standardise(doses), self.outcome.centre, self.outcome.scale
        return self.answer.estimates(lambda curve: curve.coefficients.linear(curve.basis(at).T * scale, centre))

    def supported(self, doses: Array) -> Array:
        return self.doses.supported(doses)


@dataclass(frozen=True)
class StructuralFunction:
    """f(x, w) in the outcome's units, taking the treatment's column as the true dose."""

    standard: Callable[[Block, Array], Array]
    readings: Readings

    def __call__(self, block: Block) -> Array:
        outcome, doses = block.layout.variable("outcome"), self.readings.standardise(block.values("treatment"))
        return outcome.centre + outcome.scale * self.standard(block, doses)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class InstrumentedCurve(DoseResponse):
    """The result of kernel instrumental regression.

    Attributes:
        law: The hidden treatment's law, where there was a second reading.
    """

    layout: Layout
    law: RecoveredLaw | None = None

    def characteristic_function(self, rows: Data, at: Any) -> Array:
        """E[exp(i t X) | instruments, covariates] of the hidden treatment, as recovered from its readings.

        Args:
            rows: A table of the instruments and the covariates.
            at: The frequencies t, in radians for one unit of the treatment.

        Returns:
            Complex values, with a row for each row and a column for each frequency.
        """
        if self.law is None:
            raise DataError("The treatment was observed, so no law was recovered; that needs second_reading.")
        frequencies, readings = as_points(at), self.law.readings
        blocks = new_blocks(self.layout, rows, GIVEN_ROLES)
        values = np.hstack([self.law.characteristic_function(block, frequencies * readings.scale) for block in blocks])
        return values.T * np.exp(1j * frequencies * readings.centre)
