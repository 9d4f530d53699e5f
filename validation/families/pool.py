from dataclasses import replace
from functools import partial

import numpy as np

import proxicausal as pc
from proxicausal.datasets.pool import DESIGNS as POOLS
from proxicausal.datasets.pool import SHAPES, candidate_pool

from .. import placebos
from ..design import Ablation, Design
from ..pages import Figure
from . import selection

TITLE = "A pool of candidates"
ROWS, RUNS, FEW_RUNS = 5000, 200, 50
OFTEN_RUN = (*SHAPES, "assorted", "none-valid", "irrelevant")
BROKEN = ("outcome-effect", "local-confounder", "none-valid", "irrelevant")
# No data tell these from a step in the confounder, so their intervals allow for one.
ALLOWING_FOR_STEPS, STEP_WIDTH = ("saturating", "exponential", "threshold"), 4
SELECTION_RUNS = {1000: 100, 5000: 200, 50_000: 20}


def with_minor_factors(n=ROWS, *, seed):
    """Thirty faint hidden factors move every column, as in a real table."""
    simulation, rng = candidate_pool(n, seed=seed), np.random.default_rng([seed, 1])
    added = rng.standard_normal((n, 30)) @ rng.normal(0, 0.11, (30, simulation.data.shape[1]))
    added[:, -1] += simulation.effect * added[:, -2]
    return replace(simulation, data=simulation.data + added)


def with_second_reading(n=ROWS, *, seed):
    """A tenth candidate shares nearly all its noise with the fifth."""
    simulation = candidate_pool(n, seed=seed)
    data = simulation.data.assign(p10=simulation.data.p5 + np.random.default_rng([seed, 1]).normal(0, 0.3, n))
    return replace(simulation, data=data, roles={**simulation.roles, "candidates": "p*"})


def surveyed(n=ROWS, *, seed, clusters=100):
    """A covariate that moves everything, shocks that clusters share, and uneven weights."""
    simulation, rng = candidate_pool(n, design="quadratic", seed=seed), np.random.default_rng([seed, 1])
    age, site, width = rng.normal(size=n), rng.integers(clusters, size=n), simulation.data.shape[1]
    added = np.outer(age, rng.normal(0, 0.5, width))
    added[:, -2:] += rng.normal(0, 0.5, (clusters, 2))[site]
    added[:, -1] += simulation.effect * added[:, -2]
    data = (simulation.data + added).assign(age=age, site=site, weight=rng.lognormal(0, 0.5, n))
    roles = {**simulation.roles, "covariates": "age", "cluster": "site", "weights": "weight"}
    return replace(simulation, data=data, roles=roles)


def design(name, simulate=None, n=ROWS, runs=RUNS, **settings):
    kind, width = "broken" if name in BROKEN else "valid", STEP_WIDTH if name in ALLOWING_FOR_STEPS else 2
    simulate = partial(simulate or partial(candidate_pool, design=name), n=n)
    return replace(Design("pool", name, simulate, kind, "proximal_pool", runs=runs, most_width=width), **settings)


DESIGNS = [
    *(design(name, runs=RUNS if name in OFTEN_RUN else FEW_RUNS) for name in POOLS if name != "alike"),
    design("alike (untestable)", partial(candidate_pool, design="alike"), runs=10, kind="broken", most_wrong=None),
    design("covariate, clusters, weights", surveyed, runs=FEW_RUNS),
    design("a second reading of a candidate", with_second_reading, runs=FEW_RUNS),
    *(design(name, n=1000, runs=FEW_RUNS) for name in ("quadratic", "threshold")),
]
ABLATIONS = [
    Ablation("second-confounder", design("local-confounder", runs=25)),
    Ablation("tolerance", design("thirty minor factors", with_minor_factors, n=2000, runs=40)),
    Ablation("outcome-effects", design("outcome-effect", runs=25)),
    Ablation("rival-sets", design("faint", n=1000, runs=60)),
]


def placebo_figure(name, first_seed, runs=FEW_RUNS):
    found = []
    for seed in range(first_seed, first_seed + runs):
        study = placebos.placebo(name, seed)
        try:
            effect = pc.proximal_pool(study.data, **study.roles).effects[0]
        except pc.NotIdentifiedError:
            continue
        own, regression = effect.inference, effect.adjusted
        width = own.confidence_set.high - own.confidence_set.low
        covered = 0 in own.confidence_set, 0 in regression.confidence_set
        found.append((own.estimate, regression.estimate, *covered, width, effect.extra["tolerance"]))
    rows, columns = placebos.table(name).shape
    what = f"Placebo: {name}; {min(rows, placebos.MOST_ROWS):,} rows, {columns - 2} candidates, {runs} runs"
    if not found:
        return Figure(what, "none answered")
    errors, covered, (width, tolerance) = (
        np.sqrt(np.mean(np.square(found)[:, :2], axis=0)),
        np.mean(found, axis=0)[2:4],
        np.median(found, axis=0)[4:],
    )
    return Figure(
        what,
        f"{len(found) / runs:.0%} answered, {covered[0]:.0%} covered, RMSE {errors[0]:.3f}, width {width:.2f}, "
        f"tolerance {tolerance:.3f}; regression: {covered[1]:.0%} covered, RMSE {errors[1]:.3f}",
    )


def selection_figure(name, first_seed):
    wrong, answered = [], []
    for n, runs in SELECTION_RUNS.items():
        chosen = selection.design("auto", name, partial(selection.one_target, n, design=name), runs=runs)
        errors, covered, _ = selection.outcomes(chosen, first_seed).T
        answered.append(np.mean(~np.isnan(errors)))
        wrong.append(np.mean(~np.isnan(errors) & (covered == 0)))
    sizes = " / ".join(f"{n:,} ({runs} runs)" for n, runs in SELECTION_RUNS.items())
    measured = " / ".join(f"{each:.0%} ({share:.0%})" for each, share in zip(wrong, answered, strict=True))
    return Figure(f"`select_proxies`, {name}: wrong (answered) at {sizes}", measured, "at most 10%", max(wrong) <= 0.1)


def figures(first_seed):
    for name in placebos.TABLES:
        try:
            yield placebo_figure(name, first_seed)
        except (ImportError, FileNotFoundError):
            yield Figure(f"Placebo: {name}", "the table is not installed")
    # `select_proxies` assumes that the outcome causes no treatment.
    yield from (selection_figure(name, first_seed) for name in POOLS if name not in ("alike", "outcome-effect"))
