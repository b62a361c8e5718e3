"""The one reader of tables: delimited text, workbooks, Parquet, ARFF and LIBSVM."""

import array
import collections
import contextlib
import csv
import dataclasses
import datetime
import decimal
import io
import itertools
import math
import statistics
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from avgbound_jax import _text
from avgbound_jax.tables.reading import table as disk
from avgbound_jax.tables.reading import typed
from avgbound_jax.tables.reading.table import Dialect, FileError, Table, listed

# At equal merit the first wins: a file with semicolons may hold commas in its numbers.
_SEPARATORS = "\t;,| "

Row = tuple[int, list[str]]


class Header(NamedTuple):
    """The columns' `names` and their `line`; whether one was `wanted`; the fraction of rows that
    have the usual width; and whether any row stands above."""

    names: list[str]
    line: int
    wanted: bool
    even: float
    titled: bool


def split(text: str, separator: str, *, start: int = 1, strict: bool = False) -> Iterator[Row]:
    """Each row from line `start` on, after the line where it begins. Raises `csv.Error`."""
    lines: Iterator[str] = islice(io.StringIO(text, newline=None), start - 1, None)
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), 0
    try:
        for row in reader:
            if not (len(row) == 1 and row[0].startswith("```")):
                yield start + line, row
            line = reader.line_num
    except csv.Error as error:
        if strict:
            raise csv.Error(str(error), start + line) from None


def find_separator(text: str, wanted: Collection[str], *, header: bool) -> tuple[str, Header]:
    """The separator under which the first rows name a `wanted` column and have one width."""
    head = text[: 2**22]
    quoted = '\n"' in head or '\r"' in head
    trials = [(s, find_header(split(head, s), wanted, header, quoted)) for s in _SEPARATORS]
    merits = [
        (h.wanted, len(h.names) > 1 and s != " ", len(h.names) > 1, h.even) for s, h in trials
    ]
    return trials[merits.index(max(merits))]


def find_header(rows: Iterable[Row], wanted: Collection[str], named: bool, quoted: bool) -> Header:
    """The first row that names a `wanted` column and is about as full as the others."""
    found = list(islice(((n, row) for n, row in rows if any(map(_text.tidy, row))), 100))
    if not found:
        return Header([], 1, False, 0, False)
    head = [[_text.tidy(cell).removeprefix("# ") for cell in row] for _, row in found]
    width = statistics.mode(map(len, reversed(head)))  # Reversed, so that a title loses a tie.
    filled = [[_text.fold(name) for name in row if name] for row in head]
    usual, keys = min(width, statistics.median_high(map(len, filled))), set(map(_text.fold, wanted))
    merits = [
        (not keys.isdisjoint(row), len(row) >= max(usual - 1, min(usual, 2))) for row in filled
    ]
    start = merits.index(max(merits)) if named else [len(row) for row in head].index(width)
    names, *below = head[start:]
    if not named:
        names = [str(column + 1) for column in range(width)]
    elif names[0] == "#" and len(names) == width + 1:  # As NumPy writes a header.
        names = names[1:]
    elif len(names) == width - 1 and any(row[-1] for row in below):
        # R gives its row names no header. They are quoted, or count from 1.
        counted = width > 2 and [row[0] for row in below[:2]] == ["1", "2"]
        names = [""] * (quoted or counted) + names
    even = statistics.fmean(len(row) == width for row in head[start:])
    return Header(names, found[start][0], named and merits[start][0], even, start > 0)


Purpose = Literal["sample", "new rows", "new rows by position"]
Rows = Iterable[tuple[int, Sequence[str | float]]]

_WORKBOOKS, _PARQUET = (".xlsx", ".xlsm"), (".parquet", ".pq")


def is_text(path: Path) -> bool:
    """Whether the file is read as text, whose content then shows its format."""
    return path.suffix.lower() not in (*_WORKBOOKS, *_PARQUET)


@dataclasses.dataclass
class Reader:
    """One reading of a file.

    Attributes:
        wanted: the columns that must be there, and by which the header is found. For "new rows",
            all others are ignored.
        purpose: a sample loses its blank rows, and its cells decide the decimal mark. New rows are
            all kept, and decide nothing.
        inputs: the columns that a saved vote reads. If there are any, all others are ignored.
    """

    path: Path
    dialect: Dialect
    wanted: Collection[str] = ()
    purpose: Purpose = "sample"
    inputs: Collection[str] = ()
    notes: list[str] = dataclasses.field(default_factory=list)

    def read(self) -> Table:
        suffix = self.path.suffix.lower()
        if self.dialect.sheet is not None and suffix not in _WORKBOOKS:
            self.notes.append("this is no workbook, so --sheet has no effect")
        if is_text(self.path):
            return self.parse(*disk.read_text(self.path, self.dialect.encoding))
        with self.path.open("rb") as file, self._naming_format():
            if suffix in _WORKBOOKS:
                return self._workbook(typed.Workbook(self.path, file))
            found = typed.Parquet(self.path, file)
            return self._typed(found.read(self._unused(found.names), self._needed(found.names)))

    def parse(self, text: str, notes: Iterable[str]) -> Table:
        """As `read`, given the file's text and the notes on decoding it."""
        self.notes.extend(notes)
        if typed.is_arff(text):
            return self._typed(self._with_label(typed.read_arff(self.path, text)))
        if typed.is_libsvm(text):
            only = self.wanted if self.purpose == "new rows" else None
            return self._typed(typed.read_libsvm(self.path, text, only))
        separator, header = find_separator(text, self.wanted, header=self.dialect.header)
        n_lines = max(text.count("\n"), text.count("\r"))
        disk.check_shape(self.path, n_lines - header.line, len(header.names))
        rows = split(text, separator, start=self._start(header), strict=True)
        try:
            table = self._marked(self._table(header.names, rows, self.dialect.header))
        except csv.Error as error:
            reason, line = error.args
            cause = "a cell is too long, or " * ("limit" in reason) + "a quote is open or astray"
            raise FileError(self.path, f"{cause} ({reason})", line) from None
        if any("\n" in cell and separator in cell for cell in table.texts):
            self.notes.append(
                "a quoted cell runs over several lines: check that no quote is astray"
            )
        return table

    def _workbook(self, book: typed.Workbook) -> Table:
        """The sheet that was named, or else the first that has most of the wanted columns."""
        sheets, best = book.visible, None
        if self.dialect.sheet is not None:
            sheets = sorted(_called(book.sheets, [self.dialect.sheet]))
            if not sheets:
                problem = f"no sheet is called {self.dialect.sheet!r}"
                raise FileError(self.path, f"{problem}; it has {listed(list(book.sheets))}")
        # An old vote's own table must give the same votes again, so its gaps stay gaps.
        as_stored = bool(self.dialect.legacy) and self.purpose == "sample"
        for sheet in sheets:
            values = book.rows(sheet, as_stored=as_stored)
            texts = ((n, [str(_cell(x)) for x in row]) for n, row in enumerate(values, 1))
            header = find_header(texts, self.wanted, self.dialect.header, quoted=False)
            has_rows = len(values) >= header.line + self.dialect.header
            merit = (has_rows, len(_called(header.names, self.wanted)), bool(values))
            if best is None or merit > best[0]:
                best = merit, sheet, header, values
            if has_rows and merit[1] >= len(self.wanted):
                break
        if best is None:
            raise FileError(self.path, "every sheet is hidden: name one with --sheet")
        _, sheet, header, values = best
        hint, others = "", [name for name in book.sheets if name != sheet]
        if others and self.dialect.sheet is None:
            self.notes.append(f"read the sheet {sheet!r}, and left out {listed(others)}")
            hint = f" (this is the sheet {sheet!r}, and --sheet chooses another: {listed(others)})"
        start = self._start(header)
        rows = self._as_cells(enumerate(values[start - 1 :], start))
        table = self._table(header.names, rows, self.dialect.header, hint=hint)
        _refuse_unsaved(table)
        return self._marked(table)

    def _typed(self, found: typed.Typed) -> Table:
        names = list(map(_text.tidy, found.names))
        if not self.dialect.header:
            self.notes.append("this format names its columns, so --no-header has no effect")
        declared = {_text.tidy(name): kind for name, kind in found.declared.items()}
        return self._table(names, self._as_cells(found.rows), False, declared=declared)

    def _as_cells(self, rows: Iterable[tuple[int, Sequence[Any]]]) -> Rows:
        cell = _legacy_cell if self.dialect.legacy else _cell
        return ((line, list(map(cell, row))) for line, row in rows)

    def _with_label(self, found: typed.Typed) -> typed.Typed:
        """Without a `label`, an ARFF file's classes are its `class`, or else its last attribute."""
        names = found.names
        if self.purpose != "sample" or list(self.wanted) != ["label"] or _called(names, ["label"]):
            return found
        name = min(_called(names, ["class"]), default=names[-1])
        self.notes.append(f"took the attribute {name!r} as the label; --label names another")
        return found._replace(names=["label" if other == name else other for other in names])

    def _start(self, header: Header) -> int:
        """The first line to read. With no header to mark their start, no new row is skipped."""
        if self.purpose != "sample" and not self.dialect.header:
            return 1
        if header.titled:
            start = f"which starts on line {header.line}"
            self.notes.append(f"skipped what stands above the table, {start}")
        return header.line

    def _unused(self, names: Collection[str]) -> set[str]:
        closed = self.purpose == "new rows" or self.inputs
        ignored = names if closed else _called(names, self.dialect.ignore or ())
        return set(ignored) - self._needed(names)

    def _needed(self, names: Collection[str]) -> set[str]:
        return _called(names, [*self.wanted, *self.inputs])

    def _table(self, names: list[str], rows: Rows, has_header: bool, **facts: Any) -> Table:
        numbering: dict[str | float, int] = collections.defaultdict(itertools.count().__next__)
        codes, lines, empty, repeats = array.array("i"), array.array("q"), [], []
        rows, width = iter(rows), len(names)
        header = next(rows, (0, None))[1] if has_header else None
        for line, row in rows:
            if row == header and width > 1 and _text.numeral(str(row[-1]), ".") is None:
                self.notes.append(f"skipped line {line}, which repeats the header")
                repeats.append(line)
                continue
            if len(row) != width:
                filled = [bool(_text.tidy(str(cell))) for cell in row]
                if any(filled) and (len(row) < width or any(filled[width:])):
                    found = f"{len(row):,} cell{'s' * (len(row) > 1)} in a table of {width:,}"
                    problem = f"{found} columns, starting with {str(row[0])[:40]!r}"
                    raise FileError(self.path, problem, line)
                if len(row) < min(2, width):
                    empty.append(line)
                    if width > 1:  # In a table of one column, an empty line is a row with a gap.
                        continue
                row = [*row, *[""] * (width - len(row))][:width]
            codes.extend(map(numbering.__getitem__, row))
            lines.append(line)
        while empty and lines and empty[-1] >= lines[-1] and width == 1:
            del empty[-1], lines[-1], codes[-1]
        texts, places = _distinct(numbering)
        table = Table(
            self.path,
            dataclasses.replace(self.dialect, ignore=None),
            names,
            texts,
            places[np.asarray(codes)].reshape(len(lines), width),
            np.asarray(lines),
            self.notes,
            blank_lines=empty if width > 1 else [],
            header_lines=repeats,
            ignored=self._unused(names),
            needed=self._needed(names),
            **facts,
        )
        table = _without_namesakes(table)
        if self.purpose == "sample" and (blank := table.used().blank_rows()).any():
            skipped = sorted([*table.blank_lines, *table.lines[blank].tolist()])
            table = dataclasses.replace(table.rows(np.flatnonzero(~blank)), blank_lines=skipped)
        if not len(table.lines):
            raise table.error("the table has no rows")
        return table

    def _marked(self, table: Table) -> Table:
        return table.with_mark() if self.purpose == "sample" else table

    @contextlib.contextmanager
    def _naming_format(self) -> Iterator[None]:
        try:
            yield
        except (FileError, ImportError, MemoryError):
            raise
        except Exception as error:  # These libraries raise whatever their parsers meet.
            problem = f"this cannot be read as {self.path.suffix} ({error})"
            raise FileError(self.path, problem) from None


def _called(names: Collection[str], asked: Collection[str]) -> set[str]:
    """Those of `names` that are `asked` for, spelled exactly so or else in another case."""
    exact = set(asked).intersection(names)
    loose = {_text.fold(_text.tidy(name)) for name in asked if name not in exact}
    return exact | {name for name in names if _text.fold(_text.tidy(name)) in loose}


def _cell(value: Any) -> str | float:
    """A typed value as text, or as a float where its text would need a decimal mark."""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    elif isinstance(value, decimal.Decimal) and "." in str(value):
        value = float(value)
    if isinstance(value, float) and math.isfinite(value):
        return value + 0.0
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None or value != value else str(value)


def _legacy_cell(value: Any) -> str | float:
    """Before version 3 of the format, a duration was its text, and so a category."""
    return _cell(str(value) if isinstance(value, datetime.timedelta) else value)


def _distinct(values: Collection[str | float]) -> tuple[list[str], np.ndarray]:
    """The distinct texts of `values` once they are tidied, and each value's place among them."""
    found: dict[str | float, int] = {}
    tidied = (_text.tidy(x) if isinstance(x, str) else x for x in values)
    places = np.array([found.setdefault(x, len(found)) for x in tidied], np.int32)
    return [x if isinstance(x, str) else _text.Number(x) for x in found], places


def _without_namesakes(table: Table) -> Table:
    """Keeps one of the ignored columns that share a name, so that the name can be looked up."""
    first: dict[str, int] = {}
    kept = [
        column
        for column, name in enumerate(table.names)
        if name not in table.ignored or first.setdefault(name, column) == column
    ]
    return table if len(kept) == len(table.names) else table.take(kept)


def _refuse_unsaved(table: Table) -> None:
    problem = "is a formula with no saved value: open the workbook in a spreadsheet and save it"
    if typed.UNSAVED in table.names:
        raise table.error(f"the name of column {table.names.index(typed.UNSAVED) + 1} {problem}")
    if typed.UNSAVED in (used := table.used()).texts:
        used.refuse(used.codes == used.texts.index(typed.UNSAVED), problem, ignorable=True)
