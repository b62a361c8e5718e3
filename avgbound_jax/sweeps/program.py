"""A pure trial, mapped over a chunk of seeds and spread over a mesh or a CPU's cores."""

import math
import re
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core
from jax.sharding import Mesh, PartitionSpec

from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import is_traced
from avgbound_jax.primitives.compiling import QUICK_OPTIONS, is_whole_cpu_program
from avgbound_jax.primitives.linalg import without_batches
from avgbound_jax.sweeps.checkpoint import fingerprint, is_key, library_digest, plain


def raw_seeds(keys: Array) -> tuple[Any, Any]:
    """The keys' data, (K, words), on the host unless traced; and their dtype if they are typed."""
    typed = is_key(keys)
    if not typed and getattr(keys, "dtype", None) != np.uint32:
        raise TypeError("keys must be an array of random keys: jax.random.split(key, n_seeds)")
    if keys.ndim != (1 if typed else 2) or len(keys) == 0:
        raise ValueError(
            f"keys must be a non-empty vector of keys, got shape {keys.shape}: "
            "use jax.random.split(key, n_seeds)"
        )
    seeds = jax.random.key_data(keys) if typed else keys
    return jax.device_get(seeds), keys.dtype if typed else None


def as_key(seed: Any, key_dtype: Any) -> Array:
    """The key that `raw_seeds` took apart."""
    return seed if key_dtype is None else jax.random.wrap_key_data(seed, dtype=key_dtype)


def is_rbg(keys: Array) -> bool:
    """Whether `vmap` would draw for a whole batch of these keys from the first one alone."""
    return "rbg" in str(keys.dtype if is_key(keys) else jax.config.values["jax_default_prng_impl"])


def check_precision(args: tuple) -> None:
    """Refuses 64-bit values that JAX would wrap, overflow or round to zero in 32 bits."""
    for path, leaf in jax.tree.leaves_with_path(args):
        if not isinstance(leaf, int | float | np.ndarray | np.generic):
            continue
        name, wide = f"args{jax.tree_util.keystr(path)}", np.asarray(leaf)
        if wide.dtype == object and isinstance(leaf, int):
            raise ValueError(f"{name} holds {leaf}, too large for any integer dtype: pass a float")
        checks.on_device(name, wide)
        if wide.dtype == np.float64 and (lost := (checks.narrowed(wide) == 0) & (wide != 0)).any():
            message = f"{name} holds {wide[lost][0]}, which would become 0: {checks.REMEDY}"
            if lost.sum() == np.count_nonzero(wide):
                raise ValueError(message)
            # Some negligible entries, as in an array of probabilities, may do no harm.
            warnings.warn(message, RuntimeWarning, stacklevel=3)


HOST_BYTES = 2**30
CACHE_BYTES = 2**26  # A CPU spends much of a larger chunk's time on fresh pages of memory.
LONG_PROGRAM, SHORT_WORK = 3000, 2**30  # In operations, and in bytes computed for one seed.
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


def _is_mostly_compiling(one_seed: core.Jaxpr) -> bool:
    """Whether a trial is long to compile and short to run, as a search on a small table is.

    The number of seeds has no part in it, so that a seed's result does not depend on the others.
    """
    return _length(one_seed) >= LONG_PROGRAM and _work(one_seed) <= SHORT_WORK


@_remembered
def _length(jaxpr: core.Jaxpr) -> int:
    return sum(sum(map(_length, core.jaxprs_in_params(step.params))) or 1 for step in jaxpr.eqns)


def _bytes(var: Any) -> int:
    return var.aval.size * var.aval.dtype.itemsize if hasattr(var.aval, "dtype") else 0


# The locations in a lowered program name the files of the functions that the trial called.
_LIBRARY_CALL = re.compile(
    r"avgbound_jax[/\\]+(primitives|bounds|learners|posteriors|compression)[/\\]"
)


class Program:
    """`run(seeds, args)` takes raw key data, which the host can slice and every process can hold.

    `key_dtype` is that of the trial's typed keys, or None if it takes raw ones. With `in_turn`, a
    chunk is a compiled loop over its seeds, and not a `vmap`.
    """

    def __init__(
        self, trial: Callable[..., Any], key_dtype: Any, mesh: Mesh | None, in_turn: bool = False
    ) -> None:
        # The name of this function is in the lowered text, on which saved checkpoints depend.
        def one(seed: Array, args: tuple) -> Any:
            try:
                return trial(as_key(seed, key_dtype), *args)
            except TypeError as error:
                if "trace" in str(error).lower():
                    error.add_note("To sweep a function that JAX cannot trace, pass host=True.")
                raise

        def loop(seeds: Array, args: tuple) -> Any:
            return jax.lax.map(lambda seed: self.one(seed, args), seeds)

        self.one = jax.jit(one)
        self.device = (jax.local_devices() if mesh is None else mesh.local_devices)[0]
        mapped = loop if in_turn else jax.vmap(self.one, (0, None))
        self.local = jax.jit(without_batches(mapped) if self.device.platform == "cpu" else mapped)
        self.run = self.local if mesh is None else jax.jit(_spread(self.local, mesh))
        self.quickly_compiled = jax.jit(self.run, compiler_options=QUICK_OPTIONS)
        self.n_devices = 1 if mesh is None else mesh.size

    def chunk_size(self, seeds: Any, args: tuple, most: int, workers: int = 1) -> int:
        """Up to `most` seeds, as many as suit the devices' memory and the number of threads."""
        n_seeds = math.ceil(most / self.n_devices)

        def trace(size: int) -> Any:
            return self.local.trace(seeds[:size], args).jaxpr.jaxpr

        return self.n_devices * seeds_at_once(trace, n_seeds, self.device, workers)

    def batches(self, seeds: Any, size: int) -> Any:
        """The last seed fills the last chunk, so that every chunk has the one compiled shape."""
        places = np.arange(math.ceil(len(seeds) / size) * size).reshape(-1, size)
        return seeds[np.minimum(places, len(seeds) - 1)]

    def runner(self, batch: Any, args: tuple, workers: int) -> tuple[Callable[[Any], Any], int]:
        """A function from seeds to results on the host, and how many threads may call it."""
        program = self.run
        is_alone = self.run is self.local and is_whole_cpu_program(args)
        if is_alone and _is_mostly_compiling(self.one.trace(batch[0], args).jaxpr.jaxpr):
            program = self.quickly_compiled
        if workers > 1:
            closed = jax.make_jaxpr(self.run)(batch, args)
            workers = 1 if is_traced(closed.consts) else chunks_at_once(closed.jaxpr, workers)
        if workers == 1:
            return lambda seeds: jax.device_get(program(seeds, args)), 1
        # JAX's settings belong to a thread, so the program is compiled in the caller's.
        placed, x64 = jax.device_put(args), jax.config.read("jax_enable_x64")
        compiled = program.lower(batch, placed).compile()

        def run(seeds: Any) -> Any:
            with jax.enable_x64(x64):
                return jax.device_get(compiled(seeds, placed))

        return run, workers

    def describe(self, seeds: np.ndarray, args: tuple) -> dict[str, Any]:
        """Fingerprints of all that the results depend on."""
        traced = self.one.trace(seeds[0], args)
        lowered = traced.lower()
        calls_library = _LIBRARY_CALL.search(lowered.as_text(debug_info=True))
        return {
            "keys": fingerprint(seeds),
            "args": fingerprint(args),
            # This text holds the code and the constants in it, but no file name or line number.
            "trial": fingerprint(traced.jaxpr.consts, lowered.as_text()),
            "software": jax.__version__ + (f" {library_digest()}" if calls_library else ""),
            "host": False,
        }

    def pack(self, chunk: Any) -> list[np.ndarray]:
        """Plain bytes, since NumPy cannot save every dtype of JAX."""
        return [np.frombuffer(plain(leaf).tobytes(), np.uint8) for leaf in jax.tree.leaves(chunk)]

    def unpack(self, arrays: list[np.ndarray], batch: np.ndarray, args: tuple) -> Any:
        """The inverse of `pack`. Raises `ValueError` if the arrays do not fit the trial."""

        def leaf(raw: np.ndarray, like: Any) -> Any:
            data = jax.eval_shape(jax.random.key_data, like) if is_key(like) else like
            array = raw.view(data.dtype).reshape(len(batch), *data.shape)
            return as_key(array, like.dtype if is_key(like) else None)

        shapes, structure = jax.tree.flatten(self.one.eval_shape(batch[0], args))
        leaves = [leaf(*pair) for pair in zip(arrays, shapes, strict=True)]
        return jax.tree.unflatten(structure, leaves)

    def join(self, n_seeds: int, *parts: Any) -> Array:
        on_host = isinstance(parts[0], np.ndarray)
        return jnp.asarray((np if on_host else jnp).concatenate(parts)[:n_seeds])


def _spread(batched: Callable[..., Any], mesh: Mesh) -> Callable[..., Any]:
    """Each device runs its part of the seeds by itself, and then all receive all the results."""

    def part(seeds: Array, args: tuple) -> Any:
        mine = seeds.reshape(mesh.size, -1, seeds.shape[1])[jax.lax.axis_index(mesh.axis_names)]
        return jax.lax.all_gather(batched(mine, args), mesh.axis_names, tiled=True)

    whole = PartitionSpec()
    return jax.shard_map(part, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
