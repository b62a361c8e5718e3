"""Control over what `vmap` does to a function, for work that a CPU does faster in a loop."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from avgbound_jax._primitives.sharding import is_sharded


def one_at_a_time(function: Callable, batchable: Callable) -> Callable:
    """`function`, but a loop under `vmap`: one problem stays in a CPU's cache and a batch does not.

    A batch that is sharded over devices cannot be looped over, and goes to `batchable`.
    """
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def loop(size: int, batched: list[bool], *args: Array) -> tuple[Any, Any]:
        def one(index: Array) -> Any:
            return wrapped(*(x[index] if b else x for x, b in zip(args, batched, strict=True)))

        if is_sharded(*args):
            result = jax.vmap(batchable, [0 if b else None for b in batched])(*args)
        else:
            result = jax.lax.map(one, jnp.arange(size))
        return result, jax.tree.map(lambda _: True, result)

    return wrapped


@jax.custom_batching.custom_vmap
def all_in_batch(flags: Array) -> Array:
    """`flags.all()`, over a `vmap`'s batch too, so that a `lax.cond` on it runs one branch."""
    return flags.all()


@all_in_batch.def_vmap
def _all_in_batch(size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return all_in_batch(flags), False
