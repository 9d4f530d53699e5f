"""Effects from a model of the treatments: the null treatments give δ, and the links carry direct effects on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ....numerics.arrays import Array
from ....results import Diagnostic
from ....results.wording import in_words, p_equals, plural
from ..moments import SecondMoments
from ..search import ProxySearch, ProxySet, TargetEffect, mixture
from .ancestry import Ordering, independent_orderings, possible_orderings
from .evidence import Evidence
from .factors import adequate, verdict
from .linked_factors import POLICY, LinkedFactors
from .nulls import NullSet, best_null_set

TOO_FEW_NULLS = "No valid proxy: too few treatments can be shown to have no direct effect on the outcome."
# δ must be known to half of its feasible range, which is this strength. Short of that, large errors are common.
LEAST_STRENGTH = 4
# So many sets as good may be expected by chance. The second figure holds where the nulls are at least
# half of the treatments, the usual condition for null treatments, and agree in two ways or more.
CHANCE, CHANCE_OF_MAJORITY = 0.05, 1.0


@dataclass(frozen=True)
class PathEffects:
    """One target's effect under each ordering of its links that remains. `paths` has a row for each."""

    estimates: Array
    variances: Array
    paths: Array


@dataclass(frozen=True)
class Structure:
    """A factor model of the treatments, and the set of null treatments that suits it best.

    Attributes:
        shapes: Whether non-Gaussian noise is used, to check the nulls and to direct the links.
        instruments: Whether it may also give equations for δ.
    """

    moments: SecondMoments
    fit: LinkedFactors
    shapes: bool
    instruments: bool = True

    @cached_property
    def nulls(self) -> NullSet:
        shaped = self.shapes and self.instruments and Evidence.from_shapes(self.moments, self.fit)
        return best_null_set(shaped or Evidence.from_covariances(self.moments, self.fit))

    @property
    def null(self) -> Array:
        """Marks the null treatments. A model with no proper Ω has none."""
        return self.nulls.treatments if self.fit.proper else np.zeros(self.moments.size, dtype=bool)

    @property
    def shaped(self) -> bool:
        """Whether non-Gaussian noise gave equations of its own."""
        return self.nulls.evidence.instruments > 0

    @cached_property
    def fault(self) -> str | None:
        """Why the model, or its nulls, are not to be believed."""
        if not self.fit.identified:
            return "No valid proxy: too few treatments share a hidden confounder and nothing else."
        if not adequate(self.fit):
            return "A few hidden confounders and a few links do not explain the treatments, so no proxy can be checked."
        fit, nulls = self.fit, self.nulls
        count = int(np.sum(nulls.treatments & fit.loaded))
        if count < fit.factors + (not self.shaped) or nulls.p_value < POLICY.possible or not nulls.feasible:
            return TOO_FEW_NULLS
        if nulls.strength < LEAST_STRENGTH:
            return "No valid proxy: the treatments with no direct effect say too little about the hidden confounders."
        majority = 2 * count >= fit.loaded.sum() and count >= fit.factors + 2
        if not self.shaped and nulls.chance(fit.loaded) > (CHANCE_OF_MAJORITY if majority else CHANCE):
            return f"No valid proxy: {count} treatments may have no direct effect, but as many could agree by chance."
        return None

    def read(self, target: int, orderings: Sequence[Ordering]) -> PathEffects:
        paths = np.array([ordering.paths for ordering in orderings])
        estimates, variances = self.nulls.combine(target, paths)
        variances += [each.path_variance(self.fit, self.nulls.effects[: self.moments.size]) for each in orderings]
        return PathEffects(estimates, variances, paths)

    def readings(self, targets: Sequence[int], effect: str) -> dict[int, PathEffects]:
        """A target is left out if no ordering of its links remains, or if there are too many to try."""
        fit, identity = self.fit, np.eye(self.moments.size)
        # Links matter only for total effects, and only those that lead to a treatment with an effect.
        found = {k: possible_orderings(fit, k) for k in targets if effect == "total" and self.acting_links(k).any()}
        if self.shapes:
            found = independent_orderings(self.moments, fit, found)
        orderings = {k: [Ordering(np.array([k]), np.ones((1, 1)), identity[k])] for k in targets} | found
        return {target: self.read(target, each) for target, each in orderings.items() if each}

    def acting_links(self, target: int) -> Array:
        return self.fit.links[target] & ~self.null

    def proxies(self, target: int) -> tuple[list[int], list[int], bool]:
        """Treatment and outcome proxies, strongest first, and whether they are valid with nothing else held fixed.

        A treatment proxy is null, and so is all that it is linked to, the target aside. An outcome proxy is
        linked neither to the target nor to a treatment proxy.
        """
        links, factors = self.fit.links, self.fit.factors
        others = [j for j in np.argsort(-self.fit.relevance).tolist() if j != target and self.fit.loaded[j]]
        acting = ~self.null & (np.arange(len(links)) != target)
        clean = ~acting & ~links[:, acting].any(axis=1)
        unlinked = [j for j in others if not links[target, j]]
        first = sorted(unlinked, key=lambda j: bool(clean[j]))[:factors]
        chosen = [j for j in others if clean[j] and j not in first and not links[j, first].any()]
        if len(chosen) < factors:
            return [j for j in others if self.null[j]], [j for j in unlinked if not self.null[j]], False
        return chosen, [j for j in unlinked if j not in chosen and not links[j, chosen].any()], True


@dataclass(frozen=True)
class StructureSearch(ProxySearch):
    """The effects under a `structure`, unless a safeguard has given a reason to withhold them all.

    `barred` holds the reasons to withhold single targets.
    """

    structure: Structure
    withheld: str | None = None
    barred: Mapping[int, str] = field(default_factory=dict)

    @property
    def obstacle(self) -> str | None:
        """Why no effect is given, if that is so."""
        structure = self.structure
        if self.withheld or not structure.fit.proper:
            return self.withheld or "No valid proxy: the best model leaves some treatment no noise of its own."
        return TOO_FEW_NULLS if structure.nulls.null.sum() < structure.fit.factors else None

    @cached_property
    def readings(self) -> dict[int, PathEffects]:
        return self.structure.readings(self.query.targets, self.query.effect)

    @cached_property
    def effects(self) -> Mapping[int, TargetEffect]:
        return {k: TargetEffect(reason=self.obstacle) if self.obstacle else self._effect(k) for k in self.query.targets}

    def _effect(self, target: int) -> TargetEffect:
        if target in self.barred:
            return TargetEffect(reason=self.barred[target])
        structure, found = self.structure, self.readings.get(target)
        # The direction of a link is beside the point if it moves the effect by less than a standard error.
        if found is None or np.ptp(found.estimates) > math.sqrt(found.variances.min()):
            return TargetEffect(
                reason=f"No valid proxy for the total effect: the link to "
                f"{in_words(self.named(structure.acting_links(target)))} may be a path to the outcome or a back "
                'door, and these data cannot tell which. effect="direct" does not depend on that.'
            )
        numbers = mixture(found.estimates, found.variances, np.ones(len(found.estimates)))
        before, after, alone = structure.proxies(target)
        rule = "structure" + (" + shape" if structure.shaped else "") + ("" if alone else " (adjusted)")
        nulls = structure.nulls
        named = ProxySet(rule, tuple(before), tuple(after), (), nulls.p_value, nulls.strength, *numbers)
        return TargetEffect(*numbers, (named,), accepted=1)

    def named(self, marked: Array) -> list[str]:
        return sorted(self.moments.names[j] for j in np.flatnonzero(marked))

    @property
    def n_confounders(self) -> int:
        return self.structure.fit.factors

    @property
    def diagnostics(self) -> Sequence[Diagnostic]:
        counted = verdict(self.structure.fit, self.query.n_confounders is not None)
        if self.obstacle:
            return [counted, *self.notes]
        nulls, names = self.structure.nulls, self.named(self.structure.null)
        witness = ", as does the non-Gaussian shape of the noise" if self.structure.shaped else ""
        text = (
            f"The best fit gives {plural(len(names), 'treatment')} no direct effect ({in_words(names)}). They point "
            f"to the same confounding{witness} ({p_equals(nulls.p_value)}). Each one's own row does not assume this."
        )
        return [counted, Diagnostic("null_treatments", nulls.misfit, nulls.p_value, text), *self.notes]

    @property
    def details(self) -> Mapping[str, Any]:
        names, pairs = self.moments.names, np.argwhere(np.triu(self.structure.fit.links))
        links = {"links": sorted(sorted([names[i], names[j]]) for i, j in pairs)}
        return links if self.obstacle else links | {"null_treatments": self.named(self.structure.null)}
