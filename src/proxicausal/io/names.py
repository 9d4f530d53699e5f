"""Finding the columns that the roles name, in headers as people type them."""

import difflib
import fnmatch
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from ..errors import DataError

# Titles and notes above a table take a few rows; a header lower than this is not looked for.
HEADER_SEARCH_ROWS = 100
# How many names an error message lists before it says how many more there are.
NAMES_SHOWN = 12
# How much of a cell or a row a message shows.
CHARACTERS_SHOWN = 80
WILDCARD = re.compile(r"[*?\[]")


def fold(name: str) -> str:
    """A name without the differences of case, spacing and Unicode form that nobody means."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("\ufeff", "").casefold().split())


def loosely(value: object) -> str | float:
    """A value however it is typed: 1, 1.0, "1" and True are one, and so are "No" and "no"."""
    text = fold(str(value))
    try:
        return float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        return text


def digits_in_order(name: str) -> list[str | int]:
    """A sort key that puts "part2" before "part10"."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", name))]


def listing(names: Sequence[object]) -> str:
    shown = ", ".join(repr(name) for name in names[:NAMES_SHOWN])
    return shown if len(names) <= NAMES_SHOWN else f"{shown} and {len(names) - NAMES_SHOWN:,} more"


def find_header(rows: Iterable[Sequence[str]], wanted: Sequence[str]) -> tuple[tuple[int, int], int]:
    """The first row that holds most of the wanted names: ((names held, cells filled), row number)."""
    # A formulaic term names its columns among other words.
    names = set(map(fold, wanted))
    words = names | {word for name in names for word in re.findall(r"\w+", name) if not word.isdigit()}
    patterns = list(filter(WILDCARD.search, names))
    best = ((0, 0), 0)
    for number, row in enumerate(rows):
        cells = [fold(cell) for cell in row if cell.strip()]
        held = words.intersection(cells) | {pattern for pattern in patterns if fnmatch.filter(cells, pattern)}
        score = (len(held), len(cells))
        # Until a name is found, the first of the widest rows is the best guess to show the user.
        if score[0] > best[0][0] or (not best[0][0] and score > best[0]):
            best = (score, number)
            if names and names <= held:
                break
    return best


def choose_sheet(scores: Mapping[str, tuple[int, int]], sheet: str | None) -> str:
    """The sheet that is named, or else the one whose header has the best of `find_header`'s scores."""
    names = list(scores)
    if sheet is not None:
        if (found := Header(names).find(str(sheet))) is None:
            raise DataError(f"sheet names {sheet!r}, but the file has {listing(names)}.")
        return names[found]
    best = max(names, key=scores.__getitem__)
    rivals = [name for name in names if 0 < scores[name][0] == scores[best][0]]
    if len(rivals) > 1:
        raise DataError(f"{listing(rivals)} all hold the named columns. Name the one you mean as sheet.")
    return best


class Header:
    """A table's column names. An exact match wins; failing that, case and spacing are ignored."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._exact = _positions(names)

    @cached_property
    def _folded(self) -> dict[str, list[int]]:
        return _positions(map(fold, self.names))

    def find(self, name: str) -> int | None:
        found = self._exact.get(name) or self._folded.get(fold(name))
        if found and len(found) > 1:
            raise DataError(
                f"{name!r} matches {len(found)} columns: {listing([self.names[i] for i in found])}. "
                "Give them different names."
            )
        return found[0] if found else None

    def position(self, name: str, keyword: str) -> int:
        found = self.find(name)
        if found is not None:
            return found
        nearest = difflib.get_close_matches(fold(name), self._folded, n=1, cutoff=0.5)
        hint = f" Did you mean {self.names[self._folded[nearest[0]][0]].strip()!r}?" if nearest else ""
        known = listing([each[:CHARACTERS_SHOWN] for each in self.names])
        raise DataError(f"{keyword} names {name!r}, which is not a column.{hint} The table has {known or 'none'}.")


def _positions(names: Iterable[str]) -> dict[str, list[int]]:
    positions = defaultdict(list)
    for position, name in enumerate(names):
        positions[name].append(position)
    return dict(positions)
