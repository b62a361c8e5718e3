"""A file's columns as the fitting pipeline takes them, and remarks on how they were read."""

import collections
import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from avgbound_jax._files import screening
from avgbound_jax._files.table import Table, listed
from avgbound_jax._fitting.columns import CellError, Column, Note
from avgbound_jax._fitting.features import Feature

_REMEDIES = {
    "keep": " (--keep keeps it)",
    "repeats": " with --group COLUMN",
    "type": ": correct it, name it with --missing, or fit with the column --categorical",
    "dates": ": pass --dates day-first or --dates month-first",
    "order": ": correct it, or pass --dates if every date is in the other order",
    "free text": ": write amounts as plain numbers, or --ignore it",
    "unseen": ": write the column as in the table that was fitted",
}


def table_columns(
    table: Table, names: Iterable[str], categorical: Collection[str] = ()
) -> list[Column]:
    """The columns called `names`, which the file may spell in another case."""
    numbers = np.where(np.isinf(table.numbers), np.nan, table.numbers)

    def column(name: str) -> Column:
        place = table.column(name)
        declared = table.declared.get(table.names[place])
        return Column(
            name,
            table.codes[:, place],
            table.texts,
            numbers,
            table.missing,
            "category" if name in categorical or declared == "category" else None,
            table.key,
            is_text=declared == "text",
            is_sparse=declared == "sparse",
        )

    return list(map(column, names))


def with_remedies(notes: Iterable[Note]) -> list[str]:
    return [note.text + _REMEDIES.get(note.topic, "") for note in notes]


@contextlib.contextmanager
def pointing_into(table: Table) -> Iterator[None]:
    """Gives a cell that cannot be read its line in the file, and the options that would help."""
    try:
        yield
    except CellError as error:
        name = table.names[table.column(error.name)]
        remedies = _REMEDIES[error.topic] + table.or_ignore(name)
        raise table.error(f"{error}{remedies}", error.row) from None


def note_reading(table: Table, features: Sequence[Feature]) -> None:
    """Notes the missing cells, and spellings that were read as one category."""
    columns = table_columns(table, [feature.name for feature in features])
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


def check_for_label(table: Table, columns: Iterable[Column], label: Column) -> None:
    """Refuses a column that is the label again, and notes one that matches it one to one."""
    labels = label.as_categories()
    n_classes = len(set(labels))
    if len(labels) < screening.ENOUGH_ROWS or n_classes < 2:
        return
    for column in columns:
        if len(np.unique(column.codes[:1000])) > 10 * n_classes:
            continue
        keys = column.as_categories()
        if (keys == labels).all():
            raise screening.copy_error(table, column.name)
        if len(set(keys)) == len(set(zip(keys, labels, strict=True))) == n_classes:
            table.notes.append(
                f"{column.name!r} matches the label one to one: if it is the label in another "
                "form, the certificate is worthless; --ignore leaves it out"
            )
