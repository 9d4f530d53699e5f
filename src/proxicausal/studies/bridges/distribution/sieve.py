"""Distributions from continuous proxies or covariates: the linear g-formula of 1{Y ≤ t}, at every t.

A line that is right for the mean is wrong for a distribution function, so the ladder nearly always climbs.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ....data import Rows, SampleSummary, Variable
from ....features.curvature import Curvature
from ....inference.estimates import Estimates, FirstStage
from ....inference.rank import ChiSquare
from ....numerics.arrays import Array
from ....results.estimand import Estimand
from ....results.wording import plural
from ....safeguards.curved_covariates import CurvedCovariates
from ....safeguards.hidden_factors import HiddenFactors
from ....safeguards.ladder import Ladder, Remainder
from ....safeguards.overidentification import Overidentification
from ....safeguards.overlap import Extrapolation, Overlap
from ....safeguards.rules import UNFITTABLE
from ....safeguards.small_samples import INTERVALS
from ..factors import ROLES, Factors
from ..sieve import Rung, Sieve
from .arms import ArmSums, LinearBridges
from .effects import Report
from .fit import DistributionFit
from .laws import LawBatch, Laws


@dataclass(frozen=True, eq=False)
class SieveFit(DistributionFit):
    """Two-stage least squares in each arm, in the leading `rank` canonical directions of W.

    Attributes:
        factors: Those of the line, on which every rung builds; `first` are those before any curves were added.
        line: The fit that the ladder starts from, if this is a rung.
        ladder: This fit's own rung, and those above it.
        left_out: A treatment proxy that is a covariate, not an instrument.
        further: The proxies move each curve on by this share of what they moved it.
    """

    method = "sieve"
    safeguards = (CurvedCovariates(), *INTERVALS, HiddenFactors(), Overidentification(), Ladder(), Overlap())

    factors: Factors
    first: Factors
    line: "SieveFit | None" = None
    ladder: Sequence[Rung] = ()
    left_out: int | None = None
    further: float = 0
    _sums: dict[tuple[int, LawBatch], ArmSums] = field(default_factory=dict)
    _comparators: dict[ArmSums, Sequence[LinearBridges]] = field(default_factory=dict)
    _other_ranks: dict[int, "SieveFit"] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, rows: Rows, estimand: Estimand, report: Report, n_confounders: int | None) -> "SieveFit":
        factors = Factors.of(_with_numeric_outcome(rows))
        batch = cls.batch_for(rows, rows, estimand, estimand.populations[0])
        rank = factors.stated_rank(n_confounders)
        return cls(estimand, report, batch, rank, n_confounders is not None, factors, factors)

    @property
    def rows(self) -> Rows:
        return self.factors.rows

    def sums(self, rows: Rows) -> ArmSums:
        if (key := (id(rows), self.batch)) not in self._sums:
            self._sums[key] = ArmSums.of(rows, self.target)
        return self._sums[key]

    @cached_property
    def bridges(self) -> LinearBridges:
        forms = self.factors.directions[:, : self.rank], np.eye(self.rows.layout.width("treatment_proxies"))
        if self.line is None:
            return self.sums(self.rows).bridges(*forms, self.left_out)
        rung = self.sums(self.ladder[0].source).bridges(*self.ladder[0].forms(*forms))
        return replace(rung, line=replace(self, line=None).bridges)

    @property
    def comparators(self) -> Sequence[LinearBridges]:
        if (sums := self.sums(self.rows)) not in self._comparators:
            self._comparators[sums] = sums.regression("covariates"), sums.regression(*ROLES[:3])
        return self._comparators[sums]

    def laws(self, report: Report) -> Laws:
        own = super().laws(report)
        if not self.further:
            return own
        return own.moved_on(self.further, self._unaided, self.line.laws(self.brief) if self.line else own)

    @property
    def _unaided(self) -> Laws:
        return self.batch.laws(self.comparators[0], self.report)

    def moved_on(self, share: float) -> "SieveFit":
        moved = replace(self, further=share)
        vars(moved)["bridges"] = self.bridges  # the batch knows their laws already
        return moved

    @property
    def ranks(self) -> range:
        return self.factors.ranks

    def test_beyond(self, rank: int) -> ChiSquare | None:
        return self.factors.test_beyond(rank)

    def with_rank(self, rank: int) -> "SieveFit":
        return self._other_ranks.setdefault(rank, replace(self, rank=rank))

    @property
    def curvature(self) -> Curvature | None:
        return self.first.curvature

    def on(self, rows: Rows) -> "SieveFit":
        return replace(self, factors=Factors.of(rows))

    @cached_property
    def overidentification(self) -> ChiSquare | None:
        return self.bridges.overidentification(self.batch.rows)

    def without_each_instrument(self) -> list["SieveFit"]:
        line = replace(self, line=None, ladder=())
        return self._batched([replace(line, left_out=j) for j in range(self.rows.layout.width("treatment_proxies"))])

    @property
    def form(self) -> str:
        return self.ladder[0].form if self.ladder else "a line in the proxies"

    def rungs(self) -> Iterator["SieveFit"]:
        every = (self.line or self)._rungs
        return iter(every[len(every) - len(self.ladder) + 1 :] if self.ladder else every)

    @property
    def climbed(self) -> list["SieveFit"]:
        if self.line is None:
            return [self]
        return [self.line, *self.line._rungs[: -len(self.ladder)], self]

    @property
    def bent(self) -> bool:
        return bool(self.ladder and self.ladder[0].bends)

    @property
    def remainder(self) -> Remainder:
        line = self.line or self
        return line._sieve.remainder([fit.ladder[0] for fit in line._rungs]) if line._sieve else Remainder()

    @cached_property
    def _sieve(self) -> Sieve | None:
        return Sieve.of(self.factors, self.rank, along_line=True)

    @cached_property
    def _rungs(self) -> list["SieveFit"]:
        if (sieve := self._sieve) is None:
            return []
        sums = self.sums(sieve.rows)
        ladder = sieve.rungs(sums.grams.sum(axis=0) if sums.counts.sum() == sieve.rows.n else None)
        return self._batched([self, *(replace(self, line=self, ladder=ladder[i:]) for i in range(len(ladder)))])[1:]

    def _batched(self, fits: list["SieveFit"]) -> list["SieveFit"]:
        for fit in fits:
            with suppress(*UNFITTABLE):  # it is raised again if that fit is ever used
                self.batch.add(fit.bridges, self.brief)
        return fits

    @cached_property
    def compared(self) -> Estimates:
        """The gap between the two arms' curves, each read at the threshold of the line's main effect."""
        laws = self.laws(self.brief)
        heights = laws.heights(self.pair, np.eye(1, laws.thresholds.shape[1]))
        first_stage = FirstStage(self.bridges.noise[self.main_positions].sum() / 4, np.zeros(2))
        return replace(heights, values=self._heights(laws), first_stage=first_stage).linear(np.array([[-1.0, 1.0]]))

    @property
    def removed(self) -> float:
        return float(self.compared.values[0] - np.diff(self._heights(self._unaided))[0])

    def _heights(self, laws: Laws) -> Array:
        thresholds = (self.line or self).laws(self.brief).thresholds
        return np.array([laws.curves[i].raw(thresholds[i])[0] for i in self.main_positions])

    @cached_property
    def extrapolation(self) -> Extrapolation:
        return self.factors.extrapolation(self.estimand)

    def unclimbed(self) -> "SieveFit":
        return replace(self, factors=self.first, line=None, ladder=())

    def described(self) -> tuple[str, SampleSummary, dict[str, Any]]:
        assumption = (
            f"The confounder has {plural(self.rank, 'part')}, and one of the two bridges is near a model with "
            f"{self.form}."
        )
        bends = len(self.line._rungs) - len(self.ladder) + 1 if self.line else 0
        return assumption, self.rows.summary, {"n_confounders": self.rank, "degree": 1 + bends}


def _with_numeric_outcome(rows: Rows) -> Rows:
    """A category enters the indices and the tests as its position among the levels."""
    outcome = rows.layout.variable("outcome")
    if not outcome.levels:
        return rows
    middle = (len(outcome.levels) - 1) / 2
    roles = {**rows.layout.roles, "outcome": (Variable(outcome.name, middle, middle),)}
    return replace(rows, layout=replace(rows.layout, roles=roles))
