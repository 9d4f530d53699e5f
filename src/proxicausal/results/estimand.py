"""Which treatment values are compared, among whom, and on what scale."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import special

from ..data import Layout, Level, Variable, level_text, listing
from ..errors import DataError
from ..inference.estimates import Estimates
from ..inference.intervals import Inference
from ..numerics.arrays import Array
from .effects import Effect
from .populations import Population, subgroups

Contrast: TypeAlias = tuple[Level, Level]
# From a population's position, its mean outcome under each of an estimand's values; or its one slope.
Means: TypeAlias = Callable[[int], Estimates]
# The same under some of the values only, given by their positions.
MeansUnder: TypeAlias = Callable[[int, Sequence[int]], Estimates]
Pair: TypeAlias = tuple[int, int]

# Each arm has a bridge of its own; a treatment with more values than this is a dose, or a mistake.
MAX_ARMS = 30
NO_TREATED = "The subgroup has no treated rows."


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
class Estimand:
    """Turns the mean outcomes under several treatment values into rows of `tidy()`.

    Attributes:
        values: The treatment value of each mean: levels, or doses. With none, the effect is a slope.
        kind: "ate" or "att".
        pairs: The (reference, compared) positions among the values, the main contrast first.
        populations: Those over which the means are taken, the main one first.
    """

    outcome: str
    treatment: str
    values: Sequence[Level]
    alpha: float
    scale: str = "difference"
    kind: str = "ate"
    pairs: Sequence[Pair] = ((0, 1),)
    populations: Sequence[Population] = (Population(),)

    @classmethod
    def of(
        cls, layout: Layout, kind: str, by: Sequence[str], contrast: Contrast | None, scale: str, alpha: float
    ) -> "Estimand":
        treatment, groups = layout.variable("treatment"), subgroups(layout, by)
        names = layout.variable("outcome").name, treatment.name
        if treatment.levels:
            pairs = arm_pairs(treatment, contrast)
            populations = groups if kind == "ate" else [replace(each, arm=arm) for each in groups for _, arm in pairs]
            return cls(*names, treatment.levels, alpha, scale, kind, pairs, populations)
        if kind == "att":
            raise DataError(f"estimand='att' needs treatment arms, but {treatment.name!r} is continuous.")
        if contrast is None and scale != "difference":
            raise DataError(f"A ratio needs two doses of {treatment.name!r} to compare; give them as contrast.")
        return cls(*names, () if contrast is None else dose_pair(contrast), alpha, scale, kind, populations=groups)

    def compare(self, means: Estimates, pair: Pair | None = None) -> Inference:
        """One population's effect; by default for the main contrast."""
        if not self.values:
            return means.infer(self.alpha)[0]
        return compare_means(means, *(pair or self.pairs[0]), self.scale, self.alpha)

    def pairs_in(self, population: Population) -> list[Pair]:
        """Among the treated, each contrast has a population of its own."""
        return [pair for pair in self.pairs if population.arm in (None, pair[1])]

    def arms_in(self, population: Population) -> list[int]:
        return sorted({arm for pair in self.pairs_in(population) for arm in pair})

    def among(self, arms: Sequence[int]) -> "Estimand":
        """For means under these values only, the first being the reference."""
        return replace(self, values=[self.values[arm] for arm in arms], pairs=((0, 1),))

    def effects(
        self,
        own: Means,
        crude: Means | None = None,
        adjusted: Means | None = None,
        unanswerable: Callable[[int, Pair], str | None] = lambda population, pair: None,
    ) -> list[Effect]:
        """Each population's contrasts, and then everyone's mean outcome under each treatment value."""
        contrasts, levels = [], []
        for i, population in enumerate(self.populations):
            means, crude_means, adjusted_means = own(i), crude and crude(i), adjusted and adjusted(i)
            for pair in self.pairs_in(population):
                if reason := unanswerable(i, pair):
                    contrasts.append(self.unanswered(pair, reason, population.group))
                else:
                    contrasts.append(self.effect(means, crude_means, pair, population.group, adjusted_means))
            if self.values and population.group is None and (population.arm is None or len(self.pairs) == 1):
                levels += self.means(means, crude_means, None, adjusted_means)
        return contrasts + levels

    def pairwise_effects(self, own: MeansUnder, crude: MeansUnder, adjusted: MeansUnder, empty: Array) -> list[Effect]:
        """`effects` for arms that are fitted apart, so that a weak arm widens only the rows that it enters.

        `empty` marks the populations that have no rows.
        """
        contrasts, levels = [], []
        for i, population in enumerate(self.populations):
            group, pairs = population.group, self.pairs_in(population)
            if empty[i]:
                contrasts.append(self.unanswered(pairs[0], NO_TREATED, group))
                continue
            for pair in pairs:
                contrasts.append(
                    self.among(pair).effect(own(i, pair), crude(i, pair), (0, 1), group, adjusted(i, pair))
                )
            if group is None and (population.arm is None or len(self.pairs) == 1):
                for arm in ([arm] for arm in self.arms_in(population)):
                    levels += self.among(arm).means(own(i, arm), crude(i, arm), None, adjusted(i, arm))
        return contrasts + levels

    def effect(
        self,
        means: Estimates,
        crude: Estimates | None,
        pair: Pair,
        group: str | None = None,
        adjusted: Estimates | None = None,
    ) -> Effect:
        found = self.compare(means, pair)
        reason = f"An estimated mean lies outside the range in which the {self.scale} exists; use the difference."
        return replace(
            self.unanswered(pair, reason if math.isnan(found.estimate) else None, group),
            inference=found,
            crude=self.compare(crude, pair) if crude else None,
            adjusted=self.compare(adjusted, pair) if adjusted else None,
        )

    def unanswered(self, pair: Pair, reason: str | None, group: str | None = None) -> Effect:
        contrast = " vs ".join(level_text(self.values[i]) for i in reversed(pair)) if self.values else "per unit"
        names = self.outcome, self.treatment
        return Effect(self.treatment, Inference(), None, *names, contrast, self.kind, self.scale, group, reason)

    def means(
        self, means: Estimates, crude: Estimates | None, group: str | None = None, adjusted: Estimates | None = None
    ) -> list[Effect]:
        """One row for each treatment value. A mean has no test."""
        estimand = "mean" if self.kind == "ate" else "mean among the treated"
        crudes, adjusteds = (
            each.infer(self.alpha) if each else [None] * len(self.values) for each in (crude, adjusted)
        )
        return [
            Effect(
                f"mean[{self.treatment}={level_text(value)}]",
                replace(own, statistic=math.nan, p_value=math.nan),
                without_proxies,
                *(self.outcome, self.treatment, level_text(value), estimand, "mean", group),
                adjusted=ordinary,
            )
            for value, own, without_proxies, ordinary in zip(
                self.values, means.infer(self.alpha), crudes, adjusteds, strict=True
            )
        ]
