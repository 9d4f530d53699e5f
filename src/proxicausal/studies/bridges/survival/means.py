"""One linear bridge, applied to the outcomes of every time and cause.

A mean under a treatment is Eₙ ℓ m Y, with the bridge's leverage ℓ and the mass m of `product_limit`. Its
influence is ℓ (m Y − h) + (h − ψ) for that outcome's own bridge h, plus what each row does to the others'
masses. Fitting the censoring model takes from it its projection on that model's scores (Robins, Rotnitzky
and Zhao 1994); the model of entry acts through its weights' slopes. With delayed entry, m
weights the whole row in place of Y.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ....data import Block, Sandwich
from ....data.held import positions
from ....data.rows import CACHED_CELLS, REVISITED, block_rows
from ....equations.iv import LinearIV
from ....inference.estimates import Estimates, FirstStage
from ....numerics.arrays import Array, row_products
from ....numerics.tables import reciprocal
from ....results.estimand import Estimand
from ....results.populations import Population
from ....safeguards.small_samples import LeverageCorrection
from ..linear.averages import Averages
from ..linear.design import ROLES
from .cohort import Weighted
from .spells import Some

# The projection's slopes come from about this many rows of an arm; their noise adds under 0.1% to a variance.
PROJECTED_ROWS = 30_000

# From some positions in the cohort, those rows' outcomes: one column a row.
Outcomes: TypeAlias = Callable[[Some], Array]
# An arm, some means, some of its steps, and the sums for those: one row a mean.
StepSums: TypeAlias = tuple[int, Array, Array, Array]


def targets_of(estimand: Estimand) -> list[tuple[int, int]]:
    """The population and the treatment value of each mean."""
    return [(i, value) for i, each in enumerate(estimand.populations) for value in estimand.arms_in(each)]


@dataclass(frozen=True)
class OutcomeMeans:
    """Each outcome's mean for each target.

    Attributes:
        estimates: Those of the first outcome, then those of the second, and so on.
        leverage: That of each target, with the variance of `FEWEST_EVENTS` events as its least.
    """

    estimates: Estimates
    leverage: LeverageCorrection

    def carried(self, estimates: Estimates, targets: Sequence[int]) -> Estimates:
        """Estimates of some targets, as if each had a few more events: Wald's limits suit no small count."""
        own = self.leverage
        least = own.least_variances[targets] + estimates.std_errors**2
        zeros = np.zeros(len(targets))
        each = LeverageCorrection(own.units[targets], own.allowed, own.to_means, least, zeros, zeros)
        return each.carried_by(estimates, range(len(targets)))


@dataclass(frozen=True, eq=False)
class Bridge:
    """A solved model, whose coefficients for any outcome cost one pass. `line` gives the first stage, if any."""

    weighted: Weighted
    averages: Averages
    model: LinearIV
    line: LinearIV | None = None

    @cached_property
    def _targets(self) -> tuple[Array, Array, Array]:
        """For each target: its population, the map from a form to its slopes in (1, X, W), and the form of ℓ."""
        design = self.averages.design
        populations, values = np.array(targets_of(self.averages.estimand)).T
        lifts = np.tensordot(self.averages.basis[values], design.features.lifts, 1)
        means = np.einsum("kfm,km->fk", lifts, design.means[populations])
        return populations, lifts, self.model.leverage @ (self.model.regressors.T @ means)

    @cached_property
    def _columns(self) -> Array | None:
        """The bridge's, one row each. Splines cost more than the rest of a pass, so they are kept if there is room."""
        layout, rows, size = self.averages.design.layout, self.weighted.sampled, self.averages.design.features.size
        if len(rows.held) * size > CACHED_CELLS * REVISITED:
            return None
        found = np.empty((size, len(rows.held)))
        for start in range(0, len(rows.held), block_rows(size)):
            span = slice(start, start + block_rows(size))
            found[:, span] = rows.held.take(span).under(layout).matrix(*ROLES).T
        return found

    def _evaluate(self, forms: Array, block: Block) -> tuple[Array, Array]:
        """(1, X, W, …) and the forms' values, each with one column a row."""
        design, known = self.averages.design, None if self._columns is None else self._columns[:, positions(block)].T
        plain, values = design.features.evaluate(forms.T, block.encoded(design.layout, ROLES, known))
        return plain.T[: design.features.size], values

    def _place(self, block: Block) -> tuple[int, Some]:
        """A block's arm, and its rows' positions within the arm."""
        arm = self.weighted.cohort.arm_of(block)
        return arm, positions(block, self.weighted.sampled.runs[arm].start)

    def leverages(self) -> Array:
        """ℓ m for each target and row."""
        found = self.weighted.sampled.reduce(lambda block: [self._evaluate(self._targets[2], block)[1]])
        return np.hstack(found) * self.weighted.mass

    def means(self, outcomes: Outcomes, count: int, inflation: float) -> OutcomeMeans:
        """For `count` outcomes, from two passes; three with delayed entry."""
        rows, arms, mass, model = self.weighted.sampled, self.weighted.arms, self.weighted.mass, self.model
        size, forms = len(self._targets[0]), np.hstack([self._targets[2], model.leverage])
        width = size * count

        def sums(block: Block) -> tuple[Array, list[StepSums]]:
            at, leverages = positions(block), self._evaluate(forms, block)[1]
            weighted = outcomes(at) * (block.weight * mass[at])
            used = np.flatnonzero(leverages[:size].any(axis=1))  # most means owe nothing to another arm
            terms, means = row_products(weighted.T, leverages[used].T).T, size * np.arange(count)[:, None] + used
            return leverages[size:] @ weighted.T, self._by_step(block, terms, means.ravel())

        crosses, by_step = rows.reduce(sums, width + len(forms))
        direct, values = self._direct(outcomes, model.regressors @ crosses / rows.n)
        if self.weighted.cohort.delayed:
            by_step = rows.reduce(
                lambda block: self._by_step(block, direct(block)[:width] * block.weight, np.arange(width)), width
            )
        moved = [np.unique(np.concatenate([each[1] for each in by_step if each[0] == arm])) for arm in range(len(arms))]
        totals = [np.zeros((len(own), len(arm.spells.times))) for arm, own in zip(arms, moved, strict=True)]
        for arm, used, steps, each in by_step:
            totals[arm][np.searchsorted(moved[arm], used)[:, None], steps] += each
        through_masses = [arm.influence(own) for arm, own in zip(arms, totals, strict=True)]

        def given_censoring(block: Block) -> Array:
            (arm, at), found = self._place(block), direct(block)
            found[moved[arm]] += through_masses[arm](at)
            return found

        slopes = [self._projection(arm, given_censoring, width) for arm in range(len(arms))]

        def scores(block: Block) -> Array:
            (arm, at), found = self._place(block), given_censoring(block)
            found[: width + 1] -= slopes[arm] @ arms[arm].scores(at, fitted=True)
            return found.T

        sandwich = rows.sandwich(scores, 2 * width + len(forms))
        covariance, own, last = sandwich.covariance, slice(width), slice(width + 1, None)
        first_stage = FirstStage(float(covariance[width, width]), covariance[width, own]) if self.line else None
        squares = Sandwich(sandwich.mean[last], covariance[last, last], sandwich.df[last])
        estimates = Estimates(
            values, covariance[own, own] + self._doubt(values), sandwich.df[own], first_stage, inflation
        )
        return OutcomeMeans(estimates, LeverageCorrection.of_means(rows, squares, 1.0))

    def _direct(self, outcomes: Outcomes, fitted: Array) -> tuple[Callable[[Block], Array], Array]:
        """From each outcome's bridge, the scores with the masses held fixed; and the means.

        The scores are the means' influence, that of the log first stage, and what `LeverageCorrection` needs.
        """
        delayed, mass, design = self.weighted.cohort.delayed, self.weighted.mass, self.averages.design
        (populations, lifts, leverages), line = self._targets, self.line or self.model
        slopes = np.einsum("kfm,fc->ckm", lifts, fitted)
        values = np.vecdot(slopes, design.means[populations])
        slopes[..., 0] -= values
        groups, shares, m = self.averages.estimand.populations, reciprocal(design.shares)[:, None], line.n_endogenous
        first_stage = line.leverage[:, line.leverage.shape[1] - m :], line.first_stage_residuals
        forms, cuts = np.hstack([leverages, fitted, *first_stage]), np.cumsum([*values.shape[::-1], m])

        def direct(block: Block) -> Array:
            at, (plain, found) = positions(block), self._evaluate(forms, block)
            leverage, bridge, own, unexplained = np.split(found, cuts)
            scores, residuals = np.ones((values.size + len(leverage) + 2, len(block))), outcomes(at)
            influence = np.matmul(slopes.reshape(values.size, -1), plain, out=scores[: values.size])
            influence = influence.reshape(*values.shape, -1)
            if list(groups) != [Population()]:
                influence *= (np.array([each.members(block) for each in groups]) * shares)[populations]
            residuals = (residuals if delayed else residuals * mass[at]) - bridge
            for k in np.flatnonzero(leverage.any(axis=1)):
                influence[:, k] += residuals * leverage[k]
            scores[values.size] = np.einsum("ij,ij->j", own, unexplained)
            if delayed:
                scores[: values.size + 1] *= mass[at]
            scores[values.size + 1 : -1] = np.square(leverage * mass[at])
            scores[values.size + 1 :] *= block.weight / block.count
            return scores

        return direct, values.ravel()

    def _doubt(self, values: Array) -> Array:
        """A covariance whose two standard deviations let the rows that no weight reaches have no risk, or double."""
        arms, treatments = self.weighted.arms, np.array(targets_of(self.averages.estimand))[:, 1]
        own = np.resize(treatments if len(arms) > 1 else 0, len(values))
        spreads = np.array([each.lost + (each.entry.lost if each.entry else 0) for each in arms])[own] * values / 2
        return np.outer(spreads, spreads) * (own == own[:, None])

    def _by_step(self, block: Block, terms: Array, means: Array) -> list[StepSums]:
        arm, at = self._place(block)
        steps = self.weighted.arms[arm].spells.last[at]
        starts = np.flatnonzero(np.diff(steps, prepend=-1))
        return [
            (arm, means, steps[starts], terms if len(starts) == len(steps) else np.add.reduceat(terms, starts, axis=1))
        ]

    def _projection(self, arm: int, influence: Callable[[Block], Array], width: int) -> Array:
        """Σ w φ s' over an arm, for the scores s of its models."""
        rows, model = self.weighted.sampled, self.weighted.arms[arm]
        size, slopes = len(model.mass), len(model.scores(slice(1), fitted=False))
        stride, total = -(-size // PROJECTED_ROWS), np.zeros((width + 1, slopes))
        chosen = np.arange(0, size, stride)
        for at in np.array_split(chosen, 1 + len(chosen) // block_rows(width)) if slopes else ():
            block = rows.held.take(at + rows.runs[arm].start)
            total += block.cross(influence(block)[: width + 1].T, model.scores(at, fitted=False).T)
        return stride * total
