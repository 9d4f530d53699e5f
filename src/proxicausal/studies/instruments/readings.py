"""A dose as it was recorded: once and exactly, or twice with errors."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import methodcaller
from typing import Protocol

import numpy as np
from scipy import special

from ...data import Block, Layout, Rows
from ...errors import DataError, NotIdentifiedError
from ...inference.intervals import wald
from ...numerics.arrays import Array, residual_forms
from ...results import Diagnostic
from ...results.wording import number, p_equals
from ...safeguards import Answer, Finding, Fit, Refuse, Safeguard
from ...safeguards.overidentification import MISFIT_LEVEL
from .question import ROLES

READING_ROLES = ("treatment", "second_reading")
# Readings that agree more closely than this differ only by rounding.
COPY_CORRELATION = 0.9999
# The readings' covariance is the variance of the treatment; it must be positive at this level.
COVARIANCE_LEVEL = 0.01


@dataclass(frozen=True)
class Readings:
    """The readings in *standard units*: those in which the true treatment has mean 0 and variance 1.

    Each reading is centred on its own mean, which removes any offset of the second.

    Attributes:
        centre, scale: The true treatment's mean, which is the first reading's, and its standard
            deviation, which is the root of the readings' covariance.
        spreads: Each reading's standard deviation, in standard units.
        shares: Each reading's weight in their average: in inverse proportion to its error's variance.
        p_value: Of the test that the readings do not covary.
        left: The share of each reading's variance that any fixed effects leave. The true treatment is net of them.
    """

    centre: float
    scale: float
    spreads: Array
    shares: Array
    p_value: float = math.nan
    left: Array | float = 1.0

    @classmethod
    def of(cls, rows: Rows) -> "Readings":
        layout = rows.layout
        first = layout.variable("treatment")
        if not layout.roles["second_reading"]:
            return cls(first.centre, first.scale, np.ones(1), np.ones(1))
        second = layout.variable("second_reading")
        check_readings(rows)
        correlation, p_value = _association(rows)
        scales = np.array([first.scale, second.scale])
        scale = math.sqrt(correlation * scales.prod())
        # Fixed effects leave each reading, which is standardised whole, only a share of its variance.
        left = np.diag(rows.role_gram(*ROLES))[1 + layout.width("covariates") :][:2] if rows.absorbed else np.ones(2)
        errors = np.maximum(left * (scales / scale) ** 2 - 1, 0)
        return cls(first.centre, scale, scales / scale, errors[::-1] / errors.sum(), p_value, left)

    @property
    def repeated(self) -> bool:
        return len(self.shares) == 2

    @property
    def reliabilities(self) -> Array:
        """The share of each reading's variance that is the true treatment's."""
        return np.minimum(self.spreads**-2.0 / self.left, 1)

    @property
    def error_variances(self) -> Array:
        return np.maximum(self.left * self.spreads**2 - 1, 0)

    def each(self, block: Block) -> Array:
        """One row a reading."""
        return block.matrix(*READING_ROLES).T[1:] * self.spreads[:, None]

    def average(self, block: Block) -> Array:
        return self.shares @ self.each(block)

    def standardise(self, doses: Array) -> Array:
        return (doses - self.centre) / self.scale

    def diagnostics(self, layout: Layout) -> list[Diagnostic]:
        if not self.repeated:
            return []
        (first, second), shares = layout.names(*READING_ROLES), self.reliabilities
        verdict = (
            f"The true treatment, whose standard deviation is {number(self.scale)}, makes up {shares[0]:.0%} of the "
            f"variance of {first} and {shares[1]:.0%} of that of {second}."
        )
        return [Diagnostic("reliability", float(shares.min()), self.p_value, verdict)]


def check_readings(rows: Rows, role: str = "second_reading") -> None:
    """Refuse categories, and a copy. The second reading has this `role`."""
    for reading in map(rows.layout.variable, ("treatment", role)):
        if reading.levels or reading.two_valued:
            raise DataError(
                f"second_reading is for a continuous treatment, but {reading.name!r} holds categories. "
                "Misclassification is never independent of the true value, so it cannot be corrected here."
            )
    at = [rows.layout.positions(*ROLES)[each][0] for each in ("treatment", role)]
    gram = rows.role_gram(*ROLES)[np.ix_(at, at)]
    if (correlation := gram[0, 1] / math.sqrt(gram[0, 0] * gram[1, 1])) > COPY_CORRELATION:
        raise DataError(
            f"{' and '.join(map(repr, rows.layout.names('treatment', role)))} have correlation {correlation:.6f}, so "
            "one copies the other, error and all. Give a reading that was taken independently, or leave "
            "second_reading out."
        )


class HasReadings(Fit, Protocol):
    @property
    def rows(self) -> Rows: ...

    @property
    def readings(self) -> Readings: ...

    @property
    def prediction(self) -> Callable[[Block], Array]:
        """The first stage's, of the dose."""


@dataclass(frozen=True)
class ReadingAgreement(Safeguard[HasReadings]):
    """Refuse two readings that follow the instruments unequally steeply, as those in different units do."""

    name = "reading-agreement"
    source = "implied by the error model of Schennach (2004)"

    def check(self, answer: Answer[HasReadings]) -> Finding | None:
        rows, readings = answer.fit.rows, answer.fit.readings
        if not readings.repeated:
            return None
        first, second = (rows.layout.variable(role) for role in READING_ROLES)
        prediction, columns = answer.fit.prediction, rows.net(*READING_ROLES) or methodcaller("matrix", *READING_ROLES)
        difference = np.r_[0, readings.spreads * [1, -1]]
        gap = rows.sandwich(lambda block: (columns(block) @ difference * prediction(block))[:, None])
        test = wald(gap.mean, np.sqrt(gap.covariance[0]), MISFIT_LEVEL, gap.df)[0]
        rejected, trigger = test.p_value < MISFIT_LEVEL, p_equals(test.p_value)
        verdict = (
            f"The readings follow the instruments {'differently' if rejected else 'much alike'} ({trigger}). "
            f"The mean of {second.name} differs by {number(second.centre - first.centre)}, which is removed: "
            f"doses are on the scale of {first.name}."
        )
        steeper, flatter = (first, second) if test.estimate > 0 else (second, first)
        refusal = Refuse(
            f"{steeper.name!r} follows the instruments and covariates more steeply than {flatter.name!r} ({trigger}), "
            "so they are not one quantity plus noise. Put them in the same units; only a constant offset is allowed."
        )
        diagnostic = Diagnostic("reading_agreement", test.statistic, test.p_value, verdict, rejected)
        return Finding(diagnostic, refusal if rejected else None, trigger)


def _association(rows: Rows) -> tuple[float, float]:
    """The readings' correlation, and its test net of the covariates. Refuses too much of it, and too little."""
    gram, positions = rows.role_gram(*ROLES), rows.layout.positions(*ROLES)
    first, second = (int(positions[role][0]) for role in READING_ROLES)
    names = " and ".join(map(repr, rows.layout.names(*READING_ROLES)))
    columns = np.eye(len(gram))
    net = residual_forms(gram, columns[:, [first, second]], columns[:, :first])
    covariance = net.T @ gram @ net
    partial = covariance[0, 1] / math.sqrt(covariance[0, 0] * covariance[1, 1])
    p_value = float(special.ndtr(-partial * math.sqrt(max(rows.effective_n - first, 0))))
    if gram[first, second] <= 0 or p_value > COVARIANCE_LEVEL:
        raise NotIdentifiedError(
            f"{names} do not clearly rise together (correlation {number(gram[first, second])}, and {number(partial)} "
            "given any covariates), so they cannot be told from noise. They must be readings of the same treatment."
        )
    return float(gram[first, second]), p_value
