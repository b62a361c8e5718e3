"""What a table shows about its rows and columns: ids, row counters and copies.

Which columns are features is decided by `why_left_out`, on the spent rows alone. `screen_table`
runs the doubts, which look at every row, since they only refuse or raise the bound.
"""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from avgbound_jax import _text
from avgbound_jax._doubts import DoubtError, waivers
from avgbound_jax._types import Floats, Integers
from avgbound_jax.certificates.votes import units
from avgbound_jax.certificates.votes.ballots import Screened
from avgbound_jax.tables.columns import Column

# What pandas and readr call a column that had no name.
UNNAMED = re.compile(r"|unnamed: \d+(\.\d+)?|\.\.\.1")
_ID = re.compile(r"(?i:(.*[ _.-])?(id|uuid))|.*[a-z]I[dD]")
_INDEX = re.compile(r"idx|index|level_0|row|row[ _.]?(names?|number)|#")
# Names that stand for an id if they have many values, and may otherwise be a category's.
_LIKE_ID = re.compile(
    r"id[ _.-].*|(.*[ _.-])?(guid|ids|pid|uid|mrn|usubjid)|groups|(id)?(patient|subject|subj|"
    r"participant|person|user|customer|client|speaker|author|household|family|student|account|"
    r"session|device|case|record)[ _.-]?(id|no\.?|nr|nbr|num|number|code|key|name|#)?"
)
_FEW_IDS = 20
_DAY = 86_400
_MOST_PAIRS, _MOST_COLUMNS = 2000, 64  # These are enough to see whether rows cluster.

# Below this many rows, real data may follow any pattern by chance.
ENOUGH_ROWS = 10


def is_id(name: str) -> bool:
    """Whether a name is like `id`, `patient_id` or `PatientID`."""
    return bool(_ID.fullmatch(name))


def may_be_id(name: str) -> bool:
    """Whether a name is an id's, or like `patient` or `user_no`."""
    return is_id(name) or bool(_LIKE_ID.fullmatch(_text.fold(name)))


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


def screen_table(
    columns: Sequence[Column],
    labels: np.ndarray,
    *,
    waived: Sequence[str],
    groups: Integers | None = None,
    keep: Collection[str] = (),
    is_read: Callable[[Column], bool] = lambda column: True,
    compared: Sequence[Column] | None = None,
) -> Screened:
    """Refuses a row counter that the vote reads, and finds the copies among the rows.

    Args:
        columns: every column that the vote may read.
        labels: (m,) the classes, as numbers.
        waived: the doubts that are switched off.
        groups: each row's group, if they have any.
        keep: the columns that the user insists on, which waives a doubt about them.
        is_read: whether the vote depends on a column.
        compared: the columns in which copies agree; None is all but the ids.
    """
    counters = [column for column in columns if _is_counter(_positions(column))]
    for column in counters if "row_counter" not in waived else ():
        if _sorts(_positions(column), labels, groups) and is_read(column):
            if column.name not in keep:
                finding = (
                    f"the column {column.name!r} numbers the rows, to judge by its evenly "
                    "spaced or sorted values, and neighbours in its order share their label"
                )
                raise DoubtError("row_counter", finding, column.name)
            waived = [*waived, "row_counter"]
    if "copies" in waived:
        return Screened(waivers(waived), None, compared=True)
    compared = without_ids(columns) if compared is None else compared
    # A counter or a time stamp would tell copies apart.
    hidden = {column.name for column in [*counters, *filter(_is_time_stamp, compared)]}
    cells = [comparable(column) for column in compared if column.name not in hidden]
    return Screened(waivers(waived), units.table_twins(cells, labels) if cells else None, True)


def check_ids(
    columns: Sequence[Column],
    waived: Sequence[str],
    groups: Integers | None,
    keep: Collection[str] = (),
    labels: np.ndarray | None = None,
) -> tuple[str, ...]:
    """Refuses an id that several rows share, or several groups, and returns what is waived.

    To `keep` such a column waives the doubt, and so does declaring it a category of few values.
    With `labels`, an id is also sought among the columns that are not named like one.
    """
    for column in columns if "repeated_ids" not in waived else ():
        if not may_be_id(column.name) and not (
            groups is None and labels is not None and _acts_as_id(column, columns, labels)
        ):
            continue
        rows = np.flatnonzero(~column.gaps())
        if not len(rows):
            continue
        ids = units.row_numbers([column.as_categories(rows)])
        n_ids, n_units = ids.max() + 1, len(rows)
        if groups is not None:
            n_units = units.row_numbers([ids, groups[rows]]).max() + 1
        # Two values make a flag. Beside groups, a few values are a site or a source.
        if n_ids == n_units or n_ids <= (2 if is_id(column.name) and groups is None else _FEW_IDS):
            continue
        if column.name in keep or (column.kind == "category" and n_ids <= _FEW_IDS):
            waived = [*waived, "repeated_ids"]
            continue
        where = f"{len(rows):,} rows" if groups is None else "groups that share them"
        finding = f"the column {column.name!r} looks like an id and has {n_ids:,} values in {where}"
        raise DoubtError("repeated_ids", f"{finding}, so these are not independent", column.name)
    return waivers(waived)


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
    return np.rint(1000 * seconds)  # Whole numbers count the rows if they only rise.


def _is_time_stamp(column: Column) -> bool:
    """Whether nearly every row has a date or a time of its own."""
    seconds = _dates(column)
    return seconds is not None and len(np.unique(seconds)) > 0.9 * len(seconds)


def _is_counter(cells: Floats) -> bool:
    """Whether the values, in any order, are too evenly spaced and too seldom equal for chance.

    Independent draws from a grid so coarse would often collide. Whole numbers that only rise, or
    only fall, count the rows too, whatever their steps.
    """
    numbers = cells[np.isfinite(cells)]
    if len(numbers) < max(ENOUGH_ROWS, len(cells) / 2):
        return False
    steps, gaps = np.diff(numbers), np.diff(np.unique(numbers))
    if (numbers % 1 == 0).all() and ((steps > 0).all() or (steps < 0).all()):
        return True
    if len(gaps) < 0.9 * len(steps):
        return False
    # For independent draws this is about 1 off a grid, and three times the ties on one.
    density = len(numbers) * gaps.min() / np.median(gaps)
    return bool(density >= min(40, 0.99 * len(numbers)) and len(steps) - len(gaps) <= density / 30)


def _sorts(numbers: Floats, labels: np.ndarray, groups: Integers | None) -> bool:
    """Whether neighbours in the order of `numbers` share their label more often than by chance."""
    rows = np.arange(len(labels)) if groups is None else np.unique(groups, return_index=True)[1]
    ordered = labels[rows[numbers[rows].argsort(kind="stable")]]
    shares = np.bincount(ordered) / len(ordered)
    alike, pairs = (shares**2).sum(), len(ordered) - 1
    variance = pairs * (alike + alike**2 - 2 * (shares**3).sum())
    excess = np.count_nonzero(ordered[1:] == ordered[:-1]) - pairs * alike
    return bool(excess > 2 and excess**2 > 14 * variance)


def _acts_as_id(column: Column, columns: Sequence[Column], labels: np.ndarray) -> bool:
    """Whether this column puts distinct rows in sets that keep to one label.

    So may a telling category. The sets must therefore also be of one size, or be clusters.
    """
    cells = comparable(column)
    if len(columns) < 2 or (cells[:1000] % 1 > 0).any() or len(np.unique(cells[:1000])) < 5:
        return False
    ids = units.row_numbers([cells])
    if units.repetition(np.bincount(ids)) == 1:
        return _are_clusters(ids, [other for other in columns if other is not column], labels)
    n_ids = ids.max() + 1
    is_pure = units.row_numbers([ids, labels]).max() < 1.2 * n_ids
    are_copies = units.row_numbers(map(comparable, columns)).max() < 1.5 * n_ids
    return bool(labels.min() < labels.max() and is_pure and not are_copies)


def _are_clusters(ids: Integers, columns: Sequence[Column], labels: np.ndarray) -> bool:
    """Whether rows with one id are alike, in their label and in the other `columns`.

    It takes two rows for each id. The first must mostly be nearer to the second than to a row with
    the next id of that label. A real quantity fails this, since its next value is about as near.
    """
    sizes = np.bincount(ids)
    repeated = np.flatnonzero(sizes > 1)
    if len(repeated) <= _FEW_IDS or sizes[repeated].sum() < len(ids) / 2:
        return False
    order = np.random.default_rng(0).permutation(len(ids))
    order = order[ids[order].argsort(kind="stable")]
    starts = (sizes.cumsum() - sizes)[repeated[:_MOST_PAIRS]]
    starts = starts[labels[order[starts]].argsort(kind="stable")]
    first, second = order[starts], order[starts + 1]
    by_chance = 1 - np.square(np.bincount(labels[first]) / len(first)).sum()
    if np.mean(labels[first] != labels[second]) >= by_chance / 2:
        return False
    distances = np.zeros((2, len(first)))
    for column in columns[:: -(-len(columns) // _MOST_COLUMNS)]:
        cells = comparable(column)[[first, second, np.roll(second, 1)]]
        ranks = np.unique(cells, return_inverse=True)[1].reshape(cells.shape)
        distances += np.square((ranks[1:] - ranks[0]) / (ranks.std() or 1))
    own, other = distances[:, distances[0] > 0]  # Exact copies are another doubt's matter.
    n_nearer = np.count_nonzero(own < other)
    return bool(n_nearer > len(own) * 3 / 4 and n_nearer > (len(own) + 5 * len(own) ** 0.5) / 2)
