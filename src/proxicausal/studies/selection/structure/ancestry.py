"""From direct effects to total ones: which of a target's linked treatments come after it?

With the confounders taken out, the treatments are E = (I − B)⁻¹e, of covariance Ω. Given the linked
treatments that a target does not cause, its own noise is what they leave of it, and its total effect is
w'β, where w holds its slopes in the regressions of the other linked treatments. Each such split is an
`Ordering`. Covariances rule out some of them, and non-Gaussian noise rules out all but the true one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import special

from ....numerics.arrays import Array, residual_forms
from ..independence import FEATURES, Probe, residual_dependence
from ..moments import SecondMoments
from .linked_factors import CLEAR_ERRORS, RIDGE, LinkedFactors, link_penalty

# A target with more links of unknown direction than this has too many orderings to try.
MAX_UNDIRECTED = 6
# Ruling out the true ordering gives a wrong answer, and keeping a false one only withholds an answer.
ORDERING_LEVEL = 1e-3


@dataclass(frozen=True)
class Ordering:
    """One split of the treatments linked to a target into those that it causes and the rest.

    Attributes:
        members: The target, then its linked treatments.
        forms: One column a member, of coefficients on the members' E: the target's own noise; for a
            treatment that it causes, what the target and the rest leave of it; for the rest, themselves.
        paths: w, over all treatments.
    """

    members: Array
    forms: Array
    paths: Array

    def path_variance(self, fit: LinkedFactors, effects: Array) -> float:
        """The variance that the error in Ω adds to w'β."""
        own, rest = np.zeros((2, len(effects)))
        own[self.members] = self.forms[:, 0]
        caused = self.paths[self.members[1:]] != 0
        rest[self.members] = self.forms[:, 1:] @ (effects[self.members[1:]] * caused)
        rows, columns = fit.free
        gradient = (own[rows] * rest[columns] + own[columns] * rest[rows]) / (own @ fit.noise @ own)
        return float(gradient @ fit.free_covariance @ gradient)


def possible_orderings(fit: LinkedFactors, target: int) -> list[Ordering]:
    """The orderings that agree with the pattern of links; none if there are too many to try."""
    linked = np.flatnonzero(fit.links[target])
    spread = np.sqrt(np.diag(fit.noise))
    # A link that is absent rules an ordering out only if it would have stood clearly above the bar for being found.
    visible = (np.sqrt(link_penalty(fit.n, len(spread))) + CLEAR_ERRORS) / np.sqrt(fit.n)
    # What the target causes is linked to everything that the target is linked to.
    correlations = fit.noise[target, linked] / spread[target] / spread[linked]
    absent = ~fit.links[np.ix_(linked, linked)] & ~np.eye(len(linked), dtype=bool)
    undirected = np.flatnonzero(~(absent & (np.abs(np.outer(correlations, correlations)) > visible)).any(axis=1)) + 1
    if len(undirected) > MAX_UNDIRECTED:
        return []
    members, orderings = np.append(target, linked), []
    for count in range(len(undirected) + 1):
        for caused in combinations(undirected.tolist(), count):
            ordering = _ordering(fit.noise, members, list(caused))
            # The target's own noise reaches no treatment that is not linked to it.
            reached = fit.noise[:, members] @ ordering.forms[:, 0]
            stray = np.delete(reached / spread, members) / np.sqrt(reached[target])
            if np.all(np.abs(stray) < visible):
                orderings.append(ordering)
    return orderings


def extreme_orderings(fit: LinkedFactors, target: int) -> list[Ordering]:
    """The target causes none of its linked treatments, or all of them."""
    members = np.append(target, np.flatnonzero(fit.links[target]))
    return [_ordering(fit.noise, members, caused) for caused in ([], list(range(1, len(members))))]


def _ordering(noise: Array, members: Array, caused: list[int]) -> Ordering:
    local, forms = noise[np.ix_(members, members)], np.eye(len(members))
    unmoved = np.delete(forms, caused, axis=1)
    forms[:, :1] = residual_forms(local, unmoved[:, :1], unmoved[:, 1:])
    forms[:, caused] = residual_forms(local, forms[:, caused], unmoved)
    reached, paths = local @ forms[:, 0], np.zeros(len(noise))
    paths[members[[0, *caused]]] = reached[[0, *caused]] / reached[0]
    return Ordering(members, forms, paths)


def independent_orderings(
    moments: SecondMoments, fit: LinkedFactors, orderings: Mapping[int, Sequence[Ordering]]
) -> dict[int, list[Ordering]]:
    """Keep the orderings under which the target's own noise is independent of the other forms.

    A form's loading is taken out by way of treatments that are not linked to it, which leaves it
    independent of U. It is then bent, and compared with the other form as observed.
    """
    probes = {target: _probe(moments, fit, each) for target, each in orderings.items() if each}
    testable = {target: probe for target, probe in probes.items() if probe is not None}
    crosses = residual_dependence(moments.rows, moments.variables, np.zeros(moments.size + 1), list(testable.values()))
    kept = {target: list(each) for target, each in orderings.items()}
    for target, cross in zip(testable, crosses, strict=True):
        parts = zip(kept[target], np.split(cross, len(kept[target])), strict=True)
        statistics = moments.n * np.array([_dependence(moments, ordering, part) for ordering, part in parts])
        p_values = special.chdtrc(2 * FEATURES * (len(testable[target].partners) - 1), statistics)
        kept[target] = [kept[target][i] for i in np.flatnonzero(p_values >= ORDERING_LEVEL)]
    return kept


def _probe(moments: SecondMoments, fit: LinkedFactors, orderings: Sequence[Ordering]) -> Probe | None:
    members = orderings[0].members
    outside = np.flatnonzero(~fit.links[members].any(axis=0))
    if len(outside) < fit.factors:
        return None
    weighted = fit.loadings[outside].T / np.diag(fit.noise)[outside]
    scores = np.linalg.solve(weighted @ fit.loadings[outside] + RIDGE * np.eye(fit.factors), weighted)
    forms = np.hstack([ordering.forms for ordering in orderings]).T
    forms, inputs = np.hstack([forms, -forms @ fit.loadings[members] @ scores]), np.append(members, outside)
    variances = np.vecdot(forms @ moments.correlation[np.ix_(inputs, inputs)], forms)
    return Probe(inputs, forms / np.sqrt(variances)[:, None], members)


def _dependence(moments: SecondMoments, ordering: Ordering, cross: Array) -> float:
    """The squared correlations of the bent own noise with the other forms, and of those, bent, with it."""
    cross = cross @ ordering.forms
    observed = ordering.forms.T @ moments.correlation[np.ix_(ordering.members, ordering.members)] @ ordering.forms
    outward = np.sum(cross[0, :, 1:].T * np.linalg.solve(observed[1:, 1:], cross[0, :, 1:].T))
    return float(outward + np.sum(cross[1:, :, 0] ** 2) / observed[0, 0])
