"""A learner that picked its own rows pays by their number (Campi and Garatti, 2023).

The rows that it picked and the other rows that are a loss are kept. That holds for any loss, and
within one class given the other rows. The classifier may also stand in for one that saw every row.
"""

import math

import numpy as np

from avgbound_jax.certificates import numerics
from avgbound_jax.certificates.evidence import Evidence, Voter, quantity
from avgbound_jax.certificates.methods.method import (
    Block,
    Bounded,
    Claim,
    Method,
    any_rate,
    count_errors,
    counted_bound,
)
from avgbound_jax.certificates.votes.ballots import Sums


def _count(block: Block) -> Sums:
    claim, votes = block.claim, block.votes
    rows, lost = np.arange(votes.n_rows)[block.rows], block.outcomes[1]
    if "stand_in" in claim.details:
        lost = votes.leads(block.rows, claim.details["stand_in"]) <= votes.tolerance
    counted = np.isin(rows, claim.record["representatives"] if claim.grouped else rows)
    kept = counted & (lost | np.isin(rows, claim.record["picked"]))
    return count_errors(block) | {"kept": kept.sum(), "pickable": counted.sum()}


def _kept(claim: Claim, sums: Sums, delta: float) -> Bounded:
    size, m, share = int(sums["kept"]), int(sums["pickable"]), delta / claim.details["n_trials"]
    evidence = Evidence(loss=size / m if m else 1.0, divergence=0.0, share=share, **claim.details)
    return numerics.compression(size, m, math.log(share)), evidence


def _through_stand_in(claim: Claim, sums: Sums) -> Bounded:
    own, terms = _kept(claim, sums, claim.shares["picked_stand_in"])
    counts = claim.details["n_disagreements"], claim.details["n_unlabelled"]
    return own + counted_bound(*counts, claim.shares["disagreement"])[0], terms


def _recorded(terms: Evidence) -> list[str]:
    picks = quantity(np.asarray(terms.picked).size, "row")
    among = " among one random row of each group" * (terms.representatives is not None)
    return [
        f"That the learner read only the {picks} that it picked{among}, and had "
        f"{terms.n_trials or 0:,} settings and stops to choose from, is taken as recorded."
    ]


def _recorded_of_stand_in(terms: Evidence) -> list[str]:
    counts = (
        f"The stand-in picked or gets wrong {terms.loss:.2%} of the rows, and the two disagree on "
        f"{terms.n_disagreements:,} of {terms.n_unlabelled:,} unlabelled rows."
    )
    return [counts, *_recorded(terms)]


PICKED = Method(
    "picked",
    "the compression bound for a learner that picks its rows",
    ("picked",),
    lambda claim, sums: _kept(claim, sums, claim.shares["picked"]),
    _count,
    serves=any_rate,
    voters=Voter(
        "picked",
        "classifier",
        "the learner, its start and its features were chosen without them",
        _recorded,
    ),
)
PICKED_STAND_IN = Method(
    "picked_stand_in",
    "the compression bound for a stand-in and the Clopper-Pearson bound for their disagreement",
    ("picked_stand_in", "disagreement"),
    _through_stand_in,
    _count,
    voters=Voter(
        "network",
        "network",
        "the stand-in's learner, start and features were chosen without them, and the network "
        "without the unlabelled rows, which come from that source too",
        _recorded_of_stand_in,
    ),
)
