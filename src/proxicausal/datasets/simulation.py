"""What every simulator returns, and the pieces that many of them share."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from ..numerics.arrays import Array

# The usual names, for a design with one proxy of each kind.
ROLES: Mapping[str, Any] = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w"}


@dataclass(frozen=True, eq=False)
class Simulation:
    """A simulated table with its true answer: `pc.proximal(sim.data, **sim.roles)` estimates `sim.effect`.

    Attributes:
        data: The observed columns.
        roles: The keywords that name them for the study's function.
        effect: The true value of the main effect, the first row of `tidy()`.
        truth: Other true values, by name; each simulator lists its own.
    """

    data: pd.DataFrame
    roles: Mapping[str, Any]
    effect: float
    truth: Mapping[str, Any] = field(default_factory=dict)


def roles_of(names: Collection[str]) -> dict[str, Any]:
    """The usual roles, with a list for each of z, w and x: that letter, with or without a number."""
    letters = {"treatment_proxies": "z", "outcome_proxies": "w", "covariates": "x"}
    lists = {role: [name for name in names if re.fullmatch(rf"{letter}\d*", name)] for role, letter in letters.items()}
    return {**ROLES, **lists}


def covariate_columns(columns: Iterable[Array]) -> dict[str, Array]:
    """By the names x1, x2 and so on."""
    return {f"x{j}": column for j, column in enumerate(columns, 1)}


def coin(rng: np.random.Generator, log_odds: Array) -> Array:
    """0 or 1 for each row."""
    return (rng.random(len(log_odds)) < expit(log_odds)).astype(np.int64)


def season(time: Array) -> Array:
    """How demand varies over a year that runs from 0 to 10 (Hartford et al. 2017)."""
    return 2 * ((time - 5) ** 4 / 600 + np.exp(-4 * (time - 5) ** 2) + time / 10 - 2)
