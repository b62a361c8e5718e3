"""Refuses a model whose output for a row depends on the rows that come with it.

Its errors on different rows are not independent, so no bound holds. The check replaces every
other row and compares the outputs for the rest. The table keeps its shape and each row its place,
so that the rounding stays the same.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from avgbound_jax._doubts import DoubtError
from avgbound_jax._types import Integers, Mask
from avgbound_jax.models._predictions import predictions
from avgbound_jax.models._rows import table_length, take_rows
from avgbound_jax.models._unwrap import is_transformer, step_inputs, unwrap

_MAX_ROWS = 10_000
_STEP_TOLERANCE = 0.01  # In standard deviations. An iterative transform stops for all rows at once.
_TIE = 1e-6  # A lead in probability that the order of a threaded sum may reverse.


def check_row_wise(model: Any, X: Any, waived: Sequence[str] = ()) -> list[str]:
    """Raises `ValueError` on finding such a dependence, and returns a note if it cannot look."""
    # A DMatrix or a Pool goes straight to the trees.
    if hasattr(X, "num_row") or "row_mixing" in waived:
        return []
    try:
        culprit = next(_dependent_parts(model, X), None)
    except Exception as error:  # Any model may come here, and the bound does not need the check.
        return [f"It is assumed, and was not checked, that each row is treated alone ({error})."]
    if culprit:
        raise DoubtError(
            "row_mixing",
            f"the output of {culprit} for a row depends on the other rows, so its errors are not "
            "independent and no bound holds",
        )
    return []


def _dependent_parts(model: Any, X: Any) -> Iterator[str]:
    if (n_rows := table_length(X)) > _MAX_ROWS:
        X = take_rows(X, np.arange(_MAX_ROWS) * n_rows // _MAX_ROWS)
    steps, _ = unwrap(model)
    for step, rows in zip(steps, step_inputs(steps, X), strict=False):
        if is_transformer(step) and len(_changed_rows(step.transform, rows, _moved)):
            yield f"the step {type(step).__name__}"
    changed = _changed_rows(functools.partial(predictions, model), X, np.not_equal)
    if len(changed) and not _are_ties(model, X, changed):
        yield f"{type(model).__name__}.predict"


def _changed_rows(
    function: Callable[[Any], Any], X: Any, differ: Callable[[Any, Any], Mask]
) -> Integers:
    """The rows whose output changes when the rows beside them are replaced by copies of one."""
    places, before = np.arange(table_length(X)), function(X)
    for parity, filler in ((0, 0), (1, len(places) - 1)):
        kept = places % 2 == parity
        other = take_rows(X, np.where(kept, places, filler))
        if hasattr(X, "iloc"):
            other.index = X.index
        if (changed := differ(before, function(other)) & kept).any():
            if differ(before, function(X)).any():
                raise ValueError("its output is random")
            return np.flatnonzero(changed)
    return places[:0]


def _moved(before: Any, after: Any) -> Mask:
    """(m,) whether a transformer's two outputs differ on each row."""
    if scipy.sparse.issparse(before):
        typical = abs(before).sum() / max(before.nnz, 1)
        moved = abs(before.astype(float) - after) > _STEP_TOLERANCE * typical
        return np.ravel(moved.sum(1)) > 0
    first, second = (np.asarray(rows).reshape(table_length(rows), -1) for rows in (before, after))
    try:
        first, second = (
            np.nan_to_num(v.astype(float), posinf=0, neginf=0) for v in (first, second)
        )
    except (TypeError, ValueError):
        return (first.astype(str) != second.astype(str)).any(1)
    return ~np.isclose(first, second, 1e-9, _STEP_TOLERANCE * first.std(0)).all(1)


def _are_ties(model: Any, X: Any, rows: Integers) -> bool:
    if not hasattr(model, "predict_proba"):
        return False
    chances = np.sort(np.asarray(model.predict_proba(X))[rows], 1)
    return bool((chances[:, -1] - chances[:, -2] <= _TIE).all())
