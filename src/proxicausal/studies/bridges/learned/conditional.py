"""Effects given some modifiers V, from each row's doubly robust score (Sverdrup and Cui 2023).

Confounding that varies with V would pass for an effect that varies, so the bridge's slope on W varies too:
on a spline of each modifier, and with the score that the learner made for it from all the covariates.
A bridge that is too stiff errs by an amount that varies with V, so it takes the ladder's terms if it misfits without.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from scipy import linalg, special

from ....data import Block, Derived, Layout, Role, Rows, without_copies
from ....equations.iv import LinearIV
from ....errors import DataError, NotIdentifiedError
from ....features.curvature import numeric_covariates
from ....features.curves import MOST_KNOTS, score_discounts
from ....features.screening import effective_rows, screening_sample
from ....features.splines import AdditiveBlock, fit_splines
from ....inference.estimates import Estimates
from ....inference.intervals import Inference, chi2_tail
from ....io.vectors import elements
from ....numerics.arrays import Array, independent_columns, row_products
from ....numerics.order_statistics import weighted_quantiles
from ....results import FittedBridge
from ....results.conditional import Conditional, Rules
from ....results.curves import LinearCurve
from ....results.populations import Population
from ....safeguards.ladder import Ladder, fittable
from ....safeguards.weak_proxies import STRONG_F
from ..factors import SIDES, features
from ..linear.averages import CURVE_POINTS
from ..linear.design import Design, Features
from ..linear.fit import LinearFit
from ..sieve import MULTIPLIER
from .learners import FOLDS, Learner, Values, cross_fit
from .scores import propensities

# The forms of W in a bridge, and those of Z that are their instruments.
Terms: TypeAlias = tuple[Array, Array]

# Each is a slope of the bridge in each arm; more would leave none of them well known.
MAX_MODIFIERS = 50
# A slope that rests on fewer rows of an arm, as a rare level's does, is left to the others.
FEWEST_SLOPE_ROWS = 20
# A product of which the ladder's terms leave less than this share repeats them.
NEW_PRODUCT = 0.02
# Needless bends cost the slopes precision, so the bridge must misfit at this level without them.
MISFIT_LEVEL = 0.01
# The effect's score is mostly noise, which a small surface already follows.
LANDMARKS = 40
# Rules are valued at this many quantiles of the predicted effect, and a little above each so that ties fall below.
THRESHOLDS, ABOVE = 100, 1e-9
# A curve is drawn without this share of the rows at each end.
CURVE_TAIL = 0.025


@dataclass(frozen=True)
class EffectScore:
    """φ = h(W, a₁, X) − h(W, a₀, X) + α (Y − h), in the outcome's standard deviations; α is the Riesz representer.

    Attributes:
        lift: Turns the form of h into that of the difference.
        offset: What the ladder's rung adds to the mean of φ.
    """

    features: Features
    model: LinearIV
    lift: Array
    representer: Values
    offset: float = 0.0

    def parts(self, block: Block) -> tuple[Array, Array, Array]:
        """φ; its gradient in the bridge's coefficients; and their influence."""
        columns, model, weight = self.features(block), self.model, self.representer(block)[:, None]
        plain, residual = columns[:, : self.features.size], columns @ model.residual[:, None]
        values = plain @ (self.lift.T @ model.fitted[:, None]) + weight * residual + self.offset
        gradient = plain @ (self.lift.T @ model.regressors) - weight * (columns @ model.regressors)
        return values, gradient, columns @ model.leverage * residual

    def __call__(self, block: Block) -> Array:
        return self.parts(block)[0]

    def projections(self, rows: Rows, columns: Values, ends: Sequence[int]) -> tuple[Estimates, Array]:
        """Two passes: least squares of φ on each run of the `columns`; and what a constant added to φ adds to it."""

        def sums(block: Block) -> tuple[Array, Array]:
            h, (values, gradient, _) = columns(block), self.parts(block)
            return block.gram(h), block.cross(np.hstack([np.ones_like(values), values, gradient]), h)

        gram, crosses = rows.reduce(sums, self.features.width)
        runs = linalg.block_diag(*(np.ones((end - start,) * 2) for start, end in pairwise([0, *ends])))
        inverse = np.linalg.pinv(gram / rows.n * runs, hermitian=True)
        (levels, slopes), gradients = np.vsplit(crosses / rows.n @ inverse, [2])

        def scores(block: Block) -> Array:
            h, (values, _, influence) = columns(block), self.parts(block)
            return h * (values - (h * slopes) @ runs) @ inverse + influence @ gradients

        found = rows.sandwich(scores, self.features.width)
        return Estimates(slopes, found.covariance, found.df), levels

    def among(self, rows: Rows, members: Values) -> tuple[Estimates, Array]:
        """Two passes: the mean of φ times each indicator of `members`, and then the indicators' own means."""

        def sums(block: Block) -> Array:
            values, gradient, _ = self.parts(block)
            return block.cross(np.hstack([values, np.ones_like(values), gradient]), members(block))

        means, gradients = np.vsplit(rows.reduce(sums, 2 * THRESHOLDS) / rows.n, [2])

        def scores(block: Block) -> Array:
            h, (values, _, influence) = members(block), self.parts(block)
            return np.hstack([h * values + influence @ gradients, h]) - means.ravel()

        found = rows.sandwich(scores, max(2 * THRESHOLDS, self.features.width))
        # A rule that treats next to nobody has few degrees of freedom, which would spread to every gain.
        return Estimates(means.ravel(), found.covariance, found.df[0]), np.append(means[1], 0 * means[1])


@dataclass(frozen=True)
class Modifiers:
    """Their own layout, in which they are the only covariates; and the splines of those that are continuous."""

    layout: Layout
    splines: AdditiveBlock

    def __call__(self, block: Block) -> Array:
        return self.splines(block.under(self.layout)["covariates"])

    def bases(self, block: Block) -> Array:
        """(1, V), and then (1, line, bends) for each continuous modifier."""
        columns, one = self(block), np.ones((len(block), 1))
        curves = (np.hstack([one, columns[:, self.splines.owners == j]]) for j in self.splines.curved)
        return np.hstack([one, columns[:, : self.splines.width], *curves])

    @property
    def ends(self) -> list[int]:
        sizes = [self.splines.width, *np.bincount(self.splines.owners)[self.splines.curved]]
        return list(np.cumsum(np.add(sizes, 1)))


def conditional_effects(stated: Rows, fit: LinearFit, main: Inference) -> Conditional:
    """`main` is the average effect as reported. Every set here is as much wider than Wald's as that one is."""
    layout, line, scale = stated.layout, fit.line or fit, stated.layout.variable("outcome").scale
    named = {each for name in fit.question.effect_modifiers for each in elements(name, layout.vectors)}
    parts = tuple(part for part in layout.roles["covariates"] if part.name in named)
    own = replace(stated, layout=replace(layout, roles={**layout.roles, "covariates": parts}, redundant=frozenset()))
    own = without_copies(own, {"covariates": Role.covariates(None)})
    if not 0 < (width := own.layout.width("covariates")) <= MAX_MODIFIERS:
        raise DataError(f"effect_modifiers make {width:,} columns that vary; give from 1 to {MAX_MODIFIERS}.")
    modifiers = Modifiers(own.layout, fit_splines(own, lambda block: block["covariates"], MOST_KNOTS))
    sample = screening_sample(own)
    rows, (lean, bent), inflation = _scores(line, modifiers, sample)
    lean, bent = (replace(each, offset=main.estimate / scale - rows.mean(each)[0]) for each in (lean, bent))

    def reported(found: Estimates, levels: Array, average: Array) -> Estimates:
        """`average` makes the average effect of the estimates; any variance that the ladder gave it is shared."""
        missing = max((main.std_error / scale) ** 2 - average @ found.covariance @ average, 0)
        reach = max(main.confidence_set.high - main.estimate, main.estimate - main.confidence_set.low)
        widening = max((reach / main.std_error / special.ndtri(1 - fit.alpha / 2)) ** 2, inflation)
        found = replace(found, covariance=found.covariance + missing * np.outer(levels, levels))
        if not fit.method.guards(fit.question.safeguards).on:
            return found.plain()
        return replace(found, inflation=widening) if math.isfinite(widening) else replace(found, informative=False)

    centres, ends = own.mean(lambda block: block.matrix("covariates")), modifiers.ends
    found = reported(*bent.projections(rows, modifiers.bases, ends), np.pad(centres, (0, ends[-1] - ends[0])))
    found = found.linear(scale * np.eye(ends[-1]))
    units = [np.broadcast_to(part.scale, len(part.labels))[i] for part, i in own.layout.encoded("covariates")]
    projection = found.take(slice(ends[0])).linear(np.vstack([centres, np.diag(1 / np.r_[1, units])[1:]]))
    curves = {}
    for j, (start, end) in zip(modifiers.splines.curved.tolist(), pairwise(ends), strict=True):
        variable = numeric_covariates(own.layout)[1 + j]
        low, high = weighted_quantiles(
            sample.column(variable.name), sample.weight, np.array([CURVE_TAIL, 1 - CURVE_TAIL])
        )
        per_unit = found.take(slice(start, end)).linear(np.diag(np.r_[1, 1 / variable.scale, [1] * (end - start - 2)]))
        bends = partial(_bends, modifiers.splines.of_columns(j, j + 1), variable.centre, variable.scale)
        curves[variable.name] = LinearCurve(per_unit, variable.centre, np.linspace(low, high, CURVE_POINTS), bends)

    # Each fold's terms are screened without it too, since a term chosen for a row's noise would flatter the rule.
    folds, discounts, score = own.folds(FOLDS), score_discounts(own), partial(_under, lean, rows.layout)
    values, others = score(sample), [np.flatnonzero(folds(sample) != fold) for fold in range(FOLDS)]
    learners = [Learner.screened(sample.take(each), values[each], discounts, LANDMARKS) for each in others]
    predicted = cross_fit(own, folds, learners, score, 1)
    cuts = weighted_quantiles(predicted(sample)[:, -1], sample.weight, np.linspace(0, 1, 1 + THRESHOLDS)[1:])
    cuts = np.unique(np.r_[-np.inf, 0, cuts + ABOVE, np.inf])
    sums = lean.among(rows, partial(_above, partial(_under, predicted, own.layout), cuts))
    valued = reported(*sums, np.eye(2 * len(cuts))[0]).linear(np.diag(np.repeat([scale, 1], len(cuts))))
    averaged = FittedBridge(own.layout, ["covariates"], partial(_mean_prediction, predicted.models, scale))
    return Conditional(
        own.layout.labels("covariates"), projection, rows.units, curves, averaged, Rules(cuts * scale, valued)
    )


def _scores(line: LinearFit, modifiers: Modifiers, sample: Block) -> tuple[Rows, list[EffectScore], float]:
    """One pass. The first score's bridge has a slope on each modifier's line; the second's, on its bends too.

    The first is the less noisy, for predictions, unless it misfits. The second keeps out of a curve whatever its
    spline could show.
    The bends, and the learner's score, enter only where their instruments are strong.
    """
    factors, source, count = line.factors, line.rows.layout, modifiers.splines.size
    w, z = factors.variates[1][:, : line.rank], factors.net(factors.forms("treatment_proxies"))
    movers = np.hstack([z, factors.net(factors.forms("treatment"))])
    z = z @ np.linalg.lstsq(movers.T @ factors.gram @ movers, movers.T @ factors.gram @ w)[0][: z.shape[1]]
    learned = np.flatnonzero([part.name == MULTIPLIER for part in source.owners("covariates")])
    multipliers = partial(_multipliers, learned, modifiers)

    def derived(name: str, width: int, values: Values) -> Derived:
        return Derived(name, [f"{name} {j + 1}" for j in range(width)], source.inputs(*source.roles), source, values)

    size = (len(learned) + count) * line.rank
    products = {
        role: derived(role, size, partial(_products, multipliers, own)) for role, own in zip(SIDES, (w, z), strict=True)
    }
    ladder = [line, *(fittable(line) if Ladder.name in line.method.guards(line.question.safeguards) else ())]
    rows = ladder[-1].rows.adding(covariates=derived("modifiers", count, modifiers), **products)
    design = replace(Design.of(rows, True, [Population()]), pooled=line.design.pooled)

    treatment, values = source.variable("treatment"), multipliers(sample.under(source))
    fewest = line.rows.effective_n * (min(treatment.counts) / sum(treatment.counts) if treatment.levels else 1)
    values = values - sample.sum(values) / sample.weight.sum()
    kurtosis = sample.sum(values**4) * sample.weight.sum() / sample.sum(values**2).clip(1 / effective_rows(sample)) ** 2
    usable = (fewest >= FEWEST_SLOPE_ROWS * kurtosis) & independent_columns(sample.gram(values), 1e-4)
    position = np.arange(len(usable)) - len(learned)
    lines = usable & (position < modifiers.splines.width)

    bridges, named = _Bridges(design, rows.effective_n, line.rank), lines & (position >= 0)
    plain = [bridges.terms(rung, named) for rung in ladder]
    reached = next((i for i, each in enumerate(plain[:-1]) if bridges.fits(each, plain[-1])), len(plain) - 1)
    # Bends in the proxies are weak themselves, so further terms must only not be much weaker.
    least = min(STRONG_F / fewest, bridges.strength(plain[reached]) / 2 if reached else math.inf)

    def if_strong(chosen: Array, otherwise: Terms) -> Terms:
        found = bridges.terms(ladder[reached], chosen)
        return found if bridges.strength(found) >= least else otherwise

    lean = if_strong(lines, plain[reached])
    bent = if_strong(usable, lean)
    models = [bridges.solve(*each) for each in (lean if bridges.fits(lean, bent) else bent, bent)]
    lift, representer = np.tensordot(line.averages.main_row(), design.features.lifts, 1), _representer(line)
    scores = [EffectScore(design.features, model, lift, representer) for model in models]
    return rows, scores, design.inflation(rows, scores[1].model.n_endogenous // design.features.copies)


@dataclass(frozen=True)
class _Bridges:
    """Those on a design whose proxies end in `rank` products for each multiplier, in `n` effective rows."""

    design: Design
    n: float
    rank: int

    def terms(self, rung: LinearFit, multipliers: Array) -> Terms:
        """The rung's own, and the products with the marked `multipliers` that it does not hold already."""
        design, chosen = self.design, np.repeat(multipliers, self.rank)
        own = [rung.design.plain(role).T @ forms for role, forms in zip(SIDES, rung.forms, strict=True)]
        w, z = (design.plain(role)[:, : len(each)] @ each for role, each in zip(SIDES, own, strict=True))
        more_w, more_z = (design.plain(role)[:, -len(chosen) :][:, chosen] for role in SIDES)
        every = design.features.lifts[0] @ np.hstack([np.eye(len(w), 1), design.plain("covariates"), w, more_w])
        new = independent_columns(every.T @ design.gram @ every, NEW_PRODUCT)[every.shape[1] - chosen.sum() :]
        return np.hstack([w, more_w[:, new]]), np.hstack([z, more_z[:, new]])

    def solve(self, w: Array, z: Array) -> LinearIV:
        return self.design.bridge(w, z, z[:, :0])

    def strength(self, terms: Terms) -> float:
        with suppress(NotIdentifiedError):
            return self.solve(*terms).weakest_correlation ** 2
        return 0.0

    def fits(self, smaller: Terms, larger: Terms) -> bool:
        """Sargan's test of one bridge with the instruments of another."""
        model, gram = self.solve(smaller[0], larger[1]), self.design.gram
        moments, variance = (
            model.spare_instruments[:, 1:].T @ gram @ model.residual,
            model.residual @ gram @ model.residual,
        )
        return not chi2_tail(self.n * moments @ moments / variance, len(moments)) < MISFIT_LEVEL


def _representer(line: LinearFit) -> Values:
    layout, factors = line.rows.layout, line.factors
    if layout.variable("treatment").levels:
        return partial(_inverse_weights, propensities(layout), line.estimand.pairs[0])
    net = factors.net(factors.forms("treatment"))
    form = net @ np.linalg.solve(net.T @ factors.gram @ net, line.averages.main_row()[1:])
    return lambda block: features(block.under(layout)) @ form


def _inverse_weights(chances: Values, pair: tuple[int, int], block: Block) -> Array:
    weights = (block.values("treatment")[:, None] == pair) / chances(block)[:, pair]
    return weights[:, 1] - weights[:, 0]


def _multipliers(learned: Array, modifiers: Modifiers, block: Block) -> Array:
    return np.hstack([block["covariates"][:, learned], modifiers(block)])


def _products(multipliers: Values, forms: Array, block: Block) -> Array:
    return row_products(multipliers(block), features(block) @ forms)


def _under(values: Values, layout: Layout, block: Block) -> Array:
    return values(block.under(layout))


def _above(predicted: Values, cuts: Array, block: Block) -> Array:
    return (predicted(block)[:, -1:] > cuts).astype(float)


def _bends(splines: AdditiveBlock, centre: float, scale: float, values: Array) -> Array:
    return splines.bends((values[:, None] - centre) / scale)


def _mean_prediction(models: Sequence[Values], scale: float, block: Block) -> Array:
    """NaN where a modifier is missing."""
    found = scale * np.mean([model(block)[:, -1] for model in models], axis=0)
    return np.where(np.isnan(block["covariates"]).any(axis=1), np.nan, found)
