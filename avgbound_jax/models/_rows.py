"""Rows and columns of the tables that models take: arrays, frames, sparse matrices, a DMatrix."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
import xxhash

from avgbound_jax._certificates.votes.frames import same_rows
from avgbound_jax._fitting.columns import Column, column_of, columns_of, is_frame
from avgbound_jax._types import Floats, Integers

_BATCH_ENTRIES = 2**23
_WIDE, _OUTER = 200, 8


def table_length(X: Any) -> int:
    if hasattr(X, "num_row"):
        return X.num_row()
    return X.shape[0] if hasattr(X, "shape") else len(X)


def aligned(X: Any, y: Any) -> Any:
    """`y`, unless it is a Series that holds the rows of a DataFrame X in another order."""
    return same_rows("y", y, "X", X)


def take_rows(X: Any, rows: Integers) -> Any:
    from sklearn.utils import _safe_indexing

    return _safe_indexing(X.tocsr() if scipy.sparse.issparse(X) else X, rows)


def row_batches(X: Any, width: int) -> Iterator[tuple[slice, Any]]:
    """Slices of the rows, each with its part of X, for work that takes `width` numbers a row."""
    n_rows = table_length(X)
    step = n_rows if hasattr(X, "num_row") else max(_BATCH_ENTRIES // width, 1)
    table = X.tocsr() if scipy.sparse.issparse(X) else getattr(X, "iloc", X)
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        yield rows, X if step >= n_rows else table[rows]


def numeric_column(X: Any, index: int) -> Floats:
    """One column as numbers. A category is its code."""
    if scipy.sparse.issparse(X):
        return X.tocsr()[:, [index]].toarray()[:, 0].astype(float)
    if not hasattr(X, "iloc"):
        return np.asarray(np.asarray(X)[:, index], float)
    values = X.iloc[:, index]
    return (values.cat.codes if hasattr(values, "cat") else values).to_numpy(float, na_value=np.nan)


def table_columns(X: Any) -> list[Column]:
    """The columns of any model's input. A wide array gives its outer ones, and a row's digest."""
    if is_frame(X):
        return columns_of(X)
    X = X.get_data() if hasattr(X, "get_data") else X
    if scipy.sparse.issparse(X):
        X = scipy.sparse.csr_array(X, copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
        parts = (
            np.split(part, X.indptr[1:-1]) for part in (X.indices.astype(int), X.data.astype(float))
        )
        rows: Any = (at.tobytes() + data.tobytes() for at, data in zip(*parts, strict=True))
    else:
        X = np.asarray(X, dtype=object if isinstance(X, list | tuple) else None)
        X = X.reshape(len(X), -1)
        rows = (
            repr(r.tolist()).encode() if X.dtype.kind not in "biuf" else (r + 0.0).tobytes()
            for r in X
        )
    places = np.arange(X.shape[1])
    if is_wide := X.shape[1] > _WIDE:
        places = np.r_[:_OUTER, X.shape[1] - _OUTER : X.shape[1]]
    shown = X[:, places].toarray() if scipy.sparse.issparse(X) else X[:, places]
    columns = columns_of(shown, [f"column {place}" for place in places])
    if is_wide:
        columns.append(
            column_of("digest", np.array([f"x{xxhash.xxh3_64_hexdigest(row)}" for row in rows]))
        )
    return columns


def index_columns(X: Any) -> list[Column]:
    """The named levels of a DataFrame's index, where an id may be."""
    levels = X.index.names if hasattr(X, "iloc") else ()
    return [
        column_of(str(name), X.index.get_level_values(level))
        for level, name in enumerate(levels)
        if name is not None
    ]
