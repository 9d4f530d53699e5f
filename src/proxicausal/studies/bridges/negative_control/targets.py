"""The column that the controls should not predict, and how it is distributed given the covariates."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from ....data import Block, Rows
from ....numerics.arrays import Array, weighted_gram
from ....numerics.newton import newton

# A normal prior this wide on each coefficient keeps a fit finite where a category has no one exposed.
PRIOR_SD = 10
# A fitted probability stays this far from 0 and 1, so that its variance can be divided by.
LARGEST_LOGIT = 30


@dataclass(frozen=True)
class Weights:
    """Sampling weights, cut off at √n times their mean (Ionides 2008).

    The covariates' fits would pass through a heavier row, whose noise would then show in all the others.
    """

    largest: float

    def __call__(self, block: Block) -> Array:
        return np.minimum(block.weight, self.largest * block.count)


@dataclass(frozen=True)
class Draws:
    """What the null says of a block's rows. A control with residuals r has the score Σ r · multiplier · noise.

    Attributes:
        noise: The part that is drawn afresh: A − π for two values, or else a standardised residual.
        variance: That of the noise.
        probability: π, for a target with two values.
        adjusting: The weights that take the covariates out of a control, so that their fit's error cancels.
    """

    multiplier: Array
    noise: Array
    variance: Array
    probability: Array | None
    adjusting: Array


@dataclass(frozen=True)
class TwoValues:
    """A logistic model for which of two values a column takes. Rows with any other value count for nothing.

    Sampling weights may depend on the value, as when the exposed are oversampled, and then cannot
    stay as they are while it is redrawn. With π the population's probability and π′ the sample's,
    w (A − π) = u (A − π′) for a multiplier u that is free of that dependence.
    """

    role: str
    given: tuple[str, ...]
    values: tuple[float, float]
    weights: Weights
    in_population: Array | None = None
    in_sample: Array | None = None

    def fitted(self, rows: Rows) -> "TwoValues":
        fit = partial(_canonical_fit, rows, self.given, self._response, logistic=True)
        population = fit(self.weights) if rows.layout.sampling.weights else None
        return replace(self, in_population=population, in_sample=fit(_counts))

    def draws(self, block: Block) -> Draws:
        (drawn, inside), regressors = self._response(block), block.matrix(*self.given)
        sample = _expit(regressors @ self.in_sample)
        population = sample if self.in_population is None else _expit(regressors @ self.in_population)
        weight, noise = inside * self.weights(block), drawn - sample
        multiplier = weight / block.count * (drawn - population) / noise
        return Draws(multiplier, noise, sample * (1 - sample), sample, weight * population * (1 - population))

    def _response(self, block: Block) -> tuple[Array, Array]:
        low, high = (block.values(self.role) == value for value in self.values)
        return high * 1.0, low | high


@dataclass(frozen=True)
class Number:
    """A linear mean and a log-linear spread, times noise ε of one shape.

    With `weighted_noise`, a row's sampling weight is redrawn as part of its noise, and else it stays.
    """

    role: str
    given: tuple[str, ...]
    weights: Weights
    weighted_noise: bool = False
    mean: Array | None = None
    spread: Array | None = None

    def fitted(self, rows: Rows) -> "Number":
        gram = rows.reduce(lambda block: weighted_gram(block.matrix(*self.given, self.role), self.weights(block)))
        centred = replace(self, mean=np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]))
        return replace(centred, spread=_canonical_fit(rows, self.given, centred._distance, _counts, logistic=False))

    def draws(self, block: Block) -> Draws:
        spread, weight = np.exp(block.matrix(*self.given) @ self.spread), self.weights(block)
        multiplier = spread if self.weighted_noise else spread * weight / block.count
        return Draws(multiplier, self._residual(block) / spread, np.ones(len(block)), None, weight)

    def _residual(self, block: Block) -> Array:
        residual = block[self.role][:, 0] - block.matrix(*self.given) @ self.mean
        return np.asarray(residual * self.weights(block) / block.count if self.weighted_noise else residual)

    def _distance(self, block: Block) -> tuple[Array, Array]:
        return np.abs(self._residual(block)), np.ones(len(block))


def targets(rows: Rows, role: str, given: tuple[str, ...]) -> list[TwoValues | Number]:
    """Each arm against the first; then against the largest, since a small first arm would hide their differences."""
    variable, weights = rows.layout.variable(role), Weights(math.sqrt(rows.n))
    if variable.levels:
        arms, largest = range(1, len(variable.levels)), int(np.argmax(variable.counts))
        pairs = dict.fromkeys((reference, arm) for reference in (0, largest) for arm in arms if arm != reference)
        return [TwoValues(role, given, pair, weights) for pair in pairs]
    if variable.two_valued:
        return [TwoValues(role, given, (variable.low, variable.high), weights)]
    return [Number(role, given, weights)]


def _counts(block: Block) -> Array:
    return block.count


def _expit(logits: Array) -> Array:
    return np.asarray(special.expit(logits.clip(-LARGEST_LOGIT, LARGEST_LOGIT)))


def _canonical_fit(
    rows: Rows,
    given: tuple[str, ...],
    response: Callable[[Block], tuple[Array, Array]],
    weights: Callable[[Block], Array],
    logistic: bool,
) -> Array:
    """Logistic or Poisson coefficients. `response` gives each row's value, and whether the row is used."""
    width = 1 + rows.layout.width(*given)
    penalty = np.diag(np.arange(width) > 0) / PRIOR_SD**2

    def sums(coefficients: Array, block: Block) -> tuple[Array, Array]:
        (values, inside), regressors = response(block), block.matrix(*given)
        weight = inside * weights(block)
        means = (_expit if logistic else np.exp)(regressors @ coefficients)
        slopes = means * (1 - means) if logistic else means
        return (weight * (means - values)) @ regressors, weighted_gram(regressors, weight * slopes)

    def equations(coefficients: Array) -> tuple[Array, Array, None]:
        gradient, hessian = rows.reduce(partial(sums, coefficients))
        return (gradient + penalty @ coefficients) / rows.n, (hessian + penalty) / rows.n, None

    # At zero the mean is 1/2 or 1, and the first equation gives the response's own.
    gradient, hessian, _ = equations(np.zeros(width))
    shift = gradient[0] / hessian[0, 0]
    intercept = special.logit(1 / 2 - shift / 4) if logistic else np.log1p(-shift)
    return newton(equations, np.eye(width)[0] * intercept).point
