import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import proxicausal as pc
from proxicausal.cli import main
from proxicausal.data import Role, prepare
from proxicausal.data.stacks import Imputation

STUDY = pc.datasets.incomplete_proxies(400, seed=2)
ROLES = STUDY.roles
FEW = {"missing": "impute", "imputations": 3}


def completed(study=STUDY, count=5):
    """Not proper imputations, which the pooling rules do not need."""
    rng, data = np.random.default_rng(0), study.data
    return [data.fillna({"w": study.truth["w"] + rng.standard_normal(len(data))}) for _ in range(count)]


def stacked(tables, labels=None):
    return pd.concat([table.assign(m=label) for table, label in zip(tables, labels or range(1, 99), strict=False)])


def numbers(fit):
    return fit.tidy()[["estimate", "std_error", "conf_low", "conf_high", "crude_std_error"]].to_numpy()


def imputed(data, roles, count=2, **keywords):
    """The completed tables, one after another."""
    roles = {key: Role.treatment(names) if key == "treatment" else Role(names) for key, names in roles.items()}
    rows = prepare(data, roles, imputation=Imputation(None, count), **keywords)
    block = rows.collect(list(roles))
    return pd.DataFrame({name: block.column(name) for name in rows.layout.variables})


@pytest.mark.parametrize("strength", [0.1, 1])
def test_the_set_is_fiellers_for_a_pooled_numerator_and_denominator(strength):
    tables = completed(pc.datasets.incomplete_proxies(4000, seed=3, strength=strength), 20)
    moments, within = [], []
    for table in tables:
        x = np.column_stack([np.ones(len(table)), table.a, table.z])
        lever = np.linalg.pinv(x)
        (_, ya, yz), (_, wa, wz) = slopes = table[["y", "w"]].to_numpy().T @ lever.T
        y, w = lever[1:] * (table[["y", "w"]].to_numpy().T - slopes @ x.T)[:, None]
        moments.append([ya * wz - yz * wa, wz])
        scores = np.array([y[0] * wz + ya * w[1] - y[1] * wa - yz * w[0], w[1]])
        within.append(scores @ scores.T)
    mean, between = np.mean(moments, axis=0), 1.05 * np.cov(np.transpose(moments))
    total = np.mean(within, axis=0) + between

    fit = pc.proximal(stacked(tables), **ROLES, method="2sls", imputation="m", safeguards=["weak-proxies"])
    k = np.array([1, -mean[0] / mean[1]])
    assert fit.tidy().estimate[0] == pytest.approx(mean[0] / mean[1], rel=1e-9)
    assert fit.tidy().std_error[0] == pytest.approx(np.sqrt(k @ total @ k) / abs(mean[1]), rel=0.02)
    assert fit.diagnostics["missing_information"].statistic == pytest.approx(
        k @ between @ k / (k @ total @ k), rel=0.03
    )
    for end in np.ravel(fit.confidence_set):
        k = np.array([1, -end])
        assert abs(k @ mean) / np.sqrt(k @ total @ k) == pytest.approx(stats.norm.isf(0.025), rel=0.02)


@pytest.mark.parametrize("design", [{}, {"cluster": "site"}, {"cluster": ["site", "year"]}, {"time": "rows"}])
def test_a_regression_is_pooled_by_rubins_rules(design):
    rng, places = np.random.default_rng(1), np.arange(400)
    data = STUDY.data.assign(w=STUDY.truth["w"], site=places // 10, year=places % 13)
    design = {key: pc.data.ROW_ORDER if value == "rows" else value for key, value in design.items()}
    tables = [data.assign(y=data.y + rng.standard_normal(400) * (places % 3 == 0)) for _ in range(4)]
    keywords = {**ROLES, **design, "method": "2sls", "safeguards": "none"}
    each = pd.concat([pc.proximal(table, **keywords).tidy()[:1] for table in tables])
    pooled = pc.proximal(stacked(tables), **keywords, imputation="m").tidy()
    assert pooled.estimate[0] == pytest.approx(each.estimate.mean())
    total = (each.std_error**2).mean() + 1.25 * each.estimate.var()
    assert pooled.std_error[0] ** 2 == pytest.approx(total, rel=0.03)


@pytest.mark.parametrize(
    ("method", "simulate"),
    [
        ("g-formula", pc.datasets.linear_proxies),
        ("doubly-robust", pc.datasets.linear_proxies),
        ("discrete", pc.datasets.categorical_proxies),
        ("logistic", pc.datasets.binary_proxies),
        ("log-linear", pc.datasets.count_proxies),
        ("additive-hazards", pc.datasets.survival_proxies),
        ("survival", pc.datasets.cohort_proxies),
    ],
)
def test_identical_tables_give_the_single_tables_answer(method, simulate):
    study = simulate(600)
    single = pc.proximal(study.data, **study.roles, method=method)
    pooled = pc.proximal(stacked([study.data] * 3), **study.roles, method=method, imputation="m")
    np.testing.assert_allclose(numbers(pooled), numbers(single), rtol=2e-3, atol=2e-3)
    assert (pooled.n_rows, pooled.diagnostics["missing_information"].statistic) == (600, pytest.approx(0, abs=1e-6))


def test_stacks_as_mice_stata_and_python_write_them(tmp_path, capsys):
    tables = completed()
    plain = pc.proximal(stacked(tables), **ROLES, imputation="m")
    with_original = stacked([STUDY.data, *tables], range(6))
    forms = with_original, with_original.sort_index(kind="stable"), stacked(tables, range(5)), stacked(tables, "abcde")
    for form in (*forms, with_original.sample(frac=1, random_state=0)):
        np.testing.assert_allclose(numbers(pc.proximal(form, **ROLES, imputation="m")), numbers(plain))
    with_original.to_csv(tmp_path / "long.csv")
    options = [word for key, name in ROLES.items() for word in (f"--{key.replace('_', '-')}", name)]
    assert main(["proximal", str(tmp_path / "long.csv"), *options, "--imputation", "m", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["n_rows"], found["imputations"], found["imputed"]) == (400, 5, {"w": STUDY.data.w.isna().sum()})
    assert found["effects"][0]["missing_information"] == pytest.approx(plain.tidy().missing_information[0], rel=1e-4)
    assert "fraction of missing information" in plain.summary()


def test_a_fold_keeps_a_persons_versions_together():
    stack = stacked(completed()).sample(frac=1, random_state=0)
    rows = prepare(stack, {"outcome": Role("y"), "outcome_proxies": Role("w")}, imputation=Imputation("m"))
    block = rows.collect(["outcome"])
    folds = pd.Series(rows.folds(5)(block)).groupby(block.column("y"))
    assert (folds.nunique() == 1).all()
    assert set(folds.first()) >= set(range(5))
    assert pd.Series(rows.sample(200).column("y")).is_unique


@pytest.mark.parametrize(
    ("data", "keywords", "message"),
    [
        (stacked(completed()[:1]), {"imputation": "m"}, "just one"),
        (stacked([STUDY.data, *(each[:90] for each in completed())], range(6)), {"imputation": "m"}, "flong"),
        (stacked(completed(), [1, 2, None]), {"imputation": "m"}, "missing in 400 rows"),
        (STUDY.data, {"imputation": "y"}, "both"),
        (stacked(completed()), {"imputation": "m", "missing": "impute"}, "already"),
        (STUDY.data, {"imputations": 5}, "needs missing"),
        (STUDY.data, {"missing": "impute", "imputations": 1}, "from 2"),
        (STUDY.data, {"missing": "mean"}, "choose from"),
        (STUDY.data.assign(w=STUDY.data.w.mask(STUDY.data.a == 1)), FEW, "one treatment arm"),
        (STUDY.data.assign(w=np.nan), FEW, "'w'"),
        (STUDY.data.assign(w=STUDY.data.w.mask(STUDY.data.index < 9, -99)), FEW, "-99"),
        (STUDY.data.assign(w=STUDY.data.w.mask(STUDY.data.index < 1, np.inf)), FEW, "inf"),
        (STUDY.data.assign(n=10**7), {**FEW, "counts": "n"}, "limit"),
    ],
)
def test_what_cannot_be_pooled_is_refused(data, keywords, message):
    with pytest.raises(pc.DataError, match=message):
        pc.proximal(data, **ROLES, **keywords)


def test_imputations_do_not_depend_on_order_counts_or_units():
    data, times = STUDY.data, np.resize([1, 2, 0], 400)
    fit = pc.proximal(data, **ROLES, **FEW)
    changed = data.sample(frac=1, random_state=1).assign(z=data.z * 1e3 + 1e6, w=data.w / 50).iloc[:, ::-1]
    np.testing.assert_allclose(numbers(pc.proximal(changed, **ROLES, **FEW)), numbers(fit), rtol=1e-6)
    counted = pc.proximal(data.assign(times=times), **ROLES, **FEW, counts="times")
    repeated = pc.proximal(data.loc[data.index.repeat(times)].sample(frac=1, random_state=1), **ROLES, **FEW)
    np.testing.assert_allclose(numbers(counted), numbers(repeated), rtol=1e-6)
    assert pc.proximal(data, **ROLES, **FEW, seed=1).tidy().estimate[0] != fit.tidy().estimate[0]
    assert data.w.isna().any()


def test_the_declared_order_of_a_category_does_not_change_the_draws():
    text = pd.Series(np.resize(["low", "mid", "high", "mid", None], 400))
    fits = [
        pc.proximal(STUDY.data.assign(grade=grade), **ROLES, **FEW, covariates="grade")
        for grade in (text, pd.Categorical(text, ["low", "mid", "high"], ordered=True))
    ]
    np.testing.assert_allclose(*map(numbers, fits))


def test_imputing_removes_the_bias_of_complete_rows():
    study = pc.datasets.linear_proxies(6000, modification=1.0)
    holes = study.data.assign(w1=study.data.w1.mask(np.random.default_rng(0).random(6000) < expit(study.data.y - 2)))
    whole, dropped, filled = (
        pc.proximal(data, **study.roles, **more).tidy().estimate[0]
        for data, more in ((study.data, {}), (holes, {}), (holes, FEW))
    )
    assert abs(filled - whole) < 0.15 < 0.5 < abs(dropped - whole)


def test_the_imputer_keeps_slopes_by_arm_curves_and_the_kind_of_each_column():
    rng, n = np.random.default_rng(0), 6000
    a, x, e = rng.integers(2, size=n), rng.standard_normal(n), rng.standard_normal(n)
    data = pd.DataFrame({"a": a, "x": x, "y": (2 * a - 1) * x + np.abs(x) + e, "visits": rng.poisson(np.exp(x / 2))})
    data = data.assign(level=np.exp(x + rng.standard_normal(n)), kind=np.where(rng.random(n) < expit(2 * x), "p", "q"))
    holes = data.mask((rng.random(data.shape) < 0.4) & ~data.columns.isin(["a", "x"]))
    filled = imputed(holes, {"treatment": "a", "outcome": "y", "covariates": ["x", "visits", "level", "kind"]})
    terms = np.column_stack([filled.x, filled.a * filled.x, filled.x.abs()])
    np.testing.assert_allclose(np.linalg.lstsq(terms, filled.y)[0], [-1, 2, 1], atol=0.08)
    assert (filled.visits % 1 == 0).all()
    assert filled.visits.min() == 0 < filled.level.min()
    assert filled.x.corr(filled.kind) == pytest.approx(data.x.corr(data.kind == "q"), abs=0.03)


@pytest.mark.parametrize("shape", [lambda x, z: x**2, lambda x, z: x * z])
@pytest.mark.parametrize("binary", [False, True])
def test_a_missing_covariate_keeps_the_outcomes_curve_in_it(shape, binary):
    rng = np.random.default_rng(0)
    x, z, noise = rng.uniform(-2, 2, (3, 3000))
    y = 1.0 * (shape(x, z) + noise > 1) if binary else shape(x, z) + noise / 4
    gone = rng.random(3000) < expit((y - y.mean()) / y.std() - 0.5)
    data = pd.DataFrame({"y": y, "a": np.arange(3000) % 2, "z": z, "x": np.where(gone, np.nan, x)})
    found = imputed(data, {"outcome": "y", "treatment": "a", "covariates": ["x", "z"]})
    kept, whole = np.corrcoef(found.y, shape(found.x, found.z)), np.corrcoef(y, shape(x, z))
    assert kept == pytest.approx(whole, abs=0.025)


def test_a_joint_test_allows_for_few_tables():
    tables = [table.assign(z2=STUDY.truth["w"].to_numpy()[::-1] + table.z) for table in completed(count=3)]
    fit = pc.proximal(stacked(tables), **ROLES | {"treatment_proxies": ["z", "z2"]}, method="2sls", imputation="m")
    test = fit.diagnostics["overidentification"]
    assert stats.chi2.sf(test.statistic, 1) < test.p_value < stats.f.sf(test.statistic, 1, 2)
    assert fit.table_one().iloc[0, 4:6].tolist() == STUDY.data.a.value_counts().sort_index().tolist()


def test_the_imputer_keeps_what_clusters_share_and_follows_the_weights():
    rng, site = np.random.default_rng(0), np.arange(3000) // 20
    data = pd.DataFrame({"site": site, "size": rng.standard_normal(150)[site], "x": rng.standard_normal(3000)})
    data["y"] = rng.standard_normal(150)[site] + rng.standard_normal(3000)
    holes = data.assign(y=data.y.mask(rng.random(3000) < 0.5), size=data["size"].mask((site < 30) | (data.x > 1)))
    filled = imputed(holes, {"outcome": "y", "covariates": ["size", "x"]}, cluster="site")[:3000].groupby(site)
    assert (filled["size"].nunique() == 1).all()
    assert filled.y.mean().var() == pytest.approx(data.groupby(site).y.mean().var(), rel=0.15)

    holes = holes.assign(weight=np.exp(data.y / 2))
    filled = imputed(holes, {"outcome": "y", "covariates": "x"}, weights="weight")[:3000]
    assert np.average(filled.y, weights=holes.weight) == pytest.approx(
        np.average(data.y, weights=holes.weight), abs=0.05
    )


def test_times_and_events_predict_but_are_not_imputed():
    study = pc.datasets.survival_proxies(500)
    time, proxy = study.roles["outcome"], np.ravel(study.roles["outcome_proxies"])[0]
    data = study.data.copy()
    data.loc[:9, time] = data.loc[5:99, proxy] = np.nan
    fit = pc.proximal(data, **study.roles, **FEW, method="additive-hazards")
    assert (fit.n_rows, fit.n_dropped, list(fit.sample.imputed)) == (490, 10, [proxy])


def test_a_subset_is_imputed_from_itself():
    data = pd.concat([STUDY.data.assign(inside=True), STUDY.data.assign(inside=False, w=STUDY.data.w + 9)])
    np.testing.assert_allclose(
        numbers(pc.proximal(data, **ROLES, **FEW, subset="inside")), numbers(pc.proximal(STUDY.data, **ROLES, **FEW))
    )
