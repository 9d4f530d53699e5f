"""Outcomes with missing cells: the factor model is fitted to the observed ones by EM (Dempster, Laird and Rubin 1977).

A hole is filled with its mean given the rest of its row. Least squares on the filled table then gives each outcome's
regression on its observed rows alone, and what the holes hide is put back into the variances.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse, special

from ....data import Block, Layout, Rows
from ....errors import DataError
from ....numerics.arrays import Array
from .factor_analysis import LEAST_NOISE

DESIGN = ("covariates", "treatment")
# This share of the rows is added to each diagonal, since an outcome may lack all of a covariate's level.
RIDGE = 1e-10
# A treatment effect whose variance the holes multiply by more than this has no rows in one arm.
NO_INFORMATION = 1e6
# An outcome needs this many degrees of freedom for its noise, or a third of what complete ones have.
LEAST_DF = 5
# Each outcome has a Gram matrix of its own. This many entries in all take about 3 GB with their inverses.
MAX_ENTRIES = 100_000_000


@dataclass(frozen=True)
class Losses:
    """What the holes cost each outcome.

    Attributes:
        cells: How many it has.
        treatment: The covariance of its treatment coefficients, in units of its noise; `whole` is that with no holes.
        loadings: The factor on the variance of its loadings.
        levers: The mean square of the treatment coefficients' levers in its rows; `whole_levers`, in all rows.
        guesswork: The variance of a filled cell's error, over that of the noise alone.
    """

    cells: Array
    treatment: Array
    whole: Array
    loadings: Array
    levers: Array
    whole_levers: Array
    guesswork: Array

    def factors(self, contrast: Array, confounded_share: float) -> tuple[Array, Array]:
        """The factor on each estimate's variance, and that by which a sandwich on the filled table falls short."""
        own = contrast[-len(self.whole) :]
        direct = self.treatment @ own @ own / (own @ self.whole @ own)
        lost = (1 - confounded_share) * direct + confounded_share * self.loadings - 1
        return 1 + lost * self.guesswork, self.levers @ own @ own / (own @ self.whole_levers @ own)


@dataclass(frozen=True, eq=False)
class Filling:
    """Y = D B + f G' + noise, in the layout's standardised units.

    Attributes:
        stretch: Multiplies an outcome's observed noise, so that its sum of squares stands for the holes' too.
        scarce: Marks the outcomes with too few cells. They are filled with zeros throughout.
    """

    layout: Layout
    coefficients: Array
    loadings: Array
    noise: Array
    stretch: Array | float = 1.0
    scarce: Array | bool = False
    losses: Losses | None = None

    @classmethod
    def first(cls, layout: Layout) -> "Filling":
        """With no factors."""
        count = layout.width("outcomes")
        return cls(layout, np.zeros((1 + layout.width(*DESIGN), count)), np.zeros((count, 0)), np.ones(count))

    def filled(self, rows: Rows) -> Rows:
        return replace(rows, layout=replace(rows.layout, edit=(self.layout, self._columns)))

    def _posterior(self, block: Block) -> tuple[Array, Array, Array, Array]:
        """The holes; the outcomes with zeros there; and each row's factors, as a mean and a covariance."""
        holes = np.isnan(block["outcomes"])
        values, weighted = np.where(holes, 0, block["outcomes"]), self.loadings / self.noise[:, None]
        count = self.loadings.shape[1]
        lacking = (sparse.csr_array(holes) @ self._informations).reshape(len(block), count, count)
        covariances = np.linalg.inv(np.eye(count) + self.loadings.T @ weighted - lacking)
        residuals = np.where(holes, 0, values - block.matrix(*DESIGN) @ self.coefficients)
        return holes, values, np.vecdot(covariances, (residuals @ weighted)[:, None]), covariances

    @cached_property
    def _informations(self) -> Array:
        return _outer(self.loadings).reshape(len(self.noise), -1) / self.noise[:, None]

    def _columns(self, block: Block) -> dict[str, Array]:
        holes, values, factors, _ = self._posterior(block)
        fitted = block.matrix(*DESIGN) @ self.coefficients + factors @ self.loadings.T
        values = np.where(self.scarce, 0, fitted + ~holes * (values - fitted) * self.stretch)
        variables = [self.layout.variables[name] for name in self.layout.names("outcomes")]
        return {each.name: each.centre + each.scale * column for each, column in zip(variables, values.T, strict=True)}

    def unseen(self, block: Block) -> Array:
        """The sum of the holes' covariances, which the filled table's Gram matrix lacks."""
        holes, _, _, covariances = self._posterior(block)
        roots, (row, outcome) = np.linalg.cholesky(covariances), np.nonzero(holes)
        total = np.diag(block.weight @ holes * self.noise)
        for root in roots.transpose(2, 0, 1):
            cells = np.vecdot(root[row], self.loadings[outcome]) * np.sqrt(block.weight[row])
            errors = sparse.csr_array((cells, (row, outcome)), holes.shape)
            total += (errors.T @ errors).toarray()
        return np.asarray(total)

    def lowness(self, rows: Rows) -> float:
        """One pass: a normal score that rises if, across the outcomes, the holes lie where low values are expected."""
        size, holes, total, squares, in_holes = rows.reduce(self._expected)
        shares = holes / size
        spreads = np.sqrt(np.maximum(squares - total**2 / size, 0) * shares * (1 - shares))
        scores = (shares * total - in_holes)[spreads > 0] / spreads[spreads > 0]
        # Holes that follow an arm or a factor are low in some outcomes and high in others.
        return float(scores.sum() / np.sqrt(len(scores) * max(scores.var(), 1))) if len(scores) else 0.0

    def _expected(self, block: Block) -> tuple[Array, ...]:
        holes, _, factors, _ = self._posterior(block)
        fitted = block.matrix(*DESIGN) @ self.coefficients + factors @ self.loadings.T
        return block.count.sum(), *(block.count @ each for each in (holes, fitted, fitted**2, holes * fitted))

    def untruncating(self, shares: Array) -> Array:
        """The factor on each outcome's slopes, had it lost just its lowest values (Goldberger 1981).

        It is 1 / (1 − (1 − R²)(1 − θ)), where θ is the variance of a standard normal without that share.
        """
        cut = special.ndtri(shares.clip(RIDGE, 1 - RIDGE))
        mean = np.exp(-(cut**2) / 2) / np.sqrt(2 * np.pi) / (1 - shares.clip(0, 1 - RIDGE))
        return np.asarray(1 / (1 - np.minimum(self.noise, 1) * mean * (mean - cut)))

    def _sums(self, block: Block) -> tuple[Array, ...]:
        holes, values, factors, covariances = self._posterior(block)
        regressors, lacking = np.hstack([block.matrix(*DESIGN), factors]), sparse.csr_array(holes.T * block.weight)
        products, given = _outer(regressors), len(self.coefficients)
        products[:, given:, given:] += covariances
        products, covariances = products.reshape(len(block), -1), covariances.reshape(len(block), -1)
        own = block.cross(values, regressors), block.sum(values**2), block.count @ holes
        return block.sum(products), lacking @ products, lacking @ covariances, *own

    def refitted(self, rows: Rows, stretched: bool) -> "Filling":
        """One pass: each outcome's regression on (D, f) in the rows that have it."""
        given, size = len(self.coefficients), len(self.coefficients) + self.loadings.shape[1]
        if len(self.noise) * size**2 > MAX_ENTRIES:
            raise DataError(
                f"{len(self.noise):,} outcomes with holes, each regressed on {size:,} columns and factors, are too "
                "many. Use fewer covariates, a smaller n_confounders, or only the complete outcomes."
            )
        whole, lacking, doubts, crosses, squares, cells = rows.reduce(self._sums, size**2)
        whole = whole.reshape(size, size) + RIDGE * rows.n * np.eye(size)
        grams = whole - lacking.reshape(-1, size, size)
        inverses, inverse, weights = np.linalg.inv(grams), np.linalg.inv(whole), grams[:, 0, 0]
        slopes = np.vecdot(inverses, crosses[:, None])
        arms, factors, df = (
            slice(given - self.layout.width("treatment"), given),
            slice(given, size),
            rows.n - cells - size,
        )
        blind = np.trace(inverses[:, arms, arms], 0, 1, 2) > NO_INFORMATION * np.trace(inverse[arms, arms])
        scarce = (cells > 0) & (blind | (df < min(LEAST_DF, (rows.n - size) / 3)))
        slopes[scarce] = 0
        # The weight of the observed rows, less that which the fit has used up.
        free = np.where(scarce, 1, weights * df / np.maximum(df + size, 1))
        loadings, left = slopes[:, factors], np.maximum(squares - np.vecdot(slopes, crosses), 0) / free
        noise = np.maximum(left, LEAST_NOISE * (left + np.vecdot(loadings, loadings))) + RIDGE
        guessed = np.vecdot(doubts, _outer(loadings).reshape(len(noise), -1)) / np.maximum(lacking[:, 0], RIDGE)
        losses = Losses(
            cells,
            inverses[:, arms, arms],
            inverse[arms, arms],
            (np.trace(inverses[:, factors, factors], 0, 1, 2) + RIDGE) / (np.trace(inverse[factors, factors]) + RIDGE),
            inverse[arms] @ grams @ inverse[:, arms] / weights[:, None, None],
            inverse[arms, arms] / rows.n,
            1 + guessed / noise,
        )
        stretch = np.sqrt((rows.n - size) / free) if stretched else 1.0
        return Filling(self.layout, slopes[:, :given].T, loadings, noise, stretch, scarce, losses)


def unfilled(rows: Rows) -> Rows:
    return replace(rows, layout=replace(rows.layout, edit=None)) if rows.summary.holes else rows


def _outer(vectors: Array) -> Array:
    return np.asarray(vectors[:, :, None] * vectors[:, None, :])
