"""The few columns that stand for all the covariates: predictions of each role, and inverse propensities.

A regression that holds the inverse propensity leaves residuals whose weighted mean is zero, so its
plain average is the doubly robust estimate (Scharfstein, Rotnitzky and Robins 1999; Bang and Robins 2005).
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from ....data import Block, Derived, Folds, Layout, Rows
from ....features.covariate_terms import CovariateTerms
from ....features.curves import score_discounts
from ....features.misfit import Misfit, with_networks
from ....features.screening import (
    BRIDGE_ROLES,
    CovariateScreen,
    PooledBridge,
    effective_rows,
    residuals,
    screening_sample,
)
from ....numerics.arrays import Array, forms_beyond, row_products
from ....numerics.newton import newton
from ..sieve import MULTIPLIER
from .learners import FOLDS, Learner, Values, cross_fit, cross_fit_regressor, remembered

# With a ridge, a surface can have twice the landmarks of one that is fitted freely.
LANDMARKS = 200
# A propensity is kept above its arm's share times the first number, or the second over the root of the arm's
# rows if that is more: about 0.02 in a trial of 4,000, and 0.1 in one of 200.
LEAST_OF_SHARE, FEW_ROWS_FLOOR = 0.04, 2


@dataclass(frozen=True)
class Propensity:
    """Each arm's probability, by a logistic regression on some scores."""

    slopes: Array
    floors: Array

    @classmethod
    def fit(cls, sample: Block, scores: Array) -> "Propensity":
        x, rows = np.column_stack([np.ones(len(scores)), scores]), effective_rows(sample)
        share = sample.weight / sample.weight.sum()
        forms = np.hstack([np.eye(x.shape[1], 1), _beyond(sample, x, 1)])
        x = x @ forms
        # A standard normal prior on each slope keeps the fit finite where the arms separate.
        penalty = (np.arange(x.shape[1]) > 0) / rows

        def equations(inside: Array, slopes: Array) -> tuple[Array, Array, None]:
            p = special.expit(x @ slopes)
            information = (x.T * (share * p * (1 - p))) @ x + np.diag(penalty)
            return x.T @ (share * (p - inside)) + penalty * slopes, information, None

        arms = sample.values("treatment") == np.arange(len(sample.layout.variable("treatment").levels))[:, None]
        slopes = [newton(partial(equations, inside), np.zeros(x.shape[1])).point for inside in arms]
        shares = (arms @ share).clip(1 / rows)
        floors = shares * (FEW_ROWS_FLOOR / np.sqrt(rows * shares)).clip(LEAST_OF_SHARE, 1)
        return cls(forms @ np.column_stack(slopes), floors)

    def __call__(self, scores: Array) -> Array:
        each = special.expit(self.slopes[0] + scores @ self.slopes[1:])
        return np.maximum(each / each.sum(axis=1, keepdims=True), self.floors)


@dataclass(frozen=True)
class Stage:
    """Some scores and, for arms, the weights that turn each arm into everyone, or into the `treated`.

    Attributes:
        forms: The combinations of 1 and those columns that are new to the bridge; all of them if `None`.
        misfit: What the terms behind the scores left.
    """

    scores: Values
    propensity: Propensity | None = None
    treated: tuple[int, int] | None = None
    forms: Array | None = None
    misfit: Misfit | None = None

    def __call__(self, block: Block) -> Array:
        scores = self.scores(block)
        columns = [np.ones((len(block), 1)), scores]
        if self.propensity:
            chances = self.propensity(scores)
            columns.append(chances / chances[:, self.treated[:1]] if self.treated else 1 / chances)
        return np.hstack(columns) if self.forms is None else np.hstack(columns) @ self.forms


@dataclass(frozen=True, eq=False)
class Scorer:
    """Learns from the `stated` rows' covariates. `treated` is the main pair of arms, for the effect on the treated."""

    stated: Rows
    treated: tuple[int, int] | None

    @cached_property
    def sample(self) -> Block:
        return screening_sample(self.stated)

    @cached_property
    def folds(self) -> Folds:
        return self.stated.folds(FOLDS)

    def by_regressor(self, rows: Rows, regressor: Any) -> Rows:
        found = cross_fit_regressor(self.stated, self.folds, regressor, _targets)
        return self._adding(rows, "learner's scores", remembered(self.stated, found, self._width))

    def by_own_learner(self, rows: Rows) -> Rows:
        """Two fits: of each role; and of the products of residuals, which show how effect and confounding vary."""
        width, discounts = self._width, score_discounts(self.stated)

        def learned(learner: Learner, targets: Values, outputs: int) -> Values:
            return remembered(self.stated, cross_fit(self.stated, self.folds, [learner], targets, outputs), 2 * width)

        values, lines = _targets(self.sample), CovariateTerms.lines(self.sample, discounts)
        screen, misfit = with_networks(self.stated, CovariateScreen(self.sample, lines).fitted_to(values), _targets)
        levels = learned(Learner.of(screen, values, LANDMARKS), _targets, width)
        pilot = PooledBridge.of(self.sample, residuals(self.sample, self.sample.matrix(), _net(levels, self.sample)))
        forms = np.hstack([np.eye(width, len(pilot.errors)), pilot.instrument, pilot.residual])
        forms /= np.sqrt(self.sample.sum((_net(levels, self.sample) @ forms) ** 2) / self.sample.weight.sum())
        products = partial(_residual_products, levels, forms)
        varying = learned(Learner.screened(self.sample, products(self.sample), discounts), products, len(forms.T) - 1)
        rows = self._adding(rows, MULTIPLIER, partial(_columns, varying, slice(-1, None)), weighted=False)
        rows = self._adding(rows, "scores", partial(_plain_scores, levels, varying), misfit=misfit)
        plain, with_surface = np.hsplit(levels(self.sample), 2)
        if np.allclose(plain, with_surface):
            return rows
        return self._adding(rows, "scores of the surface", partial(_columns, levels, slice(width, None)))

    @property
    def _width(self) -> int:
        return self.stated.layout.width(*BRIDGE_ROLES)

    def _adding(
        self, rows: Rows, name: str, scores: Values, weighted: bool = True, misfit: Misfit | None = None
    ) -> Rows:
        sample, layout = self.sample, self.stated.layout
        has_arms = weighted and layout.variable("treatment").levels
        stage = Stage(scores, Propensity.fit(sample, scores(sample)) if has_arms else None, self.treated)
        given, own = sample.under(rows.layout).matrix("covariates"), stage(sample)
        forms = _beyond(sample, np.hstack([given, own[:, 1:]]), given.shape[1])
        # What the earlier covariates hold of these columns is left in them, since the span is the same.
        stage = replace(stage, misfit=misfit, forms=np.vstack([forms[:1], forms[given.shape[1] :]]))
        labels = [f"{name} {j + 1}" for j in range(forms.shape[1])]
        return rows.adding(covariates=Derived(name, labels, layout.inputs("covariates"), layout, stage))


def propensities(layout: Layout) -> Values:
    """Each arm's probability, by the last stage of the scores in a layout."""
    part = [each for each in layout.roles["covariates"] if isinstance(each, Derived)][-1]
    return partial(_propensities, part.values, part.source)


def _propensities(stage: Any, source: Layout, block: Block) -> Array:
    return stage.propensity(stage.scores(block.under(source)))


def _beyond(sample: Block, columns: Array, given: int) -> Array:
    """Orthonormal forms for what the later `columns` add to the first `given`, of which the first is 1."""
    share = sample.weight / sample.weight.sum()
    centres = np.append(0, share @ columns[:, 1:])
    spreads = np.sqrt(share @ (columns - centres) ** 2)
    # A column that varies by rounding error alone is left at that size, and so left out.
    standard = (np.eye(len(centres)) - np.eye(len(centres), 1) * centres) / np.where(spreads > 1e-8, spreads, 1)
    gram = sample.gram(columns @ standard) / sample.weight.sum()
    return standard @ forms_beyond(gram, *np.hsplit(np.eye(len(gram)), [given])[::-1])


def _targets(block: Block) -> Array:
    return block.matrix(*BRIDGE_ROLES)[:, 1:]


def _net(levels: Values, block: Block) -> Array:
    return (targets := _targets(block)) - levels(block)[:, -targets.shape[1] :]


def _residual_products(levels: Values, forms: Array, block: Block) -> Array:
    values = _net(levels, block) @ forms
    return values[:, :-1] * values[:, -1:]


def _columns(values: Values, columns: slice, block: Block) -> Array:
    return values(block)[:, columns]


def _plain_scores(levels: Values, varying: Values, block: Block) -> Array:
    """A bridge whose slope varies with a score also needs that score's product with the proxies' means."""
    layout, varies = block.layout, varying(block)
    means = levels(block)[:, : layout.width(*BRIDGE_ROLES)]
    return np.hstack([means, varies[:, :-1], row_products(varies[:, -1:], means[:, 1 + layout.width("treatment") :])])
