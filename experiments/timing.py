"""Wall time, compile time and memory, measured apart."""

import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class Timing(NamedTuple):
    """The best of a few warm runs, what came before them, and the memory beyond the input."""

    result: Any
    seconds: float
    compile_seconds: float = 0
    megabytes: float | None = None


def timed(run: Callable[[], Any], repeats: int = 3) -> Timing:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = jax.block_until_ready(run())
        seconds.append(time.perf_counter() - start)
    return Timing(result, min(seconds))


def compiled(function: Callable[..., Any], *arguments: Any, repeats: int = 7) -> Timing:
    """For a pure function. Its memory is what XLA plans for temporaries and results."""
    arguments = jax.block_until_ready(jax.device_put(arguments))
    program = timed(lambda: jax.jit(function).lower(*arguments).compile(), 1)
    plan = program.result.memory_analysis()
    size = (plan.temp_size_in_bytes + plan.output_size_in_bytes) / 1e6
    warm = timed(lambda: program.result(*arguments), repeats)
    return Timing(warm.result, warm.seconds, program.seconds, size)


def swept(run: Callable[[], Any], repeats: int = 5) -> Timing:
    """For a call that compiles on its first run. Its memory is not measured."""
    first, warm = timed(run, 1), timed(run, repeats)
    return Timing(warm.result, warm.seconds, max(first.seconds - warm.seconds, 0))


def hosted(run: Callable[[], Any]) -> Timing:
    """For a call on the host. Its memory is the peak of Python's and NumPy's allocations."""
    timing = swept(run, 3)
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return timing._replace(megabytes=peak)
