"""Effects too small to be seen, which pass for null and bias δ.

BIC charges log n for any effect, so it prefers to shift δ until many modest ones vanish. Here each δ is judged by
its residuals z = (b − γδ) / s.e. in two ways, neither of which needs an effect to be large:

- Σ min(z², 1 + log z²), which is −2 log likelihood with each effect's prior at the scale that favours it most;
- the least Σ z² of half of the treatments, or of as many as seem null if they are fewer.

A δ whose criteria are within `MARGIN` of their least may be the true one.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ....numerics.arrays import Array
from ....results.wording import plural
from ....safeguards import Answer, Finding, Safeguard
from .effects import PathEffects, Structure, StructureSearch
from .nulls import NullSet

# Calibrated so that under 8% of intervals miss where half of the treatments have effects of 1 to 8 standard errors.
MARGIN = 12
# δ is tried along so many rays, at these distances in standard errors, and wherever it makes q treatments null.
RAYS, DISTANCES = 60, np.geomspace(0.5, 200, 60)


@dataclass(frozen=True)
class ModestEffects(Safeguard[StructureSearch]):
    """Add to each variance the squared bias that would follow if some treatments that seem null had small effects."""

    name = "modest-effects"
    source = "Edwards, Lindman and Savage (1963); calibrated on effects of one to eight standard errors"

    def check(self, answer: Answer[StructureSearch]) -> Finding | None:
        fit = answer.fit
        if not fit.answered:
            return None
        shifts = plausible_shifts(fit.structure.nulls)
        biases = [squared_bias(fit.structure, shifts, k, fit.readings[k]) for k in fit.answered]
        trigger = f"{plural(int(fit.structure.null.sum()), 'treatment')} taken as null may have small effects"
        return Finding(action=fit.adding(np.array(biases)), trigger=trigger)


def plausible_shifts(nulls: NullSet) -> Array:
    """The moves of δ̂ that the data allow, one a row, each shrunk by the share of `MARGIN` that it uses."""
    evidence, size = nulls.evidence, nulls.evidence.treatments
    values, vectors = np.linalg.eigh(nulls.confounding_covariance)
    near = nulls.confounding + _rays(evidence.confounders) * np.sqrt(np.abs(values)) @ vectors.T
    tried = np.vstack([nulls.confounding, near[evidence.feasible(near)], evidence.solutions])
    squares, certain = np.split(evidence.squared_residuals(tried), [size], axis=1)
    sparse = np.minimum(squares, 1 + np.log(np.maximum(squares, 1))).sum(axis=1)
    trimmed = np.sort(squares, axis=1)[:, : min(nulls.treatments.sum(), (size + 1) // 2)].sum(axis=1)
    criteria = np.array([sparse, trimmed]) + certain.sum(axis=1)
    spare = 1 - np.max(criteria - criteria.min(axis=1, keepdims=True), axis=0) / MARGIN
    return (tried - nulls.confounding)[spare > 0] * np.sqrt(spare[spare > 0, None])


def squared_bias(structure: Structure, shifts: Array, target: int, readings: PathEffects) -> float:
    """What an error in δ may add, and what the effects of the null treatments linked to the target may."""
    nulls, size = structure.nulls, structure.moments.size
    exposure = readings.paths.mean(axis=0) @ nulls.evidence.weights[:size]
    # A shift within the same margin of δ̂'s own variance is noise. A typical one was shrunk by half, which is undone.
    usual = MARGIN * exposure @ nulls.confounding_covariance @ exposure
    shifted = 2 * (np.max((shifts @ exposure) ** 2, initial=0) - usual)
    noise, linked = structure.fit.noise[target], structure.fit.links[target] & nulls.treatments
    effects, variances = (values[:size][linked] for values in nulls.own_estimates)
    slopes = noise[linked] / noise[target]
    borrowed = (slopes @ effects) ** 2 - slopes**2 @ variances
    return float(max(shifted, 0) + max(borrowed, 0))


@cache
def _rays(confounders: int) -> Array:
    directions = np.random.default_rng(0).normal(size=(RAYS, confounders))
    directions = np.unique(directions / np.linalg.norm(directions, axis=1, keepdims=True), axis=0)
    return (directions[:, None] * DISTANCES[:, None]).reshape(-1, confounders)
