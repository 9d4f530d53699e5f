from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import proxicausal as pc
from benchmarks.families.parallel import fit_leukaemia, leukaemia
from proxicausal.datasets import Simulation, many_outcomes

from ..design import CHANCE_ERRORS, Ablation, Design
from ..pages import Figure
from .parallel import every_effect, named

TITLE = "Wide outcomes with holes, and small experiments"
PANEL = partial(many_outcomes, 60, outcomes=500, factors=3, affected=50, binary=True, effect_size=2)
LONG = partial(many_outcomes, outcomes=15, affected=3)
FDR, FDR_RUNS = 0.1, 60


def with_holes(simulate, share, pattern="at random", *, seed, **settings):
    simulation, rng = simulate(seed=seed, **settings), np.random.default_rng([seed, 1])
    names, data = simulation.roles["outcomes"], simulation.data
    chance = {
        "at random": lambda: share,
        "by outcome": lambda: rng.beta(0.5, 0.5 / share - 0.5, len(names)),
        "by arm": lambda: share * np.where(data[["x"]] > 0, 1.9, 0.1),
        "by confounder": lambda: 2 * share * expit(2 * simulation.truth["confounder"][:, :1]),
        "by batch": lambda: (rng.random((10, len(names))) < share)[np.arange(len(data)) % 10],
        "below a limit": lambda: data[names] < data[names].quantile(share),
    }[pattern]()
    values = np.where(rng.random((len(data), len(names))) < chance, np.nan, data[names])
    data = pd.concat([data.drop(columns=names), pd.DataFrame(values, columns=names)], axis=1)
    return Simulation(data, simulation.roles, simulation.effect, simulation.truth)


def real_effects(result, simulation):
    return [each for each in every_effect(result, simulation) if each[2]]


def experiment(seed, arms=(3, 3), factors=1, shift=1.0, size=5.0, touched=1.0, outcomes=500):
    """The arms differ by `shift` in each factor, which touches a share of the outcomes. A tenth have an effect."""
    rng, x = np.random.default_rng(seed), np.repeat([0, 1], arms)
    u = rng.standard_normal((factors, len(x))) + shift * x
    loadings = rng.standard_normal((outcomes, factors)) * (rng.random((outcomes, factors)) < touched) / touched**0.5
    effects = size * rng.choice([-1, 1], outcomes) * (np.arange(outcomes) < outcomes / 10)
    noise = np.sqrt(6 / rng.chisquare(6, (outcomes, 1))) * rng.standard_normal((outcomes, len(x)))
    y = np.outer(effects, x) + loadings @ u + noise
    return named({f"y{j + 1}": each for j, each in enumerate(y)} | {"x": x}, effects.tolist(), "factor")


def discoveries(name, simulate, seeds):
    shares = []
    for seed in seeds:
        simulation = simulate(seed=seed)
        real = np.array(list(simulation.truth["effects"].values())) != 0
        try:
            effects = pc.parallel_outcomes(simulation.data, **simulation.roles).effects
        except pc.NotIdentifiedError:
            continue
        own, crude = (np.array([each.extra[key] <= FDR for each in effects]) for key in ("q_value", "crude_q_value"))
        shares.append([*(np.sum(each & ~real) / max(each.sum(), 1) for each in (own, crude)), own.sum(where=real)])
    (false, crude, found), error = np.mean(shares, axis=0), np.std(shares, axis=0)[0] / np.sqrt(len(shares))
    measured = f"{false:.1%} ± {100 * error:.1f} (crude: {crude:.0%}); {found:.0f} of {real.sum()} effects found"
    met = false <= FDR + CHANCE_ERRORS * error
    return Figure(f"False discoveries: {name}", f"{measured}; {len(shares)} runs", "10%, but for chance", bool(met))


def leukaemia_figures(data, probes, seed):
    """Sex should move only the X and Y probes, so a discovery elsewhere counts as false."""
    rng, names = np.random.default_rng(seed), list(probes["probe"])
    sexual = probes["chrom"].isin(["X", "Y"])
    autosomal, subset = probes["chrom"].notna() & ~sexual, data[data["confounded_subset"] == 1]
    for share in (0.02, 0.2):
        false, held, top = [], [], []
        for _ in range(4):
            holed = subset[names].mask(rng.random((len(subset), len(names))) < share)
            table = fit_leukaemia(pd.concat([subset["male"], holed], axis=1), probes).tidy()
            false.append(int(table["discovery"][autosomal].sum()))
            held.append((table["p_value"][autosomal] > 0.05).mean())
            top.append(sexual[table["p_value"].nsmallest(50).index].sum())
        measured = f"{', '.join(map(str, false))}; {np.mean(held):.1%} of their intervals hold 0"
        measured += f"; {np.mean(top):.0f} X or Y probes in the top 50"
        what = f"Leukaemia, {share:.0%} of cells missing: autosomal discoveries in four draws"
        yield Figure(what, measured, "at most 3 on average", bool(np.mean(false) <= 3))
    held, false = [], []
    for _ in range(10):
        try:
            table = fit_leukaemia(data.groupby("male").sample(3, random_state=rng), probes).tidy()[autosomal]
        except pc.NotIdentifiedError:
            continue
        held.append((table["p_value"] > 0.05).mean())
        false.append(int(table["discovery"].sum()))
    measured = f"{np.mean(held):.1%}; {len(held)} of 10 draws answered, with {sum(false)} autosomal discoveries in all"
    what = "Leukaemia, 3 men against 3 women: autosomal intervals that hold 0"
    yield Figure(what, measured, "at least 93%", bool(np.mean(held) >= 0.93))


HOLES = {
    "2% of cells missing at random": partial(with_holes, PANEL, 0.02),
    **{
        f"25% missing {how}": partial(with_holes, PANEL, 0.25, how)
        for how in ("by outcome", "by arm", "by confounder", "by batch")
    },
}
SMALL = {
    "3 against 3": experiment,
    "3 against 3, two factors": partial(experiment, factors=2),
    "3 against 3, no effects, a factor in 15% of outcomes": partial(experiment, shift=2, size=0, touched=0.15),
    "3 against 3, 5% missing": partial(with_holes, experiment, 0.05),
    "3 against 12": partial(experiment, arms=(3, 12), size=3),
}
design = partial(Design, "factor", function="parallel_outcomes", score=every_effect)
DESIGNS = [
    *(design(f"500 outcomes, {name}", simulate, runs=15) for name, simulate in HOLES.items()),
    *design("15 outcomes, 30% missing by confounder", partial(with_holes, LONG, 0.3, "by confounder")).at_sizes(
        {2000: 100, 30_000: 30}
    ),
    *(design(f"500 outcomes, {name}", simulate, runs=40) for name, simulate in SMALL.items()),
]
ABLATIONS = [
    Ablation("moderated-variances", design("500 outcomes, 3 against 3", experiment, runs=30)),
    Ablation(
        "detection-limits",
        design(
            "500 outcomes, the lowest 25% missing: those with an effect",
            partial(with_holes, PANEL, 0.25, "below a limit"),
            runs=10,
            score=real_effects,
        ),
    ),
]


def figures(first_seed):
    for name, simulate in (dict(list(HOLES.items())[::2]) | SMALL).items():
        yield discoveries(
            name, simulate, range(first_seed, first_seed + (FDR_RUNS if name in SMALL else FDR_RUNS // 3))
        )
    if (arrays := leukaemia()) is not None:
        yield from leukaemia_figures(*arrays, first_seed)
