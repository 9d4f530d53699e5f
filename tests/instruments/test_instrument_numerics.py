import numpy as np
import pytest
from scipy import special
from scipy.stats import multivariate_normal

from proxicausal.equations.ard_ridge import FREE, ARDRidge
from proxicausal.equations.minimax import MomentEquations
from proxicausal.studies.instruments.kiv.posterior import AMPLITUDES, Posterior
from proxicausal.studies.instruments.kiv.surface import waves
from proxicausal.studies.instruments.mekiv.kotlarski import Kotlarski, gram_charlier

FREQUENCIES = 0.3 * np.arange(1, 21)
ORDERS = np.arange(2, 6)
SERIES = np.array([0.1, 0.25, 0.15, 0.02])


def hermite_law(variance, series, nodes=40):
    """Quadrature nodes and weights of the law with that Gram–Charlier series."""
    points, weights = np.polynomial.hermite_e.hermegauss(nodes)
    factor = np.polynomial.hermite_e.hermeval(points, [1, 0, *(series / np.sqrt(special.factorial(ORDERS)))])
    return np.sqrt(variance) * points, weights * factor / weights.sum()


def test_waves_are_complex_exponentials():
    values = np.random.default_rng(0).normal(size=50)
    np.testing.assert_allclose(waves(values, FREQUENCIES), np.exp(1j * np.outer(FREQUENCIES, values)), atol=1e-13)


def test_the_series_is_the_transform_of_its_density():
    points, weights = hermite_law(0.6, SERIES)
    found = gram_charlier(FREQUENCIES, np.array([0.6]), ORDERS, SERIES[:, None])[:, 0]
    np.testing.assert_allclose(found, np.exp(1j * np.outer(FREQUENCIES, points)) @ weights, atol=1e-10)


def test_a_wild_series_stays_inside_the_unit_circle():
    assert np.abs(gram_charlier(FREQUENCIES, np.ones(1), ORDERS, 50 * SERIES[:, None])).max() == pytest.approx(1)


def test_the_identity_returns_the_series_exactly_in_a_population():
    """The first error's spread depends on u; the second is skewed and has an offset."""
    points, mass = hermite_law(0.6, SERIES)
    u, sign, second = (each.ravel() for each in np.meshgrid(points, [-1, 1], [-0.2, 1.5], indexing="ij"))
    weight = np.einsum("i,j,k->ijk", mass, [0.5, 0.5], [0.7, 0.3]).ravel()
    a, b, variance = u + sign * (0.5 + 0.3 * np.tanh(u)), u + second, np.full(len(u), 0.6)
    terms, target = Kotlarski.fit(a, b, variance, np.abs(weight), ORDERS, 1e4).equations(a, b, variance)
    np.testing.assert_allclose(np.linalg.solve((terms @ weight).T, target @ weight), SERIES, atol=1e-8)


def test_relevance_finds_the_group_that_matters():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2000, 41))
    table = np.column_stack([features, 3 * features[:, 0] + features[:, 1:21] @ rng.normal(0, 0.5, 20)])
    table[:, -1] += rng.normal(size=2000)
    equations = MomentEquations.regression(table.T @ table / 2000, 2000)
    found = ARDRidge.of(equations, np.repeat([FREE, 0, 1], [1, 20, 20]))
    assert found.variances[0] == np.inf
    assert found.variances[1] == pytest.approx(0.25, rel=0.6)
    assert 0 < found.variances[-1] < 1e-3
    assert found.noise == pytest.approx(1, abs=0.1)
    penalty = np.diag(found.noise / found.variances)
    direct = np.linalg.solve(features.T @ features + penalty, features.T @ table[:, -1])
    np.testing.assert_allclose(found.coefficients, direct, atol=1e-10)


def test_a_posterior_about_another_centre_is_the_dense_gaussian_one():
    rng, n = np.random.default_rng(0), 30
    x, y, centre = rng.normal(size=(n, 4)), rng.normal(size=n), rng.normal(size=4)
    both = np.column_stack([x, y])
    equations, prior = MomentEquations.regression(both.T @ both / n, n), np.array([1, 0.5, 0.2, 0.1])
    plain = Posterior.of(equations, np.ones(1), [prior], noise=2.0)
    moved = plain.about(centre, equations)
    for k in (3, 10):
        spread = np.diag(AMPLITUDES[k] * prior)
        covariance = x @ spread @ x.T + 2 * np.eye(n)
        densities = [multivariate_normal(mean, covariance).logpdf(y) for mean in (np.zeros(n), x @ centre)]
        assert moved.log_likelihood[0, k] - plain.log_likelihood[0, k] == pytest.approx(densities[1] - densities[0])
        expected = spread @ x.T @ np.linalg.solve(covariance, y - x @ centre)
        np.testing.assert_allclose(moved.mean(np.eye(len(AMPLITUDES))[k]), expected, atol=1e-10)
