"""Archives, encodings, sheets, R's files and folders."""

import gzip
import json
import struct
import zipfile

import numpy as np
import openpyxl
import openpyxl.chart
import pandas as pd
import pytest
import rdata
import xarray

import proxicausal as pc
from proxicausal.cli import main
from proxicausal.io import r_files
from tests.data.tables import assert_same, fit, for_r, read, registry, write_parts

DATA = registry(200)
UNDATED = for_r(DATA)


def archive(path, **members):
    with zipfile.ZipFile(path, "w") as packed:
        for name, content in members.items():
            packed.writestr(name, content)
    return path


def test_an_archive_must_hold_one_text_table(tmp_path):
    text, path = DATA.to_csv(), tmp_path / "table.ZIP"
    assert_same(fit(archive(path, **{"out/": "", "out/t.csv": text, "__MACOSX/out/._t.csv": "x"})), fit(DATA))
    with pytest.raises(pc.DataError, match=r"holds 'a.csv', 'b.csv'"):
        fit(archive(path, **{"a.csv": text, "b.csv": text}))
    with pytest.raises(pc.DataError, match=r"compressed Stata.* Unpack it"):
        fit(archive(path, **{"t.dta": ""}))


@pytest.mark.parametrize("ending", ["csv.xz", "zip", "feather", "jsonl", "rds"])
def test_a_file_that_is_cut_short_is_named(ending, tmp_path):
    path = tmp_path / f"table.{ending}"
    writers = {
        "feather": DATA.to_feather,
        "jsonl": lambda to: UNDATED.to_json(to, orient="records", lines=True),
        "rds": lambda to: rdata.write_rds(to, UNDATED),
    }
    writers.get(ending, DATA.to_csv)(path)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(pc.DataError, match=path.name):
        fit(path)


@pytest.mark.parametrize("mark", [float("nan"), None, "NA"])
def test_json_lines_as_python_writes_them(mark, tmp_path):
    rows = DATA.astype({"seen": str}).astype(object).to_dict("records")
    lines = (json.dumps(row | {"x1": mark} if np.isnan(row["x1"]) else row) for row in rows)
    (tmp_path / "table.jsonl").write_text("\n".join(lines), encoding="utf-8-sig")
    assert_same(fit(tmp_path / "table.jsonl"), fit(DATA))


@pytest.mark.parametrize(
    ("name", "form"), [("t.json", "JSON"), ("t.H5", "HDF5"), ("t.pkl", "pickle"), ("t.tar.gz", "tar")]
)
def test_a_format_that_is_not_read_is_named(name, form, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(b"y,a"))
    with pytest.raises(pc.DataError, match=f"is in {form}.* which is not read"):
        fit(tmp_path / name)


@pytest.mark.parametrize(("encoding", "label"), [("cp1251", "Москва"), ("cp1253", "Αθήνα"), ("gbk", "北京")])
def test_another_alphabet_needs_its_encoding(encoding, label, tmp_path):
    (path := tmp_path / "table.csv").write_bytes(
        DATA.replace("New York", label).replace(r"[üã]", "", regex=True).to_csv().encode(encoding)
    )
    with pytest.raises(pc.DataError, match="Name its encoding"):
        fit(path)
    assert f"town={label}" in fit(path, encoding=encoding, by="town", method="g-formula").tidy().group.tolist()


def test_an_encoding_is_honoured_or_refused(tmp_path):
    (path := tmp_path / "table.csv").write_bytes(DATA.to_csv(index=False).encode("utf-16-le"))
    assert_same(fit(path, encoding="utf-16-le"), fit(DATA))
    for encoding, message in (("utf-8", "can't decode"), ("nonsense", "unknown encoding")):
        with pytest.raises(pc.DataError, match=message):
            fit(path, encoding=encoding)
    path.write_bytes(DATA.to_csv().encode("cp1252"))
    assert "read as Windows-1252" in fit(path).summary()
    assert "Windows-1252" not in fit(path, encoding="cp1252").summary()


def test_an_old_stata_file_takes_an_encoding(tmp_path):
    DATA.replace("New York", "Москва".encode("cp1251").decode("latin-1")).to_stata(tmp_path / "t.dta", version=114)
    assert (
        "town=Москва" in fit(tmp_path / "t.dta", encoding="cp1251", by="town", method="g-formula").tidy().group.tolist()
    )


def test_an_option_that_the_data_cannot_honour_is_refused(tmp_path):
    DATA.to_parquet(tmp_path / "t.parquet")
    for data in (DATA, tmp_path / "t.parquet"):
        for option in ("sheet", "encoding"):
            with pytest.raises(pc.DataError, match=f"{option}.*Leave"):
                fit(data, **{option: "ascii"})


def test_a_sheet_is_chosen_by_name_and_a_chart_is_none(tmp_path, capsys):
    with pd.ExcelWriter(path := tmp_path / "table.xlsx") as book:
        chart = openpyxl.chart.BarChart()
        book.book.create_chartsheet("plot").add_chart(chart)
        DATA[:100].to_excel(book, sheet_name="2023")
        DATA[100:].to_excel(book, sheet_name="2024")
    assert_same(fit(path, sheet="2024"), fit(DATA[100:]))
    with pytest.raises(pc.DataError, match="sheet names 'plot', but the file has '2023', '2024'"):
        fit(path, sheet="plot")
    assert main(["rank-test", str(path), "--left", "z*", "--right", "w*", "--sheet", "2023"]) == 0
    assert "100 rows used" in capsys.readouterr().out


def test_a_binary_workbook_with_a_chart_sheet(tmp_path):
    """No library writes .xlsb, so its records are put together here, by their numbers in [MS-XLSB]."""

    def record(number, body=b""):
        return bytes([number] if number < 128 else [number % 128 + 128, number // 128]) + bytes([len(body)]) + body

    def wide(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    book = '<Relationship Type="x/officeDocument" Target="xl/workbook.bin"/>'
    kinds = ["chartsheet", "worksheet"]
    links = "".join(f'<Relationship Id="{kind}" Type="x/{kind}" Target="{kind}s/1.bin"/>' for kind in kinds)
    sheets = b"".join(record(156, bytes(8) + wide(kind) * 2) for kind in kinds)
    cells = [record(6, bytes(8) + wide("x")), record(5, bytes(8) + struct.pack("<d", 1.5))]
    rows = b"".join(record(0, struct.pack("<I", i) + bytes(13)) + cell for i, cell in enumerate(cells))
    members = {
        "_rels/.rels": f"<Relationships>{book}</Relationships>",
        "xl/workbook.bin": sheets + record(144) + record(132),
        "xl/_rels/workbook.bin.rels": f"<Relationships>{links}</Relationships>",
        "xl/chartsheets/1.bin": record(129) + record(130),
        "xl/worksheets/1.bin": record(148, struct.pack("<4I", 0, 1, 0, 0))
        + record(145)
        + rows
        + record(146)
        + record(130),
    }
    assert read(archive(tmp_path / "table.xlsb", **members)) == [1.5]


def test_a_workspace_gives_the_data_frame_with_the_named_columns(tmp_path):
    path, factors = tmp_path / "all.rda", UNDATED.astype({"town": "category"})
    rdata.write_rda(path, {"other": pd.DataFrame({"k": [1.0]}), "cohort": factors, "n": 3})
    assert_same(fit(path), fit(DATA))
    rdata.write_rda(path, {"old": UNDATED[:100], "new": factors})
    with pytest.raises(pc.DataError, match="'old', 'new' all hold"):
        fit(path)
    assert_same(fit(path, sheet="new"), fit(DATA))
    rdata.write_rda(path, {"n": 3})
    with pytest.raises(pc.DataError, match="holds no data frame"):
        fit(path)


@pytest.mark.parametrize(
    ("kind", "stored", "expected"),
    [
        ("Date", np.array([2.0, np.nan]), [2, None]),
        ("IDate", np.ma.array([2, 0], mask=[False, True], dtype="int32"), [2, None]),
        ("POSIXct", np.array([43_200.0]), [0.5]),
        ("integer64", np.array([7, -(2**63)]).view(float), [7, None]),
    ],
)
def test_rs_classes_of_numbers(kind, stored, expected):
    assert read({"x": r_files.CLASSES[kind](stored, {})}) == expected


def test_rs_labelled_and_scaled_columns():
    labels = xarray.DataArray([1.0, 2.0], {"label": ["no", "yes"]})
    columns = {
        "x": r_files.CLASSES["haven_labelled"](np.array([2.0, 1.0]), {"labels": labels}),
        "scaled": np.array([[-1.0], [1.0]]),
        "matrix": np.eye(2),
    }
    frame, found = r_files.CLASSES["tbl_df"](columns, {"row.names": np.array([7, 8])})
    assert frame.to_dict("list") == {"x": [2, 1], "scaled": [-1, 1]}
    assert found == {"x": {1: "no", 2: "yes"}}


def test_a_folder_may_hold_documents_and_hidden_parts(tmp_path):
    folder = write_parts(DATA, tmp_path / "parts", 3)
    for name in ("README", "README.md", "schema.json"):
        (folder / name).write_text("About these data")
    write_parts(DATA, folder / "_old.site=1", 1)
    assert_same(fit(folder), fit(DATA))
    DATA.to_csv(folder / "part-4.csv")
    with pytest.raises(pc.DataError, match=r"part-4\.csv"):
        fit(folder)


@pytest.mark.parametrize(
    ("mark", "kind"),
    [(".hoodie/x", "Hudi"), (".hoodie_partition_metadata", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_a_folder_that_keeps_old_versions_of_rows_is_refused(mark, kind, tmp_path):
    path = write_parts(DATA, tmp_path / "parts", 2) / mark
    path.parent.mkdir(exist_ok=True)
    path.touch()
    with pytest.raises(pc.DataError, match=f"{kind} table"):
        fit(tmp_path / "parts")
