"""Occam's razor (Blumer et al., 1987) for a vote whose weights are whole counts."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from avgbound_jax._types import Floats, Integers
from avgbound_jax.certificates import numerics
from avgbound_jax.certificates.methods.method import (
    Bounded,
    Claim,
    Counted,
    Method,
    Traced,
    any_rate,
    counted_bound,
)
from avgbound_jax.certificates.votes.ballots import Sums

if TYPE_CHECKING:
    from jax import Array

    from avgbound_jax.certificates.outputs import TracedClaim


def _bound(claim: Claim, sums: Sums) -> Bounded | None:
    table, counts = claim.table, claim.details.get("counts")
    if counts is None:
        counts = _whole_counts(claim.weights, max(table.occam_sizes))
    if counts is None:
        return None
    size = int(counts.sum())
    log_chance = numerics.log_urn_mixture(counts, claim.prior, table.concentrations)
    log_chance += numerics.log_orderings(counts) + math.log(table.occam_sizes[size])
    terms = sums["errors"], sums["rows"], claim.shares["occam"], -log_chance
    return counted_bound(*terms, **claim.sampling, n_draws=size, counts=counts)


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


def _pure(claim: "TracedClaim") -> Traced:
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


def _propose(claim: Any, search: Any) -> list[Any]:
    return [claim.about(counts / counts.sum(), counts=counts) for counts in search.counts()]


OCCAM = Method(
    "occam",
    "Occam's razor on the voters' counts",
    ("occam",),
    _bound,
    pure=_pure,
    propose=_propose,
    serves=any_rate,
)
