"""Files read a batch at a time give the answer of the table in memory."""

import gc
import tempfile
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import proxicausal as pc
from proxicausal.data import Role, prepare
from proxicausal.io import delimited, parquet
from tests.data.tables import assert_same, awkward_registry, chunks, fit, read, stream_small_files, write_parts
from validation.pages import families

DATA = awkward_registry()
CASES = [case for family in families("benchmarks").values() for case in family.CASES]


@pytest.fixture(autouse=True, scope="module")
def small_batches():
    with pytest.MonkeyPatch.context() as patch:
        stream_small_files(patch)
        yield


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    DATA.to_parquet(folder / "one group.parquet")
    DATA.to_parquet(folder / "many groups.parquet", row_group_size=333)
    DATA.to_parquet(folder / "by treatment", partition_cols=["a"])
    write_parts(DATA, folder / "parts")
    DATA.to_csv(folder / "plain.csv", index=False)
    DATA.to_csv(folder / "german.csv.gz", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    return folder


NAMES = ["one group.parquet", "many groups.parquet", "by treatment", "parts", "plain.csv", "german.csv.gz"]


@pytest.mark.parametrize("name", NAMES)
def test_a_streamed_file_gives_the_answer_in_memory(name, files):
    keywords = {"method": "g-formula", "cluster": "clinic", "weights": "weight"}
    assert_same(fit(files / name, **keywords), fit(DATA, **keywords))


@pytest.mark.parametrize("name", NAMES)
def test_samples_and_folds_do_not_depend_on_the_source(name, files):
    def drawn(data, cluster):
        rows = prepare(data, {"x": Role(["x1", "a"])}, cluster=cluster, seed=3)
        folds = rows.folds(5)
        return [rows.sample(50).column("x1"), np.concatenate(rows.reduce(lambda block: [folds(block)]))]

    for cluster in (None, "clinic"):
        np.testing.assert_equal(drawn(files / name, cluster), drawn(DATA, cluster))


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.function}-{case.name}")
def test_every_method_streams(case, tmp_path):
    simulation = case.simulate(2000, 1)
    streamed = case.fit(replace(simulation, data=write_parts(simulation.data, tmp_path / "parts", 3)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("proxicausal.data.rows.CACHED_CELLS", 2**21)
        held = case.fit(simulation)
    assert_same(streamed, held, tolerance=1e-6)
    assert streamed.to_dict().keys() == held.to_dict().keys()  # Table 1 waits for a pass over a streamed table


@settings(max_examples=15)
@given(sizes=st.lists(st.integers(0, 700), min_size=1, max_size=4), group=st.integers(50, 700))
def test_parts_of_any_sizes_give_each_row_once_in_order(tmp_path_factory, sizes, group):
    folder = tmp_path_factory.mktemp("parts")
    for i, (stop, size) in enumerate(zip(np.cumsum(sizes), sizes, strict=True)):
        pd.DataFrame({"x": np.arange(stop - size, stop)}).to_parquet(folder / f"{i}.parquet", row_group_size=group)
    found = chunks(folder, x="auto")
    assert [value for chunk in found for value in chunk.columns["x"]] == list(range(sum(sizes)))
    assert [row for chunk in found for row in chunk.positions] == list(range(sum(sizes)))


@pytest.mark.parametrize("write", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
def test_a_late_row_settles_the_spelling_of_the_first(write, tmp_path):
    path = tmp_path / f"table.{write.__name__.removeprefix('to_')}"
    write(pd.DataFrame({"x": ["01/02/1970"] * 2000 + ["01/13/1970"], "n": ["1,234"] * 2000 + ["0,5"]}), path)
    assert read(path, reading="number") == [1] * 2000 + [12]
    assert read(path, "n", "number") == [1.234] * 2000 + [0.5]


def test_a_stray_cell_in_the_last_row_is_shown(tmp_path):
    DATA.astype({"cost": object}).replace({"cost": {DATA.cost.iloc[-1]: "free"}}).to_csv(tmp_path / "table.csv")
    with pytest.raises(pc.DataError, match="'cost' holds numbers but also 'free'"):
        fit(tmp_path / "table.csv")


def test_totals_below_a_long_file_are_left_out(files, tmp_path):
    (tmp_path / "table.csv").write_bytes(
        (files / "plain.csv").read_bytes() + f"Total,{DATA.y.sum()}{',' * 10}".encode()
    )
    assert_same(fit(tmp_path / "table.csv"), fit(DATA))


DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-50]),
    "empty": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_bytes(b"PAR1" + bytes(6000) + path.read_bytes()[6004:]),
    "without a column": lambda path: pd.read_parquet(path).drop(columns="cost").to_parquet(path),
    "of another type": lambda path: pd.read_parquet(path).astype({"a": str}).to_parquet(path),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_bad_part_fails_the_fit_by_name(damage, tmp_path):
    damage(write_parts(DATA, tmp_path / "parts") / "part-10.parquet")
    with pytest.raises(pc.DataError, match=r"part-10\.parquet"):
        fit(tmp_path / "parts")


def test_a_part_that_changes_between_passes_fails_the_fit(tmp_path):
    rows = prepare(write_parts(DATA, tmp_path / "parts"), {"x": Role("y")})
    DATA.head(9).to_parquet(tmp_path / "parts" / "part-10.parquet")
    with pytest.raises(pc.DataError, match=r"part-10\.parquet' changed"):
        rows.sample(5)


def test_a_folder_that_is_no_plain_table_is_refused(tmp_path):
    with pytest.raises(pc.DataError, match="holds no Parquet files"):
        fit(tmp_path)
    (tmp_path / "_temporary").mkdir()
    DATA.to_parquet(tmp_path / "_temporary" / "part-1.parquet")
    with pytest.raises(pc.DataError, match="unfinished parts"):
        fit(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(pc.DataError, match="Delta table"):
        fit(tmp_path)


def counting(monkeypatch, owner, name):
    """The number of rows in each batch that a reader gives."""
    reader, sizes = getattr(owner, name), []

    def counted(*arguments):
        for batch in reader(*arguments):
            sizes.append(len(batch["y"] if isinstance(batch, dict) else batch))
            yield batch

    monkeypatch.setattr(owner, name, counted)
    return sizes


def test_a_short_parquet_file_is_read_once(tmp_path, monkeypatch):
    DATA.iloc[::7].to_parquet(tmp_path / "table.parquet")
    sizes = counting(monkeypatch, parquet.Stretch, "batches")
    fit(tmp_path / "table.parquet", covariates="x1")
    assert sum(sizes) == len(DATA.iloc[::7])


def test_a_long_csv_is_parsed_once_and_leaves_no_copy(files, tmp_path, monkeypatch):
    sizes = counting(monkeypatch, delimited.DelimitedFile, "_tables")
    opened, open_temporary = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: opened.append(open_temporary(dir=tmp_path)) or opened[-1])
    fit(files / "plain.csv", covariates="x1")
    gc.collect()
    assert sum(sizes) == len(DATA)
    assert [file.closed for file in opened] == [True]
    assert not list(tmp_path.iterdir())


def test_a_temporary_folder_that_cannot_be_used_is_explained(files, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(pc.DataError, match="Set TMPDIR"):
        fit(files / "plain.csv")


def test_memory_does_not_grow_with_the_rows(tmp_path):
    def peak(copies):
        path = tmp_path / f"{copies}.csv"
        pd.concat([DATA[["y", "a", "z1", "w1"]]] * copies).to_csv(path)
        rows = prepare(path, {"x": Role(["y", "a", "z1", "w1"])})
        tracemalloc.start()
        rows.gram(lambda block: block["x"])
        held = sum(map(len, rows.source.kept)), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array(held)

    assert (peak(10) < 1.3 * peak(1)).all()
