"""Patterns such as "dx_*", which stand for several columns."""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from ..errors import DataError
from ..io.names import WILDCARD, Header, fold, listing
from ..io.tables import Data, open_table
from .keywords import ROW_ORDER, TableKeywords
from .roles import Columns, as_names
from .terms import names_in_term

# What pandas, Dask and R leave of an index that has no name.
_ROW_LABELS = re.compile(r"|Unnamed: \d+|__index_level_\d+__|__null_dask_index__")
DESIGN_KEYWORDS = ("weights", "counts", "cluster", "time", "strata", "replicate_weights", "subset")


def matching(name: str, columns: Sequence[str]) -> list[str]:
    """The columns that a name or a pattern stands for. Case is ignored only if nothing else matches."""
    if name in columns:
        return [name]
    columns = [each for each in columns if not _ROW_LABELS.fullmatch(each)]
    exact, loose = (re.compile(fnmatch.translate(each)) for each in (name, fold(name)))
    return [each for each in columns if exact.match(each)] or [each for each in columns if loose.match(fold(each))]


def spelled_out(given: Mapping[str, Sequence[str]], header: Header) -> dict[str, list[str]]:
    """Each keyword's names, with patterns replaced by their columns. A real column, or a term, wins over a pattern.

    A pattern passes over the columns that another keyword names, outright or by a narrower pattern.
    """
    wild = {name for names in given.values() for name in names if WILDCARD.search(name) and header.find(name) is None}
    if not wild:
        return {keyword: list(names) for keyword, names in given.items()}
    columns = [name.strip() for name in header.names]

    def named(name: str) -> set[str]:
        inputs = [name] if header.find(name) is not None else names_in_term(name)
        found = [header.find(each) for each in inputs]
        return set() if None in found else {columns[i] for i in found if i is not None}

    outright = {name: named(name) for names in given.values() for name in names}
    patterns = {name: matching(name, columns) for name in wild if not outright[name]}
    spelled = {}
    for keyword, names in given.items():
        others = [name for other, its_names in given.items() if other != keyword for name in its_names]
        seen = {columns[i] for name in names if (i := header.find(name)) is not None}
        found: list[str] = []
        for name in names:
            if name not in patterns or (not patterns[name] and names_in_term(name)[1:]):
                found.append(name)  # a mistyped term is reported as one
                continue
            narrower = [
                patterns[other] for other in others if other in patterns and {*patterns[other]} < {*patterns[name]}
            ]
            taken = set().union(*narrower, *(outright[other] for other in others))
            free = [column for column in patterns[name] if column not in taken]
            if not free:
                raise DataError(
                    f"{keyword} has the pattern {name!r}, which matches none of "
                    f"{listing([column for column in columns if column not in taken])}."
                )
            found += [column for column in free if column not in seen]
            seen.update(free)
        spelled[keyword] = found
    return spelled


def design_names(table: Mapping[str, Any]) -> dict[str, list[str]]:
    """The columns that say how the rows were drawn, by keyword."""
    names = {key: as_names(table.get(key), key) for key in DESIGN_KEYWORDS}
    return names | {"time": [name for name in names["time"] if name != ROW_ORDER]}


def columns_of(
    data: Data, keyword: str, given: Mapping[str, Columns | None], **table: Unpack[TableKeywords]
) -> list[str]:
    """The columns of one of the `given` keywords, for a study that needs them before it reads the rows."""
    names = {key: as_names(each, key) for key, each in given.items()}
    if not any(map(WILDCARD.search, names[keyword])):
        return names[keyword]
    names |= design_names(table)
    wanted = [name for each in names.values() for name in each]
    header = Header(open_table(data, wanted, table.get("sheet"), table.get("encoding")).header)
    return spelled_out(names, header)[keyword]
