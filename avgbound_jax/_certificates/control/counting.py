"""Bounds on the chance of an event, from the rows or the groups that show it."""

import numpy as np

from avgbound_jax._certificates.methods.method import counted_bound
from avgbound_jax._certificates.numerics.confidence import rounded_up
from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._certificates.votes.units import units
from avgbound_jax._types import Integers, Mask


class Units:
    """The rows of some votes, or their groups. None `counted` is every row."""

    def __init__(self, votes: Votes, counted: Integers | None = None) -> None:
        self.grouped = votes.n_groups is not None
        self.row_weights = units(votes, None, counted)[0]._row_weights
        if counted is not None and not self.grouped:
            self.row_weights = np.bincount(counted, minlength=votes.n_rows).astype(float)
        self.count = votes.n_rows if self.row_weights is None else round(self.row_weights.sum())

    def total(self, rows: Mask) -> float:
        return float(
            np.count_nonzero(rows) if self.row_weights is None else self.row_weights @ rows
        )

    def upper(self, rows: Mask, share: float) -> float:
        """An upper bound on the chance of the event that these rows show."""
        return rounded_up(
            counted_bound(self.total(rows), self.count, share, grouped=self.grouped)[0]
        )

    def lower(self, rows: Mask, share: float) -> float:
        return 1 - self.upper(~rows, share)
