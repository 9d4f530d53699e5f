"""The search in polynomial time: fit the treatments' structure, find the nulls, then follow the links."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....numerics.arrays import Array
from ....progress import track
from ....results import Diagnostic
from ....results.wording import in_words, p_equals, plural
from ..findings import Finding, ProxySet, Question, Search, mixture
from ..moments import Moments
from . import factors as confounders
from .ancestry import Ordering, extreme_orderings, independent_orderings, possible_orderings
from .evidence import Evidence
from .factors import FactorModels
from .linked_factors import LinkedFactors
from .nulls import NullSet, null_sets

# The nulls must agree on δ at this level.
AGREEMENT_LEVEL = 0.005
# δ must be known to half of its feasible range, which is this strength. Beyond that, the interval shows it.
LEAST_STRENGTH = 4
# So many sets as good may be expected by chance. The second figure holds where the nulls are at least
# half of the treatments, the usual condition for null treatments, and agree in two ways or more.
CHANCE, CHANCE_OF_MAJORITY = 0.05, 1.0
# Two estimates are different answers when they lie this many standard errors apart.
DISTINCT_ERRORS = 3
# A target is not answered if null sets that give a different answer hold more than this weight.
RIVAL_WEIGHT = 0.1
# The direction of a link is beside the point if it moves the effect by less than this many standard errors.
SAME_ERRORS = 1
# A null set whose BIC is within this of the best has an eighth of its weight or more.
NEARLY_AS_GOOD = 4
# The summary names the targets whose intervals rival models have widened by more than this factor.
NOTABLY_WIDER = 1.25

ASSUMPTIONS = (
    "The treatments and the outcome are linear in one another, the covariates and the hidden confounders, "
    "with independent noises and no feedback; the outcome causes no treatment.",
    "Every hidden confounder moves many treatments. One that moves a single treatment and the outcome cannot be seen.",
    "Treatments that agree on the confounders' effect do so because they have no direct effect, not by coincidence.",
)


@dataclass(frozen=True)
class Structure:
    """A factor model of the treatments, and the sets of null treatments that it allows, best first.

    Attributes:
        shapes: Whether non-Gaussian noise is used, to check the nulls and to direct the links.
    """

    moments: Moments
    fit: LinkedFactors
    sets: Sequence[NullSet]
    shapes: bool

    @classmethod
    def of(cls, moments: Moments, fit: LinkedFactors, seed: int, shapes: bool) -> "Structure":
        if not fit.proper:
            return cls(moments, fit, [], shapes)
        evidence = (shapes and Evidence.from_shapes(moments, fit)) or Evidence.from_covariances(moments, fit)
        return cls(moments, fit, null_sets(evidence, seed), shapes)

    @property
    def null(self) -> Array:
        return self.sets[0].treatments if self.sets else np.zeros(self.moments.size, dtype=bool)

    @cached_property
    def may_act(self) -> Array:
        """Marks the treatments that have a direct effect in the best set, or in one that is nearly as good."""
        return ~self.null | (self.sets[0].flip_costs() < NEARLY_AS_GOOD)

    @property
    def shaped(self) -> bool:
        """Whether non-Gaussian noise gave instruments of its own."""
        return bool(self.sets and self.sets[0].evidence.instruments)

    @cached_property
    def strength(self) -> float:
        return self.sets[0].strength(spare_one=not self.shaped)

    @cached_property
    def obstacle(self) -> str | None:
        """Why no effect can be given, if that is so."""
        if not self.fit.identified:
            return "No valid proxy: too few treatments share a hidden confounder and nothing else."
        if not confounders.adequate(self.fit):
            return "A few hidden confounders and a few links do not explain the treatments, so no proxy can be checked."
        return self.null_obstacle

    @cached_property
    def null_obstacle(self) -> str | None:
        """Why no effect could be given even if the factor model were right."""
        factors, nulls = self.fit.factors, int(np.sum(self.null & self.fit.loaded))
        if nulls < factors + (not self.shaped) or self.sets[0].p_value < AGREEMENT_LEVEL:
            return "No valid proxy: too few treatments can be shown to have no direct effect on the outcome."
        if self.strength < LEAST_STRENGTH:
            return "No valid proxy: the treatments with no direct effect say too little about the hidden confounders."
        majority = 2 * nulls >= self.fit.loaded.sum() and nulls >= factors + 2
        if not self.shaped and self.sets[0].chance(self.fit.loaded) > (CHANCE_OF_MAJORITY if majority else CHANCE):
            return f"No valid proxy: {nulls} treatments may have no direct effect, but as many could agree by chance."
        return None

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
class Readings:
    """One target's effect under each ordering of its links that remains, averaged over the null sets.

    Attributes:
        contested: Whether null sets of some weight give a different answer.
    """

    estimates: Array
    variances: Array
    contested: bool

    @classmethod
    def of(cls, structure: Structure, target: int, orderings: Sequence[Ordering]) -> "Readings":
        best, paths = structure.sets[0], np.array([ordering.paths for ordering in orderings])
        targets = np.full(len(paths), target)
        estimates, variances = np.array([each.combine(targets, paths) for each in structure.sets]).swapaxes(0, 1)
        variances += [ordering.path_variance(structure.fit, best.effects[: len(paths.T)]) for ordering in orderings]
        weights = np.exp((best.score - np.array([each.score for each in structure.sets])) / 2)
        distinct = (estimates - estimates[0]) ** 2 > DISTINCT_ERRORS**2 * (variances + variances[0])
        contested = bool(np.max(weights @ distinct) > RIVAL_WEIGHT * weights.sum())
        return cls(*mixture(estimates, variances, weights), contested)


def best_structure(moments: Moments, fits: Sequence[LinkedFactors], seed: int, shapes: bool) -> Structure:
    """The first of `fits` that identifies the direct effects, or else the first."""
    tried = []
    for fit in fits:
        tried.append(Structure.of(moments, fit, seed, shapes))
        if tried[-1].obstacle is None:
            return tried[-1]
    return tried[0]


def search_structure(moments: Moments, models: FactorModels, question: Question, shapes: bool) -> Search:
    """The best structure's effects, with intervals that also reach those of its rivals."""
    structure = best_structure(moments, models.preferred, question.seed, shapes)
    names, fit = moments.names, structure.fit
    diagnostics = [confounders.verdict(fit, question.n_confounders is not None)]
    details = {"links": sorted(sorted([names[i], names[j]]) for i, j in np.argwhere(np.triu(fit.links)))}
    if structure.obstacle is not None:
        findings = dict.fromkeys(question.targets, Finding(reason=structure.obstacle))
        return Search(findings, fit.factors, ASSUMPTIONS, tuple(diagnostics), details)
    readings = _readings(structure, question)
    rivals = [_readings(rival, question) for rival in _rivals(structure, models, question.seed)]
    alone = {k: _finding(structure, k, readings.get(k)) for k in question.targets}
    findings = {k: _reaching(alone[k], [rival[k] for rival in rivals if k in rival]) for k in alone}

    best, nulls = structure.sets[0], sorted(names[j] for j in np.flatnonzero(structure.null))
    witness = ", as does the non-Gaussian shape of the noise" if structure.shaped else ""
    text = (
        f"The best fit gives {plural(len(nulls), 'treatment')} no direct effect ({in_words(nulls)}). They point to the "
        f"same confounding{witness} ({p_equals(best.p_value)}). Each one's own row does not assume this of it."
    )
    diagnostics.append(Diagnostic("null_treatments", best.misfit, best.p_value, text))
    if widened := [names[k] for k in findings if findings[k].variance > NOTABLY_WIDER**2 * alone[k].variance]:
        text = f"Other models fit as well and give other effects, so intervals were widened for {in_words(widened)}."
        diagnostics.append(Diagnostic.untested("rival_models", text))
    return Search(findings, fit.factors, ASSUMPTIONS, tuple(diagnostics), {**details, "null_treatments": nulls})


def _rivals(structure: Structure, models: FactorModels, seed: int) -> list[Structure]:
    """The other structures that give an answer, and that the data do not rule out."""
    moments = structure.moments
    others = [Structure.of(moments, fit, seed, structure.shapes) for fit in models.rivals(structure.fit)]
    if structure.shaped:
        # Rounding or censoring spoils the instruments made from shapes, and hardly touches the covariances.
        others.append(replace(Structure.of(moments, structure.fit, seed, shapes=False), shapes=True))
    return [other for other in others if other.null_obstacle is None]


def _reaching(finding: Finding, rivals: Sequence[Readings]) -> Finding:
    """Add the largest squared bias that a rival implies: its squared gap, less what its own extra noise explains."""
    if finding.reason is not None:
        return finding
    biases = [
        np.min((rival.estimates - finding.estimate) ** 2 - np.maximum(rival.variances - finding.variance, 0))
        for rival in rivals
    ]
    return replace(finding, variance=finding.variance + float(max([0, *biases])))


def cross_check(structure: Structure, question: Question, found: Mapping[int, Finding]) -> dict[int, Finding]:
    """Raise the variance of a rule's estimates to their largest mean squared error, as `structure` judges it.

    A rule's own variance takes every set that passed for valid. Among many sets, invalid ones pass too.
    """
    answered = [target for target in found if found[target].reason is None]
    readings, checked = _readings(structure, replace(question, targets=answered)), dict(found)
    for target in answered:
        judged = readings.get(target) or Readings.of(structure, target, extreme_orderings(structure.fit, target))
        errors = (judged.estimates - found[target].estimate) ** 2 + judged.variances
        checked[target] = replace(found[target], variance=max(found[target].variance, float(errors.max())))
    return checked


def _readings(structure: Structure, question: Question) -> dict[int, Readings]:
    """A target is left out if no ordering of its links remains, or if there are too many to try."""
    fit, identity = structure.fit, np.eye(structure.moments.size)
    # Links matter only for total effects, and only those that lead to a treatment that may have an effect.
    linked = [k for k in question.targets if question.effect == "total" and (fit.links[k] & structure.may_act).any()]
    found = {target: possible_orderings(fit, target) for target in linked}
    if structure.shapes:
        found = independent_orderings(structure.moments, fit, found)
    orderings = {k: [Ordering(np.array([k]), np.ones((1, 1)), identity[k])] for k in question.targets} | found
    return {
        target: Readings.of(structure, target, each)
        for target, each in track(orderings.items(), "Estimating effects", len(orderings))
        if each
    }


def _finding(structure: Structure, target: int, readings: Readings | None) -> Finding:
    if readings is not None and readings.contested:
        return Finding(reason="Different sets of treatments could be the proxies, and they give different effects.")
    if readings is None or np.ptp(readings.estimates) > SAME_ERRORS * math.sqrt(readings.variances.min()):
        return _undirected(structure, target)
    estimate, variance = map(float, mixture(readings.estimates, readings.variances, np.ones(len(readings.estimates))))
    before, after, alone = structure.proxies(target)
    rule = "structure" + (" + shape" if structure.shaped else "") + ("" if alone else " (adjusted)")
    p_value = structure.sets[0].p_value
    found = ProxySet(rule, tuple(before), tuple(after), (), p_value, structure.strength, estimate, variance)
    return Finding(estimate, variance, (found,), accepted=1)


def _undirected(structure: Structure, target: int) -> Finding:
    acting = np.flatnonzero(structure.fit.links[target] & structure.may_act)
    names = in_words(sorted(structure.moments.names[j] for j in acting))
    return Finding(
        reason=f"No valid proxy for the total effect: the link to {names} may be a path to the outcome or a back "
        'door, and these data cannot tell which. effect="direct" does not depend on that.'
    )
