"""Which covariates act on a curve or in products, and the rows with those terms added."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from scipy import special

from ..data import Block, Derived, Layout, Role, Rows, Variable, without_copies
from ..numerics.arrays import Array, residual_forms
from .splines import AdditiveBlock, fit_splines

# A covariate gets a curve when it needs one at this level, allowing for how many were tried.
CURVE_LEVEL = 0.01
# A curve too faint to be seen in the outcome biases the effect by up to three times its correlation with
# the treatment, in standard errors. Under this correlation that costs at most a point of coverage.
BALANCED = 0.1
# Further knots change a smooth curve by less than its noise at a million rows.
MOST_KNOTS = 7
# Harrell's (2015) rule for a stable regression; the curves with the most evidence are taken first.
ROWS_A_COEFFICIENT = 15
# The product of two rarer indicators marks too few rows for a score test.
COMMON_SHARE = 0.05

# Products are many, so they are tried on the first outcome and the last column of the treatment alone.
_PRODUCT_RESIDUALS = [1, -1]

Pair: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
class Curvature:
    """Score tests of each numeric covariate's two bends, |x| and x clipped at ±1, net of (1, x); and of products.

    As in double selection (Belloni, Chernozhukov and Hansen 2014), a term is wanted if it predicts
    an outcome, or if the treatment is out of balance in it.

    Attributes:
        statistic, p_value: The largest χ² of any covariate for any outcome, and its Bonferroni p-value.
        curved: The covariates that want a curve, the clearest first.
        products: The pairs of covariates' columns that want a product, likewise.
    """

    statistic: float
    p_value: float
    curved: tuple[Variable, ...]
    products: tuple[Pair, ...] = ()

    @classmethod
    def of(
        cls,
        rows: Rows,
        features: Callable[[Block], Array],
        candidates: Mapping[int, Variable],
        outcomes: Array,
        treatment: Array | None = None,
        multiplied: Sequence[int] = (),
    ) -> "Curvature | None":
        """One pass, or `None` without candidates.

        `candidates` are numbers by their positions among the `features`, whose first is 1, and
        `multiplied` are the positions whose products are tried.
        `outcomes` and `treatment` are the forms of residuals given the covariates.
        """
        if not candidates and len(multiplied) < 2:
            return None
        treatment = outcomes[:, :0] if treatment is None else treatment
        crosses, squares, gram, of_products = rows.reduce(
            partial(_sums, features, list(candidates), list(multiplied), outcomes, treatment)
        )
        bends, statistic, p_value = _wanted(_explained(crosses, squares, gram), 2, treatment.shape[1], rows.effective_n)
        variables = list(candidates.values())
        curved = tuple(variables[j] for j in bends)
        if len(multiplied) < 2:
            return cls(statistic, p_value, curved)
        first, second = np.triu_indices(len(multiplied), 1)
        sizes, *moments = of_products[:, first, second].astype(float)
        explained = np.square(moments).T / np.outer(sizes, np.diag(gram)[_PRODUCT_RESIDUALS]).clip(np.finfo(float).tiny)
        pairs, largest, least = _wanted(explained, 1, min(treatment.shape[1], 1), rows.effective_n)
        products = tuple((multiplied[first[j]] - 1, multiplied[second[j]] - 1) for j in pairs)
        return cls(max(statistic, largest), min(1.0, 2 * min(p_value, least)), curved, products)

    @classmethod
    def of_roles(cls, rows: Rows, *roles: str) -> "Curvature | None":
        """With every column of `roles` as an outcome, net of the covariates and of the roles before its own."""
        numeric, read = numeric_covariates(rows.layout), ("covariates", *roles)
        if not numeric:
            return None
        gram = rows.role_gram(*read)
        unit, ends = np.eye(len(gram)), 1 + np.cumsum([rows.layout.width(role) for role in read])
        residuals = [residual_forms(gram, unit[:, start:end], unit[:, :start]) for start, end in pairwise(ends)]
        return cls.of(rows, lambda block: block.matrix(*read), numeric, np.hstack(residuals))

    def names(self, layout: Layout) -> list[str]:
        labels = layout.labels("covariates") if self.products else []
        return [each.name for each in self.curved] + [f"{labels[i]} × {labels[j]}" for i, j in self.products]


def _wanted(explained: Array, df: int, balances: int, n: float) -> tuple[list[int], float, float]:
    """From each term's R² for each residual, the last `balances` the treatment's: the terms, and the test."""
    if not explained.size:
        return [], 0.0, 1.0
    statistics, outcomes = explained * n, explained.shape[1] - balances
    seen = statistics > special.chdtri(df, CURVE_LEVEL / explained.size)
    seen[:, outcomes:] &= explained[:, outcomes:] > BALANCED**2
    wanted, largest = np.flatnonzero(seen.any(axis=1)), float(statistics[:, :outcomes].max())
    order = np.argsort(-statistics[wanted].max(axis=1))
    return wanted[order].tolist(), largest, min(1.0, explained.size * float(special.chdtrc(df, largest)))


def common_covariates(layout: Layout) -> list[int]:
    """The positions, as in `numeric_covariates`, of all plain numbers and indicators but the rare."""
    encoded = enumerate(((part, i) for part, kept in layout.parts["covariates"] for i in kept), 1)
    return [j for j, (part, i) in encoded if isinstance(part, Variable) and _rarer_share(part, i) >= COMMON_SHARE]


def _rarer_share(variable: Variable, column: int) -> float:
    if variable.levels:
        return variable.counts[column + 1] / sum(variable.counts)
    share = (variable.centre - variable.low) / (variable.high - variable.low)
    return min(share, 1 - share) if variable.two_valued else 1.0


def numeric_covariates(layout: Layout) -> dict[int, Variable]:
    """Those with more than two values, by their positions in `block.matrix("covariates", ...)`."""
    encoded = enumerate((part for part, kept in layout.parts["covariates"] for _ in kept), 1)
    return {j: part for j, part in encoded if isinstance(part, Variable) and not part.levels and not part.two_valued}


def with_curves(rows: Rows, curved: Sequence[Variable], rows_a_fit: float, products: Sequence[Pair] = ()) -> Rows:
    """The rows with some products and natural splines, as far as `rows_a_fit`, such as an arm's, can bear them."""
    layout, room = rows.layout, max(int(rows_a_fit / ROWS_A_COEFFICIENT), MOST_KNOTS - 2)
    products, extended = products[: room // 2 if curved else room], rows
    if products:
        labels = [f"product {j + 1}" for j in range(len(products))]
        part = Derived(
            "products", labels, layout.inputs("covariates"), layout, partial(_products, np.array(products).T)
        )
        extended = extended.adding(covariates=part)
    if curved:
        splines = fit_splines(rows, partial(_standardised, curved), MOST_KNOTS)
        owners = splines.owners[splines.width :][: room - len(products)]
        labels = [f"bend {i + 1} of {curved[owner].name}" for i, owner in enumerate(owners)]
        part = Derived("curves", labels, [each.name for each in curved], layout, partial(bends_of, curved, splines))
        extended = extended.adding(covariates=part) if labels else extended
    if extended is rows:
        return rows
    return replace(without_copies(extended, {"covariates": Role.covariates(None)}), summary=rows.summary)


def _products(pairs: Array, block: Block) -> Array:
    columns = block["covariates"].T
    return np.asarray(columns[pairs[0]] * columns[pairs[1]]).T


def _standardised(variables: Sequence[Variable], block: Block) -> Array:
    return np.array([(block.column(each.name) - each.centre) / each.scale for each in variables]).T


def bends_of(variables: Sequence[Variable], splines: AdditiveBlock, block: Block) -> Array:
    return splines.bends(_standardised(variables, block))


def _sums(
    features: Callable[[Block], Array],
    positions: list[int],
    multiplied: list[int],
    outcomes: Array,
    treatment: Array,
    block: Block,
) -> tuple[Array, Array, Array, Array]:
    """Of the bends with (1, the residuals), and with (x, each other); of the residuals; and of the products."""
    matrix = features(block).T
    own, imbalance = outcomes.T @ matrix, treatment.T @ matrix
    # The product finds a curve that has opposite signs in two arms.
    residuals = np.vstack([matrix[:1], own, *(own[0] * imbalance[:1]), imbalance])
    # Single precision halves the time, and a block's sums need few digits.
    x, single = _in_single(matrix, positions), residuals.T.astype(np.float32)
    terms = np.abs(x), x.clip(-1, 1), x
    weighted = [term * block.weight.astype(np.float32) for term in terms] if block.weighted else terms
    crosses = np.array([term @ single for term in weighted], dtype=float)
    squares = np.array([[np.vecdot(weighted[i], terms[j]) for j in range(3)] for i in range(2)], dtype=float)
    x = x if multiplied == positions else _in_single(matrix, multiplied)
    scaled, squared = x * block.weight.astype(np.float32) if block.weighted else x, x * x
    products = [
        (scaled * x if block.weighted else squared) @ squared.T,
        *((scaled * single[:, j]) @ x.T for j in _PRODUCT_RESIDUALS),
    ]
    return crosses, squares, block.gram(residuals.T), np.array(products)


def _in_single(matrix: Array, positions: list[int]) -> Array:
    return np.array([matrix[j] for j in positions], dtype=np.float32).reshape(len(positions), matrix.shape[1])


def _explained(crosses: Array, squares: Array, gram: Array) -> Array:
    """The R² of each residual on each covariate's bends, net of (1, x), where x has mean 0 and variance 1."""
    crosses, squares, gram = (each / gram[0, 0] for each in (crosses, squares, gram))
    means, slopes = crosses[:2, :, 0], squares[:, 2]
    covariance = squares[:, :2] - means[:, None] * means - slopes[:, None] * slopes
    net = crosses[:2, :, 1:] - means[..., None] * gram[0, 1:] - slopes[..., None] * crosses[2, :, 1:]
    inverse = np.linalg.pinv(covariance.transpose(2, 0, 1), rtol=1e-4, hermitian=True)
    variances = np.maximum(np.diag(gram)[1:] - gram[0, 1:] ** 2, np.finfo(float).eps)
    return np.asarray(np.einsum("ajr,jab,bjr->jr", net, inverse, net).clip(0) / variances)
