"""A digest that ties a certificate to its votes. It catches mistakes; it is not a signature."""

from collections import defaultdict
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray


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
