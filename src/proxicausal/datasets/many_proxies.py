"""Designs with hundreds of proxies."""

import numpy as np
import pandas as pd
from scipy.special import expit

from ..numerics.arrays import Array
from .simulation import ROLES, Simulation, coin

PATTERNS = {"outcome": "y", "treatment": "a", "treatment_proxies": "z*", "outcome_proxies": "w*", "covariates": "x*"}
IMAGE_SIDE = 32
# Each sign as it is worded for the well and for the ill.
SIGNS = {
    "nurse": (
        ("Walks unaided", "Needs help to stand"),
        ("Finished every meal", "Barely eats"),
        ("Slept well", "Restless all night"),
        ("Alert and chatty", "Drowsy and confused"),
        ("Washes and dresses alone", "Too weak to wash"),
        ("Comfortable", "Complains of pain"),
    ),
    "doctor": (
        ("Chest is clear", "Crackles in both lungs"),
        ("Pulse is regular", "Pulse is fast and irregular"),
        ("No swelling", "Ankles are badly swollen"),
        ("Kidney function is normal", "Kidney function is failing"),
        ("Weight is steady", "Has lost much weight"),
        ("Breathes easily", "Short of breath at rest"),
    ),
}
FILLERS = [
    "Daughter visited",
    "Seen in the morning",
    "Lives near the station",
    "Wears glasses",
    "Forms were signed",
    "Address confirmed",
    "Asked about parking",
    "Retired teacher",
    "Moved to bay four",
    "Keeps a dog",
    "Prefers tea",
    "Left a phone number",
]


def _table(y: Array, a: Array, **blocks: Array) -> pd.DataFrame:
    frames = [pd.DataFrame(each).rename(columns=lambda j, name=name: f"{name}{j + 1}") for name, each in blocks.items()]
    return pd.concat([pd.DataFrame({"y": y, "a": a}), *frames], axis=1)


def faint_proxies(n: int = 2000, *, columns: int = 100, loading: float = 0.1, seed: int = 0) -> Simulation:
    """Each proxy is ±`loading` U + 0.3 x₁ + noise, so only their sum says much. The effect is 1."""
    rng = np.random.default_rng(seed)
    u, x = rng.standard_normal(n), rng.standard_normal((n, 5))
    z, w = (
        np.outer(u, loading * rng.choice([-1, 1], columns)) + 0.3 * x[:, :1] + rng.standard_normal((n, columns))
        for _ in range(2)
    )
    a = coin(rng, u + 0.5 * x[:, 0])
    return Simulation(_table(a + u + x[:, 0] + rng.standard_normal(n), a, x=x, z=z, w=w), PATTERNS, 1.0)


def many_codes(n: int = 4000, *, columns: int = 200, seed: int = 0) -> Simulation:
    """Yes-or-no codes, of which 20 of each kind reflect each of two hidden factors. The effect is 1.

    All of them also reflect three factors that are private to their kind, and a curved function of the covariates.
    """
    rng = np.random.default_rng(seed)
    u, x = rng.standard_normal((n, 2)), rng.standard_normal((n, 10))
    curved = np.abs(x[:, 0]) - np.sqrt(2 / np.pi) + x[:, 1] * (x[:, 2] > 0) + 0.5 * np.sin(2 * x[:, 3])
    curved += (x[:, 4] > 0) * (x[:, 5] > 0) - 0.25

    def codes() -> Array:
        loadings = (np.arange(columns) // 20 == np.arange(2)[:, None]) * rng.uniform(0.5, 1, columns)
        private = rng.standard_normal((n, 3)) @ rng.normal(0, 0.4, (3, columns))
        logits = rng.uniform(-3, -1, columns) + u @ loadings + private + np.outer(curved, rng.uniform(0, 0.4, columns))
        return (rng.random((n, columns)) < expit(logits)).astype(np.int8)

    a = coin(rng, u @ [0.8, 0.6] + 0.5 * curved)
    y = a + u.sum(axis=1) + curved + rng.standard_normal(n)
    return Simulation(_table(y, a, x=x, z=codes(), w=codes()), PATTERNS, 1.0)


def image_proxies(n: int = 2000, *, seed: int = 0) -> Simulation:
    """Each proxy is one column of vectors: the 1,024 pixels of a heart whose height reflects the confounder.

    The mean outcome at dose a is sin 1.5a, which is `truth["response"]`.
    """
    rng = np.random.default_rng(seed)
    u, grid = rng.uniform(-1, 1, n), np.linspace(0, 1, IMAGE_SIDE, dtype=np.float32)

    def hearts() -> list[Array]:
        drawn = (
            0.5 + 0.35 * (u + 0.4 * rng.standard_normal(n)),
            *rng.uniform([0.2, 0.08, 0], [0.8, 0.16, 2 * np.pi], (n, 3)).T,
        )
        height, place, size, angle = np.array(drawn, dtype=np.float32)[:, :, None, None]
        across, up = (grid - place) / size, (grid[:, None] - height) / size
        x, y = across * np.cos(angle) + up * np.sin(angle), up * np.cos(angle) - across * np.sin(angle)
        ring = x * x + y * y - 1
        inside = ring * ring * ring <= x * x * y * y * y
        return list((inside + 0.1 * rng.standard_normal(inside.shape, dtype=np.float32)).reshape(n, -1))

    def response(dose: Array) -> Array:
        return np.sin(1.5 * dose)

    a = u + 0.7 * rng.standard_normal(n)
    data = pd.DataFrame({"y": response(a) + 2 * u + 0.5 * rng.standard_normal(n), "a": a, "z": hearts(), "w": hearts()})
    lower, upper = response(np.quantile(a, [0.25, 0.75], method="averaged_inverted_cdf"))
    return Simulation(data, dict(ROLES), float(upper - lower), {"response": response})


def two_notes(n: int = 2000, *, seed: int = 0) -> Simulation:
    """Each person has a nurse's note and a doctor's, as text; embed them to use them as proxies. The effect is 1.

    Frailty has five levels, and makes each of a note's three signs the likelier to be worded as ill.
    """
    rng = np.random.default_rng(seed)
    level, x = rng.integers(5, size=n), rng.standard_normal((n, 2))

    def note(signs: tuple[tuple[str, str], ...], frailty: int) -> str:
        said = [signs[i][int(rng.random() < 0.1 + 0.2 * frailty)] for i in rng.choice(len(signs), 3, replace=False)]
        return ". ".join(rng.permutation([*said, *rng.choice(FILLERS, 2, replace=False)])) + "."

    u = (level - 2) / np.sqrt(2)
    a = coin(rng, u + 0.5 * x[:, 0])
    data = _table(a + u + x[:, 0] + rng.standard_normal(n), a, x=x)
    data = data.assign(**{writer: [note(signs, each) for each in level] for writer, signs in SIGNS.items()})
    return Simulation(
        data, PATTERNS | {"treatment_proxies": "nurse", "outcome_proxies": "doctor"}, 1.0, {"level": level}
    )
