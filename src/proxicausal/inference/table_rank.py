"""The rank test for tables of shares, and the χ² test of moments by group that it rests on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import special

from ..data import Rows
from ..numerics.arrays import Array
from ..numerics.tables import Correspondence, reciprocal
from .intervals import chi2_tail
from .rank import ChiSquare

# Moments are scaled to a variance near 1, so less than this is an empty cell or rounding error.
NO_VARIANCE = 1e-10
# A fitted count can be tiny or negative; below this, one stray row would dominate the statistic.
FEWEST_EXPECTED = 0.5
# Design effects are measured on at most this many sums of the moments.
DESIGN_PROBES = 32
# Weights that only add noise seem to remove a level this rarely.
REMOVED_LEVEL = 0.001

# From the slopes of p statistics in some sums, of shape (groups, sums, p), their true p × p covariance.
CovarianceOf: TypeAlias = Callable[[Array], Array]


@dataclass(frozen=True)
class GroupedChiSquare(ChiSquare):
    """A test of all groups at once, with each group's part of the statistic and of the degrees of freedom."""

    parts: Array
    dfs: Array

    @property
    def worst(self) -> int:
        """The group that departs the most."""
        return int(np.argmax(self.parts - self.dfs))

    def pooled(self, groups: int) -> "GroupedChiSquare":
        """The same test, with neighbouring groups joined into this many."""
        parts, dfs = (each.reshape(groups, -1).sum(axis=1) for each in (self.parts, self.dfs))
        return GroupedChiSquare(self.statistic, self.df, self.p_value, parts, dfs)


def table_rank_test(
    tables: Array, variances: Array, rank: int, covariance_of: CovarianceOf | None = None
) -> GroupedChiSquare | None:
    """The test that each of some tables, of shape (groups, r, c), has at most this rank; `None` if none can have more.

    It is Kleibergen and Paap's test: each product of a row score and a column score beyond the
    k-th has mean zero. As in Pearson's test, the cells' variances are those of the fitted table:
    with the observed counts, every cell that is empty by chance would count as evidence.

    `variances` is Σ w² / n² over each cell's rows, for shares Σ w / n. Give `covariance_of` where the
    cells are not sums of independent rows; its sums are each table's flattened cells.
    """
    if rank >= min(tables.shape[1:]):
        return None
    scores, masses = Correspondence.of(tables), tables.sum(axis=(1, 2), keepdims=True)
    leading = (scores.left[..., :rank] * scores.correlations[:, None, :rank]) @ scores.right[..., :rank].mT
    fitted = tables.sum(axis=2, keepdims=True) * leading * tables.sum(axis=1, keepdims=True)
    # What one row adds to a share: in its own cell if that has any, and else across the table.
    typical = variances.sum(axis=(1, 2), keepdims=True) * reciprocal(masses)
    each = np.where(tables > 0, variances * reciprocal(tables), typical)
    at_null = (each * np.maximum(fitted, FEWEST_EXPECTED * each)).reshape(len(tables), -1, 1)
    products = scores.left[:, :, None, rank:, None] * scores.right[:, None, :, None, rank:]
    forms = products.reshape(len(tables), at_null.shape[1], -1) * np.sqrt(masses * reciprocal(typical))
    return moment_test(tables.reshape(len(tables), -1), forms, forms.mT @ (at_null * forms), covariance_of)


def moment_test(
    sums: Array, forms: Array, covariances: Array, covariance_of: CovarianceOf | None = None
) -> GroupedChiSquare | None:
    """The test that each group's moments, sums[g] @ forms[g], have mean zero; `None` if none of them varies.

    `covariances` are the moments', were the rows independent. With `covariance_of`, the statistic
    takes Rao and Scott's (1981) corrections for the mean of the design effects and for their spread.
    """
    if not forms.size:
        return None
    variances, directions = np.linalg.eigh(covariances)
    kept = variances > NO_VARIANCE * np.maximum(variances[:, -1:], 1)
    if not kept.any():
        return None
    whitened = forms @ (directions * np.sqrt(reciprocal(variances * kept))[:, None])
    effects = np.ones(1) if covariance_of is None else np.linalg.eigvalsh(covariance_of(whitened @ _probes(kept)))
    # An effect below 1 is mostly noise, and would undo the floor on the variance of sparse cells.
    mean = max(float(effects.mean()), 1.0)
    parts, unevenness = np.square(sums[:, None] @ whitened).sum(axis=(1, 2)) / mean, 1 + float(effects.var()) / mean**2
    statistic, df = float(parts.sum()), int(kept.sum())
    return GroupedChiSquare(statistic, df, chi2_tail(statistic / unevenness, df / unevenness), parts, kept.sum(axis=1))


def combined(tests: Sequence[GroupedChiSquare | None]) -> GroupedChiSquare | None:
    """Independent tests of the same groups as one, with Fisher's p-value."""
    made = [test for test in tests if test]
    if not made:
        return None
    fisher = -2 * np.log(np.maximum([test.p_value for test in made], np.finfo(float).tiny)).sum()
    parts, dfs = np.sum([(test.parts, test.dfs) for test in made], axis=0)
    return GroupedChiSquare(float(parts.sum()), int(dfs.sum()), chi2_tail(fisher, 2 * len(made)), parts, dfs)


def with_full_power(test_on: Callable[[Rows], GroupedChiSquare | None], rows: Rows) -> GroupedChiSquare | None:
    """Weights and few clusters cost a test its power, and a level that is missed is taken as absent.

    So the rows are also tested without weights, and one by one unless they clearly depend on each other.
    That evidence counts if it is stronger, unless the weights removed what it saw, as those of a case-control study do.
    """
    own, unweighted = test_on(rows), rows.unweighted()
    plain = own if own is None or unweighted is rows else test_on(unweighted)
    if own is None or plain is None:
        return own
    if unweighted is not rows:
        expected = max(plain.statistic - plain.df, 0) * rows.effective_n / rows.n
        if special.chndtr(own.statistic, own.df, expected) < REMOVED_LEVEL:
            return own
    independent = test_on(unweighted.unclustered()) if rows.sampling.clustered else None
    if independent and independent.statistic <= rows.sampling.design_effect_by_chance * plain.statistic:
        plain = independent
    return min(own, plain, key=lambda test: test.p_value)


def _probes(kept: Array) -> Array:
    """Sums of the kept moments, each of unit variance were the rows independent."""
    count = min(int(kept.sum()), DESIGN_PROBES)
    probe = (np.cumsum(kept).reshape(kept.shape) - 1) % count
    return np.asarray(kept[..., None] * (probe[..., None] == np.arange(count)) / np.sqrt(np.bincount(probe[kept])))
