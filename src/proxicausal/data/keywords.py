"""The keywords that say how a table was drawn and how it is read. Every function that takes data takes them."""

from collections.abc import Mapping
from typing import Any, TypeAlias, TypedDict

# For a column or a pattern: "missing" or "real" for each of some values, or "real" for them all.
Codes: TypeAlias = Mapping[str, Mapping[Any, str] | str]


class TableKeywords(TypedDict, total=False):
    """The signatures, docstrings and command-line options of the public functions are filled in from here.

    Args:
        weights: Sampling weights; their scale does not matter.
        counts: How many times each row occurs.
        cluster: Marks rows that are not independent.
        codes: Declares values "missing" or "real", as in {"age": {-99: "missing"}, "income": "real"}.
        sheet: The sheet of a workbook, or the data frame of an .RData file.
        encoding: The encoding of a file's text, such as "cp1251".
    """

    weights: str | None
    counts: str | None
    cluster: str | None
    codes: Codes | None
    sheet: str | None
    encoding: str | None
