"""A labelled data set as a matrix of numbers, for experiments that split it themselves."""

import os
import re
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from avgbound_jax._types import Floats, Integers, Mask
from avgbound_jax.tables import layout, screening
from avgbound_jax.tables.columns import EVERY_ROW, Column
from avgbound_jax.tables.features import describe, misgivings, read
from avgbound_jax.tables.reading import reader, typed
from avgbound_jax.tables.reading import table as disk
from avgbound_jax.tables.reading.table import Dialect, FileError, Table, listed
from avgbound_jax.tables.samples import check_labels, read_classes

_MOST_CATEGORIES, _DAY = 1000, 86_400


def _feature_matrix(
    table: Table, columns: list[Column], day_first: bool | None
) -> tuple[Floats, tuple[str, ...]]:
    """The features and their names."""
    types = [describe(column, EVERY_ROW, day_first) for column in columns]
    layout.note_reading(table, types)
    blocks, names = list[np.ndarray](), list[str]()
    for feature, column in zip(types, columns, strict=True):
        table.add_notes(misgivings(feature, column, EVERY_ROW))
        if feature.kind == "category":
            blocks.append(_indicators(table, column, names))
            continue
        with table.pointing_at_cells():
            blocks.append(read(feature, column)[:, None] / (_DAY if feature.kind == "date" else 1))
        names.append(column.name)
    typed.check_matrix(table.path, len(table.codes), len(names))
    return np.hstack(blocks, dtype=np.float64), tuple(names)


def _by_name(table: Table, column: Column) -> str | None:
    """Why a column is no feature. Its name alone decides, and its values can only earn a note."""
    if screening.names_rows(column.name):
        return "is named like an identifier"
    if reason := layout.by_first_rows(column):
        table.notes.append(f"kept {column.name!r}, which {reason}: --ignore it")
    return None


def _indicators(table: Table, column: Column, names: list[str]) -> Mask:
    """Whether each row is in each category, whose names are added to `names`. A gap is in none."""
    keys, rows, places = np.unique(column.as_categories(), return_index=True, return_inverse=True)
    real = np.flatnonzero(keys != "")
    if len(real) > _MOST_CATEGORIES:
        limit = f"{len(real):,} categories, where the limit is {_MOST_CATEGORIES:,}"
        raise table.error(f"{column.name!r} has {limit}: --ignore it")
    names += [f"{column.name}={column.text(column.codes[row])}" for row in rows[real]]
    typed.check_matrix(table.path, len(places), len(names))
    return places[:, None] == real


_FEATURE_ARRAYS, _LABEL_ARRAYS = ("features", "X", "x", "data"), ("labels", "label", "y", "target")
_ARGUMENTS = {
    "--no-header": "header=False",
    "--dates day-first": "day_first=True",
    "--dates month-first": "day_first=False",
    "--dates": "`day_first`",
    "fit with": "load with",
}


class LabelledTable(NamedTuple):
    """A data set as numbers.

    Attributes:
        features: (m, d) float64. A missing number is NaN.
        labels: (m,) each row's index among `classes`.
        classes: the classes' names, sorted, with numbers in numerical order.
        feature_names: one for each column of `features`.
    """

    features: Floats
    labels: Integers
    classes: tuple[str, ...]
    feature_names: tuple[str, ...]


def load_table(
    path: str | os.PathLike[str],
    *,
    label: str | None = None,
    ignore: Collection[str] = (),
    keep: Collection[str] = (),
    categorical: Collection[str] = (),
    header: bool = True,
    encoding: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    match: str | None = None,
    missing: Collection[str] | None = None,
    sheet: str | None = None,
) -> LabelledTable:
    """Reads features and class indices from a CSV, xlsx, Parquet, ARFF, LIBSVM or npz file.

    Rows keep their order, so shuffle them before you split them. A column of categories becomes a
    column of 0 and 1 for each category, and a date becomes days since 1970. An index and a column
    named like `id` are left out. Whatever else the reader had to decide is a `UserWarning`.

    Nothing is scaled, imputed or ordered by the labels. But the list of classes, each column's
    type and categories, and the width of a LIBSVM file are taken from all the rows, whereas a
    bound needs voters and a prior that are independent of the rows that it counts. That holds if
    these lists are facts about the source, which any other sample would have given too. Merge or
    `ignore` categories that are so rare that another sample might lack them.

    Args:
        path: the file, which may be compressed. An .npz file holds `features` (or `X`) and
            `labels` (or `y`), and may hold `feature_names`.
        label: the column or array of classes; "label" by default.
        ignore: columns to leave out.
        keep: columns to use though they are named like an identifier, or copy the label.
        categorical: columns whose numbers are categories.
        header: whether a row names the columns. If not, they are called "1", "2" and so on.
        encoding: the text's encoding; by default UTF-8, or else Windows-1252.
        decimal: "point" or "comma", where the numbers do not show it.
        day_first: whether 03/04/2024 is in April, where the dates do not show it.
        match: "exact" tells classes and categories apart by their spelling, and "loose" does not.
        missing: the spellings of a missing cell, in place of NA, N/A, NaN, NULL, <NA> and ?.
        sheet: the name of a workbook's sheet; by default the first that has the label.

    Returns:
        The features, the labels as indices from 0, and the names of the classes and features.
        For two classes, `2 * labels - 1` gives labels of ±1.

    Raises:
        ValueError: if the file cannot be read with certainty. The message names the cause.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "pets.csv")
    ...     _ = path.write_text("kg,coat,label\\n4.5,short,cat\\n30,long,dog\\n5,long,cat\\n")
    ...     table = load_table(path)
    >>> table.feature_names, table.classes, table.labels.tolist()
    (('kg', 'coat=long', 'coat=short'), ('cat', 'dog'), [0, 1, 0])
    """
    if decimal not in (None, "point", "comma") or match not in (None, "exact", "loose"):
        raise ValueError('decimal must be "point" or "comma", and match "exact" or "loose"')
    path, gaps = Path(path), Dialect.missing if missing is None else _names(missing)
    ignore, keep, categorical = map(_names, (ignore, keep, categorical))
    dialect = Dialect(
        header=header,
        encoding=encoding,
        decimal=decimal,
        match=match,
        missing=gaps,
        sheet=sheet,
        ignore=ignore,
    )
    try:
        found = _read(path, dialect, label)
        if isinstance(found, LabelledTable):
            if categorical:
                raise FileError(path, "only a table's columns can be categorical")
            return _without(path, found, ignore)
        column = found.column(label or "label")
        layout.check_rows(found.used())
        check_labels(labels := found.take([column]))
        chosen = layout.input_columns(found, column, ignore, keep, lambda x: _by_name(found, x))
        columns = layout.feature_columns(found, chosen, categorical)
        codes, classes = read_classes(labels)
        for copy in screening.Survey(columns, codes[:, 0]).label():
            if copy.column not in layout.names_in(found, keep):
                raise layout.copy_error(found, str(copy.column))
        features, names = _feature_matrix(found, columns, day_first)
    except FileError as error:
        error.args = (_in_python(str(error)),)
        raise
    for note in dict.fromkeys(found.notes):
        warnings.warn(f"{path}: {_in_python(note)}", stacklevel=2)
    return LabelledTable(features, codes[:, 0].astype(np.int64), tuple(classes), names)


def _read(path: Path, dialect: Dialect, label: str | None) -> Table | LabelledTable:
    if typed.is_archive(path):
        return _from_archive(path, label)
    reading = reader.Reader(path, dialect, [label or "label"])
    if not reader.is_text(path):
        return reading.read()
    text, notes = disk.read_text(path, dialect.encoding)
    if typed.is_libsvm(text) and label in (None, "label"):  # It is a matrix already.
        features, labels, indices, queries = typed.libsvm_matrix(path, text)
        if len(queries):
            warnings.warn(f"{path}: left out qid, which puts the rows in groups", stacklevel=3)
        disk.check_shape(path, 0, len(indices))
        typed.check_matrix(path, len(labels), len(indices))
        dense = features[:, indices.start :].toarray()
        return _from_arrays(path, dense, labels, np.asarray(indices))
    return reading.parse(text, notes)


def _from_archive(path: Path, label: str | None) -> LabelledTable:
    held = typed.array_names(path)
    x, y = (next((n for n in ns if n in held), ns[0]) for ns in (_FEATURE_ARRAYS, _LABEL_ARRAYS))
    wanted = [x, label or y, *{"feature_names"}.intersection(held)]
    features, labels, *names = typed.read_arrays(path, wanted)
    if features.ndim != 2 or features.dtype.kind not in "biuf" or not features.size:
        raise FileError(path, f"{x!r} must be numbers of shape (rows, features)")
    if labels.shape not in (features.shape[:1], (len(features), 1)):
        raise FileError(path, f"{wanted[1]!r} must have one class for each of {len(features)} rows")
    if names and names[0].shape != features.shape[1:]:
        raise FileError(path, "'feature_names' must have one name for each feature")
    return _from_arrays(path, features, labels.ravel(), *names)


def _from_arrays(
    path: Path, features: np.ndarray, labels: np.ndarray, names: np.ndarray | None = None
) -> LabelledTable:
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == np.floor(labels))).all():
            raise FileError(path, "the labels must be classes, and some are fractions or missing")
        labels = labels.astype(np.int64)
    if np.isinf(features).any():
        raise FileError(path, "a feature is infinite: correct it, or write NaN if it is missing")
    classes, indices = np.unique(labels, return_inverse=True)
    names = np.arange(features.shape[1]) if names is None else names
    texts = (tuple(values.astype(str).tolist()) for values in (classes, names))
    return LabelledTable(np.asarray(features, np.float64), indices.astype(np.int64), *texts)


def _without(path: Path, table: LabelledTable, ignore: tuple[str, ...]) -> LabelledTable:
    if unknown := [name for name in ignore if name not in table.feature_names]:
        raise FileError(path, f"no feature is called {listed(unknown)}")
    kept = np.array([name not in ignore for name in table.feature_names], bool)
    names = tuple(name for name in table.feature_names if name not in ignore)
    return table._replace(features=table.features[:, kept], feature_names=names)


def _names(names: Collection[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def _in_python(message: str) -> str:
    """`message` with the command line's options written as arguments."""
    for option, argument in _ARGUMENTS.items():
        message = message.replace(option, argument)
    message = re.sub(r"--ignore ('[^']*')", r"ignore=[\1]", message)
    message = re.sub(r"--(decimal|match) (point|comma|exact|loose)\b", r'\1="\2"', message)
    return re.sub(r"--(ignore|keep|categorical|missing|encoding|label|sheet)\b", r"`\1`", message)
