"""One trial over many seeds, a chunk at a time."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from avgbound_jax._progress import progress
from avgbound_jax._sweeps.memory import seeds_that_fit


def sweep(
    trial: Callable[..., Any], keys: Array, *, args: tuple = (), chunk_size: int | None = None
) -> Any:
    """`trial(key, *args)` for each key, stacked over seeds. The best of K seeds needs δ/K.

    >>> keys = jax.random.split(jax.random.key(0), 5)
    >>> sweep(lambda key: jax.random.normal(key, (2,)), keys).shape
    (5, 2)
    """
    batched, n = _batched(trial), len(keys)
    size = chunk_size or seeds_that_fit(lambda k: batched.trace(keys[:k], args).jaxpr.jaxpr, n)
    chunks = [
        jax.block_until_ready(batched(keys[np.minimum(np.arange(i, i + size), n - 1)], args))
        for i in progress(range(0, n, size), "sweep")
    ]
    return jax.tree.map(lambda *parts: jnp.concatenate(parts)[:n], *chunks)


@functools.lru_cache(maxsize=32)
def _batched(trial: Callable[..., Any]) -> Any:
    return jax.jit(jax.vmap(lambda key, args: trial(key, *args), (0, None)))
