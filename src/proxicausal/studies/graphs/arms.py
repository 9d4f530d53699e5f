"""The treatment values that are compared, and the numbers that stand for the outcome's levels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from ...data import Variable, level_text, listing
from ...errors import DataError
from ...numerics.arrays import Array
from ...results.estimand import MAX_ARMS, Contrast, arm_pairs

# Joins the values of several treatments in a label or a contrast: "1:0".
JOINER = ":"


def joint_treatment(treatments: Sequence[Variable]) -> Variable:
    """Several treatments as one, whose levels are their combinations."""
    if len(treatments) == 1:
        return treatments[0]
    combinations = product(*(map(level_text, treatment.levels) for treatment in treatments))
    return Variable(JOINER.join(each.name for each in treatments), levels=tuple(map(JOINER.join, combinations)))


def compared_arms(treatments: Sequence[Variable], contrast: Contrast | None) -> list[tuple[int, int]]:
    """(reference, compared) positions among the joint levels. With several treatments, the last comes first."""
    joint = joint_treatment(treatments)
    if contrast is None and len(joint.levels) > MAX_ARMS:
        raise DataError(
            f"{joint.name!r} has {len(joint.levels):,} levels, and at most {MAX_ARMS} are compared at once. "
            "Name two of them in contrast."
        )
    if len(treatments) == 1:
        return arm_pairs(joint, contrast)
    if contrast is None:
        return arm_pairs(joint, None)[::-1]
    if isinstance(contrast, tuple | list):
        contrast = tuple(_joint_label(treatments, values) for values in contrast)  # type: ignore[assignment]
    return arm_pairs(joint, contrast)


def _joint_label(treatments: Sequence[Variable], values: Any) -> str:
    """One value stands for the same value of every treatment."""
    values = values.split(JOINER) if isinstance(values, str) else np.atleast_1d(np.array(values, dtype=object))
    if len(values) not in (1, len(treatments)):
        raise DataError(
            f"contrast holds {list(values)!r}; give one value for each of the {len(treatments)} treatments."
        )
    pairs = zip(treatments, list(values) * (len(treatments) // len(values)), strict=True)
    return JOINER.join(level_text(treatment.levels[treatment.index(value)]) for treatment, value in pairs)


@dataclass(frozen=True)
class Measure:
    """A function of the outcome whose mean is compared, with its value at each level."""

    name: str
    scores: Array


def measures_of(outcome: Variable) -> list[Measure]:
    """Numbers stand for themselves. Labels give the probability of each level, or of the second of two."""
    words = [level for level in outcome.levels if isinstance(level, str) and not _is_number(level)]
    if not words:
        return [Measure(outcome.name, np.array(outcome.levels, dtype=float))]
    if len(outcome.levels) - len(words) > 1:
        raise DataError(
            f"The outcome {outcome.name!r} holds numbers but also {listing(words)}. Correct those cells or leave "
            "them empty, or name every level in words."
        )
    indicators = zip(outcome.levels, np.eye(len(outcome.levels)), strict=True)
    measures = [Measure(f"{outcome.name}={level_text(level)}", scores) for level, scores in indicators]
    return measures[1:] if len(measures) == 2 else measures


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
