"""Designs for kernel bridges.

With a dose, `truth["curve"]` holds E[Y(a)] at the doses `truth["doses"]` on which the design is
scored, `truth["response"]` gives it at any doses, and `effect` contrasts the sample's quartiles.
Below, each e is a fresh standard normal noise and each u a fresh uniform one on (−1, 1).
"""

from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import ndtr

from ..numerics.arrays import Array
from .simulation import Simulation, coin, covariate_columns, roles_of, season

# The integrands are smooth on each piece, so this many nodes give the true curves to eight digits.
NODES = 200


def _dose_simulation(
    columns: Mapping[str, Array], response: Callable[[Array], Array], doses: Array, **roles: str
) -> Simulation:
    lower, upper = response(np.quantile(columns["a"], [0.25, 0.75], method="averaged_inverted_cdf"))
    truth = {"doses": doses, "curve": response(doses), "response": response}
    return Simulation(pd.DataFrame(columns), roles_of(columns) | roles, float(upper - lower), truth)


@cache
def _uniform_nodes(low: float, high: float) -> tuple[Array, Array]:
    """Nodes and weights for a mean over the uniform law on (low, high)."""
    nodes, weights = np.polynomial.legendre.leggauss(NODES)
    return low + (nodes + 1) * (high - low) / 2, weights / 2


def demand_proxies(n: int = 1000, *, seed: int = 0) -> Simulation:
    """Ticket sales and price, confounded by demand (Xu, Kanagawa and Gretton 2021).

    With U uniform on (0, 10) and g = 2 ((U − 5)⁴/600 + exp(−4 (U − 5)²) + U/10 − 2):

        Z = 2 (sin, cos)(π U/5) + e,   W = 7 g + 45 + e,   A = 35 + (Z₁ + 3) g + Z₂ + e,
        Y = A min(exp((W − A)/10), 5) − 5 g + e.

    Most of the scored prices, from 10 to 30, are rare in the data, so the score is one of extrapolation.
    """
    rng = np.random.default_rng(seed)
    hidden, e = rng.uniform(0, 10, n), rng.standard_normal((5, n))
    g = season(hidden)
    z1, z2, w = 2 * np.sin(np.pi * hidden / 5) + e[0], 2 * np.cos(np.pi * hidden / 5) + e[1], 7 * g + 45 + e[2]
    a = 35 + (z1 + 3) * g + z2 + e[3]
    y = a * np.minimum(np.exp((w - a) / 10), 5) - 5 * g + e[4]
    return _dose_simulation({"y": y, "a": a, "z1": z1, "z2": z2, "w1": w}, _demand_response, np.linspace(10, 30, 10))


def _demand_response(doses: Array) -> Array:
    hidden, weights = _uniform_nodes(0, 10)
    g, a, spread = season(hidden), np.asarray(doses, dtype=float)[:, None], 0.1
    log_mean = (7 * g + 45 - a) / 10
    room = (np.log(5) - log_mean) / spread
    capped = np.exp(log_mean + spread**2 / 2) * ndtr(room - spread) + 5 * ndtr(-room)
    return (a * capped - 5 * g) @ weights


def _two_factors(rng: np.random.Generator, n: int, noise: float) -> tuple[Array, Array, dict[str, Array]]:
    second = rng.uniform(-1, 2, n)
    first = rng.random(n) - ((second > 0) & (second < 1))
    e, u = noise * rng.standard_normal((2, n)), rng.uniform(-1, 1, (2, n))
    return first, second, {"z1": first + e[0], "z2": second + u[0], "w1": first + u[1], "w2": second + e[1]}


def _two_factor_response(outcome: Callable[[Array, Array, Array], Array], doses: Array) -> Array:
    nodes, weights = np.polynomial.legendre.leggauss(12)  # exact to rounding for a cosine over one unit
    unit, a = (nodes + 1) / 2, np.asarray(doses, dtype=float)[:, None, None]
    pieces = [outcome(a, unit[:, None] - (start == 0), unit + start) for start in (-1, 0, 1)]
    return np.mean(pieces, axis=0) @ weights @ weights / 4


def _wu_outcome(a: Array, first: Array, second: Array) -> Array:
    return 3 * np.cos(0.6 * first + 0.6 * second + 0.4 + 1.5 * a)


def _mastouri_outcome(a: Array, first: Array, second: Array) -> Array:
    return second * np.cos(2 * (a + 0.3 * first + 0.2))


def wu_proxies(n: int = 5000, *, seed: int = 0) -> Simulation:
    """A wave in the dose and two hidden factors, with good overlap (Wu, Fu, Wang and Sun 2024).

    U₂ is uniform on (−1, 2), and U₁ is uniform on (0, 1), less 1 where 0 < U₂ < 1:

        Z = (U₁ + e, U₂ + u),   W = (U₁ + u, U₂ + e),   A = U₂ + e,
        Y = 3 cos(0.6 U₁ + 0.6 U₂ + 0.4 + 1.5 A) + e.
    """
    rng = np.random.default_rng(seed)
    first, second, proxies = _two_factors(rng, n, noise=1)
    a = second + rng.standard_normal(n)
    columns = {"y": _wu_outcome(a, first, second) + rng.standard_normal(n), "a": a, **proxies}
    return _dose_simulation(columns, partial(_two_factor_response, _wu_outcome), np.linspace(-1, 2, 100))


def mastouri_proxies(n: int = 1000, *, seed: int = 0) -> Simulation:
    """A design without overlap, whose curve the data cannot give (Mastouri et al. 2021).

    U₁ and U₂ are as in `wu_proxies`, but the dose is almost U₂ itself:

        Z = (U₁ + 3 e, U₂ + u),   W = (U₁ + u, U₂ + 3 e),   A = U₂ + 0.05 e,
        Y = U₂ cos(2 (A + 0.3 U₁ + 0.2)).
    """
    rng = np.random.default_rng(seed)
    first, second, proxies = _two_factors(rng, n, noise=3)
    a = second + 0.05 * rng.standard_normal(n)
    columns = {"y": _mastouri_outcome(a, first, second), "a": a, **proxies}
    return _dose_simulation(columns, partial(_two_factor_response, _mastouri_outcome), np.linspace(-1, 2, 20))


def _curved(
    rng: np.random.Generator, n: int, strength: float, covariates: int, proxies: int, clusters: int | None
) -> tuple[Callable[[], Array], Array, Array, Array, dict[str, Array]]:
    """A source of noise, U, the treatment's index, the untreated outcome, and the other columns."""
    site = rng.integers(clusters or 1, size=n)

    def noise() -> Array:
        own = rng.standard_normal(n)
        return own if clusters is None else (own + rng.standard_normal(clusters)[site]) / np.sqrt(2)

    hidden, measured = noise(), [noise() for _ in range(covariates)]
    first, second = [*measured, np.zeros(n), np.zeros(n)][:2]
    columns = {f"z{j + 1}": strength * hidden + 0.5 * first + noise() for j in range(proxies)}
    columns |= {f"w{j + 1}": hidden - 0.5 * first + 0.7 * noise() for j in range(proxies)}
    columns |= covariate_columns(measured)
    if clusters is not None:
        columns["site"] = site
    index = 0.7 * hidden + 0.3 * columns["z1"] + 0.3 * first + 0.5 * np.tanh(second)
    untreated = 2 * hidden + 0.5 * (hidden**2 - 1) + first + np.sin(2 * second) + noise()
    return noise, hidden + first, index, untreated, columns


def curved_dose(
    n: int = 2000,
    *,
    seed: int = 0,
    strength: float = 1.0,
    covariates: int = 0,
    proxies: int = 1,
    skewed: bool = False,
    clusters: int | None = None,
) -> Simulation:
    """A dose whose true curve is sin(1.5 a), confounded nonlinearly by a normal U.

    With covariates x₁ and x₂, which are zero if absent:

        Zⱼ = strength · U + 0.5 x₁ + e,   Wⱼ = U − 0.5 x₁ + 0.7 e,
        A = 0.7 U + 0.3 Z₁ + 0.3 x₁ + 0.5 tanh x₂ + e,
        Y = sin(1.5 A) + 0.5 A (U + x₁) + 2 U + 0.5 (U² − 1) + x₁ + sin 2x₂ + e.

    Args:
        n: The number of rows.
        seed: Fixes the draw.
        strength: How well the treatment proxies reflect U; 0 makes them irrelevant.
        covariates: How many covariates there are; all but two are noise.
        proxies: How many proxies there are of each kind.
        skewed: Record the dose as 100 exp(0.7 A).
        clusters: Share half the variance of U, the covariates and every noise within this many clusters.
    """
    noise, modifier, index, untreated, columns = _curved(
        np.random.default_rng(seed), n, strength, covariates, proxies, clusters
    )
    a, doses = index + noise(), np.linspace(-2, 2, 21)
    y = np.sin(1.5 * a) + 0.5 * a * modifier + untreated
    if skewed:
        a, doses = 100 * np.exp(0.7 * a), 100 * np.exp(0.7 * doses)
    design = {} if clusters is None else {"cluster": "site"}
    return _dose_simulation({"y": y, "a": a, **columns}, partial(_sine_response, skewed), doses, **design)


def _sine_response(skewed: bool, doses: Array) -> Array:
    return np.sin(1.5 * (np.log(np.divide(doses, 100)) / 0.7 if skewed else np.asarray(doses)))


def curved_arms(
    n: int = 2000,
    *,
    seed: int = 0,
    strength: float = 1.0,
    covariates: int = 0,
    proxies: int = 1,
    clusters: int | None = None,
) -> Simulation:
    """`curved_dose` with a binary treatment, whose average effect is 1.

    The dose, less its noise, becomes the log odds of treatment, and sin(1.5 A) becomes A. The
    arguments are the same. `truth["att"]` is the mean effect among the sample's treated rows.
    """
    rng = np.random.default_rng(seed)
    _, modifier, index, untreated, columns = _curved(rng, n, strength, covariates, proxies, clusters)
    a, effects = coin(rng, index), 1 + 0.5 * modifier
    columns = {"y": a * effects + untreated, "a": a, **columns}
    roles = roles_of(columns) | ({} if clusters is None else {"cluster": "site"})
    return Simulation(pd.DataFrame(columns), roles, 1.0, {"att": float(effects[a == 1].mean())})
