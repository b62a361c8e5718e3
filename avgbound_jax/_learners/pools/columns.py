"""The columns of an array or a DataFrame, read as numbers or as categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def split(table: Any, names: Sequence[str] | None = None, width: int = 0) -> list[Any]:
    """The columns of `table`: by `names` if it has names too, else `width` of them by position."""
    found = column_names(table)
    if found is None:
        array = np.asarray(table, dtype=object if isinstance(table, list | tuple) else None)
        if array.ndim != 2:
            raise ValueError(f"table must be dense, of shape (rows, columns), got {array.shape}")
        columns = list(array.T)
    else:
        columns = [table[name] for name in table.columns]
    if found is not None and names is not None:
        if absent := [name for name in names if name not in found]:
            raise ValueError(f"table lacks the columns {absent}, which the pool was built on")
        return [columns[found.index(name)] for name in names]
    if not columns or (width and len(columns) != width):
        raise ValueError(f"table must have {width or 'one or more'} columns, got {len(columns)}")
    return columns


def column_names(table: Any) -> tuple[str, ...] | None:
    """A DataFrame's column names as text; None for an array."""
    if not hasattr(table, "columns"):
        return None
    names = tuple(str(name) for name in table.columns)
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"table must have distinct column names, but repeats {repeated}")
    return names


def numbers(column: Any) -> NDArray[np.float64]:
    """The column as floats, NaN where missing, times in seconds. Other text raises `ValueError`."""
    values = np.asarray(column)
    if values.dtype.kind in "Mm":
        return (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    try:
        return np.array([np.nan if _is_missing(x) else float(x) for x in values.tolist()])
    except TypeError as error:
        raise ValueError(str(error)) from error


def texts(column: Any) -> NDArray[np.str_]:
    """The column as text, empty where missing."""
    return np.array([text(value) for value in np.asarray(column, dtype=object)], dtype=str)


def text(value: Any) -> str:
    """A category's name. 1 and 1.0 share one, since a gap turns a column of integers to floats."""
    if _is_missing(value):
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def _is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value) or (isinstance(value, str) and not value)
    except TypeError:  # pandas.NA has no truth value
        return True
