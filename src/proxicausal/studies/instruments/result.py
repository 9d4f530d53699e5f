"""What a kernel fit keeps: its curve, its structural function and the hidden treatment's law."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data import Block, Data, Layout, new_blocks
from ...errors import DataError
from ...inference.estimates import Estimates
from ...numerics.arrays import Array
from ...results.curves import as_points
from ...results.dose_response import DoseResponse, Doses
from .embedding import GIVEN_ROLES
from .laws import RecoveredLaw
from .readings import Readings
from .surface import Surface, basis_at


@dataclass(frozen=True)
class WaveCurve:
    """E f(x, W), from its coefficients on 1, x and the waves, in the outcome's units."""

    coefficients: Estimates
    frequencies: Array
    readings: Readings
    doses: Doses

    @property
    def grid(self) -> Array:
        return self.doses.grid

    def estimates(self, doses: Array) -> Estimates:
        return self.coefficients.linear(basis_at(self.readings.standardise(doses), self.frequencies).T)

    def supported(self, doses: Array) -> Array:
        return self.doses.supported(doses)


@dataclass(frozen=True)
class StructuralFunction:
    """f(x, w), taking the treatment's column as the true dose. `table` is in the outcome's units."""

    surface: Surface
    table: Array
    readings: Readings

    def __call__(self, block: Block) -> Array:
        basis = basis_at(self.readings.standardise(block.values("treatment")), self.surface.frequencies)
        return np.sum(basis * (self.table @ self.surface.modifiers(block)), axis=0)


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
