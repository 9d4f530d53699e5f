"""Where a command's result goes."""

import argparse
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import DataError
from ..presentation.outputs import Output, identity
from ..results.call import files_among

STANDARD_OUTPUT = 1


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--json", action="store_true", help="Print strict JSON in place of the summary.")
    group.add_argument("--report", metavar="FILE", help="Also write a self-contained HTML report.")
    group.add_argument("--plot", metavar="FILE", help="Also save the plot, as .png, .svg or .pdf.")


@dataclass(frozen=True)
class Destination:
    json: bool
    report: Output | None
    plot: Output | None

    @classmethod
    def take_from(cls, given: dict[str, Any]) -> "Destination":
        """Check the paths before the fit, which may be long."""
        names = {"report": given.pop("report"), "plot": given.pop("plot")}
        if names["plot"]:
            names["plot"] = _with_plot_ending(names["plot"])
        inputs = files_among(given.get("data"), given.get("graph"), given.get("rows"))
        outputs = {what: Output.checked(what, name, inputs) for what, name in names.items() if name is not None}
        taken = {identity(STANDARD_OUTPUT): "printed result"}
        for what, output in outputs.items():
            if (other := taken.setdefault(identity(output.path), what)) != what:
                raise DataError(f"The {what} and the {other} would both go to {output.name!r}. Give each its own file.")
        return cls(given.pop("json"), outputs.get("report"), outputs.get("plot"))

    def write(self, result: Any, introduction: str | None) -> None:
        picture = _picture(result, self.plot.name) if self.plot else b""  # first, so that its failure changes no file
        if self.report:
            result.report(self.report.name)
        if self.plot:
            self.plot.write(picture)
        if introduction and not self.json:
            print(introduction)
        print(result.to_json() if self.json else result.summary())


def _with_plot_ending(name: str) -> str:
    from matplotlib.backend_bases import FigureCanvasBase

    if not _format(name):
        return name if name.endswith(("/", "\\")) else f"{name.rstrip('.')}.png"
    if _format(name) not in FigureCanvasBase.get_supported_filetypes():
        raise DataError(f"Cannot save the plot as {name!r}. End its name in .png, .svg or .pdf.")
    return name


def _format(name: str) -> str:
    return Path(name).suffix[1:].lower()


def _picture(result: Any, name: str) -> bytes:
    import matplotlib

    matplotlib.use("agg")
    figure, buffer = result.plot().figure, io.BytesIO()
    try:
        figure.savefig(buffer, format=_format(name), dpi=150)
    except Exception as error:  # a format's own program, such as LaTeX for .pgf, may be missing or fail in any way
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataError(
            f"Cannot save the plot as {name!r}: {cause}. A .png, .svg or .pdf needs no other program."
        ) from error
    return buffer.getvalue()
