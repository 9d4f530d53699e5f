import json

import numpy as np
import pandas as pd
import pytest

import proxicausal as pc
from proxicausal.cli import main
from proxicausal.datasets import cohort_proxies

STUDY, LATE = cohort_proxies(1500, dropout=0.5), cohort_proxies(1500, delayed=True)
GROUPS = 12


def fit(data=None, study=STUDY, **keywords):
    return pc.proximal(study.data if data is None else data, **{**study.roles, **keywords})


def uncensored_before(arm):
    """Kaplan and Meier's product, in a loop; events leave before the rows censored with them."""
    chance, found = 1.0, {}
    for time, rows in arm.groupby("time"):
        found[time], censored = chance, (rows.event == 0).sum()
        chance *= 1 - censored / max((arm.time > time).sum() + censored, 1)
    return arm.time.map(found)


def test_every_time_is_the_g_formula_of_a_weighted_outcome():
    data = STUDY.data.assign(time=STUDY.data.time.round(1))
    weight, found = pd.concat(1 / uncensored_before(arm) for _, arm in data.groupby("a")), fit(data, safeguards="none")
    roles = {key: value for key, value in STUDY.roles.items() if key not in ("event", "horizon")} | {"outcome": "y"}

    def plain(outcome):
        return pc.proximal(data.assign(y=outcome * weight), **roles, safeguards="none").tidy().estimate[0]

    for row in found.risk_difference([0, 0.35, 2]).itertuples():
        assert row.estimate == pytest.approx(plain((data.event == int(row.cause)) & (data.time <= row.time)))
    assert found.rmst().estimate[0] == pytest.approx(-plain((data.event > 0) * (2 - data.time).clip(0)))


@pytest.mark.parametrize(
    ("study", "keywords", "tolerance"),
    [
        (STUDY, {"estimand": "att"}, 1e-4),
        (LATE, {}, 1e-4),
        (STUDY, {"safeguards": ["censoring-model"]}, 0.15),
        (LATE, {"safeguards": ["delayed-entry"]}, 0.1),
    ],
    ids=["by arm", "delayed entry", "censoring model", "entry model"],
)
def test_standard_errors_are_the_derivatives_in_the_weights(study, keywords, tolerance):
    """The censoring model's term is a projection, which is that derivative only in large samples."""
    data = study.data.assign(time=np.ceil(study.data.time * 50) / 50, group=study.data.index % GROUPS)
    keywords = {"safeguards": "none", "cluster": "group", "weights": "weight", **keywords}

    def tidy(group):
        return fit(data.assign(weight=1 + 1e-6 * (data.group == group)), study, **keywords).tidy()

    base = tidy(None)
    slopes = np.array([(tidy(group).estimate - base.estimate) / 1e-6 for group in range(GROUPS)])
    np.testing.assert_allclose(base.std_error, np.sqrt(slopes.var(axis=0, ddof=1) * GROUPS), rtol=tolerance)


def test_a_curve_agrees_with_a_fit_at_that_horizon():
    curve = fit(safeguards="none").risk_difference([0.3, 1, 2]).query("cause == '1'")
    for row in curve.itertuples():
        own = fit(horizon=row.time, safeguards="none").effects[0].inference
        assert row.estimate == pytest.approx(own.estimate)
        assert row.std_error == pytest.approx(own.std_error, rel=1e-9 if row.time == 2 else 0.04)
    assert (curve.band_low < curve.conf_low).all()


@pytest.mark.parametrize("settings", [{"dropout": 0.5}, {"dropout": 0.5, "delayed": True}], ids=str)
def test_the_truth_is_found_when_the_sick_drop_out(settings):
    study = cohort_proxies(60_000, **settings)
    found = fit(study=study)
    for row in found.cumulative_incidence([0.25, 2]).itertuples():
        truth = study.truth["incidence"](row.treatment, row.time)[int(row.cause) - 1]
        assert row.estimate == pytest.approx(truth, abs=3.5 * row.std_error)
    assert found.rmst().estimate[1] == pytest.approx(study.truth["rmst"](0, 2), abs=0.02)
    assert abs(found.adjustments.estimate_before[0] - study.effect) > abs(found.tidy().estimate[0] - study.effect)


def test_follow_up_after_the_horizon_changes_nothing():
    cut = STUDY.data.assign(time=STUDY.data.time.clip(upper=2), event=STUDY.data.event * (STUDY.data.time <= 2))
    pd.testing.assert_frame_equal(fit(cut).tidy().iloc[:, :7], fit().tidy().iloc[:, :7], rtol=1e-8)


def test_heart_catheterisation_at_thirty_days(reference_data):
    data, raw = (pd.read_csv(reference_data(f"rhc/{name}.csv")) for name in ("rhc_analysis", "rhc"))
    roles = {"treatment_proxies": "paco21", "outcome_proxies": "ph1", "covariates": list(data.columns[6:])}
    roles |= {"outcome": "days", "event": "death", "treatment": "rhc"}
    data = data.assign(days=raw.dthdte.fillna(raw.lstctdte) - raw.sadmdte, death=raw.dthdte.notna())
    found = pc.proximal(data, **roles, horizon=30, safeguards="none")
    rows = [table.iloc[0][["estimate", "std_error"]] for table in (found.tidy(), found.rmst())]
    np.testing.assert_allclose(np.array(rows, float), [[0.066222, 0.013832], [-1.445419, 0.288184]], atol=1e-6)
    assert "the risk of death by days=30 is 0.06622" in found.headline()
    assert "6.62 percentage points" in found.headline()


def test_two_copies_of_mgus2_match_survfit(reference_data):
    """summary(survfit(Surv(time, factor(event)) ~ 1), times=120, rmean=120)."""
    data = pd.read_csv(reference_data("cohorts/mgus2.csv"))
    data = data.assign(
        event=np.where(data.pstat, 1, 2 * data.death), time=data.ptime.where(data.pstat == 1, data.futime)
    )
    roles = {"treatment_proxies": "age", "outcome_proxies": "dxyr", "covariates": None, "cluster": "id"}
    found = fit(pd.concat([data.assign(a=0), data.assign(a=1)]), **roles, horizon=120, safeguards="none")
    rows = np.array([table.iloc[1][["estimate", "std_error"]] for table in (found.tidy(), found.rmst())], float)
    expected = np.array([[0.06372217, 0.00679685], [78.54385, 1.192527]]) * [1, np.sqrt(1384 / 1383)]
    np.testing.assert_allclose(rows, expected, rtol=1e-6)
    assert found.curves.unadjusted.query("cause == '1' and time == 120").estimate.tolist() == pytest.approx(
        [0.06372217] * 2
    )


def test_subgroups_average_to_the_whole_and_have_curves():
    data = STUDY.data.assign(old=STUDY.data.x1 > 0)
    found = fit(data, by="old", safeguards="none")
    whole, young, old = found.tidy().estimate[:3]
    assert whole == pytest.approx(young + (old - young) * data.old.mean())
    assert found.risk_difference(2).estimate[:3].tolist() == pytest.approx([whole, young, old])


def test_ratios_causes_and_several_arms():
    table = fit(scale="ratio").tidy()
    assert table.estimate[0] == pytest.approx(table.estimate[2] / table.estimate[1])
    words = STUDY.data.assign(event=np.array(["alive", "relapse", "death"])[STUDY.data.event])
    assert fit(words).details["cause"] == "death"
    assert fit(words, method=pc.bridges.Survival(cause="relapse")).tidy().estimate[0] == pytest.approx(
        fit().tidy().estimate[0]
    )
    three = fit(STUDY.data.assign(a=np.array(list("abc"))[STUDY.data.a * (1 + STUDY.data.index % 2)]), estimand="att")
    assert three.risk_difference(2).estimate[:2].tolist() == pytest.approx(three.tidy().estimate[:2].tolist())
    assert three.plot().has_data()


def test_a_dose_is_compared_at_its_quartiles():
    data = STUDY.data.assign(a=STUDY.data.a + STUDY.data.index % 5 / 100)
    found = fit(data, safeguards="none")
    assert found.effects[0].contrast == "1.02 vs 0.02"
    assert found.plot().has_data()
    assert fit(data).tidy().estimate[0] == pytest.approx(fit().tidy().estimate[0], abs=0.03)


def test_curves_are_probabilities_and_fall():
    table = fit(cohort_proxies(300, strength=0.3).data).survival()
    assert table[["estimate", "band_low", "band_high"]].stack().between(0, 1).all()
    assert (table.groupby("treatment").estimate.diff().dropna() <= 0).all()


def test_useless_proxies_bound_nothing():
    found = fit(cohort_proxies(strength=0).data)
    assert not found.confidence_set.bounded
    assert found.survival(1)[["band_low", "band_high"]].to_numpy().tolist() == [[0, 1]] * 2


def test_the_default_horizon_is_stated_and_the_plot_counts_those_at_risk():
    found = fit(horizon=None)
    horizon = found.details["horizon"]
    assert (STUDY.data.time >= horizon).groupby(STUDY.data.a).mean().min() >= 0.1
    assert f"The horizon, time={horizon:g}," in found.summary()
    counts = (STUDY.data.time >= 1).groupby(STUDY.data.a).sum()
    assert {f"{count:,}" for count in counts} <= {text.get_text() for text in fit().plot().texts}


def test_the_command_line_takes_settings_of_the_implied_method(tmp_path, capsys):
    STUDY.data.to_csv(tmp_path / "cohort.csv", index=False)
    words = "--outcome time --event event --treatment a --treatment-proxies z --outcome-proxies w --set cause=2 --json"
    assert main(["proximal", str(tmp_path / "cohort.csv"), *words.split()]) == 0
    assert json.loads(capsys.readouterr().out)["details"]["cause"] == "2"


@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        ("a = a", {"horizon": 99}, "beyond all follow-up"),
        ("a = a", {"horizon": 8}, "beyond the follow-up of the rows with a="),
        ("a = a", {"horizon": 0}, "positive number"),
        ("a = a", {"horizon": "2"}, "positive number"),
        ("a = a", {"horizon": 1e-7}, "each must be at least 5"),
        ("a = a", {"event": None, "method": "survival"}, "needs event"),
        ("entry = entry + 0.1", {}, "'entry' is after 'time'"),
        ("entry = entry - 0.1", {}, "'entry' is negative"),
        ("entry = entry + 1\ntime = time + 1", {}, "had entered before time 1,"),
    ],
)
def test_bad_input_is_named(change, keywords, message):
    with pytest.raises(ValueError, match=message):
        fit(LATE.data.eval(change), LATE, **keywords)


def test_a_horizon_that_late_recruits_cannot_reach_is_refused():
    data = STUDY.data.assign(year=STUDY.data.index / len(STUDY.data))
    end = 3 - 2.9 * data.year
    data = data.assign(time=np.minimum(data.time, end), event=data.event * (data.time <= end))
    with pytest.raises(pc.NotIdentifiedError, match="next to no chance of being followed"):
        fit(data, covariates=["x1", "year"])


@pytest.mark.parametrize("horizon", [0.8, 2], ids=["some enter after it", "all enter before it"])
def test_the_truth_is_found_when_the_sick_enter_late(horizon):
    study, rng = cohort_proxies(30_000), np.random.default_rng(1)
    late = rng.random(30_000) < 1 / (1 + np.exp(-study.data.w))
    data = study.data.assign(entry=late * rng.uniform(0, 1.5, 30_000)).query("time > entry")
    truth = study.truth["incidence"](0, horizon)[0]
    found, ignoring = (
        fit(data, LATE, horizon=horizon, safeguards=each).effects[1].inference for each in (["delayed-entry"], "none")
    )
    assert abs(found.estimate - truth) < 2.5 * found.std_error
    assert abs(ignoring.estimate - truth) > 4 * ignoring.std_error


def test_entry_that_a_covariate_fixes_is_refused():
    assert not fit(study=LATE).diagnostics["entry"].concern
    with pytest.raises(pc.NotIdentifiedError, match="times of entry have next to no chance"):
        fit(STUDY.data.assign(entry=(0.5 + STUDY.data.x1 / 2).clip(0, 1.5)).query("time > entry"), LATE)


def test_replicate_weights_follow_the_weights_of_delayed_entry():
    data = LATE.data.assign(weight=1.0, group=LATE.data.index % GROUPS)
    replicates = {f"r{i}": (data.group != i) * GROUPS / (GROUPS - 1) for i in range(GROUPS)}
    design = {"weights": "weight", "replicate_weights": list(replicates), "replicate_scale": 1 - 1 / GROUPS}
    found, clustered = fit(data.assign(**replicates), LATE, **design), fit(data, LATE, cluster="group")
    assert found.tidy().std_error[0] == pytest.approx(clustered.tidy().std_error[0], rel=0.02)
    strengths = [each.diagnostics["proxy_strength"].statistic for each in (found, clustered)]
    assert strengths[0] == pytest.approx(strengths[1], rel=0.05)


def test_additive_hazards_gives_no_curve_that_its_test_rejects():
    study = cohort_proxies(competing=False)
    found = fit(study=study, horizon=None, method="additive-hazards")
    assert found.diagnostics["constant_difference"].concern
    assert not found.confidence_set.bounded
    assert found.risk_difference([0.25, 2]).estimate.tolist() == pytest.approx([0.1, -0.09], abs=0.05)


def test_a_call_for_coxs_model_is_answered_with_both_survival_methods():
    study = pc.datasets.cohort_proxies(200)
    with pytest.raises(pc.DataError, match="'survival', 'additive-hazards'"):
        pc.proximal(study.data, **study.roles, method="cox")
