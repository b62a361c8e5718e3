"""A labelled table as the pipeline takes it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from avgbound_jax._fitting.columns import Column
from avgbound_jax._types import Integers


@dataclass(frozen=True, kw_only=True)
class Source:
    """A labelled table, and what the user said about reading it.

    Attributes:
        columns: those that may become features.
        classes_of: gives the classes of some rows, and every row's place among them. Other
            classes take later places.
        keep: the names of columns that are features even if they look like ids.
        ignored: columns that are no features, but may show that rows share an id.
        day_first: the order of day and month in dates; None leaves it to the spent rows.
        raw: the table as the caller gave it, if the voters read that.
        groups: each row's group, numbered from 0; None if the rows are independent.
        named: gives every class in the order of its place, as a risk names it, from the classes
            that `classes_of` gave.
        waive: the doubts that the user switched off.
        check_pool: runs the doubts about the user's own fitted estimators, given the source and
            what is waived, and gives caveats for the certificate.
    """

    columns: Sequence[Column]
    label: Column
    classes_of: Callable[[Integers], tuple[Sequence[Any], Integers]]
    keep: Collection[str] = ()
    ignored: Sequence[Column] = ()
    day_first: bool | None = None
    raw: Any = None
    groups: Integers | None = None
    named: Callable[[Sequence[Any]], Sequence[Any]] = list
    waive: str | Collection[str] = ()
    check_pool: Callable[[Any, "Source", Sequence[str]], list[str]] | None = None

    @property
    def n_units(self) -> int:
        """The number of independent rows or groups."""
        return len(self.label.codes) if self.groups is None else int(self.groups.max()) + 1

    def rows_of(self, units: Integers) -> tuple[Integers, Integers | None]:
        """The rows of `units` in their order, and with groups each row's place among them."""
        if self.groups is None:
            return units, None
        places = np.full(self.n_units, len(units))
        places[units] = np.arange(len(units))
        rows = np.argsort(places[self.groups], kind="stable")
        rows = rows[places[self.groups[rows]] < len(units)]
        return rows, places[self.groups[rows]]
