"""A table's cells before their types are known, from a file, an array or a DataFrame alike."""

import math
import numbers
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from avgbound_jax import _text
from avgbound_jax._arrays import as_numbers, column_names, is_frame, split, text_of
from avgbound_jax._doubts import Note
from avgbound_jax._types import Floats, Integers, Mask

Kind = Literal["number", "date", "category"]
Rows = Integers | slice

EVERY_ROW = slice(None)

# Categories are compared by this many characters, so that free text takes bounded memory.
_CATEGORY_LENGTH = 100
_GAPS = frozenset(map(_text.fold, _text.MISSING))


class CellError(ValueError):
    """A cell on `row` that the type of the column `name` cannot read, with a `note` on it."""

    def __init__(self, note: Note, row: int, name: str) -> None:
        super().__init__(note.text)
        self.note, self.row, self.name = note, row, name


@dataclass(frozen=True)
class Column:
    """Cells as `codes` into `values`. Each is read by itself, whatever the other rows hold.

    Attributes:
        numbers: the number in each of `values`, or NaN.
        missing: whether each of `values` stands for a missing one.
        kind: the type that the user or a dtype declared, if any.
        key: what a text is compared by, as a category.
        is_text: whether a typed file stores it as text, so that digits are codes and not amounts.
        is_sparse: whether the column exists only because some row names it, as in LIBSVM.
        legacy: whether times are read as they were before version 3 of the format.
    """

    name: str
    codes: np.ndarray
    values: Sequence[Any] | np.ndarray
    numbers: Floats
    missing: Mask
    kind: Kind | None = None
    key: Callable[[str], str] = str
    is_text: bool = False
    is_sparse: bool = False
    legacy: bool = False
    _seconds: dict[tuple[str, bool], float] = field(default_factory=dict, repr=False)

    def gaps(self, rows: Rows = EVERY_ROW) -> Mask:
        return self.missing[self.codes[rows]]

    def is_absent(self, rows: Rows) -> bool:
        """Whether `rows` alone would not show that the column exists."""
        return self.is_sparse and not self.as_numbers(rows).any()

    def as_numbers(self, rows: Rows = EVERY_ROW) -> Floats:
        """NaN where a cell is missing or is not a number."""
        return np.where(self.gaps(rows), np.nan, self.numbers[self.codes[rows]])

    def as_dates(self, day_first: bool, rows: Rows = EVERY_ROW) -> Floats:
        """Each cell's `_text.seconds`, which are NaN where it is missing."""
        if isinstance(self.values, np.ndarray) and self.values.dtype.kind == "M":
            return as_numbers(self.values[self.codes[rows]])

        def seconds(text: str) -> float:
            if (text, day_first) not in self._seconds:  # Parsing a date is slow.
                found = _text.seconds(text.strip(), day_first, legacy=self.legacy)
                self._seconds[text, day_first] = found
            return self._seconds[text, day_first]

        return self._each(seconds, np.nan, rows).astype(float)

    def date_order(self, rows: Rows = EVERY_ROW) -> tuple[int, bool | None]:
        """How many cells are dates, and whether more are with the day first; None for as many."""
        by_month, by_day = (np.sum(~np.isnan(self.as_dates(x, rows))) for x in (False, True))
        return int(max(by_month, by_day)), None if by_month == by_day else bool(by_day > by_month)

    def as_categories(self, rows: Rows = EVERY_ROW) -> np.ndarray:
        """Each cell's key, which is empty where it is missing."""
        return self._each(lambda text: self.key(text)[:_CATEGORY_LENGTH], "", rows)

    def cells(self) -> np.ndarray:
        """What the cells mean, however they are spelled. This looks at every row, for a digest."""
        found, half = self.as_numbers(), np.count_nonzero(~self.gaps()) / 2
        if np.count_nonzero(~np.isnan(found)) >= half:
            return found
        n_dates, day_first = self.date_order()
        if n_dates > half:
            return self.as_dates(bool(day_first))
        keys = self._each(lambda text: _text.key(self.key(text))[:_CATEGORY_LENGTH], "", EVERY_ROW)
        is_flag = set(keys) <= {"true", "false", ""}
        return np.where(keys == "", np.nan, keys == "true") if is_flag else keys

    def text(self, code: int) -> str:
        return text_of(self.values[code])

    def refuse(self, bad: Mask, rows: Rows, topic: str, problem: str) -> None:
        """Raises for the first of `rows` that `bad` marks."""
        if bad.any():
            row, more = int(np.arange(len(self.codes))[rows][bad].min()), bad.sum() - 1
            cell = f"{self.text(self.codes[row])[:40]!r} under {self.name!r}"
            text = f"{cell}{f' (and {more:,} more)' * bool(more)} {problem}"
            raise CellError(Note(topic, text), row, self.name)

    def _each(self, read: Callable[[str], Any], gap: Any, rows: Rows) -> np.ndarray:
        used, places = np.unique(self.codes[rows], return_inverse=True)
        found = [gap if self.missing[code] else read(self.text(code)) for code in used]
        return np.array(found, object)[places]


def columns_of(table: Any, names: Sequence[str] | None = None) -> list[Column]:
    """The columns of an array or a DataFrame, under `names` or else their own."""
    if is_frame(table) and not hasattr(table, "iloc"):
        import narwhals

        frame = narwhals.from_native(table, eager_only=True)
        named = zip(names or frame.columns, frame.iter_columns(), strict=True)
        return [_series_column(name, series) for name, series in named]
    found = split(table)
    names = names or column_names(table) or [f"column {j}" for j in range(len(found))]
    return [column_of(name, values) for name, values in zip(names, found, strict=True)]


def _series_column(name: str, series: Any) -> Column:
    """A column of polars or Arrow, read as the same column of pandas would be."""
    import narwhals

    if series.dtype.is_numeric() or series.dtype.is_temporal():
        return column_of(name, series.to_numpy())
    column = column_of(name, np.fromiter(series.to_list(), object, len(series)))
    if series.dtype == narwhals.Boolean:
        return replace(column, kind="number")
    declared = series.dtype in (narwhals.Categorical, narwhals.Enum)
    return replace(column, kind="category") if declared else column


def column_of(name: str, cells: Any) -> Column:
    declared: Kind | None = "category" if str(getattr(cells, "dtype", "")) == "category" else None
    values = np.asarray(cells)
    if declared and values.dtype.kind == "f":  # A gap would round the other rows' long integers.
        values = np.asarray(cells.astype(object))
    if values.dtype.kind in "biufmM":
        found, rows = as_numbers(values), np.arange(len(values), dtype=np.int32)
        if values.dtype.kind == "M":
            unknown = np.full(len(values), np.nan)
            return Column(name, rows, values, unknown, np.isnan(found), declared or "date")
        return Column(name, rows, values, found, np.isnan(found), declared or "number")
    places: dict[tuple[Any, bool], int] = {}
    # True equals 1, and whichever came first would lend the other its spelling.
    plain = ((_plain(x), isinstance(x, bool | np.bool_)) for x in values.tolist())
    codes = np.array([places.setdefault(x, len(places)) for x in plain], np.int32)
    kept = [value for value, _ in places]
    found = np.array([_number(value) for value in kept], np.float64)
    missing = np.array([isinstance(x, str) and _text.is_missing(x, _GAPS) for x in kept], bool)
    return Column(name, codes, kept, found, missing, declared)


def _plain(value: Any) -> Any:
    """A number as it is, a missing value as empty text, and anything else as its text."""
    is_number = isinstance(value, numbers.Real | np.bool_) and not math.isnan(value)
    return value if is_number else text_of(value)


def _number(value: Any) -> float:
    if not isinstance(value, str):
        return float(value)
    return float(_text.numeral(_text.tidy(value), ".") or "nan")


@dataclass(frozen=True, kw_only=True)
class Source:
    """A labelled table, and what the user said about reading it.

    Attributes:
        columns: those that may become features.
        classes_of: gives the classes of some rows, and every row's place among them. Other
            classes take later places.
        keep: the names of columns that are features even if they look like ids.
        categorical: the names of columns that the user says are categories, and so no ids.
        ignored: columns that are no features, but may show that rows share an id.
        day_first: the order of day and month in dates; None leaves it to the spent rows.
        raw: the table as the caller gave it, if the voters read that.
        groups: each row's group, numbered from 0; None if the rows are independent.
        named: gives every class in the order of its place, as a risk names it, from the classes
            that `classes_of` gave.
        waive: the doubts that the user switched off.
    """

    columns: Sequence[Column]
    label: Column
    classes_of: Callable[[Integers], tuple[Sequence[Any], Integers]]
    keep: Collection[str] = ()
    categorical: Collection[str] = ()
    ignored: Sequence[Column] = ()
    day_first: bool | None = None
    raw: Any = None
    groups: Integers | None = None
    named: Callable[[Sequence[Any]], Sequence[Any]] = list
    waive: str | Collection[str] = ()

    @property
    def n_units(self) -> int:
        """The number of independent rows or groups."""
        return len(self.label.codes) if self.groups is None else int(self.groups.max()) + 1

    def rows_of(self, units: Integers) -> tuple[Integers, Integers | None]:
        """The rows of `units` in their order, and with groups each row's place among them."""
        if self.groups is None:
            return units, None
        places = np.full(self.n_units, len(units))
        places[units] = np.arange(len(units))
        rows = np.argsort(places[self.groups], kind="stable")
        rows = rows[places[self.groups[rows]] < len(units)]
        return rows, places[self.groups[rows]]
