"""One linear bridge as stated, and what the safeguards may ask of it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ....data import Rows
from ....equations.iv import IVInference, LinearIV
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....inference.rank import ChiSquare
from ....numerics.arrays import Array
from ....safeguards import Answer
from ....safeguards.rules import UNFITTABLE
from ....safeguards.small_samples import LeverageCorrection
from ....safeguards.weak_proxies import Strength
from ..factors import Factors
from ..question import BridgeFit
from .averages import Averages
from .batch import Batch
from .design import Design


@dataclass(frozen=True, eq=False)
class LinearFit(BridgeFit):
    """Two-stage least squares in the leading `rank` canonical directions of W.

    Attributes:
        left_out: A treatment proxy that is not an instrument.
    """

    batch: Batch
    factors: Factors
    rank: int
    left_out: int | None = None
    _other_ranks: dict[int, "LinearFit"] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        with suppress(*UNFITTABLE):  # it is raised again if this fit is ever used
            self.model  # noqa: B018 (joins the batch)

    @property
    def averages(self) -> Averages:
        return self.batch.averages

    @property
    def design(self) -> Design:
        return self.averages.design

    @property
    def directions(self) -> Array:
        proxies = self.design.plain("outcome_proxies")
        return proxies if self.rank == proxies.shape[1] else proxies @ self.factors.directions[:, : self.rank]

    @property
    def instruments(self) -> Array:
        return np.delete(self.design.plain("treatment_proxies"), [] if self.left_out is None else self.left_out, 1)

    @cached_property
    def model(self) -> LinearIV:
        inflation = self.design.inflation(self.rows, self.rank)
        return self.batch.add(self.design.bridge(self.directions, self.instruments), inflation)

    @property
    def inference(self) -> IVInference:
        return self.batch.inference(self.model)

    @property
    def estimates(self) -> Estimates:
        return self.inference.estimates

    def main(self, answer: Answer["LinearFit"]) -> Inference:
        return self.estimand.compare(self.averages.means(answer.estimates(lambda fit: fit.estimates))(0))

    @property
    def ranks(self) -> range:
        return self.factors.ranks

    def test_beyond(self, rank: int) -> ChiSquare | None:
        return self.factors.test_beyond(rank)

    def with_rank(self, rank: int) -> "LinearFit":
        if rank not in self._other_ranks:
            self._other_ranks[rank] = replace(self, rank=rank)
        return self._other_ranks[rank]

    def with_averages(self, averages: Averages, rows: Rows) -> "LinearFit":
        return replace(self, rows=rows, batch=Batch(rows, averages))

    @property
    def strength(self) -> Strength:
        found = Strength.of(self.averages.main_difference(self.estimates), self.alpha, self.inference.rank)
        if found.bounds:
            return found
        if self.rank > 1:
            advice = (
                f"They must reflect {self.rank} distinct hidden factors; if there are fewer, use method='g-formula' "
                "with a smaller n_confounders."
            )
        else:
            advice = "method='2sls' needs less of them, but assumes that the effect is the same for everyone."
        return replace(found, advice=advice if self.rank > 1 or self.design.interacts else "")

    @property
    def overidentification(self) -> ChiSquare | None:
        return self.inference.overidentification

    def without_each_instrument(self) -> Iterator["LinearFit"]:
        return (replace(self, left_out=j) for j in range(self.instruments.shape[1]))

    @cached_property
    def leverage(self) -> LeverageCorrection | None:
        return self.averages.leverage(self.rows, self.model)

    @property
    def main_positions(self) -> Array:
        return np.flatnonzero(self.averages.main_row())
