"""Runs every leak test that a model allows."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avgbound_jax._doubts import DoubtError
from avgbound_jax.models._committees import Voting
from avgbound_jax.models._ensemble import LeakTest, NotAVoteError, is_a
from avgbound_jax.models._unwrap import open_ensemble, step_inputs, unwrap

_FALSE_ALARM_RATE = 1e-6
_MIN_DISTINCT_VALUES = 20


def check_unseen(model: Any, X: Any, labels: NDArray[Any]) -> list[str]:
    """Raises `ValueError` if the model saw these rows, and returns a note if it cannot tell."""
    tests: list[LeakTest] = []
    cause = ""
    try:
        tests.extend(leak_tests(model, X, labels))  # It keeps those that came before an error.
    except Exception as error:  # The tests read private parts of other libraries, which change.
        cause = str(error) if isinstance(error, NotAVoteError) else f"opening it gave {error!r}"
    name = type(model).__name__
    if alarms := [test for test in tests if test.p_value < _FALSE_ALARM_RATE]:
        raise DoubtError("leaks", f"this {name} saw these rows in training ({alarms[0].finding})")
    if tests and not cause:
        return []
    cause = cause or "no leak test applies to it"
    return [f"This {name} was not checked for training rows: {cause}."]


def leak_tests(model: Any, X: Any, labels: NDArray[Any]) -> Iterator[LeakTest]:
    steps, classifier = unwrap(model)
    *received, X = step_inputs(steps, X)
    for step, rows in zip(steps, received, strict=True):
        if was_fitted_on(step, rows):
            yield LeakTest(0.0, "its StandardScaler holds their means and variances")
    ensemble = open_ensemble(classifier)
    if isinstance(ensemble, Voting):
        for member in classifier.estimators_:
            with contextlib.suppress(NotAVoteError):
                yield from leak_tests(member, X, ensemble.codes(labels))
    elif ensemble:
        yield from ensemble.leak_tests(X, ensemble.codes(labels))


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
