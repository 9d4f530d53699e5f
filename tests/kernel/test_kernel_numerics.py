"""The pieces that kernel estimators share, each against a direct computation."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from benchmarks.baselines import kernel as dense
from proxicausal.equations.minimax import MomentEquations
from proxicausal.features.nystrom import Gaussian, Matern, Nystrom, Product, thinned
from proxicausal.features.splines import AdditiveBlock
from proxicausal.features.transforms import Warp, tail_imbalance
from proxicausal.numerics.order_statistics import weighted_quantiles
from proxicausal.numerics.ridge import RidgePath
from proxicausal.results.dose_response import Doses


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_kernels_follow_their_formulas(rng):
    left, right = rng.normal(size=(7, 3)), rng.normal(size=(5, 3))
    lengths = np.array([0.5, 2.0])
    expected = dense.matern(left[:, :1], right[:, :1], 1.3) * dense.gaussian(left[:, 1:], right[:, 1:], lengths)
    np.testing.assert_allclose(Product(Matern(1.3), Gaussian(lengths), 1)(left, right), expected, atol=1e-12)


@pytest.mark.parametrize("far", [250, 1e4])
def test_matern_on_a_line_does_not_overflow(far):
    points = np.array([[-far], [0], [far - 1], [far]])
    np.testing.assert_allclose(Matern(1.5)(points, points), dense.matern(points, points, 1.5), atol=1e-6)


def test_the_rank_grows_with_need_and_the_features_reproduce_the_kernel(rng):
    sizes = []
    for columns in (1, 2):
        points = rng.normal(size=(400, columns))
        nystrom = Nystrom.fit(Gaussian(), points, 400, seed=0)
        features = nystrom(points)
        assert np.abs(features @ features.T - Gaussian()(points, points)).mean() < 1e-5
        sizes.append(nystrom.size)
    assert sizes[0] < 25 < sizes[1] < 150


def test_landmarks_ignore_the_order_of_rows_and_treat_weights_as_repeats(rng):
    points, counts = rng.normal(size=(3000, 2)), rng.integers(1, 4, 3000)

    def landmarks(points, weight):
        rows, drawn = thinned(points, weight, 500)
        return Nystrom.fit(Gaussian(), points[rows], 30, 0, drawn).landmarks

    repeated = rng.permutation(np.repeat(points, counts, axis=0))
    np.testing.assert_array_equal(landmarks(points, counts), landmarks(repeated, np.ones(len(repeated))))


def test_the_ridge_path_equals_a_direct_solve(rng):
    x, y = rng.normal(size=(50, 5)), rng.normal(size=50)
    gram, target, prior = x.T @ x / 50, x.T @ y / 50, np.array([np.inf, 2, 0.5, 1, 0])
    path, inverse = RidgePath.of(gram, target, prior), np.linalg.inv(gram[:4, :4] + np.diag(0.3 / prior[:4]))
    np.testing.assert_allclose(path.coefficients(0.3), [*inverse @ target[:4], 0], atol=1e-12)
    bias = path.shrinkage_root(0.3)[:4]
    np.testing.assert_allclose(inverse @ gram[:4, :4] @ inverse + bias @ bias.T, inverse, atol=1e-12)


def test_the_deviance_and_cross_validation_are_those_of_the_rows(rng):
    n, penalties = 40, np.array([0.01, 0.1, 1.0])
    x, y = rng.normal(size=(n, 4)), rng.normal(size=n)
    path = RidgePath.of(x.T @ x / n, x.T @ y / n)
    deviances, errors = [], []
    for penalty in penalties:
        shape = np.eye(n) + x @ x.T / (n * penalty)
        unfitted = np.linalg.inv(shape)
        deviances.append(-2 * multivariate_normal(cov=shape * (y @ unfitted @ y / n)).logpdf(y))
        errors.append(n * np.log(np.mean((unfitted @ y) ** 2) / (np.trace(unfitted) / n) ** 2))
    np.testing.assert_allclose(np.diff(path.deviance(y @ y / n, n, penalties)), np.diff(deviances), atol=1e-9)
    np.testing.assert_allclose(path.cross_validation(y @ y / n, n, penalties), errors, atol=1e-9)


def test_unpenalised_whitened_moments_are_two_stage_least_squares(rng):
    z = rng.normal(size=(200, 4))
    xy = z @ rng.normal(size=(4, 3)) + rng.normal(size=(200, 3))
    equations = MomentEquations.whitened(z.T @ z / 200, z.T @ xy / 200, xy.T @ xy / 200, 200, ridge=0.0)
    solution = equations.solve(np.full(2, np.inf))
    expected = np.linalg.lstsq(z @ np.linalg.lstsq(z, xy[:, :2])[0], xy[:, 2])[0]
    np.testing.assert_allclose(solution.coefficients, expected)
    np.testing.assert_allclose(solution.gain @ z.T @ xy[:, 2] / 200, expected)


def test_bends_are_orthonormal_straight_in_the_tails_and_absent_for_indicators(rng):
    columns = np.column_stack([rng.normal(size=500), rng.integers(2, size=500), rng.integers(3, size=500)])
    block = AdditiveBlock.fit(columns)
    assert block.owners.tolist() == [0, 1, 2, 0, 0, 2]
    own = np.column_stack([np.ones(500), columns[:, 0], block.bends(columns)[:, :2]])
    np.testing.assert_allclose((own.T @ own / 500)[2:], np.eye(4)[2:], atol=1e-9)
    np.testing.assert_allclose(np.diff(block.bends(np.outer([5, 6, 7], np.ones(3))), 2, axis=0), 0, atol=1e-8)


def test_weighted_quantiles_are_those_of_repeated_rows(rng):
    values, counts, levels = rng.normal(size=40), np.resize([1, 3], 40), np.linspace(0, 1, 21)
    expected = np.quantile(np.repeat(values, counts), levels[[0, 5, 10, 15, 20]], method="averaged_inverted_cdf")
    np.testing.assert_allclose(weighted_quantiles(values, counts, levels)[::5], expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_warp_evens_out_a_skewed_column_and_can_be_undone(rng, sign):
    values, weight = sign * rng.lognormal(sigma=1.3, size=2000), np.ones(2000)
    warp, anywhere = Warp.fit(values, weight), np.linspace(-50, 50, 101)
    assert tail_imbalance(warp(values), weight) == pytest.approx(0, abs=1e-3)
    assert np.all(np.diff(warp(anywhere)) > 0)
    np.testing.assert_allclose(warp.inverse(warp(anywhere)), anywhere, atol=1e-9)


def test_doses_in_a_gap_or_beyond_the_data_are_not_supported(rng):
    values = np.concatenate([rng.uniform(0, 1, 500), rng.uniform(3, 4, 500)])
    doses = Doses.of(values, np.ones(1000), 1000)
    assert values.min() < doses.grid[0] < doses.grid[-1] < values.max()
    assert doses.supported(np.array([-0.1, 0.5, 2, 3.5, 4.1])).tolist() == [False, True, False, True, False]
