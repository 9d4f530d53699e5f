"""A function of the covariates that the model misses is confounding that no standard error shows."""

from dataclasses import dataclass

import numpy as np

from ....data import Derived
from ....features.misfit import SLIGHT_MOVE
from ....results import Diagnostic
from ....results.wording import number
from ....safeguards import Answer, Finding, Safeguard, Union
from ....safeguards.ladder import Moved
from .fit import LinearFit

# A grid is coarse, so it shows only part of a bias: in simulations of sharp edges, this share.
SHOWN = 0.2


@dataclass(frozen=True)
class SharedMisfit(Safeguard[LinearFit]):
    """Where rows with like covariates still have like residuals, the sets also hold the answer less that bias."""

    name = "shared-misfit"
    source = "Robins et al. (2008); Liu, Mukherjee and Robins (2020)"

    def check(self, answer: Answer[LinearFit]) -> Finding | None:
        fit = answer.fit
        parts = [part.values for part in fit.rows.layout.roles["covariates"] if isinstance(part, Derived)]
        misfit = next(filter(None, (getattr(each, "misfit", None) for each in parts)), None)
        if misfit is None or misfit.size < SLIGHT_MOVE:
            return None
        shift = np.zeros((len(fit.estimand.populations), len(fit.averages.main_row())))
        shift[:, 1 : 1 + len(misfit.bias)] = -misfit.bias / SHOWN
        # The bias is one of the differences, so the mean outcome at the observed treatments stays.
        shift[:, 0] = -shift[:, 1:] @ (fit.factors.gram[0] @ fit.factors.forms("treatment"))
        moved = Moved(fit, shift.ravel())
        before, after = (fit.averages.main_difference(each.estimates) for each in (fit, moved))
        bias = float(before.values[0] - after.values[0])
        trigger = f"rows with like covariates have like residuals, which may mean a bias of {number(bias)}"
        diagnostic = Diagnostic("misfit", misfit.statistic, np.nan, f"{trigger.capitalize()}.", misfit.size > 1)
        return Finding(diagnostic, Union(lambda: [moved]), trigger, "The interval allows for it.")
