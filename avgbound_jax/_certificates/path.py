"""The best certificate among many votes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from avgbound_jax._certificates import inputs
from avgbound_jax._certificates.certificate import Certificate
from avgbound_jax._certificates.certify import certify
from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._certificates.votes.batches import one_batch
from avgbound_jax._certificates.votes.doubts import Waive, screen
from avgbound_jax._types import Floats


class CertifiedPath(NamedTuple):
    """The lowest `certificate`, the `position` of its vote, and the `bounds` (K,) of all."""

    certificate: Certificate
    position: int
    bounds: Floats


def certify_path(
    votes: Votes,
    weights: ArrayLike,
    *,
    prior: ArrayLike | None = None,
    delta: float = 0.05,
    waive: Waive = (),
) -> CertifiedPath:
    """`certify` for each row of `weights` (K, M), such as those of `mrec_path`.

    The choice costs no δ: for one prior, the event behind `certify` covers all weights at once.

    Returns:
        The lowest certificate, the position of its vote, and every bound.

    >>> from avgbound_jax import hard_votes
    >>> votes = hard_votes([[1, 0]] * 100, [1] * 100)
    >>> certify_path(votes, [[0.5, 0.5], [1.0, 0.0]]).position
    1
    """
    votes = screen(one_batch(votes), waive)
    weights = votes._by_voter("weights", weights)
    stack = None if isinstance(weights, tuple) else inputs.numbers("weights", weights)
    if stack is None or stack.ndim != 2 or not len(stack):
        raise ValueError("weights must be an array of shape (votes, voters), such as path.weights")
    certificates = [certify(votes, row, prior=prior, delta=delta) for row in stack]
    bounds = np.array([certificate.bound for certificate in certificates])
    return CertifiedPath(certificates[bounds.argmin()], int(bounds.argmin()), bounds)
