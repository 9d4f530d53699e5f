"""The values that get a score test: each control of one kind, and what their columns would miss one by one."""

from dataclasses import dataclass

import numpy as np

from ....data import Block
from ....numerics.arrays import Array
from .regressions import ROLES, Regressions


@dataclass(frozen=True)
class ScoredControls:
    """From a block, one row for each column, then each category's first level, and last the sum of all controls.

    Attributes:
        columns: Those that are tested, among the role's.
        partials: For treatment proxies, the forms of what each has beside the others, as in its coefficient.
        further: The forms of the first levels and of the sum.
        summed: There are several controls, and so a sum.
    """

    role: str
    columns: Array
    partials: Array | None
    further: Array
    summed: bool

    @classmethod
    def of(cls, regressions: Regressions, role: str, given: tuple[str, ...]) -> "ScoredControls":
        positions = np.array(regressions.positions[role])
        names, owners = np.unique([regressions.variables[at].name for at in positions], return_inverse=True)
        further = [(owners == owner) * -1.0 for owner in np.flatnonzero(np.bincount(owners) > 1)]
        if summed := len(names) > 1:
            further.append(_loadings(regressions, positions, owners, given))
        partials = regressions.leverages(role)[positions] if role == "treatment_proxies" else None
        columns = positions - regressions.rows.layout.positions(*ROLES)[role][0]
        return cls(role, columns, partials, np.reshape(further, (-1, len(positions))), summed)

    def __call__(self, block: Block) -> Array:
        values = block[self.role].T[self.columns]
        return np.vstack([values if self.partials is None else self.partials.T @ values, self.further @ values])


def _loadings(regressions: Regressions, positions: Array, owners: Array, given: tuple[str, ...]) -> Array:
    """A confounder that moves many controls a little shows best in their sum.

    Its signs and weights are the leading eigenvector of their covariances with each other, which owes
    nothing to the target. Indicators are scaled by their range, so that the rarest do not rule it.
    """
    variables = [regressions.variables[at] for at in positions]
    units = [2 * each.scale / (each.high - each.low) if each.two_valued or each.levels else 1 for each in variables]
    covariance = regressions.gram[positions] @ regressions.residuals(positions, *given) * np.outer(units, units)
    return np.asarray(np.linalg.eigh(covariance * (owners[:, None] != owners))[1][:, -1] * units)
