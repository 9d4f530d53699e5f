"""The restored table as stated, and the two ways in which the data can refute its error matrix."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....data import level_text
from ....numerics.tables import ZERO_CORRELATION
from ....results import Diagnostic
from ....results.wording import p_equals, plural
from ....safeguards import Answer, Finding, Refuse, Safeguard
from ....safeguards.overidentification import MISFIT_LEVEL
from ....safeguards.overlap import Overlap
from ....safeguards.small_samples import INTERVALS
from ..discrete.means import TableFit
from ..discrete.restrictions import cell_test
from .error_matrix import ErrorMatrix
from .restored import Restored


@dataclass(frozen=True)
class SpareLevels(Safeguard["RestorationFit"]):
    """Refuse an error matrix of whose columns the proxy's frequencies in each arm are no mixture."""

    name = "error-matrix-fit"
    source = "Pearson's test of the levels that the proxy has to spare"

    def check(self, answer: Answer["RestorationFit"]) -> Finding:
        strata, matrix = answer.fit.strata, answer.fit.matrix.values
        (size, arms, _, w), levels = strata.shape, matrix.shape[1]
        forms = np.zeros((size * arms, w, 2, w - levels))
        forms[:, :, 0] = np.linalg.svd(matrix)[0][:, levels:] * math.sqrt(answer.fit.rows.effective_n)
        test = cell_test(strata, forms)
        if test is None:
            return Finding(Diagnostic.untested("error_matrix", "Not testable: the proxy has no level to spare."))
        concern = test.p_value < answer.fit.alpha
        verdict = f"The proxy's frequencies {'do not ' if concern else ''}fit the matrix ({p_equals(test.p_value)})"
        verdict += f", least of all in {strata.name(test.worst)}." if concern else "."
        return _refusing(answer.fit, Diagnostic("error_matrix", test.statistic, test.p_value, verdict, concern))


@dataclass(frozen=True)
class NegativeCells(Safeguard["RestorationFit"]):
    """Refuse an error matrix that restores a probability further below zero than chance can explain."""

    name = "negative-cells"
    source = "a one-sided test of each restored cell, with Bonferroni's correction"

    def check(self, answer: Answer["RestorationFit"]) -> Finding:
        restored, strata = answer.fit.model, answer.fit.strata
        table, outcome = strata.table, strata.layout.variable("outcome")
        # With two outcomes, each cell splits in two: these forms of (1, y) are their indicators.
        ends = (np.array([outcome.low, outcome.high]) - outcome.centre) / outcome.scale
        splits = np.linalg.inv(np.column_stack([np.ones(2), ends])) if outcome.two_valued else np.eye(2, 1)
        cells = restored.moments @ splits
        negative = np.argwhere(cells < -ZERO_CORRELATION * table.shares.sum(axis=(2, 3))[..., None, None])
        if not len(negative):
            return Finding(Diagnostic("negative_cells", 0.0, math.nan, "No restored probability is negative."))
        squares = np.einsum("uw,sawij,iy,jy->sauy", restored.inverse**2, table.products[:, :, 0], splits, splits)
        stratum, arm, level, split = min(negative.tolist(), key=lambda at: cells[*at] / math.sqrt(squares[*at]))
        forms = np.zeros((*table.moments.shape, 1))
        forms[stratum, arm, 0, :, :, 0] = np.outer(restored.inverse[level], splits[:, split])
        test = cell_test(strata, forms * math.sqrt(table.rows.effective_n))
        p_value, lowest = min(1.0, cells.size * test.p_value / 2) if test else 1.0, cells[stratum, arm, level, split]
        value = (outcome.levels or (outcome.low, outcome.high))[split]
        which = f" with {outcome.name}={level_text(value)}" if outcome.two_valued else ""
        verdict = (
            f"The restored table has {plural(len(negative), 'negative cell')}. The clearest is {lowest:.2g}, for the "
            f"hidden level {restored.matrix.hidden[level]}{which} in {strata.name(stratum, arm)} ({p_equals(p_value)})."
        )
        return _refusing(answer.fit, Diagnostic("negative_cells", len(negative), p_value, verdict, True))


@dataclass(frozen=True, eq=False)
class RestorationFit(TableFit):
    safeguards = (SpareLevels(), NegativeCells(), *INTERVALS, Overlap())

    matrix: ErrorMatrix

    @cached_property
    def model(self) -> Restored:
        restored = Restored(self.strata, self.matrix)
        restored.require(self.needed)
        return restored


def _refusing(fit: RestorationFit, diagnostic: Diagnostic) -> Finding:
    reason = (
        f"{diagnostic.verdict} So error_matrix does not describe {fit.matrix.proxy.name!r} in these data. Check the "
        "order of its rows, and whether the errors differ by treatment, outcome or stratum."
    )
    return Finding(diagnostic, Refuse(reason) if diagnostic.p_value < MISFIT_LEVEL else None)
