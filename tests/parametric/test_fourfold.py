"""The odds ratio with a categorical outcome proxy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import proxicausal as pc
from validation.families.parametric import hidden_illness, two_illnesses

ROLES = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w", "covariates": "x"}
SCORES = np.linspace(-4, 4, 33)
LAWS = {
    "two-valued": (np.array([-0.8, 1.2]), np.array([0.6, 0.4])),
    "normal": (SCORES, stats.norm.pdf(SCORES)),
    "skewed": (stats.gamma(2, -1.4, 0.7).ppf(stats.norm.cdf(SCORES)), stats.norm.pdf(SCORES)),
}


def population(law, on_outcome, on_proxy, level, proxy_effect=0.0):
    """Each cell's expected count among 100 million rows. The log odds ratio is 0.5."""
    (values, chances), cells = LAWS[law], pd.MultiIndex.from_product([[0, 1]] * 5, names=list("xzayw"))
    cells, u = cells.to_frame(index=False), values[:, None]
    x, z, a, y, w = cells.to_numpy().T
    of_outcome, of_proxy = level + 0.5 * a + on_outcome * u + 0.4 * x, on_proxy * u - 0.5 * x
    tables = np.exp(y * of_outcome + w * of_proxy + y * w * proxy_effect).reshape(len(u), -1, 4)
    tables = (tables / tables.sum(axis=2, keepdims=True)).reshape(len(u), -1)
    counts = chances @ (tables * expit((2 * z - 1) * 1.3 * u) * expit((2 * a - 1) * (0.8 * u + 0.4 * x)))
    return cells.assign(n=np.round(1e8 * counts / counts.sum()))


def fit(data, **keywords):
    return pc.proximal(data, **{**ROLES, "method": "logistic", **keywords})


def log_ratio(data, **keywords):
    return fit(data, **keywords).tidy().log_estimate[0]


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("design", [(1, 1, -1), (0.6, 1.5, -1), (1.2, 0.7, -0.5), (-1, 1.5, 0), (1, 1.5, -3, 0.3)])
def test_a_population_gives_the_odds_ratio_whatever_the_confounders_law(law, design):
    assert log_ratio(population(law, *design), counts="n") == pytest.approx(0.5, abs=0.008)


def test_two_stages_miss_it():
    assert abs(log_ratio(population("two-valued", 1, 1.5, -3), counts="n", safeguards="none") - 0.5) > 0.02


def test_the_standard_error_is_near_the_infinitesimal_jackknifes():
    data = population("two-valued", 0.6, 1.5, -1)
    found, steps = fit(data, counts="n", safeguards="ladder").tidy().iloc[0], np.diag(np.round(data.n / 100))
    moves = [log_ratio(data.assign(n=data.n + step), counts="n", safeguards="ladder") for step in steps]
    slopes = (np.array(moves) - found.log_estimate) / np.diag(steps)
    assert found.log_std_error == pytest.approx(np.sqrt(data.n @ slopes**2), rel=0.03)


def test_several_proxies_become_one():
    data, rng = hidden_illness(0, 20_000).data, np.random.default_rng(1)
    data = data.assign(copy=data.w ^ (rng.random(len(data)) < 0.3), z2=data.z + rng.standard_normal(len(data)))
    found = fit(data, outcome_proxies=["w", "copy"], treatment_proxies=["z", "z2"])
    assert "fourfold" in found.diagnostics["flexibility"].verdict
    assert found.tidy().log_estimate[0] == pytest.approx(log_ratio(data), abs=0.02)
    assert found.diagnostics["overidentification"].p_value > 0.01
    assert found.coefficients.term.iloc[-1] == "log odds of factor 1"


def test_sparse_tables_keep_the_two_stages():
    data = hidden_illness(0, 250, skewed=True).data
    assert log_ratio(data) == pytest.approx(log_ratio(data, safeguards="none"))


def test_with_several_factors_the_interval_allows_for_the_two_stages_bias():
    study = two_illnesses(0, 500_000)
    cells = study.data.round().value_counts().reset_index()
    found = pc.proximal(cells, **study.roles, method="logistic", counts="count")
    allowance = found.adjustments.set_index("name").loc["changing-spread"]
    assert found.tidy().conf_low[0] < 1.5 < allowance.conf_low_before
