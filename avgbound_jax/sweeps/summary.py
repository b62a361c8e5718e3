"""Statistics over the seeds of a sweep, and tables of them as text, Markdown, LaTeX or CSV."""

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax import _text
from avgbound_jax._support import require, write_atomically
from avgbound_jax._text import printable
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import is_traced


class Summary(NamedTuple):
    """The `mean`, standard deviation `std` and standard error `sem`, each shaped as one trial."""

    mean: Any
    std: Any
    sem: Any


def summarize(results: Any) -> Summary:
    """Reduces each array in the pytree `results` over its first axis, the K seeds of a `sweep`.

    The standard deviation divides by K − 1, so it is NaN for one seed. The standard error of the
    mean is std/√K. A NaN in any seed shows in all three. NumPy's 64-bit arrays, such as a host
    trial's results, are reduced in float64 whatever JAX's precision.

    Args:
        results: a pytree of arrays with the seeds on their first axis, as `sweep` returns it.

    Returns:
        The `mean`, the standard deviation `std` and the standard error `sem`, each a pytree shaped
        like one trial's results.

    >>> summary = summarize({"kl": jnp.array([1.0, 2.0, 3.0])})
    >>> float(summary.mean["kl"]), float(summary.std["kl"]), round(float(summary.sem["kl"]), 3)
    (2.0, 1.0, 0.577)
    """
    values = jax.tree.map(_stacked, results)
    std = jax.tree.map(_deviation, values)
    sem = jax.tree.map(lambda x, spread: spread / len(x) ** 0.5, values, std)
    return Summary(jax.tree.map(lambda x: x.mean(0), values), std, sem)


def _deviation(values: Any) -> Any:
    """NumPy would warn of a single seed, where NaN is the intended answer."""
    return values.std(0, ddof=1) if len(values) > 1 else values[0] * np.nan


def _stacked(leaf: ArrayLike) -> Array | np.ndarray:
    if np.ndim(leaf) == 0 or np.shape(leaf)[0] == 0:
        raise ValueError(
            f"results must be arrays with seeds on the first axis, got shape {np.shape(leaf)}; "
            "stack a list of trials first"
        )
    if isinstance(leaf, np.ndarray):
        if leaf.dtype.kind in "OSU":
            raise TypeError(f"results must be numbers, got {leaf.flat[0]!s:.40}; leave text out")
        if leaf.dtype != jax.dtypes.canonicalize_dtype(leaf.dtype):
            return leaf.astype(np.result_type(leaf, float))
    return checks.floating(jnp.asarray(leaf))


Labels = dict[str | int, Any]
"""What tells rows apart: a field's value under its name, and a nested key under its depth."""


class Observation(NamedTuple):
    labels: Labels
    field: str
    column: str  # The field's name, with an index if it holds an array for each seed.
    value: float


def observations(
    node: Any, by: Sequence[str] | None, labels: Labels, one_trial: bool = False
) -> Iterator[Observation]:
    """Walks lists of records and nested results, down to each seed's numbers."""
    if _is_records(node):
        records = [list(observations(record, by, labels, one_trial)) for record in node]
        if by is None:
            _refuse_alike_sweeps(records)
        yield from itertools.chain(*records)
        return
    fields = {"value": node} if (parts := _fields(node)) is None else parts
    nested = {key: x for key, x in fields.items() if _is_records(x) or _fields(x) is not None}
    arrays = {str(k): _array(k, x) for k, x in fields.items() if k not in nested and x is not None}
    text = [name for name, array in arrays.items() if array.dtype.kind in "OSU"]
    own = {name: arrays[name] for name in (text if by is None else by) if name in arrays}
    if clash := own.keys() & labels.keys():
        raise ValueError(f"two levels of the results have the label {clash.pop()!r}: rename one")
    labels, numbers = labels | own, {k: x for k, x in arrays.items() if k not in (*text, *own)}
    # Arrays that all have a first axis are a sweep's. Any others are one trial's.
    one_trial = one_trial or any(array.ndim == 0 for array in numbers.values())
    yield from _by_seed({k: x[None] if one_trial else x for k, x in numbers.items()}, labels)
    depth = sum(isinstance(name, int) for name in labels)
    for key, child in nested.items():
        keys = dict(enumerate(key if isinstance(key, tuple) else (key,), depth))
        yield from observations(child, by, labels | keys, one_trial)


def _refuse_alike_sweeps(records: list[list[Observation]]) -> None:
    """They may be more seeds of one thing, or the different things that one trial returned."""
    counts = [Counter((tuple(x.labels.items()), x.column) for x in record) for record in records]
    total = Counter(cell for record in counts for cell in record.elements())
    if any(1 < count < total[cell] for record in counts for cell, count in record.items()):
        raise ValueError(
            "two sweeps in a list have the same labels: name them in a dict, or pass by=() to pool "
            "their seeds"
        )


def _by_seed(numbers: dict[str, np.ndarray], labels: Labels) -> Iterator[Observation]:
    varying = {name: x for name, x in labels.items() if np.ndim(x)}
    lengths = {name: len(array) for name, array in (numbers | varying).items()}
    if numbers and len(set(lengths.values())) > 1:
        raise ValueError(f"results must have one entry a seed on their first axis, got {lengths}")
    # A label with further axes names them, so each of its values gets a row.
    axes = max((x.shape for x in varying.values()), key=len, default=(0,))
    for name, array in (numbers | varying).items() if numbers else ():
        n_shared = min(array.ndim, len(axes)) if name in varying else len(axes)
        if array.shape[1:n_shared] != axes[1:n_shared]:
            raise ValueError(f"{name!r} must have the labels' shape {axes}, got {array.shape}")
    for name, array in numbers.items():
        for index, value in np.ndenumerate(array.astype(float)):
            own = {k: _plain(x[index[: x.ndim]] if k in varying else x) for k, x in labels.items()}
            yield Observation(own, name, f"{name}{list(index[len(axes) :]) or ''}", float(value))


def _fields(node: Any) -> Mapping[Any, Any] | None:
    """The named parts of a mapping, named tuple or data frame, and the numbered ones of a tuple."""
    if isinstance(node, Mapping):
        return node
    if hasattr(node, "_asdict"):
        return node._asdict()
    if hasattr(node, "columns"):
        node = node.reset_index() if any(getattr(getattr(node, "index", 0), "names", ())) else node
        return {name: np.asarray(node[name]) for name in node.columns}
    if isinstance(node, tuple) or (isinstance(node, list) and any(map(np.ndim, node))):
        return dict(enumerate(node))
    return None


def _is_records(node: Any) -> bool:
    return isinstance(node, list) and all(isinstance(item, Mapping | tuple) for item in node)


def _array(name: Any, value: Any) -> np.ndarray:
    if is_traced(value):
        raise TypeError("results_table needs values: call it on a sweep's results, outside jit")
    array = np.ma.filled(value.astype(float), np.nan) if np.ma.isMA(value) else np.asarray(value)
    real = jnp.issubdtype(array.dtype, jnp.floating) or array.dtype.kind in "biu"
    odd = [] if real else [x for x in array.flat if not isinstance(x, str)]
    if odd:
        raise TypeError(
            f"{name!r} must be all numbers or all text, got {type(odd[0]).__name__}: "
            "pass the fields that you need, such as a certificate's bound"
        )
    return array


def _plain(label: Any) -> Any:
    """A label as Python's own text or number, with a float32 at its shortest spelling."""
    label = label[()] if isinstance(label, np.ndarray) else label
    if isinstance(label, float | np.floating):
        return "" if np.isnan(label) else float(str(label))
    return label.item() if isinstance(label, np.generic) else label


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
