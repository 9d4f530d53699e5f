"""Choosing a subcommand, running it, and printing its result or its error."""

import argparse
import inspect
import io
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import proxicausal

from ..errors import DataError, NotIdentifiedError

# Only the chosen command's function is imported, which keeps --help instant.
COMMANDS = {
    "demo": "the effect of job training, from real data",
    "proximal": "an effect from a treatment proxy and an outcome proxy",
    "proximal-distribution": "each arm's whole distribution, and quantile effects",
    "proximal-longitudinal": "treatment that changes over time",
    "proximal-mediation": "direct and indirect effects",
    "proximal-pool": "one treatment, and candidate proxies of which some may be invalid",
    "parallel-outcomes": "effects from several outcomes, with no proxy",
    "select-proxies": "find valid proxies among many treatments",
    "instrumental": "an instrument, for a treatment that may be mismeasured",
    "identify": "whether a graph allows the effect to be found, and how",
    "compare": "several proximal methods side by side",
    "sensitivity": "how invalid a proxy must be to overturn an answer",
    "heterogeneity": "whether a proximal effect varies, between subgroups or with modifiers",
    "policy": "whom to treat, and what that gains",
    "restore-effect": "an effect from one proxy with known errors",
    "no-effect-test": "test for any effect, with categorical proxies",
    "negative-control-test": "look for confounding with only one proxy",
    "calibrate": "shift and widen estimates by the errors of many negative controls",
    "rank-test": "test the rank of a covariance block",
    "gin-test": "test the generalised independent noise condition",
}
ERROR_STATUS = 2
INTERRUPTED_STATUS = 130


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise DataError(f"{message}. See '{self.prog} --help'.")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label that the terminal cannot show
    try:
        _run(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (DataError, NotIdentifiedError, OSError) as error:
        from ..results.wording import printable

        print("proxicausal: error:", *map(printable, str(error).splitlines()), file=sys.stderr)
        return ERROR_STATUS
    except KeyboardInterrupt:
        return INTERRUPTED_STATUS
    return 0


def _run(arguments: list[str]) -> None:
    top = Parser(prog="proxicausal", description=proxicausal.__doc__)
    top.add_argument("--version", action="version", version=f"proxicausal {proxicausal.__version__}")
    choices = top.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    parsers = {name: choices.add_parser(name, help=text, allow_abbrev=False) for name, text in COMMANDS.items()}
    command = top.parse_args(arguments[:1]).command
    if command is None:
        top.print_help()
        return

    from . import cluster, demo, follow_ups, options, output

    parser, follows = parsers[command], command in follow_ups.COMMANDS
    name = "proximal" if follows else command.replace("-", "_")
    function: Any = demo.demo if command == "demo" else getattr(proxicausal, name)
    options.add_options(parser, function)
    if follows:
        follow_ups.add_options(parser, command)
    parameters = inspect.signature(function).parameters
    if {"data", "table"} & parameters.keys():
        cluster.add_options(parser)
    output.add_options(parser)
    given = vars(parser.parse_args(arguments[1:]))
    destination = output.Destination.take_from(given)
    given = options.arguments_for(function, given)
    with cluster.connected(given):
        leading = [given.pop("data")] if "table" in parameters else []
        result = follow_ups.run(command, given) if follows else function(*leading, **given)
    destination.write(result, demo.STORY if command == "demo" else None)
