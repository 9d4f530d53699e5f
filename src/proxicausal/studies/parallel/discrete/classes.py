"""What the two ways of fitting hidden levels have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ....inference.estimates import Estimates
from ....inference.rank import RankPolicy
from ....numerics.arrays import Array
from .latent_classes import Levels


@dataclass(frozen=True)
class Misfit:
    """A test that the hidden levels explain every link among the outcomes, with its figures in words."""

    statistic: float
    p_value: float
    evidence: str


@dataclass(frozen=True)
class Classes:
    """Hidden levels, fitted in each stratum and arm and not yet matched across arms.

    Attributes:
        outcomes: The outcomes, in the order of `levels`.
        profiles: P(outcome level | stratum, arm, class), of shape (strata, arms, classes, levels).
        covariance: That of each stratum and arm's profiles: (strata, arms, classes, levels, classes, levels).
        distributions: From the matching classes (strata, arms, classes), the estimates of
            P(Y(arm) = level), arm by arm.
        crude: The same with nothing done about the confounder.
        misfit: `None` where the model has as many parameters as the table has cells.
        continuous: One normal confounder explains the outcomes clearly better than these levels do.
        adjustment: How the covariates enter, in a sentence; empty if there are none.
        slopes: How many columns of covariates have slopes.
    """

    outcomes: Sequence[str]
    levels: Levels
    profiles: Array
    covariance: Array
    distributions: Callable[[Array], Estimates]
    crude: Estimates
    misfit: Misfit | None
    continuous: bool
    log_likelihood: float
    adjustment: str = ""
    slopes: int = 0

    @property
    def count(self) -> int:
        return int(self.profiles.shape[2])

    @property
    def contradicted(self) -> bool:
        return self.continuous or (self.misfit is not None and self.misfit.p_value < RankPolicy.possible)

    def gaps(self, orders: Array) -> tuple[Array, Array]:
        """The difference in profile of each pair of classes, and its covariance, with classes in these orders."""
        stratum, arm = np.indices((*orders.shape[:2], 1), sparse=True)[:2]
        first, second = (orders[..., each] for each in np.triu_indices(self.count, 1))

        def block(left: Array, right: Array) -> Array:
            return np.asarray(self.covariance[stratum, arm, left, :, right])

        covariance = block(first, first) + block(second, second) - block(first, second) - block(second, first)
        return self.profiles[stratum, arm, first] - self.profiles[stratum, arm, second], covariance
