"""An effect that varies with a confounder of which the fixed effects hold a part."""

from dataclasses import dataclass, replace

import numpy as np

from ....equations.iv import iv_inference
from ....inference.rank import chi_square
from ....results import Diagnostic
from ....results.wording import p_equals, with_interval
from ....safeguards import Answer, Finding, Refit, Safeguard, Union
from ....safeguards.rules import UNFITTABLE
from .fit import LinearFit

# Whole proxies cost precision where their shifts are large, so the effect must be seen to vary.
VARYING_LEVEL = 0.05


@dataclass(frozen=True)
class LastingConfounder(Safeguard[LinearFit]):
    """Where the effect varies with the confounder, it varies with the confounder's mean in a level too.

    Proxies that are net of the fixed effects have lost that mean, so the treatment multiplies the whole
    outcome proxies. That is right if their own shifts are unrelated to the treatment. Where shifts and
    treatment go together, the net proxies come nearer. The data cannot tell which, so the sets hold both.
    """

    name = "lasting-confounder"
    source = "simulations of short panels"

    def choose(self, fit: LinearFit) -> Refit[LinearFit] | None:
        if fit.design.net is None or (p_value := _varies(fit)) >= VARYING_LEVEL:
            return None
        return Refit(fit.with_whole_proxies(True), f"the effect varies with the confounder, {p_equals(p_value)}")

    def check(self, answer: Answer[LinearFit]) -> Finding | None:
        if not answer.fit.design.features.whole:
            return None
        other = answer.fit.with_whole_proxies(False)
        found = other.main(answer.of_other(other))
        verdict = (
            "The effect varies with the confounder, whose mean in an absorbed level is read from the outcome proxies. "
            f"If their shifts between levels are their own, the estimate is {with_interval(found)}."
        )
        trigger = "the proxies' shifts between levels may be their own"
        diagnostic = Diagnostic.untested("lasting_confounder", verdict)
        return Finding(diagnostic, Union(lambda: [other]), trigger, "The interval holds that one too.")


def _varies(fit: LinearFit) -> float:
    """The p-value of the bridge's products of the treatment with the outcome proxies."""
    design = fit.design
    products = np.hstack(list(design.features.lifts[1 : design.features.copies] @ fit.forms[0]))
    try:
        model = replace(fit.model, judges_strength=False)
    except UNFITTABLE:  # a later safeguard may still find a model that can be fitted
        return 1.0
    slopes = iv_inference(fit.rows, design.columns, [model], products)[0].estimates
    return chi_square(slopes.values, slopes.covariance * slopes.inflation, fit.rows.units).p_value
