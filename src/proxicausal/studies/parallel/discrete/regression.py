"""Hidden levels by logistic regressions, for covariates that cannot be strata and tables too large to fill."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy import special

from ....data import Block, Rows
from ....data.sampling import POPULATION_ROWS
from ....errors import DataError, NotIdentifiedError
from ....inference.estimates import Estimates
from ....numerics.arrays import Array
from ....numerics.tables import reciprocal
from .classes import Classes, Misfit
from .latent_classes import Levels
from .logits import ClassRegression
from .table import OutcomeTable

# The ridge of a normal prior with standard deviation 4. It picks one of the equivalent sets of
# coefficients and keeps a separated category finite, and moves nothing else noticeably.
RIDGE = 1 / 16
# Starting chances are at least this, so that no logit starts where the likelihood is flat.
LEAST_START = 0.02
# The optimiser aims for a gradient this small, in units of standard errors, and fails above the second.
SETTLED, UNSETTLED = 1e-6, 1e-2
# Every pass forms the information matrix of each arm, whose cost grows with the square of this.
MAX_COEFFICIENTS = 1500
# A pair of outcomes is not tested if the model fits all but this share of its score by construction.
LEAST_FREE_SHARE = 0.05


@dataclass(frozen=True)
class FittedRegression:
    """A model with the passes that it needs. `boost` is how many rows each unit of weight stands for."""

    rows: Rows
    model: ClassRegression
    boost: float
    log_likelihood: float = np.nan

    def reduce(self, summarise: Callable[[Block], Array]) -> Array:
        return self.rows.reduce(summarise, self.model.coefficients.shape[1])

    def ridged(self, information: Callable[[Block], Array]) -> Array:
        """One pass: each arm's information matrix, with the ridge."""
        return self.reduce(information) + np.eye(self.model.coefficients.shape[1]) * RIDGE / self.boost

    def maximised(self) -> "FittedRegression":
        """Quasi-Newton steps, in coordinates in which the information at the start is the identity."""
        from scipy.optimize import minimize

        start = self.model.coefficients
        root = np.linalg.inv(np.linalg.cholesky(self.ridged(self.model.information) * self.boost)).mT

        def model_at(steps: Array) -> ClassRegression:
            return replace(self.model, coefficients=start + (root @ steps.reshape(*start.shape, 1))[..., 0])

        def loss(steps: Array) -> tuple[float, Array]:
            model = model_at(steps)
            total, gradient = self.rows.reduce(model.likelihood, model.classes * len(model.levels.positions))
            gradient = RIDGE * model.coefficients - self.boost * gradient
            return RIDGE * np.sum(model.coefficients**2) / 2 - self.boost * total, (gradient[:, None] @ root).ravel()

        options = {"gtol": SETTLED, "ftol": 0, "maxcor": 30, "maxiter": 1000}
        found = minimize(loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
        if not np.abs(found.jac).max() < UNSETTLED:
            raise NotIdentifiedError(
                f"The effects are not identified: the likelihood of {self.model.classes} hidden levels is so flat "
                "that its maximum was not found. Add outcomes or rows, or use fewer covariates."
            )
        model = model_at(found.x)
        likelihood = (RIDGE * np.sum(model.coefficients**2) / 2 - found.fun) / self.boost
        return replace(self, model=model, log_likelihood=float(likelihood))

    def schwarz(self) -> float:
        """Schwarz's criterion, less the terms that do not depend on the number of classes."""
        model, size = self.model, self.rows.effective_n * self.boost
        each = 1 + model.covariates + sum(model.levels.shape) - len(model.levels.shape)
        penalty = len(model.coefficients) * model.classes * each * np.log(size)
        return float(penalty - 2 * self.log_likelihood * size / self.rows.n)

    def distributions(self, orders: Array) -> Estimates:
        model = self.model.reordered(orders[0])
        values = self.rows.mean(model.predictions, model.coefficients.shape[1])
        gradients = self.reduce(model.prediction_gradients).reshape(*model.coefficients.shape, -1)
        maps = np.linalg.solve(self.ridged(model.curvature), gradients)
        covariance = self.rows.score_covariance(partial(_influence, model, maps, values), maps.shape[1])
        return Estimates(values, covariance, self.rows.sampling.df)

    def profiles(self, covariance: Array) -> tuple[Array, Array]:
        """The chances at the covariates' means, and their covariance from that of the coefficients."""
        model, centre = self.model, self.rows.role_gram("covariates")[:1]
        chances = np.concatenate([model.chances(arm, centre) for arm in range(len(model.coefficients))])
        size = chances.shape[2]
        slopes = chances[..., None] * (np.eye(size) - chances[..., None, :] * model.levels.siblings)
        loads = np.hstack([np.eye(model.classes), np.tile(centre[:, 1:], (model.classes, 1))])
        jacobian = np.einsum("xuts,uc->xutcs", slopes, loads).reshape(len(chances), model.classes * size, -1)
        own = covariance[:, -jacobian.shape[2] :, -jacobian.shape[2] :]
        return chances, (jacobian @ own @ jacobian.mT).reshape(len(chances), *2 * chances.shape[1:])

    def design_effect(self, information: Array) -> float:
        """Rao and Scott's factor: the scores' variance with the weights and clusters, over that without."""
        sampling = self.rows.layout.sampling
        if self.boost != 1 or not (sampling.weights or self.rows.sampling.clustered):
            return 1.0
        whiten = np.linalg.inv(np.linalg.cholesky(information)).mT
        independent = (self.model.coefficients.size - RIDGE * np.vdot(whiten, whiten)) / self.rows.n**2
        covariance = self.rows.score_covariance(partial(self.model.mapped_scores, whiten), whiten.shape[1])
        return max(float(np.trace(covariance) / independent), 1.0)

    def misfit(self, inverse: Array, inflation: float) -> Misfit | None:
        """The score test of a direct link in each pair of outcomes, with Bonferroni's correction."""
        model = self.model
        pairs = np.triu_indices(len(model.outcomes), 1)
        width = model.coefficients.shape[1] + model.classes * len(pairs[0])
        sums, squares, cross = self.rows.reduce(model.pair_sums, width)
        fitted = inverse @ cross
        sums = sums - np.einsum("xc,xcp->xp", model.coefficients * RIDGE / self.boost, fitted)
        free = squares - np.einsum("xcp,xcp->xp", cross, fitted)
        tested = free > LEAST_FREE_SHARE * squares
        statistics = np.divide(sums**2, free, out=np.zeros_like(free), where=tested).sum(axis=0)
        statistics *= self.boost / inflation
        df = tested.sum(axis=0)
        if not df.any():
            return None
        p_values = special.chdtrc(np.maximum(df, 1), statistics)
        worst = int(p_values.argmin())
        first, second = (model.outcomes[each[worst]] for each in pairs)
        p_value = min(1.0, float(p_values[worst] * np.count_nonzero(df)))
        return Misfit(float(statistics[worst]), p_value, f"{first} and {second} are the pair least well explained")


def _influence(model: ClassRegression, maps: Array, values: Array, block: Block) -> Array:
    return np.asarray(model.predictions(block) - values + model.mapped_scores(maps, block))


def _start(rows: Rows, table: OutcomeTable, parameters: Array) -> FittedRegression:
    """Slopes of zero, and the table's classes. One step of EM gives their chances of the other outcomes."""
    layout = rows.layout
    others = [layout.variables[name] for name in layout.names("outcomes") if name not in table.outcomes]
    levels = Levels((*table.levels.shape, *(len(other.levels) for other in others)))
    model = partial(_model_of, [*table.outcomes, *(other.name for other in others)], levels, layout.width("covariates"))
    parameters = np.pad(parameters, [(0, 0), (0, 0), (0, sum(levels.shape) - sum(table.levels.shape))])
    start = model(parameters)
    if start.coefficients.shape[1] > MAX_COEFFICIENTS:
        raise DataError(
            f"The outcomes and covariates need {start.coefficients.shape[1]:,} coefficients in each arm, and the "
            f"limit is {MAX_COEFFICIENTS:,}. Use fewer columns, or merge categories."
        )
    if others:
        sums = rows.reduce(start.level_sums, start.classes * sum(levels.shape))
        parameters[..., 1:] = sums * reciprocal(sums @ levels.siblings)
        start = model(parameters)
    return FittedRegression(rows, start, POPULATION_ROWS / rows.n if table.population else 1.0)


def _model_of(outcomes: Sequence[str], levels: Levels, covariates: int, parameters: Array) -> ClassRegression:
    (arms, classes, size), logs = parameters.shape, np.log(np.maximum(parameters, LEAST_START))
    mix = logs[..., 0] - logs[..., 0].mean(axis=1, keepdims=True)
    own = logs[..., 1:] - logs[..., 1:] @ levels.siblings / levels.siblings.sum(axis=0)
    mix_slopes, own_slopes = (np.zeros((arms, covariates * each)) for each in (classes, size - 1))
    coefficients = np.hstack([mix, mix_slopes, own.reshape(arms, -1), own_slopes])
    return ClassRegression(outcomes, levels, classes, covariates, coefficients)


@dataclass(frozen=True)
class ClassRegressions:
    """The fit with no hidden levels, and the table with the links that it explains taken out.

    Covariates can hide the confounder's links among the outcomes, or mimic them, so starts and
    rank tests use that table.
    """

    crude: FittedRegression
    table: OutcomeTable
    _maxima: dict[int, tuple[FittedRegression, bool]] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Rows, table: OutcomeTable) -> "ClassRegressions":
        crude = _start(rows, table, (table.within @ table.levels.cells)[:, None]).maximised()
        cells = table.levels.cells[:, 1:]
        explained = rows.reduce(partial(_expected_cells, crude.model, cells), len(cells)) / rows.n
        totals = table.shares[0].sum(axis=1, keepdims=True)
        independent = totals * np.exp(np.log(explained @ cells / totals) @ cells.T)
        net = np.maximum(table.shares[0] - explained + independent, 0)
        return cls(crude, replace(table, shares=(net * totals / net.sum(axis=1, keepdims=True))[None]))

    def maximum(self, classes: int, starts: int, seed: int) -> tuple[FittedRegression, bool]:
        """The fit, and whether its levels seem to cut up a continuum."""
        if classes not in self._maxima:
            found = self.table.maximise(classes, starts, seed)
            fit = _start(self.crude.rows, self.table, found.parameters).maximised()
            self._maxima[classes] = fit, self.table.looks_continuous(found)
        return self._maxima[classes]

    def best_count(self, most: int, starts: int, seed: int) -> int:
        """Add classes while Schwarz's criterion improves."""
        for classes in range(2, most):
            smaller, larger = (self.maximum(each, starts, seed)[0].schwarz() for each in (classes, classes + 1))
            if larger >= smaller:
                return classes
        return most

    def fit(self, classes: int, starts: int, seed: int) -> Classes:
        fit, continuous = self.maximum(classes, starts, seed)
        model, information = fit.model, fit.ridged(fit.model.information)
        inverse, inflation = np.linalg.inv(information), fit.design_effect(information)
        profiles, covariance = fit.profiles(inverse * inflation / fit.boost)
        sentence = "In each arm the covariates act additively on the log odds of the hidden levels and of the outcomes."
        return Classes(
            outcomes=model.outcomes,
            levels=model.levels,
            profiles=profiles[None],
            covariance=covariance[None],
            distributions=fit.distributions,
            crude=self.crude.distributions(np.zeros((1, len(profiles), 1), dtype=int)),
            misfit=fit.misfit(inverse, inflation),
            continuous=continuous,
            log_likelihood=fit.log_likelihood,
            adjustment=sentence if model.covariates else "",
            slopes=model.covariates,
        )


def _expected_cells(model: ClassRegression, cells: Array, block: Block) -> Array:
    """Each arm's table of the first outcomes, as a model with one class expects it."""
    found = np.zeros((len(model.coefficients), len(cells)))
    for arm, rows in model.arms(block):
        found[arm] = rows.weight @ np.exp(np.log(rows.chances[:, 0, : cells.shape[1]]) @ cells.T)
    return found
