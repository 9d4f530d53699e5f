"""A cohort whose hazards are neither additive nor proportional."""

import numpy as np
import pandas as pd

from ..numerics.arrays import Array
from .simulation import Simulation, coin, covariate_columns, roles_of

# Nodes of the Gauss rules that give the true risks, to about six digits.
NODES = 48
COMPETING_RATE = 0.15


def cohort_proxies(
    n: int = 3000,
    *,
    seed: int = 0,
    covariates: int = 1,
    strength: float = 1.0,
    competing: bool = True,
    dropout: float = 0.0,
    delayed: bool = False,
) -> Simulation:
    """Times to an event that the treatment first hastens and later prevents. `effect` is the risk difference at 2.

    With X, U and the noises standard normal, P(A = 1) = expit(0.6 U + 0.3 X₁), Z = U + 0.3 A + 0.6 ε and
    W = U + 0.3 X₁ + 0.6 ε. The cumulative hazard is 0.4 exp(0.7 U + 0.3 X₁) times t, or √t if treated, and
    censoring has the rate 0.25 exp(0.4 A). `truth["incidence"](a, time)` is each cause's risk, and
    `truth["rmst"](a, time)` the restricted mean.

    Args:
        n: The number of rows, before any are lost to delayed entry.
        seed: Fixes the draw.
        covariates: How many covariates there are; all but the first are noise.
        strength: Scales how well Z reflects U; 0 makes it irrelevant.
        competing: Add a second cause, with the rate 0.15.
        dropout: Multiply the rate of censoring by exp(dropout · W).
        delayed: A share 0.5 + 0.2 A enters at a time uniform on (0, 1.5), if still event-free.
    """
    rng = np.random.default_rng(seed)
    x, u = rng.standard_normal((covariates, n)), rng.standard_normal(n)
    a = coin(rng, 0.6 * u + 0.3 * x[0])
    z, w = np.array([strength * u + 0.3 * a, u + 0.3 * x[0]]) + 0.6 * rng.standard_normal((2, n))
    entry = delayed * (rng.random(n) < 0.5 + 0.2 * a) * rng.uniform(0, 1.5, n)
    times = [
        entry + rng.exponential(4 * np.exp(-0.4 * a - dropout * w)),
        rng.exponential(2.5 * np.exp(-0.7 * u - 0.3 * x[0])) ** (1 + a),
        *[rng.exponential(1 / COMPETING_RATE, n)] * competing,
    ]
    columns = {"time": np.min(times, axis=0), "event": np.argmin(times, axis=0), "a": a, "z": z, "w": w}
    measured = covariate_columns(x)
    data = pd.DataFrame(columns | measured | ({"entry": entry} if delayed else {}))[columns["time"] > entry]
    roles = roles_of(data.columns) | {"outcome": "time", "event": "event"} | ({"entry": "entry"} if delayed else {})

    def survival(treatment: int, at: Array) -> Array:
        scores, weights = np.polynomial.hermite_e.hermegauss(NODES)
        hazards = np.multiply.outer(at ** (1 / (1 + treatment)), 0.4 * np.exp(np.hypot(0.7, 0.3) * scores))
        return np.asarray(np.exp(-hazards) @ weights / weights.sum() * np.exp(-competing * COMPETING_RATE * at))

    def rmst(treatment: int, time: float) -> float:
        roots, weights = np.polynomial.legendre.leggauss(NODES)
        roots = (roots + 1) / 2  # of the share of the time, in which the curves are smooth
        return float(time * (weights * roots) @ survival(treatment, time * roots**2))

    def incidence(treatment: int, time: float) -> Array:
        other = competing * COMPETING_RATE * rmst(treatment, time)
        return np.array([1 - survival(treatment, np.array(time)) - other, other][: 1 + competing])

    effect = float(incidence(1, 2)[0] - incidence(0, 2)[0])
    truth = {"incidence": incidence, "rmst": rmst}
    return Simulation(data.reset_index(drop=True), {**roles, "horizon": 2.0}, effect, truth)
