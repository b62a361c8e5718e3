"""The classes that a table's cells name, however each is spelled."""

import collections
import re
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from avgbound_jax import _cells as cells
from avgbound_jax._files.table import Table, listed

# Spellings that may well be different classes: a and A, 01 and 1, 1.10 and 1.1.
_MAY_DIFFER = re.compile(r"(?!no$|ok$)[^\W\d]{1,2}|0\d+|\d+\.\d*[1-9]0+", re.IGNORECASE)


def read_classes(table: Table, known: Sequence[str] = ()) -> tuple[NDArray[np.integer], list[str]]:
    """Each cell's class index, and the classes' names: those `known`, then the others.

    The others are spelled as the last column mostly spells them, and ordered as by `hard_votes`.
    """
    keys = [table.key(text) for text in table.texts]
    counts = np.bincount(table.codes[:, -1], minlength=len(keys))
    spelling = {keys[code]: str(table.texts[code]) for code in np.argsort(counts, kind="stable")}
    names = {_saved_key(table, name): name for name in known}
    for key in sorted(spelling.keys() - names.keys(), key=lambda key: _order(key, spelling[key])):
        names[key] = spelling[key] if _saved_key(table, spelling[key]) == key else key
    place = {key: index for index, key in enumerate(names)}
    places = np.array([place[key] for key in keys], np.min_scalar_type(len(names)))
    return places[table.codes], list(names.values())


def is_ordered(classes: list[str]) -> bool:
    """Whether `read_classes` or NumPy could have put the classes in this order."""
    by_value = sorted(classes, key=lambda name: _order(cells.key(name), name))
    by_spelling = sorted(classes, key=lambda name: _order(name, name))  # As with --match exact.
    return classes in (by_value, by_spelling, sorted(classes))


def check_labels(labels: Table) -> None:
    """Refuses a one-column table with a gap, or with two spellings that may be two classes."""
    labels.refuse(
        labels.missing[labels.codes],
        "is a missing label: fill it in or delete the row (--missing says which values are gaps)",
    )
    spellings = collections.defaultdict(list)
    for text in labels.texts:
        spellings[labels.key(text)].append(text)
    for first, second, *rest in (texts for texts in spellings.values() if len(texts) > 1):
        if labels.dialect.match is None and any(map(_MAY_DIFFER.fullmatch, [first, second, *rest])):
            raise labels.error(
                f"the labels hold both {first!r} and {second!r}: pass --match exact if these are "
                "two classes, or --match loose if they are one"
            )
        if not cells.numeral(first, labels.mark):
            labels.notes.append(f"read the labels {first!r} and {second!r} as one class")
    _note_rare(labels, [texts[0] for texts in spellings.values() if len(texts) == 1])


def _note_rare(labels: Table, spellings: Collection[str]) -> None:
    """Notes the classes of one row, which are often typing errors."""
    counts = dict(zip(labels.texts, np.bincount(labels.codes[:, 0]), strict=True))
    rare = [text for text in spellings if counts[text] == 1]
    if rare and len(labels.codes) >= 5 * len(counts):
        labels.notes.append(f"only one row is labelled {listed(rare)}: check the spelling")


def _saved_key(table: Table, name: str) -> str:
    """A saved number has a decimal point, whatever the table's mark."""
    return name if table.dialect.match == "exact" else cells.key(name)


def _is_number(key: str) -> bool:
    return cells.numeral(key, ".") == key


def _order(key: str, spelling: str) -> tuple[bool, float, str]:
    return (False, float(key), spelling) if _is_number(key) else (True, 0, spelling)
