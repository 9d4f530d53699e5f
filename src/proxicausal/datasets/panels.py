"""Panels: units that are followed over periods."""

import numpy as np
import pandas as pd

from ..numerics.arrays import Array
from .simulation import ROLES, Simulation, covariate_columns

# The share of workers who change firm from one year to the next.
MOVERS = 0.2


def _autoregression(rng: np.random.Generator, shape: tuple[int, ...], persistence: float) -> Array:
    """Stationary along the first axis, with variance 1."""
    values = rng.standard_normal(shape)
    for t in range(1, shape[0]):
        values[t] = persistence * values[t - 1] + np.sqrt(1 - persistence**2) * values[t]
    return values


def panel_proxies(
    units: int = 100, periods: int = 30, *, persistence: float = 0.7, shocks: float = 0.5, seed: int = 0
) -> Simulation:
    """A dose with effect 1, in a panel with unit and period effects that confound it.

    A, Z and W are each U plus a term of their own, and Y is A + U plus its own.

    Args:
        units: The number of units.
        periods: The rows of each.
        persistence: Every term is an autoregression of this order-one coefficient within its unit.
        shocks: Every term also has this multiple of λᵢgₜ, a shock to each period that units feel unequally.
        seed: Fixes the sample.
    """
    rng = np.random.default_rng(seed)
    terms = _autoregression(rng, (periods, units, 5), persistence)
    terms += shocks * rng.standard_normal((units, 1)) * rng.standard_normal((periods, 1, 5))
    u, a, z, w, y = terms.T
    effects = rng.standard_normal((units, 1)) + rng.standard_normal(periods)
    a = a + u + effects
    unit, period = np.indices((units, periods))
    columns = {"y": a + u + 2 * effects + y, "a": a, "z": u + z, "w": u + w, "unit": unit, "period": period}
    roles = {**ROLES, "absorb": ["unit", "period"], "cluster": ["unit", "period"]}
    return Simulation(pd.DataFrame({name: each.ravel() for name, each in columns.items()}), roles, 1.0)


def lagged_proxies(units: int = 100, periods: int = 30, *, persistence: float = 0.7, seed: int = 0) -> Simulation:
    """A dose with no effect, whose next value and the outcome's last are the proxies.

    U is an autoregression within each unit, and A and Y are each U plus independent noise.

    Args:
        units: The number of units; one makes a series.
        periods: The rows of each.
        persistence: U's order-one coefficient.
        seed: Fixes the sample.
    """
    rng = np.random.default_rng(seed)
    a, y = _autoregression(rng, (periods, units), persistence).T + rng.standard_normal((2, units, periods))
    unit, period = np.indices((units, periods))
    data = pd.DataFrame({"y": y.ravel(), "a": a.ravel(), "unit": unit.ravel(), "period": period.ravel()})
    roles = {"outcome": "y", "treatment": "a", "treatment_proxies": "lead(a)", "outcome_proxies": "lag(y)"}
    return Simulation(data, roles | {"time": "period"} | ({"cluster": "unit"} if units > 1 else {}), 0.0)


def worker_panel(n: int = 2000, *, covariates: int = 2, years: int = 10, seed: int = 0) -> Simulation:
    """Training with effect 1 on the wages of workers who move between firms; workers, firms and years all confound it.

    Args:
        n: The number of rows. Each worker has one a year, and a firm has twenty workers on average.
        covariates: How many measured confounders vary from row to row.
        years: The length of the panel.
        seed: Fixes the sample.
    """
    rng = np.random.default_rng(seed)
    worker, year = np.divmod(np.arange(n), years)
    firms, job = n // (20 * years) + 1, np.cumsum((year == 0) | (rng.random(n) < MOVERS)) - 1
    firm = rng.integers(firms, size=job[-1] + 1)[job]
    effects = sum(rng.standard_normal(each.max() + 1)[each] for each in (worker, firm, year)) / 2
    (u, z, w, y), x = rng.standard_normal((4, n)), rng.standard_normal((covariates, n))
    measured = x.sum(axis=0) / np.sqrt(max(covariates, 1))
    a = (u + effects + measured / 2 + rng.logistic(size=n) > 0).astype(np.int8)
    named = covariate_columns(x)
    columns = {"y": a + u + 2 * effects + measured + y, "a": a, "z": u + effects + z, "w": u - effects + w, **named}
    roles = {**ROLES, "covariates": list(named), "absorb": ["worker", "firm", "year"]}
    return Simulation(pd.DataFrame(columns | {"worker": worker, "firm": firm, "year": year}), roles, 1.0)
