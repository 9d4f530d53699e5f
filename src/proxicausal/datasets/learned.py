"""Covariates that act through kinks, steps and products; and an effect that varies with them."""

import numpy as np
import pandas as pd

from ..numerics.arrays import Array
from .simulation import ROLES, Simulation, coin, covariate_columns


def _surface(x: Array) -> Array:
    """A kink, a line that another covariate switches on, a wave and a corner; its mean is zero."""
    kink = np.abs(x[0]) - np.sqrt(2 / np.pi)
    return kink + x[1] * (x[2] > 0) + np.sin(2 * x[3]) / 2 + (x[4] > 0) * (x[5] > 0) - 0.25


def _table(x: Array, **columns: Array) -> tuple[pd.DataFrame, dict[str, object]]:
    named = covariate_columns(x)
    return pd.DataFrame(columns | named), {**ROLES, "covariates": list(named)}


def curved_covariates(n: int = 4000, *, covariates: int = 20, seed: int = 0) -> Simulation:
    """Six of at least eight covariates act on everything through one rough surface. The effect is 1."""
    rng = np.random.default_rng(seed)
    (u, z, w, y), x = rng.standard_normal((4, n)), rng.standard_normal((covariates, n))
    c = _surface(x)
    a = coin(rng, 0.8 * u + 0.7 * c)
    z, w = z + u + 0.5 * x[6] - 0.7 * c, w + u + 0.5 * x[7] + 0.5 * c
    return Simulation(*_table(x, y=y + a + u + 1.5 * c + 0.5 * x[6], a=a, z=z, w=w), 1.0)


def varying_effect(
    n: int = 4000, *, covariates: int = 10, variation: float = 1.0, varying_confounding: float = 0.0, seed: int = 0
) -> Simulation:
    """The effect is 0.25 + `variation` (x7 / 2 + 1{x8 > 0} − 1/2), which `truth["effects"]` holds for each row.

    The confounder's pull on the treatment grows with x9. So does its effect on the outcome, which is
    1 + `varying_confounding` tanh x9. Six more covariates act as in `curved_covariates`.
    """
    rng = np.random.default_rng(seed)
    (u, z, w, y), x = rng.standard_normal((4, n)), rng.standard_normal((covariates, n))
    c, effects = _surface(x), 0.25 + variation * (0.5 * x[6] + (x[7] > 0) - 0.5)
    a = coin(rng, (1 + 0.8 * np.tanh(x[8])) * u + 0.4 * c)
    y += a * (effects + 0.3 * u) + (1 + varying_confounding * np.tanh(x[8])) * u + c
    data, roles = _table(x, y=y, a=a, z=z + u - 0.5 * c, w=w + u + 0.5 * c)
    return Simulation(data, {**roles, "effect_modifiers": ["x7", "x8", "x9"]}, 0.25, {"effects": effects})
