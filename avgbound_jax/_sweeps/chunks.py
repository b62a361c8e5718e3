"""Runs the chunks of a sweep, on several threads, and takes up those that were saved."""

import collections
import contextlib
import ctypes
import math
import queue
import threading
import time
import warnings
from collections.abc import Callable, Generator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from avgbound_jax import _progress
from avgbound_jax._sweeps.checkpoint import Checkpoint, Doubt, plain
from avgbound_jax._sweeps.host import HostProgram
from avgbound_jax._sweeps.program import Program

REPLAYED_SEEDS = 8  # How many saved seeds must come out the same under other software.
PARTING_SECONDS = 0.5  # How long a stopped sweep waits for its threads to end.

Chunks = Generator[tuple[int, Any], None, None]


def run_chunks(
    program: Program | HostProgram, batches: dict[int, Any], args: tuple, workers: int
) -> Chunks:
    """Each chunk's index and results, as soon as it is finished."""
    if not batches:
        return
    first = next(iter(batches.values()))
    run, workers = program.runner(first, args, min(workers, len(batches)))
    if workers == 1:  # The calls stay on this thread, where JAX's settings and traces are.
        yield from ((index, run(batch)) for index, batch in batches.items())
        return
    # Threads that overlap in `catch_warnings` can leave each other's filters behind.
    with warnings.catch_warnings():
        yield from _on_threads(run, batches, workers)


def _on_threads(run: Callable[[Any], Any], batches: dict[int, Any], workers: int) -> Chunks:
    """The threads are daemons, because Python would wait for an executor's even after Ctrl-C."""
    waiting = collections.deque(batches.items())
    finished: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()

    def work() -> None:
        with contextlib.suppress(IndexError, KeyboardInterrupt):  # No chunk is left to run.
            while True:
                index, batch = waiting.popleft()
                try:
                    finished.put((index, run(batch)))
                except BaseException as error:
                    waiting.clear()
                    finished.put((index, error))

    threads = [threading.Thread(target=work, daemon=True) for _ in range(workers)]
    try:
        for thread in threads:
            thread.start()
        for _ in batches:
            index, result = finished.get()
            if isinstance(result, BaseException):
                raise result
            yield index, result
    finally:
        waiting.clear()
        for thread in _lingering(threads):
            # Ctrl-C reaches only the main thread, so it is passed on.
            ident, stop = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(KeyboardInterrupt)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, stop)
        _lingering(threads)


def _lingering(threads: list[threading.Thread]) -> list[threading.Thread]:
    """Waits briefly for the threads to end, and returns those that have not."""
    deadline = time.monotonic() + PARTING_SECONDS
    for thread in filter(threading.Thread.is_alive, threads):
        thread.join(max(deadline - time.monotonic(), 0))
    return [thread for thread in threads if thread.is_alive()]


def saved_chunks(
    store: Checkpoint,
    settings: dict[str, Any],
    program: Program | HostProgram,
    batches: Any,
    args: tuple,
    mesh: Mesh | None,
    workers: int,
    progress: bool | None,
) -> dict[int, Any]:
    """The results that need not be computed again. Raises if they are another trial's."""
    doubt = store.claim(settings)
    if isinstance(program, HostProgram) and program.files.changed_since(
        store.vouched.get("files", {})
    ):
        doubt = Doubt.EDITED
    saved, chunks = store.load(len(batches)), {}
    for index, arrays in saved.items():
        with contextlib.suppress(ValueError):
            chunks[index] = program.unpack(arrays, batches[index], args)
    if doubt and len(chunks) < len(saved):
        raise store.mismatch("trial")
    if mesh is not None and mesh.is_multi_process:
        # Every process must run the same chunks from here on.
        held = multihost_utils.process_allgather(np.isin(range(len(batches)), list(chunks)))
        chunks = {index: chunk for index, chunk in chunks.items() if held[:, index].all()}

    sample = list(chunks)[: math.ceil(REPLAYED_SEEDS / len(batches[0]))]
    doubted = {Doubt.NONE: [], Doubt.SOFTWARE: sample, Doubt.EDITED: list(chunks)}[doubt]
    replays = run_chunks(program, {index: batches[index] for index in doubted}, args, workers)
    with contextlib.closing(replays):
        for index, fresh in _progress.progress(replays, "checking", len(doubted), progress):
            differing = _differing(chunks[index], fresh, exactly=doubt is Doubt.EDITED)
            if differing and doubt is Doubt.SOFTWARE and isinstance(program, HostProgram):
                # What differs between two calls, such as a timing, says nothing of the software.
                differing -= _differing(fresh, program.run(batches[index], args), exactly=True)
            if differing:
                raise store.mismatch("trial")
    if isinstance(program, HostProgram):
        for index, chunk in chunks.items():
            program.admit(chunk, batches[index])
        store.vouch_for(settings, alone=bool(doubt), files=program.files.read())
    return chunks


def _differing(saved: Any, fresh: Any, exactly: bool) -> set[int]:
    """The leaves that differ, by more than 1e-4 in float32 and 5e-9 in float64 unless `exactly`."""

    def close(old: np.ndarray, new: np.ndarray) -> bool:
        if old.shape != new.shape or not all(
            jnp.issubdtype(x.dtype, jnp.inexact) for x in (old, new)
        ):
            return np.array_equal(old, new)
        with np.errstate(over="ignore"):  # A host trial's float is often a float32 made wider.
            narrow = all(np.array_equal(x, x.astype(np.complex64), True) for x in (old, new))
        eps = 0 if exactly else max(float(jnp.finfo(new.dtype).eps), narrow * 2.0**-23)
        return np.allclose(old.astype(complex), new.astype(complex), eps**0.5 / 3, 8 * eps, True)

    (old, outline), (new, new_outline) = map(jax.tree.flatten, (saved, fresh))
    if str(outline) != str(new_outline):
        return {-1}
    return {i for i in range(len(old)) if not close(plain(old[i]), plain(new[i]))}
