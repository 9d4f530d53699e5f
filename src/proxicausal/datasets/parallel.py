"""Data for parallel outcomes. Each simulation's `truth["effects"]` holds every outcome's effect, by name."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from ..errors import DataError
from ..numerics.arrays import Array
from .simulation import Simulation


def skewed_outcomes(
    n: int = 2000,
    *,
    seed: int = 0,
    outcomes: int = 2,
    covariates: int = 2,
    skewness: float = 2.0,
    loadings: Sequence[float] = (1.0, 0.8),
    confounding: float = 1.0,
    errors: str = "normal",
    treatment_skewness: float = 0.0,
    error_correlation: float = 0.0,
) -> Simulation:
    """Continuous outcomes of a dose, confounded by a skewed U, for `method="linear"`.

    With a normal covariate v1 and a binary one v2, and U and every error of unit variance:

        x = confounding · U + 0.5 v1 + 0.5 v2 + e,
        y1 = loadings₁ U + 0.5 x + 0.3 v1 − 0.4 v2 + e,   y2 = loadings₂ U − 0.3 x − 0.2 v1 + 0.6 v2 + e.

    Args:
        n: The number of rows.
        seed: Fixes the draw.
        outcomes: How many outcomes there are; further ones repeat the coefficients of these two.
        covariates: How many covariates there are; all but the first two are noise.
        skewness: That of U, which has a gamma distribution: 2 is exponential, and 0 normal.
        loadings: The effect of U on each outcome, repeated as needed.
        confounding: The effect of U on the treatment.
        errors: "normal", "laplace" or "uniform".
        treatment_skewness: Make the treatment's error a gamma with this skewness.
        error_correlation: The correlation of the errors of y1 and y2.
    """
    rng = np.random.default_rng(seed)
    shapes: dict[str, Callable[[tuple[int, int]], Array]] = {
        "normal": rng.standard_normal,
        "laplace": lambda size: rng.laplace(0, np.sqrt(0.5), size),
        "uniform": lambda size: rng.uniform(-np.sqrt(3), np.sqrt(3), size),
    }
    if errors not in shapes:
        raise DataError(f"errors is {errors!r}; choose from {', '.join(shapes)}.")
    u, noise = _skewed(rng, skewness, n), shapes[errors]((outcomes + 1, n))
    if treatment_skewness:
        noise[0] = _skewed(rng, treatment_skewness, n)
    noise[2] = error_correlation * noise[1] + np.sqrt(1 - error_correlation**2) * noise[2]
    measured = {f"v{j + 1}": rng.integers(2, size=n) if j == 1 else rng.standard_normal(n) for j in range(covariates)}
    v1, v2 = measured.get("v1", 0), measured.get("v2", 0)
    x = confounding * u + 0.5 * v1 + 0.5 * v2 + noise[0]
    effects, shifts = np.resize([0.5, -0.3], outcomes), [0.3 * v1 - 0.4 * v2, -0.2 * v1 + 0.6 * v2]
    y = [loadings[j % len(loadings)] * u + effects[j] * x + shifts[j % 2] + noise[j + 1] for j in range(outcomes)]
    return _simulation(np.array(y), x, measured, effects, "linear", confounder=u)


def _skewed(rng: np.random.Generator, skewness: float, n: int) -> Array:
    """A gamma variable with mean 0, variance 1 and this skewness."""
    if skewness == 0:
        return rng.standard_normal(n)
    shape = 4 / skewness**2
    return (rng.standard_gamma(shape, n) - shape) * skewness / 2


def categorical_outcomes(
    n: int = 2000,
    *,
    seed: int = 0,
    outcomes: int = 3,
    levels: int = 2,
    arms: int = 2,
    strength: float | Sequence[float] = 1.0,
    covariate: str | None = None,
    crossing: bool = False,
) -> Simulation:
    """Categorical outcomes, confounded by a U with as many levels, for `method="discrete"`.

    With two levels, P(U = 1) = 0.4 and logit P(yⱼ = 1) = 2.5 · strength · (U − ½) + tⱼ x, for
    t = (0.5, 0, −0.5). With more, U has shares that repeat (3, 4), and P(yⱼ = y) is proportional to
    exp(2 · strength · 1{y = U} + tⱼ x y), for t = (0.3, 0, −0.3). The treatment x is binomial, with a
    chance that rises from 0.25 to 0.75 with U. Effects are on each outcome's mean, for x = 1 against 0;
    `truth["distributions"]` holds P(yⱼ(x) = y) by outcome, arm and level.

    Args:
        n: The number of rows.
        seed: Fixes the draw.
        outcomes: How many outcomes there are; t is repeated as needed.
        levels: The number of levels of U and of each outcome.
        arms: The number of levels of the treatment.
        strength: How well the outcomes reflect U: one number, or one for each.
        covariate: "binary" or "continuous" adds a v of ±½, or uniform on ±1, which adds v to the
            treatment's logit, and 1.5 v y to the outcomes' with alternating signs.
        crossing: Reverse the order of U's levels for y1 among the treated.
    """
    if covariate not in (None, "binary", "continuous"):
        raise DataError(f"covariate is {covariate!r}; choose from binary, continuous.")
    rng, values = np.random.default_rng(seed), np.arange(levels)
    shares = np.array([3.0, 2.0]) if levels == 2 else np.resize([3.0, 4.0], levels)
    shares /= shares.sum()
    pull, shift = (1.25, 0.5) if levels == 2 else (2.0, 0.3)
    pulls, shifts = pull * np.resize(strength, outcomes), np.resize([shift, 0, -shift], outcomes)

    def chances(j: int, u: Array, x: Array | int, v: Array) -> Array:
        favoured = np.where((x > 0) & (crossing and j == 0), levels - 1 - u, u)
        slope = shifts[j] * x + 1.5 * (-1) ** j * v
        return softmax(pulls[j] * (favoured[..., None] == values) + slope[..., None] * values, axis=-1)

    nodes, masses = np.polynomial.legendre.leggauss(20)
    v = rng.uniform(-1, 1, n)
    if covariate != "continuous":
        half = 0.5 if covariate else 0.0
        v, nodes, masses = np.sign(v) * half, np.array([-half, half]), np.ones(2)
    u, chance = rng.choice(levels, n, p=shares), np.linspace(0.25, 0.75, levels)
    x = rng.binomial(arms - 1, expit(np.log(chance / (1 - chance))[u] + v))
    y = [(rng.random((n, 1)) > chances(j, u, x, v).cumsum(axis=1)[:, :-1]).sum(axis=1) for j in range(outcomes)]
    exact = np.array([[chances(j, values[:, None], arm, nodes) for arm in range(arms)] for j in range(outcomes)])
    distributions = np.einsum("jxuvy,u,v->jxy", exact, shares, masses / 2)
    effects, measured = (distributions[:, 1] - distributions[:, 0]) @ values, {"v": v} if covariate else {}
    return _simulation(np.array(y), x, measured, effects, "discrete", confounder=u, distributions=distributions)


def many_outcomes(
    n: int = 2000,
    *,
    seed: int = 0,
    outcomes: int = 30,
    factors: int = 2,
    affected: int = 6,
    effect_size: float = 1.0,
    known_nulls: int = 0,
    binary: bool = False,
    covariates: int = 0,
) -> Simulation:
    """Many outcomes that share normal factors U, of which the first few are affected, for `method="factor"`.

    The treatment is x = ΣU / √factors + e, and yⱼ = βⱼ x + Γⱼ'U + εⱼ. The loadings on the first factor
    are uniform on (0.5, 1.5), the others standard normal, and the errors' variances uniform on (0.5, 2).
    `truth["confounder"]` holds U.

    Args:
        n: The number of rows.
        seed: Fixes the draw, of the coefficients too.
        outcomes: How many outcomes there are.
        factors: How many factors they share.
        affected: How many have an effect, uniform on (0.5, 1).
        effect_size: Multiplies those effects.
        known_nulls: Name this many of the last outcomes as `null_outcomes`.
        binary: Make the treatment 1 where it would be positive, and otherwise 0.
        covariates: How many normal covariates there are; the first moves the treatment and every outcome.
    """
    rng = np.random.default_rng(seed)
    loadings = np.column_stack([rng.uniform(0.5, 1.5, outcomes), rng.standard_normal((outcomes, factors - 1))])
    effects = effect_size * rng.uniform(0.5, 1, outcomes) * (np.arange(outcomes) < affected)
    spread, u = np.sqrt(rng.uniform(0.5, 2, (outcomes, 1))), rng.standard_normal((factors, n))
    measured = {f"v{j + 1}": rng.standard_normal(n) for j in range(covariates)}
    x = u.sum(axis=0) / np.sqrt(factors) + 0.5 * measured.get("v1", 0) + rng.standard_normal(n)
    x = (x > 0).astype(np.int64) if binary else x
    y = np.outer(effects, x) + loadings @ u + spread * rng.standard_normal((outcomes, n)) + measured.get("v1", 0)
    simulation = _simulation(y, x, measured, effects, "factor", confounder=u.T)
    nulls = {"null_outcomes": simulation.roles["outcomes"][-known_nulls:]} if known_nulls else {}
    return Simulation(simulation.data, {**simulation.roles, **nulls}, simulation.effect, simulation.truth)


def _simulation(
    y: Array, x: Array, measured: dict[str, Array], effects: Array, method: str, **truth: Array
) -> Simulation:
    names = [f"y{j + 1}" for j in range(len(y))]
    data = pd.concat([pd.DataFrame({"x": x, **measured}), pd.DataFrame(y.T, columns=names)], axis=1)
    roles = {"outcomes": names, "treatment": "x", "covariates": list(measured), "method": method}
    by_name = dict(zip(names, effects.tolist(), strict=True))
    return Simulation(data, roles, by_name["y1"], {"effects": by_name, **truth})
