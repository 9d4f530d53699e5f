"""pandas, polars and Arrow tables of every usual type."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import proxicausal as pc
from tests.data.tables import assert_same, chunks, fit, read, registry

DATA = registry(200)
DAY = datetime.date(1970, 1, 3)
LONG = 2**60

TABLES = {
    "nullable": DATA.convert_dtypes(),
    "Arrow-backed": DATA.convert_dtypes(dtype_backend="pyarrow"),
    "objects": DATA.astype(object),
    "text": DATA.astype(str),
    "categories": DATA.astype({"town": "category", "a": "category", "y": "category", "smoker": "category"}),
    "repeated index": DATA.set_axis([0] * len(DATA)),
    "dict": DATA.to_dict("list"),
    "polars": polars.from_pandas(DATA),
    "lazy polars": polars.from_pandas(DATA).lazy(),
    "Arrow": pa.Table.from_batches(pa.table(DATA).to_batches(37)),
    "record batch": pa.RecordBatch.from_pandas(DATA),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_every_kind_of_table_gives_one_answer(table):
    assert_same(fit(table), fit(DATA))


def in_pandas(values, kind=None):
    return pd.DataFrame({"x": pd.Series(values, dtype=kind)})


def in_polars(values, kind):
    return polars.DataFrame({"x": polars.Series(values, dtype=kind)})


def in_arrow(values, kind):
    return pa.table({"x": pa.array(values, kind)})


COLUMNS = [
    *((in_pandas([1, 0], kind), [1, 0]) for kind in ("int8", "uint64", "float16", "float32", "bool", ">f8")),
    *((in_pandas([1, None], kind), [1, None]) for kind in ("Int16", "UInt8", "Float32", "boolean", "Sparse[float]")),
    *((in_polars([1, None], kind), [1, None]) for kind in (polars.UInt32, polars.Float32, polars.Int128)),
    (in_pandas([Decimal("0.1"), None]), [0.1, None]),
    (in_pandas([1, "2.5", ".", None, pd.NA], object), [1, 2.5, None, None, None]),
    (in_pandas([" b", "a ", "NA", None], "string"), ["b", "a", None, None]),
    (in_pandas(["none", "some"]), ["none", "some"]),
    (in_pandas(["TRUE", False]), [True, False]),
    (in_pandas([None, None]), [None, None]),
    (in_pandas(pd.cut([1, 7, 99], [0, 5, 10])), ["(0, 5]", "(5, 10]", None]),
    (in_pandas(pd.Categorical([1, "b"])), ["1", "b"]),
    (in_pandas([DAY, None]), [2, None]),
    (in_pandas([DAY, None], "datetime64[s]"), [2, None]),
    (in_pandas([pd.Timestamp("1970-01-03 13:00+01:00")]), [2.5]),
    (in_pandas([pd.Period("1970-02")]), [31]),
    (in_pandas([pd.Timedelta(hours=36), None]), [1.5, None]),
    (in_polars(["b", None], polars.Categorical), ["b", None]),
    (in_polars(["b", None], polars.Enum(["b", "a"])), ["b", None]),
    (in_polars([DAY, None], polars.Date), [2, None]),
    (in_polars([Decimal("1.25")], polars.Decimal(9, 2)), [1.25]),
    (in_arrow(["b", None], pa.string_view()), ["b", None]),
    (in_arrow([b"b", None], pa.binary()), ["b", None]),
    (in_arrow([DAY, datetime.date(9999, 12, 31)], pa.date64()), [2, 2_932_896]),
    (pa.table({"x": pa.chunked_array([pa.array([label]).dictionary_encode() for label in "ba"])}), ["b", "a"]),
]


@pytest.mark.parametrize(("table", "expected"), COLUMNS, ids=range(len(COLUMNS)))
def test_each_type_of_column(table, expected):
    assert read(table) == expected
    for reading in ("category", "identifier"):
        values = read(table, reading=reading)
        assert [value is None for value in values] == [value is None for value in expected]
        assert len(set(values)) == len(set(expected))


@pytest.mark.parametrize("values", [[[1], [2]], [{"a": 1}], [datetime.time(9)]])
def test_other_types_are_refused_by_name(values):
    with pytest.raises(pc.DataError, match="Column 'x' holds"):
        read(in_pandas(values))


@pytest.mark.parametrize("data", [np.zeros((9, 2)), None, pd.Series([1.0]), {"x": [1], "y": [1, 2]}])
def test_what_is_no_table_is_refused(data):
    with pytest.raises(pc.DataError, match="table"):
        read(data)


@given(st.lists(st.integers(-5, 5) | st.integers(LONG // 2, LONG // 2 + 3), min_size=1, max_size=8))
def test_a_whole_identifier_is_itself_whatever_holds_it(values):
    tables = [
        in_pandas(values),
        in_pandas([*values, None], "Int64"),
        in_pandas(values, "category"),
        in_pandas(list(map(str, values))),
        in_arrow(list(map(Decimal, values)), pa.decimal128(20)),
    ]
    assert all(read(table, reading="identifier")[: len(values)] == values for table in tables)


def test_identifiers_that_look_alike_stay_apart():
    assert len(set(read({"x": ["7", "007", "7.10", "7.1"]}, reading="identifier"))) == 4
    assert len(set(read(in_pandas([2**63 + 1, 2**63 + 2], "uint64"), reading="identifier"))) == 2


def test_a_cluster_may_also_be_a_covariate():
    data = DATA.assign(clinic=DATA.patient % 12)
    keywords = {"cluster": "clinic", "covariates": ["x1", "clinic"]}
    assert_same(fit(polars.from_pandas(data), **keywords), fit(data, **keywords))


@pytest.mark.parametrize("name", ["^x$", "*"])
def test_a_name_is_no_pattern_to_polars(name):
    assert read(polars.DataFrame({"x": [1], name: [2]}).lazy(), name) == [2]


def test_a_lazy_query_that_fails_is_one_message(tmp_path):
    with pytest.raises(pc.DataError, match=r"absent\.parquet"):
        read(polars.scan_parquet(tmp_path / "absent.parquet"))
    with pytest.raises(pc.DataError, match="Cannot read the table"):
        read(polars.LazyFrame({"x": ["a"]}).cast(polars.Int64))


def test_the_order_of_two_labels_says_which_is_one():
    outcome = pd.Categorical(np.where(DATA.y > 0, "better", "worse"), ["worse", "better"], ordered=True)
    assert_same(fit(DATA.assign(y=outcome)), fit(DATA.assign(y=DATA.y > 0)))


def test_one_stray_cell_in_a_long_column_is_shown():
    with pytest.raises(pc.DataError, match="holds numbers but also '<5'"):
        read({"x": [*map(str, range(5000)), "<5"]}, reading="number")


def test_plain_numbers_are_not_copied():
    (chunk,) = chunks(DATA, y="auto")
    assert np.shares_memory(chunk.columns["y"], DATA["y"].to_numpy())
