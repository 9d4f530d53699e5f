"""How a linear bridge's main effect moves when a proxy's exclusion fails.

If a treatment proxy Zⱼ adds γ Zⱼ to the outcome, the bridge should be fitted to Y − γ Zⱼ. If
the treatment adds δ A to an outcome proxy Wⱼ, the bridge should be averaged with Wⱼ + δ (a − A)
in its place. Either way the effect is linear in the violation, and its slope is estimated
jointly with the effect.
"""

from dataclasses import dataclass, replace

import numpy as np

from ....data import Variable
from ....equations.iv import LinearIV
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....numerics.arrays import Array
from ....safeguards import Answer
from .fit import LinearFit

# Halving the range this often places a tipping point to one part in a million.
BISECTIONS = 20


@dataclass(frozen=True)
class Violation:
    """One forbidden effect, of `cause` on `target`, in the user's units.

    Attributes:
        effect_and_slope: The main effect, and its change for each unit of the violation.
        observed: The association of the two that the data show, given the covariates and the treatment.
        standard: The violation that moves `target` by one standard deviation, for one standard
            deviation of `cause` or, if it is a category, from one level to the other.
    """

    cause: str
    target: str
    effect_and_slope: Estimates
    observed: float
    standard: float

    def at(self, sizes: Array, alpha: float) -> list[Inference]:
        return self.effect_and_slope.linear(np.column_stack([np.ones(len(sizes)), sizes])).infer(alpha)

    @property
    def cancelling(self) -> float:
        """The violation at which the estimate is zero."""
        effect, slope = self.effect_and_slope.values.tolist()
        return -effect / slope if slope else np.inf

    def overturning(self, alpha: float) -> float:
        """The violation, on the way to `cancelling`, at which the confidence set first holds zero."""
        inside, outside = self.cancelling, 0.0
        if 0 in self.at(np.zeros(1), alpha)[0].confidence_set:
            return 0.0
        for _ in range(BISECTIONS * np.isfinite(inside)):
            middle = (inside + outside) / 2
            holds = 0 in self.at(np.array([middle]), alpha)[0].confidence_set
            inside, outside = (middle, outside) if holds else (inside, middle)
        return inside


def violations(answer: Answer[LinearFit]) -> list[Violation]:
    """One violation for each encoded column of each kind of proxy, from one more pass."""
    fit = answer.fit
    averages, layout = fit.averages, fit.rows.layout
    design, (outcome, treatment) = averages.design, (layout.variable(role) for role in ("outcome", "treatment"))
    z, w = design.plain("treatment_proxies"), design.plain("outcome_proxies")
    fits = [fit.model, *(design.bridge(*fit.forms, outcome=column) for column in z.T)]
    joint = averages.iv_inference(fit.rows, fits, [fit.estimates.inflation] * len(fits), _moved_by_treatment(fit, w))[
        0
    ].joint

    # Each fit's estimates are its averages, and then the slopes for the outcome proxies.
    each = np.eye(len(joint.values)).reshape(len(fits), -1, len(joint.values))
    row = averages.main_row() * outcome.scale
    effects = row @ each[:, : len(row)]
    main = averages.main_difference(answer.estimates(lambda each: each.estimates))

    def violation(cause: str, target: str, slope: Array, observed: float, standard: float) -> Violation:
        pair = joint.linear(np.array([effects[0], slope / standard]))
        rivals = tuple(rival.linear(np.array([[1.0], [0.0]]), np.array([0, pair.values[1]])) for rival in main.rivals)
        pair = replace(pair, rivals=rivals, informative=main.informative)
        return Violation(cause, target, pair, observed * standard, standard)

    on_outcome, on_proxies = _associations(fit, z, w)
    z_labels, w_labels = layout.labels("treatment_proxies"), layout.labels("outcome_proxies")
    z_scales, w_scales = (_scales(fit, role) for role in ("treatment_proxies", "outcome_proxies"))
    slopes = each[0, -w.shape[1] :] * outcome.scale
    return [
        violation(label, outcome.name, -effects[1 + j], on_outcome[j], outcome.scale / z_scales[j])
        for j, label in enumerate(z_labels)
    ] + [
        violation(treatment.name, label, slopes[j], on_proxies[j], w_scales[j] / treatment.scale)
        for j, label in enumerate(w_labels)
    ]


def _scales(fit: LinearFit, role: str) -> list[float]:
    parts = fit.rows.layout.parts[role]
    return [part.scale for part, kept in parts for _ in kept if isinstance(part, Variable)]


def _compared_column(fit: LinearFit) -> Array:
    """The combination of (1, T) that carries the violation: the compared arm's indicator, or the dose."""
    ends = fit.averages.main_ends()
    if not fit.rows.layout.variable("treatment").levels:
        return np.array([0.0, 1.0])
    return np.asarray(np.r_[0, ends[1, 1:]] if ends[1, 1:].any() else np.r_[1, -np.ones(ends.shape[1] - 1)])


def _moved_by_treatment(fit: LinearFit, proxies: Array) -> Array:
    """Targets for Σ ± (a − Ā) ∂h(a)/∂Wⱼ over the two ends a of the main contrast."""
    design, ends, column = fit.averages.design, fit.averages.main_ends(), _compared_column(fit)
    lifts = design.features.lifts
    mean = 1.0 if fit.estimand.kind == "att" else column @ lifts[:, :, 0] @ design.gram[0]
    return np.asarray(np.einsum("e,es,sfm,mj->fj", np.array([-1, 1]) * (ends @ column - mean), ends, lifts, proxies))


def _associations(fit: LinearFit, z: Array, w: Array) -> tuple[list[float], list[float]]:
    """In standard units: of each Z with Y given (A, X), and of A with each W given X."""
    design = fit.averages.design
    lifts = design.features.lifts
    given = np.hstack([lifts[:, :, 0].T, lifts[0] @ design.plain("covariates")])
    outcome, ends = lifts[0] @ design.plain("outcome")[:, 0], fit.averages.main_ends()
    step = (ends[1] - ends[0]) / ((ends[1] - ends[0]) @ _compared_column(fit))
    with_z = [LinearIV.least_squares(design.gram, outcome, np.column_stack([given, lifts[0] @ c])) for c in z.T]
    with_w = [LinearIV.least_squares(design.gram, lifts[0] @ column, given) for column in w.T]
    return [each.coefficients[-1] for each in with_z], [step @ each.coefficients[: len(step)] for each in with_w]
