import html
import json
import re

import maketables
import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata

import proxicausal as pc
from proxicausal.data import rows
from proxicausal.inference.intervals import ConfidenceSet, Inference
from proxicausal.results.wording import with_interval

STUDY = pc.datasets.linear_proxies(600)
LABELS = {"y": "Pressure <b>& $x$ 5%", "a": "Drug_given", "x1": "Age", "x2": "Age"}


def line(table, variable, statistic, level=None):
    chosen = table[(table.variable == variable) & (table.statistic == statistic)]
    return (chosen if level is None else chosen[chosen.level == level]).iloc[0, 4:].to_numpy(float)


def test_it_matches_pandas():
    rng = np.random.default_rng(0)
    data = STUDY.data.assign(y=STUDY.data.y > 1, x1=STUDY.data.x1 + 1e9, site=rng.choice(["n", "s", "e", None], 600))
    data.loc[:9, "w1"] = np.nan
    table = pc.proximal(data, **{**STUDY.roles, "covariates": ["x1", "site"]}).table_one()
    arms = data[10:].assign(south=data.site == "s", x1=data.x1 - 1e9).groupby("a")
    assert list(table.columns[4:]) == ["a=0", "a=1", "std_difference"]
    assert table.iloc[0, 4:6].tolist() == arms.size().tolist()
    assert line(table, "y", "events")[:2].tolist() == arms.y.sum().tolist()
    np.testing.assert_allclose(line(table, "x1", "sd")[:2], arms.x1.std())
    difference = np.diff(arms.w1.mean()) / np.sqrt(arms.w1.var().mean())
    np.testing.assert_allclose(line(table, "w1", "mean"), [*arms.w1.mean(), *difference])
    shares = arms.south.mean()
    difference = np.diff(shares) / np.sqrt((shares * (1 - shares)).mean())
    np.testing.assert_allclose(line(table, "site", "share", "s"), [*shares, *difference])


def test_means_are_weighted_and_events_are_counted():
    study = pc.datasets.survival_proxies(600)
    data, event = study.data.assign(weight=np.resize([1, 5], 600)), study.roles["event"]
    table = pc.proximal(data, **study.roles, weights="weight", method="additive-hazards").table_one()
    arms, time = [arm for _, arm in data.groupby(study.roles["treatment"])], study.roles["outcome"]
    assert line(table, event, "events")[:2].tolist() == [(arm[event] == 1).sum() for arm in arms]
    assert line(table, time, "mean")[:2] == pytest.approx([np.average(arm[time], weights=arm.weight) for arm in arms])


@pytest.mark.parametrize("shape", [lambda a: a, np.exp, lambda a: a.round().clip(-1, 2)])
def test_a_dose_is_cut_where_its_groups_say(shape):
    study = pc.datasets.linear_proxies(600, dose=True)
    data = study.data.assign(a=shape(study.data.a))
    table = pc.proximal(data, **study.roles, method="2sls").table_one()
    groups = [data.query(re.sub("^a=", "a==", name)) for name in table.columns[4:-1]]
    assert table.iloc[0, 4:-1].tolist() == list(map(len, groups))
    assert min(map(len, groups)) > 40
    assert line(table, "y", "mean")[:-1] == pytest.approx([group.y.mean() for group in groups])


def test_a_large_table_gives_the_same_during_a_pass_of_the_fit(monkeypatch):
    small = pc.proximal(STUDY.data, **STUDY.roles)
    monkeypatch.setattr(rows, "CACHED_CELLS", 0)
    monkeypatch.setattr(rows, "BLOCK_ROWS", (100, 100))
    large = pc.proximal(STUDY.data.sort_values("a"), **STUDY.roles)
    pd.testing.assert_frame_equal(large.table_one(), small.table_one())
    np.testing.assert_allclose(large.sample.arms.sums.overlap, small.sample.arms.sums.overlap)


def test_without_a_treatment_there_is_none():
    found = pc.rank_test(STUDY.data, left=["z1", "x1"], right=["w1", "x2"])
    with pytest.raises(pc.DataError, match="no treatment"):
        found.table_one()


@pytest.mark.parametrize("ending", ["dta", "sav", "xpt"])
def test_a_report_uses_the_files_labels_as_text(ending, tmp_path):
    write = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}[ending]
    write(STUDY.data.astype(float), str(path := tmp_path / f"study.{ending}"), column_labels=LABELS)
    fit = pc.proximal(path, **STUDY.roles)
    assert json.loads(fit.to_json())["labels"] == LABELS | {"x1": "Age (x1)", "x2": "Age (x2)"}
    assert fit.tidy().outcome[0] == "y"
    if ending == "dta":
        fit.report(tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text()
        assert f"<h1>What is the effect of Drug_given on {html.escape(LABELS['y'])}?</h1>" in page
        assert "Age (x2), mean (SD)" in page
        assert "<b>" not in page
        latex = maketables.MTable(fit.table_one(formatted=True)).make(type="tex")
        assert "Pressure under b over and dollar x dollar 5 percent, mean (SD)" in latex
        assert "Drug given=1" in latex


@pytest.mark.parametrize(
    ("estimate", "pieces", "text"),
    [
        (1.5, [(0.25, 12.0)], "1.500 (0.250 to 12.000)"),
        (0.0001234, [(-0.5, 0.5)], "0.0001 (-0.5000 to 0.5000)"),
        (1000.002, [(1000.0, 1000.004)], "1000.0020 (1000.0000 to 1000.0040)"),
        (25000.4, [(-3000.0, 53000.0)], "25,000 (-3000 to 53,000)"),
        (2e-9, [(1e-9, 3.5e-9)], "2.000e-09 (1.000e-09 to 3.500e-09)"),
        (2.0, [(-np.inf, -1.0), (1.25, np.inf)], "2.000 (-inf to -1.000 or 1.250 to inf)"),
        (0.0, [(0.0, 0.0)], "0 (0 to 0)"),
    ],
)
def test_an_estimate_and_its_interval_have_equal_decimals(estimate, pieces, text):
    assert with_interval(Inference(estimate, confidence_set=ConfidenceSet(pieces))) == text


def test_rs_label_attribute_is_read(tmp_path):
    saved = rdata.conversion.convert_python_to_r_data(STUDY.data)
    label = rdata.conversion.convert_python_to_r_object("Blood pressure")
    column = saved.object.value[list(STUDY.data).index("y")]
    column.attributes, column.info.attributes = rdata.conversion.to_r.build_r_list([(_symbol("label"), label)]), True
    rdata.unparser.unparse_file(tmp_path / "study.rds", saved)
    assert pc.proximal(tmp_path / "study.rds", **STUDY.roles).sample.labels == {"y": "Blood pressure"}


def _symbol(name):
    return rdata.conversion.ConverterFromPythonToR().convert_to_r_sym(name)
