"""What a host trial is made of, as a digest that is the same in every process.

The digest follows the trial's code to every value that it can read: its arguments, closures and
globals, and the functions, classes and modules of the user's own that it reaches. Installed
packages count by name. Comments, docstrings, line numbers and the places of source
files are left out. Nothing is pickled: `__reduce_ex__` only tells what an object holds.

The digest cannot see into files or compiled code. So it only decides whether some of the saved
seeds are computed again or all of them.
"""

import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib.util
import itertools
import secrets
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from avgbound_jax.sweeps.checkpoint import fingerprint, plain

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
