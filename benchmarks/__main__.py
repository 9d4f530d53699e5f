"""Time every method beside its peer, and print or write the tables."""

import compileall
from contextlib import suppress
from functools import partial

import proxicausal as pc
from validation import overview, pages

from .case import SLOW_SECONDS, seconds, simulated, simulated_time
from .measure import peak_megabytes, run_command
from .slow_parts import SLOW_PARTS

MILLION = 1_000_000
# Rows, and the factor on the usual number of columns.
SIZES = ((1_000, 1), (100_000, 1), (MILLION, 1), (10_000, 10))
HEADER = ["Method", "Rows × columns", "Python", "Added MB", "Command", "Its peak MB", "Peer", "Its time", "Speed-up"]
TARGET_SPEED_UP = 2
# In seconds. With these limits all the families together take about a quarter of an hour.
LONGEST_FIT, LONGEST_COMMAND = 30, 8
NOT_RUN = "not run"


def rows_of(case, sizes):
    """A million rows are left out where a hundred thousand say that they would take too long."""
    for rows, widen in sizes:
        with suppress(pc.NotIdentifiedError):
            if rows == MILLION and 10 * simulated_time(case, MILLION // 10, 1, None) > LONGEST_FIT:
                continue
        yield row(case, rows, widen)


def row(case, rows, widen):
    simulation = simulated(case, rows, widen)
    label = [case.name, f"{len(simulation.data):,} × {simulation.data.shape[1]:,}"]
    try:
        ours = simulated_time(case, rows, widen, None)
    except pc.NotIdentifiedError:
        return [*label, "refused", *[""] * 6]
    added = NOT_RUN if ours > SLOW_SECONDS else f"{peak_megabytes(partial(case.fit, simulation)):.0f}"
    command = [NOT_RUN, ""]
    if ours <= LONGEST_COMMAND:
        elapsed, peak = run_command(case, simulation)
        command = [seconds(elapsed), f"{peak:.0f}"]
    cells = [*label, seconds(ours), added, *command, case.peer_name]
    if case.peer is None or rows * widen > case.peer_rows or (widen == 1 and rows > case.narrow_peer_rows):
        return [*cells, NOT_RUN, ""]
    theirs = simulated_time(case, rows, widen, case.peer)
    ratio = f"{theirs / ours:,.1f}×"
    return [*cells, seconds(theirs), ratio if theirs >= TARGET_SPEED_UP * ours else f"**{ratio}, a loss**"]


def main():
    parser = pages.parser(__doc__)
    parser.add_argument("--most-rows", type=int, default=max(SIZES)[0], help="skip larger tables")
    options = parser.parse_args()
    compileall.compile_dir(pc.__path__[0], quiet=1)  # as an installer does, so that no command is timed compiling
    sizes = [size for size in SIZES if size[0] <= options.most_rows and not options.figures]
    for family, module in pages.families("benchmarks", options.families).items():
        print(f"\n## {module.TITLE}\n")
        cases = [case for case in module.CASES if options.only in case.name]
        tables = [pages.table(HEADER, (cells for case in cases for cells in rows_of(case, sizes)))]
        if hasattr(module, "figures") and not options.only:
            tables.append(pages.figures_table(module.figures()))
        if options.write:
            pages.write("benchmarks.md", family, module.TITLE, tables)
    if options.write:
        overview.of_benchmarks(TARGET_SPEED_UP, SLOW_PARTS)


if __name__ == "__main__":
    main()
