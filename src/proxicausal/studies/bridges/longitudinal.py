"""The public function for a treatment that changes over time."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Unpack

import numpy as np

from ...data import (
    Block,
    Columns,
    Data,
    Layout,
    Role,
    Rows,
    TableKeywords,
    Variable,
    as_names,
    level_text,
    listing,
    prepare,
)
from ...errors import DataError, NotIdentifiedError
from ...features.curves import Curvature, with_curves
from ...numerics.arrays import Array
from ...periods import Period
from ...results import Result
from ...results.estimand import Contrast, Estimand, check_scale
from ...results.wording import in_words
from ...safeguards import Refit, SafeguardNames, Safeguards
from ...safeguards.curved_covariates import CurvedCovariates
from ...safeguards.overlap import Extrapolation
from ..calls import Methods, study
from .linear.design import SPARSE_ROWS
from .parametric.fit import stated_rank
from .parametric.rungs import FurtherTerms
from .parametric.space import Space
from .question import BridgeMethod, Question
from .weighting.fit import RegimeFit
from .weighting.methods import WeightingMethod
from .weighting.regimes import Regimes, Visit
from .weighting.rules import offered

METHODS = Methods(
    __package__,
    {"doubly-robust": ".weighting:DoublyRobust", "g-formula": ".linear:GFormula", "ipw": ".weighting:InverseWeighting"},
)

# Every treatment history has intercepts of its own, so few rows follow any regime that is longer.
MAX_PERIODS = 16
MAX_HISTORIES = 512


@study
def proximal_longitudinal(
    data: Data,
    *,
    outcome: str,
    periods: Sequence[Period],
    covariates: Columns | None = None,
    method: str | BridgeMethod = "doubly-robust",
    contrast: Contrast | None = None,
    scale: str = "difference",
    categorical: Columns | None = None,
    n_confounders: int | None = None,
    safeguards: SafeguardNames = "default",
    alpha: float = 0.05,
    seed: int = 0,
    **table: Unpack[TableKeywords],
) -> Result:
    """The mean outcome under each sequence of treatments, when the unmeasured confounder changes over time.

    Outcome bridges are fitted backwards from the last period and treatment bridges forwards from the
    first; the doubly robust estimate needs only one of the two families to be right (Ying, Miao, Shi
    and Tchetgen Tchetgen 2023). The main effect is always against never treating.

    Args:
        data: A table with one row a person, or a file's path.
        outcome: The outcome, measured after the last period.
        periods: Each period's treatment, treatment_proxies, outcome_proxies and covariates, in order of time.
        covariates: Confounders measured before the first period.
        method: A method's name, or its settings from `pc.bridges`.
        contrast: The two regimes compared, the reference first, such as (0,0),(1,0).
        scale: "difference", "ratio" or "odds-ratio".
        categorical: Numeric columns to read as categories.
        n_confounders: The number of hidden factors that each period adds; estimated if not given.
        safeguards: "default"; "none" for the estimator as published; or the names of those to apply.
        alpha: Intervals miss with this probability.
        seed: Fixes every random choice.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
        NotIdentifiedError: The data cannot answer.
    """
    chosen = METHODS.choose(method)
    weighted = isinstance(chosen, WeightingMethod)
    if weighted and chosen.by_arm:
        raise DataError("by_arm is for a single treatment; over several periods the weights share their slopes.")
    guards = Safeguards.of(offered(CurvedHistories(), weighted, offers_att=False), safeguards)
    roles = {"outcome": Role(outcome, "number", single=True), **_period_roles(periods, covariates)}
    rows = prepare(data, roles, categorical=categorical, seed=seed, **table)
    check_scale(rows.layout.variable("outcome"), scale)
    question = Question(
        contrast=contrast, scale=scale, n_confounders=n_confounders, alpha=alpha, seed=seed, safeguards=safeguards
    )
    histories = Histories.of(rows, len(periods))
    wanted, pairs = histories.compared(contrast)
    names = rows.layout.variable("outcome").name, f"({', '.join(each.name for each in histories.treatments)})"
    estimand = Estimand(*names, [*map(histories.label, wanted)], alpha, scale, pairs=pairs)
    regimes = Sequences(rows, estimand, wanted, chosen.omissions if weighted else ((), ()), histories=histories)
    if weighted:
        answer = chosen.answer(regimes, question, guards, SequenceFit)
    else:
        stated = SequenceFit(chosen, rows, question, regimes, stated_rank(regimes, n_confounders), weighted=False)
        answer = guards.apply(stated.variant())
    notes, possible = answer.fit.notes, 2 ** len(periods)
    if rare := possible - len(wanted):
        notes.append(f"{rare:,} of the {possible:,} regimes are followed by under {SPARSE_ROWS} rows, and not shown.")
    return Result(
        title=f"{chosen.title} over time",
        assumptions=_assumptions(rows.layout, len(periods), answer.fit),
        sample=rows.summary.noting(*notes),
        tables={"Weights": answer.fit.weighting.sizes()} if weighted else {},
        **answer.fit.result_fields(answer),
    )


def _role(period: int, keyword: str) -> str:
    return f"periods[{period}].{keyword}"


def _period_roles(periods: Sequence[Period], baseline: Columns | None) -> dict[str, Role]:
    if not isinstance(periods, Sequence) or not all(isinstance(period, Period) for period in periods):
        raise DataError(f"periods must be a list of pc.Period, but is {periods!r}.")
    if not 2 <= len(periods) <= MAX_PERIODS:
        raise DataError(f"periods has {len(periods)} entries, and takes 2 to {MAX_PERIODS}. For one, use proximal.")
    roles: dict[str, Role] = {}
    seen: dict[str, set[str]] = {field.name: set() for field in fields(Period)}
    for t, period in enumerate(periods):
        roles[_role(t, "treatment")] = Role.treatment(period.treatment)
        for keyword in ("covariates", "treatment_proxies", "outcome_proxies"):
            names = as_names(getattr(period, keyword), _role(t, keyword))
            if keyword == "covariates" and t == 0:
                names = list(dict.fromkeys([*as_names(baseline, keyword), *names]))
            new = [name for name in names if name not in seen[keyword]]
            seen[keyword].update(new)
            roles[_role(t, keyword)] = Role.covariates(new) if keyword == "covariates" else Role(new, required=t == 0)
    return roles


def _assumptions(layout: Layout, periods: int, fit: RegimeFit) -> tuple[str, ...]:
    outcome = layout.variable("outcome").name
    z, w = (
        in_words(layout.names(*(_role(t, keyword) for t in range(periods))))
        for keyword in ("treatment_proxies", "outcome_proxies")
    )
    sharing = "histories with too few rows share their slopes" if fit.own_slopes else "all histories share their slopes"
    return (
        f"In each period, the earlier treatments, the covariates and the hidden confounder so far account for all "
        f"confounding of that period's treatment and {outcome}.",
        f"Treatment proxies ({z}): no effect on {outcome}, on outcome proxies or on later covariates, except "
        "through the treatments.",
        f"Outcome proxies ({w}): not affected by the treatment of their own period or a later one, and linked to "
        "it only through the confounder and the history.",
        "In each period, both kinds of proxy so far reflect every part of the confounder so far.",
        f"{fit.assumption}, in every period; {sharing}.",
    )


def _history(periods: int, block: Block) -> Array:
    """Each row's treatments as the digits of a binary number."""
    return np.asarray(sum(block.values(_role(t, "treatment")).astype(int) << periods - 1 - t for t in range(periods)))


@dataclass(frozen=True)
class Histories:
    """The sequences of treatments in the data. `sizes` has the number of rows with each possible one."""

    treatments: Sequence[Variable]
    sizes: Array

    @classmethod
    def of(cls, rows: Rows, periods: int) -> "Histories":
        treatments = [rows.layout.variable(_role(t, "treatment")) for t in range(periods)]
        for treatment in treatments:
            if len(treatment.levels) != 2:
                raise DataError(f"Each period's treatment must have two values, but {treatment.name!r} has more.")
        sizes = rows.reduce(lambda block: np.bincount(_history(periods, block), block.count, 2**periods))
        if np.count_nonzero(sizes) > MAX_HISTORIES:
            raise DataError(
                f"The rows follow {np.count_nonzero(sizes):,} different sequences of treatments, and the limit is "
                f"{MAX_HISTORIES}. Merge periods."
            )
        return cls(treatments, sizes)

    @property
    def seen(self) -> Array:
        return np.flatnonzero(self.sizes)

    def label(self, history: int) -> str:
        digits = f"{history:0{len(self.treatments)}b}"
        values = [each.levels[int(digit)] for each, digit in zip(self.treatments, digits, strict=True)]
        return f"({', '.join(map(level_text, values))})"

    def compared(self, contrast: Contrast | None) -> tuple[Array, list[tuple[int, int]]]:
        """The regimes that enough rows follow, and the (reference, compared) positions among them."""
        wanted = np.flatnonzero(self.sizes >= SPARSE_ROWS).tolist()
        main = (0, len(self.sizes) - 1) if contrast is None else self._read(contrast)
        for history in main:
            if history not in wanted:
                cure = (
                    f"Give as contrast two of {listing([*map(self.label, wanted)])}."
                    if wanted[1:]
                    else "Merge periods."
                )
                raise NotIdentifiedError(
                    f"Only {self.sizes[history]:.0f} rows follow the regime {self.label(history)}, and "
                    f"{SPARSE_ROWS} are needed. " + cure
                )
        others = [history for history in wanted if history not in main and contrast is None]
        return np.array(wanted), [(wanted.index(main[0]), wanted.index(each)) for each in (main[1], *others)]

    def _read(self, contrast: Contrast) -> tuple[int, ...]:
        try:
            regimes = [each.strip("()[] ").split(",") if isinstance(each, str) else list(each) for each in contrast]  # type: ignore[call-overload]
        except TypeError:
            regimes = []
        if [len(regime) for regime in regimes] != [len(self.treatments)] * 2:
            example = ", ".join(map(self.label, (0, len(self.sizes) - 1)))
            raise DataError(f"contrast is {contrast!r}; give two regimes, the reference first, such as ({example}).")
        digits = ([each.index(value) for each, value in zip(self.treatments, row, strict=True)] for row in regimes)
        histories = tuple(int("".join(map(str, row)), 2) for row in digits)
        if histories[0] == histories[1]:
            raise DataError(f"contrast is {contrast!r}; its two regimes must differ.")
        return histories


@dataclass(frozen=True, eq=False, kw_only=True)
class Sequences(Regimes):
    """Regimes over several periods."""

    histories: Histories

    @cached_property
    def space(self) -> Space:
        """The roles' features, and then an indicator of each history that was seen."""
        seen, periods, roles = self.histories.seen, len(self.histories.treatments), list(self.rows.layout.roles)
        return Space.of(self.rows, roles, lambda block: (seen[:, None] == _history(periods, block)).T, len(seen))

    @cached_property
    def visits(self) -> list[Visit]:
        found, periods = [], len(self.histories.treatments)
        for t in range(periods):
            so_far = self.histories.seen >> periods - 1 - t
            histories = np.unique(so_far)
            found.append(Visit(_role(t, ""), histories, self.space.further @ (so_far[:, None] == histories)))
        return found


@dataclass(frozen=True, kw_only=True)
class CurvatureOverTime(Curvature):
    """Every period's curves and products, which are `named` by each period's own columns."""

    named: list[str]

    def names(self, layout: Layout) -> list[str]:
        return self.named


@dataclass(frozen=True, eq=False)
class SequenceFit(RegimeFit):
    """Each period's covariates are judged with that period's treatment."""

    @cached_property
    def curvatures(self) -> dict[int, tuple[Rows, Curvature]]:
        """For each period, its columns as a study of one treatment, and the terms that it is the first to want."""
        found, seen = {}, set[str]()
        for t, view in enumerate(self.as_given.whole):
            if (own := view.factors.curvature) is None:
                continue
            rows, names = view.factors.rows, own.names(view.factors.rows.layout)
            curved = tuple(each for each in own.curved if each.name not in seen)
            # The first t columns are the earlier treatments, whose products the histories' own slopes hold.
            pairs = zip(own.products, names[len(own.curved) :], strict=True)
            products = tuple(pair for pair, name in pairs if min(pair) >= t and name not in seen)
            found[t], seen = (rows, replace(own, curved=curved, products=products)), seen | set(names)
        return found

    @property
    def curvature(self) -> Curvature | None:
        found = [own for _, own in self.curvatures.values()]
        if not found:
            return None
        least = min(found, key=lambda each: each.p_value)
        return CurvatureOverTime(
            least.statistic,
            min(1.0, least.p_value * len(found)),
            tuple(variable for each in found for variable in each.curved),
            tuple(pair for each in found for pair in each.products),
            named=[name for rows, own in self.curvatures.values() for name in own.names(rows.layout)],
        )

    @cached_property
    def extrapolation(self) -> Extrapolation:
        """Earlier treatments are left out of who is alike, since one may rightly settle the next."""
        views = self.as_given.views
        return max(
            (v.factors.extrapolation(Question().estimand_in(v.factors.rows.layout)) for v in views),
            key=lambda each: each.share,
        )

    def larger(self, offered: Sequence[FurtherTerms]) -> Sequence[FurtherTerms]:
        """Only the first bend, since every history fits each term again."""
        return [each for each in offered if each.bends][:1] or offered

    def among_the_treated(self) -> None:
        return None


@dataclass(frozen=True)
class CurvedHistories(CurvedCovariates):
    """A covariate's curve enters at the first period that shows it."""

    def choose(self, fit: SequenceFit) -> Refit[SequenceFit] | None:  # type: ignore[override]
        layout, fewest = fit.rows.layout, fit.problem.sizes[fit.main_positions].min()
        for t, (rows, own) in fit.curvatures.items():
            larger, role = with_curves(rows, own.curved, fewest, own.products).layout, _role(t, "covariates")
            for part in larger.roles["covariates"][len(rows.layout.roles["covariates"]) :]:
                added = replace(part, name=f"{part.name} of period {t}")
                dropped = {(added.name, i) for name, i in larger.redundant if name == part.name}
                roles = {**layout.roles, role: (*layout.roles[role], added)}
                layout = replace(layout, roles=roles, redundant=layout.redundant | dropped)
        if layout is fit.rows.layout or fit.curvature is None:
            return None
        return Refit(fit.on(replace(fit.rows, layout=layout)), f"a curve in {in_words(fit.curvature.names(layout))}")
