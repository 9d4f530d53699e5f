"""What `identify` returns."""

import os
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from ...data import Columns, Data, TableKeywords, as_names
from ...errors import DataError
from ...presentation import serialise, text
from ...presentation.outline import Section, sections
from ...results import Axes, Call
from ...results.call import files_among
from ...results.estimand import Contrast
from ...results.wording import plural
from ...safeguards import SafeguardNames
from ..calls import with_table_keywords
from . import dagitty
from .proxies import VERDICT_COLUMNS, ProxyCheck
from .query import Query
from .reading import sketch_of
from .result import PlanResult
from .search import Solution
from .steps import Names, ProximalFix, Route, listed

TITLE = "Identification from a graph"


@dataclass(frozen=True, repr=False, eq=False)
class Plan:
    """How a graph lets p(outcome | do(treatment)) be computed, or why no way was found.

    Attributes:
        found: Whether there is a plan. Without one, the effect may still be identified by other means.
        routes: The steps that lead to each factor of the answer.
        columns: The nodes that the data must hold.
        result: The estimate, if `identify` was given data.
        adjusted: The covariates, or else the nodes that the graph marks as adjusted.
        inputs: The graph's file, if it had one.
    """

    query: Query
    found: bool
    routes: tuple[Route, ...] = ()
    columns: Names = ()
    result: PlanResult | None = None
    adjusted: Names = ()
    inputs: tuple[Path, ...] = ()

    @classmethod
    def of(cls, query: Query, result: PlanResult | None = None) -> "Plan":
        answer = query.answer
        if isinstance(answer, Solution):
            return cls(query, True, answer.routes, answer.columns, result)
        return cls(query, False)

    @property
    def bridges(self) -> list[ProximalFix]:
        """The proximal steps. There are none where ordinary identification is enough."""
        return self.query.bridges

    @property
    def proxy_check(self) -> ProxyCheck | None:
        """The verdict on the proxies that `identify` was given."""
        return self.query.proxy_check

    def proxies(self) -> pd.DataFrame:
        """Whether each variable can be a treatment proxy or an outcome proxy in `pc.proximal`, and if not, why.

        The table is empty with several treatments, and where no hidden confounder needs a proxy.
        """
        roles = self.query.adjustment
        return pd.DataFrame(columns=VERDICT_COLUMNS) if roles is None else roles.verdicts()

    def check_proxies(
        self, *, treatment_proxies: Columns, outcome_proxies: Columns, covariates: Columns | None = None
    ) -> ProxyCheck:
        """Judge a choice of proxies and covariates for `pc.proximal`, with the path behind each fault."""
        given = {"treatment_proxies": treatment_proxies, "outcome_proxies": outcome_proxies, "covariates": covariates}
        choice: dict[str, Any] = {keyword: tuple(as_names(names, keyword)) for keyword, names in given.items()}
        verdict = replace(self.query, **choice).proxy_check
        if verdict is None:
            raise DataError("treatment_proxies and outcome_proxies name no node; give at least one of each.")
        return verdict

    @with_table_keywords
    def estimate(
        self,
        data: Data,
        *,
        contrast: Contrast | None = None,
        scale: str = "difference",
        safeguards: SafeguardNames = "default",
        alpha: float = 0.05,
        **table: Unpack[TableKeywords],
    ) -> PlanResult:
        """Follow the plan on categorical data, with a column for each of the nodes in `columns`.

        Where the data's levels are not those that were assumed, the plan is made again with theirs.

        Args:
            data: A pandas, polars, Arrow or Dask table, or a file's path.
            contrast: The two treatment values compared, the reference first. With several
                treatments, each is a tuple of values.
            scale: "difference", "ratio" or "odds-ratio".
            safeguards: "default"; "none" for the estimator as published; or the names of those to apply.
            alpha: Intervals miss with this probability.
            **table: How the rows were drawn, and how the table is read.

        Raises:
            DataError: The input is wrong.
            NotIdentifiedError: There is no plan, or a stratum that it needs is empty or singular.
        """
        from .estimation import estimate

        keywords: dict[str, Any] = {
            **table,
            "contrast": contrast,
            "scale": scale,
            "safeguards": safeguards,
            "alpha": alpha,
        }
        result = estimate(data, query=self.query, **keywords)
        source = os.fspath(data) if isinstance(data, str | os.PathLike) else None
        given = {keyword: value for keyword, value in keywords.items() if value is not None}
        call = _PlanCall("identify", self._arguments() | given, source, inputs=self.inputs + files_among(data))
        return replace(result, call=call)

    def to_dagitty(self) -> str:
        """The graph as dagitty text, with its treatments, outcome, covariates and hidden nodes marked."""
        return dagitty.write(dagitty.with_acceptable_names(self._sketch()))

    def headline(self) -> str:
        """The answer in a sentence."""
        effect = f"the effect of {listed(self.query.treatments)} on {self.query.outcome}"
        if not self.found:
            return f"No plan found for {effect}."
        way = plural(len(self.bridges), "proximal step") if self.bridges else "ordinary identification"
        found = f"A plan was found for {effect}, by {way}. It needs the columns {listed(self.columns)}."
        return found if self.result is None else f"{found} {self.result.headline()}"

    def summary(self) -> text.Text:
        """The plan, the verdict on each proxy, and any estimate, as text."""
        return text.render(TITLE, self.headline(), self._sections())

    def plot(self, ax: Axes | None = None) -> Axes:
        """The graph, with each node coloured by its role and any path that breaks the chosen proxies."""
        from ...presentation.graph_plots import draw

        return draw(self.query, ax)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the estimate's report, which shows the graph and the plan too."""
        if self.result is None:
            raise DataError("A report is of estimates. Give identify the data too.")
        self.result.report(path)

    def to_dict(self) -> dict[str, Any]:
        """What `to_json()` writes."""
        query, verdict = self.query, self.proxy_check
        return (self.result.to_dict() if self.result else {"effects": []}) | {
            "title": TITLE,
            "headline": self.headline(),
            "found": self.found,
            "treatment": query.treatments,
            "outcome": query.outcome,
            "hidden": query.dag.names_of(query.dag.hidden),
            "graph": dagitty.write(self._sketch()),
            "plan": query.plan_lines(),
            "columns": self.columns,
            "bridges": self.bridges,
            "proxies": self.proxies(),
            "proxy_check": None if verdict is None else {"valid": verdict.valid, **vars(verdict)},
        }

    def to_json(self) -> str:
        """Strict JSON. `effects` is empty unless `identify` was given data."""
        return serialise.dumps(self.to_dict())

    def __str__(self) -> str:
        verdict = [] if self.proxy_check is None else str(self.proxy_check).splitlines()
        return "\n".join(map(text.printable, [*verdict, *self.query.plan_lines()]))

    def __repr__(self) -> str:
        return text.printable(f"<{TITLE}. {self.headline()}>")

    def _repr_html_(self) -> str:
        from ...presentation import html

        return html.render(TITLE, self.headline(), self._sections())

    def _sketch(self) -> dagitty.Sketch:
        sketch = sketch_of(self.query.dag)
        marks = {"exposure": self.query.treatments, "outcome": (self.query.outcome,), "adjusted": self.adjusted}
        for mark, names in marks.items():
            for name in names:
                sketch.nodes[name][mark] = True
        return sketch

    def _arguments(self) -> dict[str, Any]:
        named = {keyword: list(names) for keyword, names in self.query.parts.items() if names}
        named |= {"covariates": []} if self.query.covariates == () else {}
        levels = {"levels": self.query.dag.levels} if self.query.dag.levels else {}
        return {"graph": dagitty.write(self._sketch()), **named, **levels}

    def _sections(self) -> list[Section]:
        lines = self.query.plan_lines()
        own = Section("Plan", tuple([part] for line in lines for part in _wrapped(line))) if self.found else None
        found = [self._choice_section(), own or Section("Why", sentences=tuple(lines[1:])), self._proxy_section()]
        estimated = [] if self.result is None else [each for each in sections(self.result) if each.heading != "Plan"]
        return [section for section in found if section is not None] + estimated

    def _choice_section(self) -> Section | None:
        verdict = self.proxy_check
        if verdict is None:
            return None
        sentences = [verdict.verdict(), *map(str, verdict.violations)]
        if self.query.chosen_solution is None and self.found:
            why = "These are not needed, or have too few levels" if verdict.valid else "These cannot be used"
            sentences.append(f"{why}, so the plan below was found without regard to this choice.")
        return Section("The chosen proxies", sentences=tuple(sentences))

    def _proxy_section(self) -> Section | None:
        roles, verdicts = self.query.adjustment, self.proxies()
        if roles is None or verdicts.empty:
            return None
        rows = [
            [name, *(f"no: {reason}" if reason else "yes" for reason in reasons)]
            for name, _, _, *reasons in verdicts.itertuples(index=False)
        ]
        names = roles.dag.names_of
        given = f", given {listed(names(roles.covariates))}" if roles.covariates else ""
        notes = [f"Each is judged alone, as a proxy for {listed(names(roles.confounders))}{given}."]
        if path := roles.back_door():
            notes.append(f"A back-door path stays open, whichever are chosen: {roles.dag.path_text(path)}")
        table = (["", "Treatment proxy", "Outcome proxy"], *rows)
        return Section("Proxies for the proximal g-formula", table, tuple(notes))


def _wrapped(line: str) -> list[str]:
    return textwrap.wrap(line, text.LINE_WIDTH - 2, subsequent_indent=" " * 5, break_on_hyphens=False)


@dataclass(frozen=True)
class _PlanCall(Call):
    def code(self) -> str:
        keywords = "".join(f"    {keyword}={value!r},\n" for keyword, value in self.arguments.items())
        data = "data" if self.source is None else repr(self.source)
        return f"fit = pc.identify(\n{keywords}    data={data},\n).result"
