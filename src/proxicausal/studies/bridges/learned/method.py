"""The learned bridge."""

from dataclasses import dataclass, replace
from typing import Any

from ....data import Rows
from ....errors import DataError
from ....results import Result
from ....results.conditional import ConditionalEffects
from ....results.wording import plural
from ....safeguards import Answer
from ....safeguards.hidden_factors import HiddenFactors
from ....safeguards.ladder import Ladder
from ....safeguards.overidentification import Overidentification
from ....safeguards.overlap import Overlap
from ....safeguards.small_samples import INTERVALS
from ..linear.curved_dose import CurvedDose
from ..linear.fit import LinearFit
from ..linear.methods import LinearMethod
from ..linear.shared_misfit import SharedMisfit
from ..linear.sparse_levels import SparseLevels
from ..question import Question
from .conditional import conditional_effects
from .safeguards import SecondLearner
from .scores import Scorer

# The screen pairs all covariates.
MAX_COVARIATES = 500
# On fewer rows, a fold is too small to hold out.
FEWEST_ROWS = 100


@dataclass(frozen=True)
class Learned(LinearMethod):
    """A cross-fitted, doubly robust bridge, for covariates that act in any way.

    A learner predicts the treatment, the outcome and the proxies from X, out of fold. The bridge in arm a is
    hₐ = bₐ'W + γₐ's(X), where s holds those predictions and the inverse propensities 1/π. The effect is the mean
    of φ₁ − φ₀, with φₐ = hₐ + 1{A = a} (Y − hₐ) / πₐ, whose mean given X is also the conditional effect.

    Attributes:
        learner: A scikit-learn regressor, in place of the library's own. It is copied, never fitted itself.
    """

    name = "learned"
    title = "Learned bridge"
    interacts = True
    honours = ("estimand", "by", "effect_modifiers", "contrast", "scale", "n_confounders")
    safeguards = (
        *(SecondLearner(), SparseLevels(), *INTERVALS, HiddenFactors(), Overidentification()),
        *(CurvedDose(), Ladder(), SharedMisfit(), Overlap()),
    )

    learner: Any = None

    def __post_init__(self) -> None:
        if self.learner is None:
            return
        is_estimator = all(hasattr(self.learner, each) for each in ("fit", "predict", "get_params"))
        if not is_estimator or isinstance(self.learner, type) or hasattr(self.learner, "predict_proba"):
            raise DataError(
                f"learner is {self.learner!r}; give a scikit-learn regressor, such as RandomForestRegressor(). "
                "It predicts the treatment too, so it cannot be a classifier."
            )

    def scorer(self, rows: Rows, question: Question) -> Scorer:
        return Scorer(rows, question.estimand_in(rows.layout).pairs[0] if question.estimand == "att" else None)

    def answer(self, rows: Rows, question: Question) -> Answer[LinearFit]:
        layout = rows.layout
        if question.effect_modifiers and (question.estimand != "ate" or question.scale not in (None, "difference")):
            raise DataError("Conditional effects are differences among everyone. Leave out estimand and scale.")
        if layout.width("covariates") > MAX_COVARIATES:
            raise DataError(
                f"covariates make {layout.width('covariates'):,} columns, and the limit is {MAX_COVARIATES}."
            )
        if rows.n < FEWEST_ROWS:
            raise DataError(f"{rows.n:.0f} complete rows are too few to learn from; it needs {FEWEST_ROWS}.")
        if not layout.width("covariates"):
            return super().answer(rows, question)
        groups = tuple(part for part in layout.roles["covariates"] if part.name in question.by)
        bare, scorer = replace(layout, roles={**layout.roles, "covariates": groups}), self.scorer(rows, question)
        rows = replace(rows, layout=bare)
        scored = scorer.by_own_learner(rows) if self.learner is None else scorer.by_regressor(rows, self.learner)
        return super().answer(scored, question)

    def model_assumption(self, fit: LinearFit) -> str:
        return (
            f"The confounder has {plural(fit.rank, 'part')}, a bridge with {fit.form} follows its effect on the "
            "outcome, and the learner follows how the covariates act on the treatment or on the outcome."
        )

    def result(self, rows: Rows, answer: Answer[LinearFit]) -> Result:
        # The scores of a row depend on its fold, so the bridge has no value at a new one.
        result = replace(super().result(rows, answer), outcome_bridge=None)
        if not answer.fit.question.effect_modifiers:
            return result
        return ConditionalEffects.of(result, conditional_effects(rows, answer.fit, result.effects[0].inference))
