"""The one path from a fit to an answer: choose the model, then check it, recording each change."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

from ..data import listing
from ..errors import DataError
from ..inference.intervals import Inference
from ..results import Adjustment, Diagnostic
from .answer import Answer, Fit
from .row_order import RowOrder
from .rules import UNFITTABLE, Correct, Finding, Safeguard

F = TypeVar("F", bound=Fit)
SafeguardNames: TypeAlias = str | Sequence[str]

OFF = "no-"


@dataclass(frozen=True)
class Safeguards:
    """A method's safeguards, in the order in which they act, and the names of those that are on."""

    offered: Sequence[Safeguard[Any]] = ()
    on: tuple[str, ...] = ()

    @classmethod
    def of(cls, offered: Sequence[Safeguard[Any]], wanted: SafeguardNames) -> "Safeguards":
        """`wanted` is "default", "none", some names, or some names after "no-" to leave out of the default."""
        names = list(dict.fromkeys(each.name for each in (*_with_companions(offered), RowOrder())))
        words: list[Any] = list(wanted) if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
        if words in (["default"], ["none"]):
            return cls(offered, tuple(names) if words == ["default"] else ())
        for word in words:
            if not isinstance(word, str) or word.removeprefix(OFF) not in names:
                raise DataError(
                    f"This method has no safeguard {word!r}. Give 'default' or 'none' alone, "
                    f"or any of {', '.join(names)}."
                )
        off = [word.removeprefix(OFF) for word in words if word not in names]
        if off and len(off) < len(words):
            raise DataError(f"safeguards has {listing(words)}. Name those to use or those to leave out, not both.")
        return cls(offered, tuple(name for name in names if (name not in off if off else name in words)))

    def __contains__(self, name: str) -> bool:
        return name in self.on

    def apply(self, fit: F) -> Answer[F]:
        if forced := [each.name for each in self.offered if each.name not in self and each.is_unavoidable(fit)]:
            return replace(self, on=(*forced, *self.on)).apply(fit)
        fit, adjustments = self._choose(fit)
        answer, diagnostics = Answer(fit), []
        main = adjustments[-1].after if adjustments else fit.main(answer)
        for safeguard in _with_companions(self.offered):
            finding = safeguard.check(answer) or Finding()
            if finding.action and safeguard.name in self:
                answer = finding.action(answer)
                before, main = main, fit.main(answer)
                if main != before or not isinstance(finding.action, Correct) or _has_other_effects(fit, main):
                    adjustments.append(Adjustment(safeguard.name, finding.trigger, before, main, safeguard.source))
            if finding.diagnostic:
                diagnostics.append(self._verdict(safeguard.name, finding, finding.diagnostic))
        record = replace(answer.record, safeguards=self.on, adjustments=tuple(adjustments))
        return replace(answer, diagnostics=tuple(diagnostics), record=record)

    def _choose(self, fit: F) -> tuple[F, list[Adjustment]]:
        steps = []
        for safeguard in _with_companions(self.offered):
            if safeguard.name in self and (refit := safeguard.choose(fit)):
                steps.append((safeguard, fit, refit))
                fit = refit.fit
        # Estimates are asked for only after every choice, so that fits can share a pass.
        return fit, [
            Adjustment(
                rule.name, new.trigger, Inference() if new.fit is old else _wald(old), _wald(new.fit), rule.source
            )
            for rule, old, new in steps
        ]

    def _verdict(self, name: str, finding: Finding, diagnostic: Diagnostic) -> Diagnostic:
        if not (finding.action and finding.remedy):
            return diagnostic
        remedy = finding.remedy if name in self else f"The interval ignores this, as the safeguard {name!r} is off."
        return replace(diagnostic, verdict=f"{diagnostic.verdict} {remedy}")


def _with_companions(offered: Sequence[Safeguard[Any]]) -> list[Safeguard[Any]]:
    return [each for safeguard in offered for each in (safeguard, *safeguard.companions)]


def _has_other_effects(fit: Fit, main: Inference) -> bool:
    """Whether a correction that leaves the main effect as it was may have changed another."""
    estimand = fit.estimand
    return estimand is None or math.isnan(main.estimate) or len(estimand.populations) * len(estimand.pairs) > 1


def _wald(fit: Fit) -> Inference:
    try:
        return fit.main(Answer(fit))
    except UNFITTABLE:  # a later safeguard may still find a model that can be fitted
        return Inference()
