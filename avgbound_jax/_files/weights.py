"""A number for each voter, as weights or as a prior."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from avgbound_jax._files import arrays, cells, layout
from avgbound_jax._files.disk import FileError, read_text
from avgbound_jax._files.table import listed

_INLINE = re.compile(r"[\[(]?[-+\d.eE\s,]+[\])]?")


def read_weights(source: str, voters: Sequence[str] | None) -> np.ndarray:
    """Numbers from a list such as 1,2,1, from FILE.npy or FILE.npz[:ARRAY], or from text.

    Text holds one row or one column of numbers, in the voters' order or beside their names.
    """
    if not os.path.exists(source):
        if _INLINE.fullmatch(source):
            return _numbers(Path(source[:40]), re.findall(r"[^][()\s,]+", source), ".")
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
    text = read_text(path).strip()
    if text.startswith("["):  # A JSON list.
        return _numbers(path, re.findall(r"[^][\s,]+", text), ".")
    separator = layout.find_layout(text, (), header=False).separator
    rows = [list(map(cells.tidy, row)) for _, row in layout.rows(text, separator, strict=False)]
    if len({len(row) for row in rows}) != 1:
        raise FileError(path, "its rows differ in length")
    grid = np.array(rows, object)
    for lines in (grid, grid.T):
        if len(lines) == 1:
            return _numbers(path, _without_title(list(lines[0])))
    known = [cells.fold(name) for name in voters or ()]
    pairs = [lines for lines in (grid, grid.T) if len(lines) == 2]
    for names, values in pairs:
        values = _without_title(list(values))
        names = [cells.fold(name) for name in names[len(names) - len(values) :]]
        if known and sorted(names) == sorted(known):
            position = {name: i for i, name in enumerate(names)}
            return _numbers(path, values)[[position[name] for name in known]]
    naming = f", or beside each of the names {listed(voters)}" if voters else ""
    raise FileError(path, f"expected one number a voter, in one row or one column{naming}")


def _without_title(texts: list[str]) -> list[str]:
    return texts[1:] if texts[0][:1].isalpha() and cells.fold(texts[0]) != "nan" else texts


def _numbers(path: Path, texts: list[str], mark: str | None = None) -> np.ndarray:
    try:
        mark = mark or cells.decimal_mark(texts)
    except ValueError:
        raise FileError(path, "write these numbers with a decimal point and no commas") from None
    numerals = [cells.numeral(text, mark) for text in texts]
    if None in numerals:
        raise FileError(path, f"{texts[numerals.index(None)]!r:.40} is not a number")
    return np.array(numerals, float)
