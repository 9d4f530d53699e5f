"""Proxy-Rank: Rules 1 and 2, which ask that two blocks of the covariance matrix lack rank."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from ...progress import track
from ...safeguards.weak_proxies import STRONG_F
from .candidates import CandidateSets, Pool, Shape
from .moments import SecondMoments
from .pooling import Acceptance, Accepted, ProxyFits, all_relevant, beside, first_set, pool
from .search import TargetEffect
from .stacked_blocks import partial_covariance, rank_statistics


def rule_shapes(confounders: int) -> dict[str, Shape]:
    return {"rule 1": Shape(confounders, confounders, 1), "rule 2": Shape(confounders + 1, confounders + 1)}


def search_rank(
    moments: SecondMoments, pools: Mapping[int, Pool], count: int, how: Acceptance
) -> dict[int, TargetEffect]:
    effects, reason = {}, "No valid proxy: no set of other treatments is relevant and passes Rule 1 or Rule 2."
    for target, columns in track(pools.items(), "Testing sets of proxies", len(pools)):
        shapes = rule_shapes(count).items()
        groups = [accept(moments, target, rule, columns.candidates(shape), count, how) for rule, shape in shapes]
        effects[target] = pool(groups, reason) if how.pooled else first_set(moments, target, groups, count, reason)
    return effects


def accept(
    moments: SecondMoments, target: int, rule: str, sets: CandidateSets, confounders: int, how: Acceptance
) -> Accepted:
    """The sets for which rank Σ[k, A; Q, B] ≤ q and rank Σ[k, Q, A; k, Y, B] ≤ q + 1. Rule 2 has no Q.

    The second is tested as rank Σ[Q, A; Y, B | k] ≤ q, which is the same condition.
    """
    correlation, outcome, n = moments.correlation, moments.size, moments.n
    left, right = beside(target, sets.treatment_proxies), np.hstack([sets.auxiliary, sets.outcome_proxies])
    unlinked, unlinked_df = rank_statistics(correlation, left, right, confounders, n)
    kept = unlinked < special.chdtri(unlinked_df, how.level)
    sets, unlinked = sets[kept], unlinked[kept]

    instruments = np.hstack([sets.auxiliary, sets.treatment_proxies])
    given_target, right = partial_covariance(correlation, target), beside(outcome, sets.outcome_proxies)
    excluded, excluded_df = rank_statistics(given_target, instruments, right, confounders, n - 1)
    kept = excluded < special.chdtri(excluded_df, how.level)
    p_values = special.chdtrc(unlinked_df + excluded_df, (unlinked + excluded)[kept])
    sets, instruments = sets[kept], instruments[kept]

    fits = ProxyFits.of(correlation, target, outcome, instruments, sets.outcome_proxies, confounders)
    found = Accepted(
        rule, sets, p_values, n * fits.strengths, fits.estimates, fits.variances * moments.variance_scale(target)
    )
    if not how.pooled:
        return found
    relevant = all_relevant(moments, instruments, sets.outcome_proxies)
    return found[relevant & (found.strengths > STRONG_F + instruments.shape[1])]
