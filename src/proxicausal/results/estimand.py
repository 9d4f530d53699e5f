"""Which treatment values are compared, and on what scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import special

from ..data import Level, Variable, level_text, listing
from ..errors import DataError
from ..inference.estimates import Estimates
from ..inference.intervals import Inference
from . import Effect

Contrast: TypeAlias = tuple[Level, Level]

# Each arm has a bridge of its own; a treatment with more values than this is a dose, or a mistake.
MAX_ARMS = 30


def check_treatment(treatment: Variable, treatment_type: str | None) -> None:
    if treatment_type == "binary" and len(treatment.levels) != 2:
        raise DataError(f"treatment_type is 'binary', but {treatment.name!r} holds {listing(treatment.levels)}.")
    if len(treatment.levels) > MAX_ARMS:
        raise DataError(
            f"Treatment {treatment.name!r} has {len(treatment.levels):,} levels, and the limit is {MAX_ARMS}. "
            "Merge levels, or give it as a number."
        )


def _pair(contrast: Contrast) -> Contrast:
    if isinstance(contrast, str) or not isinstance(contrast, Sequence | np.ndarray) or len(contrast) != 2:
        raise DataError(f"contrast is {contrast!r}; give two treatment values, the reference first.")
    return contrast


def arm_pairs(treatment: Variable, contrast: Contrast | None) -> list[tuple[int, int]]:
    """The (reference, compared) positions among the levels: as asked, or each level against the first."""
    if contrast is None:
        return [(0, arm) for arm in range(1, len(treatment.levels))]
    reference, compared = map(treatment.index, _pair(contrast))
    if reference == compared:
        raise DataError(f"contrast is {contrast!r}; its two values must differ.")
    return [(reference, compared)]


def dose_pair(contrast: Contrast) -> tuple[float, float]:
    try:
        reference, compared = map(float, _pair(contrast))
    except (TypeError, ValueError) as error:
        raise DataError(f"contrast is {contrast!r}; for a continuous treatment give two numbers.") from error
    if reference == compared or not math.isfinite(reference + compared):
        raise DataError(f"contrast is {contrast!r}; its two values must be finite and differ.")
    return reference, compared


def check_scale(outcome: Variable, scale: str | None) -> None:
    if scale == "odds-ratio" and not (outcome.low >= 0 and outcome.high <= 1):
        raise DataError(
            f"An odds ratio needs an outcome of 0 and 1, but {outcome.name!r} runs from {outcome.low:g} "
            f"to {outcome.high:g}."
        )
    if scale == "ratio" and outcome.low < 0:
        raise DataError(
            f"A ratio needs an outcome that is never negative, but {outcome.name!r} reaches {outcome.low:g}."
        )


def compare_means(means: Estimates, reference: int, compared: int, scale: str, alpha: float) -> Inference:
    """The difference, ratio or odds ratio of two means; NaN if a mean lies outside the scale's range.

    Ratios are tested, and their sets formed, on the log scale.
    """
    sign = np.zeros((1, len(means.values)))
    sign[0, [reference, compared]] = -1, 1
    if scale == "difference":
        return means.linear(sign).infer(alpha)[0]
    pair = means.take(np.array([reference, compared]))
    low, high = pair.values.min(), pair.values.max()
    if low <= 0 or (scale == "odds-ratio" and high >= 1):
        return Inference()
    links = np.log(pair.values) if scale == "ratio" else special.logit(pair.values)
    slopes = 1 / pair.values if scale == "ratio" else 1 / (pair.values * (1 - pair.values))
    logged = pair.mapped(np.diff(links), np.array([[-1.0, 1.0]]) * slopes).infer(alpha)[0]
    return logged.transformed(np.exp, math.exp(logged.estimate))


@dataclass(frozen=True)
class Comparison:
    """Turns the mean outcomes under several treatment values into rows of `tidy()`.

    Attributes:
        values: The treatment value of each mean: levels, or doses.
    """

    outcome: str
    treatment: str
    values: Sequence[Level]
    alpha: float
    scale: str = "difference"
    estimand: str = "ate"

    def effect(
        self, means: Estimates, crude: Estimates | None, pair: tuple[int, int], group: str | None = None
    ) -> Effect:
        found = compare_means(means, *pair, self.scale, self.alpha)
        reason = f"An estimated mean lies outside the range in which the {self.scale} exists; use the difference."
        return replace(
            self.unanswered(pair, reason if math.isnan(found.estimate) else None, group),
            inference=found,
            crude=compare_means(crude, *pair, self.scale, self.alpha) if crude else None,
        )

    def unanswered(self, pair: tuple[int, int], reason: str | None, group: str | None = None) -> Effect:
        contrast = " vs ".join(level_text(self.values[i]) for i in reversed(pair))
        names = self.outcome, self.treatment
        return Effect(self.treatment, Inference(), None, *names, contrast, self.estimand, self.scale, group, reason)

    def means(self, means: Estimates, crude: Estimates | None, group: str | None = None) -> list[Effect]:
        """One row for each treatment value. A mean has no test."""
        estimand = "mean" if self.estimand == "ate" else "mean among the treated"
        crudes = crude.infer(self.alpha) if crude else [None] * len(self.values)
        return [
            Effect(
                f"mean[{self.treatment}={level_text(value)}]",
                replace(own, statistic=math.nan, p_value=math.nan),
                other,
                *(self.outcome, self.treatment, level_text(value), estimand, "mean", group),
            )
            for value, own, other in zip(self.values, means.infer(self.alpha), crudes, strict=True)
        ]
