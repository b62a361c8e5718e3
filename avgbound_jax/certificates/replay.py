"""Random draws and digests that any later release, on any machine, must reproduce.

Random number generators change between library versions, so these bits come from two fixed
functions. A key written "threefry:" and four words uses Threefry-2x32 (Salmon et al., 2011), which
the pure search can compute too. Any other key, as in version 1 files, uses SHAKE-256. Saved
certificates depend on this file's results: they must never change.
"""

import hashlib
import re
from collections import defaultdict
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._types import Floats, Integers

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


def key_text(for_votes: ArrayLike, for_rows: ArrayLike) -> str:
    """The key that a certificate records, from two words for each kind of draw."""
    return "threefry:" + np.array([for_votes, for_rows], ">u4").tobytes().hex()


def draw(key: str, trial: int, posterior: Floats, n_draws: int) -> Integers:
    """The counts of N independent draws from a posterior in multiples of 2⁻³²."""
    if words := _words(key):
        bits = _threefry(words[:2], trial, n_draws)[0]
    else:
        bits = _shake(f"draw {key} {trial}", n_draws, "<u4")
    voters = (posterior.cumsum() * 2**32).searchsorted(bits, "right")
    return np.bincount(voters, minlength=len(posterior))


def replayed(key: str, trial: int, posterior: Floats, n_draws: int) -> dict[str, Any]:
    """The fields of `Evidence` for a drawn vote, which is drawn here and not taken on trust."""
    counts = draw(key, trial, posterior, n_draws)
    return {"counts": counts, "posterior": posterior, "key": key, "trial": trial}


def some_rows(key: str, n_rows: int, count: int) -> Integers:
    """A uniformly random set of `count` rows, in order."""
    if words := _words(key):
        order = np.lexsort(_threefry(words[2:], 0, n_rows)[::-1])
    else:
        order = _shake(f"rows {key}", n_rows, "<u8").argsort(kind="stable")
    return np.sort(order[:count])


def _words(key: str) -> list[int]:
    found = re.fullmatch("threefry:" + "([0-9a-f]{8})" * 4, key)
    return [int(word, 16) for word in found.groups()] if found else []


def _threefry(words: list[int], first: int, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Both output words of 20 rounds, for the counters (first, 0) to (first, count − 1)."""
    keys = np.array([*words, words[0] ^ words[1] ^ 0x1BD11BDA], np.uint32)
    x, y = np.full(count, first, np.uint32) + keys[0], np.arange(count, dtype=np.uint32) + keys[1]
    for block in range(1, 6):
        for bits in _ROTATIONS[(block - 1) % 2]:
            x = x + y
            y = (y << bits | y >> (32 - bits)) ^ x
        x, y = x + keys[block % 3], y + keys[(block + 1) % 3] + np.uint32(block)
    return x, y


def _shake(seed: str, count: int, dtype: str) -> NDArray[Any]:
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer(hashlib.shake_256(seed.encode()).digest(size), dtype)


class Fingerprint:
    """XXH3-128 over named streams of rows, so the result does not depend on how rows are split.

    Saved certificates hold its result: what goes into it must never change.
    """

    def __init__(self) -> None:
        self._streams: defaultdict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)

    def add(self, stream: str, rows: NDArray[Any]) -> None:
        self._streams[stream].update(np.ascontiguousarray(rows, rows.dtype.newbyteorder("<")).data)

    def hexdigest(self) -> str:
        parts = sorted(f"{name}:{stream.hexdigest()}" for name, stream in self._streams.items())
        return xxhash.xxh3_128_hexdigest(",".join(parts).encode())


def digest(weights: NDArray[np.float64]) -> str:
    return xxhash.xxh3_64_hexdigest((weights + 0.0).astype("<f8").tobytes())
