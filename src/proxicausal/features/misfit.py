"""What the covariates' terms still miss, the networks that take it up, and the bias of the rest.

Noise is independent between rows, but a missed function is nearly the same throughout a small cell of the covariates.
So the product of two halves' mean residuals in a cell estimates that of the missed functions, which is the
second-order bias of a doubly robust estimate (Robins et al. 2008; Liu, Mukherjee and Robins 2020).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, combinations

import numpy as np
from scipy import special

from ..data import Block, Rows
from ..numerics.arrays import Array, orthonormal_forms
from .covariate_terms import Smooth
from .network import Loss, Network
from .screening import CovariateScreen, PooledBridge, effective_rows, least_squares, standardised, whitener

# Grids lie on each set of so many columns, among so many of the leading ones. Few give fine cells; more overlook less.
GRIDS = {1: 8, 2: 8, 3: 6, 4: 5, 6: 6}
# A grid has a cell for this many rows, and at most this many along a column.
ROWS_A_CELL, MOST_BINS = 12, 40
# Noise puts the largest of k eigenvalues near √(2k) standard errors, and on some grid seldom this many beyond.
CLEAR_PATTERN = 1.7
# A bias under this many standard errors costs about a point of coverage, and is not worth many terms.
SLIGHT_MOVE = 1 / 3
# Another network follows, up to this many, while the bias is this many standard errors and fell to this share.
MOST_NETWORKS, LARGE_MOVE, PROGRESS = 3, 1, 0.7
# A network reads this many columns.
MOST_INPUTS = 10
# The units of its two layers at the reference rows. They grow as the fourth root, as a spline's knots do.
UNITS, REFERENCE_ROWS, GROWTH = np.array([16, 4]), 4000, 0.25
# Its steps are taken on ever more rows, since the first ones only find the rough shape.
FIRST_ROWS, LATER_ROWS = 5000, 20_000
FIRST_STEPS, LATER_STEPS, LAST_STEPS = 15, 10, 4
# A trial network has these units and steps. Noise lowers its χ² by about 1 a weight, and seldom by the last number.
TRIAL_INPUTS, TRIAL_UNITS, TRIAL_STEPS, CLEAR_GAIN = (3, 6), (8, 4), 8, 1.7
# A network is fitted on up to this many times the screening's sample, and needs this many rows.
LARGER_SAMPLE, FEWEST_ROWS = 5, 200


@dataclass(frozen=True)
class Misfit:
    """A pattern that the residuals of rows in the same cells clearly share.

    Attributes:
        target: The form of the bridge's columns that shows it best.
        statistic: The normal score of that form's correlation between such rows.
        bias: What it adds to a pilot's effects, in the outcome's standard deviations, as far as one grid shows.
        size: The largest of those, in standard errors.
    """

    target: Array
    statistic: float
    bias: Array
    size: float

    @classmethod
    def of(cls, rows: Rows, screen: CovariateScreen, targets: Array, leading: list[int]) -> "Misfit | None":
        """The one that matters most. `targets` are the columns of `BRIDGE_ROLES`; `leading`, those of the grids."""
        sample, net = screen.sample, screen.net(targets)
        forms, halves = whitener(sample, net), rows.folds(2)(sample)
        white, pilot, found = forms.T @ net.T, PooledBridge.of(sample, net), []
        loadings, weight = sample.cross(white.T, net) / sample.weight.sum(), sample.weight * (halves < 2)
        errors = pilot.errors * np.sqrt(screen.discount * effective_rows(sample) / rows.effective_n)
        # A cluster's rows may fill a cell of either half, so the discount counts in each.
        least = (np.sqrt(2 * len(white)) + CLEAR_PATTERN) * screen.discount
        grids = _grids(screen.centred.T[leading])
        if _has_network(screen):  # an edge that it rounds off is too thin for those grids, but shows along its own fit
            fit = screen.values[:, -1:]
            grids = chain(grids, _grids(standardised(sample, np.hstack([fit, screen.beyond_lines(fit)])).T))
        for cells in grids if forms.size else ():
            shares, directions, scores = _agreement(2 * cells + halves % 2, white, weight, least)
            if len(shares):
                own = directions.T @ loadings
                bias = ((own @ pilot.leverage).T * shares) @ (own @ pilot.residual)[:, 0]
                size = float(np.max(np.abs(bias) / errors.clip(np.finfo(float).tiny)))
                found.append(cls(forms @ directions[:, 0], scores[0] / screen.discount, bias, size))
        return max(found, key=lambda each: each.size, default=None)


def _has_network(screen: CovariateScreen) -> bool:
    return any(isinstance(step, Smooth) for step in screen.terms.steps)


def _grids(points: Array) -> Iterator[Array]:
    """Each row's cell, in one grid after another. The points are standardised, and have one column a row."""
    # Bins widen in the tails. An irrational offset keeps round values off their edges.
    places = special.expit(points + np.sqrt(1e-5)).clip(max=1 - 1e-9)
    for size, among in GRIDS.items():
        count = int(np.clip(round((points.shape[1] / ROWS_A_CELL) ** (1 / size)), 2, MOST_BINS))
        for bins in combinations((places[:among] * count).astype(np.intp), size):
            yield np.ravel_multi_index(bins, (count,) * size)


def _agreement(cells: Array, white: Array, weight: Array, least: float) -> tuple[Array, Array, Array]:
    """The eigenvalues, vectors and robust normal scores, from `least` up, of the mean product of two halves' means.

    Cells 2c and 2c + 1 are the halves of one, and `white` has one column a row.
    """

    def sums(values: Array) -> Array:
        return np.bincount(cells, values, 2 * (cells.max() // 2 + 1)).reshape(-1, 2).T

    sizes, weighted = sums(weight), white * weight
    # Each cell counts by the harmonic mean of its halves' weights, which is zero if one is empty.
    scale = 1 / np.where(sizes.all(axis=0), sizes.sum(axis=0), np.inf)
    scale /= max(scale @ sizes.prod(axis=0), np.finfo(float).eps)
    first, second = np.stack([sums(each) for each in weighted], axis=1)
    cross = (first * scale) @ second.T
    shares, directions = (each[..., ::-1] for each in np.linalg.eigh((cross + cross.T) / 2))
    scores = []
    for share, direction in zip(shares, directions.T, strict=True):
        error = np.sqrt(scale**2 @ sums((direction @ weighted) ** 2).prod(axis=0))
        if share <= least * error or not error:
            break
        scores.append(share / error)
    return shares[: len(scores)], directions[:, : len(scores)], np.array(scores)


def with_networks(
    rows: Rows, screen: CovariateScreen, targets: Callable[[Block], Array]
) -> tuple[CovariateScreen, Misfit | None]:
    """With a network for each pattern that biases the effect; and the pattern that is then left."""
    if len(screen.sample) < FEWEST_ROWS * screen.discount:
        return screen, None
    values = targets(screen.sample)
    leading = screen.leading_columns(values)[:MOST_INPUTS]
    misfit = Misfit.of(rows, screen, values, leading)
    if misfit and misfit.size >= SLIGHT_MOVE:
        form, before = misfit.target, misfit.size
    elif screen.terms.interacts and _promising(screen, values @ (form := screen.most_curved_form(values)), leading):
        before = np.inf
    else:
        return screen, misfit
    larger = screen
    if screen.sample.count.sum() < rows.n - 1:
        larger = CovariateScreen(rows.sample(LARGER_SAMPLE * int(screen.sample.count.sum())), screen.terms)
        values = targets(larger.sample)
    for _ in range(MOST_NETWORKS):
        step = _smooth(larger, values @ _tempered(larger, values, form), leading)
        screen, larger = screen.adding(step), larger.adding(step)
        leading = screen.leading_columns(targets(screen.sample))[:MOST_INPUTS]
        misfit = Misfit.of(rows, larger, values, leading)
        if misfit is None or not LARGE_MOVE <= misfit.size <= PROGRESS * before:
            break
        form, before = misfit.target, misfit.size
    return screen, misfit


def _promising(screen: CovariateScreen, target: Array, leading: list[int]) -> bool:
    """Whether a small network soon gains more than noise gives. It sees a misfit that is spread over many grids."""
    sample, left = screen.sample, screen.net(target[:, None])[:, 0]
    terms = _beside(screen, target, leading[: TRIAL_INPUTS[-1]])[1]
    whole = Loss.of(sample, screen.columns.T[leading], terms, left, screen.discount, FIRST_ROWS)
    for count in sorted({min(each, len(leading)) for each in TRIAL_INPUTS}):
        loss, network = whole.rough(count), Network.start(whole.points[:count], whole.target, *TRIAL_UNITS)
        before, after = loss.target * loss.roots, loss.residuals(network.trained(loss, TRIAL_STEPS))
        before -= loss.basis @ (before @ loss.basis)
        # The noise is that of the rows which the network changes.
        change = (before - after) ** 2
        noise = max(np.mean(after**2), change @ after**2 / change.sum().clip(np.finfo(np.float32).tiny))
        if before @ before - after @ after > CLEAR_GAIN * len(network.weights) * noise * screen.discount:
            return True
    return False


def _tempered(screen: CovariateScreen, targets: Array, form: Array) -> Array:
    """Halfway to the nearest form whose noise is unrelated to a pilot's residual or to its leverage.

    The noise that a network follows biases the effect only if it is related to both. What the network misses
    biases it the other way, and in simulations by about half as much.
    """
    net = screen.net(targets)
    pilot, gram = PooledBridge.of(screen.sample, net), screen.sample.gram(net) / screen.sample.weight.sum()
    givens = (orthonormal_forms(gram, each) for each in (pilot.leverage, pilot.residual))
    nearest = max((form - each @ (each.T @ gram @ form) for each in givens), key=lambda each: each @ gram @ each)
    halfway = form + nearest
    return np.asarray(halfway / np.sqrt(halfway @ gram @ halfway))


def _beside(screen: CovariateScreen, target: Array, read: list[int]) -> tuple[Array, Array]:
    """The lines that a network is fitted beside; and those with the further terms. Unread lines are merged in one."""
    terms, stated = screen.values, screen.places.max() + 1
    slopes, own = least_squares(screen.sample, terms, target[:, None])[:stated, 0], [0, *screen.places[read]]
    lines = np.column_stack([terms[:, own], terms[:, :stated] @ slopes])
    return lines, np.hstack([lines, terms[:, stated:]])


def _smooth(screen: CovariateScreen, target: Array, read: list[int]) -> Smooth:
    """The whole fit of `target`. The first steps are beside the lines alone, since rough terms hide a smooth shape."""
    sample, points, (lines, terms) = screen.sample, screen.columns.T[read], _beside(screen, target, read)
    units = np.ceil(UNITS * (len(sample) / screen.discount / REFERENCE_ROWS) ** GROWTH).astype(int)
    network = Network.start(points, target, *units.tolist())
    if _has_network(screen):  # what one has left shows only in many rows
        stages = [(terms, LATER_ROWS, FIRST_STEPS + LATER_STEPS)]
    else:
        stages = [(lines, FIRST_ROWS, FIRST_STEPS), (terms, FIRST_ROWS, FIRST_STEPS)]
        stages += [(terms, LATER_ROWS, LATER_STEPS)] * (len(sample) > FIRST_ROWS)
    for beside, rows, steps in stages + [(terms, len(sample), LAST_STEPS)] * (len(sample) > LATER_ROWS):
        network = network.trained(Loss.of(sample, points, beside, target, screen.discount, rows), steps)
    slopes = least_squares(sample, screen.values, (target - network(points))[:, None])[:, 0]
    return Smooth(read, network, slopes)
