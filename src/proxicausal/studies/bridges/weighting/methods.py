"""The two weighting methods (Cui, Pu, Shi, Miao and Tchetgen Tchetgen 2024)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ....data import Block, Rows, as_names
from ....data.cohort import Cohort
from ....errors import DataError
from ....numerics.arrays import Array
from ....results import FittedBridge, Result
from ....results.estimand import Estimand, arm_pairs
from ....safeguards import Answer, Safeguards
from ....safeguards.curved_covariates import CurvedCovariates
from ..parametric.fit import stated_rank
from ..question import BridgeMethod, Question, proxy_assumptions
from .fit import RegimeFit
from .regimes import Regimes
from .result import WeightingResult
from .rules import NearestWeights, offered


@dataclass(frozen=True)
class WeightingMethod(BridgeMethod):
    """What both weighting methods take.

    Attributes:
        by_arm: Give each arm bridges of its own, with their own slopes. That is always done for the
            effect on the treated, for more than two arms, and for hidden dropout.
    """

    honours = ("estimand", "contrast", "scale", "n_confounders", "dropout")
    safeguards = offered(CurvedCovariates())
    augmented: ClassVar[bool]
    title: ClassVar[str]

    by_arm: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.by_arm, bool):
            raise DataError(f"by_arm is {self.by_arm!r}; it must be True or False.")

    @property
    def omissions(self) -> tuple[Sequence[str], Sequence[str]]:
        return (), ()

    def answer(
        self, regimes: Regimes, question: Question, guards: Safeguards, kind: type[RegimeFit] = RegimeFit
    ) -> Answer[RegimeFit]:
        rank = stated_rank(regimes, question.n_confounders)
        stated = kind(self, regimes.rows, question, regimes, rank, augmented=self.augmented)
        return guards.apply(stated.variant(nearest=NearestWeights.name in guards))

    def fit(self, rows: Rows, question: Question) -> Result:
        answer = self.answer(self._arms(rows.everyone(), question), question, self.guards(question.safeguards))
        fit = answer.fit
        return WeightingResult.of(
            answer,
            rows,
            title=self.title,
            assumptions=(
                *proxy_assumptions(rows.layout),
                "Every treatment is possible at every value of the confounder and the covariates.",
                f"{fit.assumption}.",
            ),
            outcome_bridge=_outcome_bridge(fit) if self.augmented and question.estimand == "ate" else None,
        )

    def _arms(self, rows: Rows, question: Question) -> Regimes:
        outcome, treatment = rows.layout.variable("outcome"), rows.layout.variable("treatment")
        if not treatment.levels:
            raise DataError(
                f"The method {self.name!r} weights treatment arms, but {treatment.name!r} is read as a dose. Set "
                "treatment_type='categorical' if its values are arms, or use method='g-formula'."
            )
        pairs, wanted = arm_pairs(treatment, question.contrast), list(range(len(treatment.levels)))
        if question.estimand == "att":
            if len(pairs) > 1:
                raise DataError(f"{treatment.name!r} has several treated arms; choose one with contrast.")
            wanted, pairs = list(pairs[0]), [(0, 1)]
        values, scale = [treatment.levels[arm] for arm in wanted], question.scale or "difference"
        estimand = Estimand(outcome.name, treatment.name, values, question.alpha, scale, question.estimand, pairs)
        if (bridged := isinstance(rows, Cohort)) and question.estimand == "att":
            raise DataError("For the effect on the treated with dropout='hidden', use method='g-formula'.")
        apart = self.by_arm or question.estimand == "att" or len(treatment.levels) > 2 or bridged
        regimes = Regimes(rows, estimand, np.array(wanted), self.omissions, apart)
        slopes = rows.layout.width("covariates") + stated_rank(regimes, question.n_confounders)
        if apart:
            sizes = [treatment.counts[arm] if i in regimes.separable else np.inf for i, arm in enumerate(wanted)]
            regimes.require(np.array(sizes), slopes)
        return regimes


@dataclass(frozen=True)
class InverseWeighting(WeightingMethod):
    """Proximal inverse probability weighting.

    The treatment bridge q = 1 + exp(± t'(1, A, X, Z)), with the sign of the treatment, is fitted so that
    each arm's weights sum to n and the weighted arms agree on (X, W). Then E[Y(a)] = Eₙ 1{A = a} q Y.
    For the effect on the treated, weights exp(t'(1, X, Z)) make the untreated agree with the treated.
    """

    name = "ipw"
    augmented = False
    title = "Proximal inverse weighting"


@dataclass(frozen=True)
class DoublyRobust(WeightingMethod):
    """The proximal doubly robust estimator, E[Y(a)] = Eₙ [1{A = a} q (Y − h) + h(W, a, X)].

    It is consistent if either the treatment bridge q of `InverseWeighting` or the linear outcome bridge
    h = b'(1, A, X, W) is right.

    Attributes:
        omit_from_outcome_bridge, omit_from_treatment_bridge: Covariates or proxies that one bridge leaves out.
    """

    name = "doubly-robust"
    augmented = True
    title = "Proximal doubly robust estimate"

    omit_from_outcome_bridge: Sequence[str] = ()
    omit_from_treatment_bridge: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for setting in ("omit_from_outcome_bridge", "omit_from_treatment_bridge"):
            object.__setattr__(self, setting, tuple(as_names(getattr(self, setting), setting)))

    @property
    def omissions(self) -> tuple[Sequence[str], Sequence[str]]:
        return self.omit_from_outcome_bridge, self.omit_from_treatment_bridge


@dataclass(frozen=True)
class ArmBridges:
    """h(w, a, x) = slopes[a]' (1, the `roles`), in the outcome's units."""

    roles: Sequence[str]
    slopes: Array

    def __call__(self, block: Block) -> Array:
        return np.vecdot(block.matrix(*self.roles), self.slopes[block.values("treatment")])


def _outcome_bridge(fit: RegimeFit) -> FittedBridge:
    space, outcome = fit.space, fit.rows.layout.variable("outcome")
    roles = [role for role in space.positions if "treatment_proxies" not in role and role != "outcome"]
    slopes = fit.outcome_bridges.arm_forms @ np.hstack([space.constant, space.forms(*roles)]) * outcome.scale
    slopes[:, 0] += outcome.centre
    return FittedBridge(space.layout, roles, ArmBridges(roles, slopes))
