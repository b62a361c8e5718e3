"""The spent rows, and their features as inputs on one scale: small whole numbers, none missing."""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy import special

from avgbound_jax._types import Floats, Integers, Mask

Singles = NDArray[np.float32]

# No leaf, input, category or class rests on fewer rows than this, or a saved vote would show them.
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


UNIT = 256  # An indicator is 0 or UNIT.
_DEVIATION = 0.7 * UNIT  # A number then adds about as much to a distance as a category does.
_QUANTILES = (1 - np.cos(np.linspace(0, np.pi, 33))) / 2  # They are denser in the tails.
_WIDEST_GAP = 200
_COMMON, _MANY_CATEGORIES = 30, 24  # With fewer rows, a category's class rates are mostly noise.

Index = Annotated[int, msgspec.Meta(ge=0)]
Level = Annotated[int, msgspec.Meta(gt=-(2**18), lt=2**18)]


class Curve(msgspec.Struct, frozen=True, tag="curve"):
    """A number, read off the line through the points (knots, levels), and `missing` for NaN."""

    column: Index
    knots: tuple[float, ...]
    levels: tuple[Level, ...]
    missing: Level

    def __post_init__(self) -> None:
        rising = np.isfinite(self.knots).all() and list(self.knots) == sorted(set(self.knots))
        if not rising or not 0 < len(self.knots) == len(self.levels):
            raise ValueError("a curve needs rising knots, and a level for each")

    def __call__(self, values: Floats) -> Floats:
        levels = np.rint(np.interp(values, self.knots, self.levels))
        return np.where(np.isfinite(levels) & ~np.isnan(values), levels, self.missing)


class Indicator(msgspec.Struct, frozen=True, tag="indicator"):
    """`level` where the column holds `value`, and 0 elsewhere. None stands for a missing value."""

    column: Index
    value: float | None
    level: Level = UNIT

    def __call__(self, values: Floats) -> Integers:
        return self.level * (np.isnan(values) if self.value is None else values == self.value)


Encoding = tuple[Curve | Indicator, ...]
NO_INPUT: Encoding = (Indicator(0, None, 0),)  # Voters need an input, and this one is always 0.


def encode(encoding: Encoding, features: Floats) -> Singles:
    """The (rows, len(encoding)) inputs of the voters."""
    inputs = np.empty((len(features), len(encoding)), np.float32)
    for place, part in enumerate(encoding):
        inputs[:, place] = part(features[:, part.column])
    return inputs


_MOST_INPUTS = 512
# These cap rows times classes and rows times inputs, and so the memory that a fit takes.
_MOST_TARGETS, _MOST_CELLS = 10**7, 4 * 10**7


def task_of(rows: LabelledRows, n_classes: int, seed: int) -> tuple[Encoding, Task]:
    """The encoding of `rows`, and what the voters are fitted on."""
    encoding = fit_encoding(rows)
    labels = rows.labels[: _MOST_TARGETS // n_classes]
    groups = None if rows.groups is None else rows.groups[: len(labels)]
    if groups is not None and not groups.any():  # A lone group cannot be held out.
        groups = None
    folds, most = stratified_folds(labels, groups), min(_MOST_INPUTS, _MOST_CELLS // len(labels))
    if len(encoding) > most:
        # Voters would look too good on rows that helped to choose the inputs. So one fold takes no
        # part in that choice, and the voters are weighted on that fold alone.
        folds = folds[:1]
        encoding = screen(encoding, rows, np.delete(np.arange(len(labels)), folds[0]), most)
    inputs = encode(encoding, rows.features[: len(labels)])
    targets = np.eye(n_classes, dtype=np.float32)[labels]
    return encoding, Task(inputs, targets, folds, np.random.default_rng(seed), groups)


def fit_encoding(rows: LabelledRows) -> Encoding:
    """An encoding of the columns that vary."""
    parts: list[Curve | Indicator] = []
    for column, values in enumerate(rows.features.T):
        is_category = rows.categorical[column]
        parts += _categories(column, values, rows.labels) if is_category else _curve(column, values)
    return tuple(parts) or NO_INPUT


def screen(encoding: Encoding, rows: LabelledRows, judges: Integers, most: int) -> Encoding:
    """The inputs whose means differ most between the classes, on the rows `judges`.

    It keeps four times as many as stand out from noise, and `most` at most.
    """
    labels = rows.labels[judges]
    sizes = np.bincount(labels)
    statistics = np.empty(len(encoding))
    for place, part in enumerate(encoding):
        values = part(rows.features[judges, part.column])
        between = np.bincount(labels, values - values.mean()) ** 2 / np.maximum(sizes, 1)
        statistics[place] = between.sum() / max(values.var(), 1)
    noise = special.chdtri(max(np.count_nonzero(sizes) - 1, 1), 2 / len(encoding))
    n_kept = np.clip(4 * np.sum(statistics > noise), 16, most)
    return tuple(encoding[place] for place in np.sort(np.argsort(statistics)[-n_kept:]))


def _categories(column: int, values: Floats, labels: Integers) -> list[Curve | Indicator]:
    """An indicator for each category that is not rare. Many common ones become class rates."""
    seen, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    named = [None if np.isnan(value) else float(value) for value in seen]
    if len(values) - counts.max() < FEWEST_ROWS:
        return []
    if len(seen) == 2:  # One indicator puts two categories as far apart as a pair would.
        return [Indicator(column, named[1], round(UNIT * 2**0.5))]
    least = max(FEWEST_ROWS, 2 + len(values) // 3000)
    commonest = np.argsort(-counts, kind="stable")[: np.sum(counts >= least)]
    indicators: list[Curve | Indicator] = [Indicator(column, named[code]) for code in commonest]
    if np.sum(counts >= _COMMON) <= _MANY_CATEGORIES:
        return indicators
    return [*indicators[: _MANY_CATEGORIES // 2], *_class_rates(column, seen, codes, labels)]


def _class_rates(column: int, seen: Floats, codes: Integers, labels: Integers) -> list[Curve]:
    """The main directions in which the categories' class frequencies differ, shrunk to the mean."""
    table = np.zeros((len(seen), labels.max() + 1))
    np.add.at(table, (codes, labels), 1)
    counts = table.sum(1, keepdims=True)
    rates = (table - counts * table.sum(0) / len(labels)) / (counts + _COMMON)
    rates *= counts >= FEWEST_ROWS
    directions = np.linalg.svd(rates * np.sqrt(counts), full_matrices=False)[2]
    places = rates @ directions[: min(table.shape[1] - 1, _MANY_CATEGORIES // 2)].T
    levels = np.rint(places * _DEVIATION / (places[codes].std(0).max(initial=0) + 1e-2)).astype(int)
    knots = tuple(seen[~np.isnan(seen)].tolist())  # NaN, if it was seen, is sorted last.
    return [
        Curve(column, knots, tuple(level[: len(knots)]), sum(level[len(knots) :]))
        for level in levels.T.tolist()
    ]


def _curve(column: int, values: Floats) -> list[Curve | Indicator]:
    """A rising curve, and a flag for missing values.

    The curve is straight if the values are spread evenly enough. If not, it draws in their tails:
    the step between two knots is the geometric mean of their distances in value and in rank.
    It is flat over the two most extreme values at each end, so it does not record an outlier.
    """
    known = np.sort(values[~np.isnan(values)])
    has_gaps = FEWEST_ROWS <= len(known) <= len(values) - FEWEST_ROWS
    flag: list[Curve | Indicator] = [Indicator(column, None)] * has_gaps
    if len(known) < 2 * FEWEST_ROWS or known[FEWEST_ROWS - 1] == known[-FEWEST_ROWS]:
        return flag
    known = known.clip(known[FEWEST_ROWS - 1], known[-FEWEST_ROWS])
    knots = np.unique(np.quantile(known, _QUANTILES, method="nearest"))
    power = -np.frexp(np.abs(knots).max())[1]  # Scaling by a power of two is exact.
    small, small_knots = np.ldexp(known, power), np.ldexp(knots, power)
    if _is_even(small, small_knots):
        knots, levels = knots[[0, -1]], np.array([0, np.ptp(small) / small.std()])
    else:
        ranks = np.diff(known.searchsorted(knots) + known.searchsorted(knots, "right"))
        gaps = np.diff(small_knots) / ranks + np.finfo(float).tiny
        gaps = np.minimum(gaps, _WIDEST_GAP * np.quantile(gaps, 0.5, method="lower"))
        levels = np.append(0, np.cumsum(ranks * np.sqrt(gaps / gaps.max())))
        levels /= levels[knots.searchsorted(known)].std()
    levels = np.minimum(_DEVIATION * levels, 2**17).round().astype(int)
    middle = round(float(np.interp(known[len(known) // 2], knots, levels)))
    return [Curve(column, tuple(knots.tolist()), tuple(levels.tolist()), middle), *flag]


def _is_even(values: Floats, knots: Floats) -> bool:
    """Whether there is little skew, no heavy tail, and no wide gap, as a code like −999 makes."""
    if np.diff(knots).max() > np.ptp(knots) / 3:
        return False
    scores = (values - values.mean()) / values.std()
    return bool(abs(np.mean(scores**3)) < 1 and np.mean(scores**4) < 5)
