"""Run the simulations, and print or write their tables. The exit status is 1 if any figure is missed."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the samples run side by side instead

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from . import ablations, overview, pages
from .design import HEADER, MISSED, table_row

# Development uses seeds below a million; the published tables start here.
PUBLISHED_SEED = 7_000_000


def designs(module):
    """Every design that the family runs: its own, and then each ablation's two."""
    return [*module.DESIGNS, *(each for ablation in module.ABLATIONS for each in (ablation.design, ablation.without))]


def run_one(family, index, seed):
    return designs(pages.families("validation", [family])[family])[index].run(seed)


def run_family(pool, family, module, options):
    """The family's tables for the pages on validation and on safeguards."""
    every = designs(module)

    def samples(index):
        seeds = range(options.seed, options.seed + max(2, round(every[index].runs * options.share)))
        return list(pool.map(partial(run_one, family, index), seeds, chunksize=5))

    found = {}
    if not options.safeguards:
        wanted = [i for i, each in enumerate(module.DESIGNS) if options.only in f"{each.method} {each.name}"]
        tables = [] if options.figures else [pages.table(HEADER, (table_row(every[i], samples(i)) for i in wanted))]
        if hasattr(module, "figures") and not options.only:
            tables.append(pages.figures_table(module.figures(options.seed)))
        found["validation.md"] = tables
    if options.safeguards or not (options.only or options.figures):
        positions = zip(module.ABLATIONS, range(len(module.DESIGNS), len(every), 2), strict=True)
        rows = (
            ablations.table_row(each, samples(i), samples(i + 1))
            for each, i in positions
            if options.only in each.safeguard
        )
        found["safeguards.md"] = [pages.table(ablations.HEADER, rows)]
    return found


def main():
    parser = pages.parser(__doc__)
    parser.add_argument("--safeguards", action="store_true", help="run only the removal of each safeguard")
    parser.add_argument("--share", type=float, default=1.0, help="the share of each design's runs to make")
    parser.add_argument("--seed", type=int, default=PUBLISHED_SEED, help="the first seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="the number of processes")
    options = parser.parse_args()
    missed = False
    with ProcessPoolExecutor(options.jobs) as pool:
        for family, module in pages.families("validation", options.families).items():
            print(f"\n## {module.TITLE}\n")
            for page, tables in run_family(pool, family, module, options).items():
                missed |= any(MISSED in table for table in tables)
                if options.write and any(tables):
                    pages.write(page, family, module.TITLE, tables)
    if options.write:
        overview.of_validation()
    return missed


if __name__ == "__main__":
    sys.exit(main())
