"""The estimators of an outcome bridge. Each sums its features over the rows and calls the one solver."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.linalg import block_diag

from ....data import Block
from ....equations.minimax import MomentEquations, Solution
from ....features.nystrom import Cosine, Gaussian, Matern, Nystrom
from ....numerics.arrays import Array
from ....numerics.ridge import PENALTIES, RidgePath, select_penalty
from .design import Design, Lengths
from .features import BridgeFeatures, Instruments, padded
from .inputs import Inputs, Points

Columns: TypeAlias = Callable[[Points], Array]

# Length scales are not tuned: those that fit the rows best carry the bridge worst to other doses. PMMR's
# test functions resolve the dose more finely than its bridge, or the bridge's detail would go unseen.
PMMR_LENGTHS = Lengths(dose=0.9, proxy=2.2, test_dose=0.7, test_proxy=1.5)
# KPV's bridge has Matérn kernels, whose lengths read longer; with Gaussian ones it can swing wildly.
KPV_LENGTHS = Lengths(dose=1.8, proxy=1.8, test_dose=2.4, test_proxy=2.4)
# A Gaussian kernel's prior is smoother than most truths. PMMR therefore divides the likeliest penalty
# by this, and its band allows for this many times the squared bias that the prior then implies.
PMMR_RELAXATION = 1.8
# A Matérn prior errs the other way, being rougher than most truths, so KPV doubles the likeliest penalty.
KPV_RELAXATION = 0.5
# That halves the prior's squared bias, and the first stage's is not counted at all. Beside PMMR the
# two curves' distance makes up for it; alone, KPV's band allows for this many times as much.
LONE_KPV_BIAS = 3.0
# The whitening ridge is 1/n, but no smaller than the rounding error of the features' products.
SMALLEST_RIDGE = 1e-6
# W alone has fewer columns than a bridge, and needs only this share of the landmarks.
PROXY_LANDMARK_SHARE = 0.5


@dataclass(frozen=True)
class Fit:
    """A bridge in standard units. `solution` refers to the raw columns of `features` and `tests`.

    Attributes:
        tests: The columns, one row each, whose products with the residual are the fit's moments.
    """

    features: BridgeFeatures
    tests: Columns
    solution: Solution

    @classmethod
    def of(cls, features: BridgeFeatures, tests: Columns, whitener: Array, solution: Solution) -> "Fit":
        """From a solution in whitened features; `whitener` is that of `tests`."""
        own = features.full_whitener
        raw = replace(
            solution,
            coefficients=own @ solution.coefficients,
            gain=own @ solution.gain @ whitener.T,
            bias_root=own @ solution.bias_root,
        )
        return cls(features, tests, raw)

    def allowing(self, factor: float) -> "Fit":
        """With `factor` times the squared smoothing bias that the fitted prior implies."""
        return replace(self, solution=replace(self.solution, bias_root=self.solution.bias_root * factor**0.5))

    def __call__(self, points: Points) -> Array:
        return self.solution.coefficients @ self.features(points)


def whitened_gram(design: Design, *sides: tuple[Columns, Array]) -> Array:
    """One pass: Eₙ f f', where f holds each side's columns times its whitener, and then y."""
    whitener = block_diag(*(whitener for _, whitener in sides), 1)
    gram = design.rows.gram(partial(_stacked, design.inputs, [columns for columns, _ in sides]), len(whitener))
    return whitener.T @ gram @ whitener


def _stacked(inputs: Inputs, sides: list[Columns], block: Block) -> Array:
    points = inputs(block)
    return np.vstack([*(columns(points) for columns in sides), points.y]).T


def whitened_equations(gram: Array, tests: int, n: float) -> MomentEquations:
    """From Eₙ f f' for f = (test features, features, target)."""
    ridge = max(1 / n, SMALLEST_RIDGE)
    return MomentEquations.whitened(gram[:tests, :tests], gram[:tests, tests:], gram[tests:, tests:], n, ridge)


def fit_pmmr(design: Design, whitened: bool = True, penalty: float | None = None) -> Fit:
    """Proximal maximum moment restriction, in one pass."""
    proxies, n = design.candidates.w.shape[1], design.rows.effective_n
    kernels = (
        Gaussian(design.dose_length(PMMR_LENGTHS.dose)),
        Gaussian(design.proxy_length(PMMR_LENGTHS.proxy, proxies)),
    )
    # Linear terms in W would be carried unchanged to doses at which such W are never seen.
    features = design.bridge_features(*kernels, proxies, design.bridge_terms(proxies if design.inputs.has_arms else 0))
    tests = design.instruments(PMMR_LENGTHS)
    gram = whitened_gram(design, (tests, tests.whitener), (features, features.full_whitener))
    equations = whitened_equations(gram, tests.size, n)
    solution = equations.solve(features.prior, penalty if whitened else None, PMMR_RELAXATION)
    if not whitened:
        solution = _unwhitened(gram, tests.size, features.prior, solution, penalty, n)
    return Fit.of(features, tests, tests.whitener, solution).allowing(PMMR_RELAXATION)


def _unwhitened(gram: Array, tests: int, prior: Array, guide: Solution, penalty: float | None, n: float) -> Solution:
    """The published objective. It is no likelihood, so `guide`, the whitened fit, lends its flexibility and prior."""
    cross = gram[:tests, tests:]
    equations = MomentEquations.weighted(gram[:tests, :tests], cross, gram[tests:, tests:], np.eye(tests), n)
    if penalty is None:
        freedom = RidgePath.of(equations.gram, equations.target, prior).degrees_of_freedom(PENALTIES)
        penalty = float(np.exp(np.interp(-guide.degrees_of_freedom, -freedom, np.log(PENALTIES))))
    solution = equations.solve(prior, penalty)
    spread = np.sqrt(guide.amplitude * np.where(np.isinf(prior), 0, prior))
    bias_root = (solution.gain @ cross[:, :-1] - np.eye(len(prior))) * spread
    return replace(solution, bias_root=bias_root, amplitude=guide.amplitude)


@dataclass(frozen=True)
class Predicted:
    """A bridge's features, with all that they need of W replaced by its prediction from the instruments."""

    features: BridgeFeatures
    instruments: Instruments
    first_stage: Array

    def __call__(self, points: Points) -> Array:
        kernel, w = np.split(self.first_stage @ self.instruments(points), [len(self.features.doses)])
        return self.features.given(points, kernel, w.T)


def fit_kpv(design: Design, first_penalty: float | None = None, penalty: float | None = None) -> Fit:
    """Kernel proxy variables, in two passes. Both stages use all the rows.

    The bridge lies in the span of k(·, aⱼ) ⊗ μⱼ, where μⱼ is the first stage's embedding of W at row j,
    so the second stage's landmarks are chosen among those functions.
    """
    points, proxies = design.candidates, design.candidates.w.shape[1]
    kernels = Matern(design.dose_length(KPV_LENGTHS.dose)), Matern(design.proxy_length(KPV_LENGTHS.proxy, proxies))
    embedding = design.nystrom(kernels[1], points.w, PROXY_LANDMARK_SHARE)
    instruments = design.instruments(KPV_LENGTHS)
    to_kernel, to_proxies = _first_stage(design, instruments, embedding, first_penalty)

    embedded = (to_kernel @ instruments(points)).T @ embedding.whitener
    doses, contexts, embedded, whitener = design.product_landmarks(kernels[0], Cosine(), embedded)
    mixing = (embedded / np.linalg.norm(embedded, axis=1)[:, None]) @ embedding.whitener.T
    linear = design.bridge_terms(proxies)
    features = BridgeFeatures(*kernels, doses, contexts, embedding.landmarks, whitener, linear, mixing)
    predicted = Predicted(features, instruments, np.vstack([mixing @ to_kernel, to_proxies]))
    return _regression(design, features, predicted, penalty, KPV_RELAXATION)


def _first_stage(design: Design, instruments: Instruments, embedding: Nystrom, penalty: float | None) -> list[Array]:
    """The matrices from the instruments' columns to the ridge predictions of the embedding's columns and of W."""
    whitener = padded(embedding.whitener, embedding.size + embedding.landmarks.shape[1])
    targets = partial(_proxy_columns, embedding)
    gram = whitened_gram(design, (instruments, instruments.whitener), (targets, whitener))
    k, features = instruments.size, slice(instruments.size, instruments.size + embedding.size)
    path = RidgePath.of(gram[:k, :k], gram[:k, features], instruments.prior)
    if penalty is None:
        penalty = select_penalty(path.cross_validation(np.trace(gram[features, features]), design.rows.effective_n))
    slopes = np.linalg.solve(whitener.T, gram[k:-1, :k] @ path.inverse(penalty)) @ instruments.whitener.T
    return np.split(slopes, [embedding.size])


def _proxy_columns(embedding: Nystrom, points: Points) -> Array:
    return np.vstack([embedding.columns(points.w).T, points.w.T])


def fit_crude(design: Design) -> Fit:
    """The regression of the outcome on the treatment and the covariates alone."""
    features = design.bridge_features(
        Gaussian(design.dose_length(PMMR_LENGTHS.dose)), Gaussian(), 0, design.bridge_terms(0)
    )
    return _regression(design, features, features)


def _regression(
    design: Design, features: BridgeFeatures, regressors: Columns, penalty: float | None = None, relax: float = 1.0
) -> Fit:
    gram = whitened_gram(design, (regressors, features.full_whitener))
    solution = MomentEquations.regression(gram, design.rows.effective_n).solve(features.prior, penalty, relax)
    return Fit.of(features, regressors, features.full_whitener, solution)
