"""Proximal additive hazards (Li, Linderman, Shi and Tchetgen Tchetgen 2024)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....data import Level, Role, Rows
from ....equations.m_estimation import Predictor, Quantities, Solution
from ....errors import DataError
from ....numerics.arrays import Array
from ....results import Diagnostics, Effect, Result
from ....results.estimand import arm_pairs, dose_pair
from ..parametric.factors import HINT_LEVEL
from ..parametric.first_stage import first_stage_space
from ..parametric.space import Space
from ..parametric.two_stage import TwoStage, TwoStageMethod
from ..question import Question
from .events import Events, check_times
from .lin_ying import Cause, RiskSets, SortedRows, Standardisation
from .result import HazardCurves, SurvivalResult

# Curves are estimated at this many quantiles of the event times, and at as many evenly spaced times.
CURVE_NODES = 20
# They stop where fewer rows than this remain at risk; beyond that, a single event moves them by a tenth.
FEWEST_AT_RISK = 10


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
    honours = ("event", "contrast", "scale", "n_confounders")
    # Every factor that the data hint at enters the estimate, which then equals the published analyses'.
    certain_factor_level = HINT_LEVEL

    cause: Level | None = None
    censored: Level | None = None

    def roles(self, roles: dict[str, Role]) -> dict[str, Role]:
        if "event" not in roles:
            raise DataError(
                "additive-hazards needs event, the column that says how follow-up ended: 0 if censored. If every "
                "row had the event, give a column of ones."
            )
        return roles

    def fit(self, rows: Rows, question: Question) -> Result:
        self.require_scale(question, "difference")
        events, time = Events.read(rows.layout, self.censored, self.cause), rows.layout.variable("outcome")
        ordered = SortedRows.of(rows, "outcome")
        times = ordered.held.values("outcome").astype(float)
        check_times(time, times)
        flags, space = events.flags(ordered.held), first_stage_space(ordered, self.interactions)
        risk = RiskSets.of(ordered, space.features, times)
        model = HazardModel(space, events, [Cause.of(risk, flag) for flag in flags])
        analysis = TwoStage.fit(space, model, self, question)
        assumptions = [
            "The treatment, the covariates and the confounder each add a constant amount to the hazard"
            + (" of each cause." if len(flags) > 1 else "."),
            "Censoring is unrelated to the risk, given the treatment, the covariates and the treatment proxies.",
        ]
        sizes = [
            f"{ordered.held.count @ flag:,.0f} with {events.column}={each}"
            for flag, each in zip(flags, events.causes, strict=True)
        ]
        result = analysis.result("Proximal additive hazards", self.name, assumptions, [f"Events: {'; '.join(sizes)}."])
        curves = _curves(analysis, model)
        result = replace(result, diagnostics=Diagnostics([*result.diagnostics, curves.verdict()]))
        return SurvivalResult(**vars(result), curves=curves)


@dataclass(frozen=True)
class HazardModel:
    """A second stage with one equation for each cause."""

    space: Space
    events: Events
    causes: Sequence[Cause]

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

    def fit(self, regressors: Array) -> list[Solution]:
        return [cause.solve(regressors) for cause in self.causes]

    def further(self, solutions: Sequence[Solution]) -> list[Quantities]:
        """Each cause's cumulative hazard, were everyone at the reference level or the mean dose."""
        treatment = slice(self.space.layout.width("treatment"))
        untreated = [Predictor.combination([each.fitted, each.part(treatment)], [1, -1]) for each in solutions]
        population = Standardisation(self.causes[0].risk, self.nodes, untreated)
        return [population.cumulative_hazard(i, self.causes[i], each.fitted) for i, each in enumerate(solutions)]

    def describe(self, equation: int, effect: Effect) -> Effect:
        effect = replace(effect, scale="hazard-difference")
        if len(self.causes) == 1:
            return effect
        cause = self.events.causes[equation]
        outcome = f"{self.events.column}={cause}"
        label = f"{effect.term}: {effect.contrast}, {outcome}"
        return replace(effect, outcome=outcome, extra={"cause": cause}, label=label)


def _curves(analysis: TwoStage, model: HazardModel) -> HazardCurves:
    treatment, contrast = analysis.space.layout.variable("treatment"), analysis.question.contrast
    values: Sequence[Level]
    if treatment.levels:
        values, pairs, basis = treatment.levels, arm_pairs(treatment, contrast), np.eye(len(treatment.levels))[:, 1:]
    else:
        around_mean = np.clip(treatment.centre + treatment.scale * np.array([-1, 1]), treatment.low, treatment.high)
        values, pairs = around_mean.tolist() if contrast is None else dose_pair(contrast), [(0, 1)]
        basis = (np.array(values, dtype=float)[:, None] - treatment.centre) / treatment.scale
    estimates, slopes = analysis.assessment.estimates, len(model.causes) * basis.shape[1]
    kept = estimates.take(np.r_[:slopes, -len(model.causes) * len(model.nodes) : 0])
    # A node's own degrees of freedom count the few events before it, and would spread to every later time.
    kept = replace(kept, df=np.broadcast_to(kept.df, kept.values.shape)[0])
    name, times = analysis.space.layout.variable("outcome").name, model.causes[0].risk.time[model.nodes]
    return HazardCurves(kept, name, times, model.events.causes, values, basis, pairs)
