"""A user's model on labelled rows: its checks, its losses, and long loops over them.

Every program that calls the model is made by `fresh_jit`, so none is an earlier model's.
"""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from avgbound_jax._support import progress
from avgbound_jax.posteriors.normal import dtype_of
from avgbound_jax.primitives import checks, scoring
from avgbound_jax.primitives.batching import is_sharded, replicated
from avgbound_jax.primitives.checks import is_traced
from avgbound_jax.primitives.compiling import is_staged
from avgbound_jax.primitives.divergences import kl_inverse
from avgbound_jax.primitives.scoring import BLOCK_ROWS, Apply, PyTree, fresh_jit

Loss = Callable[[Array, PyTree], ArrayLike]
Waive = str | Collection[str]

_LOSS_ROUNDING = 1e-6


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Model:
    """A checked `apply` with its rows, as one argument for a jitted function.

    Attributes:
        apply: gives each row's output, which is (C,) scores unless there is a `loss`.
        loss: the caller's loss of one row's output and label, or None for the error.
        convolves: whether `apply` holds a convolution, which a CPU runs slowly in a compiled loop
            or for a batch of weights.
        inputs: a pytree of arrays, with the rows on the first axis. Only they may be sharded.
        labels: int32 classes, or with a `loss` a pytree of targets. They are 0 in padding.
        mask: True for the rows that count.
        valid: False if a check failed under a trace, where it could not raise.
    """

    apply: Apply = dataclasses.field(metadata={"static": True})
    loss: Loss | None = dataclasses.field(metadata={"static": True})
    convolves: bool = dataclasses.field(metadata={"static": True})
    inputs: PyTree
    labels: PyTree
    mask: Array
    valid: Array

    @property
    def n_rows(self) -> Array:
        return self.mask.sum(dtype=jnp.int32)

    def take(self, rows: Array) -> "Model":
        """The same model on the rows with these indices."""
        inputs, labels, mask = taken((self.inputs, self.labels, self.mask), rows)
        return dataclasses.replace(self, inputs=inputs, labels=labels, mask=mask)

    def outputs(self, params: PyTree) -> Array:
        """Every row's output, whose gradient needs the memory of only one block of rows."""

        def in_blocks(params: PyTree, inputs: PyTree) -> Array:
            if scoring.row_count(inputs) <= 8 * BLOCK_ROWS:
                return scoring.batch_scores(self.apply, params, inputs)
            one = jax.checkpoint(functools.partial(scoring.row_scores, self.apply, params))
            return jax.lax.map(one, inputs, batch_size=2 * BLOCK_ROWS)

        return over_rows(in_blocks, params, self.inputs)

    def row_loss(self, output: Array, label: PyTree) -> Array:
        """One row's loss. A tie is an error, and a NaN costs 1. A loss outside [0, 1] gives NaN."""
        if self.loss is None:
            return (scoring.sole_top(output) != label).astype(output.dtype)
        value = jnp.asarray(self.loss(output, label)).astype(output.dtype).reshape(())
        inside = jnp.where(abs(value - 0.5) <= 0.5 + _LOSS_ROUNDING, value.clip(0, 1), jnp.nan)
        return jnp.where(has_nan((value, output, label)), 1, inside)

    def each_row(self, function: Callable[[Array, PyTree], Array], params: PyTree) -> Array:
        """`function` of each row's output and label. The output is computed for that row alone."""

        def one(params: PyTree, row: PyTree) -> Array:
            return function(scoring.row_scores(self.apply, params, row[0]), row[1])

        return over_rows(functools.partial(scoring.by_row, one), params, (self.inputs, self.labels))

    def mean(self, values: Array) -> Array:
        """The mean of losses over the rows that count, which are on the last axis."""
        total = jnp.where(self.mask[(None,) * (values.ndim - 1)], values, 0).sum(-1)
        return jnp.minimum(total / self.n_rows.astype(values.dtype), 1)

    def trainable(self, params: PyTree) -> "tuple[Array, Model]":
        """Which rows give a gradient, and the model, invalid if its loss is seen to leave [0, 1].

        One row with a NaN would make the gradient of them all NaN. The bounds still count it.
        """

        def judged(output: Array, label: PyTree) -> Array:
            is_number = (output < jnp.inf).all() & ~has_nan(label)
            return jnp.stack([is_number, jnp.isnan(self.row_loss(output, label))])

        def is_finite(_: None, row: PyTree) -> Array:
            return ~jnp.stack([jnp.isinf(leaf).any() for leaf in jax.tree.leaves(row)]).any()

        usable, outside = (self.each_row(judged, params) & self.mask[:, None]).T
        usable &= over_rows(jax.vmap(is_finite, (None, 0)), None, self.inputs)
        model = dataclasses.replace(self, valid=self.valid & ~outside.any())
        return jnp.where(usable.any(), usable, self.mask), model

    def or_nan(self, value: Array) -> Array:
        """`value`, or NaN if a traced argument was bad."""
        return jnp.where(self.valid, value, jnp.nan)


def require_unit_loss(is_inside: Array) -> None:
    if not is_traced(is_inside) and not is_inside:
        raise ValueError(
            "loss must lie in [0, 1] on every row: divide it by a limit that is stated in advance, "
            "and take the minimum of that and 1"
        )


@jax.jit
def has_nan(tree: PyTree) -> Array:
    floats = (x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating))
    return jnp.array([jnp.isnan(leaf).any() for leaf in floats], bool).any()


def checked_model(
    apply: Apply,
    given: PyTree,
    params: PyTree,
    inputs: PyTree,
    labels: PyTree,
    loss: Loss | None,
    mask: ArrayLike | None,
    waive: Waive,
) -> Model:
    """Checks the arguments, trying `apply` at `params`. The distributions `given` hold no NaN.

    `params` should be a random draw: at a mean of zero every row may have the same scores, which
    would hide an `apply` that mixes rows.
    """
    inputs = scoring.checked_inputs(inputs)
    n_rows = scoring.row_count(inputs)
    is_padded, mask = mask is not None, _whole(checks.mask(mask, n_rows))
    probed = probe(inputs, mask)

    def padded(leaf: Any) -> Array:
        leaf = _whole(checks.on_device("labels", leaf))
        if leaf.shape[:1] != (n_rows,):
            raise ValueError(
                f"labels must hold one target for each row, got the shape {leaf.shape}"
            )
        return where_rows(mask, leaf, jnp.zeros_like(leaf)) if is_padded else leaf

    if loss is None:
        n_classes = scoring.class_count(apply, params, probed)
        classes = padded(labels) if is_padded else labels
        labels, valid = map(_whole, scoring.checked_labels(classes, n_rows, n_classes))
    else:
        labels = jax.tree.map(padded, labels, is_leaf=lambda x: isinstance(x, list))
        valid, loss = jnp.array(True), _checked_loss(loss, apply, params, probed, labels)
    valid &= scoring.treats_rows_alone(apply, params, probed, waive) & mask.any() & ~has_nan(given)
    if not is_traced(valid) and not valid:
        raise ValueError("the prior and the posterior must hold no NaN")
    apply = functools.partial(apply)  # This can be hashed, and JAX has never seen it.
    convolves = "conv_general_dilated" in str(jax.make_jaxpr(apply)(params, probed))
    return Model(apply, loss, convolves, inputs, labels, mask, valid)


def _checked_loss(loss: Loss, apply: Apply, params: PyTree, inputs: PyTree, labels: PyTree) -> Loss:
    if not (callable(loss) and callable(apply)):
        raise TypeError(
            "loss and apply must be functions, of (output, target) and (params, inputs)"
        )
    outputs = jax.eval_shape(lambda: apply(params, inputs))
    if getattr(outputs, "shape", ())[:1] != (scoring.row_count(inputs),):
        raise ValueError(f"apply must return one array with an output a row, got {outputs!s:.200}")
    output, first = jnp.zeros(outputs.shape[1:], dtype_of(params)), taken(labels, 0)
    value = jax.eval_shape(lambda: jnp.asarray(loss(output, first)))
    if value.size != 1:
        raise ValueError(f"loss must give one number for one row, got the shape {value.shape}")
    return functools.partial(loss)


@jax.jit
def probe(inputs: PyTree, mask: Array) -> PyTree:
    """A few of the rows that count, evenly spaced, on which to try `apply`."""
    places = jnp.linspace(0, 1, min(len(mask), 16), dtype=jnp.float32)
    last = jnp.maximum(mask.sum() - 1, 0).astype(places.dtype)
    return taken(inputs, indices_of(mask)[(places * last).round().astype(jnp.int32)])


def indices_of(mask: Array) -> Array:
    """The indices at which `mask` is True, followed by the others."""
    return jnp.argsort(~mask, stable=True).astype(jnp.int32)


def taken(tree: PyTree, rows: ArrayLike) -> PyTree:
    """These rows of each leaf, whole on every device."""
    return jax.tree.map(lambda leaf: leaf.at[rows].get(out_sharding=replicated(leaf)), tree)


def where_rows(kept: Array, leaf: Array, other: Array) -> Array:
    return jnp.where(kept.reshape(-1, *[1] * (leaf.ndim - 1)), leaf, other)


def _whole(array: Array) -> Array:
    return jax.reshard(array, replicated(array)) if is_sharded(array) else array


def over_rows(function: Callable[[PyTree, PyTree], Array], params: PyTree, rows: PyTree) -> Array:
    """`function(params, rows)`. On a mesh's explicit axes, each device takes its own rows."""
    spread = [jax.typeof(leaf).sharding for leaf in jax.tree.leaves(rows) if is_sharded(leaf)]
    if not spread:
        return function(params, rows)
    mesh, part, whole = spread[0].mesh, PartitionSpec(spread[0].spec[0]), PartitionSpec()
    mapped = jax.shard_map(
        function, mesh=mesh, in_specs=(whole, part), out_specs=part, check_vma=False
    )
    return _whole(mapped(params, jax.reshard(rows, NamedSharding(mesh, part))))


def centred(scores: Array, axis: int) -> tuple[Array, Array]:
    """Scores less their mean over the classes, and which are above −∞, which rules a class out."""
    allowed = scores != -jnp.inf
    scores = jnp.where(allowed, scores, 0)
    return jnp.where(allowed, scores - scores.mean(axis, keepdims=True, where=allowed), 0), allowed


def best_lambda(error: Array, nats: Array, n_rows: Array) -> tuple[Array, Array]:
    """The λ at which Catoni's form meets kl⁻¹(error, nats/m), and that bound."""
    m = n_rows.astype(error.dtype)
    error = jnp.clip(error, 0.1 / m, 0.9)
    bound = kl_inverse(error, nats / m)
    logit = jax.scipy.special.logit
    return logit(jnp.minimum(bound, 0.999)) - logit(error), bound


@functools.partial(jax.jit, static_argnums=1)
def fresh_key(key: Array, tag: int, *given: PyTree) -> Array:
    """A key of its own for each use, and for each value of the arrays `given`.

    A prior or posterior may be centred on an earlier draw from the same key. Drawing that noise
    again would void the bound.
    """
    digest = jnp.uint32(tag)
    for leaf in jax.tree.leaves(given):
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            continue
        words = jax.lax.bitcast_convert_type(leaf.astype(jnp.float32), jnp.uint32).ravel()
        words = (words ^ words >> 15) * (2 * jnp.arange(len(words), dtype=jnp.uint32) + 1)
        digest = digest * np.uint32(0x9E3779B1) + (words ^ words >> 13).sum(dtype=jnp.uint32)
    return jax.random.fold_in(jax.random.fold_in(key, tag), digest)


State = TypeVar("State")

_PARTS = 50


def repeat(
    step: Callable[..., State],
    state: State,
    n_steps: int,
    what: str,
    *fixed: Any,
    prepare: Callable[..., State] = lambda state, *_: state,
    pauses: Sequence[int] = (),
    singly: bool = False,
) -> State:
    """Applies `state = step(index, state, *fixed)` for each index below `n_steps`.

    An eager loop runs in parts of one compiled program, so that a bar can follow it and Ctrl-C can
    stop it. Each part begins with `state = prepare(state, *fixed)`, and one begins at each of the
    `pauses`. With `singly`, a CPU is given one step at a time, and no compiled loop.
    """
    staged = is_staged(state, fixed)
    singly = singly and jax.default_backend() == "cpu" and not staged
    n_parts = 1 if staged else n_steps if singly else min(n_steps, _PARTS)
    edges = np.union1d(np.linspace(0, n_steps, n_parts + 1).round(), pauses).astype(np.int32)
    spans = np.stack([edges[:-1], edges[1:]], 1)

    def part(state: State, span: Any, fixed: Any) -> State:
        state = prepare(state, *fixed)
        if singly:
            return step(span[0], state, *fixed)
        return jax.lax.fori_loop(span[0], span[1], lambda i, now: step(i, now, *fixed), state)

    if staged:
        return jax.lax.scan(lambda now, span: (part(now, span, fixed), None), state, spans)[0]
    program = fresh_jit(part)
    for span in progress(spans, what):
        state = jax.block_until_ready(program(state, span, fixed))
    return state
