"""How the treatment proxies and the treatment move the outcome proxies.

Each direction in which they do is a hidden factor. A bridge is learnt from the way in which Z moves W
at a fixed treatment, so it is only as firm as the factor that Z then moves least.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from ....data import Block, Derived, Layout, Role, Rows, Sandwich, without_copies
from ....data.sampling import Sampling
from ....errors import NotIdentifiedError
from ....features.splines import AdditiveBlock
from ....inference.rank import ChiSquare, chi_square
from ....numerics.arrays import COLLINEAR_SHARE, Array, canonical_forms, orthonormal_forms, residual_forms, row_products
from ..factors import ROLES, Factors, features
from .inputs import KernelInputs

# Bends and products are instruments too, up to this many treatment proxies; for more they only dilute.
MOST_FLEXIBLE = 4
# Five knots follow a mean that turns twice over the doses.
DOSE_KNOTS = (0.05, 0.275, 0.5, 0.725, 0.95)


@dataclass(frozen=True)
class Movers:
    """Z, then its bends and its products with the treatment, then the functions of the treatment alone."""

    inputs: KernelInputs
    dose_splines: AdditiveBlock
    proxy_splines: AdditiveBlock | None

    @classmethod
    def fit(cls, inputs: KernelInputs, sample: Block) -> "Movers":
        z, dose = inputs.z.warped(sample), inputs.dose_warp(sample["treatment"])
        proxies = AdditiveBlock.fit(z, sample.weight) if z.shape[1] <= MOST_FLEXIBLE else None
        return cls(inputs, AdditiveBlock.fit(dose, sample.weight, DOSE_KNOTS), proxies)

    def __call__(self, block: Block) -> Array:
        z, dose = self.inputs.z.warped(block), self.inputs.dose_warp(block["treatment"])
        flexible = [self.proxy_splines.bends(z), row_products(dose[:, :1], z)] if self.proxy_splines else []
        return np.vstack([part.T for part in (z, *flexible, self.dose_splines(dose))]).T


@dataclass(frozen=True)
class ProxyTests:
    """What the probes of one fit show.

    Attributes:
        link: The test that, at a fixed treatment, Z does not move the bridge's weakest direction of W.
        f: Its F statistic, less what surplus instruments give by chance.
        variance: That of the log first-stage determinant, which has a slope for each arm compared.
        spare: Hansen's J, from the combinations of Z's own columns that the bridge did not need.
        residual: That no function of Z predicts the residual. It is conservative, as the bridge was fitted to such.
    """

    link: ChiSquare
    f: float
    variance: float
    spare: ChiSquare | None
    residual: ChiSquare


@dataclass(frozen=True)
class Probes:
    """Scores that ride on a fit's last pass: of the log determinant, of the log slope, then products with the residual.

    Attributes:
        forms: In the columns of `layout`: Z's weakest canonical variate, what it leaves of W's divided by
            their correlation, and the functions of Z, of which the first `spare` are as in `ProxyTests`.
        by_arm: One over the share of each arm that is compared; empty for a dose.
        df: The link's.
    """

    layout: Layout
    sampling: Sampling
    forms: Array
    by_arm: Array
    df: int
    spare: int

    def __call__(self, block: Block, residual: Array) -> Array:
        """One row a score."""
        mover, noise, *functions = self.forms.T @ features(block.under(self.layout)).T
        weight = self.by_arm[block.values("treatment")] if len(self.by_arm) else 1
        return np.vstack([mover * noise * weight, mover * noise, *(each * residual for each in functions)])

    def functions(self, block: Block) -> Array:
        """Those of Z, one row each."""
        return self.forms.T[2:] @ features(block.under(self.layout)).T

    def covariances(self, sandwich: Sandwich) -> Array:
        """Those of every score with the log determinant. The sandwich ends with these probes."""
        return sandwich.covariance[-self.forms.shape[1]]

    def tests(self, sandwich: Sandwich) -> ProxyTests:
        determinant, slope, *products = range(-self.forms.shape[1], 0)
        variances = np.maximum(np.diag(sandwich.covariance), COLLINEAR_SHARE**2)
        square = float(1 / variances[slope])
        # The better of two sets of instruments was taken.
        p_value = min(2 * float(special.fdtrc(self.df, self.sampling.df, square / self.df)), 1.0)
        f = max(square - self.df + 1, 1.0)

        def test(part: list[int]) -> ChiSquare:
            return chi_square(sandwich.mean[part], sandwich.covariance[np.ix_(part, part)], self.sampling.units)

        spare = test(products[: self.spare]) if self.spare else None
        return ProxyTests(
            ChiSquare(square, self.df, p_value), f, float(variances[determinant]) * square / f, spare, test(products)
        )


@dataclass(frozen=True, eq=False)
class CanonicalCorrelations:
    """`Factors` of the evened proxies, net of the covariates' terms: with Z's own columns, and with all `Movers`."""

    inputs: KernelInputs
    linear: Factors
    flexible: Factors
    dose_columns: int

    @classmethod
    def of(cls, rows: Rows, inputs: KernelInputs, sample: Block) -> "CanonicalCorrelations":
        stated, movers = rows.layout, Movers.fit(inputs, sample)

        def derived(name: str, values: Callable[[Block], Array]) -> Derived:
            labels = [f"{name} {j + 1}" for j in range(values(sample.take(slice(1))).shape[1])]
            return Derived(name, labels, stated.inputs(*ROLES), stated, values)

        if inputs.terms.nonlinear:
            curves = rows.adding(covariates=derived("curves", partial(_added_terms, inputs)))
            rows = without_copies(curves, {"covariates": Role.covariates(None)})
        roles = {**rows.layout.roles, "outcome_proxies": (derived("evened W", inputs.w.warped),)}
        plain, wide = (
            replace(rows, layout=replace(rows.layout, roles=roles | {"treatment_proxies": (derived("movers", z),)}))
            for z in (inputs.z.warped, movers)
        )
        rows.require(wide.layout.width(*ROLES))
        flexible = Factors.of(wide)
        added = wide.layout.positions(*ROLES)["treatment_proxies"][stated.width("treatment_proxies") :]
        linear = Factors.of(plain, np.delete(np.delete(flexible.gram, added, 0), added, 1))
        return cls(inputs, linear, flexible, movers.dose_splines.size)

    def test_beyond(self, rank: int) -> ChiSquare | None:
        """The stronger of the two tests, with Bonferroni's p-value."""
        made = [test for each in (self.linear, self.flexible) if (test := each.test_beyond(rank))]
        best = min(made, key=lambda test: test.p_value, default=None)
        return best and replace(best, p_value=min(len(made) * best.p_value, 1.0))

    def weakest(self, rank: int) -> tuple[float, Array, int]:
        """The least correlation of Z with the leading `rank` directions of W at a fixed treatment, its variates and df.

        Z's own columns are taken, unless its other functions make the link clearer.
        """
        found = []
        for instruments in self._instruments:
            left, right, correlations = self._variates(instruments, rank)
            if len(correlations) >= rank:
                pair = np.column_stack([left[:, rank - 1], right[:, rank - 1]])
                found.append((max(float(correlations[rank - 1]), COLLINEAR_SHARE), pair, left.shape[1] - rank + 1))
        none, n = (COLLINEAR_SHARE, self.flexible.variates[1][:, [0, 0]], 1), self.flexible.rows.effective_n
        # Wilson and Hilferty's normal score, since both p-values may round to zero.
        return max(found, key=lambda each: (np.cbrt(n * each[0] ** 2 / each[2]) - 1) * each[2] ** 0.5, default=none)

    def probes(self, rank: int, arms: Sequence[int]) -> Probes:
        """`arms` are those compared, if there are any."""
        rows, (own, every), (correlation, pair, df) = self.flexible.rows, self._instruments, self.weakest(rank)
        spare, counts = self._variates(own, rank)[0][:, rank:], np.array(rows.layout.variable("treatment").counts)
        functions = orthonormal_forms(self.flexible.gram, np.hstack([spare, every]))
        forms = np.column_stack([pair[:, 0], pair[:, 1] / correlation - pair[:, 0], functions])
        by_arm = np.isin(np.arange(len(counts)), arms) * counts.sum() / counts if self.inputs.arms else counts[:0]
        return Probes(rows.layout, rows.sampling, forms, by_arm, df, spare.shape[1])

    def leading(self, inputs: KernelInputs, rank: int) -> KernelInputs:
        """With `rank` directions of W, and Z reduced to one more: a redundant proxy only adds noise to a kernel."""
        factors, (own, _) = self.flexible, self._instruments
        w = replace(inputs.w, axes=factors.directions[:, :rank])
        if own.shape[1] <= rank + 1 and not inputs.multipliers.size:  # those multiply the leading direction
            return replace(inputs, w=w)
        variates = canonical_forms(
            factors.gram, factors.net(self._z), factors.net(factors.forms("outcome_proxies", "treatment"))
        )
        return replace(inputs, w=w, z=replace(inputs.z, axes=self._z.T @ variates[0][:, : rank + 1]))

    @property
    def _z(self) -> Array:
        return self.flexible.forms("treatment_proxies")[:, : self.inputs.layout.width("treatment_proxies")]

    @cached_property
    def _instruments(self) -> tuple[Array, Array]:
        """What the treatment and the covariates leave of Z, and of all its functions."""
        own = self._at_fixed_treatment(self._z)
        if not own.shape[1]:
            raise NotIdentifiedError("The proxies do not vary beyond what the treatment and the covariates explain.")
        return own, self._at_fixed_treatment(self.flexible.forms("treatment_proxies")[:, : -self.dose_columns])

    def _at_fixed_treatment(self, forms: Array) -> Array:
        factors, gram = self.flexible, self.flexible.gram
        dose = factors.forms("treatment_proxies")[:, -self.dose_columns :]
        given = orthonormal_forms(gram, np.hstack([np.eye(len(gram), 1), factors.forms("covariates"), dose]))
        left = residual_forms(gram, forms, given)
        return left[:, np.vecdot(left.T, left.T @ gram) > COLLINEAR_SHARE * np.vecdot(forms.T, forms.T @ gram)]

    def _variates(self, instruments: Array, rank: int) -> tuple[Array, Array, Array]:
        w = self._at_fixed_treatment(self.flexible.variates[1][:, :rank])
        return canonical_forms(self.flexible.gram, instruments, w)


def _added_terms(inputs: KernelInputs, block: Block) -> Array:
    return inputs.terms(block)[1][:, 1 + inputs.layout.width("covariates") :]
