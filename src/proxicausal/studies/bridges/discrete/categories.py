"""Numeric columns that hold codes, read as categories."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ....data import Block, Rows, Variable
from ....data.profile import FEW_VALUES
from ....errors import DataError


def with_codes_as_levels(rows: Rows, roles: Sequence[str], most: int = FEW_VALUES) -> Rows:
    """`rows`, in which every number of these roles that takes at most `most` values is a category."""
    layout = rows.layout
    numbers = [name for name in layout.inputs(*roles) if not layout.variables[name].levels]
    values = {name: layout.variables[name].values for name in numbers}
    # The first pass does not list the values of covariates.
    if unlisted := [name for name in numbers if name in layout.inputs("covariates")]:
        found = rows.reduce(partial(_some_values, unlisted, most + 1))
        values |= {name: tuple(sorted(found[name])) for name in unlisted}
    few = {name: levels for name, levels in values.items() if 0 < len(levels) <= most}
    changed = {name: Variable(name, levels=own, counts=layout.variables[name].counts) for name, own in few.items()}
    if not changed:
        return rows
    parts = {role: tuple(changed.get(part.name, part) for part in own) for role, own in layout.roles.items()}
    return replace(rows, layout=replace(layout, roles=parts, variables={**layout.variables, **changed}))


def as_categories(rows: Rows, roles: Sequence[str]) -> Rows:
    """`rows`, in which all of these roles are categories."""
    rows = with_codes_as_levels(rows, roles)
    for role in roles:
        for name in rows.layout.inputs(role):
            if not rows.layout.variables[name].levels:
                raise DataError(
                    f"Column {name!r} ({role}) takes more than {FEW_VALUES} values, and this analysis needs "
                    "categories. Group its values, list it under categorical if they are codes, or use a "
                    "method for continuous columns, such as 'g-formula'."
                )
    return rows


def _some_values(names: Sequence[str], enough: int, block: Block) -> dict[str, dict[float, None]]:
    """Each column's distinct values, as keys, up to `enough` of them."""
    found = {}
    for name in names:
        column = block.column(name)
        first = np.unique(column[: 4 * enough])  # a short look settles it for a continuous column
        distinct = first if len(first) >= enough else np.unique(column.astype(float)).astype(column.dtype)
        found[name] = dict.fromkeys(distinct[:enough].tolist())
    return found
