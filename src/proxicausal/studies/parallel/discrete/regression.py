"""Hidden levels by logistic regressions, for covariates that cannot be strata and tables too large to fill."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from ....data import Block, Rows
from ....data.sampling import POPULATION_ROWS
from ....errors import DataError, NotIdentifiedError
from ....inference.estimates import Estimates
from ....numerics.arrays import Array
from ....numerics.merging import Mergeable
from ....numerics.tables import reciprocal
from ..question import outcome_variables
from .classes import Classes, Misfit
from .latent_classes import LEAST_CHANCE, Levels
from .logits import ClassRegression, arm_of
from .table import Maximum, OutcomeTable

# The ridge of a normal prior with standard deviation 4. It picks one of the classes' equivalent sets of
# coefficients and keeps a separated category finite, and moves nothing else noticeably.
RIDGE = 1 / 16
# Starting chances are at least this, so that no logit starts where the likelihood is flat.
LEAST_START = 0.02
# The optimiser aims for a gradient this small, in units of standard errors, and fails above the second.
SETTLED, UNSETTLED = 1e-5, 1e-2
# Every pass forms the information matrix of each arm, whose cost grows with the square of this.
MAX_COEFFICIENTS = 1500
# A pair of outcomes is not tested if the model fits all but this share of its score by construction.
LEAST_FREE_SHARE = 0.05


@dataclass(frozen=True)
class FittedRegression:
    """A model with the passes that it needs. `boost` is how many rows each unit of weight stands for."""

    rows: Rows
    levels: Levels
    model: ClassRegression
    boost: float
    log_likelihood: float = np.nan

    @property
    def width(self) -> int:
        """The same for every pass and number of classes, so that they all share their encoded blocks."""
        return (1 + self.model.covariates) * len(self.levels.positions)

    def reduce(self, summarise: Callable[[Block], Mergeable]) -> Mergeable:
        return self.rows.reduce(summarise, self.width)

    @cached_property
    def information(self) -> Array:
        """One pass: each arm's information matrix, with the ridge."""
        return np.asarray(self.reduce(self.model.information) + self.model.centring * RIDGE / self.boost)

    def maximised(self) -> "FittedRegression":
        """Quasi-Newton steps, in coordinates in which the information at the start is the identity."""
        from scipy.optimize import minimize

        start, ridge = self.model.coefficients, RIDGE * self.model.centring
        root = np.linalg.inv(np.linalg.cholesky(self.information * self.boost)).mT

        def model_at(steps: Array) -> ClassRegression:
            return replace(self.model, coefficients=start + (root @ steps.reshape(*start.shape, 1))[..., 0])

        def penalty(model: ClassRegression) -> float:
            return float(np.vdot(model.coefficients @ ridge, model.coefficients)) / 2

        def loss(steps: Array) -> tuple[float, Array]:
            model = model_at(steps)
            total, gradient = self.reduce(model.likelihood)
            gradient = model.coefficients @ ridge - self.boost * gradient
            return penalty(model) - self.boost * total, (gradient[:, None] @ root).ravel()

        options = {"gtol": SETTLED, "ftol": 0, "maxcor": 30, "maxiter": 1000}
        found = minimize(loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
        if not np.abs(found.jac).max() < UNSETTLED:
            raise NotIdentifiedError(
                f"The effects are not identified: the likelihood of {self.model.classes} hidden levels is so flat "
                "that its maximum was not found. Add outcomes or rows, or use fewer covariates."
            )
        model = model_at(found.x)
        return replace(self, model=model, log_likelihood=float(penalty(model) - found.fun) / self.boost)

    def schwarz(self) -> float:
        """Schwarz's criterion, less the terms that do not depend on the number of classes."""
        model, size = self.model, self.rows.effective_n * self.boost
        each = 1 + model.covariates + sum(model.levels.shape)
        penalty = len(model.coefficients) * model.classes * each * np.log(size)
        return float(penalty - 2 * self.log_likelihood * size / self.rows.n)

    def distributions(self, orders: Array) -> Estimates:
        model = self.model.reordered(orders[0])
        fit = self if np.array_equal(model.coefficients, self.model.coefficients) else replace(self, model=model)
        values = self.rows.mean(model.predictions, self.width)
        gradients = self.reduce(model.prediction_gradients).reshape(*model.coefficients.shape, -1)
        maps = np.linalg.solve(fit.information + self.reduce(model.beyond_information), gradients)
        covariance = self.rows.score_covariance(partial(_influence, model, maps, values), self.width)
        complete = np.kron(np.eye(len(maps)), self.levels.completion)
        values = self.levels.completed(values.reshape(len(maps), -1)).ravel()
        return Estimates(values, complete.T @ covariance @ complete, self.rows.sampling.df)

    def profiles(self, covariance: Array) -> tuple[Array, Array]:
        """The chances at the covariates' means, and their covariance from that of the coefficients."""
        model, centre = self.model, self.rows.role_gram("covariates")[:1]
        chances = np.array([model.chances(arm, centre.T)[0][..., 0] for arm in range(len(model.coefficients))])
        size = chances.shape[2]
        slopes = chances[..., None] * (np.eye(size) - chances[..., None, :] * model.levels.siblings)
        slopes, chances = self.levels.completion.T @ slopes, self.levels.completed(chances)
        loads = np.hstack([np.eye(model.classes), np.tile(centre[:, 1:], (model.classes, 1))])
        jacobian = np.einsum("xuts,uc->xutcs", slopes, loads).reshape(len(chances), chances[0].size, -1)
        own = covariance[:, -jacobian.shape[2] :, -jacobian.shape[2] :]
        return chances, (jacobian @ own @ jacobian.mT).reshape(len(chances), *2 * chances.shape[1:])

    def design_effect(self) -> float:
        """Rao and Scott's factor: the scores' variance with the weights and clusters, over that without."""
        sampling = self.rows.layout.sampling
        if self.boost != 1 or not (sampling.weights or self.rows.sampling.clustered):
            return 1.0
        whiten = np.linalg.inv(np.linalg.cholesky(self.information)).mT
        independent = self.model.coefficients.size - RIDGE * np.vdot(self.model.centring @ whiten, whiten)
        covariance = self.rows.score_covariance(partial(self.model.mapped_scores, whiten), self.width)
        return max(float(np.trace(covariance) * self.rows.n**2 / independent), 1.0)

    def misfit(self, inverse: Array, inflation: float) -> Misfit | None:
        """The score test of a direct link in each pair of outcomes, with Bonferroni's correction."""
        model, names = self.model, self.rows.layout.names("outcomes")
        sums, squares, cross = self.reduce(model.pair_sums)
        fitted = inverse @ cross
        sums = sums - np.einsum("xc,xcp->xp", model.coefficients @ model.centring * RIDGE / self.boost, fitted)
        free = squares - np.einsum("xcp,xcp->xp", cross, fitted)
        tested = free > LEAST_FREE_SHARE * squares
        statistics = np.divide(sums**2, free, out=np.zeros_like(free), where=tested).sum(axis=0)
        statistics *= self.boost / inflation
        df = tested.sum(axis=0)
        if not df.any():
            return None
        p_values = special.chdtrc(np.maximum(df, 1), statistics)
        worst = int(p_values.argmin())
        second, first = (names[each[worst]] for each in np.tril_indices(len(names), -1))
        p_value = min(1.0, float(p_values[worst] * np.count_nonzero(df)))
        return Misfit(float(statistics[worst]), p_value, f"{first} and {second} are the pair least well explained")


def _influence(model: ClassRegression, maps: Array, values: Array, block: Block) -> Array:
    return np.asarray(model.predictions(block) - values + model.mapped_scores(maps, block))


def _start(rows: Rows, table: OutcomeTable, parameters: Array) -> FittedRegression:
    """Slopes of zero, and the table's classes. One step of EM gives their chances of the other outcomes."""
    layout = rows.layout
    levels = Levels(tuple(len(outcome.levels) for outcome in outcome_variables(layout)))
    model = partial(_model_of, levels, layout.width("covariates"), parameters[..., 0])
    chances = np.zeros((*parameters.shape[:2], len(levels.positions)))
    chances[..., _places(table, levels)] = parameters[..., 1:]
    start = FittedRegression(rows, levels, model(chances), POPULATION_ROWS / rows.n if table.population else 1.0)
    if (count := start.model.coefficients.shape[1]) > MAX_COEFFICIENTS:
        raise DataError(
            f"The outcomes and covariates need {count:,} coefficients in each arm, and the limit is "
            f"{MAX_COEFFICIENTS:,}. Use fewer columns, or merge categories."
        )
    if len(levels.shape) == len(table.outcomes):
        return start
    sums = start.reduce(start.model.level_sums)
    return replace(start, model=model(levels.completed(sums[..., 1:] * reciprocal(sums[..., :1]))))


def _places(table: OutcomeTable, levels: Levels) -> Array:
    """Where the table's levels stand among those of all outcomes."""
    starts = dict(zip(table.table.rows.layout.names("outcomes"), levels.starts, strict=True))
    return np.repeat([starts[name] for name in table.outcomes], table.levels.shape) + table.levels.positions.astype(int)


def _model_of(levels: Levels, covariates: int, shares: Array, chances: Array) -> ClassRegression:
    (arms, classes), (mix, own) = shares.shape, (np.log(np.maximum(each, LEAST_START)) for each in (shares, chances))
    logits = own @ levels.completion.T
    mix_slopes, own_slopes = (np.zeros((arms, covariates * each)) for each in logits.shape[1:])
    coefficients = np.hstack([mix - mix.mean(axis=1, keepdims=True), mix_slopes, logits.reshape(arms, -1), own_slopes])
    return ClassRegression(levels.later, classes, covariates, coefficients)


def _without_classes(rows: Rows, table: OutcomeTable) -> FittedRegression:
    return _start(rows, table, (table.within @ table.levels.cells)[:, None]).maximised()


@dataclass(frozen=True)
class ClassRegressions:
    """Rows in blocks of one arm, and their table without the links that the covariates explain.

    Covariates can hide the confounder's links among the outcomes, or mimic them, so starts and
    rank tests use that table. `crude` is the fit with no hidden levels, if that took one.
    """

    rows: Rows
    table: OutcomeTable
    crude: FittedRegression | None = None
    _maxima: dict[int, tuple[FittedRegression, Maximum]] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Rows, table: OutcomeTable) -> "ClassRegressions":
        rows = replace(rows, split_by="treatment")
        if not rows.layout.width("covariates"):
            return cls(rows, table)
        crude, cells = _without_classes(rows, table), table.levels.cells[:, 1:]
        places = _places(table, crude.levels)
        explained = crude.reduce(partial(_expected_cells, crude.model, crude.levels, places, cells)) / rows.n
        totals = table.shares[0].sum(axis=1, keepdims=True)
        independent = totals * np.exp(np.log(explained @ cells / totals) @ cells.T)
        net = np.maximum(table.shares[0] - explained + independent, 0)
        return cls(rows, replace(table, shares=(net * totals / net.sum(axis=1, keepdims=True))[None]), crude)

    def maximum(self, classes: int, starts: int, seed: int) -> tuple[FittedRegression, Maximum]:
        """The fit, and that of the table from which it started."""
        if classes not in self._maxima:
            found = self.table.maximise(classes, starts, seed)
            self._maxima[classes] = _start(self.rows, self.table, found.parameters).maximised(), found
        return self._maxima[classes]

    def best_count(self, most: int, starts: int, seed: int) -> int:
        """Add classes while Schwarz's criterion improves."""
        for classes in range(2, most):
            smaller, larger = (self.maximum(each, starts, seed)[0].schwarz() for each in (classes, classes + 1))
            if larger >= smaller:
                return classes
        return most

    def fit(self, classes: int, starts: int, seed: int) -> Classes:
        fit, start = self.maximum(classes, starts, seed)
        model, inverse, inflation = fit.model, np.linalg.inv(fit.information), fit.design_effect()
        crude = self.crude or _without_classes(self.rows, self.table)
        profiles, covariance = fit.profiles(inverse * inflation / fit.boost)
        sentence = "In each arm the covariates act additively on the log odds of the hidden levels and of the outcomes."
        return Classes(
            outcomes=self.rows.layout.names("outcomes"),
            levels=fit.levels,
            profiles=profiles[None],
            covariance=covariance[None],
            distributions=fit.distributions,
            crude=crude.distributions(np.zeros((1, len(profiles), 1), dtype=int)),
            misfit=fit.misfit(inverse, inflation),
            continuous=self.table.looks_continuous(start),
            log_likelihood=fit.log_likelihood,
            adjustment=sentence if model.covariates else "",
            slopes=model.covariates,
        )


def _expected_cells(model: ClassRegression, levels: Levels, places: Array, cells: Array, block: Block) -> Array:
    """The arm's table of the outcomes at these places, as a model with one class expects it."""
    chances = levels.completed(model.chances(arm_of(block), model.design(block))[0][0].T)[:, places]
    return model.in_arm(arm_of(block), block.sum(np.exp(np.log(np.maximum(chances, LEAST_CHANCE)) @ cells.T)))
