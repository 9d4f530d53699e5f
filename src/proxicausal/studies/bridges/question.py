"""What a proximal study is asked, and what its methods have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

from ...data import Layout, Role, Rows
from ...inference.intervals import Inference
from ...results import Diagnostic, Diagnostics, Effect, Result
from ...results.estimand import Contrast, Estimand
from ...results.wording import in_words
from ...safeguards import Answer, SafeguardNames, Safeguards
from ...safeguards.hidden_factors import with_one_more
from ...safeguards.many_proxies import ManyProxies
from ...safeguards.overlap import Extrapolation
from ...safeguards.rules import UNFITTABLE
from ..calls import Method
from .factors import MAX_PROXY_COLUMNS


@dataclass(frozen=True)
class Question:
    """The keywords of `proximal` that say what is wanted. `by` and `effect_modifiers` name covariates."""

    estimand: str = "ate"
    by: Sequence[str] = ()
    contrast: Contrast | None = None
    scale: str | None = None
    n_confounders: int | None = None
    hidden_levels: int | None = None
    alpha: float = 0.05
    seed: int = 0
    safeguards: SafeguardNames = "default"
    horizon: float | None = None
    dropout: str | None = None
    effect_modifiers: Sequence[str] = ()
    missing: str = "drop"
    imputations: int | None = None
    imputation: str | None = None

    def estimand_in(self, layout: Layout, usual_scale: str = "difference") -> Estimand:
        return Estimand.of(layout, self.estimand, self.by, self.contrast, self.scale or usual_scale, self.alpha)


@dataclass(frozen=True)
class BridgeMethod(Method):
    """A method of `proximal`."""

    namespace = "pc.bridges"
    # The columns of each kind that the plain estimator takes; `None` where it cannot take summaries instead.
    most_proxies: ClassVar[int | None] = MAX_PROXY_COLUMNS

    def guards(self, wanted: SafeguardNames) -> Safeguards:
        return Safeguards.of((ManyProxies(), *self.safeguards) if self.most_proxies else self.safeguards, wanted)

    def roles(self, roles: dict[str, Role]) -> dict[str, Role]:
        """The roles, changed where this method reads its columns in another way."""
        return roles

    def fit(self, rows: Rows, question: Question) -> Result:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class BridgeFit:
    """What every bridge's fit holds. Each family adds what its safeguards ask for."""

    method: BridgeMethod
    rows: Rows
    question: Question

    def main(self, answer: Answer[Self]) -> Inference:
        raise NotImplementedError

    @property
    def alpha(self) -> float:
        return self.question.alpha

    @property
    def rank_is_given(self) -> bool:
        return (self.question.n_confounders or self.question.hidden_levels) is not None

    @cached_property
    def estimand(self) -> Estimand:
        return self.question.estimand_in(self.rows.layout)

    @cached_property
    def extrapolation(self) -> Extrapolation:
        return Extrapolation.of(self.rows, self.estimand, ("covariates", "outcome_proxies"))

    def among_the_treated(self) -> Inference | None:
        arms = self.rows.layout.variable("treatment").levels
        if not arms or self.question.estimand == "att" or "estimand" not in self.method.honours:
            return None
        try:
            return self.method.fit(self.rows.as_stated(), replace(self.question, estimand="att")).effects[0].inference
        except UNFITTABLE:
            return None


def usual_fields(answer: Answer[Any], effects: Sequence[Effect], *checks: Diagnostic, **details: Any) -> dict[str, Any]:
    """The fields of a `Result` that every bridge with hidden factors fills alike."""
    fit = answer.fit
    return {
        "method": fit.method.name,
        "effects": tuple(effects),
        "diagnostics": Diagnostics([*answer.diagnostics, *checks]),
        "alpha": fit.alpha,
        "seed": fit.question.seed,
        "record": answer.record,
        "details": {
            "n_confounders": fit.rank,
            "strength": fit.estimates.strength,
            "with_one_more_confounder": with_one_more(answer),
            **details,
        },
    }


def proxy_assumptions(layout: Layout) -> tuple[str, ...]:
    """What every proximal method assumes, in the user's own names."""
    outcome, treatment, z, w = (
        in_words(layout.given_names(role)) for role in ("outcome", "treatment", "treatment_proxies", "outcome_proxies")
    )
    return (
        f"The covariates and the hidden confounder account for all confounding of {treatment} and {outcome}.",
        f"Treatment proxies ({z}): no effect on {outcome} except through {treatment}, and no link to it or to "
        "the outcome proxies but through the confounder, the treatment and the covariates.",
        f"Outcome proxies ({w}): not affected by {treatment} or by the treatment proxies, and linked to them "
        "only through the confounder and the covariates.",
        "Both kinds of proxy reflect every part of the confounder.",
    )
