"""One kernel bridge with a given number of hidden factors, and what the safeguards may ask of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ....data import Block
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....inference.rank import ChiSquare, RankPolicy
from ....numerics.arrays import COLLINEAR_SHARE, Array
from ....results.estimand import Estimand
from ....safeguards import Answer
from ....safeguards.hidden_factors import HiddenFactors
from ....safeguards.ladder import Remainder
from ....safeguards.overlap import Extrapolation
from ....safeguards.small_samples import LeverageCorrection, may_be_scarce
from ....safeguards.weak_proxies import Strength
from ..factors import Factors
from ..question import BridgeFit
from ..sieve import Sieve
from .analysis import KernelAnalysis
from .arms import FOLDS, cross_fit, doubly_robust_means
from .averaging import average, weighed
from .bridges import Riders, SolvedBridge
from .correlations import ProxyTests
from .curves import FittedMeans, KernelBridge, MovedMeans, PlugInMeans, PopulationMeans, reported
from .design import KernelDesign
from .inputs import KernelInputs

# The outcome bridges whose curves are averaged, by name.
Estimators: TypeAlias = Mapping[str, Callable[[KernelDesign, Riders], SolvedBridge]]


@dataclass(frozen=True)
class Estimated:
    """All that the passes of one fit give. There are `means` for each population."""

    means: Sequence[PopulationMeans]
    bridge: KernelBridge
    details: Mapping[str, Any]
    tests: ProxyTests


@dataclass(frozen=True, eq=False)
class KernelBridgeFit(BridgeFit):
    """The mean of some `estimators`' curves or, with none, the cross-fitted doubly robust means of arms."""

    analysis: KernelAnalysis
    estimators: Estimators
    rank: int
    allows_bias: bool = False
    _by_rank: dict[int, Estimated] = field(default_factory=dict)

    @property
    def estimated(self) -> Estimated:
        if self.rank not in self._by_rank:
            self._by_rank[self.rank] = self._estimate()
        return self._by_rank[self.rank]

    def _estimate(self) -> Estimated:
        analysis, correlations = self.analysis, self.analysis.correlations
        design, probes = (
            analysis.design if self.cross_fitted else analysis.screened,
            correlations.probes(self.rank, self.estimand.pairs[0]),
        )
        design = replace(design, weakest=correlations.weakest(self.rank)[0] ** 2)
        if self.rank_is_given or HiddenFactors.name in design.safeguards:
            design = replace(design, inputs=correlations.leading(design.inputs, self.rank))
        means: Sequence[PopulationMeans]
        details: dict[str, Any]
        if self.cross_fitted:
            fitted = cross_fit(design, self.estimand.populations)
            means, sandwich = doubly_robust_means(design, fitted, self.estimand.populations, probes)
            bridge = KernelBridge([(each.inputs, each.outcome_bridge) for each in fitted.bridges])
            details = {"folds": FOLDS, "landmarks": fitted.bridges[0].w.nystrom.size}
        else:
            populations, (first, *others) = analysis.memberships, self.estimators.values()
            solved = [first(design, Riders(populations, probes)), *(fit(design, Riders(populations)) for fit in others)]
            solved = weighed(design, solved) if len(solved) > 1 else solved
            (means,), sandwich = average(design, [solved], dict(enumerate(populations)), probes)
            bridge = KernelBridge([(design.inputs, each) for each in solved], [each.share for each in solved])
            details = {name: each.describe() for name, each in zip(self.estimators, solved, strict=True)}
        return Estimated(means, bridge, details, probes.tests(sandwich))

    @cached_property
    def estimand(self) -> Estimand:
        return self.analysis.estimand

    def means(self, population: int) -> FittedMeans:
        # Noise that passed for a link would give a confident wrong curve, since the penalty hides its weakness.
        variance = self.estimated.tests.variance if self.linked else 1 / COLLINEAR_SHARE
        return FittedMeans(self.estimated.means[population], self.allows_bias, variance)

    def main(self, answer: Answer["KernelBridgeFit"]) -> Inference:
        means = answer.keeping(lambda fit: fit.means(0))
        return self.estimand.compare(reported(means, self.rows.layout, self.analysis.compared))

    @cached_property
    def comparators(self) -> list[list[PlugInMeans]]:
        return self.analysis.comparators(self.estimated.bridge.members[0][0], self.resolution)

    def _difference(self, means: PopulationMeans) -> Estimates:
        found = means(self.analysis.compared)[0]
        return found.linear(np.diff(np.eye(len(found.values))[list(self.estimand.pairs[0])], axis=0))

    @property
    def compared(self) -> Estimates:
        return self._difference(self.estimated.means[0])

    @property
    def removed(self) -> float:
        return float(self.compared.values[0] - self._difference(self.comparators[0][0]).values[0])

    @property
    def climbed(self) -> list["KernelBridgeFit"]:
        return [self]

    @property
    def bent(self) -> bool:
        """Its penalty leaves a kernel about one bend's reach into a floor."""
        return True

    @cached_property
    def remainder(self) -> Remainder:
        factors = Factors.of(self.rows)
        sieve = Sieve.of(factors, min(self.rank, factors.ranks[-1]))
        return sieve.remainder(sieve.rungs() if sieve.hidden else ()) if sieve else Remainder()

    def moved_on(self, share: float) -> "KernelBridgeFit":
        means = [MovedMeans(*pair, share) for pair in zip(self.estimated.means, self.comparators[0], strict=True)]
        return replace(self, _by_rank={self.rank: replace(self.estimated, means=means)})

    @property
    def cross_fitted(self) -> bool:
        return not self.estimators

    @property
    def inputs(self) -> KernelInputs:
        return self.analysis.design.inputs

    @property
    def covariate_terms(self) -> dict[str, list[str]]:
        """Those that any of its bridges has."""
        described = [inputs.describe() for inputs, _ in self.estimated.bridge.members]
        return {kind: list(dict.fromkeys(name for each in described for name in each[kind])) for kind in described[0]}

    @property
    def resolution(self) -> float:
        return 1.0 if self.cross_fitted else self.analysis.screened.resolution

    @property
    def tuned(self) -> bool:
        return not self.cross_fitted

    def with_smoothing_bias(self) -> "KernelBridgeFit":
        return replace(self, allows_bias=True)

    @property
    def residual_test(self) -> ChiSquare:
        return self.estimated.tests.residual

    @property
    def overidentification(self) -> ChiSquare | None:
        return self.estimated.tests.spare

    @property
    def ranks(self) -> range:
        """Functions of one treatment proxy can move several outcome proxies."""
        return range(1, 1 + self.rows.layout.width("outcome_proxies"))

    def test_beyond(self, rank: int) -> ChiSquare | None:
        return self.analysis.correlations.test_beyond(rank)

    def with_rank(self, rank: int) -> "KernelBridgeFit":
        return replace(self, rank=rank)

    @property
    def linked(self) -> bool:
        return self.estimated.tests.link.p_value <= RankPolicy().possible

    @property
    def strength(self) -> Strength:
        bounds = Strength.of(self.means(0)(self.analysis.compared), self.alpha).bounds
        advice = (
            f"At a fixed treatment, the treatment proxies must reflect {self.rank} hidden factors. Either the "
            "treatment all but fixes one, or no treatment proxy reflects it, or the treatment affects an outcome proxy."
        )
        return Strength(
            1 / self.estimated.tests.variance,
            bounds,
            self.estimated.tests.link,
            "" if bounds or self.rank == 1 else advice,
        )

    @cached_property
    def extrapolation(self) -> Extrapolation:
        estimand = self.estimand
        if self.analysis.doses and estimand.kind == "att":
            return Extrapolation()
        return self.analysis.correlations.linear.extrapolation(estimand)

    @cached_property
    def leverage(self) -> LeverageCorrection | None:
        """That of the arms' plain means, which no weighting improves on."""
        if not may_be_scarce(self.rows):
            return None
        if not self.inputs.arms:
            return LeverageCorrection.of_arms(self.rows, None)
        shares = self.rows.mean(_arms)
        return LeverageCorrection.of(self.rows, _arms, np.diag(1 / shares), np.eye(len(shares)))

    @property
    def main_positions(self) -> Array:
        return np.array(self.estimand.pairs[0] if self.inputs.arms else [0])


def _arms(block: Block) -> Array:
    return (block.values("treatment")[:, None] == np.arange(len(block.layout.variable("treatment").levels))) * 1.0
