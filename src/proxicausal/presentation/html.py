"""Summaries as HTML."""

from functools import cache
from typing import TYPE_CHECKING

import jinja2

from .outline import sections

if TYPE_CHECKING:
    from ..results.result import Result


@cache
def templates() -> jinja2.Environment:
    """Autoescaping keeps users' text from becoming markup."""
    return jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)


def fragment(result: "Result") -> str:
    template = templates().get_template("summary.html")
    return template.render(title=result.title, headline=result.headline(), sections=sections(result))
