"""The units that a bound counts, rows or groups: their copies, and their order in a split.

Dropping copies is not valid for independent rows, since a frequent row would count once. But the
larger of a valid bound and anything else is valid, so a certificate reports the larger of its
bounds on all rows and on the distinct ones. Nothing in this file can therefore void a bound.

Rows are described by their *twins*: a number for each row, which copies share. It is `SEEN` for a
row that has a copy among the rows that made the voters.

One fixed permutation does not put a sorted file in random order, so the key of the permutation
includes a digest of the rows. The digest ignores their order. Given the rows as a set, it is
therefore a constant, and rows that were in random order remain so. For sorted rows it is a
heuristic: each sample gets its own permutation.
"""

import collections
import dataclasses
import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from avgbound_jax._types import Floats, Integers, Mask
from avgbound_jax.certificates import replay
from avgbound_jax.certificates.votes.ballots import ALL_ROWS, AnyVotes, Rows, Votes
from avgbound_jax.risks import Label

SEEN = -1
_SLACK = 1.8  # On the root of a Poisson count, whose standard deviation is a half.
_FEW_VALUES = 32
_ENOUGH_ROWS = 4096
_ENOUGH_COPIES = 20


def row_numbers(columns: Iterable[NDArray[Any]]) -> Integers:
    """A number from 0 for each row, which is the same for rows that agree in every column."""
    numbers = np.zeros(1, np.int64)
    for column in columns:
        codes = np.unique(column, return_inverse=True)[1]
        numbers = np.unique(numbers * len(codes) + codes, return_inverse=True)[1]
        if numbers.max() == len(numbers) - 1:
            break
    return numbers


def table_twins(columns: Sequence[NDArray[Any]], labels: NDArray[Any] | None) -> Integers | None:
    """The twins of a table's rows; None if it has no copies, or chance explains them."""
    twins = row_numbers([*columns, *([] if labels is None else [labels])])
    if twins.max() == len(twins) - 1 or _by_chance(columns, labels, twins):
        return None
    return twins


def vote_twins(values: NDArray[Any], labels: NDArray[Any]) -> Integers | None:
    """The twins of rows that are known only by their votes, if they were repeated wholesale.

    Different rows often get equal votes, so only `repetition` shows copies. Rows with equal votes
    are then twins in sets of that size.
    """
    if not is_repeated(short_hashes(values, labels, _rare_rows(values, labels))):
        return None
    patterns = vote_patterns(values, labels)
    if (size := repetition(np.bincount(patterns))) == 1:
        return None
    order = patterns.argsort(kind="stable")
    ranks = np.empty_like(patterns)
    ranks[order] = np.arange(len(order)) - patterns[order].searchsorted(patterns[order])
    return row_numbers([patterns, ranks // size])


def _rare_rows(values: NDArray[Any], labels: NDArray[Any]) -> Rows:
    """Enough rows to show repetition. A few votes choose them, so copies stay together."""
    if len(values) <= 2 * _ENOUGH_ROWS:
        return ALL_ROWS
    buckets, step = labels.astype(np.uint8), len(values) // _ENOUGH_ROWS
    for start in range(0, len(values), _ENOUGH_ROWS * 4):  # These rows stay in the cache.
        part = buckets[start : start + _ENOUGH_ROWS * 4]
        for column in np.atleast_3d(values)[start : start + len(part), :4, 0].T:
            part *= 3
            part += _low_byte(column)
    sizes = np.bincount(buckets[::step], minlength=256) * step
    order = sizes.argsort()
    is_rare = np.isin(np.arange(256), order[: sizes[order].cumsum().searchsorted(_ENOUGH_ROWS) + 1])
    return np.flatnonzero(np.frombuffer(buckets.tobytes().translate(is_rare.tobytes()), bool))


def _low_byte(column: NDArray[Any]) -> NDArray[np.uint8]:
    """A byte of each number. That of a float is near the top, which rounding does not empty."""
    if column.dtype.kind in "biu":
        return column.astype(np.uint8)
    return (column.astype(np.float32).view(np.uint32) >> 18).astype(np.uint8)


def row_hashes(values: NDArray[Any], labels: Any = 0) -> NDArray[np.uint64]:
    """A hash of each row's numbers, whatever their type, and of its label."""
    width = values[0].size
    factors = np.random.default_rng(0).integers(2**63, size=width, dtype=np.uint64) * 2 + 1
    hashes, step = np.zeros(len(values), np.uint64), 2**15 // width + 1
    for start in range(0, len(values), step):
        bits = np.add(values[start : start + step], 0.0, dtype=np.float64).view(np.uint64)
        bits ^= bits >> 32
        hashes[start : start + step] = np.einsum("ij,j->i", bits.reshape(-1, width), factors)
    return hashes + np.asarray(labels).astype(np.uint64)


def short_hashes(values: NDArray[Any], labels: NDArray[Any], rows: Rows) -> NDArray[np.uint64]:
    """The hashes of a few voters' outputs, which are enough to see repetition in."""
    return row_hashes(values[rows, :: -(-values[0].size // _FEW_VALUES)], labels[rows])


def is_repeated(hashes: NDArray[np.uint64]) -> bool:
    """Whether there is `repetition` beyond what classes of a few rows each give good voters."""
    counts = np.unique(hashes, return_counts=True)[1]
    size = repetition(counts)
    return size > 1 and bool((counts == size).sum() > (counts == size - 1).sum())


def vote_patterns(values: NDArray[Any], labels: Any = 0) -> Integers:
    """A number for each row's label and votes, by a hash of up to about 4,096 entries."""
    hashes = row_hashes(values[:, :: -(-values[0].size // 4096)], labels)
    return np.unique(hashes, return_inverse=True)[1]


def repetition(counts: Integers) -> int:
    """A k > 1 such that too many values occur just k times for independent draws, or else 1.

    Whatever the source, each value's count is about Poisson. By Cauchy-Schwarz, the numbers n(k) of
    values that occur k times then have means with n(k)² ≤ n(k − 1) n(k + 1) (k + 1)/k. A table of
    which a part was repeated k times breaks that by far.
    """
    roots = np.sqrt(np.append(np.bincount(counts, minlength=3), 0))
    sizes = np.flatnonzero(roots[2:] > 2 * _SLACK) + 2
    most = np.sqrt(1 + 1 / sizes) * (roots[sizes - 1] + _SLACK) * (roots[sizes + 1] + _SLACK)
    spikes = sizes[(roots[sizes] - _SLACK) ** 2 > most]
    return int(spikes[roots[spikes].argmax()]) if len(spikes) else 1


def chance_of_sharing(first: Integers, second: Integers, split: float | None = None) -> float:
    """The chance that two samples of one source share as many rows. Equal rows share a number.

    Of the values that occur twice in all, such samples `split` a known fraction between them,
    whatever the source and however few values it has. Nor do they agree in many values' counts.
    """
    size = max(first.max(), second.max()) + 1
    ours, theirs = (np.bincount(rows, minlength=size) for rows in (first, second))
    if np.count_nonzero(ours) >= _ENOUGH_COPIES and np.array_equal(ours, theirs):
        return 0.0
    n_pairs, n_split = (ours + theirs == 2).sum(), ((ours == 1) & (theirs == 1)).sum()
    split = split or 2 * len(first) * len(second) / (len(first) + len(second)) ** 2
    return float(special.betainc(n_split, n_pairs - n_split + 1, split)) if n_split else 1.0


def without_seen(twins: Integers | None, counted: Integers) -> Integers | None:
    """The twins of the `counted` rows, where all the other rows made the voters."""
    if twins is None:
        return None
    return np.where(np.isin(twins[counted], np.delete(twins, counted)), SEEN, twins[counted])


def all_seen(twins: Integers | None) -> Integers | None:
    """The twins out of bag, where any copy of a row may be in a voter's bag."""
    return None if twins is None else np.where(np.bincount(twins)[twins] > 1, SEEN, twins)


def copied_rows(votes: AnyVotes, spent: Integers | None = None) -> Integers:
    """The rows that have a copy among the voters' rows, the `spent` ones or an earlier unit.

    A unit is a row, or a group. Copies within one group are harmless, since it counts once.
    """
    if (twins := votes.screened.twins) is None:
        return np.empty(0, np.int64)
    groups = votes.groups
    places = np.arange(len(twins)) if groups is None else groups.copy()
    if spent is not None:
        places[spent] -= len(twins)
    firsts = np.full(twins.max() + 2, len(twins))
    np.minimum.at(firsts, twins, places)
    return np.flatnonzero((twins == SEEN) | (places > firsts[twins]))


def _by_chance(
    columns: Sequence[NDArray[Any]], labels: NDArray[Any] | None, twins: Integers
) -> bool:
    """Whether independent rows would repeat like these.

    They would if the rows fill half of the possible ones. Otherwise the repeated rows must have
    neighbours, which differ from them in one cell: a source that gives a row twice gives those too,
    however its columns are correlated, and copying a row does not.
    """
    counts, firsts = np.bincount(twins), np.unique(twins, return_index=True)[1]
    classes = np.zeros(len(firsts)) if labels is None else labels[firsts]
    cells = [*_one_hot_joined(column[firsts] for column in columns), classes]
    coded = [np.unique(column, return_inverse=True) for column in cells]
    many = max(_FEW_VALUES, len(twins) / 100)
    are_fine = [len(values) > many and not _is_grid(values) for values, _ in coded]
    n_possible = math.prod(len(values) for values, _ in coded[:-1])
    if not any(are_fine) and n_possible <= 2 * len(counts):
        return True
    if repetition(counts) > 1:
        return False
    factors = np.random.default_rng(0).integers(2**63, size=len(coded))
    hashes = sum(factor * codes for factor, (_, codes) in zip(factors, coded, strict=True))
    expected = np.zeros(len(counts))  # How often its neighbours say that each row would occur.
    for factor, (_, codes), is_fine in zip(factors, coded, are_fine, strict=True):
        lines = np.unique(hashes - factor * codes, return_inverse=True)[1]
        alike = np.bincount(codes, counts)[codes]
        odds = (alike - is_fine * counts) / np.maximum(len(twins) - alike, 1)
        expected += odds * (np.bincount(lines, counts)[lines] - counts)
    # One class alone may have been oversampled.
    large = np.flatnonzero(np.bincount(coded[-1][1], counts > 1) >= _ENOUGH_COPIES)
    parts = [counts > 0, *(coded[-1][1] == code for code in large)]
    return all(_are_expected(counts[part], expected[part], len(coded)) for part in parts)


def _are_expected(counts: Integers, expected: Floats, n_columns: int) -> bool:
    """Whether enough of the repeated rows are `expected` to occur, which is usually half of them.

    It is nearly all where nearly all rows repeat, and fewer where copies are rare. Counts as high
    and even as a bootstrap's show no favoured rows, so the average column must explain them too.
    """
    repeated, share_of_copies = counts > 1, 1 - len(counts) / counts.sum()
    is_even = share_of_copies > 1 / 3 and counts.var() < counts.mean() / 2
    if is_even and (expected / n_columns).clip(max=1).sum() < 0.6 * repeated.sum():
        return False
    needed = min(max(0.5, repeated.mean() - 0.05), 10 * share_of_copies)
    return bool(np.average(expected.clip(max=1), weights=np.log(counts)) >= needed)


def _is_grid(values: Floats) -> bool:
    """Whether sorted, distinct numbers fill most of the steps between them, as rounded ones do."""
    if values.dtype.kind != "f":
        return False
    gaps = np.diff(values[np.isfinite(values)])
    return bool(np.median(gaps) <= 4 * gaps.min())


def _one_hot_joined(columns: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
    """The columns, with each run of flags that exclude each other as the category that it codes."""
    run: Integers | None = None
    for column in columns:
        top: Mask = column == column.max()
        if not (column[~top] == column.min()).all():
            yield column
        elif run is not None and not run[top].any():
            run[top] = run.max() + 1
        else:
            yield from [] if run is None else [run]
            run = top.astype(np.int64)
    yield from [] if run is None else [run]


def units(votes: Any, label: Label | None, rows: Integers | None) -> tuple[Any, Integers | None]:
    """Those of `rows` that have this label, and votes in which each group's part of them weighs 1.

    None stands for every label, and for every row.
    """
    groups = votes.groups
    if label is None and groups is None:
        return votes, rows
    rows = np.arange(votes.n_rows) if rows is None else rows
    if label is not None:
        rows = rows[votes.labels[rows].astype(np.int64) == votes.code(label)]
    if groups is not None:
        weights = np.zeros(votes.n_rows)
        weights[rows] = 1 / np.bincount(groups[rows])[groups[rows]]
        votes = dataclasses.replace(votes, row_weights=weights)
    return votes, rows


def counted_rows(votes: Votes) -> list[Integers | None]:
    """The rows of each count that must bear a result out: all, and then those that are no copy."""
    copies = copied_rows(votes)
    return [None, np.delete(np.arange(votes.n_rows), copies)] if len(copies) else [None]


def some_units(votes: Votes, key: str, count: int) -> Integers:
    """The rows of `count` units that the key draws."""
    drawn = replay.some_rows(key, votes.n_groups or votes.n_rows, count)
    return drawn if votes.groups is None else np.flatnonzero(np.isin(votes.groups, drawn))


def require_ungrouped(votes: AnyVotes, what: str) -> None:
    if votes.groups is not None:
        raise ValueError(f"{what} counts rows as independent, so it takes no groups")


def shuffled(seed: int, n_rows: int, columns: Iterable[np.ndarray]) -> Integers:
    """A permutation of the rows, keyed by `seed` and by what the `columns` hold."""
    return np.random.default_rng([seed, int(columns_digest(columns), 16)]).permutation(n_rows)


def columns_digest(columns: Iterable[np.ndarray]) -> str:
    """SHA-256 of each column's values, whatever the order of the rows or of the columns.

    Each column is sorted by itself, so one that numbers the rows cannot bring their order in.
    """
    parts = sorted(hashlib.sha256(_in_order(column)).digest() for column in columns)
    return hashlib.sha256(b"".join(parts)).hexdigest()


def some_columns(votes: Votes) -> list[np.ndarray]:
    """The labels and up to 64 voters' outputs, which is plenty to tell samples apart."""
    step = -(-votes.n_voters // 64)
    return [*votes.values[:, ::step].reshape(votes.n_rows, -1).T, votes.labels]


def _in_order(column: np.ndarray) -> bytes:
    if column.dtype.kind not in "biuf":
        return json.dumps(sorted(collections.Counter(map(str, column.tolist())).items())).encode()
    numbers = column.astype(np.float64) + 0.0
    return np.sort(numbers[~np.isnan(numbers)]).astype("<f8").tobytes()
