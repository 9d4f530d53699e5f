"""Finding the families of a run, and writing its tables into the manual."""

import argparse
import pkgutil
import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from .design import MISSED

DOCS = Path(__file__).parent.parent / "docs"


@dataclass(frozen=True)
class Figure:
    """A measurement that does not fit the common table. `met` is `None` where there is no target."""

    what: str
    measured: str
    target: str = ""
    met: bool | None = None


def families(package, names=()):
    """The family modules of `package` by name: those in `names`, or all."""
    found = [module.name for module in pkgutil.iter_modules(import_module(f"{package}.families").__path__)]
    return {name: import_module(f"{package}.families.{name}") for name in names or found}


def parser(description):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("families", nargs="*", help="the families to run; all by default")
    # A page's section is replaced whole, so part of a family is never written.
    extent = options.add_mutually_exclusive_group()
    extent.add_argument("--only", default="", help="run only the rows whose name holds this text")
    extent.add_argument("--figures", action="store_true", help="run only the further figures")
    extent.add_argument("--write", action="store_true", help="put the tables into the manual")
    return options


def line(cells):
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"


def table(header, rows):
    """A Markdown table, printed as its rows arrive."""
    lines = []
    for row in rows:
        new = [line(row)] if lines else [line(header), "|" + "---|" * len(header), line(row)]
        print(*new, sep="\n", flush=True)
        lines += new
    return "\n".join(lines)


def figures_table(figures):
    verdicts = {None: "", True: "met", False: MISSED}
    rows = ([figure.what, figure.measured, figure.target, verdicts[figure.met]] for figure in figures)
    return table(["Figure", "Measured", "Target", ""], rows)


def write(page, family, title, tables):
    """Replace the family's section of a page, or add it at the end."""
    path, marker = DOCS / page, f"<!-- {family} -->"
    section = "\n\n".join([marker, f"## {title}", *filter(None, tables)]) + "\n\n"
    text = path.read_text(encoding="utf-8").rstrip() + "\n\n"
    old = re.search(rf"{marker}.*?(?=<!-- |\Z)", text, re.DOTALL)
    text = text.replace(old.group(), section) if old else text + section
    path.write_text(text.rstrip() + "\n", encoding="utf-8")
