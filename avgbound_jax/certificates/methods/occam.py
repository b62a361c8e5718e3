"""Occam's razor (Blumer et al., 1987): bounds that count the errors of a vote from a fixed list.

The list holds the prior's own vote, which also bounds the votes near it; or each single voter, for
a vote that always follows its heaviest; or every vote whose weights are whole counts.
"""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from avgbound_jax._types import Floats, Integers
from avgbound_jax.certificates import numerics
from avgbound_jax.certificates.methods import method
from avgbound_jax.certificates.methods.method import Block, Bounded, Counted, Method, Traced
from avgbound_jax.certificates.votes.ballots import Claim, Sums, leads

if TYPE_CHECKING:
    from jax import Array

    from avgbound_jax.certificates.outputs import TracedClaim


def _radius(claim: Claim) -> float | None:
    """The table's least radius that covers ‖q − p‖₁, but for what the tolerance covers."""
    distance = abs(claim.weights - claim.prior).sum() - 4 * np.finfo(np.float64).eps
    return min((radius for radius in claim.table.radii if radius >= distance), default=None)


def _count_near(block: Block) -> Sums:
    """A vote within a radius of the prior errs only where the prior's lead is no larger."""
    sums, votes = method.count_errors(block), block.votes
    if (radius := _radius(block.claim)) is not None:
        lead = leads(block.rivals_under(block.claim.prior))
        sums["narrow_leads"] = block.total(lead <= radius + votes.tolerance)
    return sums


def _bound_near(claim: Claim, sums: Sums) -> Bounded | None:
    if (radius := _radius(claim)) is None:
        return None
    share = claim.shares["near_prior"] * claim.table.radii[radius]
    terms = sums["narrow_leads"], sums["rows"], share
    return method.counted_bound(*terms, **claim.sampling, radius=radius)


def _pure_near(claim: "TracedClaim") -> Traced:
    import jax.numpy as jnp

    data, prior, tolerance = claim.data, claim.prior, claim.tolerance
    radii = jnp.array(list(claim.table.radii), prior.dtype)
    covering = jnp.where(radii >= abs(claim.weights - prior).sum() - tolerance, radii, jnp.inf)
    narrow = data.count(data.leads(prior) <= covering.min() + 2 * tolerance)
    log_level = claim.log_shares["near_prior"] + claim.logs(claim.table.radii)[covering.argmin()]
    return Traced(Counted(narrow, data.count(), log_level))


def _bound_prior(claim: Claim, sums: Sums) -> Bounded | None:
    if not np.array_equal(claim.weights, claim.prior):
        return None
    terms = sums["errors"], sums["rows"], claim.shares["prior"]
    return method.counted_bound(*terms, **claim.sampling)


def _pure_prior(claim: "TracedClaim") -> Traced:
    counted, lost = map(claim.data.count, claim.data.outcomes(claim.prior))
    return Traced(Counted(lost, counted, claim.log_shares["prior"]))


PRIOR = Method(
    "prior",
    "the Clopper-Pearson bound for the prior's own vote",
    ("prior",),
    _bound_prior,
    pure=_pure_prior,
    propose=lambda claim, _: [claim.about(claim.prior)],
    serves=method.any_rate,
)
NEAR_PRIOR = Method(
    "near_prior",
    "the vote's distance from the prior's",
    ("near_prior",),
    _bound_near,
    _count_near,
    pure=_pure_near,
)


def _count_single(block: Block) -> Sums:
    sums, votes, weights = method.count_errors(block), block.votes, block.claim.weights
    leader = weights.argmax()
    majority = votes.kind == "hard" and weights[leader] > 0.5 + votes.tolerance
    # A majority decides what the vote says, but not by how much it leads.
    if (majority and block.claim.rate.lead is None) or np.count_nonzero(weights) == 1:
        counted, lost = block.outcomes
        unseen = counted if votes.heldout is None else votes.heldout[block.rows, leader]
        sums |= {"leader_errors": block.total(lost & unseen), "leader_rows": block.total(unseen)}
    return sums


def _bound_single(claim: Claim, sums: Sums) -> Bounded | None:
    if "leader_rows" not in sums:
        return None
    leader = claim.weights.argmax()
    counts = (np.arange(len(claim.weights)) == leader).astype(np.int64)
    terms = sums["leader_errors"], sums["leader_rows"], claim.shares["single_voter"]
    divergence = -math.log(claim.prior[leader]) + 1e-12
    return method.counted_bound(*terms, divergence, **claim.sampling, n_draws=1, counts=counts)


def _pure_single(claim: "TracedClaim") -> Traced:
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
    _bound_single,
    _count_single,
    pure=_pure_single,
    propose=lambda claim, search: [claim.about(search.best_voter())],
    out_of_bag=True,
    serves=method.any_rate,
)


def _bound_counts(claim: Claim, sums: Sums) -> Bounded | None:
    table, counts = claim.table, claim.details.get("counts")
    if counts is None:
        counts = _whole_counts(claim.weights, max(table.occam_sizes))
    if counts is None:
        return None
    size = int(counts.sum())
    log_chance = numerics.log_urn_mixture(counts, claim.prior, table.concentrations)
    log_chance += numerics.log_orderings(counts) + math.log(table.occam_sizes[size])
    terms = sums["errors"], sums["rows"], claim.shares["occam"], -log_chance
    return method.counted_bound(*terms, **claim.sampling, n_draws=size, counts=counts)


def _whole_counts(weights: Floats, largest: int) -> Integers | None:
    """The least counts, summing to at most `largest`, that are these weights but for rounding."""
    distinct = np.unique(weights)
    if len(distinct) > largest:
        return None
    sizes = np.arange(1, largest + 1)[:, None]
    for some in (distinct[-4:], distinct):  # A few weights rule out most sizes cheaply.
        gaps = abs(np.rint(sizes * some) / sizes - some)
        sizes = sizes[(gaps <= 4 * np.finfo(np.float64).eps * some).all(1)]
    return np.rint(sizes[0] * weights).astype(np.int64) if len(sizes) else None


def _pure_counts(claim: "TracedClaim") -> Traced:
    data, sizes, counts = claim.data, claim.table.occam_sizes, claim.details.get("counts")
    errors = data.errors(claim.weights if counts is None else counts)
    counts = _pure_whole_counts(claim.weights, max(sizes)) if counts is None else counts
    log_level = claim.log_shares["occam"] - claim.count_cost(counts, sizes)
    return Traced(Counted(errors, data.count(), log_level), n_draws=counts.sum())


def _pure_whole_counts(weights: "Array", largest: int) -> "Array":
    """As `_whole_counts`, with zeros where there are none."""
    import jax.numpy as jnp

    sizes = jnp.arange(1, largest + 1, dtype=weights.dtype)
    scaled = sizes[:, None] * weights[None]
    rounding = 4 * float(jnp.finfo(weights.dtype).eps) * scaled
    fits = (abs(jnp.rint(scaled) - scaled) <= rounding).all(1)
    return jnp.where(fits.any(), jnp.rint(sizes[fits.argmax()] * weights), 0)


def _propose_counts(claim: Any, search: Any) -> list[Any]:
    return [claim.about(counts / counts.sum(), counts=counts) for counts in search.counts()]


OCCAM = Method(
    "occam",
    "Occam's razor on the voters' counts",
    ("occam",),
    _bound_counts,
    pure=_pure_counts,
    propose=_propose_counts,
    serves=method.any_rate,
)
