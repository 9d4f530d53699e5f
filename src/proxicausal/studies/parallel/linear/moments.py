"""The second and third moments of the treatment and the outcomes, and their sampling error.

Everything is in terms of W = (x, R₁, …, R_p): the treatment net of the covariates, and each outcome
net of both, all with unit variance. If only the confounder is skewed, E[W ⊗ W ⊗ W] = κ ℓ ⊗ ℓ ⊗ ℓ,
where ℓ is the covariance of W with q, the most skewed combination of W with unit variance.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from ....data import Block, Rows
from ....inference.estimates import Estimates
from ....inference.intervals import wald_test
from ....inference.rank import ChiSquare
from ....numerics.arrays import Array, residual_forms
from .characteristic import TiltedMeans, best_frequency, waves
from .skewness import DAMPING, damped_cube_slopes, damped_cubes, most_skewed_direction

ROLES = ("covariates", "treatment", "outcomes")
# The residuals are tallied in bins of a quarter of a standard deviation, out to five.
BIN_EDGES = np.linspace(-5, 5, 41)
# Third moments that miss rank one by less than this share are a population's: no sample comes so close.
EXACT_SHARE = 1e-7


@dataclass(frozen=True)
class SkewLoadings:
    """ℓ; and `sampling`, the estimates of Σ's upper triangle and then of ℓ, with their covariance."""

    values: Array
    sampling: Estimates


@dataclass(frozen=True)
class ResidualMoments:
    """What the estimates and the checks need of the rows.

    Attributes:
        covariance: Σ = E[W W'].
        loadings: ℓ from third moments ("cubic"); from the "characteristic" function; and the latter
            "extrapolated" by as much again as it moves from half the frequency.
        slopes: The regression coefficient of each outcome on x, in the units of W.
        units: What turns such a coefficient into the user's units.
        any_skewness: The test that W is symmetric.
        one_source: The test that nothing uncorrelated with q has a third moment.
        linearity: The test that ℓ is the same at half the frequency.
        skewness: That of the treatment and of each outcome, net of the covariates alone.
        histograms: The share of those same residuals in each bin of `BIN_EDGES`.
        exact: The model holds to rounding error.
    """

    covariance: Array
    slopes: Array
    units: Array
    loadings: Mapping[str, SkewLoadings]
    any_skewness: ChiSquare
    one_source: ChiSquare
    linearity: ChiSquare
    skewness: Estimates
    histograms: Array
    exact: bool

    @classmethod
    def of(cls, rows: Rows) -> "ResidualMoments":
        """Three passes after the Gram matrix: third moments, tilted means, and then every influence value."""
        forms, covariance, slopes, units = _residuals(rows)
        d, root = len(covariance), np.linalg.cholesky(covariance)
        whiten = np.linalg.inv(root)
        probes, plain = _probes(covariance), _net_of_covariates(slopes)
        sums = rows.reduce(partial(_third_moments, forms, whiten, probes, plain), d * d + 20)
        tensor, cube_slopes, histograms = (total / rows.n for total in sums)
        tensor = tensor.reshape(d, d, d)
        direction, kappa = most_skewed_direction(tensor)
        misfit = np.linalg.norm(tensor - kappa * np.einsum("a,b,c", direction, direction, direction))
        loadings, skewed = root @ direction, direction @ whiten
        free = _free_of_confounder(covariance, loadings, skewed)
        frequency = best_frequency(covariance, loadings, max(kappa, EXACT_SHARE), rows.effective_n)
        sums = rows.reduce(partial(_bounded_moments, forms, frequency, skewed, free))
        wave_means, wave_totals, free_slopes = (total / rows.n for total in sums)
        tilted = TiltedMeans.of(frequency, skewed, wave_means, wave_totals)
        scores = _MomentScores(
            forms, covariance, loadings, max(kappa, EXACT_SHARE), tilted, probes, cube_slopes, free, free_slopes, plain
        )

        sizes = np.cumsum([d * (d + 1) // 2, d, d, d, len(cube_slopes), 2 * d, d])
        second, cubic, characteristic, change, symmetry, source, residual = np.split(np.arange(sizes[-1]), sizes[:-1])
        sandwich, sampling = rows.sandwich(scores, width=int(sizes[-1])), rows.sampling
        inflation = sampling.small_sample_factor(forms.shape[1] - d + 2)

        def spread(places: Array) -> Array:
            return np.asarray(sandwich.covariance[places][:, places])

        def estimated(found: Array, places: Array, added: float = 0.0) -> SkewLoadings:
            forms = np.eye(sizes[-1])[np.concatenate([second, places])]
            forms[-d:, change] = added * np.eye(d)
            found = found + added * (whole - half)
            values = np.concatenate([covariance[np.triu_indices(d)], found])
            # A few far rows can make the loadings' variance, which is then itself uncertain.
            df = float(np.median(sandwich.df[places]))
            return SkewLoadings(
                found, Estimates(values, forms @ sandwich.covariance @ forms.T, df, inflation=inflation)
            )

        whole, half = tilted.loadings
        # Both sets of loadings give q a loading of 1, so one of their differences is redundant.
        kept = np.arange(d) != np.abs(skewed).argmax()
        return cls(
            *(covariance, slopes, units),
            loadings={
                "cubic": estimated(loadings, cubic),
                "characteristic": estimated(whole, characteristic),
                "extrapolated": estimated(whole, characteristic, 1),
            },
            any_skewness=_hotelling(sandwich.mean[symmetry], spread(symmetry), rows),
            one_source=_hotelling(sandwich.mean[source], spread(source), rows),
            linearity=_hotelling((whole - half)[kept], spread(change[kept]), rows),
            skewness=Estimates(sandwich.mean[residual], spread(residual), sampling.df),
            histograms=histograms,
            exact=bool(kappa > EXACT_SHARE and misfit < EXACT_SHARE * kappa),
        )

    def gradients(self) -> tuple[Array, Array]:
        """The gradient, in `SkewLoadings.sampling`, of each entry of Σ and of ℓ."""
        d = len(self.covariance)
        unit, place = np.eye(d * (d + 3) // 2), np.zeros((d, d), dtype=int)
        left, right = np.triu_indices(d)
        place[left, right] = place[right, left] = np.arange(len(left))
        return unit[place], unit[-d:]


def _residuals(rows: Rows) -> tuple[Array, Array, Array, Array]:
    """The forms of W (one row each), Σ, the slopes and their units."""
    layout, gram = rows.layout, rows.role_gram(*ROLES)
    start, unit = 1 + layout.width("covariates"), np.eye(len(gram))
    net = residual_forms(gram, unit[:, start:], unit[:, :start])
    cross = net.T @ gram @ net[:, 0]
    net[:, 1:] -= np.outer(net[:, 0], cross[1:] / cross[0])
    covariance = net.T @ gram @ net
    spread = np.sqrt(np.diag(covariance))
    scales = spread * [layout.variables[name].scale for name in layout.names("treatment", "outcomes")]
    slopes = cross[1:] / (spread[0] * spread[1:])
    return (net / spread).T, covariance / np.outer(spread, spread), slopes, scales[1:] / scales[0]


def _probes(covariance: Array) -> Array:
    """Three uncorrelated combinations in which to look for skewness: x, and two principal components of R.

    They are chosen by second moments alone, so the test need not allow for a search.
    """
    sizes, components = np.linalg.eigh(covariance[1:, 1:])
    probes = np.zeros((3, len(covariance)))
    probes[0, 0], probes[1:, 1:] = 1, (components[:, -2:] / np.sqrt(sizes[-2:])).T
    return probes


def _net_of_covariates(slopes: Array) -> Array:
    """The treatment and each outcome, net of the covariates only, as combinations of W with unit variance."""
    plain = np.eye(len(slopes) + 1)
    plain[1:, 0] = slopes
    return plain / np.linalg.norm(plain, axis=1, keepdims=True)


def _free_of_confounder(covariance: Array, loadings: Array, skewed: Array) -> Array:
    """For the treatment and each outcome, the combination uncorrelated with q that best shows its error."""
    best = np.linalg.inv(covariance)
    best[0] = np.eye(len(best))[0]
    best -= np.outer(best @ loadings, skewed)
    spread = np.sqrt(np.maximum(np.vecdot(best, best @ covariance), np.finfo(float).eps))
    return best / spread[:, None]


def _values(forms: Array, block: Block) -> Array:
    return np.asarray(forms @ block.matrix(*ROLES).T)


def _third_moments(forms: Array, whiten: Array, probes: Array, plain: Array, block: Block) -> tuple[Array, ...]:
    values = _values(forms, block)
    white, bins = whiten @ values, len(BIN_EDGES) - 1
    tensor = block.cross((white[:, None] * white).reshape(-1, len(block)).T, white.T)
    # The first and last places collect what lies beyond the edges.
    places = np.clip((plain @ values - BIN_EDGES[0]) / (BIN_EDGES[1] - BIN_EDGES[0]) + 1, 0, bins + 1).astype(np.intp)
    histograms = np.array([np.bincount(place, block.weight, bins + 2)[1:-1] for place in places])
    return tensor, damped_cube_slopes(probes @ values, block.weight), histograms


def _bounded_moments(forms: Array, frequency: float, skewed: Array, free: Array, block: Block) -> tuple[Array, ...]:
    """The sums behind the tilted means; and those of g, (F g)′ and q g′, which centre the test of one source."""
    values = _values(forms, block)
    q, errors = skewed @ values, free @ values
    turns, bell = waves(frequency, q).T, _bell(errors)
    squares = bell * bell
    height, slope = block.sum(bell.T), -2 / DAMPING * (errors * squares) @ (q * block.weight)
    return block.cross(turns, values.T), block.sum(turns), np.array([height, 2 * block.sum(squares.T) - height, slope])


def _bell(errors: Array) -> Array:
    """An even g. For errors F that are symmetric and free of the confounder, F g(F) and q g(F) have mean zero."""
    return np.asarray(DAMPING / (DAMPING + errors * errors))


@dataclass(frozen=True)
class _MomentScores:
    """Influence values of Σ, of each ℓ and of its change; then three tests' moments. All allow for the centring."""

    forms: Array
    covariance: Array
    loadings: Array
    kappa: float
    tilted: TiltedMeans
    probes: Array
    cube_slopes: Array
    free: Array
    free_slopes: Array
    plain: Array

    def __call__(self, block: Block) -> Array:
        values = _values(self.forms, block)
        q, probes, free, plain = (each @ values for each in (self.tilted.skewed, self.probes, self.free, self.plain))
        bell, (whole, half) = _bell(free), self.tilted.influence(values, q)
        height, odd_slope, even_slope = self.free_slopes[..., None]
        parts = [
            *(values[i] * values[i:] - self.covariance[i, i:, None] for i in range(len(values))),
            (values - self.loadings[:, None] * q) * ((q * q - 1) / self.kappa),
            whole,
            whole - half,
            damped_cubes(probes) - self.cube_slopes @ probes,
            free * (bell - odd_slope),
            q * (bell - height) - even_slope * free,
            plain * (plain * plain - 3),
        ]
        return np.concatenate(parts).T


def _hotelling(means: Array, covariance: Array, rows: Rows) -> ChiSquare:
    """The test of zero means, referred to F: with few clusters the χ² would be out of reach."""
    units, df = rows.units, len(means)
    statistic, _ = wald_test(means, covariance)
    ceiling = units / rows.sampling.correction
    if units <= df:
        return ChiSquare(statistic, df, 1.0)
    return ChiSquare(statistic, df, float(special.betaincc(df / 2, (units - df) / 2, min(statistic / ceiling, 1))))
