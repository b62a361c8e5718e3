"""Formats that declare their columns: Parquet, ARFF and LIBSVM."""

import collections
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from avgbound_jax._extras import require
from avgbound_jax._files import disk
from avgbound_jax._files.disk import FileError
from avgbound_jax._files.table import MAX_CELL_LENGTH, Declared, check_shape
from avgbound_jax._learners.pools.columns import text as text_of

# After any comments and rows of zeros, a whole line of labels and pairs such as 3:0.5.
_LIBSVM = re.compile(
    r"(?:[ \t]*+(?:#.*+|[-+.\deE]*+)[ \t\r]*+\n)*+"
    r"[ \t]*+(?:[-+]?\d++(?:\.\d*+)?(?:[eE][-+]?\d++)?,?)++"
    r"(?:[ \t]++(?:\d++|qid):[-+.\w]++)++[ \t\r]*+(?:#|\n|$)"
)
_ARFF = re.compile(r"(?:\s*%.*)*+\s*@(?:relation|attribute)\s", re.I)
_ARFF_KEYWORD = re.compile(r"^[ \t]*(@relation|@attribute)[ \t]+", re.I | re.M)
_ARFF_TYPE = re.compile(r"""^(@attribute (?:'[^'\n]*'|"[^"\n]*"|[^\s{]+))[ \t]*(.*)""", re.I | re.M)


class Typed(NamedTuple):
    """The columns' `names`, the types `declared` for some, and the `rows` after their lines."""

    names: list[str]
    declared: dict[str, Declared]
    rows: Iterable[tuple[int, Sequence[Any]]]


def is_arff(text: str) -> bool:
    return bool(_ARFF.match(text))


def is_libsvm(text: str) -> bool:
    return bool(_LIBSVM.match(text))


def read_arff(path: Path, text: str) -> Typed:
    """Dense or sparse rows. A nominal attribute is categories, even if its values are numbers."""
    import arff

    # liac-arff takes no tab after a keyword and no dates, and it cuts the fraction off an integer.
    def attribute(match: re.Match[str]) -> str:
        kind = re.sub(r"(?i)^(integer|real|numeric)\b.*", "numeric", match[2].rstrip())
        return match[1] + " " + re.sub(r"(?i)^(date|string)\b.*", "string", kind)

    text = _ARFF_TYPE.sub(attribute, _ARFF_KEYWORD.sub(r"\1 ", text))
    check_shape(path, 0, len(_ARFF_KEYWORD.findall(text)) - 1)
    line = 0

    def lines() -> Iterator[str]:
        nonlocal line
        for content in io.StringIO(text, newline=None):
            line += 1
            yield content

    def rows(data: Iterator[list]) -> Iterator[tuple[int, list]]:
        try:
            for row in data:
                yield line, [text_of(x) if isinstance(x, float) and x % 1 == 0 else x for x in row]
        except (arff.ArffException, ValueError) as error:
            raise refusal(error) from None

    def refusal(error: Exception) -> FileError:
        cause = re.sub(r"(?<!^)(?=[A-Z])", " ", type(error).__name__).lower()
        return FileError(path, f"this cannot be read as ARFF ({cause})", line)

    try:
        found = arff.load(lines(), return_type=arff.DENSE_GEN)
    except (arff.ArffException, ValueError) as error:
        raise refusal(error) from None
    kinds = dict(found["attributes"])
    check_shape(path, max(text.count("\n"), text.count("\r")) - line, len(kinds))
    declared: dict[str, Declared] = {n: "category" for n in kinds if isinstance(kinds[n], list)}
    declared |= {name: "text" for name in kinds if kinds[name] == "STRING"}
    return Typed(list(kinds), declared, rows(found["data"]))


def libsvm_matrix(path: Path, text: str) -> tuple[Any, np.ndarray, range]:
    """The sparse features, the labels, and the indices from the first to the highest."""
    from sklearn.datasets import load_svmlight_file

    try:
        features, labels = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    except (OverflowError, ValueError) as error:
        problem = f"this cannot be read as LIBSVM with one label a row ({error})"
        raise FileError(path, problem) from None
    first = int(features.indices.min(initial=1) > 0)  # The format counts from 1, but some from 0.
    return features, labels, range(first, features.shape[1])


def read_libsvm(path: Path, text: str, only: Collection[str] | None) -> Typed:
    """The column `label`, and one named by each index, or by each among `only`."""
    features, labels, span = libsvm_matrix(path, text)
    indices = span if only is None else sorted({int(name) for name in only if name.isdecimal()})
    check_shape(path, len(labels), len(indices) + 1)
    places = {index: place for place, index in enumerate(indices, 1)}
    lines = (n for n, line in enumerate(text.split("\n"), 1) if line.partition("#")[0].strip())

    def rows() -> Iterator[list]:
        for label, (start, stop) in zip(labels, itertools.pairwise(features.indptr), strict=True):
            row: list = [text_of(label), *["0"] * len(places)]
            pairs = features.indices[start:stop].tolist(), features.data[start:stop].tolist()
            for index, value in zip(*pairs, strict=True):
                if index in places:
                    row[places[index]] = text_of(value) if value % 1 == 0 else value
            yield row

    names = list(map(str, indices))
    declared: dict[str, Declared] = dict.fromkeys(names, "sparse")
    return Typed(["label", *names], declared, zip(lines, rows(), strict=False))


class Parquet:
    """An open Parquet file, with the `names` of its columns."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._arrow, self._parquet = (require(x, "tables") for x in ("pyarrow", "pyarrow.parquet"))
        self._path, self._file, self._table = path, file, self._parquet.ParquetFile(file)
        self._schema, sizes = self._table.schema_arrow, self._table.metadata
        check_shape(path, sizes.num_rows, sizes.num_columns)
        # pandas stores a frame's nameless index under this name.
        self.names = [name for name in self._schema.names if not name.startswith("__index_level_")]
        self._chunks = collections.defaultdict(list)
        for group in map(sizes.row_group, range(sizes.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                self._chunks[chunk.path_in_schema].append(chunk)

    def read(self, unused: Collection[str], needed: Collection[str]) -> Typed:
        """Measures the columns, and then reads them. An `unused` one that cannot be is empty."""
        room, chosen = disk.MAX_TEXT_BYTES, []
        for name in sorted(dict.fromkeys(self.names), key=unused.__contains__):
            try:
                room -= self._size(name, room)
                chosen.append(name)
            except OverflowError as problem:
                if name not in unused:
                    remedy = "" if name in needed else f": leave it out with --ignore {name!r}"
                    raise FileError(self._path, f"column {name!r} {problem}{remedy}") from None
        notes = (self._schema.pandas_metadata or {}).get("columns", ())
        factors = {note["field_name"] for note in notes if note["pandas_type"] == "categorical"}
        declared: dict[str, Declared] = {}
        for field in map(self._schema.field, chosen):
            if self._arrow.types.is_dictionary(field.type) or field.name in factors:
                declared[field.name] = "category"
            elif "string" in str(field.type):
                declared[field.name] = "text"
        return Typed(self.names, declared, enumerate(self._rows(chosen), 2))

    def _rows(self, chosen: list[str]) -> Iterator[tuple]:
        size = max(1, 2**20 // len(self.names))
        for batch in self._table.iter_batches(size, columns=chosen, use_threads=False):
            found = dict(zip(batch.schema.names, batch.columns, strict=True))
            empty = [None] * batch.num_rows
            cells = (found[name].to_pylist() if name in found else empty for name in self.names)
            yield from zip(*cells, strict=True)

    def _size(self, name: str, room: int) -> int:
        """The column's bytes with repeated text written out. Raises `OverflowError` if refused."""
        if len(self._schema.get_all_field_indices(name)) > 1:
            raise OverflowError("is there twice")
        kind = self._schema.field(name).type
        if (kind := getattr(kind, "storage_type", kind)).num_fields:
            raise OverflowError("holds lists or records, and a cell must hold one value")
        chunks, written = self._chunks[name], 0
        stored = sum(chunk.total_uncompressed_size for chunk in chunks)
        if stored <= room and chunks and re.search("string|binary", str(kind)):
            for lengths in self._lengths(name):
                if lengths.max(initial=0) > MAX_CELL_LENGTH:
                    raise OverflowError(f"has a cell of more than {MAX_CELL_LENGTH:,} bytes")
                if (written := written + int(lengths.sum())) > room:
                    break
        if max(stored, written) > room:
            limit = f"{disk.MAX_TEXT_BYTES >> 20} MiB, which is the limit"
            raise OverflowError(f"takes the table past {limit}")
        return max(stored, written)

    def _lengths(self, name: str) -> Iterator[np.ndarray]:
        """The bytes in each cell of a column of text, found without repeating any text."""
        chunks, sizes = self._chunks[name], self._table.metadata
        if chunks[0].physical_type == "FIXED_LEN_BYTE_ARRAY":
            leaves = map(sizes.schema.column, range(sizes.num_columns))
            width = next(leaf.length for leaf in leaves if leaf.path == chunks[0].path_in_schema)
            yield np.broadcast_to(width, sizes.num_rows)
            return
        length, size = require("pyarrow.compute", "tables").binary_length, 2**20
        is_delta = any(x.startswith("DELTA") for chunk in chunks for x in chunk.encodings)
        # Arrow gives no dictionary for these two, but no cell is longer than its whole chunk.
        if plain := is_delta or hasattr(self._schema.field(name).type, "storage_type"):
            size = max(1, 2**26 // max(chunk.total_uncompressed_size for chunk in chunks))
        options = {"metadata": sizes, "read_dictionary": None if plain else [name]}
        table = self._parquet.ParquetFile(self._file, **options)
        for batch in table.iter_batches(size, columns=[name], use_threads=False):
            cells = getattr(batch[0], "storage", batch[0])
            if self._arrow.types.is_dictionary(cells.type):
                yield length(cells.dictionary).take(cells.indices).drop_null().to_numpy()
            else:
                yield length(cells.cast(self._arrow.large_binary())).drop_null().to_numpy()
