"""The prior's own vote, which was fixed in advance, and the votes near it."""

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
from avgbound_jax.certificates.votes.ballots import Sums, leads

if TYPE_CHECKING:
    from avgbound_jax.certificates.outputs import TracedClaim


def _radius(claim: Claim) -> float | None:
    """The table's least radius that covers ‖q − p‖₁, but for what the tolerance covers."""
    distance = abs(claim.weights - claim.prior).sum() - 4 * np.finfo(np.float64).eps
    return min((radius for radius in claim.table.radii if radius >= distance), default=None)


def _count_near(block: Block) -> Sums:
    """A vote within a radius of the prior errs only where the prior's lead is no larger."""
    sums, votes = count_errors(block), block.votes
    if (radius := _radius(block.claim)) is not None:
        lead = leads(block.rivals_under(block.claim.prior))
        sums["narrow_leads"] = block.total(lead <= radius + votes.tolerance)
    return sums


def _bound_near(claim: Claim, sums: Sums) -> Bounded | None:
    if (radius := _radius(claim)) is None:
        return None
    share = claim.shares["near_prior"] * claim.table.radii[radius]
    return counted_bound(sums["narrow_leads"], sums["rows"], share, **claim.sampling, radius=radius)


def _pure_near(claim: "TracedClaim") -> Traced:
    import jax.numpy as jnp

    data, prior, tolerance = claim.data, claim.prior, claim.tolerance
    radii = jnp.array(list(claim.table.radii), prior.dtype)
    covering = jnp.where(radii >= abs(claim.weights - prior).sum() - tolerance, radii, jnp.inf)
    narrow = data.count(data.leads(prior) <= covering.min() + 2 * tolerance)
    log_level = claim.log_shares["near_prior"] + claim.logs(claim.table.radii)[covering.argmin()]
    return Traced(Counted(narrow, data.count(), log_level))


def _bound(claim: Claim, sums: Sums) -> Bounded | None:
    if not np.array_equal(claim.weights, claim.prior):
        return None
    return counted_bound(sums["errors"], sums["rows"], claim.shares["prior"], **claim.sampling)


def _pure(claim: "TracedClaim") -> Traced:
    counted, lost = map(claim.data.count, claim.data.outcomes(claim.prior))
    return Traced(Counted(lost, counted, claim.log_shares["prior"]))


PRIOR = Method(
    "prior",
    "the Clopper-Pearson bound for the prior's own vote",
    ("prior",),
    _bound,
    pure=_pure,
    propose=lambda claim, _: [claim.about(claim.prior)],
    serves=any_rate,
)
NEAR_PRIOR = Method(
    "near_prior",
    "the vote's distance from the prior's",
    ("near_prior",),
    _bound_near,
    _count_near,
    pure=_pure_near,
)
