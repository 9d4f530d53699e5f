"""Codes for "missing" never pass as values, and real spikes do."""

import datetime
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import proxicausal as pc
from proxicausal.cli import main
from proxicausal.data import Role, prepare
from tests.data.tables import assert_same, stream_small_files, write_parts

N = 2000
STUDY = pc.datasets.linear_proxies(N)
DATA, ROW, RNG = STUDY.data, np.arange(N), np.random.default_rng(0)
AGE, INCOME = RNG.integers(20, 91, N), RNG.lognormal(10, 1, N).round()
SOME = ROW % 20 == 0


def fit(data, **keywords):
    return pc.proximal(data, **STUDY.roles | {"method": "2sls"} | keywords)


def check(values):
    return [prepare({"x": values}, {"x": role}).n for role in (Role("x"), Role.covariates("x"))]


CODED = {
    "age": (AGE, -99),
    "age, high": (AGE, 999),
    "age, close": (AGE, 99),
    "age, minus one": (AGE, -1),
    "age, continuous": (RNG.uniform(20, 90, N), 99),
    "a normal score": (RNG.normal(50, 10, N), 99),
    "a standard score": (RNG.normal(size=N), -9),
    "income with zeros": (INCOME * (ROW % 3 > 0), -9),
    "income": (INCOME, 9_999_999),
    "a scale": (RNG.integers(1, 6, N), 9),
    "yes and no": (RNG.integers(1, 3, N), 7),
    "income, minus one": (INCOME, -1),
    "income with zeros, minus one": (INCOME * (ROW % 3 > 0), -1),
    "a longer scale": (RNG.integers(1, 8, N), 9),
    "just below the nines": (AGE, 994),
    "a negative series": (AGE, -92),
    "the lowest short integer": (AGE, -32768),
    "below the years": (AGE + 1920, 99),
    "single precision": (RNG.normal(27, 4, N).astype("float32"), 999.9),
}


@pytest.mark.parametrize(("values", "code"), CODED.values(), ids=CODED)
def test_a_spike_beyond_a_gap_is_refused_until_it_is_declared(values, code):
    data = DATA.assign(x1=np.where(SOME, code, values))
    with pytest.raises(pc.DataError, match=rf"'x1' .* \({code}: 100 rows\).*codes=\{{'x1': \{{{code}: 'missing'"):
        fit(data)
    assert_same(fit(data, codes={"x1": {code: "missing"}}), fit(data.assign(x1=data.x1.mask(SOME))))
    for real in ({"x1": {code: "real"}}, {"*": "real"}):
        assert_same(fit(data, codes=real), fit(data.assign(x1=data.x1.astype(float) + 0.25)), tolerance=1e-6)


@pytest.mark.parametrize("column", ["y", "a", "z1", "w1"])
@pytest.mark.parametrize("treatment_type", [None, "continuous"])
def test_every_numeric_role_is_searched(column, treatment_type):
    with pytest.raises(pc.DataError, match="-99: 100 rows"):
        fit(DATA.assign(**{column: np.where(SOME, -99, AGE)}), treatment_type=treatment_type)


def test_weights_and_dates_are_searched():
    with pytest.raises(pc.DataError, match="9999: 100 rows"):
        fit(DATA.assign(weight=np.where(SOME, 9999, AGE / 7)), weights="weight")
    with pytest.raises(pc.DataError, match="dates in 9999"):
        fit(DATA.assign(x1=[datetime.date(9999 if gone else 2020, 1, 1 + i % 28) for i, gone in enumerate(SOME)]))


def test_one_declared_code_does_not_hide_another():
    data = DATA.assign(x1=np.where(SOME, -99, np.where(ROW == 7, 999, AGE)))
    with pytest.raises(pc.DataError, match=r"\(-99: 100 rows, 999: 1 row\)"):
        fit(data)
    with pytest.raises(pc.DataError, match=r"\(999: 1 row\)"):
        fit(data, codes={"x1": {-99: "missing"}})
    assert fit(data, codes={"x*": {-99: "missing", 999: "real"}}).n_dropped == 100


def test_a_spike_is_found_in_sorted_parts_and_in_counted_rows(tmp_path, monkeypatch):
    data = DATA.assign(x1=np.where(SOME, 99, RNG.uniform(20, 90, N)), n=3).sort_values("x1")
    stream_small_files(monkeypatch)
    with pytest.raises(pc.DataError, match="99: 300 rows"):
        fit(write_parts(data, tmp_path / "parts"), counts="n")


REAL = {
    "zero earnings": lambda rng: np.where(rng.random(N) < 0.3, 0, rng.lognormal(10, 0.3, N)),
    "age top-coded at 90": lambda rng: np.minimum(rng.integers(20, 110, N), 90),
    "age top-coded at 99": lambda rng: np.minimum(rng.normal(80, 9, N).round(), 99),
    "income top-coded": lambda rng: np.minimum(rng.lognormal(10, 1, N).round(), 99_999),
    "days survived": lambda rng: np.where(rng.random(N) < 0.7, 30, rng.integers(1, 20, N)),
    "a heaped percentage": lambda rng: np.minimum(rng.integers(0, 11, N) * 10, 99),
    "doses": lambda rng: rng.choice([0, 33, 66, 99], N),
    "doubling doses": lambda rng: rng.choice([0, 1, 2, 4, 8], N),
    "cylinders": lambda rng: rng.choice([4, 5, 6, 8], N),
    "days a week": lambda rng: rng.choice([0, 1, 2, 3, 4, 5, 7], N),
    "prices": lambda rng: rng.choice([19, 29, 49, 99], N),
    "even steps through zero": lambda rng: rng.choice([-100, 0, 100, 200], N),
    "uneven years around an event": lambda rng: rng.choice([-5, -3, -2, -1, 0, 1], N),
    "a log at its limit of detection": lambda rng: np.where(rng.random(N) < 0.2, -2, rng.uniform(-1.7, 2, N)),
    "counts": lambda rng: rng.poisson(2.2, N),
    "counts with a long tail": lambda rng: rng.negative_binomial(0.5, 0.04, N),
    "a scale with no middle": lambda rng: rng.choice([-2, -1, 1, 2], N),
    "years around an event": lambda rng: rng.integers(-9, 5, N),
    "a low value that is a code elsewhere": lambda rng: rng.choice([9, 20, 21, 22], N),
}


@pytest.mark.parametrize("draw", REAL.values(), ids=REAL)
def test_real_spikes_pass(draw):
    for seed in range(25):
        assert check(draw(np.random.default_rng(seed))) == [N, N]


@pytest.mark.parametrize("doses", [(1, 5, 10), (10, 50, 100), (0.5, 2, 4)])
def test_a_dose_that_is_nearly_always_zero_is_a_dose(doses):
    dose = np.where(ROW % 33, 0, np.resize([*doses, doses[1]], N))
    assert prepare({"a": dose}, {"treatment": Role.treatment("a")}).summary.read_as["a"].kind == "number"


def test_any_stray_value_in_a_binary_treatment_is_refused():
    with pytest.raises(pc.DataError, match=r"looks binary.*5: 20 rows"):
        fit(DATA.assign(a=np.where(ROW % 100, DATA.a, 5)))


@pytest.mark.parametrize(
    "named", [{"treatment_type": "continuous"}, {"treatment_type": "categorical"}, {"categorical": "a"}]
)
def test_naming_a_treatments_type_vouches_for_small_codes_only(named):
    assert fit(DATA.assign(a=np.where(SOME, 9, DATA.a)), **named).n_rows == N
    with pytest.raises(pc.DataError, match="-99: 100 rows"):
        fit(DATA.assign(a=np.where(SOME, -99, DATA.a)), **named)


def test_a_code_among_arms_stored_as_text_is_refused():
    with pytest.raises(pc.DataError, match="9: 100 rows"):
        fit(DATA.assign(a=np.where(SOME, 9, DATA.a).astype(str)))


@pytest.mark.parametrize("label", ["Legitimate skip", "Can't say", "No reply", "Not specified", "-99"])
def test_other_labels_for_no_answer_are_refused(label):
    with pytest.raises(pc.DataError, match=f"{label}: 100 rows"):
        fit(DATA.assign(a=np.where(SOME, label, np.where(DATA.a, "yes", "no"))))


@pytest.mark.parametrize("column", ["a", "y"])
@pytest.mark.parametrize("levels", [(0, 1, -99), ("no", "yes", "Refused")])
def test_a_plan_refuses_codes_in_its_treatment_and_outcome(column, levels):
    plan = pc.identify("dag { x1 -> a; x1 -> y; a -> y }", treatment="a", outcome="y")
    clean = 1 * (DATA[["x1", "a", "y"]] > 0)
    coded = np.array(levels)[np.where(SOME, 2, clean[column])]
    with pytest.raises(pc.DataError, match=f"{levels[2]}: 100 rows"):
        plan.estimate(clean.assign(**{column: coded}))
    found = plan.estimate(clean.assign(**{column: coded}), codes={column: {levels[2]: "missing"}})
    assert found.tidy().estimate[0] == pytest.approx(plan.estimate(clean[~SOME]).tidy().estimate[0])
    assert plan.estimate(clean.assign(x1=np.array(levels)[np.where(SOME, 2, clean.x1)])).n_rows == N


def test_a_plan_refuses_a_level_on_the_same_rows_of_the_proxies_that_it_chose():
    graph = "dag { u [latent]; u -> a; u -> y; u -> z1; u -> w1; a -> y }"
    data = 1 * (DATA[["a", "y", "z1", "w1"]] > 0)
    data.loc[ROW % 3 == 0, ["z1", "w1"]] = 2
    with pytest.raises(pc.DataError, match="667 rows"):
        pc.identify(graph, treatment="a", outcome="y").estimate(data)


@pytest.mark.parametrize("column", ["a", "y"])
@pytest.mark.parametrize("form", ["text", "ordered", "Stata"])
def test_a_level_that_is_no_answer_is_refused_until_it_is_declared(column, form, tmp_path):
    codes, labels = np.where(SOME, 9, 1 * (DATA[column] > 0)), {0: "no", 1: "yes", 9: "Refused"}
    table = DATA.assign(**{column: pd.Series(codes).map(labels)})
    if form == "ordered":
        table = table.astype({column: pd.CategoricalDtype(labels.values(), ordered=True)})
    if form == "Stata":
        DATA.assign(**{column: codes}).to_stata(table := tmp_path / "table.dta", value_labels={column: labels})
    with pytest.raises(pc.DataError, match="Refused: 100 rows"):
        fit(table)
    for code in ["refused", 9][: 1 + (form == "Stata")]:
        found = fit(table, codes={column: {code: "missing"}})
        assert_same(found, fit(DATA.assign(**{column: np.where(SOME, np.nan, codes)})))


def test_refusing_may_be_a_real_arm_or_a_covariates_level():
    assert fit(DATA.assign(a=np.where(DATA.a, "accepted", "refused"))).n_rows == N
    arms = np.resize(["drug", "placebo", "refused"], N)
    assert fit(DATA.assign(a=arms), codes={"a": {"refused": "real"}}).n_rows == N
    assert fit(DATA.assign(x2=arms)).n_rows == N


@pytest.mark.parametrize("levels", [(0, 1, 2), ("no", "yes", "skipped")])
def test_a_level_on_the_same_rows_of_two_proxies_is_refused(levels):
    skipped = ROW % 3 == 0
    data = DATA.assign(**{name: np.array(levels)[np.where(skipped, 2, DATA[name] > 0)] for name in ("z1", "w1")})
    with pytest.raises(pc.DataError, match=rf"'z1' = {levels[2]} are exactly those with 'w1' = {levels[2]}.*667 rows"):
        fit(data)
    assert fit(data, codes={"[zw]1": {levels[2]: "missing"}}).n_dropped == 667


def test_levels_of_one_size_on_other_rows_pass():
    assert fit(DATA.assign(z1=pd.qcut(DATA.z1, 4, labels=False), w1=pd.qcut(DATA.w1, 4, labels=False))).n_rows == N


def test_a_count_and_the_flag_of_its_zero_may_both_be_proxies():
    cigarettes = (DATA.z1 * 4).round().clip(0)
    assert fit(DATA.assign(z1=cigarettes, z2=cigarettes > 0), treatment_proxies=["z1", "z2"]).n_rows == N


def test_declared_words_are_missing_among_numbers_and_a_real_mark_is_a_level(tmp_path):
    data = DATA.assign(x1=DATA.x1.astype(object).where(~SOME, "Refused"), a=np.where(DATA.a, "NA", "EU"))
    data.to_csv(tmp_path / "table.csv")
    found = fit(tmp_path / "table.csv", codes={"x1": {"Refused": "missing"}, "a": {"NA": "real"}})
    assert_same(found, fit(DATA.assign(x1=DATA.x1.mask(SOME))))


def test_new_rows_are_read_with_the_codes_of_the_fit():
    data = DATA.assign(x1=np.where(SOME, -99, AGE))
    assert (np.isnan(fit(data, codes={"x1": {-99: "missing"}}).bridge(data)) == SOME).all()


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        ([-99], "by column"),
        ({"x1": -99}, "each value's meaning"),
        ({"x1": {9: "gone"}}, "meaning"),
        ({"x9": "real"}, "x9"),
    ],
)
def test_a_faulty_declaration_is_explained(codes, message):
    with pytest.raises(pc.DataError, match=message):
        fit(DATA, codes=codes)


def test_the_command_line_declares_codes(tmp_path, capsys):
    DATA.assign(x1=np.where(SOME, -99, AGE), x2=np.where(ROW < 9, 999, ROW % 7)).to_csv(tmp_path / "table.csv")
    roles = "--outcome y --treatment a --treatment-proxies z1 --outcome-proxies w1 --covariates x* --json"
    command = ["proximal", str(tmp_path / "table.csv"), *roles.split()]
    assert main(command) == 2
    assert "--codes 'x1:-99=missing'" in capsys.readouterr().err
    assert main([*command, "--codes", "x1:-99=missing,x1:-98=missing", "--codes", "x2=real"]) == 0
    assert json.loads(capsys.readouterr().out)["missing"] == {"x1": 100}


def test_nhefs_codes_for_not_asked_are_refused():
    path = Path(os.environ.get("PROXICAUSAL_DATA", "absent")) / "cohorts" / "nhefs.csv"
    if not path.exists():
        pytest.skip("PROXICAUSAL_DATA does not lead to the NHEFS table")
    with pytest.raises(pc.DataError, match="791 rows"):
        pc.proximal(path, outcome="wt71", treatment="qsmk", treatment_proxies="hbp", outcome_proxies="diabetes")
