"""From the potential-outcome distributions to the rows of the result."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from ....data import Layout, Variable, level_text
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....numerics.arrays import Array
from ....results import Effect
from ....results.estimand import Estimand, arm_pairs, check_scale, compare_means
from ....results.wording import number
from ..question import Question
from ..tables import LazyTable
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
    question: Question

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

    def effects(self, distributions: Estimates) -> list[Effect]:
        question, treatment, unit = self.question, self.treatment, np.eye(len(distributions.values))
        forms = {
            term: scores @ unit[places]
            for outcome, places in self._outcomes()
            for term, scores in summaries(outcome).items()
        }
        pairs = arm_pairs(treatment, question.contrast)
        own, crude = (
            self._compared(each, np.array(list(forms.values())), pairs) for each in (distributions, self.classes.crude)
        )
        comparison = Estimand("", treatment.name, treatment.levels, question.alpha, question.scale)
        blanks = product(forms, [comparison.unanswered(pair, None) for pair in pairs])
        return [
            replace(blank, term=term, outcome=term, inference=found, crude=plain, reason=_reason(found, question.scale))
            for (term, blank), found, plain in zip(blanks, own, crude, strict=True)
        ]

    def _compared(self, distributions: Estimates, forms: Array, pairs: list[tuple[int, int]]) -> list[Inference]:
        """Each pair of arms, for each mean in turn. `forms` has shape (means, arms, estimates)."""
        scale, alpha = self.question.scale, self.question.alpha
        if scale != "difference":
            return [compare_means(distributions.linear(form), *pair, scale, alpha) for form in forms for pair in pairs]
        references, compared = np.transpose(pairs)
        return distributions.linear(np.concatenate(forms[:, compared] - forms[:, references])).infer(alpha)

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
        build = partial(distribution_table, cells, estimates, self.classes.crude.values, self.question.alpha)
        return LazyTable(DISTRIBUTIONS, build)


def _reason(found: Inference, scale: str) -> str | None:
    problem = f"A mean lies outside the range in which the {scale} exists; use the difference."
    return problem if math.isnan(found.estimate) else None
