"""JAX's persistent cache of compiled programs, for a script that asks for it."""

import contextlib
import os
import stat
from pathlib import Path

import jax

_MOST_BYTES = 256 * 2**20
_LEAST_SECONDS = 0.05  # JAX's default of 1 would leave out most of this library's programs.


def use_compilation_cache() -> None:
    """Keeps compiled programs in the user's cache folder, so that the next run starts sooner.

    Call it at the start of a script. The folder is private, damaged programs are compiled again,
    and past 256 MiB those that were used longest ago are dropped. Any of JAX's own cache settings
    that you changed stay as they are. The call does nothing if the environment variable
    AVGBOUND_CACHE is 0, or if there is no such folder that you alone can write.
    """
    import platformdirs

    settings = jax.config.values
    is_off = os.environ.get("AVGBOUND_CACHE") == "0" or not settings["jax_enable_compilation_cache"]
    if is_off or settings["jax_compilation_cache_dir"] is not None:
        return
    try:
        folder = platformdirs.user_cache_path("avgbound_jax", appauthor=False) / "compiled"
        # Without a home folder, platformdirs raises or leaves the "~" in the path.
        if not folder.is_absolute():
            return
        folder = folder.resolve()
        for part in folder.parent, folder:
            part.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(folder):
            return
        _drop_damaged(folder)
    except (OSError, RuntimeError):
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    for name, default, value in [
        ("jax_compilation_cache_max_size", -1, _MOST_BYTES),
        ("jax_persistent_cache_min_compile_time_secs", 1, _LEAST_SECONDS),
    ]:
        if settings[name] == default and name.upper() not in os.environ:
            jax.config.update(name, value)


def _is_private(folder: Path) -> bool:
    """Whether no other user can write to `folder` or replace it, and so choose what we run."""
    if os.name != "posix":
        return True
    for path in folder.parents:
        above = path.stat()
        # Many systems give each user a group of their own, which has the user's number.
        others = stat.S_IWOTH if above.st_gid == above.st_uid else stat.S_IWOTH | stat.S_IWGRP
        is_open = above.st_mode & others and not above.st_mode & stat.S_ISVTX
        if is_open or above.st_uid not in (0, os.geteuid()):
            return False
    own = folder.stat()
    return own.st_uid == os.geteuid() and not own.st_mode & (stat.S_IWOTH | stat.S_IWGRP)


def _drop_damaged(folder: Path) -> None:
    """Deletes what a kill or a full disk left unfinished, which JAX would warn of in every run.

    Only the entries that have changed since the last call are read.
    """
    import filelock

    stamp = folder / ".checked"
    with filelock.FileLock(folder / ".lockfile", timeout=10):  # JAX writes under this lock.
        checked = stamp.stat().st_mtime_ns if stamp.exists() else 0
        for entry in folder.glob("*-cache"):
            last_use = entry.with_name(entry.name.removesuffix("-cache") + "-atime")
            if entry.stat().st_ctime_ns >= checked and not _is_whole(entry):
                entry.unlink()
                last_use.unlink(missing_ok=True)
            elif not last_use.exists():  # JAX adds no program while one lacks this file.
                last_use.touch()
        stamp.touch()


def _is_whole(entry: Path) -> bool:
    """Whether JAX can unpack the entry. If it no longer offers the means, every entry passes."""
    try:
        with contextlib.suppress(ImportError):
            from jax._src.compilation_cache import decompress_executable

            decompress_executable(entry.read_bytes())
    except Exception:  # Each compression library has its own error.
        return False
    return True
