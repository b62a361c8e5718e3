"""A column's type, decided on the spent rows, and how that type reads any other row."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from avgbound_jax import _text
from avgbound_jax._arrays import take_rows
from avgbound_jax._doubts import Note
from avgbound_jax._types import Floats
from avgbound_jax.tables.columns import EVERY_ROW, Column, Kind, Rows
from avgbound_jax.tables.mixed.encoding import FEWEST_ROWS

_MOST_CATEGORIES = 255
_FEW_CATEGORIES = 16
_TRUTH = dict.fromkeys(("1", "true", "t", "yes", "y"), 1)
_TRUTH |= dict.fromkeys(("0", "false", "f", "no", "n"), 0)


@dataclass(frozen=True)
class Feature:
    """What the spent rows showed of one column.

    Attributes:
        categories: the commonest first, and none so rare that it could be one row's name or remark.
            A column of numbers has "0" and "1" if it held no other.
        span: the third lowest and third highest number, or date in seconds, so that no outlier
            is saved. A column of 0 and 1 has those two.
        day_first: whether a date such as 01/02/2023 starts with its day; None if none showed it.
        open_ended: whether other categories were common, so that new ones are no surprise.
    """

    name: str
    kind: Kind
    categories: tuple[str, ...] = ()
    span: tuple[float, ...] = ()
    day_first: bool | None = None
    open_ended: bool = False


def describe(column: Column, rows: Rows, day_first: bool | None) -> Feature:
    """Numbers or dates, if more than half of the cells on `rows` are, and else categories."""
    n_cells = int(np.count_nonzero(~column.gaps(rows)))
    flag = Feature(column.name, "number", ("0", "1"), (0.0, 1.0))

    def holds(kind: Kind, count: int) -> bool:
        return column.kind == kind or count > n_cells / 2

    if column.kind != "category":
        numbers = column.as_numbers(rows)
        are_codes = column.is_text and not (numbers > np.floor(numbers)).any()
        if holds("number", int(np.count_nonzero(~np.isnan(numbers)))) and not are_codes:
            is_flag = np.array_equal(np.unique(numbers[~np.isnan(numbers)]), [0, 1])
            return flag if is_flag else Feature(column.name, "number", (), _span(numbers))
        n_dates, shown = column.date_order(rows)
        if holds("date", n_dates):
            order = shown if day_first is None else day_first
            return Feature(
                column.name, "date", (), _span(column.as_dates(bool(order), rows)), order
            )
    counts = collections.Counter(filter(None, column.as_categories(rows)))
    if column.kind != "category" and counts and set(map(_text.fold, counts)) <= {"true", "false"}:
        return flag
    kept = [key for key in counts if counts[key] >= FEWEST_ROWS]
    kept = sorted(kept, key=lambda key: (-counts[key], _text.key(key), key))[:_MOST_CATEGORIES]
    open_ended = sum(counts[key] for key in kept) < 0.75 * counts.total()
    return Feature(column.name, "category", tuple(kept), open_ended=open_ended)


def misgivings(feature: Feature, column: Column, rows: Rows) -> Iterator[Note]:
    """A note if a column is read as categories, and on `rows` looks like something else."""
    if feature.kind != "category":
        return
    keys = list(filter(None, column.as_categories(rows)))
    if len(set(keys)) > max(len(keys) / 2, _FEW_CATEGORIES):
        start = f"{feature.name!r} is read as categories, yet"
        yield Note("free text", f"{start} its values, such as {keys[0][:40]!r}, seldom repeat")


def read(feature: Feature, column: Column, rows: Rows = EVERY_ROW) -> np.ndarray:
    """Floats with NaN for a gap, or categories with empty text for one."""
    if feature.kind == "category":
        keys = column.as_categories(rows)
        return _respelled(keys, feature.categories) if _is_flag(feature) else keys
    if feature.kind == "date":
        return _dates(feature, column, rows)
    numbers, filled = column.as_numbers(rows), ~column.gaps(rows)
    if feature.categories and (words := np.isnan(numbers) & filled).any():
        keys = column.as_categories(rows)[words]
        numbers[words] = [_TRUTH.get(_text.fold(key), np.nan) for key in keys]
    column.refuse(np.isnan(numbers) & filled, rows, "type", "is not a finite number like the rest")
    return numbers


def surprises(feature: Feature, values: np.ndarray) -> Iterator[Note]:
    """A note if most of a new column's `values` are unlike any on the spent rows."""
    if feature.kind == "category" and feature.categories and not feature.open_ended:
        counts = collections.Counter(filter(None, values))
        new = [key for key, _ in counts.most_common() if key not in feature.categories]
        n_new, n_cells = sum(counts[key] for key in new), counts.total()
        many = n_new >= n_cells / 2 or (len(feature.categories) == 2 and _is_flag(feature))
        # A file of version 1 lists one of a column's two categories, so one other is no surprise.
        if many and len(new) > (len(feature.categories) == 1):
            yield Note(
                "unseen",
                f"{n_new:,} of the {n_cells:,} values under {feature.name!r}, such as "
                f"{new[0][:40]!r}, are not among the categories that the vote knows, such as "
                f"{feature.categories[0][:40]!r}",
            )
    elif feature.kind == "number" and len(set(feature.span)) == 2:
        low, high = feature.span
        slack = 0 if feature.categories else high - low  # A column of 0 and 1 gets none.
        n_far = np.count_nonzero((values < low - slack) | (values > high + slack))
        if n_far and n_far >= (n_cells := int(np.count_nonzero(~np.isnan(values)))) / 2:
            yield Note(
                "unseen",
                f"{n_far:,} of the {n_cells:,} values under {feature.name!r} lie well outside the "
                f"range {low:g} to {high:g} that the vote knows",
            )


def _span(values: Floats) -> tuple[float, ...]:
    finite = np.sort(values[np.isfinite(values)])
    return (float(finite[2]), float(finite[-3])) if len(finite) > 5 else ()


def _dates(feature: Feature, column: Column, rows: Rows) -> Floats:
    seconds, filled = column.as_dates(bool(feature.day_first), rows), ~column.gaps(rows)
    other = column.as_dates(True, rows) if feature.day_first is None else seconds
    unknown_zone = np.isinf(seconds) | np.isinf(other)
    column.refuse(unknown_zone, rows, "zone", "names a time zone that is ambiguous or unknown")
    if feature.day_first is None:
        doubt = "is among dates that may start with the day or with the month"
        column.refuse(abs(seconds - other) > 0, rows, "dates", doubt)
        seconds = np.fmax(seconds, other)
    elif (unread := np.isnan(seconds) & filled).any():
        swapped = unread & ~np.isnan(column.as_dates(not feature.day_first, rows))
        usual = "day" if feature.day_first else "month"
        column.refuse(swapped, rows, "order", f"is no date with the {usual} first, as the rest are")
    column.refuse(np.isnan(seconds) & filled, rows, "type", "is not a date like the rest")
    return seconds


def _is_flag(feature: Feature) -> bool:
    """Whether the categories are a word for true, one for false, or one of each."""
    truths = {_TRUTH.get(_text.fold(key)) for key in feature.categories}
    return None not in truths and len(truths) == len(feature.categories) > 0


def _respelled(keys: np.ndarray, categories: tuple[str, ...]) -> np.ndarray:
    """The keys, with any word for true or false spelled as `categories` spell it."""
    spelling = {_TRUTH[_text.fold(key)]: key for key in categories}
    meant = {key: spelling.get(_TRUTH.get(_text.fold(key), -1), key) for key in set(keys)}
    return np.array([meant[key] for key in keys], object)


@dataclass(frozen=True)
class Frame:
    """Named columns, which is as much of a DataFrame as `StumpPool` needs.

    Attributes:
        arrays: for each of the `features`, floats or categories.
        raw: the same rows as the caller gave them, for estimators that encode their own input.
    """

    features: tuple[Feature, ...]
    arrays: dict[str, np.ndarray]
    raw: Any = None

    @property
    def columns(self) -> list[str]:
        return list(self.arrays)

    @property
    def n_rows(self) -> int:
        return len(self.arrays[self.features[0].name])

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    def take(self, rows: Rows) -> "Frame":
        arrays = {name: values[rows] for name, values in self.arrays.items()}
        return Frame(self.features, arrays, None if self.raw is None else take_rows(self.raw, rows))

    def matrix(self) -> Floats:
        """(m, d) floats. A category is its place in its feature, and a gap or a new one is NaN."""
        return np.stack([self._floats(feature) for feature in self.features], axis=1)

    def one_hot(self) -> Floats:
        """As `matrix`, with a column of 0 and 1 for each category, and one for a gap or another.

        Dates run from 0 to 1 over the spent rows, since seconds would swamp the other columns.
        """
        parts = []
        for feature in self.features:
            values = self._floats(feature)[:, None]
            if feature.kind == "category":
                values = np.c_[values == np.arange(len(feature.categories)), np.isnan(values)]
            elif feature.kind == "date" and feature.span:
                values = (values - feature.span[0]) / (np.ptp(feature.span) or 1)
            parts.append(values)
        return np.concatenate(parts, axis=1, dtype=np.float64)

    def _floats(self, feature: Feature) -> Floats:
        values = self[feature.name]
        if feature.kind == "category":
            places = {key: place for place, key in enumerate(feature.categories)}
            return np.array([places.get(key, np.nan) for key in values], np.float64)
        if np.isinf(values).any():
            raise ValueError(f"{feature.name!r} holds infinity: make it a number, or NaN for a gap")
        return values


def read_frame(
    features: Sequence[Feature], columns: Sequence[Column], rows: Rows = EVERY_ROW, raw: Any = None
) -> Frame:
    """The `rows` of the columns that the features name, each cell read by itself."""
    named = {column.name: column for column in columns}
    arrays = {feature.name: read(feature, named[feature.name], rows) for feature in features}
    return Frame(tuple(features), arrays, None if raw is None else take_rows(raw, rows))


def read_new_frame(
    features: Sequence[Feature],
    columns: Sequence[Column],
    day_first: bool | None = None,
    raw: Any = None,
) -> tuple[Frame, list[Note]]:
    """Rows to predict, with a note on each column that is unlike what the voters were made from.

    Only the user's `day_first` changes how they are read, so no row has a say about another.
    """
    if day_first is not None:
        features = [dataclasses.replace(feature, day_first=day_first) for feature in features]
    frame = read_frame(features, columns, raw=raw)
    return frame, [note for f in features for note in surprises(f, frame[f.name])]
