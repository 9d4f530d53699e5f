"""Data with an instrument, and a treatment that may be seen only through two noisy readings."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from ..errors import DataError
from ..numerics.arrays import Array
from .simulation import Simulation, season

ERROR_LAWS = ("normal", "mixture", "skewed", "heavy")
# The quartiles of the demand design's price, from ten million draws.
PRICE_QUARTILES = (15.26, 20.495)


def _sigmoid(x: Array) -> Array:
    return np.sign(x - 0.5) * np.log(np.abs(16 * x - 8) + 1)


def _linear(x: Array) -> Array:
    return 4 * x - 2


def _sine(x: Array) -> Array:
    return 2 * np.sin(2 * np.pi * x)


# Each curve, and the weight of the confounder in its treatment.
_SHAPES: dict[str, tuple[Callable[[Array], Array], float]] = {
    "sigmoid": (_sigmoid, 0.5**0.5),
    "linear": (_linear, 1.0),
    "sine": (_sine, 0.5**0.5),
}


def instrumented_dose(
    n: int = 2000,
    *,
    seed: int = 0,
    shape: str = "sigmoid",
    errors: str | None = "normal",
    level: float = 1.0,
    offset: float = 0.0,
    strength: float = 1.0,
    covariates: int = 0,
) -> Simulation:
    """A confounded dose in (0, 1). The sigmoid and linear curves are those of Zhu et al. (2022).

    With independent standard normal V, W and E, the instrument is Z = Φ(W), and

        X = Φ(c V + strength · W / √2),   Y = f(X) + 0.5 V + √0.75 E,

    where c is 1 for the linear curve and 1/√2 for the others. `effect` compares the quartiles of
    X. `truth` holds `"curve"` (f), `"grid"` (100 even doses) and `"treatment"` (X itself).

    Args:
        n: The number of rows.
        seed: Fixes the draw.
        shape: "sigmoid", sign(x − ½) log(|16x − 8| + 1); "linear", 4x − 2; or "sine", 2 sin 2πx.
        errors: The law of each reading's error: "normal", "skewed" (exponential), "heavy"
            (Student's t on 4 degrees of freedom), or "mixture" (normal, and nine times in ten
            moved up or down by two standard deviations of X). With `None`, X is observed.
        level: The errors' standard deviation, before any such move, over that of X.
        offset: Added to the second reading.
        strength: How much the instrument moves the dose; 0 makes it irrelevant.
        covariates: How many standard normal covariates there are. The first is added to Y and
            makes up a third of the variance of W; the rest are noise.
    """
    if shape not in _SHAPES:
        raise DataError(f"shape is {shape!r}; choose from {', '.join(_SHAPES)}.")
    curve, confounding = _SHAPES[shape]
    rng = np.random.default_rng(seed)
    v, w, e = rng.standard_normal((3, n))
    measured = {f"x{j + 1}": rng.standard_normal(n) for j in range(covariates)}
    if covariates:
        w = (np.sqrt(2) * w + measured["x1"]) / np.sqrt(3)
    dose = ndtr(confounding * v + strength * w / np.sqrt(2))
    y = curve(dose) + measured.get("x1", 0) + 0.5 * v + np.sqrt(0.75) * e
    readings, roles = _readings(dose, "dose", errors, level, offset, rng)
    low, high = curve(ndtr(ndtri([0.25, 0.75]) * np.hypot(confounding, strength / np.sqrt(2))))
    return Simulation(
        pd.DataFrame({"y": y, **readings, "z": ndtr(w), **measured}),
        {"outcome": "y", **roles, "instruments": ["z"], "covariates": list(measured)},
        float(high - low),
        {"curve": curve, "grid": np.linspace(0, 1, 100), "treatment": dose},
    )


def instrumented_demand(
    n: int = 2000, *, seed: int = 0, errors: str | None = "normal", level: float = 1.0, confounding: float = 0.5
) -> Simulation:
    """The airline demand of Hartford et al. (2017), with a price that may be mismeasured.

    The time T is uniform on (0, 10), the customer's type S on 1, …, 7, and the instrument C, a
    cost, is standard normal. With h(t) = 2 ((t − 5)⁴ / 600 + exp(−4 (t − 5)²) + t / 10 − 2),

        P = 25 + (C + 3) h(T) + V,   Y = 100 + (10 + P) S h(T) − 2 P + ρ V + √(1 − ρ²) E.

    `effect` compares the quartiles of P. `truth` holds `"curve"` (the mean sales at each price),
    `"grid"` (20 even prices), `"treatment"` (P itself), and `"surface"`: a table of 2,800 even
    prices, times and types with the sales expected at each, against which to judge `fit.bridge`.

    Args:
        n: The number of rows.
        seed: Fixes the draw.
        errors: As in `instrumented_dose`.
        level: As in `instrumented_dose`.
        confounding: ρ, the correlation of the noises in price and sales.
    """
    rng = np.random.default_rng(seed)
    cost, v, e = rng.standard_normal((3, n))
    time, kind = rng.uniform(0, 10, n), rng.integers(1, 8, n)
    price = 25 + (cost + 3) * season(time) + v
    sales = _sales(price, season(time) * kind) + confounding * v + np.sqrt(1 - confounding**2) * e
    readings, roles = _readings(price, "price", errors, level, 0.0, rng)
    grid = np.linspace(10, 25, 20)
    surface = pd.DataFrame(product(grid, np.linspace(0, 10, 20), range(1, 8)), columns=["price", "time", "type"])
    prices, times, kinds = surface.to_numpy().T
    low, high = _mean_sales(np.array(PRICE_QUARTILES))
    return Simulation(
        pd.DataFrame({"sales": sales, **readings, "cost": cost, "time": time, "type": kind}),
        {"outcome": "sales", **roles, "instruments": ["cost"], "covariates": ["time", "type"]},
        float(high - low),
        {
            "curve": _mean_sales,
            "grid": grid,
            "treatment": price,
            "surface": surface.assign(sales=_sales(prices, season(times) * kinds)),
        },
    )


def _sales(price: Array, sensitivity: Array | float) -> Array:
    return 100 + (10 + price) * sensitivity - 2 * price


def _mean_sales(price: Array) -> Array:
    mean_season, mean_type = 2 * (5**4 / 5 / 600 + np.sqrt(np.pi / 4) / 10 + 0.5 - 2), 4
    return _sales(price, mean_season * mean_type)


def _readings(
    treatment: Array, name: str, errors: str | None, level: float, offset: float, rng: np.random.Generator
) -> tuple[Mapping[str, Array], Mapping[str, Any]]:
    """The treatment's columns and their roles."""
    if errors is None:
        return {name: treatment}, {"treatment": name}
    first, second = treatment + treatment.std() * _errors(errors, level, (2, len(treatment)), rng)
    again = f"{name}_again"
    return {name: first, again: second + offset}, {"treatment": name, "second_reading": again}


def _errors(law: str, level: float, size: tuple[int, int], rng: np.random.Generator) -> Array:
    if law not in ERROR_LAWS:
        raise DataError(f"errors is {law!r}; choose from {', '.join(ERROR_LAWS)}, or None.")
    if law == "skewed":
        return level * (rng.exponential(size=size) - 1)
    if law == "heavy":
        return level * rng.standard_t(4, size) / np.sqrt(2)
    moves = rng.choice([-2, 0, 2], size, p=[0.45, 0.1, 0.45]) if law == "mixture" else 0
    return level * rng.standard_normal(size) + moves
