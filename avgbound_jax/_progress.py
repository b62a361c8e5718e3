"""Progress bars for long work."""

from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")

QUIET_SECONDS = 3.0


def progress(
    iterable: Iterable[Item], description: str, total: int | None = None
) -> Iterable[Item]:
    """Yields from `iterable`, with a bar on stderr once the loop has run for a few seconds.

    Setting the environment variable TQDM_DISABLE=1 hides it.
    """
    from tqdm import tqdm

    return tqdm(iterable, description, total, leave=False, delay=QUIET_SECONDS, mininterval=0.5)
