"""Data in which the proxies must be found among many treatments."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from ..errors import DataError
from ..numerics.arrays import Array
from .simulation import Simulation

# Each has mean 0 and variance 1.
NOISES: Mapping[str, Callable[[np.random.Generator, tuple[int, int]], Array]] = {
    "gaussian": lambda rng, shape: rng.standard_normal(shape),
    "exponential": lambda rng, shape: rng.standard_exponential(shape) - 1,
    "uniform": lambda rng, shape: rng.uniform(-1, 1, shape) * np.sqrt(3),
    "t5": lambda rng, shape: rng.standard_t(5, shape) * np.sqrt(3 / 5),
}
# The edges between treatments, and the treatments that act on the outcome.
SIX_TREATMENTS = {
    "standard": ([(1, 2), (4, 5)], [2, 5, 6]),
    "back-door": ([(1, 2)], [1, 2]),
    "no-nulls": ([(1, 2), (4, 5)], [1, 2, 3, 4, 5, 6]),
}


def linked_treatments(
    n: int = 3000,
    *,
    treatments: int,
    edges: Sequence[tuple[int, int]],
    causes: Sequence[int],
    seed: int | np.random.Generator = 0,
    confounders: int = 1,
    noise: str = "gaussian",
    smallest: float = 0.5,
) -> Simulation:
    """X = BX + CU + e and Y = β'X + δ'U + e on a given graph, with coefficients ±Uniform(smallest, 1).

    `effect` is the total effect of x1. `truth` holds the "total" and the "direct" effects by name,
    the matrices "edges" (B), "loadings" (C) and "confounding" (δ), and the population "covariance" of (X, Y).

    Args:
        n: The number of rows.
        treatments: How many treatments there are, named x1, x2 and so on.
        edges: The (cause, effect) pairs of treatments, counted from 1. They must form no cycle.
        causes: The treatments that act on the outcome directly.
        seed: Fixes the coefficients and the draw.
        confounders: How many hidden confounders there are. Each moves every column.
        noise: The law of U and of every e: "gaussian", "exponential", "uniform" or "t5".
        smallest: The least size of a coefficient.
    """
    if noise not in NOISES:
        raise DataError(f"noise is {noise!r}; choose from {list(NOISES)}.")
    rng, size = np.random.default_rng(seed), treatments + 1

    def coefficients(*shape: int) -> Array:
        return rng.uniform(smallest, 1, shape) * rng.choice([-1, 1], shape)

    paths = np.zeros((size, size))
    for cause, effect in [*edges, *((cause, size) for cause in causes)]:
        paths[effect - 1, cause - 1] = coefficients()
    loadings = coefficients(size, confounders)
    total = np.linalg.inv(np.eye(size) - paths)
    mixing = total @ np.hstack([np.eye(size), loadings])
    names = [f"x{j}" for j in range(1, size)]
    data = pd.DataFrame((mixing @ NOISES[noise](rng, (size + confounders, n))).T, columns=[*names, "y"])
    truth = {
        "total": dict(zip(names, total[-1, :-1].tolist(), strict=True)),
        "direct": dict(zip(names, paths[-1, :-1].tolist(), strict=True)),
        "edges": paths[:-1, :-1],
        "loadings": loadings[:-1],
        "confounding": loadings[-1],
        "covariance": mixing @ mixing.T,
    }
    return Simulation(data, {"outcome": "y", "treatments": names}, float(total[-1, 0]), truth)


def six_treatments(
    n: int = 3000, *, seed: int = 0, design: str = "standard", noise: str = "gaussian", smallest: float = 0.5
) -> Simulation:
    """Six treatments and one hidden confounder. See `linked_treatments` for the model and the other arguments.

    Args:
        design: In "standard", x1 → x2 and x4 → x5, and x2, x5 and x6 act on y. In "back-door",
            x1 → x2 and both act on y, so that no proxies are valid for x2. "no-nulls" is
            "standard" with all six acting on y, so that no proxies are valid for any.
    """
    if design not in SIX_TREATMENTS:
        raise DataError(f"design is {design!r}; choose from {list(SIX_TREATMENTS)}.")
    edges, causes = SIX_TREATMENTS[design]
    return linked_treatments(n, treatments=6, edges=edges, causes=causes, seed=seed, noise=noise, smallest=smallest)


def many_treatments(
    n: int = 3000,
    *,
    seed: int = 0,
    treatments: int = 17,
    confounders: int = 1,
    noise: str = "exponential",
    degree: float = 1.0,
    active: float = 0.3,
    smallest: float = 0.5,
) -> Simulation:
    """Treatments on a random graph. See `linked_treatments` for the model and the other arguments.

    Args:
        degree: Each pair of treatments has an edge with probability `degree / treatments`.
        active: The share of the treatments that act on the outcome directly.
    """
    rng = np.random.default_rng(seed)
    order = rng.permutation(treatments) + 1
    joined = np.triu(rng.random((treatments, treatments)) < degree / treatments, 1)
    return linked_treatments(
        n,
        treatments=treatments,
        edges=order[np.argwhere(joined)].tolist(),
        causes=(rng.permutation(treatments)[: round(active * treatments)] + 1).tolist(),
        seed=rng,
        confounders=confounders,
        noise=noise,
        smallest=smallest,
    )
