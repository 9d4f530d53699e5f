"""Bridges in basis functions, for proxies or covariates that are continuous."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ....data import Block, Rows, level_text
from ....errors import NotIdentifiedError
from ....inference.weak_tables import table_excess
from ....numerics.arrays import (
    COLLINEAR_SHARE,
    Array,
    canonical_forms,
    independent_columns,
    orthonormal_forms,
    residual_forms,
    weighted_gram,
)
from ..discrete.effects import Target
from ..discrete.strata import PROXY_ROLES, arm_name
from .basis import Basis
from .laws import Fitted, in_subgroup

# A direction is used when n ρ² exceeds this, ρ being its canonical correlation. Leaving out a real
# direction biases the curve, while noise that is let in only widens the band, so the bar is low.
KEPT_STRENGTH = 4.0
# Rows to spare in each arm, from which to judge its noise.
SPARE_ROWS = 10
# A level of a covariate that is absent from an arm is extrapolated over if it holds less than
# this share of the population, which is the most that it can then move the curve.
RARE_SHARE = 0.01


@dataclass(frozen=True)
class ArmSieve:
    """One arm's bridges, as forms in the stacked functions f of X, of (Z, X) and of (W, X).

    With J = E[1{A = a} B C'] for regressors B and instruments C, h = B' J⁻ᵀ m and q = C' J⁻¹ E[B].
    B and C hold the functions of X and the strong canonical variates, so J is diagonal.

    Attributes:
        regressors: B J⁻ᵀ.
        first_stage: Pairs of variates (c, b / ρ − c) of the indices, whose products sum to the
            influence of the log determinant.
        correlation: The weakest of those ρ.
    """

    instruments: Array
    regressors: Array
    treatment_bridge: Array
    first_stage: Array
    correlation: float

    @classmethod
    def of(cls, gram: Array, target_means: Array, sizes: list[int], factors: int, rows: float) -> "ArmSieve | None":
        """`gram` is E[1{A = a} f f']. `None` if the indices of the proxies are unrelated in this arm."""
        plain, z, w = np.split(np.eye(len(gram)), np.cumsum(sizes)[:-1], axis=1)
        instruments = regressors = plain = orthonormal_forms(gram, plain)
        first_stage, weakest = np.zeros((2, len(gram), 0)), 1.0
        if factors:
            z, w = _net(gram, z, plain), _net(gram, w, plain)
            left, right, correlations = canonical_forms(gram, z[:, :factors], w[:, :factors])
            if len(correlations) < factors or correlations[-1] ** 2 <= COLLINEAR_SHARE:
                return None
            first_stage, weakest = np.array([left, right / correlations - left]), float(correlations[-1])
            left, right, correlations = canonical_forms(gram, z, w)
            kept = max(factors, int(np.sum(rows * correlations**2 > KEPT_STRENGTH)))
            instruments = np.hstack([plain, left[:, :kept]])
            regressors = np.hstack([plain, right[:, :kept] / correlations[:kept]])
        return cls(instruments, regressors, instruments @ (target_means @ regressors), first_stage, weakest)


@dataclass(frozen=True)
class SieveBridges:
    """`Bridges` that are fitted within the target's subgroup, one `ArmSieve` an arm."""

    target: Target
    share: float
    excess: Array
    inflation: Array
    basis: Basis
    arms: list[ArmSieve]

    @classmethod
    def of(cls, rows: Rows, sample: Block, basis: Basis, target: Target) -> "SieveBridges":
        sizes = [len(functions) for functions in basis(sample.take(slice(1)))]
        totals, grams, counts, proxies = rows.reduce(partial(_sums, basis, target), sum(sizes))
        effective, arms = counts * rows.effective_n / rows.n, []
        subgroup = f" of the stratum {target.population.group}" if target.population.group else ""
        for i, arm in enumerate(target.arms):
            place = f"the arm {arm_name(rows.layout, arm)}{subgroup}"
            if counts[i] < (needed := sizes[0] + max(sizes[1:]) + SPARE_ROWS):
                raise NotIdentifiedError(
                    f"There are {counts[i]:,.0f} rows in {place}, and its bridges need at least {needed:,}. Use fewer "
                    "covariates, or merge levels."
                )
            _require_overlap(sample, target, grams[i], place)
            sieve = ArmSieve.of(grams[i] / rows.n, totals / totals[0], sizes, basis.factors, effective[i])
            if sieve is None or any(independent_columns(gram[i]).sum() <= basis.factors for gram in proxies):
                raise NotIdentifiedError(
                    f"In {place}, the equations of the bridge are singular: the two kinds of proxy do not vary "
                    "together beyond the covariates."
                )
            arms.append(sieve)
        spare_z, spare_w = (np.array(rows.layout.width(role) - basis.factors) for role in PROXY_ROLES)
        excess = table_excess(spare_z, spare_w, effective * [own.correlation**2 for own in arms]) * (basis.factors > 0)
        spent = [own.regressors.shape[1] for own in arms] / effective * rows.effective_n
        return cls(
            target,
            totals[0] / rows.n,
            excess,
            np.array([rows.sampling.small_sample_factor(p) for p in spent]),
            basis,
            arms,
        )

    @property
    def width(self) -> int:
        return len(self.arms[0].instruments)

    def treatment_bridge(self, block: Block) -> Array:
        return self._own(block, np.array([arm.treatment_bridge for arm in self.arms]) @ np.vstack(self.basis(block)))

    def moments(self, block: Block, thresholds: Array) -> Array:
        """With axes (arm, threshold, function)."""
        functions, outcome = np.vstack(self.basis(block)) * block.weight, block.values("outcome")
        members = _members(self.target, block)
        return np.array(
            [
                (outcome[rows] <= own[:, None]) @ functions.compress(rows, axis=1).T
                for own, rows in zip(thresholds, members, strict=True)
            ]
        )

    def fitted(self, block: Block, moments: Array) -> Fitted:
        functions = np.vstack(self.basis(block))
        bridges = np.array(
            [own @ arm.instruments @ arm.regressors.T for own, arm in zip(moments, self.arms, strict=True)]
        )
        weights = np.array([arm.treatment_bridge for arm in self.arms]) @ functions
        determinants = np.array([(arm.first_stage.mT @ functions).prod(axis=0).sum(axis=0) for arm in self.arms])
        return Fitted(self._own(block, weights), bridges @ functions, self._own(block, determinants))

    def _own(self, block: Block, values: Array) -> Array:
        """From one row of values an arm, each row's own; 0 outside the subgroup."""
        return np.asarray((values * _members(self.target, block)).sum(axis=0))


def _members(target: Target, block: Block) -> Array:
    return np.asarray((block.values("treatment") == np.array(target.arms)[:, None]) & in_subgroup(target, block))


def _sums(basis: Basis, target: Target, block: Block) -> tuple[Array, Array, Array, tuple[Array, ...]]:
    """The population's sums of f; for each arm, its Gram matrix of f, its rows, and that of each kind of proxy."""
    functions, members = np.vstack(basis(block)), _members(target, block)

    def grams(matrix: Array) -> Array:
        weights = [block.weight[rows] if block.weighted else None for rows in members]
        return np.array(
            [weighted_gram(matrix.compress(rows, axis=1).T, own) for rows, own in zip(members, weights, strict=True)]
        )

    totals = functions @ (block.weight * target.population.members(block))
    return (
        totals,
        grams(functions),
        members @ block.count,
        tuple(grams(block.matrix(side.role).T) for side in basis.sides),
    )


def _net(gram: Array, forms: Array, given: Array) -> Array:
    """What is left of `forms` after `given`, with zeros for those that it spans."""
    net = residual_forms(gram, forms, given)
    return np.asarray(net * (np.vecdot(net.T, net.T @ gram) > COLLINEAR_SHARE * np.vecdot(forms.T, forms.T @ gram)))


def _require_overlap(sample: Block, target: Target, gram: Array, place: str) -> None:
    """Refuse covariates that are tied to each other in an arm but not in the population, as an absent level is."""
    layout, given = sample.layout, sample.matrix("covariates")
    gram, unit = gram[: given.shape[1], : given.shape[1]], np.eye(given.shape[1])
    keep = independent_columns(gram)
    owners = [part for part, kept in layout.parts["covariates"] for _ in kept]
    weight = sample.weight * target.population.members(sample)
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
                f"There are no rows like those of the stratum {stratum} in {place}, so their outcome under that "
                "treatment cannot be found. Merge levels, or leave the stratum out."
            )
