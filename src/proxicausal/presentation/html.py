"""Summaries as HTML."""

from collections.abc import Sequence
from functools import cache

import jinja2

from ..results import Result
from .outline import Section, sections


@cache
def templates() -> jinja2.Environment:
    """Autoescaping keeps users' text from becoming markup."""
    return jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)


def summary(result: Result) -> str:
    return render(result.title, result.headline(), sections(result))


def render(title: str, headline: str, parts: Sequence[Section]) -> str:
    return templates().get_template("summary.html").render(title=title, headline=headline, sections=parts)
