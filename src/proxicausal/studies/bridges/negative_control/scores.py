"""Score tests that hold the controls fixed, and redraw their target given the covariates.

A control with no exposed cases has almost no variance in a sandwich. Its score, S = Σ c · noise, has a
known distribution all the same, since the null says how the noise is drawn (Dey, Schmidt, Abecasis and Lee 2017).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from ....data import Block, Rows
from ....inference.tails import IndependentSum
from ....numerics.arrays import COLLINEAR_SHARE, Array
from .targets import Number, TwoValues

# Within this many standard deviations the normal tail is used, as by Dey and others.
NORMAL_REACH = 2
# A sum of squares with m effective terms bounds the variance from below when shrunk by 1 − FEW_TERMS / m.
# The bound leaves alone any z under √(4 · FEW_TERMS) that a few events give, or p above 1e-6.
FEW_TERMS = 6
# Terms are pooled in bins of asinh(size), each a quarter wide, out to 1,500 times the usual size.
BINS_A_UNIT, SIZE_BINS = 4, 64
# Probabilities are pooled in bins one logit wide.
LOGIT_BINS = 24


@dataclass(frozen=True)
class _ScoreTerms:
    """Some rows or clusters, each `count` times. The score of control j is Σ sizes[j] · noise."""

    sizes: Array
    noise: Array
    variance: Array
    probability: Array | None
    count: Array

    def moments(self) -> Array:
        """For each control: its score, the model's variance, and the sums of its terms' squares and fourth powers."""
        squares = np.square(self.sizes)
        weights = self.count * np.array([self.variance, self.noise**2])
        fourths = np.square(squares) @ (weights[1] * self.noise**2)
        return np.vstack([self.sizes @ (self.count * self.noise), weights @ squares.T, fourths])

    def noise_table(self) -> Array:
        """In each bin of the noise, the number of terms and their sum of squares."""
        return _binned(_size_bins(self.noise), SIZE_BINS, self.count, self.count * self.noise**2)

    def size_tables(self, controls: Array, usual: Array) -> Array:
        """For some controls, in each bin of size and probability: the number of terms, their variance, and Σ π."""
        probability = np.full(len(self.count), 1 / 2) if self.probability is None else self.probability
        logits = (special.logit(probability) + LOGIT_BINS / 2).clip(0, LOGIT_BINS - 1).astype(np.intp)
        variances, events = self.count * self.variance, self.count * probability
        tables = [
            _binned(
                _size_bins(sizes / scale) * LOGIT_BINS + logits,
                SIZE_BINS * LOGIT_BINS,
                self.count,
                variances * sizes**2,
                events,
            )
            for sizes, scale in zip(self.sizes[controls], usual, strict=True)
        ]
        return np.array(tables)


@dataclass(frozen=True)
class _ControlScores:
    """From a block, the terms of each control's score. `controls` gives their values, one row a control."""

    target: TwoValues | Number
    controls: Callable[[Block], Array]
    slopes: Array

    @classmethod
    def of(cls, rows: Rows, target: TwoValues | Number, controls: Callable[[Block], Array]) -> "_ControlScores":
        def crosses(block: Block) -> tuple[Array, Array]:
            regressors = block.matrix(*target.given)
            weighted = regressors.T * target.draws(block).adjusting
            return weighted @ regressors, weighted @ controls(block).T

        return cls(target, controls, np.linalg.lstsq(*rows.reduce(crosses))[0])

    def terms(self, block: Block) -> _ScoreTerms:
        draws = self.target.draws(block)
        sizes = (self.controls(block) - self.slopes.T @ block.matrix(*self.target.given).T) * draws.multiplier
        return _ScoreTerms(sizes, draws.noise, draws.variance, draws.probability, block.count)

    def observed(self, block: Block) -> Array:
        """Each row's terms, less the weights that a sum over rows puts back."""
        terms = self.terms(block)
        return np.asarray((terms.sizes * (terms.noise * block.count / block.weight)).T)

    def of_clusters(self, rows: Rows) -> _ScoreTerms:
        """One term a cluster, for a target that whole clusters share."""

        def columns(block: Block) -> Array:
            terms = self.terms(block)
            inside = self.target.draws(block).multiplier != 0
            shared = [terms.noise, terms.variance if terms.probability is None else terms.probability]
            means = np.vstack([np.ones(len(block)), *shared]) * inside
            return np.asarray(np.vstack([means, terms.sizes * block.count / block.weight]).T)

        totals = rows.sampling.cluster_totals(rows, columns)
        totals = totals[totals[:, 0] > 0].T
        (noise, shared), ones = totals[1:3] / totals[0], np.ones(totals.shape[1])
        if isinstance(self.target, Number):
            return _ScoreTerms(totals[3:], noise, ones, None, ones)
        return _ScoreTerms(totals[3:], noise, shared * (1 - shared), shared, ones)


def score_tests(rows: Rows, target: TwoValues | Number, controls: Callable[[Block], Array]) -> Array:
    """For each control, the signed z whose normal p-value is its test's. NaN if it is constant in the rows compared."""
    found = _score_tests(rows, target, controls)
    if isinstance(target, Number) and rows.layout.sampling.weights:
        # Survey weights go with the controls, and those for a dose with the dose. Evidence must hold either way.
        other = _score_tests(rows, replace(target, weighted_noise=True), controls)
        found = np.where(np.abs(other) < np.abs(found), other, found)
    return found


def _score_tests(rows: Rows, target: TwoValues | Number, controls: Callable[[Block], Array]) -> Array:
    scores, sampling = _ControlScores.of(rows, target.fitted(rows), controls), rows.sampling
    two_valued = isinstance(target, TwoValues)
    if sampling.has_clusters and not sampling.cells and _shared_by_clusters(rows, target.role):
        clusters = scores.of_clusters(rows)
        inflation = sampling.units / max(sampling.units - _cluster_coefficients(rows, target.given), 1)
        return _normal_scores(lambda summarise: summarise(clusters), two_valued, inflation)[0]

    def over_rows(summarise: Callable[[_ScoreTerms], Array]) -> Array:
        return rows.reduce(lambda block: summarise(scores.terms(block)))

    inflation = sampling.small_sample_factor(len(scores.slopes))
    found, (total, _, squares, _) = _normal_scores(over_rows, two_valued, inflation)
    if not sampling.clustered:
        return found
    # Both variances are centred, so that an association does not pass for dependence within clusters.
    between = sampling.variances(
        rows.reduce(lambda block: sampling.sums(block, scores.observed(block) - total / rows.n))
    )[0]
    with np.errstate(divide="ignore", invalid="ignore"):
        found = found / np.sqrt(between / (squares - total**2 / rows.n))
    tails = special.stdtr(sampling.units - 1, -np.abs(found))
    return np.asarray(np.copysign(special.ndtri(tails.clip(np.finfo(float).tiny)), found))


def _normal_scores(
    add_up: Callable[[Callable[[_ScoreTerms], Array]], Array], two_valued: bool, inflation: float
) -> tuple[Array, Array]:
    """Each control's z if the terms are independent, and their moments. `add_up` makes a pass over the terms."""
    total, variance, squares, fourths = moments = add_up(_ScoreTerms.moments)
    noise = None if two_valued else _noise_distribution(add_up(_ScoreTerms.noise_table))
    noise_variance = 1.0 if noise is None else noise[1] @ noise[0] ** 2
    scores = total / math.sqrt(inflation)
    with np.errstate(divide="ignore", invalid="ignore"):
        found = np.where(variance > COLLINEAR_SHARE, scores / np.sqrt(variance * noise_variance), np.nan)
        # Where many terms show a larger variance than the model's, they are believed.
        bound = np.abs(scores) / np.sqrt(np.maximum(squares - FEW_TERMS * fourths / squares, 0))
    far = np.flatnonzero(np.abs(found) > NORMAL_REACH)
    if len(far):
        usual = np.sqrt(variance[far] / add_up(lambda terms: terms.count @ terms.variance))
        tables = add_up(partial(_ScoreTerms.size_tables, controls=far, usual=usual))
        found[far] = [
            _pooled(table, noise).normal_score(score) for table, score in zip(tables, scores[far], strict=True)
        ]
    return np.copysign(np.minimum(np.abs(found), np.nan_to_num(bound, nan=np.inf)), total), moments


def _pooled(table: Array, noise: tuple[Array, Array] | None) -> IndependentSum:
    """The terms in each bin, taken as alike, with their variance kept."""
    bins = np.flatnonzero(table[1] > 0)
    (counts, variances, events), signs = table[:, bins], np.where(bins < SIZE_BINS * LOGIT_BINS / 2, -1, 1)
    if noise is None:
        probabilities = np.column_stack([counts - events, events]) / counts[:, None]
        values = probabilities[:, ::-1] * [-1, 1] / np.sqrt(probabilities.prod(axis=1, keepdims=True))
    else:
        values, probabilities = noise
    return IndependentSum(counts, (signs * np.sqrt(variances / counts))[:, None] * values, probabilities)


def _noise_distribution(table: Array) -> tuple[Array, Array]:
    """The values, centred, and their probabilities."""
    bins = np.flatnonzero(table[0])
    counts, squares = table[:, bins]
    values, probabilities = np.where(bins < SIZE_BINS / 2, -1, 1) * np.sqrt(squares / counts), counts / counts.sum()
    return values - probabilities @ values, probabilities


def _size_bins(sizes: Array) -> Array:
    return np.asarray((np.arcsinh(sizes) * BINS_A_UNIT + SIZE_BINS / 2).clip(0, SIZE_BINS - 1), dtype=np.intp)


def _binned(bins: Array, size: int, *values: Array) -> Array:
    return np.array([np.bincount(bins, each, size) for each in values])


def _shared_by_clusters(rows: Rows, role: str) -> bool:
    """Whether the role's columns are constant within every cluster."""
    return bool(_cluster_coefficients(rows, (role,)) > (1 + rows.layout.width(role)) * (1 - COLLINEAR_SHARE))


def _cluster_coefficients(rows: Rows, roles: tuple[str, ...]) -> float:
    """How many of the columns of (1, roles) vary between clusters: the sum of their shares of variance there."""
    totals = rows.sampling.cluster_totals(rows, lambda block: block.matrix(*roles))
    between = (totals.T / totals[:, 0]) @ totals / rows.n
    return float(np.trace(np.linalg.solve(rows.role_gram(*roles), between)))
