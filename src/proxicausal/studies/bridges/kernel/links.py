"""How the treatment proxies and the treatment are linked to the outcome proxies.

A bridge is learnt from the way in which Z moves W at a fixed treatment. It can be carried to other
doses only if every direction in which the treatment moves W is among those that Z moves.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy import special

from ....data import Block, Rows, Sandwich
from ....errors import NotIdentifiedError
from ....features.splines import AdditiveBlock
from ....inference.rank import ChiSquare, chi_square
from ....numerics.arrays import COLLINEAR_SHARE, Array, canonical_forms, orthonormal_forms, residual_forms, row_products
from .inputs import Inputs, Points

# A link counts when the data show it at these levels, among Z's columns or among flexible functions of
# them. They are strict, since noise that passed would give a confident wrong curve.
LINEAR_LEVEL, LINK_LEVEL = 0.005, 0.001
# Bends and products are instruments too, up to this many treatment proxies; for more they only dilute.
MOST_FLEXIBLE = 4
# Five knots follow a mean that turns twice over the doses.
DOSE_KNOTS = (0.05, 0.275, 0.5, 0.725, 0.95)
# A direction lacks overlap if the treatment explains this many times as much of it as Z does.
DOMINANCE = 4
# The first direction of W beyond those that Z is seen to move stays in the kernel, shortened by this.
SPARE_DIRECTION = 0.5
# More treatment proxies than this are reduced to their leading directions.
MOST_UNTURNED = 2
# More probes than this would dilute the test of a bridge's residual.
MOST_PROBES = 16


@dataclass(frozen=True)
class LinkFeatures:
    """The columns (covariates' terms, functions of the treatment, instruments, W)."""

    inputs: Inputs
    dose_splines: AdditiveBlock
    proxy_splines: AdditiveBlock | None

    @classmethod
    def fit(cls, inputs: Inputs, sample: Block) -> "LinkFeatures":
        points = inputs(sample)
        proxies = AdditiveBlock.fit(points.z, sample.weight) if points.z.shape[1] <= MOST_FLEXIBLE else None
        return cls(inputs, AdditiveBlock.fit(points.dose, sample.weight, DOSE_KNOTS), proxies)

    def parts(self, points: Points) -> list[Array]:
        instruments = [points.z]
        if self.proxy_splines is not None:
            instruments += [self.proxy_splines.bends(points.z), row_products(points.dose[:, :1], points.z)]
        return [points.terms, self.dose_splines(points.dose), np.hstack(instruments), points.w]

    def __call__(self, block: Block) -> Array:
        return np.vstack([part.T for part in self.parts(self.inputs(block))]).T


@dataclass(frozen=True)
class Probes:
    """Functions of the treatment proxies with which a bridge's residual should be uncorrelated."""

    features: LinkFeatures
    forms: Array
    units: float

    def __call__(self, block: Block, residual: Array) -> Array:
        """The products, one row a probe."""
        return (self.forms.T @ self.features(block).T) * residual

    def test(self, sandwich: Sandwich) -> ChiSquare:
        """From scores that end with the products. It is conservative, as the bridge was fitted to such moments."""
        count = self.forms.shape[1]
        return chi_square(sandwich.mean[-count:], sandwich.covariance[-count:, -count:], self.units)


@dataclass(frozen=True)
class Variates:
    """The canonical variates of some forms with W, and each pair's squared robust t statistic."""

    left: Array
    right: Array
    correlations: Array
    squares: Array = field(default_factory=lambda: np.zeros(0))
    units: float = math.inf

    def beyond(self, factors: int) -> ChiSquare:
        """Bartlett's test that there are no more than `factors` links, with robust variances."""
        statistic = float(self.squares[factors:].sum())
        df = (self.left.shape[1] - factors) * (self.right.shape[1] - factors)
        return ChiSquare(statistic, df, float(special.fdtrc(df, self.units - 1, statistic / df)))

    def count(self, level: float) -> tuple[int, float]:
        """The number of links, and the F statistic of the weakest."""
        pairs = len(self.correlations)
        found = next((j for j in range(pairs) if self.beyond(j).p_value > level), pairs)
        weakest = self.beyond(max(found - 1, 0))
        return found, max(weakest.statistic - weakest.df + 1, 1.0)


def _judged(rows: Rows, features: LinkFeatures, sets: Sequence[Variates]) -> list[Variates]:
    """One pass gives every pair's statistic."""
    counts = [len(each.correlations) for each in sets]
    left = np.hstack([each.left[:, :count] for each, count in zip(sets, counts, strict=True)])
    right = np.hstack([each.right[:, :count] for each, count in zip(sets, counts, strict=True)])
    correlations = np.concatenate([each.correlations for each in sets])
    variances = np.diag(rows.score_covariance(partial(_pair_scores, features, left, right, correlations), len(left)))
    squares = np.split(correlations**2 / np.maximum(variances, COLLINEAR_SHARE**2), np.cumsum(counts)[:-1])
    return [replace(each, squares=own, units=rows.units) for each, own in zip(sets, squares, strict=True)]


def _pair_scores(features: LinkFeatures, left: Array, right: Array, correlations: Array, block: Block) -> Array:
    """The influence of the slope of each right variate on its left one."""
    columns = features(block)
    movers = columns @ left
    return movers * (columns @ right - movers * correlations)


@dataclass(frozen=True)
class Links:
    """What the canonical correlations of W with Z and the treatment show.

    Attributes:
        inputs: The inputs, with W turned so that its first `reached` columns are those that Z moves.
        reached: How many directions of W the treatment proxies move at a fixed treatment.
        test: That they move none.
        strength: The F statistic of the weakest of those directions.
        unreached: The test that the treatment moves no further direction; `None` if W has none.
        overlap: False if it does, and the treatment proxies do not follow.
        dose_explained: The largest share of the treatment's variance that the covariates explain.
    """

    inputs: Inputs
    probes: Probes
    reached: int
    test: ChiSquare
    strength: float
    unreached: ChiSquare | None
    overlap: bool
    dose_explained: float

    @classmethod
    def of(cls, rows: Rows, inputs: Inputs, sample: Block) -> "Links":
        features = LinkFeatures.fit(inputs, sample)
        widths = [part.shape[1] for part in features.parts(inputs(sample.take(slice(1))))]
        rows.require(sum(widths))
        gram = rows.gram(features, sum(widths))
        terms, dose, instruments, w = np.split(np.eye(len(gram)), np.cumsum(widths)[:-1], axis=1)
        z, treatment = (
            instruments[:, : rows.layout.width("treatment_proxies")],
            dose[:, : rows.layout.width("treatment")],
        )

        fixed = np.hstack([terms, dose])
        sets = [_variates(gram, z, w, fixed), _variates(gram, instruments, w, fixed)]
        if not len(sets[0].correlations):
            raise NotIdentifiedError("The proxies do not vary beyond what the treatment and the covariates explain.")
        sets.append(_variates(gram, np.hstack([instruments, dose]), w, terms))
        linear, flexible, joint = _judged(rows, features, sets)
        counted = [(*linear.count(LINEAR_LEVEL), linear), (*flexible.count(LINK_LEVEL), flexible)]
        reached, strength, best = max(counted, key=lambda found: found[:2])

        unreached, overlap = None, True
        if 0 < reached < len(joint.correlations):
            unreached = joint.beyond(reached)
            by_proxies = np.sum(np.square(flexible.left.T @ gram @ joint.right[:, reached]))
            overlap = unreached.p_value > LINK_LEVEL or joint.correlations[reached] ** 2 < (1 + DOMINANCE) * by_proxies

        turned = replace(inputs, w=inputs.w.turned(_outcome_axes(w.T @ joint.right, reached)))
        if z.shape[1] > MOST_UNTURNED:
            axes = z.T @ _variates(gram, z, np.hstack([w, treatment]), terms).left
            turned = replace(turned, z=inputs.z.turned(axes[:, : max(reached, 1) + 1]))
        probes = Probes(features, flexible.left[:, :MOST_PROBES], rows.units)
        explained = float(_variates(gram, terms, treatment, terms[:, :1]).correlations.max(initial=0) ** 2)
        return cls(turned, probes, reached, best.beyond(0), strength, unreached, bool(overlap), explained)


def _variates(gram: Array, left: Array, right: Array, given: Array) -> Variates:
    """The canonical variates and correlations of two sets of forms, net of a third that may be redundant."""
    given = orthonormal_forms(gram, given)
    net = []
    for forms in (left, right):
        own = residual_forms(gram, forms, given)
        net.append(own[:, np.vecdot(own.T, own.T @ gram) > COLLINEAR_SHARE * np.vecdot(forms.T, forms.T @ gram)])
    return Variates(*canonical_forms(gram, *net))


def _outcome_axes(variates: Array, reached: int) -> Array:
    """Redundant outcome proxies only add noise, so the kernel keeps the leading directions."""
    if len(variates) == 1:
        return np.ones((1, 1))
    kept = max(reached, 1)
    return variates[:, : kept + 1] * np.append(np.ones(kept), SPARE_DIRECTION)[: variates.shape[1]]
