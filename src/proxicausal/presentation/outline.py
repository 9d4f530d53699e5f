"""What a summary says, before it is set as text or as HTML."""

import math
from dataclasses import dataclass

import pandas as pd

from ..results import Record, Result, wording
from .sample import sample_lines

# Longer tables are cut in summaries and plots; tidy() and the JSON have every row.
ROWS_SHOWN = 40


@dataclass(frozen=True)
class Section:
    """A heading over a table (its header first), sentences, or both."""

    heading: str
    table: tuple[list[str], ...] = ()
    sentences: tuple[str, ...] = ()


def sections(result: Result) -> list[Section]:
    shown = result.shown_effects()[:ROWS_SHOWN]
    notes = [*wording.reasons(shown), *_cut(len(shown), len(result.effects))]
    table = wording.effect_rows(shown, result.alpha, result.crude_label)
    verdicts = [f"{each.title}{' (!)' if each.concern else ''}: {each.verdict}" for each in result.diagnostics]
    found = [
        Section("Estimates", tuple(table), tuple(notes)),
        *(frame_section(title, frame) for title, frame in result.tables.items()),
        Section("Diagnostics", sentences=tuple(verdicts)),
        Section("Safeguards that changed the answer", sentences=_adjustment_lines(result.record)),
        Section("Assumed, and not testable from these data", sentences=result.assumptions),
        Section("Rows", sentences=tuple(sample_lines(result.sample))),
    ]
    return [section for section in found if section.table or section.sentences]


def _adjustment_lines(record: Record) -> tuple[str, ...]:
    lines = []
    for each in record.adjustments:
        if each.mattered:
            before, after = (
                "no answer" if math.isnan(found.estimate) else wording.with_interval(found)
                for found in (each.before, each.after)
            )
            change = "" if math.isnan(each.before.estimate) else f": from {before} to {after}"
            lines.append(f"{each.name} ({each.trigger}){change}.")
    return tuple(lines)


def frame_section(title: str, frame: pd.DataFrame) -> Section:
    body = [[wording.cell(value) for value in row] for row in frame.head(ROWS_SHOWN).itertuples(index=False)]
    return Section(title, ([str(name) for name in frame.columns], *body), _cut(len(body), len(frame)))


def _cut(shown: int, total: int) -> tuple[str, ...]:
    return (f"{shown:,} of {total:,} rows are shown.",) if shown < total else ()
