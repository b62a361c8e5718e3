"""Rows read by their columns' types, in the forms that the kinds of voter take."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from avgbound_jax._fitting import features as types
from avgbound_jax._fitting.columns import EVERY_ROW, Column, Note, Rows, is_frame, narwhals_frame
from avgbound_jax._fitting.features import Feature
from avgbound_jax._types import Floats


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
        return Frame(self.features, arrays, _take(self.raw, rows))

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
    arrays = {feature.name: types.read(feature, named[feature.name], rows) for feature in features}
    return Frame(tuple(features), arrays, _take(raw, rows))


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
    return frame, [note for f in features for note in types.surprises(f, frame[f.name])]


def _take(raw: Any, rows: Rows) -> Any:
    if raw is None or hasattr(raw, "iloc"):
        return None if raw is None else raw.iloc[rows]
    return narwhals_frame(raw)[rows].to_native() if is_frame(raw) else raw[rows]
