"""Plumbing that every layer shares: optional imports, progress bars, threads and safe writes."""

import contextlib
import functools
import importlib
import os
import secrets
import stat
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from threadpoolctl import ThreadpoolController


class MissingExtraError(ImportError):
    """An optional dependency is not installed; the message says how to install it."""


def require(module: str, extra: str) -> ModuleType:
    """Imports `module`, which the package's `extra` provides."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise MissingExtraError(
            f"{package} is not installed: run `pip install {package}`, "
            f"or install avgbound_jax with its [{extra}] extra"
        ) from error


Item = TypeVar("Item")

QUIET_SECONDS = 3.0


def progress(
    iterable: Iterable[Item], description: str, total: int | None = None, show: bool | None = None
) -> Iterable[Item]:
    """Yields from `iterable`, with a bar on stderr once the loop has run for a few seconds.

    The bar appears only on a terminal or in a notebook, so that logs stay clean. `show`, or else
    the environment variable AVGBOUND_PROGRESS (1 or 0), shows it at once or hides it.
    """
    if show is None:
        show = {"1": True, "0": False}.get(os.environ.get("AVGBOUND_PROGRESS", ""))
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if show is None else show):
        return iterable
    from tqdm import tqdm

    delay = 0 if show else QUIET_SECONDS
    return tqdm(iterable, description, total, leave=False, delay=delay, mininterval=0.5)


_LOCK = threading.Lock()


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Keeps BLAS to one thread: on small products its threads mostly wait for each other.

    The limit usually belongs to the process, so a library already at one thread is left alone.
    Otherwise the second of two overlapping calls would restore the first one's limit for good.
    """
    with _LOCK:
        threaded = [one["filepath"] for one in _blas().info() if one["num_threads"] != 1]
        limit = _blas().select(filepath=threaded).limit(limits=1)
    with limit:
        yield


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (SciPy has a BLAS of its own, which is found only if loaded.)

    return ThreadpoolController().select(user_api="blas")


# Called just before a file is replaced. The command line stops heeding Ctrl-C from then on.
BEFORE_REPLACING: list[Callable[[], object]] = []


def write_atomically(
    path: Path, content: str | bytes, sources: Collection[os.stat_result] = ()
) -> None:
    """Replaces `path` with `content`, in UTF-8 if it is text. A failure leaves the old file.

    The file keeps its permissions, less any for those who may not read one of its `sources`.
    """
    data = content.encode() if isinstance(content, str) else content
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        path.write_bytes(data)
        return
    for hook in BEFORE_REPLACING:
        hook()
    target = path.resolve()
    draft = target.with_name(f".avgbound-{secrets.token_hex(8)}.tmp")
    try:
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
        start = (0o666 if mode is None else mode) & _allowed(sources)
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, start)) as file:
            made = os.fstat(file.fileno())
            wanted = (mode or stat.S_IMODE(made.st_mode)) & _allowed(sources, made.st_gid)
            if wanted != stat.S_IMODE(made.st_mode):
                draft.chmod(wanted)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _allowed(sources: Collection[os.stat_result], group: int | None = None) -> int:
    """The permission bits that a file of this `group` may have, given who can read `sources`."""
    allowed = 0o7777
    for source in sources:
        if not source.st_mode & stat.S_IROTH:
            allowed &= ~stat.S_IRWXO
            if group not in (None, source.st_gid):  # Its members are others to the source.
                allowed &= ~stat.S_IRWXG
        if not source.st_mode & stat.S_IRGRP:
            allowed &= ~stat.S_IRWXG
    return allowed
