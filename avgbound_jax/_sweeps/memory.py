"""How many seeds fit in memory at once, judged from the traced program without compiling it."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

HOST_BUDGET = 2**30


def seeds_that_fit(trace: Callable[[int], core.Jaxpr], n_seeds: int) -> int:
    """The size of the fewest equal chunks that fit, given the program for any number of seeds."""
    whole, budget = peak_bytes(trace(n_seeds)), _budget()
    if whole <= budget or n_seeds == 1:
        return n_seeds
    # What the seeds share is needed at any chunk size, so only the rest counts.
    per_seed = max(whole - peak_bytes(trace(1)), 1) / (n_seeds - 1)
    n_chunks = math.ceil(n_seeds / max(budget // per_seed, 1))
    return math.ceil(n_seeds / n_chunks)


def peak_bytes(jaxpr: core.Jaxpr) -> int:
    """The most bytes alive at once if nothing were fused, which the compiler mostly improves on."""
    last_use = {id(var): i for i, step in enumerate(jaxpr.eqns) for var in step.invars}
    last_use |= {id(var): len(jaxpr.eqns) for var in jaxpr.outvars}
    freed = [0] * (len(jaxpr.eqns) + 1)
    alive = peak = 0
    for i, step in enumerate(jaxpr.eqns):
        inner = max(map(peak_bytes, core.jaxprs_in_params(step.params)), default=0)
        peak = max(peak, alive + max(inner, sum(map(_bytes, step.outvars))))
        for var in step.outvars:
            alive += _bytes(var)
            freed[last_use.get(id(var), i)] += _bytes(var)
        alive -= freed[i]
    return peak


def _bytes(var: Any) -> int:
    return var.aval.size * var.aval.dtype.itemsize if hasattr(var.aval, "dtype") else 0


def _budget() -> int:
    """Half of an accelerator's memory. A CPU reports none, and gains little from large chunks."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit", 2 * HOST_BUDGET) // 2
