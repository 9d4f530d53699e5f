"""Proxy-Rank: Rules 1 and 2, which ask that two blocks of the covariance matrix lack rank."""

import numpy as np
from scipy import special

from .candidates import Candidates, Pool, Shape
from .findings import Finding
from .moments import Moments
from .pooling import Accepted, ProxyFits, all_relevant, beside, pool
from .stacked_blocks import partial_covariance, rank_statistics
from .structure.evidence import STRONG


def rule_shapes(confounders: int) -> dict[str, Shape]:
    return {"rule 1": Shape(confounders, confounders, 1), "rule 2": Shape(confounders + 1, confounders + 1)}


def search_rank(moments: Moments, target: int, columns: Pool, confounders: int, level: float) -> Finding:
    groups = [
        accept(moments, target, rule, columns.candidates(shape), confounders, level)
        for rule, shape in rule_shapes(confounders).items()
    ]
    return pool(groups, "No valid proxy: no set of other treatments is relevant and passes Rule 1 or Rule 2.")


def accept(moments: Moments, target: int, rule: str, sets: Candidates, confounders: int, level: float) -> Accepted:
    """The sets for which rank Σ[k, A; Q, B] ≤ q and rank Σ[k, Q, A; k, Y, B] ≤ q + 1. Rule 2 has no Q.

    The second is tested as rank Σ[Q, A; Y, B | k] ≤ q, which is the same condition.
    """
    correlation, outcome, n = moments.correlation, moments.size, moments.n
    left, right = beside(target, sets.treatment_proxies), np.hstack([sets.auxiliary, sets.outcome_proxies])
    unlinked, unlinked_df = rank_statistics(correlation, left, right, confounders, n)
    kept = unlinked < special.chdtri(unlinked_df, level)
    sets, unlinked = sets[kept], unlinked[kept]

    instruments = np.hstack([sets.auxiliary, sets.treatment_proxies])
    given_target, right = partial_covariance(correlation, target), beside(outcome, sets.outcome_proxies)
    excluded, excluded_df = rank_statistics(given_target, instruments, right, confounders, n - 1)
    kept = excluded < special.chdtri(excluded_df, level)
    p_values = special.chdtrc(unlinked_df + excluded_df, (unlinked + excluded)[kept])
    sets, instruments = sets[kept], instruments[kept]

    fits = ProxyFits.of(correlation, target, outcome, instruments, sets.outcome_proxies, confounders)
    found = Accepted(
        rule, sets, p_values, n * fits.strengths, fits.estimates, fits.variances * moments.variance_scale(target)
    )
    relevant = all_relevant(moments, instruments, sets.outcome_proxies)
    return found[relevant & (found.strengths > STRONG + instruments.shape[1])]
