"""One pass over the rows, which counts all that the bounds on one vote need."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from avgbound_jax._certificates.votes.ballots import Rows
from avgbound_jax._threads import serial_blas
from avgbound_jax._types import Integers

Sums = dict[str, Any]
_BLOCKS_A_TASK = 16


def tally(votes: Any, count: Callable[[Rows], Sums], rows: Integers | None = None) -> Sums:
    """The totals of `count` over `rows`, or all rows, a block at a time. Threads split the work."""
    pieces: list[Rows] = list(votes._blocks())
    if rows is not None:
        pieces = [rows[block] for block in pieces if len(rows[block])]
    tasks = [pieces[i : i + _BLOCKS_A_TASK] for i in range(0, len(pieces), _BLOCKS_A_TASK)]
    with serial_blas(), ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        if len(tasks) == 1:
            return add(map(count, pieces))
        return add(pool.map(lambda task: add(map(count, task)), tasks))


def add(parts: Iterable[Sums]) -> Sums:
    total: Sums = {}
    for part in parts:
        total = {name: np.add(total.get(name, 0), value) for name, value in part.items()}
    return total
