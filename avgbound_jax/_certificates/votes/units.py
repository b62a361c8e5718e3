"""The units that a bound counts: rows, or groups of rows that each count once."""

import dataclasses
from typing import Any

import numpy as np

from avgbound_jax._bounds.risk import Label
from avgbound_jax._certificates import draws
from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._certificates.votes.copies import copied_rows
from avgbound_jax._types import Integers


def units(votes: Any, label: Label | None, rows: Integers | None) -> tuple[Any, Integers | None]:
    """Those of `rows` that have this label, and votes in which each group's part of them weighs 1.

    None stands for every label, and for every row.
    """
    groups = getattr(votes, "_groups", None)
    if label is None and groups is None:
        return votes, rows
    rows = np.arange(votes.n_rows) if rows is None else rows
    if label is not None:
        rows = rows[votes._labels[rows].astype(np.int64) == votes._code(label)]
    if groups is not None:
        weights = np.zeros(votes.n_rows)
        weights[rows] = 1 / np.bincount(groups[rows])[groups[rows]]
        votes = dataclasses.replace(votes, _row_weights=weights)
    return votes, rows


def counted_rows(votes: Votes) -> list[Integers | None]:
    """The rows of each count that must bear a result out: all, and then those that are no copy."""
    copies = copied_rows(votes)
    return [None, np.delete(np.arange(votes.n_rows), copies)] if len(copies) else [None]


def some_units(votes: Votes, key: str, count: int) -> Integers:
    """The rows of `count` units that the key draws."""
    drawn = draws.some_rows(key, votes.n_groups or votes.n_rows, count)
    return drawn if votes._groups is None else np.flatnonzero(np.isin(votes._groups, drawn))


def require_ungrouped(votes: Any, what: str) -> None:
    if getattr(votes, "_groups", None) is not None:
        raise ValueError(f"{what} counts rows as independent, so it takes no groups")
