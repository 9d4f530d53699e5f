"""Kernel proxy variables (Mastouri et al. 2021).

**Objective.** A kernel ridge regression on (A, Z, X), with penalty λ₁, gives the embedding μᵢ of W's law
at each row. The bridge then minimises

    Eₙ (Y − ⟨h, k(A, ·) ⊗ k(X, ·) ⊗ μ⟩)² + λ ‖h‖²,

where the inner product is Ê[h(A, W, X) | A, Z, X]. Every column is standardised, Y too.

**Nyström form.** With features ψ of (A, Z, X) and g of W, one pass gives μ = B' ψ for B = (Eₙ ψ ψ' + λ₁ I)⁻¹ Eₙ ψ g'.
The solution lies in the span of the rows' k(Aⱼ, ·) ⊗ k(Xⱼ, ·) ⊗ μⱼ, so the landmarks are chosen among those
functions, and a second pass gives the ridge regression of Y on their features. With a landmark for every
row, this is the dense solution α = (K_A ∘ K_X ∘ Γ' K_W Γ + n λ I)⁻¹ Y, where Γ = (K + n λ₁ I)⁻¹ K.

**Tuning.** Both stages use all the rows. The length scales are fixed; λ₁ comes from generalised
cross-validation, and λ from the marginal likelihood. The kernels of h in A and W are Matérn 3/2,
since with Gaussian ones the curve can swing wildly.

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

from ....equations.minimax import MomentEquations
from ....features.nystrom import Cosine, Matern, Nystrom
from ....numerics.arrays import Array
from ....numerics.ridge import RidgePath, select_penalty
from .bridges import SolvedBridge, whitened_gram
from .design import WITHOUT_DOSE, KernelDesign, Lengths
from .features import BridgeFeatures, InstrumentFeatures, padded
from .inputs import Points

# A Matérn kernel's lengths read longer than a Gaussian one's.
BRIDGE_LENGTHS, INSTRUMENT_LENGTHS = Lengths(dose=1.8, proxy=1.8), Lengths(dose=2.4, proxy=2.4)


@dataclass(frozen=True)
class Predicted:
    """A bridge's features, with all that they need of W replaced by its prediction from the instruments."""

    features: BridgeFeatures
    instruments: InstrumentFeatures
    first_stage: Array

    def __call__(self, points: Points) -> Array:
        kernel, w = np.split(self.first_stage @ self.instruments(points), [len(self.features.doses)])
        return self.features.given(points, kernel, w.T)


def fit_kpv(
    design: KernelDesign, first_penalty: float | None = None, penalty: float | None = None, bias_allowance: float = 1.0
) -> SolvedBridge:
    points = design.candidates
    lengths = design.scaled(BRIDGE_LENGTHS, points.w)
    embedding = design.nystrom(Matern(lengths.proxy), points.w, WITHOUT_DOSE)
    instruments = design.instruments(design.scaled(INSTRUMENT_LENGTHS, points.z))
    to_kernel, to_proxies = _first_stage(design, instruments, embedding, first_penalty)

    embedded = (to_kernel @ instruments(points)).T @ embedding.whitener
    at_rows = design.bridge_features(Matern(lengths.dose), Cosine(), embedded, design.linear_terms(points.w.shape[1]))
    mixing = (at_rows.proxies / np.linalg.norm(at_rows.proxies, axis=1)[:, None]) @ embedding.whitener.T
    features = replace(at_rows, proxy_kernel=embedding.kernel, proxies=embedding.landmarks, mixing=mixing)
    predicted = Predicted(features, instruments, np.vstack([mixing @ to_kernel, to_proxies]))
    gram = whitened_gram(design, (predicted, features.full_whitener))
    solution = MomentEquations.regression(gram, design.rows.effective_n).solve(features.prior, penalty)
    solution = replace(solution, bias_root=solution.bias_root * bias_allowance**0.5)
    return SolvedBridge.of(features, predicted, features.full_whitener, solution)


def _first_stage(
    design: KernelDesign, instruments: InstrumentFeatures, embedding: Nystrom, penalty: float | None
) -> list[Array]:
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
