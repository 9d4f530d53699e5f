"""The result of any study."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from ..data import Data, SampleSummary
from ..errors import DataError
from ..inference.intervals import ConfidenceSet
from ..numerics.arrays import Array
from . import table_one, wording
from .adjustments import Record
from .call import Call
from .curves import Curve, FittedBridge, curve_table
from .effects import Diagnostics, Effect, effects_table
from .papers import PaperTable, inert_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .heterogeneity import Heterogeneity
else:
    Axes = Any  # matplotlib is slow to import, and only a plot needs it

# Plots by title. Each draws on the axes that it is given.
Figures: TypeAlias = dict[str, Callable[[Axes], object]]

WEIGHT_COLUMNS = ["role", "summary", "column", "weight", "share"]

NO_MODIFIERS = "This fit has no conditional effects. Give proximal the columns to condition on as effect_modifiers."


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result(PaperTable):
    """Effects, the checks behind them, and what they assume. It holds none of the rows.

    Attributes:
        title: The kind of analysis, in words.
        method: The method's name, as `method=` takes it.
        effects: The rows of `tidy()`, the main effect first.
        diagnostics: Checks of the data, each with a statistic, a p-value and a verdict.
        assumptions: What the answer rests on and the data cannot test.
        sample: The rows used and dropped, and notes on the columns.
        crude_label: What to call the estimate that ignores hidden confounding.
        record: The safeguards that were on, and what they did.
        tables: Further tables, by title.
        details: Further numbers and names, such as the number of hidden factors assumed.
        subgroup_correlation: That of the subgroups' main effects, unless each is fitted to its own rows.
    """

    title: str
    method: str
    effects: tuple[Effect, ...]
    diagnostics: Diagnostics
    assumptions: tuple[str, ...]
    sample: SampleSummary
    alpha: float
    seed: int = 0
    crude_label: str = "Without proxies"
    record: Record = field(default_factory=Record)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    dose_response: Curve | None = None
    outcome_bridge: FittedBridge | None = None
    subgroup_correlation: Array | None = None
    call: Call | None = None

    def __post_init__(self) -> None:
        if groups := self.record.unbounded_groups:
            effects = tuple(each.unbounded() if each.group in groups else each for each in self.effects)
            object.__setattr__(self, "effects", effects)

    @property
    def n_rows(self) -> int:
        """The rows used, each counted as often as it occurs."""
        return self.sample.n_rows

    @property
    def n_dropped(self) -> int:
        """The rows left out for a missing cell."""
        return self.sample.n_dropped

    @property
    def confidence_set(self) -> ConfidenceSet:
        """The main effect's confidence set, as (low, high) pieces."""
        return self.effects[0].inference.confidence_set

    @property
    def adjustments(self) -> pd.DataFrame:
        """A row for each action of a safeguard: its `name`, its `trigger`, and the main effect before and after."""
        return self.record.table()

    @property
    def proxy_summaries(self) -> pd.DataFrame:
        """Where many proxies were summarised: each `column`'s `weight` and `share` in each `summary` of its `role`."""
        frames = [each.weights for each in self.sample.summaries]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=WEIGHT_COLUMNS)

    def tidy(self) -> pd.DataFrame:
        """One row an estimate, the main effect first."""
        return effects_table(self.effects)

    def curve(self, at: Any = None) -> pd.DataFrame:
        """The mean outcome at each dose, with pointwise intervals and a uniform band."""
        if self.dose_response is None:
            raise DataError(f"This {self.method} fit has no dose-response curve; its estimates are in tidy().")
        return curve_table(self.dose_response, at, self.alpha, self.seed)

    def bridge(self, rows: Data) -> Array:
        """The fitted outcome bridge h(w, a, x) at each row of a table."""
        if self.outcome_bridge is None:
            raise DataError(f"This {self.method} fit has no outcome bridge.")
        return self.outcome_bridge(rows)

    def table_one(self, formatted: bool = False) -> pd.DataFrame:
        """The rows, events, means and standardised differences of each treatment arm, or each group of doses.

        Args:
            formatted: Give text as a paper prints it, with the file's labels, and safe in LaTeX and HTML.
        """
        if (arms := self.sample.arms) is None:
            raise DataError("This result has no treatment whose arms could be described.")
        if not formatted:
            return table_one.frame(arms)
        header, *rows = table_one.as_text(arms, self.sample.labels, inert_label)
        return pd.DataFrame([row[1:] for row in rows], [row[0] for row in rows], header[1:])

    def plot_overlap(self, ax: Axes | None = None) -> Axes:
        """Each arm's histogram of the score that predicts the treatment from the covariates and outcome proxies."""
        from ..presentation.overlap_plots import overlap

        if (arms := self.sample.arms) is None or arms.sums.overlap is None:
            raise DataError("Overlap needs a treatment, covariates or outcome proxies, and ten rows for each of those.")
        return overlap(arms, self.sample.labels, ax)

    def heterogeneity(self) -> "Heterogeneity":
        """The test that the effect is the same in all the subgroups of `by`."""
        from .heterogeneity import between_subgroups

        return between_subgroups(self)

    def conditional_effects(self, rows: Data) -> Array:
        """Only a fit with `effect_modifiers` has them."""
        raise DataError(NO_MODIFIERS)

    def policy(self, cost: float = 0.0, lower_is_better: bool = False) -> "Result":
        """Only a fit with `effect_modifiers` has one."""
        raise DataError(NO_MODIFIERS)

    def question(self) -> str:
        """What was asked, as a title."""
        return wording.topic(self.effects)

    def headline(self) -> str:
        """The answer in a sentence."""
        return wording.headline(self.effects[0], self.alpha, self.crude_label)

    def shown_effects(self) -> tuple[Effect, ...]:
        """The effects that summaries and plots show."""
        return self.effects

    def summary(self) -> str:
        """The answer, its checks and its assumptions, as text."""
        from ..presentation import text

        return text.summary(self)

    def plot(self, ax: Axes | None = None) -> Axes:
        """The estimates, each beside those that ignore hidden confounding."""
        from ..presentation.plots import forest

        return forest(self, ax)

    def figures(self) -> Figures:
        """Every plot of this result, by title. Each draws on the axes that it is given."""
        return {"Estimates": self.plot}

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page: the answer, its plots and checks, and how to repeat it."""
        from ..presentation import report

        report.write(self, path)

    def to_dict(self) -> dict[str, Any]:
        """What `to_json()` writes."""
        from ..presentation import serialise

        return serialise.contents(self)

    def to_json(self) -> str:
        """Strict JSON: NaN is null, and infinite bounds are "inf" and "-inf"."""
        from ..presentation import serialise

        return serialise.dumps(self.to_dict())

    def __repr__(self) -> str:
        return wording.printable(f"<{self.title}. {self.headline()}>")

    def _repr_html_(self) -> str:
        from ..presentation import html

        return html.summary(self)
