"""Kernel proxy variables (Mastouri et al. 2021).

**Objective.** A kernel ridge regression on (A, Z, X), with penalty λ₁, gives the embedding μᵢ of W's law
at each row. The bridge then minimises

    Eₙ (Y − ⟨h, k(A, ·) ⊗ k(X, ·) ⊗ μ⟩)² + λ ‖h‖²,

where the inner product is Ê[h(A, W, X) | A, Z, X]. Every column is standardised, Y too.

**Nyström form.** With features ψ of (A, Z, X) and g of W, one pass gives μ = B' ψ for B = (Eₙ ψ ψ' + λ₁ I)⁻¹ Eₙ ψ g'.
The solution lies in the span of the rows' k(Aⱼ, ·) ⊗ k(Xⱼ, ·) ⊗ μⱼ, so the landmarks are chosen among those
functions, and a second pass gives the ridge regression of Y on their features. With a landmark for every
row, this is the dense solution α = (K_A ∘ K_X ∘ Γ' K_W Γ + n λ I)⁻¹ Y, where Γ = (K + n λ₁ I)⁻¹ K.

**Tuning.** Both stages use all the rows. Generalised cross-validation gives λ₁, and chooses between a smooth
and a sharp kernel for the first stage. λ comes from the marginal likelihood. The kernels of h in A and W have
fixed lengths. They are Matérn 3/2, since with Gaussian ones the curve can swing wildly.

**Departures.** Each is a safeguard, and `safeguards="none"` or `.published()` leaves it out.

- `linear-terms`: h gains an unpenalised constant and line in W, and the first stage (1, A, Z).
- `covariate-terms`: X leaves the kernels for unpenalised terms that score tests choose, and W and Z are net of those.
- `even-scales`: skewed columns are warped, and wild proxies clipped.
- `dose-resolution`: the dose's length scales may be shortened.
- `hidden-factors`: W and Z are reduced to their leading canonical directions.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ....data import Block
from ....equations.minimax import MomentEquations
from ....features.nystrom import Cosine, Gaussian, Matern, Nystrom, Product
from ....features.screening import effective_rows
from ....numerics.arrays import Array
from ....numerics.ridge import RidgePath, select_penalty
from . import pmmr
from .bridges import BridgeSums, Riders, SolvedBridge
from .design import WITHOUT_DOSE, KernelDesign, Lengths
from .features import BridgeFeatures, FeatureFactors, InstrumentFeatures, Parts
from .inputs import KernelInputs, Points

# A Matérn kernel's lengths read longer than a Gaussian one's.
BRIDGE_LENGTHS, INSTRUMENT_LENGTHS = Lengths(dose=1.8, proxy=1.8), Lengths(dose=2.4, proxy=2.4)


@dataclass(frozen=True)
class FirstStage:
    """The ridge regression on `instruments` of the features of `embedding`, and of W itself.

    Attributes:
        cross: Eₙ of the whitened instruments times those targets.
        errors: Generalised cross-validation's, at each of the usual penalties.
    """

    instruments: InstrumentFeatures
    embedding: Nystrom
    path: RidgePath
    cross: Array
    errors: Array

    @classmethod
    def of(cls, instruments: InstrumentFeatures, embedding: Nystrom, sums: tuple[Array, ...], n: float) -> "FirstStage":
        """From the `_products` of rows that are worth `n`."""
        (gram, kernel, proxies, total), whitener = sums, instruments.whitener
        cross = whitener.T @ np.hstack([kernel @ embedding.whitener, proxies]) / total
        path = RidgePath.of(whitener.T @ gram @ whitener / total, cross[:, : embedding.size], instruments.prior)
        return cls(instruments, embedding, path, cross, path.cross_validation(1.0, n))  # since k(w, w) = 1

    @classmethod
    def fit(cls, design: KernelDesign, embedding: Nystrom, tuned: bool) -> "FirstStage":
        """If `tuned`, the sample may prefer PMMR's sharper kernel: whatever the first stage misses biases the curve."""
        rows, sample, points = design.rows, design.sample, design.sample_points
        lengths = [INSTRUMENT_LENGTHS, pmmr.INSTRUMENT_LENGTHS][: 1 + tuned]
        targets, n = embedding.columns(points.w), effective_rows(sample)
        trials = [
            cls.of(each, embedding, _products(sample, each(points).T, targets, points.w), n)
            for each in map(design.instruments, lengths)
        ]
        best = min(trials, key=lambda trial: trial.errors.min())
        if len(sample) == rows.stored_rows:
            return best
        summarise = partial(_block_products, design.inputs, best.instruments, embedding)
        sums = rows.reduce(summarise, best.instruments.size + embedding.size)
        return cls.of(best.instruments, embedding, sums, rows.effective_n)

    def slopes(self, penalty: float | None) -> list[Array]:
        """From the instruments' raw columns to the predictions of the embedding's features, and of W."""
        inverse = self.path.inverse(select_penalty(self.errors) if penalty is None else penalty)
        return np.split((self.instruments.whitener @ inverse @ self.cross).T, [self.embedding.size])


def _products(block: Block, instruments: Array, kernel: Array, w: Array) -> tuple[Array, ...]:
    return block.gram(instruments), block.cross(instruments, kernel), block.cross(instruments, w), block.weight.sum()


def _block_products(
    inputs: KernelInputs, instruments: InstrumentFeatures, embedding: Nystrom, block: Block
) -> tuple[Array, ...]:
    points = inputs(block)
    return _products(block, instruments(points).T, embedding.columns(points.w), points.w)


@dataclass(frozen=True)
class Embedded:
    """The landmarks' embeddings μⱼ, as functions of W. They span a few `axes` of the kernel's columns."""

    kernel: Nystrom
    axes: Array
    landmarks: Array

    def __call__(self, points: Points) -> Array:
        return self.landmarks @ (self.axes @ self.kernel.columns(points.w).T)


@dataclass(frozen=True)
class Predicted:
    """A bridge's features, with all that they need of W replaced by its prediction from the instruments.

    Attributes:
        first_stage: Gives the predictions along each axis of the embeddings' `landmarks`, and then those of W.
    """

    features: BridgeFeatures
    instruments: InstrumentFeatures
    first_stage: Array
    landmarks: Array

    def __call__(self, points: Points, factors: FeatureFactors) -> Parts:
        along, w = np.split(self.first_stage @ self.instruments(points), [self.landmarks.shape[1]])
        columns = self.landmarks @ along
        columns *= factors.dose
        if factors.gaussian is not None:
            columns *= factors.gaussian
        return columns, self.features.linear(points, w.T)


def fit_kpv(
    design: KernelDesign,
    riders: Riders,
    first_penalty: float | None = None,
    penalty: float | None = None,
    bias_allowance: float = 1.0,
) -> SolvedBridge:
    points = design.candidates
    lengths = design.scaled(BRIDGE_LENGTHS, points.w)
    kernel = design.nystrom(Matern(lengths.proxy), points.w, WITHOUT_DOSE)
    first = FirstStage.fit(design, kernel, tuned=first_penalty is None)
    to_kernel, to_proxies = first.slopes(first_penalty)
    embedded = (to_kernel @ first.instruments(points)).T
    axes = _leading_axes(embedded, design.tolerance)

    ends = np.cumsum([points.dose.shape[1], points.context.shape[1]]).tolist()
    product = Product(Matern(lengths.dose), Product(Gaussian(), Cosine(), ends[1] - ends[0]), ends[0])
    nystrom = design.nystrom(product, np.hstack([points.dose, points.context, embedded @ axes.T]))
    doses, contexts, landmarks = np.split(nystrom.landmarks, ends, axis=1)
    landmarks = landmarks / np.linalg.norm(landmarks, axis=1)[:, None]
    embedding, linear = Embedded(kernel, axes @ kernel.whitener.T, landmarks), design.linear_terms(points.w.shape[1])
    features = BridgeFeatures(product.first, Gaussian(), doses, contexts, nystrom.whitener, linear, embedding)

    predicted = Predicted(features, first.instruments, np.vstack([axes @ to_kernel, to_proxies]), landmarks)
    sums = BridgeSums.of(design, riders, features, (predicted, features.full_whitener))
    solution = MomentEquations.regression(sums.gram, design.rows.effective_n).solve(features.prior, penalty)
    return sums.solved(replace(solution, bias_root=solution.bias_root * bias_allowance**0.5))


def _leading_axes(embedded: Array, tolerance: float) -> Array:
    """The fewest principal axes, one row each, that leave under `tolerance` of the embeddings' squares."""
    squares, axes = np.linalg.eigh(embedded.T @ embedded)
    return np.asarray(axes.T[np.cumsum(np.abs(squares)) >= tolerance * squares.sum()])
