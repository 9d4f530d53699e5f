"""FindNC: triples of negative controls, found by vanishing tetrads (Kummerfeld, Lim and Shi 2024)."""

from collections.abc import Sequence
from itertools import combinations, permutations

import numpy as np
from scipy import special

from ...numerics.arrays import Array
from ...progress import track
from .candidates import CandidateSets
from .moments import SecondMoments
from .pooling import Accepted, ProxyFits, pool
from .search import TargetEffect
from .stacked_blocks import blocks

ORDERED_PAIRS = list(permutations(range(3), 2))


def search_triples(moments: SecondMoments, targets: Sequence[int], level: float) -> dict[int, TargetEffect]:
    """A triple is accepted if its three tetrads vanish both with the target and with the outcome."""
    triples = np.array(list(combinations(range(moments.size), 3)))
    with_outcome = _smallest_p_values(moments, triples, moments.size)
    triples, with_outcome = triples[with_outcome > level], with_outcome[with_outcome > level]
    findings = {}
    for target in track(targets, "Testing triples", len(targets)):
        apart = (triples != target).all(axis=1)
        p_values = np.minimum(_smallest_p_values(moments, triples[apart], target), with_outcome[apart])
        pairs = triples[apart][p_values > level][:, ORDERED_PAIRS].reshape(-1, 2)
        sets = CandidateSets(pairs[:, :1], pairs[:, 1:], pairs[:, :0])
        fits = ProxyFits.of(moments.correlation, target, moments.size, sets.treatment_proxies, sets.outcome_proxies, 1)
        p_values = np.repeat(p_values[p_values > level], len(ORDERED_PAIRS))
        variances = fits.variances * moments.variance_scale(target)
        found = Accepted("tetrads", sets, p_values, moments.n * fits.strengths, fits.estimates, variances)
        findings[target] = pool([found], "No valid proxy: no triple of other treatments passes.", equally=True)
    return findings


def _smallest_p_values(moments: SecondMoments, triples: Array, fourth: int) -> Array:
    """Wishart's test that det Σ[a, b; c, v] is zero, for the worst of the three rotations of (a, b, c)."""
    n, quartets = moments.n, np.column_stack([triples, np.full(len(triples), fourth)])
    matrices = blocks(moments.correlation, quartets, quartets)
    whole, largest = np.linalg.det(matrices), np.zeros(len(triples))
    for rows, columns in ((0, 1), (2, 3)), ((1, 2), (0, 3)), ((2, 0), (1, 3)):
        margins = _minors(matrices, rows, rows) * _minors(matrices, columns, columns)
        variances = ((n + 1) / (n - 1) * margins - whole) / (n - 2)
        largest = np.maximum(largest, _minors(matrices, rows, columns) ** 2 / variances)
    return special.chdtrc(1, largest)


def _minors(matrices: Array, rows: tuple[int, int], columns: tuple[int, int]) -> Array:
    (a, b), (c, d) = rows, columns
    return matrices[:, a, c] * matrices[:, b, d] - matrices[:, a, d] * matrices[:, b, c]
