"""What the choice of proxies must allow for."""

from dataclasses import dataclass, replace

import numpy as np

from ....results import Diagnostic
from ....results.wording import in_words, plural
from ....safeguards import Answer, Finding, Refit, Refuse, Safeguard
from .fit import TOO_SCATTERED, PoolFit
from .search import LIKELY_SAVING, MOST_SCATTER, Search, fewest_members

# A second confounder is fitted if it explains most of the links' variance; less is within a tolerance.
LEFT_BY_SECOND = 0.5


@dataclass(frozen=True)
class SecondConfounder(Safeguard[PoolFit]):
    """Fit two confounders where one leaves the candidates linked, and refuse a further one that none can measure.

    Adjusting for the candidates that it moves removes only part of it.
    """

    name = "second-confounder"
    source = "Spearman (1904); simulations of a confounder that moves three or four candidates"

    def choose(self, fit: PoolFit) -> Refit[PoolFit] | None:
        one = fit.search
        if fit.question.n_confounders or (one.sets and not one.knot and not one.scatter):
            return None
        two = Search(one.candidates, max(one.least, fewest_members(2)), 2, one.tolerance)
        if two.scatter > LEFT_BY_SECOND * one.scatter or not _tolerant(fit, two).sets:
            return None
        return Refit(replace(fit, search=two), "candidates that disagree on one confounder agree on two")

    def check(self, answer: Answer[PoolFit]) -> Finding:
        fit = answer.fit
        verdict = f"{plural(fit.trusted.loadings.shape[1], 'hidden confounder')} assumed."
        if not fit.search.knot:
            verdict += " No three excluded candidates show another."
            return Finding(Diagnostic.untested("hidden_confounders", verdict))
        reason = (
            f"{in_words(fit.candidates.named(fit.search.knot))} share a further hidden cause that may reach the "
            "treatment and the outcome, and too few valid candidates reflect it."
        )
        diagnostic = replace(Diagnostic.untested("hidden_confounders", f"{verdict} But {reason}"), concern=True)
        return Finding(diagnostic, Refuse(f"No valid proxy: {reason}"), "three linked candidates")


def _tolerant(fit: PoolFit, search: Search) -> Search:
    if fit.stated_tolerance is not None or not 0 < search.scatter <= MOST_SCATTER:
        return search
    return replace(search, tolerance=search.scatter)


@dataclass(frozen=True)
class Tolerance(Safeguard[PoolFit]):
    """Real candidates are never exactly independent, so tolerate links as large as those among them, at a price.

    The treatment and the outcome are taken to have such a link too. No data can tell it from an effect, so
    its variance enters the interval.
    """

    name = "tolerance"
    source = "Wu and Browne (2015); placebo studies on real tables"

    def choose(self, fit: PoolFit) -> Refit[PoolFit] | None:
        search = _tolerant(fit, fit.search)
        if not search.tolerance:
            return None
        fit, stated = replace(fit, search=search), fit.stated_tolerance is not None
        if search.sets:
            link, df = (search.tolerance, np.inf) if stated else (search.unseen_link, search.spare_links)
            variance = fit.slope[1] * link**2
            fit = replace(fit, allowance=replace(fit.allowance, variance=variance, df=df))
        return Refit(fit, f"links of about {search.tolerance:.3f}, as {'stated' if stated else 'among the candidates'}")

    def check(self, answer: Answer[PoolFit]) -> Finding:
        fit = answer.fit
        scatter, allowed = fit.search.scatter, fit.search.tolerance if fit.allowance.variance else 0.0
        size = f"correlations of about {scatter:.3f}" if scatter else "no more correlation than chance gives"
        verdict = f"Beyond the confounding, the candidates have {size}."
        if allowed:
            verdict += f" The interval allows for {allowed:.3f} between any two columns."
        hopeless = scatter > MOST_SCATTER and fit.stated_tolerance is None
        diagnostic = Diagnostic("tolerance", scatter, np.nan, verdict, scatter > allowed)
        return Finding(
            diagnostic, Refuse(f"No valid proxy: {TOO_SCATTERED.format(scatter)}") if hopeless else None, size
        )


@dataclass(frozen=True)
class OutcomeEffects(Safeguard[PoolFit]):
    """Do not adjust for a candidate that looks caused by the outcome, since that would hide part of the effect.

    A confounder whose links cancel looks the same, so the interval holds both answers.
    """

    name = "outcome-effects"
    source = "Raskutti and Uhler (2018); simulations of a candidate measured after the outcome"

    def choose(self, fit: PoolFit) -> Refit[PoolFit] | None:
        if not fit.search.sets or not (found := fit.search.outcome_effects):
            return None
        excluded, likely = fit.search.excluded(fit.trusted), tuple(j for j in found if found[j] > LIKELY_SAVING)
        choices = excluded, [j for j in excluded if j not in found]
        held = replace(fit, omitted=likely).allowing(*(fit.candidates.slope(fit.trusted, each) for each in choices))
        return Refit(held, f"{in_words(fit.candidates.named(list(found)))} may be caused by the outcome")

    def check(self, answer: Answer[PoolFit]) -> Finding | None:
        fit = answer.fit
        if not (names := in_words(fit.candidates.named(list(fit.search.outcome_effects)))):
            return None
        verdict = f"The links are simplest if the outcome causes {names}. Drop any candidate measured after treatment."
        return Finding(replace(Diagnostic.untested("order_of_causes", verdict), concern=True))


@dataclass(frozen=True)
class RivalSets(Safeguard[PoolFit]):
    """The interval holds the answers of the other sets that pass, since a faintly invalid candidate passes too."""

    name = "rival-sets"
    source = "Kang, Lee, Cai and Small (2022)"

    def choose(self, fit: PoolFit) -> Refit[PoolFit] | None:
        search = fit.search
        every = {each.members: each for largest in search.sets for each in (largest, *search.extremes(largest))}
        if len(every) < 2:
            return None
        slopes = sorted(fit.candidates.slope(each, fit.adjusted(each)) for each in every.values())
        return Refit(fit.allowing(slopes[0], slopes[-1]), f"any {search.least} that agree may be the valid ones")
