"""NumPy's files, read within a limit and never unpickled."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from avgbound_jax._files.disk import FileError
from avgbound_jax._files.table import listed

MAX_ENTRIES = 200_000_000
MAX_ARRAY_BYTES = 2**31

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, tokenize.TokenError)


def is_archive(path: Path) -> bool:
    """Whether `path` is an .npz file, whatever it is called."""
    return bool(array_names(path))


def array_names(path: Path) -> list[str]:
    """The names of the arrays in an archive; none for any other file."""
    if not path.is_file():  # Looking into a pipe would use it up.
        return []
    try:
        with zipfile.ZipFile(path) as archive:
            return [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
    except zipfile.BadZipFile as error:
        if path.suffix.lower() == ".npz":
            raise FileError(path, f"the archive is damaged or cut short ({error})") from None
        return []


def read_arrays(path: Path, names: Collection[str]) -> list[np.ndarray]:
    """The named arrays of an .npz file."""
    found = array_names(path)
    for name in names:
        if name not in found:
            raise FileError(path, f"no array is called {name!r}; it has {listed(found)}")
    with zipfile.ZipFile(path) as archive:
        return [read_array(path, zipfile.Path(archive, f"{name}.npy")) for name in names]


def read_array(path: Path, member: zipfile.Path | None = None) -> np.ndarray:
    """The array of an .npy file, or of one `member` of an archive. Its size is checked first."""
    try:
        with (member or path).open("rb") as file:
            old = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
            if (problem := _problem(math.prod(shape), dtype)) is None:
                file.seek(0)
                return np.load(file, allow_pickle=False)
    except _DAMAGE as error:
        problem = f"is damaged ({error})"
    raise FileError(path, f"{repr(member.stem) if member else 'the array'} {problem}")


def check_matrix(path: Path, n_rows: int, n_features: int) -> None:
    """Refuses to make a matrix of features that is past the limits on an array."""
    if problem := _problem(n_rows * n_features, np.dtype(float)):
        raise FileError(path, f"the matrix of {n_rows:,} rows by {n_features:,} features {problem}")


def _problem(size: int, dtype: np.dtype) -> str | None:
    if dtype.hasobject:
        return "holds pickled objects, which are never loaded: save it with .astype(str)"
    if dtype.kind not in "biufSU":
        return f"must hold numbers, booleans or text, not {dtype}"
    if size > MAX_ENTRIES:
        return f"has {size:,} entries, where the limit is {MAX_ENTRIES:,}"
    if size * dtype.itemsize > MAX_ARRAY_BYTES:
        return f"takes more than {MAX_ARRAY_BYTES >> 30} GiB, which is the limit"
    return None
