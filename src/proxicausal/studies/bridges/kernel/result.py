"""From a kernel bridge's answer to a result."""

import math
from dataclasses import replace
from typing import Any

from ....results import Diagnostic, Diagnostics, FittedBridge, Result
from ....results.dose_response import SubgroupCurves
from ....results.estimand import Means
from ....safeguards import Answer
from ..question import proxy_assumptions
from .curves import FittedMeans, KernelCurve, reported
from .fit import KernelBridgeFit

BRIDGE_ROLES = ("treatment", "outcome_proxies", "covariates")
SMOOTH = "A smooth bridge exists, and each treatment value is possible whatever the confounder and covariates."


def kernel_result(answer: Answer[KernelBridgeFit], title: str) -> Result:
    fit = answer.fit
    analysis, layout, populations = fit.analysis, fit.rows.layout, fit.estimand.populations
    own = [answer.keeping(lambda each, i=i: each.means(i)) for i in range(len(populations))]  # type: ignore[misc]
    crude, adjusted = (
        [Answer(FittedMeans(each, fit.allows_bias), answer.corrections) for each in comparator]
        for comparator in fit.comparators
    )

    def means(answers: list[Answer[FittedMeans]]) -> Means:
        return lambda i: reported(answers[i], layout, analysis.compared)

    effects = fit.estimand.effects(means(own), means(crude), means(adjusted), analysis.unanswerable)
    if (doses := analysis.doses) and not doses.supported(analysis.compared).all():
        caveat = "Few rows or none lie near one of these doses."
        effects = [each if each.reason or each.is_level else replace(each, reason=caveat) for each in effects]
    diagnostics = Diagnostics(answer.diagnostics)
    fields: dict[str, Any] = {
        "title": "Doubly robust kernel bridge" if fit.cross_fitted else title,
        "method": fit.method.name,
        "effects": tuple(effects),
        "diagnostics": diagnostics if "overlap" in diagnostics else Diagnostics([*diagnostics, _enough_overlap(fit)]),
        "assumptions": (*proxy_assumptions(layout), SMOOTH),
        "sample": fit.rows.summary,
        "alpha": fit.alpha,
        "seed": fit.question.seed,
        "record": answer.record,
        "details": {
            **fit.estimated.details,
            "n_confounders": fit.rank,
            "strength": fit.estimated.tests.f,
            "dose_resolution": fit.resolution,
            "covariates": fit.covariate_terms,
        },
        "outcome_bridge": FittedBridge(layout, BRIDGE_ROLES, fit.estimated.bridge),
    }
    if doses is None:
        return Result(**fields)
    curves = [KernelCurve(each, layout, doses, fit.linked) for each in own]
    groups = {str(populations[i].group): curves[i] for i in range(1, len(own)) if not analysis.unanswerable(i, ())}
    crude_curve = KernelCurve(crude[0], layout, doses)
    return SubgroupCurves(**fields, doses=doses, dose_response=curves[0], crude_curve=crude_curve, subgroups=groups)


def _enough_overlap(fit: KernelBridgeFit) -> Diagnostic:
    share = fit.extrapolation.share
    verdict = f"About {share:.0%} of the rows have next to nobody like them at one of the treatment values compared."
    return Diagnostic("overlap", share, math.nan, verdict)
