"""Basis functions for bridges in continuous proxies: polynomials in a few normal scores.

A bridge for a distribution function is far from linear, and a full polynomial in every column
would not fit. So the polynomials are in indices: the leading canonical variates of each kind of
proxy, and the linear predictors of the treatment and of the outcome from the covariates. Normal
scores keep their powers tame, whatever the columns' tails. Every column also enters linearly.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np

from ....data import Block, Rows
from ....errors import DataError, NotIdentifiedError
from ....numerics.arrays import Array, canonical_forms, orthonormal_forms, residual_forms
from ....numerics.step_functions import NormalScores
from ..discrete.strata import PROXY_ROLES

# The indices need only be roughly right, since the bridges are then fitted on all rows.
SAMPLE_ROWS = 20_000
# The degree rises as the smallest arm passes each of these sizes, which keeps the bias of a
# smooth bridge below its noise.
FIRST_DEGREE, DEGREE_ROWS = 2, (150, 1500, 6000, 30_000, 150_000)
# The covariates' indices enter products of at most this degree.
MIXED_DEGREE = 3
# The degree is lowered until each basis function has this many rows in the smallest arm.
ROWS_A_FUNCTION = 25
# The indices of further hidden factors enter linearly only.
CURVED_FACTORS = 2
# The top singular value of a table of noise exceeds √rows + √columns by this much under 1% of the time.
NOISE_MARGIN = 2.0


@dataclass(frozen=True)
class Side:
    """The functions of one kind of proxy.

    Attributes:
        columns: Normal scores for the role's columns, or `None` to take them as they are.
        forms, scores: The indices, as forms in (1, covariates, columns), and their normal scores.
    """

    role: str
    columns: NormalScores | None
    forms: Array
    scores: NormalScores

    def functions(self, block: Block, predictors: Array, powers: Sequence[tuple[int, ...]]) -> Array:
        """The indices, the products in `powers`, and then the columns if the indices do not span them."""
        columns = block[self.role].T if self.columns is None else self.columns(block[self.role].T)
        given = block.matrix("covariates").T
        indices = self.scores(self.forms[: len(given)].T @ given + self.forms[len(given) :].T @ columns)
        products = _products([*predictors, *indices], powers)
        return np.vstack([indices, *products, *(columns if len(columns) > len(indices) else ())])


@dataclass(frozen=True)
class Basis:
    """Three sets of functions, one row each: of X alone, of (Z, X), and of (W, X).

    Attributes:
        forms, scores: The covariates' indices, as forms in (1, covariates), and their normal scores.
        plain_powers, proxy_powers: Products, each listing its factors among the covariates' indices
            and then the proxies'. Those of the second kind hold a proxy's.
    """

    forms: Array
    scores: NormalScores
    sides: tuple[Side, ...]
    plain_powers: Sequence[tuple[int, ...]]
    proxy_powers: Sequence[tuple[int, ...]]

    @classmethod
    def of(cls, rows: Rows, sample: Block, smallest_arm: float, factors: int | None) -> "Basis":
        forms = _predictors(sample)
        scores = NormalScores.of(forms.T @ sample.matrix("covariates").T, sample.weight)
        sides = _sides(sample, factors, rows.effective_n * sample.count.sum() / rows.n)
        curved = min(sides[0].forms.shape[1], CURVED_FACTORS)
        degree = FIRST_DEGREE + int(np.searchsorted(DEGREE_ROWS, smallest_arm))
        plain, mixed = _powers(forms.shape[1], curved, degree)
        while degree > FIRST_DEGREE and ROWS_A_FUNCTION * (len(plain) + len(mixed)) > smallest_arm:
            degree -= 1
            plain, mixed = _powers(forms.shape[1], curved, degree)
        return cls(forms, scores, sides, plain, mixed)

    @property
    def factors(self) -> int:
        return int(self.sides[0].forms.shape[1]) if self.sides else 0

    @property
    def degree(self) -> int:
        return max(map(len, self.proxy_powers))

    def without_proxies(self) -> "Basis":
        return replace(self, sides=())

    def __call__(self, block: Block) -> list[Array]:
        given = block.matrix("covariates").T
        predictors = self.scores(self.forms.T @ given)
        plain = np.vstack([given, *_products(list(predictors), self.plain_powers)])
        return [
            plain,
            *([side.functions(block, predictors, self.proxy_powers) for side in self.sides] or [plain[:0]] * 2),
        ]


def _products(indices: Sequence[Array], powers: Sequence[tuple[int, ...]]) -> list[Array]:
    known: dict[tuple[int, ...], Array] = {(i,): index for i, index in enumerate(indices)}

    def product(factors: tuple[int, ...]) -> Array:
        if factors not in known:
            known[factors] = product(factors[1:]) * indices[factors[0]]
        return known[factors]

    return [product(factors) for factors in powers]


def _powers(predictors: int, proxies: int, degree: int) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
    products = [
        factors
        for size in range(2, degree + 1)
        for factors in combinations_with_replacement(range(predictors + proxies), size)
        if size <= MIXED_DEGREE or factors[0] >= predictors
    ]
    return [each for each in products if each[-1] < predictors], [each for each in products if each[-1] >= predictors]


def _predictors(sample: Block) -> Array:
    """The combinations of covariates that best predict the treatment, and the outcome within arms."""
    given, outcome = sample.matrix("covariates"), np.asarray(sample.values("outcome"), dtype=float)[None]
    matrix = np.hstack([given, sample["treatment"], NormalScores.of(outcome, sample.weight)(outcome).T])
    gram, unit = sample.gram(matrix) / sample.weight.sum(), np.eye(matrix.shape[1])
    size = given.shape[1]
    if size == 1:
        return unit[:1, :0]
    centred = residual_forms(gram, unit[:, 1:-1], unit[:, :1])
    of_treatment = canonical_forms(gram, centred[:, : size - 1], centred[:, size - 1 :])[0][:, :1]
    of_outcome = np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1])[0][1:size]
    both = np.column_stack([of_treatment, centred[:, : size - 1] @ of_outcome])
    return orthonormal_forms(gram, both)[:size]


def _sides(sample: Block, factors: int | None, rows: float) -> tuple[Side, ...]:
    """The indices of Z and of W, from their columns or from those columns' normal scores, whichever agree better."""
    given, widths = sample.matrix("covariates").T, [sample.layout.width(role) for role in PROXY_ROLES]
    if factors is not None and factors > min(widths):
        raise DataError(
            f"n_confounders is {factors}, but that needs as many proxies of each kind, and there are {min(widths)}."
        )
    raw = [sample[role].T for role in PROXY_ROLES]
    scorers = [NormalScores.of(columns, sample.weight) for columns in raw]
    scored = [scorer(columns) for scorer, columns in zip(scorers, raw, strict=True)]
    found = [_variates(sample, given, *columns) for columns in (raw, scored)]
    use_scores = bool(found[1][2].max(initial=0) > found[0][2].max(initial=0) + 1e-9)
    *variates, correlations = found[use_scores]
    if len(correlations) < (factors or 1):
        raise NotIdentifiedError("The proxies vary too little beyond the covariates to stand for the confounder.")
    noise = [sum(math.sqrt(width - j) for width in widths) + NOISE_MARGIN for j in range(len(correlations))]
    factors = factors or max(1, int(np.sum(math.sqrt(rows) * correlations > noise)))
    sides = []
    for i, role in enumerate(PROXY_ROLES):
        forms, columns = variates[i][:, :factors], (scored if use_scores else raw)[i]
        indices = NormalScores.of(forms.T @ np.vstack([given, columns]), sample.weight)
        sides.append(Side(role, scorers[i] if use_scores else None, forms, indices))
    return tuple(sides)


def _variates(sample: Block, given: Array, z: Array, w: Array) -> tuple[Array, Array, Array]:
    """The canonical variates of z and w net of `given`, as forms in (given, z) and in (given, w)."""
    matrix = np.vstack([given, z, w]).T
    gram, unit = sample.gram(matrix) / sample.weight.sum(), np.eye(matrix.shape[1])
    size, end = len(given), len(given) + len(z)
    net = residual_forms(gram, unit[:, size:], orthonormal_forms(gram, unit[:, :size]))
    left, right, correlations = canonical_forms(gram, net[:, : len(z)], net[:, len(z) :])
    return left[:end], np.delete(right, np.s_[size:end], axis=0), correlations
