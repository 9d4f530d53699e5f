"""A result as one self-contained HTML page."""

import base64
import io
import os
import platform
import warnings
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..errors import DataError
from ..results import wording
from .html import templates
from .outline import sections
from .plots import FIGURE_INCHES

if TYPE_CHECKING:
    from ..results.result import Result

# The libraries whose versions can change a number.
LIBRARIES = ("proxicausal", "numpy", "scipy", "pandas", "pyarrow", "formulaic")


def write(result: "Result", path: Path) -> None:
    """The page appears whole or not at all, and an older one survives a failure."""
    if path.exists() and not path.is_file():
        raise DataError(f"Cannot write the report to {str(path)!r}: name a file, such as 'report.html'.")
    source = result.call and result.call.source
    if source and os.path.realpath(source) == os.path.realpath(path):
        raise DataError(f"The report would overwrite the data in {source!r}. Name another file, such as 'report.html'.")
    page = render(result)
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
        draft.replace(path)
    except OSError as error:
        raise DataError(f"Cannot write the report to {str(path)!r}: {error.strerror}.") from error
    finally:
        draft.unlink(missing_ok=True)


def render(result: "Result") -> str:
    estimates, *others = sections(result)
    return (
        templates()
        .get_template("report.html")
        .render(
            title=result.title,
            question=result.question(),
            headline=result.headline(),
            estimates=estimates,
            figures={title: _picture(draw) for title, draw in result.figures().items()},
            sections=others,
            level=wording.level(result.alpha),
            code=_code(result),
            versions=[f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in LIBRARIES)],
        )
    )


def _code(result: "Result") -> str | None:
    """Python that gives the result again: its own call, or those of the fits that it compares."""
    if result.call:
        return result.call.code()
    calls = [f"{code}\nfits[{name!r}] = fit" for name, code in result.details.get("calls", {}).items()]
    return "\n\n".join(["fits = {}", *calls, "pc.compare(fits)"]) if calls else None


def _picture(draw: Callable[[Axes], object]) -> str:
    """An SVG as a data address: inside an image element, nothing in it can run."""
    figure = Figure(FIGURE_INCHES, layout="constrained")
    ax = figure.subplots()
    draw(ax)
    figure.set_figheight(getattr(ax, "preferred_height", FIGURE_INCHES[1]))
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables on the page hold the same names
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
