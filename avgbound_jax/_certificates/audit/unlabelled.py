"""What `verify` checks on unlabelled rows, by its own arithmetic."""

import numpy as np
from numpy.typing import ArrayLike

from avgbound_jax._certificates.audit.errors import require
from avgbound_jax._certificates.audit.recount import Recount
from avgbound_jax._certificates.certificate import Certificate
from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._certificates.votes.unlabelled import unlabelled_votes, without_rows
from avgbound_jax._types import Floats, Integers


def check_disagreements(
    cert: Certificate, like: Votes, given: ArrayLike | Votes | None, copies: Integers | None
) -> None:
    """Requires the certificate's count of disagreements to be that of the rows but `copies`."""
    given = like._unlabelled if given is None else given
    if given is None:
        raise ValueError(
            "this certificate rests on unlabelled rows: give their votes as unlabelled"
        )
    votes, terms, count = unlabelled_votes(given, like), cert.evidence, 0
    if copies is not None:
        require(len(copies) < votes.n_rows > copies.max(), "its copies are not unlabelled rows")
        votes = without_rows(votes, copies)
    same = (votes.n_rows, votes.fingerprint()) == (terms.n_unlabelled, terms.unlabelled_fingerprint)
    require(same, "these are not the unlabelled votes it was made for")
    for rows in votes._blocks():
        block = Recount(cert, votes, rows, np.ones(0))
        own, other = _choices(block, cert.weights), _choices(block, np.asarray(terms.stand_in))
        count += int(np.sum((own != other) | (own < 0)))
    stated = terms.n_disagreements
    require(count == stated, f"it counts {stated} disagreements, but there are {count}")


def _choices(block: Recount, weights: Floats) -> Integers:
    """The class that a vote chooses on each row, or −1 for a tie."""
    totals = block.class_weights(weights)
    n_leaders = (totals >= totals.max(1, keepdims=True) - block.votes._tolerance).sum(1)
    return np.where(n_leaders == 1, totals.argmax(1), -1)
