"""From a sweep's results to a table of means and deviations, as text, Markdown, LaTeX or CSV."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from avgbound_jax import _text
from avgbound_jax._support import require, write_atomically
from avgbound_jax._text import printable
from avgbound_jax.primitives import checks
from avgbound_jax.sweeps.summary import Summary, observations, summarize

Rows = Sequence[Sequence[str]]
"""The header, and then the body."""

# An underscore inside a word is not emphasis. Not every Markdown lets a backslash escape the rest.
_MARKDOWN = re.compile(r"[\\`*\[\]{}|]|(?<![^\W_])_|_(?![^\W_])|(?P<entity>[&<>~$])")


def plain(rows: Rows, n_left: int) -> str:
    padded = _padded([list(map(printable, row)) for row in rows], n_left)
    return "\n".join("  ".join(row).rstrip() for row in padded)


def markdown(rows: Rows, n_left: int) -> str:
    def escaped(found: re.Match[str]) -> str:
        return f"&#{ord(found[0])};" if found["entity"] else "\\" + found[0]

    header, *body = ([_MARKDOWN.sub(escaped, printable(cell)) for cell in row] for row in rows)
    rule = ["---"] * n_left + ["--:"] * (len(header) - n_left)
    return "".join(f"| {' | '.join(row)} |\n" for row in _padded([header, rule, *body], n_left))


def latex(rows: Rows, n_left: int) -> str:
    """A `tabular` with the rules of the booktabs package."""
    from pylatexenc.latexencode import unicode_to_latex

    def escaped(cell: str) -> str:
        text = unicode_to_latex(printable(cell), unknown_char_warning=False)
        # After a row's end, [ or * would be read as its argument, and -- would become a dash.
        return re.sub(r"^ *[\[*]|-(?=-)", r"{\g<0>}", text).replace("|", r"\textbar{}")

    cells = _padded([list(map(escaped, row)) for row in rows], n_left)
    header, *body = (" & ".join(row) + r" \\" for row in cells)
    begin = rf"\begin{{tabular}}{{{'l' * n_left}{'r' * (len(cells[0]) - n_left)}}}"
    lines = begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"
    return "\n".join(lines) + "\n"


def _padded(rows: Rows, n_left: int) -> list[list[str]]:
    """Columns of even width: the first `n_left` flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    forms = [f"{'<' if index < n_left else '>'}{width}" for index, width in enumerate(widths)]
    return [list(map(format, row, forms)) for row in rows]


_TIDY = "measure", "mean", "std", "n_seeds"


@dataclass(frozen=True, repr=False, eq=False)
class ResultsTable:
    """Means and standard deviations over seeds, from `results_table`. Print it, or convert it.

    Each method that returns text also writes it to `path` in UTF-8, if one is given.
    """

    _labels: tuple[str, ...]
    _columns: tuple[str, ...]
    _rows: dict[tuple, dict[str, np.ndarray]]
    _digits: int

    def to_markdown(self, path: str | os.PathLike | None = None) -> str:
        """The table in Markdown, with mean ± deviation in each cell."""
        return _written(self._laid_out(markdown), path)

    def to_latex(self, path: str | os.PathLike | None = None) -> str:
        """The table as a LaTeX `tabular`, which needs the booktabs package."""
        return _written(self._laid_out(latex), path)

    def to_csv(self, path: str | os.PathLike | None = None) -> str:
        """The columns of `to_frame` as CSV, unrounded. No name in it runs as a formula."""
        columns = {name: list(map(str, values)) for name, values in self._tidy().items()}
        return _written(_text.to_csv(columns), path)

    def to_frame(self) -> Any:
        """A tidy pandas DataFrame: the labels, then `measure`, `mean`, `std` and `n_seeds`."""
        return require("pandas", "models").DataFrame(self._tidy())

    def __repr__(self) -> str:
        return self._laid_out(plain)

    def _repr_markdown_(self) -> str:
        return self.to_markdown()

    def _tidy(self) -> dict[str, tuple]:
        if clash := set(self._labels) & set(_TIDY):
            raise ValueError(f"a tidy table has its own column {clash.pop()!r}: rename that label")
        lines = [
            (*labels, name, *_moments(cells[name]), len(cells[name]))
            for labels, cells in self._rows.items()
            for name in self._columns
            if name in cells
        ]
        return dict(zip((*self._labels, *_TIDY), zip(*lines, strict=True), strict=True))

    def _laid_out(self, layout: Callable[[Rows, int], str]) -> str:
        """A column of counts is added where the cells do not all have the same number of seeds."""
        shown = {name: self._shown(name) for name in self._columns}
        counts = [sorted(set(map(len, cells.values()))) for cells in self._rows.values()]
        header, columns = [*self._labels, *shown], list(shown.values())
        if len(set().union(*counts)) > 1:
            header.append("seeds")
            columns.append([", ".join(map(str, sizes)) for sizes in counts])
        body = zip(self._rows, *columns, strict=True)
        lines = [[*map(str, labels), *cells] for labels, *cells in body]
        return layout([header, *lines], len(self._labels))

    def _shown(self, name: str) -> list[str]:
        """One column's cells. A value that all seeds share stands alone, and a count is whole."""
        found = [cells[name] for cells in self._rows.values() if name in cells]
        whole = all(x[0].is_integer() and x[0] > 1 and (x == x[0]).all() for x in found)
        form = f"{{:z.{0 if whole else self._digits}f}}".format

        def cell(values: np.ndarray) -> str:
            mean, std = _moments(values)
            return f"{form(mean)} ± {form(std)}" if std > 0 else form(mean)

        return [cell(cells[name]) if name in cells else "" for cells in self._rows.values()]


def results_table(
    results: Any,
    *,
    by: str | Sequence[str] | None = None,
    levels: str | Sequence[str] = (),
    columns: str | Sequence[str] | None = None,
    digits: int = 3,
) -> ResultsTable:
    """A table of each measure's mean ± standard deviation over the seeds.

    The innermost names of the results become columns. The keys above them, and any fields of text,
    become the labels of rows. As in `summarize`, the deviation divides by K − 1, and a NaN in any
    seed shows. A mean of bounds describes a method, and is not itself a certificate.

    Args:
        results: what `sweep` returns; a list of records (dicts or named tuples), each one trial's
            or one sweep's; a mapping from names to any of these; or a DataFrame of trials.
        by: the fields that label rows, which may be numbers. Records that agree on them are pooled.
            A field with a second axis, such as a trial's sample sizes, names that axis and gives
            each of its values a row. None takes every field of text.
        levels: headings for the keys of nested mappings, outermost first.
        columns: the fields to show, in order. None shows every field of numbers.
        digits: the decimal places to print.

    Returns:
        A table to print, with `to_markdown`, `to_latex`, `to_csv` and `to_frame`.

    >>> results_table({"wide": {"kl": np.array([1.0, 2, 3])}}, levels="vote", digits=1)
    vote         kl
    wide  2.0 ± 1.0
    """
    if isinstance(results, Summary):
        raise TypeError("results_table takes the results of a sweep, and not their summary")
    by, columns = (None if names is None else _names(names) for names in (by, columns))
    found = list(observations(results, by, {}))
    if not found:
        raise ValueError("results hold no numbers")
    keys = list(dict.fromkeys(key for x in found for key in x.labels))
    fields = list(dict.fromkeys(x.field for x in found))
    for argument, names, known in ("by", by, keys), ("columns", columns, fields):
        if unknown := [name for name in names or () if name not in known]:
            raise ValueError(f"{argument} names {unknown[0]!r}, but the measures are {fields}")
    headings = dict(enumerate(_names(levels)))
    labels = tuple(x if isinstance(x, str) else headings.get(x, f"level {x + 1}") for x in keys)
    if len(set(labels)) < len(labels):
        raise ValueError(f"levels must differ from each other and from the fields, got {labels}")

    place = {name: index for index, name in enumerate(columns or fields)}
    kept = [x for x in found if x.field in place]
    rows: dict[tuple, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for x in kept:
        rows[tuple(x.labels.get(key, "") for key in keys)][x.column].append(x.value)
    return ResultsTable(
        labels,
        tuple(dict.fromkeys(x.column for x in sorted(kept, key=lambda x: place[x.field]))),
        {row: {name: np.array(x) for name, x in cells.items()} for row, cells in rows.items()},
        checks.size("digits", digits, least=0),
    )


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))


def _moments(values: np.ndarray) -> tuple[float, float]:
    """The mean and deviation, which are exact for a value that all seeds share."""
    if len(values) > 1 and (values == values[0]).all():
        return float(values[0]), 0.0
    with np.errstate(invalid="ignore"):  # An infinite bound has no deviation.
        mean, std, _ = summarize(values)
    return float(mean), float(std)


def _written(text: str, path: str | os.PathLike | None) -> str:
    if path is not None:
        write_atomically(Path(path), text)
    return text
