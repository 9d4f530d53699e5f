"""Memory and time on Parquet data larger than memory. For one size: `python -m benchmarks.families.large ROWS`.

The folder that is analysed holds hard links to at most 40 distinct parts, so it takes 1.9 GB of disk
however long it is, and its reads come from the system's cache: the times leave out a slow disk.
"""

import argparse
import os
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from proxicausal.datasets import linear_proxies
from validation.pages import Figure, figures_table

from ..case import seconds
from ..measure import command_line, run_python

TITLE = "Large data"
CASES = []
METHODS = ("g-formula", "pmmr")
COVARIATES = 20  # with the outcome, the treatment and two proxies, 24 columns
# Ten million distinct rows: copies of fewer would make chance patterns significant, and so trigger refits.
PART_ROWS, DISTINCT_PARTS = 250_000, 40
SHORT, LONG = 1_000_000, 10_000_000
MOST_MEGABYTES, MOST_GROWTH = 1000, 0.3


@dataclass(frozen=True)
class Run:
    elapsed: float
    processor: float
    peak: float

    def __str__(self):
        return f"{self.peak:,.0f} MB, {seconds(self.elapsed)} ({seconds(self.processor)} of CPU)"


@contextmanager
def runner():
    """Gives a function that runs the command line with a method on a number of rows."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for seed in range(DISTINCT_PARTS):
            simulation = linear_proxies(PART_ROWS, seed=seed, covariates=COVARIATES)
            simulation.data.to_parquet(root / str(seed))

        def run(method, rows):
            folder = Path(tempfile.mkdtemp(dir=root))
            for i in range(rows // PART_ROWS):
                os.link(root / str(i % DISTINCT_PARTS), folder / f"part-{i}.parquet")
            before = os.times()
            words = command_line("proximal", folder, {**simulation.roles, "method": method})
            elapsed, peak = run_python("-m", "proxicausal", *words)
            after = os.times()
            spent = after.children_user + after.children_system - before.children_user - before.children_system
            return Run(elapsed, spent, peak)

        yield run


def figures():
    with runner() as run:
        for method in METHODS:
            short, long = run(method, SHORT), run(method, LONG)
            growth, slowing = long.peak / short.peak - 1, long.processor / short.processor
            yield Figure(f"`{method}`, {SHORT:,} rows × 24 columns of Parquet", f"{short.peak:,.0f} MB")
            yield Figure(f"`{method}`, {LONG:,} rows", str(long), "under 1 GB", long.peak < MOST_MEGABYTES)
            yield Figure(f"`{method}`, change in the peak", f"{growth:+.0%}", "within 30%", abs(growth) < MOST_GROWTH)
            yield Figure(f"`{method}`, CPU time for ten times the rows", f"{slowing:.1f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, help=f"a multiple of {PART_ROWS:,}")
    parser.add_argument("--method", default=METHODS[0])
    options = parser.parse_args()
    if options.rows <= 0 or options.rows % PART_ROWS:
        parser.error(f"rows must be a multiple of {PART_ROWS:,}")
    with runner() as run:
        figures_table([Figure(f"`{options.method}`, {options.rows:,} rows", str(run(options.method, options.rows)))])


if __name__ == "__main__":
    main()
