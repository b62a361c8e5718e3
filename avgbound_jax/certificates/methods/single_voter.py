"""Occam's razor for a vote that always follows its heaviest voter."""

import math
from typing import Any

import numpy as np

from avgbound_jax.certificates import numerics
from avgbound_jax.certificates.methods.method import (
    Block,
    Bounded,
    Claim,
    Method,
    any_rate,
    count_errors,
    counted_bound,
    weighted_sum,
)
from avgbound_jax.certificates.votes.ballots import Rows, Sums, tally


def _count(block: Block) -> Sums:
    sums, votes, weights = count_errors(block), block.votes, block.claim.weights
    leader = weights.argmax()
    majority = votes.kind == "hard" and weights[leader] > 0.5 + votes.tolerance
    # A majority decides what the vote says, but not by how much it leads.
    if (majority and block.claim.rate.lead is None) or np.count_nonzero(weights) == 1:
        counted, lost = block.outcomes
        unseen = counted if votes.heldout is None else votes.heldout[block.rows, leader]
        sums |= {"leader_errors": block.total(lost & unseen), "leader_rows": block.total(unseen)}
    return sums


def _bound(claim: Claim, sums: Sums) -> Bounded | None:
    if "leader_rows" not in sums:
        return None
    leader = claim.weights.argmax()
    return counted_bound(
        sums["leader_errors"],
        sums["leader_rows"],
        claim.shares["single_voter"],
        divergence=-math.log(claim.prior[leader]) + 1e-12,
        grouped=claim.grouped,
        n_draws=1,
        counts=(np.arange(len(claim.weights)) == leader).astype(np.int64),
    )


def _propose(claim: Claim, search: Any, _: Sums) -> list[Claim]:
    """The voter with the lowest bound, judged on every counted row."""
    votes, allowed = search.votes, np.flatnonzero(claim.prior)

    def count(rows: Rows) -> Sums:
        errors = votes.voter_errors(rows)
        unseen = np.ones_like(errors) if votes.heldout is None else votes.heldout[rows]
        weights = None if votes.row_weights is None else votes.row_weights[rows]
        return {
            "errors": weighted_sum(errors & unseen, weights),
            "rows": weighted_sum(unseen, weights),
        }

    sums = tally(votes, count, search.counted)
    levels = np.maximum(claim.shares["single_voter"] * claim.prior[allowed], 1e-100)
    bounds = numerics.rough_clopper_pearson(sums["errors"][allowed], sums["rows"][allowed], levels)
    return [claim.about(1.0 * (np.arange(votes.n_voters) == allowed[bounds.argmin()]))]


SINGLE_VOTER = Method(
    "single_voter",
    "Occam's razor for one voter",
    ("single_voter",),
    _bound,
    _count,
    propose=_propose,
    out_of_bag=True,
    serves=any_rate,
)
