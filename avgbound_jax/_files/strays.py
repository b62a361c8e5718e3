"""Columns among the voters that hold something other than predictions."""

import re
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from avgbound_jax._files import cells, screening
from avgbound_jax._files.table import Table, listed

Mask = NDArray[np.bool_]

_TRUTH = re.compile(r"y|y.?(test|val|train)|(?!.*pred).*(true|truth|actual|target|label|gold).*")
_REAL = "or pass --positive CLASS if voters give numbers in [-1, 1]"


def check_voters(cast: Table, codes: np.ndarray, classes: list[str], keep: Collection[str]) -> None:
    """Checks voters against the labels in the last column. `codes` index `classes`."""
    votes, labels = codes[:, :-1], codes[:, -1]
    checked = ~np.isin(np.arange(votes.shape[1]), [cast.column(name) for name in keep])
    usual = np.isin(np.arange(len(classes)), labels) | np.array([not name for name in classes])
    foreign = ~usual[votes]
    if foreign.any():
        _check_kind(cast, foreign & checked)
        _check_classes(cast, codes, foreign & checked)
        unknown = listed([classes[code] for code in np.unique(votes[foreign])])
        cast.notes.append(
            f"no row is labelled {unknown}, so {np.count_nonzero(foreign):,} of the "
            f"{foreign.size:,} votes count as wrong"
        )
    perfect = np.flatnonzero((votes == labels[:, None]).all(axis=0) & checked)
    _check_perfect(cast, [cast.names[column] for column in perfect])


def _check_kind(cast: Table, foreign: Mask) -> None:
    """Where the labels are whole numbers, so are the votes."""
    fractions = cast.numbers - np.floor(np.where(np.isinf(cast.numbers), np.nan, cast.numbers))
    if (fractions[cast.codes[:, -1]] == 0).all():
        cast.refuse(
            foreign & (fractions != 0)[cast.codes[:, :-1]],
            f"is not a whole number like the labels: correct it, --ignore its column, {_REAL}",
        )


def _check_classes(cast: Table, codes: np.ndarray, foreign: Mask) -> None:
    """A vote may be for a class that the sample lacks, but not a column's or the table's worth."""
    votes, labels = codes[:, :-1], codes[:, -1]
    n_holders = np.bincount(np.concatenate([np.unique(column) for column in codes.T]))
    private = (foreign & (n_holders == 1)[votes]).mean(axis=0) > 0.5
    unrelated = foreign.all(axis=0) & (votes != votes[0]).any(axis=0)
    respelled = foreign.mean() > 0.2 and np.isin(labels, votes, invert=True).mean() > 0.2
    examples = listed([cast.texts[code] for code in np.unique(cast.codes[:, -1])], 3)
    cast.refuse(
        foreign & (private | unrelated | respelled),
        f"is unlike the labels ({examples}): spell the classes alike, --ignore its column "
        f"(--keep insists on it), {_REAL}",
    )


def _check_perfect(cast: Table, names: list[str]) -> None:
    """A voter may be right on every row, unless it is also named like the truth."""
    for name in names:
        if _TRUTH.fullmatch(cells.fold(name)):
            raise screening.copy_error(cast, name)
    if names and len(cast.codes) >= screening.ENOUGH_ROWS:
        cast.notes.append(
            f"right on every row: {listed(names)}; a copy of the label, or a voter trained on "
            "these rows, voids the certificate"
        )
