"""One kernel fit, and the safeguards that only it has."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...data import Block, Rows, level_text
from ...inference.estimates import Estimates
from ...inference.intervals import Inference
from ...inference.rank import ChiSquare
from ...numerics.arrays import Array
from ...results.dose_response import Doses
from ...results.estimand import Estimand
from ...results.wording import number
from ...safeguards import Answer, Finding, Refit, Refuse, Safeguard, Union
from ...safeguards.overlap import Extrapolation
from ...safeguards.small_samples import PLENTY, LeverageCorrection
from ...safeguards.weak_proxies import HasStrength, Strength, WeakInstruments
from .kiv.laws import Law
from .kiv.plan import FitSizes
from .kiv.second_stage import SecondStage
from .kiv.surface import MeanCurve
from .mekiv.law import RecoveredLaw
from .readings import Readings
from .result import GuardedCurve

# Akaike's price of one more term, in χ². At 3.84, bends that the instruments show faintly are missed too often.
CLEAR_MISFIT = 2.0


@dataclass(frozen=True, eq=False)
class KernelFit:
    """A curve, and the fit that its checks come from.

    Attributes:
        crude: The fit to the averaged readings, or else without the instruments.
        tuned: False if the curve is the published estimator's, and not that of `stage`.
        overidentification: The test of `stage`. A rival curve keeps it, and so cannot explain a rejection.
    """

    rows: Rows
    plan: FitSizes
    estimand: Estimand
    doses: Doses
    stage: SecondStage
    curve: MeanCurve
    crude: "KernelFit | None" = None
    tuned: bool = True
    overidentification: ChiSquare | None = None

    @property
    def alpha(self) -> float:
        return self.estimand.alpha

    @property
    def law(self) -> Law:
        return self.stage.sums.variables.law

    @property
    def readings(self) -> Readings:
        return self.law.readings

    @property
    def hidden(self) -> RecoveredLaw | None:
        return self.law if isinstance(self.law, RecoveredLaw) else None

    @property
    def prediction(self) -> Callable[[Block], Array]:
        return self.law.embedding.predict

    def guarded(self, answer: Answer["KernelFit"]) -> GuardedCurve:
        outcome = self.rows.layout.variable("outcome")
        return GuardedCurve(answer.keeping(lambda fit: fit.curve), self.readings, outcome, self.doses)

    def means(self, answer: Answer["KernelFit"]) -> Estimates:
        return self.guarded(answer).estimates(np.array(self.estimand.values))

    def main(self, answer: Answer["KernelFit"]) -> Inference:
        return self.estimand.compare(self.means(answer))

    def with_curve(self, coefficients: Estimates) -> "KernelFit":
        return replace(self, curve=replace(self.curve, coefficients=coefficients))

    def with_smoothing_bias(self) -> "KernelFit":
        curve = self.curve.coefficients
        return self.with_curve(replace(curve, covariance=curve.covariance + self.stage.bias_covariance))

    @property
    def strength(self) -> Strength:
        return replace(Strength.of(self.stage.curve, self.alpha), f=self.stage.noise.strength)

    @property
    def leverage(self) -> LeverageCorrection | None:
        leverage = self.stage.noise.leverage
        return leverage if leverage.units[0] < PLENTY else None

    @property
    def main_positions(self) -> Array:
        return np.zeros(1, dtype=int)

    @property
    def extrapolation(self) -> Extrapolation:
        """A standard deviation past the last dose, the curve is little but its line, which nothing there tests."""
        treatment, reach = self.rows.layout.variable("treatment"), self.readings.scale
        doses = map(float, self.estimand.values)
        far = [dose for dose in doses if not treatment.low - reach <= dose <= treatment.high + reach]
        return Extrapolation(1.0, f"{treatment.name}={level_text(far[0])}") if far else Extrapolation()

    def among_the_treated(self) -> None:
        return None

    def without_each_instrument(self) -> Iterator["KernelFit"]:
        curve = self.curve.coefficients if self.tuned else self.stage.curve
        for each in self.stage.with_each_direct_effect(self.rows, curve):
            yield replace(self, curve=MeanCurve(each, self.stage.sums.surface.dose_functions))


@dataclass(frozen=True)
class TunedStages(Safeguard[KernelFit]):
    """Use every row in both stages, leave the line unpenalised, and choose the kernels by marginal likelihood.

    The published second penalty is the one that best predicts the outcome from the dose, which rewards
    the confounded regression.
    """

    name = "tuned-stages"
    source = "MacKay (1992); Angrist, Imbens and Krueger (1999) for leaving each row out of its first stage"

    def choose(self, fit: KernelFit) -> Refit[KernelFit]:
        return Refit(fit, "built into the fit")


@dataclass(frozen=True)
class VisibleBends(Safeguard[KernelFit]):
    """Judge how bent the curve can be from the regression on the dose itself, and hold its bends in the band.

    See `kiv.crude_bends`. Where that regression is straight, the band is little wider than that of a line,
    unless the instruments' own curve fits their moments clearly better: the band then holds that one too.
    """

    name = "visible-bends"
    source = "simulations of lines, hinges and waves, with straight and with bent confounding"

    def check(self, answer: Answer[KernelFit]) -> Finding | None:
        fit = answer.fit
        if not fit.tuned:
            return None
        curve = fit.curve.coefficients
        rivals = [fit.with_curve(replace(curve, values=values)) for values in fit.stage.rivals]
        trigger = "the regression on the dose may bend unseen"
        if fit.stage.misfit > CLEAR_MISFIT:
            rivals.append(fit.with_curve(fit.stage.unaided))
            trigger += f", and the instruments' own curve fits better by χ² = {number(fit.stage.misfit)}"
        return Finding(action=Union(lambda: rivals), trigger=trigger)


@dataclass(frozen=True)
class DivergingSeries(Safeguard[KernelFit]):
    """Where a hidden dose's tail is too long for the series of its law, also hold the averaged readings' curve.

    The series is orthonormal and starts at 1, so a last term larger than that shows that it has not converged.
    """

    name = "diverging-series"
    source = "simulations of lognormal and gamma doses"

    def check(self, answer: Answer[KernelFit]) -> Finding | None:
        hidden, crude = answer.fit.hidden, answer.fit.crude
        last = float(np.abs(hidden.coefficients[-1]).max()) if hidden else 0
        if last <= 1:
            return None
        return Finding(action=Union(lambda: [crude]), trigger=f"the series' last coefficient is {number(last)}")


@dataclass(frozen=True)
class WeakCurveInstruments(WeakInstruments):
    """Where Fieller's sets would have no ends, there is no curve to report."""

    def check(self, answer: Answer[HasStrength]) -> Finding:
        finding = super().check(answer)
        if answer.fit.strength.bounds:
            return finding
        reason = (
            f"The instruments move the treatment too little to trace a curve ({finding.trigger}). method='2sls' gives "
            "an interval for a straight line that stays valid however weak they are."
        )
        return replace(finding, action=Refuse(reason))
