"""A trial that JAX cannot trace, called in Python once for each seed."""

import ast
import contextlib
import contextvars
import numbers
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from avgbound_jax.primitives.compiling import with_jax_settings
from avgbound_jax.primitives.linalg import looping_context
from avgbound_jax.sweeps.checkpoint import fingerprint, plain
from avgbound_jax.sweeps.digest import trial_digest
from avgbound_jax.sweeps.program import as_key

_KINDS = {"b": "a bool", "S": "bytes", "U": "text"} | dict.fromkeys("iufc", "a number")
# These settings of JAX change what a trial draws or computes.
_SETTINGS = "enable_x64", "threefry_partitionable", "default_prng_impl", "default_matmul_precision"


class HostProgram:
    """The counterpart of `Program`. Its results stay in NumPy, so float64 is not rounded.

    A batch holds the positions of its seeds, so that an error can name the seed.
    """

    n_devices = 1

    def __init__(self, trial: Callable[..., Any], seeds: np.ndarray, key_dtype: Any) -> None:
        self.trial, self.seeds, self.key_dtype = trial, seeds, key_dtype
        self.structure: Any = None
        self.first: dict[Any, Any] = {}  # The first seed to show each trait of a result.

    def run(self, batch: np.ndarray, args: tuple) -> Any:
        return jax.tree.map(lambda *seeds: np.stack(seeds), *(self._one(i, args) for i in batch))

    def chunk_size(self, seeds: np.ndarray, args: tuple, most: int, workers: int = 1) -> int:
        return 1

    def batches(self, seeds: np.ndarray, size: int) -> list[np.ndarray]:
        return np.split(np.arange(len(seeds)), range(size, len(seeds), size))

    def runner(self, batch: Any, args: tuple, workers: int) -> tuple[Callable[[Any], Any], int]:
        def run(batch: np.ndarray) -> Any:
            return self.run(batch, args)

        return (run if workers == 1 else _with_these_settings(run)), workers

    def describe(self, seeds: np.ndarray, args: tuple) -> dict[str, Any]:
        """Arrays, numbers and text in `args` must match. Other objects count as the trial's."""
        kinds = np.ndarray, np.generic, jax.Array, numbers.Real, str
        values = [plain(leaf) for leaf in jax.tree.leaves(args) if isinstance(leaf, kinds)]
        settings = [str(jax.config.values[f"jax_{name}"]) for name in _SETTINGS]
        return {
            "keys": fingerprint(seeds),
            "args": fingerprint([value for value in values if value.dtype != object]),
            "trial": trial_digest((self.trial, args, settings, str(self.key_dtype))),
            "software": jax.__version__,
            "host": True,
        }

    def pack(self, chunk: Any) -> list[np.ndarray]:
        """The pytree's outline as text, and then its leaves."""
        return [np.array(repr(jax.tree.map(lambda _: 0, chunk))), *jax.tree.leaves(chunk)]

    def unpack(self, arrays: list[np.ndarray], batch: np.ndarray, args: tuple) -> Any:
        """The inverse of `pack`. Raises `ValueError` if the arrays do not fit the trial."""
        try:
            structure = jax.tree.structure(ast.literal_eval(str(arrays[0])))
        except (SyntaxError, ValueError):
            # Only the trial can rebuild a class, such as a named tuple, since nothing is unpickled.
            if self.structure is None:
                self._one(batch[0], args)
            structure = self.structure
        return jax.tree.unflatten(structure, arrays[1:])

    def admit(self, chunk: Any, batch: np.ndarray) -> None:
        """Holds later results to the types and shapes of a saved chunk."""
        self._check(jax.tree.map(lambda leaf: leaf[0, ...], chunk), batch[0])

    def join(self, n_seeds: int, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts)

    def _one(self, position: int, args: tuple) -> Any:
        result = self.trial(as_key(jnp.asarray(self.seeds[position]), self.key_dtype), *args)

        def copied(path: Any, leaf: Any) -> np.ndarray:
            # The trial may write to the same array again for its next seed.
            if (array := plain(leaf).copy()).dtype.kind not in _KINDS:
                raise TypeError(
                    f"{_name(path)} of seed {position}: a host trial must return numbers, text or "
                    f"NumPy's arrays of them, got {type(leaf).__name__}: return the fields that "
                    "you need, such as its bound"
                )
            return array

        result = jax.tree.map_with_path(copied, result)
        self._check(result, position)
        self.structure = jax.tree.structure(result)
        return result

    def _check(self, result: Any, position: int) -> None:
        """Raises unless `result` stacks with those before it and no value changes on the way."""
        leaves = jax.tree.leaves_with_path(result, is_leaf=lambda leaf: leaf is None)
        found = {_name(path): _wording(leaf) for path, leaf in leaves}
        structure = jax.tree.structure(result)
        other, expected, outline = self.first.setdefault("result", (position, found, structure))
        # The longest names come first, so that the error points at result[0] and not at result.
        for name in sorted(found | expected, key=len, reverse=True):
            if found.get(name) != expected.get(name):
                raise ValueError(
                    f"{name} is {found.get(name, 'missing')} for seed {position}, but "
                    f"{expected.get(name, 'missing')} for seed {other}: every seed must return "
                    "the same types and shapes, so pad an array, or return NaN for a failure"
                )
        if structure != outline:
            raise ValueError(f"seed {position} returned {structure}, but seed {other} {outline}")
        for path, leaf in leaves:
            if leaf is not None and leaf.dtype.kind in "iufc":
                self._check_digits(_name(path), leaf, position)

    def _check_digits(self, name: str, leaf: np.ndarray, position: int) -> None:
        """Integers may stack with floats, but a float holds only 53 bits of one."""
        self.first.setdefault((name, leaf.dtype.kind), position)
        if leaf.dtype.kind in "iu" and (abs(leaf.astype(float)) >= 2**53).any():
            self.first.setdefault((name, "long"), position)
        kinds = {kind: self.first[name, kind] for kind in "iufc" if (name, kind) in self.first}
        if len(kinds) > 1 and (name, "long") in self.first:
            raise ValueError(
                f"{name} has different types for seeds {sorted(kinds.values())}, and stacking "
                f"them would round the integer of seed {self.first[name, 'long']}: give it one "
                "NumPy type, such as np.uint64"
            )


def _name(path: Any) -> str:
    return f"result{jax.tree_util.keystr(path)}"


def _wording(leaf: np.ndarray | None) -> str:
    if leaf is None:
        return "None"
    return _KINDS[leaf.dtype.kind] + (f" array of shape {leaf.shape}" if leaf.ndim else "")


def _with_these_settings(run: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`run` for another thread, under the settings that libraries keep for this one."""
    import scipy.special
    from threadpoolctl import ThreadpoolController

    context = contextvars.copy_context()  # It holds NumPy's settings, such as `errstate`.
    looping = looping_context()  # Batches of LAPACK calls on two threads can hang.
    run, special = with_jax_settings(run), scipy.special.geterr()
    sklearn = sys.modules.get("sklearn")
    options = sklearn.get_config() if sklearn else {}
    openmp = ThreadpoolController().select(user_api="openmp").lib_controllers
    limits = [(library, library.num_threads) for library in openmp]

    def settled(batch: Any) -> Any:
        with looping(), sklearn.config_context(**options) if sklearn else contextlib.nullcontext():
            scipy.special.seterr(**special)
            for library, n_threads in limits:
                library.set_num_threads(n_threads)
            return run(batch)

    return lambda batch: context.copy().run(settled, batch)
