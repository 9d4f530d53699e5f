"""Rubin's rules for the scores of a stack of imputed tables.

An estimate, its first stage and every test statistic are means of scores. Pooling those, and not
each table's ratio, keeps Fieller's sets valid however weak the proxies are.
"""

from functools import partial
from typing import Any

import numpy as np

from .block import Block
from .profile import TABLE
from .sampling import Passes, Sampling, Sandwich, Scores


def pooled_sandwich(
    rows: Passes, sampling: Sampling, scores: Scores, width: int | None, tables: int, weight: float
) -> Sandwich:
    """One pass: T = W + weight · B, where the weight is 1 + 1/M (Rubin 1987).

    W is the mean of the tables' own covariances, and B the covariance of their mean scores. With
    λ = 1 − W/T, the degrees of freedom have 1/df = λ² / (M − 1) + 1 / ((1 − λ) df_W) (Barnard and Rubin 1999).
    """
    parts = rows.reduce(partial(_by_table, sampling, scores, tables), width)
    each = [sampling.from_parts(parts[table]) for table in sorted(parts)]
    means = np.array([own.mean for own in each])
    departures = means - means.mean(axis=0)
    between = weight * departures.T @ departures / (tables - 1)
    total = sum(own.covariance for own in each) / tables + between
    fraction = np.diag(between) / np.diag(total).clip(np.finfo(float).tiny)
    observed = (1 - fraction) * np.mean([own.df for own in each], axis=0)
    df = 1 / (fraction**2 / (tables - 1) + 1 / observed.clip(1))
    candidates = None if each[0].candidates is None else sum(own.candidates for own in each) / tables + between  # type: ignore[misc]
    return Sandwich(means.mean(axis=0), total, df.clip(1), candidates)


def _by_table(sampling: Sampling, scores: Scores, tables: int, block: Block) -> dict[int, Any]:
    values, table = scores(block), block.column(TABLE)
    order = np.argsort(table, kind="stable")
    parts = {}
    for rows in np.split(order, np.flatnonzero(np.diff(table[order])) + 1):
        own = block.only(()).take(rows)
        parts[int(table[rows[0]])] = sampling.part(own.counted(own.count * tables), values[rows])
    return parts
