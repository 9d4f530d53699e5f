"""Data with cells that are missing at random."""

import numpy as np
import pandas as pd
from scipy.special import expit

from .simulation import ROLES, Simulation, coin


def incomplete_proxies(n: int = 1000, *, seed: int = 0, strength: float = 1.0) -> Simulation:
    """The outcome proxy is missing in two rows of five, and more often where the outcome is high. The effect is 1.

    With a normal confounder U and independent standard normal noises e:

        P(A = 1) = expit(1.5 U),   Z = strength · U + e,   W = U + e,   Y = A + 2 U + e / 2,
        P(W is missing) = expit(−0.7 + 0.5 Y).

    `truth["w"]` holds every row's W.
    """
    rng = np.random.default_rng(seed)
    u, z, w, y = rng.standard_normal((4, n))
    a = coin(rng, 1.5 * u)
    data = pd.DataFrame({"y": a + 2 * u + y / 2, "a": a, "z": strength * u + z, "w": u + w})
    seen = rng.random(n) >= expit(-0.7 + 0.5 * data["y"])
    return Simulation(data.assign(w=data["w"].where(seen)), dict(ROLES), 1.0, {"w": data["w"]})
