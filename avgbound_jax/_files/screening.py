"""Rows and columns that are not data: indexes, identifiers, totals and copies of the label."""

import re
from collections.abc import Collection, Iterator

import numpy as np

from avgbound_jax import _cells as cells
from avgbound_jax._files.table import NO_HEADER, Table, listed
from avgbound_jax._fitting.screening import ENOUGH_ROWS, UNNAMED, names_rows

_SUMMARY = re.compile(r"((grand|sub) ?)?totals?:?|(sum|mean|average|avg|accuracy|count):?")


def check_rows(table: Table) -> None:
    """Refuses data that passed for the header, and captions or totals that would pass for data."""
    if table.dialect.header and _header_is_data(table):
        raise table.error(f"the header {listed(table.names)} looks like data: add names{NO_HEADER}")
    for row, doubt in doubtful_rows(table):
        remedy = ", or move it up" if row == -1 else ""
        raise table.error(f"this row {doubt}: delete it{remedy}", row)
    if table.blank_lines:
        table.notes.append(blank_note(table))


def blank_note(table: Table) -> str:
    count, above = len(table.blank_lines), table.blank_lines[0] - 1
    rows = f"{count:,} blank rows, the first" if count > 1 else "a blank row"
    return f"skipped {rows} after line {above}"


def doubtful_rows(table: Table) -> Iterator[tuple[int, str]]:
    """Each row that may not be data, and why."""
    for row in _possible_captions(table):
        if _is_unique(table, row):
            yield row, "looks like units or a caption"
    if len(table.codes) > 2 and _ends_in_summary(table):
        yield -1, "seems to sum up the others"


def input_columns(
    table: Table,
    label: int | None,
    ignore: Collection[str],
    keep: Collection[str],
    *,
    by_name: bool = False,
) -> list[int]:
    """The columns that hold voters or features, with a note on each that is left out unasked.

    With `by_name`, the values have no say in which columns are identifiers.
    """
    left_out = {label, *map(table.column, ignore)}
    kept = set(map(table.column, keep))
    chosen = []
    for column, name in enumerate(table.names):
        if column in left_out:
            continue
        reason = None if column in kept else _why_not_input(table, column, by_name)
        if reason is None:
            table.column(name)  # Refuses a name that two columns share.
            chosen.append(column)
        elif name or reason != "is empty":
            table.notes.append(f"left out column {column + 1}, {name!r}, which {reason}")
    if not chosen:
        raise table.error("the table has no column beside the label")
    return chosen


def copy_error(table: Table, name: str) -> ValueError:
    return table.error(
        f"column {name!r} copies the label: pass --ignore {name!r}, "
        f"or --keep {name!r} if it will be known for new rows too"
    )


def _why_not_input(table: Table, column: int, by_name: bool) -> str | None:
    name, codes = cells.fold(table.names[column]), table.codes[:, column]
    if not table.texts[codes[0]] and (codes == codes[0]).all() and UNNAMED.fullmatch(name):
        return "is empty"
    if UNNAMED.fullmatch(name):
        if all(UNNAMED.fullmatch(cells.fold(before)) for before in table.names[:column]):
            return "is an index"
        problem = f"column {column + 1} holds values but has no name: give it one"
        raise table.error(problem + table.or_ignore(table.names[column]))
    if names_rows(table.names[column]) and by_name:
        return "is named like an identifier (--keep keeps it)"
    if names_rows(table.names[column]) and len(np.unique(codes)) > max(2, 0.9 * len(codes)):
        return "identifies the rows (--keep keeps it)"
    if len(codes) >= ENOUGH_ROWS and _counts_up([table.texts[code] for code in codes[:1000]]):
        if not by_name:
            return "counts the rows (--keep keeps it)"
        table.notes.append(f"kept {table.names[column]!r}, which counts the rows: --ignore it")
    return None


def _counts_up(texts: list[str]) -> bool:
    if not (texts[0].isdecimal() and len(texts[0]) < 20):
        return False
    return all(
        text.lstrip("0") == str(n).lstrip("0") for n, text in enumerate(texts, int(texts[0]))
    )


def _header_is_data(table: Table) -> bool:
    """Whether each name is a number or a value of its own column, other than 0, 1, 2 and so on."""
    named = [(column, name) for column, name in enumerate(table.names) if name]
    for column, name in named:
        values = (table.texts[code] for code in np.unique(table.codes[:, column]))
        if not _is_number(name) and name not in values:
            return False
    return not (len(named) > 2 and _counts_up([name for _, name in named]))


def _possible_captions(table: Table) -> list[int]:
    """The rows with no number in a table of numbers, or the first row where a few words repeat."""
    wordy = np.flatnonzero(np.isnan(table.numbers)[table.codes].all(axis=1))
    if len(wordy) < len(table.codes) / 2:
        return wordy[:100].tolist()
    return [0] if wordy[0] == 0 and len(table.codes) >= 4 * len(table.texts) else []


def _is_unique(table: Table, row: int) -> bool:
    """Whether the row holds two values or more, none of which any other row has."""
    own = table.codes[row][~table.missing[table.codes[row]]]
    return len(own) > 1 and np.isin(table.codes, own).sum() == len(own)


def _ends_in_summary(table: Table) -> bool:
    """Whether the last row holds a new word such as Total, or the sums or means of the rest."""
    above, last = table.codes[:-1], table.codes[-1]
    new = np.flatnonzero(~(above == last).any(axis=0))
    if any(_SUMMARY.fullmatch(cells.fold(table.texts[code])) for code in last[new]):
        return True
    if len(above) < ENOUGH_ROWS:
        return False
    values = table.numbers[table.codes[:, new]]
    values = values[:, np.isfinite(values[-1])]
    sums = np.nansum(values[:-1], axis=0)
    matches = [np.isclose(values[-1], guess, 1e-4, 0).sum() for guess in (sums, sums / len(above))]
    return bool(max(matches) >= max(2, values.shape[1] - 1))


def _is_number(text: str) -> bool:
    return bool(cells.numeral(text, ".") or cells.numeral(text, ","))
