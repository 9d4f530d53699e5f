"""The discrete method."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from ....data import Rows, Variable, level_text, listing
from ....errors import DataError, NotIdentifiedError
from ....features.curvature import Curvature
from ....results import Diagnostic, Diagnostics
from ....results.wording import p_equals
from ....safeguards.curved_covariates import CurvedCovariates
from ...calls import require_whole
from ..fit import SHARED_SAFEGUARDS, why_unbounded
from ..question import CRUDE_LABEL, ParallelMethod, ParallelQuestion, outcome_variables, shared_assumptions
from .effects import check_scores
from .fit import ClassesFit
from .regression import ClassRegressions
from .result import DiscreteResult
from .safeguards import FurtherLevels, LevelMatching, ManySlopes
from .table import MAX_HIDDEN_LEVELS, OutcomeTable, outcome_blocks

# Every pair of outcomes is tested, which takes a column for each pair.
MAX_OUTCOMES = 60
# A scale from 0 to 10 fits. With more values than this a column is a measurement.
MAX_LEVELS = 12
# Covariates define strata if they make no more than this many, and every arm in each has this many rows.
# In smaller groups the estimates are biased, and a missing hidden level goes unseen.
MOST_STRATA, LEAST_GROUP_ROWS = 100, 500
NO_SAMPLE = "One weighted row a cell gives no sample size, and so no interval. Give counts for one."
ADJUSTMENTS = ("auto", "strata", "regression")


@dataclass(frozen=True)
class Discrete(ParallelMethod):
    """Three or more categorical outcomes, and a confounder U with a few levels.

    In each arm P(y | x) = Σᵤ P(u | x) Πⱼ P(yⱼ | u, x) is fitted by maximum likelihood, starting from
    the matrix adjustment. Then P(Yⱼ(x) = y) = Σᵤ P(u) P(y | u, x), once the levels of U are matched
    across arms. By default they are matched by likeness, and only if no outcome contradicts that.

    Attributes:
        anchor: Match the levels by their rank on this outcome, assuming that the treatment keeps it.
        matching: Match the levels by likeness even if some outcome contradicts it.
        adjustment: How covariates enter: "strata", "regression", or "auto" for strata where every
            one is large enough.
        starts: How many random starts are added where the outcomes are weak or the fit is poor.
    """

    anchor: str | None = None
    matching: bool = False
    adjustment: str = "auto"
    starts: int = 5

    name = "discrete"
    honours = ("scale", "hidden_levels")
    safeguards = (CurvedCovariates(), FurtherLevels(), ManySlopes(), LevelMatching(), *SHARED_SAFEGUARDS)

    def __post_init__(self) -> None:
        require_whole("starts", self.starts, 0, 1000)
        if self.adjustment not in ADJUSTMENTS:
            raise DataError(f"adjustment is {self.adjustment!r}; choose from {listing(ADJUSTMENTS)}.")
        if not isinstance(self.matching, bool) or (self.matching and self.anchor is not None):
            raise DataError(
                f"matching is {self.matching!r}; it must be True or False, and False if there is an anchor."
            )

    def check_count(self, outcomes: int) -> None:
        if outcomes < 3:
            raise DataError(
                f"method='discrete' needs at least three outcomes, but outcomes names {outcomes}. Two are enough "
                "for method='linear', if they are continuous."
            )
        if outcomes > MAX_OUTCOMES:
            raise DataError(
                f"method='discrete' takes up to {MAX_OUTCOMES} outcomes, but got {outcomes:,}. Use fewer, or "
                "method='factor' if they are continuous."
            )

    def fit(self, rows: Rows, question: ParallelQuestion) -> DiscreteResult:
        rows = _as_categories(rows)
        for outcome in outcome_variables(rows.layout):
            check_scores(outcome, question.scale)
        # An outcome's chance is curved whenever its logit is straight, so only the treatment is asked.
        stated = self._stated(question, Curvature.of_roles(rows, "treatment"), rows)
        answer = self.guards(question.safeguards).apply(stated)
        fit, treatment = answer.fit, rows.layout.variable("treatment").name
        classes, reason = fit.classes, NO_SAMPLE if fit.table.population else why_unbounded(answer)
        distributions = replace(answer, bounded=reason is None).estimates(lambda each: each.distributions)
        effects = fit.report.effects(distributions, answer.corrected(classes.crude))
        assumed = (
            f"The hidden levels keep their order on {fit.anchor}, whatever the value of {treatment}."
            if fit.anchor
            else f"Hidden levels that look alike in two arms are the same: {treatment} moves the outcomes less."
        )
        levels = f"The confounder has {classes.count} levels. A continuous one can look the same, and leave much bias."
        assumptions = levels, assumed, classes.adjustment
        return DiscreteResult(
            title="Parallel outcomes, discrete",
            method=self.name,
            effects=tuple(replace(each, reason=each.reason or reason) for each in effects),
            diagnostics=Diagnostics([_level_evidence(fit), *answer.diagnostics]),
            assumptions=(*shared_assumptions(rows.layout), *filter(None, assumptions)),
            sample=rows.summary,
            alpha=question.alpha,
            seed=question.seed,
            crude_label=CRUDE_LABEL,
            record=answer.record,
            tables=fit.report.distributions(distributions),
            details={"hidden_levels": classes.count, "log_likelihood": classes.log_likelihood},
        )

    def _stated(self, question: ParallelQuestion, curvature: Curvature | None, rows: Rows) -> ClassesFit:
        """As many levels as the ranks show. Weights cost precision, but must hide no level."""
        if (count := question.hidden_levels) is not None:
            require_whole("hidden_levels", count, 2, MAX_HIDDEN_LEVELS)
        anchor = self.anchor and rows.layout.names("outcomes")[question.outcomes.position(self.anchor, "anchor")]
        source, on = self._source(rows, count or 2), partial(self._stated, question, curvature)
        table = source.table if isinstance(source, ClassRegressions) else source
        table.require(count or 2)
        if count is None:
            count = table.visible_classes
            if isinstance(source, ClassRegressions):
                count = source.best_count(count, self.starts, question.seed)
            if rows.unweighted() is not rows and not table.population and table.has_room_for(count + 1):
                with suppress(NotIdentifiedError):
                    count = max(count, on(rows.unweighted()).count)
        fitted = cache(partial(source.fit, starts=self.starts, seed=question.seed))
        return ClassesFit(rows, question, on, table, fitted, count, anchor, self.matching, curvature=curvature)

    def _source(self, rows: Rows, fewest_levels: int) -> OutcomeTable | ClassRegressions:
        """One table if it can hold every column, and otherwise regressions."""
        layout, blocks = rows.layout, outcome_blocks(rows)
        covariates = [part for part, _ in layout.parts["covariates"]]
        strata = math.prod(len(part.levels) if isinstance(part, Variable) else 0 for part in covariates)
        whole = sum(map(len, blocks)) == len(layout.roles["outcomes"]) and 0 < strata <= MOST_STRATA
        if whole and (self.adjustment != "regression" or not covariates):
            table = OutcomeTable.of(rows, blocks, [part.name for part in covariates])
            if self.adjustment == "strata" and not table.sizes.all():
                empty = table.group_name(int(table.sizes.argmin()))
                raise NotIdentifiedError(f"The effects are not identified within strata: no row has {empty}.")
            forced = not covariates or self.adjustment == "strata"
            if forced or (table.sizes.min() >= LEAST_GROUP_ROWS and table.visible_classes >= fewest_levels):
                return table
        elif covariates and self.adjustment == "strata":
            raise DataError(
                f"adjustment='strata' needs categorical covariates with at most {MOST_STRATA} combinations, and few "
                "enough outcomes for one table. Use adjustment='regression'."
            )
        return ClassRegressions.of(rows, OutcomeTable.of(rows, blocks))


def _level_evidence(fit: ClassesFit) -> Diagnostic:
    p_value, place = fit.table.rank_evidence(fit.count)
    why = "as many as the data show" if fit.count <= fit.table.visible_classes else "as fewer do not fit"
    verdict = (
        f"{fit.count} hidden levels, {'as given' if fit.question.hidden_levels else why}. The weakest evidence "
        f"for them is from {place} ({p_equals(p_value)})."
    )
    return Diagnostic("hidden_levels", fit.count, p_value, verdict)


def _as_categories(rows: Rows) -> Rows:
    """The same rows, with numbers that have few values read as levels."""
    layout, changed, notes = rows.layout, {}, []
    for outcome in outcome_variables(layout):
        if not 0 < len(outcome.levels or outcome.values) <= MAX_LEVELS:
            raise DataError(
                f"Outcome {outcome.name!r} has more than {MAX_LEVELS} values, and method='discrete' needs categories. "
                "Use method='linear' for a few continuous outcomes or method='factor' for many, or group its values."
            )
        changed[outcome.name] = replace(outcome, levels=outcome.levels or outcome.values)
        if len(outcome.levels) == 2 and isinstance(outcome.levels[1], str):
            no, yes = map(level_text, outcome.levels)
            notes.append(f"{outcome.name!r} is read as 1 for {yes!r} and 0 for {no!r}.")
    treatment = layout.variable("treatment")
    if not treatment.levels:
        if not 0 < len(treatment.values) <= MAX_LEVELS:
            raise DataError(
                f"Treatment {treatment.name!r} is a dose, and method='discrete' needs a few levels. Group its values."
            )
        changed[treatment.name] = replace(treatment, levels=treatment.values)
    read_by_terms = {
        name for part in layout.roles["covariates"] if not isinstance(part, Variable) for name in part.inputs
    }
    for part in layout.roles["covariates"]:
        if isinstance(part, Variable) and not part.levels and part.two_valued and part.name not in read_by_terms:
            changed[part.name] = replace(part, levels=(part.low, part.high))
    roles = {role: tuple(changed.get(part.name, part) for part in parts) for role, parts in layout.roles.items()}
    layout = replace(layout, roles=roles, variables={**layout.variables, **changed})
    return replace(rows, layout=layout, summary=rows.summary.noting(*notes))
