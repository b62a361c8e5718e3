"""Finds a model that saw the counted rows, or whose output for a row depends on other rows.

A model that mixes rows has errors that are not independent, so no bound holds. The check for it
replaces every second row and compares the outputs for the rest. The table keeps its shape and each
row its place, so that the rounding stays the same.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from avgbound_jax._arrays import take_rows
from avgbound_jax._doubts import Check, Finding
from avgbound_jax._types import Integers, Mask
from avgbound_jax.certificates.votes import units
from avgbound_jax.models import committees, ensemble
from avgbound_jax.models.committees import open_ensemble, step_inputs, unwrap
from avgbound_jax.models.ensemble import LeakTest, NotAVoteError, frozen_parts, is_a, table_length
from avgbound_jax.models.opaque import predictions

_FALSE_ALARM_RATE = 1e-6
_MIN_DISTINCT_VALUES = 20
_STORES = ("_fit_X", "support_vectors_", "X_train_", "X_fit_", "X_")
_MAX_MEMBERS = 10


def leaks(model: Any, X: Any, labels: NDArray[Any]) -> Check:
    """Finds that the model saw these rows, or gives a caveat if it cannot tell."""
    tests: list[LeakTest] = []
    cause = ""
    try:
        tests.extend(leak_tests(model, X, labels))  # It keeps those that came before an error.
    except Exception as error:  # The tests read private parts of other libraries, which change.
        cause = str(error) if isinstance(error, NotAVoteError) else f"opening it gave {error!r}"
    name = type(model).__name__
    if alarms := [test for test in tests if test.p_value < _FALSE_ALARM_RATE]:
        yield Finding(f"this {name} saw these rows in training ({alarms[0].finding})")
    elif cause or not tests:
        cause = cause or "no leak test applies to it"
        yield f"This {name} was not checked for training rows: {cause}."


def leak_tests(model: Any, X: Any, labels: NDArray[Any]) -> Iterator[LeakTest]:
    steps, classifier = unwrap(model)
    *received, X = step_inputs(steps, X)
    for step, rows in zip(steps, received, strict=True):
        if was_fitted_on(step, rows):
            yield LeakTest(0.0, "its StandardScaler holds their means and variances")
        yield from _stored_row_tests(step, rows)
    yield from _stored_row_tests(classifier, X)
    vote = open_ensemble(classifier)
    if isinstance(vote, committees.Voting):
        for member in classifier.estimators_:
            with contextlib.suppress(NotAVoteError):
                yield from leak_tests(member, X, vote.codes(labels))
    elif vote:
        yield from vote.leak_tests(X, vote.codes(labels))
    if not isinstance(vote, committees.Voting):
        for member in _members(classifier):
            yield from _member_tests(member, X)


def _members(model: Any) -> list[Any]:
    """The first fitted parts of a model that wraps others, such as a calibrated one."""
    parts = [fold.estimator for fold in getattr(model, "calibrated_classifiers_", ())]
    parts.extend(getattr(model, "estimators_", ()))
    parts += [getattr(model, name, None) for name in ("estimator_", "base_estimator_")]
    width = getattr(model, "n_features_in_", None)
    return [part for part in parts if getattr(part, "n_features_in_", -1) == width][:_MAX_MEMBERS]


def _member_tests(member: Any, X: Any) -> Iterator[LeakTest]:
    steps, classifier = unwrap(member)
    *_, X = step_inputs(steps, X)
    yield from _stored_row_tests(classifier, X)
    for inner in _members(classifier):
        yield from _member_tests(inner, X)


def _stored_row_tests(model: Any, X: Any) -> Iterator[LeakTest]:
    """Whether the rows that a k-NN, an SVC or the like stores are these, beyond chance."""
    for name in _STORES:
        stored: Any = getattr(model, name, None)
        if np.ndim(stored) != 2 or not (n_stored := stored.shape[0]):
            continue
        hashes = np.concatenate([ensemble.row_hashes(stored), ensemble.row_hashes(X)])
        theirs, ours = np.split(np.unique(hashes, return_inverse=True)[1], [n_stored])
        n_shared, n_repeats = np.isin(ours, theirs).sum(), len(ours) - len(np.unique(ours))
        # Support vectors are chosen, so their number does not say how many fresh rows would match.
        are_chosen = name == "support_vectors_"
        chance = units.chance_of_sharing(theirs, ours, 0.5 if are_chosen else None)
        if are_chosen and n_shared * len(ours) < 4 * n_repeats * n_stored:
            chance = 1.0
        yield LeakTest(chance, f"it stores {n_shared:,} of the {len(ours):,}")


def was_fitted_on(step: Any, X: Any) -> bool:
    """Whether the step is a StandardScaler that holds exactly these rows' means and variances."""
    step = step.estimator if is_a(step, "sklearn", "FrozenEstimator") else step
    if not is_a(step, "sklearn", "StandardScaler") or step.var_ is None:
        return False
    twin = type(step)(**step.get_params()).fit(X)
    same = np.allclose([twin.mean_, twin.var_], [step.mean_, step.var_], 1e-12, 1e-12)
    return same and _is_varied(np.asarray(X))


def _is_varied(X: NDArray[Any]) -> bool:
    """Whether some column has too many values for fresh rows to repeat its mean and variance."""
    return X.ndim == 2 and any(len(np.unique(c.astype(float))) >= _MIN_DISTINCT_VALUES for c in X.T)


_MAX_ROWS = 10_000
_STEP_TOLERANCE = 0.01  # In standard deviations. An iterative transform stops for all rows at once.
_TIE = 1e-6  # A lead in probability that the order of a threaded sum may reverse.


def row_mixing(model: Any, X: Any) -> Check:
    """Finds such a dependence, or gives a caveat if it cannot look."""
    if hasattr(X, "num_row"):  # A DMatrix or a Pool goes straight to the trees.
        return
    try:
        for culprit in _dependent_parts(model, X):
            yield Finding(
                f"the output of {culprit} for a row depends on the other rows, so its errors are "
                "not independent and no bound holds"
            )
    except Exception as error:  # Any model may come here, and the bound does not need the check.
        yield f"It is assumed, and was not checked, that each row is treated alone ({error})."


def _dependent_parts(model: Any, X: Any) -> Iterator[str]:
    if (n_rows := table_length(X)) > _MAX_ROWS:
        X = take_rows(X, np.arange(_MAX_ROWS) * n_rows // _MAX_ROWS)
    steps, _ = unwrap(model)
    for step, rows in zip(steps, step_inputs(steps, X), strict=False):
        if committees.is_transformer(step) and len(_changed_rows(step.transform, rows, _moved)):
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


def frozen_leaks(model: Any, table: Any, labels: np.ndarray) -> Check:
    """Finds a frozen part that may have learned from these rows.

    A frozen classifier passes only if its leak tests can be run. A frozen transformer gets a
    caveat.
    """
    for part in frozen_parts(model):
        name = type(part.estimator).__name__
        if not hasattr(part, "predict") or not hasattr(part, "classes_"):
            if was_fitted_on(part, table):
                yield Finding(f"the frozen {name} holds these rows' means and variances")
            yield f"It is assumed that the frozen {name} was not fitted on these rows."
            continue
        is_whole = unwrap(model)[1] is unwrap(part)[1]
        untested = f"the frozen {name} may have been fitted on these rows, and no test can tell"
        for found in leaks(model, table, labels) if is_whole else [untested]:
            yield found if isinstance(found, Finding) else Finding(untested)
