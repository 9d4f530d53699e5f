"""One population's distributions as stated, and what the safeguards may ask of any model of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np

from ....data import Rows, SampleSummary
from ....equations.tables import CellRows
from ....inference.intervals import Inference
from ....numerics.arrays import Array
from ....results import Effect
from ....results.distributions import ArmCurve, Curves
from ....results.estimand import Estimand, Pair
from ....results.populations import Population
from ....results.wording import label
from ....safeguards import Answer, Safeguard
from ....safeguards.small_samples import LeverageCorrection
from ....safeguards.weak_proxies import Strength
from ..discrete.means import treated_effect
from .effects import Report
from .laws import Bridges, LawBatch, Laws, Target


@dataclass(frozen=True, eq=False)
class DistributionFit:
    """Its subclasses say which bridges are fitted, for a confounder with `rank` levels or factors."""

    method: ClassVar[str]
    safeguards: ClassVar[Sequence[Safeguard[Any]]]

    estimand: Estimand
    report: Report
    batch: LawBatch
    rank: int
    rank_is_given: bool

    @cached_property
    def bridges(self) -> Bridges:
        raise NotImplementedError

    @property
    def comparators(self) -> Sequence[Bridges]:
        """Adjustment for the covariates alone, and for the proxies too."""
        raise NotImplementedError

    def described(self) -> tuple[str, SampleSummary, dict[str, Any]]:
        """What the model assumes, the rows that it used, and its details."""
        raise NotImplementedError

    @staticmethod
    def batch_for(rows: Rows, passes: Rows | CellRows, estimand: Estimand, population: Population) -> LawBatch:
        return LawBatch(rows, passes, Target(population, estimand.arms_in(population)))

    def among(self, population: Population) -> Self:
        return replace(self, batch=self.batch_for(self.batch.rows, self.batch.passes, self.estimand, population))

    @property
    def rows(self) -> Rows:
        return self.batch.rows

    @property
    def target(self) -> Target:
        return self.batch.target

    @property
    def alpha(self) -> float:
        return self.estimand.alpha

    @property
    def pair(self) -> Pair:
        return self.estimand.pairs_in(self.target.population)[0]

    @property
    def full(self) -> Report:
        return self.report.with_band(len(self.target.arms))

    @property
    def brief(self) -> Report:
        """What is found for a model that may not be the one reported."""
        return self.report.main

    def laws(self, report: Report) -> Laws:
        bridges = self.bridges
        for comparator in self.comparators:
            self.batch.add(comparator, self.report)
        return self.batch.laws(bridges, report)

    def main(self, answer: Answer[Any]) -> Inference:
        report = self.brief
        return answer.holding(
            lambda fit: report.contrast(fit.laws(report), answer.corrected, report.order[0], self.pair, self.estimand),
            self.estimand.scale,
        )

    @property
    def strength(self) -> Strength:
        laws = self.laws(self.brief)
        arms = [laws.at(arm, 0) for arm in laws.arms]
        return Strength.of(min(arms, key=lambda each: each.strength), self.alpha)

    @property
    def leverage(self) -> LeverageCorrection | None:
        return self.laws(self.brief).leverage

    @property
    def main_positions(self) -> Array:
        return np.searchsorted(self.target.arms, self.pair)

    def among_the_treated(self) -> Inference | None:
        stated = self.unclimbed()
        return treated_effect(
            self.estimand, lambda treated: replace(stated, estimand=treated).among(*treated.populations)
        )

    def unclimbed(self) -> Self:
        """Without what was chosen for this population."""
        return self


@dataclass(frozen=True)
class Reading:
    """Everything that is reported of one population's answer."""

    answer: Answer[DistributionFit]

    @property
    def report(self) -> Report:
        return self.answer.fit.full

    def effects(self) -> Iterator[Effect]:
        answer, fit, report = self.answer, self.answer.fit, self.report
        estimand, population = fit.estimand, fit.target.population
        for pair, j in product(estimand.pairs_in(population), report.order):
            contrast = partial(report.contrast, corrected=answer.corrected, j=j, pair=pair, estimand=estimand)
            found = answer.holding(partial(self._read, contrast), estimand.scale)
            crude, adjusted = (contrast(fit.batch.laws(each, fit.report)) for each in fit.comparators)
            row = estimand.unanswered(pair, report.undefined if math.isnan(found.estimate) else None, population.group)
            what, key = report.named(j, estimand.outcome)
            named = replace(row, extra={report.column: key}, label=f"{what}, {label(row)}")
            yield replace(named, inference=found, crude=crude, adjusted=adjusted)

    def arm_levels(self) -> Iterator[dict[str, Any]]:
        """Each arm's own quantiles or probabilities."""
        answer, fit, report = self.answer, self.answer.fit, self.report
        for arm, j in product(fit.target.arms, sorted(report.order)):
            level = partial(report.level, corrected=answer.corrected, j=j, arm=arm, alpha=fit.alpha)
            found = answer.holding(partial(self._read, level))
            yield {
                "treatment": fit.estimand.values[arm],
                report.column: report.named(j, fit.estimand.outcome)[1],
                "estimate": found.estimate,
                "std_error": found.std_error,
                "conf_low": found.confidence_set.low,
                "conf_high": found.confidence_set.high,
            }

    def curves(self, group: str | None) -> Curves:
        own, *rivals = (self._curves(fit, group) for fit in (self.answer.fit, *self.answer.rivals))
        return replace(own, rivals=tuple(rivals))

    def _read(self, reader: Callable[[Laws], Inference], fit: DistributionFit) -> Inference:
        return reader(fit.laws(self.report))

    def _curves(self, fit: DistributionFit, group: str | None) -> Curves:
        laws, band, arms = fit.laws(self.report), self.report.band, []
        for arm, curve, observed in zip(laws.arms, laws.curves, fit.batch.observed, strict=True):
            heights = self.answer.corrected(laws.at(arm, *range(laws.thresholds.shape[1])[band]))
            heights = replace(heights, informative=self.answer.bounded)
            arms.append(ArmCurve.of(fit.estimand.values[arm], curve, observed, heights))
        chosen = np.arange(laws.thresholds.size).reshape(laws.thresholds.shape)[:, band].ravel()
        return Curves(group, tuple(arms), laws.sums.sandwich.covariance[np.ix_(chosen, chosen)])
