"""Which of a file's rows are data, and which of its columns are voters or features."""

import collections
import dataclasses
import re
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from avgbound_jax import _text
from avgbound_jax._doubts import Note
from avgbound_jax.tables.columns import Column
from avgbound_jax.tables.features import Feature
from avgbound_jax.tables.reading.table import NO_HEADER, Table, listed
from avgbound_jax.tables.screening import ENOUGH_ROWS, UNNAMED, why_left_out

_SUMMARY = re.compile(r"((grand|sub) ?)?totals?:?|(sum|mean|average|avg|accuracy|count):?")


def check_rows(table: Table) -> None:
    """Refuses data that passed for the header, and captions or totals that would pass for data."""
    if table.dialect.header and _header_is_data(table):
        raise table.error(f"the header {listed(table.names)} looks like data: add names{NO_HEADER}")
    for row, doubt in doubtful_rows(table):
        remedy = ", or move it up" if row == -1 else ""
        raise table.error(f"this row {doubt}: delete it{remedy}", row)
    if table.blank_lines:
        count, above = len(table.blank_lines), table.blank_lines[0] - 1
        rows = f"{count:,} blank rows, the first" if count > 1 else "a blank row"
        table.notes.append(f"skipped {rows} after line {above}")


def doubtful_rows(table: Table) -> Iterator[tuple[int, str]]:
    """Each row that may not be data, and why."""
    for row in _possible_captions(table):
        if _is_unique(table, row):
            yield row, "looks like units or a caption"
    if len(table.codes) > 2 and _ends_in_summary(table):
        yield -1, "seems to sum up the others"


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
    if any(_SUMMARY.fullmatch(_text.fold(table.texts[code])) for code in last[new]):
        return True
    if len(above) < ENOUGH_ROWS:
        return False
    values = table.numbers[table.codes[:, new]]
    values = values[:, np.isfinite(values[-1])]
    sums = np.nansum(values[:-1], axis=0)
    matches = [np.isclose(values[-1], guess, 1e-4, 0).sum() for guess in (sums, sums / len(above))]
    return bool(max(matches) >= max(2, values.shape[1] - 1))


def _is_number(text: str) -> bool:
    return bool(_text.numeral(text, ".") or _text.numeral(text, ","))


def by_first_rows(column: Column) -> str | None:
    """Why a column is no input, where no rows are spent to decide that."""
    return why_left_out(column, np.arange(min(len(column.codes), 1000)))


def input_columns(
    table: Table,
    label: int | None,
    ignore: Collection[str],
    keep: Collection[str],
    why_not: Callable[[Column], str | None] = by_first_rows,
) -> list[int]:
    """The columns that hold voters or features, with a note on each that is left out unasked.

    A column with no name is an index. `why_not` judges the others.
    """
    left_out, kept = {label, *map(table.column, ignore)}, set(map(table.column, keep))
    chosen, after_a_name = [], False
    for place, name in enumerate(table.names):
        is_named = not UNNAMED.fullmatch(_text.fold(name))
        after_a_name |= is_named
        if place in left_out or table.declared.get(name) == "id":
            continue
        remark = f"left out column {place + 1}, {name!r}, which"
        if place in kept or (is_named and not (reason := why_not(table.as_column(place)))):
            chosen.append(table.column(name))  # This refuses a name that two columns share.
        elif is_named:
            table.add_notes([Note("keep", f"{remark} {reason}")])
        elif not any(table.texts[code] for code in np.unique(table.codes[:, place])):
            table.notes.extend([f"{remark} is empty"] * bool(name))
        elif after_a_name:
            problem = f"column {place + 1} holds values but has no name: give it one"
            raise table.error(problem + table.or_ignore(name))
        else:
            table.notes.append(f"{remark} is an index")
    if not chosen:
        raise table.error("the table has no column beside the label")
    return chosen


def feature_columns(
    table: Table, chosen: Sequence[int], categorical: Collection[str]
) -> list[Column]:
    """The `chosen` columns, of which the user declared some to be `categorical`."""
    declared = set(map(table.column, categorical))
    return [
        dataclasses.replace(column, kind="category") if place in declared else column
        for place, column in zip(chosen, map(table.as_column, chosen), strict=True)
    ]


def other_columns(table: Table, used: Collection[int]) -> list[Column]:
    """The columns that are not `used`, among which an id may be."""
    return [table.as_column(place) for place in sorted({*range(len(table.names))} - {*used})]


def names_in(table: Table, names: Collection[str]) -> set[str]:
    """The names as the file spells them."""
    return {table.names[table.column(name)] for name in names}


def copy_error(table: Table, name: str) -> ValueError:
    return table.error(Note("label", f"column {name!r} copies the label").worded("command", name))


def note_reading(table: Table, features: Sequence[Feature]) -> None:
    """Notes the missing cells, and spellings that were read as one category."""
    columns = table.as_columns(feature.name for feature in features)
    if gaps := {column.name: n for column in columns if (n := column.gaps().sum())}:
        total, where = sum(gaps.values()), listed(list(gaps))
        table.notes.append(f"kept the rows with missing cells, {total:,} in all, under {where}")
    for feature, column in zip(features, columns, strict=True):
        if feature.kind == "category" and table.dialect.match is None:
            spellings = collections.defaultdict(list)
            for code in np.unique(column.codes[~column.gaps()]):
                spellings[table.key(table.texts[code])].append(table.texts[code])
            if merged := next((texts for texts in spellings.values() if len(texts) > 1), None):
                table.notes.append(
                    f"read {listed(merged)} under {feature.name!r} as one category: if they "
                    "differ, fit with --match exact"
                )
