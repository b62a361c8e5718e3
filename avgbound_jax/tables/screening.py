"""What a table shows about its rows and columns: ids, row counters, the label and copies.

Which columns are features is decided by `why_left_out`, on the spent rows alone. A `Survey` has the
checks for the doubts, which look at every row, since they only refuse or raise the bound.
"""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from avgbound_jax import _text
from avgbound_jax._doubts import Check, Finding
from avgbound_jax._types import Floats, Integers
from avgbound_jax.certificates.votes import doubts, units
from avgbound_jax.certificates.votes.ballots import Screened
from avgbound_jax.tables.columns import Column

# What pandas and readr call a column that had no name.
UNNAMED = re.compile(r"|unnamed: \d+(\.\d+)?|\.\.\.1")
_INDEX = re.compile(r"idx|index|level_0|row|row[ _.]?(names?|number)|#")
_DAY, _UNIX_TIME = 86_400, 1e8
_SOME_ROWS = 4000

# Below this many rows, real data may follow any pattern by chance.
ENOUGH_ROWS = 10


def is_id(name: str) -> bool:
    """Whether a name is like `id`, `patient_id` or `PatientID`."""
    return bool(doubts.ID_NAME.fullmatch(name))


def names_rows(name: str) -> bool:
    """Whether a name is an id's or an index's."""
    return is_id(name) or any(words.fullmatch(_text.fold(name)) for words in (_INDEX, UNNAMED))


def why_left_out(column: Column, rows: Integers) -> str | None:
    """Why the column is no feature, judged on `rows` alone; None if it is one."""
    if UNNAMED.fullmatch(_text.fold(column.name)):
        return "is an index"
    if names_rows(column.name):
        n_values = len(set(column.as_categories(rows)))
        if n_values > max(2, 0.9 * len(rows)):
            return "identifies the rows"
        if is_id(column.name) and n_values > max(20, 0.1 * len(rows)):
            return "identifies groups of rows"
    starts = column.as_numbers(rows) - rows
    counts = len(rows) >= ENOUGH_ROWS and (starts == starts[0]).all() and abs(starts[0]) < 2**53
    return "counts the rows" if counts else None


@dataclass(frozen=True)
class Survey:
    """The checks on one table, for `run_doubts`.

    Attributes:
        columns: every column that the vote may read.
        labels: (m,) the classes, as numbers.
        groups: each row's group, if they have any.
        others: columns that are no features, but may show that rows share an id.
    """

    columns: Sequence[Column]
    labels: np.ndarray
    groups: Integers | None = None
    others: Sequence[Column] = ()

    @functools.cached_property
    def _cells(self) -> dict[str, Floats]:
        return {column.name: ordered(column) for column in self.columns}

    @functools.cached_property
    def _counters(self) -> list[Column]:
        return [column for column in self.columns if _is_counter(_positions(column))]

    @functools.cached_property
    def _stamps(self) -> set[str]:
        """The counters and the time stamps, which would tell copies apart."""
        return {x.name for x in [*self._counters, *filter(_is_time_stamp, self.columns)]}

    @functools.cached_property
    def _features(self) -> Sequence[Column]:
        return without_ids(self.columns)

    def repeated_ids(self, errors: np.ndarray | None = None) -> Check:
        """Finds a column whose rows of one value are alike."""
        columns = {column.name: ordered(column) for column in self.others} | self._cells
        names = (x.name for x in self._features if x.name not in self._stamps)
        features = {name: self._cells[name] for name in names}
        yield from doubts.repeated_ids(columns, features, self.labels, self.groups, errors)

    def row_counter(self, is_read: Callable[[Column], bool]) -> Check:
        """Finds a counter that the labels follow, and on which the vote depends."""
        for column in self._counters:
            if _sorts(_positions(column), self.labels, self.groups) and is_read(column):
                yield Finding(
                    f"the column {column.name!r} numbers the rows, to judge by its evenly "
                    "spaced or sorted values, and neighbours in its order share their label",
                    column.name,
                )

    def label(self, is_read: Callable[[Column], bool] = lambda column: True) -> Iterator[Finding]:
        """Finds columns that the label alone decides, and that together give it back."""
        sizes, codings = np.bincount(self.labels), {}
        # A rare class could match one of many flags by chance.
        n_orders = special.gammaln(sizes.sum() + 1) - special.gammaln(sizes + 1).sum()
        if len(self.labels) < ENOUGH_ROWS or n_orders < np.log(100 * len(self.columns)):
            return
        for name, cells in self._cells.items():
            coding, filled = np.full(len(sizes), np.nan), ~np.isnan(cells)
            if filled.mean() < 0.5 or np.ptp(cells[filled]) == 0:  # Gaps may be the code.
                cells, filled = 1.0 * filled, filled | True
            coding[self.labels[filled]] = cells[filled]
            if (coding[self.labels] == cells)[filled].all() and np.ptp(cells[filled]):
                codings[name] = np.unique(coding[sizes > 0], return_inverse=True)[1]
        if codings and units.row_numbers(codings.values()).max() + 1 == np.count_nonzero(sizes):
            for name in (x.name for x in self.columns if x.name in codings and is_read(x)):
                yield Finding(f"the column {name!r} copies the label, in some coding", name)

    def screened(self, waived: Sequence[str], compared: Sequence[Column] | None = None) -> Screened:
        """The waivers, and the rows that agree in the `compared` columns, or in all but the ids."""
        if "copies" in waived:
            return Screened((*waived,), None, compared=True)
        compared = self._features if compared is None else compared
        cells = [comparable(column) for column in compared if column.name not in self._stamps]
        return Screened((*waived,), units.table_twins(cells, self.labels) if cells else None, True)


def ordered(column: Column) -> Floats:
    """The cells as numbers in their own order, with NaN for a gap."""
    numbers, gaps = column.as_numbers(), column.gaps()
    # Long ids would round to one float.
    if (np.isnan(numbers) == gaps).all() and not (abs(numbers) >= 2**53).any():
        return numbers
    if (seconds := _dates(column)) is not None:
        return seconds
    _, firsts, places = np.unique(column.codes, return_index=True, return_inverse=True)
    return doubts.ranks_of(column.as_categories(firsts), gaps[firsts])[places]


def comparable(column: Column) -> np.ndarray:
    """Numbers that are equal where the cells are, however a number is spelled."""
    numbers = column.as_numbers()
    if (np.isnan(numbers) == column.gaps()).all():
        return numbers
    is_coded = isinstance(column.values, list)  # Such values are distinct.
    return units.row_numbers([column.codes if is_coded else np.take(column.values, column.codes)])


def without_ids(columns: Sequence[Column]) -> Sequence[Column]:
    """The columns in which copies agree: all but the ids, unless there are no others."""
    every = np.arange(len(columns[0].codes))
    return [column for column in columns if not why_left_out(column, every)] or columns


def changes_output(predict: Callable[[Any], np.ndarray], table: Any, place: int) -> bool:
    """Whether shuffling a column changes a prediction. It is taken to, where none can be tried."""
    shuffle = np.random.default_rng(0).permutation
    if hasattr(table, "iloc"):
        changed = table.copy()
        changed.isetitem(place, table.iloc[:, place].array[shuffle(len(table))])
    elif isinstance(table, np.ndarray) and table.ndim == 2:
        changed = table.copy()
        changed[:, place] = shuffle(table[:, place])
    else:
        return True
    return not np.array_equal(predict(table), predict(changed))


def _dates(column: Column) -> Floats | None:
    """The cells in seconds, if the column holds dates."""
    if np.isfinite(column.numbers).any() or not column.date_order(slice(100))[0]:
        return None
    return column.as_dates(bool(column.date_order()[1]))


def _positions(column: Column) -> Floats:
    """The numbers that may count the rows.

    A time of day may only say when a row was written. A calendar day is taken for a fact about it.
    """
    seconds = _dates(column)
    if seconds is None or not (seconds[np.isfinite(seconds)] % _DAY).any():
        return column.as_numbers()
    return seconds


def _is_time_stamp(column: Column) -> bool:
    """Whether nearly every row has a date or a time of its own."""
    seconds = _dates(column)
    return seconds is not None and len(np.unique(seconds)) > 0.9 * len(seconds)


def _is_counter(cells: Floats) -> bool:
    """Whether the values, in any order, are too evenly spaced and too seldom equal for chance.

    Independent draws from a grid so coarse would often collide. Values whose ranks follow the rows
    count them too, whatever their steps, unless they are a measurement that the table is sorted by.
    """
    numbers = cells[np.isfinite(cells)]
    if len(numbers) < max(ENOUGH_ROWS, len(cells) / 2):
        return False
    gaps = np.diff(np.unique(numbers))
    if len(gaps) >= ENOUGH_ROWS - 1 and _follows_rows(numbers) and not _is_measured(numbers, gaps):
        return True
    if (n_ties := len(numbers) - 1 - len(gaps)) > len(numbers) / 10:
        return False
    # For independent draws this is about 1 off a grid, and three times the ties on one.
    density = len(numbers) * gaps.min() / np.median(gaps)
    return bool(density >= min(40, 0.99 * len(numbers)) and n_ties <= density / 30)


def _follows_rows(numbers: Floats) -> bool:
    """Whether nearly every step goes one way, or the typical rank is nearly the row's number."""
    steps, some = np.sign(np.diff(numbers)), numbers[:: 1 + len(numbers) // _SOME_ROWS]
    order, rows = some.argsort(kind="stable"), np.arange(len(some))
    offset = min(np.median(abs(order - rows)), np.median(abs(order[::-1] - rows)))
    return bool(abs(steps.sum()) > 0.8 * np.count_nonzero(steps) or offset + 1 < len(some) / 100)


def _is_measured(numbers: Floats, gaps: Floats) -> bool:
    """Whether values often repeat, or are fractions that thin out at an end, as no clock's do."""
    if np.median(numbers) > _UNIX_TIME:
        return False
    end = max(len(gaps) // 20, 5)
    has_tail = max(np.median(gaps[:end]), np.median(gaps[-end:])) > 3 * np.median(gaps)
    return len(gaps) < 0.7 * len(numbers) or bool(has_tail and (numbers % 1 > 0).any())


def _sorts(numbers: Floats, labels: np.ndarray, groups: Integers | None) -> bool:
    """Whether neighbours in the order of `numbers` share their label more often than by chance."""
    rows = np.arange(len(labels)) if groups is None else np.unique(groups, return_index=True)[1]
    met = labels[rows[numbers[rows].argsort(kind="stable")]]
    shares = np.bincount(met) / len(met)
    alike, pairs = (shares**2).sum(), len(met) - 1
    variance = pairs * (alike + alike**2 - 2 * (shares**3).sum())
    excess = np.count_nonzero(met[1:] == met[:-1]) - pairs * alike
    return bool(excess > 2 and excess**2 > 14 * variance)
