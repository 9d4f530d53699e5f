"""Summaries as plain text."""

import textwrap
from collections.abc import Sequence

from ..results import Result
from ..results.wording import printable
from .outline import Section, sections

LINE_WIDTH = 100


class Text(str):
    """A string that shows as itself, without quotes, at a prompt."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def summary(result: Result) -> Text:
    return render(result.title, result.headline(), sections(result))


def render(title: str, headline: str, parts: Sequence[Section]) -> Text:
    lines = [printable(title), "=" * len(title), _wrap(headline)]
    for section in parts:
        lines += ["", printable(section.heading), *_aligned(section.table)]
        lines += [_wrap(sentence, "  - ", "    ") for sentence in section.sentences]
    return Text("\n".join(lines))


def _wrap(sentence: str, first: str = "", rest: str = "") -> str:
    return textwrap.fill(
        printable(sentence), LINE_WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def _aligned(table: Sequence[Sequence[str]]) -> list[str]:
    table = [[printable(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in table]
