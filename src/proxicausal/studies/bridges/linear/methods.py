"""The two linear methods."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

from ....data import Rows
from ....errors import DataError
from ....results import Diagnostic, Effect, FittedBridge, Result
from ....results.wording import plural
from ....safeguards import Answer
from ....safeguards.absorbed_clusters import AbsorbedClusters, fixed_effects_assumed
from ....safeguards.confounding import confounding
from ....safeguards.curved_covariates import CurvedCovariates
from ....safeguards.hidden_factors import HiddenFactors
from ....safeguards.ladder import Ladder
from ....safeguards.overidentification import Overidentification
from ....safeguards.overlap import Overlap
from ....safeguards.small_samples import INTERVALS
from ..question import BridgeMethod, Question, proxy_assumptions, usual_fields
from .curved_dose import CurvedDose
from .design import BRIDGE_ROLES, LinearBridge
from .fit import LinearFit
from .lasting_confounder import LastingConfounder
from .shared_misfit import SharedMisfit
from .sparse_levels import SparseLevels

FOR_FIXED_EFFECTS = (AbsorbedClusters(), LastingConfounder())


@dataclass(frozen=True)
class LinearMethod(BridgeMethod):
    title: ClassVar[str]
    interacts: ClassVar[bool]

    def answer(self, rows: Rows, question: Question) -> Answer[LinearFit]:
        return self.guards(question.safeguards).apply(LinearFit.stated(self, rows, question, self.interacts))

    def model_assumption(self, fit: LinearFit) -> str:
        raise NotImplementedError

    def fit(self, rows: Rows, question: Question) -> Result:
        return self.result(rows, self.answer(rows, question))

    def result(self, rows: Rows, answer: Answer[LinearFit]) -> Result:
        fit = answer.fit
        averages, layout = fit.averages, fit.rows.layout
        own = answer.estimates(lambda each: each.estimates)
        crude, adjusted = (fit.first or fit).batch.comparators(guarded=bool(answer.record.safeguards))
        effects = fit.estimand.effects(averages.means(own), crude, adjusted, averages.unanswerable)
        return Result(
            title=self.title,
            assumptions=(*proxy_assumptions(rows.layout), self.model_assumption(fit), *fixed_effects_assumed(rows)),
            sample=fit.rows.summary.noting(*averages.notes()),
            **usual_fields(answer, effects, moved_by_proxies(fit, effects[0])),
            subgroup_correlation=averages.subgroup_correlation(own),
            dose_response=averages.curve(own),
            outcome_bridge=FittedBridge(layout, (*BRIDGE_ROLES, "treatment"), LinearBridge.of(fit.design, fit.model)),
        )


def moved_by_proxies(fit: LinearFit, main: Effect) -> Diagnostic:
    averages = fit.averages
    change = averages.main_difference(fit.change).infer(fit.alpha)[0]
    unaided = fit.estimand.compare(averages.means(fit.batch.inference(fit.batch.unaided).estimates)(0))
    same = math.isclose(unaided.estimate, (main.crude or unaided).estimate)
    tools = "proxies" if same else "proxies, beside the curves,"
    return confounding(change, replace(main, crude=unaided), fit.alpha, tools)


@dataclass(frozen=True)
class GFormula(LinearMethod):
    """The proximal g-formula, with a linear bridge that interacts with the treatment.

    The bridge h = b' (1, W, X) ⊗ (1, A) is fitted by two-stage least squares with instruments
    (1, Z, X) ⊗ (1, A), and E[Y(a)] is its mean over the rows with A set to a (Tchetgen Tchetgen
    et al. 2024). With fewer treatment proxies than outcome proxies, as many canonical directions of W enter.
    """

    name = "g-formula"
    title = "Proximal g-formula"
    interacts = True
    honours = ("estimand", "by", "contrast", "scale", "n_confounders", "dropout", "absorb")
    safeguards = (
        AbsorbedClusters(),
        SparseLevels(),
        LastingConfounder(),
        CurvedCovariates(),
        *INTERVALS,
        HiddenFactors(),
        Overidentification(),
        CurvedDose(),
        Ladder(),
        SharedMisfit(),
        Overlap(),
    )

    def model_assumption(self, fit: LinearFit) -> str:
        arms = fit.rows.layout.variable("treatment").levels
        return (
            f"The confounder has {plural(fit.rank, 'part')}, and a bridge with {fit.form} "
            f"{'in each arm' if arms else 'at each dose'} follows its effect on the outcome."
        )


@dataclass(frozen=True)
class TwoStageLeastSquares(LinearMethod):
    """Proximal two-stage least squares, with every proxy and a constant effect.

    Y is regressed on (1, A, W, X) with instruments (1, A, Z, X), and the effect is the coefficient
    of A. The standard error is HC0, or clustered.
    """

    name = "2sls"
    title = "Proximal two-stage least squares"
    interacts = False
    honours = ("contrast", "scale", "dropout", "absorb")
    safeguards = (AbsorbedClusters(), *INTERVALS, Overidentification(), Overlap())

    def answer(self, rows: Rows, question: Question) -> Answer[LinearFit]:
        k, m = rows.layout.width("treatment_proxies"), rows.layout.width("outcome_proxies")
        if k < m:
            raise DataError(
                f"2sls needs a treatment proxy for each outcome proxy, but has {k} for {m}. Drop an outcome "
                "proxy, or use method='g-formula', which combines them."
            )
        return super().answer(rows, question)

    def model_assumption(self, fit: LinearFit) -> str:
        return (
            "The effect is the same for everyone, and the outcome and the outcome proxies are linear "
            "in the confounder and the covariates."
        )
