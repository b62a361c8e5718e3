"""The doubts that votes can raise, the test for ids, and warnings for votes that look miscoded."""

import contextlib
import dataclasses
import functools
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import special

from avgbound_jax import _text
from avgbound_jax._arrays import as_texts, index_levels
from avgbound_jax._doubts import Check, Finding, run_doubts, waivers
from avgbound_jax._types import Floats, Integers, Mask
from avgbound_jax.certificates.votes import units
from avgbound_jax.certificates.votes.ballots import ALL_ROWS, AnyVotes, Screened, Votes, is_pool

Waive = str | Collection[str]
Kind = TypeVar("Kind", bound=AnyVotes)

_SAMPLED_ENTRIES = 2**21
_DEVIATIONS = 5


def screen(
    votes: Kind, waive: Waive = (), keep: Collection[str] = (), *, whole: bool = True
) -> Kind:
    """The votes with their waivers and copies, once no doubt stops them from being counted.

    Copies are sought only in votes that are `whole`, and `screen_batches` seeks them in batches.
    """
    given: Any = votes
    waived, twins, compared, _ = votes.screened
    checks = {"repeated_ids": _ids_of_votes(given), "inverted_mask": _inverted_mask(given)}
    waived, _ = run_doubts(waivers(waived, waive), keep, **checks)
    if "copies" in waived:
        twins = None
    elif whole and not compared:
        twins = _twins(given)
    return dataclasses.replace(given, screened=Screened(waived, twins, compared=True))


def screen_batches(stream: Iterable[Votes], waive: Waive) -> Iterator[Votes]:
    """Each batch, screened. Copies stop the call at the end, since batches are read only once."""
    hashes = []
    for batch in stream:
        screened = screen(batch, waive, whole=False)
        is_known = batch.screened.compared or batch.groups is not None
        if not (is_known or "copies" in screened.screened.waived):
            hashes.append(units.short_hashes(batch.values, batch.labels, ALL_ROWS))
        yield screened
    run_doubts(waive, copies=_repeated_batches(hashes))


def _repeated_batches(hashes: list[NDArray[np.uint64]]) -> Check:
    if hashes and units.is_repeated(np.concatenate(hashes)):
        yield Finding("the batches repeat their rows, too evenly for chance")


def reused_rows(labelled: Integers, unlabelled: Integers) -> Check:
    """Finds unlabelled rows that equal labelled ones too often. Equal rows share a number."""
    if units.chance_of_sharing(labelled, unlabelled) < 1e-7:
        shared = f"{np.isin(unlabelled, labelled).sum():,} of the {len(unlabelled):,} rows"
        yield Finding(f"{shared} of unlabelled repeat labelled rows, too many for chance")


def _twins(votes: Votes) -> Integers | None:
    if (features := votes.features_of_rows()) is not None:
        # One hash of each row is much cheaper than comparing the columns, and usually enough.
        if np.diff(np.sort(units.row_hashes(features, votes.labels))).all():
            return None
        return units.table_twins(list(features.T), votes.labels)
    if votes.groups is not None:  # The rows of a group may well have equal votes.
        return None
    twins = units.vote_twins(votes.values, votes.labels)
    return twins if votes.heldout is None else units.all_seen(twins)


def _inverted_mask(votes: Votes) -> Check:
    """Voters err less on the rows that they saw, so the opposite shows an inverted mask."""
    if votes.heldout is None:
        return
    rows = slice(None, None, 1 + votes.n_rows * votes.width // _SAMPLED_ENTRIES)
    errors, unseen = votes.voter_errors(rows), votes.heldout[rows]
    # Each row gives one term, since the voters' errors on it are not independent.
    terms = ((errors - errors.mean(0)) * (unseen - unseen.mean(0))).sum(1)
    if terms.sum() < -_DEVIATIONS * np.linalg.norm(terms):
        yield Finding(
            f"the voters err on {errors[unseen].mean():.1%} of their heldout rows and "
            f"{errors[~unseen].mean():.1%} of the others, so the mask looks inverted"
        )


ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|uuid))|.*[a-z]I[dD]")
_LIKE_ID = re.compile(
    r"id[ _.-].*|(.*[ _.-])?(guid|ids|[pqu]id|mrn|usubjid)|groups|(id)?(patient|subject|subj|"
    r"participant|person|user|customer|client|speaker|author|household|family|student|account|"
    r"session|device|case|record)[ _.-]?(id|no\.?|nr|nbr|num|number|code|key|name|#)?"
)
# These are enough to see whether rows are alike.
_MOST_ROWS, _MOST_SHUFFLED, _MOST_PAIRS, _MOST_COLUMNS = 2**15, 4000, 1000, 64
_N_SHUFFLES = 1999


def may_be_id(name: str) -> bool:
    """Whether a name is like `patient_id`, `patient` or `user_no`."""
    return bool(ID_NAME.fullmatch(name) or _LIKE_ID.fullmatch(_text.fold(name)))


def with_index(votes: Kind, *tables: Any) -> Kind:
    """The votes with the ids that may be in the index of the frames or series they came from."""
    ids = {}
    for name, level in (pair for table in tables for pair in index_levels(table).items()):
        cells = as_texts(level) if level.dtype.kind == "O" else np.asarray(level)
        ids[name] = ranks_of(cells, level.isna())
    given: Any = votes
    return dataclasses.replace(given, screened=votes.screened._replace(ids=ids)) if ids else votes


def ranks_of(cells: NDArray[Any], gaps: Mask) -> Floats:
    """Each cell's place among the sorted values, or NaN at the `gaps`."""
    return np.where(gaps, np.nan, np.unique(cells, return_inverse=True)[1])


def _ids_of_votes(votes: Votes) -> Check:
    if ids := votes.screened.ids:
        errors = None
        if is_pool(votes):
            errors = votes.by_blocks(lambda rows: votes.voter_errors(rows).mean(1))
        yield from repeated_ids(ids, {}, votes.labels, votes.groups, errors)


def repeated_ids(
    columns: Mapping[str, Floats],
    features: Mapping[str, Floats],
    labels: NDArray[Any],
    groups: Integers | None,
    errors: NDArray[Any] | None = None,
) -> Check:
    """Finds the `columns` whose rows of one value are alike. Each group gives one row.

    Any useful feature makes rows alike, so a column must pass one of two tests: `_keep_labels`, or
    `_are_clusters` with labels that are alike. One that is named like an id need only make the
    labels, the errors or the `features` more alike than a shuffle does.
    """
    rows = np.random.default_rng(0).permutation(len(labels))
    if groups is not None:
        rows = rows[np.sort(np.unique(groups[rows], return_index=True)[1])]
    rows = rows[:_MOST_ROWS]
    classes = np.unique(labels[rows], return_inverse=True)[1]
    flags = classes[:, None] % _MOST_COLUMNS == np.unique(classes % _MOST_COLUMNS)
    plain = [cells for name, cells in features.items() if not may_be_id(name)]
    plain = plain[:: 1 + len(plain) // _MOST_COLUMNS]
    table = functools.cache(lambda: _quantiles([cells[rows] for cells in plain], len(rows)))
    twins = functools.cache(
        lambda: units.row_numbers(x[rows] for x in [labels, *features.values()])
    )

    def alike_in(name: str, cells: Floats) -> str | None:
        if not may_be_id(name) and (cells > np.floor(cells)).any():  # These are measurements.
            return None
        order, sizes = _sets(cells)
        if sizes.max(initial=0) < 2:
            return None
        pairs = _pairs(order, sizes)
        points = table()[pairs]
        ties = (points[0] == points[1]).mean((0, 1))
        varied = ties < 0.99  # A column that never varies within a set is the id in another form.
        if may_be_id(name):
            blocks = {"labels": flags, "features": table()[:, varied]}
            blocks |= {} if errors is None else {"errors": errors[rows, None]}
            return next(
                (key for key, x in blocks.items() if _beats_shuffles(x[order], sizes)), None
            )
        # Exact copies are another doubt's matter.
        counted = np.not_equal(*(twins()[pairs] if features else pairs))
        if not counted.any():
            return None
        is_other = np.array([x is not columns[name] for x in plain], bool)
        traits = points[0, :, 0].T[is_other & (ties > 0.5)]
        if _keep_labels(classes[pairs], counted, traits):
            return "labels"
        are_clusters = _are_clusters(points[..., varied], classes[pairs], counted)
        return (
            "labels and features" if are_clusters and _beats_shuffles(flags[order], sizes) else None
        )

    n_values = {name: len(np.unique(cells[rows])) for name, cells in columns.items()}
    for name in sorted(columns, key=lambda name: (not may_be_id(name), -n_values[name])):
        if what := alike_in(name, columns[name][rows]):
            filled = columns[name][~np.isnan(columns[name])]
            where = f"{len(filled):,} rows" if groups is None else "groups that share them"
            yield Finding(
                f"the column {name!r} looks like an id: it has {len(np.unique(filled)):,} values "
                f"in {where}, and the rows of one value are more alike in their {what} than "
                "chance allows",
                name,
            )


def _quantiles(columns: list[Floats], n_rows: int) -> NDArray[np.float32]:
    """(rows, columns) each cell's middle rank, from 0 to 1, so that no scale or outlier matters."""
    table = np.empty((n_rows, len(columns)), np.float32)
    for place, cells in enumerate(columns):
        _, codes, counts = np.unique(cells, return_inverse=True, return_counts=True)
        table[:, place] = (counts.cumsum() - counts / 2)[codes] / n_rows
    return table


def _sets(cells: Floats) -> tuple[Integers, Integers]:
    """Rows in sets of one value, and the sets' sizes. Sets of one row come last."""
    order = cells.argsort(kind="stable")[: np.count_nonzero(~np.isnan(cells))]
    sizes = np.unique(cells[order], return_counts=True)[1]
    order = order[(sizes == 1).repeat(sizes).argsort(kind="stable")]
    return order, sizes[(sizes == 1).argsort(kind="stable")]


def _pairs(order: Integers, sizes: Integers) -> Integers:
    """(2, values, pairs) two different rows of each value, with the values in their order.

    Sets of one size were planned and not drawn, so their order is taken to mean nothing.
    """
    random, repeated = np.random.default_rng(0), np.flatnonzero(sizes > 1)[:_MOST_PAIRS]
    if units.repetition(sizes) > 1:
        random.shuffle(repeated)
    starts, sizes = (sizes.cumsum() - sizes)[repeated, None], sizes[repeated, None]
    places = random.integers(sizes, size=(len(sizes), _MOST_PAIRS // len(sizes)))
    others = (places + random.integers(1, sizes, places.shape)) % sizes
    return order[starts + np.array([places, others])]


def _beats_shuffles(values: NDArray[Any], sizes: Integers) -> bool:
    """A permutation test of whether the rows of `values` are alike within runs of these sizes."""
    random = np.random.default_rng(0)
    taken = np.minimum(sizes, max(_MOST_SHUFFLED // len(sizes), 8))
    taken = taken[taken.cumsum() <= _MOST_SHUFFLED]
    starts = taken.cumsum() - taken
    skipped = (sizes.cumsum() - sizes)[: len(taken)] - starts
    values = values[np.arange(taken.sum()) + skipped.repeat(taken)]
    values = values - values.mean(0, float)

    def likeness(rows: Floats) -> float:
        return float(np.square(np.add.reduceat(rows, starts)).sum())

    seen = likeness(values) * (1 - 1e-9)
    return all(likeness(random.permutation(values)) < seen for _ in range(_N_SHUFFLES))


def _is_beyond(successes: Mask, counted: Mask, chance: float, level: float) -> bool:
    """Whether pairs succeed more often than by `chance`, where each value is one trial."""
    shares = (successes & counted).sum(1) / counted.sum(1).clip(1)
    n_failures = counted.any(1).sum() - shares.sum()
    return bool(shares.any() and special.betainc(shares.sum(), n_failures + 1, chance) < level)


def _keep_labels(labels: Integers, counted: Mask, traits: Floats) -> bool:
    """Whether each value keeps to a label, which tells little of the next value's.

    A real quantity fails this, since its next value mostly has the same label. So does an item
    whose label follows one of its (traits, values) `traits`, such as a price.
    """
    first, second = labels
    at_random = 1 - np.square(np.bincount(first[counted]) / counted.sum()).sum()
    own, beside = (np.mean(first != x, where=counted) for x in (second, np.roll(second, 1, 0)))
    if not 2 * own < beside > at_random / 2:
        return False
    if any(np.mean(first[x[1:]] != second[x[:-1]]) < own + at_random / 5 for x in traits.argsort()):
        return False
    return _is_beyond(first == second, counted, 1 - min(beside, 0.5), 1e-4)


def _are_clusters(points: NDArray[Any], labels: Integers, counted: Mask) -> bool:
    """Whether a row is mostly nearer to one of its value than to those of the values beside it.

    Those have the same label. For a real quantity they are about as near, and others are further.
    Values that are too few to be trials must mostly lie far apart, and keep their label.
    """
    usual = np.median(labels[0], axis=1)
    order = usual.argsort(kind="stable")
    usual, (first, second) = usual[order], points[:, order]
    own, before, after, far = (
        np.square(first - np.roll(second, shift, 0)).sum(2) for shift in (0, 1, -1, len(order) // 3)
    )
    has_rival = (usual == np.roll(usual, 1)) | (usual == np.roll(usual, -1))
    counted, nearer = counted[order] & has_rival[:, None], own < np.minimum(before, after)
    if not counted.any() or nearer[counted].mean() < 0.6 or np.median(before) < np.median(far) / 2:
        return False
    is_apart = (2 * own < np.minimum(before, after)) & np.equal(*labels)[order]
    return bool((is_apart & counted).mean() > 0.75) or _is_beyond(nearer, counted, 1 / 3, 1e-3)


def warn_of_codes(predicted: set[Any], true: set[Any]) -> None:
    if (predicted, true) in (({0, 1}, {-1, 1}), ({-1, 1}, {0, 1})):
        _warn(
            "one of predictions and labels is 0 and 1, and the other -1 and 1, so 0 and -1 count "
            "as different classes: code both alike, or list all three in `classes`"
        )


def warn_of_probabilities(lowest_output: float, is_positive: np.ndarray) -> None:
    if lowest_output >= 0 and 0 < is_positive.sum() < len(is_positive):
        _warn(
            "no output is negative, so the vote never says the negative class: "
            "give a probability p as 2p - 1"
        )


@contextlib.contextmanager
def noting(notes: list[str]) -> Iterator[None]:
    """Turns warnings into `notes`, as the command line gives them."""
    with warnings.catch_warnings(record=True, action="always") as seen:
        yield
    notes.extend(str(warning.message) for warning in seen)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)
