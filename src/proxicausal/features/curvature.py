"""Which covariates act on a curve or in products: score tests from one pass."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Protocol, TypeAlias

import numpy as np
from scipy import special

from ..data import Block, Layout, Net, Rows, Variable
from ..numerics.arrays import Array, residual_forms
from .screening import MOST_SEARCHED, SAMPLE_ROWS

# A covariate gets a curve when it needs one at this level, allowing for how many were tried.
CURVE_LEVEL = 0.01
# A curve too faint to be seen in the outcome biases the effect by up to three times its correlation with
# the treatment, in standard errors. Under this correlation that costs at most a point of coverage.
BALANCED = 0.1
# The product of two rarer indicators marks too few rows for a score test.
COMMON_SHARE = 0.05
# In a product of three, a column is pulled in to this many standard deviations, or a few rows would decide.
TRIPLE_REACH = 2
# Rows are chosen by the digits of their covariates' sum beyond this factor, so their order does not matter.
DIGITS = 1000 * np.pi

Pair: TypeAlias = tuple[int, int]


class Responses(Protocol):
    """Some functions of the features, which come and go one row each."""

    @property
    def count(self) -> int: ...

    def __call__(self, matrix: Array) -> Array: ...


@dataclass(frozen=True)
class Residuals:
    """The forms of residuals given the covariates.

    The first outcome's is also multiplied by the treatment's, to find a curve that has opposite signs in two arms;
    and by any `instrument`, to find one along which a bridge's slope varies.
    """

    outcomes: Array
    treatment: Array
    instrument: Array

    @classmethod
    def of(cls, outcomes: Array, treatment: Array | None = None, instrument: Array | None = None) -> "Residuals":
        return cls(outcomes, *(outcomes[:, :0] if each is None else each for each in (treatment, instrument)))

    @property
    def count(self) -> int:
        return sum(each.shape[1] for each in (self.outcomes, self.treatment[:, :1], self.instrument, self.treatment))

    @property
    def in_products(self) -> Array:
        """Products are many, so they are tried on few: the first outcome's, that with the instrument, and the last."""
        with_instrument = self.count - self.treatment.shape[1] - 1
        return np.array([0, *[with_instrument] * self.instrument.shape[1], self.count - 1])

    def after(self, columns: int) -> "Residuals":
        """As forms in features that begin with so many other columns."""
        return Residuals(*(np.pad(forms, ((columns, 0), (0, 0))) for forms in vars(self).values()))

    def __call__(self, matrix: Array) -> Array:
        """The outcomes', their products, and the treatment's."""
        own, imbalance, instrument = (forms.T @ matrix for forms in vars(self).values())
        return np.vstack([own, own[0] * imbalance[:1], own[0] * instrument, imbalance])


@dataclass(frozen=True)
class Curvature:
    """Score tests of each numeric covariate's two bends, |x| and x clipped at ±1, net of (1, x); and of products.

    As in double selection (Belloni, Chernozhukov and Hansen 2014), a term is wanted if it predicts
    an outcome, or if the treatment is out of balance in it.

    Attributes:
        statistic, p_value: The largest χ² of any covariate for any outcome, and its Bonferroni p-value.
        curved: The covariates that want a curve, the clearest first.
        products: The pairs of covariates' columns that want a product, likewise. A wave in a sum may show only
            in a product of three; two of those then stand here, and the screening finds the rest.
        for_balance: The names of the curved covariates that show no curve in an outcome.
        design_effect: The largest among those covariates; it is the size of a cluster for one that clusters share.
    """

    statistic: float
    p_value: float
    curved: tuple[Variable, ...]
    products: tuple[Pair, ...] = ()
    for_balance: frozenset[str] = frozenset()
    design_effect: float = 1.0

    @classmethod
    def of(
        cls,
        rows: Rows,
        features: Callable[[Block], Array],
        candidates: Mapping[int, Variable],
        residuals: Residuals,
        multiplied: Sequence[int] = (),
    ) -> "Curvature | None":
        """One pass, or `None` without candidates.

        `candidates` are numbers by their positions among the `features`, whose first is 1, and
        `multiplied` are the positions whose products are tried.
        """
        if not candidates and len(multiplied) < 2:
            return None
        if isinstance(features, Net):  # the bends are those of the columns themselves, and only the residuals are net
            residuals, features = residuals.after(len(residuals.outcomes)), features.beside_raw
        treatment, tried = residuals.treatment, residuals.in_products
        crosses, squares, gram, of_products, *of_triples = rows.reduce(
            partial(_sums, features, list(candidates), list(multiplied), residuals, SAMPLE_ROWS / rows.n)
        )
        inflations, share = design_effects(rows, features, [*candidates, *multiplied], residuals)
        of_bends, of_factors = np.split(inflations, [len(candidates)])
        sizes = rows.effective_n / (1 + np.outer(of_bends - 1, share))
        bends = _Wanted.of(_explained(crosses, squares, gram), sizes, 2, treatment.shape[1])
        first, second = np.triu_indices(len(multiplied), 1)
        spreads, *moments = of_products[:, first, second].astype(float)
        scales = np.outer(spreads, np.diag(gram)[1 + tried]).clip(np.finfo(float).tiny)
        of_pairs = np.minimum(of_factors[first], of_factors[second])
        sizes = rows.effective_n / (1 + np.outer(of_pairs - 1, share[tried]))
        pairs = _Wanted.of(np.square(moments).T / scales, sizes, 1, min(treatment.shape[1], 1))
        if of_triples and of_triples[-1] and not bends.terms and not pairs.terms:
            sums, variances, weight = of_triples
            sizes = np.repeat(sizes[:, [0, -1]], len(multiplied), axis=0) * weight / gram[0, 0]
            explained = sums**2 / (weight * variances).clip(np.finfo(float).eps)
            triples = _Wanted.of(explained, sizes, 1, min(treatment.shape[1], 1))
            if triples.terms:
                pairs = replace(triples, terms=[triples.terms[0] // len(multiplied)])
        variables, families = list(candidates.values()), bool(candidates) + (len(multiplied) > 1)
        return cls(
            max(bends.statistic, pairs.statistic),
            min(1.0, families * min(bends.p_value, pairs.p_value)),
            tuple(variables[j] for j in bends.terms),
            tuple((multiplied[first[j]] - 1, multiplied[second[j]] - 1) for j in pairs.terms),
            frozenset(variables[j].name for j in bends.for_balance),
            max([1.0, *of_bends[bends.terms], *of_pairs[pairs.terms]]),
        )

    @classmethod
    def of_roles(cls, rows: Rows, *roles: str) -> "Curvature | None":
        """With every column of `roles` as an outcome, net of the covariates and of the roles before its own."""
        numeric, read = numeric_covariates(rows.layout), ("covariates", *roles)
        if not numeric:
            return None
        gram = rows.role_gram(*read)
        unit, ends = np.eye(len(gram)), 1 + np.cumsum([rows.layout.width(role) for role in read])
        residuals = [residual_forms(gram, unit[:, start:end], unit[:, :start]) for start, end in pairwise(ends)]
        return cls.of(rows, lambda block: block.matrix(*read), numeric, Residuals.of(np.hstack(residuals)))

    def names(self, layout: Layout) -> list[str]:
        labels = layout.labels("covariates") if self.products else []
        return [each.name for each in self.curved] + [f"{labels[i]} × {labels[j]}" for i, j in self.products]


@dataclass(frozen=True)
class _Wanted:
    """The terms that are wanted, the clearest first; those that only the treatment wants; and the outcomes' test."""

    terms: list[int]
    for_balance: list[int]
    statistic: float = 0.0
    p_value: float = 1.0

    @classmethod
    def of(cls, explained: Array, sizes: Array, df: int, balances: int) -> "_Wanted":
        """From each term's R², and effective rows, for each residual. The last `balances` are the treatment's."""
        if not explained.size:
            return cls([], [])
        statistics, outcomes = explained * sizes, explained.shape[1] - balances
        seen = statistics > special.chdtri(df, CURVE_LEVEL / explained.size)
        seen[:, outcomes:] &= explained[:, outcomes:] > BALANCED**2
        wanted, largest = np.flatnonzero(seen.any(axis=1)), float(statistics[:, :outcomes].max())
        terms = wanted[np.argsort(-statistics[wanted].max(axis=1))].tolist()
        p_value = min(1.0, explained.size * float(special.chdtrc(df, largest)))
        return cls(terms, [j for j in terms if not seen[j, :outcomes].any()], largest, p_value)


def design_effects(
    rows: Rows, features: Callable[[Block], Array], positions: list[int], residuals: Responses
) -> tuple[Array, Array]:
    """For Moulton's (1986) factor: each column's design effect, and each residual's correlation within clusters."""
    count = residuals.count
    if not rows.sampling.clustered:
        return np.ones(len(positions)), np.zeros(count)

    def columns(block: Block) -> Array:
        matrix = features(block).T
        return np.vstack([matrix[positions], residuals(matrix)]).T

    centres = rows.mean(columns)
    effects = np.array(rows.sampling.clear_design_effects(rows, lambda block: columns(block) - centres, len(centres)))
    within = (effects[-count:] - 1) / max(rows.effective_n / rows.units - 1, 1)
    return effects[:-count], within.clip(0, 1)


def common_covariates(layout: Layout) -> list[int]:
    """The positions, as in `numeric_covariates`, of all plain numbers and indicators but the rare."""
    encoded = enumerate(layout.encoded("covariates"), 1)
    return [j for j, (part, i) in encoded if isinstance(part, Variable) and _rarer_share(part, i) >= COMMON_SHARE]


def _rarer_share(variable: Variable, column: int) -> float:
    if variable.levels:
        return variable.counts[column + 1] / sum(variable.counts)
    share = (variable.centre - variable.low) / (variable.high - variable.low)
    return min(share, 1 - share) if variable.two_valued else 1.0


def numeric_covariates(layout: Layout, roles: Sequence[str] = ("covariates",)) -> dict[int, Variable]:
    """Those with more than two values, by their positions in `block.matrix(*roles, ...)`."""
    encoded = enumerate(layout.owners(*roles), 1)
    return {j: part for j, part in encoded if isinstance(part, Variable) and not part.levels and not part.two_valued}


def _sums(
    features: Callable[[Block], Array],
    positions: list[int],
    multiplied: list[int],
    forms: Residuals,
    share: float,
    block: Block,
) -> tuple[Array, ...]:
    """Of the bends with (1, the residuals), and with (x, each other); of the residuals; and of the products.

    Products of three are summed over about `share` of the rows, with the first residual and the last.
    """
    matrix = features(block).T
    residuals = np.vstack([matrix[:1], forms(matrix)])
    # Single precision halves the time, and a block's sums need few digits.
    x, single = _in_single(matrix, positions), residuals.T.astype(np.float32)
    terms = np.abs(x), x.clip(-1, 1), x
    weighted = [term * block.weight.astype(np.float32) for term in terms] if block.weighted else terms
    crosses = np.array([term @ single for term in weighted], dtype=float)
    squares = np.array([[np.vecdot(weighted[i], terms[j]) for j in range(3)] for i in range(3)], dtype=float)
    x = x if multiplied == positions else _in_single(matrix, multiplied)
    scaled, squared = x * block.weight.astype(np.float32) if block.weighted else x, x * x
    products = [
        (scaled * x if block.weighted else squared) @ squared.T,
        *((scaled * single[:, j]) @ x.T for j in 1 + forms.in_products),
    ]
    sums = crosses, squares, block.gram(residuals.T), np.array(products)
    if not 1 < len(multiplied) <= MOST_SEARCHED:
        return sums
    places = DIGITS * np.bincount(multiplied, minlength=len(matrix)) @ matrix + np.sqrt(0.5)
    own = np.flatnonzero(places - np.floor(places) < share)
    return *sums, *_triple_sums(x.take(own, axis=1), single[own].T[[1, -1]], block.weight[own])


def _triple_sums(x: Array, residuals: Array, weight: Array) -> tuple[Array, Array, Array]:
    """For each pair, then column, times each residual: the sum, and that of the squares. Last comes the weight."""
    x, found = x.clip(-TRIPLE_REACH, TRIPLE_REACH), np.zeros((2, len(x), len(x), len(x) * len(residuals)))
    thirds = (x[:, None] * residuals).reshape(found.shape[-1], len(weight))
    for sums, left, right in zip(found, (x, x * x), (thirds, thirds * thirds), strict=True):
        weighted = left * weight.astype(np.float32)
        for j in range(len(x) - 1):  # a third column before the pair would repeat a product
            sums[j, j + 1 :, j * len(residuals) :] = (weighted[j] * left[j + 1 :]) @ right[j * len(residuals) :].T
    sums, squares = found[:, *np.triu_indices(len(x), 1)].reshape(2, -1, len(residuals))
    return sums, squares, weight.sum()


def _in_single(matrix: Array, positions: list[int]) -> Array:
    return np.array([matrix[j] for j in positions], dtype=np.float32).reshape(len(positions), matrix.shape[1])


def _explained(crosses: Array, squares: Array, gram: Array) -> Array:
    """The R² of each residual on each covariate's bends, net of (1, x)."""
    crosses, squares, gram = (each / gram[0, 0] for each in (crosses, squares, gram))
    means = crosses[:, :, 0]
    squares, crosses = squares - means[:, None] * means, crosses[:, :, 1:] - means[..., None] * gram[0, 1:]
    slopes = squares[:2, 2] / squares[2, 2].clip(np.finfo(float).eps)
    covariance = squares[:2, :2] - slopes[:, None] * squares[2, :2]
    net = crosses[:2] - slopes[..., None] * crosses[2]
    inverse = np.linalg.pinv(covariance.transpose(2, 0, 1), rtol=1e-4, hermitian=True)
    variances = np.maximum(np.diag(gram)[1:] - gram[0, 1:] ** 2, np.finfo(float).eps)
    return np.asarray(np.einsum("ajr,jab,bjr->jr", net, inverse, net).clip(0) / variances)
