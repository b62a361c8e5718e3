"""What the voters said on rows that have no label."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._doubts import Check, Finding
from avgbound_jax._types import Floats, Integers
from avgbound_jax.certificates import inputs
from avgbound_jax.certificates.votes import kinds
from avgbound_jax.certificates.votes.ballots import ALL_ROWS, Rows, Votes
from avgbound_jax.certificates.votes.doubts import reused_rows
from avgbound_jax.certificates.votes.units import require_ungrouped, vote_patterns

ENOUGH_VARIETY = 20
"""With this many distinct values, two samples are not equal by chance."""


def unlabelled_votes(unlabelled: ArrayLike | Votes, like: Votes) -> Votes:
    """Votes of the same voters as `like`, with placeholders for labels."""
    require_ungrouped(like, "a bound from unlabelled rows")
    if like.kind == "answer":
        raise ValueError("unlabelled needs hard, soft or real votes, and not open answers")
    if isinstance(unlabelled, Votes):
        require_ungrouped(unlabelled, "a bound from unlabelled rows")
        if unlabelled.kind != like.kind:
            raise ValueError(f"unlabelled must be {like.kind} votes, got {unlabelled.kind} ones")
        names = unlabelled.voter_names
        if names and like.voter_names and names != like.voter_names:
            raise ValueError("unlabelled must have the votes' columns in the same order")
        unlabelled = unlabelled.values
    if like.voter_names:
        unlabelled = inputs.by_voter("unlabelled", unlabelled, like.voter_names)
    values = inputs.array("unlabelled", unlabelled)
    if values.shape[1:] != like.values.shape[1:] or not values.size:
        raise ValueError(
            "unlabelled must hold the same voters' outputs on one row or more, in the shape "
            f"(rows, {', '.join(map(str, like.values.shape[1:]))}), got {values.shape}"
        )
    if like.kind == "hard":
        return kinds.against_first(values)
    make = kinds.soft_votes if like.kind == "soft" else kinds.real_votes
    return make(values, np.zeros(len(values), int))


def reused_votes(unlabelled: Votes, labelled: Votes) -> Check:
    """Finds unlabelled votes that repeat those of the labelled rows."""
    m, both = labelled.n_rows, np.concatenate([labelled.values, unlabelled.values])
    patterns = vote_patterns(unlabelled_votes(both, labelled).values)
    ends = patterns[m : 2 * m], patterns[-m:]
    if len(np.unique(patterns[:m])) >= ENOUGH_VARIETY and any(
        unlabelled.n_rows >= m and np.array_equal(end, patterns[:m]) for end in ends
    ):
        yield Finding("unlabelled holds the labelled rows' votes")
    yield from reused_rows(patterns[:m], patterns[m:])


def without_rows(unlabelled: Votes, rows: Integers) -> Votes:
    return unlabelled_votes(np.delete(unlabelled.values, rows, 0), unlabelled)


def count_disagreements(votes: Votes, first: Floats, second: Floats) -> int:
    """On how many rows two votes choose different classes, or either ties."""
    agreed = dataclasses.replace(votes, labels=_winners(votes, first))
    least = np.minimum(agreed.leads(ALL_ROWS, first), agreed.leads(ALL_ROWS, second))
    return int(np.count_nonzero(least <= votes.tolerance))


def _winners(votes: Votes, weights: Floats) -> NDArray[Any]:
    def of_block(rows: Rows) -> NDArray[Any]:
        values = votes.read(rows)
        if votes.kind == "hard":
            return kinds.majority_vote(values, weights)
        if votes.kind == "real":
            return (values @ weights > 0).astype(np.uint8)
        return (weights @ (values / values.sum(2, keepdims=True))).argmax(1)

    return votes.by_blocks(of_block)
