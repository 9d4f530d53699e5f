"""Proxy-GIN: Rule 3, which asks that two residuals be independent of the variables that define them.

GIN(R, T) holds if the combination of T that is uncorrelated with R is also independent of R. It is
tested from both sides: the residual against bent features of R, as a rank test on one shared
covariance matrix, and then the bent residual against the same features, for the best survivors.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from ...numerics.arrays import Array
from ...progress import track
from ...safeguards.weak_proxies import STRONG_F
from .candidates import CandidateSets, Pool, Shape
from .independence import Probe, covariance_of, paired_features, residual_dependence
from .moments import SecondMoments
from .pooling import Acceptance, Accepted, ProxyFits, all_relevant, beside, first_set, pool
from .search import TargetEffect
from .stacked_blocks import partial_covariance, rank_statistics, right_variates, whiteners
from .structure.linked_factors import CLEAR_ERRORS

# So many of a target's sets go on to the second test, whose cost grows with the rows.
SURVIVORS = 16


@dataclass(frozen=True)
class BentFeatures:
    """Each variable x, then each t(x), each t(x)², and t(xᵢ) t(xⱼ) for the pairs that a search needs.

    Attributes:
        products: The position of each pair's product.
    """

    read: partial[Array]
    means: Array
    covariance: Array
    products: Array

    @classmethod
    def of(cls, moments: SecondMoments, pools: Mapping[int, Pool]) -> "BentFeatures":
        size = moments.size + 1
        needed = np.zeros((size, size), dtype=bool)
        for target, columns in pools.items():
            needed[target, columns.treatment_side] = needed[columns.treatment_side, target] = True
        first, second = np.nonzero(np.triu(needed))
        products = np.zeros((size, size), dtype=np.intp)
        products[first, second] = products[second, first] = 3 * size + np.arange(len(first))
        read = partial(paired_features, moments.variables, first, second)
        return cls(read, *covariance_of(moments.rows, read, 3 * size + len(first)), products)

    def own(self, variables: Array) -> Array:
        """The positions of some variables, and of their two bent features."""
        return np.hstack([variables + step * len(self.products) for step in range(3)])

    def instruments(self, target: int, proxies: Array) -> Array:
        """Every feature of the target and its treatment proxies, but for the target itself."""
        return np.hstack([self.own(beside(target, proxies))[:, 1:], self.products[target, proxies]])


@dataclass(frozen=True)
class _Survivors:
    """A target's sets after the rank tests, with each condition's residuals and each set's partner features."""

    accepted: Accepted
    statistics: Array
    df: int
    conditions: list[tuple[Probe, Array]]


def search_gin(
    moments: SecondMoments, pools: Mapping[int, Pool], count: int, how: Acceptance
) -> dict[int, TargetEffect]:
    """If `how.powerful`, a set counts only where the tests have power: see `_back_door_possible` and `_guarded`."""
    features, shape = BentFeatures.of(moments, pools), Shape(count, count)
    survivors = {
        target: _screen(moments, features, target, columns.candidates(shape), how)
        for target, columns in track(pools.items(), "Testing sets of proxies", len(pools))
    }
    probes = [probe for each in survivors.values() for probe, _ in each.conditions]
    crosses = iter(residual_dependence(moments.rows, features.read, features.means, probes))
    doubt = ", with enough power to trust that and no sign of a back door" if how.powerful else ""
    effects, reason = {}, f"No valid proxy: no set of other treatments is relevant and passes Rule 3{doubt}."
    for target, each in survivors.items():
        statistics, df, passed = each.statistics, each.df, np.ones(len(each.statistics), dtype=bool)
        for probe, partners in each.conditions:
            cross = np.take_along_axis(next(crosses), np.searchsorted(probe.partners, partners)[:, None], axis=2)
            reverse = moments.n * np.sum((cross @ whiteners(features.covariance, partners).mT) ** 2, axis=(1, 2))
            passed &= reverse < special.chdtri(cross[0].size, how.level)
            statistics, df = statistics + reverse, df + cross[0].size
        if how.powerful and each.conditions:
            passed &= ~_back_door_possible(moments, [probe for probe, _ in each.conditions])
        accepted = replace(each.accepted, p_values=special.chdtrc(df, statistics))[passed]
        if how.powerful:
            tried = shape.count(len(pools[target].treatment_side))
            accepted = _guarded(moments, features, target, accepted, tried)
        groups = [accepted]
        effects[target] = pool(groups, reason) if how.pooled else first_set(moments, target, groups, count, reason)
    return effects


def _screen(
    moments: SecondMoments, features: BentFeatures, target: int, sets: CandidateSets, how: Acceptance
) -> _Survivors:
    """Test GIN(B, (k, A)) and GIN((k, A), (k, Y, B)) as ranks, and keep the best of the relevant sets."""
    covariance, outcome, n, confounders = features.covariance, moments.size, moments.n, sets.outcome_proxies.shape[1]
    if how.pooled:
        sets = sets[all_relevant(moments, sets.treatment_proxies, sets.outcome_proxies)]
    left, right = features.own(sets.outcome_proxies), beside(target, sets.treatment_proxies)
    unlinked, unlinked_df = rank_statistics(covariance, left, right, confounders, n)
    kept = unlinked < special.chdtri(unlinked_df, how.level)
    sets, unlinked = sets[kept], unlinked[kept]

    # Only the features in use are copied and partialled, which matters with many treatments.
    instruments = features.instruments(target, sets.treatment_proxies)
    used = np.union1d(np.arange(outcome + 1), instruments)
    local, instruments = covariance[np.ix_(used, used)], np.searchsorted(used, instruments)
    right = beside(outcome, sets.outcome_proxies)
    excluded, excluded_df = rank_statistics(partial_covariance(local, target), instruments, right, confounders, n - 1)
    fits = ProxyFits.of(local, target, outcome, instruments, sets.outcome_proxies, confounders)
    statistics, df = unlinked + excluded, unlinked_df + excluded_df
    variances = fits.variances * moments.variance_scale(target)
    found = Accepted("rule 3", sets, special.chdtrc(df, statistics), n * fits.strengths, fits.estimates, variances)
    best = np.flatnonzero(excluded < special.chdtri(excluded_df, how.level))
    if how.pooled:
        best = best[found.strengths[best] > STRONG_F + instruments.shape[1]]
        best = best[np.argsort(-found.merits[best], kind="stable")[:SURVIVORS]]
    conditions = _conditions(features, target, found[best], fits.bridges[best]) if len(best) else []
    return _Survivors(found[best], statistics[best], df, conditions)


def _conditions(features: BentFeatures, target: int, found: Accepted, bridges: Array) -> list[tuple[Probe, Array]]:
    sets, outcome = found.sets, len(features.products) - 1
    before, after = beside(target, sets.treatment_proxies), features.own(sets.outcome_proxies)
    _, variates = right_variates(features.covariance, after, before)
    outcome_side = beside(outcome, beside(target, sets.outcome_proxies))
    residuals = np.column_stack([-np.ones(len(sets)), found.estimates, bridges])
    return [
        _probe(features, outcome_side, residuals, beside(target, features.instruments(target, sets.treatment_proxies))),
        _probe(features, before, variates[:, :, -1], after),
    ]


def _probe(features: BentFeatures, variables: Array, coefficients: Array, partners: Array) -> tuple[Probe, Array]:
    inputs = np.unique(variables)
    forms = np.zeros((len(variables), len(inputs)))
    np.put_along_axis(forms, np.searchsorted(inputs, variables), coefficients, axis=1)
    forms /= np.sqrt(np.vecdot(forms @ features.covariance[np.ix_(inputs, inputs)], forms))[:, None]
    return Probe(inputs, forms, np.unique(partners)), partners


def _back_door_possible(moments: SecondMoments, probes: Sequence[Probe]) -> Array:
    """Whether some treatment is correlated with both of a set's residuals, the outcome's and the target's.

    It is then a back door or a mediator. Rule 3 tells which only in the limit, and often misses a back door.
    """
    first, second = (np.abs(probe.forms @ moments.correlation[probe.inputs, :-1]) for probe in probes)
    return np.any(np.minimum(first, second) * math.sqrt(moments.n) > CLEAR_ERRORS, axis=1)


def _guarded(moments: SecondMoments, features: BentFeatures, target: int, found: Accepted, tried: int) -> Accepted:
    """Fit each set again with its treatment proxies free to act on the outcome, and report that fit.

    The bent features alone then identify the effect. Where they are too weak for that, they are too weak
    to expose a proxy that does act on the outcome, and passing the test has shown nothing. The more sets
    were `tried`, the more nearly valid ones there are to expose, so the bar rises with their number.
    """
    sets, confounders = found.sets, found.sets.outcome_proxies.shape[1]
    instruments = features.instruments(target, sets.treatment_proxies)
    regressors = np.hstack([sets.treatment_proxies, sets.outcome_proxies])
    free = ProxyFits.of(features.covariance, target, moments.size, instruments, regressors, 2 * confounders)
    variances = np.maximum(free.variances * moments.variance_scale(target), found.variances)
    widened = replace(found, variances=variances + (free.estimates - found.estimates) ** 2)
    return widened[moments.n * free.strengths > STRONG_F * math.sqrt(tried) + instruments.shape[1]]
