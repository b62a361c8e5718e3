"""The rows and columns of an array or a DataFrame, and its cells as numbers or as text."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from avgbound_jax._types import Floats, Integers


def is_frame(table: Any) -> bool:
    """Whether `table` is a DataFrame of pandas or polars, or a table of Arrow."""
    return hasattr(table, "columns")


def take_rows(table: Any, rows: Integers | slice) -> Any:
    """Some rows of anything that a model may take, in the same form."""
    table = table.tocsr() if scipy.sparse.issparse(table) else table
    if isinstance(rows, slice):
        return getattr(table, "iloc", table)[rows]
    from sklearn.utils import _safe_indexing

    return _safe_indexing(table, rows)


def column_names(table: Any) -> tuple[str, ...] | None:
    """The column names of a DataFrame or of an Arrow table, as text; None for an array."""
    if not is_frame(table):
        return None
    names = tuple(map(str, _keys(table)))
    if repeated := sorted(name for name, n in collections.Counter(names).items() if n > 1):
        raise ValueError(f"table must have distinct column names, but repeats {repeated}")
    return names


def index_levels(table: Any) -> dict[str, Any]:
    """The levels of a pandas index by name, unless it only tells the rows apart."""
    if not hasattr(table, "iloc") or (table.index.is_unique and table.index.nlevels == 1):
        return {}
    return {
        f"index {level}" if name is None else str(name): table.index.get_level_values(level)
        for level, name in enumerate(table.index.names)
    }


def split(table: Any, names: Sequence[str] | None = None, width: int = 0) -> list[Any]:
    """The columns of `table`: by `names` if it has names too, else `width` of them by position."""
    found = column_names(table)
    if found is None:
        array = np.asarray(table, dtype=object if isinstance(table, list | tuple) else None)
        if array.ndim != 2:
            raise ValueError(f"table must be dense, of shape (rows, columns), got {array.shape}")
        columns = list(array.T)
    else:
        columns = [table[key] for key in _keys(table)]
    if found is not None and names is not None:
        named = dict(zip(found, columns, strict=True))
        if absent := [name for name in names if name not in named]:
            raise ValueError(f"table lacks the columns {absent}, which the pool was built on")
        return [named[name] for name in names]
    if not columns or (width and len(columns) != width):
        raise ValueError(f"table must have {width or 'one or more'} columns, got {len(columns)}")
    return columns


def as_numbers(column: Any) -> Floats:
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


def as_texts(column: Any) -> NDArray[np.str_]:
    """The column as text, empty where missing."""
    return np.array([text_of(value) for value in np.asarray(column, dtype=object)], dtype=str)


def text_of(value: Any) -> str:
    """A category's name. 1 and 1.0 share one, since a gap turns a column of integers to floats."""
    if _is_missing(value):
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def _keys(table: Any) -> Sequence[Any]:
    """In Arrow, `columns` holds the values and not the names."""
    return table.column_names if hasattr(type(table), "column_names") else table.columns


def _is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value) or (isinstance(value, str) and not value)
    except TypeError:  # pandas.NA has no truth value.
        return True
