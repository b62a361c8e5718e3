"""A certificate for a given vote."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike

from avgbound_jax._certificates import inputs, shares
from avgbound_jax._certificates.certificate import Certificate
from avgbound_jax._certificates.linear.certify import certify_linear
from avgbound_jax._certificates.linear.votes import LinearVotes
from avgbound_jax._certificates.proofs.candidates import best
from avgbound_jax._certificates.proofs.judge import Judge
from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._certificates.votes.constructors import batches
from avgbound_jax._certificates.votes.fingerprint import Fingerprint, digest
from avgbound_jax._certificates.votes.tally import Sums, add


def certify(
    votes: Votes | Iterable[Votes] | LinearVotes,
    weights: Any = None,
    *,
    prior: ArrayLike | None = None,
    delta: float = 0.05,
) -> Certificate:
    """A proven limit on the true error of the vote with exactly these weights.

    The voters and the prior must not have seen the rows; the weights may depend on them in any
    way. One event covers all weights, so you may try many and keep the best.

    Args:
        votes: from `hard_votes`, `soft_votes` or `real_votes`, or an iterable of such batches of
            rows, which is read once; or from `linear_votes`.
        weights: (M,) non-negative, normalised for you. None is the prior's own vote, which was
            fixed in advance and so earns the Clopper-Pearson limit. For linear votes: a (d,)
            weight vector, a `Gaussian` or a `GaussianMixture`.
        prior: (M,) non-negative; None is uniform.
        delta: the chance that the certificate is wrong.

    >>> from avgbound_jax import hard_votes
    >>> votes = hard_votes([[1, 1, 0]] * 90 + [[0, 0, 1]] * 10, [1] * 100)
    >>> round(certify(votes).bound, 4)
    0.1637
    """
    if isinstance(votes, LinearVotes):
        if prior is not None:
            raise ValueError("linear votes have the prior N(0, I): scale the features instead")
        return certify_linear(votes, weights, delta=delta)
    delta, table = inputs.fraction("delta", delta), shares.CURRENT
    stream = batches(votes)
    first = next(stream)
    p = inputs.prior(prior, first.n_voters)
    q = p if weights is None else inputs.weights(weights, p)
    if first.heldout is None:
        plan = "prior" if weights is None else "certify"
    else:
        plan = "chebyshev_cantelli" if weights is None else "certify_out_of_bag"
    judge, fingerprint = Judge(table, table.budget(plan, delta), q, p), Fingerprint()

    def read(batch: Votes) -> Sums:
        batch._sign(fingerprint)
        return judge.count(batch)

    sums = add(map(read, itertools.chain([first], stream)))
    found = best(judge.candidates(sums))
    return Certificate(
        bound=found.bound,
        weights=found.weights,
        sample_error=float(sums["errors"] / sums["rows"]),
        method=found.method,
        delta=delta,
        prior=p,
        n_rows=int(sums["rows"]),
        fingerprint=fingerprint.hexdigest(),
        table=table.version,
        plan=plan,
        evidence=dataclasses.replace(
            found.evidence, digest=digest(found.weights), out_of_bag=first.heldout is not None
        ),
    )
