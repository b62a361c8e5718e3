"""A vote bounded through a stand-in: error(f) ≤ error(g) + Pr[f ≠ g] (Kääriäinen 2005).

The stand-in g is fitted on some of the labelled rows and counted on the others. The disagreement
is counted on unlabelled rows. Each count gets a Clopper-Pearson bound at its own share of δ.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from avgbound_jax._types import Floats, Integers
from avgbound_jax.certificates import replay
from avgbound_jax.certificates.methods import method
from avgbound_jax.certificates.methods.method import Block, Bounded, Method, counted_bound
from avgbound_jax.certificates.votes.ballots import Claim, Sums, Votes
from avgbound_jax.certificates.votes.units import columns_digest
from avgbound_jax.certificates.votes.unlabelled import count_disagreements

_SPENT_FRACTION = 0.6


@dataclasses.dataclass(frozen=True)
class StandInRows:
    """The labelled rows that a stand-in may be fitted on, and the key that draws them."""

    key: str
    spent: Integers

    @classmethod
    def draw(cls, n_rows: int, columns: Iterable[np.ndarray]) -> "StandInRows":
        """The key is a digest of the `columns` that ignores the order of the rows."""
        if n_rows < 2:
            raise ValueError("a stand-in needs a labelled row to fit and another to count")
        key = columns_digest(columns)[:32]
        return cls(key, replay.some_rows(key, n_rows, round(_SPENT_FRACTION * n_rows)))


def with_stand_in(claim: Claim, stand_in: Floats, rows: StandInRows, unlabelled: Votes) -> Claim:
    """The claim with a `stand_in` that saw only the spent rows."""
    claim = claim.about(claim.weights, key=rows.key, prior_rows=rows.spent, stand_in=stand_in)
    return with_unlabelled(claim, unlabelled)


def with_unlabelled(claim: Claim, unlabelled: Votes) -> Claim:
    """The claim with its vote's and its stand-in's disagreements on these rows."""
    stand_in = claim.details["stand_in"]
    terms = {
        "n_unlabelled": unlabelled.n_rows,
        "n_disagreements": count_disagreements(unlabelled, claim.weights, stand_in),
        "unlabelled_fingerprint": unlabelled.fingerprint(),
    }
    return claim.about(claim.weights, **{**claim.details, **terms})


def _count(block: Block) -> Sums:
    terms, votes = block.claim.details, block.votes
    counted = np.ones(votes.n_rows, bool)
    counted[terms["prior_rows"]] = False
    errors = votes.leads(block.rows, terms["stand_in"])[counted[block.rows]] <= votes.tolerance
    own = {"stand_in_errors": errors.sum(), "stand_in_rows": len(errors)}
    return method.count_errors(block) | own


def _bound(claim: Claim, sums: Sums) -> Bounded:
    terms: dict[str, Any] = dict(claim.details)
    errors, n_counted = sums["stand_in_errors"], sums["stand_in_rows"]
    of_stand_in, evidence = counted_bound(errors, n_counted, claim.shares["stand_in"], **terms)
    of_disagreement, _ = counted_bound(
        terms["n_disagreements"], terms["n_unlabelled"], claim.shares["disagreement"]
    )
    return of_stand_in + of_disagreement, evidence


STAND_IN = Method(
    "stand_in",
    "the Clopper-Pearson bounds for a stand-in and for their disagreement",
    ("stand_in", "disagreement"),
    _bound,
    _count,
)
