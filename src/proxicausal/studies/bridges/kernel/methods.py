"""The three kernel methods."""

import numbers
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

from ....data import Rows
from ....errors import DataError
from ....results import Result
from ....safeguards import SafeguardNames, Safeguards
from ....safeguards.hidden_factors import HiddenFactors
from ....safeguards.ladder import Unsettled
from ....safeguards.overlap import Overlap
from ....safeguards.small_samples import INTERVALS
from ....safeguards.smoothing_bias import SmoothingBias
from ...calls import require_whole
from ..question import BridgeMethod, Question
from .analysis import MAX_COLUMNS, KernelAnalysis
from .fit import Estimators, KernelBridgeFit
from .kpv import fit_kpv
from .pmmr import fit_pmmr
from .result import kernel_result
from .safeguards import (
    BridgeResidual,
    DoseResolution,
    EvenScales,
    LinearProxies,
    ScreenedCovariates,
    Undersmoothing,
    WhitenedMoments,
)

# The first are built into the fit. Of the others, only the count of factors changes the estimate.
DEPARTURES = (EvenScales(), ScreenedCovariates(), LinearProxies(), DoseResolution())
CHECKS = (SmoothingBias(), *INTERVALS, HiddenFactors(), BridgeResidual(), Unsettled(), Overlap())

# Fewer landmarks cannot follow a curve; with more, one eigendecomposition takes several seconds.
LANDMARK_RANGE = (10, 2000)
# Beyond these factors a kernel is in effect a constant, or an indicator of one row.
LENGTH_SCALE_RANGE = (0.05, 20.0)
# Smaller penalties are lost in the rounding of the sums, and larger ones change nothing further.
PENALTY_RANGE = (1e-12, 1e6)


@dataclass(frozen=True)
class KernelMethod(BridgeMethod):
    """The settings that all kernel bridges have.

    Attributes:
        landmarks: The most landmarks for each kernel. By default it grows with the rows and the
            kernel's columns, from 100 to 360; fewer are used where they reproduce the kernel.
        length_scale: A factor on the length scales of the dose and the proxies; below 1 is wigglier.
        linear_dose: Add an unpenalised straight line in the dose. The curve then keeps its trend
            beyond the data, instead of levelling off.
        as_published: Leave out the safeguards that change the estimate; `published()` sets it.
    """

    title: ClassVar[str]
    most_proxies = MAX_COLUMNS["outcome_proxies"]
    honours = ("estimand", "by", "contrast", "scale", "n_confounders")

    landmarks: int | None = None
    length_scale: float = 1.0
    linear_dose: bool = False
    as_published: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.landmarks is not None:
            require_whole("landmarks", self.landmarks, *LANDMARK_RANGE)
        _require_number("length_scale", self.length_scale, LENGTH_SCALE_RANGE)
        _require_switch("linear_dose", self.linear_dose)
        _require_switch("as_published", self.as_published)

    def published(self) -> Self:
        """These settings for the paper's estimator. Its sets keep the safeguards that leave the estimate alone."""
        return replace(self, as_published=True)

    def guards(self, wanted: SafeguardNames) -> Safeguards:
        guards = super().guards(wanted)
        kept = [each.name for each in CHECKS if not isinstance(each, HiddenFactors)]
        return replace(guards, on=tuple(name for name in guards.on if name in kept or not self.as_published))

    def estimators(self, has_arms: bool) -> Estimators:
        raise NotImplementedError

    def fit(self, rows: Rows, question: Question) -> Result:
        treatment, proxies = rows.layout.variable("treatment"), rows.layout.width("outcome_proxies")
        if self.linear_dose and treatment.levels:
            raise DataError(f"linear_dose needs a continuous treatment, but {treatment.name!r} has arms.")
        if (rank := question.n_confounders or proxies) > proxies:
            raise DataError(
                f"n_confounders is {rank}, but that needs as many outcome proxies, and there are {proxies}."
            )
        guards = self.guards(question.safeguards)
        analysis = KernelAnalysis.of(rows, question, self, guards.on)
        stated = KernelBridgeFit(self, rows, question, analysis, self.estimators(bool(treatment.levels)), rank)
        return kernel_result(guards.apply(stated), self.title)


@dataclass(frozen=True)
class Kernel(KernelMethod):
    """The recommended kernel bridge.

    For a dose it is a weighted mean of `PMMR` and `KPV`, whose errors differ enough to cancel in part. For
    treatment arms it is the cross-fitted doubly robust mean of hₐ + 1{A = a} qₐ (Y − hₐ), with
    kernel estimates of the outcome bridge h and the treatment bridge q.
    """

    name = "kernel"
    title = "Kernel bridge"
    safeguards = (*DEPARTURES, WhitenedMoments(), Undersmoothing(), *CHECKS)

    def estimators(self, has_arms: bool) -> Estimators:
        return {} if has_arms else {"pmmr": fit_pmmr, "kpv": fit_kpv}


@dataclass(frozen=True)
class PMMR(KernelMethod):
    """Proximal maximum moment restriction (Mastouri et al. 2021).

    With r = Y − h(A, W, X) and K the kernel matrix of (A, Z, X), the bridge minimises
    r' K (K + I)⁻¹ r / n + λ ‖h‖², or without whitening r' K r / n² + λ ‖h‖².

    Attributes:
        whitened: Weight each moment by its precision. False turns the safeguard `whitened-moments` off.
        penalty: λ, for the standardised outcome. By default the marginal likelihood sets it.
    """

    name = "pmmr"
    title = "Proximal maximum moment restriction"
    safeguards = (*DEPARTURES, WhitenedMoments(), Undersmoothing(), *CHECKS)

    whitened: bool = True
    penalty: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_switch("whitened", self.whitened)
        _require_penalty("penalty", self.penalty)

    def guards(self, wanted: SafeguardNames) -> Safeguards:
        guards = super().guards(wanted)
        return replace(guards, on=tuple(name for name in guards.on if self.whitened or name != WhitenedMoments.name))

    def estimators(self, has_arms: bool) -> Estimators:
        return {self.name: partial(fit_pmmr, penalty=self.penalty)}


@dataclass(frozen=True)
class KPV(KernelMethod):
    """Kernel proxy variables (Mastouri et al. 2021).

    One ridge regression predicts the kernel features of W from (A, Z, X). A second regresses Y on
    those predictions times the features of A, and its coefficients are the bridge's.

    Attributes:
        first_penalty: The first stage's; by default, generalised cross-validation sets it, and may
            shorten that stage's length scales.
        penalty: The second stage's; by default, the marginal likelihood sets it.
        bias_allowance: A factor on the second stage's squared smoothing bias, for the first stage's, which
            is not counted. `Kernel` needs none, since it sees how far its two curves lie apart.
    """

    name = "kpv"
    title = "Kernel proxy variables"
    safeguards = (*DEPARTURES, *CHECKS)

    first_penalty: float | None = None
    penalty: float | None = None
    bias_allowance: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_penalty("first_penalty", self.first_penalty)
        _require_number("bias_allowance", self.bias_allowance, (0, 100))
        _require_penalty("penalty", self.penalty)

    def estimators(self, has_arms: bool) -> Estimators:
        fit = partial(
            fit_kpv, first_penalty=self.first_penalty, penalty=self.penalty, bias_allowance=self.bias_allowance
        )
        return {self.name: fit}


def _require_number(setting: str, value: object, limits: tuple[float, float]) -> None:
    low, high = limits
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        raise DataError(f"{setting} is {value!r}; it must be a number from {low:g} to {high:g}.")


def _require_penalty(setting: str, value: object) -> None:
    if value is not None:
        _require_number(setting, value, PENALTY_RANGE)


def _require_switch(setting: str, value: object) -> None:
    if not isinstance(value, bool):
        raise DataError(f"{setting} is {value!r}; it must be True or False.")
