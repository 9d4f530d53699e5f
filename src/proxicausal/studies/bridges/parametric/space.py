"""The features that a parametric model is built from, and their names."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....data import Block, Layout, Rows, Variable
from ....equations.m_estimation import Features
from ....numerics.arrays import Array

# The order in which `prepare` looks for copies, so that its Gram matrix is used again.
ROLES = ("covariates", "outcome", "treatment", "treatment_proxies", "outcome_proxies")
# A column is named as a cause of trouble when it carries this share of the largest column's part.
INVOLVED_SHARE = 0.3


@dataclass(frozen=True)
class Space:
    """Features that begin with `block.matrix(*roles)` and may go on, with their Gram matrix."""

    rows: Rows
    roles: Sequence[str]
    features: Features
    gram: Array

    @classmethod
    def of(cls, rows: Rows, roles: Sequence[str] = ROLES, further: Features | None = None, width: int = 0) -> "Space":
        """`further` makes `width` features more."""

        def features(block: Block) -> Array:
            matrix = block.matrix(*roles)
            return matrix if further is None else np.vstack([matrix.T, further(block).T]).T

        total = 1 + rows.layout.width(*roles) + width
        return cls(rows, roles, features, rows.role_gram(*roles) if further is None else rows.gram(features, total))

    @property
    def layout(self) -> Layout:
        return self.rows.layout

    @cached_property
    def _unit(self) -> Array:
        return np.eye(len(self.gram))

    @cached_property
    def positions(self) -> dict[str, Array]:
        return self.layout.positions(*self.roles)

    @cached_property
    def owners(self) -> list[str]:
        """For the constant and each role's feature, the column or term that it comes from."""
        return ["", *(part.name for role in self.roles for part, kept in self.layout.parts[role] for _ in kept)]

    @cached_property
    def labels(self) -> list[str]:
        return ["(intercept)", *self.layout.labels(*self.roles)]

    @cached_property
    def units(self) -> Array:
        """The centre and the scale of the constant and of each role's feature, one row each."""
        found = [(0.0, 1.0)]
        for part, kept in (pair for role in self.roles for pair in self.layout.parts[role]):
            if isinstance(part, Variable):
                found += [(part.centre, part.scale)] * len(kept)
            else:
                found += zip(part.centre[kept], part.scale[kept], strict=True)
        return np.array(found)

    @cached_property
    def indicators(self) -> dict[int, Array]:
        """For each feature with just two values, the form that is 0 at the lower and 1 at the higher."""
        return {
            int(at): (self._unit[at] - low * self._unit[0]) / (high - low)
            for role in self.roles
            for i, (low, high) in self.layout.indicators(role).items()
            for at in [self.positions[role][i]]
        }

    @property
    def constant(self) -> Array:
        return self._unit[:, :1]

    @property
    def further(self) -> Array:
        return self._unit[:, len(self.owners) :]

    def forms(self, *roles: str, without: Collection[str] = ()) -> Array:
        """The roles' features, but for those of the columns named in `without`."""
        return self._unit[:, [i for role in roles for i in self.positions[role] if self.owners[i] not in without]]

    def in_own_units(self, position: int) -> Array:
        centre, scale = self.units[position]
        return np.asarray(centre * self._unit[0] + scale * self._unit[position])

    def mean(self, form: Array) -> float:
        return float(self.gram[0] @ form)

    def involved(self, form: Array) -> list[int]:
        """The roles' features that carry most of a form, the largest first."""
        count = len(self.owners)
        parts = np.abs(form[:count]) * np.sqrt(np.maximum(np.diag(self.gram) - self.gram[0] ** 2, 0))[:count]
        return [i for i in np.argsort(-parts).tolist() if i and parts[i] >= INVOLVED_SHARE * parts[1:].max()]

    def names(self, form: Array, among: Array | None = None) -> list[str]:
        """The columns that carry most of a form, or of its part in the features `among`."""
        part = form if among is None else among @ (among.T @ form)
        return list(dict.fromkeys(self.owners[i] for i in self.involved(part)))
