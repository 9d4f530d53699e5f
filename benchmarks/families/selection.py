import time
from dataclasses import replace
from functools import partial

import proxicausal as pc
from proxicausal.datasets.selection import linked_treatments, many_treatments, six_treatments
from validation.pages import Figure

from ..baselines import selection as paper_style
from ..case import Case, best_time, seconds

TITLE = "Proxy selection"
TREATMENTS = 6
# The baseline stops at the first set that passes, so its time varies with the sample.
RACE_SEEDS = range(10)
RACE_TARGETS = {"x2": 1, "x5": 4}


def simulate(rows, widen=1):
    if widen == 1:
        return six_treatments(rows, seed=1, noise="exponential")
    return many_treatments(rows, treatments=TREATMENTS * widen)


def with_free_triples(rows, widen=1):
    """FindNC needs three treatments that are linked to nothing, which the standard design lacks."""
    simulation = linked_treatments(rows, treatments=TREATMENTS * widen, edges=[(2, 3)], causes=[1, 3])
    return replace(simulation, roles={**simulation.roles, "targets": simulation.roles["treatments"][:TREATMENTS]})


def on_every_target(loop, simulation, **keywords):
    return loop(simulation.data.to_numpy(), range(len(simulation.roles["treatments"])), **keywords)


def statsmodels_slopes(simulation):
    import statsmodels.api as sm

    data = simulation.data
    return [
        sm.OLS(data["y"], sm.add_constant(data[name])).fit(cov_type="HC1") for name in simulation.roles["treatments"]
    ]


def case(method, peer_name, peer, peer_rows, simulator=simulate):
    return Case(method, simulator, "select_proxies", {"method": method}, peer_name, peer, peer_rows)


GIN_LOOP = "our GIN loop, low-rank kernel test", partial(on_every_target, paper_style.proxy_gin), 10_000
RANK_LOOP = (
    "our rank loop, causal-learn's test",
    partial(on_every_target, paper_style.proxy_rank, rank_test=paper_style.causal_learn_rank_test),
    100_000,
)
CASES = [
    case("auto", *GIN_LOOP),
    case("rank", *RANK_LOOP),
    case("gin", *GIN_LOOP),
    case("structure", *RANK_LOOP),
    case("findnc", "our FindNC loop", partial(on_every_target, paper_style.find_nc), 10_000, with_free_triples),
    case("naive", "statsmodels", statsmodels_slopes, 1_000_000),
]


def timed(simulation, **keywords):
    return best_time(partial(pc.select_proxies, simulation.data, **simulation.roles, **keywords))


def gin_race():
    """causal-learn's HSIC is timed on one pair of columns, and multiplied by the calls that the loop makes."""
    calls, ours = [], 0.0

    def counted(x, y):
        calls.append(None)
        return paper_style.low_rank_hsic(x, y)

    for seed in RACE_SEEDS:
        simulation = six_treatments(seed=seed, noise="exponential")
        table = simulation.data.to_numpy()
        paper_style.proxy_gin(table, RACE_TARGETS.values(), hsic=counted)
        ours += timed(simulation, method="gin", targets=list(RACE_TARGETS))
    paper_style.causal_learn_hsic(table[:100, 0], table[:100, 1])  # loads the library
    started = time.perf_counter()
    paper_style.causal_learn_hsic(table[:, 0], table[:, 1])
    theirs = (time.perf_counter() - started) * len(calls)
    each = f"{seconds(ours / len(RACE_SEEDS))} against {seconds(theirs / len(RACE_SEEDS))}"
    what = (
        "`gin` beside our loop with causal-learn's kernel test (its calls × the time of one), 3,000 rows, two targets"
    )
    return Figure(what, f"{theirs / ours:,.0f}× ({each})", "500×", theirs >= 500 * ours)


def figures():
    yield gin_race()
    wide = many_treatments(treatments=100, confounders=2)
    for method in ("auto", "structure", "rank", "gin"):
        elapsed = timed(wide, method=method)
        what = f"`{method}`, 100 treatments, two confounders (estimated), 3,000 rows"
        yield Figure(what, seconds(elapsed), "under 1 s", elapsed < 1)
    samples = simulate(100_000), simulate(1_000_000)
    for method in ("auto", "gin"):
        short, long = (timed(sample, method=method) for sample in samples)
        what = f"`{method}`, time on 1,000,000 rows over that on 100,000"
        yield Figure(what, f"{long / short:.1f}", "linear: under 15", long < 15 * short)
