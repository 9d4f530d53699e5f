"""The keywords that say how a table was drawn and how it is read. Every function that takes data takes them."""

from collections.abc import Mapping
from typing import Any, TypeAlias, TypedDict

from .roles import Columns

# As `time`, this says that the rows are a series in the order in which they stand.
ROW_ORDER = "(row order)"

# For a column or a pattern: "missing" or "real" for each of some values, or "real" for them all.
Codes: TypeAlias = Mapping[str, Mapping[Any, str] | str]


class TableKeywords(TypedDict, total=False):
    """The signatures, docstrings and command-line options of the public functions are filled in from here.

    Args:
        weights: Sampling weights; their scale does not matter.
        counts: How many times each row occurs.
        cluster: Marks rows that are not independent: one column, or two for two-way clusters. In a survey, the PSU.
        time: The order of a series whose rows are correlated. It is not a time to an event.
        strata: A survey's strata.
        lonely: For a stratum with one PSU: "refuse" (the default), "adjust", "average" or "certainty".
        replicate_weights: A survey's replicate weights, instead of its strata and PSUs.
        replicate_scale: The factor on each replicate's squared deviation; inferred from the weights if not given.
        subset: A true or false column that marks the rows to analyse. The others still count in a survey's design.
        codes: Declares values "missing" or "real", as in {"age": {-99: "missing"}, "income": "real"}.
        sheet: The sheet of a workbook, or the data frame of an .RData file.
        encoding: The encoding of a file's text, such as "cp1251".
    """

    weights: str | None
    counts: str | None
    cluster: Columns | None
    time: str | None
    strata: str | None
    lonely: str | None
    replicate_weights: Columns | None
    replicate_scale: float | None
    subset: str | None
    codes: Codes | None
    sheet: str | None
    encoding: str | None
