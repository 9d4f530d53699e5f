"""The table of the hidden confounder, restored from that of its proxy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....errors import NotIdentifiedError
from ....inference.ratio_sums import variance_shares
from ....numerics.arrays import Array
from ....numerics.tables import ZERO_CORRELATION, reciprocal
from ....results.populations import Population
from ..discrete.means import ArmTerms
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
        return ArmTerms(mean, influence, shares.sum(axis=1), inflation, denominator)

    def require(self, needed: Array) -> None:
        """Refuse where a hidden level is restored as absent from an arm that must stand in for others."""
        sizes = self.strata.table.shares.sum(axis=(2, 3))[..., None]
        absent = needed[..., None] & (np.abs(self.moments[..., 0]) <= ZERO_CORRELATION * sizes)
        for stratum, arm, level in np.argwhere(absent)[:1].tolist():
            raise NotIdentifiedError(
                f"In {self.strata.name(stratum, arm)}, the restored table is empty at the hidden level "
                f"{self.matrix.hidden[level]}, so the outcome there cannot be found. Merge strata, or leave it out."
            )
