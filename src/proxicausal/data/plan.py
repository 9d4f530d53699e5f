"""What a call asks of a table, settled from its header before any row is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from ..errors import DataError
from ..io.chunks import Table
from ..io.names import Header
from ..io.tables import Data, open_table
from ..io.vectors import elements, unpacked
from .designs import check_design
from .keywords import TableKeywords
from .panels import absorbed_aliases
from .patterns import design_names, spelled_out
from .profile import SamplingColumns
from .request import Request
from .roles import Columns, Role, as_names
from .shifts import shifted_columns, with_shifts
from .stacks import Imputation, Stack

# A role that is summarised costs time and memory in step with its columns: 80 MB a block at this many.
MAX_WIDE_COLUMNS = 10_000


@dataclass(frozen=True)
class Plan:
    """The columns to read, and the part that each plays.

    Attributes:
        table, packed: The table with its leads and lags, after and before its vectors are spelled out.
        names: For each keyword, its columns and terms.
        wide: The roles with so many columns that the study summarises them.
        effects: The name under which each absorbed column is read.
        at_risk: The person-time and the events, if rows with neither are to be left out.
        stack: Imputed tables, which are read in place of the table.
    """

    table: Table
    packed: Table
    roles: Mapping[str, Role]
    names: Mapping[str, list[str]]
    request: Request
    sampling: SamplingColumns
    wide: Sequence[str]
    effects: Mapping[str, str]
    at_risk: Sequence[str]
    imputation: Imputation | None
    vectors: Mapping[str, int]
    stack: Stack | None = None

    @classmethod
    def of(
        cls,
        data: Data,
        roles: Mapping[str, Role],
        keywords: TableKeywords,
        categorical: Columns | None,
        absorb: Sequence[str],
        imputation: Imputation | None,
        vectors: Mapping[str, int],
    ) -> "Plan":
        given = {keyword: role.names(keyword) for keyword, role in roles.items()} | design_names(keywords)
        given |= {"imputation": as_names(imputation.column if imputation else None, "imputation"), "absorb": [*absorb]}
        wanted = [name for each in given.values() for name in each]
        packed = open_table(data, wanted, keywords.get("sheet"), keywords.get("encoding"))
        packed = with_shifts(packed, wanted, given["time"], given["cluster"])
        names = spelled_out(given, Header(packed.header))
        several = [key for key, role in roles.items() if not role.single]
        names |= {key: [each for name in names[key] for each in elements(name, vectors)] for key in several}
        wide = [key for key, role in roles.items() if role.wide_past and len(names[key]) > role.wide_past]
        limit_wide({key: len(names[key]) for key in wide})
        roles = {key: replace(role, may_be_idle=True) if key in wide else role for key, role in roles.items()}

        table = unpacked(packed, vectors)
        request = Request(Header(table.header), shifted_columns(packed))
        for keyword, role in roles.items():
            for name in replace(role, columns=names[keyword]).names(keyword):
                request.add(name, keyword, role)
        sampling = _sampling_columns(request, names)
        check_design(sampling, keywords)
        if imputation and (numbering := Role(names["imputation"], single=True, required=False).names("imputation")):
            imputation = replace(imputation, column=request.add_design(numbering[0], "imputation"))
        effects = absorbed_aliases(request, names["absorb"], sampling, imputation is not None)
        request.add_term_inputs()
        for name in as_names(categorical, "categorical"):
            request.force_category(name)
        request.declare(keywords.get("codes") or {})
        at_risk = [*names["person_time"], *names["outcome"]] if names.get("person_time") else []
        return cls(table, packed, roles, names, request, sampling, wide, effects, at_risk, imputation, vectors)

    def with_covariates(self, names: Sequence[str]) -> dict[str, Role]:
        """The roles, with these as the covariates."""
        return {**self.roles, "covariates": replace(self.roles["covariates"], columns=names)}


def limit_wide(widths: Mapping[str, int]) -> None:
    for keyword, width in widths.items():
        if width > MAX_WIDE_COLUMNS:
            raise DataError(f"{keyword} make {width:,} columns, and the limit is {MAX_WIDE_COLUMNS:,}. Use fewer.")


def _sampling_columns(request: Request, names: Mapping[str, Sequence[str]]) -> SamplingColumns:
    found: dict[str, Any] = {}
    for field in fields(SamplingColumns):
        key, single = field.name, field.default is None
        given = dict.fromkeys(Role(names[key], single=single, required=False).names(key))
        read = tuple(request.add_design(name, key) for name in given)
        found[key] = next(iter(read), None) if single else read
    return SamplingColumns(**found)
