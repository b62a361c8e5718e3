"""Tests of whether trees were grown on these rows, from their leaves' counts and their thresholds.

Fresh rows do that too when values repeat, or lie on a grid as row numbers and dates do. The given
rows show how much they do, and only matches far beyond that count.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.special
from numpy.typing import NDArray

from avgbound_jax._types import Floats
from avgbound_jax.models.ensemble import Codes, LeakTest

MAX_TREES = 100
_MAX_LEAVES = 256
_SIZES = (1, 4, 64)  # Small leaves are matched first, since more of them are disjoint.


class LeafCounts(NamedTuple):
    """One tree's record of its training rows, beside the given rows.

    Attributes:
        leaves: (m,) the leaf of each given row.
        recorded: the number of training rows in each leaf, or their total load.
        loads: (m,) what each given row would have added to its leaf; None is 1.
    """

    leaves: Codes
    recorded: Floats
    loads: NDArray[Any] | None = None

    def excess(self) -> Floats:
        """The given rows' total in each leaf, less the recorded one."""
        totals = np.bincount(self.leaves, self.loads, len(self.recorded))
        rounding = 0 if self.loads is None or self.loads.dtype == bool else 1e-5
        equal = np.isclose(totals, self.recorded, rounding, rounding)
        return np.where(equal, 0, totals - self.recorded)


def leaf_count_test(
    counts: Sequence[LeafCounts], labels: Codes, *, by_class: bool = False
) -> LeakTest:
    """Whether the given rows are the training rows, include them all, or are some of them.

    The training rows fill every leaf exactly. More rows leave no leaf short, and fewer overfill
    none, while many leaves stay exactly full. Fresh rows miss on both sides.

    Args:
        counts: one a tree.
        labels: (m,) the given rows' classes.
        by_class: whether a row that its leaf gives no chance was moved to an empty leaf.
    """
    excess = [tree.excess() for tree in counts]
    over, short = any(e.max() > 0 for e in excess), any(e.min() < 0 for e in excess)
    if counts and not (over or short):
        cause = "they fill the leaves of its trees exactly as its training rows did"
        return LeakTest(_chance_of_equality(counts, labels), cause)
    if (over and short) or all(tree.loads is not None for tree in counts):
        return LeakTest(1.0)
    # For fresh rows, the odds that a leaf misses on the forbidden side against being just full.
    size = len(labels) / np.mean([tree.recorded.sum() for tree in counts])
    odds = 1 / size if over else 0.5 if by_class else size / 2
    cause = "include all of" if over else "are some of"
    p_value = (1 + odds) ** -_disjoint_full_leaves(counts, excess)
    return LeakTest(p_value, f"the counts in its leaves show that they {cause} its training rows")


def _chance_of_equality(counts: Sequence[LeafCounts], labels: Codes) -> float:
    """The chance, by the normal approximation, that fresh rows with these labels give these counts.

    It is conditional on the labels, since a stratified split fixes the counts of pure leaves.
    """
    blocks, room = [], _MAX_LEAVES
    for tree in counts:
        if room:
            blocks.append(_one_hot(tree.leaves, tree.recorded.size)[:, tree.recorded > 0][:, :room])
            room -= blocks[-1].shape[1]
    members, classes = scipy.sparse.hstack(blocks), _one_hot(labels, int(labels.max()) + 1)
    overlap = (classes.T @ members).toarray()
    explained = overlap.T @ (overlap / np.maximum(np.bincount(labels), 1)[:, None])
    covariance = (members.T @ members).toarray() - explained
    factor, _, rank, _ = scipy.linalg.lapack.dpstrf(2 * np.pi * covariance, tol=1.0)
    return float(np.prod(1 / np.maximum(factor.diagonal()[:rank], 1)))


def _disjoint_full_leaves(counts: Sequence[LeafCounts], excess: Sequence[Floats]) -> int:
    """How many leaves that share no row are exactly full."""
    used, n_full = np.zeros(len(counts[0].leaves), bool), 0
    for size in _SIZES:
        for (leaves, recorded, _), surplus in zip(counts, excess, strict=True):
            full = (surplus == 0) & (recorded > 0) & (recorded <= size)
            full[leaves[used]] = False
            used |= full[leaves]
            n_full += int(full.sum())
    return n_full


def _one_hot(indices: Codes, size: int) -> scipy.sparse.csc_array:
    entries = np.ones(len(indices)), (np.arange(len(indices)), indices)
    return scipy.sparse.csc_array(entries, shape=(len(indices), size))


_EXTRA_COPIES = 4  # Added to the count of repeated values, so that no chance is estimated as 0.
_SAFETY = 2  # The expected number of matches is multiplied by this.
_MAX_CHANCE = 0.1  # A threshold that fresh rows would match more often is left out.
_BINS_AN_OCTAVE = 4096  # Gaps this close in ratio count as equal.
_FINDING = "its thresholds sit on their values, or midway between two, too often for chance"


def bin_edge_test(columns: Iterable[tuple[Floats, Floats]]) -> LeakTest:
    """For trees that cut at the edges of bins, from each column's given values and thresholds."""
    rows: set[int] = set()
    expected = 0.0
    for values, cuts in columns:
        distinct, first, counts = np.unique(values, return_index=True, return_counts=True)
        finite = np.isfinite(distinct)
        distinct, first, counts = distinct[finite], first[finite], counts[finite]
        chance = (counts[counts > 1].sum() + _EXTRA_COPIES) / max(counts.sum(), 1)
        chance += 2 * _chance_on_grid(distinct)  # It may match a value or a midpoint.
        if chance <= _MAX_CHANCE:
            cuts = np.unique(cuts)
            above = distinct.searchsorted(cuts).clip(1, len(distinct) - 1)
            low, high = distinct[above - 1], distinct[above]
            marks = np.stack([low, low / 2 + high / 2, high])
            hits = np.isclose(marks, cuts, 1e-15, 0).any(0) & (counts[above] == 1)
            rows.update(first[above[hits]].tolist())
            expected += chance * len(cuts)
    # A row counts once, however many of its values match.
    return _beyond_chance(len(rows), expected, len(values) if expected else 0)


def midpoint_test(
    splits: Iterable[tuple[float, Floats, Any, Any]], n_copies: int, n_rows: int
) -> LeakTest:
    """For trees that cut midway between the two nearest training rows of a node.

    Args:
        splits: each one's threshold, its column's given values, and the given rows that go left
            and right.
        n_copies: how many of the given rows equal another.
        n_rows: how many there are.
    """
    pairs, chances = set(), {}
    both_copies = ((n_copies + _EXTRA_COPIES) / n_rows) ** 2
    for cut, pair, between, on_grid in _nearest_rows(splits):
        low, high = between[0], between[-1]
        # An even grid has so many steps between the two rows; an uneven one at least the values.
        chance = max(np.diff(between).min() / (high - low), on_grid / len(between)) + both_copies
        if chance <= _MAX_CHANCE:
            chances[low, cut, high] = chance
            if low / 2 + high / 2 == cut:
                pairs.add(pair)
    return _beyond_chance(len(pairs), sum(chances.values()))


def _nearest_rows(
    splits: Iterable[tuple[float, Floats, Any, Any]],
) -> Iterator[tuple[float, frozenset[int], Floats, float]]:
    """Each threshold, the node's nearest row on each side, and the column's values between them.

    The column's `_chance_on_grid` comes last.
    """
    grids: dict[int, tuple[Floats, Floats, float]] = {}
    for cut, values, left, right in splits:
        left, right = left[np.isfinite(values[left])], right[np.isfinite(values[right])]
        if len(left) and len(right):
            if id(values) not in grids:
                grid = np.unique(values[np.isfinite(values)])
                grids[id(values)] = values, grid, _chance_on_grid(grid)
            pair = [left[values[left].argmax()], right[values[right].argmin()]]
            _, grid, on_grid = grids[id(values)]
            start, stop = grid.searchsorted(values[pair])
            yield cut, frozenset(pair), grid[start : stop + 1], on_grid


def _chance_on_grid(distinct: Floats) -> float:
    """An estimate of the chance that a grid makes a threshold match, from sorted values.

    Where a fraction f of a grid's points is given, about f of the gaps are one step long, and a
    threshold between two other points matches with a chance of about f. Off a grid, gaps differ.
    """
    _, counts = np.unique(
        np.round(_BINS_AN_OCTAVE * np.log2(np.diff(distinct))), return_counts=True
    )
    return (counts.max(initial=1) - 1) / max(len(distinct), 1)


def _beyond_chance(hits: int, expected: float, n_rows: int | None = None) -> LeakTest:
    """The Poisson tail of `hits`; or, where each of `n_rows` counts once, the binomial one."""
    mean = _SAFETY * expected + 1
    if not hits:
        return LeakTest(1.0)
    if n_rows is None:
        tail = scipy.special.pdtrc(hits - 1, mean)
    else:
        tail = scipy.special.bdtrc(hits - 1, n_rows, -np.expm1(-mean / n_rows))
    return LeakTest(tail, _FINDING)
