import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import proxicausal as pc
from proxicausal.cli import main
from validation.families.calibration import vignette_gaps

COLUMNS = {"estimate": "estimate", "std_error": "std_error", "truth": "truth"}


def alike(count=6, own=0.1):
    estimates = np.r_[0.9, np.random.default_rng(0).normal(0.2, 1, count)]
    return pd.DataFrame({"estimate": estimates, "std_error": own, "truth": np.r_[np.nan, np.zeros(count)]})


def test_the_plug_in_matches_the_ohdsi_vignettes():
    folder = Path(os.environ.get("PROXICAUSAL_DATA", "")) / "calibration"
    if not folder.is_dir():
        pytest.skip("PROXICAUSAL_DATA has no calibration/ folder")
    assert vignette_gaps(folder).max() < 2e-4


def test_with_equal_errors_the_plug_in_is_normal_and_the_default_is_students_prediction_interval():
    table = alike(own=1e-3)
    controls, centre = table.estimate[1:], 0.9 - table.estimate[1:].mean()
    plain, default = (pc.calibrate(table, **COLUMNS, safeguards=each).tidy().iloc[0] for each in ("none", "default"))
    assert (plain.estimate, plain.std_error) == pytest.approx((centre, controls.std(ddof=0)))
    law = stats.t(5, centre, controls.std() * np.sqrt(1 + 1 / 6))
    assert (default.conf_low, default.conf_high) == pytest.approx(law.interval(0.95), rel=1e-4)
    assert default.p_value == pytest.approx(2 * min(law.cdf(0), law.sf(0)), rel=1e-4)


def test_the_p_value_is_the_level_at_which_the_set_reaches_no_effect():
    simulation = pc.datasets.control_estimates(10, positive=True, seed=3)
    p_value = pc.calibrate(simulation.data, **simulation.roles).tidy().p_value[0]
    found = pc.calibrate(simulation.data, **simulation.roles, alpha=p_value, scale="ratio")
    assert found.confidence_set.low == pytest.approx(1)


def test_positive_controls_that_the_analysis_cannot_see_leave_the_effect_unbounded():
    simulation = pc.datasets.control_estimates(10, positive=True)
    blind = simulation.data.assign(estimate=lambda d: d.estimate - d.truth.fillna(0))
    assert not pc.calibrate(blind, **simulation.roles).confidence_set.bounded


@pytest.mark.parametrize(
    ("scale", "family"), [("difference", "Gaussian"), ("ratio", "Poisson"), ("odds-ratio", "Binomial")]
)
def test_rows_get_the_regression_of_their_scale(scale, family):
    simulation = pc.datasets.control_outcomes(1500, controls=4)
    data = simulation.data.assign(none=0, treated_only=lambda d: d.w1 * d.a, site=lambda d: (d.index < 12) * 1)
    roles = simulation.roles | {"scale": scale, "covariates": ["x1", "site"]}
    roles["outcome_proxies"] = [*roles["outcome_proxies"], "none", "treated_only"]
    found = pc.calibrate(data, **roles)
    assert found.details["unused_controls"] == ["none", "treated_only"][: 1 + (scale != "difference")]
    design = sm.add_constant(data[["a", "x1", "site"]])
    fits = [sm.GLM(data[name], design, getattr(sm.families, family)()).fit(cov_type="HC0") for name in ("y", "w2")]
    unit = fits[0].resid_response.std() / fits[1].resid_response.std() if scale == "difference" else 1
    own = found.estimates.set_index("term").loc["w2"]
    expected = fits[1].params["a"] * unit, fits[1].bse["a"] * unit * np.sqrt(1500 / 1496)
    assert (own.estimate, own.std_error) == pytest.approx(expected, rel=1e-3)


def test_rows_and_their_table_of_estimates_agree():
    simulation = pc.datasets.control_outcomes(2000, controls=6, binary=False)
    data = simulation.data.assign(w5=lambda d: d.w5 + d.a, w6=lambda d: 10 * (d.w6 + 2 * d.a))
    roles = simulation.roles | {"outcome_proxies": ["w1", "w2", "w3", "w4"], "positive_controls": {"w5": 1, "w6": 20}}
    found = pc.calibrate(data, **roles)
    assert found.details["slope"] == pytest.approx(1, abs=0.2)
    assert pc.calibrate(found.estimates, **COLUMNS).confidence_set[0] == pytest.approx(found.confidence_set[0])


def test_a_file_of_estimates_on_the_command_line(tmp_path, capsys):
    table = alike().assign(name=list("Yabcdef"))
    table.loc[7] = [np.nan, np.nan, 0, "lost"]
    table.to_csv(tmp_path / "estimates.csv", index=False, sep=";", decimal=",", na_rep="NA")
    words = ["--estimate", "estimate", "--std-error", "std_error", "--truth", "truth", "--term", "name"]
    assert main(["calibrate", str(tmp_path / "estimates.csv"), *words]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert pc.calibrate(table, **COLUMNS, term="name").headline() in printed
    assert "finite estimate: lost" in printed


@pytest.mark.parametrize(
    ("table", "keywords", "message"),
    [
        (alike().fillna(1), {}, "Every row has a truth"),
        (alike().eval("truth = truth + 1"), {"scale": "ratio"}, "given as logs"),
        (alike(2), {}, "at least 3"),
        (alike(own=-1), {}, "holds -1"),
        (alike().astype({"truth": object}).replace(0, "no"), {}, "must hold numbers"),
        (alike(), {"weights": "std_error"}, "cannot honour weights"),
        (alike(), {"treatment": "a"}, "Give either"),
    ],
)
def test_wrong_tables_are_refused(table, keywords, message):
    with pytest.raises(pc.DataError, match=message):
        pc.calibrate(table, **COLUMNS, **keywords)
