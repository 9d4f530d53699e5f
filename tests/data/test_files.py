"""Files as people save them give the clean table's answer, or a message that names the cause."""

import csv
import datetime
import gzip
import io
import sys
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

import proxicausal as pc
from tests.data.tables import assert_same, fit, read, registry

DATA = registry()
CLEAN = DATA.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CLEAN.splitlines()
TOTALS = ",".join(f"{total:.4f}" for total in DATA.iloc[:, 1:7].sum()) + ",,,"
MEANS = ",".join(map(str, DATA.iloc[:, 1:7].mean())) + ",,,"


@pytest.fixture(scope="module")
def expected():
    return fit(DATA)


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def write(content, name="table.csv"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return write


def lines(*rows):
    return "\n".join(rows) + "\n"


def text(sep=",", data=DATA, **options):
    return data.to_csv(index=False, sep=sep, lineterminator="\n", **options)


def german(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


SAME = {
    "clean": CLEAN,
    "tabs": text("\t"),
    "bars": text("|"),
    "spaces": text(" "),
    "decimal commas": text(";", decimal=","),
    "quoted decimal commas": text(decimal=","),
    "thousands commas": text(data=DATA.assign(cost=DATA.cost.map("{:,.2f}".format))),
    "thousands points": text(";", DATA.assign(cost=DATA.cost.map(german)), decimal=","),
    "one column with its own mark": text(data=DATA.assign(cost=DATA.cost.map(german))),
    "typographic minus": CLEAN.replace(",-", ",−"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": text("\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "accents in two forms": lines(HEADER, *LINES[:30], *(unicodedata.normalize("NFD", row) for row in LINES[30:])),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "padded": CLEAN.replace(",", " , "),
    "header in capitals": lines(HEADER.upper(), *LINES),
    "title": lines("The effect of a on y", "", "Exported,2024-01-31", ",,,,,,,,,", HEADER, *LINES),
    "separator line": "sep=;\n" + text(";"),
    "empty rows": lines(HEADER, "", *LINES[:9], ",,,,,,,,,", "   ", *LINES[9:], "", ",,"),
    "rows end with a separator": lines(HEADER, *(row + "," for row in LINES)),
    "header ends with a separator": lines(HEADER + ",", *LINES),
    "row names": DATA.to_csv(),
    **{f"missing as {mark}": text(na_rep=mark) for mark in ("NA", ".", "n/a", "#N/A", "NULL", "-")},
    **{
        f"dates as {form}": text(date_format=form)
        for form in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%d%b%Y", "%d%b%Y:%H:%M:%S")
    },
    "dates in words": text(date_format="%B %d, %Y"),
    "footnotes": lines(HEADER, *LINES, "", "Source: the registry, 2024", "* after review,,,,,,,,,"),
    "totals": lines(HEADER, *LINES, "Total," + TOTALS, "Source: the registry"),
    "prose on several lines": text(data=DATA.assign(note="Drugs:\n" + ", ".join("abcdefghijkl"))),
    "totals labelled in a named column": text(data=DATA.iloc[:, 1:]) + "Total," + TOTALS.partition(",")[2],
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_text_file_gives_the_frames_answer(content, save, expected):
    assert_same(fit(save(content)), expected)


REFUSED = {
    "empty": ("", "is empty"),
    "header alone": (HEADER, "0 usable rows"),
    "not text": (bytes(range(256)), "not text"),
    "cut short": (CLEAN[:-25], r"Row 61 .* has \d cells, but the header has 10"),
    "unquoted separator": (CLEAN.replace("New York", "York, New"), "has 11 cells"),
    "open quote": (
        lines(HEADER + ",note", *(row + (',"a' if i == 30 else ",a") for i, row in enumerate(LINES))),
        "quot",
    ),
    "units under the header": (lines(HEADER, ",,,,,,EUR,,,", *LINES), "'cost' holds numbers but also 'EUR'"),
    "units in the cells": (text(data=DATA.assign(cost=DATA.cost.map("${}".format))), "with a unit"),
    "repeated header": (CLEAN + CLEAN, "'y' holds numbers but also 'y'"),
    "unlabelled totals": (lines(HEADER, *LINES, "," + TOTALS), "last row .* holds the totals"),
    "subtotals": (lines(HEADER, *[*LINES, "Total," + TOTALS] * 2), "last row .* holds the totals"),
    "totals on top": (lines(HEADER, "All," + TOTALS, *LINES), "first row .* holds the totals"),
    "means": (lines(HEADER, *LINES, "Average,0.5,0.4,0,0,0,9000,,,"), "labelled 'Average'"),
    "unlabelled means": (lines(HEADER, *LINES, "," + MEANS), "last row .* holds the means"),
    "standard deviations": (lines(HEADER, *LINES, "Std. dev.,1.5,0.5,1,1,1,7000,,,"), "labelled 'Std. dev.'"),
    "a damaged row that starts as a comment does": (lines(HEADER, *LINES, f"#A{LINES[0]},x"), "has 11 cells"),
    "a damaged row that starts as a total does": (lines(HEADER, f"Total,{LINES[0]}", *LINES), "has 11 cells"),
    "row names with no heading": (DATA.to_csv(index_label=False), "give every column a name"),
    "the same, with a last column that starts empty": (
        registry(150).assign(note=[""] * 149 + ["moved"]).to_csv(index_label=False),
        "end with values such as 'moved'",
    ),
    "lined up with spaces": (DATA.to_string(index=False), "lined up with spaces"),
    "two decimal marks": (text(";").replace(".", ",", 7), "mixes decimal marks"),
    "two-digit years": (text(date_format="%d/%m/%y"), "four-digit year"),
    "no such day": (CLEAN.replace(f"{DATA.seen[7]:%Y-%m-%d}", "2021-02-30"), "'2021-02-30' is not a real date"),
    "twin columns": (lines(HEADER.replace("patient", "y"), *LINES), "matches 2 columns"),
    "mistyped name": (CLEAN.replace("smoker", "smokes"), "Did you mean 'smokes'"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_a_faulty_text_file_is_refused_with_the_cause(content, message, save):
    with pytest.raises(pc.DataError, match=message):
        fit(save(content))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "12,500", "7"], "decimals or thousands"),
        (["1.234", "12.500", "7"], "decimals or thousands"),
        (["01/02/2024", "03/04/2024"], "either the day or the month"),
        (["13/02/2024", "02/13/2024"], "mixes orders"),
    ],
)
def test_an_ambiguous_cell_is_not_guessed(cells, message, save):
    with pytest.raises(pc.DataError, match=message):
        read(save(lines("x;n", *(f"{cell};1" for cell in cells))), n="auto")


@pytest.mark.parametrize(
    ("cell", "other", "value"), [("1.234", "0,5", 1234), ("1.234", "0.5", 1.234), ("1,234", "0.5", 1234)]
)
def test_another_column_settles_the_decimal_mark(cell, other, value, save):
    assert read(save(lines("x;n", f"{cell};{other}")), n="auto") == [value]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("label", ["€", "±", "été", "µ°"])
def test_text_full_of_signs_and_accents_keeps_its_encoding(label, encoding, save):
    assert read(save(lines("x,n", *[f"{label},1"] * 50).encode(encoding))) == [label] * 50


def test_another_encoding_after_the_first_rows_is_named(save, monkeypatch):
    monkeypatch.setattr("proxicausal.io.delimited.HEAD_BYTES", 40)
    with pytest.raises(pc.DataError, match="a later row is in another encoding"):
        read(save(lines("x,n", *["Bonn,1"] * 50, "Köln,1").encode("cp1252")))


def test_the_summary_names_the_lines_that_were_skipped(save):
    assert "skipped as notes or totals: 'Source: the registry', 'Total'." in str(fit(save(SAME["totals"])).summary())
    assert "skipped" not in str(fit(save(SAME["empty rows"])).summary())


def test_a_category_called_total_is_data(save):
    assert read(save(lines("x,n", "Total,1", "Partial,1", "Total,2")), n="auto") == ["Total", "Partial", "Total"]


def test_two_equal_rows_are_not_a_row_and_its_total(save):
    assert read(save(lines("x,n", "1.5,40", "1.5,40")), n="auto") == [1.5, 1.5]


def test_a_row_with_only_unnamed_cells_keeps_its_place(save):
    assert read(save(lines("id,x", "1,5", "2,", "3,7"))) == [5, None, 7]


def test_gzip(save, expected):
    packed = gzip.compress(text("\t").encode())
    assert_same(fit(save(packed, "table.tsv.gz")), expected)
    with pytest.raises(pc.DataError, match=r"cut\.csv\.gz"):
        fit(save(packed[:-30], "cut.csv.gz"))


numbers = st.none() | st.floats(-1e9, 1e9, allow_nan=False)
labels = st.text("abzéüß€ ,;|\t\"'", max_size=8).map(lambda label: f"q{label}q")


@given(
    rows=st.lists(st.tuples(numbers, labels), min_size=1, max_size=12),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    missing=st.sampled_from(["", "NA", "."]),
    title=st.sampled_from(["", "A title, and more; yes\n\n"]),
)
def test_any_dialect_returns_what_was_written(save, rows, separator, decimal, encoding, ending, missing, title):
    rows = [*rows, (0.5, "été")]
    out = io.StringIO()
    cells = [(missing if x is None else repr(x).replace(".", decimal), label) for x, label in rows]
    csv.writer(out, delimiter=separator, lineterminator=ending).writerows([(" X", "Label"), *cells])
    path = save((title + out.getvalue()).encode(encoding))
    assert list(zip(read(path, label="auto"), read(path, "label", x="auto"), strict=True)) == rows


@given(
    days=st.lists(st.dates(datetime.date(1900, 1, 1), datetime.date(2100, 1, 1)), min_size=1, max_size=4),
    form=st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%b %d, %Y"]),
)
def test_dates_are_read_right_unless_they_have_two_meanings(days, form):
    cells = {"x": [day.strftime(form) for day in days]}
    swappable = form[:5] in ("%d/%m", "%m/%d", "%d.%m") and all(day.day <= 12 for day in days)
    if swappable and any(day.day != day.month for day in days):
        with pytest.raises(pc.DataError, match="either the day or the month"):
            read(cells, reading="number")
    else:
        assert read(cells, reading="number") == [(day - datetime.date(1970, 1, 1)).days for day in days]


@given(start=st.integers(0, len(CLEAN)), lost=st.integers(0, 40), noise=st.text('",;\n\r\t .-e1é', max_size=4))
def test_a_damaged_file_never_gives_a_traceback(save, start, lost, noise):
    try:
        rows = fit(save(CLEAN[:start] + noise + CLEAN[start + lost :])).n_rows
    except (pc.DataError, pc.NotIdentifiedError):
        return
    assert rows >= len(DATA.dropna()) - 2


def workbook(path, rows, edit=lambda sheet: None):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the variables"])
    sheet = book.create_sheet("data")
    for row in rows:
        sheet.append(row)
    edit(sheet)
    book.save(path)
    return path


def test_a_workbook_with_a_title_notes_and_totals(tmp_path, expected):
    body = DATA.astype(object).where(DATA.notna(), "NA").to_numpy().tolist()
    rows = [["Registry"], [], list(DATA), *body[:9], [], *body[9:], ["Total", *DATA.iloc[:, 1:7].sum()], ["Source: us"]]
    assert_same(fit(workbook(tmp_path / "table.XLSX", [[None, *row] for row in rows])), expected)


def test_a_merged_cell_stands_for_all_its_rows(tmp_path):
    rows = [[], [None, "x", "n"], [None, "north", 1], [None, None, 2], [None, "south", 4]]
    path = workbook(tmp_path / "table.xlsx", rows, lambda sheet: sheet.merge_cells("B3:B4"))
    assert read(path) == ["north", "north", "south"]


def test_a_real_number_in_a_sheet_is_never_read_as_thousands(tmp_path):
    path = workbook(tmp_path / "table.xlsx", [["x", "n"], [1.234, "0,5"], ["NA", "1,5"]])
    assert read(path, n="auto") == [1.234, None]


def test_two_sheets_with_the_named_columns_are_refused(tmp_path):
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        for name in ("2023", "2024"):
            DATA.to_excel(book, sheet_name=name)
    with pytest.raises(pc.DataError, match="'2023', '2024' all hold"):
        fit(tmp_path / "table.xlsx")


def write_ods(data, path):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    rows = [list(data), *data.astype({"seen": str}).astype(object).where(data.notna(), "NA").to_numpy().tolist()]
    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="data">{body}</table:table>')


WRITERS = {
    "parquet": pd.DataFrame.to_parquet,
    "parquet.gzip": lambda data, path: data.to_parquet(path, compression="gzip"),
    "ods": write_ods,
    "zsav": lambda data, path: pyreadstat.write_sav(data, path, compress=True),
    "xlsx": pd.DataFrame.to_excel,
    "dta": lambda data, path: data.to_stata(path, version=118),
    "sav": pyreadstat.write_sav,
    "xpt": pyreadstat.write_xport,
}


@pytest.mark.parametrize("ending", WRITERS)
def test_each_format_gives_the_frames_answer_or_names_the_damaged_file(ending, tmp_path, expected):
    path = tmp_path / f"table.{ending}"
    WRITERS[ending](DATA.astype({"smoker": int}), path)
    assert_same(fit(path), expected)
    path.write_bytes(path.read_bytes()[:-1001])
    with pytest.raises(pc.DataError, match=path.name):
        fit(path)


@pytest.mark.parametrize("ending", ["dta", "sav"])
def test_labels_make_categories_only_if_every_value_has_one(ending, tmp_path):
    data = pd.DataFrame({"grade": [3, 1, 2, np.nan], "age": [40.0, 90, 55, 61], "died": [1, 2, 2, 1]})
    labels = {"grade": {1: "low", 2: "mid", 3: "high"}, "age": {90: "90 or more"}, "died": {1: "yes", 2: "no"}}
    path = tmp_path / f"table.{ending}"
    getattr(pyreadstat, f"write_{ending}")(data, path, variable_value_labels=labels)
    assert read(path, "grade") == ["high", "low", "mid", None]
    assert read(path, "grade", "number") == [3, 1, 2, None]
    assert read(path, "age") == [40, 90, 55, 61]
    assert read(path, "age", "category") == ["40", "90 or more", "55", "61"]
    assert read(path, "died", "number") == ["yes", "no", "no", "yes"]


@pytest.mark.parametrize("ending", ["dta", "sav"])
@pytest.mark.parametrize(
    ("values", "labels", "refused"),
    [
        ([18, 40, 98, 99], {99: "Not known"}, "99 = Not known"),
        ([18, 40, 85, 99], {99: "weiß nicht"}, "99 = weiß nicht"),
        ([-9, -8, 0, 3], {-9: "refus", -8: "ne sait pas"}, "-9 = refus: 1 row, -8 = ne sait pas"),
        ([1, 2, 3, 9], {1: "bas", 2: "moyen", 3: "haut", 9: "ne sait pas"}, "9 = ne sait pas"),
        ([18, 40, 85, 99], {99: "99 or more"}, None),
        ([0, 500, 900], {0: "nothing"}, None),
        ([1, 5, 7, 8, 9], {1: "poor", 8: "good", 9: "excellent"}, None),
        ([18, 40, 85], {99: "Not known"}, None),
    ],
)
def test_a_code_for_no_answer_is_never_an_amount(values, labels, refused, ending, tmp_path):
    path = tmp_path / f"table.{ending}"
    getattr(pyreadstat, f"write_{ending}")(pd.DataFrame({"x": values}), path, variable_value_labels={"x": labels})
    if refused:
        with pytest.raises(pc.DataError, match=refused):
            read(path, reading="number")
    else:
        assert read(path, reading="number") == values


def test_a_code_that_the_file_declares_missing_is_missing(tmp_path):
    declared = {"variable_value_labels": {"x": {99: "Not known"}}, "missing_ranges": {"x": [99]}}
    pyreadstat.write_sav(pd.DataFrame({"x": [18, 40, 99]}), tmp_path / "table.sav", **declared)
    assert read(tmp_path / "table.sav") == [18, 40, None]


def test_an_absent_file_or_extra_is_named(save, tmp_path, monkeypatch):
    with pytest.raises(pc.DataError, match="There is no file"):
        fit(tmp_path / "absent.csv")
    with pytest.raises(pc.DataError, match="path of the data file is empty"):
        fit("")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(pc.DataError, match=r"\[stats\] extra"):
        fit(save("", "table.sav"))
