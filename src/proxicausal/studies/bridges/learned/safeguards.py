"""What a learner misses is confounding that no standard error shows."""

from dataclasses import dataclass
from typing import Any

from ....safeguards import Refit, Safeguard
from ..linear.fit import LinearFit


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
