"""The directions in which the two kinds of proxy vary together, and the tests that count them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...data import Block, Rows
from ...equations.iv import rank_tests
from ...errors import DataError
from ...features.curvature import Curvature, Residuals, common_covariates, numeric_covariates
from ...inference.rank import ChiSquare
from ...numerics.arrays import Array, canonical_forms, orthonormal_forms, residual_forms
from ...results.estimand import Estimand
from ...safeguards.overlap import Extrapolation
from ...safeguards.weak_proxies import STRONG_F

ROLES = ("covariates", "outcome_proxies", "treatment_proxies", "outcome", "treatment")
SIDES = "outcome_proxies", "treatment_proxies"
# The search for factors multiplies the two kinds of proxy, column by column.
MAX_PROXY_COLUMNS = 100


@dataclass(frozen=True, eq=False)
class Factors:
    """The canonical variates of (Z, A) and of W, net of (1, X), as forms in `block.matrix(*ROLES)`.

    W is independent of (Z, A) given the confounder and X, so each canonical correlation that is not
    zero stands for a hidden factor. A is beside Z so that a factor which Z barely sees is still counted.
    """

    rows: Rows
    gram: Array

    @classmethod
    def of(cls, rows: Rows, gram: Array | None = None) -> "Factors":
        """`gram` is that of `ROLES`, where a pass has given it already."""
        check_proxy_count(rows)
        return cls(rows, rows.role_gram(*ROLES) if gram is None else gram)

    @property
    def features(self) -> Callable[[Block], Array]:
        return self.rows.net(*ROLES) or features

    def forms(self, *roles: str) -> Array:
        positions = self.rows.layout.positions(*ROLES)
        return np.eye(len(self.gram))[:, np.concatenate([positions[role] for role in roles])]

    def net(self, forms: Array) -> Array:
        """What the covariates leave of some forms."""
        return residual_forms(self.gram, forms, np.eye(len(self.gram), 1 + self.rows.layout.width("covariates")))

    @cached_property
    def variates(self) -> tuple[Array, Array, Array]:
        """Those of (Z, A), those of W, and their correlations."""
        sides = self.forms("treatment_proxies", "treatment"), self.forms("outcome_proxies")
        return canonical_forms(self.gram, *map(self.net, sides))

    @property
    def directions(self) -> Array:
        """W's variates as combinations of its columns, the best predicted first."""
        return self.forms("outcome_proxies").T @ self.variates[1]

    def scores(self, count: int) -> tuple[Array, Array]:
        """W's leading variates, covariates and all, and Z's predictions of them."""
        x, w, z, y, a = map(self.forms, ROLES)
        scores = w @ self.directions[:, :count]
        # A variate's sign is arbitrary, and must not decide where the knots fall.
        scores = scores * np.where(y.T @ self.gram @ self.net(scores) < 0, -1, 1)
        given = np.hstack([np.eye(len(self.gram), 1), x, a, z])
        return scores, z @ z.T @ (scores - residual_forms(self.gram, scores, given))

    @property
    def ranks(self) -> range:
        """The numbers of factors that the proxies could stand for."""
        return range(1, 1 + min(map(self.rows.layout.width, SIDES)))

    def stated_rank(self, given: int | None) -> int:
        """The user's number, or else as many as the proxies allow."""
        require_proxies_for(given, self.ranks[-1])
        return given or self.ranks[-1]

    def test_beyond(self, rank: int) -> ChiSquare | None:
        """The test that there are no more factors, if the data can show any."""
        return self._tests[rank - 1] if rank <= len(self._tests) else None

    @cached_property
    def _tests(self) -> list[ChiSquare]:
        """Weights and few clusters cost a test its power, and a factor that is missed is taken as absent.

        So the rows are also tested without their weights, one by one, and the stronger evidence counts.
        """
        rows, own = self.rows, self._tests_on(self.rows)
        plain = rows.unweighted()
        if not own or (plain is rows and not rows.sampling.clustered):
            return own
        unweighted = self if plain is rows else Factors.of(plain)
        left, right, correlations = unweighted.variates
        count, columns = len(correlations), self.features

        def products(block: Block) -> Array:
            matrix = columns(block)
            return (matrix @ left[:, 1:count]) * (matrix @ right[:, 1:count]) - correlations[1:]

        discounts = plain.sampling.clear_design_effects(plain, products, count - 1)
        others = map(ChiSquare.discounted, unweighted._tests_on(plain.unclustered()), discounts)
        return [min(pair, key=lambda test: test.p_value) for pair in zip(own, others, strict=False)]

    def _tests_on(self, rows: Rows) -> list[ChiSquare]:
        """A factor that Z misses biases the effect only if it moves the treatment and the outcome: the focus.

        The outcome is taken net of (Z, A), so that its direction in W is independent of the products that are tested.
        """
        left, right, _ = self.variates
        outcome = self.gram @ residual_forms(self.gram, self.forms("outcome"), left)
        focus = left.T @ self.gram @ self.forms("treatment"), right.T @ outcome
        return rank_tests(rows, self.features, left, right, focus)

    @cached_property
    def curvature(self) -> Curvature | None:
        """Whether the covariates are curved in the treatment, or in the residual of a bridge in the strong factors."""
        left, right, correlations = self.variates
        strong = right[:, : np.count_nonzero(correlations**2 * self.rows.effective_n > STRONG_F * left.shape[1])]
        given = np.hstack([np.eye(len(self.gram), 1), self.forms("covariates", "treatment")])
        regressors, outcome = np.hstack([given, strong[:, : self.ranks[-1]]]), self.forms("outcome")
        instruments = orthonormal_forms(self.gram, np.hstack([given, self.forms("treatment_proxies")])).T @ self.gram
        residuals = outcome - regressors @ np.linalg.lstsq(instruments @ regressors, instruments @ outcome)[0]
        instrument = residual_forms(self.gram, self.scores(min(strong.shape[1], 1))[1], given)
        numeric = numeric_covariates(self.rows.layout)
        return Curvature.of(
            self.rows,
            self.features,
            numeric,
            Residuals(residuals, self.net(self.forms("treatment")), instrument),
            common_covariates(self.rows.layout),
        )

    def extrapolation(self, estimand: Estimand) -> Extrapolation:
        """Z is left out, since the treatment may affect it."""
        roles = ROLES[:2]
        forms = np.hstack([np.eye(len(self.gram), 1), self.forms(*roles, "treatment")])
        return Extrapolation.of(self.rows, estimand, roles, None if self.rows.absorbed else forms.T @ self.gram @ forms)


def features(block: Block) -> Array:
    return block.matrix(*ROLES)


def require_proxies_for(given: int | None, most: int) -> None:
    if given is not None and given > most:
        raise DataError(f"n_confounders is {given}, but that needs as many proxies of each kind, and there are {most}.")


def check_proxy_count(rows: Rows) -> None:
    for role in ("treatment_proxies", "outcome_proxies"):
        if rows.layout.width(role) > MAX_PROXY_COLUMNS:
            raise DataError(f"{role} make {rows.layout.width(role):,} columns, and the limit is {MAX_PROXY_COLUMNS}.")
