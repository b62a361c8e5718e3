"""The spent rows as they are given, and as the voters are fitted on them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avgbound_jax._types import Floats, Integers, Mask

Singles = NDArray[np.float32]

# No leaf, input or class rests on fewer rows than this, or the saved vote would describe them.
FEWEST_ROWS = 3

_FOLD_ROWS = 1200  # A fold of many rows holds about this many, or a sixteenth if that is more.
_ROWS_IN_ALL_FITS = 9000  # There are fewer folds once their fits would take more rows than this.


class LabelledRows(NamedTuple):
    """Labelled rows of a table.

    Attributes:
        features: (n, d), finite or NaN for a missing value. A category is a whole number.
        categorical: (d,), true for the columns that hold categories.
        labels: (n,) class indices, from 0.
        groups: (n,) each row's group, rising from 0; None if the rows are independent.
    """

    features: Floats
    categorical: Mask
    labels: Integers
    groups: Integers | None = None

    def where(self, kept: Mask) -> "LabelledRows":
        if kept.all():  # This saves a copy of the table.
            return self
        groups = None if self.groups is None else np.unique_inverse(self.groups[kept])[1]
        return LabelledRows(self.features[kept], self.categorical, self.labels[kept], groups)


class Task(NamedTuple):
    """What each voter is fitted on.

    Attributes:
        inputs: (n, width) encoded features, which are whole numbers.
        targets: (n, C), the labels one-hot.
        folds: the rows to hold out in turn. A voter reports its scores on them in this order.
        rng: the source of every random choice.
        groups: as in `LabelledRows`. Whatever leaves rows out leaves whole groups out.
    """

    inputs: Singles
    targets: Singles
    folds: list[Integers]
    rng: np.random.Generator
    groups: Integers | None = None

    @property
    def units(self) -> Integers:
        """Each row's group, or its own number if there are none."""
        return np.arange(len(self.inputs)) if self.groups is None else self.groups

    def outside(self, fold: Integers) -> Integers:
        return np.delete(np.arange(len(self.inputs)), fold)


def stratified_folds(labels: Integers, groups: Integers | None = None) -> list[Integers]:
    """Quarters of the rows. Of many rows, fewer and smaller parts are enough to weight voters.

    A group stays whole, and goes by the label of its first row.

    >>> [fold.tolist() for fold in stratified_folds(np.array([1, 1, 1, 1, 0, 0, 0, 0]))]
    [[4, 0], [5, 1], [6, 2], [7, 3]]
    """
    n_rows = len(labels)
    firsts = labels if groups is None else labels[np.unique(groups, return_index=True)[1]]
    order = np.argsort(firsts, kind="stable")
    n_parts = min(max(n_rows // _FOLD_ROWS, 4), 16, len(order))
    n_folds = min(max(_ROWS_IN_ALL_FITS // n_rows, 1), n_parts)
    folds = [order[start::n_parts] for start in range(n_folds)]
    return folds if groups is None else [np.flatnonzero(np.isin(groups, fold)) for fold in folds]
