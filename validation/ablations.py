"""What each safeguard does, and how its design fares with and without it."""

import inspect
import math

from proxicausal.safeguards import Safeguard

from .design import Performance

HEADER = ["Safeguard", "What it does, and why", "Source", "Design", "Wrong % with, without", "Width with, without"]


def safeguards(base=Safeguard):
    """The classes that have been imported, by name."""
    found = {}
    for each in base.__subclasses__():
        found |= safeguards(each) | ({each.name: each} if "name" in vars(each) else {})
    return found


def table_row(ablation, with_it, without_it):
    design, both = ablation.design, [Performance.of(samples) for samples in (with_it, without_it)]
    design.run(0)  # imports the safeguard
    rule = safeguards()[ablation.safeguard]
    widths = ["refused" if math.isnan(each.width) else f"{each.width:.3g}".replace("inf", "unbounded") for each in both]
    return [
        f"`{rule.name}`",
        " ".join(inspect.getdoc(rule).split("\n\n")[0].split()),
        rule.source,
        f"{design.method}: {design.name}",
        ", ".join(f"{100 * each.wrong:.0f}" for each in both),
        ", ".join(widths),
    ]
