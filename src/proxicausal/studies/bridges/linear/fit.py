"""One linear bridge as stated, and what the safeguards may ask of it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ....data import Rows
from ....equations.iv import IVInference, LinearIV
from ....features.curvature import Curvature
from ....inference.estimates import Estimates
from ....inference.intervals import Inference
from ....inference.rank import ChiSquare
from ....numerics.arrays import Array
from ....safeguards import Answer
from ....safeguards.ladder import Moved, Remainder
from ....safeguards.overlap import Extrapolation
from ....safeguards.rules import UNFITTABLE
from ....safeguards.small_samples import LeverageCorrection
from ....safeguards.weak_proxies import Strength
from ..factors import SIDES, Factors, check_proxy_count
from ..question import BridgeFit, BridgeMethod, Question
from ..sieve import Rung, Sieve
from .averages import Averages, Bends
from .batch import Batch, Entry
from .design import Design, split_if_large


@dataclass(frozen=True, eq=False)
class LinearFit(BridgeFit):
    """Two-stage least squares in the leading `rank` canonical directions of W.

    Attributes:
        factors: Those of the line, on which every rung builds.
        ladder: This fit's own rung, and those above it; empty for the line.
        line: The fit at the foot of that ladder.
        left_out: A treatment proxy that is a covariate, not an instrument.
        first: The fit on the columns as the user gave them, if this is another.
        faint: The last factor is one that the data leave in doubt. They cannot then show how its slope
            differs between arms, so it gets one for all.
    """

    averages: Averages
    batch: Batch
    factors: Factors
    rank: int
    ladder: Sequence[Rung] = ()
    line: "LinearFit | None" = None
    left_out: int | None = None
    first: "LinearFit | None" = None
    faint: bool = False
    _other_ranks: dict[int, "LinearFit"] = field(default_factory=dict, init=False)

    @classmethod
    def stated(cls, method: BridgeMethod, rows: Rows, question: Question, interacts: bool, **more: Any) -> Self:
        """The line in the columns as given. `more` are the fields of a subclass."""
        check_proxy_count(rows)
        estimand = question.estimand_in(rows.layout)
        passes = split_if_large(rows) if interacts else rows
        design = Design.of(passes, interacts, estimand.populations)
        design.require_subgroups(question.by)
        averages, factors = Averages(design, estimand), Factors.of(rows, design.role_gram)
        rank = factors.stated_rank(question.n_confounders)
        return cls(method, rows, question, averages, Batch(passes, averages), factors, rank, **more)

    def __post_init__(self) -> None:
        with suppress(*UNFITTABLE):  # it is raised again if this fit is ever used
            self._entry  # noqa: B018 (joins the batch)

    @property
    def design(self) -> Design:
        return self.averages.design

    @property
    def forms(self) -> tuple[Array, Array]:
        """Those of W in the bridge, and those of Z that are their instruments."""
        m, k = map(self.rows.layout.stated_width, SIDES)
        directions = np.eye(m) if self.rank == m and not self.faint else self.factors.directions[:, : self.rank]
        instruments = np.delete(np.eye(k), [] if self.left_out is None else self.left_out, 1)
        if self.ladder:
            directions, instruments = self.ladder[0].forms(directions, instruments)
        return self.design.plain("outcome_proxies") @ directions, self.design.plain("treatment_proxies") @ instruments

    @cached_property
    def _entry(self) -> Entry:
        directions, instruments = self.forms
        inflation = self.design.inflation(self.rows, directions.shape[1])
        distrusted = self.design.plain("treatment_proxies")[:, [] if self.left_out is None else [self.left_out]]
        model = self.design.bridge(directions, instruments, distrusted, [self.rank - 1] if self.faint else [])
        if self.faint:  # one slope draws on the noise of every arm's instruments
            model = replace(model, excess=model.spare_instruments.shape[1] - 1)
        return self.batch.add(replace(model, judges_strength=not self.ladder), self.design, inflation)

    @property
    def model(self) -> LinearIV:
        return self._entry.model

    @property
    def inference(self) -> IVInference:
        return self.batch.inference(self._entry)

    @property
    def estimates(self) -> Estimates:
        own = self.inference.estimates
        return own.with_denominator_of(self.line.estimates) if self.line else own

    @property
    def change(self) -> Estimates:
        """The averages less those of the same model without the proxies."""
        own = self.inference.change
        return own.with_denominator_of(self.line.change) if self.line else own

    def main(self, answer: Answer["LinearFit"]) -> Inference:
        return self.estimand.compare(self.averages.means(answer.estimates(lambda fit: fit.estimates))(0))

    @property
    def ranks(self) -> range:
        return self.factors.ranks

    def test_beyond(self, rank: int) -> ChiSquare | None:
        return self.factors.test_beyond(rank)

    def with_rank(self, rank: int) -> "LinearFit":
        if rank not in self._other_ranks:
            line = self.line and self.line.with_rank(rank)
            self._other_ranks[rank] = replace(self, rank=rank, line=line, faint=rank > self.rank)
        return self._other_ranks[rank]

    def with_design(self, design: Design, **changes: Any) -> "LinearFit":
        averages = replace(self.averages, design=design)
        return replace(self, averages=averages, batch=Batch(split_if_large(self.rows), averages), **changes)

    def with_whole_proxies(self, whole: bool) -> "LinearFit":
        """With fixed effects: the treatment multiplies the outcome proxies as they are, or net of those."""
        design = replace(Design.of(self.rows, True, self.estimand.populations, whole), pooled=self.design.pooled)
        return self.with_design(design, line=self.line and self.line.with_whole_proxies(whole))

    def sampled_as(self, rows: Rows) -> "LinearFit":
        return replace(self, rows=rows, batch=Batch(rows, self.averages), factors=replace(self.factors, rows=rows))

    @property
    def curvature(self) -> Curvature | None:
        return (self.first or self).factors.curvature

    def on(self, rows: Rows, dose_bends: Bends | None = None) -> "LinearFit":
        passes, averages = self._averages_on(rows, dose_bends)
        averages = replace(averages, design=averages.design.sharing_dear_terms(self.rows.layout.width("covariates")))
        batch = self.batch if dose_bends is None else Batch(passes, averages)
        batch.grow(passes, averages)
        batch.compare_with(averages.design)
        factors = Factors.of(rows, averages.design.role_gram)
        return replace(self, rows=rows, averages=averages, batch=batch, factors=factors, first=self.first or self)

    def _averages_on(self, rows: Rows, dose_bends: Bends | None) -> tuple[Rows, Averages]:
        rows = split_if_large(rows)
        design = Design.of(rows, self.design.interacts, self.estimand.populations, self.design.features.whole)
        return rows, Averages(replace(design, pooled=self.design.pooled), self.estimand, dose_bends)

    @property
    def form(self) -> str:
        return self.ladder[0].form if self.ladder else "a line in the proxies"

    @cached_property
    def compared(self) -> Estimates:
        """A rung's F is the line's, scaled by their weakest correlations, as if each further term were that weak."""
        found = self.averages.main_and_gaps(self.estimates)
        if self.line is None or found.first_stage is None:
            return found
        own, line = ((fit.model.weakest_correlation**-2 - 1) * fit.model.n_endogenous for fit in (self, self.line))
        return replace(found, first_stage=replace(found.first_stage, variance=found.first_stage.variance * own / line))

    def rungs(self) -> Iterator["LinearFit"]:
        fit = self._next_rung
        while fit is not None:
            yield fit
            fit = fit._next_rung

    @property
    def is_risk(self) -> bool:
        """A risk is a curve in one score of the confounder and the covariates."""
        return self.rows.layout.variable("outcome").two_valued

    @property
    def climbed(self) -> list["LinearFit"]:
        if self.line is None:
            return [self]
        return [self.line, *(fit for fit in self.line.rungs() if len(fit.ladder) > len(self.ladder)), self]

    @property
    def bent(self) -> bool:
        return bool(self.ladder and self.ladder[0].bends)

    @property
    def remainder(self) -> Remainder:
        line = self.line or self
        return (
            line._sieve.remainder(lowest.ladder if (lowest := line._next_rung) else ()) if line._sieve else Remainder()
        )

    @property
    def removed(self) -> float:
        return float(self.averages.main_and_gaps(self.change).values[0])

    def moved_on(self, share: float) -> Any:
        return Moved(self, share * self.change.values)

    @cached_property
    def _sieve(self) -> Sieve | None:
        return Sieve.of(self.factors, self.rank, along_line=self.is_risk, by=self.question.by)

    @cached_property
    def _next_rung(self) -> "LinearFit | None":
        if self.ladder:
            return replace(self, ladder=self.ladder[1:]) if self.ladder[1:] else None
        if (sieve := self._sieve) is None:
            return None
        passes, averages = self._averages_on(sieve.rows, self.averages.dose_bends)
        ladder = sieve.rungs(
            averages.design.role_gram, may_overidentify=self.rank == self.rows.layout.width("treatment_proxies")
        )
        if not ladder:
            return None
        self.batch.grow(passes, averages)
        lowest = replace(self, rows=sieve.rows, averages=averages, ladder=ladder, line=self, first=self.first or self)
        list(lowest.rungs())  # all join the batch before its pass
        return lowest

    @cached_property
    def extrapolation(self) -> Extrapolation:
        return self.factors.extrapolation(self.estimand)

    @property
    def strength(self) -> Strength:
        found = Strength.of(
            self.averages.main_difference(self.estimates), self.alpha, (self.line or self).inference.rank
        )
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
        """A rung's own spare instruments say nothing of whether a treatment proxy is valid."""
        return None if self.ladder and self.ladder[0].every_curve else self.inference.overidentification

    def without_each_instrument(self) -> Iterator["LinearFit"]:
        """On the line, since a rung's further instruments are made of all the treatment proxies."""
        line = self.line or self
        return (replace(line, left_out=j) for j in range(line.rows.layout.width("treatment_proxies")))

    @cached_property
    def leverage(self) -> LeverageCorrection | None:
        return self.averages.leverage(self.rows, self.model)

    @property
    def main_positions(self) -> Array:
        return np.flatnonzero(self.averages.main_row())
