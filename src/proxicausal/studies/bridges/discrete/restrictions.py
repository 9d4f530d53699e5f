"""χ² tests of what a confounder with k levels implies for the table, summed over the strata."""

from dataclasses import dataclass

import numpy as np

from ....equations.tables import CountTable
from ....inference.intervals import chi2_tail
from ....inference.rank import ChiSquare
from ....numerics.arrays import Array
from ....numerics.tables import Correspondence, reciprocal
from .strata import Strata

# Moments are scaled to a variance near 1, so less than this is an empty cell or rounding error.
NO_VARIANCE = 1e-10
# A fitted count can be tiny or negative; below this, one stray row would dominate the statistic.
FEWEST_EXPECTED = 0.5
# Exact probabilities are tested as if from this many rows, which no rounding error can reject.
EXACT_ROWS = 1e12
# The effect of clustering is measured on at most this many sums of the moments.
CLUSTER_PROBES = 32
# The search for the best bridge settles within a few steps unless the proxies are very weak.
BRIDGE_STEPS, STEP_TOLERANCE = 25, 1e-9


@dataclass(frozen=True)
class Verdict:
    """A test of all strata at once, and each stratum's part of its statistic and degrees of freedom."""

    test: ChiSquare
    parts: Array
    df: Array

    @classmethod
    def nothing_to_test(cls, strata: Strata) -> "Verdict":
        return cls(ChiSquare(0.0, 0, 1.0), *np.zeros((2, strata.shape[0])))

    @property
    def worst(self) -> int:
        """The stratum that departs the most."""
        return int(np.argmax(self.parts - self.df))


def proxy_rank_test(strata: Strata, levels: int) -> Verdict:
    """The null is that, in each stratum, the table of (A, Z) by W has rank at most `levels`.

    Then each product of a row score and a column score beyond the k-th has mean zero. As in
    Pearson's test, the cells' variances are those of the fitted table: with the observed counts,
    every cell that is empty by chance would count as evidence.
    """
    scores = _stacked(strata)
    products = scores.left[:, :, None, levels:, None] * scores.right[:, None, :, None, levels:]
    forms = np.zeros((*products.shape[:3], 2, products.shape[3] * products.shape[4]))
    forms[..., 0, :] = products.reshape(forms[..., 0, :].shape) * np.sqrt(strata.table.rows.effective_n)
    shares, observed = (
        each.reshape(products.shape[:3]) for each in (strata.table.shares, strata.table.products[..., 0, 0])
    )
    leading = (scores.left[..., :levels] * scores.correlations[:, None, :levels]) @ scores.right[..., :levels].mT
    fitted = shares.sum(axis=2, keepdims=True) * leading * shares.sum(axis=1, keepdims=True)
    # What one row adds to a share: in its own cell if that has any, and else across the stratum.
    typical = observed.sum(axis=(1, 2), keepdims=True) / shares.sum(axis=(1, 2), keepdims=True)
    each = np.where(shares > 0, observed * reciprocal(shares), typical)
    variances = each * np.maximum(fitted, FEWEST_EXPECTED * each)
    return moment_test(strata, forms, variances[..., None, None] * np.diag([1, 0]))


def bridge_test(strata: Strata, levels: int, shared: bool) -> Verdict:
    """The null is E[Y − h(W) | A, Z] = 0 in each stratum, for an h of each arm or one `shared` by all.

    The statistic is min over h of Σ (mean residual of a cell)² / (its variance at that h), with h
    in the leading `levels` directions of W. As the variance moves with h, it allows for the noise
    in P(W | A, Z), and weak proxies can only make the test conservative.
    """
    size, arms, _, w = strata.shape
    groups = size if shared else size * arms
    # (1, y) @ features = (y, the scores of w), scaled to a mean square near 1.
    features = np.zeros((size, w, 2, levels + 1))
    features[:, :, 1, 0] = 1
    features[:, :, 0, 1:] = (
        _stacked(strata).right[..., :levels] * np.sqrt(strata.table.shares.sum(axis=(1, 2, 3)))[:, None, None]
    )
    features = features.repeat(groups // size, axis=0)[:, None]
    moments, products = strata.table.moments, strata.table.products.reshape(groups, -1, w, 2, 2)
    if products.shape[1] <= levels:
        return Verdict.nothing_to_test(strata)
    means = (moments.reshape(groups, -1, w, 1, 2) @ features).sum(axis=(2, 3))
    squares = (features.mT @ products @ features).sum(axis=2)
    # A residual that is zero throughout a cell must not be divided by its own rounding error.
    squares += NO_VARIANCE * products[..., 0, 0].sum(axis=2)[..., None, None] * np.eye(levels + 1)
    bridge = _best_bridge(means, squares)

    shifts = np.einsum("gcij,gj->gci", squares, bridge)
    precision = reciprocal(np.einsum("gci,gi->gc", shifts, bridge))
    gradient = means - shifts * (np.einsum("gci,gi->gc", means, bridge) * precision)[..., None]
    scale = np.sqrt(precision)[..., None]
    instruments = scale * np.linalg.svd(scale * gradient)[0][..., levels:]
    residual = features @ bridge[:, None, None, :, None]
    return moment_test(strata, residual * instruments[:, :, None, None, :])


def _stacked(strata: Strata) -> Correspondence:
    return Correspondence.of(strata.table.shares.reshape(strata.shape[0], -1, strata.shape[3]))


def _best_bridge(means: Array, squares: Array) -> Array:
    """For each group, the unit vector θ that minimises Σ_c (θ' mean_c)² / θ' square_c θ.

    The start is the minimum with one variance for all cells. Each step then solves the
    first-order condition, an eigenproblem, with the variances held at their last values.
    """
    sizes = np.einsum("gcii->gc", squares)
    whiten = np.linalg.inv(
        np.linalg.cholesky(squares.sum(axis=1) + ~sizes.any(axis=1)[:, None, None] * np.eye(means.shape[2]))
    )
    start = np.linalg.eigh(whiten @ (means.mT * reciprocal(sizes)[:, None]) @ means @ whiten.mT)[1][..., :1]
    bridge = (whiten.mT @ start)[..., 0]
    best, lowest = bridge, np.full(len(means), np.inf)
    for _ in range(BRIDGE_STEPS):
        bridge = bridge / np.linalg.norm(bridge, axis=1, keepdims=True)
        precision = reciprocal(np.einsum("gi,gcij,gj->gc", bridge, squares, bridge))
        parts = np.einsum("gci,gi->gc", means, bridge) ** 2 * precision
        statistic = parts.sum(axis=1)
        settled = np.all(np.abs(lowest - statistic) <= STEP_TOLERANCE * statistic)
        best, lowest = np.where((statistic < lowest)[:, None], bridge, best), np.minimum(statistic, lowest)
        if settled:
            break
        condition = (means.mT * precision[:, None]) @ means - np.einsum("gc,gcij->gij", parts * precision, squares)
        bridge = np.linalg.eigh(condition)[1][..., 0]
    return best


def moment_test(strata: Strata, forms: Array, products: Array | None = None) -> Verdict:
    """The test that moments (1, y) @ forms[cell] have mean zero, with their variance taken at that null.

    `forms` has shape (groups, ..., 2, moments), its leading axes running over the table's cells.
    Each group, a stratum or one of its arms, has moments of its own. `products` replaces the table's.
    """
    table, groups = strata.table, len(forms)
    products = table.products if products is None else products
    if not forms.size:
        return Verdict.nothing_to_test(strata)
    forms = forms.reshape(groups, -1, 2, forms.shape[-1])
    flat = forms.reshape(groups, -1, forms.shape[-1])
    variances, directions = np.linalg.eigh(flat.mT @ (products.reshape(groups, -1, 2, 2) @ forms).reshape(flat.shape))
    kept = variances > NO_VARIANCE * np.maximum(variances[:, -1:], 1)
    whitened = flat @ (directions * np.sqrt(reciprocal(variances * kept))[:, None])
    parts = np.square(table.moments.reshape(groups, 1, -1) @ whitened).reshape(strata.shape[0], -1).sum(axis=1)
    if strata.tabulated:
        parts *= EXACT_ROWS / table.rows.n
    df = int(kept.sum())
    if not df:
        return Verdict.nothing_to_test(strata)
    inflation, unevenness = _cluster_effect(table, whitened, kept) if table.rows.summary.n_clusters else (1.0, 1.0)
    statistic = float(parts.sum()) / inflation
    test = ChiSquare(statistic, df, chi2_tail(statistic / unevenness, df / unevenness))
    return Verdict(test, parts / inflation, kept.reshape(len(parts), -1).sum(axis=1))


def _cluster_effect(table: CountTable, whitened: Array, kept: Array) -> tuple[float, float]:
    """Rao and Scott's corrections: the mean of the design effects, and 1 + their squared variation."""
    probes = min(int(kept.sum()), CLUSTER_PROBES)
    probe = (np.cumsum(kept).reshape(kept.shape) - 1) % probes
    summing = kept[..., None] * (probe[..., None] == np.arange(probes)) / np.sqrt(np.bincount(probe[kept]))
    forms = (whitened @ summing).reshape(-1, 2, probes)
    effects = np.linalg.eigvalsh(table.covariance(forms[:, 0], forms[:, 1:]))
    # An effect below 1 is mostly noise, and would undo the floor on the variance of sparse cells.
    mean = max(float(effects.mean()), 1.0)
    return mean, 1 + float(effects.var()) / mean**2
