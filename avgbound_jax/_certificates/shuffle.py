"""The order in which rows are split, whether or not the caller states a seed.

One fixed permutation does not put a sorted file in random order, so the key of the permutation
includes a digest of the rows. The digest ignores their order. Given the rows as a set, it is
therefore a constant, and rows that were in random order remain so. For sorted rows it is a
heuristic: each sample gets its own permutation.
"""

import collections
import hashlib
import json
from collections.abc import Iterable

import numpy as np

from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._types import Integers


def shuffled(seed: int, n_rows: int, columns: Iterable[np.ndarray]) -> Integers:
    """A permutation of the rows, keyed by `seed` and by what the `columns` hold."""
    return np.random.default_rng([seed, int(columns_digest(columns), 16)]).permutation(n_rows)


def columns_digest(columns: Iterable[np.ndarray]) -> str:
    """SHA-256 of each column's values, whatever the order of the rows or of the columns.

    Each column is sorted by itself, so one that numbers the rows cannot bring their order in.
    """
    parts = sorted(hashlib.sha256(_in_order(column)).digest() for column in columns)
    return hashlib.sha256(b"".join(parts)).hexdigest()


def some_columns(votes: Votes) -> list[np.ndarray]:
    """The labels and up to 64 voters' outputs, which is plenty to tell samples apart."""
    step = -(-votes.n_voters // 64)
    return [*votes._values[:, ::step].reshape(votes.n_rows, -1).T, votes._labels]


def _in_order(column: np.ndarray) -> bytes:
    if column.dtype.kind not in "biuf":
        return json.dumps(sorted(collections.Counter(map(str, column.tolist())).items())).encode()
    numbers = column.astype(np.float64) + 0.0
    return np.sort(numbers[~np.isnan(numbers)]).astype("<f8").tobytes()
