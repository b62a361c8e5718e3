import datetime
import re
import sys
import warnings
import zipfile

import numpy as np
import pytest

from avgbound_jax._support import MissingExtraError
from avgbound_jax.tables.loading import load_table
from avgbound_jax.tables.reading import table
from avgbound_jax.tables.reading import table as disk
from avgbound_jax.tables.reading.reader import Reader
from avgbound_jax.tables.reading.table import Dialect

openpyxl = pytest.importorskip("openpyxl")
pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

HEADER = ["size", "day", "town", "label"]
ROWS = [
    [1.234, datetime.datetime(1970, 1, 3, 12), "Köln", True],
    [-2e-7, datetime.datetime(1970, 1, 2), "St. Ives", False],
    [3.0, datetime.datetime(1970, 1, 1), "Köln", True],
]


def write(path, rows=ROWS, above=()):
    if path.suffix == ".parquet":
        columns = dict(zip(HEADER, map(list, zip(*rows, strict=True)), strict=True))
        parquet.write_table(pyarrow.table(columns | {"__index_level_0__": [7, 3, 5]}), path)
        return path
    book = openpyxl.Workbook()
    for row in [*above, HEADER, *rows]:
        book.active.append(row)
    book.save(path)
    return path


@pytest.fixture(params=["xlsx", "parquet"])
def path(request, tmp_path):
    return tmp_path / f"table.{request.param}"


@pytest.mark.parametrize("decimal", [None, "comma"])
def test_typed_cells_keep_their_values(path, decimal):
    found = load_table(write(path), decimal=decimal)
    assert found.features.tolist() == [[1.234, 2.5, 1, 0], [-2e-7, 1, 0, 1], [3, 0, 1, 0]]
    assert found.feature_names == ("size", "day", "town=Köln", "town=St. Ives")
    assert (found.classes, found.labels.tolist()) == (("False", "True"), [1, 0, 1])


def test_a_saved_decimal_comma_does_not_change_a_typed_number(path):
    found = Reader(write(path), Dialect(decimal="comma"), ["size"], "new rows").read()
    assert found.numbers[found.codes[:, 0]].tolist() == [1.234, -2e-7, 3]


def test_gaps_are_missing(path):
    found = Reader(
        write(path, [[np.nan, *ROWS[0][1:]], [*ROWS[1][:3], None], ROWS[2]]), Dialect()
    ).read()
    assert np.argwhere(found.missing[found.codes]).tolist() == [[0, 0], [1, 3]]


def test_a_workbook_s_title_other_sheets_and_row_numbers(tmp_path):
    path = write(tmp_path / "book.xlsx", [ROWS[0], [], ROWS[1]], above=[["Sales"], []])
    book = openpyxl.load_workbook(path)
    book.create_sheet("Empty", 0)
    book.save(path)
    found = Reader(path, Dialect(), ["label"]).read()
    assert (found.names, found.lines.tolist(), found.blank_lines) == (HEADER, [4, 6], [5])
    assert found.notes[0] == "read the sheet 'Sheet', and left out 'Empty'"
    assert "starts on line 3" in found.notes[1]


def rewrite(path, old, new, part="xl/worksheets/sheet1.xml"):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts[part], count = re.subn(old, new, parts[part])
    assert count
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def test_a_formula_needs_its_saved_value(tmp_path):
    path = write(tmp_path / "book.xlsx", [["=1+1", *row[1:]] for row in ROWS])
    for old, new in [(rb"<v ?/>|<v></v>", b"<v>0</v>"), (b"</f><v>0", b"</f><v>2")]:
        with pytest.raises(ValueError, match=r"line 2: .* no saved value.*ignore=\['size'\]"):
            load_table(path)
        assert load_table(path, ignore=["size"]).feature_names[0] == "day"
        rewrite(path, old, new)
    assert load_table(path).features[:, 0].tolist() == [2, 2, 2]


def test_merged_cells_share_a_value_and_styled_ones_are_empty(tmp_path):
    book = openpyxl.load_workbook(path := write(tmp_path / "book.xlsx"))
    book.active.merge_cells("A2:A3")
    book.active["XFD1048576"].font = openpyxl.styles.Font(bold=True)
    book.save(path)
    assert load_table(path).features[:, 0].tolist() == [1.234, 1.234, 3]


def test_an_old_vote_finds_the_gaps_that_it_was_fitted_on_and_none_in_new_rows(tmp_path):
    book = openpyxl.load_workbook(path := write(tmp_path / "book.xlsx"))
    book.active.merge_cells("A2:A3")
    book.active["A4"] = "=1+1"
    book.save(path)
    sample = Reader(path, Dialect(legacy=True)).read()
    assert sample.as_column(0).gaps().tolist() == [False, True, True]
    with pytest.raises(ValueError, match="no saved value"):
        Reader(path, Dialect(legacy=True), ["size"], "new rows").read()


def test_the_sheet_is_found_or_named(tmp_path):
    book = openpyxl.load_workbook(path := write(tmp_path / "book.xlsx"))
    book.create_sheet("Cover", 0).append(["Measured in May"])
    book.copy_worksheet(book["Sheet"])["A2"] = 9
    book.save(path)
    with pytest.warns(UserWarning, match="read the sheet 'Sheet', and left out 'Cover'"):
        assert load_table(path).features[0, 0] == 1.234
    assert load_table(path, sheet="sheet copy").features[0, 0] == 9
    with pytest.raises(ValueError, match="no sheet is called 'Data'; it has 'Cover'"):
        load_table(path, sheet="Data")
    with pytest.raises(ValueError, match=r"no column is called 'kind'.*`sheet` chooses"):
        load_table(path, label="kind")


def test_a_workbook_needs_no_warning_filter(tmp_path, monkeypatch):
    path = write(tmp_path / "book.xlsx")
    rewrite(path, b"<cellStyles.*</cellStyles>", b"", "xl/styles.xml")
    rewrite(path, b"</worksheet>", b'<extLst><ext uri="x"/></extLst></worksheet>')
    with pytest.warns(UserWarning, match="default style|extension"):
        openpyxl.load_workbook(path)
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        assert load_table(path).features[:, 1].tolist() == [2.5, 1, 0]


def test_text_never_retypes_a_number(path):
    rows = [[row[0], row[1], f"{n},5", row[3]] for n, row in enumerate(ROWS)]
    assert load_table(write(path, rows)).features[:, 0].tolist() == [1.234, -2e-7, 3]


def test_parquet_keeps_codes_categories_and_durations(tmp_path):
    columns = {
        "zip": ["0150", "7010"],
        "dose": pyarrow.array(["0.5", "1.5"]).dictionary_encode(),
        "wait": [datetime.timedelta(minutes=2), datetime.timedelta(days=1)],
        "paid": [False, True],
        "label": [0, 1],
    }
    parquet.write_table(pyarrow.table(columns), path := tmp_path / "table.parquet")
    found = load_table(path)
    assert found.feature_names == ("zip=0150", "zip=7010", "dose=0.5", "dose=1.5", "wait", "paid")
    assert found.features[:, 4:].tolist() == [[120, 0], [86_400, 1]]


@pytest.mark.parametrize(
    ("cells", "encoding", "message"),
    [
        (pyarrow.array(["x" * 1000] * 200), None, "past"),
        (pyarrow.array(["x" * 1000] * 200), "DELTA_BYTE_ARRAY", "past"),
        (pyarrow.array([b"x" * 1000] * 200, pyarrow.binary(1000)), None, "past"),
        (pyarrow.array([[1, 2]] * 200), None, "lists"),
        (pyarrow.array([{"text": "a"}] * 200), None, "records"),
    ],
)
def test_parquet_is_measured_before_it_is_expanded(tmp_path, monkeypatch, cells, encoding, message):
    monkeypatch.setattr(disk, "MAX_TEXT_BYTES", 100_000)
    options = {"use_dictionary": False, "column_encoding": {"big": encoding}} if encoding else {}
    columns = {"x": [0.5, 2] * 100, "big": cells, "label": [0, 1, 1, 1] * 50}
    parquet.write_table(pyarrow.table(columns), path := tmp_path / "table.parquet", **options)
    with pytest.raises(ValueError, match=rf"column 'big' .*{message}.*ignore=\['big'\]"):
        load_table(path)
    assert load_table(path, ignore=["big"]).features.tolist() == [[0.5], [2]] * 100


def test_the_limits_hold(path, monkeypatch):
    monkeypatch.setattr(table, "MAX_CELLS", 11)
    with pytest.raises(disk.FileError, match="3 lines of"):
        Reader(write(path), Dialect()).read()
    monkeypatch.undo()
    monkeypatch.setattr(disk, "MAX_TEXT_BYTES", 100)
    with pytest.raises(disk.FileError, match="which is the limit"):
        Reader(path, Dialect()).read()


def test_refusals_name_the_cause(path, monkeypatch):
    content = write(path).read_bytes()
    path.with_suffix(".csv").write_bytes(content)
    with pytest.raises(disk.FileError, match=rf"binary.* named \{path.suffix}"):
        Reader(path.with_suffix(".csv"), Dialect()).read()
    path.write_bytes(content[:-40])
    with pytest.raises(disk.FileError, match=f"cannot be read as {path.suffix}"):
        Reader(path, Dialect()).read()
    monkeypatch.setitem(sys.modules, "openpyxl.reader.excel", None)
    monkeypatch.setitem(sys.modules, "openpyxl.styles.stylesheet", None)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(MissingExtraError, match=r"\[tables\] extra"):
        Reader(path, Dialect()).read()
