"""Risks over time from the proximal g-formula (after Ying, Cui and Tchetgen Tchetgen 2022)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ....data import Level, Role, Rows
from ....inference.intervals import Inference
from ....numerics.arrays import Array
from ....numerics.step_functions import StepFunction
from ....results import Effect
from ....results.estimand import Estimand
from ....results.wording import label, plural
from ....safeguards import Answer
from ..linear.methods import FOR_FIXED_EFFECTS, GFormula, moved_by_proxies
from ..question import BridgeMethod, Question, proxy_assumptions, usual_fields
from .cohort import Cohort, ticks_of
from .curves import GuardedCurves
from .events import Events, require_event
from .fit import SurvivalFit
from .means import targets_of
from .result import RESTRICTED_MEAN, Curves, RiskResult
from .safeguards import CensoringModel, DelayedEntry

# Tables and plots show round times, at most this many.
SHOWN_TIMES = 50


@dataclass(frozen=True)
class Survival(BridgeMethod):
    """Risks, survival curves and restricted means, with no model of the hazard.

    The g-formula's linear bridge is fitted to 1{T ≤ t, cause k}, weighted for censoring and delayed entry.
    Its means are weighted sums of the outcome, so one bridge serves every time and cause.

    Attributes:
        cause: With competing risks, the cause whose effect comes first; by default the lowest code.
        censored: The value of `event` that marks censored rows, if not 0, False, "no", "alive" or "censored".
    """

    name = "survival"
    title = "Proximal survival"
    honours = ("event", "horizon", "entry", "estimand", "by", "contrast", "scale", "n_confounders")
    safeguards = (
        CensoringModel(),
        DelayedEntry(),
        *(each for each in GFormula.safeguards if each not in FOR_FIXED_EFFECTS),
    )

    cause: Level | None = None
    censored: Level | None = None

    def roles(self, roles: dict[str, Role]) -> dict[str, Role]:
        require_event(self.name, roles)
        return roles

    def fit(self, rows: Rows, question: Question) -> RiskResult:
        cohort = Cohort.of(rows, Events.read(rows.layout, self.censored, self.cause), question.horizon)
        notes = list(_notes(cohort, question))
        if len(cohort.arms) == 1 and question.contrast is None:
            question = replace(question, contrast=_quartiles(cohort))
            notes.append("The doses compared are the quartiles; contrast= sets others.")
        answer = self.guards(question.safeguards).apply(SurvivalFit.of(self, cohort.by_arm, question))
        fit, effects = answer.fit, _effects(answer)

        def given(safeguard: str) -> str:
            return "the treatment" + ", the covariates and the proxies" * (safeguard in answer.record.safeguards)

        assumptions = [
            GFormula().model_assumption(fit),
            f"Censoring is unrelated to the risk, given {given(CensoringModel.name)}.",
        ]
        if cohort.delayed:
            assumptions.append(f"Entry is unrelated to the risk and the confounder, given {given(DelayedEntry.name)}.")
        moved = moved_by_proxies(fit, effects[0])
        return RiskResult(
            title=self.title,
            assumptions=(*proxy_assumptions(rows.layout), *assumptions),
            sample=rows.summary.noting(*notes, *fit.averages.notes()),
            **usual_fields(answer, effects, moved, horizon=cohort.horizon, cause=cohort.events.causes[0]),
            curves=_curves(answer),
        )


def _quartiles(cohort: Cohort) -> tuple[float, float]:
    held, dose = cohort.rows.held, cohort.rows.layout.variable("treatment")
    low, high = StepFunction.several(held.values("treatment"), held.weight)[0].quantile(np.array([0.25, 0.75]))
    return (float(low), float(high)) if low < high else (dose.low, dose.high)


def _notes(cohort: Cohort, question: Question) -> Iterator[str]:
    events, at = cohort.events, f"{cohort.rows.layout.variable('outcome').name}={cohort.horizon:g}"
    sizes = [
        f"{cohort.count @ (cohort.cause == k):,.0f} with {events.column}={each}" for k, each in enumerate(events.causes)
    ]
    yield f"Events by {at}: {'; '.join(sizes)}."
    if len(sizes) > 1:
        yield f"The main cause is {events.causes[0]}; Survival(cause=...) picks another."
    if question.horizon is None:
        yield (
            f"The horizon, {at}, is the last round time within each arm's median follow-up at which a tenth of each "
            "is at risk; horizon= sets another."
        )
    if unseen := round(cohort.rows.n - cohort.count.sum()):
        yield f"Never at risk before the horizon, and so without weight: {plural(unseen, 'row')}."


def _effects(answer: Answer[SurvivalFit]) -> list[Effect]:
    """The main cause's contrasts and risks, then each other cause's, and then the restricted means."""
    fit, cohort = answer.fit, answer.fit.weighted.cohort
    events, horizon, clock = cohort.events, cohort.horizon, cohort.rows.layout.variable("outcome").name
    answers = [
        answer.keeping(lambda each: each.at_horizon),
        *(Answer(each, answer.corrections) for each in fit.comparators()),
    ]
    thin, found = _thin_groups(fit), []

    def means(outcome: int, model: int, population: int, values: Sequence[int]) -> Any:
        if model == len(answers):
            return None
        own = answers[model].estimates(lambda each: each.under(outcome, population, values))
        return own if outcome < len(events.causes) else own.linear(-horizon * np.eye(len(values)), horizon)

    for k, cause in enumerate([*events.causes, None]):
        if cause is None:
            estimand = replace(fit.estimand, outcome=f"{clock} event-free up to {horizon:g}", scale="difference")
            quantity, short = RESTRICTED_MEAN, f"{clock} event-free"
        else:
            event = events.column if events.causes in (["1"], ["True"]) else f"{events.column}={cause}"
            estimand = replace(fit.estimand, outcome=f"the risk of {event} by {clock}={horizon:g}")
            quantity, short = "risk", f"risk of {event}"
        own, crude, adjusted = (partial(means, k, model) for model in range(3))
        for each in estimand.pairwise_effects(own, crude, adjusted, fit.design.shares == 0):
            if each.is_level:
                each = replace(each, label=label(replace(each, outcome=short)).removeprefix("mean " if cause else ""))
            elif k:
                each = replace(each, label=f"{label(each)}, {short}", scale=each.scale if cause else "time-difference")
            if each.group in thin:
                each = replace(each, inference=Inference(), crude=None, adjusted=None, reason=thin[each.group])
            found.append(replace(each, extra={"quantity": quantity, "cause": cause, "time": horizon}))
    return found


def _thin_groups(fit: SurvivalFit) -> dict[str, str]:
    """The subgroups with too few rows in an arm, and the reason to give."""
    return {
        population.group: reason
        for i, population in enumerate(fit.estimand.populations)
        for pair in fit.estimand.pairs_in(population)
        if population.group and (reason := fit.averages.unanswerable(i, pair))
    }


def _curves(answer: Answer[SurvivalFit]) -> Curves:
    fit, cohort = answer.fit, answer.fit.weighted.cohort
    estimand, targets, times = fit.estimand, targets_of(fit.estimand), _round_times(cohort.horizon)
    labels, contrasts = [], []
    for i, population in enumerate(estimand.populations):
        among = _population_labels(estimand, i)
        labels += [{"treatment": estimand.values[value], **among} for value in estimand.arms_in(population)]
        for pair in estimand.pairs_in(population):
            contrast = estimand.unanswered(pair, None).contrast
            contrasts.append(({"contrast": contrast, **among}, [targets.index((i, value)) for value in pair]))
    names = cohort.rows.layout.variable("outcome").name, cohort.events.causes
    unbounded = (*answer.record.unbounded_groups, *_thin_groups(fit))
    return Curves(
        GuardedCurves(answer.keeping(lambda each: each.curves)),
        *names,
        labels,
        contrasts,
        times,
        _unadjusted(cohort, times),
        unbounded,
    )


def _population_labels(estimand: Estimand, position: int) -> dict[str, Any]:
    population = estimand.populations[position]
    found: dict[str, Any] = {"group": population.group} if estimand.populations[-1].group else {}
    return found if population.arm is None else found | {"among": estimand.values[population.arm]}


def _round_times(horizon: float) -> Array:
    unit = 10.0 ** math.floor(math.log10(horizon / SHOWN_TIMES))
    step = next(unit * each for each in (1, 2, 5, 10) if horizon <= SHOWN_TIMES * unit * each)
    return np.array([*(float(f"{step * i:.3g}") for i in range(math.ceil(horizon / step - 1e-9))), horizon])


def _unadjusted(cohort: Cohort, times: Array) -> pd.DataFrame:
    place, tables = np.searchsorted(cohort.ticks[0], ticks_of(times, cohort.tick), "right"), []
    levels = cohort.rows.layout.variable("treatment").levels or [None]
    for level, arm, run in zip(levels, cohort.by_arm.arms, cohort.rows.runs, strict=True):
        spells = arm.spells
        risks = np.insert(cohort.by_tick(spells.weight * arm.mass / arm.size, run), 0, 0, axis=1)[:, place]
        at_risk = np.rint(spells.at_risk(spells.count)[np.searchsorted(spells.times, times).clip(1)]).astype(int)
        for cause, risk in zip(cohort.events.causes, risks, strict=True):
            tables.append(
                pd.DataFrame({"treatment": level, "cause": cause, "time": times, "estimate": risk, "at_risk": at_risk})
            )
    return pd.concat(tables, ignore_index=True)
