"""The index of the covariates along which a covariance changes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from ..data import Block, Rows
from ..numerics.arrays import NEW_SHARE, Array, independent_columns, inner_products, residual_forms
from .covariate_terms import ROWS_A_TERM
from .curvature import CURVE_LEVEL, design_effects
from .pieces import stepwise
from .screening import MOST_TERMS


@dataclass(frozen=True)
class Products:
    """Of each `left` form with its `right` one, `less` any third."""

    left: Array
    right: Array
    less: Array | None = None

    @property
    def count(self) -> int:
        return int(self.left.shape[1])

    def __call__(self, matrix: Array) -> Array:
        values: Array = (self.left.T @ matrix) * (self.right.T @ matrix)
        return values if self.less is None else values - self.less.T @ matrix[: len(self.less)]


@dataclass(frozen=True)
class ProductMoments:
    """Of some products t of residuals, with the covariates x. Forms are in features that begin with (1, x).

    Attributes:
        candidates: The forms, of variance 1, of the covariates that rest on enough rows.
        crosses: E[f t] for each feature f; 0 beyond the covariates.
        variances: Those of the estimates of E[x t]. Unequal spread and clusters can only raise them.
    """

    gram: Array
    candidates: Array
    crosses: Array
    variances: Array

    @classmethod
    def of(
        cls, rows: Rows, features: Callable[[Block], Array], gram: Array, products: Products, fewest_rows: float
    ) -> "ProductMoments":
        """One pass. A covariate is taken to rest on n / its kurtosis rows, which for a rare level is its count."""
        end, tiny = 1 + rows.layout.width("covariates"), np.finfo(float).tiny
        centres = gram[0, 1:end]
        sums = rows.reduce(partial(_sums, features, centres, products))
        crosses, of_squares, fourth_powers, squares = (each / rows.n for each in sums)
        spreads = np.diag(gram)[1:end] - centres**2
        usable = np.flatnonzero(rows.effective_n * spreads**2 > fewest_rows * fourth_powers.clip(tiny))
        if rows.sampling.clustered:  # what the covariates explain of a cluster's products is the signal, not noise
            products = replace(products, less=np.linalg.lstsq(gram[:end, :end], crosses)[0])
        of_columns, within = design_effects(rows, features, (1 + usable).tolist(), products)
        variances = np.maximum(of_squares[usable] / spreads[usable, None], squares.clip(tiny))
        return cls(
            gram,
            np.eye(len(gram))[:, 1 + usable] / np.sqrt(spreads[usable]),
            np.eye(len(gram), end) @ crosses,
            variances * (1 + np.outer(of_columns - 1, within)) / rows.effective_n,
        )

    @classmethod
    def of_pairs(cls, rows: Rows, pairs: Callable[[Block], Array], count: int) -> "ProductMoments":
        """`pairs` gives `count` residuals and then their partners, one row each. Forms are in (1, x) alone."""
        gram = rows.role_gram("covariates")
        products = Products(*np.hsplit(np.eye(len(gram) + 2 * count)[:, len(gram) :], 2))
        return cls.of(
            rows, lambda block: np.vstack([block.matrix("covariates").T, pairs(block)]).T, gram, products, ROWS_A_TERM
        )

    def index(self, target: int, given: Array | None = None, alone: bool = False) -> Array:
        """A product's regression on the covariates that predict it beyond `given`, as one column or none.

        Those are the few that are clear one by one, or all if the rest are clear together; or the clearest `alone`.
        """
        given = np.hstack([np.eye(len(self.gram), 1), *([] if given is None else [given])])
        given = given[:, independent_columns(inner_products(self.gram, given), NEW_SHARE)]
        net, variances = residual_forms(self.gram, self.candidates, given), self.variances[:, target]
        inner, cross = inner_products(self.gram, net), net.T @ self.crosses[:, target]
        every = np.flatnonzero(np.diag(inner) > NEW_SHARE)
        if not every.size:
            return net[:, :0]
        every = every[independent_columns(inner[every][:, every], NEW_SHARE)]

        def slopes(columns: Array) -> Array:
            return np.linalg.solve(inner[columns][:, columns], cross[columns])

        prices = special.chdtri(1, CURVE_LEVEL / len(every)) * variances
        swept = np.block([[inner, cross[:, None]], [cross, 1]])
        chosen = np.array(stepwise(swept, prices, 0, 1 if alone else MOST_TERMS), dtype=int)
        rest = (slopes(every) @ cross[every] - slopes(chosen) @ cross[chosen]) / variances.mean()
        if not alone and len(every) > len(chosen) and rest > special.chdtri(len(every) - len(chosen), CURVE_LEVEL):
            chosen = every
        index = net[:, chosen] @ slopes(chosen)
        return index[:, None] / np.sqrt(index @ self.gram @ index) if chosen.size else net[:, :0]

    def cross(self, index: Array, target: int) -> float:
        """E[g t] for an index g, or 0 for none."""
        return float(np.sum(self.crosses[:, target] @ index))


def _sums(features: Callable[[Block], Array], centres: Array, products: Products, block: Block) -> tuple[Array, ...]:
    """Of (1, x) t, x² t², x⁴ and t², with x centred in the powers."""
    matrix = features(block).T
    values, x = products(matrix), matrix[: 1 + len(centres)]
    weighted, squares = values * block.weight, np.square(x[1:] - centres[:, None])
    of_squares = weighted * values
    fourth_powers = np.vecdot(squares * block.weight if block.weighted else squares, squares)
    return x @ weighted.T, squares @ of_squares.T, fourth_powers, of_squares.sum(axis=1)
