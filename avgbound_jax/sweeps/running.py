"""One trial over many seeds, a chunk at a time, on several threads and with checkpoints."""

import collections
import contextlib
import ctypes
import functools
import math
import operator
import os
import queue
import threading
import time
import warnings
from collections.abc import Callable, Generator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from avgbound_jax import _support
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import is_traced
from avgbound_jax.sweeps import program as inputs
from avgbound_jax.sweeps.checkpoint import Checkpoint, Doubt, plain
from avgbound_jax.sweeps.host import HostProgram
from avgbound_jax.sweeps.program import Program

FEWEST_REPLAYS, MOST_REPLAYS = 3, 8  # How many saved seeds of an unedited trial are computed again.
REPEATS = 4  # How often they are repeated, to tell a changed result from one that always varies.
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

    is_host, is_edited = isinstance(program, HostProgram), doubt is Doubt.EDITED
    doubted = _doubted(chunks, batches, is_host, is_edited) if doubt else []
    again = {place: batch for place, (batch, _) in enumerate(doubted)}
    changed, fresh = set(), {}
    with contextlib.closing(run_chunks(program, again, args, workers)) as replays:
        for place, result in _support.progress(replays, "checking", len(again), progress):
            changed |= _differing(doubted[place][1], result, exactly=is_edited)
            fresh[place] = result
            if changed and (is_edited or not is_host):
                break
    if is_host and not is_edited:
        # What differs between two calls, such as a timing, is no sign of a change.
        for place in list(fresh) * REPEATS:
            if changed:
                changed -= _differing(fresh[place], program.run(again[place], args), exactly=True)
    if changed:
        raise store.mismatch("trial", f", since {min(changed)[0]} now comes out differently")
    if isinstance(program, HostProgram):
        for index, chunk in chunks.items():
            program.admit(chunk, batches[index])
        store.accept(settings["trial"], replacing=True)
    return chunks


def _doubted(
    chunks: dict[int, Any], batches: Any, is_host: bool, is_edited: bool
) -> list[tuple[Any, Any]]:
    """The batches to compute again, each with its saved results."""
    if not is_host:
        whole = [(batches[index], chunk) for index, chunk in chunks.items()]
        return whole[: math.ceil(MOST_REPLAYS / len(batches[0]))]
    seeds = [(index, slice(i, i + 1)) for index in chunks for i in range(len(batches[index]))]
    if not is_edited:
        # A quarter of the seeds, spread from the first to the last, keeps resuming worth while.
        count = min(max(len(seeds) // 4, FEWEST_REPLAYS), MOST_REPLAYS, len(seeds))
        seeds = [seeds[i] for i in np.linspace(0, len(seeds) - 1, count, dtype=int)]
    return [(batches[i][at], jax.tree.map(operator.itemgetter(at), chunks[i])) for i, at in seeds]


def _differing(saved: Any, fresh: Any, exactly: bool) -> set[tuple[str, int]]:
    """The name and place of each entry that differs.

    Unless `exactly`, a float may be off by 1e-4 in float32 and 5e-9 in float64.
    """

    def close(old: np.ndarray, new: np.ndarray) -> Any:
        if old.shape != new.shape:
            return np.False_
        if not all(jnp.issubdtype(x.dtype, jnp.inexact) for x in (old, new)):
            return old == new
        with np.errstate(over="ignore"):  # A host trial's float is often a float32 made wider.
            narrow = all(np.array_equal(x, x.astype(np.complex64), True) for x in (old, new))
        eps = 0 if exactly else max(float(jnp.finfo(new.dtype).eps), narrow * 2.0**-23)
        return np.isclose(old.astype(complex), new.astype(complex), eps**0.5 / 3, 8 * eps, True)

    if str(jax.tree.structure(saved)) != str(jax.tree.structure(fresh)):
        return {("the result", -1)}
    pairs = zip(jax.tree.leaves_with_path(saved), jax.tree.leaves(fresh), strict=True)
    return {
        (f"result{jax.tree_util.keystr(path)}", place)
        for (path, old), new in pairs
        for place in np.flatnonzero(~close(plain(old), plain(new))).tolist()
    }


CHECKPOINTS = 16  # The fewest chunks of a sweep that is being saved, unless the caller sizes them.

_remembered_program = functools.lru_cache(maxsize=16)(Program)


def sweep(
    trial: Callable[..., Any],
    keys: Array,
    *,
    args: tuple = (),
    chunk_size: int | None = None,
    mesh: Mesh | None = None,
    checkpoint: str | os.PathLike | None = None,
    host: bool = False,
    workers: int | None = None,
    progress: bool | None = None,
) -> Any:
    """`trial(key, *args)` for each key, stacked over seeds: a `vmap` in chunks that fit memory.

    A bound holds for each seed on its own: **the best of K seeds needs δ/K**.

    As with `jax.jit`, `trial` is traced and compiled once for each function object, and the values
    it closes over are read then. Pass what varies between calls in `args`.

    Args:
        trial: a function from a key to a pytree of arrays, which is pure unless `host` is set.
        keys: K typed or raw keys, as `jax.random.split` gives them.
        args: further arguments, traced and common to all seeds. A value that JAX's precision
            would wrap, overflow or round to zero raises `ValueError`.
        chunk_size: how many seeds make one call; None chooses. It can change a result only by
            rounding, where the compiler orders a sum differently.
        mesh: spreads each chunk over all its devices. Every process of a cluster makes the same
            call and receives all the results.
        checkpoint: a folder where each finished chunk is saved. The same call resumes from it with
            identical results. Other keys, `args` or `trial` never get the saved results: the call
            raises `ValueError`, unless an edited host trial gives every one of them again. Even
            an unedited one must give three to eight of them again, in case its files changed.
        host: calls `trial` in Python for each key, with `args` as they are, so that it may use
            scikit-learn, `certify` or anything else that JAX cannot trace.
        workers: the most chunks that run at once, each on a thread. None is the number of cores
            for a pure trial on a CPU, and 1 for a host trial, which may not be thread-safe.
            The threads take the caller's JAX, NumPy, SciPy and scikit-learn settings.
        progress: whether to show a progress bar. None shows one on a terminal or in a notebook.

    Returns:
        The trial's pytree, with a first axis of length K on every array. A host trial's arrays are
        NumPy's.

    >>> keys = jax.random.split(jax.random.key(0), 5)
    >>> sweep(lambda key, scale: scale * jax.random.normal(key, (2,)), keys, args=(3.0,)).shape
    (5, 2)
    """
    if not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple, such as (n_rows,), got {type(args).__name__}")
    seeds, key_dtype = inputs.raw_seeds(keys)
    traced = is_traced(seeds, args)
    if traced and (host or checkpoint is not None):
        cause = "host=True calls Python" if host else "checkpoint writes files"
        raise TypeError(f"{cause}: call sweep outside jit, vmap and grad")
    if host and mesh is not None:
        raise ValueError("a host trial cannot run on a mesh: use workers to run seeds at once")
    store = None if checkpoint is None else Checkpoint(checkpoint)

    program: Program | HostProgram
    if host:
        program = HostProgram(trial, seeds, key_dtype)
    else:
        inputs.check_precision(args)
        # A checkpoint must describe the trial as it is now, so it never uses an earlier trace.
        make = _remembered_program if store is None and _hashable(trial) else Program
        # The first format mapped even `rbg` keys, so its remaining chunks must draw that way too.
        in_turn = inputs.is_rbg(keys) and not (store and store.unsealed)
        program = make(trial, key_dtype, mesh, in_turn)

    workers = _workers(workers, host, traced or mesh is not None)
    size = _chunk_size(program, seeds, args, chunk_size, store, workers)
    batches = program.batches(seeds, size)
    if traced:
        stacked = jax.lax.map(lambda batch: program.run(batch, args), batches)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[: len(seeds)], stacked)

    chunks = {}
    if store is not None:
        settings = {**program.describe(seeds, args), "chunk_size": size}
        chunks = saved_chunks(store, settings, program, batches, args, mesh, workers, progress)
    missing = {index: batch for index, batch in enumerate(batches) if index not in chunks}
    with contextlib.ExitStack() as stack:
        if host and store is not None:
            # A trial may change what it reads, by filling a cache or fitting a model in `args`.
            stack.callback(lambda: store.accept(program.describe(seeds, args)["trial"]))
        finished = run_chunks(program, missing, args, workers)
        stack.callback(finished.close)
        for index, chunk in _support.progress(finished, "sweep", len(missing), progress):
            chunks[index] = chunk
            if store is not None:
                store.save(index, program.pack(chunk))
    in_order = (chunks[index] for index in range(len(batches)))
    return jax.tree.map(functools.partial(program.join, len(seeds)), *in_order)


def _workers(asked: int | None, host: bool, in_one_program: bool) -> int:
    """The number of threads. They serve a lone CPU device, and not JAX's debugging modes."""
    if asked is not None:
        checks.count("workers", asked)
    if host:
        return int(asked or 1)
    settings = jax.config.values
    debugging = any(settings[f"jax_{name}"] for name in ("debug_nans", "debug_infs", "disable_jit"))
    lone_cpu = jax.default_backend() == "cpu" and jax.device_count() == 1
    if in_one_program or debugging or not lone_cpu or not jax.sharding.get_abstract_mesh().empty:
        return 1
    import joblib

    return int(asked or joblib.cpu_count())


def _chunk_size(
    program: Program | HostProgram,
    seeds: Any,
    args: tuple,
    asked: int | None,
    store: Checkpoint | None,
    workers: int,
) -> int:
    """The caller's size, the checkpoint's, or one that suits memory; a multiple of the devices."""
    if asked is not None:
        checks.count("chunk_size", asked)
        size = min(int(asked), len(seeds))
    elif store is None:
        size = program.chunk_size(seeds, args, len(seeds), workers)
    elif store.saved:
        size = store.saved["chunk_size"]
    else:
        size = program.chunk_size(seeds, args, math.ceil(len(seeds) / CHECKPOINTS))
    return program.n_devices * math.ceil(size / program.n_devices)


def _hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
