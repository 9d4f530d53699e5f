"""Linear bridges in each arm, in any functions of the proxies and covariates."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ....data import Block, Layout, Rows, level_text
from ....errors import NotIdentifiedError
from ....inference.rank import ChiSquare, chi_square
from ....numerics.arrays import (
    COLLINEAR_SHARE,
    Array,
    independent_columns,
    orthonormal_forms,
    residual_forms,
    weighted_gram,
)
from ..discrete.strata import arm_name
from ..factors import ROLES
from .laws import Fitted, Target

# Rows to spare in each arm, from which to judge its noise.
SPARE_ROWS = 10
# A level of a covariate that is absent from an arm is extrapolated over if it holds less than
# this share of the population, which is the most that it can then move the curve.
RARE_SHARE = 0.01
# That share is judged on this many rows, among which it would be a hundred.
SAMPLE_ROWS = 10_000


@dataclass(frozen=True)
class ArmBridge:
    """One arm's two-stage least squares, as forms in f = `block.matrix(*ROLES)`.

    With J = E[1{A = a} B C'] for regressors B and instruments C, h = B' J⁻ᵀ m and q = C' J⁻¹ E[B].
    B and C hold the covariates and the canonical variates of the two kinds of proxy, so J is diagonal.

    Attributes:
        regressors: B J⁻ᵀ.
        first_stage: Pairs of variates (c, b / ρ − c), whose products sum to the influence of the log determinant.
        spare: The instruments that the fit does not need.
        residual: That of the outcome's own mean.
    """

    instruments: Array
    regressors: Array
    first_stage: Array
    spare: Array
    residual: Array
    correlations: Array

    @classmethod
    def of(cls, gram: Array, given: Array, w: Array, z: Array, y: Array) -> "ArmBridge | None":
        """`gram` is E[1{A = a} f f']. `None` if the equations are singular."""
        given = orthonormal_forms(gram, given)
        left, right = (orthonormal_forms(gram, np.hstack([given, each]))[:, given.shape[1] :] for each in (z, w))
        left_turn, correlations, right_turn = np.linalg.svd(left.T @ gram @ right)
        if np.sum(correlations**2 > COLLINEAR_SHARE) < w.shape[1]:
            return None
        (left, spare), right = np.hsplit(left @ left_turn, [w.shape[1]]), right @ right_turn.T / correlations
        instruments, regressors = np.hstack([given, left]), np.hstack([given, right])
        residual = y - regressors @ instruments.T @ gram @ y
        return cls(instruments, regressors, np.array([left, right - left]), spare, residual, correlations)


@dataclass(frozen=True, eq=False)
class ArmSums:
    """The population's sums of f, and for each of a target's arms E[1{A = a} f f'] and the number of rows."""

    rows: Rows
    target: Target
    totals: Array
    grams: Array
    counts: Array

    @classmethod
    def of(cls, rows: Rows, target: Target) -> "ArmSums":
        totals, grams, counts = rows.reduce(partial(_sums, target))
        return cls(rows, target, totals, grams / rows.n, counts)

    def forms(self, *roles: str) -> Array:
        positions = self.rows.layout.positions(*ROLES)
        return np.eye(len(self.totals))[:, np.concatenate([positions[role] for role in roles])]

    def bridges(self, directions: Array, instruments: Array, distrusted: int | None = None) -> "LinearBridges":
        """In these combinations of W's columns, and with these of Z's as their instruments, save one `distrusted`."""
        w, z = self.forms("outcome_proxies") @ directions, self.forms("treatment_proxies") @ instruments
        for i, count in enumerate(self.counts):
            if count < (needed := 1 + self.rows.layout.width("covariates") + z.shape[1] + SPARE_ROWS):
                raise NotIdentifiedError(
                    f"There are {count:,.0f} rows in {self._place(i)}, and its bridges need at least {needed:,}. Use "
                    "fewer covariates, or merge levels."
                )
            self._require_every_level(i)
        moved = [] if distrusted is None else [distrusted]
        return self._fitted(np.hstack([self.forms("covariates"), z[:, moved]]), w, np.delete(z, moved, 1))

    def regression(self, *roles: str) -> "LinearBridges":
        """Ordinary adjustment for these roles."""
        return self._fitted(self.forms(*roles), *np.zeros((2, len(self.totals), 0)))

    def _fitted(self, covariates: Array, w: Array, z: Array) -> "LinearBridges":
        rows, given, arms = self.rows, np.hstack([np.eye(len(w), 1), covariates]), []
        for i, gram in enumerate(self.grams):
            if (bridge := ArmBridge.of(gram, given, w, z, self.forms("outcome"))) is None:
                raise NotIdentifiedError(
                    f"In {self._place(i)}, the equations of the bridge are singular: the two kinds of proxy do not "
                    "vary together beyond the covariates."
                )
            arms.append(bridge)
        means = self.totals / self.totals[0]
        spent = [own.regressors.shape[1] for own in arms] / self.counts * rows.n
        return LinearBridges(
            rows.layout,
            self.target,
            share=self.totals[0] / rows.n,
            excess=np.array([own.spare.shape[1] for own in arms]),
            inflation=np.array([rows.sampling.small_sample_factor(each) for each in spent]),
            arms=arms,
            weights=np.array([own.instruments @ (means @ own.regressors) for own in arms]),
            noise=np.array([np.sum(own.correlations**-2 - 1) for own in arms])
            / self.counts
            * rows.n
            / rows.effective_n,
        )

    def _place(self, i: int) -> str:
        group = self.target.population.group
        return f"the arm {arm_name(self.rows.layout, self.target.arms[i])}" + f" of the stratum {group}" * bool(group)

    def _require_every_level(self, i: int) -> None:
        """Refuse covariates that are tied to each other in an arm but not in the population, as an absent level is."""
        layout = self.rows.layout
        size = 1 + layout.stated_width("covariates")
        gram, unit = self.grams[i, :size, :size], np.eye(size)
        keep = independent_columns(gram)
        if keep.all():
            return
        sample, owners = self.rows.sample(SAMPLE_ROWS), layout.owners("covariates")
        given, weight = sample.matrix("covariates")[:, :size], sample.weight * self.target.population.members(sample)
        for column in np.flatnonzero(~keep):
            # Encoded columns have a spread near 1, so this is far above rounding and far below a real gap.
            outside = weight * (np.abs(given @ residual_forms(gram, unit[:, column], unit[:, keep])) > 1e-6)
            if outside.sum() > RARE_SHARE * weight.sum():
                row, variables = outside.argmax(), [layout.variables[name] for name in owners[column - 1].inputs]
                values = [(each, sample.column(each.name)[row].item()) for each in variables]
                stratum = ", ".join(
                    f"{each.name}={level_text(each.levels[at] if each.levels else at)}" for each, at in values
                )
                raise NotIdentifiedError(
                    f"There are no rows like those of the stratum {stratum} in {self._place(i)}, so their outcome "
                    "under that treatment cannot be found. Merge levels, or leave the stratum out."
                )


@dataclass(frozen=True, eq=False)
class LinearBridges:
    """`Bridges` in the columns of `layout`, fitted within the target's subgroup.

    Attributes:
        weights: Each arm's q.
        noise: About the variance of each arm's log determinant, Σ (1 − ρ²) / (n ρ²).
        line: A smaller model whose denominators serve: a ladder adds only terms that are identified.
    """

    layout: Layout
    target: Target
    share: float
    excess: Array
    inflation: Array
    arms: list[ArmBridge]
    weights: Array
    noise: Array
    line: "LinearBridges | None" = None

    def treatment_bridge(self, block: Block) -> Array:
        return self._own(block, self.weights @ self._features(block))

    def moments(self, block: Block, thresholds: Array) -> Array:
        """With axes (arm, threshold, feature)."""
        features, outcome = self._features(block), block.values("outcome")
        weighted = features * block.weight if block.weighted else features
        pairs = zip(thresholds, self.target.members(block), strict=True)
        return np.array([(outcome[rows] <= at[:, None]) @ weighted.compress(rows, axis=1).T for at, rows in pairs])

    def fitted(self, block: Block, moments: Array) -> Fitted:
        features = self._features(block)
        bridges = np.array(
            [own @ arm.instruments @ arm.regressors.T for own, arm in zip(moments, self.arms, strict=True)]
        )
        return Fitted(self.treatment_bridge(block), bridges @ features, (self.line or self).denominator(block))

    def denominator(self, block: Block) -> Array:
        features = self._features(block)
        return self._own(
            block, np.array([(arm.first_stage.mT @ features).prod(axis=0).sum(axis=0) for arm in self.arms])
        )

    def overidentification(self, rows: Rows) -> ChiSquare | None:
        """Hansen's test of the bridge for the outcome's mean, which has more power than any one threshold's."""
        if not self.excess.any():
            return None
        sandwich = rows.sandwich(self._spare_moments, int(self.excess.sum()))
        return chi_square(sandwich.mean, sandwich.covariance, rows.units)

    def _spare_moments(self, block: Block) -> Array:
        features, pairs = self._features(block), zip(self.arms, self.target.members(block), strict=True)
        return np.vstack([arm.spare.T @ features * (arm.residual.T @ features * inside) for arm, inside in pairs]).T

    def _features(self, block: Block) -> Array:
        return block.under(self.layout).matrix(*ROLES).T

    def _own(self, block: Block, values: Array) -> Array:
        """From one row of values an arm, each row's own; 0 outside the subgroup."""
        return np.asarray((values * self.target.members(block)).sum(axis=0))


def _sums(target: Target, block: Block) -> tuple[Array, Array, Array]:
    features, members = block.matrix(*ROLES).T, target.members(block)
    grams = [
        weighted_gram(features.compress(rows, axis=1).T, block.weight[rows] if block.weighted else None)
        for rows in members
    ]
    return features @ (block.weight * target.population.members(block)), np.array(grams), members @ block.count
