"""A table's columns as a matrix of numbers, for `load_table`. Types are those of `fit`."""

from collections.abc import Collection

import numpy as np

from avgbound_jax._files import arrays, features, screening
from avgbound_jax._files.table import Table
from avgbound_jax._fitting.columns import EVERY_ROW, Column
from avgbound_jax._fitting.features import describe, doubts, read
from avgbound_jax._types import Floats, Mask

_MOST_CATEGORIES, _DAY = 1000, 86_400


def feature_matrix(
    table: Table,
    label: int,
    ignore: Collection[str],
    keep: Collection[str],
    categorical: Collection[str],
    day_first: bool | None,
) -> tuple[Floats, tuple[str, ...]]:
    """The features and their names. The columns' names alone decide which are left out."""
    chosen = screening.input_columns(table, label, ignore, keep, by_name=True)
    keep, categorical = ({table.names[table.column(n)] for n in ns} for ns in (keep, categorical))
    wanted = [table.names[column] for column in [label, *chosen]]
    truth, *columns = features.table_columns(table, wanted, categorical)
    features.check_for_label(table, (c for c in columns if c.name not in keep), truth)
    types = [describe(column, EVERY_ROW, day_first) for column in columns]
    features.note_reading(table, types)
    blocks, names = list[np.ndarray](), list[str]()
    for feature, column in zip(types, columns, strict=True):
        table.notes.extend(features.with_remedies(doubts(feature, column, EVERY_ROW)))
        if feature.kind == "category":
            blocks.append(_indicators(table, column, names))
            continue
        with features.pointing_into(table):
            blocks.append(read(feature, column)[:, None] / (_DAY if feature.kind == "date" else 1))
        names.append(column.name)
    arrays.check_matrix(table.path, len(table.codes), len(names))
    return np.hstack(blocks, dtype=np.float64), tuple(names)


def _indicators(table: Table, column: Column, names: list[str]) -> Mask:
    """Whether each row is in each category, whose names are added to `names`. A gap is in none."""
    keys, rows, places = np.unique(column.as_categories(), return_index=True, return_inverse=True)
    real = np.flatnonzero(keys != "")
    if len(real) > _MOST_CATEGORIES:
        limit = f"{len(real):,} categories, where the limit is {_MOST_CATEGORIES:,}"
        raise table.error(f"{column.name!r} has {limit}: --ignore it")
    names += [f"{column.name}={column.text(column.codes[row])}" for row in rows[real]]
    arrays.check_matrix(table.path, len(places), len(names))
    return places[:, None] == real
