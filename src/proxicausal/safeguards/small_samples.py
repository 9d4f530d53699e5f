"""Estimates that rest on a few rows, clusters or events, whose noise the sandwich understates.

An estimate's error is Σ lᵢ eᵢ, with leverages l and noise e. The fit bends towards the units that
hold most of Σ l², so their residuals hide their noise: with one treated cluster, all of it. The
leverages do not depend on the outcome, so they show this however the noise fell.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from ..data import Block, Rows, Sandwich, Variable
from ..inference.estimates import Estimates
from ..numerics.arrays import COLLINEAR_SHARE, Array
from ..results import Diagnostic
from ..results.wording import plural
from .answer import Answer, Fit
from .rules import Correct, Finding, Safeguard
from .weak_proxies import WeakProxies

# With this many rows or events behind an estimate, the corrections change its interval by under 2%.
PLENTY = 100
# No events among n rows allow a rate of 3 / n; the variance of this many events reaches as far.
FEWEST_EVENTS = (3 / 1.96) ** 2
# An interval that rests on fewer rows or clusters than this is over a quarter wider for it.
FEW_UNITS = 8
# The degrees of freedom given to the pooled variance: few, so that 40 rows of normal noise outweigh it tenfold.
POOLED_DF = 4


def may_be_scarce(rows: Rows, role: str = "treatment", effective: float = math.inf) -> bool:
    """Whether an effect that the role's columns identify could rest on little. Where it cannot, a pass is saved."""

    def rarest(column: Variable) -> float:
        if column.levels:
            return min(column.counts)
        return rows.n * (column.scale / max(column.high - column.centre, column.centre - column.low)) ** 2

    fewest = min(effective, *(rarest(rows.layout.variables[name]) for name in rows.layout.inputs(role)))
    outcome, sampling = rows.layout.variable("outcome"), rows.layout.sampling
    # The largest standard score bounds the kurtosis.
    largest = max(outcome.high - outcome.centre, outcome.centre - outcome.low) / outcome.scale
    return rows.sampling.clustered or sampling.weights is not None or fewest < PLENTY * max(largest**2, 1)


@dataclass(frozen=True)
class LeverageCorrection:
    """How much data lies behind each of some estimates.

    Attributes:
        units: The effective number of clusters, or else rows: (Σ γ)² / Σ γ², where γ is a unit's Σ l².
        allowed: The factor G / (G − 1) that the sandwich of G clusters has already.
        to_means: Turns the estimates into each arm's mean.
        least_variances: For each such mean of a binary outcome, what the rule of three gives with no events.
        pooled_variances: Each mean's variance, were its rows as noisy as everyone's.
        borrowed: The weight of that variance, which is large where the mean's own is too uncertain.
    """

    units: Array
    allowed: float
    to_means: Array
    least_variances: Array
    pooled_variances: Array | float = 0.0
    borrowed: Array | float = 0.0

    @classmethod
    def of(
        cls,
        rows: Rows,
        features: Callable[[Block], Array],
        leverages: Array,
        to_means: Array,
        residual: Array | None = None,
    ) -> "LeverageCorrection":
        """One pass, for estimates in the outcome's standard deviations.

        `leverages` has the form of l for each estimate, and `residual` that of e; by default the outcome stands for e.
        """
        forms, count = np.hstack([leverages, leverages @ to_means.T]), len(to_means)

        def squares(block: Block) -> Array:
            matrix = features(block)
            noise = (_standard_outcome(block) if residual is None else matrix @ residual) ** 2
            return np.column_stack([(matrix @ forms) ** 2 * (block.weight / block.count)[:, None], noise, noise**2])

        sums = Rows.sandwich(rows, squares, width=max(forms.shape))  # with any estimated weights held fixed
        (*mean_squares, variance, fourth), allowed = sums.mean, rows.sampling.correction
        # A mean's Σ l² is one over its effective number of rows, m.
        one_over_m = np.array(mean_squares[count:]) / rows.n
        least = FEWEST_EVENTS * (_event_size(rows) * one_over_m) ** 2
        return cls(_units(rows, sums)[:count], allowed, to_means, least, *_pooled(variance, fourth, one_over_m))

    @classmethod
    def of_arms(cls, rows: Rows, role: str | None = "treatment") -> "LeverageCorrection":
        """For estimates of any kind: the units behind the plain mean of the arm that has fewest, or of all rows."""
        arms = np.arange(len(rows.layout.variable(role).levels) if role else 0)

        def squares(block: Block) -> Array:
            members = block.values(role)[:, None] == arms if role and len(arms) else np.ones((len(block), 1))
            return members * (block.weight / block.count)[:, None]

        units = _units(rows, rows.sandwich(squares)).min(keepdims=True)
        return cls(units, rows.sampling.correction, np.zeros((0, 0)), np.zeros(0))

    @classmethod
    def of_means(
        cls, rows: Rows, squares: Sandwich, event: float, noise: Sequence[float] = (0, 0)
    ) -> "LeverageCorrection":
        """For means whose leverages have these `squares`, followed by those of the population's own mean.

        `event` is the step of a binary outcome, or else 0. `noise` has the second and fourth moments of everyone's.
        """
        units, one_over_m = _units(rows, squares), squares.mean[:-1] / rows.n
        least, pooled = FEWEST_EVENTS * (event * one_over_m) ** 2, _pooled(noise[0], noise[1], one_over_m)
        return cls(np.minimum(units[:-1], units[-1]), rows.sampling.correction, np.eye(len(least)), least, *pooled)

    def carried_by(self, estimates: Estimates, means: Sequence[int]) -> "Leveraged":
        """`estimates` are some of the means that this describes. It is left off if they rest on plenty."""
        parts = self.units, self.least_variances, self.pooled_variances, self.borrowed
        units, *variances = (np.take(each, means) for each in parts)
        own = LeverageCorrection(units, self.allowed, np.eye(len(units)), *variances)
        plenty = units.min() >= PLENTY and np.all(own._unseen(estimates) * PLENTY <= estimates.std_errors**2)
        # With under half an event there is no variance to estimate, and so no cost in degrees of freedom.
        eventless = 2 * FEWEST_EVENTS * estimates.std_errors**2 < own.least_variances
        estimates = replace(estimates, df=np.where(eventless, np.inf, estimates.df))
        return Leveraged(**vars(estimates), leverage=None if plenty else own)

    def widen(self, estimates: Estimates) -> Estimates:
        return self.for_few_events(self.for_few_units(estimates))

    def for_few_units(self, estimates: Estimates) -> Estimates:
        """As for a mean of m units: the variance times m / (m − 1), on m − 1 degrees of freedom."""
        spare = np.maximum(self.units - 1, COLLINEAR_SHARE)
        missing = np.maximum(self.units / spare / (self.allowed * estimates.inflation) - 1, 0)
        covariance = estimates.covariance + np.diag(missing * np.diag(estimates.covariance))
        return estimates.holding(covariance=covariance, df=np.minimum(estimates.df, np.maximum(spare, 1)))

    def for_few_events(self, estimates: Estimates) -> Estimates:
        """Raise each mean's variance to its least. That is not estimated, so it costs no degrees of freedom."""
        missing = self._unseen(estimates)
        if not missing.any():
            return estimates
        back = np.linalg.inv(self.to_means)
        return estimates.holding(covariance=estimates.covariance + (back * missing) @ back.T, df=np.inf)

    def _unseen(self, estimates: Estimates) -> Array:
        own = estimates.linear(self.to_means).std_errors ** 2
        return np.maximum(self.least_variances - own, self.borrowed * (self.pooled_variances - own)).clip(0)


@dataclass(frozen=True)
class Leveraged(Estimates):
    """Estimates that bring their own correction, from a fit that makes a few at a time."""

    leverage: LeverageCorrection | None = None


def _by_leverage(
    correct: Callable[[LeverageCorrection, Estimates], Estimates],
    usual: LeverageCorrection,
    reported: Estimates,
    fitted: Estimates,
) -> Estimates:
    own = fitted.leverage if isinstance(fitted, Leveraged) else usual
    return reported if own is None else correct(own, reported)


def _pooled(variance: float, fourth: float, one_over_m: Array) -> tuple[Array, Array]:
    """Each mean's variance were its noise everyone's, and the weight that this deserves."""
    # A variance from m rows with kurtosis κ has 2 m / (κ − 1) degrees of freedom.
    prior = POOLED_DF * max(fourth / max(variance, COLLINEAR_SHARE) ** 2 - 1, 0) * one_over_m / 2
    return variance * one_over_m, prior / (1 + prior)


def _units(rows: Rows, squares: Sandwich) -> Array:
    # An empty population has no leverage, and an even one shows no spread between strata or along a series.
    with np.errstate(invalid="ignore", divide="ignore"):
        found = squares.mean**2 * rows.sampling.correction / np.diag(squares.covariance)
    return np.asarray(np.minimum(np.nan_to_num(found, nan=rows.units), rows.n))


def _standard_outcome(block: Block) -> Array:
    outcome = block.layout.variable("outcome")
    return (block.values("outcome") - outcome.centre) / outcome.scale


def _event_size(rows: Rows) -> float:
    """The step of a binary outcome in standard deviations, 1 / √(p (1 − p)); 0 for any other outcome."""
    outcome = rows.layout.variable("outcome")
    return (outcome.high - outcome.low) / outcome.scale if outcome.two_valued else 0.0


class HasLeverage(Fit, Protocol):
    @property
    def rows(self) -> Rows: ...

    @property
    def leverage(self) -> LeverageCorrection | None:
        """`None` where there is surely enough data."""

    @property
    def main_positions(self) -> Array:
        """The estimates that the main effect is made of."""


@dataclass(frozen=True)
class SmallSample(Safeguard[Fit]):
    """Student's t on Satterthwaite's degrees of freedom, with variances times n / (n − p)."""

    name = "small-sample"
    source = "Satterthwaite (1946); MacKinnon and White (1985)"

    def check(self, answer: Answer[Fit]) -> Finding:
        return Finding(action=Correct(_student), trigger="the variance is estimated")


def _student(reported: Estimates, fitted: Estimates) -> Estimates:
    return replace(reported, df=fitted.df, inflation=fitted.inflation)


@dataclass(frozen=True)
class FewUnits(Safeguard[HasLeverage]):
    """An estimate whose leverage lies in m rows or clusters is treated as a mean of m."""

    name = "few-units"
    source = "Bell and McCaffrey (2002); Carter, Schnepel and Steigerwald (2017)"

    def check(self, answer: Answer[HasLeverage]) -> Finding | None:
        fit = answer.fit
        if fit.leverage is None:
            return None
        units = float(fit.leverage.units[fit.main_positions].min())
        trigger = f"about {plural(round(units), fit.rows.sampling.unit)}"
        verdict = (
            f"The estimate rests mostly on {trigger}, as when few are treated or one has an extreme value. "
            "The standard error understates their noise."
        )
        diagnostic = Diagnostic("few_units", units, math.nan, verdict, concern=True) if units < FEW_UNITS else None
        correct = Correct(partial(_by_leverage, LeverageCorrection.for_few_units, fit.leverage))
        return Finding(diagnostic, correct, trigger, "The interval allows for that.")


@dataclass(frozen=True)
class FewEvents(Safeguard[HasLeverage]):
    """An arm too small to have met the outcome's rare events or large values borrows everyone's variance."""

    name = "few-events"
    source = "Hanley and Lippman-Hand (1983); Smyth (2004)"

    def check(self, answer: Answer[HasLeverage]) -> Finding | None:
        leverage = answer.fit.leverage
        if leverage is None or not len(leverage.least_variances):
            return None
        correct = Correct(partial(_by_leverage, LeverageCorrection.for_few_events, leverage))
        return Finding(action=correct, trigger="an arm may have too few events or large values")


# What every bridge does to its intervals, in this order.
INTERVALS = (SmallSample(), WeakProxies(), FewUnits(), FewEvents())
