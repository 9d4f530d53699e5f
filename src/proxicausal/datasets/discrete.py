"""Data for categorical proxies, and for whole counterfactual distributions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import comb, ndtr

from ..numerics.arrays import Array
from .simulation import Simulation, coin, roles_of

QUARTILES = (0.25, 0.5, 0.75)


def categorical_proxies(
    n: int | None = 2000,
    *,
    seed: int = 0,
    hidden_levels: int = 2,
    treatment_proxy_levels: int = 2,
    outcome_proxy_levels: int = 2,
    strata: int = 1,
    strength: float = 1.0,
    effect: float = 1.0,
    continuous: bool = False,
    clusters: int | None = None,
) -> Simulation:
    """A confounder U, uniform on `hidden_levels` points from 0 to 1, with binomial proxies.

    With z and w the proxies as shares of their largest value, and x the stratum, from 0 to 1:

        E[z] = 0.5 + 0.6 strength (U − 0.5),   E[w] = 0.1 + 0.6 U + 0.1 x,
        P(A = 1) = 0.2 + 0.4 U + 0.2 z − 0.1 x,   P(Y = 1) = 0.1 + 0.4 U + 0.05 x + 0.2 effect A (1 + U).

    `truth` holds each arm's `means`, and the effect among the treated as `att`. For a continuous
    outcome it holds `cdf(arm, y)` and the `quantile_effects` at the quartiles instead.

    Args:
        n: The number of rows, or `None` for the exact table, with its probabilities as weights.
        seed: Fixes the draw.
        hidden_levels: How many values U takes.
        treatment_proxy_levels: How many values Z takes.
        outcome_proxy_levels: How many values W takes.
        strata: How many values the covariate takes; with 1 there is none.
        strength: How well Z reflects U, from 0 to 1.6.
        effect: A factor on the treatment's effect, up to 1.1 for a binary outcome.
        continuous: Let Y = effect A + 2 U + x + (1 + 0.5 effect A U) e, with e standard normal.
        clusters: Let half the rows share their outcome's noise within this many clusters.
    """
    sizes = strata, hidden_levels, treatment_proxy_levels, outcome_proxy_levels, 2
    codes = np.indices(sizes).reshape(len(sizes), -1)
    x, u, z, _, a = codes / np.maximum(np.array(sizes) - 1, 1)[:, None]
    treated = 0.2 + 0.4 * u + 0.2 * z - 0.1 * x
    law = _binomial(codes[2], sizes[2], 0.5 + 0.6 * strength * (u - 0.5)) * np.where(a, treated, 1 - treated)
    law *= _binomial(codes[3], sizes[3], 0.1 + 0.6 * u + 0.1 * x) / (strata * hidden_levels)
    risks = np.array([0.1 + 0.4 * u + 0.05 * x + 0.2 * effect * arm * (1 + u) for arm in (0, 1)])
    risk = np.where(a, risks[1], risks[0])
    cells = pd.DataFrame({"a": codes[4], "z": codes[2], "w": codes[3]} | ({"x": codes[0]} if strata > 1 else {}))
    roles = roles_of(cells.columns)
    means, gain = risks @ law, risks[1] - risks[0]
    truth = {"means": means, "att": float(gain * a @ law / (a @ law))}
    if n is None:
        if continuous:
            raise ValueError("A continuous outcome has no exact table; give n.")
        listed = pd.concat([cells.assign(y=0, p=law * (1 - risk)), cells.assign(y=1, p=law * risk)])
        table = listed.groupby(["y", *cells.columns], as_index=False).sum()
        return Simulation(table, roles | {"weights": "p"}, float(gain @ law), truth)

    rng = np.random.default_rng(seed)
    drawn = rng.choice(len(law), n, p=law)
    data, noise = cells.iloc[drawn].reset_index(drop=True), rng.standard_normal(n)
    if clusters is not None:
        data["site"], roles["cluster"] = rng.integers(clusters, size=n), "site"
        shared = rng.standard_normal((clusters, 2))[data["site"], data["a"]]
        noise = np.where(rng.random(n) < 0.5, shared, noise)
    if not continuous:
        data.insert(0, "y", (ndtr(noise) < risk[drawn]).astype(np.int64))
        return Simulation(data, roles, float(gain @ law), truth)
    centres = np.array([2 * u + x, effect + 2 * u + x])
    spreads = np.array([np.ones_like(u), 1 + 0.5 * effect * u])
    data.insert(0, "y", centres[data["a"], drawn] + spreads[data["a"], drawn] * noise)
    return _with_quantiles(data, roles, _NormalMixtures(law, centres, spreads))


def continuous_proxies(
    n: int = 2000,
    *,
    seed: int = 0,
    treatment_proxy_noise: float = 0.5,
    outcome_proxy_noise: float = 0.5,
    outcome_noise: float = 1.0,
    covariates: int = 0,
    spread: float = 0.0,
) -> Simulation:
    """A normal confounder with noisy copies as proxies, and a median effect of 1.

    With independent standard normal U and e, and x the first covariate:

        Z = U + 0.3 x + σ_z e,   W = U − 0.3 x + σ_w e,   P(A = 1) = expit(0.6 U + 0.4 Z + 0.3 x),
        Y = A + U + 0.7 x + σ_y (1 + spread A) e.

    The bridge for a distribution function is not linear, and is unbounded if σ_y < σ_w. `truth`
    holds `cdf(arm, y)` and the `quantile_effects` at the quartiles; `effect` is the first of them.

    Args:
        n: The number of rows.
        seed: Fixes the draw.
        treatment_proxy_noise: σ_z.
        outcome_proxy_noise: σ_w.
        outcome_noise: σ_y.
        covariates: How many covariates there are; all but the first are noise.
        spread: How much the treatment widens the outcome's noise.
    """
    rng = np.random.default_rng(seed)
    u, x, *noises = rng.standard_normal((5, n))
    x *= covariates > 0
    z, w = u + 0.3 * x + treatment_proxy_noise * noises[0], u - 0.3 * x + outcome_proxy_noise * noises[1]
    a = coin(rng, 0.6 * u + 0.4 * z + 0.3 * x)
    y = a + u + 0.7 * x + outcome_noise * (1 + spread * a) * noises[2]
    measured = {f"x{j + 1}": rng.standard_normal(n) if j else x for j in range(covariates)}
    arms = np.array([[0.0], [1.0]])
    spreads = np.sqrt(1 + 0.7**2 * (covariates > 0) + (outcome_noise * (1 + spread * arms)) ** 2)
    data = pd.DataFrame({"y": y, "a": a, "z": z, "w": w, **measured})
    return _with_quantiles(data, roles_of(data.columns), _NormalMixtures(np.ones(1), arms, spreads))


def misclassified_confounder(
    n: int = 2000, *, seed: int = 0, sensitivity: float = 0.8, specificity: float = 0.9, strata: int = 1
) -> Simulation:
    """A binary confounder U seen through a test W with known errors, for `restore_effect`.

    With x the stratum, from 0 to 1: P(U = 1) = 0.4 + 0.2 x, P(A = 1) = 0.25 + 0.45 U, and
    P(Y = 1) = 0.1 + 0.4 U + 0.1 x + 0.2 A. The effect is 0.2.

    Args:
        n: The number of rows.
        seed: Fixes the draw.
        sensitivity: P(W = 1 | U = 1).
        specificity: P(W = 0 | U = 0).
        strata: How many values the covariate takes; with 1 there is none.
    """
    rng = np.random.default_rng(seed)

    def draw(probability: Array) -> Array:
        return np.asarray(rng.random(n) < probability, dtype=np.int64)

    stratum = rng.integers(strata, size=n)
    x = stratum / max(strata - 1, 1)
    u = draw(0.4 + 0.2 * x)
    a, w = draw(0.25 + 0.45 * u), draw(np.where(u, sensitivity, 1 - specificity))
    measured = {"x": stratum} if strata > 1 else {}
    data = pd.DataFrame({"y": draw(0.1 + 0.4 * u + 0.1 * x + 0.2 * a), "a": a, "w": w, **measured})
    matrix = (specificity, 1 - sensitivity), (1 - specificity, sensitivity)
    roles = {"outcome": "y", "treatment": "a", "proxy": "w", "error_matrix": matrix, "covariates": list(measured)}
    return Simulation(data, roles, effect=0.2)


def _binomial(successes: Array, levels: int, probability: Array) -> Array:
    trials = levels - 1
    return np.asarray(comb(trials, successes) * probability**successes * (1 - probability) ** (trials - successes))


@dataclass(frozen=True)
class _NormalMixtures:
    """Each arm's distribution function; `centres` and `spreads` have one row an arm."""

    shares: Array
    centres: Array
    spreads: Array

    def __call__(self, arm: int, y: Array) -> Array:
        return np.asarray(ndtr((np.asarray(y)[..., None] - self.centres[arm]) / self.spreads[arm]) @ self.shares)


def _with_quantiles(data: pd.DataFrame, roles: dict[str, Any], cdf: Callable[[int, Array], Array]) -> Simulation:
    effects = np.array([_quantile(cdf, 1, level) - _quantile(cdf, 0, level) for level in QUARTILES])
    return Simulation(data, roles, float(effects[0]), {"cdf": cdf, "quantile_effects": effects})


def _quantile(cdf: Callable[[int, Array], Array], arm: int, level: float) -> float:
    from scipy.optimize import brentq

    return float(brentq(lambda y: cdf(arm, y) - level, -100, 100))
