"""The result of a test of one hypothesis."""

import math
from dataclasses import dataclass
from typing import Any

from .effects import Effect
from .result import Axes, Figures, Result


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TestResult(Result):
    """A `statistic` and its `p_value`. A large p-value does not show that the hypothesis holds.

    Attributes:
        df: The degrees of freedom, if the statistic is χ².
        asked, verdict: The question as a title, and the answer in a sentence.
    """

    __test__ = False  # pytest would collect the class from any test module that imports it

    statistic: float
    p_value: float
    df: int | None = None
    asked: str
    verdict: str

    def question(self) -> str:
        return self.asked

    def headline(self) -> str:
        return self.verdict

    def shown_effects(self) -> tuple[Effect, ...]:
        """The clearest first, since a summary cuts a long table."""
        p_values = [effect.inference.p_value for effect in self.effects]
        order = sorted(range(len(p_values)), key=lambda i: math.inf if math.isnan(p_values[i]) else p_values[i])
        return tuple(self.effects[i] for i in order)

    def plot(self, ax: Axes | None = None) -> Axes:
        """The parts of the statistic, beside what the hypothesis expects of them."""
        from ..presentation.hypothesis_plots import PLOTS

        return PLOTS[self.method][1](self, ax)

    def figures(self) -> Figures:
        from ..presentation.hypothesis_plots import PLOTS

        return {PLOTS[self.method][0]: self.plot}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"statistic": self.statistic, "p_value": self.p_value, "df": self.df}
