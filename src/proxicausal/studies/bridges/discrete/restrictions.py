"""What a confounder with k levels implies for the table, as χ² tests summed over the strata."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ....data import Rows, listing
from ....data.sampling import POPULATION_ROWS
from ....inference.table_rank import (
    NO_VARIANCE,
    CovarianceOf,
    GroupedChiSquare,
    combined,
    moment_test,
    table_rank_test,
    with_full_power,
)
from ....numerics.arrays import Array
from ....numerics.tables import Correspondence, levels_seen, reciprocal
from ....results.wording import p_equals
from ....safeguards import Answer, Finding, Refuse, Unbounded
from ....safeguards.hidden_factors import HiddenLevels
from ....safeguards.overidentification import MISFIT_LEVEL
from .strata import PROXY_ROLES, Strata

# A cell with no events may well have had this many to expect: it is the 95% limit for a count of zero.
UNSEEN_EVENTS = 3
# The search for the best bridge settles within a few steps unless the proxies are very weak.
BRIDGE_STEPS, STEP_TOLERANCE = 25, 1e-9


@dataclass(frozen=True, eq=False)
class LevelTests:
    """The evidence on how many levels the confounder has."""

    strata: Strata
    _tests: dict[int, GroupedChiSquare | None] = field(default_factory=dict, init=False)

    @cached_property
    def ranks(self) -> range:
        """The numbers of levels that the proxies could tell apart in each arm."""
        seen = levels_seen(self.strata.table.counts.sum(axis=(0, 1)))
        return range(2, 1 + max(2, int(seen.min())))

    def beyond(self, levels: int) -> GroupedChiSquare | None:
        """The two tests that there are no more, as one; `None` if neither can tell."""
        if levels not in self._tests:
            rows, test_on = self.strata.table.rows, partial(self._test_on, levels)
            self._tests[levels] = test_on(rows) if self.strata.is_population else with_full_power(test_on, rows)
        return self._tests[levels]

    def _test_on(self, levels: int, rows: Rows) -> GroupedChiSquare | None:
        strata = self.strata if rows is self.strata.table.rows else Strata.of(rows)
        return combined([proxy_rank_test(strata, levels), bridge_test(strata, levels, shared=False)])

    def refutation(self, levels: int) -> str | None:
        """Why the proxies cannot serve, if `levels` is all that they can tell apart and the data show more."""
        test, strata = self.beyond(levels), self.strata
        if test is None or test.p_value >= MISFIT_LEVEL:
            return None
        return (
            f"The data show more than {levels} levels of the hidden confounder ({p_equals(test.p_value)}), "
            f"most clearly in {strata.name(test.worst)}, and the proxies "
            f"({listing(strata.layout.names(*PROXY_ROLES))}) have too few levels to tell more apart. Add a "
            "proxy, or use finer levels. An invalid proxy would look the same."
            + (" If the weights are numbers of people, give them as counts." if strata.is_population else "")
        )


@dataclass(frozen=True)
class TableLevels(HiddenLevels):
    """The shared policy, but a number that the data clearly refute bounds nothing if it was given, and else refuses."""

    def check(self, answer: Answer[Any]) -> Finding:
        fit, finding = answer.fit, super().check(answer)
        reason, found = fit.tests.refutation(fit.rank), finding.diagnostic
        if reason and found and fit.rank_is_given:
            trigger = f"another {self.noun} has {p_equals(found.p_value)}"
            return Finding(replace(found, concern=True), Unbounded(), trigger, "The data refute that number.")
        return replace(finding, action=Refuse(reason)) if reason and fit.rank == fit.ranks[-1] else finding


def proxy_rank_test(strata: Strata, levels: int) -> GroupedChiSquare | None:
    """The null is that, in each stratum, the table of (A, Z) by W has rank at most `levels`."""
    table, shape = strata.table, (strata.shape[0], -1, strata.shape[3])
    variances = _noise(strata) * table.products[..., 0, 0].reshape(shape)
    covariance_of = _clustered(strata, centred=True)
    return table_rank_test(table.shares.reshape(shape), variances, levels, covariance_of)


def bridge_test(strata: Strata, levels: int, shared: bool) -> GroupedChiSquare | None:
    """The null is E[Y − h(W) | A, Z] = 0 in each stratum, for an h of each arm or one `shared` by all.

    The statistic is min over h of Σ (mean residual of a cell)² / (its variance at that h), with h
    in the leading `levels` directions of W. As the variance moves with h, it allows for the noise
    in P(W | A, Z), and weak proxies can only make the test conservative.
    """
    size, arms, _, w = strata.shape
    groups = size if shared else size * arms
    moments, products = strata.table.moments, _with_unseen_events(strata).reshape(groups, -1, w, 2, 2)
    if products.shape[1] <= levels or w < levels:
        return None
    # (1, y) @ features = (y, the scores of w), scaled to a mean square near 1.
    stacked = strata.table.shares.reshape(size, -1, w)
    features = np.zeros((size, w, 2, levels + 1))
    features[:, :, 1, 0] = 1
    scores = Correspondence.of(stacked / stacked.sum(axis=(1, 2), keepdims=True)).right
    features[:, :, 0, 1:] = scores[..., :levels]
    if not shared:
        # Y is taken net of W's further scores, so that this test is independent of the rank test.
        further = scores[..., levels:]
        features[:, :, 0, 0] = -(further @ further.mT @ _outcome_by_proxy(strata)[..., None])[..., 0]
    features = features.repeat(groups // size, axis=0)[:, None]
    means = (moments.reshape(groups, -1, w, 1, 2) @ features).sum(axis=(2, 3))
    squares = (features.mT @ products @ features).sum(axis=2)
    # A residual that is zero throughout a cell must not be divided by its own rounding error.
    squares += NO_VARIANCE * products[..., 0, 0].sum(axis=2)[..., None, None] * np.eye(levels + 1)
    bridge = _best_bridge(means, squares)

    shifts = np.einsum("gcij,gj->gci", squares, bridge)
    precision = reciprocal(np.einsum("gci,gi->gc", shifts, bridge))
    gradient = means - shifts * (np.einsum("gci,gi->gc", means, bridge) * precision)[..., None]
    scale = np.sqrt(precision)[..., None]
    instruments = scale * np.linalg.svd(scale * gradient)[0][..., levels:]
    residual = features @ bridge[:, None, None, :, None]
    return cell_test(strata, residual * instruments[:, :, None, None, :], centred=not shared)


def _outcome_by_proxy(strata: Strata) -> Array:
    """E[Y 1{w} | stratum]."""
    return np.asarray(strata.table.sums[..., 0].sum(axis=(1, 2)) / strata.table.shares.sum(axis=(1, 2, 3))[:, None])


def cell_test(strata: Strata, forms: Array, centred: bool = True) -> GroupedChiSquare | None:
    """The test that moments (1, y) @ forms[cell] have mean zero, with their variance taken at that null.

    `forms` has shape (groups, ..., 2, moments), its leading axes running over the table's cells.
    Each group, a stratum or one of its arms, has moments of its own, with variances near 1.
    """
    if not forms.size:
        return None
    table, groups, count = strata.table, len(forms), forms.shape[-1]
    products = _with_unseen_events(strata).reshape(groups, -1, 2, 2)
    flat = forms.reshape(groups, -1, count)
    covariances = flat.mT @ (products @ forms.reshape(groups, -1, 2, count)).reshape(flat.shape)
    sums = table.moments.reshape(groups, -1) / np.sqrt(_noise(strata))
    test = moment_test(sums, flat, covariances, _clustered(strata, centred))
    return test and test.pooled(strata.shape[0])


def _clustered(strata: Strata, centred: bool) -> CovarianceOf | None:
    """Unless the moments are `centred`, their mean passes for a design effect, and few clusters can show nothing."""
    table = strata.table

    def covariance_of(slopes: Array) -> Array:
        forms = slopes.reshape(table.cells.size, -1, slopes.shape[-1])  # those of 1, and perhaps of y
        means = np.einsum("ci,cip->p", table.moments.reshape(len(forms), 2)[:, : forms.shape[1]], forms)
        return table.covariance(forms[:, 0] - centred * means, forms[:, 1:] if forms.shape[1] > 1 else None)

    return None if table.rows.independent else covariance_of


def _noise(strata: Strata) -> float:
    """A factor on variances, which leaves next to none in a population."""
    return strata.table.rows.n / POPULATION_ROWS if strata.is_population else 1.0


def _with_unseen_events(strata: Strata) -> Array:
    """The table's products, in which a binary outcome's variance cannot vanish in a (stratum, arm, z) by chance.

    It is raised to that of `UNSEEN_EVENTS` events, or of the overall risk if that is less.
    """
    table, outcome = strata.table, strata.layout.variable("outcome")
    if not outcome.two_valued:
        return table.products
    step = (outcome.high - outcome.low) / outcome.scale

    def variance(moments: Array) -> Array:
        risk = (moments[..., 1] * reciprocal(moments[..., 0]) - (outcome.low - outcome.centre) / outcome.scale) / step
        return np.asarray(risk * (1 - risk))

    moments = table.moments.sum(axis=3)
    least = np.minimum(UNSEEN_EVENTS * reciprocal(table.counts.sum(axis=3)), variance(moments.sum(axis=(0, 1, 2))))
    products = table.products.copy()
    products[..., 1, 1] += step**2 * np.maximum(least - variance(moments), 0)[..., None] * products[..., 0, 0]
    return products


def _best_bridge(means: Array, squares: Array) -> Array:
    """For each group, the unit vector θ that minimises Σ_c (θ' mean_c)² / θ' square_c θ.

    The start is the minimum with one variance for all cells. Each step then solves the
    first-order condition, an eigenproblem, with the variances held at their last values.
    """
    sizes = np.einsum("gcii->gc", squares)
    whiten = np.linalg.inv(
        np.linalg.cholesky(squares.sum(axis=1) + ~sizes.any(axis=1)[:, None, None] * np.eye(means.shape[2]))
    )
    start = np.linalg.eigh(whiten @ (means.mT * reciprocal(sizes)[:, None]) @ means @ whiten.mT)[1][..., :1]
    bridge = (whiten.mT @ start)[..., 0]
    best, lowest = bridge, np.full(len(means), np.inf)
    for _ in range(BRIDGE_STEPS):
        bridge = bridge / np.linalg.norm(bridge, axis=1, keepdims=True)
        precision = reciprocal(np.einsum("gi,gcij,gj->gc", bridge, squares, bridge))
        parts = np.einsum("gci,gi->gc", means, bridge) ** 2 * precision
        statistic = parts.sum(axis=1)
        settled = np.all(np.abs(lowest - statistic) <= STEP_TOLERANCE * statistic)
        best, lowest = np.where((statistic < lowest)[:, None], bridge, best), np.minimum(statistic, lowest)
        if settled:
            break
        condition = (means.mT * precision[:, None]) @ means - np.einsum("gc,gcij->gij", parts * precision, squares)
        bridge = np.linalg.eigh(condition)[1][..., 0]
    return best
