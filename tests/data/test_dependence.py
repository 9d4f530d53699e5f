"""Two-way clusters, series and surveys, against the formulas written out and against R's survey package."""

import numpy as np
import pandas as pd
import pytest

import proxicausal as pc
from proxicausal.data import Role, prepare

ROLES = {"outcome": "y", "treatment": "a", "treatment_proxies": "z", "outcome_proxies": "w"}


def table(n=1200, seed=0):
    rng = np.random.default_rng(seed)
    firm, year = rng.integers(40, size=n), rng.integers(25, size=n)

    def draw():
        return rng.normal(size=n) + rng.normal(size=40)[firm] + rng.normal(size=25)[year]

    u = draw()
    a = u + draw()
    columns = {"y": a + u + draw(), "a": a, "z": u + draw(), "w": u + draw(), "wt": rng.uniform(1, 3, n)}
    return pd.DataFrame(
        columns | {"firm": firm, "year": year, "t": np.arange(n), "stratum": firm // 4, "psu": firm % 4}
    )


def influence(data, weights=None):
    weight = np.ones(len(data)) if weights is None else data[weights].to_numpy()
    regressors, instruments = (np.column_stack([np.ones(len(data)), data.a, data[name]]) for name in "wz")
    lever = np.linalg.solve(instruments.T * weight @ regressors, instruments.T * weight)
    return lever[1] * (data.y.to_numpy() - regressors @ (lever @ data.y))


def clustered(scores, *keys):
    sums = pd.Series(scores).groupby([np.asarray(key) for key in keys]).sum()
    return (sums**2).sum() * len(sums) / (len(sums) - 1)


def error(data, **keywords):
    return pc.proximal(data, **ROLES, method="2sls", **keywords).tidy().std_error[0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shuffled", [False, True])
def test_two_way_clusters_take_the_largest_of_three_variances(seed, shuffled):
    data = table(seed=seed)
    if shuffled:  # the years then matter only by chance, and one way alone may give most
        data["year"] = np.random.default_rng(seed).permutation(data.year)
    scores = influence(data)
    one, two = clustered(scores, data.firm), clustered(scores, data.year)
    expected = max(one + two - clustered(scores, data.firm, data.year), one, two)
    assert error(data, cluster=["firm", "year"]) == pytest.approx(np.sqrt(expected), rel=1e-9)


def test_the_two_way_covariance_is_no_smaller_than_any_candidate():
    rows = prepare(table(), {"x": Role(["y", "a", "z", "w"])}, cluster=["firm", "year"])
    found = rows.sandwich(lambda block: np.hstack([block["x"], block["x"] ** 2 * 1e6, block["x"][:, :1]]))
    scale = np.sqrt(np.diag(found.covariance))
    for candidate in found.candidates:
        assert np.linalg.eigvalsh((found.covariance - candidate) / np.outer(scale, scale)).min() > -1e-8


def test_nested_clusters_are_the_outer_ones():
    data = table()
    assert error(data, cluster=["firm", "stratum"]) == pytest.approx(error(data, cluster="stratum"))


@pytest.mark.parametrize("rows_a_period", [1, 4])
def test_a_series_uses_cosines_whatever_the_order_and_the_spelling_of_time(rows_a_period):
    data = table()
    data["t"] //= rows_a_period
    sums = pd.Series(influence(data)).groupby(data.t).sum().to_numpy()
    periods = len(sums)
    j = np.arange(1, 1 + int(0.4 * periods ** (2 / 3)))[:, None]
    expected = np.mean((np.sqrt(2) * np.cos(np.pi * j * (np.arange(periods) + 0.5) / periods) @ sums) ** 2)
    dated = data.assign(t=(pd.Timestamp("2001-01-01") + pd.to_timedelta(data.t, "D")).dt.strftime("%Y-%m-%d"))
    for each in (data, dated.sample(frac=1, random_state=0)):
        assert error(each, time="t") == pytest.approx(np.sqrt(expected), rel=1e-9)


def test_time_within_many_clusters_is_clustering_and_within_few_is_a_series_with_their_effects():
    data = table().assign(t=lambda d: d.t // 4, city=lambda d: d.t.index % 4)
    assert error(data, cluster="firm", time="t") == error(data, cluster="firm")
    assert error(data, cluster="city", time="t") == pytest.approx(
        error(data, time="t", covariates="city", categorical="city")
    )


def test_replicate_weights_give_the_stratified_variance_and_their_scale_is_found():
    data = table().assign(psu=lambda d: np.where(d.stratum < 5, d.psu, d.psu % 2))
    size = data.groupby("stratum").psu.transform("nunique")
    replicates = {
        f"rep{stratum}_{psu}": data.wt * np.where(data.stratum != stratum, 1, (data.psu != psu) * size / (size - 1))
        for stratum, psu in data.groupby(["stratum", "psu"]).groups
    }
    expected = error(data, weights="wt", strata="stratum", cluster="psu")
    assert error(data.assign(**replicates), weights="wt", replicate_weights="rep*") == pytest.approx(expected)
    multipliers = {name: each / data.wt / 10 for name, each in replicates.items()}
    with pytest.raises(pc.DataError, match="whole weights"):
        error(data.assign(**multipliers), weights="wt", replicate_weights="rep*")


def test_strata_without_clusters_make_each_row_a_unit_and_a_subset_keeps_the_others():
    data = table().assign(inside=lambda d: np.where(d.year < 15, "Yes", "No"))
    scores = np.zeros(len(data))
    scores[data.year < 15] = influence(data[data.year < 15], "wt")
    expected = pd.Series(scores).groupby(data.stratum).agg(lambda z: z.var() * len(z)).sum()
    fit = pc.proximal(data, **ROLES, method="2sls", weights="wt", strata="stratum", subset="inside")
    assert fit.tidy().std_error[0] == pytest.approx(np.sqrt(expected))
    assert (fit.n_rows, fit.n_dropped) == ((data.year < 15).sum(), 0)


def test_folds_keep_stretches_of_a_series_and_whole_psus_together():
    data = table()
    for keywords, most in (({"time": "t"}, 46), ({"strata": "stratum", "cluster": "psu"}, 40)):
        order = data.sort_values("t" if "time" in keywords else "firm")
        rows = prepare(order, {"x": Role("y")}, **keywords)
        folds = np.concatenate(rows.reduce(lambda block, rows=rows: [rows.folds(5)(block)]))
        assert 4 <= np.count_nonzero(np.diff(folds)) < most


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"cluster": ["firm", "year", "psu"]}, "two for two-way"),
        ({"cluster": "psu"}, "give strata too"),
        ({"strata": "stratum", "time": "t"}, "different designs"),
        ({"strata": "firm", "cluster": "psu"}, "No stratum has two"),
        ({"time": "psu"}, "too few for a series"),
        ({"subset": "year"}, "true or false"),
        ({"lonely": "adjust"}, "needs strata"),
        ({"replicate_weights": "wt"}, "weights too"),
    ],
)
def test_a_design_that_cannot_be_is_refused(keywords, message):
    with pytest.raises(pc.DataError, match=message):
        error(table(), **keywords)


@pytest.fixture
def nhanes(reference_data):
    data = pd.read_parquet(reference_data("nhanes/nhanes_2013_18.parquet"))
    data = data[data["survey.weight.mec"] > 0]
    return data.assign(obese=data.obese.map({"Yes": 1.0, "No": 0.0}).astype(float))


@pytest.mark.parametrize(
    ("keywords", "iv", "ordinary"),
    [
        ({"strata": "strata"}, (4.824006, 0.30353044), 0.30972184),
        ({"strata": "strata", "subset": "domain"}, (-3.180473, 2.17737353), 2.43427441),
        ({"strata": "strata", "lonely": "adjust"}, (4.798452, 0.31523643), 0.32215529),
        ({"strata": "strata", "lonely": "average"}, (4.798452, 0.32291056), 0.32968929),
        ({"strata": "strata", "lonely": "certainty"}, (4.798452, 0.31196124), 0.31851011),
    ],
)
def test_nhanes_matches_r(nhanes, keywords, iv, ordinary):
    """The figures are those of svyivreg and svyglm, in R's survey 4.5."""
    data = nhanes.assign(domain=(nhanes.race == "Hispanic") & (nhanes.age >= 75))
    roles = {"treatment_proxies": "globulin", "outcome_proxies": "protein.total", "covariates": "age"}
    roles |= {"outcome": "systolicBP", "treatment": "obese", "weights": "survey.weight.mec", "cluster": "psu"}
    if "lonely" in keywords:
        data = data[~(data.strata.astype(int).between(104, 106) & (data.psu.astype(int) == 2))]
        with pytest.raises(pc.DataError, match="hold one PSU"):
            pc.proximal(data, **roles, strata="strata")
    effect = pc.proximal(data, **roles, **keywords, method="2sls").effects[0]
    assert (effect.inference.estimate, effect.inference.std_error) == pytest.approx(iv, rel=2e-7)
    assert effect.crude.std_error == pytest.approx(ordinary, rel=1e-7)


@pytest.mark.parametrize("binary", [False, True])
def test_a_series_that_was_not_named_is_analysed_as_one(binary):
    data = pc.datasets.proxy_series(binary=binary).data
    named, unnamed = pc.proximal(data, **ROLES, time="day"), pc.proximal(data, **ROLES)
    assert unnamed.confidence_set == named.confidence_set
    assert "time=" in unnamed.summary()
    change = unnamed.adjustments.set_index("name").loc["row-order"]
    ignored = pc.proximal(data, **ROLES, safeguards=["no-row-order"])
    assert (change.conf_low_before, change.conf_low_after) == (ignored.confidence_set.low, named.confidence_set.low)
    assert "ignores this" in ignored.diagnostics["row_order"].verdict


@pytest.mark.parametrize("keys", ["a", "y", "x", "w", "site", "site a", "site y", "site x", "a x"])
@pytest.mark.parametrize("binary", [False, True])
def test_sorting_is_not_dependence(keys, binary):
    rng, n = np.random.default_rng(1), 6000
    (u, x, z, w, noise), site = rng.normal(size=(5, n)), rng.integers(30, size=n)
    a = rng.normal(size=n) + u + x**2 > 1
    y = a * (1 + x + site % 3) + u + 2 * x**2 + noise * np.exp(x / 2)
    data = pd.DataFrame({"y": y > 2 if binary else y, "a": a, "z": u + z, "w": u + w, "x": x, "site": site})
    roles = {name: Role(column) for name, column in ROLES.items()} | {"covariates": Role.covariates(["x", "site"])}
    assert prepare(data.sort_values(keys.split()), roles, categorical="site").summary.row_order is None


def test_large_clusters_that_stand_together_are_noticed_and_nearly_allowed_for():
    rng, cluster, ratios = np.random.default_rng(0), np.arange(3000) // 100, []
    for _ in range(8):
        u, a, z, w, y = rng.standard_normal((5, 30))[:, cluster] / 2 + rng.standard_normal((5, 3000))
        data = pd.DataFrame({"y": a + 2 * u + y, "a": a + u, "z": u + z, "w": u + w, "cluster": cluster})
        found, named = (pc.proximal(data, **ROLES, method="2sls", cluster=each) for each in (None, "cluster"))
        assert found.sample.row_order
        ratios.append(found.effects[0].inference.std_error / named.effects[0].inference.std_error)
    assert np.mean(ratios) > 0.8


@pytest.mark.parametrize(("spelling", "parts"), [("{}Q{}", 4), ("Q{1} {0}", 4), ("{}m{}", 12), ("{}-{:02}", 12)])
def test_quarters_and_months_may_be_text(spelling, parts, tmp_path):
    data = pc.datasets.proxy_series(100).data
    periods = [spelling.format(1990 + t // parts, 1 + t % parts) for t in range(100)]
    data.assign(period=periods).sample(frac=1, random_state=0).to_csv(tmp_path / "series.csv")
    common = {**ROLES, "covariates": "lag(a)", "method": "2sls"}
    found, numbered = (
        pc.proximal(tmp_path / "series.csv", **common, time="period"),
        pc.proximal(data, **common, time="day"),
    )
    pd.testing.assert_frame_equal(found.tidy(), numbered.tidy())
