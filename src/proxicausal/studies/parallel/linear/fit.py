"""The linear estimator on some rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ....data import Rows
from ....inference.intervals import Inference
from ....results.wording import in_words
from ....safeguards import Answer, Refit
from ....safeguards.weak_proxies import Strength
from ..fit import ParallelFit
from .moments import ResidualMoments
from .slopes import Slope


@dataclass(frozen=True)
class SkewnessFit(ParallelFit):
    """Each outcome's effect, from some loadings.

    Attributes:
        source: Which of the moments' loadings are used.
        instruments: For each outcome, the positions of those whose errors are independent of its own.
        withheld: Why an outcome has no estimate, by its name.
        slopes: Those found so far, which all fits of these moments share.
    """

    moments: ResidualMoments
    instruments: Mapping[str, Sequence[int]]
    source: str = "cubic"
    withheld: Mapping[str, str] = field(default_factory=dict)
    slopes: dict[tuple[str, str], Slope] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str]:
        return list(self.instruments)

    def slope(self, name: str) -> Slope:
        if (name, self.source) not in self.slopes:
            loadings, (step, _) = self.moments.loadings[self.source], self.question.dose_step()
            found = Slope.of(self.moments, loadings, self.names.index(name), self.instruments[name], step)
            self.slopes[name, self.source] = found
        return self.slopes[name, self.source]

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

    def on(self, rows: Rows) -> "SkewnessFit":
        return replace(self, rows=rows, moments=ResidualMoments.of(rows), slopes={})

    def withholding(self, reason: Callable[[str, Slope], str | None]) -> Refit["SkewnessFit"] | None:
        left = (name for name in self.names if name not in self.withheld)
        found = {name: why for name in left if (why := reason(name, self.slope(name)))}
        if not found:
            return None
        return Refit(replace(self, withheld={**self.withheld, **found}), f"no estimate for {in_words(list(found))}")
