"""Every outcome's regression on the treatment and the covariates, for tables of any shape."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ....data import Block, Rows, Sampling
from ....errors import DataError
from ....inference.table_rank import DESIGN_PROBES
from ....numerics.arrays import COLLINEAR_SHARE, Array
from .holes import DESIGN, Filling

# Up to this many outcomes, a long table is reduced to its Gram matrix and never held.
MOST_IN_GRAM = 2000
# A table that is held takes about 32 bytes a cell, and its shorter side is decomposed.
MAX_HELD_CELLS, MAX_SHORTER_SIDE = 250_000_000, 10_000
# Two residuals are compared in full when a random projection of them agrees this closely.
SAME_PROJECTION = 1e-7
SCARCE = "has too few observed cells, in all or in one arm"


@dataclass(frozen=True)
class Residuals:
    """Least squares of each standardised outcome on D = (1, covariates, treatment).

    Attributes:
        held: Every row, where the table is too wide for a Gram matrix.
        inverse: (Σ w D D')⁻¹.
        coefficients: One column an outcome, in units of its residual's standard deviation.
        spread: That standard deviation.
        root: A matrix A for which A'A is the residuals' correlation matrix.
        used: The positions of the outcomes that all of these are for.
        unusable: Why each other outcome is left out, by position.
        filling: What has filled the holes in the `rows`, if they had any.
    """

    rows: Rows
    held: Block | None
    inverse: Array
    coefficients: Array
    spread: Array
    root: Array
    used: Array
    unusable: dict[int, str]
    filling: Filling | None = None

    @classmethod
    def of(cls, given: Rows, filling: Filling | None = None) -> "Residuals":
        rows = filling.filled(given) if filling else given
        outcomes, held = rows.layout.width("outcomes"), None
        inverse: Array
        if is_held(rows):
            held = rows.collect([*DESIGN, "outcomes"])
            design = held.matrix(*DESIGN)
            inverse = np.linalg.inv(held.gram(design))
            coefficients = inverse @ held.cross(held["outcomes"], design).T
            root = held["outcomes"] - design @ coefficients
            root *= np.sqrt(held.weight)[:, None]
        else:
            gram, k = rows.n * rows.gram(_all_columns), 1 + rows.layout.width(*DESIGN)
            if filling:
                gram[k:, k:] += given.reduce(filling.unseen) * ~np.logical_or.outer(filling.scarce, filling.scarce)
            inverse = np.linalg.inv(gram[:k, :k])
            coefficients = inverse @ gram[:k, k:]
            values, vectors = np.linalg.eigh(gram[k:, k:] - gram[k:, :k] @ coefficients)
            root = (vectors * np.sqrt(np.maximum(values, 0))).T
        squares = np.einsum("ij,ij->j", root, root)
        varies = squares > COLLINEAR_SHARE * rows.n
        root /= np.sqrt(np.where(varies, squares, np.inf))
        unusable = dict.fromkeys(
            np.flatnonzero(~varies).tolist(), "is constant, given the treatment and the covariates"
        )
        unusable |= _copies(root, rows.layout.names("outcomes"))
        if filling:
            unusable |= dict.fromkeys(np.flatnonzero(filling.scarce).tolist(), SCARCE)
        used = np.delete(np.arange(outcomes), list(unusable))
        spread = np.sqrt(squares[used] / (rows.n - len(inverse)))
        return cls(rows, held, inverse, coefficients[:, used] / spread, spread, root[:, used], used, unusable, filling)

    @property
    def df(self) -> float:
        return self.rows.n - len(self.inverse)

    @property
    def effective_df(self) -> float:
        observed = 1 - self.holes.mean() / self.rows.n
        return float(max(self.rows.effective_n - len(self.inverse), 1.0) * observed)

    @property
    def holes(self) -> Array:
        """How many cells each outcome lacks."""
        return (
            self.filling.losses.cells[self.used] if self.filling and self.filling.losses else np.zeros(len(self.used))
        )

    @property
    def units(self) -> Array:
        """Each residual's standard deviation, in its outcome's own units."""
        layout = self.rows.layout
        return np.array([layout.variables[name].scale for name in layout.names("outcomes")])[self.used] * self.spread

    def design_effects(self, contrast: Array, scoring: Array, loadings: Array, shift: Array) -> tuple[Array, Array]:
        """Each outcome's sandwich variance over its model-based one, and the sampling variance of that ratio.

        The estimate's error is Σ wᵢ aᵢ eᵢⱼ, with e = R − f G' for the factor scores f = R · `scoring`,
        and a = D' (Σ w D D')⁻¹ `contrast` − f' `shift` / df. One pass.
        """
        rows, lever = self.rows, self.inverse @ contrast
        summarise = partial(
            _score_sums,
            rows.sampling,
            self.used,
            self.spread,
            self.coefficients,
            scoring,
            loadings,
            lever,
            shift / self.df,
        )
        levers, errors, powers = self._reduce(summarise)
        if rows.sampling.clustered:
            squares, df = rows.sampling.variances(powers)
            squares = squares * (1 - 1 / rows.units)
            spread = 2 * squares**2 / df
        else:
            squares, spread = powers[0], np.maximum(powers[1] - powers[0] ** 2 / rows.units, 0)
        expected = np.maximum(levers * errors / rows.n, np.finfo(float).eps ** 2) * (1 - 1 / rows.units)
        return squares / expected, spread / expected**2

    def correlation_design_effect(self, directions: Array) -> float:
        """What clusters multiply a correlation's variance by, from products of uncorrelated combinations (rows)."""
        probes = directions[:: max(len(directions) // DESIGN_PROBES, 1)]
        forms = np.zeros((len(self.inverse) + self.rows.layout.width("outcomes"), len(probes)))
        forms[: len(self.inverse)] = -self.coefficients @ probes.T
        forms[len(self.inverse) + self.used] = (probes / self.spread).T
        products = partial(_neighbours_products, forms)
        return float(np.mean(self.rows.sampling.clear_design_effects(self.rows, products, len(probes) - 1)))

    def _reduce(self, summarise: Callable[[Block], Any]) -> Any:
        return self.rows.reduce(summarise) if self.held is None else summarise(self.held)


def _all_columns(block: Block) -> Array:
    return np.hstack([block.matrix(*DESIGN), block["outcomes"]])


def _neighbours_products(forms: Array, block: Block) -> Array:
    values = _all_columns(block) @ forms
    return np.asarray(values[:, 1:] * values[:, :-1])


def is_held(table: Rows) -> bool:
    """Whether it is too wide for a Gram matrix. One that is also too large to hold is refused."""
    rows, outcomes = table.stored_rows, table.layout.width("outcomes")
    if outcomes < rows and outcomes <= MOST_IN_GRAM:
        return False
    if rows * outcomes > MAX_HELD_CELLS or min(rows, outcomes) > MAX_SHORTER_SIDE:
        raise DataError(
            f"{rows:,} rows of {outcomes:,} outcomes are too many to hold: the limits are {MAX_HELD_CELLS:,} cells, "
            f"and {MAX_SHORTER_SIDE:,} on the shorter side. With up to {MOST_IN_GRAM:,} outcomes any length will do."
        )
    return True


def _copies(root: Array, names: list[str]) -> dict[int, str]:
    """Columns that repeat an earlier one up to sign. Sorting a projection finds them without trying all pairs."""
    keys = np.abs(np.random.default_rng(0).standard_normal(len(root)) @ root)
    order = np.argsort(keys)
    found: dict[int, str] = {}
    earliest: dict[int, int] = {}
    for place in np.flatnonzero((np.diff(keys[order]) < SAME_PROJECTION) & (keys[order[:-1]] > 0)).tolist():
        left, right = order[place : place + 2].tolist()
        if 1 - abs(root[:, left] @ root[:, right]) < COLLINEAR_SHARE:
            first, second = sorted((earliest.get(left, left), right))
            earliest[right] = first
            found[second] = f"copies {names[first]!r}, given the treatment and the covariates"
    return found


def _score_sums(
    sampling: Sampling,
    used: Array,
    spread: Array,
    coefficients: Array,
    scoring: Array,
    loadings: Array,
    lever: Array,
    shift: Array,
    block: Block,
) -> tuple[float, Array, Any]:
    """Σ w a², Σ w e², and the second and fourth powers of w a e; with clusters, its sums within them."""
    design = block.matrix(*DESIGN)
    errors = block["outcomes"].T[used] / spread[:, None]
    errors -= coefficients.T @ design.T
    factors = scoring.T @ errors
    errors -= loadings @ factors
    levers = design @ lever - shift @ factors
    squares, each = errors * errors, (levers * block.weight / block.count) ** 2
    totals = float(block.sum(levers**2)), squares @ block.weight
    if sampling.clustered:
        return *totals, sampling.sums(block, (errors * levers).T)
    return *totals, np.array([squares @ (block.count * each), np.square(squares, out=errors) @ (block.count * each**2)])
