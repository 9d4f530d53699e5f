"""Whether neighbouring rows resemble each other in a way that no sorting explains.

The scores of an effect are products of the outcome's residual with the treatment or a proxy. If the
rows are independent, neighbouring sums of such products are uncorrelated. Sorting makes a product's
mean follow the sorted columns, so what they and a slow trend explain is taken out first.
"""

from collections.abc import Mapping

import numpy as np

from ..numerics.arrays import COLLINEAR_SHARE, Array
from .roles import Role, is_outcome
from .rows import Rows
from .summary import RowOrderEvidence

# The first rows are looked at: this many, or fewer if they would hold more numbers than the second.
MOST_ROWS, MOST_CELLS = 2**14, 2**20
# Beside the covariates, this many columns of each role stand for it.
COLUMNS_A_ROLE = 3
# With fewer sums than this, their correlation is not judged.
FEWEST_SUMS = 32
# Values are cut at this many standard deviations, so that a few large products do not hide the rest.
CLIP = 1.5
# Independent rows pass this z in under one table of a thousand, over all lengths of sums.
PLAIN_Z = 3.75
# A smaller correlation of neighbouring sums would widen an interval by under 5%.
PLAIN_CORRELATION = 0.05
# A column that is correlated this much with its next row may have been sorted on.
SLOW_CORRELATION = 0.5
# Such a column may bend at these standard scores, which are about the normal's octiles.
BENDS = (-1.15, -0.67, -0.32, 0, 0.32, 0.67, 1.15)
# Only this many of them are given bends, since few files are sorted on more keys.
MOST_KEYS = 4
# A trend is what this many cosines of the row's position can draw.
TREND_TERMS = 6
# A column that moves one way in over this share of its steps is sorted; in a series it is about a half.
SORTED_SHARE = 0.75


def row_order_evidence(rows: Rows, roles: Mapping[str, Role]) -> RowOrderEvidence | None:
    """The first outcome gives the residual; without one, the first column does."""
    covariates = [keyword for keyword, role in roles.items() if role.covariate]
    others = [keyword for keyword in roles if keyword not in covariates and rows.layout.width(keyword)]
    others.sort(key=lambda keyword: not is_outcome(keyword))
    if rows.sampling.clustered or rows.stored_rows < FEWEST_SUMS or not others:
        return None
    block = rows.head(min(MOST_ROWS, MOST_CELLS // (1 + rows.layout.width(*covariates, *others))))
    if len(block) < FEWEST_SUMS or (rows.absorbed and rows.absorbed.cluster_neighbours(block)):
        return None
    given, columns = block.matrix(*covariates).T, np.vstack([block[role].T[:COLUMNS_A_ROLE] for role in others])
    columns[np.isnan(columns)] = 0
    outcome = columns[0]
    if net := rows.net(*covariates, *others):
        places, matrix = rows.layout.positions(*covariates, *others), net(block).T
        given, columns = matrix[: len(given)], np.vstack([matrix[places[role][:COLUMNS_A_ROLE]] for role in others])
    # A row that is written out several times is one row with a count.
    fresh = np.append(True, np.diff(columns).any(axis=0))
    if not fresh.all():
        fresh[1:] |= np.diff(given).any(axis=0)
        given, columns, outcome = given[:, fresh], columns[:, fresh], outcome[fresh]
    # Most tables pass a first look, which takes out nothing.
    if len(columns) < 2 or not _correlation(_products(columns, given[:1], given[:0])):
        return None
    everything = np.vstack([given, columns[1:]])
    if _is_sorted(outcome, everything):
        return None
    curved, explained = _sorting_terms(given, columns[1:])
    if columns.shape[1] < 2 * (len(curved) + len(explained)):
        return None
    return _correlation(_products(columns, curved, explained))


def _net(values: Array, given: Array) -> Array:
    gram = given @ given.T + COLLINEAR_SHARE * given.shape[1] * np.eye(len(given))
    return np.asarray(values - np.linalg.solve(gram, given @ values.T).T @ given)


def _standard(values: Array) -> Array:
    centred = values - values.mean(axis=1, keepdims=True)
    return np.asarray(centred / np.sqrt(np.vecdot(centred, centred) / values.shape[1] + COLLINEAR_SHARE)[:, None])


def _products(columns: Array, given: Array, explained: Array) -> Array:
    """The outcome's residual times each other column net of `given`. All arrays have one row a column."""
    levers, everything = _net(columns[1:], given), np.vstack([given, explained])
    residual = _net(columns[:1], np.vstack([everything, levers]))
    return _net(_standard(residual).clip(-CLIP, CLIP) * _standard(levers).clip(-CLIP, CLIP), everything)


def _sorting_terms(given: Array, levers: Array) -> tuple[Array, Array]:
    """The covariates with bends in the slow ones; and the other terms through which sorting could move a product."""

    def slow(values: Array) -> Array:
        standard = _standard(values)
        return np.asarray(standard[np.vecdot(standard[:, 1:], standard[:, :-1]) > SLOW_CORRELATION * values.shape[1]])

    def bends(keys: Array) -> list[Array]:
        return [
            np.maximum(key - at, 0)
            for key in [key for key in keys if len(np.unique(key)) > 2][:MOST_KEYS]
            for at in BENDS
        ]

    count, keys = given.shape[1], slow(levers)
    trend = np.cos(np.outer(np.arange(1, 1 + TREND_TERMS), np.pi * (np.arange(count) + 0.5) / count))
    curved = np.vstack([given, *bends(slow(given))])
    # The effect of a treatment may vary with the covariates.
    varying = [key * curved for key in keys[:1]]
    return curved, np.vstack([trend, *bends(keys), *varying])


def _correlation(products: Array) -> RowOrderEvidence | None:
    """The length of sums at which neighbours' correlation is clearest, if it is plain at any."""
    best, length, sums = None, 1, products
    while sums.shape[1] >= FEWEST_SUMS:
        # Their own squares scale these terms, so unequal variances do no harm.
        neighbours = np.einsum("ij,ij->j", sums[:, 1:], sums[:, :-1])
        total = float(neighbours.sum())
        statistic, correlation = (
            total / (each + COLLINEAR_SHARE) for each in (np.linalg.norm(neighbours), np.vdot(sums, sums))
        )
        if statistic > (best.statistic if best else PLAIN_Z) and correlation > PLAIN_CORRELATION:
            best = RowOrderEvidence(length, float(correlation), float(statistic))
        length, sums = 2 * length, sums[:, 1::2] + sums[:, :-1:2]
    return best


def _is_sorted(outcome: Array, others: Array) -> bool:
    """Whether the outcome rises or falls within the runs of the other columns. Its residual then does too."""
    changes = np.diff(others) != 0
    breaks = changes[changes.mean(axis=1) < 1 / 2].any(axis=0)
    for steps in (np.diff(outcome), np.diff(outcome)[~breaks]):
        up, down = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
        if max(up, down) > SORTED_SHARE * (up + down) + np.sqrt(up + down) / 2 or (up + down and not up * down):
            return True
    return False
