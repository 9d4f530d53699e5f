from functools import partial

import proxicausal as pc
from proxicausal.datasets import candidate_pool
from validation.pages import Figure

from ..case import Case, best_time, seconds

TITLE = "A pool of candidates"
CANDIDATES = 9


def simulate(rows, widen=1):
    return candidate_pool(rows, candidates=CANDIDATES * widen)


CASES = [Case("pool", simulate, "proximal_pool")]


def figures():
    for candidates, rows, limit in ((CANDIDATES, 50_000, 1), (100, 5000, 5)):
        simulation = candidate_pool(rows, candidates=candidates, design="quadratic")
        elapsed = best_time(partial(pc.proximal_pool, simulation.data, **simulation.roles))
        what = f"`proximal_pool`, {candidates} candidates, {rows:,} rows"
        yield Figure(what, seconds(elapsed), f"under {limit} s", elapsed < limit)
