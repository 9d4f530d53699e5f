"""Proxy-Rank: Rules 1 and 2, which ask that two blocks of the covariance matrix lack rank."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import special

from ...numerics.arrays import Array
from ...progress import track
from ...safeguards.weak_proxies import STRONG_F
from .candidates import CandidateSets, Pool, Shape
from .moments import SecondMoments
from .pooling import Acceptance, Accepted, ProxyFits, all_relevant, beside, first_set, pool
from .search import TargetEffect
from .stacked_blocks import rank_statistics

# Targets are tested together up to this many sets, since a small stack's time is all overhead.
SETS_AT_ONCE = 5000


def rule_shapes(confounders: int) -> dict[str, Shape]:
    return {"rule 1": Shape(confounders, confounders, 1), "rule 2": Shape(confounders + 1, confounders + 1)}


def search_rank(
    moments: SecondMoments, pools: Mapping[int, Pool], count: int, how: Acceptance
) -> dict[int, TargetEffect]:
    effects, reason = {}, "No valid proxy: no set of other treatments is relevant and passes Rule 1 or Rule 2."
    targets, shapes = list(pools), rule_shapes(count)
    each = sum(shape.count(moments.size - 1) for shape in shapes.values())
    batches = np.array_split(targets, min(len(targets), 1 + len(targets) * each // SETS_AT_ONCE))
    for batch in track(batches, "Testing sets of proxies", len(batches)):
        tried = {rule: [pools[k].candidates(shape) for k in batch] for rule, shape in shapes.items()}
        rules = (_accept(moments, batch, rule, sets, count, how) for rule, sets in tried.items())
        for k, *groups in zip(batch.tolist(), *rules, strict=True):
            effects[k] = pool(groups, reason) if how.pooled else first_set(moments, k, groups, count, reason)
    return effects


def _accept(
    moments: SecondMoments, targets: Array, rule: str, tried: Sequence[CandidateSets], count: int, how: Acceptance
) -> Iterator[Accepted]:
    """Each target's sets for which rank Σ[k, A; Q, B] ≤ q and rank Σ[k, Q, A; k, Y, B] ≤ q + 1. Rule 2 has no Q."""
    correlation, outcome, n = moments.correlation, moments.size, moments.n
    sets = CandidateSets(*map(np.concatenate, zip(*(vars(each).values() for each in tried), strict=True)))
    owners = np.repeat(targets, list(map(len, tried)))[:, None]
    left, right = beside(owners, sets.treatment_proxies), np.hstack([sets.auxiliary, sets.outcome_proxies])
    unlinked, unlinked_df = rank_statistics(correlation, left, right, count, n)
    kept = unlinked < special.chdtri(unlinked_df, how.level)
    sets, owners, unlinked = sets[kept], owners[kept], unlinked[kept]

    instruments = np.hstack([sets.auxiliary, sets.treatment_proxies])
    left, right = beside(owners, instruments), beside(owners, beside(outcome, sets.outcome_proxies))
    excluded, excluded_df = rank_statistics(correlation, left, right, count + 1, n)
    kept = excluded < special.chdtri(excluded_df, how.level)
    if how.pooled:
        kept[kept] = all_relevant(moments, instruments[kept], sets.outcome_proxies[kept])
    for target in targets.tolist():
        own = kept & (owners[:, 0] == target)
        p_values = special.chdtrc(unlinked_df + excluded_df, unlinked[own] + excluded[own])
        fits = ProxyFits.of(correlation, target, outcome, instruments[own], sets.outcome_proxies[own], count)
        variances = fits.variances * moments.variance_scale(target)
        found = Accepted(rule, sets[own], p_values, n * fits.strengths, fits.estimates, variances)
        yield found[found.strengths > STRONG_F + instruments.shape[1]] if how.pooled else found
