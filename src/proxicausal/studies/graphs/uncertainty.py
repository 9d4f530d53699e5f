"""The sampling error of a plan's answer, and what the data say about its bridges."""

import math
from dataclasses import dataclass

import numpy as np

from ...equations.tables import CountTable
from ...inference.estimates import Estimates, FirstStage
from ...inference.intervals import chi2_tail
from ...inference.weak_tables import Denominator
from ...numerics.arrays import Array
from ...numerics.tables import Correspondence
from .evaluation import Evaluation, Inversion
from .tables import Table, gradients

# The rank test holds a slope for each contrast and cell; this many take about 30 MB.
MAX_SLOPES = 4_000_000


@dataclass(frozen=True)
class Reading:
    """The means of some functions of the outcome under some arms, as slopes in a law.

    Attributes:
        arms: Positions among the flattened treatment values.
        scores: One row for each function, with its value at each level of the outcome.
    """

    arms: list[int]
    scores: Array

    def slopes(self, law: Table) -> Array:
        """One quantity for each function, and within it for each arm."""
        chosen = np.eye(law.values.size // law.values.shape[-1])[self.arms]
        return np.einsum("fy,ia->fiay", self.scores, chosen).reshape(-1, *law.values.shape)


def estimates_of(
    counts: CountTable, shares: Table, law: Table, reading: Reading, bridges: list[Inversion]
) -> Estimates:
    """The delta method through every step. With bridges, sets are Fieller's.

    The answer is a product over bridges of sums over strata, each term divided by its table's
    determinant. Each bridge's determinants are pooled into one denominator.
    """
    slopes = reading.slopes(law)
    values = slopes.reshape(len(slopes), -1) @ law.values.ravel()
    [own] = gradients({law: slopes}, [shares])
    if not bridges:
        sandwich = counts.sandwich(_influence(shares, own))
        return Estimates(values, sandwich.covariance, sandwich.df)
    # Strata are weighed by their part in the whole law, which does not depend on the outcome's units.
    whole = Reading(reading.arms, np.eye(law.values.shape[-1])).slopes(law)
    leverages = gradients({law: whole}, [bridge.proxies for bridge in bridges])
    pooled = [_denominator(*pair, counts, shares) for pair in zip(bridges, leverages, strict=True)]
    seeds = {
        bridge.proxies: each.slopes.reshape(1, *bridge.proxies.values.shape)
        for bridge, each in zip(bridges, pooled, strict=True)
    }
    sandwich = counts.sandwich(_influence(shares, np.concatenate([own, *gradients(seeds, [shares])])))
    joint, excess = sandwich.covariance, math.ceil(round(sum(each.excess for each in pooled), 6))
    return Estimates(values, joint[:-1, :-1], sandwich.df[:-1], FirstStage(joint[-1, -1], joint[:-1, -1], excess))


def row_steps(counts: CountTable, shares: Table, law: Table, arms: list[int]) -> Array:
    """For each arm, how far one row's change of outcome typically moves a probability: one over Kish's size."""
    [slopes] = gradients({law: Reading(arms, np.eye(1, law.values.shape[-1])).slopes(law)}, [shares])
    weights = np.ptp(slopes, axis=1 + shares.nodes.index(law.nodes[-1]), keepdims=True)
    return np.asarray((weights**2 * shares.values).reshape(len(arms), -1).sum(axis=1) / counts.rows.effective_n)


def _influence(shares: Table, slopes: Array) -> Array:
    by_cell = slopes.reshape(len(slopes), -1).T
    return np.asarray(by_cell - shares.values.ravel() @ by_cell)


def _denominator(bridge: Inversion, leverage: Array, counts: CountTable, shares: Table) -> Denominator:
    variances = np.einsum("swz,qswz->s", bridge.matrices, bridge.stacked(leverage) ** 2)
    rows = counts.rows.effective_n * shares.margin(bridge.cells).values.ravel()
    usable = bridge.scores.ranks >= bridge.rank
    return Denominator.of(bridge.matrices, bridge.scores, bridge.rank, rows, variances * usable)


@dataclass(frozen=True)
class RankEvidence:
    """A test that a bridge's hidden nodes have no more levels than it assumes."""

    statistic: float
    p_value: float


def rank_evidence(counts: CountTable, evaluation: Evaluation, bridge: Inversion, exact: bool) -> RankEvidence | None:
    """Test that the tables of (W, the node's effects) by Z have rank k; `None` if they could show no more.

    The statistic sums the squared canonical correlations past the k-th. Its law is Satterthwaite's
    scaled χ², which sparse cells do not inflate as they would a Wald test. An `exact` table has no noise.
    """
    columns = bridge.step.treatment_proxies
    table = bridge.source.margin((*bridge.cells, *bridge.source.others(bridge.cells, columns), *columns))
    shape, rank = (table.size_of(bridge.cells), -1, table.size_of(columns)), bridge.rank
    matrices = np.maximum(table.values.reshape(shape), 0)
    if min(matrices.shape[1:]) <= rank:
        return None
    scores, masses = Correspondence.of(matrices), matrices.sum(axis=(1, 2))
    defined = table.gaps.reshape(shape).max(axis=(1, 2)) == 0
    if exact:
        return RankEvidence(math.nan, float(not (scores.ranks[defined] > rank).any()))
    each = (matrices.shape[1] - rank) * (matrices.shape[2] - rank)
    largest = [i for i in np.argsort(-masses, kind="stable") if defined[i] and scores.ranks[i] > rank]
    tested = largest[: MAX_SLOPES // (each * max(evaluation.shares.values.size, each * len(masses)))]
    if not tested:
        return None
    slopes = np.zeros((len(tested), each, *matrices.shape))
    for own, i in zip(slopes, tested, strict=True):
        contrasts = np.einsum("wa,zb->abwz", scores.left[i, :, rank:], scores.right[i, :, rank:])
        own[:, i] = math.sqrt(masses[i]) * contrasts.reshape(each, *matrices.shape[1:])
    [by_cell] = gradients({table: slopes.reshape(-1, *table.values.shape)}, [evaluation.shares])
    covariance = counts.covariance(_influence(evaluation.shares, by_cell))
    total = masses[tested] @ np.sum(scores.correlations[tested, rank:] ** 2, axis=1)
    scale = np.sum(covariance**2) / np.trace(covariance)
    return RankEvidence(total / scale, chi2_tail(total / scale, np.trace(covariance) / scale))
