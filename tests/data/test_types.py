"""A declared type is believed, in whatever format the table is saved and however it is split."""

import json
import uuid

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest
import rdata

import proxicausal as pc
from proxicausal.data.summary import ReadAs
from tests.data.tables import assert_same, for_r, stream_small_files, write_parts

STUDY = pc.datasets.linear_proxies(600)
ROW = np.arange(600)
SITE = ROW % 12 + 1
DATA = STUDY.data.assign(site=[f"s{each}" for each in SITE])


def fit(data, **keywords):
    return pc.proximal(data, **STUDY.roles | {"covariates": ["x1", "site"], "method": "2sls"} | keywords)


def saved(path, write, *arguments, **options):
    write(*arguments, path, **options)
    return path


def csv(data, folder):
    return saved(folder / "table.csv", data.to_csv, index=False)


DIGITS, INTEGERS = DATA.assign(site=SITE.astype(str)), DATA.assign(site=pd.Categorical(SITE))
NUMBERS = DATA.assign(site=SITE)
DECLARED = {
    "pandas text": lambda _: DIGITS,
    "pandas objects": lambda _: DIGITS.astype({"site": object}),
    "pandas bytes": lambda _: DATA.assign(site=[b"%d" % each for each in SITE]),
    "polars objects": lambda _: polars.from_pandas(DATA).with_columns(
        polars.Series("site", [uuid.UUID(int=each) for each in SITE.tolist()], dtype=polars.Object)
    ),
    "bins in Arrow": lambda _: pa.table(DATA.assign(site=pd.cut(SITE, range(13)))),
    "Parquet's Arrow notes": lambda to: saved(
        to / "t.parquet", pa.parquet.write_table, pa.table(INTEGERS).replace_schema_metadata(None)
    ),
    "polars text": lambda _: polars.from_pandas(DIGITS),
    "Dask text": lambda _: dd.from_pandas(DIGITS, npartitions=3),
    "codes with a point": lambda _: DATA.assign(site=[f"250.{each}" for each in SITE]),
    "codes and one word": lambda _: DIGITS.replace({"site": {"3": "3A"}}),
    "dates of waves": lambda _: DATA.assign(site=[f"2020-{each:02}-01" for each in SITE]),
    "a named index": lambda _: DIGITS.set_index("site"),
    "two named levels": lambda _: DIGITS.set_index(["site", "x1"]),
    "Dask's index": lambda _: dd.from_pandas(DIGITS.set_index("site"), npartitions=2),
    "Stata text": lambda to: saved(to / "t.dta", DIGITS.to_stata),
    "Excel text": lambda to: saved(to / "t.xlsx", DIGITS.to_excel),
    "Parquet's pandas notes": lambda to: saved(to / "t.parquet", INTEGERS.to_parquet),
    "Arrow's pandas notes": lambda to: pa.parquet.read_table(saved(to / "t.parquet", INTEGERS.to_parquet)),
    "folders": lambda to: saved(to / "t", NUMBERS.to_parquet, partition_cols=["site"]),
    "SPSS nominal, partly labelled": lambda to: saved(
        to / "t.sav",
        pyreadstat.write_sav,
        NUMBERS,
        variable_measure={"site": "nominal"},
        variable_value_labels={"site": {1: "north"}},
    ),
    "Stata codes with one label": lambda to: saved(
        to / "t.dta",
        DATA.assign(site=np.where(ROW % 24 == 11, 13, SITE)).to_stata,
        value_labels={"site": {code: f"site {min(code, 12)}" for code in range(1, 14)}},
    ),
    "leading zeros": lambda to: csv(DATA.assign(site=[f"{each:02}" for each in SITE]), to),
    "leading zeros and spaces": lambda to: csv(DATA.assign(site=[f" {each:02}" for each in SITE]), to),
    "leading zeros and a letter": lambda to: csv(
        DATA.assign(site=[f"{each:02}".replace("12", "1A") for each in SITE]), to
    ),
    "intervals": lambda to: saved(
        to / "t.parquet", DATA.assign(site=pd.arrays.IntervalArray.from_arrays(SITE, SITE + 1)).to_parquet
    ),
    "UUIDs": lambda _: DATA.assign(site=[uuid.UUID(int=each) for each in SITE.tolist()]),
    "UUIDs in Parquet": lambda to: saved(
        to / "t.parquet",
        pa.parquet.write_table,
        pa.table(STUDY.data).append_column("site", pa.array([bytes([each] * 16) for each in SITE], pa.uuid())),
    ),
}


@pytest.mark.parametrize("make", DECLARED.values(), ids=DECLARED)
def test_a_declared_category_is_one(make, tmp_path):
    found = fit(make(tmp_path))
    assert_same(found, fit(DATA))
    assert found.sample.read_as["site"] == ReadAs("category", 12)


@pytest.mark.parametrize("tables", [(INTEGERS, NUMBERS), (NUMBERS, INTEGERS)])
def test_any_part_of_a_folder_may_declare_a_category(tables, tmp_path):
    for half, table in enumerate(tables):
        table[half == ROW // 300].to_parquet(tmp_path / f"{half}.parquet", index=False)
    assert_same(fit(tmp_path), fit(DATA))


def test_plain_digits_in_a_text_file_are_numbers(tmp_path):
    assert_same(fit(csv(DIGITS, tmp_path)), fit(NUMBERS))


@pytest.mark.parametrize("covariates", [["I(site)"], ["bs(site, df=4)"], ["I(site > 6)"]])
def test_text_of_digits_is_a_number_to_a_term_that_computes_with_it(covariates):
    assert_same(fit(DIGITS, covariates=covariates), fit(NUMBERS, covariates=covariates))


@pytest.mark.parametrize("terms", [["site:x1"], ["site", "I(x1 * (site > 6))"], ["I(site == '3')"]])
def test_text_of_digits_stays_a_category_in_other_terms(terms):
    assert fit(DIGITS, covariates=terms).sample.read_as["site"] == ReadAs("category", 12)


@pytest.mark.parametrize("term", ["I((x1 > 0).astype(int))", "pd.cut(x1, [-np.inf, 0, np.inf])"])
def test_a_term_may_cast_and_cut(term):
    assert_same(fit(DATA, covariates=term), fit(DATA, covariates="I(x1 > 0)"))


def test_text_of_digits_is_a_number_where_one_is_needed():
    data = DATA.assign(y=DATA.y.round().astype(int), weight=1 + ROW % 3)
    text = data.astype({"y": str, "weight": str})
    assert_same(fit(text, weights="weight"), fit(data, weights="weight"))
    assert_same(*(pc.proximal_distribution(each, **STUDY.roles) for each in (text, data)))


def test_measurements_stored_as_text_are_numbers():
    assert_same(fit(DATA.astype({"x1": str, "z1": str})), fit(DATA))


@pytest.mark.parametrize("mark", [".", "n/a", "-"])
def test_a_rounded_measurement_that_one_mark_made_text_is_a_number(mark):
    rounded = DATA.x1.round(1)
    assert_same(
        fit(DATA.assign(x1=rounded.astype(str).where(ROW > 0, mark))), fit(DATA.assign(x1=rounded.where(ROW > 0)))
    )
    assert fit(DATA.assign(x1=rounded.astype(str).where(ROW > 0))).sample.read_as["x1"].kind == "category"


def test_many_dates_stored_as_text_are_dates():
    seen = pd.to_datetime(ROW * 7 % 601, unit="D")
    assert_same(fit(DATA.assign(site=seen.strftime("%d/%m/%Y"))), fit(DATA.assign(site=seen)))


def test_periods_in_parquet_are_dates(tmp_path):
    months = pd.period_range("2020-01", periods=12, freq="M")[SITE - 1]
    found = fit(saved(tmp_path / "t.parquet", DATA.assign(site=months).to_parquet))
    assert_same(found, fit(DATA.assign(site=months.to_timestamp())))
    assert found.sample.read_as["site"] == ReadAs("date")


def test_every_output_says_how_each_column_was_read(tmp_path):
    found = fit(DATA.assign(seen=pd.to_datetime(ROW % 70, unit="D")), covariates=["site", "seen"])
    found.report(tmp_path / "report.html")
    for page in (
        found.summary(),
        pc.compare({"a": found, "b": found}).summary(),
        (tmp_path / "report.html").read_text(),
    ):
        for sentence in ("numbers: y, z1 and w1.", "dates: seen.", "categories: a (2 levels) and site (12 levels)."):
            assert f"Read as {sentence}" in " ".join(str(page).split())
    assert json.loads(found.to_json())["read_as"]["site"] == {"kind": "category", "levels": 12}


@pytest.mark.parametrize("role", ["a", "site"])
@pytest.mark.parametrize("in_a_file", [False, True])
def test_none_among_a_few_amounts_is_a_level(role, in_a_file, tmp_path):
    data = DATA.assign(**{role: np.array(["none", "10", "20"])[ROW // 12 % 3]})
    found = fit(csv(data, tmp_path) if in_a_file else data)
    assert_same(found, fit(data.replace({role: {"none": "control", "10": "low", "20": "more"}})))
    assert found.n_dropped == 0


@pytest.mark.parametrize("column", ["a", "x1", "y"])
def test_none_beside_a_zero_or_negative_numbers_is_missing(column, tmp_path):
    data = DATA.assign(**{column: DATA[column].astype(object).where(ROW > 6, "None")})
    assert_same(fit(csv(data, tmp_path)), fit(DATA.assign(**{column: DATA[column].where(ROW > 6)})))


def test_none_among_many_doses_must_be_declared(tmp_path):
    path = csv(DATA.assign(a=(ROW % 97 + 1.5).astype(str)).replace({"a": {"1.5": "none"}}), tmp_path)
    with pytest.raises(pc.DataError, match="holds doses but also 'none'"):
        fit(path)
    assert fit(path, codes={"a": {"none": "missing"}}).n_dropped == 7


def test_a_cluster_called_na_is_a_cluster_unless_the_others_are_numbers(tmp_path):
    data = DATA.assign(land=DATA.site.replace("s3", "NA"))
    for table in (data, csv(data, tmp_path)):
        assert_same(fit(table, cluster="land"), fit(data, cluster="site"))
    assert fit(data, cluster="land", codes={"land": {"NA": "missing"}}).n_dropped == 50
    assert fit(csv(DATA.assign(land=DIGITS.site.replace("3", "NA")), tmp_path), cluster="land").n_dropped == 50


@pytest.mark.parametrize(
    ("firm", "keywords", "advice"),
    [
        ((ROW + 9000).astype(str), {}, "give it as absorb or cluster"),
        (ROW + 9000, {"categorical": "site"}, "identifier of rows.*Leave it out"),
    ],
)
def test_the_advice_for_identifiers_is_to_cluster_or_to_leave_them_out(firm, keywords, advice):
    with pytest.raises(pc.DataError, match=advice) as error:
        fit(DATA.assign(site=firm), **keywords)
    assert "bands" not in str(error.value)


def random_table(rng):
    """Sorted on any column, so that some parts see only "none", only "NA", or only codes with no leading zero."""
    rows = int(rng.integers(900, 1300))
    data = pc.datasets.linear_proxies(rows, seed=int(rng.integers(1000))).data.round(6)
    data = data.assign(
        a=np.where(data.a, rng.choice(["10", "20"], rows), "none"),
        x1=data.x1.mask(rng.random(rows) < 0.03),
        age=np.where(rng.random(rows) < 0.05, -99, rng.integers(20, 90, rows)),
        site=[f"{each:02}" for each in rng.integers(8, 14, rows)],
        land=rng.choice(["NA", *"BCDEFGHIJKL"], rows),
        seen=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(200, size=rows), "D"),
    )
    return data.sort_values(rng.choice(["a", "age", "site", "land"]), kind="stable", ignore_index=True)


FORMATS = {
    **dict.fromkeys(["csv", "CSV.GZ", "csv.bz2", "csv.xz", "zip"], lambda data, path: data.to_csv(path, index=False)),
    "parquet": lambda data, path: data.to_parquet(path, row_group_size=100),
    "FEATHER": lambda data, path: data.to_feather(path, chunksize=100),
    "arrows": lambda data, path: polars.from_pandas(data).write_ipc_stream(path),
    **dict.fromkeys(
        ["jsonl", "ndjson.gz"], lambda data, path: data.to_json(path, orient="records", lines=True, date_format="iso")
    ),
    "xlsx": pd.DataFrame.to_excel,
    "dta": pd.DataFrame.to_stata,
    "sav": pyreadstat.write_sav,
    "xpt": pyreadstat.write_xport,
    "rds": lambda data, path: rdata.write_rds(path, for_r(data)),
    "RData": lambda data, path: rdata.write_rda(path, {"d": for_r(data), "n": 1}),
}


@pytest.mark.parametrize("seed", range(3))
def test_one_table_in_any_format_and_any_parts_gives_one_reading_and_answer(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    data = random_table(rng)
    keywords = {
        "covariates": ["x1", "site", "seen", "bs(age, df=4)", "I(x2 > 0) - 1"],
        "cluster": "land",
        "codes": {"age": {-99: "missing"}},
    }
    expected = fit(data, **keywords)
    assert (expected.n_rows, expected.sample.n_clusters) == (len(data[data.age > 0].dropna()), 12)
    stream_small_files(monkeypatch)
    tables = {ending: saved(tmp_path / f"table.{ending}", write, data) for ending, write in FORMATS.items()}
    tables["parts"] = write_parts(data, tmp_path / "parts", int(rng.integers(2, 20)))
    tables["Dask"] = dd.from_pandas(data, npartitions=int(rng.integers(2, 9)))
    tables["polars"] = polars.from_pandas(data)
    for name, table in tables.items():
        found = fit(table, **keywords)
        assert_same(found, expected)
        undated = {"seen": ReadAs("number")} if name in ("rds", "RData") else {}
        assert found.sample.read_as == {**expected.sample.read_as, **undated}, name
