"""From the potential-outcome distributions to the rows of the result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ....data import Layout, Variable, level_text
from ....inference.estimates import Estimates
from ....numerics.arrays import Array
from ....results import Effect
from ....results.estimand import Estimand, check_scale
from ....results.lazy_table import LazyTable
from ....results.wording import number
from .classes import Classes
from .result import DISTRIBUTIONS, distribution_table


def summaries(outcome: Variable) -> dict[str, Array]:
    """The means that are compared, as scores of the levels.

    Numbers have their mean, two labels the chance of the second, and more labels the chance of each.
    """
    if not any(isinstance(level, str) for level in outcome.levels):
        return {outcome.name: np.array(outcome.levels, dtype=float)}
    if len(outcome.levels) == 2:
        return {outcome.name: np.array([0.0, 1.0])}
    unit = np.eye(len(outcome.levels))
    return {f"{outcome.name}={level_text(level)}": unit[i] for i, level in enumerate(outcome.levels)}


def check_scores(outcome: Variable, scale: str) -> None:
    scores = np.concatenate(list(summaries(outcome).values()))
    check_scale(Variable(outcome.name, low=scores.min(), high=scores.max()), scale)


@dataclass(frozen=True)
class Report:
    """Reads estimates that run over arms and then over the levels of `classes`."""

    layout: Layout
    classes: Classes
    estimand: Estimand

    @property
    def treatment(self) -> Variable:
        return self.layout.variable("treatment")

    def _outcomes(self) -> Iterator[tuple[Variable, Array]]:
        """Each outcome in the user's order, with the places of its levels: (arms, levels)."""
        starts = dict(zip(self.classes.outcomes, self.classes.levels.starts, strict=True))
        places = np.arange(len(self.classes.crude.values)).reshape(len(self.treatment.levels), -1)
        for name in self.layout.names("outcomes"):
            outcome = self.layout.variables[name]
            yield outcome, places[:, starts[name] : starts[name] + len(outcome.levels)]

    @cached_property
    def means(self) -> dict[str, Array]:
        """For each row's term, what turns the estimates into its mean under each arm."""
        unit = np.eye(len(self.classes.crude.values))
        return {
            term: scores @ unit[places]
            for outcome, places in self._outcomes()
            for term, scores in summaries(outcome).items()
        }

    def effects(self, own: Estimates, crude: Estimates | None = None) -> list[Effect]:
        return [
            replace(self.estimand.effect(own.linear(form), crude and crude.linear(form), pair), term=term, outcome=term)
            for term, form in self.means.items()
            for pair in self.estimand.pairs
        ]

    def in_brief(self, distributions: Estimates, most: int = 4) -> str:
        effects = self.effects(distributions)
        shown = [each for each in effects if each.contrast == effects[0].contrast][:most]
        return ", ".join(f"{each.term} {number(round(each.inference.estimate, 3))}" for each in shown)

    def distributions(self, estimates: Estimates) -> LazyTable:
        cells = {
            (outcome.name, arm, level): place
            for outcome, places in self._outcomes()
            for arm, row in zip(self.treatment.levels, places.tolist(), strict=True)
            for level, place in zip(outcome.levels, row, strict=True)
        }
        build = partial(distribution_table, cells, estimates, self.classes.crude.values, self.estimand.alpha)
        return LazyTable(DISTRIBUTIONS, build)
