"""Estimating equations solved one after another, and the sandwich variance of the whole stack.

As in `iv`, a *form* c stands for the variable f'c, where f holds a row's features. Each step
solves Σₖ Eₙ (f'Tₖ) ρₖ = 0, where the Tₖ are test forms, and the residuals ρₖ depend on the step's own
predictor f'Rθ and on those of earlier steps. The stack's Jacobian J is block triangular, so the
influence −∇'J⁻¹g of any quantity comes from one backward sweep, and then one pass over the rows.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from ..data import Block, Rows
from ..inference.estimates import Estimates
from ..numerics.arrays import Array, inner_products, weighted_gram
from ..numerics.dual import Dual
from ..numerics.merging import merge, merge_all
from ..numerics.newton import Search, newton
from ..numerics.rare_codes import CodedMatrix

Features: TypeAlias = Callable[[Block], Array]
# From a block and its features, some values for each row.
RowValues: TypeAlias = Callable[[Block, Array], Array]
# From a block, its features and some test forms, each form's equation at each row (one row a form).
Scores: TypeAlias = Callable[[Block, Array, Array], Array]
# Derivatives in the coefficients of each step, along the last axis.
Gradient: TypeAlias = Mapping["Solution", Array]

# With many features, forming a Jacobian costs several times as much as the equations.
# Secant steps repay that from the first width, or from the second if they start with a guess at the Jacobian.
COSTLY_WIDTH, GUESSED_WIDTH = 64, 20


def chained(outer: Array, gradient: Gradient) -> Gradient:
    """The chain rule: the gradient of `outer @ x`, from that of x."""
    return {solution: outer @ inner for solution, inner in gradient.items()}


def summed(gradients: Sequence[Gradient]) -> Gradient:
    return merge_all(gradients) or {}


@dataclass(frozen=True)
class Predictor:
    """A form that depends on estimated coefficients, or on none."""

    form: Array
    gradient: Gradient = field(default_factory=dict)

    @classmethod
    def combination(cls, predictors: Sequence["Predictor"], weights: Sequence[float] | Array) -> "Predictor":
        pairs = list(zip(predictors, weights, strict=True))
        gradients = [{step: weight * inner for step, inner in each.gradient.items()} for each, weight in pairs]
        return cls(np.sum([weight * each.form for each, weight in pairs], axis=0), summed(gradients))

    def padded(self, size: int) -> "Predictor":
        """The same among `size` features, where the shorter list of features begins the longer."""
        lift = np.eye(size, len(self.form))
        return Predictor(lift @ self.form, chained(lift, self.gradient))

    def projected(self, matrix: Array) -> "Quantities":
        return Quantities(matrix @ self.form, chained(matrix, self.gradient))


@dataclass(frozen=True)
class Quantities:
    """Numbers whose variance is wanted. `own` is the influence that they have at fixed coefficients."""

    values: Array
    gradient: Gradient = field(default_factory=dict)
    own: RowValues | None = None

    def among_first(self, size: int) -> "Quantities":
        """For use with more features, which begin with the `size` that these know of."""
        own = self.own
        return replace(self, own=own and (lambda block, features: own(block, features[:, :size])))


@dataclass(frozen=True, eq=False)
class Solution:
    """One solved step.

    Attributes:
        tests: The Tₖ, one above the other.
        moments: Eₙ f ρ₁.
        curvature: The derivative of `moments` in the form of the step's predictor.
        earlier: The derivative of the step's equations in earlier coefficients.
        generated: The derivative of the step's predictor in earlier coefficients.
    """

    coefficients: Array
    regressors: Array
    tests: Array
    moments: Array
    curvature: Array
    scores: Scores
    earlier: Gradient = field(default_factory=dict)
    generated: Gradient = field(default_factory=dict)

    @property
    def jacobian(self) -> Array:
        return inner_products(self.curvature, self.tests[: len(self.curvature)], self.regressors)

    @cached_property
    def depth(self) -> int:
        return 1 + max((solution.depth for solution in self.earlier), default=0)

    @property
    def fitted(self) -> Predictor:
        return Predictor(self.regressors @ self.coefficients, {self: self.regressors, **self.generated})

    def part(self, columns: slice | Array) -> Predictor:
        """The share of the predictor that comes from some fixed regressors."""
        forms = np.zeros_like(self.regressors)
        forms[:, columns] = self.regressors[:, columns]
        return Predictor(forms @ self.coefficients, {self: forms})

    def linear(self, matrix: Array, offset: Array | float = 0.0) -> Quantities:
        """matrix · coefficients + offset."""
        return Quantities(matrix @ self.coefficients + offset, {self: matrix})

    def further_moments(self, forms: Array) -> Quantities:
        """Eₙ (f'c) ρ for forms c that the step did not set to zero. It must have one residual and no inputs."""
        gradient = chained(forms.T @ self.curvature, self.fitted.gradient)
        scores = self.scores
        return Quantities(forms.T @ self.moments, gradient, lambda block, features: scores(block, features, forms))

    def with_generated(self, predictors: Sequence[Predictor]) -> "Solution":
        """The same step, allowing for the error in its last regressors, which are its last tests too."""
        count = len(predictors)
        generated = Predictor.combination(predictors, self.coefficients[-count:]).gradient
        places = np.eye(len(self.coefficients))[-count:]
        through_tests = [
            chained(np.outer(place, self.moments), each.gradient)
            for place, each in zip(places, predictors, strict=True)
        ]
        earlier = summed([chained(self.tests.T @ self.curvature, generated), *through_tests])
        return replace(self, earlier=earlier, generated=generated)


@dataclass(frozen=True)
class Partly:
    """A `change` to a target in the rows that the 0/1 form `marked` picks, whose Eₙ I f f' is `gram`."""

    marked: Array
    gram: Array
    change: Predictor


def solve_linear(
    gram: Array,
    tests: Array,
    regressors: Array,
    target: Predictor,
    inside: Array | None = None,
    partly: Partly | None = None,
) -> Solution:
    """Solve Eₙ (f'T) (f'Rθ − target) = 0. With the 0/1 form `inside`, `gram` and Eₙ cover those rows only."""
    tested = tests.T @ gram
    further, earlier = np.zeros(len(gram)), chained(-tested, target.gradient)
    if partly:
        further = partly.gram @ partly.change.form
        earlier = summed([earlier, chained(-tests.T @ partly.gram, partly.change.gradient)])
    coefficients = np.linalg.solve(tested @ regressors, tested @ target.form + tests.T @ further)
    residual = regressors @ coefficients - target.form

    def scores(block: Block, features: Array, forms: Array) -> Array:
        found = np.array([*forms.T, residual, *[inside] * (inside is not None)]) @ features.T  # one read of them
        tested, values = found[: forms.shape[1]], found[forms.shape[1]]
        if partly:
            values -= (features @ partly.marked) * (features @ partly.change.form)
        tested *= values if inside is None else values * found[-1]
        return np.asarray(tested)

    return Solution(coefficients, regressors, tests, gram @ residual - further, gram, scores, earlier)


@dataclass(frozen=True)
class Equations:
    """A step that needs Newton's method.

    Attributes:
        residuals: From a block, its features, the step's own predictor and then the `inputs`, one
            residual for each of the `tests`. Only the first depends on the own predictor, and rises with it.
        curvature: A guess at the solution's, such as a similar model's.
    """

    regressors: Array
    tests: Sequence[Array]
    residuals: Callable[..., Sequence[Dual]]
    start: Array
    inputs: Sequence[Predictor] = ()
    curvature: Array | None = None

    def search(self, rows: Rows, features: Features, evaluations: int | None = None) -> Search[tuple[Array, Array]]:
        """Look for the root, with one pass for each trial."""
        tests, width = np.vstack(self.tests), len(self.regressors)

        def evaluate(point: Array) -> tuple[Array, Array, tuple[Array, Array]]:
            sums = rows.reduce(partial(_newton_sums, features, self.at(point)), width)
            moments, curvature = sums[0] / rows.n, sums[1] / rows.n
            return (
                moments @ tests,
                inner_products(curvature, tests[:width], self.regressors),
                (moments[:width], curvature),
            )

        def glance(point: Array) -> Array:
            return np.asarray(rows.reduce(partial(_moment_sums, features, self.at(point)), width) @ tests / rows.n)

        if not (rows.is_cached and width >= (COSTLY_WIDTH if self.curvature is None else GUESSED_WIDTH)):
            return newton(evaluate, self.start, evaluations)
        guess = None if self.curvature is None else inner_products(self.curvature, tests[:width], self.regressors)
        return newton(evaluate, self.start, evaluations, glance, guess)

    def at(self, point: Array) -> "RowFunction":
        return RowFunction(self.residuals, np.array([self.regressors @ point, *(each.form for each in self.inputs)]))

    def solution(self, rows: Rows, features: Features, root: Search[tuple[Array, Array]]) -> Solution:
        residuals, tests = self.at(root.point), np.vstack(self.tests)
        earlier: Gradient = {}
        if self.inputs:
            slopes = rows.reduce(partial(_input_sums, features, residuals, self.tests), len(self.regressors))
            earlier = summed([chained(total / rows.n, self.inputs[i - 1].gradient) for i, total in slopes.items()])
        return Solution(root.point, self.regressors, tests, *root.kept, residuals.scores, earlier)


@dataclass(frozen=True)
class RowFunction:
    """Functions of a block, its features and some predictors, whose `forms` (one a row) are fixed."""

    function: Callable[..., Sequence[Dual]]
    forms: Array

    def __call__(self, block: Block, features: Array, varying: range = range(0)) -> Sequence[Dual]:
        """The functions' values, with their slopes in the predictors that are `varying`."""
        predictors = [Dual(row, {i: 1.0} if i in varying else {}) for i, row in enumerate(self.forms @ features.T)]
        return self.function(block, features, *predictors)

    def scores(self, block: Block, features: Array, forms: Array) -> Array:
        found = self(block, features)
        tests = forms.reshape(len(found), features.shape[1], -1)
        return merge_all((each.T @ features.T) * residual.value for each, residual in zip(tests, found, strict=True))

    def slope(self, block: Block, features: Array) -> Array:
        """The slope of the first function in the first predictor."""
        return np.asarray(self(block, features, range(1))[0].slopes[0])


def _moment_sums(features: Features, residuals: RowFunction, block: Block) -> Array:
    matrix = features(block)
    return np.concatenate([block.cross(matrix, residual.value) for residual in residuals(block, matrix)])


def _newton_sums(features: Features, residuals: RowFunction, block: Block) -> tuple[Array, Array]:
    matrix = features(block)
    with np.errstate(over="ignore", invalid="ignore"):
        found = residuals(block, matrix, range(1))
        moments = np.concatenate([block.cross(matrix, residual.value) for residual in found])
        weight = block.weight * found[0].slopes[0]
        return moments, matrix.gram(weight) if isinstance(matrix, CodedMatrix) else weighted_gram(matrix, weight)


def _input_sums(features: Features, residuals: RowFunction, tests: Sequence[Array], block: Block) -> dict[int, Array]:
    matrix = features(block)
    found = residuals(block, matrix, range(1, len(residuals.forms)))
    return merge_all(
        {i: block.cross(matrix @ forms, (matrix.T * slope).T) for i, slope in residual.slopes.items()}
        for forms, residual in zip(tests, found, strict=True)
    )


def means(
    rows: Rows,
    features: Features,
    function: Callable[..., Sequence[Dual]],
    inputs: Sequence[Predictor],
    among: Array,
    width: int | None = None,
) -> Quantities:
    """Eₙ v / Eₙ f'among, in one pass, for each v that `function` makes of a block, its features and the inputs."""
    values = RowFunction(function, np.array([each.form for each in inputs]))
    share, totals, slopes = rows.reduce(partial(_mean_sums, features, values, among), width)
    found = totals / share

    def own(block: Block, matrix: Array, scale: float = rows.n / share) -> Array:
        return (np.array([each.value for each in values(block, matrix)]) - np.outer(found, matrix @ among)) * scale

    gradient = summed([chained(total / share, each.gradient) for total, each in zip(slopes, inputs, strict=True)])
    return Quantities(found, gradient, own)


def _mean_sums(features: Features, values: RowFunction, among: Array, block: Block) -> tuple[float, Array, Array]:
    matrix = features(block)
    found = values(block, matrix, range(len(values.forms)))
    slopes = np.zeros((len(values.forms), len(found), matrix.shape[1]))
    for j, each in enumerate(found):
        for i, slope in each.slopes.items():
            slopes[i, j] = (block.weight * slope) @ matrix
    return float(block.sum(matrix @ among)), np.array([block.sum(each.value) for each in found]), slopes


def stacked_estimates(rows: Rows, features: Features, quantities: Sequence[Quantities]) -> Estimates:
    """The quantities, one after another, with the covariance that all the steps behind them give."""
    values = np.concatenate([each.values for each in quantities])
    ends = np.cumsum([len(each.values) for each in quantities]).tolist()
    places = [slice(end - len(each.values), end) for each, end in zip(quantities, ends, strict=True)]
    owns = [(place, each.own) for place, each in zip(places, quantities, strict=True) if each.own]
    unit = np.eye(len(values))
    pending = dict(summed([chained(unit[:, at], each.gradient) for at, each in zip(places, quantities, strict=True)]))
    steps = []
    while pending:
        solution = max(pending, key=lambda each: each.depth)
        multipliers = -np.linalg.solve(solution.jacobian.T, pending.pop(solution).T)
        pending = merge(pending, chained(multipliers.T, solution.earlier))
        if len(used := np.flatnonzero(multipliers.any(axis=0))):
            place = slice(used[0], used[-1] + 1)
            steps.append((place, solution.scores, len(solution.regressors), solution.tests @ multipliers[:, place]))

    def influence(block: Block) -> Array:
        matrix, total = features(block), np.zeros((len(values), len(block)))
        for place, own in owns:
            total[place] = own(block, matrix)
        for place, scores, size, forms in steps:  # a step may know of the leading features only
            total[place] += scores(block, matrix[:, :size], forms)
        return total.T

    sandwich = rows.sandwich(influence, width=2 * len(values))
    return Estimates(values, sandwich.covariance, sandwich.df)
