"""The chart and the misses that open the pages on validation and on benchmarks, made from those pages' own tables."""

import re
from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure

from proxicausal.presentation.plots import ADJUSTED, CRUDE, GUIDE

from . import pages
from .design import FEWEST_FOR_WIDTH, MISSED

TITLE = "At a glance"
LOSS = "a loss"


def tables(page):
    """The rows of each family's tables, as dicts, by the family's title."""
    found = {}
    for section in (pages.DOCS / page).read_text(encoding="utf-8").split("\n## ")[1:]:
        title, _, text = section.partition("\n")
        rows = []
        for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
            header, _, *lines = (
                [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in table.splitlines()
            )
            rows += [dict(zip(header, line, strict=True)) for line in lines]
        if rows and title not in (TITLE, "How to read the tables"):
            found[title] = rows
    return found


def _number(cell):
    return float(re.search(r"[\d,.]+", cell).group().replace(",", ""))


def _link(title):
    return f"[{title}](#{re.sub(r'[^a-z0-9 ]', '', title.lower()).replace(' ', '-')})"


def _chart(name, values, label, target, is_bad, scale):
    """A dot for each row, in a line for each family."""
    figure = Figure((7.5, 0.9 + 0.2 * len(values)), layout="constrained")
    ax, rng = figure.subplots(), np.random.default_rng(0)
    for line, own in enumerate(values.values()):
        colours = [CRUDE if is_bad(value) else ADJUSTED for value in own]
        ax.scatter(own, line + rng.uniform(-0.25, 0.25, len(own)), 10, colours, alpha=0.7, linewidths=0, clip_on=False)
    ax.axvline(target, color=GUIDE, linewidth=1)
    ax.set(xscale=scale, xlabel=label, yticks=range(len(values)), yticklabels=list(values), ylim=(len(values), -1))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.tick_params(labelsize=8)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(pages.DOCS / "images" / f"{name}.png", dpi=100)
    return f"![{label}, for each row of the tables below](images/{name}.png)"


def _misses(found, also=lambda row: False):
    def named(row):
        return row.get("Figure") or f"{row['Method']} ({row['Design']})"

    missed = {
        title: dict.fromkeys(named(row) for row in rows if row.get("") == MISSED or also(row))
        for title, rows in found.items()
    }
    lines = [f"- {_link(title)}: {'; '.join(names)}." for title, names in missed.items() if names]
    return "\n".join(["Where it falls short:", "", *lines]) if lines else "No target is missed."


def of_validation(most_wrong=8):
    found = tables("validation.md")

    def wrong(row):
        covered = 100 if row["Coverage %"] == "-" else _number(row["Coverage %"])
        return (100 - covered) * (1 - _number(row["Refused %"]) / 100)

    def shown(row):
        return "Coverage %" in row and int(row["Runs"]) >= FEWEST_FOR_WIDTH and "untestable" not in row["Design"]

    values = {title: own for title, rows in found.items() if (own := [wrong(row) for row in rows if shown(row)])}
    label = "Samples whose 95% interval is wrong (%)"
    chart = _chart("validation", values, label, 5, lambda value: value > most_wrong, "linear")
    caption = (
        f"A dot is a design with at least {FEWEST_FOR_WIDTH} runs whose fault, if it has one, data can expose. "
        f"Those past {most_wrong}% are orange and listed below; some are past it by chance. "
        "An unbounded interval or a refusal is not wrong; the tables count both."
    )
    pages.write(
        "validation.md",
        "overview",
        TITLE,
        [chart, caption, _misses(found, lambda row: shown(row) and wrong(row) > most_wrong)],
    )


def of_benchmarks(target, reasons):
    """`reasons` says why a method is slow, by its name."""
    found, losses = tables("benchmarks.md"), defaultdict(list)
    timed = {title: [row for row in rows if row.get("Speed-up")] for title, rows in found.items()}
    for row in (row for rows in timed.values() for row in rows if LOSS in row["Speed-up"]):
        losses[row["Method"]].append(row["Rows × columns"])
    values = {title: [max(_number(row["Speed-up"]), 0.05) for row in rows] for title, rows in timed.items() if rows}
    chart = _chart("benchmarks", values, "The peer's time over ours", target, lambda value: value < target, "log")
    rows = [[name, "; ".join(sizes), reasons.get(name, "Not profiled")] for name, sizes in losses.items()]
    table = pages.table([f"Under {target}× its peer", "At rows × columns", "Where the time goes"], rows)
    pages.write("benchmarks.md", "overview", TITLE, [chart, table, _misses(found)])
