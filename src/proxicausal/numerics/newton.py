"""Newton's method with step halving, which says whether it found a root."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from .arrays import Array

Kept = TypeVar("Kept")

# Equations in standardised columns count as solved below this; their sums are good to about 1e-14.
TOLERANCE = 1e-10
# A regular root takes under ten evaluations, and one at infinity (separation) about forty.
MAX_EVALUATIONS = 100
# Where a simpler model can stand in, a search ends after this many.
BRIEF_SEARCH = 20
# When even this share of the step brings no gain, the search has met a singular Jacobian.
SMALLEST_FRACTION = 2.0**-20
# Secant steps go on while each leaves less than this share of ‖g‖². Towards a root at infinity they leave a quarter.
SECANT_SHARE = 0.5


@dataclass(frozen=True)
class Search(Generic[Kept]):
    """Where a search ended.

    Attributes:
        miss: The largest of the equations there, in absolute value.
        step: The last Newton step that could be formed. It vanishes at a regular root, and points
            along the way out where the equations are met only in the limit.
        kept: Whatever else the evaluation at `point` gave.
    """

    point: Array
    miss: float
    step: Array
    kept: Kept

    @property
    def converged(self) -> bool:
        return self.miss < TOLERANCE


def newton(
    evaluate: Callable[[Array], tuple[Array, Array, Kept]],
    start: Array,
    evaluations: int | None = None,
    glance: Callable[[Array], Array] | None = None,
    guess: Array | None = None,
) -> Search[Kept]:
    """Solve g(θ) = 0, where `evaluate` gives g, its Jacobian and anything worth keeping.

    A step is halved until it lowers ‖g‖. Trial points may overflow; they are simply rejected.
    Where g alone costs far less, `glance` gives it. It then judges each trial, and carries a good one further.
    With a `guess` at the Jacobian, such steps come first.
    """
    if glance and guess is not None:
        with np.errstate(over="ignore", invalid="ignore"):
            start = _by_secants(glance, start, glance(start), guess)
    equations, jacobian, kept = evaluate(start)
    point, step, fraction, moved = start, np.zeros_like(start), 1.0, True
    for _ in range(evaluations or MAX_EVALUATIONS):
        if moved:
            try:
                step = np.linalg.solve(jacobian, -equations)
            except np.linalg.LinAlgError:
                break
        if np.abs(equations).max() < TOLERANCE or fraction < SMALLEST_FRACTION:
            break
        with np.errstate(over="ignore", invalid="ignore"):
            trial = point + fraction * step
            if glance:
                seen = glance(trial)
                moved = bool(seen @ seen < equations @ equations)
                if moved and fraction == 1:
                    trial = _by_secants(glance, trial, seen, jacobian + np.outer(seen, step / (step @ step)))
            if moved or not glance:
                found = evaluate(trial)
                moved = bool(found[0] @ found[0] < equations @ equations and np.isfinite(found[1]).all())
        if moved:
            point, (equations, jacobian, kept) = trial, found
        fraction = min(1.0, 4 * fraction) if moved else fraction / 2
    return Search(point, float(np.abs(equations).max()), step, kept)


def _by_secants(glance: Callable[[Array], Array], point: Array, seen: Array, jacobian: Array) -> Array:
    """Broyden's (1965) steps from `point`, where g is `seen`. They update the inverse of the `jacobian`."""
    with suppress(np.linalg.LinAlgError):
        inverse = np.linalg.inv(jacobian)
        while np.abs(seen).max() >= TOLERANCE:
            step = -inverse @ seen
            if not (found := glance(point + step)) @ found < SECANT_SHARE * seen @ seen:
                break
            moved = inverse @ (found - seen)
            inverse += np.outer(step - moved, step @ inverse / (step @ moved))
            point, seen = point + step, found
    return point
