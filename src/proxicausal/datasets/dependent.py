"""Series and surveys."""

import numpy as np
import pandas as pd

from .simulation import ROLES, Simulation, coin


def proxy_series(n: int = 1000, seed: int = 0, *, persistence: float = 0.8, binary: bool = False) -> Simulation:
    """A daily series in which the confounder and every noise are first-order autoregressions. The effect is 1.

    Args:
        persistence: The correlation of each term with its value on the day before.
        binary: Make the treatment 1 on the days when the dose would be positive.
    """
    from scipy.signal import lfilter

    shocks = np.random.default_rng(seed).standard_normal((5, n))
    shocks[:, 1:] *= np.sqrt(1 - persistence**2)
    u, *noise = lfilter([1], [1, -persistence], shocks)
    a = (u + noise[0] > 0) * 1.0 if binary else u + noise[0]
    columns = {"day": np.arange(n), "y": a + u + noise[1], "a": a, "z": u + noise[2], "w": u + noise[3]}
    return Simulation(pd.DataFrame(columns), {**ROLES, "time": "day"}, 1.0)


def proxy_survey(n: int = 3000, seed: int = 0, *, strata: int = 30, psus: int = 2) -> Simulation:
    """A stratified sample of PSUs that draws the old three times as often as the young.

    The effect is 2 for the old, who are a quarter of the population, and 2/3 for the young, so 1 on average.
    Strata differ in their mean outcome, and each PSU has its own confounder, noise and effect.

    Args:
        strata: The number of strata.
        psus: The number of PSUs in each. They are numbered within strata.
    """
    rng = np.random.default_rng(seed)
    unit, old = np.arange(n) % (strata * psus), rng.random(n) < 0.5
    shared = 0.4 * rng.standard_normal((3, strata * psus))[:, unit]
    u, z, w, noise = rng.standard_normal((4, n))
    u += shared[0]
    a = coin(rng, 0.8 * u)
    y = a * (np.where(old, 2, 2 / 3) + shared[1]) + u + np.sin(unit // psus) + shared[2] + noise
    columns = {"y": y, "a": a, "z": u + z, "w": u + w, "old": old, "weight": np.where(old, 1000, 3000)}
    design = {"weights": "weight", "strata": "stratum", "cluster": "psu"}
    data = pd.DataFrame(columns | {"stratum": unit // psus + 1, "psu": unit % psus + 1})
    return Simulation(data, {**ROLES, **design}, 1.0, {"old": 2.0})
