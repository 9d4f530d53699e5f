"""Leads and lags beside fixed effects, which mix them with the row's own values."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from ..errors import DataError
from ..io.chunks import Table
from ..numerics.arrays import Array
from .block import Block
from .designs import MIN_CLUSTERS
from .request import Request
from .roles import is_outcome, is_proxy
from .rows import Rows
from .shifts import ShiftedTable

# With N units of T periods, their effects bias a lead or a lag by about 1 / T (Nickell 1981), which is a multiple
# of √(N / T) in standard errors. At these limits it is up to half of one, in the panels of the validation.
FEWEST_PERIODS, MOST_UNITS_A_PERIOD = 30, 2


def refuse_short_panels(table: Table, request: Request, rows: Rows, absorbed: Mapping[str, str]) -> None:
    """Refuse fixed effects whose levels are short runs of periods, whether `absorbed` or among the covariates."""
    if not isinstance(table, ShiftedTable) or (name := _dynamic(table, request)) is None:
        return
    categories = (each for each in rows.layout.variables.values() if len(each.levels) >= MIN_CLUSTERS)
    columns = {each.name: each.name for each in categories if request.roles[each.name].covariate} | dict(absorbed)
    if not columns:
        return
    places, *keys = map(np.concatenate, rows.reduce(partial(_levels, list(columns.values()))))
    following = table.timeline.partners(1)[places]
    for column, own in zip(columns, keys, strict=True):
        codes = np.full(table.timeline.size + 1, -1)  # the last stands for no row
        codes[places] = pd.factorize(own)[0]
        units = len(np.unique(codes[places][codes[following] == codes[places]]))
        periods, needed = np.sum(codes >= 0) / max(units, 1), max(FEWEST_PERIODS, units / MOST_UNITS_A_PERIOD)
        if units and periods < needed:
            raise DataError(
                f"{name!r} cannot be used with fixed effects of {column!r}. A level's mean holds its rows' own leads "
                "and lags, so removing it biases the estimate (Nickell 1981), in a short panel by more than "
                f"confounding does. With {units:,} levels each needs {needed:,.0f} periods, but they have about "
                f"{periods:,.0f}. Leave those effects out, or use columns measured in the row's own period."
            )


def _levels(names: list[str], block: Block) -> tuple[list[Array], ...]:
    return [block.places], *([block.column(name)] for name in names)


def _dynamic(table: ShiftedTable, request: Request) -> str | None:
    """A lead or a lag whose noise is part of an equation's error. That of a mere treatment or covariate is not."""
    shifts = {name: table.shift_at(request.positions[name]) for name in request.roles}
    parts = {name: request.keyword(name) for name in shifts}
    tools = {name for name, part in parts.items() if is_proxy(part) or part in ("instruments", "second_reading")}
    noisy = [shifts[name].position for name, part in parts.items() if name in tools or is_outcome(part)]
    read = [each.position for each in shifts.values()]
    moved = (name for name, each in shifts.items() if each.steps)
    return next(
        (n for n in moved if n in tools or (shifts[n].position in noisy and read.count(shifts[n].position) > 1)), None
    )
