"""Data for the linear bridge."""

import numpy as np
import pandas as pd

from .simulation import Simulation, coin, roles_of


def linear_proxies(
    n: int = 2000,
    *,
    seed: int = 0,
    strength: float = 1.0,
    treatment_proxies: int = 1,
    outcome_proxies: int = 1,
    covariates: int = 2,
    dose: bool = False,
    modification: float = 0.0,
    second_factor: float | None = None,
    unequal_variances: bool = False,
    clusters: int | None = None,
    oversample: bool = False,
) -> Simulation:
    """A treatment confounded by a normal factor U, whose average effect is 1.

    With independent standard normal noises e and the first covariate x:

        Zⱼ = strength · U + 0.3 x + e,   Wⱼ = U − 0.3 x + e,   P(A = 1) = expit(0.8 U + 0.5 x − 0.3),
        Y = A (1 + modification · (x + U)) + 2 U + x + e.

    Args:
        n: The number of rows.
        seed: Fixes the draw.
        strength: How well the treatment proxies reflect U; 0 makes them irrelevant.
        treatment_proxies: How many columns Z has.
        outcome_proxies: How many columns W has.
        covariates: How many covariates there are; all but the first are noise.
        dose: Make the treatment continuous: the index of the logistic model, plus noise.
        modification: How much the effect varies with x and with U.
        second_factor: Add a factor that moves A, Y and every second W, and moves every second Z
            by this much.
        unequal_variances: Make the noise of Y grow with |Z₁| and with the treatment.
        clusters: Share half the variance of U, x and every noise within this many clusters.
        oversample: Keep rows with x + U > 0 three times as often, and give sampling weights.
    """
    rng = np.random.default_rng(seed)
    drawn = 3 * n if oversample else n
    cluster = rng.integers(clusters or 1, size=drawn)

    def noise() -> np.ndarray:
        own = rng.standard_normal(drawn)
        return own if clusters is None else (own + rng.standard_normal(clusters)[cluster]) / np.sqrt(2)

    u, x = noise(), noise() * (covariates > 0)
    v = noise() * (second_factor is not None)
    z = {
        f"z{j + 1}": strength * u + j % 2 * (second_factor or 0) * v + 0.3 * x + noise()
        for j in range(treatment_proxies)
    }
    w = {f"w{j + 1}": u + j % 2 * v - 0.3 * x + noise() for j in range(outcome_proxies)}
    measured = {f"x{j + 1}": noise() if j else x for j in range(covariates)}
    index = 0.8 * (u + v) + 0.5 * x - 0.3
    a = index + noise() if dose else coin(rng, index)
    spread = (0.3 + np.abs(z["z1"])) * (1 + np.abs(a)) if unequal_variances else 1
    y = a * (1 + modification * (x + u)) + 2 * u + v + x + spread * noise()

    data = pd.DataFrame({"y": y, "a": a, **z, **w, **measured})
    roles = roles_of(data.columns)
    if clusters is not None:
        data["site"], roles["cluster"] = cluster, "site"
    if oversample:
        data["weight"], roles["weights"] = np.where(x + u > 0, 1.0, 3.0), "weight"
        data = data[rng.random(drawn) * data["weight"] < 1].head(n).reset_index(drop=True)
    return Simulation(data, roles, effect=1.0)
