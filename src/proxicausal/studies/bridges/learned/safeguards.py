"""What a learner misses is confounding that no standard error shows."""

import math
from dataclasses import dataclass, replace
from typing import Any

from ....results import Diagnostic
from ....results.wording import number
from ....safeguards import Answer, Finding, Refit, Safeguard, Union
from ....safeguards.ladder import Moved
from ..linear.fit import LinearFit
from ..linear.shared_misfit import main_move
from .scores import SURFACE


@dataclass(frozen=True)
class SecondLearner(Safeguard[Any]):
    """Add the own learner's scores to those of the user's regressor, so that either may be the one that is right."""

    name = "second-learner"
    source = "Wolpert (1992); van der Laan, Polley and Hubbard (2007)"

    def choose(self, fit: Any) -> Refit[Any] | None:
        if fit.method.learner is None or not fit.rows.layout.width("covariates"):
            return None
        rows = fit.method.scorer(fit.rows.as_stated(), fit.question).by_own_learner(fit.rows)
        return Refit(LinearFit.stated(fit.method, rows, fit.question, True), "the regressor may have missed something")


@dataclass(frozen=True)
class LearnerBias(Safeguard[LinearFit]):
    """The sets also hold the answer moved on as far again as the learner's last stage moved it.

    That is the whole bias if each further stage would take away half of what is left.
    """

    name = "learner-bias"
    source = "Richardson (1911); simulations of surfaces that products of a few terms miss"

    def check(self, answer: Answer[LinearFit]) -> Finding | None:
        fit, line = answer.fit, answer.fit.line or answer.fit
        layout = line.rows.layout
        parts = tuple(part for part in layout.roles["covariates"] if part.name != SURFACE)
        if len(parts) == len(layout.roles["covariates"]):
            return None
        rows = replace(line.rows, layout=replace(layout, roles={**layout.roles, "covariates": parts}))
        rougher = line.with_design(
            replace(line.design.of(rows, True, fit.estimand.populations), pooled=line.design.pooled)
        )
        shift = line.averages.targets.T @ line.model.fitted - rougher.averages.targets.T @ rougher.model.fitted
        moved, move = Moved(fit, shift), main_move(fit, shift)
        size = abs(move) / float(fit.averages.main_difference(fit.estimates).std_errors[0])
        trigger = f"the learner's last stage moves the effect by {number(move)}"
        verdict = f"{trigger.capitalize()}, or {size:.1f} standard errors."
        diagnostic = Diagnostic("learner", size, math.nan, verdict, size > 1)
        return Finding(diagnostic, Union(lambda: [moved]), trigger, "The interval allows for as much again.")
