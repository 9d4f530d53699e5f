import json
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import proxicausal as pc
from proxicausal.cli import main as command_line
from proxicausal.datasets import cohort_visits, missing_outcomes
from validation.families.dropout import curved_leaving, three_visits

ONCE, LONG, WIDE = missing_outcomes(), cohort_visits(), cohort_visits(long=False)
THREE = partial(three_visits, 1500, seed=0, with_truth=False)
CLUSTERS = 10


def fit(study, data=None, **keywords):
    function = pc.proximal_longitudinal if {"periods", "id"} & set(study.roles) else pc.proximal
    return function(study.data if data is None else data, **{**study.roles, "safeguards": "none", **keywords})


def numbers(result):
    return result.tidy()[["estimate", "std_error"]].to_numpy()


def means(result):
    return result.tidy().query("estimand == 'mean'").estimate.tolist()


@pytest.mark.parametrize(
    ("study", "keywords"),
    [
        (ONCE, {}),
        (ONCE, {"dropout": "hidden", "estimand": "att"}),
        (ONCE, {"dropout": "hidden", "method": "doubly-robust"}),
        (curved_leaving(1500, seed=0), {"method": "2sls"}),
        (WIDE, {"method": "ipw"}),
        (THREE(deaths=True), {"method": "g-formula", "safeguards": ["own-slopes"]}),
        (THREE(dropout="hidden"), {"method": "g-formula"}),
    ],
)
def test_the_sandwich_is_the_derivative_in_each_cluster(study, keywords):
    person = study.data.get("person", study.data.index)
    data = study.data.assign(site=person % CLUSTERS, weight=1.0 + person % 3)

    def table(weight):
        return fit(study, data.assign(weight=weight), weights="weight", cluster="site", **keywords).tidy()

    found, step = table(data.weight), 1e-5
    nudged = [table(data.weight * (1 + step * (data.site == site))).estimate for site in range(CLUSTERS)]
    slopes = (np.array(nudged) - found.estimate.to_numpy()) / step
    expected = np.linalg.norm(slopes, axis=0) * np.sqrt(CLUSTERS / (CLUSTERS - 1))
    np.testing.assert_allclose(found.std_error, expected, rtol=5e-3)


def test_hidden_dropout_averages_the_stayers_bridge_over_everyone():
    data, expected = ONCE.data.assign(one=1.0), []
    for _, arm in data.dropna().groupby("a"):
        z, w = arm[["one", "x", "z"]], arm[["one", "x", "w"]]
        expected.append(data[w.columns].mean() @ np.linalg.solve(z.T @ w, z.T @ arm.y))
    assert means(fit(ONCE, dropout="hidden")) == pytest.approx(expected)


@pytest.mark.parametrize("dropout", ["observed", "hidden"])
def test_each_account_is_right_on_its_own_design_and_shows_the_other(dropout):
    result = fit(missing_outcomes(40_000, dropout=dropout), safeguards="default")
    assert result.effects[0].inference.estimate == pytest.approx(1, abs=0.03)
    assert abs(result.details["with_other_dropout"].estimate - 1) > 0.03
    assert result.diagnostics["dropout"].concern
    assert (result.n_rows, result.n_dropped) == (40_000, 0)


@pytest.mark.parametrize(("product", "term"), [(False, "curve in x"), (True, "x × other")])
def test_the_weights_follow_curves_and_products(product, term):
    study = curved_leaving(10_000, seed=0, product=product)
    result = fit(study)
    assert result.effects[0].inference.estimate == pytest.approx(1, abs=0.05)
    assert term in result.diagnostics["dropout"].verdict
    assert fit(study, dropout="drop").effects[0].inference.estimate < 0.92


def test_the_keyword_changes_nothing_where_no_outcome_is_missing():
    complete = ONCE.data.dropna()
    assert numbers(fit(ONCE, complete)) == pytest.approx(numbers(fit(ONCE, dropout="drop")))
    assert numbers(fit(ONCE, complete)) == pytest.approx(numbers(fit(ONCE, dropout=None)))


@pytest.mark.parametrize("dropout", ["observed", "hidden"])
def test_leavers_whom_nobody_resembles_are_refused_unless_they_are_few(dropout):
    gone = np.flatnonzero(ONCE.data.y.isna())
    site = pd.Series(np.where(ONCE.data.index % 2, "north", "south"))
    keywords = {"covariates": ["bs(x, df=4)", "site"], "dropout": dropout}
    few = fit(ONCE, ONCE.data.assign(site=site.mask(site.index.isin(gone[:2]), "island")), **keywords)
    assert few.effects[0].inference.estimate == pytest.approx(fit(ONCE, dropout=dropout).tidy().estimate[0], abs=0.02)
    with pytest.raises(pc.NotIdentifiedError, match=r"nobody like them.*island"):
        fit(ONCE, ONCE.data.assign(site=site.mask(site.index.isin(gone[:300]), "island")), **keywords)


@pytest.mark.parametrize("method", ["g-formula", "ipw"])
def test_the_risks_are_those_of_everyone_who_began(method):
    study = cohort_visits(40_000, long=False)
    assert list(study.truth["means"].values())[::3] == pytest.approx([0.379402, 0.250474], abs=1e-6)
    assert means(fit(study, method=method)) == pytest.approx(list(study.truth["means"].values()), abs=0.018)


def test_deaths_and_leavers_are_counted_by_period():
    died, seen = int(WIDE.data.died.sum()), int(WIDE.data.a1.count())
    for dropout, dropped in (("observed", 0), ("drop", 4000 - died - seen)):
        result = fit(WIDE, dropout=dropout)
        assert result.tables["Follow-up"].to_numpy()[:, 1:].tolist() == [[4000, died, 4000 - died - seen], [seen, 0, 0]]
        assert (result.n_rows, result.n_dropped) == (4000 - dropped, dropped)


def test_an_outcome_traced_for_all_who_left_is_used():
    data = cohort_visits(20_000, long=False).data.dropna(subset="a1").reset_index(drop=True)
    study = replace(WIDE, roles={**WIDE.roles, "periods": [replace(p, death=None) for p in WIDE.roles["periods"]]})
    leaves = np.random.default_rng(0).random(len(data)) < 0.1 + 0.5 * data.y
    result = fit(study, data.assign(a1=data.a1.mask(leaves)))
    assert means(result) == pytest.approx(means(fit(study, data)), abs=0.015)
    assert "may depend on the outcome too" in result.assumptions[-1]


def test_a_level_in_which_everyone_dies_still_counts_at_the_first_visit():
    data = WIDE.data.assign(ward=np.where((WIDE.data.died == 1) & (WIDE.data.index % 4 == 0), "hospice", "general"))
    result = fit(WIDE, data, covariates=["x", "ward"], safeguards="default")
    assert means(result) == pytest.approx(means(fit(WIDE)), abs=0.03)
    assert "Dropped as" not in result.summary()


def test_framingham_keeps_its_dead(reference_data):
    roles = {"id": "RANDID", "time": "PERIOD", "treatment": "CURSMOKE", "covariates": ["AGE", "SEX"]}
    roles |= {"outcome": "DEATH", "death": "DEATH", "treatment_proxies": "DIABP", "outcome_proxies": "SYSBP"}
    result = pc.proximal_longitudinal(reference_data("cohorts/framingham_long.parquet"), **roles)
    assert result.tables["Follow-up"][["died", "left"]].to_numpy().tolist() == [[331, 173], [444, 280], [758, 0]]
    assert (result.n_rows, result.n_dropped) == (4434, 0)
    assert means(result)[0] < 1550 / 4434 < means(result)[-1]
    assert means(result)[::7] == pytest.approx([0.301, 0.405], abs=1e-3)


def _balanced_panel(data):
    full = data.set_index(["person", "visit"]).unstack().stack(future_stack=True).reset_index()
    return full.assign(died=full.groupby("person").died.ffill())


@pytest.mark.parametrize(
    "saved",
    [
        lambda d: d,
        lambda d: d.sample(frac=1, random_state=0).assign(person=lambda d: "P" + d.person.astype(str)),
        lambda d: d.assign(y=d.groupby("person").y.transform("max"), x=d.x.where(d.visit == 0)),
        lambda d: d.assign(y=d.y.fillna(0)),
        lambda d: d.assign(visit=d.visit.map({0: "baseline", 1: "6 months"}), died=d.died.map({0: "no", 1: "yes"})),
        lambda d: d.assign(died=d.died.replace(0, np.nan), a=d.a.map({0: "placebo", 1: "drug"})),
        _balanced_panel,
        lambda d: pd.concat([d.assign(died=0), d.loc[d.died == 1, ["person", "died"]].assign(visit=1)]),
    ],
)
def test_a_long_table_gives_the_wide_one_however_it_was_saved(saved):
    assert numbers(fit(LONG, saved(LONG.data))) == pytest.approx(numbers(fit(WIDE)))


def test_a_death_column_may_be_empty_for_the_living():
    assert numbers(fit(WIDE, WIDE.data.replace({"died": {0: np.nan}}))) == pytest.approx(numbers(fit(WIDE)))


def test_terms_and_codes_carry_over_to_every_visit():
    study = THREE()
    data = study.data.assign(square=study.data.x**2, w=study.data.w.mask(study.data.index % 50 == 0))
    coded = fit(study, data.fillna({"w": -99}), covariates=["x", "I(x**2)"], codes={"w": {-99: "missing"}})
    assert numbers(coded) == pytest.approx(numbers(fit(study, data, covariates=["x", "square"])))


def test_follow_up_ends_at_the_first_missed_visit():
    study = THREE()
    missed = (study.data.person < 200) & (study.data.visit == 1)
    lost = study.data[(study.data.person >= 200) | (study.data.visit == 0)]
    assert numbers(fit(study, study.data[~missed])) == pytest.approx(numbers(fit(study, lost)))


def test_the_command_line_reads_a_long_file(tmp_path, capsys):
    LONG.data.to_csv(tmp_path / "visits.csv", index=False)
    options = [f"--{key.replace('_', '-')}={np.ravel(value)[0]}" for key, value in LONG.roles.items()]
    assert command_line(["proximal-longitudinal", str(tmp_path / "visits.csv"), *options, "--json"]) == 0
    row = json.loads(capsys.readouterr().out)["effects"][0]
    assert row["contrast"] == "(1, 1) vs (0, 0)"
    assert row["estimate"] == pytest.approx(fit(WIDE, safeguards="default").tidy().estimate[0])


@pytest.mark.parametrize(
    ("study", "change", "keywords", "message"),
    [
        (LONG, lambda d: pd.concat([d, d[:1]]), {}, "same 'person' and 'visit'"),
        (LONG, lambda d: d.assign(visit=d.visit * 365 + d.person % 30), {}, "scheduled visits"),
        (LONG, lambda d: d.assign(person=d.person.mask(d.index == 3)), {}, "needs a person and a time"),
        (LONG, lambda d: d.assign(died=1 - d.visit), {}, "after 'died' marks their death"),
        (LONG, lambda d: d.assign(died=2 * d.died), {}, "must hold 0 and 1"),
        (LONG, lambda d: d.assign(y=d.y.mask(d.died == 1)), {}, "Death is an outcome"),
        (LONG, lambda d: d.assign(weight=1 + d.visit), {"weights": "weight"}, "changes between"),
        (LONG, lambda d: d.assign(w=d.w.mask(d.index % 40 == 5, -99)), {}, "codes={'w': "),
        (LONG, None, {"death": None}, "If they died"),
        (LONG, lambda d: d.fillna({"y": 0}), {"death": None}, "If they died"),
        (LONG, lambda d: d[d.groupby("person").y.transform("count") > 0], {"death": None}, "If they died"),
        (LONG, None, {"dropout": "hidden"}, "beside deaths"),
        (LONG, None, {"dropout": "ignore"}, "choose from"),
        (LONG, None, {"time": None}, "needs time"),
        (WIDE, None, {"death": "died"}, "takes its own"),
        (ONCE, None, {"method": "kernel"}, "cannot honour dropout"),
    ],
)
def test_bad_input_is_named(study, change, keywords, message):
    with pytest.raises(pc.DataError, match=message):
        fit(study, change and change(study.data), **keywords)


def test_the_legend_stays_in_the_figure_beside_long_labels():
    ax = fit(LONG, LONG.data.rename(columns={"a": "current_smoker"}), treatment="current_smoker").plot()
    ax.figure.draw_without_rendering()
    legend = ax.get_legend().get_window_extent()
    assert 0 <= legend.x0 < legend.x1 <= ax.figure.bbox.x1


@pytest.mark.parametrize("study", [ONCE, WIDE], ids=["one visit", "two visits"])
def test_a_large_cohort_is_described_as_a_small_one_is(study, monkeypatch):
    small = fit(study)
    monkeypatch.setattr("proxicausal.data.rows.CACHED_CELLS", 0)
    pd.testing.assert_frame_equal(fit(study).table_one(), small.table_one())
