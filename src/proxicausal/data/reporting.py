"""From the first pass to what a result says of its rows and columns."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from ..errors import DataError
from ..io.chunks import Edited, Table
from ..io.names import listing
from ..io.vectors import vectors_by_element
from .filters import how_many, never_at_risk, outside
from .first_pass import FirstPass
from .layout import Variable, level_text
from .plan import Plan
from .profile import MISSING_LEVEL, Profile
from .request import Request
from .rows import BLOCK_ROWS, block_rows
from .summary import ReadAs, SampleSummary


def sample_summary(plan: Plan, first: FirstPass, variables: Mapping[str, Variable]) -> SampleSummary:
    profile, sampling, whole = first.profile, plan.sampling, vectors_by_element(plan.vectors)
    read_as = {
        name: ReadAs("category", len(each.levels))
        if each.levels
        else ReadAs("date" if name in profile.dates else "number")
        for name, each in variables.items()
    }
    summary = SampleSummary(
        round(profile.rows),
        round(profile.dropped),
        missing={whole.get(name, name): count for name, count in _losses(profile).items()},
        notes=(*_level_notes(plan.request, profile, variables), *first.source.notes),
        read_as=read_as,
        holes={name: round(count) for name, count in profile.holes.items() if count},
        labels=_labels(plan.table, plan.request),
    )
    if sampling.subset:
        left_out = how_many(first.everyone, partial(outside, sampling.subset), sampling.counts, BLOCK_ROWS[1])
        summary = summary.noting(f"Rows outside the subset {sampling.subset.rstrip()!r}: {left_out:,}.")
    if plan.at_risk:
        assert isinstance(first.source, Edited)  # whose last edit left them out
        unexposed = how_many(
            first.source.source,
            partial(never_at_risk, plan.at_risk),
            sampling.counts,
            block_rows(len(plan.request.positions)),
        )
        summary = replace(summary, n_dropped=summary.n_dropped + unexposed, n_no_person_time=unexposed)
    return summary


def require_rows(profile: Profile, least: int) -> None:
    if profile.rows < least:
        lost = ", ".join(f"{name!r} {count:,}" for name, count in _losses(profile).items())
        raise DataError(
            f"The table has {profile.rows:.0f} usable rows, and at least {least} are needed."
            + (f" Missing cells: {lost}." if lost else "")
        )


def _losses(profile: Profile) -> dict[str, int]:
    return {name.rstrip(): round(count) for name, count in profile.missing.items()}


def _level_notes(request: Request, profile: Profile, variables: Mapping[str, Variable]) -> list[str]:
    notes = []
    for name, variable in variables.items():
        if not variable.levels:
            continue
        tally = profile.tallies[name]
        if len(variable.levels) == 1 and request.roles[name].covariate:
            notes.append(f"Dropped as constant: {name!r}.")
        if tally.counts and MISSING_LEVEL in tally.counts:
            notes.append(f"{name!r} is missing in {tally.counts[MISSING_LEVEL]:,.0f} rows, kept as a level of its own.")
        if unused := [level for level in tally.declared if level not in variable.levels]:
            notes.append(f"Unused levels of {name!r} were dropped: {listing(unused)}.")
        if request.roles[name].reading == "number" and len(variable.levels) == 2:
            no, yes = map(level_text, variable.levels)
            notes.append(f"{name!r} is read as 1 for {yes!r} and 0 for {no!r}.")
    return notes


def _labels(table: Table, request: Request) -> dict[str, str]:
    """Where two columns share a label, each keeps its name beside it."""
    if not (labels := table.labels):
        return {}
    found = {name: (labels.get(table.header[request.positions[name]]) or "").strip() for name in request.roles}
    uses = Counter(found.values())
    return {
        name: label if uses[label] == 1 else f"{label} ({name})"
        for name, label in found.items()
        if label not in ("", name)
    }
