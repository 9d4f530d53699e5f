"""The safeguards that only kernel bridges have. Most are built into the fit, which asks whether they are on."""

from dataclasses import dataclass
from typing import Protocol

from ....inference.rank import ChiSquare
from ....results import Diagnostic
from ....results.wording import in_words, number, p_equals
from ....safeguards import Answer, Finding, Fit, Refit, Safeguard, Unbounded
from ....safeguards.overidentification import MISFIT_LEVEL
from .inputs import KernelInputs


class IsKernelFit(Fit, Protocol):
    @property
    def inputs(self) -> KernelInputs: ...

    @property
    def covariate_terms(self) -> dict[str, list[str]]: ...

    @property
    def resolution(self) -> float: ...

    @property
    def cross_fitted(self) -> bool: ...

    @property
    def residual_test(self) -> ChiSquare: ...


@dataclass(frozen=True)
class EvenScales(Safeguard[IsKernelFit]):
    """Even out a skewed dose or proxy by a shifted logarithm, and pull in wild proxies, so one length scale fits."""

    name = "even-scales"
    source = "simulations with a lognormal dose, and with one wild cell"

    def choose(self, fit: IsKernelFit) -> Refit[IsKernelFit] | None:
        changed = fit.inputs.evened_columns()
        return Refit(fit, f"a long tail in {in_words(changed)}") if changed else None


@dataclass(frozen=True)
class ScreenedCovariates(Safeguard[IsKernelFit]):
    """Take the covariates out of the kernels, which many would drown, and give them the terms that tests call for."""

    name = "covariate-terms"
    source = "Belloni, Chernozhukov and Hansen (2014)"

    def choose(self, fit: IsKernelFit) -> Refit[IsKernelFit] | None:
        chosen = sum(map(len, fit.covariate_terms.values()))
        return Refit(fit, f"lines, and {chosen} further terms") if fit.inputs.layout.width("covariates") else None


@dataclass(frozen=True)
class LinearProxies(Safeguard[IsKernelFit]):
    """Leave a constant and a line in the outcome proxies unpenalised, since shrinking them leaves confounding in."""

    name = "linear-terms"
    source = "simulations with strong linear confounding"

    def choose(self, fit: IsKernelFit) -> Refit[IsKernelFit]:
        return Refit(fit, "not penalised")


@dataclass(frozen=True)
class DoseResolution(Safeguard[IsKernelFit]):
    """Shorten the dose's length scales where the outcome clearly has finer detail than they can follow."""

    name = "dose-resolution"
    source = "simulations with a fast wave in the dose"

    def choose(self, fit: IsKernelFit) -> Refit[IsKernelFit] | None:
        return Refit(fit, f"length scales times {fit.resolution:g}") if fit.resolution < 1 else None


@dataclass(frozen=True)
class WhitenedMoments(Safeguard[IsKernelFit]):
    """Weight each of PMMR's moments by its precision, so that the few smoothest do not decide the fit."""

    name = "whitened-moments"
    source = "Dikkala, Lewis, Mackey and Syrgkanis (2020)"

    def choose(self, fit: IsKernelFit) -> Refit[IsKernelFit] | None:
        return None if fit.cross_fitted else Refit(fit, "each weighted by its precision")


@dataclass(frozen=True)
class Undersmoothing(Safeguard[IsKernelFit]):
    """Penalise less than prediction would: an average needs little smoothing, and a faint curve can bias it."""

    name = "undersmoothing"
    source = "Newey, Hsieh and Robins (2004); the amounts are from simulations of curved confounding"

    def choose(self, fit: IsKernelFit) -> Refit[IsKernelFit]:
        return Refit(fit, "of the treatment bridge" if fit.cross_fitted else "of PMMR")


@dataclass(frozen=True)
class BridgeResidual(Safeguard[IsKernelFit]):
    """Bound nothing where the treatment proxies predict the residual of every bridge that the sets hold."""

    name = "bridge-residual"
    source = "Hansen (1982)"

    def check(self, answer: Answer[IsKernelFit]) -> Finding:
        test, alpha = answer.fit.residual_test, answer.fit.alpha
        trigger = f"{number(test.statistic)} on {test.df} df, {p_equals(test.p_value)}"
        predict = (
            "predict" if test.p_value < MISFIT_LEVEL else "may predict" if test.p_value < alpha else "do not predict"
        )
        verdict = f"The treatment proxies {predict} what the bridge leaves of the outcome ({trigger})."
        passes = any(fit.residual_test.p_value >= MISFIT_LEVEL for fit in (answer.fit, *answer.rivals))
        if passes and test.p_value < MISFIT_LEVEL:
            verdict += " One more hidden factor would account for that, so do not assume that there is none."
        diagnostic = Diagnostic("bridge_residual", test.statistic, test.p_value, verdict, test.p_value < alpha)
        if passes:
            return Finding(diagnostic)
        remedy = "One of them is invalid, or no such bridge exists, so the effect cannot be bounded."
        return Finding(diagnostic, Unbounded(), trigger, remedy)
