"""Run the manual's examples. As a script, draw each page's picture from its last figure."""

import contextlib
import io
import re
import shlex
import tempfile

from proxicausal.cli import main as command_line

from .pages import DOCS

ROOT = DOCS.parent
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
PICTURE_DPI = 100


def code_blocks(page):
    """Python blocks, and `console` blocks of proxicausal commands. Blocks marked `sh` are not run."""
    return re.findall(r"^```(python|console)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def data_files(page):
    return re.findall(r'DATA / "([^"]+)"', page.read_text(encoding="utf-8"))


def run_page(page):
    """Run a page's blocks in order, in the current folder, and return the names that they define."""
    names = {}
    for language, code in code_blocks(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
            continue
        for command in re.findall(r"^(?:\$ )?proxicausal (.*)", code.replace("\\\n", " "), re.MULTILINE):
            if command_line(shlex.split(command, comments=True)) != 0:
                raise RuntimeError(f"{page.name}: proxicausal {command} failed")
    return names


def draw_pictures():
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    for page in PAGES:
        picture = DOCS / "images" / f"{page.stem.lower()}.png"
        if code_blocks(page) and f"images/{picture.name}" in page.read_text(encoding="utf-8"):
            with (
                tempfile.TemporaryDirectory() as folder,
                contextlib.chdir(folder),
                contextlib.redirect_stdout(io.StringIO()),
            ):
                run_page(page)
            plt.gcf().savefig(picture, dpi=PICTURE_DPI)
            plt.close("all")
            print(picture.name)


if __name__ == "__main__":
    draw_pictures()
