"""Writing a file all at once or not at all."""

import os
import secrets
import stat
from collections.abc import Callable, Collection
from pathlib import Path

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
