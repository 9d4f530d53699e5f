"""Step 3: the structural function, from the regression of the outcome on the treatment's embedding."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ....data import Block, Rows, Sandwich
from ....equations.minimax import SMALLEST_NOISE
from ....inference.estimates import Estimates, FirstStage
from ....inference.rank import ChiSquare, chi_square
from ....numerics.arrays import COLLINEAR_SHARE, Array
from ....safeguards.small_samples import LeverageCorrection
from .crude_bends import CrudeBends
from .plan import FitSizes
from .posterior import Posterior
from .sums import Sums, Variables
from .surface import COMMON_WAVES, spectrum


@dataclass(frozen=True)
class MomentNoise:
    """The sampling noise at the first fit.

    Attributes:
        covariance: Of the moments Eₙ P e, the error of step 2 included; then of the average over the covariates
            for each modified function of the basis; then of the first reading's mean less the average's.
        variance: The constant variance of e that would make the moments as noisy as they are.
        moment_gram: The covariance that the fit assumes for Eₙ P e, over `variance` / n. Moments that step 2
            makes uncertain then count for less.
        strength: The robust F of the first stage's prediction, net of the covariates; 0 if it misleads.
        leverage: How many units lie behind the curve's slope and its level.
    """

    covariance: Array
    variance: float
    moment_gram: Array
    df: float
    strength: float
    leverage: LeverageCorrection

    @classmethod
    def of(cls, rows: Rows, sample: Block, sums: Sums) -> "MomentNoise":
        variables, surface, readings, pilot = sums.variables, sums.surface, sums.variables.law.readings, sums.pilot
        size, levels = surface.size, surface.levels
        moved, dose = sums.first_stage
        relevance, reach = moved @ sums.gram @ dose, moved @ sums.gram @ moved
        # The first fit shares the bias of many instruments, which would hide part of the noise.
        residual = sums.residual(pilot.coefficients)
        residual = residual - moved @ sums.gram @ residual / relevance * dose
        forms = np.vstack([residual, moved, dose - relevance / reach * moved])
        modified, centres = surface.table(pilot.coefficients)[surface.modified], sums.mean_modifiers[:, None]

        def scores(block: Block) -> Array:
            values, weight = variables(block).T, block.weight / block.count
            residual, prediction, unexplained = forms @ values
            drift = readings.each(block)[0] - readings.average(block)
            curve = [values[:size] * residual, modified @ (values[:levels] - centres), drift]
            return np.vstack([*curve, prediction * unexplained, prediction**2 * weight, weight]).T

        found = rows.sampled_sandwich(scores, variables.width)
        covariance = found.covariance[:-3, :-3].copy()
        squares = Sandwich(found.mean[-2:], found.covariance[-2:, -2:], found.df[-2:])
        variance = sums.n * np.sum(pilot.inverse * covariance[:size, :size]) / np.sum(pilot.inverse * sums.test_gram)
        variance = max(float(variance), SMALLEST_NOISE)
        law_error = _law_error(sample, variables, pilot.coefficients, variables(sample)[:, :size])
        covariance[:size, :size] += law_error
        return cls(
            covariance=covariance,
            variance=variance,
            moment_gram=sums.test_gram + law_error * sums.n / variance,
            df=float(found.df[levels]),
            strength=float(max(relevance, 0) ** 2 / max(found.covariance[-3, -3], SMALLEST_NOISE / sums.n)),
            leverage=replace(LeverageCorrection.of_means(rows, squares, 0), least_variances=np.zeros(0)),
        )

    def attached_to(self, curve: Estimates) -> Estimates:
        """With the degrees of freedom and the first stage that the safeguards use."""
        first_stage = FirstStage(1 / max(self.strength, 1), np.zeros(len(curve.values)))
        return replace(curve, df=self.df, first_stage=first_stage)


def _law_error(sample: Block, variables: Variables, coefficients: Array, tests: Array) -> Array:
    """The covariance that the error of step 2 adds to the means of `tests` times the residual."""
    surface = variables.surface
    cosines, sines = np.split((surface.table(coefficients) @ surface.modifiers(sample))[2:], 2)
    errors = variables.law.error_root(sample, surface.frequencies, cosines - 1j * sines)
    root = sample.cross(tests, errors) / sample.weight.sum()
    return root @ root.T


@dataclass(frozen=True)
class SecondStage:
    """f, in standard units of the treatment and of the outcome.

    Attributes:
        coefficients, gain: θ, and the matrix through which the moments move it.
        curve: The coefficients of E f(x, W) on the basis of the treatment, with their sampling covariance.
        bias_covariance: That of the penalty's bias in those, under the posterior.
        rivals: Their values if the prior is centred on a line, and if the crude bends are the true ones.
        unaided: The curve that the instruments give without the crude bends.
        misfit: How much larger the moments' χ² is at the first rival than at that one.
        length: The geometric mean of the kernel's length.
    """

    sums: Sums
    noise: MomentNoise
    coefficients: Array
    gain: Array
    curve: Estimates
    bias_covariance: Array
    rivals: tuple[Array, Array]
    unaided: Estimates
    misfit: float
    length: float

    @classmethod
    def fit(cls, rows: Rows, plan: FitSizes, sums: Sums, lengths: Array, crude: CrudeBends | None) -> "SecondStage":
        surface, noise = sums.surface, MomentNoise.of(rows, plan.sample, sums)
        equations, common = sums.equations(noise.variance, noise.moment_gram), surface.groups == COMMON_WAVES
        shapes = [surface.shape(spectrum(surface.frequencies, length)) for length in lengths]
        priors = [np.where(common, sums.outcome_variance * shape, np.inf) for shape in shapes]
        posterior = Posterior.of(equations, lengths, priors, noise.variance)
        averaging = surface.averaging(sums.mean_modifiers)

        def mean_curve(coefficients: Array, inverse: Array) -> Estimates:
            values, lever = averaging @ coefficients, averaging @ inverse @ equations.lever
            jacobian = np.column_stack([lever, np.eye(len(values))[:, surface.modified], -surface.derivative(values)])
            return noise.attached_to(Estimates(values, jacobian @ noise.covariance @ jacobian.T))

        def chi_square_at(coefficients: Array) -> float:
            """Up to a constant."""
            return float(coefficients @ (equations.gram @ coefficients - 2 * equations.target) / posterior.unit)

        crude = crude or CrudeBends(np.zeros(surface.size), np.zeros(1), blur=1.0)
        # The estimate is steadier with half of the band's caution.
        weights, for_band = (posterior.weights(each, crude.log_likelihood) for each in (crude.blur / 2, crude.blur))
        coefficients, inverse = posterior.mean(weights), posterior.inverse(for_band)
        gain, alone = inverse @ equations.lever, posterior.weights(caution=1.0)
        shrinkage = (inverse - gain @ noise.moment_gram @ gain.T) * posterior.unit
        estimate = coefficients + crude.pull(posterior, equations, crude.blur / 2)
        crude_bias = inverse @ equations.gram @ crude.coefficients - crude.coefficients
        return cls(
            sums,
            noise,
            estimate,
            gain,
            curve=mean_curve(estimate, inverse),
            bias_covariance=averaging @ (shrinkage + posterior.scatter(for_band, coefficients)) @ averaging.T,
            rivals=(averaging @ coefficients, averaging @ (coefficients - crude_bias)),
            unaided=mean_curve(posterior.mean(alone), posterior.inverse(alone)),
            misfit=chi_square_at(coefficients) - chi_square_at(posterior.mean(alone)),
            length=float(np.exp(weights.sum(axis=1) @ np.log(posterior.lengths))),
        )

    def overidentification(self, rows: Rows, sample: Block) -> ChiSquare | None:
        """With several instruments, the test that none predicts the residual."""
        if rows.layout.width("instruments") < 2:
            return None
        variables, residual = self.sums.variables, self.sums.residual(self.coefficients)[:, None]
        moments = rows.sandwich(lambda block: block["instruments"] * (variables(block) @ residual), variables.width)
        law_error = _law_error(sample, variables, self.coefficients, sample["instruments"])
        return chi_square(moments.mean, moments.covariance + law_error, rows.units)

    def with_each_direct_effect(self, rows: Rows, curve: Estimates) -> Iterator[Estimates]:
        """The curve if one instrument also adds δ Z to the outcome, with δ fitted to that instrument's moment."""
        variables, sums = self.sums.variables, self.sums
        cross = rows.reduce(lambda block: block.cross(variables(block), block["instruments"]), variables.width) / rows.n
        squares = np.diag(rows.role_gram("instruments"))[1:]
        for products, square in zip(cross.T, squares, strict=True):
            absorbed = self.gain @ products[: sums.surface.size]
            free = max(square - products @ sums.sides[:, :-1] @ absorbed, COLLINEAR_SHARE)
            shift = sums.surface.averaging(sums.mean_modifiers) @ absorbed / free
            values = curve.values - shift * (products @ sums.residual(self.coefficients))
            added = np.outer(shift, shift) * free * self.noise.variance / sums.n
            yield replace(curve, values=values, covariance=curve.covariance + added)
