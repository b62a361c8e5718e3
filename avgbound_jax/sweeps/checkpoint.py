"""A folder that holds the finished chunks of one sweep."""

import collections
import contextlib
import enum
import functools
import hashlib
import io
import json
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from avgbound_jax._support import write_atomically

VERSION = 1
_CAUSES = {
    "version": "another version of the checkpoint format",
    "keys": "other keys",
    "args": "other args",
    "chunk_size": "another chunk size (leave chunk_size out to take the saved one)",
    "trial": "another trial (its code, the data that it reads, the precision or a package)",
}


class Doubt(enum.IntEnum):
    """Why saved results may not be the trial's own, which only computing them again can settle."""

    NONE = 0
    UNSEEN = 1  # A package or a file may have changed, so some seeds are computed again.
    EDITED = 2  # A host trial's code has changed, or a value that it reads, so all of them are.


class Checkpoint:
    """The settings in `sweep.json`, and a file `chunk-*.npz` of plain arrays for each chunk.

    Attributes:
        saved: the settings with which the folder began, or none if it is new.
        digests: the digests of the host trials that are known to give the saved chunks.
    """

    def __init__(self, folder: str | os.PathLike) -> None:
        self.folder = Path(folder)
        self.saved = self._read_settings()
        self.digests: list[str] = self.saved.pop("vouched", {}).get("trials", [])

    @property
    def unsealed(self) -> bool:
        """Whether the folder has the first format, which records no software and seals no chunk."""
        return bool(self.saved) and "software" not in self.saved

    def claim(self, settings: dict[str, Any]) -> Doubt:
        """Records the settings in a new folder, or raises if the folder holds another sweep."""
        settings = {"version": VERSION, **settings}
        other_software = self.saved.get("software", jax.__version__) != settings["software"]
        in_doubt = other_software or settings["host"]
        for name in _CAUSES if self.saved else ():
            if self.saved.get(name) != settings[name] and not (name == "trial" and in_doubt):
                raise self.mismatch(name)
        if self.saved and self.saved.get("host", False) != settings["host"]:
            raise self.mismatch("trial")
        if not (self.saved and self._has_chunks()):
            self.folder.mkdir(parents=True, exist_ok=True)
            self.saved, self.digests = settings, [settings["trial"]] if settings["host"] else []
            self._write_settings()
        if not settings["host"]:
            return Doubt.NONE if self.saved["trial"] == settings["trial"] else Doubt.UNSEEN
        is_edited = self.digests and settings["trial"] not in self.digests
        return Doubt.EDITED if is_edited else Doubt.UNSEEN

    def accept(self, digest: str, replacing: bool = False) -> None:
        """Records that the host trial with this digest gives the saved chunks.

        An edited trial is `replacing` the earlier ones, whose later seeds might differ.
        """
        if digest not in self.digests:
            self.digests = [digest] if replacing else [*self.digests, digest]
            self._write_settings()

    def save(self, index: int, arrays: list[np.ndarray]) -> None:
        np.savez(file := io.BytesIO(), *arrays, seal=self._seal(index, arrays))
        write_atomically(self._path(index), file.getvalue())

    def load(self, n_chunks: int) -> dict[int, list[np.ndarray]]:
        """The arrays of each chunk that is intact and in its own place."""
        chunks, contents = {}, {}
        for index in range(n_chunks):
            # Damage can raise almost any error in zipfile or NumPy, and each has the same remedy.
            with contextlib.suppress(Exception):
                content = io.BytesIO(self._path(index).read_bytes())
                saved = dict(np.load(content, allow_pickle=False))
                seal = saved.pop("seal", None)
                arrays = [saved[f"arr_{i}"] for i in range(len(saved))]
                if self.unsealed if seal is None else seal == self._seal(index, arrays):
                    chunks[index] = arrays
                    contents[index] = fingerprint(arrays) if self.unsealed else index
        # An unsealed chunk does not record its place, so equal ones may be copies and are dropped.
        copies = collections.Counter(contents.values())
        return {index: chunks[index] for index in chunks if copies[contents[index]] == 1}

    def mismatch(self, setting: str, sign: str = "") -> ValueError:
        return self._refusal(f"was saved with {_CAUSES[setting]}{sign}")

    def _seal(self, index: int, arrays: list[np.ndarray]) -> str:
        """A digest that ties a chunk's contents to its place in this sweep."""
        return fingerprint(arrays, json.dumps([index, self.saved], sort_keys=True))

    def _has_chunks(self) -> bool:
        return any(self.folder.glob("chunk-*.npz"))

    def _read_settings(self) -> dict[str, Any]:
        # Another process may be starting this sweep. It writes the settings before any chunk, so
        # looking for chunks first never finds them without their settings.
        has_chunks = self._has_chunks()
        try:
            saved = json.loads((self.folder / "sweep.json").read_bytes())
        except FileNotFoundError:
            if has_chunks:
                raise self._refusal("holds chunks but no sweep.json") from None
            return {}
        except NotADirectoryError:
            raise ValueError(f"checkpoint must be a folder, but {self.folder} is a file") from None
        except ValueError:
            saved = None
        size = saved.get("chunk_size") if isinstance(saved, dict) else None
        if not isinstance(size, int) or size < 1:
            raise self._refusal("holds a sweep.json that is not a sweep's settings")
        return saved

    def _write_settings(self) -> None:
        vouched = {"vouched": {"trials": self.digests}} if self.digests else {}
        write_atomically(self.folder / "sweep.json", json.dumps(self.saved | vouched, indent=1))

    def _path(self, index: int) -> Path:
        return self.folder / f"chunk-{index:06}.npz"

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"the checkpoint {self.folder} {cause}: give another folder, or delete this one"
        )


def fingerprint(tree: Any, text: str = "") -> str:
    """A digest of `text` and of every array in `tree`, with its shape and dtype."""
    digest = hashlib.sha256(text.encode())
    for array in map(plain, jax.tree.leaves(tree)):
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


@functools.cache
def library_digest() -> str:
    """A digest of this package's source."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return fingerprint([np.fromfile(path, np.uint8) for path in sources])


def is_key(value: Any) -> bool:
    """Whether `value` holds typed random keys, which NumPy cannot."""
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def plain(leaf: Any) -> np.ndarray:
    """`leaf` on the host, or its raw data if it holds typed keys."""
    return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
