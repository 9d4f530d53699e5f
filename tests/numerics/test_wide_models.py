"""The shortcuts of wide models give the numbers of the plain way."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import proxicausal as pc
from proxicausal.datasets.parametric import binary_proxies, count_proxies
from proxicausal.equations.m_estimation import COSTLY_WIDTH
from proxicausal.numerics.arrays import MANY_FORMS, inner_products
from proxicausal.studies.bridges.parametric.space import MANY_CODES


def test_picking_out_features_is_the_matrix_product():
    rng, size = np.random.default_rng(0), MANY_FORMS + 20
    matrix = rng.standard_normal((size, size))
    left, right = (np.eye(size)[:, rng.permutation(size)[:-3]] * rng.standard_normal(size - 3) for _ in range(2))
    left[:, 0], left[:, 5], right[:2, 7] = 0, rng.standard_normal(size), 1
    np.testing.assert_allclose(inner_products(matrix, left, right), left.T @ matrix @ right, atol=1e-10)


def test_a_wide_search_with_levels_without_events_ends_where_newtons_does(monkeypatch):
    study, rng = count_proxies(2000, covariates=2), np.random.default_rng(0)
    codes = pd.DataFrame(rng.random((2000, COSTLY_WIDTH)) < 0.02).add_prefix("code")
    data = study.data.join(codes).assign(y=study.data["y"] * ~codes["code0"])
    roles = {**study.roles, "covariates": [*study.roles["covariates"], *codes]}
    quick = pc.proximal(data, **roles, method="log-linear")
    for limit in ("COSTLY_WIDTH", "GUESSED_WIDTH"):
        monkeypatch.setattr(f"proxicausal.equations.m_estimation.{limit}", np.inf)
    plain = pc.proximal(data, **roles, method="log-linear")
    assert "rare level" in " ".join(quick.sample.notes)
    pd.testing.assert_frame_equal(quick.tidy(), plain.tidy(), rtol=1e-7)


@pytest.mark.parametrize("method", ["log-linear", "logistic", "doubly-robust"])
def test_rare_codes_as_a_sparse_matrix_give_the_dense_numbers(monkeypatch, method):
    study, rng = (binary_proxies if method == "logistic" else count_proxies)(3000), np.random.default_rng(0)
    codes = pd.DataFrame(rng.random((3000, MANY_CODES)) < 0.04).add_prefix("code")
    data = study.data.join(codes).assign(weight=rng.uniform(0.5, 2, 3000), code1=codes["code1"] * 3 + 2)
    roles = {**study.roles, "covariates": [*codes, *study.roles["covariates"]], "weights": "weight", "method": method}
    quick = pc.proximal(data, **roles)
    monkeypatch.setattr("proxicausal.studies.bridges.parametric.space.MANY_CODES", np.inf)
    pd.testing.assert_frame_equal(quick.tidy(), pc.proximal(data, **roles).tidy(), rtol=1e-7)


def test_the_default_call_imports_nothing_heavy():
    """Before SciPy 1.17, its special functions bring its linear algebra with them."""
    code = (
        "import sys, scipy.special; needed = set(sys.modules);"
        "import proxicausal as pc; study = pc.datasets.linear_proxies(500);"
        "pc.proximal(study.data, **study.roles).summary(); print(*set(sys.modules) - needed)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"scipy.linalg", "scipy.optimize", "scipy.stats", "sklearn", "matplotlib", "formulaic"} & set(loaded)
