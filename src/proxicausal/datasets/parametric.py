"""Data for the doubly robust, regression, survival and longitudinal methods."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from ..numerics.arrays import Array
from ..periods import Period
from .simulation import Simulation, coin, covariate_columns, roles_of


def _simulation(
    columns: Mapping[str, Array], covariates: Array, effect: float, truth: Mapping[str, Any], **roles: str
) -> Simulation:
    data = pd.DataFrame({**columns, **covariate_columns(covariates)})
    return Simulation(data, roles_of(data.columns) | roles, effect, truth)


def two_bridges(
    n: int = 2000, *, seed: int = 0, covariates: int = 2, strength: float = 1.0, curvature: float = 0.0
) -> Simulation:
    """A design after Cui et al. (2024), in which both bridges are right. Every effect is 2.

    With x = X₁ + X₂, each N(0.25, 0.25²), and P(A = 1) = expit(−0.125 x), (Z, W, U) is normal with means
    0.25 + 0.25 x + (0.25, 0.125, 0.25) A, unit variances, and covariances 0.5 with U and 0.25 otherwise.
    Y = 2 + 2 A + 0.25 x + 2 E[W | U, X] + 2 W + N(0, 0.25²). `truth` has the arms' `means`.

    Args:
        n: The number of rows.
        seed: Fixes the draw.
        covariates: How many covariates there are, at least two; the others are noise.
        strength: Scales how well Z reflects U; 0 makes it irrelevant.
        curvature: Adds curvature · A U² to Y, which makes the linear outcome bridge wrong and changes the effect.
    """
    rng = np.random.default_rng(seed)
    measured = rng.normal(0.25, 0.25, (covariates, n))
    x = measured[0] + measured[1]
    a = coin(rng, -0.125 * x)
    u = 0.25 + 0.25 * x + 0.25 * a + rng.standard_normal(n)
    proxy_mean = 0.125 + 0.125 * x + 0.5 * u
    z = strength * proxy_mean + 0.125 * a + np.sqrt(0.75) * rng.standard_normal(n)
    w = proxy_mean + np.sqrt(0.75) * rng.standard_normal(n)
    y = 2 + 2 * a + 0.25 * x + 2 * proxy_mean + 2 * w + curvature * a * u**2 + 0.25 * rng.standard_normal(n)

    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    sums = 0.5 + np.sqrt(0.125) * nodes
    centre, treated = 0.25 + 0.25 * sums, expit(-0.125 * sums)
    mean_u = np.average(centre + 0.25 * treated, weights=weights)
    square_u = np.average(1 + (1 - treated) * centre**2 + treated * (centre + 0.25) ** 2, weights=weights)
    untreated, effect = float(2.875 + 2 * mean_u), float(2 + curvature * square_u)
    return _simulation({"y": y, "a": a, "z": z, "w": w}, measured, effect, {"means": (untreated, untreated + effect)})


def count_proxies(
    n: int = 2000,
    *,
    seed: int = 0,
    covariates: int = 2,
    strength: float = 1.0,
    proxy: str = "count",
    dispersion: float = 0.0,
    person_time: bool = False,
) -> Simulation:
    """A count outcome whose rate ratio is exp(0.3).

    With standard normal X and Z, P(A = 1) = expit(0.5 Z + 0.3 X₁) and U = 0.5 A + 0.6 Z + 0.2 X₂ + N(0, 0.5²).
    The log means of W and Y are 0.5 + 0.6 U − 0.2 X₂ and 0.2 + 0.3 A + 0.5 U + 0.2 X₁.

    Args:
        n: The number of rows.
        seed: Fixes the draw.
        covariates: How many covariates there are, at least two; the others are noise.
        strength: Scales how well Z reflects U; 0 makes it irrelevant.
        proxy: "count" for a Poisson W, or "linear" for its log mean plus N(0, 0.5²).
        dispersion: The variance of a gamma factor on the mean of Y.
        person_time: Count Y over a time `years` that is longer for the treated.
    """
    rng = np.random.default_rng(seed)
    x, z = rng.standard_normal((covariates, n)), rng.standard_normal(n)
    a = coin(rng, 0.5 * z + 0.3 * x[0])
    u = 0.5 * a + 0.6 * strength * z + 0.2 * x[1] + 0.5 * rng.standard_normal(n)
    index = 0.5 + 0.6 * u - 0.2 * x[1]
    w = rng.poisson(np.exp(index)) if proxy == "count" else index + 0.5 * rng.standard_normal(n)
    years = rng.uniform(0.2, 1.5 + a) if person_time else np.ones(n)
    frailty = rng.gamma(1 / dispersion, dispersion, n) if dispersion else 1
    y = rng.poisson(years * frailty * np.exp(0.2 + 0.3 * a + 0.5 * u + 0.2 * x[0]))
    columns, effect = {"y": y, "a": a, "z": z, "w": w}, float(np.exp(0.3))
    if person_time:
        return _simulation(columns | {"years": years}, x, effect, {}, person_time="years")
    return _simulation(columns, x, effect, {})


def binary_proxies(
    n: int = 2000, *, seed: int = 0, covariates: int = 2, strength: float = 1.0, levels: int = 2
) -> Simulation:
    """A binary outcome and a categorical outcome proxy. The odds ratio given U, X and W is exp(0.5).

    A is as in `count_proxies`. Among rows with Y = W = 0, U is N(M, 0.5²) with M = 0.6 A + 0.8 Z + 0.2 X₂, and
    given U, P(y, w) ∝ exp(y (−1 + 0.5 A + 0.3 X₁) + w (−0.5 − 0.2 X₂) + 0.3 y w + (0.8 y + w) U).

    Args:
        n: The number of rows.
        seed: Fixes the draw.
        covariates: How many covariates there are, at least two; the others are noise.
        strength: Scales how well Z reflects U; 0 makes it irrelevant.
        levels: With more than two, W is text, and its levels act as evenly spaced w from 0 to 1.
    """
    rng = np.random.default_rng(seed)
    x, z = rng.standard_normal((covariates, n)), rng.standard_normal(n)
    a = coin(rng, 0.5 * z + 0.3 * x[0])
    shift = 0.6 * a + 0.8 * strength * z + 0.2 * x[1]
    y, w = np.repeat([0, 1], levels)[:, None], np.tile(np.linspace(0, 1, levels), 2)[:, None]
    tilt = 0.8 * y + w
    logs = y * (-1 + 0.5 * a + 0.3 * x[0]) + w * (-0.5 - 0.2 * x[1]) + 0.3 * y * w + tilt * shift + tilt**2 / 8
    outcome, level = np.divmod((logs + rng.gumbel(size=logs.shape)).argmax(axis=0), levels)
    proxy = level if levels == 2 else np.array([f"grade {i}" for i in range(levels)])[level]
    return _simulation({"y": outcome, "a": a, "z": z, "w": proxy}, x, float(np.exp(0.5)), {})


def survival_proxies(
    n: int = 2000, *, seed: int = 0, covariates: int = 2, strength: float = 1.0, competing: bool = False
) -> Simulation:
    """Censored times to an event whose hazard the treatment raises by 0.2.

    With X, Z and V uniform on (0, 1), P(A = 1) = expit(−1 + 1.5 Z + 0.5 X₁), U = 0.3 A + Z + 0.5 V and
    W = 1 + 2 U + 0.3 X₂ + N(0, 0.5²). The hazard is 0.2 + 0.2 A + 0.5 U + 0.2 X₁; censoring is exponential
    with mean 5, and complete at 3. `truth["incidence"](a, time)` is this sample's risk of each cause.

    Args:
        n: The number of rows.
        seed: Fixes the draw.
        covariates: How many covariates there are, at least two; the others are noise.
        strength: Scales how well Z reflects U; 0 makes it irrelevant.
        competing: Add a second cause, with hazard 0.2 − 0.1 A + 0.2 U.
    """
    rng = np.random.default_rng(seed)
    x, z = rng.random((covariates, n)), rng.random(n)
    a = coin(rng, -1 + 1.5 * z + 0.5 * x[0])
    u = 0.3 * a + strength * z + 0.5 * rng.random(n)
    w = 1 + 2 * u + 0.3 * x[1] + 0.5 * rng.standard_normal(n)

    def hazards(treatment: Array | int) -> Array:
        return np.array(
            [0.2 + 0.2 * treatment + 0.5 * u + 0.2 * x[0], 0.2 - 0.1 * treatment + 0.2 * u][: 1 + competing]
        )

    def incidence(treatment: int, time: float) -> Array:
        total = hazards(treatment).sum(axis=0)
        return np.mean(hazards(treatment) / total * -np.expm1(-total * time), axis=1)

    times = np.vstack([np.minimum(rng.exponential(5, n), 3), rng.exponential(1 / hazards(a))])
    columns = {"time": times.min(axis=0), "event": times.argmin(axis=0), "a": a, "z": z, "w": w}
    return _simulation(columns, x, 0.2, {"incidence": incidence}, outcome="time", event="event")


def longitudinal_proxies(
    n: int = 4000, *, seed: int = 0, periods: int = 2, covariates: int = 0, strength: float = 1.0
) -> Simulation:
    """Treatment in several periods, after Ying et al. (2023). With two, E[Y(a₀, a₁)] = −1.949 + a₀ + a₁.

    A covariate X and a confounder U each follow 0.2 + 0.7 (their last value + the last treatment) + noise. Each
    period's treatment and proxies depend on their sums so far, and so does the outcome. `effect` is always
    against never treating, and `truth["means"]` has the mean under each regime.

    Args:
        n: The number of rows.
        seed: Fixes the draw.
        periods: The number of periods, at least two.
        covariates: How many baseline covariates, all noise, there are besides each period's own.
        strength: Scales how well the treatment proxies reflect U; 0 makes them irrelevant.
    """
    rng = np.random.default_rng(seed)
    columns = _follow(periods, strength, lambda: 0.5 * rng.standard_normal(n), lambda _, odds: coin(rng, odds))
    baseline = {f"c{j + 1}": rng.standard_normal(n) for j in range(covariates)}
    # The outcome is linear in the noises, so its mean under a regime is its value without them.
    means = {
        regime: float(_follow(periods, strength, lambda: np.zeros(1), _fixed(regime))["y"][0])
        for regime in np.ndindex(*[2] * periods)
    }
    keywords = [
        {"treatment": f"a{t}", "treatment_proxies": f"z{t}", "outcome_proxies": f"w{t}", "covariates": f"x{t}"}
        for t in range(periods)
    ]
    roles = {"outcome": "y", "periods": [Period(**each) for each in keywords], "covariates": list(baseline)}
    effect = means[(1,) * periods] - means[(0,) * periods]
    return Simulation(pd.DataFrame(columns | baseline), roles, effect, {"means": means})


def _fixed(regime: Sequence[int]) -> Callable[[int, Array], Array]:
    return lambda period, _: np.array([regime[period]])


def _follow(
    periods: int, strength: float, noise: Callable[[], Array], treat: Callable[[int, Array], Array]
) -> dict[str, Array]:
    """One history for each row. `treat` gives a period's treatment from its log odds."""
    x, u = -0.35 + noise(), 0.35 + noise()
    a = treat(0, -0.5 - 0.35 * x + 0.35 * u)
    z, w = 0.2 + 0.5 * a + 0.5 * x + 0.75 * strength * u + noise(), 0.2 + 0.5 * x - 0.95 * u + noise()
    columns, all_a, all_x, all_u = {"a0": a, "z0": z, "w0": w, "x0": x}, a, x, u
    for t in range(1, periods):
        x, u = 0.2 + 0.7 * a + 0.7 * x + noise(), 0.2 + 0.7 * a + 0.7 * u + noise()
        all_x, all_u = all_x + x, all_u + u
        a = treat(t, -0.5 + 0.5 * a - 0.35 * all_x + 0.35 * all_u)
        all_a = all_a + a
        z = 0.2 + 0.5 * all_a + 0.5 * all_x - 0.75 * strength * all_u + noise()
        w = 0.35 + 0.45 * all_x - 0.85 * all_u + noise()
        columns |= {f"a{t}": a, f"z{t}": z, f"w{t}": w, f"x{t}": x}
    y = -1.3 + 1.14 * (all_a - a) + a + 0.2 * (all_x - x) + 0.5 * x - 0.7 * all_u + noise()
    return {"y": y} | columns
