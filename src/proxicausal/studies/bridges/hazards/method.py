"""Proximal additive hazards (Li, Linderman, Shi and Tchetgen Tchetgen 2025)."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....data import Block, Level, Role, Rows
from ....data.held import HeldRows, positions
from ....equations.m_estimation import Predictor, Quantities, RowValues, Solution
from ....numerics.arrays import Array
from ....results import Diagnostic, Effect, Result
from ....safeguards import Answer
from ....safeguards.rules import UNFITTABLE
from ....safeguards.small_samples import FEWEST_EVENTS, PLENTY, LeverageCorrection
from ..parametric.first_stage import count_proxies, first_stage_space
from ..parametric.method import TwoStageMethod
from ..parametric.space import Space, View
from ..parametric.stages import Stages
from ..parametric.two_stage import RegressionFit
from ..question import Question
from ..survival.events import FEWEST_AT_RISK, Events, check_times, require_event
from ..survival.method import Survival
from ..survival.result import RiskResult
from .constancy import ConstantDifference
from .lin_ying import Cause, RiskSets, Standardisation, by_time
from .result import HazardCurves, SurvivalResult

# Curves are estimated at this many quantiles of the event times, and at as many evenly spaced times.
CURVE_NODES = 20


@dataclass(frozen=True)
class AdditiveHazards(TwoStageMethod):
    """The difference in hazards, and adjusted survival curves.

    The first stage gives each outcome proxy's linear predictor S from (1, A, X, Z). The second fits
    λ(t) = λ₀(t) + β'(A, X, S) by Lin and Ying's estimator, once for each cause, and β_A is the effect.

    Attributes:
        cause: With competing risks, the cause whose effect comes first; by default the lowest code.
        censored: The value of `event` that marks censored rows, if not 0, False, "no", "alive" or "censored".
    """

    name = "additive-hazards"
    title = "Proximal additive hazards"
    scale = "difference"
    honours = ("event", "contrast", "scale", "n_confounders")
    safeguards = (*TwoStageMethod.safeguards, ConstantDifference())

    cause: Level | None = None
    censored: Level | None = None

    def roles(self, roles: dict[str, Role]) -> dict[str, Role]:
        require_event(self.name, roles)
        return roles

    def fit(self, rows: Rows, question: Question) -> Result:
        self.require_scale(question)
        events = Events.read(rows.layout, self.censored, self.cause)
        stages = HazardStages(rows, self.interactions, count_proxies(rows, self.count_proxies), events)
        held = stages.ordered.held
        check_times(rows.layout.variable("outcome"), held.values("outcome"))
        flags = events.flags(held)
        answer = self.answer(stages, question)
        assumptions = [
            "The treatment, the covariates and the confounder each add a constant amount to the hazard"
            + (" of each cause." if len(flags) > 1 else "."),
            "Censoring is unrelated to the risk, given the treatment, the covariates and the treatment proxies.",
        ]
        sizes = [
            f"{held.count @ flag:,.0f} with {events.column}={each}"
            for flag, each in zip(flags, events.causes, strict=True)
        ]
        curves, notes = _curves(answer), [f"Events: {'; '.join(sizes)}."]
        if not ConstantDifference.doubts(answer):
            return SurvivalResult(
                **vars(self.result(answer, assumptions, notes, curves.verdict())), curves=curves.labelled()
            )
        direct = self._without_model(stages, question, curves.values)
        verdict = "They are those of method='survival', which assumes no constant hazard difference."
        concerns = [each.verdict for each in direct.diagnostics if each.concern]
        check = Diagnostic("curves", math.nan, math.nan, " ".join([verdict, *concerns]), bool(concerns))
        return SurvivalResult(**vars(self.result(answer, assumptions, notes, check)), curves=direct.curves)

    def _without_model(self, stages: "HazardStages", question: Question, values: Sequence[Level]) -> RiskResult:
        """For as long as every arm has rows at risk; or, if censoring forbids that, to the default horizon."""
        held, method = stages.ordered.held, Survival(self.cause, self.censored)
        arms = [held.values("treatment") == arm for arm in range(len(stages.rows.layout.variable("treatment").levels))]
        enough = np.cumsum((held.count * np.array(arms or [[1]]))[:, ::-1], axis=1).min(axis=0) >= FEWEST_AT_RISK
        question = replace(
            question, contrast=question.contrast if arms else (values[0], values[1]), safeguards="default"
        )
        with suppress(*UNFITTABLE):
            return method.fit(
                stages.rows, replace(question, horizon=float(held.values("outcome")[::-1][enough.argmax()]))
            )
        return method.fit(stages.rows, question)


@dataclass(frozen=True, eq=False)
class HazardStages(Stages):
    """A second stage with one equation for each cause."""

    events: Events

    @cached_property
    def ordered(self) -> HeldRows:
        return by_time(self.rows)

    @cached_property
    def space(self) -> Space:
        return first_stage_space(self.ordered, self.interactions)

    @cached_property
    def views(self) -> Sequence[View]:
        return [View(Space.of(self.rows))]

    @cached_property
    def causes(self) -> list[Cause]:
        held = self.ordered.held
        risk = RiskSets.of(self.ordered, self.space.features, held.values("outcome").astype(float))
        return [Cause.of(risk, flag) for flag in self.events.flags(held)]

    def residuals(self) -> list[RowValues]:
        return [cause.martingale(fit.fitted.form) for cause, fit in zip(self.causes, self.crude, strict=True)]

    @property
    def units(self) -> tuple[None, float]:
        return None, 1.0

    @cached_property
    def nodes(self) -> Array:
        """The rows at whose times the curves are estimated."""
        risk = self.causes[0].risk
        count = risk.rows.held.count
        last = int(np.count_nonzero(np.cumsum(count[::-1]) >= FEWEST_AT_RISK)) - 1
        last = max(last, int(np.argmax(risk.time > 0)))
        happened = np.cumsum(count * sum(cause.event for cause in self.causes))
        within = happened[np.searchsorted(risk.time, risk.time[last], side="right") - 1]
        steps = np.arange(1, CURVE_NODES + 1)
        quantiles = np.searchsorted(happened * CURVE_NODES, steps * within)
        even = np.searchsorted(risk.time, steps / CURVE_NODES * risk.time[last])
        at_once = np.flatnonzero(risk.time[:1] == 0)  # events at time 0 are a jump, which no line would follow
        return np.unique(risk.first[np.minimum(np.concatenate([at_once, quantiles, even]), last)])

    def solve(self, regressors: Array, near: Sequence[Solution] = ()) -> list[Solution]:
        return self.bridge(regressors, regressors, near)

    def bridge(self, regressors: Array, tests: Array, line: Sequence[Solution]) -> list[Solution]:
        """Eₙ ∫ (G − Ḡ)(R'b Y dt − dN) = 0: the proxies follow the confounder among those at risk too."""
        return [cause.solve(regressors, tests) for cause in self.causes]

    def further(self, solutions: Sequence[Solution], effects: Sequence[Solution]) -> list[Quantities]:
        """Each cause's cumulative hazard, were everyone at the reference level or the mean dose."""
        treatment, size = slice(self.rows.layout.width("treatment")), len(self.space.gram)
        pairs = zip(solutions, effects, strict=True)
        untreated = [
            Predictor.combination([own.fitted, each.part(treatment).padded(size)], [1, -1]) for own, each in pairs
        ]
        population = Standardisation(self.causes[0].risk, self.nodes, untreated)
        return [population.cumulative_hazard(i, self.causes[i], each.fitted) for i, each in enumerate(solutions)]

    @property
    def may_be_scarce(self) -> bool:
        held, arms = self.ordered.held, len(self.rows.layout.variable("treatment").levels)
        events = (np.bincount(held.values("treatment"), held.count * each.event, arms).min() for each in self.causes)
        return super().may_be_scarce or not arms or min(events) < PLENTY

    def correction(self, leverages: Array) -> LeverageCorrection:
        """As if each coefficient had `FEWEST_EVENTS` more events, which makes a Poisson count's upper limit exact.

        An event moves a coefficient by its row's leverage l. The added ones fall where Σ time · l² lies.
        """
        rows, space, risk = self.ordered, self.space, self.causes[0].risk
        forms = (self.plain @ np.linalg.inv(self.plain.T @ risk.exposure @ self.plain))[
            :, : space.layout.width("treatment")
        ]
        means = risk.means @ (risk.at_risk * risk.gaps) / (risk.at_risk @ risk.gaps)
        centres = means @ forms

        def sums(block: Block) -> tuple[Array, Array, Array]:
            span = positions(block)
            squares = np.square(
                (space.features(block) @ forms - centres) * (block.weight / block.count / rows.n)[:, None]
            )
            time, seen = (
                block.count * risk.time[span],
                block.count * np.array([each.event[span] for each in self.causes]),
            )
            return seen @ squares, time @ squares, time @ np.square(squares)

        seen, spread, fourths = rows.reduce(sums)
        least = np.ravel(seen + FEWEST_EVENTS * fourths / spread)
        to_means = np.eye(len(least) + len(self.causes) * len(self.nodes))
        # They hardly move everyone's hazard, so the baseline gives way as a coefficient rises.
        everyone = np.outer(risk.time[self.nodes], means @ space.forms("treatment"))
        to_means[len(least) :, : len(least)] = np.kron(np.eye(len(self.causes)), everyone)
        found = LeverageCorrection.of(rows, space.features, leverages, np.eye(forms.shape[1]))
        points = 0, len(to_means) - len(least)
        units = np.pad(np.tile(found.units, len(self.causes)), points, "minimum")
        return LeverageCorrection(units, found.allowed, to_means, np.pad(least, points))

    def describe(self, equation: int, effect: Effect) -> Effect:
        effect = replace(effect, scale="hazard-difference")
        if len(self.causes) == 1:
            return effect
        cause = self.events.causes[equation]
        outcome = f"{self.events.column}={cause}"
        label = f"{effect.term}: {effect.contrast}, {outcome}"
        return replace(effect, outcome=outcome, extra={"cause": cause}, label=label)


def _curves(answer: Answer[RegressionFit]) -> HazardCurves:
    fit, stages = answer.fit, answer.fit.base.problem
    assert isinstance(stages, HazardStages)
    treatment, values = fit.rows.layout.variable("treatment"), fit.estimand.values
    if not values:
        values = np.clip(treatment.centre + treatment.scale * np.array([-1, 1]), treatment.low, treatment.high).tolist()
    estimates = answer.estimates(lambda each: each.estimates)
    times = stages.causes[0].risk.time[stages.nodes]
    return HazardCurves(
        estimates, fit.estimand.outcome, times, stages.events.causes, values, fit.encoded(values), fit.estimand.pairs
    )
