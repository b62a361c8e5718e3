"""Long loops in constant memory, which show their progress when they are run eagerly."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from avgbound_jax._primitives.precision import is_traced
from avgbound_jax._progress import progress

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
