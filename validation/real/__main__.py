"""Rerun every real benchmark, and write the tables and the chart of docs/real-benchmarks.md."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small

from .. import pages
from ..__main__ import PUBLISHED_SEED
from ..examples import PICTURE_DPI
from . import confounded, observed, scores

PAGE = "real-benchmarks.md"
CASES = [*observed.CASES, *confounded.CASES]


def main():
    found = []
    for case in CASES:
        try:
            found.append(scores.Score.of(case, PUBLISHED_SEED))
        except FileNotFoundError as absent:
            print(f"{case.name}: skipped, as {absent.filename} is not here. Set PROXICAUSAL_DATA to its folder.")
    totals = pages.figures_table(scores.totals(found))
    print()
    single = scores.single_answers(each for each in found if each.size == 1)
    print()
    repeated = scores.repeated_answers(each for each in found if each.size > 1)
    if len(found) < len(CASES):
        print(f"\n{PAGE} is left as it is, since it needs every case.")
        return
    pages.write(PAGE, "totals", "Totals", [totals])
    pages.write(PAGE, "answers", "Each case", [single, repeated])
    scores.chart(found).savefig(pages.DOCS / "images" / "real-errors.png", dpi=PICTURE_DPI)


if __name__ == "__main__":
    main()
