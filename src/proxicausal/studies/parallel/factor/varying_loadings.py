"""Confounding that varies with the covariates, which a factor model would leave in the outcomes that it touches."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ....data import Block, Derived
from ....features.covarying import ProductMoments
from ....numerics.arrays import Array, residual_forms
from ....results.wording import plural
from ....safeguards import Refit, Safeguard
from ....safeguards.rules import UNFITTABLE
from .fit import SparseEffectsFit
from .holes import DESIGN
from .null_search import gram_inverse


@dataclass(frozen=True)
class VaryingLoadings(Safeguard[SparseEffectsFit]):
    """Where the treatment's link with a factor varies along an index of the covariates, adjust for their product.

    An outcome whose loading varies biases its effect only if that link varies too, so no outcome need be tested.
    """

    name = "varying-loadings"
    source = "Belloni, Chernozhukov and Hansen (2014); Bartlett (1937) for the factors' scores"

    def choose(self, fit: SparseEffectsFit) -> Refit[SparseEffectsFit] | None:
        rows, layout, count = fit.rows, fit.rows.layout, fit.factors
        if not (count and layout.width("covariates")) or rows.summary.holes:
            return None
        try:
            scores = _Scores.of(fit)
        except UNFITTABLE:
            return None
        moments = ProductMoments.of_pairs(rows, scores, count)
        indices = [moments.index(k) for k in range(count)]
        if not (varying := [k for k, index in enumerate(indices) if index.size]):
            return None
        labels, values = [f"factor {k + 1} × covariates" for k in varying], partial(scores.times, indices, varying)
        part = Derived("varying loadings", labels, layout.inputs("covariates", "outcomes"), layout, values)
        larger = fit.on(rows.adding(covariates=part))
        return Refit(larger, f"the treatment's link with {plural(len(varying), 'factor')} varies with the covariates")


@dataclass(frozen=True)
class _Scores:
    """The factors' scores and the treatment's contrast, both net of the covariates."""

    of_outcomes: Array
    of_covariates: Array
    treatment: Array

    @classmethod
    def of(cls, fit: SparseEffectsFit) -> "_Scores":
        residuals, model = fit.models.residuals, fit.models[fit.factors]
        size, weighted = 1 + fit.rows.layout.width("covariates"), model.loadings / model.noise[:, None]
        scoring = weighted @ gram_inverse(model.loadings.T @ weighted)
        of_outcomes = np.zeros((fit.rows.layout.width("outcomes"), fit.factors))
        of_outcomes[residuals.used] = scoring / residuals.spread[:, None]
        gram = np.linalg.inv(residuals.inverse)
        given, treatment = np.hsplit(np.eye(len(gram)), [size])
        fitted = residuals.coefficients @ scoring
        of_covariates = (fitted - residual_forms(gram, fitted, given))[:size]
        return cls(of_outcomes, of_covariates, residual_forms(gram, treatment @ fit.contrast[:, None], given))

    def factors(self, block: Block) -> Array:
        return np.asarray(block["outcomes"] @ self.of_outcomes - block.matrix("covariates") @ self.of_covariates).T

    def __call__(self, block: Block) -> Array:
        factors = self.factors(block)
        return np.vstack([factors, np.broadcast_to((block.matrix(*DESIGN) @ self.treatment).T, factors.shape)])

    def times(self, indices: list[Array], varying: list[int], block: Block) -> Array:
        return np.asarray(block.matrix("covariates") @ np.hstack(indices) * self.factors(block)[varying].T)
