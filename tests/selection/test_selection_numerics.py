import numpy as np
import pytest
from scipy.stats import chi2

from benchmarks.baselines import selection as paper_style
from proxicausal.datasets.selection import many_treatments, six_treatments
from proxicausal.studies.selection.candidates import Pool, Shape
from proxicausal.studies.selection.pooling import ProxyFits
from proxicausal.studies.selection.stacked_blocks import rank_statistics
from proxicausal.studies.selection.structure.linked_factors import LinkSearch, score_weight_covariance


def test_stacked_rank_tests_agree_with_one_at_a_time():
    covariance = six_treatments(500).data.cov().to_numpy()
    left, right = np.array([[0, 1, 2], [5, 3, 1]]), np.array([[3, 6], [0, 2]])
    statistics, df = rank_statistics(covariance, left, right, 1, 500)
    expected = [paper_style.bartlett_p_value(covariance, 500, *sides, 1) for sides in zip(left, right, strict=True)]
    np.testing.assert_allclose(chi2.sf(statistics, df), expected, rtol=1e-5)


def test_the_estimate_is_the_ratio_of_determinants_with_the_variance_of_two_stage_least_squares():
    table = many_treatments(400, treatments=5, confounders=2).data.to_numpy()
    table = table - table.mean(axis=0)
    covariance = table.T @ table / 400
    fits = ProxyFits.of(covariance, 0, 5, np.array([[1, 2]]), np.array([[3, 4]]), 2)
    assert fits.estimates[0] == pytest.approx(paper_style.determinant_ratio(covariance, 0, [1, 2], [3, 4]), rel=1e-5)
    solver = np.linalg.solve(table[:, :3].T @ table[:, [0, 3, 4]], table[:, :3].T)
    residuals = table[:, 5] - table[:, [0, 3, 4]] @ solver @ table[:, 5]
    assert fits.variances[0] / 400 == pytest.approx(residuals.var() * solver[0] @ solver[0], rel=1e-5)


@pytest.mark.parametrize("shape", [Shape(1, 1, 1), Shape(2, 2), Shape(3, 3, 1)])
def test_every_disjoint_set_is_tried_once(shape):
    table = np.hstack(list(vars(Pool(np.arange(7)).candidates(shape)).values()))
    assert len(np.unique(table, axis=0)) == len(table) == shape.count(7)
    assert all(len(set(row)) == shape.size for row in table.tolist())


def test_the_factor_model_recovers_a_population():
    truth = many_treatments(10, seed=1, treatments=12, confounders=2).truth
    spread, paths = np.sqrt(np.diag(truth["covariance"])[:-1]), np.linalg.inv(np.eye(12) - truth["edges"])
    scales = np.outer(spread, spread)
    fit = LinkSearch(truth["covariance"][:-1, :-1] / scales, 1e6, 2).from_anchors()
    assert fit.n_links > 2
    np.testing.assert_allclose(fit.noise * scales, paths @ paths.T, atol=1e-4)


def test_the_covariance_of_the_score_weights_is_that_of_repeated_samples():
    rng, loadings = np.random.default_rng(0), np.linspace(0.5, 0.8, 5)[:, None]
    covariance = loadings @ loadings.T + np.diag(1 - loadings[:, 0] ** 2)
    weights = []
    for _ in range(300):
        sample = np.cov(rng.multivariate_normal(np.zeros(5), covariance, 2000).T)
        fitted = LinkSearch(sample, 2000, 1).from_no_links().loadings[:, 0]
        weights.append(np.linalg.solve(sample, fitted * np.sign(fitted[0])))
    expected = score_weight_covariance(covariance, loadings, np.zeros((5, 5), dtype=bool), 5, 2000)[:, 0, :, 0]
    np.testing.assert_allclose(np.var(weights, axis=0), np.diag(expected), rtol=3 * np.sqrt(2 / 300))


def test_the_score_for_a_further_factor_is_standard_normal_without_one():
    rng = np.random.default_rng(0)
    loadings, direction = rng.uniform(0.5, 1, (8, 1)), rng.standard_normal(8)
    samples = (loadings * rng.standard_normal(1000) + rng.standard_normal((8, 1000)) for _ in range(200))
    scores = [
        LinkSearch(np.corrcoef(each), 1000, 1).from_no_links().further_factor_score(direction) for each in samples
    ]
    assert abs(np.mean(scores)) < 0.2
    assert np.std(scores) == pytest.approx(1, abs=0.15)
