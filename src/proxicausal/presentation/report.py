"""A result as one self-contained HTML page."""

import base64
import io
import os
import platform
from collections.abc import Callable
from importlib.metadata import version
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..results import wording
from ..warning_filters import filtered
from .html import templates
from .outline import sections
from .outputs import Output
from .plots import FIGURE_INCHES

if TYPE_CHECKING:
    from ..results.result import Result

# The libraries whose versions can change a number.
LIBRARIES = ("proxicausal", "numpy", "scipy", "pandas", "pyarrow", "formulaic")


def write(result: "Result", path: str | os.PathLike[str]) -> None:
    output = Output.checked("report", path, result.call.inputs if result.call else ())
    output.write(render(result).encode(errors="backslashreplace"))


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
            code=result.call and result.call.code(),
            versions=[f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in LIBRARIES)],
        )
    )


def _picture(draw: Callable[[Axes], object]) -> str:
    """An SVG as a data address: inside an image element, nothing in it can run."""
    buffer = io.BytesIO()
    with filtered("ignore", "Glyph .* missing"):  # the tables on the page hold the same names
        figure = Figure(FIGURE_INCHES, layout="constrained")
        ax = figure.subplots()
        draw(ax)
        figure.set_figheight(getattr(ax, "preferred_height", FIGURE_INCHES[1]))
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
