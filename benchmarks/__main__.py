"""Time every method beside its peer, and print or write the tables."""

import warnings
from functools import partial

import proxicausal as pc
from validation import overview, pages

from .case import best_time, seconds
from .measure import peak_megabytes, run_command

# Rows, and the factor on the usual number of columns.
SIZES = ((1_000, 1), (100_000, 1), (1_000_000, 1), (10_000, 10))
HEADER = ["Method", "Rows × columns", "Python", "Added MB", "Command", "Its peak MB", "Peer", "Its time", "Speed-up"]
TARGET_SPEED_UP = 2


def row(case, rows, widen):
    simulation = case.simulate(rows, widen)
    label = [case.name, f"{len(simulation.data):,} × {simulation.data.shape[1]:,}"]
    fit = partial(case.fit, simulation)
    try:
        ours = best_time(fit)
    except pc.NotIdentifiedError:
        return [*label, "refused", *[""] * 6]
    elapsed, peak = run_command(case, simulation)
    cells = [*label, seconds(ours), f"{peak_megabytes(fit):.0f}", seconds(elapsed), f"{peak:.0f}", case.peer_name]
    if case.peer is None or rows * widen > case.peer_rows:
        return [*cells, "not run", ""]
    with warnings.catch_warnings(action="ignore"):
        theirs = best_time(partial(case.peer, simulation))
    ratio = f"{theirs / ours:,.1f}×"
    return [*cells, seconds(theirs), ratio if theirs >= TARGET_SPEED_UP * ours else f"**{ratio}, a loss**"]


def main():
    parser = pages.parser(__doc__)
    parser.add_argument("--most-rows", type=int, default=max(SIZES)[0], help="skip larger tables")
    options = parser.parse_args()
    sizes = [size for size in SIZES if size[0] <= options.most_rows and not options.figures]
    for family, module in pages.families("benchmarks", options.families).items():
        print(f"\n## {module.TITLE}\n")
        cases = [case for case in module.CASES if options.only in case.name]
        tables = [pages.table(HEADER, (row(case, *size) for case in cases for size in sizes))]
        if hasattr(module, "figures") and not options.only:
            tables.append(pages.figures_table(module.figures()))
        if options.write:
            pages.write("benchmarks.md", family, module.TITLE, tables)
    if options.write:
        cases = (case for module in pages.families("benchmarks").values() for case in module.CASES)
        overview.of_benchmarks(TARGET_SPEED_UP, {case.name: case.slow_part for case in cases})


if __name__ == "__main__":
    main()
