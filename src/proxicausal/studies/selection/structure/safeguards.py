"""When the null treatments are not to be believed, and which other readings of them the intervals must allow for."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ....inference.rival_nulls import rival_nulls
from ....numerics.arrays import Array
from ....results import Diagnostic
from ....results.wording import in_words, p_equals, plural
from ....safeguards import Answer, Finding, Refit, Safeguard
from .effects import Structure, StructureSearch
from .linked_factors import POLICY, link_penalty
from .nulls import NullSet

# True effects blur the direction of a faint confounder, so it is tried with so many counts of the largest left out.
TRIES = 6
# The best of those tries passes this level in about a fifth of the samples that have no such confounder. That costs
# them little, unless they have small effects.
FAINT_LEVEL = 0.05


@dataclass(frozen=True)
class AgreeingNulls(Safeguard[StructureSearch]):
    """Answer only if the treatments' model fits, and more of them agree on the confounding than chance explains."""

    name = "agreeing-nulls"
    source = "Jöreskog (1967); Hansen (1982); simulations in which every treatment has an effect"

    def choose(self, fit: StructureSearch) -> Refit[StructureSearch] | None:
        fault = fit.structure.fault
        return Refit(replace(fit, withheld=fault), "the treatments do not identify the effects") if fault else None


@dataclass(frozen=True)
class RivalModels(Safeguard[StructureSearch]):
    """The sets hold the answer with other treatments as the nulls, where their effects look just like confounding.

    They also allow for a gap from the answer of covariances alone, since rounding or censoring spoils the instruments
    made from the noise's shape.
    """

    name = "rival-models"
    source = "De Veaux (1989); simulations of effects that follow the loadings, and of rounded treatments"

    def check(self, answer: Answer[StructureSearch]) -> Finding | None:
        fit, structure = answer.fit, answer.fit.structure
        if not fit.answered:
            return None

        def under(nulls: NullSet) -> Array:
            return np.array([np.mean(nulls.combine(k, fit.readings[k].paths), axis=1) for k in fit.answered])

        rivals = _other_nulls(structure.nulls)
        held = list(map(under, rivals))
        if structure.shaped and not (plain := replace(structure, instruments=False)).fault:
            (own, variances), (other, noise) = under(structure.nulls).T, under(plain.nulls).T
            held.append(np.column_stack([own, variances + ((other - own) ** 2 - (noise - variances).clip(0)).clip(0)]))
        if not rivals:
            return Finding(action=fit.holding(*held), trigger="the noise's shape may mislead") if held else None
        trigger = f"the effects of {in_words(fit.named(rivals[0].treatments))} follow their loadings"
        verdict = f"Other treatments may be the null ones: {trigger}, just as confounding would."
        diagnostic = Diagnostic("rival_models", rivals[0].misfit, rivals[0].p_value, verdict, True)
        return Finding(diagnostic, fit.holding(*held), trigger, "The intervals allow for that.")


def _other_nulls(nulls: NullSet) -> list[NullSet]:
    evidence, size = nulls.evidence, nulls.evidence.treatments
    errors = np.sqrt(np.diag(evidence.covariance(nulls.confounding)))[:size]
    found = rival_nulls(evidence.slopes[:size] / errors, evidence.weights[:size] / errors[:, None], nulls.treatments)
    marked = (np.append(each.members, nulls.null[size:]) for each in found if each.better or each.large)
    rivals = (NullSet.fit(evidence, null, nulls.spread) for null in marked)
    return [rival for rival in rivals if rival.feasible and rival.p_value >= POLICY.possible]


@dataclass(frozen=True)
class FaintConfounder(Safeguard[StructureSearch]):
    """Where the treatments covary along their small effects, as a further confounder would make them, allow for it.

    One too faint to be counted passes for a small effect of each treatment that it moves. But those effects say where
    to look, and a test in that one direction has far more power than the count. Their squares then join the variances.
    """

    name = "faint-confounder"
    source = "Rao (1948); simulated with second loadings of 0.05 to 0.25"

    def check(self, answer: Answer[StructureSearch]) -> Finding | None:
        fit, structure = answer.fit, answer.fit.structure
        if not fit.answered or fit.query.n_confounders:
            return None
        nulls = structure.nulls
        effects = (nulls.evidence.slopes - nulls.evidence.weights @ nulls.confounding)[: fit.moments.size]
        scored = [(_faint_score(structure, effects, small), small) for small in _smallest(structure, effects)]
        score, small = max(scored, key=lambda each: each[0], default=(0.0, effects))
        if (p_value := float(special.ndtr(-score))) >= FAINT_LEVEL:
            return None
        # Each effect is also off by an error in δ, or by a loading of its own that its size hides.
        precision = np.diag(fit.moments.regression.precision)
        squares = small * (effects**2 - np.diag(nulls.evidence.covariance(nulls.confounding))[: len(small)])
        squares = np.maximum(squares, max(np.mean((squares / precision)[small]), 0) * precision)
        biases = np.array([fit.readings[k].paths.mean(axis=0) ** 2 @ squares for k in fit.answered])
        trigger = f"{plural(int(small.sum()), 'treatment')} covary along their small effects, {p_equals(p_value)}"
        verdict = f"There may be one more confounder: {trigger}."
        diagnostic = Diagnostic("faint_confounder", score, p_value, verdict, p_value < POLICY.possible)
        return Finding(diagnostic, fit.adding(biases), trigger, "The intervals allow for that.")


def _smallest(structure: Structure, effects: Array) -> list[Array]:
    """Sets of the smallest effects: from half of them, to all that loadings too small for a link could make."""
    moments, regression = structure.moments, structure.moments.regression
    shares = effects**2 / np.diag(regression.precision) / regression.residual_variance
    most = int(np.sum(shares < math.sqrt(link_penalty(moments.n, moments.size) / moments.n)))
    counts = np.unique(np.linspace(min(moments.size / 2, most), most, TRIES).round())
    return [np.argsort(np.argsort(shares)) < count for count in counts if count > structure.fit.factors + 1]


def _faint_score(structure: Structure, effects: Array, small: Array) -> float:
    """Loadings λ would make effects in proportion to Ω⁻¹λ, less what δ takes up."""
    weights = structure.nulls.evidence.weights[: len(small)] * small[:, None]
    left = small * effects - weights @ np.linalg.lstsq(weights, small * effects)[0]
    return structure.fit.further_factor_score(structure.fit.noise @ left)
