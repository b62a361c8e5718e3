"""A user's model on labelled rows: its checks, its scores, its errors, and long loops over them.

A classifier is the top class of `apply(params, inputs)`. Whatever a bound counts is computed one
row at a time, so that no row can affect another's prediction, and at the highest precision of
matrix products, which a GPU or TPU does not use unless it is asked to.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core
from jax.typing import ArrayLike

from avgbound_jax._support import progress
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import is_traced, on_device
from avgbound_jax.sweeps.checkpoint import fingerprint

PyTree = Any
Apply = Callable[[PyTree, PyTree], Array]

BLOCK_ROWS = 1024
_PROBED_ROWS = 16


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Model:
    """A checked `apply` with its rows, as one argument for a jitted function.

    Attributes:
        apply: gives (rows, C) scores.
        n_classes: C.
        inputs: a pytree of arrays, with the rows on the first axis.
        labels: (m,) int32.
        valid: False if a check failed under a trace, where it could not raise.
    """

    apply: Apply = dataclasses.field(metadata={"static": True})
    n_classes: int = dataclasses.field(metadata={"static": True})
    inputs: PyTree
    labels: Array
    valid: Array

    @property
    def n_rows(self) -> int:
        return len(self.labels)

    def take(self, rows: Array) -> "Model":
        """The same model on the rows with these indices."""
        inputs, labels = jax.tree.map(lambda leaf: leaf[rows], (self.inputs, self.labels))
        return dataclasses.replace(self, inputs=inputs, labels=labels)

    def scores(self, params: PyTree) -> Array:
        """(m, C) scores, whose gradient needs the memory of only one block of rows."""
        if self.n_rows <= 4 * BLOCK_ROWS:
            return _scores(self.apply, params, self.inputs)
        one = jax.checkpoint(functools.partial(row_scores, self.apply, params))
        return jax.lax.map(one, self.inputs, batch_size=BLOCK_ROWS)

    def wrong(self, params: PyTree) -> Array:
        """(m,) booleans: whether the classifier errs on each row. A tie or a NaN is an error."""
        return top_class(self.apply, params, self.inputs) != self.labels

    def requiring_numbers(self, tree: PyTree) -> "Model":
        """The same model, but invalid if a check has turned any part of `tree` to NaN."""
        return dataclasses.replace(self, valid=self.valid & _has_no_nan(tree))

    def or_nan(self, value: Array) -> Array:
        """`value`, or NaN if a traced argument was bad."""
        return jnp.where(self.valid, value, jnp.nan)


@jax.jit
def _has_no_nan(tree: PyTree) -> Array:
    return ~jnp.stack([jnp.isnan(leaf).any() for leaf in jax.tree.leaves(tree)]).any()


def checked_model(apply: Apply, params: PyTree, inputs: PyTree, labels: ArrayLike) -> Model:
    """Checks the arguments, trying `apply` at `params`.

    `params` should be a random draw: at a mean of zero every row may have the same scores, which
    would hide an `apply` that mixes rows.
    """
    inputs = checked_inputs(inputs)
    n_rows, n_classes = row_count(inputs), class_count(apply, params, inputs)
    apply = as_it_is_now(apply, params, inputs)
    checks.shape("labels", labels, (n_rows,), "hold one class number for each row of inputs")
    classes = checks.indices("labels", labels, n_classes)
    valid = ~jnp.isnan(classes).any() & treats_rows_alone(apply, params, inputs)
    return Model(apply, n_classes, inputs, jnp.nan_to_num(classes).astype(jnp.int32), valid)


def checked_inputs(inputs: PyTree) -> PyTree:
    """A pytree of arrays that have the same number of rows, and at least one."""
    inputs = jax.tree.map(functools.partial(on_device, "inputs"), inputs)
    lengths = {leaf.shape[0] if leaf.ndim else 0 for leaf in jax.tree.leaves(inputs)}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            "inputs must be an array, or a pytree of arrays, with the same one or more rows on "
            f"the first axis; got the shapes {jax.tree.map(jnp.shape, inputs)!s:.200}"
        )
    return inputs


def row_count(inputs: PyTree) -> int:
    return len(jax.tree.leaves(inputs)[0])


def class_count(apply: Apply, params: PyTree, inputs: PyTree) -> int:
    """C, having checked that `apply` gives (rows, C) scores for many rows and for one."""
    if not callable(apply):
        raise TypeError(f"apply must be a function of (params, inputs), got {apply!r:.60}")
    for n_rows in (min(row_count(inputs), _PROBED_ROWS), 1):
        found = jax.eval_shape(
            lambda p, x, n=n_rows: apply(p, jax.tree.map(lambda leaf: leaf[:n], x)), params, inputs
        )
        shape: tuple[int, ...] = getattr(found, "shape", ())
        if len(shape) != 2 or shape[0] != n_rows or shape[1] < 2:
            raise ValueError(
                "apply must return one array of (rows, classes) scores, with two classes or more "
                "(for one logit z, return jnp.stack([-z, z], axis=1)); "
                f"for {n_rows} rows it gave {jax.tree.map(jnp.shape, found)!s:.200}"
            )
    return shape[1]


@dataclasses.dataclass(frozen=True)
class _Current:
    """An `apply` that shares compiled programs only with itself, while it computes the same."""

    apply: Apply = dataclasses.field(compare=False)
    signature: tuple[int, Any]

    def __call__(self, params: PyTree, inputs: PyTree) -> Array:
        return self.apply(params, inputs)


def as_it_is_now(apply: Apply, params: PyTree, inputs: PyTree) -> Apply:
    """`apply`, marked with what it computes at this moment.

    `jit` remembers a function by its identity. Without the mark, a change to a global or a module
    that `apply` reads would go unseen, and the old model's bound would be given for the new one.
    """
    traced = jax.make_jaxpr(lambda p, x: apply(p, jax.tree.map(lambda leaf: leaf[:1], x)))
    program = traced(params, inputs)
    values = [*program.consts, *_literals(program.jaxpr)]
    digest = object() if is_traced(values) else fingerprint(values, str(program))
    return _Current(apply, (id(getattr(apply, "__func__", apply)), digest))


def _literals(program: core.Jaxpr) -> Iterator[np.ndarray]:
    for step in program.eqns:
        yield from (np.asarray(x.val) for x in step.invars if isinstance(x, core.Literal))
        for inner in core.jaxprs_in_params(step.params):
            yield from _literals(inner)


def treats_rows_alone(apply: Apply, params: PyTree, inputs: PyTree) -> Array:
    """Refuses an `apply` that is seen to mix rows. Under a trace it returns False instead."""
    mixes = _mixes_rows(jax.tree_util.Partial(apply), params, inputs)
    if not is_traced(mixes) and mixes:
        raise ValueError(
            "apply must treat each row alone, but a row's scores change with the rest of its "
            "batch: turn off dropout, and fix any statistics of the batch without these rows"
        )
    return ~mixes


@jax.jit
def _mixes_rows(apply: Apply, params: PyTree, inputs: PyTree) -> Array:
    """Compares a few rows' scores in one batch with those in another, and with those alone.

    A batch of the same shape is rounded in the same way, so that comparison can be close.
    """
    n_rows = row_count(inputs)
    rows = np.linspace(0, n_rows - 1, min(n_rows, _PROBED_ROWS)).astype(np.int32)
    kept = (len(rows) + 1) // 2
    batch = jax.tree.map(lambda leaf: leaf[rows], inputs)
    other = jax.tree.map(lambda leaf: leaf[np.resize(rows[:kept], len(rows))], inputs)
    together = _scores(apply, params, batch)
    # A low quartile, since a class may be ruled out by a huge score.
    sizes = jnp.where(jnp.isfinite(together) & (together != 0), abs(together), jnp.inf).ravel()
    size = jnp.nan_to_num(jnp.sort(sizes)[(sizes < jnp.inf).sum() // 4], posinf=0)

    def differ(scores: Array, tolerance: float) -> Array:
        limits = tolerance, tolerance * size
        return ~jnp.isclose(scores, together[: len(scores)], *limits, equal_nan=True).all()

    alone = jax.vmap(functools.partial(row_scores, apply, params))(batch)
    return differ(_scores(apply, params, other)[:kept], 3e-5) | differ(alone, 0.03)


def _scores(apply: Apply, params: PyTree, inputs: PyTree) -> Array:
    with jax.default_matmul_precision("highest"):
        scores = apply(params, inputs)
    return scores if scores.dtype == jnp.float64 else scores.astype(jnp.float32)


def row_scores(apply: Apply, params: PyTree, row: PyTree) -> Array:
    return _scores(apply, params, jax.tree.map(lambda leaf: leaf[None], row))[0]


def top_class(apply: Apply, params: PyTree, inputs: PyTree) -> Array:
    """(rows,) int32: each row's top class, or −1 at a tie or a NaN."""
    return by_row(lambda row: sole_top(row_scores(apply, params, row)), inputs)


def by_row(function: Callable[[PyTree], Array], inputs: PyTree) -> Array:
    """`function` of each row alone, computed a block of rows at a time."""
    return jax.lax.map(function, inputs, batch_size=min(BLOCK_ROWS, row_count(inputs)))


def sole_top(scores: Array) -> Array:
    """The index of the one largest of (C,) scores, or −1 if there is none."""
    top = jnp.argmax(scores).astype(jnp.int32)
    return jnp.where((scores < scores[top]).sum() == len(scores) - 1, top, -1)


@functools.partial(jax.jit, static_argnums=1)
def fresh_key(key: Array, tag: int, *given: PyTree) -> Array:
    """A key of its own for each use, and for each value of the arrays `given`.

    A prior or posterior may be centred on an earlier draw from the same key. Drawing that noise
    again would void the bound.
    """
    digest = jnp.uint32(tag)
    for leaf in jax.tree.leaves(given):
        words = jax.lax.bitcast_convert_type(leaf.astype(jnp.float32), jnp.uint32).ravel()
        words = (words ^ words >> 15) * (2 * jnp.arange(len(words), dtype=jnp.uint32) + 1)
        digest = digest * np.uint32(0x9E3779B1) + (words ^ words >> 13).sum(dtype=jnp.uint32)
    return jax.random.fold_in(jax.random.fold_in(key, tag), digest)


State = TypeVar("State")

_PARTS = 50


def repeat(step: Callable[..., State], state: State, n_steps: int, what: str, *fixed: Any) -> State:
    """Applies `state = step(index, state, *fixed)` for each index below `n_steps`.

    An eager loop runs in parts of one compiled program, so that a bar can follow it and Ctrl-C can
    stop it. `step` is compiled once for each function object.
    """
    if is_traced(state, fixed):
        return _part(step, 0, n_steps, state, fixed)
    edges = np.linspace(0, n_steps, min(n_steps, _PARTS) + 1).astype(int).tolist()
    for start, stop in progress(list(itertools.pairwise(edges)), what):
        state = jax.block_until_ready(_part(step, start, stop, state, fixed))
    return state


@functools.partial(jax.jit, static_argnums=0)
def _part(step: Callable[..., State], start: Array, stop: Array, state: State, fixed: Any) -> State:
    return jax.lax.fori_loop(start, stop, lambda index, now: step(index, now, *fixed), state)
