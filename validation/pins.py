"""Store every method's numbers, or compare them with stored ones, to show that a refactoring changed none."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import json
import sys
from functools import partial
from pathlib import Path

import numpy as np

import proxicausal as pc

from .pages import families

CASE_ROWS = 2000
SEEDS = (0, 1)
# Sums in another order, and iterative solvers, differ by less than this.
TOLERANCE = {"rtol": 1e-6, "atol": 1e-9, "equal_nan": True}


def calls(family):
    """A function that gives a result, for each benchmark case and a few seeds of each design."""
    for case in getattr(families("benchmarks").get(family), "CASES", ()):
        yield f"case {case.function} {case.name}", lambda case=case: case.fit(case.simulate(CASE_ROWS, 1))
    for design in families("validation", [family])[family].DESIGNS:
        for seed in SEEDS:
            yield f"{design.method}: {design.name}, seed {seed}", partial(design.fit, design.simulate(seed=seed))


def numbers(call):
    try:
        result = call()
    except (pc.NotIdentifiedError, pc.DataError):
        return {"refused": []}
    columns = ["estimate", "std_error", "p_value", "conf_low", "conf_high"]
    found = {"effects": result.tidy()[columns].to_numpy().ravel().tolist()}
    if result.dose_response is not None:
        found["curve"] = result.curve().to_numpy(dtype=float).ravel().tolist()
    return found | {each.name: [float(each.statistic), float(each.p_value)] for each in result.diagnostics}


def changes(stored, found):
    return [
        key
        for key, old in stored.items()
        if key not in found or len(old) != len(found[key]) or not np.allclose(found[key], old, **TOLERANCE)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the numbers are kept, one file a family")
    parser.add_argument("families", nargs="*", help="the families to run; all by default")
    parser.add_argument("--write", action="store_true", help="store the numbers instead of comparing them")
    options = parser.parse_args()
    changed = 0
    for family in families("validation", options.families):
        path = options.folder / f"{family}.json"
        if options.write:
            path.write_text(json.dumps({name: numbers(call) for name, call in calls(family)}))
            continue
        stored, now = json.loads(path.read_text()), dict(calls(family))
        moved = {name: changes(stored[name], numbers(now[name])) if name in now else ["gone"] for name in stored}
        for name in filter(moved.get, moved):
            print(f"{family}, {name}: {', '.join(moved[name])}")
            changed += 1
        print(f"{family}: {len(stored)} compared")
    return bool(changed)


if __name__ == "__main__":
    sys.exit(main())
