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

# Two neighbouring values that hold more than this share of a treatment, with the rest apart, are a miscoded 0/1,
# if the rest are also under the second share of the rarer value.
BINARY_SHARE, STRAY_SHARE = 0.95, 0.5
# A spike is judged against this many of the values nearest to it, and their spacing against the second.
END_VALUES, SPACED_VALUES = 100, 4
# A gap is real if it is empty although this many rows lie within three of its widths: (3/4)⁴⁰ is 1e-5.
NEIGHBOURS, GAP_WIDTHS = 40, 3
# A tail that falls off puts all its last rows on the far side of a gap by at most this chance.
CHANCE = 1e-4
# From this size a code is unlike a count, and below the second unlike a point on a scale.
LARGE_CODE, NEGATIVE_CODE = 99, -7
# Doses such as 1, 2, 4, 8 double their steps, so a gap is at least this many steps wide.
GAP_STEPS = 3
# Two proxies may share a level of fewer rows than this by chance.
FEWEST_SHARED = 5
YEAR_9999 = np.datetime64("9999-01-01").astype(int)


def refuse_no_answer_levels(name: str, keyword: str, role: Role, tally: Tally, reading: Reading) -> None:
    """Look among the few values of a treatment or an outcome, as the first pass counted them."""
    counts = {level: count for level, count in (tally.counts or {}).items() if level != MISSING_LEVEL}
    if len(counts) <= 2 or not (is_treatment(keyword) or is_outcome(keyword)):  # "refused" may be one of two arms
        return
    numbers = {value: count for level, count in counts.items() if isinstance(value := loosely(level), float)}
    found = [level for level in counts if NO_ANSWER.search(str(level))]
    if len(numbers) == 1 and is_usual_code(code := next(iter(numbers))) and not 0 < code < LARGE_CODE:
        found += [level for level in counts if loosely(level) == code]  # as in "yes", "no" and "-99"
    if labelled := {level: counts[level] for level in found if not reading.is_real(level)}:
        raise code_error(f"Column {name!r} ({keyword}) has a level that is no answer", name, labelled)
    if len(numbers) == len(counts):
        if role.reading == "treatment" and reading.kind != "category":
            _refuse_miscoded_binary(name, dict(sorted(numbers.items())), reading)
        _refuse_spike(name, role, _Ends(Counter(numbers)), reading)  # as levels, they would escape `refuse_spikes`


def _refuse_miscoded_binary(name: str, counts: Mapping[float, float], reading: Reading) -> None:
    """A dose that is nearly always zero is no such thing: its other values are alike in being rare."""
    low, high = sorted(sorted(counts, key=counts.__getitem__)[-2:])
    strays = [value for value in counts if value not in (low, high)]
    rows = sum(counts[value] for value in strays)
    few = rows < min((1 - BINARY_SHARE) * sum(counts.values()), STRAY_SHARE * min(counts[low], counts[high]))
    apart = high - low == 1 and not any(low - 1 <= value <= high + 1 for value in strays)
    if few and apart and (undeclared := [value for value in strays if not reading.is_real(value)]):
        raise code_error(f"Column {name!r} looks binary with a few stray codes", name, counts, undeclared)


@dataclass(frozen=True)
class _Ends:
    """The counts of a column's lowest and highest values."""

    counts: Counter[Any]

    @classmethod
    def of(cls, column: Array, count: Array | None) -> "_Ends":
        if (holes := np.isnan(column)).any():
            column, count = column[~holes], None if count is None else count[~holes]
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
    found = [code for side in (ordered[::-1], ordered) for code in _spike(side, ends.counts, reading)]
    # A user who has named the column's type vouches for a 9 among its levels or its 0s and 1s, but not for a −99.
    named = role.codes_are_real or (reading.kind == "category" and role.reading != "category")
    if named and (reading.kind == "category" or len(ordered) - len(found) <= 2):
        found = [code for code in found if not NEGATIVE_CODE < code < LARGE_CODE]
    if rest := [value for value in ordered if value not in found] if found else []:
        shape = "looks binary" if len(rest) == 2 else f"runs from {rest[0]:.6g} to {rest[-1]:.6g}"
        finding = f"Column {name!r} {shape}, but for a spike beyond a gap"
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
        if code * (code - rest[0]) < 0 and abs(code) < LARGE_CODE:
            break  # the lowest of some ages may be 9
        if NEGATIVE_CODE < code < 0 and rest[0] < 0:
            continue  # a point on a scale, unless further codes follow
        if values[0] == -values[-1] and abs(code) < -NEGATIVE_CODE:
            break  # a scale from −2 to 2 may have no middle
        gap, step = abs(code - rest[0]), np.abs(np.diff(rest[:SPACED_VALUES])).max()
        wrong_sign = code < 0 <= rest[0] and _is_below_an_amount(code, gap, step, len(rest))
        step = min(step, 1, gap / GAP_STEPS) if wrong_sign else step
        weights = np.array([counts[value] for value in rest])
        near = weights[np.abs(rest - rest[0]) <= GAP_WIDTHS * (gap - step)].sum()
        ends_a_scale = step == 1 and gap == 2 and set(str(int(values[0]))) == {"9"}  # as 9 does after 1 to 7
        empty = wrong_sign or ((gap >= GAP_STEPS * step or ends_a_scale) and near >= min(NEIGHBOURS, weights.sum()))
        far = (abs(code) >= LARGE_CODE or len(rest) == 2) and gap > GAP_WIDTHS * np.ptp(rest)
        if empty and (far or (step / gap) ** rows < CHANCE):
            found = values[:cut]
    return [code for code in found if not reading.is_real(level_text(code) if code % 1 == 0 else f"{code:.6g}")]


def _is_below_an_amount(code: float, gap: float, step: float, values: int) -> bool:
    """Whether the one negative value of a column is no point on its scale, as it is in −100, 0, 100 or −1, 0, 1, 2."""
    return values == END_VALUES or gap >= 2 * step or (code <= NEGATIVE_CODE and gap != step)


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
