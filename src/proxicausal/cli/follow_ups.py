"""Commands for the functions that take a fit: they take `proximal`'s options, and fit first."""

import argparse
from dataclasses import replace
from typing import Any

import pandas as pd

import proxicausal as pc

from ..errors import DataError
from ..results.conditional import ConditionalEffects
from .options import items

COMMANDS = ("compare", "sensitivity", "heterogeneity", "policy")


def add_options(parser: argparse.ArgumentParser, command: str) -> None:
    parser.description = (getattr(ConditionalEffects, command, None) or getattr(pc, command)).__doc__.split("\n\n")[0]
    if command == "compare":
        parser.add_argument("--methods", type=items, required=True, metavar="A,B,...", help="The methods to compare.")
    if command == "heterogeneity":
        parser.add_argument("--rows", metavar="FILE", help="Also predict the effect at each row of this file.")
    if command == "policy":
        parser.add_argument("--cost", type=float, default=0.0, metavar="NUMBER", help="In the outcome's units.")
        parser.add_argument("--lower-is-better", action="store_true", help="The outcome is a harm.")


def run(command: str, arguments: dict[str, Any]) -> pc.Result:
    if command == "sensitivity":
        return pc.sensitivity(pc.proximal(**arguments), arguments["data"])
    if command == "policy":
        rule = arguments.pop("cost"), arguments.pop("lower_is_better")
        return pc.proximal(**arguments).policy(*rule)
    if command == "heterogeneity":
        rows, fit = arguments.pop("rows"), pc.proximal(**arguments)
        tables = (
            {} if rows is None else {"Conditional effects": pd.DataFrame({"effect": fit.conditional_effects(rows)})}
        )
        return replace(fit.heterogeneity(), tables=tables)
    if "method" in arguments:
        raise DataError("compare takes --methods, in place of --method and --set.")
    methods = arguments.pop("methods")
    return pc.compare([pc.proximal(**arguments, method=method) for method in methods])
