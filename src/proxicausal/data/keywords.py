"""The keywords that say how a table was drawn and how it is read. Every function that takes data takes them."""

from typing import TypedDict


class TableKeywords(TypedDict, total=False):
    """The signatures, docstrings and command-line options of the public functions are filled in from here.

    Args:
        weights: Sampling weights; their scale does not matter.
        counts: How many times each row occurs.
        cluster: Marks rows that are not independent.
    """

    weights: str | None
    counts: str | None
    cluster: str | None
