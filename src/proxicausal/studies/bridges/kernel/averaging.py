"""From fitted bridges to curves: the mean over each population, and from one more pass its sampling error."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeAlias

import numpy as np
from scipy.linalg import block_diag

from ....data import Block, Sandwich
from ....equations.minimax import SMALLEST_NOISE
from ....features.screening import effective_rows
from ....numerics.arrays import Array
from ....numerics.order_statistics import weighted_quantiles
from .bridges import Membership, SolvedBridge
from .correlations import Probes
from .curves import AveragedBridge, PlugInMeans
from .design import KernelDesign
from .features import Parts
from .inputs import KernelInputs, Points

# Bridges whose curves are averaged, each with its `share`.
Ensemble: TypeAlias = Sequence[SolvedBridge]

# Sampling error is as smooth as the curve, so it is found at some doses and interpolated: at the
# first number of them, and at up to the second for shorter length scales.
KNOTS, MOST_KNOTS = 33, 100
# The knots reach this many standard deviations beyond the doses.
KNOT_MARGIN = 1.0
# Populations share a pass, up to this many scores; their covariance grows with the square.
SCORES_A_PASS = 600
# Bridges are compared at these quantiles of the dose, where curves are read.
COMPARED_LEVELS = np.linspace(0.05, 0.95, 19)


def weighed(design: KernelDesign, bridges: Ensemble) -> list[SolvedBridge]:
    """With shares in inverse proportion to each curve's squared smoothing bias, as its own prior expects it.

    That trusts the model, so the bias is scaled up as far as the bridge's χ² exceeds the number of moments. The
    moments are the first bridge's. Sampling noise is left out: most of it is common to the curves.
    """
    sample, n = design.sample, effective_rows(design.sample)
    points, total, k = design.sample_points, sample.weight.sum(), len(bridges)
    first = bridges[0].sums
    instruments = first.instruments(points, first.features.factors(points))
    whitener = block_diag(np.eye(k), first.whitener)
    gram = sample.gram(np.vstack([*(points.y - each(points) for each in bridges), *instruments]).T) / total
    gram = whitener.T @ gram @ whitener
    solved = np.linalg.solve(gram[k:, k:] + np.eye(len(gram) - k) / n, gram[k:])
    by_chance = np.trace(solved[:, k:]) * max(np.diag(gram)[:k].min(), SMALLEST_NOISE) / n
    misfits = np.maximum(np.diag(gram[:k, k:] @ solved[:, :k]) / by_chance, 1)
    at = design.inputs.encode_treatment(weighted_quantiles(sample.values("treatment"), sample.weight, COMPARED_LEVELS))
    biases = [np.trace(AveragedBridge(each, each.sums.means[0]).at(*at)[1]) for each in bridges]
    shares = 1 / (misfits * biases)
    return [replace(each, share=share) for each, share in zip(bridges, (shares / shares.sum()).tolist(), strict=True)]


def average(
    design: KernelDesign,
    ensembles: Sequence[Ensemble],
    populations: Mapping[int, Membership],
    probes: Probes | None = None,
    only_at: Array | None = None,
) -> tuple[list[list[PlugInMeans]], Sandwich]:
    """Each ensemble's means in each population, and a sandwich that ends with the first bridge's `probes`.

    The populations are numbered as in the bridges' sums. Given `only_at`, the means serve at those doses alone.
    """
    rows, inputs = design.rows, design.inputs
    width = sum(bridge.features.size for ensemble in ensembles for bridge in ensemble)
    knots, treatment, dose = _knots(design, only_at)
    found: list[list[PlugInMeans]] = [[] for _ in ensembles]
    together = SCORES_A_PASS // (len(knots) * len(ensembles)) or 1
    for start in range(0, len(populations), together):
        batch = list(populations)[start : start + together]
        influences = [[BridgeInfluence.of(each, batch, treatment, dose) for each in ensemble] for ensemble in ensembles]
        scales = rows.n / ensembles[0][0].sums.sizes[batch]
        scores = partial(_scores, inputs, influences, [populations[i] for i in batch], scales, probes)
        sandwich = rows.sampled_sandwich(scores, width)
        covariances = probes.covariances(sandwich) if probes else 0 * sandwich.mean
        for position, (i, population) in enumerate(np.ndindex(len(ensembles), len(batch))):
            members = [AveragedBridge(each.bridge, each.means[population]) for each in influences[i]]
            own = slice(position * len(knots), (position + 1) * len(knots))
            spent = sum(bridge.share * bridge.solution.degrees_of_freedom for bridge in ensembles[i])
            sampling = sandwich.covariance[own, own], sandwich.df[own], rows.sampling.small_sample_factor(spent)
            found[i].append(PlugInMeans(inputs, members, knots, *sampling, covariances[own]))
    probed = ensembles[0][0].sums.probed @ np.append(-ensembles[0][0].solution.coefficients, 1)
    return found, replace(sandwich, mean=np.append(np.zeros(len(sandwich.mean) - len(probed)), probed))


def _knots(design: KernelDesign, only_at: Array | None) -> tuple[Array, Array, Array]:
    """The knots, and `Points.treatment` and `Points.dose` at them."""
    inputs = design.inputs
    if inputs.arms:
        return np.arange(inputs.arms), *inputs.encode_treatment(np.arange(inputs.arms))
    dose = design.candidates.dose
    count = int(np.clip(KNOTS / (design.settings.length_scale * design.resolution), KNOTS, MOST_KNOTS))
    knots = np.linspace(dose.min() - KNOT_MARGIN, dose.max() + KNOT_MARGIN, count)
    if only_at is not None:
        knots = np.sort(inputs.encode_treatment(only_at)[1][:, 0])
    return knots, np.column_stack([np.ones(len(knots)), inputs.dose_warp.inverse(knots)]), knots[:, None]


@dataclass(frozen=True)
class BridgeInfluence:
    """A row's influence on one bridge's share of the curves at the knots: through the coefficients, and the mean.

    Attributes:
        means: Each population's `AveragedBridge.means`.
        at_knots: Turns the features' factor in (w, x) into the bridge at each knot.
        gains: Turns the moments into the curve, one row a population and knot.
    """

    bridge: SolvedBridge
    means: Array
    at_knots: Array
    gains: Array

    @classmethod
    def of(cls, bridge: SolvedBridge, populations: list[int], treatment: Array, dose: Array) -> "BridgeInfluence":
        means, factor = bridge.sums.means[populations], bridge.features.dose_factor(treatment, dose).T
        gains = (means[:, None] * factor).reshape(-1, factor.shape[1]) @ bridge.solution.gain
        return cls(bridge, means, bridge.share * factor * bridge.solution.coefficients, bridge.share * gains)

    def __call__(self, points: Points, members: Array) -> tuple[Array, Array]:
        """The influence, one row a population and knot, and the bridge's residual."""
        features, at_means = self.bridge.features, self.means @ self.at_knots.T
        factors = features.factors(points)
        residual = points.y - _times(self.bridge.solution.coefficients, features.parts(points, factors))
        influence = self.gains @ np.vstack(self.bridge.sums.instruments(points, factors))
        influence *= residual
        at_points = _times(self.at_knots, features.other_parts(points, factors))
        for own, mean, weight in zip(influence.reshape(*at_means.shape, -1), at_means, members, strict=True):
            inside = slice(None) if weight.all() else np.flatnonzero(weight)
            own[:, inside] += (at_points[:, inside] - mean[:, None]) * weight[inside]
        return influence, residual


def _times(forms: Array, parts: Parts) -> Array:
    kernel, linear = parts
    return np.asarray(forms[..., : len(kernel)] @ kernel + forms[..., len(kernel) :] @ linear)


def _scores(
    inputs: KernelInputs,
    influences: Sequence[Sequence[BridgeInfluence]],
    populations: Sequence[Membership],
    scales: Array,
    probes: Probes | None,
    block: Block,
) -> Array:
    points = inputs(block)
    members = np.array([population(block) for population in populations]) * scales[:, None]
    found = [[influence(points, members) for influence in ensemble] for ensemble in influences]
    scores = [reduce(np.add, (own for own, _ in ensemble)) for ensemble in found]
    return np.vstack([*scores, probes(block, found[0][0][1])] if probes else scores).T
