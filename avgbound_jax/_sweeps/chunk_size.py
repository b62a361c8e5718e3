"""How many seeds and chunks to run at once, judged from the traced program without compiling it."""

import math
import weakref
from collections.abc import Callable
from typing import Any

from jax.extend import core

HOST_BYTES = 2**30
CACHE_BYTES = 2**26  # A CPU spends much of a larger chunk's time on fresh pages of memory.
SHARED_PART = 0.01  # Work that does not depend on the seed, as a part of a chunk's work.

# A call out of XLA may wait for XLA's pool of threads from inside it, so two at once could hang.
# LAPACK does not, once `without_batches` has given it one matrix at a time.
_CALLS_OUT = {"fft", "ffi_call", "pure_callback"}


def chunks_at_once(jaxpr: core.Jaxpr, workers: int) -> int:
    """How many threads, up to `workers`, may run this program at the same time."""
    if jaxpr.effects or _calls_out(jaxpr):
        return 1
    return max(min(workers, 2 * HOST_BYTES // max(peak_bytes(jaxpr), 1)), 1)


def seeds_at_once(
    trace: Callable[[int], core.Jaxpr], n_seeds: int, device: Any, workers: int = 1
) -> int:
    """The size of equal chunks that fit `device`, given the program for any number of seeds.

    There are enough chunks to keep `workers` threads busy, unless most of their work would then
    be the part that all seeds have in common.
    """
    if n_seeds == 1:
        return 1
    whole = trace(n_seeds)
    workers = 1 if _calls_out(whole) else workers
    if workers == 1 and peak_bytes(whole) <= CACHE_BYTES:
        return n_seeds
    # What the seeds have in common is needed at any chunk size, so only the rest counts.
    single = trace(1)
    seed_bytes = max(peak_bytes(whole) - peak_bytes(single), 1) / (n_seeds - 1)
    size = (device.memory_stats() or {}).get("bytes_limit", 2 * HOST_BYTES) / 2 / seed_bytes
    if device.platform == "cpu":
        seed_work = max(_work(whole) - _work(single), 1) / (n_seeds - 1)
        common_seeds = _work(single) / seed_work - 1  # The common work, counted in seeds.
        size = min(size, max(CACHE_BYTES / seed_bytes, common_seeds / SHARED_PART))
        workers = max(min(workers, int(n_seeds / max(common_seeds, 1))), 1)
    n_chunks = workers * math.ceil(n_seeds / max(int(size), 1) / workers)
    return math.ceil(n_seeds / n_chunks)


def _remembered(measure: Callable[[core.Jaxpr], int]) -> Callable[[core.Jaxpr], int]:
    """Measures each program once. JAX keeps its traces, so a repeated sweep meets the same ones."""
    known: weakref.WeakKeyDictionary[core.Jaxpr, int] = weakref.WeakKeyDictionary()
    return lambda jaxpr: known[jaxpr] if jaxpr in known else known.setdefault(jaxpr, measure(jaxpr))


@_remembered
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


@_remembered
def _calls_out(jaxpr: core.Jaxpr) -> bool:
    return any(
        step.primitive.name in _CALLS_OUT
        or any(map(_calls_out, core.jaxprs_in_params(step.params)))
        for step in jaxpr.eqns
    )


@_remembered
def _work(jaxpr: core.Jaxpr) -> int:
    """Bytes computed in all. A loop of unknown length counts once."""
    return sum(
        step.params.get("length", 1) * sum(map(_work, core.jaxprs_in_params(step.params)))
        or sum(map(_bytes, step.outvars))
        for step in jaxpr.eqns
        if step.primitive.name not in ("broadcast_in_dim", "iota")
    )


def _bytes(var: Any) -> int:
    return var.aval.size * var.aval.dtype.itemsize if hasattr(var.aval, "dtype") else 0
