"""A trial that JAX cannot trace, called in Python once for each seed.

A checkpoint knows it by a digest of what it is made of, which is the same in every process.
The digest follows the trial's code to every value that it can read: its arguments, closures and
globals, and the functions, classes and modules of the user's own that it reaches. Installed
packages count by name. Comments, docstrings, line numbers and the places of source
files are left out. Nothing is pickled: `__reduce_ex__` only tells what an object holds.

The digest cannot see into files or compiled code. So it only decides whether some of the saved
seeds are computed again or all of them.
"""

import ast
import contextlib
import contextvars
import copyreg
import dis
import functools
import hashlib
import importlib.util
import itertools
import numbers
import secrets
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from avgbound_jax.primitives.compiling import with_jax_settings
from avgbound_jax.primitives.linalg import looping_context
from avgbound_jax.sweeps.checkpoint import fingerprint, plain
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
        run = functools.partial(self.run, args=args)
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


_ATOMS = {type(None), type(...), bool, int, float, complex, str}
_READS_ANY_GLOBAL = {"globals", "eval", "exec"}


def trial_digest(value: Any) -> str:
    """The digest of `value`. What cannot be read, such as too deep a nest, counts as edited."""
    try:
        return _Walk().digest(value)
    except Exception:
        return secrets.token_hex()


class _Walk:
    def __init__(self) -> None:
        self.seen: dict[int, tuple[Any, str]] = {}  # Holding a value keeps its id from reuse.

    def digest(self, value: Any) -> str:
        if type(value) in _ATOMS:
            return hex(value) if type(value) is int else ascii(value)
        if type(value) in (bytes, bytearray):
            return hashlib.sha256(value).hexdigest()
        if id(value) not in self.seen:
            self.seen[id(value)] = value, "cycle"
            text = " ".join(map(self.digest, self._parts(value)))
            self.seen[id(value)] = value, hashlib.sha256(text.encode()).hexdigest()
        return self.seen[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        """The values on which `value`'s behaviour depends."""
        kind = type(value)
        if kind in (list, tuple):
            return [kind.__name__, *value]
        if kind in (dict, types.MappingProxyType):
            return ["dict", *itertools.chain(*value.items())]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self.digest, value))]
        if kind in (np.ndarray, np.memmap) or isinstance(value, jax.Array):
            return _array_parts(plain(value))
        if kind is types.CodeType:
            arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            return [value.co_code, value.co_consts, value.co_names, *arguments]
        if kind is types.FunctionType:
            return self._function_parts(value)
        if kind is types.MethodType:
            return [value.__func__, value.__self__]
        if kind in (staticmethod, classmethod, property):
            return [getattr(value, name, None) for name in ("__func__", "fget", "fset")]
        if isinstance(value, types.ModuleType):
            return [value.__name__] if _installed(vars(value)) else _members(value)
        if isinstance(value, type):
            if _is_library(value):
                return [value.__module__, value.__qualname__]
            return [value.__name__, value.__bases__, *_members(value)]
        return [kind, *self._state(value)]

    def _function_parts(self, function: types.FunctionType) -> list[Any]:
        cells = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                cells.append(cell.cell_contents)
        code, scope = function.__code__, function.__globals__
        if _installed(scope):
            # A wrapper, such as the result of `vmap`, closes over the user's function.
            own = _is_exported(function)
            return [scope["__name__"], code.co_qualname, function.__name__, *([] if own else cells)]
        constants = [None if x is function.__doc__ else x for x in code.co_consts]
        defaults = function.__defaults__, function.__kwdefaults__
        bare = code.replace(co_consts=tuple(constants))
        return [bare, defaults, cells, vars(function), *self._reads(code, scope)]

    def _reads(self, code: types.CodeType, scope: dict[str, Any]) -> Iterator[Any]:
        """The globals and imports that `code` names. Of `module.name`, only that name counts."""
        if _READS_ANY_GLOBAL & set(code.co_names):
            yield {name: value for name, value in scope.items() if not name.startswith("__")}
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for i, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                level, names = steps[i - 2].argval, steps[i - 1].argval
                yield self._imported(step.argval, scope, names, level)
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in scope:
                value = scope[step.argval]
                for after in itertools.islice(steps, i + 1, None):
                    own = isinstance(value, types.ModuleType) and not _installed(vars(value))
                    if not (own and after.opname in ("LOAD_ATTR", "LOAD_METHOD")):
                        break
                    value = getattr(value, after.argval, value)
                yield value
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                yield from self._reads(constant, scope)

    def _imported(self, name: str, scope: dict[str, Any], names: Any, level: int) -> Any:
        """What an import inside a function binds."""
        try:
            if not level and (spec := importlib.util.find_spec(top := name.partition(".")[0])):
                package = {"__name__": top, "__file__": spec.origin if spec.has_location else None}
                if _installed(package):
                    return None
            module = __import__(name, scope, None, names, level)
        except Exception:  # If the trial gets as far as this import, it raises the error itself.
            return None
        return [getattr(module, each, None) for each in names] if names else module

    def _state(self, value: Any) -> list[Any]:
        attributes = getattr(value, "__dict__", {})
        if "__wrapped__" in attributes and not isinstance(value, functools.partial):
            # The caches of `jit` and `functools.cache` do not count.
            functions = (x for x in attributes.values() if isinstance(x, types.FunctionType))
            own = attributes["__wrapped__"], *functions
            return [*own, *([] if _is_library(type(value)) else [attributes])]
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # A lock, a file or a connection shows no more than its attributes.
            return [attributes]
        if isinstance(reduced, str):
            return [reduced]
        return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def _is_library(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is not None and _installed(vars(module))


def _is_exported(function: types.FunctionType) -> bool:
    module = sys.modules.get(function.__module__)
    return getattr(module, function.__name__, None) is function and _installed(vars(module))


def _installed(scope: dict[str, Any]) -> bool:
    """Whether a module's globals are those of Python or of a package."""
    return _is_installed(str(scope.get("__name__")).partition(".")[0], scope.get("__file__"))


@functools.lru_cache(maxsize=4096)
def _is_installed(package: str, file: str | None) -> bool:
    if package in ("__main__", "avgbound_jax"):
        return package == "avgbound_jax"
    if file is None:  # It is built in, or is a part of a compiled package, or was made by `exec`.
        parent = getattr(sys.modules.get(package), "__file__", None)
        return _is_installed(package, parent) if parent else package in sys.stdlib_module_names
    path = Path(file)
    folders = Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]
    provided = any(folder in path.parents for folder in folders)
    return provided or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _members(holder: Any) -> list[Any]:
    """The attributes of a class or a module, but for the notes that Python keeps there."""
    return [
        (name, value)
        for name, value in sorted(vars(holder).items())
        if not name.startswith("__") or isinstance(value, types.FunctionType | staticmethod)
    ]


def _array_parts(array: np.ndarray) -> list[Any]:
    if array.dtype.names:  # The padding between fields holds arbitrary bytes.
        return [(name, array[name]) for name in array.dtype.names]
    if array.dtype.kind in "OT":
        return [array.shape, *array.ravel().tolist()]
    return [fingerprint(array)]
