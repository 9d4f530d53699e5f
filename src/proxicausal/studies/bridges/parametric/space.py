"""The features that a parametric model is built from, and their names."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np

from ....data import Block, Layout, Role, Rows, Variable, without_copies
from ....data.cohort import Remaining
from ....data.held import HeldRows
from ....data.reweighting import reweighted
from ....equations.m_estimation import Features
from ....inference.rank import ChiSquare
from ....numerics.arrays import Array, independent_columns
from ....numerics.rare_codes import CodedMatrix
from ..factors import ROLES as FACTOR_ROLES
from ..factors import Factors

# The order in which `prepare` looks for copies, so that its Gram matrix is used again.
ROLES = ("covariates", "outcome", "treatment", "treatment_proxies", "outcome_proxies")
# Roles whose names begin so hold the further terms of a larger bridge.
ADDED = "added "
# A column is named as a cause of trouble when it carries this share of the largest column's part.
INVOLVED_SHARE = 0.3
# Sparse products are the faster for codes that under this share of the rows have, and repay this many of them.
RARE_CODE, MANY_CODES = 0.1, 50


@dataclass(frozen=True)
class Space:
    """The features `block.matrix(*roles)`, `width` further ones and then any added roles', with their Gram matrix."""

    rows: Rows
    roles: Sequence[str]
    features: Features
    gram: Array
    width: int
    _parts: dict[Remaining, "Space"] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, rows: Rows, roles: Sequence[str] = ROLES, further: Features | None = None, width: int = 0) -> "Space":
        added = [role for role in rows.layout.roles if role.startswith(ADDED)]
        roles = [role for role in roles if role not in added]

        def joined(block: Block) -> Array:
            if further is None:
                return block.matrix(*roles, *added)
            return np.vstack([block.matrix(*roles).T, further(block).T, block.matrix(*added).T[1:]]).T

        def features(block: Block) -> Array:
            return block.kept(joined) if further or added else block.matrix(*roles)

        rows, total = rows.revisiting(), 1 + rows.layout.width(*roles, *added) + width
        gram = rows.gram(features, total) if further or added else rows.role_gram(*roles)
        return cls(rows, roles, features, gram, width)

    @cached_property
    def searched(self) -> tuple[Rows, Features]:
        """The rows and the features for Newton's method: a sparse matrix if there are many rare codes."""
        rare = {at: form for at, form in self.indicators.items() if self.mean(form) < RARE_CODE}
        if len(rare) < MANY_CODES or not self.rows.is_cached:
            return self.rows, self.features
        from scipy import sparse

        coded, usual = np.isin(np.arange(len(self.gram)), list(rare)), np.zeros(len(self.gram))
        steps = np.array([1 / rare[at][at] for at in sorted(rare)])
        usual[coded] = -steps * [rare[at][0] for at in sorted(rare)]
        roles = [role for role in self.layout.roles if not role.endswith("covariates")]
        blocks, matrices = zip(*self.rows.reduce(lambda block: [(block, self.features(block).T)]), strict=True)
        found = np.hstack([each[coded] > (usual[coded] + steps / 2)[:, None] for each in matrices])
        codes = sparse.csr_array(found) * steps[:, None]
        matrix = CodedMatrix(coded, np.hstack([each[~coded] for each in matrices]).T, codes.tocsr(), usual)
        held = Block.concatenate([block.only(roles) for block in blocks])
        return HeldRows.of(self.rows, held, [slice(0, len(held))], whole_runs=True), lambda _: cast(Array, matrix)

    def among(self, remaining: Remaining) -> "Space":
        """The same features in the rows of a cohort that remain."""
        if remaining not in self._parts:
            rows = reweighted(self.rows, remaining)
            self._parts[remaining] = replace(self, rows=rows, gram=rows.gram(self.features, len(self.gram)))
        return self._parts[remaining]

    @property
    def layout(self) -> Layout:
        return self.rows.layout

    @cached_property
    def _unit(self) -> Array:
        return np.eye(len(self.gram))

    @cached_property
    def positions(self) -> dict[str, Array]:
        added = [role for role in self.layout.roles if role.startswith(ADDED)]
        found = self.layout.positions(*self.roles, *added)
        return found | {role: found[role] + self.width for role in added}

    @cached_property
    def owners(self) -> list[str]:
        """For the constant and each role's feature, the column or term that it comes from."""
        return ["", *(part.name for part in self.layout.owners(*self.roles))]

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
        return self._unit[:, len(self.owners) : len(self.owners) + self.width]

    def forms(self, *roles: str, without: Collection[str] = ()) -> Array:
        """The roles' features, but for those of the columns named in `without`."""
        omitted = {i for i, name in enumerate(self.owners) if name in without}
        return self._unit[:, [i for role in roles for i in self.positions[role] if i not in omitted]]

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


@dataclass(frozen=True, eq=False)
class View:
    """Some of a space's columns as a study of one treatment, for the shared count of factors and the sieve.

    Attributes:
        roles: For each role of such a study, the space's roles that make it up.
        remaining: The rows of a cohort that have these columns, if not all do.
    """

    space: Space
    roles: Mapping[str, Sequence[str]] = field(default_factory=lambda: {role: [role] for role in ROLES})
    without: Collection[str] = ()
    remaining: Remaining | None = None

    @property
    def seen(self) -> Space:
        return self.space.among(self.remaining) if self.remaining else self.space

    def forms(self, role: str) -> Array:
        forms = self.space.forms(*self.roles[role], without=self.without)
        if role != "covariates" or not self.remaining:
            return forms
        # Nobody with some level may remain. Further terms, which lie beyond the roles' features, are judged later.
        every = np.hstack([self.space.constant, forms])
        return forms[
            :, independent_columns(every.T @ self.seen.gram @ every)[1:] | forms[len(self.space.owners) :].any(0)
        ]

    @property
    def gram(self) -> Array:
        forms = np.hstack([self.space.constant, *map(self.forms, FACTOR_ROLES)])
        return np.asarray(forms.T @ self.seen.gram @ forms)

    @cached_property
    def factors(self) -> Factors:
        rows, layout = self.seen.rows, self.seen.layout
        roles = {
            role: tuple(part for name in names for part in layout.roles[name] if part.name not in self.without)
            for role, names in self.roles.items()
        }
        same = all(layout.roles.get(role) == parts for role, parts in roles.items())
        rows = rows if same else replace(rows, layout=replace(layout, roles=roles))
        if rows.layout.width("covariates") > self.forms("covariates").shape[1]:
            rows = without_copies(rows, {"covariates": Role.covariates(None)})
        return Factors.of(rows, self.gram)

    @property
    def most(self) -> int:
        """The most factors that the proxies could stand for."""
        return min(self.forms(role).shape[1] for role in ("treatment_proxies", "outcome_proxies"))

    def test_beyond(self, rank: int) -> ChiSquare | None:
        return self.factors.test_beyond(rank)

    def leading(self, rank: int) -> Array:
        """The best predicted combinations of the outcome proxies, one a column; they themselves if all are in use."""
        count, width = min(rank, self.most), self.forms("outcome_proxies").shape[1]
        return np.eye(width, count) if count in (0, width) else self.factors.directions[:, :count]
