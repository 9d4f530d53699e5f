"""How the outcome proxies' predictions depend on (Z, A), on the scale of their links."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ....equations.m_estimation import Predictor, stacked_estimates
from ....errors import DataError
from ....inference.estimates import Estimates
from ....inference.rank import ChiSquare, rank_test
from ....numerics.arrays import Array, orthonormal_forms, residual_forms
from .space import Space

# The joint covariance of this many first-stage coefficients still costs less than the fit.
MAX_PROXY_PAIRS = 1000


@dataclass(frozen=True, eq=False)
class LinkSlopes:
    """The predictions' slopes on (Z, A), net of `adjusted`. Their rank is the number of hidden factors.

    A is beside Z so that a factor which Z barely sees is still counted.
    """

    space: Space
    predictions: Sequence[Predictor]
    adjusted: Array
    treatment: Array
    treatment_proxies: Array
    _tests: dict[int, ChiSquare | None] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        k, m = self.treatment_proxies.shape[1], len(self.predictions)
        if k * m > MAX_PROXY_PAIRS:
            raise DataError(
                f"The proxies make {k:,} × {m:,} pairs of columns, and the limit is {MAX_PROXY_PAIRS:,}. Use fewer, "
                "or merge their categories."
            )

    @property
    def most(self) -> int:
        """The most factors that the proxies could stand for."""
        return min(int(self.treatment_proxies.shape[1]), len(self.predictions))

    @cached_property
    def _whitened(self) -> tuple[Array, Estimates]:
        """Combinations of the proxies whose noises are alike and unrelated, and their slopes, one after another."""
        space, m = self.space, len(self.predictions)
        movers = residual_forms(space.gram, np.hstack([self.treatment_proxies, self.treatment]), self.adjusted)
        basis = orthonormal_forms(space.gram, movers).T @ space.gram
        slopes = stacked_estimates(space.rows, space.features, [each.projected(basis) for each in self.predictions])
        noise = np.einsum("aibi->ab", slopes.covariance.reshape(m, len(basis), m, len(basis)))
        whitening = np.linalg.inv(np.linalg.cholesky(noise))
        return whitening, slopes.linear(np.kron(whitening, np.eye(len(basis))))

    def test_beyond(self, rank: int) -> ChiSquare | None:
        if rank < len(self.predictions) and rank not in self._tests:
            whitening, slopes = self._whitened
            cross = slopes.values.reshape(len(whitening), -1)
            self._tests[rank] = rank_test(cross, slopes.covariance, rank, self.space.rows.units)
        return self._tests.get(rank)

    def leading(self, rank: int) -> Array:
        """The best predicted combinations of the proxies, one a column; the proxies themselves if all are in use."""
        count = min(rank, self.most)
        if count in (0, len(self.predictions)):
            return np.eye(len(self.predictions), count)
        whitening, slopes = self._whitened
        return np.asarray(whitening.T @ np.linalg.svd(slopes.values.reshape(len(whitening), -1))[0][:, :count])
