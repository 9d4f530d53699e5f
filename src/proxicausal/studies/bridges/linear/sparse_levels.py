"""Levels of a covariate that an arm holds too few rows of."""

from dataclasses import dataclass, replace

import numpy as np

from ....data import listing
from ....numerics.arrays import Array
from ....safeguards import Refit, Safeguard
from .design import SPARSE_ROWS, Design
from .fit import LinearFit

# Hidden noise below this share of the effect's variance changes no interval visibly.
NEGLIGIBLE_VARIANCE = 0.02


@dataclass(frozen=True)
class SparseLevels(Safeguard[LinearFit]):
    """A level with a handful of rows in an arm keeps only its main effect, since a product would fit them exactly."""

    name = "sparse-levels"
    source = "simulations of many small categories"

    def choose(self, fit: LinearFit) -> Refit[LinearFit] | None:
        sparse = _too_sparse(fit.design)
        if not sparse.any():
            return None
        labels = np.array(fit.design.layout.labels("covariates"))[sparse].tolist()
        pooled = fit.with_design(replace(fit.design, pooled=np.flatnonzero(sparse)))
        return Refit(pooled, f"under {SPARSE_ROWS} rows in an arm: {listing(labels)}")


def _too_sparse(design: Design) -> Array:
    """The indicators whose products with the treatment rest on too few rows.

    A level with n_l rows, n_la of them in an arm, adds (n_l/n)² / n_la to that arm's variance
    of about 1 / n_a. Sparse levels keep their products only while that is negligible in all.
    """
    sparse = np.zeros(design.layout.width("covariates"), dtype=bool)
    indicators = design.layout.indicators("covariates")
    if design.arm_sums is None or not indicators:
        return sparse
    columns, (low, high) = np.array(list(indicators)), np.array(list(indicators.values())).T
    sizes = design.arm_sums[:, :1]
    ones = np.rint((design.arm_sums[:, 1 + columns] - low * sizes) / (high - low))
    counts = np.stack([ones, sizes - ones])
    thin = (counts > 0) & (counts < SPARSE_ROWS)
    hidden = thin * (counts.sum(axis=1, keepdims=True) / sizes.sum()) ** 2 * sizes / np.maximum(counts, 1)
    matters = hidden.sum(axis=(0, 2)).max() > NEGLIGIBLE_VARIANCE
    sparse[columns] = ((counts == 0) | (thin & matters)).any(axis=(0, 1))
    return sparse
