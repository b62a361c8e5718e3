"""The doubts that votes alone can raise, and warnings for votes that look miscoded."""

import contextlib
import dataclasses
import warnings
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from scipy import special

from avgbound_jax._doubts import DoubtError, waivers
from avgbound_jax._types import Integers
from avgbound_jax.certificates.votes import units
from avgbound_jax.certificates.votes.ballots import ALL_ROWS, AnyVotes, Screened, Votes

Waive = str | Collection[str]
Kind = TypeVar("Kind", bound=AnyVotes)

_SAMPLED_ENTRIES = 2**21
_DEVIATIONS = 5


def screen(votes: Kind, waive: Waive = (), *, whole: bool = True) -> Kind:
    """The votes with their waivers and copies, once no doubt stops them from being counted.

    Copies are sought only in votes that are `whole`, and `screen_batches` seeks them in batches.
    """
    given: Any = votes
    waived, twins, compared = votes.screened
    waived = waivers(waived, waive)
    if "inverted_mask" not in waived and votes.heldout is not None:
        _check_mask(given)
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
    if hashes and units.is_repeated(np.concatenate(hashes)):
        raise DoubtError("copies", "the batches repeat their rows, too evenly for chance")


def check_reuse(labelled: Integers, unlabelled: Integers) -> None:
    """Refuses unlabelled rows that equal labelled ones more often than a second sample would.

    Equal rows share a number. Of the values that occur twice in all, two samples of one source
    split a known fraction between them, whatever the source and however few values it has.
    """
    size = max(labelled.max(), unlabelled.max()) + 1
    ours, theirs = (np.bincount(rows, minlength=size) for rows in (labelled, unlabelled))
    n_pairs, n_split = (ours + theirs == 2).sum(), ((ours == 1) & (theirs == 1)).sum()
    chance = 2 * len(labelled) * len(unlabelled) / (len(labelled) + len(unlabelled)) ** 2
    if n_split and special.betainc(n_split, n_pairs - n_split + 1, chance) < 1e-7:
        finding = (
            f"{np.count_nonzero(ours[unlabelled]):,} of the {len(unlabelled):,} rows of unlabelled"
        )
        raise DoubtError("reused_rows", f"{finding} repeat labelled rows, too many for chance")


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


def _check_mask(votes: Votes) -> None:
    """Voters err less on the rows that they saw, so the opposite shows an inverted mask."""
    assert votes.heldout is not None
    rows = slice(None, None, 1 + votes.n_rows * votes.width // _SAMPLED_ENTRIES)
    errors, unseen = votes.voter_errors(rows), votes.heldout[rows]
    # Each row gives one term, since the voters' errors on it are not independent.
    terms = ((errors - errors.mean(0)) * (unseen - unseen.mean(0))).sum(1)
    if terms.sum() < -_DEVIATIONS * np.linalg.norm(terms):
        raise DoubtError(
            "inverted_mask",
            f"the voters err on {errors[unseen].mean():.1%} of their heldout rows and "
            f"{errors[~unseen].mean():.1%} of the others, so the mask looks inverted",
        )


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
