"""When a model of the treatments is not to be believed, and what its intervals must allow for."""

from dataclasses import dataclass, replace

import numpy as np

from ....results import Diagnostic
from ....results.wording import in_words, p_equals, plural
from ....safeguards import Answer, Finding, Refit, Safeguard
from .effects import TOO_FEW_NULLS, Structure, StructureSearch
from .factors import adequate
from .linked_factors import POLICY, LinkedFactors

# δ must be known to half of its feasible range, which is this strength. Short of that, large errors are common.
LEAST_STRENGTH = 4
# So many sets as good may be expected by chance. The second figure holds where the nulls are at least
# half of the treatments, the usual condition for null treatments, and agree in two ways or more.
CHANCE, CHANCE_OF_MAJORITY = 0.05, 1.0
# The summary names the targets whose intervals rival models have widened by more than this factor.
NOTABLY_WIDER = 1.25


def model_fault(fit: LinkedFactors) -> str | None:
    if not fit.identified:
        return "No valid proxy: too few treatments share a hidden confounder and nothing else."
    if not adequate(fit):
        return "A few hidden confounders and a few links do not explain the treatments, so no proxy can be checked."
    return None


def null_fault(structure: Structure) -> str | None:
    """Why no effect could be given even if the factor model were right."""
    fit, nulls = structure.fit, structure.nulls
    count = int(np.sum(nulls.treatments & fit.loaded))
    if count < fit.factors + (not structure.shaped) or nulls.p_value < POLICY.possible or not nulls.feasible:
        return TOO_FEW_NULLS
    if nulls.strength < LEAST_STRENGTH:
        return "No valid proxy: the treatments with no direct effect say too little about the hidden confounders."
    majority = 2 * count >= fit.loaded.sum() and count >= fit.factors + 2
    if not structure.shaped and nulls.chance(fit.loaded) > (CHANCE_OF_MAJORITY if majority else CHANCE):
        return f"No valid proxy: {count} treatments may have no direct effect, but as many could agree by chance."
    return None


@dataclass(frozen=True)
class FittingModel(Safeguard[StructureSearch]):
    """Answer only under a model of factors and links that the data do not reject, since all else rests on it."""

    name = "factor-fit"
    source = "Jöreskog (1967); simulations of dense links"

    def choose(self, fit: StructureSearch) -> Refit[StructureSearch] | None:
        stated, best = fit.structure.fit, fit.models.best
        if adequate(stated):
            return None
        chosen = replace(fit, structure=replace(fit.structure, fit=best), withheld=model_fault(best))
        return Refit(chosen, f"BIC's choice is rejected or not unique; its covariances have {p_equals(stated.p_value)}")


@dataclass(frozen=True)
class AgreeingNulls(Safeguard[StructureSearch]):
    """Answer only if more treatments agree on the confounding than chance would explain, since some always do."""

    name = "agreeing-nulls"
    source = "Hansen (1982); simulations in which every treatment has an effect"

    def choose(self, fit: StructureSearch) -> Refit[StructureSearch] | None:
        if fit.obstacle or not (fault := null_fault(fit.structure)):
            return None
        trigger = f"{plural(int(fit.structure.null.sum()), 'null treatment')}, {p_equals(fit.structure.nulls.p_value)}"
        return Refit(replace(fit, withheld=fault), trigger)


@dataclass(frozen=True)
class RivalModels(Safeguard[StructureSearch]):
    """Add to each variance the largest squared bias implied by another model that fits as well.

    That is the squared gap between the estimates, less what the rival's own extra noise explains.
    """

    name = "rival-models"
    source = "Buckland, Burnham and Augustin (1997); simulations of rounded treatments"

    def check(self, answer: Answer[StructureSearch]) -> Finding | None:
        fit, own = answer.fit, answer.fit.structure
        if not fit.answered:
            return None
        rivals = [replace(own, fit=other) for other in fit.models.rivals(own.fit)]
        if own.shaped:
            # Rounding or censoring spoils the instruments made from shapes, and hardly touches the covariances.
            rivals.append(replace(own, instruments=False))
        rivals = [rival for rival in rivals if null_fault(rival) is None]
        biases = dict.fromkeys(fit.answered, 0.0)
        for rival in rivals:
            for k, other in rival.readings(fit.answered, fit.query.effect).items():
                noise = np.maximum(other.variances - fit.effects[k].variance, 0)
                biases[k] = max(biases[k], np.min((other.estimates - fit.effects[k].estimate) ** 2 - noise))
        if not any(biases.values()):
            return None
        wider = [fit.moments.names[k] for k in biases if biases[k] > (NOTABLY_WIDER**2 - 1) * fit.effects[k].variance]
        text = f"Other models fit as well and give other effects for {in_words(wider)}."
        return Finding(
            Diagnostic.untested("rival_models", text) if wider else None,
            fit.adding(np.array(list(biases.values()))),
            f"{plural(len(rivals), 'other model')} with support",
            "The intervals allow for that.",
        )
