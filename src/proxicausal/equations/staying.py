"""The rows that stayed in a study, standing for everyone who began it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ..data import Block, Layout, Rows, Sandwich
from ..data.cohort import Cohort, Remaining
from ..data.reweighting import FACTOR, fields_of, reweighted
from ..errors import NotIdentifiedError
from ..numerics.arrays import Array, weighted_gram
from ..numerics.newton import newton
from .leaving import RIDGE, Step, with_further_terms

# A strong curve can hide a fainter one, so the search is repeated, this many times at most.
SEARCHES = 3
# Nobody stands for the leavers once a sum is off by both this many rows and this share of its standard error.
UNMATCHED_ROWS, UNMATCHED_ERRORS = 10, 0.25


@dataclass(frozen=True)
class StayingWeights:
    """ω = Πₜ stayedₜ / pₜ. Each logistic pₜ is fitted by calibration (Tan 2020): Eₙ ωₜ₋₁ (stayedₜ / pₜ − 1) V = 0.

    So those who stayed have exactly the mean history of those who could have, and no weight is needlessly large.
    """

    layout: Layout
    steps: Sequence[Step] = ()

    @classmethod
    def fit(cls, cohort: Cohort) -> "StayingWeights":
        """Each period's model takes the curves and products that its leavers show."""
        model = cls(cohort.layout)
        for t in np.flatnonzero(cohort.fates.left).tolist():
            treatment = next(role for role in cohort.visits[t] if role.endswith("treatment"))
            history = [role for visit in cohort.visits[: t + 1] for role in visit if role != treatment]
            roles = (*history, *["outcome"] * cohort.fates.traced)
            step = model._solved(cohort, Step(t, roles, treatment))
            for _ in range(SEARCHES):
                if (larger := with_further_terms(cohort, step)) is step:
                    break
                step = model._solved(cohort, larger)
            model = replace(model, steps=[*model.steps, step])
        return model

    @property
    def curves(self) -> list[str]:
        return list(dict.fromkeys(name for step in self.steps if step.curves for name in step.curves.names))

    def _solved(self, cohort: Cohort, step: Step) -> Step:
        fates, labels = cohort.fates, [*self.layout.labels(*step.roles), *(step.curves.labels if step.curves else ())]
        size = 1 + (1 + len(labels)) * (1 + self.layout.width(step.treatment))
        ridge, left = _ridge(size), fates.left[step.period]

        def evaluate(point: Array) -> tuple[Array, Array, None]:
            sums = cohort.reduce(partial(_balance, self, replace(step, coefficients=point)), size)
            return (sums[0] + ridge * point) / cohort.n, (sums[1] + np.diag(ridge)) / cohort.n, None

        root = newton(evaluate, math.log(left / fates.stayed[step.period]) * np.eye(1, size)[0])
        unmatched = np.abs(ridge * root.point)
        if not root.converged or unmatched.max() > max(UNMATCHED_ROWS, UNMATCHED_ERRORS * math.sqrt(cohort.n)):
            worst = unmatched[1:].reshape(-1, 1 + len(labels))[:, 1:].max(axis=0).argmax()
            raise NotIdentifiedError(
                f"Among those who left, some have nobody like them among those who stayed, above all in "
                f"{labels[worst]!r}. Keep the people who could have stayed, or give dropout='drop' for the effect "
                "among those who did."
            )
        return replace(step, coefficients=root.point)

    def __call__(self, block: Block) -> Array:
        weight = np.ones(len(block))
        for _, odds, left in (step.parts(block.under(self.layout)) for step in self.steps):
            weight *= 1 + odds - left
        return weight

    def scores(self, block: Block) -> tuple[Array, Array]:
        """Every step's equations g, and the derivative of log ω in every coefficient."""
        weight, equations, slopes = np.ones(len(block)), [], []
        for features, odds, left in (step.parts(block.under(self.layout)) for step in self.steps):
            equations.append(features.T * (weight * (odds - left)))
            slopes.append(features.T * (odds / (1 + odds)))
            weight = weight * (1 + odds - left)
        return np.vstack(equations).T, np.vstack(slopes).T

    def jacobian(self, cohort: Cohort) -> Array:
        """Of Σ g. An earlier step acts through ω, and a step's own coefficients through its odds."""
        sizes = [len(step.coefficients) for step in self.steps]
        owner = np.repeat(np.arange(len(sizes)), sizes)
        found = cohort.reduce(lambda block: block.cross(*self.scores(block)), 2 * len(owner)) * (owner[:, None] > owner)
        for i, step in enumerate(self.steps):
            own = cohort.reduce(partial(_balance, replace(self, steps=self.steps[:i]), step), sizes[i])[1]
            found[np.ix_(owner == i, owner == i)] = own + np.diag(_ridge(sizes[i]))
        return np.asarray(found)


def _ridge(size: int) -> Array:
    return RIDGE * (np.arange(size) > 0)


def _balance(earlier: StayingWeights, step: Step, block: Block) -> tuple[Array, Array]:
    with np.errstate(over="ignore", invalid="ignore"):
        (features, odds, left), weight = step.parts(block), block.weight * earlier(block)
        return (weight * (odds - left)) @ features, weighted_gram(features, weight * odds)


@dataclass(frozen=True, kw_only=True)
class Stayers(Rows):
    """Those who were followed to the end or to death. Their sandwich is over the whole `cohort`.

    Attributes:
        model: Their weights, whose equations enter every variance: the influence of an estimate is ω φ − g'J⁻ᵀ
            Eₙ (∂ω/∂γ) φ. Without weights they only serve to fit a bridge, which is averaged over `everyone`.
        averaged: The leading scores' share that comes from such an average.
    """

    cohort: Cohort
    model: StayingWeights | None = None
    jacobian: Array | None = None
    averaged: Callable[[Block], Array] | None = None

    @classmethod
    def of(cls, cohort: Cohort, model: StayingWeights | None = None) -> "Stayers":
        rows = reweighted(cohort, model or Remaining())
        rows = rows.with_arm_clusters() if "treatment" in rows.layout.roles else rows
        return cls(**fields_of(rows), cohort=cohort, model=model, jacobian=model.jacobian(cohort) if model else None)

    @cached_property
    def _whole(self) -> Cohort:
        """The cohort, with whatever has been added to these rows."""
        own = self.cohort.layout
        layout = replace(self.layout, sampling=own.sampling, mean_weight=own.mean_weight)
        shared = {
            name: getattr(self, name) for name in ("source", "summary", "ways", "cells", "arm_clusters", "split_by")
        }
        return replace(self.cohort, layout=layout, **shared)

    def everyone(self) -> Rows:
        return self if self.model else self._whole

    def averaging(self, scores: Callable[[Block], Array]) -> Rows:
        return self if self.model else replace(self, averaged=scores)

    def unweighted(self) -> Rows:
        return self

    def sandwich(self, scores: Callable[[Block], Array], width: int | None = None) -> Sandwich:
        layout, model, averaged = self.layout, self.model, self.averaged
        scale = self.cohort.n / (self.n * layout.mean_weight)

        def weighted(block: Block) -> Array:
            share = block.column(FACTOR)[:, None] * scale
            with np.errstate(over="ignore", invalid="ignore"):  # the leavers' scores rest on placeholders
                found = np.where(share > 0, scores(block.under(layout)) * share, 0)
            if averaged:
                own = averaged(block)
                found[:, : own.shape[1]] += own * (1 - share)
            return found

        if model is None or self.jacobian is None:
            return self._whole.sandwich(weighted, width)
        width = max(width or 0, 2 * len(self.jacobian))
        slopes = self._whole.reduce(lambda block: block.cross(model.scores(block)[1], weighted(block)), width)
        correction = np.linalg.solve(self.jacobian.T, slopes)
        found = self._whole.sandwich(lambda block: weighted(block) - model.scores(block)[0] @ correction, width)
        # The ridge leaves the equations' sum a little off zero.
        ridged = np.concatenate([_ridge(len(each.coefficients)) * each.coefficients for each in model.steps])
        return replace(found, mean=found.mean - ridged @ correction / self.cohort.n)
