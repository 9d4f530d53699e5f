"""Which columns are the outcomes: names, patterns and pairs."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...data import Columns, Data, as_names, column_names, listing
from ...errors import DataError
from ...io.names import Header

_WILDCARD = re.compile(r"[*?\[]")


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
        cls, data: Data, outcomes: Columns, nulls: Columns | None, others: Mapping[str, Columns | None]
    ) -> "OutcomeNames":
        """A pattern passes over the columns that `others` give another role."""
        asked, known = as_names(outcomes, "outcomes"), as_names(nulls, "null_outcomes")
        if any(map(_WILDCARD.search, asked + known)):
            taken = [name for keyword, given in others.items() for name in as_names(given, keyword)]
            header = Header(column_names(data, taken + asked))
            skipped = {header.find(name) for name in _with_term_inputs(taken, header)}
            asked = _spelled_out(asked, header, skipped, "outcomes")
            known = _spelled_out(known, header, skipped, "null_outcomes")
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


def _with_term_inputs(names: Sequence[str], header: Header) -> list[str]:
    """The names, and the words of those that are formulaic terms."""
    terms = [name for name in names if header.find(name) is None]
    return [*names, *(word for term in terms for word in re.findall(r"[^\W\d]\w*", term))]


def _spelled_out(names: Sequence[str], header: Header, skipped: Collection[int | None], keyword: str) -> list[str]:
    """A real column wins over a pattern, and a column is matched once."""
    found: list[str] = []
    literal = {name for name in names if not _WILDCARD.search(name) or header.find(name) is not None}
    for name in names:
        if name in literal:
            found.append(name)
            continue
        pattern = re.compile(fnmatch.translate(name))
        matches = [column for i, column in enumerate(header.names) if pattern.match(column) and i not in skipped]
        if not matches:
            raise DataError(f"{keyword} has the pattern {name!r}, which matches none of {listing(header.names)}.")
        seen = literal.union(found)
        found += [column for column in matches if column not in seen]
    return found
