"""The result of the linear method: its sensitivity to correlated errors, and its plots."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ....errors import DataError
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....numerics.arrays import Array
from ....results import Axes, Figures, Result
from ....safeguards import Answer
from .slopes import Slope

CORRELATIONS = np.arange(-20, 21) / 40
INCOMPATIBLE = "The outcomes are less closely related than errors with this correlation would make them."
SENSITIVITY_COLUMNS = ["outcome", "error_correlation", "estimate", "std_error", "conf_low", "conf_high", "reason"]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LinearResult(Result):
    """Effects from a skewed confounder.

    Attributes:
        slopes: The moments behind each effect that was identified.
        histograms: For the treatment and each outcome, the share of its residuals in each bin.
    """

    slopes: Answer[Mapping[str, Slope]]
    histograms: Mapping[str, Array]

    def sensitivity(self, at: Any = None) -> pd.DataFrame:
        """Each effect if the outcomes' errors were correlated, which two outcomes cannot reveal.

        With more than two outcomes, the correlation is that of an outcome's error with the error
        of its instruments' weighted sum.

        Args:
            at: The correlations assumed; by default from −0.5 to 0.5.
        """
        correlations = CORRELATIONS if at is None else _correlations(at)
        records = []
        for name, slope in self.slopes.fit.items():
            found = self.slopes.estimates(partial(_effects, name, correlations)).infer(self.alpha)
            for correlation, each, compatible in zip(correlations, found, slope.compatible(correlations), strict=True):
                each = each if compatible else Inference()
                numbers = each.estimate, each.std_error, each.confidence_set.low, each.confidence_set.high
                records.append((name, correlation, *numbers, None if compatible else INCOMPATIBLE))
        return pd.DataFrame(records, columns=SENSITIVITY_COLUMNS)

    def plot_sensitivity(self, ax: Axes | None = None) -> Axes:
        """Each effect, with its interval, against the assumed correlation of the errors."""
        from ....presentation import parallel_plots

        return parallel_plots.sensitivity(self, ax)

    def plot_asymmetry(self, ax: Axes | None = None) -> Axes:
        """Each residual's histogram under its mirror image. They differ where it is skewed."""
        from ....presentation import parallel_plots

        return parallel_plots.asymmetry(self, ax)

    def figures(self) -> Figures:
        return super().figures() | {
            "Residual asymmetry": self.plot_asymmetry,
            "Sensitivity to correlated errors": self.plot_sensitivity,
        }

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"sensitivity": self.sensitivity()}


def _effects(name: str, correlations: Array, slopes: Mapping[str, Slope]) -> Estimates:
    return slopes[name].effects(correlations)


def _correlations(at: Any) -> Array:
    problem = DataError(f"at is {at!r}; give correlations above −1 and below 1.")
    try:
        correlations = np.array(at, dtype=float).ravel()
    except (TypeError, ValueError) as error:
        raise problem from error
    if not len(correlations) or not (np.abs(correlations) < 1).all():
        raise problem
    return correlations
