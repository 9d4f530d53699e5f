"""The rows of a result: effects and diagnostics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from ..inference.intervals import ConfidenceSet, Inference

ADJUSTED_COLUMNS = ("adjusted_estimate", "adjusted_low", "adjusted_high")


@dataclass(frozen=True, slots=True)
class Effect:
    """One row of `tidy()`.

    Attributes:
        term: What the row is about; usually the treatment.
        inference: The estimate, its test and its confidence set. NaN goes with a `reason`.
        crude: The same quantity on the same rows, with nothing done about hidden confounding.
        contrast: The treatment values compared, as "drug vs placebo"; for a mean, the one value.
        estimand: "ate" or "att"; "mean" for the mean outcome under one treatment value.
        scale: "difference", "ratio", "odds-ratio" and so on. Ratios have no effect at 1.
        group: The subgroup, as "sex=female".
        extra: Further columns of `tidy()`.
        label: The row's name in summaries and plots, if not the usual one.
        adjusted: The same quantity by ordinary adjustment for the covariates and the proxies.
    """

    term: str
    inference: Inference
    crude: Inference | None = None
    outcome: str | None = None
    treatment: str | None = None
    contrast: str | None = None
    estimand: str = "ate"
    scale: str = "difference"
    group: str | None = None
    reason: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    label: str | None = None
    adjusted: Inference | None = None

    @property
    def is_level(self) -> bool:
        """Whether this is one arm's level, which has no "no effect" to be tested against."""
        return self.estimand.startswith("mean")

    @property
    def no_effect(self) -> float:
        return 1.0 if "ratio" in self.scale else 0.0

    def unbounded(self) -> "Effect":
        """The same estimate, with a set that holds every value of its scale."""
        if self.reason:
            return self
        everything = ConfidenceSet([(0.0 if self.no_effect else -math.inf, math.inf)])
        return replace(self, inference=replace(self.inference, statistic=0.0, p_value=1.0, confidence_set=everything))

    def record(self) -> dict[str, Any]:
        own, crude = self.inference, self.crude or Inference()
        return {
            "term": self.term,
            "estimate": own.estimate,
            "std_error": own.std_error,
            "statistic": own.statistic,
            "p_value": own.p_value,
            "conf_low": own.confidence_set.low,
            "conf_high": own.confidence_set.high,
            "outcome": self.outcome,
            "treatment": self.treatment,
            "contrast": self.contrast,
            "estimand": self.estimand,
            "scale": self.scale,
            "group": self.group,
            **self.extra,
            "crude_estimate": crude.estimate,
            "crude_std_error": crude.std_error,
            "crude_low": crude.confidence_set.low,
            "crude_high": crude.confidence_set.high,
            **(
                {}
                if self.adjusted is None
                else dict(zip(ADJUSTED_COLUMNS, self.adjusted.estimate_and_bounds, strict=True))
            ),
            "confidence_set": own.confidence_set,
            "reason": self.reason,
        }


@dataclass(frozen=True)
class Diagnostic:
    """A check of the data, with a verdict in a plain sentence.

    Attributes:
        name: Its key, in lower case with underscores.
        statistic, p_value: NaN where the check does not apply; the verdict then says why.
        concern: The verdict is one that the reader should act on.
    """

    name: str
    statistic: float
    p_value: float
    verdict: str
    concern: bool = False

    @classmethod
    def untested(cls, name: str, verdict: str) -> "Diagnostic":
        return cls(name, math.nan, math.nan, verdict)

    @property
    def title(self) -> str:
        return self.name.replace("_", " ").capitalize()


class Diagnostics(tuple[Diagnostic, ...]):
    """Diagnostics in order, which can also be looked up by name."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return {each.name: each for each in self}[key]
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        return any(key in (each, each.name) for each in self)

    def __repr__(self) -> str:
        return "\n".join(f"{each.name}: {each.verdict}" for each in self)

    def tidy(self) -> pd.DataFrame:
        return pd.DataFrame([vars(each) for each in self])


def effects_table(effects: Sequence[Effect]) -> pd.DataFrame:
    return pd.DataFrame([effect.record() for effect in effects])
