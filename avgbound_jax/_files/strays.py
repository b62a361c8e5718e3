"""Columns among the voters that hold something other than predictions."""

import re
from collections.abc import Collection

import numpy as np

from avgbound_jax import _cells as cells
from avgbound_jax._files import screening
from avgbound_jax._files.table import Table, listed
from avgbound_jax._types import Mask

_TRUTH = re.compile(r"y|y.?(test|val|train)|(?!.*pred).*(true|truth|actual|target|label|gold).*")
_REAL = "or pass --positive CLASS if voters give numbers in [-1, 1]"


def check_voters(
    table: Table,
    codes: np.ndarray,
    classes: list[str],
    keep: Collection[str],
    waived: Collection[str],
) -> list[str]:
    """Checks voters against the labels in the last column. `codes` index `classes`.

    It returns the doubts that `keep` waives.
    """
    votes, labels = codes[:, :-1], codes[:, -1]
    checked = ~np.isin(np.arange(votes.shape[1]), [table.column(name) for name in keep])
    usual = np.isin(np.arange(len(classes)), labels) | np.array([not name for name in classes])
    foreign = ~usual[votes]
    if foreign.any():
        _check_kind(table, foreign & checked)
        _check_classes(table, codes, foreign & checked)
        unknown = listed([classes[code] for code in np.unique(votes[foreign])])
        table.notes.append(
            f"no row is labelled {unknown}, so {np.count_nonzero(foreign):,} of the "
            f"{foreign.size:,} votes count as wrong"
        )
    perfect = np.flatnonzero((votes == labels[:, None]).all(axis=0))
    if "leaks" not in waived:
        _check_perfect(table, [table.names[column] for column in perfect if checked[column]])
    return ["leaks"] * any(_TRUTH.fullmatch(cells.fold(table.names[column])) for column in perfect)


def _check_kind(table: Table, foreign: Mask) -> None:
    """Refuses a vote that is not a whole number, where all the labels are."""
    fractions = table.numbers - np.floor(np.where(np.isinf(table.numbers), np.nan, table.numbers))
    if (fractions[table.codes[:, -1]] == 0).all():
        table.refuse(
            foreign & (fractions != 0)[table.codes[:, :-1]],
            f"is not a whole number like the labels: correct it, --ignore its column, {_REAL}",
        )


def _check_classes(table: Table, codes: np.ndarray, foreign: Mask) -> None:
    """A few votes may be for a class that no label has. Most of a column or a table may not."""
    votes, labels = codes[:, :-1], codes[:, -1]
    n_holders = np.bincount(np.concatenate([np.unique(column) for column in codes.T]))
    private = (foreign & (n_holders == 1)[votes]).mean(axis=0) > 0.5
    unrelated = foreign.all(axis=0) & (votes != votes[0]).any(axis=0)
    respelled = foreign.mean() > 0.2 and np.isin(labels, votes, invert=True).mean() > 0.2
    examples = listed([table.texts[code] for code in np.unique(table.codes[:, -1])], 3)
    table.refuse(
        foreign & (private | unrelated | respelled),
        f"is unlike the labels ({examples}): spell the classes alike, --ignore its column "
        f"(--keep insists on it), {_REAL}",
    )


def _check_perfect(table: Table, names: list[str]) -> None:
    """A voter may be right on every row, unless it is also named like the truth."""
    for name in names:
        if _TRUTH.fullmatch(cells.fold(name)):
            raise screening.copy_error(table, name)
    if names and len(table.codes) >= screening.ENOUGH_ROWS:
        table.notes.append(
            f"right on every row: {listed(names)}; a copy of the label, or a voter trained on "
            "these rows, voids the certificate"
        )
