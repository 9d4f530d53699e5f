"""The safeguards of bridges for arms and regimes."""

import math
from dataclasses import dataclass

from ....data import listing
from ....results import Diagnostic
from ....results.wording import number, plural
from ....safeguards import Answer, Finding, Refit, Safeguard
from ....safeguards.hidden_factors import HiddenFactors
from ....safeguards.overidentification import Overidentification
from ....safeguards.rules import UNFITTABLE
from ....safeguards.small_samples import FewEvents, FewUnits, SmallSample
from ....safeguards.weak_proxies import WeakProxies
from ..parametric.extremes import ExtremeValues
from .fit import RegimeFit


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
        other = fit.variant(own_slopes=True)
        count = len(other.outcome_bridges.own)
        return Refit(other, f"{count} of the treatment histories can carry them") if count else None

    def check(self, answer: Answer[RegimeFit]) -> Finding | None:
        fit = answer.fit
        if fit.problem.apart:
            return None
        try:
            shared, own = (fit.main_difference(fit.variant(own_slopes=each).estimates) for each in (False, True))
        except UNFITTABLE:
            return None
        if not fit.variant(own_slopes=True).outcome_bridges.own:
            verdict = "The arms are too small, or the proxies too weak in them, to let the effect vary."
            return Finding(Diagnostic.untested("varying_effect", verdict))
        moved = float(abs(own.values - shared.values)[0] / shared.std_errors[0])
        verdict = (
            "Letting the effect vary with the covariates and the confounder moves the estimate by "
            f"{number(round(moved, 1))} standard errors."
        )
        return Finding(Diagnostic("varying_effect", moved, math.nan, verdict))


@dataclass(frozen=True)
class NearestWeights(Safeguard[RegimeFit]):
    """Where exact weights do not exist, or rest on a few rows, they balance less, and a linear term does the rest.

    They give up one hidden factor after another, and any covariate level that an arm lacks. A term linear in
    (X, Z) that restores the balance gives the same estimate as the outcome bridge's correction, which is used.
    """

    name = "nearest-weights"
    source = "Robins, Sued, Lei-Gomez and Rotnitzky (2007) for linear weights; simulations of weak proxies"

    def choose(self, fit: RegimeFit) -> Refit[RegimeFit] | None:
        if fit.balanced < fit.rank:
            return Refit(fit, f"the weights balance {fit.balanced} of {plural(fit.rank, 'hidden factor')}")
        absent = fit.treatment_bridges.unbalanced
        return Refit(fit, f"absent from one arm: {listing(absent)}") if absent else None

    def check(self, answer: Answer[RegimeFit]) -> Finding:
        fit = answer.fit
        share, verdict = fit.weighting.verdict()
        if fit.balanced < fit.rank:
            verdict += (
                f" No usable weights balance {plural(fit.rank, 'hidden factor')}, so these balance the covariates and "
                f"{fit.balanced or 'none'} of them. The rest of the adjustment needs a linear outcome bridge."
            )
        return Finding(Diagnostic("weights", share, math.nan, verdict, fit.weighting.uneven or fit.balanced < fit.rank))


UNWEIGHTED = (
    SmallSample(),
    WeakProxies(),
    FewUnits(),
    FewEvents(),
    Overidentification(),
    HiddenFactors(),
    OwnSlopes(),
    ExtremeValues(),
)
WEIGHTED = (*UNWEIGHTED, NearestWeights())
