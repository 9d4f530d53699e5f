"""Lin and Ying's additive hazards, λ(t | f) = λ₀(t) + f'c, as a step of a stack of equations.

With f̄(t) the mean of the features among the rows at risk, the moments are Eₙ ∫ (f − f̄)(f'c Y dt − dN).
Once the rows are sorted by time every integral is a cumulative sum, so a fit takes O(n log n).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from ....data import Block, Rows
from ....data.held import POSITION, HeldRows, positions
from ....equations.m_estimation import Features, Predictor, Quantities, RowValues, Solution, chained, summed
from ....errors import NotIdentifiedError
from ....numerics.arrays import Array, independent_columns, weighted_gram

# About a hundred scores are formed for each row, and this many rows of them stay in cache.
SPAN_ROWS = 2048
# The mean predictor among survivors is close to linear in time, so it is found at every fourth node only.
SMOOTH_STRIDE = 4


def by_time(rows: Rows) -> HeldRows:
    held = rows.collect(list(rows.layout.roles))
    spans = [slice(start, min(start + SPAN_ROWS, len(held))) for start in range(0, len(held), SPAN_ROWS)]
    return HeldRows.of(rows, held.take(np.argsort(held.values("outcome"))), spans, whole_runs=True)


@dataclass(frozen=True)
class RiskSets:
    """Who is at risk at each row's time. Whatever belongs to a time is put on the first row that has it.

    Attributes:
        first: For each row, the first row with the same time.
        gaps: The time since the row before.
        at_risk, means: The weight of this and all later rows, and their mean features (one column a row).
        exposure: Eₙ ∫ (f − f̄)(f − f̄)' Y dt.
    """

    rows: HeldRows
    features: Features
    time: Array
    first: Array
    gaps: Array
    at_risk: Array
    means: Array
    exposure: Array

    @classmethod
    def of(cls, rows: HeldRows, features: Features, time: Array) -> "RiskSets":
        gaps, at_risk = np.diff(time, prepend=0.0), np.cumsum(rows.held.weight[::-1])[::-1]
        first = np.maximum.accumulate(np.arange(len(time)) * (gaps > 0))
        width = features(rows.held.take(slice(1))).shape[1]
        means, exposure, later = np.empty((width, len(time))), np.zeros((width, width)), np.zeros((width, 1))
        for span in reversed(rows.runs):
            block = rows.held.take(span)
            matrix = features(block)
            totals = later + np.cumsum((matrix.T * block.weight)[:, ::-1], axis=1)[:, ::-1]
            means[:, span], later = totals / at_risk[span], totals[:, :1]
            exposure += _exposure(matrix, block.weight * time[span], means[:, span], at_risk[span] * gaps[span])
        return cls(rows, features, time, first, gaps, at_risk, means, exposure / rows.n)

    def until(self, end: float) -> "RiskSets":
        """As if follow-up stopped at `end`. Its events must stop there too."""
        time = np.minimum(self.time, end)
        gaps = np.diff(time, prepend=0.0)

        def products(block: Block) -> Array:
            span = positions(block)
            return _exposure(
                self.features(block), block.weight * time[span], self.means[:, span], self.at_risk[span] * gaps[span]
            )

        return replace(self, time=time, gaps=gaps, exposure=self.rows.reduce(products) / self.rows.n)

    def jumps(self, event: Array) -> Array:
        """The Nelson–Aalen increments of some events."""
        return np.bincount(self.first, self.rows.held.weight * event, len(self.time)) / self.at_risk

    def integrals(self, increments: Array, ends: Sequence[int]) -> Array:
        """∫ f̄ against the increments, over the rows before each of the rising `ends` (one row an end)."""
        return np.cumsum([self.means[:, a:b] @ increments[a:b] for a, b in pairwise([0, *ends])], axis=0)


def _exposure(features: Array, own_time: Array, means: Array, shared_time: Array) -> Array:
    return weighted_gram(features, own_time) - weighted_gram(means.T, shared_time)


@dataclass(frozen=True)
class Cause:
    """One kind of event. `contrast` is Eₙ ∫ (f − f̄) dN."""

    risk: RiskSets
    event: Array
    jumps: Array
    contrast: Array

    @classmethod
    def of(cls, risk: RiskSets, event: Array) -> "Cause":
        rows, jumps = risk.rows, risk.jumps(event)
        total = rows.reduce(lambda block: block.cross(risk.features(block), event[positions(block)]))
        return cls(risk, event, jumps, (total - risk.means @ (jumps * risk.at_risk)) / rows.n)

    def baseline(self, form: Array) -> Array:
        """The increments of Λ₀ that go with a predictor."""
        return self.jumps - (form @ self.risk.means) * self.risk.gaps

    def martingale(self, form: Array) -> RowValues:
        """Each row's event less its cumulative hazard under a predictor."""
        risk, event, cumulative = self.risk, self.event, np.cumsum(self.baseline(form))

        def residuals(block: Block, features: Array) -> Array:
            span = positions(block)
            return np.asarray(event[span] - cumulative[span] - (features @ form) * risk.time[span])

        return residuals

    def solve(self, regressors: Array, tests: Array) -> Solution:
        """With `tests` other than the regressors, these are instrumented."""
        risk = self.risk
        if not independent_columns(tests.T @ risk.exposure @ tests).all():
            raise NotIdentifiedError(
                "The hazard model is singular: among the rows with some follow-up time, a column is constant or "
                "copies others. Look for rows whose time is 0, and merge rare levels."
            )
        coefficients = np.linalg.solve(tests.T @ risk.exposure @ regressors, tests.T @ self.contrast)
        form = regressors @ coefficients
        baseline, starts = self.baseline(form), [span.start for span in risk.rows.runs]
        before = risk.integrals(baseline, starts), risk.integrals(risk.gaps, starts)
        scores = partial(self._scores, form, baseline, np.cumsum(baseline), before)
        moments = risk.exposure @ form - self.contrast
        return Solution(coefficients, regressors, tests, moments, risk.exposure, scores)

    def _scores(
        self,
        form: Array,
        baseline: Array,
        cumulative: Array,
        before: tuple[Array, Array],
        block: Block,
        features: Array,
        forms: Array,
    ) -> Array:
        """−∫ (c − c̄) dM for each form c, where M is a row's martingale residual."""
        if forms.shape[1] > len(forms):  # it is then cheaper to integrate the features themselves
            return forms.T @ self._scores(form, baseline, cumulative, before, block, features, np.eye(len(forms)))
        risk = self.risk
        span, position, predictor = positions(block), block.column(POSITION)[0] // SPAN_ROWS, features @ form
        means = forms.T @ risk.means[:, risk.first[span]]
        over_baseline, over_time = (
            np.cumsum(means * increments[span], axis=1) + (start[position] @ forms)[:, None]
            for increments, start in zip((baseline, risk.gaps), before, strict=True)
        )
        residual = cumulative[span] + predictor * risk.time[span] - self.event[span]
        return (forms.T @ features.T) * residual + means * self.event[span] - over_baseline - over_time * predictor


@dataclass(frozen=True)
class Standardisation:
    """Each cause's cumulative hazard, at some times, in a population whose predictors are `wanted`.

    That hazard is λ₀(t) + η̄(t), where η̄ is the mean of the cause's predictor η among those who would still
    be alive: Eₙ η e^(−t Ση) / Eₙ e^(−t Ση), with the sum over causes.

    Attributes:
        nodes: The rows whose times are used; each is the first with its time.
    """

    risk: RiskSets
    nodes: Array
    wanted: Sequence[Predictor]

    @cached_property
    def _smooth_times(self) -> Array:
        return np.unique(np.append(0.0, self.risk.time[self.nodes[::-SMOOTH_STRIDE]]))

    @cached_property
    def _integrator(self) -> Array:
        """From a function at the smooth times, its integral up to each node, by trapezoids."""
        times = np.append(0.0, self.risk.time[self.nodes])
        heights = np.array([np.interp(times, self._smooth_times, unit) for unit in np.eye(len(self._smooth_times))])
        return np.cumsum((heights[:, 1:] + heights[:, :-1]) / 2 * np.diff(times), axis=1).T

    @cached_property
    def _total(self) -> Predictor:
        return Predictor.combination(self.wanted, np.ones(len(self.wanted)))

    @cached_property
    def _lowest(self) -> float:
        return float(min(self.risk.rows.reduce(lambda block: [(self.risk.features(block) @ self._total.form).min()])))

    def _alive(self, features: Array) -> Array:
        """e^(−t Ση) at each smooth time, scaled so that it cannot overflow."""
        return np.exp(np.outer(self._smooth_times, self._lowest - features @ self._total.form))

    @cached_property
    def _survivor_sums(self) -> Array:
        """Eₙ f e^(−t Ση), and then the same times each cause's η: indexed by those, the time and the feature."""

        def sums(block: Block) -> Array:
            features = self.risk.features(block)
            factors = np.array([np.ones(len(block)), *(features @ each.form for each in self.wanted)]) * block.weight
            return (factors[:, None] * self._alive(features)) @ features

        return self.risk.rows.reduce(sums) / self.risk.rows.n

    def cumulative_hazard(self, index: int, cause: Cause, fitted: Predictor) -> Quantities:
        """For the cause at `index` among the wanted predictors, whose predictor in the data is `fitted`."""
        risk, nodes, wanted, integrator = self.risk, self.nodes, self.wanted[index], self._integrator
        alive = self._survivor_sums[0, :, :1]  # the first feature is the constant
        survivors, products = self._survivor_sums[0] / alive, self._survivor_sums[1 + index] / alive
        mean = survivors @ wanted.form
        tilt = -self._smooth_times[:, None] * (products - mean[:, None] * survivors)
        gradients = [
            chained(-risk.integrals(risk.gaps, (nodes + 1).tolist()), fitted.gradient),
            chained(integrator @ survivors, wanted.gradient),
            chained(integrator @ tilt, self._total.gradient),
        ]
        baseline, inverse_share = cause.baseline(fitted.form), risk.rows.n / risk.at_risk
        over_baseline, over_time = np.cumsum(baseline * inverse_share), np.cumsum(risk.gaps * inverse_share)

        def own(block: Block, features: Array) -> Array:
            span, predictor = positions(block), features @ fitted.form
            jump = cause.event[span] * inverse_share[risk.first[span]]
            ended = jump - over_baseline[span] - predictor * over_time[span]
            going = -over_baseline[nodes, None] - np.outer(over_time[nodes], predictor)
            averaging = (features @ wanted.form - mean[:, None]) * self._alive(features) / alive
            return np.where(risk.first[span] <= nodes[:, None], ended, going) + integrator @ averaging

        return Quantities(np.cumsum(baseline)[nodes] + integrator @ mean, summed(gradients), own)
