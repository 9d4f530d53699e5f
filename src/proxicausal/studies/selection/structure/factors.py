"""How many hidden confounders the treatments share, and which treatments are linked beyond them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ....errors import NotIdentifiedError
from ....numerics.arrays import Array
from ....progress import track
from ....results import Diagnostic
from ....results.wording import p_equals, plural
from ..findings import Question
from ..independence import unlinked_dependence
from ..moments import Moments
from .linked_factors import LinkedFactors, LinkSearch, spare_moments

# The links are chosen to fit, so only a gross misfit says that the model is wrong.
FIT_LEVEL = 1e-3
# The χ² law of `unlinked_dependence` is approximate, and a false model fails it by far more than this.
SHAPE_LEVEL = 1e-6
# A model that is rejected still counts the confounders if its χ² is under this multiple of its degrees of freedom.
NEAR_FIT = 2
# The search for the number of confounders ends here; a larger number can still be given.
MOST_CONFOUNDERS = 6
# Among more treatments than this, a few links can neither draw a factor to themselves nor hide one.
FEW_TREATMENTS = 30
# There a missing factor shows before any link is tried. If so many searches for links fail, the links are too dense.
LONG_SEARCHES = 2
# A best model that is rejected at this level may be one of several, so the search for links is started afresh:
DOUBT_LEVEL = 0.05
# so many times for each nearby number of confounders, from few enough anchors that the starts differ.
RESTARTS, RESTART_ANCHORS = 8, 10
# Models within this much of Akaike's criterion both have support (Burnham and Anderson 2002).
RIVAL_MARGIN = 4


def treatments_needed(confounders: int) -> int:
    """The fewest treatments for which the factor model can be tested."""
    return next(size for size in range(confounders, 4 * confounders + 1) if spare_moments(size, confounders) > 0)


def require_treatments(moments: Moments, needed: int, confounders: int, what: str) -> None:
    if moments.size < needed:
        raise NotIdentifiedError(
            f"There are too few treatments: with {plural(confounders, 'hidden confounder')}, {what} needs at least "
            f"{needed}, and there are {moments.size}. List more columns that the confounder moves."
        )


def sound(fit: LinkedFactors) -> bool:
    """Whether the fit is unique, and leaves each treatment some noise. With one factor, a perfect proxy needs none."""
    return fit.identified and fit.proper and (fit.factors == 1 or not fit.absorbs_variable)


def adequate(fit: LinkedFactors) -> bool:
    return sound(fit) and not fit.refuted and fit.p_value >= FIT_LEVEL


@dataclass(frozen=True)
class FactorModels:
    """The distinct fits on which the searches for links ended, best first. None, if the treatments are too few."""

    fits: Sequence[LinkedFactors]

    @classmethod
    def of(cls, moments: Moments, question: Question, features: Array | None = None) -> "FactorModels":
        """With `features`, the covariance of `Shapes`, each fit is also held to the shape of the noise."""
        given, rng = question.n_confounders, np.random.default_rng(question.seed)
        counts = [given] if given else range(1, MOST_CONFOUNDERS + 1)
        correlation = moments.correlation[:-1, :-1]
        searches = [LinkSearch(correlation, moments.n, q) for q in counts if treatments_needed(q) <= moments.size]
        few = moments.size <= FEW_TREATMENTS
        vet = partial(_vetted, features if few else None)
        fits = _climb(moments, searches, vet, rng)
        if fits and few and _in_doubt(fits):
            nearby = [search for search in searches if abs(search.factors - _best(fits).factors) <= 1]
            fits += [vet(search.from_anchors(rng, RESTART_ANCHORS)) for search in nearby for _ in range(RESTARTS)]
        distinct: dict[tuple[int, bytes], LinkedFactors] = {}
        for fit in sorted(fits, key=_badness):
            distinct.setdefault((fit.factors, fit.links.tobytes()), fit)
        return cls(list(distinct.values()))

    @cached_property
    def preferred(self) -> list[LinkedFactors]:
        """The best fit, then the best adequate one for each smaller number of factors.

        A knot of linked treatments can pass for one more confounder. The smaller models are kept for that case.
        """
        smaller = {fit.factors: fit for fit in self.fits[::-1] if fit.factors < self.fits[0].factors and adequate(fit)}
        return [*self.fits[:1], *(smaller[q] for q in sorted(smaller, reverse=True))]

    def rivals(self, chosen: LinkedFactors) -> list[LinkedFactors]:
        """The other fits that BIC prefers, though they are rejected, or that are adequate and about as good by AIC."""
        others = [fit for fit in self.fits if fit is not chosen and sound(fit) and not fit.refuted]
        return [
            fit for fit in others if fit.bic < chosen.bic or (adequate(fit) and fit.aic < chosen.aic + RIVAL_MARGIN)
        ]


def _vetted(features: Array | None, fit: LinkedFactors) -> LinkedFactors:
    refuted = features is not None and sound(fit) and unlinked_dependence(features, fit) < SHAPE_LEVEL
    return replace(fit, refuted=True) if refuted else fit


def _climb(
    moments: Moments,
    searches: Sequence[LinkSearch],
    vet: Callable[[LinkedFactors], LinkedFactors],
    rng: np.random.Generator,
) -> list[LinkedFactors]:
    """Add a factor at a time until BIC rises, then see whether the last factor was only a knot of links."""
    steps: list[list[LinkedFactors]] = []
    few = moments.size <= FEW_TREATMENTS
    for search in track(searches, "Counting hidden confounders", len(searches)):
        fits = [vet(search.from_no_links())]
        if few and (fits[0].n_links or not adequate(fits[0])):
            fits.append(vet(search.from_anchors(rng)))
        steps.append(fits)
        best = _best(fits)
        worse = len(steps) > 1 and best.bic > _best(steps[-2]).bic
        # With one more factor, even a perfect fit without links has this BIC.
        floor = -spare_moments(moments.size, search.factors + 1) * math.log(moments.n)
        spent = not few and sum(step[0].n_links > 0 for step in steps) == LONG_SEARCHES
        if worse or spent or (adequate(best) and (not few or best.bic < floor)):
            break
    for i in reversed(range(len(steps) - 1)):
        if few and not adequate(_best(steps[i])) and (fit := searches[i].from_larger(_best(steps[i + 1]), rng)):
            steps[i].append(vet(fit))
    return [fit for step in steps for fit in step]


def _in_doubt(fits: Sequence[LinkedFactors]) -> bool:
    """Whether the best fit is poor, or searches with as many factors ended on other links."""
    best = _best(fits)
    split = any(fit.factors == best.factors and (fit.links != best.links).any() for fit in fits)
    return split or not adequate(best) or best.p_value < DOUBT_LEVEL


def _badness(fit: LinkedFactors) -> tuple[bool, float]:
    return not adequate(fit), fit.bic


def _best(fits: Sequence[LinkedFactors]) -> LinkedFactors:
    return min(fits, key=_badness)


def count_for_rules(moments: Moments, question: Question, fits: Sequence[LinkedFactors]) -> tuple[int, Diagnostic]:
    """The number of confounders to give a rule, erring low: too small a number accepts nothing, too large anything."""
    given = question.n_confounders
    if fits and (given or adequate(fits[-1]) or fits[-1].misfit < NEAR_FIT * fits[-1].df):
        return fits[-1].factors, verdict(fits[-1], given is not None)
    why = "no factor model fits the treatments" if fits else "there are too few treatments to count them"
    text = f"The number was given as {given}." if given else f"One is assumed, because {why}."
    return given or 1, Diagnostic.untested("hidden_confounders", text)


def verdict(fit: LinkedFactors, given: bool) -> Diagnostic:
    model = f"{plural(fit.factors, 'hidden confounder')} ({'given' if given else 'estimated'})"
    model += f" and {plural(fit.n_links, 'link')} between treatments"
    if adequate(fit):
        text = f"A model with {model} explains how the treatments covary ({p_equals(fit.p_value)})."
    elif fit.refuted:
        text = f"A model with {model} does not explain how the treatments depend on one another beyond covariances."
    elif sound(fit):
        text = f"A model with {model} does not explain how the treatments covary ({p_equals(fit.p_value)})."
    elif not fit.identified:
        text = f"Too few treatments share a confounder for a model with {model} to be tested."
    else:
        text = f"A model with {model} leaves some treatment no noise of its own, so it is not to be trusted."
    return Diagnostic("hidden_confounders", fit.misfit, fit.p_value, text, not adequate(fit))
