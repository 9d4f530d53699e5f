"""Data for mediation, test-negative studies and empirical calibration."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from ..numerics.arrays import Array
from .simulation import ROLES, Simulation, coin, covariate_columns

# The share of a population that is tested in `vaccine_study` is above this.
LEAST_TESTED = 0.02


def _confounded(rng: np.random.Generator, n: int, covariates: int, strength: float) -> tuple[Array, pd.DataFrame]:
    """U; and P(A = 1) = expit(0.6 U + 0.3 X₁), Z = strength · U + 0.3 A + 0.6 ε and W = U + 0.3 X₁ + 0.6 ε."""
    u, *noise = rng.standard_normal((3, n))
    data = pd.DataFrame(rng.standard_normal((n, covariates)), columns=[f"x{j + 1}" for j in range(covariates)])
    a = coin(rng, 0.6 * u + 0.3 * data["x1"])
    return u, data.assign(a=a, z=strength * u + 0.3 * a + 0.6 * noise[0], w=u + 0.3 * data["x1"] + 0.6 * noise[1])


def _roles(data: pd.DataFrame) -> dict[str, Any]:
    return {**ROLES, "covariates": [name for name in data if name.startswith("x")]}


def mediated_effect(n: int = 3000, *, seed: int = 0, covariates: int = 1, strength: float = 1.0) -> Simulation:
    """A hidden U moves the treatment, the mediator and the outcome. The direct effect is 1, and the indirect 0.6.

    M = 0.8 A + 0.7 U + 0.3 X₁ + ε and Y = A + 0.5 M + 0.25 A M + U + 0.5 X₁ + ε. `truth` has all three effects.

    Args:
        n: The number of rows.
        seed: Fixes the draw.
        covariates: How many covariates there are; all but the first are noise.
        strength: Scales how well Z reflects U; 0 makes it irrelevant.
    """
    rng = np.random.default_rng(seed)
    u, data = _confounded(rng, n, covariates, strength)
    a, x = data["a"], data["x1"]
    data["m"] = m = 0.8 * a + 0.7 * u + 0.3 * x + rng.standard_normal(n)
    data["y"] = a + 0.5 * m + 0.25 * a * m + u + 0.5 * x + rng.standard_normal(n)
    return Simulation(data, _roles(data) | {"mediator": "m"}, 1.0, {"direct": 1.0, "indirect": 0.6, "total": 1.6})


def vaccine_study(
    n: int = 5000, *, seed: int = 0, covariates: int = 1, strength: float = 1.0, ratio: float = 0.4
) -> Simulation:
    """A test-negative study, in which a hidden U moves vaccination, infection and the seeking of care.

    Infection has probability exp(−5.5 + 0.6 U) · ratio^A, and another illness 0.03 exp(0.2 W). The ill are
    tested with probability expit(1 + 0.5 U), and Y is 1 for a positive test.

    Args:
        n: The number of patients tested.
        seed: Fixes the draw.
        covariates: How many covariates there are; all but the first are noise.
        strength: Scales how well Z reflects U; 0 makes it irrelevant.
        ratio: The risk ratio.
    """
    rng = np.random.default_rng(seed)
    parts: list[pd.DataFrame] = []
    while sum(map(len, parts)) < n:
        u, data = _confounded(rng, size := min(int(n / LEAST_TESTED), 10**6), 1, strength)
        draw = rng.random(size)
        data["y"] = (draw < np.exp(-5.5 + 0.6 * u) * ratio ** data["a"]).astype(np.int64)
        ill = (data["y"] == 1) | (1 - draw < 0.03 * np.exp(0.2 * data["w"]))
        parts.append(data[ill & (rng.random(size) < expit(1 + 0.5 * u))])
    noise = {f"x{j + 1}": rng.standard_normal(n) for j in range(1, covariates)}
    data = pd.concat(parts, ignore_index=True).head(n).assign(**noise)
    return Simulation(data, _roles(data), ratio)


def control_estimates(
    n: int = 30, *, seed: int = 0, bias: float = 0.2, spread: float = 0.2, effect: float = 0.5, positive: bool = False
) -> Simulation:
    """A table of estimates, each with a bias from N(`bias`, `spread`²) and a standard error from 0.05 to 0.3.

    The first row is the one to calibrate.

    Args:
        n: The number of negative controls.
        seed: Fixes the draw.
        bias: The mean of the systematic error.
        spread: Its standard deviation.
        effect: The first row's true effect.
        positive: Also give each control true ratios of 1.5, 2 and 4. They share its errors, as synthetic ones do.
    """
    rng = np.random.default_rng(seed)
    std_error = rng.uniform(0.05, 0.3, n + 1)
    error = rng.normal(bias, spread, n + 1) + rng.normal(0, std_error)
    data = pd.DataFrame({"name": ["outcome", *(f"control {j + 1}" for j in range(n))], "truth": 0.0})
    data = data.assign(estimate=error, std_error=std_error)
    data.loc[0, ["truth", "estimate"]] = np.nan, effect + error[0]
    planted = [
        data[1:].assign(truth=size, estimate=error[1:] + size + rng.normal(0, std_error[1:] / 4))
        for size in np.log([1.5, 2, 4] * positive)
    ]
    roles = {"estimate": "estimate", "std_error": "std_error", "truth": "truth", "term": "name"}
    return Simulation(pd.concat([data, *planted], ignore_index=True), roles, effect)


def control_outcomes(
    n: int = 5000, *, seed: int = 0, controls: int = 20, covariates: int = 1, binary: bool = True
) -> Simulation:
    """An outcome and negative controls, each of which follows a hidden U by a loading from N(0.4, 0.2²).

    Binary ones have the risk p exp(loading · U + 0.2 X₁), with p from 2% to 8% and U uniform; the treatment
    multiplies the outcome's by 1.5. Continuous ones have normal noise, and the treatment adds 0.5.

    Args:
        n: The number of rows.
        seed: Fixes the draw.
        controls: How many negative control outcomes there are.
        covariates: How many covariates there are; all but the first are noise.
        binary: Whether the outcomes are events.
    """
    rng = np.random.default_rng(seed)
    u, measured = rng.uniform(-1.5, 1.5, n), rng.standard_normal((covariates, n))
    a = coin(rng, u + 0.3 * measured[0])
    level = rng.normal(0.4, 0.2, (1 + controls, 1)) * u + 0.2 * measured[0]
    level[0] += (np.log(1.5) if binary else 0.5) * a
    if binary:
        values = (rng.random(level.shape) < rng.uniform(0.02, 0.08, (1 + controls, 1)) * np.exp(level)).astype(np.int8)
    else:
        values = level + rng.standard_normal(level.shape)
    names, given = [f"w{j + 1}" for j in range(controls)], covariate_columns(measured)
    data = pd.DataFrame({"a": a, **dict(zip(["y", *names], values, strict=True)), **given})
    roles = {"outcome": "y", "treatment": "a", "outcome_proxies": names, "covariates": list(given)}
    return Simulation(data, roles | {"scale": "ratio" if binary else "difference"}, 1.5 if binary else 0.5)
