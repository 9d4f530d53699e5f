"""A table with a column of each kind, and ways to compare what is read from its copies."""

import numpy as np
import pandas as pd

import proxicausal as pc
from proxicausal.io import streams
from proxicausal.io.chunks import Coded, Reading
from proxicausal.io.names import Header
from proxicausal.io.tables import open_table

ROLES = {
    "outcome": "y",
    "treatment": "a",
    "treatment_proxies": "z1",
    "outcome_proxies": "w1",
    "covariates": ["x1", "cost", "town", "seen", "smoker"],
}


def registry(rows=60):
    rng = np.random.default_rng(0)
    data = pc.datasets.linear_proxies(rows, covariates=1).data.round(4)
    data = data.assign(
        cost=rng.uniform(900, 25_000, rows).round(2),
        town=rng.choice(["Zürich", "São Paulo", "New York"], rows),
        seen=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=rows), "D"),
        smoker=rng.random(rows) < 0.4,
        x1=data.x1.mask(data.index % 25 == 4),
    )
    data.insert(0, "patient", np.arange(1, rows + 1))
    return data


def awkward_registry(rows=3000):
    """Sorted by treatment, with a town first seen in the last rows and clinics that span every block."""
    data = registry(rows).sort_values("a", kind="stable", ignore_index=True)
    data.loc[rows - 40 :, "town"] = "Oslo"
    data.loc[: rows // 3, "town"] = None
    return data.assign(clinic=data.index % 37 * 1000, weight=1 + data.index % 3)


def for_r(data):
    """rdata writes neither dates, which go as their days, nor the text type of pandas 3."""
    text = [name for name in data if pd.api.types.is_string_dtype(data[name])]
    return data.assign(seen=(data.seen - pd.Timestamp(0)).dt.days.astype(float)).astype(dict.fromkeys(text, object))


def fit(data, **keywords):
    return pc.proximal(data, **{**ROLES, "method": "2sls", **keywords})


def assert_same(first, second, tolerance=1e-8):
    columns = ["estimate", "std_error", "conf_low", "conf_high"]
    np.testing.assert_allclose(first.tidy()[columns], second.tidy()[columns], rtol=tolerance, atol=tolerance / 100)
    assert (first.n_rows, first.n_dropped) == (second.n_rows, second.n_dropped)


def chunks(data, **readings):
    table = open_table(data, list(readings))
    readings = {name: Reading(kind) if isinstance(kind, str) else kind for name, kind in readings.items()}
    source = table.select({name: Header(table.header).position(name, "test") for name in readings}, readings)
    return source.reduce(lambda chunk: [chunk], 1000) or []


def read(data, name="x", reading="auto", **others):
    """A column's values or labels, with `None` for missing."""
    values = []
    for chunk in chunks(data, **{name: reading}, **others):
        column = chunk.columns[name]
        if isinstance(column, Coded):
            labels = [*column.labels.tolist(), None]
            values += [labels[code] for code in column.codes]
        else:
            values += [None if value != value else value for value in column.tolist()]
    return values


def stream_small_files(monkeypatch):
    """Make a few thousand rows take the path of many millions."""
    monkeypatch.setattr(streams, "KEPT_ROWS", 500)
    monkeypatch.setattr(streams, "BATCH_ROWS", (256, 256))
    monkeypatch.setattr("proxicausal.io.delimited.BLOCK_BYTES", 2**12)
    monkeypatch.setattr("proxicausal.io.delimited.BLOCK_BYTES_A_COLUMN", 2**7)
    monkeypatch.setattr("proxicausal.data.rows.CACHED_CELLS", 0)


def write_parts(data, folder, parts=12, **options):
    folder.mkdir()
    for i, rows in enumerate(np.array_split(np.arange(len(data)), parts)):
        data.iloc[rows].to_parquet(folder / f"part-{i}.parquet", index=False, **options)
    (folder / "_SUCCESS").touch()
    return folder
