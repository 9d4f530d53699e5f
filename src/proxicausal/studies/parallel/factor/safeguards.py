"""What may change the factor method's answer, each rule beside its verdict."""

import math
from dataclasses import dataclass, replace

from scipy import special

from ....inference.rank import RankPolicy, choose_rank
from ....results import Diagnostic
from ....results.wording import number, p_equals, plural
from ....safeguards import Answer, Finding, Refit, Refuse, Safeguard, Union
from ....safeguards.overidentification import MISFIT_LEVEL
from ..fit import EVIDENCE_LEVEL, SUSPICION_LEVEL, unbounded
from .count import MANY_OUTCOMES
from .fit import SparseEffectsFit
from .holes import unfilled
from .shift import Shift

# Statistics that are this many times too widely spread are no longer nulls with a little misfit.
MOST_SPREAD = 1.5
# Other outcomes count as a second possible set of nulls only with this many to spare; fewer fit by chance too often.
RIVAL_SPARE = 5
# Effects of a few standard errors mostly lie beyond this cutoff, which still keeps 93% of the true nulls.
CORE_CUTOFF = 1.8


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
            if count < needed or (p_value < MISFIT_LEVEL and shift.spread > MOST_SPREAD):
                spread = (
                    f"Even the likeliest are spread {shift.spread:.1f} times as widely as nulls would be, so most are "
                    "affected or a factor is missing."
                )
                verdict = verdict if count < needed else spread
                problem = f"too few outcomes look unaffected. {verdict} Name those known to be so in null_outcomes."
        verdict += f" Some may have small effects ({p_equals(p_value)})." * (p_value < SUSPICION_LEVEL)
        diagnostic = replace(diagnostic, verdict=verdict, concern=bool(problem) or (named and p_value < MISFIT_LEVEL))
        return Finding(diagnostic, Refuse(f"The effects are not identified: {problem}") if problem else None)


@dataclass(frozen=True)
class FalseNulls(Safeguard[SparseEffectsFit]):
    """Small effects hide among the nulls and pass for confounding, so its variance grows by all that they could add.

    They pull δ by no more than the misfit that they leave. If they may be so many that the true nulls
    are no majority, they leave little misfit, and each that the majority lacks counts as well. Where the
    other outcomes would serve as nulls too, the sets hold that answer. With many outcomes,
    δ comes from the densest part of the nulls instead; the sets hold the answer from all of them, and
    calibration allows for the rest.
    """

    name = "false-nulls"
    source = "The Cauchy–Schwarz bound; simulated with 12 to 18 of 30 outcomes affected by 2 to 6 standard errors"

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
        misfit = max(square - 1, 0) * shift.spare if p_value < SUSPICION_LEVEL else 0
        lacking = 0 if fit.named else shift.majority_shortfall
        if not misfit + lacking:
            return None
        widened = replace(shift, widening=1 + misfit + lacking * shift.slopes.problem.cutoff**2 / 2)
        trigger = f"the nulls disagree, {p_equals(p_value)}" if misfit else "the nulls may be no majority"
        return Refit(replace(fit, chosen=widened), trigger)

    def check(self, answer: Answer[SparseEffectsFit]) -> Finding | None:
        fit, shift = answer.fit, answer.fit.shift
        rival = None if fit.named else _second_answer(shift.broad, fit.question.seed)
        others = [replace(fit, chosen=replace(shift, nulls=each.nulls)) for each in (shift.found, rival) if each]
        if rival is None:
            return Finding(None, Union(lambda: others), "all the nulls may be true ones") if others else None
        trigger = f"the effects on {int(rival.nulls.sum()):,} outcomes follow their loadings"
        verdict = f"{trigger.capitalize()}, just as confounding would, so those may be the nulls instead."
        return Finding(
            Diagnostic("second_answer", *rival.disagreement, verdict, True),
            Union(lambda: others),
            trigger,
            "Each interval covers both answers; null_outcomes would settle it.",
        )


def _second_answer(shift: Shift, seed: int) -> Shift | None:
    """The answer with affected outcomes as the nulls, if their effects look just like confounding.

    They must all do so, unless the nulls disagree: then most of them will do.
    """
    problem, affected = shift.slopes.problem, ~shift.nulls
    rival = replace(shift, nulls=affected)
    if rival.spare < RIVAL_SPARE:
        return None
    if not shift.disagreement[1] < SUSPICION_LEVEL:
        return rival if rival.disagreement[1] >= RankPolicy.possible else None
    among = affected.copy()
    among[affected] = problem.among(affected).search(seed)
    rival = replace(shift, nulls=problem.refine(problem.solve(among)))
    return rival if rival.spare >= RIVAL_SPARE and rival.nulls[affected].mean() > 1 / 2 else None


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
