"""What a learner is and what it is shown, and the learners for a network and for an estimator."""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from avgbound_jax._doubts import Check, Finding, run_doubts
from avgbound_jax._support import require
from avgbound_jax.primitives import checks, scoring
from avgbound_jax.primitives.batching import is_sharded, replicated
from avgbound_jax.primitives.scoring import Apply, PyTree

_RECENCY = 10
_ENOUGH_TO_FIT = 50  # From this many picks a class, an estimator's refusal is the caller's to see.


class Picks(NamedTuple):
    """All that a learner sees of the sample: the rows picked so far, in the order of picking.

    Attributes:
        inputs: the picked rows, followed by rows of zeros. An untraceable learner gets no padding.
        labels: their classes, followed by zeros.
        n_picked: how many rows are real.
        n_old: how many of those the learner was shown before this round.
    """

    inputs: PyTree
    labels: Array
    n_picked: Array
    n_old: Array

    @property
    def mask(self) -> Array:
        """True for the real rows."""
        return jnp.arange(len(self.labels)) < self.n_picked


def _itself(state: PyTree) -> PyTree:
    return state


class Learner(NamedTuple):
    """A few functions that learn from picked rows. They must not read the sample in any other way.

    An eager `pick` lengthens the padding as the picks grow. Any array of the state whose shape
    depends on that length is then extended with zeros.

    Attributes:
        init: `init(key, picks, setting)` gives the first state, when no row is picked yet.
        update: `update(key, state, picks)` gives the next state, after each round of picking.
        apply: `apply(params, inputs)` gives (rows, C) scores, and treats each row alone.
        params: from a state to the parameters of the classifier that is certified.
        picker: the same for the classifier whose errors are picked. None is the certified one.
        n_steps: how often `update` is applied in a round, each time with another key.
        n_settings: `setting` runs from 0 to this less 1. The best is kept, and all are paid for.
        traceable: False for code that JAX cannot trace. It gets NumPy arrays or DataFrames, its
            state may be any object, and `pick` must then be called eagerly.
    """

    init: Callable[[Array, Picks, Array], PyTree]
    update: Callable[[Array, PyTree, Picks], PyTree]
    apply: Apply
    params: Callable[[PyTree], PyTree] = _itself
    picker: Callable[[PyTree], PyTree] | None = None
    n_steps: int = 1
    n_settings: int = 1
    traceable: bool = True


def predict(
    learner: Learner, params: PyTree, inputs: PyTree, *, waive: str | Collection[str] = ()
) -> Array:
    """The classes that the certified classifier gives. Plain `apply` may round differently.

    Args:
        learner: the learner that `pick` was given.
        params: the `params` of its result.
        inputs: an array or a pytree of arrays, with the rows on the first axis.
        waive: "row_mixing" switches off the check that `apply` treats each row alone.

    Returns:
        (rows,) int32 classes, with −1 at a tie or a NaN, which the bound counts as an error.
    """
    return of_each_row(scoring.sole_top, learner, params, inputs, waive)


def of_each_row(
    function: Callable[[Array], Array], learner: Learner, params: PyTree, inputs: PyTree, waive: Any
) -> Array:
    """`function` of each row's scores, once the classifier has passed its checks."""
    inputs = checked_rows(learner, inputs)
    _, valid = checked_classifier(learner, params, inputs, waive)
    if learner.traceable:
        scores = functools.partial(scoring.row_scores, learner.apply)
        found = scoring.by_row(lambda given, row: function(scores(given, row)), params, inputs)
        return jnp.where(valid, found, scoring.NO_CLASS)
    rows = np.arange(scoring.row_count(inputs))
    blocks = np.split(rows, rows[scoring.BLOCK_ROWS :: scoring.BLOCK_ROWS])
    parts = [host_scores(learner, params, inputs, block) for block in blocks]
    return jax.vmap(function)(jnp.asarray(np.concatenate(parts)))


def checked_rows(learner: Learner, inputs: PyTree) -> PyTree:
    """The inputs where they lie. An untraceable learner's may be text, frames or sparse."""
    if not isinstance(learner, Learner):
        raise TypeError(f"learner must be a Learner, such as kernel_learner's, got {learner!r:.60}")
    if learner.traceable:
        return scoring.checked_inputs(gathered(inputs), in_place=True)
    if checks.is_traced(inputs):
        raise TypeError("this learner cannot be traced, so use it outside jit and vmap")
    if isinstance(inputs, list | Array):
        return np.asarray(inputs)
    return inputs.tocsr() if hasattr(inputs, "tocsr") else inputs


def gathered(rows: PyTree) -> PyTree:
    """Rows that are spread over explicit mesh axes, made whole, since any of them may be picked."""

    def whole(leaf: Any) -> Any:
        if not isinstance(leaf, Array) or not is_sharded(leaf):
            return leaf
        return jax.reshard(leaf, replicated(leaf)) if checks.is_traced(leaf) else np.asarray(leaf)

    return jax.tree.map(whole, rows)


def host_rows(inputs: PyTree, rows: np.ndarray) -> PyTree:
    """A copy of these rows. A frame loses its index, which would show where they stood."""
    return jax.tree.map(
        lambda x: x.iloc[rows].reset_index(drop=True) if hasattr(x, "iloc") else x[rows], inputs
    )


def host_picks(inputs: PyTree, rows: np.ndarray) -> PyTree:
    """The same for a learner, which must not see the categories of a frame's other rows either."""
    picks = host_rows(inputs, rows)
    for frame in (leaf for leaf in jax.tree.leaves(picks) if hasattr(leaf, "select_dtypes")):
        for name in frame.select_dtypes("category"):
            frame[name] = frame[name].cat.remove_unused_categories()
    return picks


def host_scores(learner: Learner, params: PyTree, inputs: PyTree, rows: np.ndarray) -> np.ndarray:
    scores = np.asarray(learner.apply(params, host_rows(inputs, rows)), np.float32)
    if scores.ndim != 2 or len(scores) != len(rows) or scores.shape[1] < 2:
        wanted = "(rows, classes) scores, with two classes or more"
        raise ValueError(f"apply must return {wanted}; for {len(rows)} rows it gave {scores.shape}")
    return scores


def checked_classifier(
    learner: Learner, params: PyTree, inputs: PyTree, waive: Any
) -> tuple[int, Any]:
    """C, and whether the classifier treats each row alone. Only under a trace can it be False."""
    if learner.traceable:
        n_classes = scoring.class_count(learner.apply, params, inputs)
        return n_classes, scoring.treats_rows_alone(learner.apply, params, inputs, waive)
    rows = np.linspace(0, scoring.row_count(inputs) - 1, 16, dtype=int)
    together = host_scores(learner, params, inputs, rows)

    def row_mixing() -> Check:
        alone = np.vstack([host_scores(learner, params, inputs, row[None]) for row in rows])
        size = np.median(abs(np.nan_to_num(together)))
        if not np.allclose(alone, together, 1e-3, 1e-3 * size, equal_nan=True):
            yield Finding("a row's scores change with the rest of its batch")

    run_doubts(waive, row_mixing=row_mixing())
    return together.shape[1], True


class _Training(NamedTuple):
    """The floating leaves of a network, their running mean, and how many steps led to them."""

    weights: PyTree
    mean: PyTree
    optimizer: optax.OptState
    n_steps: Array


def network_learner(
    apply: Apply,
    params: PyTree,
    *,
    optimizer: optax.GradientTransformation | None = None,
    augment: Callable[[Array, PyTree], PyTree] | None = None,
    n_steps: int = 50,
    batch_size: int = 64,
) -> Learner:
    """Trains any network on the picked rows, and certifies the running mean of its weights.

    Picked rows are the hard ones, and fitting them sways the weights from round to round. The mean
    undoes that at no price. Key, integer and boolean leaves stay as they are.

    Args:
        apply: `apply(params, inputs)` gives (rows, C) scores, and treats each row alone.
        params: a random start, or one that was trained on other rows. Every floating leaf is
            trained, so keep statistics such as a batch norm's inside `apply`.
        optimizer: an optax optimiser. None is AdamW at a rate of 0.003 and a decay of 0.5.
        augment: `augment(key, inputs)` gives random variants of a batch of picked rows.
        n_steps: the steps on the cross-entropy after each round of picking.
        batch_size: how many picked rows each step draws.

    Returns:
        The learner, whose `apply` is the one that was given.
    """
    n_steps, batch_size = checks.size("n_steps", n_steps), checks.size("batch_size", batch_size)
    descent = optax.adamw(3e-3, weight_decay=0.5) if optimizer is None else optimizer
    params = jax.tree.map(jnp.asarray, params)

    def widened(leaf: Array) -> Array | None:
        return checks.floating(leaf) if jnp.issubdtype(leaf.dtype, jnp.floating) else None

    def as_given(weights: PyTree) -> PyTree:
        return jax.tree.map(lambda a, b: a if b is None else b.astype(a.dtype), params, weights)

    def init(key: Array, picks: Picks, setting: Array) -> _Training:
        weights = jax.tree.map(widened, params)
        return _Training(weights, weights, descent.init(weights), jnp.int32(0))

    def loss(weights: PyTree, key: Array, picks: Picks) -> Array:
        for_rows, for_variants = jax.random.split(key)
        rows = jax.random.randint(for_rows, (batch_size,), 0, picks.n_picked)
        # A row with a NaN stays an error, and must not spoil the weights.
        batch = jax.tree.map(lambda x: jnp.nan_to_num(x[rows], posinf=0, neginf=0), picks.inputs)
        scores = apply(as_given(weights), augment(for_variants, batch) if augment else batch)
        targets = jax.nn.one_hot(picks.labels[rows], scores.shape[1])
        return optax.safe_softmax_cross_entropy(checks.floating(scores), targets).mean()

    def update(key: Array, state: _Training, picks: Picks) -> _Training:
        slopes = jax.grad(loss)(state.weights, key, picks)
        steps, optimizer = descent.update(slopes, state.optimizer, state.weights)
        weights = optax.apply_updates(state.weights, steps)
        # Step t has a weight of about t^(_RECENCY − 1), so the start is soon forgotten.
        rate = _RECENCY / (state.n_steps + _RECENCY)
        mean = jax.tree.map(lambda a, b: a + rate.astype(a.dtype) * (b - a), state.mean, weights)
        return _Training(weights, mean, optimizer, state.n_steps + 1)

    return Learner(init, update, apply, lambda state: as_given(state.mean), n_steps=n_steps)


def estimator_learner(estimator: Any, n_classes: int) -> Learner:
    """Fits a fresh clone of a scikit-learn classifier or pipeline to the picked rows in each round.

    Args:
        estimator: anything with `fit` and `predict` that `sklearn.clone` can copy.
        n_classes: C. The labels are 0 to C − 1.

    Returns:
        An untraceable learner. Its parameters are the fitted clone, or None while the picks are
        too few to fit.
    """
    sklearn, n_classes = require("sklearn", "sklearn"), checks.size("n_classes", n_classes, 2)

    def if_fitted(model: Any, picks: Picks, fit: bool) -> Any:
        try:
            if fit:
                model.fit(picks.inputs, picks.labels).predict(picks.inputs[:1])
            sklearn.utils.validation.check_is_fitted(model)
        except ValueError as error:  # A bad setting is a TypeError too.
            has_enough = picks.n_picked >= _ENOUGH_TO_FIT * n_classes and np.ptp(picks.labels)
            if has_enough or isinstance(error, TypeError):
                raise
            return None
        return model

    def apply(model: Any, inputs: Any) -> Any:
        """A row that the model refuses, such as one of a category that no pick has, is a tie."""
        rows = np.arange(scoring.row_count(inputs))
        if model is not None:
            try:
                return np.asarray(model.predict(inputs))[:, None] == np.arange(n_classes)
            except ValueError:
                if len(rows) > 1:
                    halves = (host_rows(inputs, half) for half in np.array_split(rows, 2))
                    return np.vstack([apply(model, half) for half in halves])
        return np.zeros((len(rows), n_classes))

    return Learner(
        # A frozen estimator survives cloning, and as the start it meets the doubt about those.
        lambda key, picks, setting: if_fitted(sklearn.clone(estimator), picks, fit=False),
        lambda key, state, picks: if_fitted(sklearn.clone(estimator), picks, fit=True),
        apply,
        traceable=False,
    )
