"""Formats that declare their types: workbooks, Parquet, ARFF, LIBSVM and NumPy's files.

openpyxl's `load_workbook` would not do. It gives either formulas or their values, hides merged
cells unless it loads every styled one, and warns about styles, which only a change to the whole
process's warning filters could silence. So its parts are called one by one.
"""

import collections
import io
import itertools
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.lib import format as npy

from avgbound_jax._arrays import text_of
from avgbound_jax._support import require
from avgbound_jax.tables.reading import table as disk
from avgbound_jax.tables.reading.table import Declared, FileError, check_shape, listed

UNSAVED = "=…"  # Stands for a formula whose value the file does not hold.

_MOST_LINES = 2**20
_TAG = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_RECALCULATE = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")


class Workbook:
    """An open workbook. `sheets` names all its worksheets, and `visible` those not hidden."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        styles = require("openpyxl.styles.stylesheet", "tables").Stylesheet
        disk.check_bytes(path, sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
        book = require("openpyxl.reader.excel", "tables").ExcelReader(file, keep_links=False)
        book.read_manifest()
        book.read_strings()
        book.read_workbook()
        self._path, self._book, self._styles = path, book, styles()
        if "xl/styles.xml" in book.valid_files:
            tree = ElementTree.fromstring(book.archive.read("xl/styles.xml"))
            self._styles = styles.from_tree(tree)
        found = [(s, part) for s, part in book.parser.find_sheets() if "chart" not in part.Type]
        self.sheets = {sheet.name: part.target for sheet, part in found}
        self.visible = [sheet.name for sheet, _ in found if sheet.state == "visible"]

    def rows(self, sheet: str, *, as_stored: bool) -> list[list[Any]]:
        """The rows down to the last value, each as wide as the values reach.

        Every cell of a merged range has the range's value. A cell with only a style is empty.
        With `as_stored`, merged cells and formulas hold only what the file does, perhaps nothing.
        """
        rows: list[list[Any]] = []
        merged: list[str] = []
        formulas: list[tuple[int, int]] = []
        width = 0
        for line, column, value, is_formula in self._cells(sheet, merged):
            if line > len(rows) or column > width:
                if line > _MOST_LINES:
                    raise ValueError(f"a sheet has at most {_MOST_LINES:,} rows")
                width = max(width, column)
                check_shape(self._path, max(line, len(rows)) - 1, width)
                rows.extend([] for _ in range(line - len(rows)))
            row = rows[line - 1]
            row.extend([None] * (column - len(row)))
            row[column - 1] = None if as_stored and value == UNSAVED else value
            if is_formula and not as_stored:
                formulas.append((line - 1, column - 1))
        # XlsxWriter saves every formula as 0, and asks the spreadsheet to compute it on opening.
        settings = self._book.archive.read(self._book.parser.workbook_part_name)
        if _RECALCULATE.search(settings) and all(rows[i][j] in (0, UNSAVED) for i, j in formulas):
            for i, j in formulas:
                rows[i][j] = UNSAVED
        for row in rows:
            row.extend([None] * (width - len(row)))
        _fill_merged(rows, width, [] if as_stored else merged)
        return rows

    def _cells(self, sheet: str, merged: list[str]) -> Iterator[tuple[int, int, Any, bool]]:
        """Each value with its line, its column and whether it is a formula's. Adds to `merged`."""
        parser = require("openpyxl.worksheet._reader", "tables").WorkSheetParser(
            None,
            self._book.shared_strings,
            data_only=True,
            epoch=self._book.wb.epoch,
            date_formats=self._styles.date_formats,
            timedelta_formats=self._styles.timedelta_formats,
        )
        with self._book.archive.open(self.sheets[sheet]) as source:
            for _, element in ElementTree.iterparse(source):
                if element.tag == f"{_TAG}mergeCell":
                    merged.append(element.attrib["ref"])
                elif element.tag == f"{_TAG}row":
                    parser.row_dimensions.clear()
                    line, cells = parser.parse_row(element)
                    for cell, node in zip(cells, element, strict=True):
                        value, is_formula = cell["value"], node.find(f"{_TAG}f") is not None
                        if is_formula and value is None and not _is_empty_text(node):
                            value = UNSAVED
                        if value is not None and (not isinstance(value, str) or value.strip()):
                            yield line, cell["column"], value, is_formula
                    element.clear()


def _is_empty_text(cell: ElementTree.Element) -> bool:
    return cell.get("t") == "str" and cell.find(f"{_TAG}v") is not None


def _fill_merged(rows: list[list[Any]], width: int, ranges: list[str]) -> None:
    room = len(rows) * width
    for text in ranges:
        left, top, right, bottom = require("openpyxl.utils", "tables").range_boundaries(text)
        lines, span = rows[top - 1 : bottom], min(right, width) - left + 1
        if lines and span > 0:
            if (room := room - span * len(lines)) < 0:
                raise ValueError("its merged cells overlap")
            values = [lines[0][left - 1]] * span
            for row in lines:
                row[left - 1 : left - 1 + span] = values


# After any comments and rows of zeros, a whole line of labels and pairs such as 3:0.5.
_LIBSVM = re.compile(
    r"(?:[ \t]*+(?:#.*+|[-+.\deE]*+)[ \t\r]*+\n)*+"
    r"[ \t]*+(?:[-+]?\d++(?:\.\d*+)?(?:[eE][-+]?\d++)?,?)++"
    r"(?:[ \t]++(?:\d++|qid):[-+.\w]++)++[ \t\r]*+(?:#|\n|$)"
)
_ARFF = re.compile(r"(?:\s*%.*)*+\s*@(?:relation|attribute)\s", re.I)
_ARFF_KEYWORD = re.compile(r"^[ \t]*(@relation|@attribute)[ \t]+", re.I | re.M)
_ARFF_TYPE = re.compile(r"""^(@attribute (?:'[^'\n]*'|"[^"\n]*"|[^\s{]+))[ \t]*(.*)""", re.I | re.M)


class Typed(NamedTuple):
    """The columns' `names`, the types `declared` for some, and the `rows` after their lines."""

    names: list[str]
    declared: dict[str, Declared]
    rows: Iterable[tuple[int, Sequence[Any]]]


def is_arff(text: str) -> bool:
    return bool(_ARFF.match(text))


def is_libsvm(text: str) -> bool:
    return bool(_LIBSVM.match(text))


def read_arff(path: Path, text: str) -> Typed:
    """Dense or sparse rows. A nominal attribute is categories, even if its values are numbers."""
    import arff

    # liac-arff takes no tab after a keyword and no dates, and it cuts the fraction off an integer.
    def attribute(match: re.Match[str]) -> str:
        kind = re.sub(r"(?i)^(integer|real|numeric)\b.*", "numeric", match[2].rstrip())
        return match[1] + " " + re.sub(r"(?i)^(date|string)\b.*", "string", kind)

    text = _ARFF_TYPE.sub(attribute, _ARFF_KEYWORD.sub(r"\1 ", text))
    check_shape(path, 0, len(_ARFF_KEYWORD.findall(text)) - 1)
    line = 0

    def lines() -> Iterator[str]:
        nonlocal line
        for content in io.StringIO(text, newline=None):
            line += 1
            yield content

    def rows(data: Iterator[list]) -> Iterator[tuple[int, list]]:
        try:
            for row in data:
                yield line, [text_of(x) if isinstance(x, float) and x % 1 == 0 else x for x in row]
        except (arff.ArffException, ValueError) as error:
            raise refusal(error) from None

    def refusal(error: Exception) -> FileError:
        cause = re.sub(r"(?<!^)(?=[A-Z])", " ", type(error).__name__).lower()
        return FileError(path, f"this cannot be read as ARFF ({cause})", line)

    try:
        found = arff.load(lines(), return_type=arff.DENSE_GEN)
    except (arff.ArffException, ValueError) as error:
        raise refusal(error) from None
    kinds = dict(found["attributes"])
    check_shape(path, max(text.count("\n"), text.count("\r")) - line, len(kinds))
    declared: dict[str, Declared] = {n: "category" for n in kinds if isinstance(kinds[n], list)}
    declared |= {name: "text" for name in kinds if kinds[name] == "STRING"}
    return Typed(list(kinds), declared, rows(found["data"]))


def libsvm_matrix(path: Path, text: str) -> tuple[Any, np.ndarray, range, np.ndarray]:
    """The sparse features, the labels, the indices from the first to the highest, and any qid."""
    from sklearn.datasets import load_svmlight_file

    try:
        file = io.BytesIO(text.encode())
        features, labels, queries = load_svmlight_file(file, zero_based=True, query_id=True)
    except (OverflowError, ValueError) as error:
        problem = f"this cannot be read as LIBSVM with one label a row ({error})"
        raise FileError(path, problem) from None
    if 0 < len(queries) < len(labels):
        raise FileError(path, "only some rows have a qid: give one to each row, or to none")
    first = int(features.indices.min(initial=1) > 0)  # The format counts from 1, but some from 0.
    return features, labels, range(first, features.shape[1]), queries


def read_libsvm(path: Path, text: str, only: Collection[str] | None) -> Typed:
    """The column `label`, one named by each index or by each among `only`, and any `qid`."""
    features, labels, span, queries = libsvm_matrix(path, text)
    indices = span if only is None else sorted({int(name) for name in only if name.isdecimal()})
    check_shape(path, len(labels), len(indices) + 1)
    places = {index: place for place, index in enumerate(indices, 1)}
    lines = (n for n, line in enumerate(text.split("\n"), 1) if line.partition("#")[0].strip())

    def rows() -> Iterator[list]:
        for n, (start, stop) in enumerate(itertools.pairwise(features.indptr)):
            row: list = [text_of(labels[n]), *["0"] * len(places), *map(str, queries[n : n + 1])]
            pairs = features.indices[start:stop].tolist(), features.data[start:stop].tolist()
            for index, value in zip(*pairs, strict=True):
                if index in places:
                    row[places[index]] = text_of(value) if value % 1 == 0 else value
            yield row

    names = list(map(str, indices))
    declared: dict[str, Declared] = dict.fromkeys(names, "sparse")
    if len(queries):
        declared["qid"] = "id"
    return Typed(["label", *declared], declared, zip(lines, rows(), strict=False))


class Parquet:
    """An open Parquet file, with the `names` of its columns."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._arrow, self._parquet = (require(x, "tables") for x in ("pyarrow", "pyarrow.parquet"))
        self._path, self._file, self._table = path, file, self._parquet.ParquetFile(file)
        self._schema, sizes = self._table.schema_arrow, self._table.metadata
        check_shape(path, sizes.num_rows, sizes.num_columns)
        # pandas stores a frame's nameless index under this name.
        self.names = [name for name in self._schema.names if not name.startswith("__index_level_")]
        self._chunks = collections.defaultdict(list)
        for group in map(sizes.row_group, range(sizes.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                self._chunks[chunk.path_in_schema].append(chunk)

    def read(self, unused: Collection[str], needed: Collection[str]) -> Typed:
        """Measures the columns, and then reads them. An `unused` one that cannot be is empty."""
        room, chosen = disk.MAX_TEXT_BYTES, []
        for name in sorted(dict.fromkeys(self.names), key=unused.__contains__):
            try:
                room -= self._size(name, room)
                chosen.append(name)
            except OverflowError as problem:
                if name not in unused:
                    remedy = "" if name in needed else f": leave it out with --ignore {name!r}"
                    raise FileError(self._path, f"column {name!r} {problem}{remedy}") from None
        notes = (self._schema.pandas_metadata or {}).get("columns", ())
        factors = {note["field_name"] for note in notes if note["pandas_type"] == "categorical"}
        declared: dict[str, Declared] = {}
        for field in map(self._schema.field, chosen):
            if self._arrow.types.is_dictionary(field.type) or field.name in factors:
                declared[field.name] = "category"
            elif "string" in str(field.type):
                declared[field.name] = "text"
        return Typed(self.names, declared, enumerate(self._rows(chosen), 2))

    def _rows(self, chosen: list[str]) -> Iterator[tuple]:
        size = max(1, 2**20 // len(self.names))
        for batch in self._table.iter_batches(size, columns=chosen, use_threads=False):
            found = dict(zip(batch.schema.names, batch.columns, strict=True))
            empty = [None] * batch.num_rows
            cells = (found[name].to_pylist() if name in found else empty for name in self.names)
            yield from zip(*cells, strict=True)

    def _size(self, name: str, room: int) -> int:
        """The column's bytes with repeated text written out. Raises `OverflowError` if refused."""
        if len(self._schema.get_all_field_indices(name)) > 1:
            raise OverflowError("is there twice")
        kind = self._schema.field(name).type
        if (kind := getattr(kind, "storage_type", kind)).num_fields:
            raise OverflowError("holds lists or records, and a cell must hold one value")
        chunks, written = self._chunks[name], 0
        stored = sum(chunk.total_uncompressed_size for chunk in chunks)
        if stored <= room and chunks and re.search("string|binary", str(kind)):
            for lengths in self._lengths(name):
                if lengths.max(initial=0) > disk.MAX_CELL_LENGTH:
                    raise OverflowError(f"has a cell of more than {disk.MAX_CELL_LENGTH:,} bytes")
                if (written := written + int(lengths.sum())) > room:
                    break
        if max(stored, written) > room:
            limit = f"{disk.MAX_TEXT_BYTES >> 20} MiB, which is the limit"
            raise OverflowError(f"takes the table past {limit}")
        return max(stored, written)

    def _lengths(self, name: str) -> Iterator[np.ndarray]:
        """The bytes in each cell of a column of text, found without repeating any text."""
        chunks, sizes = self._chunks[name], self._table.metadata
        if chunks[0].physical_type == "FIXED_LEN_BYTE_ARRAY":
            leaves = map(sizes.schema.column, range(sizes.num_columns))
            width = next(leaf.length for leaf in leaves if leaf.path == chunks[0].path_in_schema)
            yield np.broadcast_to(width, sizes.num_rows)
            return
        length, size = require("pyarrow.compute", "tables").binary_length, 2**20
        is_delta = any(x.startswith("DELTA") for chunk in chunks for x in chunk.encodings)
        # Arrow gives no dictionary for these two, but no cell is longer than its whole chunk.
        if plain := is_delta or hasattr(self._schema.field(name).type, "storage_type"):
            size = max(1, 2**26 // max(chunk.total_uncompressed_size for chunk in chunks))
        options = {"metadata": sizes, "read_dictionary": None if plain else [name]}
        table = self._parquet.ParquetFile(self._file, **options)
        for batch in table.iter_batches(size, columns=[name], use_threads=False):
            cells = getattr(batch[0], "storage", batch[0])
            if self._arrow.types.is_dictionary(cells.type):
                yield length(cells.dictionary).take(cells.indices).drop_null().to_numpy()
            else:
                yield length(cells.cast(self._arrow.large_binary())).drop_null().to_numpy()


MAX_ENTRIES = 200_000_000
MAX_ARRAY_BYTES = 2**31

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, tokenize.TokenError)


def is_archive(path: Path) -> bool:
    """Whether `path` is an .npz file, whatever it is called."""
    return bool(array_names(path))


def array_names(path: Path) -> list[str]:
    """The names of the arrays in an archive; none for any other file."""
    if not path.is_file():  # Looking into a pipe would use it up.
        return []
    try:
        with zipfile.ZipFile(path) as archive:
            return [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
    except zipfile.BadZipFile as error:
        if path.suffix.lower() == ".npz":
            raise FileError(path, f"the archive is damaged or cut short ({error})") from None
        return []


def read_arrays(path: Path, names: Collection[str]) -> list[np.ndarray]:
    """The named arrays of an .npz file."""
    found = array_names(path)
    for name in names:
        if name not in found:
            raise FileError(path, f"no array is called {name!r}; it has {listed(found)}")
    with zipfile.ZipFile(path) as archive:
        return [read_array(path, zipfile.Path(archive, f"{name}.npy")) for name in names]


def read_array(path: Path, member: zipfile.Path | None = None) -> np.ndarray:
    """The array of an .npy file, or of one `member` of an archive. Its size is checked first."""
    try:
        with (member or path).open("rb") as file:
            old = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
            if (problem := _problem(math.prod(shape), dtype)) is None:
                file.seek(0)
                return np.load(file, allow_pickle=False)
    except _DAMAGE as error:
        problem = f"is damaged ({error})"
    raise FileError(path, f"{repr(member.stem) if member else 'the array'} {problem}")


def check_matrix(path: Path, n_rows: int, n_features: int) -> None:
    """Refuses to make a matrix of features that is past the limits on an array."""
    if problem := _problem(n_rows * n_features, np.dtype(float)):
        raise FileError(path, f"the matrix of {n_rows:,} rows by {n_features:,} features {problem}")


def _problem(size: int, dtype: np.dtype) -> str | None:
    if dtype.hasobject:
        return "holds pickled objects, which are never loaded: save it with .astype(str)"
    if dtype.kind not in "biufSU":
        return f"must hold numbers, booleans or text, not {dtype}"
    if size > MAX_ENTRIES:
        return f"has {size:,} entries, where the limit is {MAX_ENTRIES:,}"
    if size * dtype.itemsize > MAX_ARRAY_BYTES:
        return f"takes more than {MAX_ARRAY_BYTES >> 30} GiB, which is the limit"
    return None
