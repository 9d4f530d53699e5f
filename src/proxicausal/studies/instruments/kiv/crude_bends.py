"""How bent the curve can be, judged from the regression on the dose itself.

An instrument shows only averages of the curve, in which bends cancel. The plain regression of the outcome
on the dose, with a control for its first-stage residual, shows them far more sharply, but mixed with any
that the confounder adds. It is therefore never taken for the curve. It says how large and how rough the
bends are likely to be. The prior is centred on a line or on those bends, the instruments weigh the two, and
the band holds both. The confounder may undo the curve's bends, so where the instruments see more than this
regression does, the band also holds their curve alone.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from ....data import Block, Rows
from ....equations.minimax import SMALLEST_NOISE, MomentEquations
from ....features.transforms import normal_scores
from ....numerics.arrays import Array
from .embedding import Embedding
from .posterior import Posterior
from .smooth import Transform
from .sums import Sums
from .surface import COMMON_WAVES, spectrum, waves

# A hidden treatment's law given a reading is taken as normal, which misstates the bends by about this share
# of their size. Without it, a large table would put that misfit down to huge, fine bends.
CALIBRATION_ERROR = 0.1
# The best odds of the prior's being centred on these bends. Even odds gain little more on bent curves, and lose
# twice as much on a line whose confounding is bent.
MOST_ODDS = 0.3

# From a block and the frequencies: what stands for exp(itX), what stands for X, and rows of rival controls.
Terms = Callable[[Block, Array], tuple[Array, Array, Array]]


@dataclass(frozen=True)
class CrudeBends:
    """The waves' coefficients in that regression, and its log likelihood by length and amplitude.

    Attributes:
        blur: The variance of the readings' errors over that of the readings, summed over both. The more they
            blur the regression, the less it proves not to see a bend, so this is the prior's `caution`.
        odds: Those of the prior's being centred on these bends rather than on a line: the product of the
            readings' reliabilities, up to `MOST_ODDS`.
    """

    coefficients: Array
    log_likelihood: Array
    blur: float
    odds: float = 0.0

    def pull(self, posterior: Posterior, equations: MomentEquations, caution: float) -> Array:
        """How far the posterior mean moves when the prior may also be centred on these bends."""
        if not self.odds:
            return np.zeros_like(self.coefficients)
        both = posterior, posterior.about(self.coefficients, equations)
        plain, centred = (each.log_evidence(caution, self.log_likelihood) for each in both)
        on_line, on_bends = (each.mean(each.weights(caution, self.log_likelihood)) for each in both)
        return np.asarray(
            special.expit(centred - plain + math.log(self.odds)) * (self.coefficients + on_bends - on_line)
        )

    @classmethod
    def of(cls, rows: Rows, sums: Sums, terms: Terms, lengths: Array, width: int) -> "CrudeBends":
        """One pass, in which `terms` makes `width` numbers for each row.

        The first fit's line and covariate terms are taken from the outcome at the first reading. That
        reading's error is unrelated to the second, so a hidden treatment's line leaves no false bend.
        """
        surface, readings = sums.surface, sums.variables.law.readings
        known = np.where(surface.groups == COMMON_WAVES, 0, sums.pilot.coefficients)
        known[surface.levels] = sums.slope

        def variables(block: Block) -> Array:
            turned, dose, controls = terms(block, surface.frequencies)
            left_over = block["outcome"][:, 0] - surface.at(known, block, readings.each(block)[0])
            return np.vstack([np.ones(len(block)), dose, turned.real, turned.imag, controls, left_over]).T

        gram, count = rows.gram(variables, surface.size + width), 2 + 2 * len(surface.frequencies)
        spectra = [sums.outcome_variance * np.tile(spectrum(surface.frequencies, length), 2) for length in lengths]
        priors = [np.r_[np.inf, np.inf, each, np.inf] for each in spectra]
        regressions = [gram[np.ix_(*[np.r_[:count, control, -1]] * 2)] for control in range(count, len(gram) - 1)]
        noise = max(min(_left_over(each, sums.n) for each in regressions), SMALLEST_NOISE)
        if readings.repeated:
            explained = _left_over(gram[np.ix_(*[[0, 1, count, -1]] * 2)], sums.n) - noise
            noise += sums.n * CALIBRATION_ERROR**2 * max(explained, 0)
        found = [Posterior.of(MomentEquations.regression(each, sums.n), lengths, priors, noise) for each in regressions]
        best = max(found, key=lambda posterior: posterior.log_likelihood.max())
        coefficients, blur = np.zeros(surface.size), float(np.sum(1 - readings.reliabilities))
        coefficients[surface.groups == COMMON_WAVES] = best.mean(best.weights(blur))[2:count]
        return cls(coefficients, best.log_likelihood, blur, min(float(readings.reliabilities.prod()), MOST_ODDS))


def _left_over(gram: Array, n: float) -> float:
    """The residual variance of the last variable, under a ridge of one row."""
    slopes = np.linalg.solve(gram[:-1, :-1] + np.eye(len(gram) - 1) / n, gram[-1, :-1])
    return float(gram[-1, -1] - gram[-1, :-1] @ slopes)


@dataclass(frozen=True)
class ControlFunctions:
    """For a dose that is seen: its first-stage residual, and the same between normal scores.

    The second suits a dose that is a bounded or skewed function of its causes (Imbens and Newey 2009).
    """

    embedding: Embedding
    dose_scores: Transform
    mean_scores: Transform
    slope: float

    @classmethod
    def fit(cls, sample: Block, embedding: Embedding) -> "ControlFunctions":
        dose, mean = embedding.readings.average(sample), embedding.centres(sample, embedding.features(sample)).left_out
        of_dose, of_mean = normal_scores(dose, sample.weight), normal_scores(mean, sample.weight)
        covariance = np.cov(of_dose(dose), of_mean(mean), aweights=sample.weight)
        return cls(embedding, of_dose, of_mean, covariance[0, 1] / (covariance[1, 1] or 1))

    def __call__(self, block: Block, frequencies: Array) -> tuple[Array, Array, Array]:
        dose = self.embedding.readings.average(block)
        mean = self.embedding.centres(block, self.embedding.features(block)).left_out
        controls = np.vstack([dose - mean, self.dose_scores(dose) - self.slope * self.mean_scores(mean)])
        return waves(dose, frequencies), dose, controls
