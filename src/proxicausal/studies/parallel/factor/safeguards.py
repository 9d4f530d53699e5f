"""What may change the factor method's answer, each rule beside its verdict."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ....inference.rank import RankPolicy, choose_rank
from ....inference.rival_nulls import AS_GOOD, rival_nulls
from ....results import Diagnostic
from ....results.wording import number, p_equals, plural
from ....safeguards import Answer, Finding, Refit, Refuse, Safeguard, Union
from ....safeguards.overidentification import MISFIT_LEVEL
from ..fit import EVIDENCE_LEVEL, SUSPICION_LEVEL, unbounded
from .count import MANY_OUTCOMES
from .fit import SparseEffectsFit
from .holes import unfilled
from .null_search import SCORED_POINTS
from .shift import Shift

# Statistics that are this many times too widely spread are no longer nulls with a little misfit.
MOST_SPREAD = 1.5
# Where nothing speaks against the nulls, a second set that fits no better needs this many to spare.
RIVAL_SPARE = 5
# Effects of a few standard errors mostly lie beyond this cutoff, which still keeps 93% of the true nulls.
CORE_CUTOFF = 1.8
# Effects that hide among the nulls are counted roughly, so a majority must seem to lack this share of itself to be
# denied where the nulls are merely more spread than is usual.
MOST_SHORTFALL = 1 / 3


@dataclass(frozen=True)
class FurtherFactors(Safeguard[SparseEffectsFit]):
    """A strong factor can hide a weak one, so factors are added while the fit clearly leaves one.

    Where one more is possible, the sets also hold the answer with it. Where the outcomes are too few
    for it, nothing is bounded; and a model that certainly fails is refused.
    """

    name = "further-factors"
    source = "Bartlett (1950); Johnstone (2001)"

    def choose(self, fit: SparseEffectsFit) -> Refit[SparseEffectsFit] | None:
        count = choose_rank(fit.models.test_beyond, fit.models.counts(fit.question.n_confounders), RankPolicy())
        trigger = f"{plural(count, 'factor')}, as fewer do not fit"
        return None if count == fit.factors else Refit(replace(fit, factors=count), trigger)

    def check(self, answer: Answer[SparseEffectsFit]) -> Finding:
        fit, models, given = answer.fit, answer.fit.models, answer.fit.question.n_confounders
        misfit, beyond, factors = models.misfit(fit.factors), models.test_beyond(fit.factors), fit.factors
        least = min(beyond.p_value, misfit.p_value) if beyond else 1.0
        doubtful, trigger = least <= RankPolicy.possible, f"another factor has {p_equals(least)}"
        verdict = (
            f"{plural(factors, 'hidden factor')}{', as given' * bool(given)}; the eigenvalues show {models.visible}."
        )
        verdict += "" if math.isnan(misfit.p_value) else f" The test of their fit gives {p_equals(misfit.p_value)}."
        verdict += " There may be more." * doubtful
        concern = doubtful or models.visible > factors
        diagnostic = Diagnostic("hidden_factors", misfit.statistic, misfit.p_value, verdict, concern)
        if not doubtful:
            return Finding(diagnostic)
        if beyond and beyond.p_value <= RankPolicy.certain and models.outcomes < MANY_OUTCOMES:
            reason = (
                f"The effects are not identified: {plural(factors, 'factor')} cannot explain the links among the "
                f"{models.outcomes:,} outcomes. {'Raise n_confounders or leave it out' if given else 'Add outcomes'}, "
                "or drop one of any two that are linked directly."
            )
            return Finding(diagnostic, Refuse(reason), trigger)
        if factors == models.most or fit.shift.spare <= 0:
            return unbounded(diagnostic, trigger)
        union = Union(lambda: [replace(fit, chosen=fit.shift.with_factors(factors + 1, fit.named))])
        return Finding(diagnostic, union, trigger, "The intervals also hold the answer with one more.")


@dataclass(frozen=True)
class PooledVariances(Safeguard[SparseEffectsFit]):
    """Each outcome's sandwich variance is shrunk towards the common one, as far as their scatter could be chance."""

    name = "pooled-variances"
    source = "Efron and Morris (1973)"

    def choose(self, fit: SparseEffectsFit) -> Refit[SparseEffectsFit]:
        return Refit(fit, "each variance is estimated")


@dataclass(frozen=True)
class ModeratedVariances(Safeguard[SparseEffectsFit]):
    """In a small experiment each outcome's variance borrows from the others', and gains degrees of freedom."""

    name = "moderated-variances"
    source = "Smyth (2004)"

    def choose(self, fit: SparseEffectsFit) -> Refit[SparseEffectsFit] | None:
        if not fit.moderated:
            return None
        return Refit(fit, f"the other outcomes add {fit.shift.slopes.prior_df:.1f} degrees of freedom to each")


@dataclass(frozen=True)
class IdentifyingNulls(Safeguard[SparseEffectsFit]):
    """Refuse unless the nulls fix the confounding: found ones must be a majority, and named ones touched by it."""

    name = "identifying-nulls"
    source = "The conditions of Wang, Zhao, Hastie and Owen (2017)"

    def check(self, answer: Answer[SparseEffectsFit]) -> Finding:
        shift, named = answer.fit.shift, answer.fit.named
        count, needed = int(shift.nulls.sum()), math.ceil(shift.slopes.problem.majority)
        square, p_value = shift.broad.disagreement
        diagnostic, problem = Diagnostic("null_outcomes", square if named else count, p_value, ""), None
        if named:
            figures = f"mean square {number(round(square, 2))}, {p_equals(p_value)}" if shift.spare else ""
            verdict = (
                f"The {count:,} null outcomes {'dis' * (p_value < MISFIT_LEVEL)}agree on the confounding ({figures})."
            )
            verdict = verdict if shift.spare else "Not testable: there is no null outcome to spare."
            if (evidence := shift.loading_evidence()) >= EVIDENCE_LEVEL:
                problem = (
                    "some part of the confounder does not touch the null outcomes, or too weakly "
                    f"({p_equals(evidence)}). Name more, or none to let the method find them."
                )
        else:
            verdict = f"{count:,} of {len(shift.nulls):,} outcomes look unaffected, and {needed:,} are needed."
            if count >= needed:
                verdict += f" But {doubt}." if (doubt := _no_majority(shift)) else ""
            if count < needed or doubt:
                lead = "too few outcomes look unaffected" if count < needed else "no majority is clearly unaffected"
                problem = f"{lead}. {verdict} Name those known to be so in null_outcomes."
        verdict += f" Some may have small effects ({p_equals(p_value)})." * (p_value < SUSPICION_LEVEL)
        diagnostic = replace(diagnostic, verdict=verdict, concern=bool(problem) or (named and p_value < MISFIT_LEVEL))
        return Finding(diagnostic, Refuse(f"The effects are not identified: {problem}") if problem else None)


def _no_majority(shift: Shift) -> str | None:
    """Why those that look unaffected are not to be believed, though they are enough."""
    p_value, shortfall = shift.broad.disagreement[1], shift.majority_shortfall / shift.slopes.problem.majority
    if p_value < MISFIT_LEVEL and shift.spread > MOST_SPREAD:
        return (
            f"they are spread {shift.spread:.1f} times as widely as nulls would be, so most are affected or a factor "
            "is missing"
        )
    denied = (shortfall > 0 and p_value < SUSPICION_LEVEL / 2) or (shortfall > MOST_SHORTFALL and p_value < 1 / 2)
    if denied and len(shift.nulls) < MANY_OUTCOMES:
        return "so many others lie just beyond them that they seem to be the middle of the affected ones"
    return None


@dataclass(frozen=True)
class FalseNulls(Safeguard[SparseEffectsFit]):
    """Small effects hide among the nulls and pass for confounding, so its variance grows by all that they could add.

    They pull δ by no more than the misfit that they leave. Where other outcomes would serve as nulls too, the sets
    hold those answers. With many outcomes, δ comes from the densest part of the nulls instead; the sets hold the
    answer from all of them, and calibration allows for the rest.
    """

    name = "false-nulls"
    source = (
        "The Cauchy–Schwarz bound; De Veaux (1989); simulated with 12 to 26 of 30 outcomes affected by small effects"
    )

    def choose(self, fit: SparseEffectsFit) -> Refit[SparseEffectsFit] | None:
        shift = fit.shift
        square, p_value = shift.disagreement
        if not fit.named and len(shift.nulls) >= MANY_OUTCOMES:
            problem = shift.slopes.problem
            if (
                not p_value < SUSPICION_LEVEL
                or (core := problem.refine(shift.delta, CORE_CUTOFF)).sum() < problem.majority
            ):
                return None
            return Refit(
                replace(fit, chosen=replace(shift, nulls=core, found=shift)), f"the nulls disagree, {p_equals(p_value)}"
            )
        if not (p_value < SUSPICION_LEVEL and square > 1):
            return None
        widened = replace(shift, widening=1 + (square - 1) * shift.spare)
        return Refit(replace(fit, chosen=widened), f"the nulls disagree, {p_equals(p_value)}")

    def check(self, answer: Answer[SparseEffectsFit]) -> Finding | None:
        fit, shift = answer.fit, answer.fit.shift
        rivals = [] if fit.named else _second_answers(shift.broad)
        held = filter(None, (shift.found, *rivals))
        others = [replace(fit, chosen=replace(shift, nulls=each.nulls, widening=1)) for each in held]
        if not rivals:
            return Finding(None, Union(lambda: others), "all the nulls may be true ones") if others else None
        trigger = "the effects on other outcomes follow their loadings"
        verdict = f"{trigger.capitalize()}, just as confounding would, so those may be the nulls instead."
        return Finding(
            Diagnostic("second_answer", *rivals[0].disagreement, verdict, True),
            Union(lambda: others),
            trigger,
            "Each interval covers both answers; null_outcomes would settle it.",
        )


def _second_answers(shift: Shift) -> list[Shift]:
    """The answers with other outcomes as the nulls, if the data prefer one, or allow it and the nulls are in doubt.

    Many outcomes always disagree a little, so there the noise is taken from their spread, and a rival must be large.
    """
    problem, many = shift.slopes.problem, len(shift.nulls) >= MANY_OUTCOMES
    scale = math.sqrt(problem.variance(shift.delta)) * (max(shift.spread, 1) if many else 1)
    points = np.argsort(np.abs(problem.slopes))[:: math.ceil(len(shift.nulls) / SCORED_POINTS)]
    found = rival_nulls(problem.slopes[points] / scale, problem.loadings[points] / scale, shift.nulls[points])
    doubted = any(each.better for each in found) or shift.disagreement[1] < SUSPICION_LEVEL
    if many or not doubted:
        found = [each for each in found if each.large and each.members.sum() >= len(shift.delta) + RIVAL_SPARE]
    # One that another clearly beats is ruled out. It is often a few points, whose line is wild beyond them.
    best = [each for each in found if all(each.gain > other.gain - AS_GOOD for other in found)]
    return [replace(shift, nulls=np.isin(np.arange(len(shift.nulls)), points[each.members])) for each in best]


@dataclass(frozen=True)
class DetectionLimits(Safeguard[SparseEffectsFit]):
    """Where the holes lie at low values, each set also holds the effect had its outcome lost just its lowest.

    Values lost below a limit of detection shrink all of an outcome's slopes alike, which leaves its test valid.
    """

    name = "detection-limits"
    source = "Goldberger (1981)"

    def check(self, answer: Answer[SparseEffectsFit]) -> Finding | None:
        fit, filling = answer.fit, answer.fit.models.residuals.filling
        if filling is None:
            return None
        score = filling.lowness(unfilled(fit.rows))
        p_value = float(special.ndtr(-score))
        if p_value >= SUSPICION_LEVEL / 2:
            verdict = f"The missing cells show no lean to low values ({p_equals(p_value)})."
            return Finding(Diagnostic("detection_limits", score, p_value, verdict))
        trigger = f"cells are missing where low values are expected, {p_equals(p_value)}"
        verdict = f"{trigger.capitalize()}, as under a limit of detection. That draws the estimates towards zero."
        return Finding(
            Diagnostic("detection_limits", score, p_value, verdict, True),
            Union(lambda: [replace(fit, truncated=True)]),
            trigger,
            "The intervals allow for that.",
        )


@dataclass(frozen=True)
class Calibration(Safeguard[SparseEffectsFit]):
    """Among many outcomes, the errors are widened if the bulk of the statistics is wider than theory says."""

    name = "calibration"
    source = "Efron (2004); Wang, Zhao, Hastie and Owen (2017)"

    def choose(self, fit: SparseEffectsFit) -> Refit[SparseEffectsFit] | None:
        if not fit.calibrate or (spread := fit.shift.spread) <= 1:
            return None
        return Refit(replace(fit, chosen=replace(fit.shift, calibration=spread)), f"a spread of {spread:.2f}")

    def check(self, answer: Answer[SparseEffectsFit]) -> Finding | None:
        shift = answer.fit.shift
        if not answer.fit.calibrate and len(shift.nulls) < MANY_OUTCOMES:
            return None
        done = "widened to match" if shift.calibration > 1 else "left as they are"
        verdict = f"The bulk of the statistics is {shift.spread:.2f} times as wide as theory says."
        return Finding(Diagnostic("calibration", shift.spread, math.nan, f"{verdict} Standard errors are {done}."))
