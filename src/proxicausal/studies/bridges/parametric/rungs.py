"""The shared sieve's further terms, as forms in a space that begins with the line's features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....data import Rows
from ....numerics.arrays import Array
from ....safeguards.ladder import Remainder
from ..factors import ROLES
from ..sieve import Rung, Sieve
from .space import ADDED, Space, View


@dataclass(frozen=True, eq=False)
class FurtherTerms:
    """What a larger bridge adds to a line: for each visit, forms of the covariates, of W and of Z."""

    form: str
    visits: Sequence[tuple[Array, Array, Array]]
    height: int = -1
    bends: bool = False


@dataclass(frozen=True)
class Sieves:
    """One for each visit, where its proxies have further terms."""

    views: Sequence[View]
    sieves: Sequence[Sieve | None]

    @classmethod
    def of(cls, views: Sequence[View], rank: int) -> "Sieves":
        return cls(views, [Sieve.of(v.factors, min(rank, v.most)) if v.most else None for v in views])

    def added_to(self, rows: Rows) -> Rows:
        """The rows with each visit's terms as roles of their own, which a `Space` puts last."""
        roles = dict(rows.layout.roles)
        for t, (view, sieve) in enumerate(zip(self.views, self.sieves, strict=True)):
            for role in ROLES[:3]:
                own = view.factors.rows.layout.roles[role]
                roles[_added(t, role)] = sieve.rows.layout.roles[role][len(own) :] if sieve else ()
        return replace(rows, layout=replace(rows.layout, roles=roles))

    def rungs(self, space: Space) -> tuple[list[FurtherTerms], Remainder]:
        """Each takes every visit's next rung, or its last. `space` is that of the rows with the terms added.

        The remainder is that of the visit where it is largest.
        """
        ladders = [self._ladder(space, t) for t in range(len(self.views))]
        left = [sieve.remainder(each) for sieve, each in zip(self.sieves, ladders, strict=True) if sieve]
        longest, nothing = max(ladders, key=len), (space.constant[:, :0],) * 3
        return [
            FurtherTerms(
                rung.form,
                [_forms(space, t, each[: j + 1][-1]) if each else nothing for t, each in enumerate(ladders)],
                j,
                "bend" in rung.form,
            )
            for j, rung in enumerate(longest)
        ], max(left, key=lambda each: abs(each.hidden) + abs(each.unbalanced), default=Remainder())

    def _ladder(self, space: Space, t: int) -> list[Rung]:
        if (sieve := self.sieves[t]) is None:
            return []
        view = self.views[t]
        added = {
            role: [*view.roles[role], _added(t, role)] if role in ROLES[:3] else view.roles[role] for role in ROLES
        }
        return sieve.rungs(replace(view, space=space, roles=added).gram)


def _added(visit: int, role: str) -> str:
    return f"{ADDED}{role} of visit {visit}"


def _forms(space: Space, visit: int, rung: Rung) -> tuple[Array, Array, Array]:
    x, w, z = (space.forms(_added(visit, role)) for role in ROLES[:3])
    earlier = rung.source.layout.width("covariates") - rung.source.layout.stated_width("covariates") - x.shape[1]
    repeated = rung.repeated[rung.repeated >= earlier] - earlier
    return np.delete(x, repeated, axis=1), w @ rung.outcome_terms, z @ rung.treatment_terms
