"""Occam's razor for a vote that always follows its heaviest voter."""

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from avgbound_jax.certificates.methods.method import (
    Block,
    Bounded,
    Claim,
    Counted,
    Method,
    Traced,
    any_rate,
    count_errors,
    counted_bound,
)
from avgbound_jax.certificates.votes.ballots import Sums

if TYPE_CHECKING:
    from avgbound_jax.certificates.outputs import TracedClaim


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
    counts = (np.arange(len(claim.weights)) == leader).astype(np.int64)
    terms = sums["leader_errors"], sums["leader_rows"], claim.shares["single_voter"]
    divergence = -math.log(claim.prior[leader]) + 1e-12
    return counted_bound(*terms, divergence, **claim.sampling, n_draws=1, counts=counts)


def _pure(claim: "TracedClaim") -> Traced:
    """Outputs in [-1, 1] do not say whether the voters are hard.

    So unless it is alone, such a voter is charged wherever it is not wholly right. More than half
    of the weight then carries the vote, whether it is hard or not.
    """
    import jax.numpy as jnp

    data, weights = claim.data, claim.weights
    leader, is_alone = weights.argmax(), (weights > 0).sum() == 1
    heldout = None if data.heldout is None else data.heldout[:, leader, None]
    own = dataclasses.replace(data, outputs=data.outputs[:, leader, None], heldout=heldout)
    lead, unseen = own.voter_leads()[:, 0], own.unseen()[:, 0]
    follows, errs = is_alone, lead <= claim.tolerance
    if data.rate.selects:
        errs = own.outcomes(jnp.ones(1, weights.dtype))[1]
    if data.outputs.ndim == 2:
        follows, errs = weights[leader] > 0.5 + claim.tolerance, errs | ~is_alone & (abs(lead) < 1)
    mass = jnp.where(follows, claim.prior[leader], 0)
    log_level = claim.log_shares["single_voter"] + jnp.log(mass)
    return Traced(Counted(data.count(errs & unseen), data.count(unseen), log_level), n_draws=1)


SINGLE_VOTER = Method(
    "single_voter",
    "Occam's razor for one voter",
    ("single_voter",),
    _bound,
    _count,
    pure=_pure,
    propose=lambda claim, search: [claim.about(search.best_voter())],
    out_of_bag=True,
    serves=any_rate,
)
