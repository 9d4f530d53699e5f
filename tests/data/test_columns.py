"""Patterns, terms and rows that were never at risk."""

import numpy as np
import pandas as pd
import pytest

import proxicausal as pc
from proxicausal.data.patterns import spelled_out
from proxicausal.io.names import Header
from tests.data.tables import assert_same, stream_small_files, write_parts

STUDY = pc.datasets.linear_proxies(1200)
ROW = np.arange(1200)
DATA = STUDY.data.assign(group=np.resize(["p", "q", "r"], 1200)).sort_values("x1", ignore_index=True)


def fit(data=DATA, **keywords):
    return pc.proximal(data, **STUDY.roles | {"method": "2sls"} | keywords)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"one": ["x*"]}, ["x1", "x2", "x*y"]),
        ({"one": ["X?"]}, ["x1", "x2"]),
        ({"one": ["x*y"]}, ["x*y"]),
        ({"one": ["x1*x2"]}, ["x1*x2"]),
        ({"one": ["x[12]", "x?", "x2"]}, ["x1", "x2"]),
        ({"one": ["x?", "I(x1 ** 2)"]}, ["x1", "x2", "I(x1 ** 2)"]),
        ({"one": ["*"], "other": ["x*", "np.log(Z1)"]}, ["y", "z2"]),
        ({"one": ["x?"], "other": ["*"]}, ["x1", "x2"]),
    ],
)
def test_a_pattern_takes_the_columns_that_nothing_narrower_names(given, expected):
    assert spelled_out(given, Header(["y", "x1", "x2", "x*y", "z1", "z2"]))["one"] == expected


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"covariates": "dx_*"}, "pattern 'dx_\\*', which matches none"),
        ({"covariates": "x1*x22"}, "Did you mean 'x2'"),
        ({"covariates": "x*", "outcome_proxies": "*1"}, "'x1' is named in both"),
        ({"outcome": "x?", "covariates": None}, "takes one column"),
    ],
)
def test_a_pattern_that_fits_badly_is_refused(keywords, message):
    with pytest.raises(pc.DataError, match=message):
        fit(**keywords)


def test_patterns_serve_every_role_of_proximal(tmp_path):
    data = DATA.assign(code=ROW % 4, weight=1 + ROW % 2)
    data.to_csv(tmp_path / "table.csv")
    patterns = {"treatment_proxies": "z*", "outcome_proxies": "w?", "covariates": "*", "categorical": "c*", "by": "g*"}
    named = {"covariates": ["x1", "x2", "code"], "categorical": "code", "by": "group"}
    found, expected = (
        fit(tmp_path / "table.csv", weights="weight", method="g-formula", **each) for each in (patterns, named)
    )
    assert_same(found, expected)
    assert pc.sensitivity(found).summary() == pc.sensitivity(expected).summary()


def test_patterns_serve_selection_and_tests():
    rng = np.random.default_rng(0)
    names = [f"t{i}" for i in range(6)]
    data = pd.DataFrame(rng.normal(size=(500, 1)) + rng.exponential(size=(500, 7)), columns=[*names, "total"])
    assert_same(
        pc.select_proxies(data, outcome="total", treatments="t*", targets="t[01]", method="naive"),
        pc.select_proxies(data, outcome="total", treatments=names, targets=names[:2], method="naive"),
    )
    found = pc.rank_test(data, left="t[0-2]", right="t[3-5]")
    assert found.p_value == pc.rank_test(data, left=names[:3], right=names[3:]).p_value


@pytest.mark.parametrize(
    "term",
    [
        "I(x1 > x1.median())",
        "I(x1 - x1.mean())",
        "I(x1 / x1.max())",
        "I(x1 / np.std(x1))",
        "I(x1.rank())",
        "I(x1.cumsum())",
        "I(x1.clip(upper=x1.quantile(0.999)))",
        "I(x1 - x1.iloc[0])",
        "I(x1 - x1.groupby(group).transform('mean'))",
        "I(x1 + len(x1))",
        "x2:C(x1 > np.percentile(x1, 25))",
    ],
)
def test_a_term_that_looks_at_other_rows_is_refused(term):
    with pytest.raises(pc.DataError, match=r"depends on the other rows.*Write the number itself"):
        fit(covariates=term)


@pytest.mark.parametrize(
    "term",
    ["center(x1)", "I(scale(x1) > 0.5)", "cr(x1, df=4)", "x1.clip(-1, 1)", "np.maximum(x1, x2)", "C(x1 > 0):group"],
)
def test_a_term_of_its_own_row_is_the_same_in_sorted_parts(term, tmp_path, monkeypatch):
    expected = fit(covariates=term)
    stream_small_files(monkeypatch)
    assert_same(fit(write_parts(DATA, tmp_path / "parts"), covariates=term), expected)


@pytest.mark.parametrize(
    ("term", "columns"),
    [
        ("I(x1) - 1", ["x1"]),
        ("x1 - 1", ["x1"]),
        ("0 + x1", ["x1"]),
        ("0 + x1 + x2", ["x1", "x2"]),
        ("0 + C(group)", ["group"]),
    ],
)
def test_a_term_without_an_intercept_keeps_its_columns(term, columns):
    assert_same(fit(covariates=term), fit(covariates=columns))


@pytest.mark.parametrize("counts", [None, "n"])
def test_rows_with_no_person_time_and_no_events_are_dropped_and_counted(counts):
    rng, never = np.random.default_rng(0), ROW < 300
    data = DATA.assign(years=np.where(never, 0, rng.uniform(1, 2, 1200)), n=2, x2=DATA.x2.mask(ROW == 500))
    data["y"] = rng.poisson(data.years)
    keywords, each = {"method": "log-linear", "person_time": "years", "counts": counts}, 2 if counts else 1
    found = fit(data, **keywords)
    pd.testing.assert_frame_equal(found.tidy(), fit(data[~never], **keywords).tidy())
    assert (found.n_rows, found.n_dropped) == (899 * each, 301 * each)
    said = f"{each} dropped for missing cells (x2 {each}); {300 * each} dropped for no person-time and no events"
    assert said in " ".join(found.summary().split())
    with pytest.raises(pc.DataError, match="times must be positive"):
        fit(data.assign(y=data.y + (ROW == 0)), **keywords)
