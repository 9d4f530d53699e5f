"""Readings that only the whole column can settle, so that they do not depend on how its rows are split."""

import re
from dataclasses import replace

from ..errors import DataError
from ..io.cells import FEW_AMOUNTS, MISSING_AMONG_NUMBERS, is_zero_padded, looks_numeric
from ..io.chunks import Reading
from ..io.names import fold, loosely
from ..io.spelling import DATE_PATTERN
from .profile import Profile
from .request import Request
from .roles import is_treatment
from .variables import too_many_levels

_FRACTION_OR_DATE = re.compile(rf"(?i)\S*\d[.,]\d|{DATE_PATTERN.replace('(?i)', '')}")


def first_readings(request: Request) -> dict[str, Reading]:
    """Wherever "none" could be an arm or a level, it is kept until the rest of the column has been seen."""
    return {
        name: replace(reading, real=reading.real | ({"none"} - reading.missing))
        if name in request.roles and (reading.kind == "auto" or is_treatment(request.keyword(name)))
        else reading
        for name, reading in request.readings.items()
    }


def settled(name: str, request: Request, profile: Profile) -> Reading | None:
    """A better reading for a column that came out as labels, if they call for one."""
    asked = request.readings[name]
    if asked.kind == "identifier":  # among numbers "NA" is missing, but among labels it may be Namibia
        named = name in profile.declared and name in profile.missing and "na" not in asked.missing
        return replace(asked, real=asked.real | {"na"}) if named else None
    if asked.kind == "category" or name not in profile.tallies:
        return None
    tally = profile.tallies[name]
    texts = [label for label in tally.labels if isinstance(label, str)]
    marks = {fold(label) for label in texts}.intersection(MISSING_AMONG_NUMBERS) - asked.real
    others = [label for label in texts if fold(label) not in marks]
    numeric = bool(others) and all(map(looks_numeric, others))
    if numeric and "none" in marks and _could_be_zero(others):
        if len(others) <= FEW_AMOUNTS and asked.kind == "auto":
            marks.remove("none")
            return replace(asked, kind="category", missing=asked.missing | marks) if marks else None
        if is_treatment(request.keyword(name)):
            raise DataError(
                f"Column {name!r} holds doses but also 'none'. Write 0 if that is no dose, or else set "
                f"codes={ {name: {'none': 'missing'}} }."
            )
    # A measurement or a date is text where one "." made it so, and can be no category if its values are too many.
    marked = len(others) > FEW_AMOUNTS and (bool(marks) or name in profile.marked)
    if (marked or too_many_levels(tally, profile.rows)) and not any(map(is_zero_padded, others)):
        if 2 * sum(_FRACTION_OR_DATE.match(label) is not None for label in others) > len(others):
            return replace(asked, kind="number")
        if numeric and name not in profile.declared:
            return asked
    return replace(asked, missing=asked.missing | marks) if numeric and marks else None


def _could_be_zero(numbers: list[str]) -> bool:
    """Where a column writes its own zero, or goes below, "none" is Python's word for missing."""
    return not any(label.startswith(("-", "−")) or loosely(label.replace(",", ".")) == 0 for label in numbers)
