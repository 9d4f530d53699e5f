"""A dose that acts on a curve."""

from dataclasses import dataclass
from functools import partial

from ....data import Derived
from ....features.curves import Curvature, bends_of
from ....features.splines import fit_splines
from ....results.wording import p_equals
from ....safeguards import Refit, Safeguard
from .fit import LinearFit

# Each bend multiplies every term of the bridge, so they are few; the kernel methods take finer curves.
DOSE_KNOTS = 5


@dataclass(frozen=True)
class CurvedDose(Safeguard[LinearFit]):
    """Give the dose a natural spline where the bridge's residual shows a curve in it.

    The bends are uncorrelated with the dose, so the effect per unit is the slope of the line that best fits the curve.
    """

    name = "curved-dose"
    source = "Ramsey (1969)"

    def choose(self, fit: LinearFit) -> Refit[LinearFit] | None:
        rows, features = fit.rows, fit.design.features
        dose = rows.layout.variable("treatment")
        if dose.levels or dose.two_valued:
            return None
        found = Curvature.of(rows, features, {features.size: dose}, fit.model.residual[:, None])
        if found is None or not found.curved:
            return None
        splines = fit_splines(rows, lambda block: block["treatment"], DOSE_KNOTS)
        labels = [f"bend {j} of {dose.name}" for j in range(1, splines.size)]
        bends = Derived("curve", labels, [dose.name], rows.layout, partial(bends_of, [dose], splines))
        return Refit(
            fit.on(rows.adding(treatment=bends), splines), f"a curve in {dose.name}, {p_equals(found.p_value)}"
        )
