import dask.dataframe
import numpy as np
import pandas as pd
import pytest

import proxicausal as pc

SIMULATION = pc.datasets.lagged_proxies(40, 20)
ROLES = {**SIMULATION.roles, "method": "2sls"}
PANEL = SIMULATION.data.sample(frac=0.9, random_state=0).assign(
    x=lambda d: np.cos(d.index), kind=lambda d: np.array(["dry", "wet", "icy"])[d.index % 7 % 3]
)


def main(result):
    return result.tidy().iloc[0][["estimate", "std_error"]].to_numpy(float)


def joined(data, name, steps):
    others = data[["unit", "period", name]].assign(period=data.period - steps)
    return data[["unit", "period"]].merge(others, how="left")[name].to_numpy()


def test_leads_and_lags_are_the_columns_that_a_join_gives():
    made = PANEL.assign(z=joined(PANEL, "a", 1), w=joined(PANEL, "y", -1), x2=joined(PANEL, "x", -2))
    made["kind1"] = joined(PANEL, "kind", -1)
    roles = ROLES | {"treatment_proxies": "z", "outcome_proxies": "w"}
    expected = pc.proximal(made, **roles, covariates=["x2", "I(x2 ** 2)", "kind1", "x2:x"])
    for data in (PANEL, dask.dataframe.from_pandas(PANEL.reset_index(drop=True), npartitions=2)):
        found = pc.proximal(data, **ROLES, covariates=["lag(x, 2)", "I(lag(x, 2) ** 2)", "lag(kind)", "lag(x, 2):x"])
        assert main(found) == pytest.approx(main(expected))
        assert found.n_dropped == expected.n_dropped
        assert found.sample.missing["lead(a)"] == made.z.isna().sum()


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (pd.date_range("2020-02-20", periods=20), "1 day"),
        (pd.date_range("2020-03-20", periods=20, tz="Europe/Paris"), "1 day"),
        (pd.date_range("2020-01-01", periods=20, freq="28D"), "28 days"),
        (pd.date_range("2020-01-31", periods=20, freq="ME").strftime("%Y-%m-%d"), "1 month"),
        (pd.period_range("2020Q1", periods=20, freq="Q"), "3 months"),
        (pd.date_range("1990-01-01", periods=20, freq="YS"), "12 months"),
        (np.arange(1990, 2030, 2), "2"),
        ((2020 + np.arange(20) / 12).round(3), "0.083"),
    ],
)
def test_a_period_is_read_from_the_times(times, step):
    found = pc.proximal(PANEL.assign(period=times[PANEL.period.to_numpy()]), **ROLES)
    assert main(found) == pytest.approx(main(pc.proximal(PANEL, **ROLES)))
    assert any(f"steps of {step}" in note for note in found.sample.notes)


def test_a_period_that_every_unit_lacks_is_a_gap():
    whole = SIMULATION.data
    assert pc.proximal(whole[whole.period != 7], **ROLES).n_rows == 40 * (20 - 2 - 3)


def test_a_lag_comes_from_outside_the_subset_and_honours_codes():
    whole = SIMULATION.data.assign(late=lambda d: d.period >= 10, x=lambda d: np.where(d.index == 12, -99, d.index % 5))
    found = pc.proximal(whole, **ROLES, covariates="lag(x)", subset="late", codes={"x": {-99: "missing"}})
    assert found.n_rows == 40 * 9 - 1


@pytest.mark.parametrize(
    ("data", "keywords", "message"),
    [
        (pd.concat([PANEL, PANEL.head(1)]), {}, "Rows 1 and 721 have the same 'unit' and 'period'"),
        (PANEL, {"cluster": None}, "give their unit as cluster"),
        (PANEL, {"time": None}, "as time"),
        (PANEL.assign(period=PANEL.period**1.5), {}, "evenly spaced"),
        (PANEL, {"covariates": "lag(x, -1)"}, "positive whole number"),
        (PANEL, {"covariates": "lag(xx)"}, "Did you mean 'x'"),
        (PANEL, {"absorb": "unit"}, "Nickell"),
        (PANEL, {"covariates": "C(unit)"}, "Nickell"),
    ],
)
def test_refusals(data, keywords, message):
    with pytest.raises(pc.DataError, match=message):
        pc.proximal(data, **ROLES | keywords)


def test_effects_that_cause_no_bias_are_allowed():
    long = pc.datasets.lagged_proxies(12, 80)
    assert abs(main(pc.proximal(long.data, **long.roles, absorb="unit"))[0]) < 0.3
    assert abs(main(pc.proximal(SIMULATION.data, **ROLES, absorb="period"))[0]) < 0.3
    short = pc.datasets.panel_proxies(40, 5)
    roles = short.roles | {"cluster": "unit", "time": "period"}
    assert pc.proximal(short.data, **roles, covariates="lag(a)").n_rows == 160
    with pytest.raises(pc.DataError, match="Nickell"):
        pc.proximal(short.data, **roles, covariates="lag(y)")
