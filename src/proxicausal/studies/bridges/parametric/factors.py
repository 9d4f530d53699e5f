"""How many hidden factors the outcome proxies show, and in which of their directions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....equations.m_estimation import Predictor, stacked_estimates
from ....errors import DataError
from ....inference.intervals import Inference
from ....inference.rank import ChiSquare, RankPolicy, chi_square
from ....numerics.arrays import Array, orthonormal_forms, residual_forms
from ....results import Diagnostic
from . import verdicts
from .space import Space

POSSIBLE_FACTOR_LEVEL, CERTAIN_FACTOR_LEVEL = RankPolicy.possible, RankPolicy.certain
# A factor seen at this level is allowed for. It is laxer than the g-formula's, because these models
# are usually fitted with every proxy, and should not drop one that a conventional test would keep.
HINT_LEVEL = 0.05
# The joint covariance of this many first-stage coefficients still costs less than the fit.
MAX_PROXY_PAIRS = 1000


@dataclass(frozen=True)
class Factors:
    """The number of hidden factors that a model allows for.

    Attributes:
        most: The most that the proxies could stand for.
        directions: Combinations of the outcome proxies (one a column), the best predicted first.
        test: The test for a factor more, where there is one.
        hinted: The data show one more, too faintly for the estimate to use; the sets must allow for it.
    """

    count: int
    most: int
    given: bool
    directions: Array
    test: ChiSquare | None = None
    hinted: bool = False

    @classmethod
    def find(
        cls,
        space: Space,
        predictions: Sequence[Predictor],
        adjusted: Array,
        treatment: Array,
        treatment_proxies: Array,
        given: int | None,
        certain_level: float = CERTAIN_FACTOR_LEVEL,
    ) -> "Factors":
        """From each outcome proxy's prediction, by the rank of its coefficients on (Z, A) net of `adjusted`.

        The test is Kleibergen and Paap's. A is beside Z so that a factor which Z barely sees is still counted.
        The last factor seen enters the estimate only at `certain_level`, because a spurious one is very noisy.
        """
        k, m = treatment_proxies.shape[1], len(predictions)
        most = min(k, m)
        if given is not None and given > most:
            raise DataError(
                f"n_confounders is {given}, but that needs as many proxies of each kind, and there are {most}."
            )
        if k * m > MAX_PROXY_PAIRS:
            raise DataError(
                f"The proxies make {k:,} × {m:,} pairs of columns, and the limit is {MAX_PROXY_PAIRS:,}. Use fewer, "
                "or merge their categories."
            )
        if m == 1:
            return cls(1, 1, given is not None, np.eye(1))
        movers = residual_forms(space.gram, np.hstack([treatment_proxies, treatment]), adjusted)
        basis = orthonormal_forms(space.gram, movers).T @ space.gram
        slopes = stacked_estimates(space.rows, space.features, [each.projected(basis) for each in predictions])
        noise = np.einsum("aibi->ab", slopes.covariance.reshape(m, len(basis), m, len(basis)))
        whitening = np.linalg.inv(np.linalg.cholesky(noise))
        left, _, right = np.linalg.svd(whitening @ slopes.values.reshape(m, -1))
        directions = whitening.T @ left

        def test_beyond(count: int) -> ChiSquare | None:
            if count >= min(m, len(basis)):
                return None
            beyond = np.kron(directions[:, count:].T, right[count:])
            return chi_square(beyond @ slopes.values, beyond @ slopes.covariance @ beyond.T, space.rows.units)

        count, last = given or 1, None
        while (test := test_beyond(count)) and given is None and count < most and test.p_value <= HINT_LEVEL:
            count, last = count + 1, test
        found = cls(count, most, given is not None, directions, test)
        if last is None or last.p_value <= certain_level or found.unmet:
            return found
        return replace(found, count=count - 1, test=last, hinted=True)

    @property
    def unmet(self) -> bool:
        """Whether the data show more factors than the treatment proxies can stand for."""
        shown = self.test is not None and self.test.p_value < POSSIBLE_FACTOR_LEVEL
        return shown and not self.given and self.count == self.most

    @property
    def leading(self) -> Array:
        """The directions in use. Where all are in use, they are the proxies themselves."""
        return np.eye(self.count) if self.count == len(self.directions) else self.directions[:, : self.count]

    def one_more(self) -> "Factors":
        return replace(self, count=min(self.count + 1, self.most))

    def verdict(self, one_more: Inference | None) -> Diagnostic:
        return verdicts.hidden_factors(self.count, self.given, self.test, one_more, self.unmet or self.hinted)
