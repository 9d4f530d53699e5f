"""How many hidden confounders the treatments share, and which treatments are linked beyond them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ....errors import NotIdentifiedError
from ....inference.rank import spare_moments
from ....numerics.arrays import Array
from ....progress import track
from ....results import Diagnostic
from ....results.wording import p_equals, plural
from ..independence import unlinked_dependence
from ..moments import SecondMoments
from ..search import SelectionQuery
from .linked_factors import POLICY, LinkedFactors, LinkSearch

# The search for the number of confounders ends here; a larger number can still be given.
MOST_CONFOUNDERS = 6
# Among more treatments than this, a few links can neither draw a factor to themselves nor hide one,
# and each one's noise is too small a part of the factor scores to be seen in them.
FEW_TREATMENTS = 30
# There a missing factor shows before any link is tried. If so many searches for links fail, the links are too dense.
LONG_SEARCHES = 2


def treatments_needed(confounders: int) -> int:
    """The fewest treatments for which the factor model can be tested."""
    return next(size for size in range(confounders, 4 * confounders + 1) if spare_moments(size, confounders) > 0)


def require_treatments(moments: SecondMoments, needed: int, confounders: int, what: str) -> None:
    if moments.size < needed:
        raise NotIdentifiedError(
            f"There are too few treatments: with {plural(confounders, 'hidden confounder')}, {what} needs at least "
            f"{needed}, and there are {moments.size}. List more columns that the confounder moves."
        )


def sound(fit: LinkedFactors) -> bool:
    """Whether the fit is unique, and leaves each treatment some noise. With one factor, a perfect proxy needs none."""
    return fit.identified and fit.proper and (fit.factors == 1 or not fit.absorbs_variable)


def adequate(fit: LinkedFactors) -> bool:
    return sound(fit) and not fit.refuted and fit.p_value >= POLICY.possible


def best_model(moments: SecondMoments, query: SelectionQuery, features: Array | None = None) -> LinkedFactors | None:
    """BIC's choice among the adequate fits, or among all if none is; `None` if the treatments are too few.

    With `features`, the covariance of `Shapes`, each fit is also held to the shape of the noise.
    """
    given = query.n_confounders
    counts = [given] if given else range(query.fewest_confounders, MOST_CONFOUNDERS + 1)
    correlation = moments.correlation[:-1, :-1]
    searches = [LinkSearch(correlation, moments.n, q) for q in counts if treatments_needed(q) <= moments.size]
    return _best(_climb(moments, searches, features)) if searches else None


def _vetted(fit: LinkedFactors, features: Array | None) -> LinkedFactors:
    # The χ² law of `unlinked_dependence` is approximate, and a false model fails it by far.
    refuted = features is not None and sound(fit) and unlinked_dependence(features, fit) < POLICY.certain
    return replace(fit, refuted=True) if refuted else fit


def _climb(moments: SecondMoments, searches: Sequence[LinkSearch], features: Array | None) -> list[LinkedFactors]:
    """Add a factor at a time until BIC rises, then see whether the last factor was only a knot of links."""
    steps: list[list[LinkedFactors]] = []
    few = moments.size <= FEW_TREATMENTS
    for search in track(searches, "Counting hidden confounders", len(searches)):
        fits = [_vetted(search.from_no_links(), features if few else None)]
        if few and 2 * search.factors <= moments.size and (fits[0].n_links or not adequate(fits[0])):
            fits.append(_vetted(search.from_anchors(), features))
        steps.append(fits)
        best = _best(fits)
        worse = len(steps) > 1 and best.bic > _best(steps[-2]).bic
        # With one more factor, even a perfect fit without links has this BIC.
        floor = -spare_moments(moments.size, search.factors + 1) * math.log(moments.n)
        spent = not few and sum(step[0].n_links > 0 for step in steps) == LONG_SEARCHES
        if worse or spent or (adequate(best) and (not few or best.bic < floor)):
            break
    for i in reversed(range(len(steps) - 1)):
        if few and not adequate(_best(steps[i])) and (fit := searches[i].from_larger(_best(steps[i + 1]))):
            steps[i].append(_vetted(fit, features))
    return [fit for step in steps for fit in step]


def _best(fits: Sequence[LinkedFactors]) -> LinkedFactors:
    return min(fits, key=lambda fit: (not adequate(fit), fit.bic))


def count_for_rules(query: SelectionQuery, model: LinkedFactors | None) -> tuple[int, Diagnostic]:
    """The number of confounders to give a rule, erring low: too small a number accepts nothing, too large anything."""
    given = query.n_confounders
    if model and adequate(model):
        return model.factors, verdict(model, given is not None)
    why = "no factor model with few links fits the treatments" if model else "they are too few for a factor model"
    text = f"The rule's own tests assume {plural(given or query.fewest_confounders, 'hidden confounder')}"
    text += ", as given." if given else f". The treatments cannot show how many there are: {why}."
    return given or query.fewest_confounders, Diagnostic.untested("hidden_confounders", text)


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
