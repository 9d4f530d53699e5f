"""From a column's profile to its `Variable`, refusing what cannot be meant."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import DataError
from ..io.cells import MISSING_AMONG_NUMBERS, is_zero_padded, looks_numeric
from ..io.names import digits_in_order, fold, listing
from .layout import Level, Variable, level_text
from .profile import MAX_LEVELS, MISSING_LEVEL, Tally
from .roles import Role

# Squares of fourth powers of anything outside this range leave floating point.
MAGNITUDES = (1e-60, 1e60)
# A range of a few units in the last place is rounding error, not variation.
ROUNDING = 8 * np.finfo(float).eps
# Categories with under this many rows a level, and more levels than the second, identify rows.
ROWS_A_LEVEL, FEW_LEVELS = 2, 15

_REFERENCE_WORDS = re.compile(
    r"(no|not|non|none|never|without)\b.*|n|false|control|controls|placebo|sham|untreated|unexposed|"
    r"unvaccinated|usual care|standard|baseline|absent|negative|alive|censored|off"
)
_IDENTIFIER_NAME = re.compile(r"(.*[ _.-])?(id|Id|ID)|.*[a-z](Id|ID)|(pt|pat|patient|subj|subject|person)id")


def numeric_variable(name: str, role: Role, moments: Sequence[float], tally: Tally | None, rows: int) -> Variable:
    """`moments` holds the mean, standard deviation, lowest and highest value."""
    mean, spread, low, high = moments
    if np.isnan(low):  # it may be missing, and always is
        return Variable(name, high=0.0)
    largest = max(high, -low)
    if largest > MAGNITUDES[1] or 0 < largest < MAGNITUDES[0]:
        cure = "Correct the cell, or leave it empty" if largest == np.inf else "Change its units"
        raise DataError(f"Column {name!r} holds {high if high == largest else low:g}, which cannot be used. {cure}.")
    if high - low <= ROUNDING * largest:
        _refuse_constant(name, role, low)
        return Variable(name, low, np.inf, low, low) if role.covariate else Variable(name, low, 1.0, low, low)
    if role.covariate and high - low + 1 >= rows and low == int(low) and _IDENTIFIER_NAME.fullmatch(name):
        raise _identifier_error(name, f"values from {low:.0f} to {high:.0f}")
    if tally is None or tally.counts is None:
        return Variable(name, mean, spread, low, high)
    values, counts = zip(*sorted(tally.counts.items()), strict=True)
    if role.reading == "treatment" and len(values) == 2:
        return Variable(name, levels=values, counts=counts)
    return Variable(name, mean, spread, low, high, values=values, counts=counts)


def too_many_levels(tally: Tally, rows: float) -> bool:
    levels = len(tally.labels)
    return tally.counts is None or (levels > FEW_LEVELS and levels * ROWS_A_LEVEL > rows)


def categorical_variable(name: str, role: Role, tally: Tally, rows: float, forced: bool, declared: bool) -> Variable:
    """The user has `forced` the column to be a category, or its source has `declared` it one."""
    labels, too_many = tally.labels, too_many_levels(tally, rows)
    if not (forced or declared or any(map(is_zero_padded, labels))) or role.reading == "number":
        _refuse_stray_text(name, role, labels, tally.counts)
    if too_many and all(map(looks_numeric, labels)):
        raise _too_many_numbers(name, labels, forced)
    if tally.counts is None:
        raise _identifier_error(name, f"more than {MAX_LEVELS:,} different values, the limit for a category")
    if too_many:
        raise _identifier_error(name, f"{len(labels):,} different values in {rows:,.0f} rows")
    if not forced:
        _refuse_case_twins(name, labels)
    levels = _in_order(tally)
    if len(levels) == 1:
        _refuse_constant(name, role, levels[0])
    if role.covariate:  # the largest level is the least likely to be absent from an arm
        levels.insert(0, levels.pop(int(np.argmax([tally.counts[level] for level in levels]))))
    return Variable(name, levels=tuple(levels), counts=tuple(tally.counts[level] for level in levels))


def _in_order(tally: Tally) -> list[Level]:
    """The table's own order, or else the natural one, with a word such as "placebo" or "no" first."""
    levels: list[Any] = list(tally.counts or ())
    if tally.ordered:
        rank = {level: i for i, level in enumerate(tally.declared)}
        levels.sort(key=lambda level: rank.get(level, len(rank)))
    else:
        levels.sort(key=natural_order)
    references = [level for level in levels if is_reference(level)]
    if len(references) == 1:
        levels.sort(key=lambda level: level != references[0])
    return levels


def is_reference(level: Level) -> bool:
    """Whether a label is a word for absence, such as "no", "placebo" or "alive"."""
    return _REFERENCE_WORDS.fullmatch(re.sub("[_-]", " ", fold(str(level)))) is not None


def natural_order(level: Level) -> tuple[Any, ...]:
    try:
        return (0, float(level), str(level))
    except ValueError:
        return (1 + (level == MISSING_LEVEL), digits_in_order(fold(str(level))), level)


def _refuse_constant(name: str, role: Role, value: Level) -> None:
    if role.checked and not (role.covariate or role.may_be_idle):
        raise DataError(
            f"Column {name!r} is {level_text(value)} in every complete row, so it carries no information. "
            "Name a column that varies."
        )


def _too_many_numbers(name: str, labels: Sequence[Level], forced: bool) -> DataError:
    if not all(re.fullmatch(r"-?\d+", level_text(label)) for label in labels) and forced:
        return DataError(
            f"Column {name!r} has too many numbers to give each a category or subgroup. Cut it into bands."
        )
    amounts = "group them" if forced else f"store them as numbers, or give the covariate as 'I(`{name}`)'"
    return DataError(
        f"Column {name!r} has too many codes, such as {level_text(labels[0])}, to give each a category or subgroup. "
        f"If they identify firms, people or the like, give it as absorb or cluster. If they are amounts, {amounts}."
    )


def _identifier_error(name: str, evidence: str) -> DataError:
    return DataError(
        f"Column {name!r} has {evidence}, so it looks like an identifier or free text. Leave it out, merge "
        "its values, or, if it marks rows that belong together, give it as cluster, or as absorb in a linear method."
    )


def _refuse_stray_text(name: str, role: Role, labels: Sequence[Level], counts: Counter[Any] | None) -> None:
    labels = labels[: MAX_LEVELS + 1]
    numbers = [label for label in labels if looks_numeric(label)]
    text = [label for label in labels if not looks_numeric(label) and fold(str(label)) not in MISSING_AMONG_NUMBERS]
    mostly_numbers = 2 * len(numbers) > len(labels) or (
        counts is not None and 2 * sum(counts[label] for label in numbers) > counts.total()
    )
    if text and mostly_numbers:
        other = "" if role.reading == "number" else ", or list the column under categorical if it is a category"
        raise DataError(
            f"Column {name!r} holds numbers but also {listing(text)}. Correct those cells or declare them missing "
            f"in codes{other}."
        )
    if role.reading == "number" and len(labels) > 2:
        raise DataError(f"Column {name!r} must hold numbers or two labels, but holds {listing(text or labels)}.")


def _refuse_case_twins(name: str, labels: Sequence[Level]) -> None:
    seen: dict[str, Level] = {}
    for label in labels:
        twin = seen.setdefault(fold(str(label)), label)
        if twin != label:
            raise DataError(
                f"Column {name!r} holds both {twin!r} and {label!r}. Spell them alike if they are one category, "
                "or list the column under categorical to keep them apart."
            )
