"""The two weighting methods (Cui, Pu, Shi, Miao and Tchetgen Tchetgen 2023)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from ....data import Block, Layout, Rows, as_names
from ....errors import DataError, NotIdentifiedError
from ....numerics.arrays import Array
from ....results import Diagnostic, FittedBridge, Result
from ....results.estimand import Estimand, arm_pairs
from ..parametric.analysis import MeanOutcomes, Omissions, select
from ..parametric.extremes import allowing_for_extremes
from ..parametric.sequence import Regimes, Visit
from ..parametric.space import Space
from ..parametric.terms import Selection
from ..question import BridgeMethod, Question, proxy_assumptions
from .arms import SeparateArms, arm_indicators
from .result import BALANCE_ROWS, WeightingResult, balance_table
from .shared_slopes import Correction

BRIDGE_ROLES = ("covariates", "treatment", "outcome_proxies")
BALANCE_TITLE = "Balance: the largest differences between the arms, in standard deviations"


@dataclass(frozen=True)
class WeightingMethod(BridgeMethod):
    """What both weighting methods take.

    Attributes:
        by_arm: Give each arm bridges of its own, with their own slopes. That is always done for the
            effect on the treated, for more than two arms, and where shared slopes would bias the estimate.
    """

    honours = ("estimand", "contrast", "scale", "n_confounders")
    title: ClassVar[str]
    assumption: ClassVar[str]

    by_arm: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.by_arm, bool):
            raise DataError(f"by_arm is {self.by_arm!r}; it must be True or False.")

    @property
    def omissions(self) -> Omissions:
        return None, ()

    def fit(self, rows: Rows, question: Question) -> Result:
        return allowing_for_extremes(rows, partial(self._fit, question))

    def _fit(self, question: Question, rows: Rows) -> Result:
        outcomes = self._outcomes(Space.of(rows), question)
        correction = None if self._apart(rows.layout, question) else Correction.of(outcomes)
        if correction is None:
            return self._result(outcomes)
        if not correction.matters:
            return self._result(outcomes, correction.verdict(by_arm=False))
        try:
            apart = replace(self, by_arm=True)._outcomes(outcomes.space, question)
            return self._result(apart, correction.verdict(by_arm=True))
        except NotIdentifiedError:
            return self._result(replace(outcomes, shifts=correction.shifts), correction.verdict(by_arm=False))

    def _apart(self, layout: Layout, question: Question) -> bool:
        return self.by_arm or question.estimand == "att" or len(layout.variable("treatment").levels) > 2

    def _result(self, outcomes: MeanOutcomes, *checks: Diagnostic) -> Result:
        assert outcomes.weighting is not None
        forms = outcomes.fitted.outcome_forms
        balance = balance_table(outcomes.space, outcomes.weighting, outcomes.pairs[0])
        return WeightingResult(
            title=self.title,
            method=self.name,
            assumptions=(
                *proxy_assumptions(outcomes.space.layout),
                "Every treatment is possible at every value of the confounder and the covariates.",
                self.assumption,
            ),
            tables={"Weights": outcomes.weighting.sizes(), BALANCE_TITLE: balance.head(BALANCE_ROWS)},
            outcome_bridge=None if forms is None else _outcome_bridge(outcomes.space, forms),
            balance=balance,
            histogram=outcomes.weighting.histogram,
            **outcomes.fields(*checks),
        )

    def _outcomes(self, space: Space, question: Question) -> MeanOutcomes:
        outcome, treatment = space.layout.variable("outcome"), space.layout.variable("treatment")
        pairs = self._pairs(space.layout, question)
        wanted, indicators = list(range(len(treatment.levels))), arm_indicators(space)
        if question.estimand == "att":
            wanted, pairs = list(pairs[0]), [(0, 1)]
            fit = SeparateArms(space, wanted, treated=wanted[1]).fit
        elif self._apart(space.layout, question):
            fit = SeparateArms(space, wanted).fit
        else:
            fit = Regimes(space, [Visit(treatment.name, np.arange(2), indicators)], np.arange(2)).fit
        roles = "covariates", "outcome_proxies", "treatment_proxies"
        selections = select(
            space,
            self.omissions,
            lambda names: [Selection.of(space, roles, "treatment", question.n_confounders, names)],
        )
        values, scale = [treatment.levels[arm] for arm in wanted], question.scale or "difference"
        comparison = Estimand(outcome.name, treatment.name, values, question.alpha, scale, question.estimand)
        return MeanOutcomes(space, selections, fit, comparison, pairs, indicators[:, wanted])

    def _pairs(self, layout: Layout, question: Question) -> list[tuple[int, int]]:
        treatment = layout.variable("treatment")
        if not treatment.levels:
            raise DataError(
                f"The method {self.name!r} weights treatment arms, but {treatment.name!r} is read as a dose. Set "
                "treatment_type='categorical' if its values are arms, or use method='g-formula'."
            )
        pairs = arm_pairs(treatment, question.contrast)
        if question.estimand == "att" and len(pairs) > 1:
            raise DataError(f"{treatment.name!r} has several treated arms; choose one with contrast.")
        return pairs


@dataclass(frozen=True)
class InverseWeighting(WeightingMethod):
    """Proximal inverse probability weighting.

    The treatment bridge q = 1 + exp(± t'(1, A, X, Z)), with the sign of the treatment, is fitted so that
    each arm's weights sum to n and the weighted arms agree on (X, W). Then E[Y(a)] = Eₙ 1{A = a} q Y.
    For the effect on the treated, weights exp(t'(1, X, Z)) make the untreated agree with the treated.
    """

    name = "ipw"
    title = "Proximal inverse weighting"
    assumption = "The log of the treatment bridge's odds is linear in the treatment proxies and the covariates."


@dataclass(frozen=True)
class DoublyRobust(WeightingMethod):
    """The proximal doubly robust estimator, E[Y(a)] = Eₙ [1{A = a} q (Y − h) + h(W, a, X)].

    It is consistent if either the treatment bridge q of `InverseWeighting` or the linear outcome bridge
    h = b'(1, A, X, W) is right.

    Attributes:
        omit_from_outcome_bridge, omit_from_treatment_bridge: Covariates or proxies that one bridge leaves out.
    """

    name = "doubly-robust"
    title = "Proximal doubly robust estimate"
    assumption = (
        "Either the outcome bridge is linear in the outcome proxies and the covariates, or the log of the "
        "treatment bridge's odds is linear in the treatment proxies and the covariates."
    )

    omit_from_outcome_bridge: Sequence[str] = ()
    omit_from_treatment_bridge: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for setting in ("omit_from_outcome_bridge", "omit_from_treatment_bridge"):
            object.__setattr__(self, setting, tuple(as_names(getattr(self, setting), setting)))

    @property
    def omissions(self) -> Omissions:
        return self.omit_from_outcome_bridge, self.omit_from_treatment_bridge


@dataclass(frozen=True)
class ArmBridges:
    """h(w, a, x) = slopes[a]' (1, x, a, w), in the outcome's units."""

    slopes: Array

    def __call__(self, block: Block) -> Array:
        return np.vecdot(block.matrix(*BRIDGE_ROLES), self.slopes[block.values("treatment")])


def _outcome_bridge(space: Space, forms: Array) -> FittedBridge:
    outcome = space.layout.variable("outcome")
    slopes = forms @ np.hstack([space.constant, space.forms(*BRIDGE_ROLES)]) * outcome.scale
    slopes[:, 0] += outcome.centre
    return FittedBridge(space.layout, BRIDGE_ROLES, ArmBridges(slopes))
