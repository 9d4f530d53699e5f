"""Whether neighbouring rows resemble each other in a way that no sorting explains.

The scores of an effect are products of the outcome's residual with the treatment or a proxy. If the
rows are independent, neighbouring sums of such products are uncorrelated. Sorting makes a product's
mean follow the sorted columns, so what they and a slow trend explain is taken out first.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..numerics.arrays import COLLINEAR_SHARE, Array
from .block import Block
from .designs import depending, row_series
from .roles import Role, is_outcome
from .rows import Rows
from .summary import RowOrderEvidence

# The first rows are looked at: this many, or fewer if they would hold more numbers than the second.
MOST_ROWS, MOST_CELLS = 2**14, 2**20
# Beside the covariates, this many columns of each role stand for it.
COLUMNS_A_ROLE = 3
# With fewer sums than this, their correlation is not judged.
FEWEST_SUMS = 32
# Rows that occur more often than this on average are the cells of a table, listed in the order of their values.
MOST_COPIES = 10
# So are weighted rows that are no more than the cells, and at least one for this many.
LISTED_CELLS = 4
# Values are cut at this many standard deviations, so that a few large products do not hide the rest.
CLIP = 1.5
# Independent rows pass this z in under one table of a thousand, over all lengths of sums.
PLAIN_Z = 3.75
# A smaller correlation of neighbouring sums would widen an interval by under 5%.
PLAIN_CORRELATION = 0.05
# Long runs count once they would multiply a variance by this; what sorting leaves stays below.
PLAIN_DESIGN_EFFECT = 1.5
# Cosines that see this share of a variance give 92% coverage. Fewer than the second would widen a set by over 18%.
LEAST_SEEN, FEWEST_COSINES = 0.8, 8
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
    if rows.sampling.clustered or _is_table_of_cells(rows) or (first := _first_rows(rows, roles)) is None:
        return None
    block, given, columns, outcome = first
    if rows.absorbed and rows.absorbed.allows_for_order(block):
        return None
    # Most tables pass a first look, which takes out nothing.
    if not _evidence(columns, given[:1], given[:0]):
        return None
    everything = np.vstack([given, columns[1:]])
    if _is_sorted(outcome, everything):
        return None
    curved, explained = _sorting_terms(given, columns[1:])
    if columns.shape[1] < 2 * (len(curved) + len(explained)):
        return None
    return _evidence(columns, curved, explained)


def in_row_order(rows: Rows, roles: Mapping[str, Role]) -> Rows:
    """The rows as a series. Long runs, such as clusters make, put their variance in the slowest cosines alone.

    So the cosines are halved for as long as they would see too little of it.
    """
    series = row_series(rows)
    if first := _first_rows(rows, roles):
        _, given, columns, _ = first
        found = _autocorrelations(_factors(columns, given, given[:0]), columns.shape[1] // FEWEST_COSINES)
        scores = found[0] * found[1:].mean(axis=0)
        # The mean of the first ν cosines gives lag k a weight of about sinc(νk / T).
        lags = np.arange(1, 1 + len(scores)) * rows.imputations / rows.stored_rows
        while series.df >= 2 * FEWEST_COSINES:
            if 1 + 2 * scores @ np.sinc(series.df * lags) > LEAST_SEEN * (1 + 2 * scores.sum()):
                break
            series = replace(series, df=series.df // 2)
    return depending(rows, [series])


def _is_table_of_cells(rows: Rows) -> bool:
    """Whether the rows list combinations of values, with their counts or their probabilities."""
    cells = math.prod(len(each.levels or each.values) for each in rows.layout.variables.values())
    listed = rows.layout.sampling.weights is not None and rows.stored_rows <= cells <= LISTED_CELLS * rows.stored_rows
    return listed or rows.n > MOST_COPIES * rows.stored_rows


def _first_rows(rows: Rows, roles: Mapping[str, Role]) -> tuple[Block, Array, Array, Array] | None:
    """With one row a column: their covariates; their other columns, an outcome first; and that outcome as it is."""
    covariates = [keyword for keyword, role in roles.items() if role.covariate]
    others = [keyword for keyword in roles if keyword not in covariates and rows.layout.width(keyword)]
    others.sort(key=lambda keyword: not is_outcome(keyword))
    if rows.stored_rows < FEWEST_SUMS or not others:
        return None
    block = rows.head(min(MOST_ROWS, MOST_CELLS // (1 + rows.layout.width(*covariates, *others))))
    if len(block) < FEWEST_SUMS:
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
    return (block, given, columns, outcome) if len(columns) > 1 and len(outcome) >= FEWEST_SUMS else None


def _net(values: Array, given: Array) -> Array:
    gram = given @ given.T + COLLINEAR_SHARE * given.shape[1] * np.eye(len(given))
    return np.asarray(values - np.linalg.solve(gram, given @ values.T).T @ given)


def _standard(values: Array) -> Array:
    centred = values - values.mean(axis=1, keepdims=True)
    return np.asarray(centred / np.sqrt(np.vecdot(centred, centred) / values.shape[1] + COLLINEAR_SHARE)[:, None])


def _factors(columns: Array, given: Array, explained: Array) -> Array:
    """The outcome's residual, and then each other column net of `given`. All arrays have one row a column."""
    levers = _net(columns[1:], given)
    residual = _net(columns[:1], np.vstack([given, explained, levers]))
    return _standard(np.vstack([residual, levers])).clip(-CLIP, CLIP)


def _evidence(columns: Array, given: Array, explained: Array) -> RowOrderEvidence | None:
    factors, everything = _factors(columns, given, explained), np.vstack([given, explained])
    return _correlation(_net(factors[:1] * factors[1:], everything)) or _long_runs(_net(factors, everything))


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


def _autocorrelations(values: Array, lags: int) -> Array:
    """Of each row of `values`, from lag 1 on."""
    count = values.shape[1]
    size = 1 << (count + lags).bit_length()  # so that no lag wraps round
    spectrum = np.abs(np.fft.rfft(_standard(values), size)) ** 2
    return np.asarray(np.fft.irfft(spectrum, size)[:, 1 : 1 + lags] / count)


def _long_runs(factors: Array) -> RowOrderEvidence | None:
    """A faint correlation that lasts for many rows, as in large clusters, which products are too noisy to show.

    The product of two unrelated series has the product of their autocorrelations (Bartlett 1935).
    """
    count = factors.shape[1]
    found = _autocorrelations(factors, count // FEWEST_SUMS)
    residual, levers = found[0], found[1:][found[1:, 0] < SLOW_CORRELATION]
    if not len(levers):
        return None
    lever = levers[np.argmax(levers @ residual)]
    total = float(lever @ residual)
    statistic = total / np.sqrt(lever @ lever / count + COLLINEAR_SHARE)
    plain = 1 + 2 * total > PLAIN_DESIGN_EFFECT and statistic > PLAIN_Z
    return RowOrderEvidence(1, float(lever[0] * residual[0]), float(statistic)) if plain else None


def _is_sorted(outcome: Array, others: Array) -> bool:
    """Whether the outcome rises or falls within the runs of the other columns. Its residual then does too."""
    changes = np.diff(others) != 0
    breaks = changes[changes.mean(axis=1) < 1 / 2].any(axis=0)
    for steps in (np.diff(outcome), np.diff(outcome)[~breaks]):
        up, down = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
        if max(up, down) > SORTED_SHARE * (up + down) + np.sqrt(up + down) / 2 or (up + down and not up * down):
            return True
    return False
