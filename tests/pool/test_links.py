from itertools import product

import numpy as np
import pandas as pd
import pytest

from proxicausal.data import Role, prepare
from proxicausal.equations.links import BentColumns, Links, knots, score_weights

LOADINGS = np.array([[0.7], [0.6], [-0.7], [0.5], [0.7], [0.6], [0], [0]])
HALVES = np.array([[[1, 0, 1, 0, 1, 0, 0, 0], [0, 1, 0, 1, 0, 1, 0, 0]]], dtype=bool)


def bent_columns(values):
    data = pd.DataFrame(values).add_prefix("v")
    rows = prepare(data, {"candidates": Role(list(data.columns)), "covariates": Role.covariates(None)})
    return rows, BentColumns.of(rows, lambda block: block["candidates"].T, values.shape[1])


def curved_world(rng, n):
    """Six proxies, and two variables that share a curve in the factor and nothing else."""
    u = rng.standard_normal(n)
    signals = np.column_stack([*(1.5 * each * u for each in LOADINGS[:6, 0]), u + u**2 / 2, u - u**2 / 2])
    return signals + rng.standard_normal((n, 8))


@pytest.mark.parametrize("pair", [(6, 7), (0, 7), (0, 1), (1, 3)])
def test_a_link_is_the_covariance_of_two_instrumented_residuals_without_the_pair_itself(pair):
    rows, columns = bent_columns(curved_world(np.random.default_rng(0), 4000))
    features = (columns.forms.T @ columns.powers(rows.collect(["candidates"]))).reshape(4, 8, -1)
    weights = score_weights(LOADINGS)[0] * ~np.isin(np.arange(8), pair)[:, None]
    w, z = (np.einsum("vt,tvn->tn", weights * half[:, None], features)[:2] for half in HALVES[0])
    own = features[0, list(pair)]
    left, right = (own - np.linalg.solve(b @ a.T, b @ own.T).T @ a for a, b in ((w, z), (z, w)))
    found = Links.of(columns.gram, LOADINGS, HALVES, np.array(pair)[:, None], n=1e9, bends=1)
    assert found.values[0, 0] == pytest.approx(np.mean(left[0] * right[1] + left[1] * right[0]) / 2)


def test_bends_remove_the_link_that_a_curve_makes():
    _, columns = bent_columns(curved_world(np.random.default_rng(1), 20_000))
    line, bent = (Links.of(columns.gram, LOADINGS, HALVES, np.array([[6], [7]]), 20_000, k) for k in (0, 3))
    assert line.values[0, 0] < -0.15
    assert abs(bent.values[0, 0]) < 3 * bent.spreads[0, 0] / np.sqrt(20_000)


def test_the_spread_of_a_link_is_that_of_its_errors():
    rng, n, pairs = np.random.default_rng(2), 1000, np.array(list(product(range(6), (6, 7)))).T
    scores = []
    for _ in range(60):
        values = rng.standard_normal((n, 1)) + rng.standard_normal((n, 8))
        found = Links.of(bent_columns(values)[1].gram, np.abs(LOADINGS), HALVES, pairs, n)
        scores.append(found.values / found.spreads * np.sqrt(n))
    assert 0.88 < np.std(scores) < 1.12


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ([[1, 0, 0], [0.6, 1, 0], [0.36, 0.6, 1]], []),  # a chain
        ([[1, 0, 0, 0], [0.8, 1, 0, 0], [0.8, 0, 1, 0], [0.8, 0, 0, 1]], []),  # a measured common cause
        ([[0.8, 1, 0, 0], [0.8, 0, 1, 0], [0.8, 0, 0, 1]], [[0, 1, 2]]),  # a hidden one
    ],
)
def test_only_a_hidden_cause_makes_a_knot(paths, expected):
    covariance = np.array(paths) @ np.array(paths).T
    assert list(knots(covariance, covariance != 0, 5000)) == expected
