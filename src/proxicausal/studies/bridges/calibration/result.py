"""The result of a calibration."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ....results import Axes, Figures, Result, wording
from .error_model import ErrorModel


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CalibrationResult(Result):
    """Calibrated estimates, each with the uncalibrated one as `crude_estimate`.

    Attributes:
        estimates: The `term`, `estimate`, `std_error` and `truth` of every row that was used. Ratios are logs.
        model: The law of the systematic error.
    """

    estimates: pd.DataFrame
    model: ErrorModel

    def question(self) -> str:
        return "What is left of the effect, given the errors that the controls show?"

    def headline(self) -> str:
        main = self.effects[0]
        if main.treatment or main.reason:
            return super().headline() if main.treatment else f"{main.term}: {main.reason}"
        own, crude = main.inference, main.crude or main.inference
        return (
            f"The calibrated {main.scale.replace('-', ' ').replace('difference', 'estimate')} for {main.term} is "
            f"{wording.number(own.estimate)} ({wording.level(self.alpha)} interval "
            f"{wording.interval(own.confidence_set)}; {wording.p_equals(own.p_value)}). {self.crude_label}: "
            f"{wording.with_interval(crude)}, {wording.p_equals(crude.p_value)}."
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each estimate against its standard error, with the regions that are significant before and after."""
        from ....presentation import calibration_plots

        return calibration_plots.funnel(self, self.estimates, self.model.null_score, ax)

    def figures(self) -> Figures:
        return {"The controls": self.plot, "Estimates": super().plot}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"estimates": self.estimates}
