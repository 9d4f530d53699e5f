"""Summaries of many proxies, and columns of vectors."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import linalg

import proxicausal as pc
from proxicausal.data import Role, computed, prepare
from proxicausal.datasets import faint_proxies
from proxicausal.io import streams
from proxicausal.studies.bridges.summaries import Summariser, directions, residuals
from validation.families.many_proxies import faint_one_sided_factor, one_sided_factor, two_slices

STUDY = faint_proxies(800, columns=20, loading=0.4)
DATA, ROLES = STUDY.data, STUDY.roles
Z, W = (DATA.filter(regex=f"^{initial}").to_numpy() for initial in "zw")
PACKED = DATA.filter(regex="^[yax]").assign(z=list(Z), w=list(W))
NUMBERS = ["estimate", "conf_low", "conf_high"]


def fit(data=DATA, **keywords):
    return pc.proximal(data, **{**ROLES, **keywords})


def numbers(result):
    return result.tidy()[NUMBERS].to_numpy()


@pytest.fixture(scope="module")
def plain():
    return fit()


def test_each_row_takes_the_ridge_canonical_direction_of_the_other_folds(monkeypatch):
    monkeypatch.setattr(directions, "STIFFER", 1)
    monkeypatch.setattr(residuals, "HALF_WEIGHT_ROWS", 0)
    roles = {key: Role.covariates(name) if key == "covariates" else Role(name) for key, name in ROLES.items()}
    rows = prepare(DATA, Summariser().roles(roles))
    fold = rows.reduce(lambda block: [rows.folds(5)(block)])[0]
    found = Summariser()(rows).collect(["outcome_proxies"])["outcome_proxies"][:, 0]
    x = np.column_stack([np.ones(800), DATA.filter(regex="^x")])

    def net(columns):
        left = columns - x @ np.linalg.lstsq(x, columns)[0]
        return left / left.std(axis=0)

    causes, w, ridge = net(np.column_stack([Z, DATA.a])), net(W), 20 * 20 / 800
    for held in (fold == 0, fold == 3):
        gram = (both := np.hstack([causes, w])[~held]).T @ both / 800
        predicted = gram[21:, :21] @ np.linalg.solve(gram[:21, :21] + np.diag([ridge] * 20 + [0]), gram[:21, 21:])
        direction = linalg.eigh(predicted, gram[21:, 21:] + ridge * np.eye(20))[1][:, -1]
        design = np.column_stack([x, w @ direction])[held]
        assert np.allclose(design @ np.linalg.lstsq(design, found[held])[0], found[held], atol=1e-4)


def test_the_result_says_what_was_done(plain):
    assert plain.adjustments.name[0] == "many-proxies"
    assert "outcome_proxies were summarised" in plain.summary()
    assert "w1, w2" in " ".join(plain.assumptions)
    assert np.allclose(plain.proxy_summaries.groupby(["role", "summary"]).share.sum(), 1)
    assert json.loads(plain.to_json())["summaries"][0]["shared"] == 1
    assert fit(treatment_proxies="z1", outcome_proxies="w1").proxy_summaries.empty


@pytest.mark.parametrize("exact", [400, 60])
def test_the_weights_find_the_columns_that_carry_the_confounder(exact, monkeypatch):
    monkeypatch.setattr(residuals, "EXACT_COLUMNS", exact)
    data = faint_proxies(3000, columns=80, loading=0).data
    data = data.assign(z7=data.z7 + data.y - data.a, w9=data.w9 + data.y - data.a)
    assert list(fit(data).proxy_summaries.groupby("role").column.first()) == ["w9", "z7"]


def test_the_safeguard_is_off_only_where_the_plain_estimator_can_run():
    assert fit(safeguards="none").proxy_summaries.empty
    wide = faint_proxies(600, columns=101, loading=0.3).data
    assert list(fit(wide, safeguards="none").adjustments.name) == ["many-proxies"]


@pytest.mark.parametrize("method", ["2sls", "kernel", "doubly-robust"])
def test_other_methods_take_the_summaries(method, plain):
    result = fit(method=method)
    assert result.adjustments.name[0] == "many-proxies"
    assert result.tidy().estimate[0] == pytest.approx(plain.tidy().estimate[0], abs=0.1)


def test_distributions_take_the_summaries():
    result = pc.proximal_distribution(DATA, **ROLES, quantiles=[0.5])
    assert result.adjustments.name[0] == "many-proxies"
    assert result.tidy().conf_low[0] < 1 < result.tidy().conf_high[0] < 2


def test_a_narrow_kind_stays_as_it_is():
    result = fit(outcome_proxies=["w1", "w2"], method="2sls")
    assert set(result.proxy_summaries.role) == {"treatment_proxies"}
    assert fit(n_confounders=3).details["n_confounders"] == 3


@pytest.mark.parametrize(
    "study", [faint_proxies(columns=30, loading=0), one_sided_factor(seed=0), two_slices(seed=0)], ids=range(3)
)
def test_proxies_that_cannot_answer_bound_nothing(study):
    assert not pc.proximal(study.data, **study.roles).confidence_set.bounded


def test_the_bridge_takes_new_rows(plain):
    values = pickle.loads(pickle.dumps(plain)).bridge(DATA.filter(regex="^[axw]").assign(a=1))
    assert values.mean() == pytest.approx(plain.tidy().estimate[2], abs=0.03)
    assert np.allclose(fit(PACKED).bridge(PACKED.assign(a=1)), values)


def test_order_units_and_counts_change_nothing(plain):
    assert np.allclose(numbers(fit(DATA.iloc[::-1, ::-1].assign(z3=1e6 - 50 * DATA.z3))), numbers(plain))
    counted = DATA.assign(n=1 + DATA.index % 2)
    assert np.allclose(numbers(fit(counted, counts="n")), numbers(fit(DATA.loc[DATA.index.repeat(counted.n)])))


def test_idle_columns_are_let_through_but_not_copies_of_another_role(plain):
    idle = fit(DATA.assign(z0=0, w0=DATA.w1, z00=DATA.x1))
    assert idle.tidy().estimate[0] == pytest.approx(plain.tidy().estimate[0], abs=0.05)
    with pytest.raises(pc.DataError, match=r"'z2' .* copies 'w5'"):
        fit(DATA.assign(w5=3 - 2 * DATA.z2))
    with pytest.raises(pc.DataError, match=r"'w5' .* copies 'y'"):
        fit(DATA.assign(w5=DATA.y.round(6)))


def test_one_person_with_two_rare_codes_is_no_confounder():
    rare = 1 * (DATA.index == 3)
    result = fit(DATA.assign(z0=rare, w0=rare))
    assert result.sample.summaries[0].shared == 1
    assert "too few rows: 1 column" in " ".join(result.sample.notes)


def test_past_the_limit_it_is_refused():
    with pytest.raises(pc.DataError, match="limit is 10,000"):
        fit(PACKED[:20].assign(z=list(np.zeros((20, 10_001)))))


def test_streams_and_dask_give_the_same_answer(tmp_path, monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    monkeypatch.setattr(residuals, "EXACT_COLUMNS", 60)
    data = faint_proxies(600, columns=70, loading=0.3).data
    packed = data.filter(regex="^[yax]").assign(**{k: list(data.filter(regex=f"^{k}").to_numpy()) for k in "zw"})
    packed.to_parquet(path := tmp_path / "vectors.parquet", row_group_size=250)
    expected = numbers(fit(data, safeguards=["many-proxies"]))
    for module, name in ((residuals, "HELD_CELLS"), (computed, "KEPT_ROWS"), (streams, "KEPT_ROWS")):
        monkeypatch.setattr(module, name, 1)
    monkeypatch.setattr("proxicausal.data.rows.CACHED_CELLS", 1)
    for table in (path, dd.read_parquet(path, split_row_groups=True)):
        assert np.allclose(numbers(fit(table, safeguards=["many-proxies"])), expected)


@pytest.mark.parametrize(
    "table",
    [
        PACKED,
        PACKED.assign(z=Z.tolist(), w=list(W.reshape(-1, 4, 5))),
        pl.from_pandas(PACKED).with_columns(pl.col("z").list.to_array(20)),
        pa.table(PACKED.drop(columns="w")).append_column("w", pa.FixedShapeTensorArray.from_numpy_ndarray(W.copy())),
    ],
    ids=["arrays", "lists and images", "polars", "tensors"],
)
def test_a_column_of_vectors_is_its_elements(table, plain):
    assert np.allclose(numbers(fit(table)), numbers(plain))


def test_a_missing_vector_costs_its_row():
    result = fit(PACKED.assign(z=[None, np.nan, *Z[2:]]))
    assert result.sample.missing == {"z": 2}
    assert np.allclose(numbers(result), numbers(fit(DATA[2:])))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"z": [Z[0, :5], *Z[1:]]}, "lengths 5 and 20"),
        ({"y": list(Z)}, "'y' holds vectors"),
        ({"z": [["E11", "I10"]] * 800}, "lists of string"),
    ],
)
def test_wrong_vectors_are_refused(columns, message):
    with pytest.raises(pc.DataError, match=message):
        fit(pd.DataFrame({**PACKED, **columns}))


def covers(result, truth=1.0, widest=1.5):
    row = result.tidy().iloc[0]
    return row.conf_low < truth < row.conf_high < row.conf_low + widest


def blurred(data, columns, seed=1):
    """Each of these columns gives way to a vector of 12 noisy readings of it."""
    rng = np.random.default_rng(seed)
    return data.assign(**{name: list(data[[name]].to_numpy() + rng.normal(size=(len(data), 12))) for name in columns})


def test_fixed_effects_are_not_taken_for_the_confounder():
    unit = DATA.index // 2
    shifts = np.random.default_rng(1).normal(size=(400, 20))[unit]
    result = fit(PACKED.assign(unit=unit, z=list(Z + shifts), w=list(W + shifts)), absorb="unit")
    assert result.sample.summaries[0].shared == 1
    assert covers(result)


def test_dropout_takes_the_summaries():
    assert covers(fit(PACKED.assign(y=PACKED.y.where(PACKED.index % 7 > 0)), dropout="observed"))


def test_mediation_takes_the_summaries():
    m = DATA.a + np.random.default_rng(1).normal(size=800)
    result = pc.proximal_mediation(DATA.assign(m=m, y=DATA.y + m), **ROLES, mediator="m")
    assert result.adjustments.name[0] == "many-proxies"
    assert covers(result)


def test_each_period_has_its_own_summaries():
    study = pc.datasets.longitudinal_proxies(1500)
    proxies = [name for name in study.data if name[0] in "zw"]
    result = pc.proximal_longitudinal(blurred(study.data, proxies), **study.roles)
    assert len(result.sample.summaries) == 2
    assert covers(result, study.effect, 3)


def test_a_factor_that_a_few_outcome_proxies_barely_see_is_counted(monkeypatch):
    study = faint_one_sided_factor(seed=1)
    focused = pc.proximal(study.data, **study.roles).diagnostics["hidden_factors"]
    monkeypatch.setattr("proxicausal.equations.iv.FOCUS_RATIO", 100)
    assert focused.p_value < 0.01 < pc.proximal(study.data, **study.roles).diagnostics["hidden_factors"].p_value


@pytest.mark.parametrize(("columns", "loading"), [(8, 0.13), (12, 0.1)])
def test_a_faint_factor_that_the_treatment_proxies_miss_seldom_gives_a_wrong_interval(columns, loading):
    studies = [faint_one_sided_factor(seed, columns=columns, loading=loading) for seed in range(12)]
    assert sum(1 not in pc.proximal(s.data, **s.roles).effects[0].inference.confidence_set for s in studies) <= 1


def test_a_column_of_vectors_can_modify_the_effect():
    packed = DATA.assign(v=list(DATA[["x1", "x2"]].to_numpy()))
    slopes = fit(packed, covariates=["x3", "x4", "x5"], effect_modifiers="v").heterogeneity().tidy()[1:]
    assert list(slopes.term) == ["v[0]", "v[1]"]
    assert np.allclose(
        slopes.estimate, fit(effect_modifiers=["x1", "x2"]).heterogeneity().tidy().estimate[1:], atol=0.1
    )
