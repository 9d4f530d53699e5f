"""Checks of what the linear model of the treatments cannot see for itself: a curve, and a local confounder."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ....data import Block
from ....equations.links import TESTED_BENDS, BentColumns, Residuals, knots
from ....features.covarying import ProductMoments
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

NOT_LINEAR = (
    "No valid proxy under a linear model: the outcome depends on the hidden confounding through {}. For one "
    "treatment, use proximal_pool, with the others as its candidates."
)
KNOT = "No valid proxy: {} may share a further hidden confounder, which would pass for an effect of each."
HUB = "No valid proxy: it is linked to most of the treatments, and those with no direct effect could agree by chance."


def halves_and_outcome(structure: Structure) -> Standardiser | None:
    """The confounders' scores in one half of the treatments, those in the other, and the outcome less its effects.

    `None` if the links leave no two such halves.
    """
    moments, fit, count = structure.moments, structure.fit, structure.fit.factors
    halves = _halves(fit)
    if halves.sum(axis=1).min() < count:
        return None
    scores = [(fit.loadings.T / fit.noise.diagonal() * half).T for half in halves]
    forms = np.block([[*scores, -structure.nulls.effects[: moments.size, None]], [np.eye(2 * count + 1)[-1:]]])
    forms /= np.sqrt(np.vecdot(forms.T, forms.T @ moments.correlation))
    return Standardiser(moments.variables.roles, moments.variables.forms @ forms)


def slopes_vary(structure: Structure, variables: Standardiser) -> bool:
    """Whether the outcome's slope in the confounders varies with the covariates."""
    rows, count = structure.moments.rows, structure.fit.factors
    if not rows.layout.width("covariates"):
        return False
    covariance = variables.forms.T @ rows.role_gram(*variables.roles) @ variables.forms
    first, second, outcome = np.hsplit(np.eye(len(covariance)), [count, 2 * count])
    residual = outcome - first @ np.linalg.lstsq(second.T @ covariance @ first, second.T @ covariance @ outcome)[0]
    # One product, in the direction that confounds the outcome, keeps false alarms as rare whatever the count is.
    pair = np.hstack([residual, second @ second.T @ covariance @ outcome])
    moments = ProductMoments.of_pairs(rows, lambda block: pair.T @ variables(block), 1)
    return moments.index(0).size > 0


def bend_test(structure: Structure, variables: Standardiser) -> ChiSquare | None:
    """The test that the outcome, less its direct effects and a line in the confounders, is free of their bends.

    With independent noises that holds whatever their laws are, since the line is fitted in one half of the
    treatments and the bends are those of the other.
    """
    moments, count = structure.moments, structure.fit.factors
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
    """Give no effect if the outcome is curved in the confounders, or its slope in them varies with the covariates."""

    name = "linear-outcome"
    source = "Ramsey (1969); Hausman, Newey and Powell (1995)"

    def choose(self, fit: StructureSearch | RuleSearch) -> Refit[StructureSearch | RuleSearch] | None:
        if isinstance(fit, StructureSearch):
            structure = None if fit.obstacle else fit.structure
        else:
            structure = None if not fit.guide or fit.guide.fault else fit.guide
        if structure is None or (variables := halves_and_outcome(structure)) is None:
            return None
        if (test := bend_test(structure, variables)) and test.p_value < POLICY.possible:
            verdict = f"The outcome is curved in the hidden confounding ({p_equals(test.p_value)})."
            note = Diagnostic("linear_outcome", test.statistic, test.p_value, verdict, True)
            trigger, reason = f"a curve, {p_equals(test.p_value)}", NOT_LINEAR.format("a curve")
        elif slopes_vary(structure, variables):
            trigger = "a slope that varies with the covariates"
            note = Diagnostic("linear_outcome", np.nan, np.nan, f"The hidden confounding has {trigger}.", True)
            reason = NOT_LINEAR.format(trigger)
        else:
            return None
        notes = (*fit.notes, note)
        if isinstance(fit, StructureSearch):
            return Refit(replace(fit, withheld=reason, notes=notes), trigger)
        return Refit(replace(fit, found=dict.fromkeys(fit.found, TargetEffect(reason=reason)), notes=notes), trigger)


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
