"""Checks of what the linear model of the treatments cannot see for itself: a curve, and a local confounder."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ....data import Block
from ....equations.links import TESTED_BENDS, BentColumns, Residuals, knots
from ....inference.rank import ChiSquare, chi_square
from ....numerics.arrays import Array
from ....results import Diagnostic
from ....results.wording import in_words, p_equals
from ....safeguards import Refit, Safeguard
from ..moments import Standardiser
from ..rules import RuleSearch
from ..search import TargetEffect
from .effects import CHANCE, Structure, StructureSearch
from .linked_factors import POLICY, LinkedFactors

CURVED = (
    "No valid proxy under a linear model: the outcome depends on the hidden confounding through a curve. For one "
    "treatment, use proximal_pool, with the others as its candidates."
)
KNOT = "No valid proxy: {} may share a further hidden confounder, which would pass for an effect of each."
HUB = "No valid proxy: it is linked to most of the treatments, and those with no direct effect could agree by chance."


def bend_test(structure: Structure) -> ChiSquare | None:
    """The test that the outcome, less its direct effects and a line in the confounders, is free of their bends.

    With independent noises that holds whatever their laws are, since the line is fitted in one half of the
    treatments and the bends are those of the other. `None` if the links leave no two such halves.
    """
    moments, fit, count = structure.moments, structure.fit, structure.fit.factors
    halves = _halves(fit)
    if halves.sum(axis=1).min() < count:
        return None
    scores = [(fit.loadings.T / fit.noise.diagonal() * half).T for half in halves]
    forms = np.block([[*scores, -structure.nulls.effects[: moments.size, None]], [np.eye(2 * count + 1)[-1:]]])
    forms /= np.sqrt(np.vecdot(forms.T, forms.T @ moments.correlation))
    variables = Standardiser(moments.variables.roles, moments.variables.forms @ forms)
    columns = BentColumns.of(moments.rows, variables, size := 2 * count + 1)
    places = np.arange((1 + TESTED_BENDS) * size).reshape(-1, size)
    chosen = np.r_[size - 1, places[:, :count].ravel(), places[:, count:-1].ravel()]
    covariance = columns.gram.reshape(columns.forms.shape[1], -1)[np.ix_(chosen, chosen)]
    found = Residuals.of(covariance, 1, moments.n, count)
    if not found.correlations[count - 1]:
        return None
    residuals = np.array([found.left, found.right]) @ columns.forms[:, chosen].T
    sandwich = moments.rows.sandwich(partial(_products, columns, residuals, 1 + count), len(columns.forms))
    return chi_square(sandwich.mean, sandwich.covariance, moments.rows.units)


def _products(columns: BentColumns, residuals: Array, start: int, block: Block) -> Array:
    left, right = residuals @ columns.powers(block)
    return np.asarray(left[0] * right[start:] + right[0] * left[start:]).T


def _halves(fit: LinkedFactors) -> Array:
    """Two groups of treatments with no link between them, about equally informative."""
    halves = np.zeros((2, len(fit.links)), dtype=bool)
    for j in np.argsort(-fit.relevance, kind="stable"):
        open_to = ~(halves[::-1] & fit.links[j]).any(axis=1)
        if fit.loaded[j] and open_to.any():
            halves[np.argmin(np.where(open_to, halves @ fit.relevance, np.inf)), j] = True
    return halves


@dataclass(frozen=True)
class LinearOutcome(Safeguard[StructureSearch | RuleSearch]):
    """Give no effect if the outcome is curved in the confounders, since a line leaves the rest of their effect."""

    name = "linear-outcome"
    source = "Ramsey (1969); Hausman, Newey and Powell (1995)"

    def choose(self, fit: StructureSearch | RuleSearch) -> Refit[StructureSearch | RuleSearch] | None:
        if isinstance(fit, StructureSearch):
            structure = None if fit.obstacle else fit.structure
        else:
            structure = None if not fit.guide or fit.guide.fault else fit.guide
        test = bend_test(structure) if structure else None
        if test is None or test.p_value >= POLICY.possible:
            return None
        verdict = f"The outcome is curved in the hidden confounding ({p_equals(test.p_value)})."
        notes = (*fit.notes, Diagnostic("linear_outcome", test.statistic, test.p_value, verdict, True))
        trigger = f"a curve, {p_equals(test.p_value)}"
        if isinstance(fit, StructureSearch):
            return Refit(replace(fit, withheld=CURVED, notes=notes), trigger)
        return Refit(replace(fit, found=dict.fromkeys(fit.found, TargetEffect(reason=CURVED)), notes=notes), trigger)


@dataclass(frozen=True)
class TangledTargets(Safeguard[StructureSearch]):
    """Give no effect for a target whose links may stand for a local confounder, or reach most of the treatments.

    A confounder of three or four treatments fits as links, and passes for an effect of each. And a bare majority
    of null treatments is easily found by chance where the target's own links are free to suit it.
    """

    name = "tangled-targets"
    source = "simulations of a confounder of four treatments, and of pools with no valid proxy"

    def choose(self, fit: StructureSearch) -> Refit[StructureSearch] | None:
        if fit.obstacle:
            return None
        structure, names, reasons = fit.structure, fit.moments.names, {}
        model = structure.fit
        if not structure.shaped and structure.nulls.chance(model.loaded) > CHANCE:
            hubs = np.flatnonzero(2 * model.links.sum(axis=1) > len(names) - 1).tolist()
            reasons = dict.fromkeys(hubs, HUB)
        for three in knots(model.noise, model.links, fit.moments.n):
            if not structure.null[three].any():
                reasons |= dict.fromkeys(three, KNOT.format(in_words(sorted(names[j] for j in three))))
        barred = {k: reasons[k] for k in fit.query.targets if k in reasons}
        trigger = f"the links of {in_words([names[k] for k in barred])}"
        return Refit(replace(fit, barred=barred), trigger) if barred else None
