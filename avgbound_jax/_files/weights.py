"""A number for each voter, as weights or as a prior."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from avgbound_jax import _cells as cells
from avgbound_jax._files import arrays, layout
from avgbound_jax._files.disk import FileError, read_text
from avgbound_jax._files.table import listed

_MOST_TEXT = 8 * 2**20
_INLINE = re.compile(r"[\[(]?[-+\d.eE\s,]+[\])]?")


def read_weights(source: str, voters: Sequence[str] | None) -> np.ndarray:
    """Numbers from a list such as 1,2,1, from FILE.npy or FILE.npz[:ARRAY], or from text.

    Text holds one row or one column of numbers, in the voters' order or beside their names.
    """
    if not os.path.exists(source):
        some_number = any(cells.numeral(part, ".") for part in re.split("[][(),;]", source))
        if source != "-" and (_INLINE.fullmatch(source) or (some_number and "/" not in source)):
            return _numbers(Path(source[:40]), re.findall(r"[^][()\s,]+", source), "point")
        archive, _, name = source.rpartition(":")
        if arrays.is_archive(Path(archive)):
            return arrays.read_arrays(Path(archive), [name])[0]
    path = Path(source)
    if path.suffix.lower() == ".npy":
        return arrays.read_array(path)
    if names := arrays.array_names(path):
        if len(names) > 1 and "weights" not in names:
            raise FileError(path, f"say which array, as in {path}:{names[0]}")
        return arrays.read_arrays(path, names if len(names) == 1 else ["weights"])[0]
    return _from_text(path, voters)


def _from_text(path: Path, voters: Sequence[str] | None) -> np.ndarray:
    grid = _grid(path)
    for lines in (grid, grid.T):
        if len(lines) == 1:
            return _numbers(path, _without_title(list(lines[0])))
    known = [cells.fold(name) for name in voters or ()]
    # Names beside numbers: in two rows, or in two columns that may have a header.
    for names, values in (lines for lines in (grid, grid.T, grid[1:].T) if len(lines) == 2):
        place = {cells.fold(name): index for index, name in enumerate(names)}
        if len(names) == len(known) and place.keys() == set(known):
            return _numbers(path, list(values))[[place[name] for name in known]]
        if list(names) == [str(index) for index in range(len(names))]:
            return _numbers(path, list(values))
    naming = f", or beside each of the names {listed(voters)}" if voters else ""
    raise FileError(path, f"expected one number a voter, in one row or one column{naming}")


def _grid(path: Path) -> np.ndarray:
    """The cells of delimited text, or of a JSON list or object."""
    text = read_text(path)[0].strip()
    if len(text) > _MOST_TEXT:
        limit = f"more than {_MOST_TEXT >> 20} MiB of text, which is the limit for weights"
        raise FileError(path, f"{limit}; an .npy file may hold more")
    rows: list[list]
    if text.startswith(("[", "{")):
        try:
            found = msgspec.json.decode(text, type=list[float | str] | dict[str, float | str])
        except msgspec.DecodeError as error:
            problem = "this is not JSON with one flat list or object of numbers"
            raise FileError(path, f"{problem}: {error}") from None
        rows = [list(found), list(found.values())] if isinstance(found, dict) else [found]
    else:
        separator = layout.find_separator(text, (), header=False)[0]
        rows = [row for _, row in layout.split(text, separator) if any(map(cells.tidy, row))]
    if len({len(row) for row in rows}) != 1 or not rows[0]:
        raise FileError(path, "its rows must hold numbers, and be of one length")
    return np.array([[cells.tidy(str(cell)) for cell in row] for row in rows], object)


def _without_title(texts: list[str]) -> list[str]:
    return texts[1:] if texts[0][:1].isalpha() and cells.fold(texts[0]) != "nan" else texts


def _numbers(path: Path, texts: list[str], decimal: str | None = None) -> np.ndarray:
    try:
        mark = "," if (decimal or cells.decimal_mark(texts)) == "comma" else "."
    except ValueError:
        raise FileError(path, "write these numbers with a decimal point and no commas") from None
    numerals = [cells.numeral(text, mark) for text in texts]
    if None in numerals:
        raise FileError(path, f"{texts[numerals.index(None)]!r:.40} is not a number")
    return np.array(numerals, float)
