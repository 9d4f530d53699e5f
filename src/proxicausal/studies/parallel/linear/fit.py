"""The linear estimator on some rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ....data import Rows
from ....inference.intervals import Inference
from ....results.wording import in_words
from ....safeguards import Answer, Refit
from ....safeguards.weak_proxies import Strength
from .moments import Loadings, Moments
from .slopes import Slope


@dataclass(frozen=True)
class SkewnessFit:
    """Each outcome's effect, from some loadings.

    Attributes:
        instruments: For each outcome, the positions of those whose errors are independent of its own.
        step: The change in the dose that the effects are for.
        withheld: Why an outcome has no estimate, by its name.
    """

    rows: Rows
    moments: Moments
    loadings: Loadings
    instruments: Mapping[str, Sequence[int]]
    step: float
    alpha: float
    withheld: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str]:
        return list(self.instruments)

    @cached_property
    def _slopes(self) -> dict[str, Slope]:
        return {}

    def slope(self, name: str) -> Slope:
        if name not in self._slopes:
            position = self.names.index(name)
            self._slopes[name] = Slope.of(self.moments, self.loadings, position, self.instruments[name], self.step)
        return self._slopes[name]

    def effect(self, answer: Answer["SkewnessFit"], name: str) -> Inference:
        if name in self.withheld:
            return Inference()
        return answer.estimates(lambda fit: fit.slope(name).effect).infer(self.alpha)[0]

    def main(self, answer: Answer["SkewnessFit"]) -> Inference:
        return self.effect(answer, self.names[0])

    @property
    def strength(self) -> Strength:
        """That of the outcome whose instruments are weakest."""
        name = min(self.names, key=lambda name: self.slope(name).effect.strength)
        found = Strength.of(self.slope(name).effect, self.alpha, self.slope(name).strength)
        return replace(found, advice=f"They are weakest for {name}.")

    def withholding(self, reason: Callable[[Slope], str | None]) -> Refit["SkewnessFit"] | None:
        found = {name: why for name in self.names if name not in self.withheld and (why := reason(self.slope(name)))}
        if not found:
            return None
        return Refit(replace(self, withheld={**self.withheld, **found}), f"no estimate for {in_words(list(found))}")
