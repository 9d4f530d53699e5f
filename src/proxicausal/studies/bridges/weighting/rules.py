"""The safeguards of bridges for arms and regimes."""

import math
from dataclasses import dataclass
from typing import Any

from ....data import listing
from ....results import Diagnostic
from ....results.wording import number, plural
from ....safeguards import Answer, Finding, Refit, Safeguard
from ....safeguards.hidden_factors import HiddenFactors
from ....safeguards.ladder import Ladder
from ....safeguards.overidentification import Overidentification
from ....safeguards.overlap import Overlap
from ....safeguards.rules import UNFITTABLE
from ....safeguards.small_samples import INTERVALS
from .fit import RegimeFit

Rules = tuple[Safeguard[Any], ...]


@dataclass(frozen=True)
class OwnSlopes(Safeguard[RegimeFit]):
    """Each arm or history that can carry them gets slopes of its own, since an effect that varies biases shared ones.

    Weights with shared slopes make the arms agree with each other, but with the population only if they are right.
    """

    name = "own-slopes"
    source = "simulations of an effect that varies with the confounder"

    def choose(self, fit: RegimeFit) -> Refit[RegimeFit] | None:
        if fit.problem.apart:
            return None
        count = len(fit.firm_histories)
        return (
            Refit(fit.variant(own_slopes=True), f"{count} of the treatment histories can carry them") if count else None
        )

    def check(self, answer: Answer[RegimeFit]) -> Finding | None:
        fit = answer.fit.base
        if fit.problem.apart:
            return None
        if not fit.firm_histories:
            verdict = "The arms are too small, or the proxies too weak in them, to let the effect vary."
            return Finding(Diagnostic.untested("varying_effect", verdict))
        try:
            shared, own = (fit.main_difference(fit.variant(own_slopes=each).estimates) for each in (False, True))
        except UNFITTABLE:
            return None
        moved = float(abs(own.values - shared.values)[0] / shared.std_errors[0])
        verdict = (
            "Letting the effect vary with the covariates and the confounder moves the estimate by "
            f"{number(round(moved, 1))} standard errors."
        )
        return Finding(Diagnostic("varying_effect", moved, math.nan, verdict))


@dataclass(frozen=True)
class NearestWeights(Safeguard[RegimeFit]):
    """Where exact weights do not exist, or are barely identified, they balance less, and a linear term does the rest.

    They give up any covariate level that an arm lacks, then each hidden factor, and last the covariates. A term linear
    in (X, Z) that restores the balance gives the same estimate as the outcome bridge's correction, which is used.
    """

    name = "nearest-weights"
    source = "Robins, Sued, Lei-Gomez and Rotnitzky (2007) for linear weights; simulations of weak proxies"

    def choose(self, fit: RegimeFit) -> Refit[RegimeFit] | None:
        if fit.balanced < fit.rank:
            return Refit(fit, f"the weights balance {_balanced(fit)}")
        absent = fit.treatment_bridges.unbalanced
        return Refit(fit, f"absent from one arm: {listing(absent)}") if absent else None

    def check(self, answer: Answer[RegimeFit]) -> Finding:
        fit = answer.fit
        share, verdict = fit.weighting.verdict()
        if fit.balanced < fit.rank:
            verdict += f" Usable weights balance only {_balanced(fit)}; the rest is left to the outcome bridge."
        return Finding(Diagnostic("weights", share, math.nan, verdict, fit.balanced < fit.rank))


def _balanced(fit: RegimeFit) -> str:
    if fit.balanced < 0:
        return "the sizes of the arms"
    return f"the covariates and {fit.balanced} of {plural(fit.rank, 'hidden factor')}"


def offered(curves: Safeguard[Any], weighted: bool = True, offers_att: bool = True) -> Rules:
    """`curves` is the safeguard that bends the covariates."""
    models: Rules = HiddenFactors(), Overidentification(), OwnSlopes(), *[NearestWeights()] * weighted, Ladder()
    return curves, *INTERVALS, *models, Overlap(offers_att)
