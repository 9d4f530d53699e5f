"""Covariates that act together on a curve, as they do in a logistic or a log-linear model."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ....data import Block, Derived, Role, without_copies
from ....features.curves import MOST_KNOTS
from ....features.splines import AdditiveBlock, fit_splines
from ....numerics.arrays import COLLINEAR_SHARE, Array
from ....safeguards import Refit, Safeguard
from .fit import TARGETS, ControlsFit


@dataclass(frozen=True)
class CurvedIndex(Safeguard[ControlsFit]):
    """Add a spline of the covariates' prediction of the treatment, since a risk is not a sum of their effects.

    What an additive fit leaves of a treatment and of a control is correlated if both bend, and passes for
    confounding. For treatment proxies the prediction is the outcome's.
    """

    name = "curved-index"
    source = "simulations of logistic, probit and log-linear models in several covariates"

    def choose(self, fit: ControlsFit) -> Refit[ControlsFit] | None:
        rows, regressions = fit.rows, fit.regressions
        layout, gram, size = rows.layout, regressions.gram, 1 + rows.layout.stated_width("covariates")
        responses = [regressions.variables[each.response] for each in regressions.tested]
        risks = any(each.two_valued or each.levels for each in responses)
        if size <= 2 or not (risks or (fit.curvature and fit.curvature.products)):
            return None
        positions = regressions.positions
        targets = [at for role, (target, _) in TARGETS.items() if positions[role] for at in positions[target]]
        forms = np.linalg.solve(gram[:size, :size], gram[:size, targets])
        forms[0] -= gram[0, :size] @ forms
        variances = np.vecdot(forms.T, forms.T @ gram[:size, :size])
        if variances.max() <= COLLINEAR_SHARE:
            return None
        forms = (forms / np.sqrt(variances.clip(COLLINEAR_SHARE)))[:, variances > COLLINEAR_SHARE]
        splines = fit_splines(rows, partial(_indices, forms), MOST_KNOTS)
        labels = [f"bend {j + 1} of the covariates' index" for j in range(splines.size - splines.width)]
        if not labels:
            return None
        part = Derived("index", labels, layout.inputs("covariates"), layout, partial(_bends, forms, splines))
        larger = without_copies(rows.adding(covariates=part), {"covariates": Role.covariates(None)})
        trigger = "several covariates act on a risk" if risks else "the covariates do not act additively"
        return Refit(fit.on(replace(larger, summary=rows.summary)), trigger)


def _indices(forms: Array, block: Block) -> Array:
    return block.matrix("covariates")[:, : len(forms)] @ forms


def _bends(forms: Array, splines: AdditiveBlock, block: Block) -> Array:
    return splines.bends(_indices(forms, block))
