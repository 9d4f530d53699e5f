"""The moments that every search shares: one correlation matrix, and plain regression."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ...data import Block, Rows
from ...errors import NotIdentifiedError
from ...numerics.arrays import Array, residual_forms

# The design effect is a median over the products of this many pairs of variables.
DESIGN_PAIRS = 60
# The small-sample factors of the tests are positive only with a few more rows than treatments.
SPARE_ROWS = 6


@dataclass(frozen=True)
class Standardiser:
    """Reads the columns of a block as they are analysed: free of the covariates, with mean 0 and variance 1."""

    roles: tuple[str, ...]
    forms: Array

    @classmethod
    def of(cls, rows: Rows, *roles: str) -> tuple["Standardiser", Array, Array]:
        """The variables of `roles`, their correlations, and the spread that the covariates leave to each."""
        gram = rows.role_gram("covariates", *roles)
        given, own = np.split(np.eye(len(gram)), [1 + rows.layout.width("covariates")], axis=1)
        forms = residual_forms(gram, own, given)
        covariance = forms.T @ gram @ forms
        spread = np.sqrt(np.diag(covariance))
        return cls(("covariates", *roles), forms / spread), covariance / np.outer(spread, spread), spread

    def __call__(self, block: Block) -> Array:
        """One row a variable, so that each is contiguous."""
        return self.forms.T @ block.matrix(*self.roles).T


@dataclass(frozen=True)
class LeastSquares:
    """Least squares of the last variable on all the others."""

    coefficients: Array
    precision: Array
    residual_variance: float

    @classmethod
    def of(cls, covariance: Array) -> "LeastSquares":
        precision = np.linalg.inv(covariance[:-1, :-1])
        coefficients = precision @ covariance[:-1, -1]
        return cls(coefficients, precision, float(covariance[-1, -1] - coefficients @ covariance[:-1, -1]))

    def influence(self, values: Array) -> Array:
        return (self.precision @ values[:-1]) * (values[-1] - self.coefficients @ values[:-1])


@dataclass(frozen=True)
class SecondMoments:
    """The treatments and then the outcome, as `variables` reads them.

    The treatments stand in the order of their correlation with the outcome, so that no search
    can depend on their names, their units or the order in which they were listed.

    Attributes:
        units: For each treatment, the size in the user's units of a standardised effect of 1.
        simple_variances, multiple_variances: Sandwich variances of the outcome's slope on each
            treatment: alone, and beside all the others.
        df: The lesser of their degrees of freedom.
    """

    rows: Rows
    variables: Standardiser
    correlation: Array
    names: list[str]
    units: Array
    simple_variances: Array
    multiple_variances: Array
    df: Array

    @classmethod
    def of(cls, rows: Rows) -> "SecondMoments":
        layout = rows.layout
        rows.require(1 + layout.width("covariates", "treatments"))
        variables, correlation, spread = Standardiser.of(rows, "treatments", "outcome")
        listed, size = layout.names("treatments", "outcome"), len(correlation) - 1
        order = [*sorted(range(size), key=lambda j: (-round(abs(correlation[j, -1]), 10), listed[j])), size]
        variables, correlation = replace(variables, forms=variables.forms[:, order]), correlation[np.ix_(order, order)]
        scales = np.array([layout.variables[listed[j]].scale for j in order]) * spread[order]
        scores = partial(_slope_scores, variables, correlation[-1, :-1], LeastSquares.of(correlation))
        variances, df = robust_variances(rows, scores, 2 * size)
        (simple, multiple), df = np.split(variances, 2), np.minimum(*np.split(df, 2))
        names = [listed[j] for j in order[:-1]]
        multiple = multiple * leverage_factor(rows, size)
        return cls(rows, variables, correlation, names, scales[-1] / scales[:-1], simple, multiple, df)

    @property
    def size(self) -> int:
        """The number of treatments, which is also the outcome's position."""
        return len(self.names)

    @cached_property
    def n(self) -> float:
        """See `effective_rows`. It takes a pass, which plain regression does without."""
        n = effective_rows(self.rows, self.variables, self.correlation)
        if n <= self.size + SPARE_ROWS:
            raise NotIdentifiedError(
                f"These rows carry as much information as {max(n, 0):.0f} independent ones, too few for {self.size} "
                "treatments. Use fewer treatments or covariates, or less uneven weights."
            )
        return n

    @property
    def surveyed(self) -> bool:
        """Whether the rows have sampling weights or clusters."""
        return self.rows.sampling.clustered or self.rows.layout.sampling.weights is not None

    @cached_property
    def regression(self) -> LeastSquares:
        return LeastSquares.of(self.correlation)

    def plain_slopes(self, effect: str) -> tuple[Array, Array]:
        """The regression slopes that would be the effects without confounding, and their variances."""
        if effect == "total":
            return self.correlation[-1, :-1], self.simple_variances
        return self.regression.coefficients, self.multiple_variances

    def variance_scale(self, target: int) -> float:
        """What takes the place of 1/n in the variance of a slope on `target`, allowing for unequal variances."""
        return max(1 / self.n, float(self.simple_variances[target] / (1 - self.correlation[target, -1] ** 2)))


def effective_rows(rows: Rows, variables: Standardiser, correlation: Array) -> float:
    """The number of independent, equally weighted rows that would give covariances this precise.

    The product of two whitened variables has variance 1/n, unless weights, clusters or a shared scale raise it.
    """
    eigenvalues, vectors = np.linalg.eigh(correlation)
    whitened = replace(variables, forms=variables.forms @ (vectors / np.sqrt(eigenvalues) @ vectors.T))
    first, second = np.triu_indices(len(correlation), 1)
    nearest = np.argsort(second - first, kind="stable")[:DESIGN_PAIRS]
    variances, _ = robust_variances(rows, partial(_products, whitened, first[nearest], second[nearest]), DESIGN_PAIRS)
    return min(1 / float(np.median(variances)), rows.effective_n - rows.layout.width("covariates"))


def robust_variances(rows: Rows, influence: Callable[[Block], Array], width: int) -> tuple[Array, Array]:
    """Sandwich variances of slopes on variables from which the covariates were taken out, and their df."""
    sandwich = rows.sandwich(influence, width)
    return np.diag(sandwich.covariance) * leverage_factor(rows, 1 + rows.layout.width("covariates")), sandwich.df


def leverage_factor(rows: Rows, coefficients: int) -> float:
    return rows.n / (rows.n - coefficients)


def _slope_scores(variables: Standardiser, slopes: Array, regression: LeastSquares, block: Block) -> Array:
    values = variables(block)
    return np.vstack([values[:-1] * (values[-1] - slopes[:, None] * values[:-1]), regression.influence(values)]).T


def _products(variables: Standardiser, first: Array, second: Array, block: Block) -> Array:
    values = variables(block)
    return (values[first] * values[second]).T
