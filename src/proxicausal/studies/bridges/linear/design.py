"""The features of a linear bridge, their sums, and the models that can be fitted from them.

With m = (1, X, W, Z, Y) and T the encoded treatment, the features are m followed by each
column of T times m (a bridge that interacts with the treatment) or times 1 (one that does not).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ....data import Block, Layout, Net, Rows, level_text, listing
from ....equations.iv import Interacted, LinearIV
from ....errors import DataError, NotIdentifiedError
from ....features.curves import BALANCING
from ....numerics.arrays import Array, independent_columns, inner_products
from ....results.populations import Population

ROLES = ("covariates", "outcome_proxies", "treatment_proxies", "outcome")
BRIDGE_ROLES = ROLES[:2]

# The Gram matrix of this many features takes 200 MB.
MAX_FEATURES = 5000
# A level with fewer rows than this in an arm is fitted almost exactly, which hides its noise.
SPARSE_ROWS = 5
# Each arm's own curves may multiply the effect's standard error by this. Dearer ones bend where the arm has no rows,
# and a lower limit shares curves that truly differ, at a cost in coverage.
DEAREST_CURVES = 3
# In a table of fewer numbers, calls cost more than arithmetic.
SPLIT_CELLS = 100_000


def split_if_large(rows: Rows) -> Rows:
    """A block of one arm needs a quarter of the products, which in a large table repays its sorting."""
    large = rows.stored_rows * rows.layout.width(*ROLES) > SPLIT_CELLS and rows.layout.variable("treatment").levels
    return replace(rows, split_by="treatment") if large and not rows.absorbed else rows


@dataclass(frozen=True)
class Features(Interacted):
    """`size` is the length of m, and the treatment multiplies its first `interacting` entries.

    The last `additive` columns of T, a dose's bends, multiply nothing.
    If `by_arm`, each block holds one arm, where every feature is 0 or an entry of m.
    With fixed effects, m holds the `proxies` net of them: a proxy's own shift in a level cannot be told
    from the confounder's, and in a product it would be noise that no fixed effect removes.
    If `whole`, only the treatment proxies are net, so that the first stage is still that within levels.
    """

    size: int
    interacting: int
    treatment_columns: int
    by_arm: bool = False
    additive: int = 0
    proxies: Net | None = field(default=None, compare=False)
    whole: bool = False

    @classmethod
    def of(cls, rows: Rows, interact: bool, whole: bool = False) -> "Features":
        layout = rows.layout
        size = 1 + layout.width(*ROLES)
        features = cls(
            size,
            size if interact else 1,
            layout.width("treatment"),
            rows.split_by is not None,
            layout.width("treatment") - layout.stated_width("treatment"),
            rows.net(*ROLES[1 + whole : 3]) if interact else None,
            whole,
        )
        if features.width > MAX_FEATURES:
            raise DataError(
                f"A bridge for each treatment level makes {features.width:,} columns, and the limit is "
                f"{MAX_FEATURES:,}. Use fewer covariates or levels, or method='2sls'."
            )
        return features

    @property
    def width(self) -> int:
        return self.size + self.interacting * (self.copies - 1) + self.additive

    @property
    def copies(self) -> int:
        """Of m among the features, in a bridge that interacts."""
        return 1 + self.treatment_columns - self.additive

    def __call__(self, block: Block) -> Array:
        if self.interacting == 1:
            return block.matrix(*ROLES, "treatment")
        plain = block.matrix(*ROLES).T
        out, treatment, end = np.empty((self.width, len(block))), block["treatment"].T, self.copies * self.size
        out[: self.size], out[end:] = plain, treatment[self.copies - 1 :]
        if self.proxies:
            plain, at = out[: self.size], np.r_[0, self.size - len(self.proxies.means) : self.size - 1]
            plain[at] = self.proxies.of(plain[at].T, block).T
        np.multiply(treatment[: self.copies - 1, None], plain, out=out[self.size : end].reshape(-1, *plain.shape))
        return out.T

    def evaluate(self, forms: Array, block: Block) -> tuple[Array, Array]:
        if not self.by_arm:
            return (matrix := self(block)), forms @ matrix.T
        plain, start = block.matrix(*ROLES), int(block.values("treatment")[0]) * self.size
        return plain, (forms[:, : self.size] + (start > 0) * forms[:, start : start + self.size]) @ plain.T

    def gram(self, block: Block) -> Array | dict[int, Array]:
        """A block's part of the Gram matrix; if `by_arm`, that of m under its arm, for `joined`."""
        if self.by_arm:
            return {int(block.values("treatment")[0]): block.gram(block.matrix(*ROLES))}
        return block.gram(self(block))

    def joined(self, grams: Array | dict[int, Array]) -> Array:
        if not isinstance(grams, dict):
            return grams
        codes = np.eye(1 + self.treatment_columns)
        codes[:, 0] = 1
        return np.sum([np.kron(np.outer(codes[arm], codes[arm]), gram) for arm, gram in grams.items()], axis=0)

    @cached_property
    def lifts(self) -> Array:
        """`lifts[s] @ c` is the form of Tₛ · (m'c), with T₀ = 1, for as much of m as Tₛ multiplies."""
        lifts = np.zeros((1 + self.treatment_columns, self.width, self.size))
        lifts[0, : self.size] = np.eye(self.size)
        for s in range(self.copies - 1):
            start = self.size + s * self.interacting
            lifts[1 + s, start : start + self.interacting, : self.interacting] = np.eye(self.interacting)
        lifts[self.copies :, self.width - self.additive :, 0] = np.eye(self.additive)
        return lifts


@dataclass(frozen=True)
class Design:
    """Everything that one pass gives a linear bridge.

    Attributes:
        means: The mean of m in each population, one row each.
        shares: Each population's share of the weight.
        arm_sums: For each arm, the sum of m over its rows, without sampling weights.
        arm_rows: For each population, its whole subgroup's number of rows in each arm.
        pooled: The covariates' columns that get no product with the treatment.
        net: The features less any fixed effects. `gram` is then theirs, while `means` stay those of m itself.
        feature_means: With fixed effects, the mean of every feature in each population.
    """

    layout: Layout
    features: Features
    gram: Array
    means: Array
    shares: Array
    arm_sums: Array | None = None
    arm_rows: Array | None = None
    pooled: Array | tuple[()] = ()
    net: Net | None = None
    feature_means: Array | None = None

    @classmethod
    def of(cls, rows: Rows, interact: bool, populations: Sequence[Population], whole: bool = False) -> "Design":
        design, everyone = cls._of_fitted(rows, interact, populations, whole), rows.everyone()
        if everyone is rows:
            return design
        averaged = cls._of_fitted(everyone, interact, populations, whole)
        return replace(design, means=averaged.means, shares=averaged.shares)

    @classmethod
    def _of_fitted(cls, rows: Rows, interact: bool, populations: Sequence[Population], whole: bool) -> "Design":
        features = Features.of(rows, interact, whole)
        if not interact:
            gram, net = rows.role_gram(*ROLES, "treatment"), rows.net(*ROLES, "treatment")
            means = gram[:1, : features.size]
            return cls(rows.layout, features, gram, means, np.ones(1), net=net, feature_means=gram[:1])
        net = rows.absorbed.net(rows, features, features.size) if rows.absorbed else None
        arms = np.arange(len(rows.layout.variable("treatment").levels))[:, None]

        def sums(block: Block) -> tuple[Any, ...]:
            plain = features(block) if net else block.matrix(*ROLES)
            members = np.array([population.members(block) for population in populations]) * block.weight
            in_arm = (block.values("treatment") == arms) * block.count
            groups = np.array([replace(population, arm=None).members(block) for population in populations])
            gram = block.gram(net.of(plain, block)) if net else features.gram(block)
            return gram, np.vstack([members, in_arm]) @ plain, groups @ in_arm.T

        gram, totals, arm_rows = rows.reduce(sums, features.size if features.by_arm else features.width)
        totals, arm_sums = np.vsplit(totals, [len(populations)])
        means = np.divide(totals, totals[:, :1], out=np.zeros_like(totals), where=totals[:, :1] > 0)
        sums_by_arm, rows_by_arm = (arm_sums, arm_rows) if len(arms) else (None, None)
        found = features.joined(gram) / rows.n, means[:, : features.size], totals[:, 0] / rows.n
        return cls(rows.layout, features, *found, sums_by_arm, rows_by_arm, (), net, means)

    @property
    def columns(self) -> Callable[[Block], Array]:
        """The features whose Gram matrix is `gram`."""
        return self.net or self.features

    @property
    def interacts(self) -> bool:
        return self.features.interacting > 1

    def plain(self, role: str) -> Array:
        """A role's columns as forms in m."""
        return np.eye(self.features.size)[:, self.layout.positions(*ROLES)[role]]

    def places_of(self, smaller: "Design") -> tuple[Array, int]:
        """The positions among these features of those of a design with fewer columns in each role, and their number."""
        if smaller.features == self.features:
            return np.arange(self.features.width), self.features.width
        own = self.layout.positions(*ROLES)
        plain = np.concatenate([[0], *(own[role][: smaller.layout.width(role)] for role in ROLES)])
        width, end = self.features.width, self.features.copies * self.features.size
        return np.r_[np.add.outer(np.arange(0, end, self.features.size), plain).ravel(), end:width], width

    def _lifted(self, forms: Array) -> Array:
        return np.hstack(list(self.features.lifts[: self.features.copies if self.interacts else 1] @ forms))

    @cached_property
    def _exogenous(self) -> tuple[Array, list[str]]:
        """The forms of (1, X) and their products with T, and the covariates that keep only a main effect."""
        lifts, count = self.features.lifts, 1 + self.layout.width("covariates")
        wanted = np.zeros((len(lifts), count), dtype=bool)
        wanted[0] = wanted[:, 0] = True
        if not self.interacts:
            return np.hstack(list(lifts[:, :, :count]))[:, wanted.ravel()], []
        shared = [part.name == BALANCING for part in self.layout.owners("covariates")]
        wanted[1 : self.features.copies, 1:] = ~(
            np.isin(np.arange(count - 1), self.pooled) | np.array(shared, dtype=bool)
        )
        # The treatment's own columns come before the products, so that they are never the ones to go.
        order = sorted(zip(*np.nonzero(wanted), strict=True), key=lambda pair: bool(pair[0] and pair[1]))
        forms = np.column_stack([lifts[s, :, j] for s, j in order])
        keep = independent_columns(inner_products(self.gram, forms))
        wanted[tuple(np.array(order).T)] = keep
        labels, stated = self.layout.labels("covariates"), self.layout.stated_width("covariates")
        return forms[:, keep], [
            labels[j] for j in np.flatnonzero(~wanted[: self.features.copies, 1 : 1 + stated].all(axis=0))
        ]

    def sharing_dear_terms(self, first: int) -> "Design":
        """The covariates from column `first` on get products with the treatment only while those are affordable.

        The cost is the least-squares variance t'G⁻¹t of the main population's contrasts, which no outcome enters.
        """
        added = list(range(first, self.layout.width("covariates")))
        if self.arm_sums is None or not added:
            return self
        forms, lifts = self._exogenous[0], self.features.lifts[1:]
        gram, targets = forms.T @ self.gram @ forms, forms.T @ (lifts @ self.means[0]).T
        is_product_of = (forms.T @ lifts.sum(axis=0))[:, 1:] != 0

        def variance(shared: list[int]) -> float:
            own = ~is_product_of[:, shared].any(axis=1)
            return float(np.vdot(targets[own], np.linalg.solve(gram[own][:, own], targets[own])))

        shared, limit = added, DEAREST_CURVES**2 * variance(added)
        if variance([]) <= limit:
            return self
        for column in added:
            if variance(fewer := [j for j in shared if j != column]) <= limit:
                shared = fewer
        return replace(self, pooled=np.union1d(self.pooled, shared).astype(int))

    @property
    def main_effect_only(self) -> list[str]:
        return self._exogenous[1]

    def require_subgroups(self, by: Sequence[str]) -> None:
        """Refuse subgroups if the fixed effects leave one with no treatment of its own to compare."""
        if self.net is None or not by:
            return
        owners = [part.name for part in self.layout.owners("covariates")]
        groups = np.eye(self.features.size)[:, [0, *(j for j, name in enumerate(owners, 1) if name in by)]]
        forms = self._lifted(groups)
        if not independent_columns(inner_products(self.gram, forms)).all():
            raise DataError(
                f"In some subgroup of {listing(by)}, {self.layout.variable('treatment').name!r} does not vary beyond "
                "the fixed effects, so its effect there is unknown. Merge that subgroup with another, or drop its rows."
            )

    @property
    def role_gram(self) -> Array:
        """The Gram matrix of m and T."""
        lifts = self.features.lifts
        forms = np.hstack([lifts[0], lifts[1:, :, 0].T])
        return inner_products(self.gram, forms)

    @property
    def _outcome(self) -> Array:
        return np.asarray(self.features.lifts[0] @ self.plain("outcome")[:, 0])

    def regression(self, *roles: str) -> LinearIV:
        """Least squares on the covariates and any further `roles`."""
        forms = np.hstack([self._exogenous[0], *(self._lifted(self.plain(role)) for role in roles)])
        return LinearIV.least_squares(
            self.gram, self._outcome, forms[:, independent_columns(inner_products(self.gram, forms))]
        )

    def bridge(
        self, outcome_proxies: Array, treatment_proxies: Array, distrusted: Array, common: Sequence[int] = ()
    ) -> LinearIV:
        """Fit the bridge in some forms of W, with some forms of Z as their instruments and some as covariates.

        The forms of W at the positions `common` get no product with the treatment.
        """
        exogenous = np.hstack([self._exogenous[0], self._lifted(distrusted)])
        own, shared = np.delete(outcome_proxies, list(common), 1), outcome_proxies[:, list(common)]
        endogenous = np.hstack([self._lifted(own), self.features.lifts[0] @ shared])
        forms = exogenous, endogenous, self._lifted(treatment_proxies)
        try:
            return LinearIV.solve(self.gram, self._outcome, *forms)
        except NotIdentifiedError as error:
            where = " within each treatment arm" if self.interacts else ""
            raise NotIdentifiedError(
                f"The treatment proxies ({listing(self.layout.names('treatment_proxies'))}) and the outcome "
                f"proxies ({listing(self.layout.names('outcome_proxies'))}) must vary together{where}, beyond "
                "the covariates, and here they do not at all."
            ) from error

    def inflation(self, rows: Rows, factors: int, spare: int = SPARSE_ROWS) -> float:
        """The small-sample factor of the smallest arm; refuses an arm too small for its bridge."""
        coefficients = self._exogenous[0].shape[1] + self._lifted(np.zeros((self.features.size, factors))).shape[1]
        rows.require(coefficients)
        if self.arm_sums is None:
            return rows.sampling.small_sample_factor(coefficients)
        treatment, sizes = self.layout.variable("treatment"), self.arm_sums[:, 0]
        own = 1 + self.layout.width("covariates") - len(self.main_effect_only)
        if sizes.min() < own + max(factors + 1, self.layout.width("treatment_proxies") + spare):
            raise DataError(
                f"Only {sizes.min():,.0f} rows have {treatment.name}={level_text(treatment.levels[sizes.argmin()])}, "
                f"too few for a bridge of their own with {own + factors:,} coefficients. Use fewer covariates, "
                "merge levels, or use method='2sls', which assumes a constant effect."
            )
        spent = max(coefficients / rows.n, (own + factors) / sizes.min())
        return rows.sampling.small_sample_factor(spent * rows.n)


@dataclass(frozen=True)
class LinearBridge:
    """h(w, a, x) = Σₛ Tₛ(a) · (1, x, w)' slopes[s], in the outcome's units."""

    slopes: Array

    @classmethod
    def of(cls, design: Design, fit: LinearIV) -> "LinearBridge":
        outcome = design.layout.variable("outcome")
        slopes = (fit.fitted @ design.features.lifts)[:, : 1 + design.layout.width(*BRIDGE_ROLES)] * outcome.scale
        slopes[0, 0] += outcome.centre
        return cls(slopes)

    def __call__(self, block: Block) -> Array:
        return np.vecdot(block.matrix(*BRIDGE_ROLES) @ self.slopes.T, block.matrix("treatment"))
