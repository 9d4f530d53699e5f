import numpy as np
import pytest

import proxicausal as pc
from proxicausal.datasets.parametric import survival_proxies

STUDY = survival_proxies(competing=True)


def fit(data=STUDY.data, safeguards="default", **settings):
    return pc.proximal(data, **STUDY.roles, method=pc.bridges.AdditiveHazards(**settings), safeguards=safeguards)


def test_coefficients_and_survival_match_a_loop_over_risk_sets():
    data = survival_proxies(400).data.assign(time=lambda d: d.time.round(1), one=1.0)
    first = data[["one", "a", "x1", "x2", "z"]].to_numpy()
    regressors = np.column_stack([data[["a", "x1", "x2"]], first @ np.linalg.lstsq(first, data.w)[0]])
    times, exposure, contrast, steps = np.unique(data.time), 0, 0, []
    for time, gap in zip(times, np.diff(times, prepend=0), strict=True):
        at_risk, ended = regressors[data.time >= time], (data.time == time) & (data.event == 1)
        mean = at_risk.mean(axis=0)
        exposure += gap * (at_risk - mean).T @ (at_risk - mean)
        contrast += (regressors[ended] - mean).sum(axis=0)
        steps.append([ended.sum() / len(at_risk), *(gap * mean)])
    slopes = np.linalg.solve(exposure, contrast)
    found = fit(data, "none")
    assert found.coefficients.estimate.tolist() == pytest.approx(slopes.tolist())

    baseline = dict(zip(times, np.cumsum(np.array(steps) @ [1, *-slopes]), strict=True))
    for treatment, curve in found.survival().groupby("treatment"):
        predictor = regressors @ slopes + slopes[0] * (treatment - data.a)
        expected = [np.exp(-baseline[time] - predictor * time).mean() for time in curve.time]
        np.testing.assert_allclose(curve.estimate, np.minimum.accumulate(expected), atol=1e-4)


def test_curves_find_the_truth_under_competing_risks():
    simulation = survival_proxies(100_000, competing=True)
    found = fit(simulation.data)
    assert found.tidy().estimate.tolist() == pytest.approx([0.2, -0.1], abs=0.025)
    table = found.cumulative_incidence([0.25, 1, 2.5])
    for row in table.itertuples():
        assert row.estimate == pytest.approx(
            simulation.truth["incidence"](row.treatment, row.time)[int(row.cause) - 1], abs=0.008
        )
    either = table.groupby(["treatment", "time"]).estimate.sum().to_numpy()
    assert found.survival([0.25, 1, 2.5]).estimate.to_numpy() == pytest.approx(1 - either)
    assert (table.band_low < table.conf_low).all()
    assert not found.diagnostics["curves"].concern


def test_a_cause_is_fitted_with_the_others_as_censoring():
    alone = fit(STUDY.data.assign(event=STUDY.data.event == 2)).effects[0].inference
    among = fit(cause=2).effects[0].inference
    assert (among.estimate, among.std_error) == pytest.approx((alone.estimate, alone.std_error))


def test_events_may_be_words():
    words = STUDY.data.assign(event=np.array(["Censored", "death", "relapse"])[STUDY.data.event])
    assert fit(words).tidy().cause.tolist() == ["death", "relapse"]
    assert fit(words).tidy().estimate.tolist() == pytest.approx(fit().tidy().estimate.tolist())
    shifted = fit(STUDY.data.eval("event = event + 1"), censored=1)
    assert shifted.tidy().estimate.tolist() == pytest.approx(fit().tidy().estimate.tolist())


def test_no_row_need_be_censored():
    assert fit(STUDY.data.assign(event=1)).confidence_set.bounded
    assert len(fit(STUDY.data.assign(event=STUDY.data.event.clip(1)), censored=0).effects) == 2


def test_a_dose_has_curves_at_its_contrast():
    data = STUDY.data.assign(a=STUDY.data.a + STUDY.data.index % 5 / 100)
    found = pc.proximal(data, **STUDY.roles, method="additive-hazards", contrast=(0, 1))
    assert found.survival(1).estimate.tolist() == pytest.approx(fit().survival(1).estimate.tolist(), abs=0.005)


def test_useless_proxies_leave_the_curves_open():
    table = fit(survival_proxies(strength=0, seed=1).data).survival([0, 1])
    assert table[["conf_low", "conf_high"]].to_numpy().tolist() == [[1, 1], [0, 1]] * 2


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ("time = time - 0.01", {}, "'time' is negative in"),
        ("event = 0", {}, "no events"),
        ("event = event * (z > 0.998)", {}, "too few events"),
        ("event = event + 1", {}, "none of them plainly means censored"),
        ("event = z", {}, "more than 11 values"),
        ("event = event", {"cause": 0}, "marks the censored rows"),
        ("event = event", {"cause": 7}, "no value 7"),
    ],
)
def test_bad_input_is_named(change, settings, message):
    with pytest.raises(pc.DataError, match=message):
        fit(STUDY.data.eval(change), **settings)


def test_the_event_is_required_and_curves_end_with_the_data():
    with pytest.raises(pc.DataError, match="needs event"):
        pc.proximal(STUDY.data, **STUDY.roles | {"event": None}, method="additive-hazards")
    with pytest.raises(pc.DataError, match="too few rows remain at risk"):
        fit().survival(10)


def test_too_little_follow_up_is_refused():
    with pytest.raises(pc.NotIdentifiedError, match="rows whose time is 0"):
        fit(STUDY.data.assign(time=STUDY.data.time * (STUDY.data.index < 4)))
