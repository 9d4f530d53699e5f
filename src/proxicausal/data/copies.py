"""Columns that repeat others, by value: dropped among covariates, refused anywhere else."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..errors import DataError
from ..io.names import listing
from ..numerics.arrays import Array, independent_columns
from .roles import Role
from .rows import BLOCK_ROWS, Rows

# In a table longer than this, the first rows are tried alone: columns that differ there differ.
SCREEN_ROWS = BLOCK_ROWS[0] * 8
# A column takes part in a linear combination when it carries more than this share of the largest part.
INVOLVED_SHARE = 1e-4


def checking_order(roles: Mapping[str, Role]) -> list[str]:
    """Covariates go first, so that a treatment or proxy which they determine is the one refused."""
    checked = [name for name, role in roles.items() if role.checked and not role.may_be_idle]
    return sorted(checked, key=lambda name: not roles[name].covariate)


def without_copies(rows: Rows, roles: Mapping[str, Role]) -> Rows:
    order, effects = checking_order(roles), " and the fixed effects" if rows.absorbed else ""
    if rows.stored_rows > SCREEN_ROWS and not rows.absorbed:
        head = rows.head(SCREEN_ROWS)
        if len(head) and independent_columns(head.gram(head.matrix(*order))).all():
            return rows
    gram = rows.role_gram(*order)
    keep = independent_columns(gram)
    if keep.all():
        return rows
    layout = rows.layout
    owners = [(role, part.name, i) for role in order for part, i in layout.encoded(role)]
    labels = layout.labels(*order)
    redundant = np.flatnonzero(~keep[1:]).tolist()
    for position in redundant:
        role, name, _ = owners[position]
        if not roles[role].covariate:
            if rows.stored_rows <= len(gram):
                rows.require(len(gram), spare=max(1, int(rows.n) - len(gram) + 1))
            others = dict.fromkeys(owners[i][:2] for i in _spanning(gram, keep, position + 1))
            raise copy_error(roles[role].keywords.get(name, role), name, list(others), effects)
    dropped = layout.redundant | {owners[position][1:] for position in redundant}
    note = (
        f"Dropped as constant or collinear with other covariates{effects}: {listing([labels[i] for i in redundant])}."
    )
    return replace(rows, layout=replace(layout, redundant=dropped), summary=rows.summary.noting(note))


def _spanning(gram: Array, keep: Array, column: int) -> list[int]:
    """The earlier columns, counted without the constant, that add up to `column`."""
    earlier = np.flatnonzero(keep[:column])
    parts = np.abs(np.linalg.solve(gram[np.ix_(earlier, earlier)], gram[earlier, column]))
    parts *= np.sqrt(np.diag(gram)[earlier])
    return [i - 1 for i in earlier[parts > INVOLVED_SHARE * parts.max()].tolist() if i]


def copy_error(role: str, name: str, others: list[tuple[str, str]], effects: str = "") -> DataError:
    others = [other for other in others if other[1] != name]
    if len(others) == 1:
        source = f"{others[0][1]!r} ({others[0][0]})"
    else:
        source = f"a combination of {listing([other for _, other in others])}"
    return DataError(
        f"Column {name!r} ({role}) copies {source}, up to its units and coding{effects}. Each role needs "
        "information of its own: leave one of them out."
    )
