"""The choice between the count table and the sieve, and what each has to say of itself."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ....data import Rows, SampleSummary
from ....equations.tables import MAX_CELLS, CellRows, CountTable
from ....errors import DataError
from ....results import Diagnostic
from ....results.wording import plural
from ..discrete.bridge import TableBridge
from ..discrete.categories import with_codes_as_levels
from ..discrete.effects import Target, needed_tables
from ..discrete.levels import HiddenLevels
from ..discrete.strata import TABLE_ROLES, Strata, level_counts, most_cells, outcome_values
from ..discrete.verdicts import levels_assumption, weakest_table
from ..question import Question
from .basis import SAMPLE_ROWS, Basis
from .laws import Bridges
from .sieve import SieveBridges
from .tabulated import TabulatedBridges

# A number with no more values than this is a code or a short scale, such as 0 to 10.
FEW_CODES = 12
# More strata than the first number get a table each only if they average the second in rows.
FEW_STRATA, ROWS_A_STRATUM = 12, 200


@dataclass(frozen=True)
class Model:
    """Bridges for any target, and the rows to pass them over.

    Attributes:
        bridges: Gives a target's bridges, and then those that adjust for the covariates alone.
        weakest: A sentence on where the proxies are weakest.
    """

    method: str
    rows: Rows | CellRows
    bridges: Callable[[Target], Sequence[Bridges]]
    assumption: str
    sample: SampleSummary
    details: Mapping[str, Any]
    diagnostics: Sequence[Diagnostic] = field(default_factory=tuple)
    weakest: str = ""


def choose_model(rows: Rows, targets: Sequence[Target], question: Question) -> Model:
    """The table if all proxies and covariates are categories and the strata are not too thin; else the sieve."""
    table = _table(rows) if question.n_confounders is None else None
    if table is not None:
        strata = Strata.from_table(table)
        roomy = strata.shape[0] <= max(FEW_STRATA, rows.effective_n / ROWS_A_STRATUM)
        if roomy or strata.tabulated or question.hidden_levels is not None:
            return _tabulated(table, strata, targets, question.hidden_levels)
    if question.hidden_levels is not None:
        raise DataError(
            f"hidden_levels={question.hidden_levels} needs categorical proxies and covariates with few levels, and "
            "no n_confounders. Leave it out, or list numeric codes under categorical."
        )
    return _sieve(rows, targets, question.n_confounders)


def _table(rows: Rows) -> CountTable | None:
    """A categorical outcome is one more axis, so that no further pass is needed."""
    proxies = [rows.layout.variables[name] for name in rows.layout.inputs(*TABLE_ROLES[2:])]
    if not all(each.levels or each.values for each in proxies):
        return None
    rows = with_codes_as_levels(rows, TABLE_ROLES, FEW_CODES)
    layout = rows.layout
    roles = (*TABLE_ROLES, "outcome") if layout.variable("outcome").levels else TABLE_ROLES
    sizes = [math.prod(level_counts(layout, role)) for role in roles]
    if not 0 < math.prod(sizes) <= MAX_CELLS or math.prod(sizes[1:4]) > most_cells(sizes[0]):
        return None
    return CountTable.of(rows, layout.inputs(*roles), outcome_values)


def _tabulated(table: CountTable, strata: Strata, targets: Sequence[Target], hidden_levels: int | None) -> Model:
    needed = needed_tables(strata, targets)
    strata.require_rows(needed)
    hidden = HiddenLevels.of(strata, hidden_levels).allowing_doubt(strata)
    bridge = TableBridge.of(strata, hidden.count)
    bridge.require(needed)
    return Model(
        "discrete",
        CellRows.of(table) if strata.layout.variable("outcome").levels else table.rows,
        lambda target: [TabulatedBridges.of(each, target) for each in (bridge, replace(bridge, rank=1))],
        levels_assumption(hidden.count),
        strata.sample(),
        {"hidden_levels": hidden.count, "strata": strata.shape[0]},
        [hidden.diagnostic()],
        weakest_table(bridge, needed),
    )


def _sieve(rows: Rows, targets: Sequence[Target], n_confounders: int | None) -> Model:
    sample = rows.sample(SAMPLE_ROWS)

    def basis_for(target: Target) -> Basis:
        inside = replace(target.population, arm=None).members(sample)
        shares = (
            np.bincount(sample.values("treatment"), sample.weight * inside, target.arms[-1] + 1) / sample.weight.sum()
        )
        return Basis.of(rows, sample, rows.effective_n * shares[target.arms].min(), n_confounders)

    main = basis_for(targets[0])

    def bridges(target: Target) -> list[SieveBridges]:
        basis = main if target is targets[0] else basis_for(target)
        return [SieveBridges.of(rows, sample, each, target) for each in (basis, basis.without_proxies())]

    assumption = (
        f"The confounder has {plural(main.factors, 'part')}, and one of the two bridges is near a polynomial of degree "
        f"{main.degree} in indices of the proxies and covariates."
    )
    return Model(
        "sieve", rows, bridges, assumption, rows.summary, {"n_confounders": main.factors, "degree": main.degree}
    )
