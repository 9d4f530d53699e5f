"""Fitted functions that a result keeps: dose-response curves and outcome bridges."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from ..data import Block, Data, Layout, new_blocks
from ..errors import DataError
from ..inference.estimates import Estimates
from ..numerics.arrays import Array

# A band needs the joint covariance of its points; this many already draw a smooth curve.
MAX_CURVE_POINTS = 2000


class Curve(Protocol):
    """The mean outcome as a function of the treatment, all in the user's units."""

    @property
    def grid(self) -> Array:
        """The default doses, inside the data."""

    def estimates(self, doses: Array) -> Estimates: ...

    def supported(self, doses: Array) -> Array:
        """Whether the data say something about each dose."""


@dataclass(frozen=True)
class LinearCurve:
    """level + slope · (dose − centre), and a term for each of any `bends`; supported on the range of `grid`."""

    level_and_slope: Estimates
    centre: float
    grid: Array
    bends: Callable[[Array], Array] | None = None

    def estimates(self, doses: Array) -> Estimates:
        bends = [self.bends(doses)] if self.bends else []
        return self.level_and_slope.linear(np.column_stack([np.ones(len(doses)), doses - self.centre, *bends]))

    def supported(self, doses: Array) -> Array:
        return np.asarray((doses >= self.grid[0]) & (doses <= self.grid[-1]))


def as_points(at: Any) -> Array:
    """The values that a user asked a curve for."""
    try:
        points = np.atleast_1d(np.asarray(at, dtype=float))
    except (TypeError, ValueError) as error:
        raise DataError(f"at must hold numbers, but is {at!r}.") from error
    if points.ndim != 1 or not 0 < len(points) <= MAX_CURVE_POINTS or not np.isfinite(points).all():
        raise DataError(f"at must be a list of 1 to {MAX_CURVE_POINTS:,} finite numbers.")
    return points


def curve_table(curve: Curve, at: Any, alpha: float, seed: int) -> pd.DataFrame:
    doses = curve.grid if at is None else as_points(at)
    estimates = curve.estimates(doses)
    pointwise = [each.confidence_set for each in estimates.infer(alpha)]
    uniform = [each.confidence_set for each in estimates.infer_uniformly(alpha, seed)]
    return pd.DataFrame(
        {
            "treatment": doses,
            "estimate": estimates.values,
            "std_error": estimates.std_errors,
            "conf_low": [each.low for each in pointwise],
            "conf_high": [each.high for each in pointwise],
            "band_low": [each.low for each in uniform],
            "band_high": [each.high for each in uniform],
            "supported": curve.supported(doses),
        }
    )


@dataclass(frozen=True)
class FittedBridge:
    """An outcome bridge. `evaluate` reads only `roles`, gives the outcome's units, and pickles."""

    layout: Layout
    roles: Sequence[str]
    evaluate: Callable[[Block], Array]

    def __call__(self, rows: Data) -> Array:
        return np.concatenate([self.evaluate(block) for block in new_blocks(self.layout, rows, self.roles)])
