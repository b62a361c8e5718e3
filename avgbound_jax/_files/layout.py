"""Where a table starts in its file, and what separates its cells."""

import csv
import io
import statistics
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from avgbound_jax import _cells as cells

# At equal merit the first wins: a file with semicolons may hold commas in its numbers.
_SEPARATORS = "\t;,| "

Row = tuple[int, list[str]]


class Header(NamedTuple):
    """The columns' `names` and their `line`; whether one was `wanted`; the fraction of rows that
    have the usual width; and whether any row stands above."""

    names: list[str]
    line: int
    wanted: bool
    even: float
    titled: bool


def split(text: str, separator: str, *, start: int = 1, strict: bool = False) -> Iterator[Row]:
    """Each row from line `start` on, after the line where it begins. Raises `csv.Error`."""
    lines: Iterator[str] = islice(io.StringIO(text, newline=None), start - 1, None)
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), 0
    try:
        for row in reader:
            if not (len(row) == 1 and row[0].startswith("```")):
                yield start + line, row
            line = reader.line_num
    except csv.Error as error:
        if strict:
            raise csv.Error(str(error), start + line) from None


def find_separator(text: str, wanted: Collection[str], *, header: bool) -> tuple[str, Header]:
    """The separator under which the first rows name a `wanted` column and have one width."""
    head = text[: 2**22]
    quoted = '\n"' in head or '\r"' in head
    trials = [(s, find_header(split(head, s), wanted, header, quoted)) for s in _SEPARATORS]
    merits = [
        (h.wanted, len(h.names) > 1 and s != " ", len(h.names) > 1, h.even) for s, h in trials
    ]
    return trials[merits.index(max(merits))]


def find_header(rows: Iterable[Row], wanted: Collection[str], named: bool, quoted: bool) -> Header:
    """The first row that names a `wanted` column and is about as full as the others."""
    found = list(islice(((n, row) for n, row in rows if any(map(cells.tidy, row))), 100))
    if not found:
        return Header([], 1, False, 0, False)
    head = [[cells.tidy(cell).removeprefix("# ") for cell in row] for _, row in found]
    width = statistics.mode(map(len, reversed(head)))  # Reversed, so that a title loses a tie.
    filled = [[cells.fold(name) for name in row if name] for row in head]
    usual, keys = min(width, statistics.median_high(map(len, filled))), set(map(cells.fold, wanted))
    merits = [
        (not keys.isdisjoint(row), len(row) >= max(usual - 1, min(usual, 2))) for row in filled
    ]
    start = merits.index(max(merits)) if named else [len(row) for row in head].index(width)
    names, *below = head[start:]
    if not named:
        names = [str(column + 1) for column in range(width)]
    elif names[0] == "#" and len(names) == width + 1:  # As NumPy writes a header.
        names = names[1:]
    elif len(names) == width - 1 and any(row[-1] for row in below):
        # R gives its row names no header. They are quoted, or count from 1.
        counted = width > 2 and [row[0] for row in below[:2]] == ["1", "2"]
        names = [""] * (quoted or counted) + names
    even = statistics.fmean(len(row) == width for row in head[start:])
    return Header(names, found[start][0], named and merits[start][0], even, start > 0)
