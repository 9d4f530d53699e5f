"""Proximal maximum moment restriction (Mastouri et al. 2021).

**Objective.** With residuals r = Y − h(A, W, X), and K the kernel matrix of (A, Z, X), the bridge minimises

    r' K r / n² + λ ‖h‖²

over the space of a product of Gaussian kernels in A, W and X. Every column is standardised, Y too.

**Nyström form.** With features φ for h = φ'θ, and ψ such that K ≈ Ψ Ψ', that is |Eₙ ψ (Y − φ'θ)|² + λ |θ|², so

    θ = (C' C + λ I)⁻¹ C' b,   C = Eₙ ψ φ',   b = Eₙ ψ Y.

One pass gives C and b. With a landmark for every row, this is the dense solution α = (K L + n² λ I)⁻¹ K Y.

**Tuning.** The length scales are fixed, and λ comes from the marginal likelihood, not from cross-validation.

**Departures.** Each is a safeguard, and `safeguards="none"` or `.published()` leaves it out.

- `whitened-moments`: K / n becomes K (K + I)⁻¹, so that C' C becomes C' (Eₙ ψ ψ' + I / n)⁻¹ C.
- `undersmoothing`: λ is divided by three.
- `linear-terms`: ψ gains (1, A, Z), and h an unpenalised constant. For arms or a faint proxy it also gains a
  line in W, whose one moment is made to hold exactly.
- `covariate-terms`: X leaves the kernels for unpenalised terms that score tests choose, and W and Z are net of those.
- `even-scales`: skewed columns are warped, and wild proxies clipped.
- `dose-resolution`: the dose's length scales may be shortened.
- `hidden-factors`: W and Z are reduced to their leading canonical directions.
"""

from dataclasses import replace

import numpy as np

from ....equations.minimax import MomentEquations, PenalisedSolution
from ....features.nystrom import Gaussian
from ....numerics.arrays import Array
from ....numerics.ridge import PENALTIES, RidgePath
from .bridges import BridgeSums, Riders, SolvedBridge, outcome_equations
from .design import KernelDesign, Lengths
from .safeguards import Undersmoothing, WhitenedMoments

# Length scales are not tuned: those that fit the rows best carry the bridge worst to other doses. The
# instruments resolve the dose more finely than the bridge, or the bridge's detail would go unseen.
BRIDGE_LENGTHS, INSTRUMENT_LENGTHS = Lengths(dose=0.9, proxy=2.2), Lengths(dose=0.7, proxy=1.5)

# A Gaussian kernel's prior is smoother than most truths, so undersmoothing divides the likeliest penalty by this.
RELAXATION = 3.0
# A line in W is carried unchanged to doses at which such W are never seen. So for a dose it is added only where
# Z explains under this share of some direction of W, which the penalty would all but erase.
FAINT_SHARE = 0.05


def fit_pmmr(design: KernelDesign, riders: Riders, penalty: float | None = None) -> SolvedBridge:
    points, n = design.candidates, design.rows.effective_n
    lengths, has_lines = design.scaled(BRIDGE_LENGTHS, points.w), design.inputs.arms or design.weakest < FAINT_SHARE
    linear = design.linear_terms(points.w.shape[1] if has_lines else 0)
    features = design.bridge_features(Gaussian(lengths.dose), linear, lengths.proxy)
    instruments = design.instruments(INSTRUMENT_LENGTHS)
    sides = (instruments.parts, instruments.whitener), (features.parts, features.full_whitener)
    sums = BridgeSums.of(design, riders, features, *sides, copies=instruments.holding(linear, points))
    given = instruments.nystrom.size + np.flatnonzero(~instruments.linear.in_proxies(points))
    whitened = outcome_equations(sums.gram, instruments.prior, features.prior, n, given)
    relax = RELAXATION if Undersmoothing.name in design.safeguards else 1.0
    if WhitenedMoments.name in design.safeguards:
        solution = whitened.solve(features.prior, penalty, relax)
    else:
        guide = whitened.solve(features.prior, relax=relax)
        solution = _published(sums.gram, instruments.size, features.prior, guide, penalty, n)
    return sums.solved(solution)


def _published(
    gram: Array, k: int, prior: Array, guide: PenalisedSolution, penalty: float | None, n: float
) -> PenalisedSolution:
    """Its objective is no likelihood, so `guide`, the whitened fit, lends its degrees of freedom and its prior."""
    cross = gram[:k, k:]
    equations = MomentEquations.weighted(gram[:k, :k], cross, gram[k:, k:], np.eye(k), n)
    if penalty is None:
        freedom = RidgePath.of(equations.gram, equations.target, prior).degrees_of_freedom(PENALTIES)
        penalty = float(np.exp(np.interp(-guide.degrees_of_freedom, -freedom, np.log(PENALTIES))))
    solution = equations.solve(prior, penalty)
    spread = np.sqrt(guide.amplitude * np.where(np.isinf(prior), 0, prior))
    bias_root = (solution.gain @ cross[:, :-1] - np.eye(len(prior))) * spread
    return replace(solution, bias_root=bias_root, amplitude=guide.amplitude)
