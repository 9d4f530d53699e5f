"""Generalised linear models as steps of a stack, and what it means when one has no finite solution."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from ....data import Block, listing
from ....equations.m_estimation import Equations, Predictor, RowValues, Solution, solve_linear
from ....errors import NotIdentifiedError
from ....numerics.arrays import Array
from ....numerics.dual import Dual
from ....numerics.newton import Search
from .space import Space

# At a finite root the next Newton step moves the predictor by about 1e-10 (root mean square). Under
# separation it moves the separated rows by 1, which is 1e-4 even for one row in a hundred million.
DRIFT = 1e-5
# Covariate levels without events just drop out of the fit, if they hold under this share of the rows.
RARE_SHARE = 0.1
# Equations that came this near to zero without reaching it were running out along a separating direction.
NEARLY_SOLVED = 1e-6


@dataclass(frozen=True)
class Link:
    """`mean` turns a predictor into a mean, and `of_mean` turns it back."""

    name: str
    mean: Callable[[Dual], Dual]
    of_mean: Callable[[float], float]


IDENTITY = Link("linear", lambda predictor: predictor, float)
LOG = Link("log-linear", Dual.exp, math.log)
LOGIT = Link("logistic", Dual.expit, special.logit)


@dataclass(frozen=True)
class Response:
    """One column as the left-hand side of a model, fitted by Eₙ D (exposure · mean(D'β) − response) = 0.

    Attributes:
        form: The response, on a scale near 1.
        centre, scale: The predictor in the column's own units is centre + scale · D'β.
        exposure: Multiplies the mean: person-time, or 0 for rows that the model leaves out.
        notes: Grows by a sentence for each fit in which some rare level dropped out.
    """

    name: str
    link: Link
    form: Array
    centre: float = 0.0
    scale: float = 1.0
    exposure: RowValues | None = None
    notes: list[str] = field(default_factory=list, init=False)

    @classmethod
    def of(cls, space: Space, position: int, link: Link) -> "Response":
        name = space.owners[position]
        if link is LOGIT:
            return cls(name, link, space.indicators[position])
        if link is LOG:
            mean = space.mean(form := space.in_own_units(position))
            return cls(name, link, form / mean, math.log(mean))
        return cls(name, link, np.eye(len(space.gram))[position], *space.units[position])

    def fit(self, space: Space, regressors: Array, near: Solution | None = None) -> Solution:
        """The search starts from the fit `near`, such as a smaller model's, or else from the mean."""
        if self.link is IDENTITY:
            return solve_linear(space.gram, regressors, regressors, Predictor(self.form))
        mean, form, exposure = self.link.mean, self.form, self.exposure

        def residuals(block: Block, features: Array, predictor: Dual) -> list[Dual]:
            expected = mean(predictor) if exposure is None else mean(predictor) * exposure(block, features)
            return [expected - features @ form]

        level = Dual(np.array(self.link.of_mean(space.mean(form))), {0: 1.0})
        target = Predictor(near.fitted.form if near else space.constant[:, 0] * level.value)
        curvature = near.curvature if near else space.gram * mean(level).slopes[0]
        start = solve_linear(space.gram, regressors, regressors, target).coefficients
        equations = Equations(regressors, [regressors], residuals, start, curvature=curvature)
        search = equations.search(*space.searched)
        self._check(space, search, regressors @ search.step)
        return equations.solution(space.rows, space.features, search)

    def pearson(self, solution: Solution) -> RowValues:
        """A fit's residuals, over their standard deviation up to a constant."""
        mean, form, exposure, predictor = self.link.mean, self.form, self.exposure, solution.fitted.form

        def residuals(block: Block, features: Array) -> Array:
            expected = mean(Dual(features @ predictor, {0: 1.0})) * (exposure(block, features) if exposure else 1.0)
            return np.asarray((features @ form - expected.value) / np.sqrt(expected.slopes[0] + DRIFT))

        return residuals

    def _check(self, space: Space, search: Search[tuple[Array, Array]], drift: Array) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            share = float(drift @ space.gram @ drift)  # of the rows, where the step moves each by 1
            involved = space.involved(drift)
        if search.converged and share < DRIFT**2:
            return
        model, columns = f"The {self.link.name} model for {self.name!r}", listing([space.labels[i] for i in involved])
        if search.miss > NEARLY_SOLVED:
            raise NotIdentifiedError(
                f"{model} did not converge: its equations still miss zero by {search.miss:.2g}, mostly along "
                f"{columns or 'no one column'}. Look for extreme values there and in {self.name!r}, or simplify "
                "the model."
            )
        levels = space.indicators.keys() & set(space.positions["covariates"].tolist())
        if not (search.converged and share < RARE_SHARE and levels.issuperset(involved)):
            pattern = "has no events" if self.link is LOG else "has no events, or nothing but events,"
            raise NotIdentifiedError(
                f"{model} has no finite estimate, because of separation: {self.name!r} {pattern} on one side of a "
                f"boundary in {columns or 'its regressors'}. Merge levels, leave out a column that gives "
                f"{self.name!r} away, or use method='g-formula' for a difference."
            )
        note = f"{self.name!r} does not vary within a rare level of {columns}, so those rows drop out of its model."
        if note not in self.notes:
            self.notes.append(note)
