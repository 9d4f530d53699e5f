"""Which columns are the outcomes: names, patterns and pairs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack

from ...data import Columns, Data, TableKeywords, columns_of, listing
from ...errors import DataError
from ...io.names import Header


@dataclass(frozen=True)
class OutcomeNames:
    """The outcomes, with patterns spelled out.

    Attributes:
        columns: The outcomes asked for, and then any null outcomes that are not among them.
        reported: How many of them were asked for.
        nulls: The positions of those known to be unaffected.
    """

    columns: Sequence[str]
    reported: int
    nulls: Sequence[int]

    @classmethod
    def of(
        cls,
        data: Data,
        outcomes: Columns,
        nulls: Columns | None,
        others: Mapping[str, Columns | None],
        **table: Unpack[TableKeywords],
    ) -> "OutcomeNames":
        """A pattern passes over the columns that `others` give another role."""
        asked = columns_of(data, "outcomes", {**others, "outcomes": outcomes}, **table)
        known = columns_of(data, "null_outcomes", {**others, "null_outcomes": nulls}, **table)
        listed, null = set(asked), set(known)
        columns = asked + [name for name in dict.fromkeys(known) if name not in listed]
        return cls(columns, len(asked), [i for i, name in enumerate(columns) if name in null])

    def position(self, name: object, keyword: str) -> int:
        found = Header(self.columns).find(str(name))
        if found is None:
            raise DataError(f"{keyword} names {name!r}, which is not among the outcomes: {listing(self.columns)}.")
        return found

    def pairs(self, pairs: Iterable[Sequence[str]]) -> list[tuple[int, int]]:
        found = []
        for pair in pairs:
            positions = {self.position(name, "dependent_pairs") for name in _listed(pair)}
            if len(positions) != 2:
                raise DataError(
                    f"dependent_pairs holds {pair!r}; give pairs of different outcomes, as in [('y1', 'y2')]."
                )
            found.append((min(positions), max(positions)))
        return found


def _listed(pair: object) -> list[object]:
    return list(pair) if isinstance(pair, Iterable) and not isinstance(pair, str) else []
