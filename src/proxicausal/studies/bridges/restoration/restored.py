"""The table of the hidden confounder, restored from that of its proxy."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....data import level_text
from ....errors import NotIdentifiedError
from ....inference.ratio_sums import variance_shares
from ....inference.weak_tables import DOUBTFUL, REFUTED
from ....numerics.arrays import Array
from ....numerics.tables import ZERO_CORRELATION, reciprocal
from ....results import Diagnostic
from ....results.populations import Population
from ....results.wording import p_equals, plural
from ..discrete.bridge import ArmTerms
from ..discrete.restrictions import moment_test
from ..discrete.strata import Strata
from .error_matrix import ErrorMatrix


@dataclass(frozen=True)
class Restored:
    """p(x, a, u) = Σ_w M⁺[u, w] p(x, a, w), and likewise for the sums of the outcome.

    Where the proxy has more levels than the confounder, M⁺ is the left inverse that weights each
    level by the inverse of its share.
    """

    strata: Strata
    matrix: ErrorMatrix

    @cached_property
    def inverse(self) -> Array:
        weighted = self.matrix.values.T / self.strata.table.shares.sum(axis=(0, 1, 2))
        return np.linalg.solve(weighted @ self.matrix.values, weighted)

    @cached_property
    def moments(self) -> Array:
        """E[(1, y) 1{x, a, u}], with axes (stratum, arm, u, 2)."""
        return np.asarray(self.inverse @ self.strata.table.moments[:, :, 0])

    def terms(self, population: Population, arm: int) -> ArmTerms:
        """The mean is Σ P(x, u | population) E[Y | x, a, u]: a ratio for each stratum and hidden level."""
        table, averaging = self.strata.table, self.strata.averaging(population)
        target = np.einsum("sa,sau->su", averaging, self.moments[..., 0])
        per_share = reciprocal(self.moments[:, arm, :, 0])
        means, weights = self.moments[:, arm, :, 1] * per_share, target * per_share
        mean = float(np.sum(target * means))
        # One ratio's part of the influence, in its own arm: the coefficients of (1, y) at each w.
        parts = np.einsum("su,uw,sui->suwi", weights, self.inverse, np.stack([-means, np.ones_like(means)], axis=-1))
        influence = np.zeros(table.moments.shape)
        influence[:, :, 0, :, 0] = averaging[..., None] * (means @ self.inverse - mean)[:, None]
        influence[:, arm, 0] += parts.sum(axis=1)

        variances = np.einsum("suwi,swij,suwj->su", parts, table.products[:, arm, 0], parts)
        shares = variance_shares(variances.ravel()).reshape(variances.shape)
        ratios = shares * self.strata.stands_in(population)[:, arm, None]
        denominator = np.zeros(self.strata.shape)
        centres = ratios.sum(axis=1) * reciprocal(table.shares[:, arm].sum(axis=(1, 2)))
        denominator[:, arm, 0] = (ratios * per_share) @ self.inverse - centres[:, None]
        inflation = shares.sum(axis=1) @ self.strata.inflation(len(self.inverse))[:, arm]
        return ArmTerms(mean, influence, denominator, 0.0, inflation)

    def require(self, needed: Array) -> None:
        """Refuse where a hidden level is restored as absent from an arm that must stand in for others."""
        sizes = self.strata.table.shares.sum(axis=(2, 3))[..., None]
        absent = needed[..., None] & (np.abs(self.moments[..., 0]) <= ZERO_CORRELATION * sizes)
        for stratum, arm, level in np.argwhere(absent)[:1].tolist():
            raise NotIdentifiedError(
                f"In {self.strata.name(stratum, arm)}, the restored table is empty at the hidden level "
                f"{self.matrix.hidden[level]}, so the outcome there cannot be found. Merge strata, or leave it out."
            )

    def sign_check(self) -> Diagnostic:
        """Restored probabilities below zero. Those that chance cannot explain refute the matrix."""
        table, outcome = self.strata.table, self.strata.layout.variable("outcome")
        # With two outcomes, each cell splits in two: these forms of (1, y) are their indicators.
        ends = (np.array([outcome.low, outcome.high]) - outcome.centre) / outcome.scale
        splits = np.linalg.inv(np.column_stack([np.ones(2), ends])) if outcome.two_valued else np.eye(2, 1)
        cells = self.moments @ splits
        negative = np.argwhere(cells < -ZERO_CORRELATION * table.shares.sum(axis=(2, 3))[..., None, None])
        if not len(negative):
            return Diagnostic("negative_cells", 0.0, math.nan, "No restored probability is negative.")
        squares = np.einsum("uw,sawij,iy,jy->sauy", self.inverse**2, table.products[:, :, 0], splits, splits)
        stratum, arm, level, split = min(negative.tolist(), key=lambda at: cells[*at] / math.sqrt(squares[*at]))
        forms = np.zeros((*table.moments.shape, 1))
        forms[stratum, arm, 0, :, :, 0] = np.outer(self.inverse[level], splits[:, split])
        # One-sided, and corrected for having looked at every cell.
        two_sided = moment_test(self.strata, forms * math.sqrt(table.rows.effective_n)).test.p_value
        p_value, lowest = min(1.0, cells.size * two_sided / 2), cells[stratum, arm, level, split]
        value = (outcome.levels or (outcome.low, outcome.high))[split]
        which = f" with {outcome.name}={level_text(value)}" if outcome.two_valued else ""
        place = self.strata.name(stratum, arm)
        finding = (
            f"The restored table has {plural(len(negative), 'negative cell')}. The clearest is {lowest:.2g}, for the "
            f"hidden level {self.matrix.hidden[level]}{which} in {place} ({p_equals(p_value)})."
        )
        if p_value <= REFUTED:
            raise NotIdentifiedError(f"{finding} {self._refuted}")
        return Diagnostic("negative_cells", len(negative), p_value, finding, True)

    def fit_check(self) -> Diagnostic:
        """With levels to spare, the proxy's law in each arm must be a mixture of the matrix's columns."""
        (size, arms, _, w), levels = self.strata.shape, len(self.inverse)
        spare = np.linalg.svd(self.matrix.values)[0][:, levels:] * math.sqrt(self.strata.table.rows.effective_n)
        forms = np.zeros((size * arms, w, 2, w - levels))
        forms[:, :, 0] = spare
        verdict = moment_test(self.strata, forms)
        test = verdict.test
        if not test.df:
            return Diagnostic.untested("error_matrix", "Not testable: the proxy has no level to spare.")
        concern = test.p_value <= DOUBTFUL
        finding = f"The proxy's frequencies {'do not ' if concern else ''}fit the matrix ({p_equals(test.p_value)})"
        if test.p_value <= REFUTED:
            raise NotIdentifiedError(f"{finding}, least of all in {self.strata.name(verdict.worst)}. {self._refuted}")
        return Diagnostic("error_matrix", test.statistic, test.p_value, f"{finding}.", concern)

    @property
    def _refuted(self) -> str:
        return (
            f"So error_matrix does not describe {self.matrix.proxy.name!r} in these data. Check the order of its "
            "rows, and whether the errors differ by treatment, outcome or stratum."
        )
