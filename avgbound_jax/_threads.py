"""Keeps BLAS to one thread, and leaves its limits as they were, whichever threads ask for that."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_LOCK = threading.Lock()


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Keeps BLAS to one thread: on small products its threads mostly wait for each other.

    A limit is usually the whole process's, so a library that is already at one is left alone.
    Otherwise a call that overlaps another would find that one's limit, and later restore it.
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
