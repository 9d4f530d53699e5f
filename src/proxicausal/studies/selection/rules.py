"""The search by a published rule, and the safeguards on the sets that it accepts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...results import Diagnostic
from ...results.wording import in_words
from ...safeguards import Answer, Finding, Refit, Safeguard, Safeguards
from .pooling import Acceptance
from .search import ProxySearch, TargetEffect
from .structure.ancestry import extreme_orderings
from .structure.effects import Structure
from .structure.modest_effects import plausible_shifts, squared_bias

UNCHECKED = (
    "The treatments' structure does not identify the effects, so it cannot check the rule, which often answers "
    "where no proxy is valid."
)


@dataclass(frozen=True)
class RuleSearch(ProxySearch):
    """The effects that a rule `found` for `count` confounders.

    Attributes:
        guide: The treatments' structure, if they are enough to have one.
        with_power: The same search among the sets whose tests have power, if the rule can tell which those are.
    """

    found: Mapping[int, TargetEffect]
    count: int
    guide: Structure | None = None
    with_power: Callable[[], Mapping[int, TargetEffect]] = dict

    @property
    def effects(self) -> Mapping[int, TargetEffect]:
        return self.found

    @property
    def n_confounders(self) -> int:
        return self.count


def acceptance(level: float, guards: Safeguards) -> Acceptance:
    """These two safeguards are built into the search, which is too costly to run without each."""
    return Acceptance(level, PooledSets.name in guards, PowerfulSets.name in guards)


@dataclass(frozen=True)
class PooledSets(Safeguard[RuleSearch]):
    """Average over the accepted sets whose proxies are strong, since the first to pass is often invalid or noise.

    Their spread is added to the variance.
    """

    name = "pooled-sets"
    source = "Buckland, Burnham and Augustin (1997); Staiger and Stock (1997)"

    def choose(self, fit: RuleSearch) -> Refit[RuleSearch] | None:
        accepted = sum(effect.accepted for effect in fit.effects.values())
        return Refit(fit, f"{accepted:,} accepted in all") if accepted else None


@dataclass(frozen=True)
class PowerfulSets(Safeguard[RuleSearch]):
    """Where `auto` has only Rule 3, accept a set only if the test could have exposed an invalid one."""

    name = "powerful-sets"
    source = "simulations of three and four treatments without valid proxies"

    def choose(self, fit: RuleSearch) -> Refit[RuleSearch]:
        return Refit(fit, "sets that might hide a direct effect or a back door were left out")


@dataclass(frozen=True)
class CrossCheck(Safeguard[RuleSearch]):
    """A rule's interval also holds that of the treatments' structure, since invalid sets pass too.

    Without a structure it holds that of the sets whose tests have power, and without those it has no ends.
    """

    name = "cross-check"
    source = "simulations of back doors, and of treatments that all have effects"

    def check(self, answer: Answer[RuleSearch]) -> Finding | None:
        fit, guide = answer.fit, answer.fit.guide
        if guide is not None and not guide.fault:
            return Finding(action=fit.holding(*_extremes(guide, fit.answered)), trigger="invalid sets may pass")
        sure = {k: (each.estimate, each.variance) for k, each in fit.with_power().items() if each.reason is None}
        action = fit.holding([sure.get(k, (fit.effects[k].estimate, np.inf)) for k in fit.answered])
        unchecked = in_words([fit.moments.names[k] for k in fit.answered if k not in sure])
        remedy = f"So the effects of {unchecked} cannot be bounded." if unchecked else ""
        diagnostic = replace(Diagnostic.untested("cross_check", UNCHECKED), concern=True)
        return Finding(diagnostic, action if fit.answered else None, "no structure to check the sets", remedy)


def _extremes(guide: Structure, targets: Sequence[int]) -> tuple[list[tuple[float, float]], ...]:
    """Each target's least and greatest effect over the open directions of its links, with their squared errors."""
    readings, shifts = guide.readings(targets, "total"), plausible_shifts(guide.nulls)
    lowest, highest = [], []
    for k in targets:
        found = readings.get(k) or guide.read(k, extreme_orderings(guide.fit, k))
        ranked = sorted(zip(found.estimates, found.variances + squared_bias(guide, shifts, k, found), strict=True))
        lowest.append(ranked[0])
        highest.append(ranked[-1])
    return lowest, highest
