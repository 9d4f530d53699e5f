"""A dose that acts on a curve."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ....data import Block, Derived, Rows, Variable
from ....features.curvature import Curvature, Residuals
from ....features.splines import AdditiveBlock, Heap, splines_and_heaps
from ....numerics.arrays import Array, forms_beyond, residual_forms
from ....results.wording import p_equals
from ....safeguards import Refit, Safeguard
from ....safeguards.ladder import LEAST_STRENGTH
from ....safeguards.rules import UNFITTABLE
from .fit import LinearFit

# The curve itself is the estimand, so it gets twice the knots of a covariate: 9 at 2,000 rows, and 15 from 60,000.
FINENESS, MOST_KNOTS = 2, 15
# The lowest or highest dose gets a step of its own when this many rows have it, as the unexposed do.
STEP_ROWS = 30


@dataclass(frozen=True)
class CurvedDose(Safeguard[LinearFit]):
    """Add a natural spline of the dose where the bridge's residual shows a curve in it.

    The bends are uncorrelated with the dose, so the effect per unit is the slope of the line that best fits the curve.
    """

    name = "curved-dose"
    source = "Ramsey (1969)"

    def choose(self, fit: LinearFit) -> Refit[LinearFit] | None:
        rows, dose = fit.rows, fit.rows.layout.variable("treatment")
        if dose.levels or dose.two_valued:
            return None
        # A confounder that acts on a curve also bends the residual of a line.
        tested = _largest(fit)
        design = tested.design
        found = Curvature.of(
            tested.rows, design.columns, {design.features.size: dose}, Residuals.of(tested.model.residual[:, None])
        )
        if found is None or not found.curved:
            return None
        bends = DoseBends.of(rows)
        labels = [f"bend {j + 1} of {dose.name}" for j in range(bends.forms.shape[1])]
        part = Derived("curve", labels, [dose.name], rows.layout, partial(_of_block, bends))
        return Refit(fit.on(rows.adding(treatment=part), bends), f"a curve in {dose.name}, {p_equals(found.p_value)}")


@dataclass(frozen=True, eq=False)
class DoseBends:
    """Orthonormal combinations, beyond (1, dose), of a natural spline and a step at each of the `heaps`.

    Attributes:
        tilts: The covariance of their slopes on the dose, which are zero in this sample alone.
    """

    dose: Variable
    splines: AdditiveBlock
    heaps: list[Heap]
    forms: Array
    tilts: Array

    @classmethod
    def of(cls, rows: Rows) -> "DoseBends":
        variable = rows.layout.variable("treatment")
        splines, heaps = splines_and_heaps(rows, lambda block: block["treatment"], MOST_KNOTS, FINENESS, [variable])
        heaps = [heap for heap in heaps if heap.share * rows.effective_n >= STEP_ROWS]
        every = cls(variable, splines, heaps, np.eye(1 + splines.size + len(heaps)), np.empty(0))
        gram = rows.gram(partial(_of_block, every))
        bends = replace(every, forms=forms_beyond(gram, every.forms[:, 2:], every.forms[:, :2]))
        dose = residual_forms(gram, every.forms[:, 1:2], every.forms[:, :1])
        dose /= dose.T @ gram @ dose

        def influence(block: Block) -> Array:
            terms = _of_block(every, block)
            return np.asarray(terms @ dose * (terms @ bends.forms))

        return replace(bends, tilts=rows.score_covariance(influence, bends.forms.shape[1]))

    def __call__(self, doses: Array) -> Array:
        scores = (doses[:, None] - self.dose.centre) / self.dose.scale
        steps = (heap.step(doses) for heap in self.heaps)
        return np.column_stack([np.ones(len(doses)), self.splines(scores), *steps]) @ self.forms


def _of_block(bends: DoseBends, block: Block) -> Array:
    return bends(block.values("treatment"))


def _largest(fit: LinearFit) -> LinearFit:
    try:
        return [fit, *(rung for rung in fit.rungs() if rung.compared.strength >= LEAST_STRENGTH)][-1]
    except UNFITTABLE:
        return fit
