"""A pure trial, mapped over a chunk of seeds and spread over a mesh or a CPU's cores."""

import math
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from avgbound_jax._primitives.linalg import without_batches
from avgbound_jax._primitives.precision import is_traced
from avgbound_jax._sweeps.checkpoint import fingerprint, is_key, library_digest, plain
from avgbound_jax._sweeps.chunk_size import chunks_at_once, seeds_at_once
from avgbound_jax._sweeps.inputs import as_key

_LIBRARY_CALL = re.compile(r"avgbound_jax[/\\]+_(primitives|bounds|learners)")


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
        if workers > 1:
            closed = jax.make_jaxpr(self.run)(batch, args)
            workers = 1 if is_traced(closed.consts) else chunks_at_once(closed.jaxpr, workers)
        if workers == 1:
            return lambda seeds: jax.device_get(self.run(seeds, args)), 1
        # JAX's settings belong to a thread, so the program is compiled in the caller's.
        placed, x64 = jax.device_put(args), jax.config.read("jax_enable_x64")
        compiled = self.run.lower(batch, placed).compile()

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
        return jax.tree.unflatten(
            structure, [leaf(*pair) for pair in zip(arrays, shapes, strict=True)]
        )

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
