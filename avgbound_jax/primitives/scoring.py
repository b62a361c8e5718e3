"""A user's model on rows: its checks, its scores and its classes, from the model as it is now.

A classifier is the top class of `apply(params, inputs)`. Whatever a bound counts is computed one
row at a time, so that no row can affect another's prediction, and at the highest precision of
matrix products, which a GPU or TPU does not use unless it is asked to.
"""

import functools
import hashlib
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax._doubts import Finding, run_doubts, waivers
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import is_traced, on_device
from avgbound_jax.primitives.compiling import is_staged

PyTree = Any
Apply = Callable[[PyTree, PyTree], Array]
Function = TypeVar("Function", bound=Callable[..., Any])

BLOCK_ROWS = 512
NO_CLASS = -1
"""What a row is given at a tie or a NaN. No label may equal it."""

_PROBED_ROWS = 16
_KEPT_PROGRAMS = 256
_PROGRAMS: dict[Any, Any] = {}
_SETTLED: dict[Any, Any] = {}


def settled(function: Function) -> Function:
    """Marks one of the library's own models, which reads nothing but its arguments."""
    _SETTLED[function] = functools.cache(lambda use: fresh_jit(functools.partial(use, function)))
    return function


def jit_with(use: Callable[..., Any], model: Callable[..., Any]) -> Callable[..., Any]:
    """`fresh_jit` of a module's own `use(model, …)`. Only a `settled` model is not traced anew."""
    kept = (programs(use) for known, programs in _SETTLED.items() if known is model)
    return next(kept, None) or fresh_jit(functools.partial(use, model))


def fresh_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` for a function that calls a user's model. Make one for each call of the library.

    `jit` remembers a function by its identity, so it would run the old model after a change to
    anything that `apply` reads. This traces `function` anew, once for each shape of its positional
    arguments, and reuses a compiled program only if the whole lowered text is the same. `function`
    must not hand the model to a jitted function as a static argument. Under a trace it is inlined.
    """
    programs: dict[Any, Callable[..., Any]] = {}

    def call(*args: Any) -> Any:
        if is_staged(args):
            return function(*args)
        leaves, structure = jax.tree.flatten(args)
        signature = structure, jax.enable_x64.value, *(_layout(leaf) for leaf in leaves)
        if signature not in programs:
            programs[signature] = _compiled(function, args)
        return programs[signature](leaves)

    return call


def _layout(leaf: Any) -> tuple[Any, Any]:
    return jax.typeof(leaf), getattr(leaf, "sharding", None)


def _compiled(function: Callable[..., Any], args: tuple[Any, ...]) -> Callable[..., Any]:
    """The program for the leaves of `args`. The arrays that `function` reads become arguments."""
    traced, shapes = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*args)
    consts, structure = jax.device_put(traced.consts), jax.tree.structure(shapes)

    def run(consts: list[Array], leaves: list[Array]) -> list[Array]:
        return jax.core.eval_jaxpr(traced.jaxpr, consts, *leaves)

    program: Any = run
    if not is_traced(consts):
        leaves = jax.tree.leaves(args)
        lowered = jax.jit(run, keep_unused=True).lower(consts, leaves)
        text = lowered.as_text()
        layouts = [_layout(leaf) for leaf in (*consts, *leaves)]
        key = hashlib.sha256(text.encode()).digest(), len(consts), *layouts
        # Left to itself, XLA may skip a rounding to half precision, which hides ties.
        program = _PROGRAMS.pop(key, None) or lowered.compile({"xla_allow_excess_precision": False})
        if "callback" not in text and "jax.const" not in text:  # The text shows neither's content.
            _PROGRAMS[key] = program
        for oldest in list(_PROGRAMS)[:-_KEPT_PROGRAMS]:
            _PROGRAMS.pop(oldest, None)
    return lambda leaves: jax.tree.unflatten(structure, program(consts, leaves))


def checked_inputs(inputs: PyTree, *, in_place: bool = False) -> PyTree:
    """A pytree of arrays that have the same number of rows, and at least one.

    With `in_place`, NumPy's arrays stay where they are, which may be a memory-mapped file.
    """

    def checked(leaf: Any) -> Any:
        if not in_place or isinstance(leaf, Array):
            return on_device("inputs", leaf)
        return np.asarray(leaf)

    inputs = jax.tree.map(checked, inputs)
    lengths = {leaf.shape[0] if leaf.ndim else 0 for leaf in jax.tree.leaves(inputs)}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            "inputs must be an array, or a pytree of arrays, with the same one or more rows on "
            f"the first axis; got the shapes {jax.tree.map(jnp.shape, inputs)!s:.200}"
        )
    return inputs


def checked_labels(labels: ArrayLike, n_rows: int, n_classes: int) -> tuple[Array, Array]:
    """The labels as int32, and whether they are valid. Only traced ones can be invalid."""
    checks.shape("labels", labels, (n_rows,), "hold one class number for each row of inputs")
    classes = checks.indices("labels", labels, n_classes)
    return jnp.nan_to_num(classes).astype(jnp.int32), ~jnp.isnan(classes).any()


def row_count(inputs: PyTree) -> int:
    return np.shape(jax.tree.leaves(inputs)[0])[0]


def take_rows(inputs: PyTree, rows: Any) -> PyTree:
    """These rows of each leaf, as JAX arrays. Of a NumPy array, no other row is read."""
    if is_traced(rows):
        inputs = checked_inputs(inputs)

    def take(leaf: Any) -> Array:
        if isinstance(leaf, Array) and not isinstance(rows, slice):
            return _gathered(leaf, rows)
        return on_device("inputs", leaf[rows])

    return jax.tree.map(take, inputs)


@jax.jit
def _gathered(leaf: Array, rows: Array) -> Array:
    return leaf[rows]


def class_count(apply: Apply, params: PyTree, inputs: PyTree) -> int:
    """C, having checked that `apply` gives (rows, C) scores for many rows and for one."""
    if not callable(apply):
        raise TypeError(f"apply must be a function of (params, inputs), got {apply!r:.60}")
    for n_rows in (min(row_count(inputs), _PROBED_ROWS), 1):
        found = jax.eval_shape(lambda p, x: apply(p, x), params, take_rows(inputs, slice(n_rows)))
        shape: tuple[int, ...] = getattr(found, "shape", ())
        if len(shape) != 2 or shape[0] != n_rows or shape[1] < 2:
            raise ValueError(
                "apply must return one array of (rows, classes) scores, with two classes or more "
                "(for one logit z, return jnp.stack([-z, z], axis=1)); "
                f"for {n_rows} rows it gave {jax.tree.map(jnp.shape, found)!s:.200}"
            )
    return shape[1]


def treats_rows_alone(
    apply: Apply, params: PyTree, inputs: PyTree, waive: str | Collection[str] = ()
) -> Array:
    """Refuses an `apply` that is seen to mix rows. Under a trace it returns False instead."""
    if "row_mixing" in waivers(waive):
        return jnp.asarray(True)
    n_rows = row_count(inputs)
    batch = take_rows(inputs, np.linspace(0, n_rows - 1, min(n_rows, _PROBED_ROWS), dtype=np.int32))
    mixes = jit_with(_mixes_rows, apply)(params, batch)
    if not is_traced(mixes) and mixes:
        finding = (
            "apply must treat each row alone, but a row's scores change with the rest of its "
            "batch, as they do with dropout or statistics of the batch"
        )
        run_doubts(waive, row_mixing=iter([Finding(finding)]))
    return ~mixes


def _mixes_rows(apply: Apply, params: PyTree, batch: PyTree) -> Array:
    """Compares a few rows' scores in one batch with those in another, and with those alone.

    A batch of the same shape is rounded in the same way, so that comparison can be close.
    """
    kept = (row_count(batch) + 1) // 2
    other = take_rows(batch, np.arange(row_count(batch)) % kept)
    together = batch_scores(apply, params, batch)
    # A low quartile, since a class may be ruled out by a huge score.
    sizes = jnp.where(jnp.isfinite(together) & (together != 0), abs(together), jnp.inf).ravel()
    size = jnp.nan_to_num(jnp.sort(sizes)[(sizes < jnp.inf).sum() // 4], posinf=0)

    def differ(scores: Array, tolerance: float) -> Array:
        limits = tolerance, tolerance * size
        return ~jnp.isclose(scores, together[: len(scores)], *limits, equal_nan=True).all()

    alone = jax.vmap(functools.partial(row_scores, apply, params))(batch)
    return differ(batch_scores(apply, params, other)[:kept], 3e-5) | differ(alone, 0.03)


def batch_scores(apply: Apply, params: PyTree, inputs: PyTree) -> Array:
    """`apply`'s scores in float32 or float64, rounded to the dtype in which it gives them."""
    with jax.default_matmul_precision("highest"):
        scores = apply(params, inputs)
    if scores.dtype == jnp.float64:
        return scores
    if jnp.issubdtype(scores.dtype, jnp.floating) and scores.dtype.itemsize < 4:
        own = jnp.finfo(scores.dtype)
        return jax.lax.reduce_precision(scores.astype(jnp.float32), own.nexp, own.nmant)
    return scores.astype(jnp.float32)


def row_scores(apply: Apply, params: PyTree, row: PyTree) -> Array:
    return batch_scores(apply, params, jax.tree.map(lambda leaf: leaf[None], row))[0]


def sole_top(scores: Array) -> Array:
    """The index of the one largest of (C,) scores, or `NO_CLASS` if there is none."""
    top = jnp.argmax(scores).astype(jnp.int32)
    return jnp.where((scores < scores[top]).sum() == len(scores) - 1, top, NO_CLASS)


def top_class(apply: Apply, params: PyTree, inputs: PyTree) -> Array:
    """(rows,) int32: each row's top class, or `NO_CLASS` at a tie or a NaN."""
    return by_row(lambda given, row: sole_top(row_scores(apply, given, row)), params, inputs)


def by_row(function: Callable[[PyTree, PyTree], Array], params: PyTree, inputs: PyTree) -> Array:
    """`function(params, row)` of each row alone, computed a block of rows at a time.

    An eager call loops in Python, since on a CPU convolutions are slow inside a compiled loop.
    """
    n_rows = row_count(inputs)
    size = min(BLOCK_ROWS, n_rows)
    spread = any(isinstance(x, Array) and len(x.sharding.device_set) > 1 for x in _known(inputs))
    if spread or is_staged(params, inputs):
        mapped = fresh_jit(
            lambda p, x: jax.lax.map(lambda row: function(p, row), x, batch_size=size)
        )
        return mapped(params, checked_inputs(inputs))
    block, params = fresh_jit(jax.vmap(function, (None, 0))), jax.device_put(params)
    parts = []
    for start in range(0, n_rows, size):
        first = min(start, n_rows - size)  # The last block overlaps, to keep its shape.
        found = block(params, take_rows(inputs, slice(first, first + size)))
        # Waiting for each block keeps those of a memory-mapped file from piling up.
        parts.append(jax.block_until_ready(found[start - first :] if first < start else found))
    return jnp.concatenate(parts) if is_traced(parts) else jnp.asarray(np.concatenate(parts))


def _known(tree: PyTree) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if not is_traced(leaf)]
