"""The effect that each accepted set gives, and one answer from all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...numerics.arrays import Array
from ...safeguards.weak_proxies import STRONG_F
from .candidates import CandidateSets
from .moments import SecondMoments
from .search import ProxySet, TargetEffect, mixture
from .stacked_blocks import JITTER, blocks, partial_covariance, right_variates, whiteners

# A result lists at most this many sets for a target. All that were accepted enter its estimate.
SETS_KEPT = 50


@dataclass(frozen=True)
class Acceptance:
    """The level of a rule's tests, and which of the safeguards in `rules` are built into the search."""

    level: float
    pooled: bool
    powerful: bool


@dataclass(frozen=True)
class ProxyFits:
    """Two-stage least squares of the outcome on (target, W), with instruments (target, Z), for many sets.

    With as many instruments as confounders this is det Σ[k, Z; Y, W] / det Σ[k, Z; k, W]. Only the q
    leading canonical combinations of W are used: with surplus outcome proxies that ratio is 0/0.

    Attributes:
        variances: n times the variance of each estimate.
        bridges: The coefficients of W.
        strengths: ρ² / (1 − ρ²), for the q-th canonical correlation of Z and W given the target.
    """

    estimates: Array
    variances: Array
    bridges: Array
    strengths: Array

    @classmethod
    def of(
        cls, covariance: Array, target: int, outcome: int, instruments: Array, proxies: Array, confounders: int
    ) -> "ProxyFits":
        partial = partial_covariance(covariance, target)
        squares, variates = right_variates(partial, instruments, proxies)
        squares, variates = np.maximum(squares[:, :confounders], JITTER), variates[:, :, :confounders]
        inner = blocks(partial, instruments, instruments) + JITTER * np.eye(instruments.shape[1])
        predicted = np.linalg.solve(inner, partial[instruments, outcome, None])
        reduced = (predicted.mT @ blocks(partial, instruments, proxies) @ variates)[:, 0]
        coefficients = reduced / squares
        bridges = (variates @ coefficients[:, :, None])[:, :, 0]
        slopes = covariance[target] / covariance[target, target]
        noise = partial[outcome, outcome] - 2 * np.vecdot(bridges, partial[proxies, outcome])
        noise += np.sum(coefficients**2, axis=1)
        leverage = np.sum((slopes[proxies][:, None, :] @ variates)[:, 0] ** 2 / squares, axis=1)
        estimates = slopes[outcome] - np.vecdot(slopes[proxies], bridges)
        weakest = squares[:, -1]
        return cls(estimates, noise * (1 / covariance[target, target] + leverage), bridges, weakest / (1 - weakest))


@dataclass(frozen=True)
class Accepted:
    """The sets that one rule accepted for one target. The attributes are those of `ProxySet`."""

    rule: str
    sets: CandidateSets
    p_values: Array
    strengths: Array
    estimates: Array
    variances: Array

    def __getitem__(self, chosen: Array) -> "Accepted":
        numbers = self.p_values, self.strengths, self.estimates, self.variances
        return Accepted(self.rule, self.sets[chosen], *(values[chosen] for values in numbers))

    @property
    def merits(self) -> Array:
        """A set weighs more the better it fits, and the more precise it is."""
        return self.p_values / self.variances

    def describe(self, i: int, weight: float) -> ProxySet:
        before, after, auxiliary = (tuple(columns[i].tolist()) for columns in vars(self.sets).values())
        numbers = (float(values[i]) for values in (self.p_values, self.strengths, self.estimates, self.variances))
        return ProxySet(self.rule, before, after, auxiliary, *numbers, weight)  # type: ignore[call-arg]


def pool(groups: Sequence[Accepted], reason: str, equally: bool = False) -> TargetEffect:
    """The mixture of every accepted set's estimate; `reason` says why there is none."""
    merits = np.concatenate([group.merits for group in groups])
    if not len(merits):
        return TargetEffect(reason=reason)
    weights = np.full(len(merits), 1 / len(merits)) if equally else merits / merits.sum()
    estimates, variances = np.hstack([(group.estimates, group.variances) for group in groups])
    starts = np.cumsum([0, *(len(group.sets) for group in groups)])
    heaviest = np.argsort(-merits, kind="stable")[:SETS_KEPT]
    owners = np.searchsorted(starts, heaviest, side="right") - 1
    sets = tuple(groups[g].describe(i - starts[g], float(weights[i])) for g, i in zip(owners, heaviest, strict=True))
    estimate, variance = mixture(estimates, variances, weights)
    return TargetEffect(estimate, variance, sets, len(merits))


def first_set(
    moments: SecondMoments, target: int, groups: Sequence[Accepted], confounders: int, reason: str
) -> TargetEffect:
    """The published estimate: the ratio of determinants on q proxies of each kind, from the first accepted set."""
    first = next((group for group in groups if len(group.sets)), groups[0])
    first = first[np.arange(len(first.sets)) == 0]
    before, after = first.sets.treatment_proxies[:, :confounders], first.sets.outcome_proxies[:, :confounders]
    fits = ProxyFits.of(moments.correlation, target, moments.size, before, after, confounders)
    variances = fits.variances * moments.variance_scale(target)
    return pool([replace(first, estimates=fits.estimates, variances=variances)], reason, equally=True)


def all_relevant(moments: SecondMoments, left: Array, right: Array) -> Array:
    """Whether every column of each side is correlated with the other side. A column of noise passes any other test."""
    relevant = np.ones(len(left), dtype=bool)
    for members, others in ((left, right), (right, left)):
        cross = whiteners(moments.correlation, others) @ blocks(moments.correlation, others, members)
        relevant &= np.all(moments.n * np.sum(cross**2, axis=1) > STRONG_F + others.shape[1], axis=1)
    return relevant


def beside(target: int | Array, *parts: Array) -> Array:
    """`target` (one, or a column of them) as a first column, followed by the parts."""
    return np.hstack([np.full((len(parts[0]), 1), target), *parts])
