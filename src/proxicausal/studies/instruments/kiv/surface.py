"""The features of the structural function f(x, w): waves in the treatment, times functions of the covariates."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ....data import Block
from ....equations.ard_ridge import FREE
from ....features.splines import AdditiveBlock
from ....inference.estimates import Estimates
from ....numerics.arrays import Array
from ....numerics.order_statistics import weighted_quantiles
from ....results.dose_response import STRAY_SHARE
from .embedding import Embedding
from .plan import FitSizes
from .smooth import Candidates, Smooth

# The group of the waves that are common to everyone.
COMMON_WAVES = 0
# Waves repeat. Their period exceeds the doses' range by this many standard deviations, so that
# the two ends are unrelated, and is at least the second number, which the longest length needs.
PERIOD_MARGIN, SHORTEST_PERIOD = 6.0, 16.0
# The interquartile range of a normal column, in its standard deviations.
NORMAL_QUARTILE_RANGE = 1.349
# More would only serve a few stray doses, far from the rest.
MOST_FREQUENCIES = 64
# A kernel on the treatment of this length, in standard deviations, draws little more than parabolas.
LONGEST_LENGTH = 4.0
# A kernel needs frequencies up to this multiple of its inverse length, which hold 97% of its variance.
SPECTRUM_REACH = 3.0
# Only waves slower than this, in radians a standard deviation, vary with the covariates.
MODIFIED_FREQUENCY = 2.1


def spaced_frequencies(doses: Array, weight: Array, highest: float) -> Array:
    """Even frequencies up to `highest`, for doses in standard units; higher, if a long tail inflates that unit."""
    first, lower, upper, last = weighted_quantiles(doses, weight, np.array([STRAY_SHARE, 0.25, 0.75, 1 - STRAY_SHARE]))
    period = max(last - first + PERIOD_MARGIN, SHORTEST_PERIOD)
    highest /= min((upper - lower) / NORMAL_QUARTILE_RANGE or 1, 1)
    count = min(math.ceil(highest * period / (2 * math.pi)), MOST_FREQUENCIES)
    return np.arange(1, count + 1) * 2 * math.pi / period


def kernel_lengths(frequencies: Array) -> Array:
    """The longest length, halved for as long as the frequencies can show it."""
    halvings = math.floor(math.log2(LONGEST_LENGTH * frequencies[-1] / SPECTRUM_REACH))
    return LONGEST_LENGTH / 2 ** np.arange(max(halvings, 0) + 1)


def spectrum(frequencies: Array, length: float = 1.0) -> Array:
    """Each frequency's share of the variance of a Matérn 5/2 kernel, whose length is in standard deviations.

    Its tail is heavier than a Gaussian kernel's, so one sharp bend does not call for a rough curve throughout.
    """
    shares = (1 + (length * frequencies) ** 2 / 5) ** -3
    return shares / shares.sum()


def waves(values: Array, frequencies: Array) -> Array:
    """exp(i t x) at frequencies t₁, 2t₁, 3t₁, …: products cost a tenth as much as sines."""
    out = np.empty((len(frequencies), len(values)), dtype=complex)
    angles = frequencies[0] * values
    out[0].real, out[0].imag = np.cos(angles), np.sin(angles)
    for k in range(1, len(out)):
        np.multiply(out[k - 1], out[0], out=out[k])
    return out


def real_rows(values: Array) -> Array:
    return np.vstack([values.real, values.imag])


def from_parts(real: Array, imaginary: Array) -> Array:
    out = np.empty(real.shape, dtype=complex)
    out.real, out.imag = real, imaginary
    return out


def dose_basis(linear: Array, turned: Array) -> Array:
    """The rows 1, x, cos tx and sin tx, from x and exp(itx) or from their conditional means."""
    return np.vstack([np.ones(len(linear)), linear, turned.real, turned.imag])


def basis_at(doses: Array, frequencies: Array) -> Array:
    return dose_basis(doses, waves(doses, frequencies))


@dataclass(frozen=True)
class MeanCurve:
    """E f(x, W) as fitted, from its coefficients on a basis of the treatment. Both are in standard units."""

    coefficients: Estimates
    basis: Callable[[Array], Array]


@dataclass(frozen=True)
class Modifiers:
    """Functions of the covariates, one row each: 1, the columns, their bends, and two kernels.

    Attributes:
        dose_kernel: The covariates' part of the first stage's kernel. Without it, a bend in their
            effect on the treatment could pass for an instrument.
        outcome_kernel: A kernel for their effect on the outcome, and on the treatment's slope.
    """

    additive: AdditiveBlock
    dose_kernel: Smooth
    outcome_kernel: Smooth

    @classmethod
    def fit(cls, plan: FitSizes, embedding: Embedding) -> "Modifiers":
        sample = plan.sample
        columns = sample["covariates"]
        additive = embedding.features.additive.of_columns(0, columns.shape[1])
        if not additive.width:
            return cls(additive, Smooth(), Smooth())
        mean = embedding.predict(sample)
        linear = np.column_stack([sample.matrix("covariates"), mean, mean**2, mean**3])
        leads = np.column_stack([np.ones(len(mean)), mean])
        tuning = Candidates(columns, linear, leads, sample["outcome"][:, 0], plan)
        first = embedding.features.smooth
        lengths = {j: length for j, length in zip(first.chosen, first.lengths, strict=True) if j < additive.width}
        return cls(additive, Smooth.at(tuning, lengths), Smooth.tuned(tuning, tuning.screen()))

    @property
    def parts(self) -> list[Array]:
        """The positions of the constant, the columns, the bends and each kernel."""
        linear = self.additive.width
        ends = np.cumsum([1, linear, self.additive.size - linear, self.dose_kernel.size, self.outcome_kernel.size])
        return np.split(np.arange(ends[-1]), ends[:-1])

    def __call__(self, block: Block) -> Array:
        linear = block.matrix("covariates")
        if not self.additive.width:
            return linear.T
        others = (self.additive.bends, self.dose_kernel, self.outcome_kernel)
        return np.vstack([linear.T, *(features(linear[:, 1:]).T for features in others)])


@dataclass(frozen=True)
class Surface:
    """f(x, w) = Σₖ θₖ · modifier[k](w) · basis[k](x), where the basis is that of `dose_basis`.

    The first `levels` features are the modifiers themselves, and the next is x.

    Attributes:
        modifier, basis, groups: Each feature's two factors, and the group whose prior variance it shares.
    """

    frequencies: Array
    modifiers: Modifiers
    modifier: Array
    basis: Array
    groups: Array

    @classmethod
    def of(cls, frequencies: Array, modifiers: Modifiers) -> "Surface":
        one, columns, bends, dose_kernel, outcome_kernel = modifiers.parts
        all_waves = 2 + np.arange(2 * len(frequencies))
        slow_waves = all_waves[np.tile(frequencies < MODIFIED_FREQUENCY, 2)]
        constant, slope, curved = np.array([0]), np.array([1]), columns[list(modifiers.outcome_kernel.chosen)]
        terms = [
            (one, constant, FREE),
            (columns, constant, FREE),
            (bends, constant, 1),
            (dose_kernel, constant, 2),
            (outcome_kernel, constant, 3),
            (one, slope, FREE),
            (one, all_waves, COMMON_WAVES),
            (columns, slope, 4),
            (outcome_kernel, slope, 5),
            (curved, slow_waves, 6),
        ]
        table = [(i, j, group) for left, right, group in terms for i in left for j in right]
        return cls(frequencies, modifiers, *np.array(table).T)

    @cached_property
    def levels(self) -> int:
        return int(np.sum(self.basis == 0))

    @property
    def size(self) -> int:
        return len(self.basis)

    def shape(self, shares: Array) -> Array:
        """Each feature's relative prior variance, given each frequency's share of the kernel on the treatment."""
        return np.concatenate([[1, 1], np.tile(shares, 2)])[self.basis]

    @property
    def modified(self) -> Array:
        """The functions of the basis whose coefficients vary with the covariates."""
        return np.unique(self.basis[self.modifier > 0])

    def derivative(self, coefficients: Array) -> Array:
        """From a curve's coefficients on the basis, those of its slope."""
        cosines, sines = np.split(coefficients[2:], 2)
        return np.concatenate([coefficients[1:2], [0], self.frequencies * sines, -self.frequencies * cosines])

    def varying(self, modifiers: Array, linear: Array, turned: Array) -> list[Array]:
        """The features that involve the treatment, in some runs of rows, from the arguments of `dose_basis`."""
        common = self.levels + 1 + 2 * len(turned)
        if common == self.size:
            return [linear, turned.real, turned.imag]
        modified = modifiers[self.modifier[common:]] * dose_basis(linear, turned)[self.basis[common:]]
        return [linear, turned.real, turned.imag, modified]

    def table(self, coefficients: Array) -> Array:
        """θ with a row for each function of the basis, and a column for each modifier."""
        table = np.zeros((2 + 2 * len(self.frequencies), self.levels))
        table[self.basis, self.modifier] = coefficients
        return table

    @property
    def dose_functions(self) -> Callable[[Array], Array]:
        return partial(basis_at, frequencies=self.frequencies)

    def at(self, coefficients: Array, block: Block, doses: Array) -> Array:
        """f at these doses and the block's covariates."""
        table = self.table(coefficients)
        used = np.flatnonzero(table.any(axis=1))
        basis = basis_at(doses, self.frequencies) if used.max(initial=0) > 1 else np.vander(doses, 2, True).T
        return np.asarray(np.einsum("ji,ji->i", basis[used], table[used] @ self.modifiers(block)))

    def averaging(self, mean_modifiers: Array) -> Array:
        """The matrix that takes θ to the coefficients of E f(x, W) on the basis."""
        matrix = np.zeros((2 + 2 * len(self.frequencies), self.size))
        matrix[self.basis, np.arange(self.size)] = mean_modifiers[self.modifier]
        return matrix
