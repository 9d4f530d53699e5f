"""One treatment, and a pool of candidate proxies of which some act on the treatment or the outcome."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special

from ..errors import DataError
from ..numerics.arrays import Array
from .simulation import Simulation

# Each has mean 0 and variance 1 for a standard normal confounder.
SHAPES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda u: u,
    "saturating": lambda u: np.tanh(2 * u) / 0.797,
    "exponential": lambda u: (np.exp(0.7 * u) - 1.278) / 1.016,
    "quadratic": lambda u: (u + 0.5 * (u**2 - 1)) / 1.225,
    "threshold": lambda u: ((u > 0.5) - 0.3085) / 0.462,
}
BINARY = ("binary-treatment", "binary-outcome", "coarse")
DESIGNS = (
    *(*SHAPES, *BINARY, "curved-dose", "assorted", "faint", "outcome-effect"),
    *("two-confounders", "local-confounder", "none-valid", "irrelevant", "alike"),
)
EFFECT = 0.5


def candidate_pool(n: int = 2000, *, design: str = "linear", candidates: int = 9, seed: int = 0) -> Simulation:
    """A third of the candidates are invalid: with nine, p1 acts on the treatment, p2 on the outcome and p3 on both.

    With standard normal U and errors, and each λ uniform from 0.8 to 1.2,

        Pⱼ = λⱼ U + e,    A = 0.5 g(U) + 0.3 (P₁ + P₃) + e,    Y = 0.5 A + g(U) + 0.3 (P₂ + P₃) + e.

    Args:
        n: The number of rows.
        design: "linear", "saturating", "exponential", "quadratic" or "threshold" names g. The others have g(u) = u.
            "binary-treatment" cuts A at 0; "binary-outcome" also draws Y with that mean, less 1, as its logit;
            "coarse" has a binary A, and valid candidates that are counts, ordinal or binary. "curved-dose" adds
            A²/4 to Y. "assorted" has a quadratic g, and candidates of three shapes. "faint" has 0.1 for 0.3.
            "outcome-effect" adds Y/2 to the last candidate. A second confounder moves the even candidates in
            "two-confounders", and the first three in "local-confounder". Every candidate acts in "none-valid",
            and in "alike" in proportion to λ, which no data can expose. "irrelevant" has λ = 0.
        candidates: How many there are.
        seed: Fixes the draws.
    """
    if design not in DESIGNS:
        raise DataError(f"design is {design!r}; choose from {', '.join(DESIGNS)}.")
    rng, places = np.random.default_rng(seed), np.arange(candidates)
    loadings, (u, v) = rng.uniform(0.8, 1.2, candidates), rng.standard_normal((2, n))
    signals = np.repeat(u[:, None], candidates, axis=1)
    if design == "assorted":
        signals[:, 0::3], signals[:, 1::3] = SHAPES["saturating"](u)[:, None], SHAPES["exponential"](u)[:, None]
    second = {"two-confounders": places % 2 == 1, "local-confounder": places < 3}.get(design, places < 0)
    pool = signals * loadings * (design != "irrelevant") + 0.8 * np.outer(v, second)
    pool += rng.standard_normal((n, candidates))
    if design == "coarse":
        pool[:, 3::3] = rng.poisson(np.exp(0.5 + 0.6 * (signals * loadings)[:, 3::3]))
        pool[:, 4::3], pool[:, 5::3] = np.digitize(pool[:, 4::3], [-1, 0, 1, 2]), pool[:, 5::3] > 0.5

    acting = (
        (0.1 if design == "faint" else 0.3) * (places < candidates // 3) * np.array([places % 3 != 1, places % 3 > 0])
    )
    if design == "none-valid":
        acting = rng.permuted(np.tile(np.linspace(0.1, 0.5, candidates), (2, 1)), axis=1)
        acting *= rng.choice([-1, 1], acting.shape)
    elif design == "alike":
        acting = np.tile(0.15 * loadings, (2, 1))
    shape = SHAPES.get("quadratic" if design == "assorted" else design, SHAPES["linear"])(u)
    a = 0.5 * shape + 0.5 * v * second.any() + pool @ acting[0] + rng.standard_normal(n)
    a = 1.0 * (a > 0) if design in BINARY else a
    untreated, effect = shape + 0.7 * v * second.any() + pool @ acting[1], EFFECT
    y = untreated + EFFECT * a + 0.25 * a**2 * (design == "curved-dose") + rng.standard_normal(n)
    if design == "binary-outcome":
        y = 1.0 * (rng.random(n) < special.expit(untreated + EFFECT * a - 1))
        effect = _risk_difference(np.hypot(1 + loadings @ acting[1], np.linalg.norm(acting[1])))
    pool[:, -1] += 0.5 * y * (design == "outcome-effect")

    names = [f"p{j + 1}" for j in places]
    invalid = acting.any(axis=0) | ((places == candidates - 1) & (design == "outcome-effect"))
    data = pd.DataFrame(pool, columns=names).assign(a=a, y=y)
    roles = {"outcome": "y", "treatment": "a", "candidates": names}
    return Simulation(data, roles, effect, {"valid": [names[j] for j in np.flatnonzero(~invalid)]})


def _risk_difference(spread: float) -> float:
    """The mean of expit(L + EFFECT − 1) − expit(L − 1), for a centred normal L."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    logits = spread * nodes - 1
    return float(weights @ (special.expit(logits + EFFECT) - special.expit(logits)) / weights.sum())
