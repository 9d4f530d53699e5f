"""The test as stated: least squares of each response on a cause, with a sandwich covariance."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ....data import Block, Rows, Variable
from ....errors import DataError
from ....features.curvature import Curvature, Residuals, common_covariates, numeric_covariates
from ....inference.estimates import Estimates
from ....numerics.arrays import COLLINEAR_SHARE, Array, independent_columns, residual_forms

ROLES = ("covariates", "outcome", "treatment", "treatment_proxies", "outcome_proxies")
CONTROLS = ROLES[-2:]
# The roles of a response and of a cause that cannot affect it; then the pair that gives the ordinary effect.
NULL_PAIRS, ORDINARY = (("outcome_proxies", "treatment"), ("outcome", "treatment_proxies")), ("outcome", "treatment")
# The joint covariance of this many associations takes 8 MB; nobody has so many negative controls.
MAX_ASSOCIATIONS = 1000


@dataclass(frozen=True)
class Association:
    """The coefficient of a cause in the regression of a response. Both are positions in `block.matrix(*ROLES)`."""

    response: int
    cause: int


@dataclass(frozen=True)
class Regressions:
    """Each outcome proxy W on (1, A, X), the outcome on (1, A, X, Z), and the outcome on (1, A, X)."""

    rows: Rows

    @cached_property
    def gram(self) -> Array:
        return self.rows.role_gram(*ROLES)

    @cached_property
    def variables(self) -> dict[int, Variable]:
        """The variable behind each encoded column but the covariates'."""
        layout = self.rows.layout
        owners = enumerate(layout.owners(*ROLES[1:]), 1 + layout.width(ROLES[0]))
        return {at: layout.variables[part.name] for at, part in owners}

    @cached_property
    def labels(self) -> list[str]:
        return ["", *self.rows.layout.labels(*ROLES)]

    @cached_property
    def _all_positions(self) -> dict[str, Array]:
        return self.rows.layout.positions(*ROLES)

    @cached_property
    def positions(self) -> dict[str, list[int]]:
        """Each role's columns, without the controls that say nothing of their own."""
        found = dict(self._all_positions)
        outcomes, exposures = found["outcome_proxies"], found["treatment_proxies"]
        left = np.vecdot(self.gram[outcomes], self.residuals(outcomes, "covariates").T)
        found["outcome_proxies"] = outcomes[left > COLLINEAR_SHARE]
        order = np.concatenate([[0], found["covariates"], found["treatment"], exposures])
        independent = independent_columns(self.gram[np.ix_(order, order)])
        found["treatment_proxies"] = exposures[independent[len(order) - len(exposures) :]]
        return {role: columns.tolist() for role, columns in found.items()}

    def residuals(self, columns: Array | list[int], *given: str) -> Array:
        """The forms of what least squares on some roles and a constant leaves of `columns`."""
        unit = np.eye(len(self.gram))
        regressors = np.concatenate([[0], *(self._all_positions[role] for role in given)])
        return residual_forms(self.gram, unit[:, columns], unit[:, regressors])

    def leverages(self, role: str) -> Array:
        """The forms l for which Eₙ l y is the coefficient of each of the role's columns, beside A and X."""
        forms = self.residuals(self.positions[role], *(each for each in ("covariates", "treatment") if each != role))
        return np.linalg.solve(forms.T @ self.gram @ forms, forms.T).T

    def associations(self, responses: str, causes: str) -> list[Association]:
        return [Association(y, x) for y in self.positions[responses] for x in self.positions[causes]]

    @cached_property
    def listed(self) -> list[Association]:
        """Every association that would be zero without confounding, whether or not it can be tested."""
        at = self._all_positions
        return [Association(y, x) for responses, causes in NULL_PAIRS for y in at[responses] for x in at[causes]]

    @cached_property
    def tested(self) -> list[Association]:
        return [each for pair in NULL_PAIRS for each in self.associations(*pair)]

    @cached_property
    def estimates(self) -> Estimates:
        """The `tested` coefficients and then the treatment's on the outcome, in the columns' own units."""
        fits = [self._fit(*pair) for pair in (*NULL_PAIRS, ORDINARY) if self.associations(*pair)]
        values, leverages, residuals = zip(*fits, strict=True)
        sandwich = self.rows.sandwich(partial(_influences, leverages, residuals), width=len(self.tested) + 1)
        every = self.tested + self.associations(*ORDINARY)
        units = np.array([self.variables[each.response].scale / self.variables[each.cause].scale for each in every])
        inflation = self.rows.sampling.small_sample_factor(self.coefficients)
        covariance = sandwich.covariance * np.outer(units, units)
        return Estimates(np.concatenate(values) * units, covariance, sandwich.df, inflation=inflation)

    @cached_property
    def one_event(self) -> Array:
        """How far one event, or one typical residual of a number, typically moves each `tested` estimate."""
        roles = "treatment", "treatment_proxies"
        squares, fourths = self.rows.reduce(partial(_even_powers, np.hstack([self.leverages(each) for each in roles])))
        typical = dict(zip((at for role in roles for at in self.positions[role]), fourths / squares, strict=True))
        responses = [each.response for each in self.tested]
        spreads = np.sqrt(np.vecdot(self.gram[responses], self.residuals(responses, "covariates").T))
        steps = [
            _step(self.variables[each.response], spread)
            * np.sqrt(typical[each.cause])
            / self.variables[each.cause].scale
            for each, spread in zip(self.tested, spreads, strict=True)
        ]
        return np.array(steps) / self.rows.n

    @cached_property
    def curvature(self) -> Curvature | None:
        """Whether a covariate acts on a curve, or two in a product, on a response or on a cause."""
        responses, causes = sorted({one.response for one in self.tested}), sorted({one.cause for one in self.tested})
        residuals = Residuals.of(*(self.residuals(columns, "covariates") for columns in (responses, causes)))
        layout = self.rows.layout
        return Curvature.of(self.rows, _columns, numeric_covariates(layout), residuals, common_covariates(layout))

    @property
    def fewest_terms(self) -> float:
        """A lower bound on the effective number of terms in any estimate: the rows, over both columns' kurtoses."""
        products = (
            _most_kurtosis(self.variables[one.response]) * _most_kurtosis(self.variables[one.cause])
            for one in self.tested
        )
        return self.rows.effective_n / max(products)

    @property
    def coefficients(self) -> int:
        return 1 + self.rows.layout.width("treatment", "covariates", "treatment_proxies")

    def check(self) -> None:
        """Refuse what cannot be meant, or cannot be computed."""
        self.rows.require(self.coefficients)
        if (count := len(self.listed)) > MAX_ASSOCIATIONS:
            raise DataError(f"There are {count:,} associations to test, and the limit is {MAX_ASSOCIATIONS:,}.")
        covariance = self.gram - np.outer(self.gram[0], self.gram[0])
        controls = np.concatenate([self._all_positions[role] for role in CONTROLS])
        controls = controls[np.diag(covariance)[controls] > COLLINEAR_SHARE]
        for role in ("treatment", "outcome"):
            for at in self._all_positions[role]:
                shared = covariance[at, controls] ** 2 / (covariance[at, at] * np.diag(covariance)[controls])
                for copy in controls[shared > 1 - COLLINEAR_SHARE]:
                    raise DataError(
                        f"The negative control {self.variables[copy].name!r} copies {self.variables[at].name!r} "
                        f"({role}), up to its units and coding. Leave it out."
                    )
        if not self.tested:
            raise DataError("Every negative control is constant, or fixed by the covariates. Name one that varies.")

    def _fit(self, responses: str, causes: str) -> tuple[Array, Array, Array]:
        """The coefficients, response by response, with the forms of the leverages and of the residuals."""
        leverages, columns = self.leverages(causes), self.positions[responses]
        slopes, given = self.gram[columns] @ leverages, {"covariates", "treatment"} - {causes}
        fitted = self.residuals(self.positions[causes], *sorted(given)) @ slopes.T
        return slopes.ravel(), leverages, self.residuals(columns, *sorted(given)) - fitted


def _step(response: Variable, spread: float) -> float:
    """In the response's own units, from its residuals' `spread` in standard ones."""
    if response.levels:
        return 1.0
    return response.high - response.low if response.two_valued else spread * response.scale


def _most_kurtosis(variable: Variable) -> float:
    """The largest squared standard score, or about that for a category's rarest indicator."""
    if variable.levels:
        return sum(variable.counts) / min(variable.counts)
    return variable.reach**2


def _columns(block: Block) -> Array:
    return block.matrix(*ROLES)


def _influences(leverages: tuple[Array, ...], residuals: tuple[Array, ...], block: Block) -> Array:
    matrix = block.matrix(*ROLES).T
    products = [(noise.T @ matrix)[:, None] * (own.T @ matrix) for own, noise in zip(leverages, residuals, strict=True)]
    return np.vstack([each.reshape(-1, len(block)) for each in products]).T


def _even_powers(forms: Array, block: Block) -> tuple[Array, Array]:
    squares = np.square(block.matrix(*ROLES) @ forms * (block.weight / block.count)[:, None])
    return block.count @ squares, block.count @ np.square(squares)
