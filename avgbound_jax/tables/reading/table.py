"""The bytes of a file, within a limit; a table of text; and errors that point into it."""

import collections
import contextlib
import dataclasses
import difflib
import functools
import io
import itertools
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from avgbound_jax import _text
from avgbound_jax._doubts import Note
from avgbound_jax._types import Floats, Integers, Mask
from avgbound_jax.tables.columns import CellError, Column

MAX_TEXT_BYTES = 256 * 2**20

_CONTROL = re.compile(r"[\0-\x08\x0e-\x19]")
_NOT_TEXT = (
    "this is binary, or UTF-16 with no byte-order mark: save it as UTF-8, as a workbook named "
    ".xlsx or as Parquet named .parquet; a pickle is never loaded"
)

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # It logs on empty text.


class FileError(ValueError):
    """A file cannot be used as it is. The message names the file, the cause and the remedy."""

    def __init__(self, path: Path, problem: str, line: int | None = None) -> None:
        name = "standard input" if str(path) == "-" else path
        super().__init__(f"{name}{'' if line is None else f', line {line}'}: {problem}")


def read_text(path: Path, encoding: str | None = None) -> tuple[str, list[str]]:
    """The text of a plain or compressed file, and a note if it was read as Windows-1252."""
    from bs4 import UnicodeDammit

    allowed = [encoding] if encoding else ["utf-8", "cp1252"]
    # Latin-1 decodes any bytes, so with it last the library never goes on to guess.
    found = UnicodeDammit(data := _read_bytes(path), user_encodings=[*allowed, "latin-1"])
    text, marked = found.unicode_markup or "", found.detector.sniffed_encoding
    allowed = [marked] if marked else allowed
    if len(_CONTROL.findall(head := text[:1000].rstrip("\0"))) > len(head) / 20:
        raise FileError(path, _NOT_TEXT)
    if text and found.original_encoding not in map(found.find_codec, allowed):
        raise FileError(path, f"this is not {' or '.join(allowed)} text: pass its --encoding")
    if not text or text.isspace():
        raise FileError(path, "the file is empty")
    if encoding or found.original_encoding != "cp1252":
        return text, []
    _refuse_mixed(path, data)
    return text, ["the file is not UTF-8, so it was read as Windows-1252; --encoding names another"]


def check_bytes(path: Path, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise FileError(path, f"more than {MAX_TEXT_BYTES >> 20} MiB of text, which is the limit")


def _refuse_mixed(path: Path, data: bytes) -> None:
    """Refuses a file that is partly UTF-8, whose letters Windows-1252 would misread."""
    first: dict[bool, int] = {}
    for number, line in enumerate(io.BytesIO(data), 1):
        if not line.isascii():
            first.setdefault(line.decode(errors="ignore").encode() == line, number)
    if len(first) > 1:
        problem = f"this line is not UTF-8, and line {first[True]} is"
        raise FileError(
            path, f"{problem}: save it in one encoding, or pass --encoding", first[False]
        )


def _read_bytes(path: Path) -> bytes:
    from xopen import xopen

    with xopen(str(path), "rb", threads=0) as file:
        try:
            data = file.read(MAX_TEXT_BYTES + 1)
        except MemoryError:
            raise
        except Exception as error:  # Each decompressor has exceptions of its own.
            raise FileError(path, f"the compressed file is damaged ({error})") from None
    check_bytes(path, len(data))
    return data


MAX_CELLS, MAX_COLUMNS, MAX_CELL_LENGTH = 50_000_000, 100_000, 131_072
NO_HEADER = ", or pass --no-header if the file has no row of names"

Declared = Literal["category", "text", "sparse", "id"]


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The options for reading a table. Where one is None, the reader infers it.

    Attributes:
        header: whether a row names the columns. If not, they are called 1, 2, 3 and so on.
        encoding: the text's encoding.
        decimal: "point" or "comma".
        match: "exact" tells values apart by their spelling, and "loose" by `_text.key`.
        missing: the spellings of a missing cell, beside an empty one.
        saved_decimal: for new rows, the decimal mark of the file that the vote was made from.
        sheet: the name of a workbook's sheet.
        ignore: the columns that have no say in how the others are read. They are never saved.
        legacy: whether the vote was saved before version 3 of the format. Its times and durations
            are then read as they were when it was fitted. This is never saved either.
    """

    header: bool = True
    encoding: str | None = None
    decimal: str | None = None
    match: str | None = None
    missing: tuple[str, ...] = _text.MISSING
    saved_decimal: str | None = None
    sheet: str | None = None
    ignore: tuple[str, ...] | None = None
    legacy: bool | None = None

    def for_new_rows(self) -> "Dialect":
        """The options for another file, whose sheets, encoding and decimal mark may differ."""
        found = dataclasses.replace(self, sheet=None, encoding=None, decimal=None)
        return dataclasses.replace(found, saved_decimal=self.decimal)


@dataclass(frozen=True)
class Table:
    """Cells as `codes`, (rows, columns), into their distinct `texts`, each interpreted once.

    Attributes:
        dialect: the options, with the decimal mark filled in if a cell showed it.
        lines: each row's line in the file.
        notes: what the user should be told about how the file was read. Readers add to it.
        blank_lines: the lines of the blank rows, which are left out.
        mark_inferred: whether the cells decided the decimal mark.
        header_lines: the lines that repeat the header, which are left out.
        ignored: the names of the columns that are left out of `used`.
        needed: the names of the columns that cannot be ignored.
        declared: the types that the file gives to its columns, by their names.
        hint: what every error ends with.
    """

    path: Path
    dialect: Dialect
    names: list[str]
    texts: list[str]
    codes: NDArray[np.int32]
    lines: Integers
    notes: list[str]
    blank_lines: Sequence[int] = ()
    mark_inferred: bool = False
    header_lines: Sequence[int] = ()
    ignored: Collection[str] = ()
    needed: Collection[str] = ()
    declared: Mapping[str, Declared] = dataclasses.field(default_factory=dict)
    hint: str = ""

    @property
    def mark(self) -> str:
        return "," if self.dialect.decimal == "comma" else "."

    @functools.cached_property
    def numbers(self) -> Floats:
        """The number in each of `texts`, or NaN."""
        mark = self.mark
        return np.array([float(_text.numeral(text, mark) or "nan") for text in self.texts])

    @functools.cached_property
    def missing(self) -> Mask:
        """Whether each of `texts` stands for a missing value."""
        words = {_text.fold(text) for text in self.dialect.missing}
        missing = np.isin(self.numbers, [float(_text.numeral(w, ".") or "nan") for w in words])
        for code in np.flatnonzero(np.isnan(self.numbers)):
            missing[code] = _text.is_missing(self.texts[code], words)
        return missing

    def find(self, name: str) -> int | None:
        """The column called `name`, spelled exactly so or in another case."""
        found = self._columns.get(_text.fold(_text.tidy(name)), [])
        found = [column for column in found if self.names[column] == name] or found
        if len(found) > 1:
            remedy = f"rename them{self.or_ignore(self.names[found[0]])}{NO_HEADER}"
            raise self.error(f"{len(found)} columns are called {name!r}: {remedy}")
        return found[0] if found else None

    def column(self, name: str) -> int:
        """As `find`, for a column that must be there."""
        column = self.find(name)
        if column is None:
            close = difflib.get_close_matches(name, self.names[:1000], 1, 0.8)
            hint = f"did you mean {close[0]!r}?" if close else f"it has {listed(self.names)}"
            if self.dialect.header and any(_text.numeral(text, self.mark) for text in self.names):
                hint += "; name one of them" + NO_HEADER
            raise self.error(f"no column is called {name!r}; {hint}")
        return column

    def as_column(self, place: int) -> Column:
        """One column's cells, in the form that arrays and DataFrames are read into too."""
        declared = self.declared.get(self.names[place])
        return Column(
            self.names[place],
            self.codes[:, place],
            self.texts,
            self._finite_numbers,
            self.missing,
            "category" if declared == "category" else None,
            self.key,
            is_text=declared == "text",
            is_sparse=declared == "sparse",
            legacy=bool(self.dialect.legacy),
        )

    def as_columns(self, names: Iterable[str]) -> list[Column]:
        """The columns called `names`, which the file may spell in another case."""
        return [dataclasses.replace(self.as_column(self.column(x)), name=x) for x in names]

    def take(self, columns: Sequence[int]) -> "Table":
        """The table with these columns alone."""
        return self._with(self.codes[:, columns], names=[self.names[c] for c in columns])

    def rows(self, rows: Integers | slice) -> "Table":
        """The table with these rows alone."""
        return self._with(self.codes[rows], lines=self.lines[rows])

    def used(self) -> "Table":
        """The table as if the file had none of the ignored columns."""
        kept = [column for column, name in enumerate(self.names) if name not in self.ignored]
        return self if len(kept) in (0, len(self.names)) else self.take(kept)

    def blank_rows(self) -> Mask:
        """Whether each row's cells are all empty."""
        empty = np.array([not text for text in self.texts], bool)
        return np.asarray(empty[self.codes].all(axis=1))

    def with_mark(self) -> "Table":
        """The table with the decimal mark that its cells show, unless one was stated."""
        if self.dialect.decimal:
            return self
        try:
            mark = _text.decimal_mark((used := self.used()).texts)
        except ValueError as error:
            doubtful = np.array([_text.mark_of(text) == "either" for text in used.texts])
            name = used.names[doubtful[used.codes].any(axis=0).argmax()]
            raise self.error(f"{error}{self.or_ignore(name)}") from None
        if mark == "comma":
            used._refuse_rival_marks()
        dialect = dataclasses.replace(self.dialect, decimal=mark)
        return dataclasses.replace(self, dialect=dialect, mark_inferred=True)

    def check_mark(self, rows: Integers) -> None:
        """Refuses an inferred decimal mark under which `rows` alone would have read otherwise."""
        if not self.mark_inferred:
            return
        unstated = dataclasses.replace(self.dialect, decimal=None)
        alone = dataclasses.replace(self.used().rows(rows), dialect=unstated).with_mark()
        for text in alone.texts if alone.mark != self.mark else ():
            if _text.numeral(text, alone.mark) != _text.numeral(text, self.mark):
                raise self.error(
                    f"the rows set aside do not show how to read {text!r}, and the other rows "
                    "may not shape the voters: pass --decimal comma or --decimal point"
                )

    def error(self, problem: str, row: int | None = None) -> FileError:
        line = None if row is None else int(self.lines[row])
        return FileError(self.path, problem + self.hint, line)

    @contextlib.contextmanager
    def pointing_at_cells(self) -> Iterator[None]:
        """Gives a cell that cannot be read its line in the file, and the options that help."""
        try:
            yield
        except CellError as error:
            last_remedy = self.or_ignore(self.names[self.column(error.name)])
            raise self.error(error.note.worded("command") + last_remedy, error.row) from None

    def add_notes(self, notes: Iterable[Note]) -> None:
        self.notes.extend(note.worded("command") for note in notes)

    def or_ignore(self, name: str) -> str:
        """The last remedy for a column, unless the command cannot do without it."""
        return "" if name in self.needed else f", or --ignore {name!r}"

    def refuse(self, bad: Mask, problem: str, *, ignorable: bool = False) -> None:
        """Raises for the first cell that `bad`, shaped like `codes`, marks."""
        if bad.any():
            row, column = np.unravel_index(bad.argmax(), bad.shape)
            text, more = self.texts[self.codes[row, column]], np.count_nonzero(bad) - 1
            cell = f"{text[:40]!r}" if text else "the empty cell"
            others = f" (and {more:,} more)" if more else ""
            problem += self.or_ignore(self.names[column]) * ignorable
            raise self.error(f"{cell} under {self.names[column]!r}{others} {problem}", int(row))

    def key(self, text: str) -> str:
        """What `text` is compared by, as a class or a category."""
        return str(text) if self.dialect.match == "exact" else _text.key(text, self.mark)

    def _refuse_rival_marks(self) -> None:
        """Refuses columns that disagree on the mark, as lists like 3,4 beside numbers like 0.5."""
        marks = np.array(list(map(_text.mark_of, self.texts)), object)
        points, commas = ((marks == x)[self.codes].sum(axis=0) for x in ("point", "comma"))
        if (points > commas).any() and np.sign(points - commas).sum() >= 0:
            point, comma = (self.names[j] for j in np.argsort(commas - points)[[0, -1]])
            raise self.error(
                f"{point!r} has decimal points, and {comma!r} seems to have decimal commas: "
                f"pass --decimal comma or --decimal point{self.or_ignore(comma)}"
            )

    def _with(self, codes: NDArray[np.int32], **changes: Any) -> "Table":
        used = np.zeros(len(self.texts), bool)
        used[codes] = True
        texts = list(itertools.compress(self.texts, used.tolist()))
        codes = (np.cumsum(used, dtype=np.int32) - 1)[codes]
        table = dataclasses.replace(self, texts=texts, codes=codes, **changes)
        if "numbers" in vars(self):  # Parsing them again would be slow.
            vars(table)["numbers"] = self.numbers[used]
        return table

    @functools.cached_property
    def _finite_numbers(self) -> Floats:
        return np.where(np.isinf(self.numbers), np.nan, self.numbers)

    @functools.cached_property
    def _columns(self) -> dict[str, list[int]]:
        columns = collections.defaultdict(list)
        for column, name in enumerate(self.names):
            columns[_text.fold(name)].append(column)
        return columns


def check_shape(path: Path, n_lines: int, n_columns: int) -> None:
    """Refuses a table that is past the limits on size."""
    if n_columns > MAX_COLUMNS:
        raise FileError(path, f"{n_columns:,} columns, where the limit is {MAX_COLUMNS:,}")
    if n_columns * n_lines > MAX_CELLS:
        shape = f"{n_lines:,} lines of {n_columns:,} cells, where the limit is {MAX_CELLS:,} cells"
        raise FileError(path, f"{shape}; an .npz file of predictions may hold more")


def listed(names: Sequence[object], most: int = 6) -> str:
    """The first few of `names`, for a message."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(str(name)[:40]) for name in names[:most]) + rest
