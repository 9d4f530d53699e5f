"""Step 3: the structural function, from the regression of the outcome on the treatment's embedding."""

from dataclasses import dataclass

import numpy as np

from ...data import Block, Rows
from ...equations.minimax import SMALLEST_NOISE
from ...inference.estimates import Estimates
from ...inference.rank import ChiSquare, chi_square
from ...numerics.arrays import Array
from .laws import Law
from .mixture import Posterior
from .plan import Plan
from .sums import Sums, Variables
from .surface import Surface


@dataclass(frozen=True)
class StructuralFit:
    """f, in standard units of the treatment and of the outcome.

    Attributes:
        coefficients: θ.
        curve: The coefficients of E f(x, W) on the basis of the treatment.
        strength: The robust F of the first stage's prediction, net of the covariates; 0 if it misleads.
        variables, residual: The variables of the fit, and Y − Φ'θ as a form in them.
        length: The kernel's typical length.
    """

    coefficients: Array
    curve: Estimates
    strength: float
    length: float
    variables: Variables
    residual: Array

    def overidentification(self, rows: Rows, sample: Block) -> ChiSquare | None:
        """With several instruments, the test that none predicts the residual."""
        if rows.layout.width("instruments") < 2:
            return None
        variables, residual = self.variables, self.residual[:, None]
        moments = rows.sandwich(lambda block: block["instruments"] * (variables(block) @ residual), variables.width)
        law_error = _law_error(sample, variables, self.coefficients, sample["instruments"])
        return chi_square(moments.mean, moments.covariance + law_error, rows.units)


def fit_structure(rows: Rows, plan: Plan, law: Law, surface: Surface, lengths: Array) -> StructuralFit:
    variables = Variables(law, surface)
    sums = Sums(surface, rows.gram(variables, variables.width), plan.n)
    noise = _Noise.of(rows, plan.sample, variables, sums)
    equations = sums.equations(noise.variance, noise.moment_gram)
    priors = {length: sums.prior(length) for length in lengths.tolist()}
    posterior = Posterior.of(equations, priors, noise.variance)
    curve = _curve(sums, noise, posterior, posterior.inverse @ equations.lever)
    residual = sums.residual(posterior.coefficients)
    return StructuralFit(posterior.coefficients, curve, noise.strength, posterior.length, variables, residual)


@dataclass(frozen=True)
class _Noise:
    """The sampling noise at the first fit.

    Attributes:
        covariance: Of the moments Eₙ P e, the error of step 2 included; then of the average over the covariates
            for each modified function of the basis; then of the first reading's mean less the average's.
        variance: The constant variance of e that would make the moments as noisy as they are.
        moment_gram: The covariance that the fit assumes for Eₙ P e, over `variance` / n.
    """

    covariance: Array
    variance: float
    moment_gram: Array
    df: float
    strength: float

    @classmethod
    def of(cls, rows: Rows, sample: Block, variables: Variables, sums: Sums) -> "_Noise":
        surface, readings, pilot = sums.surface, variables.law.readings, sums.pilot
        size, levels = surface.size, surface.levels
        moved, dose = sums.first_stage
        relevance, reach = moved @ sums.gram @ dose, moved @ sums.gram @ moved
        forms = np.vstack([sums.residual(pilot.coefficients), moved, dose - relevance / reach * moved])
        modified, centres = surface.table(pilot.coefficients)[surface.modified], sums.mean_modifiers[:, None]

        def scores(block: Block) -> Array:
            values = variables(block).T
            residual, prediction, unexplained = forms @ values
            drift = readings.each(block)[0] - readings.average(block)
            curve = [values[:size] * residual, modified @ (values[:levels] - centres), drift]
            return np.vstack([*curve, prediction * unexplained]).T

        sandwich = rows.sandwich(scores, variables.width)
        covariance = sandwich.covariance.copy()
        variance = sums.n * np.sum(pilot.inverse * covariance[:size, :size]) / np.sum(pilot.inverse * sums.test_gram)
        variance = max(float(variance), SMALLEST_NOISE)
        law_error = _law_error(sample, variables, pilot.coefficients, variables(sample)[:, :size])
        covariance[:size, :size] += law_error
        return cls(
            covariance=covariance[:-1, :-1],
            variance=variance,
            moment_gram=sums.moment_gram(variance, law_error),
            df=float(sandwich.df[levels]),
            strength=float(max(relevance, 0) ** 2 / max(covariance[-1, -1], SMALLEST_NOISE / sums.n)),
        )


def _law_error(sample: Block, variables: Variables, coefficients: Array, tests: Array) -> Array:
    """The covariance that the error of step 2 adds to the means of `tests` times the residual."""
    surface = variables.surface
    cosines, sines = np.split((surface.table(coefficients) @ surface.modifiers(sample))[2:], 2)
    errors = variables.law.error_root(sample, surface.frequencies, cosines - 1j * sines)
    root = sample.cross(tests, errors) / sample.weight.sum()
    return root @ root.T


def _curve(sums: Sums, noise: _Noise, posterior: Posterior, gain: Array) -> Estimates:
    """The posterior's error, with its part for noise of constant variance exchanged for the sandwich."""
    surface = sums.surface
    averaging = surface.averaging(sums.mean_modifiers)
    values, lever = averaging @ posterior.coefficients, averaging @ gain
    assumed = lever @ noise.moment_gram @ lever.T * (noise.variance / sums.n)
    jacobian = np.column_stack([lever, np.eye(len(values))[:, surface.modified], -surface.derivative(values)])
    covariance = averaging @ posterior.error @ averaging.T - assumed + jacobian @ noise.covariance @ jacobian.T
    return Estimates(values, covariance, noise.df)
