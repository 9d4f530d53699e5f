"""Taking the confounding out of every outcome's slope.

Least squares gives b = β + G δ, and its residuals give the loadings G. The outcomes with β = 0,
named or found, give δ.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from ....inference.intervals import chi2_tail
from ....numerics.arrays import COLLINEAR_SHARE, Array
from .factor_analysis import FactorModel
from .moderation import moderated
from .null_search import NullSearch, gram_inverse
from .residuals import Residuals

# A null outcome with more leverage than this is needed to find δ, so its own effect cannot be checked.
FULL_LEVERAGE = 1 - 1e-8


@dataclass(frozen=True)
class CrudeSlopes:
    """One contrast's least-squares slopes, with a factor model of their residuals.

    Attributes:
        crude: b, in units of each residual's standard deviation.
        crude_variance: Its variance, were the rows independent and alike.
        residual_df: The degrees of freedom of the residuals.
        inflation: What unequal variances, weights and clusters multiply each outcome's variance by.
        most_df: The degrees of freedom of that factor.
        holes: Each outcome's missing cells.
        shrinkage, prior_df: What moderation multiplies each noise by, and the degrees of freedom that it adds.
    """

    crude: Array
    crude_variance: float
    model: FactorModel
    residual_df: float
    inflation: Array | float = 1.0
    most_df: float = np.inf
    holes: Array | float = 0.0
    shrinkage: Array | float = 1.0
    prior_df: float = 0.0

    @property
    def df(self) -> float:
        return float(np.median(self.own_df))

    @cached_property
    def own_df(self) -> Array:
        own = np.maximum(self.residual_df - self.model.factors - self.holes, 1) + self.prior_df
        return np.broadcast_to(np.minimum(own, self.most_df), self.crude.shape)

    def moderated(self, residuals: Residuals) -> "CrudeSlopes":
        """The model's noises have a floor, which would make them look more alike than they are."""
        scores = np.linalg.qr(residuals.root @ (self.model.loadings / self.noise[:, None]))[0]
        left = np.square(residuals.root - scores @ (scores.T @ residuals.root)).sum(axis=0) + COLLINEAR_SHARE
        variances = left * self.residual_df / self.df * residuals.units**2
        posterior, prior_df = moderated(variances, np.maximum(self.df - residuals.holes, 1))
        return replace(self, shrinkage=posterior / (self.noise * residuals.units**2), prior_df=prior_df)

    @cached_property
    def noise(self) -> Array:
        """Ψ, corrected for the factors that were fitted."""
        return self.shrinkage * self.model.noise * self.residual_df / (self.residual_df - self.model.factors)

    @cached_property
    def score_noise(self) -> Array:
        """(G'Ψ⁻¹G)⁻¹, the covariance of the error in a row's factor scores."""
        loadings = self.model.loadings
        return gram_inverse(loadings.T / self.noise @ loadings)

    @cached_property
    def unit(self) -> Array:
        """The standard error of each slope, were there no confounding."""
        return np.asarray(np.sqrt(self.crude_variance * self.noise * self.inflation))

    @cached_property
    def problem(self) -> NullSearch:
        loading_noise = (np.eye(self.model.factors) + self.score_noise) / (self.residual_df * self.crude_variance)
        loadings = self.model.loadings / self.unit[:, None]
        return NullSearch(self.crude / self.unit, loadings, loading_noise, attenuated=self.prior_df > 0)

    def robust(self, residuals: Residuals, contrast: Array, shift: Array, pooled: bool) -> "CrudeSlopes":
        """With sandwich variances; `pooled` shrinks them to their mean, as far as their scatter could be chance."""
        loadings = self.model.loadings
        scoring = loadings / self.noise[:, None] @ self.score_noise
        ratios, chance = residuals.design_effects(contrast, scoring, loadings, shift)
        lost = short = np.ones(len(ratios))
        if residuals.filling and residuals.filling.losses:
            both = residuals.filling.losses.factors(contrast, 1 - 1 / self.problem.variance(shift))
            lost, short = (each[residuals.used] for each in both)
        ratios, chance = ratios / short, chance / short**2
        if pooled:
            kept = 0 if self.prior_df else max(1 - chance.mean() / max(ratios.var(), np.finfo(float).tiny), 0)
            # Fitted factors shrink the residuals most where the lever is longest, so a mean below 1 is not believed.
            ratios = max(ratios.mean(), 1) + kept * (ratios - ratios.mean())
        sampling = residuals.rows.sampling
        most_df = np.inf if self.prior_df and not sampling.clustered else sampling.df
        return replace(self, inflation=ratios * lost, most_df=most_df, holes=residuals.holes)


@dataclass(frozen=True)
class Shift:
    """The effects when δ is fitted to `nulls`. A null's own effect comes from the other nulls.

    Attributes:
        widening, calibration: Factors on the variance of δ, and on every standard error.
        found: The shift as the search found it, if these nulls are only the densest of its own.
    """

    slopes: CrudeSlopes
    nulls: Array
    widening: float = 1.0
    calibration: float = 1.0
    found: "Shift | None" = None

    @property
    def broad(self) -> "Shift":
        return self.found or self

    @cached_property
    def delta(self) -> Array:
        return self.slopes.problem.solve(self.nulls)

    @cached_property
    def standardised(self) -> Array:
        return self.slopes.problem.standardised(self.delta)

    @cached_property
    def leverage(self) -> Array:
        loadings = self.slopes.problem.loadings
        inverse = gram_inverse(loadings[self.nulls].T @ loadings[self.nulls])
        return np.asarray(np.vecdot(loadings @ inverse, loadings))

    @property
    def spare(self) -> int:
        """How many more nulls there are than δ needs."""
        return int(self.nulls.sum()) - len(self.delta)

    @cached_property
    def disagreement(self) -> tuple[float, float]:
        """The mean square of the nulls' standardised residuals, and its p-value; NaN if none is spare."""
        if self.spare <= 0:
            return np.nan, np.nan
        total, df = float(np.sum(self.standardised[self.nulls] ** 2)), self.slopes.df
        return total / self.spare, chi2_tail(total * max(df - 2, 1) / df, self.spare)

    @cached_property
    def spread(self) -> float:
        """How many times wider than theory says the bulk of the statistics is."""
        return self.slopes.problem.spread(self.standardised, self.slopes.df)

    @property
    def majority_shortfall(self) -> float:
        """How many nulls a majority lacks, if as many effects hide within the cutoff as lie within twice it."""
        problem, sizes = self.slopes.problem, np.abs(self.standardised)
        hidden = np.sum(~self.nulls & (sizes < 2 * problem.cutoff))
        return max(problem.majority - float(self.nulls.sum() - hidden), 0)

    @cached_property
    def estimates(self) -> tuple[Array, Array]:
        """β and its standard errors."""
        unit = self.slopes.unit * np.sqrt(self.slopes.problem.variance(self.delta))
        left_out = np.where(self.nulls, 1 - self.leverage, 1.0)
        left_out[left_out < 1 - FULL_LEVERAGE] = np.nan
        variances = 1 + self.widening * self.leverage / left_out
        return unit * self.standardised / left_out, unit * self.calibration * np.sqrt(variances)

    def p_values(self) -> Array:
        estimates, std_errors = self.estimates
        return np.asarray(2 * special.stdtr(self.slopes.own_df, -np.abs(estimates / std_errors)))

    def with_factors(self, factors: int, keep_nulls: bool) -> "Shift":
        """The answer after one step of factor analysis towards another number of factors."""
        slopes = replace(self.slopes, model=self.slopes.model.resized(factors))
        nulls = self.nulls if keep_nulls else slopes.problem.refine(slopes.problem.solve(self.nulls))
        return replace(self, slopes=slopes, nulls=nulls)

    def loading_evidence(self) -> float:
        """The p-value of the hypothesis that some combination of the factors touches none of the nulls."""
        slopes = self.slopes
        loadings = slopes.problem.loadings[self.nulls]
        root = np.linalg.cholesky(slopes.problem.loading_noise)
        weakest = np.linalg.svd(np.linalg.solve(root, loadings.T), compute_uv=False)[-1]
        return chi2_tail(weakest**2, self.spare + 1)
