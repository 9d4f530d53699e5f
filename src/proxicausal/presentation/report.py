"""A result as one self-contained HTML page."""

import base64
import io
import os
import platform
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..data.arms import Arms
from ..results import Effect, Result, table_one, wording
from ..warning_filters import filtered
from .html import templates
from .outline import Section, sections
from .outputs import Output
from .plots import FIGURE_INCHES

# The libraries whose versions can change a number.
LIBRARIES = ("proxicausal", "numpy", "scipy", "pandas", "pyarrow", "formulaic")


def write(result: Result, path: str | os.PathLike[str]) -> None:
    output = Output.checked("report", path, result.call.inputs if result.call else ())
    output.write(render(result).encode(errors="backslashreplace"))


def render(result: Result) -> str:
    result, labels = labelled(result), result.sample.labels
    estimates, *others = sections(result)
    if labels:
        others.append(Section("Columns", (["Name", "Label"], *map(list, labels.items()))))
    arms = result.sample.arms
    return (
        templates()
        .get_template("report.html")
        .render(
            title=result.title,
            question=result.question(),
            headline=result.headline(),
            estimates=estimates,
            figures={title: _picture(draw) for title, draw in result.figures().items()},
            table_one=arms and _table_one(arms, labels),
            overlap=arms and arms.sums.overlap is not None and _picture(result.plot_overlap),
            sections=others,
            level=wording.level(result.alpha),
            code=result.call and result.call.code(),
            versions=[f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in LIBRARIES)],
        )
    )


def labelled(result: Result) -> Result:
    """The same result, with the file's labels for its treatments and outcomes."""
    labels = result.sample.labels

    def relabelled(effect: Effect) -> Effect:
        # A row with a label of its own does not show its term, which its result may then use as a key.
        shown = ("treatment", "outcome", "term" if effect.label is None else "label")
        changes: dict[str, Any] = {key: labels[name] for key in shown if (name := getattr(effect, key)) in labels}
        return replace(effect, **changes)

    return replace(result, effects=tuple(map(relabelled, result.effects))) if labels else result


def _table_one(arms: Arms, labels: Mapping[str, str]) -> Section:
    largest = "" if len(arms.groups) == 2 else " the largest"
    note = f"A standardised difference is{largest} against the first group, in their pooled standard deviation."
    return Section("The rows, by treatment", tuple(table_one.as_text(arms, labels)), (note,))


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
