"""Codes for "missing" that would pass as values. Each is refused until the user declares it missing or real."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..errors import DataError
from ..io.chunks import Reading
from ..io.codes import NO_ANSWER, code_error, is_usual_code
from ..io.names import loosely
from ..numerics.arrays import Array
from ..numerics.merging import scramble
from .block import Block
from .layout import Level, Variable, level_text
from .profile import MISSING_LEVEL, Tally
from .roles import Role, is_outcome, is_treatment
from .rows import Rows
from .summary import ReadAs

# Two values that hold more than this share of a column, with the rest far off, are a miscoded 0/1.
BINARY_SHARE = 0.95
# A spike is judged against this many of the values nearest to it, and their spacing against the second.
END_VALUES, SPACED_VALUES = 100, 4
# A gap is real if it is empty although this many rows lie within three of its widths: (3/4)⁴⁰ is 1e-5.
NEIGHBOURS, GAP_WIDTHS = 40, 3
# A tail that falls off puts all its last rows on the far side of a gap by at most this chance.
CHANCE = 1e-4
# From this size a code is unlike a count, and below the second unlike a point on a scale.
LARGE_CODE, NEGATIVE_CODE = 99, -7
# Two proxies may share a level of fewer rows than this by chance.
FEWEST_SHARED = 5
YEAR_9999 = np.datetime64("9999-01-01").astype(int)


def refuse_no_answer_levels(name: str, keyword: str, role: Role, tally: Tally, reading: Reading) -> None:
    """Look among the few values of a treatment, an outcome or a numeric column, as the first pass counted them."""
    counts = {level: count for level, count in (tally.counts or {}).items() if level != MISSING_LEVEL}
    if len(counts) <= 2:  # "accepted" and "refused" are two real arms
        return
    answers = is_treatment(keyword) or is_outcome(keyword)
    labelled = {level: count for level, count in counts.items() if NO_ANSWER.search(str(level))} if answers else {}
    if labelled := {level: count for level, count in labelled.items() if not reading.is_real(level)}:
        raise code_error(f"Column {name!r} ({keyword}) has a level that is no answer", name, labelled)
    numbers = {loosely(level): count for level, count in counts.items()}
    if reading.kind == "category" or not all(isinstance(value, float) for value in numbers):
        return
    if role.checked and not role.covariate and not role.codes_are_real:
        _refuse_miscoded_binary(name, role, numbers, reading)
    if answers:  # text of digits makes arms of what would be a spike among numbers
        _refuse_spike(name, role, _Ends(Counter(numbers)), reading)


def _refuse_miscoded_binary(name: str, role: Role, tally: Mapping[Any, float], reading: Reading) -> None:
    values, counts = zip(*sorted(tally.items()), strict=True)
    pairs = np.add(counts[:-1], counts[1:])
    first = int(pairs.argmax())
    steps = np.diff(values)
    gaps = [steps[i] for i in (first - 1, first + 1) if 0 <= i < len(steps)]
    if pairs[first] <= BINARY_SHARE * sum(counts) or min(gaps, default=0) <= steps[first] * (1 + 1e-6):
        return
    strays = [value for value in (*values[:first], *values[first + 2 :]) if not reading.is_real(value)]
    if strays and (role.reading == "treatment" or all(map(is_usual_code, strays))):
        raise code_error(
            f"Column {name!r} looks binary with a few stray codes", name, dict(sorted(tally.items())), strays
        )


@dataclass(frozen=True)
class _Ends:
    """The counts of a column's lowest and highest values."""

    counts: Counter[Any]

    @classmethod
    def of(cls, column: Array, count: Array | None) -> "_Ends":
        if column.dtype.kind == "i" and (low := int(column.min())) > int(column.max()) - len(column):
            totals = np.bincount(np.subtract(column, low, dtype=np.intp))  # quicker than sorting
            values, totals = low + np.flatnonzero(totals), totals[totals > 0]
        else:
            values, totals = np.unique(column, return_counts=True)
        totals = totals if count is None else np.bincount(values.searchsorted(column), count)
        ends = np.r_[: min(END_VALUES, len(values)), max(len(values) - END_VALUES, 0) : len(values)]
        return cls(Counter(dict(zip(values[ends].astype(float).tolist(), totals[ends].tolist(), strict=True))))

    def merge(self, other: "_Ends") -> "_Ends":
        ordered = sorted((self.counts + other.counts).items())
        return _Ends(Counter(dict(ordered[:END_VALUES] + ordered[-END_VALUES:])))


def refuse_spikes(
    rows: Rows, variables: Sequence[Variable], roles: Mapping[str, Role], readings: Mapping[str, Reading]
) -> None:
    """Only a column whose range ends on a usual code costs a pass, and only if its values were not counted."""
    suspects = []
    for each in variables:
        if each.levels or readings[each.name].all_real:
            continue
        if rows.summary.read_as.get(each.name) != ReadAs("date"):
            suspects += [each] if is_usual_code(each.low) or is_usual_code(each.high) else []
        elif each.high >= YEAR_9999:
            raise DataError(f"Column {each.name!r} holds dates in 9999, a code for 'none' or 'not yet'. Empty them.")
    uncounted = [each.name for each in suspects if not each.values]
    ends = rows.reduce(partial(_ends_of, uncounted)) if uncounted else {}
    for each in suspects:
        found = ends.get(each.name) or _Ends(Counter(dict(zip(each.values, each.counts, strict=True))))
        _refuse_spike(each.name, roles.get(each.name, Role(None)), found, readings[each.name])


def _ends_of(names: Sequence[str], block: Block) -> dict[str, _Ends]:
    return {name: _Ends.of(block.column(name), block.count if block.weighted else None) for name in names}


def _refuse_spike(name: str, role: Role, ends: _Ends, reading: Reading) -> None:
    ordered = sorted(ends.counts)
    if role.codes_are_real and sum(not is_usual_code(value) for value in ordered) <= 2:
        return
    found = [code for side in (ordered[::-1], ordered) for code in _spike(side, ends.counts, reading)]
    if rest := [value for value in ordered if value not in found] if found else []:
        finding = f"Column {name!r} runs from {rest[0]:.6g} to {rest[-1]:.6g}, but for a spike beyond a gap"
        raise code_error(finding, name, {code: ends.counts[code] for code in sorted(found)})


def _spike(values: Sequence[float], counts: Mapping[float, float], reading: Reading) -> Sequence[float]:
    """The usual codes with which `values`, ordered from one end inwards, begin, if a real gap parts them from the rest.

    A floor or a ceiling has no such gap, and a long tail has gaps but no spike.
    """
    found: Sequence[float] = []
    for cut, code in enumerate(values[:-2], start=1):
        if not is_usual_code(code):
            break
        rest, rows = np.array(values[cut : cut + END_VALUES]), sum(counts[value] for value in values[:cut])
        if code * (code - rest[0]) < 0 or (NEGATIVE_CODE < code < 0 and values[0] == -values[-1]):
            break  # the lowest of some ages may be 9, and a scale from −2 to 2 may have no middle
        gap, step = abs(code - rest[0]), np.abs(np.diff(rest[:SPACED_VALUES])).max()
        wrong_sign = code <= NEGATIVE_CODE and rest[0] >= 0
        step = min(step, 1) if wrong_sign else step
        weights = np.array([counts[value] for value in rest])
        near = weights[np.abs(rest - rest[0]) <= GAP_WIDTHS * (gap - step)].sum()
        empty = gap >= 2 * step and (wrong_sign or near >= min(NEIGHBOURS, weights.sum()))
        far = abs(code) >= LARGE_CODE and gap > GAP_WIDTHS * np.ptp(rest)
        if empty and (far or (step / gap) ** rows < CHANCE):
            found = values[:cut]
    return [code for code in found if not reading.is_real(level_text(code) if code % 1 == 0 else f"{code:.6g}")]


def refuse_shared_levels(rows: Rows, proxies: Sequence[Variable], readings: Mapping[str, Reading]) -> None:
    """A level on exactly the same rows of two proxies, such as "not asked", would pass for a strong link."""
    by_count = defaultdict(list)
    for each in proxies:
        for position, level in enumerate(each.levels or each.values):
            if _could_be_code(each, position, level) and not readings[each.name].is_real(level):
                by_count[each.counts[position]].append((each, position, level))
    alike = [same for same in by_count.values() if len({each.name for each, *_ in same}) > 1]
    if not alike:
        return
    marks = rows.reduce(partial(_row_marks, list({each.name: each for same in alike for each, *_ in same}.values())))
    for same in alike:
        seen: dict[float, tuple[Variable, Any]] = {}
        for each, position, level in same:
            other, its_level = seen.setdefault(marks[each.name][position], (each, level))
            if other is not each and sorted(marks[each.name]) != sorted(marks[other.name]):  # not simply a copy
                finding = (
                    f"The rows with {other.name!r} = {level_text(its_level)} are exactly those with {each.name!r} = "
                    f"{level_text(level)}, as a code for 'not asked' would make them"
                )
                raise code_error(finding, each.name, {level: each.counts[position]})


def _could_be_code(variable: Variable, position: int, level: Level) -> bool:
    """A code stands beside at least two answers, and a number that is one lies outside them."""
    if len(variable.counts) < 3 or variable.counts[position] < FEWEST_SHARED:
        return False
    at_an_end = position in (0, len(variable.counts) - 1)
    return isinstance(level, str) or is_usual_code(level) or (at_an_end and level % 1 == 0)


def _row_marks(variables: Sequence[Variable], block: Block) -> dict[str, Array]:
    """For each level, the sum of its rows' hashes; these are short, so that the sums are exact."""
    hashes = scramble(block.row_numbers, 0) >> np.uint64(40)

    def positions(each: Variable) -> Array:
        return block.column(each.name) if each.levels else np.searchsorted(each.values, block.column(each.name))

    return {each.name: np.bincount(positions(each), hashes.astype(float), len(each.counts)) for each in variables}
