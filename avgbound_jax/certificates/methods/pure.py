"""The certified methods as pure functions."""

import bisect
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from avgbound_jax.bounds.means import clopper_pearson_at_log
from avgbound_jax.bounds.published.second_order import MOMENT_BOUNDS, moment_bounds
from avgbound_jax.bounds.shares import CURRENT as TABLE
from avgbound_jax.bounds.shares import ShareTable
from avgbound_jax.certificates.outputs import (
    CertifiedBound,
    LabelledOutputs,
    by_method,
    lead_slack,
    log_shares,
)
from avgbound_jax.primitives import voting
from avgbound_jax.primitives.divergences import (
    catoni,
    kl_divergence,
    kl_inverse,
    log_xi,
    rounding_error,
    urn_divergences,
)
from avgbound_jax.primitives.voting import tie_tolerance


def averaging(
    data: LabelledOutputs, weights: Array, prior: Array, log_share: Array
) -> CertifiedBound:
    table = TABLE if data.rate.lead is None else TABLE.abstaining
    m, events = data.count(), np.array(list(table.events))
    floors = table.least_losses(data.rate.wrong_weight(lead_slack(weights)))
    sizes, size_of_event = np.unique(events[:, 0], return_inverse=True)
    nats, concentrations = _cheapest_urns(weights, prior, jnp.asarray(sizes, weights.dtype))
    nats = nats[size_of_event] - log_shares(table.events, m) - log_share
    losses = jnp.minimum(_summed_tails(data, weights, table) / m, 1)

    lambdas, prices = _forms(m, len(data.mask))
    by_kl = kl_inverse(losses, (nats + prices[0] + log_xi(m)) / m)
    by_catoni = catoni(losses[None], (nats[None] + prices[1:, None]) / m, lambdas[:, None])
    bounds = jnp.minimum(by_kl, by_catoni.min(0)) / jnp.asarray(floors, m.dtype)
    best = bounds.argmin()
    n, k, size = jnp.asarray(np.c_[events, size_of_event], jnp.int32)[best]
    return by_method(
        "averaging", bounds.min(), n_draws=n, n_wrong=k, concentration=concentrations[size]
    )


def _summed_tails(data: LabelledOutputs, weights: Array, table: ShareTable) -> Array:
    """For each event, the counted rows' total expected loss, with wrong weights binned upward."""
    tails = jnp.asarray(table.tails, weights.dtype)

    def tail(wrong: Array) -> Array:
        bins = jnp.ceil((wrong + tie_tolerance(weights)) * table.bins)
        return tails[jnp.clip(bins, 0, table.bins).astype(jnp.int32)]

    _, rivals = data.split(weights)
    wrong = rivals.sum(1)
    losses = tail(wrong)
    if rivals.shape[1] > 2:
        pairs = jnp.where(rivals[..., None] > 0, tail((wrong[:, None] + rivals) / 2), 0).sum(1)
        losses = jnp.where(wrong[:, None] > 0, jnp.minimum(losses, pairs), losses)
    return jnp.where(data.mask[:, None], losses, 0).sum(0)


def _cheapest_urns(weights: Array, prior: Array, sizes: Array) -> tuple[Array, Array]:
    """For each N, the least of D plus the price of the urn's share, and that urn's B."""
    concentrations = jnp.array([b or math.inf for b in TABLE.concentrations], weights.dtype)
    nats = urn_divergences(weights, prior, sizes, concentrations)
    nats -= log_shares(TABLE.concentrations, nats)[None]
    return nats.min(1) + rounding_error(sizes), concentrations[nats.argmin(1)]


def _forms(n_rows: Array, most_rows: int) -> tuple[Array, Array]:
    """Catoni's λ, and the price in nats of the kl form and then of each λ.

    The table's list grows with m, which a mask makes a traced number. So every list up to the
    longest is laid out, with an infinite price for a λ that it lacks.
    """
    longest, counts = TABLE.lambdas(most_rows), range(1, most_rows + 1)
    firsts = [
        1 + bisect.bisect_left(counts, length, key=lambda m: len(TABLE.lambdas(m)))
        for length in range(2, len(longest) + 1)
    ]
    prices = np.full((len(firsts), len(longest)), np.inf)
    for row, first in zip(prices, firsts, strict=True):
        shares = list(TABLE.lambdas(first).values())
        row[: len(shares)] = -np.log(shares)
    reached = (n_rows >= jnp.array(firsts[1:], n_rows.dtype)).sum()
    return jnp.array(list(longest)[1:], n_rows.dtype), jnp.asarray(prices, n_rows.dtype)[reached]


LARGEST_COUNT = max(TABLE.occam_sizes)


def prior_vote(data: LabelledOutputs, prior: Array, log_share: Array) -> CertifiedBound:
    counted, lost = map(data.count, data.outcomes(prior))
    return by_method("prior", clopper_pearson_at_log(lost, counted, log_share))


def near_prior(
    data: LabelledOutputs, weights: Array, prior: Array, log_share: Array
) -> CertifiedBound:
    radii, tolerance = jnp.array(list(TABLE.radii), prior.dtype), tie_tolerance(prior)
    covering = jnp.where(radii >= abs(weights - prior).sum() - tolerance, radii, jnp.inf)
    narrow = data.count(data.leads(prior) <= covering.min() + 2 * tolerance)
    log_level = log_share + log_shares(TABLE.radii, prior)[covering.argmin()]
    return by_method("near_prior", clopper_pearson_at_log(narrow, data.count(), log_level))


def voter_bounds(data: LabelledOutputs, errs: Array, prior: Array, log_share: Array) -> Array:
    """(M,) Occam's bound for each voter, from the (m, M) booleans that mark where it `errs`."""
    unseen = data.unseen()
    errors, rows = ((errs & unseen).sum(0), unseen.sum(0))
    log_level = log_share + jnp.log(jnp.where(prior > 0, prior, 1))
    bounds = clopper_pearson_at_log(errors.astype(prior.dtype), rows.astype(prior.dtype), log_level)
    return jnp.where(prior > 0, bounds, jnp.inf)


def single_voter(
    data: LabelledOutputs, weights: Array, prior: Array, log_share: Array
) -> CertifiedBound:
    """Occam's razor for the heaviest voter, where the vote cannot err without it.

    Outputs in [-1, 1] do not say whether the voters are hard. So such a voter is charged wherever
    it is not wholly right, and then more than half of the weight carries the vote in either case.
    """
    leader, tolerance = weights.argmax(), tie_tolerance(weights)
    heldout = None if data.heldout is None else data.heldout[:, leader, None]
    alone = LabelledOutputs(
        data.outputs[:, leader, None], data.labels, data.mask, heldout, data.n_classes, data.rate
    )
    if data.outputs.ndim == 3:
        follows, errs = (weights > 0).sum() == 1, alone.voter_leads() <= tolerance
    else:
        follows, errs = weights[leader] > 0.5 + tolerance, alone.voter_leads() < 1
    if data.rate.selects:
        unsure = abs(alone.voter_leads()) < 1 if data.outputs.ndim == 2 else False
        errs = alone.outcomes(jnp.ones(1, weights.dtype))[1][:, None] | unsure
    (bound,) = voter_bounds(alone, errs, prior[leader, None], log_share)
    return by_method("single_voter", jnp.where(follows, bound, 1), n_draws=1)


def whole_counts(weights: Array) -> Array:
    """The least counts within the table's sizes that are these weights but for rounding, or 0s."""
    sizes = jnp.arange(1, LARGEST_COUNT + 1, dtype=weights.dtype)
    scaled = sizes[:, None] * weights[None]
    rounding = 4 * float(jnp.finfo(weights.dtype).eps) * scaled
    fits = (abs(jnp.rint(scaled) - scaled) <= rounding).all(1)
    return jnp.where(fits.any(), jnp.rint(sizes[fits.argmax()] * weights), 0)


def occam(
    data: LabelledOutputs, counts: Array, errors: Array, prior: Array, log_share: Array
) -> CertifiedBound:
    """Occam's razor for the vote with these counts, which makes this many `errors`."""
    size = counts.sum()
    voter, earlier, step = _sequence(counts, LARGEST_COUNT)
    # Among the orderings of these counts, the sequence has this chance at each step.
    log_level = log_share - _log_odds((earlier + 1) / (step + 1), prior[voter], earlier, size)
    log_level += _log_size_share(TABLE.occam_sizes, size)
    bound = clopper_pearson_at_log(errors, data.count(), log_level)
    return by_method("occam", bound, n_draws=size)


def drawn(
    data: LabelledOutputs, counts: Array, posterior: Array, prior: Array, log_share: Array
) -> CertifiedBound:
    """PAC-Bayes for counts that are one of the table's R draws from `posterior`."""
    size, m = counts.sum(), data.count()
    voter, earlier, _ = _sequence(counts, max(TABLE.drawn_sizes))
    nats = _log_odds(posterior[voter], prior[voter], earlier, size)
    nats += log_xi(m) + math.log(TABLE.n_trials) - log_share
    nats -= _log_size_share(TABLE.drawn_sizes, size)
    bound = kl_inverse(data.errors(counts) / m, jnp.maximum(nats, 0) / m)
    return by_method("drawn", bound, n_draws=size)


def _sequence(counts: Array, length: int) -> tuple[Array, Array, Array]:
    """The draws in order of voter: each one's voter, its voter's earlier draws, and its number."""
    ends, step = counts.cumsum(), jnp.arange(length, dtype=counts.dtype)
    voter = jnp.minimum(jnp.searchsorted(ends, step, side="right"), len(counts) - 1)
    return voter, step - (ends - counts)[voter], step


def _log_odds(chances: Array, prior: Array, earlier: Array, size: Array) -> Array:
    """ln of a sequence's chance, given step by step, over its chance under the table's urns.

    Taking each step's ratio first keeps large logarithms, and their rounding, out of the sum.
    """
    step = jnp.arange(len(chances), dtype=chances.dtype)
    inverse = jnp.array([1 / (b or math.inf) for b in TABLE.concentrations], chances.dtype)[:, None]
    urns = (prior[None] + earlier[None] * inverse) / (1 + step[None] * inverse)
    used = (step < size)[None]
    logs = jnp.log(jnp.where(used, urns, 1) / jnp.where(used, chances[None], 1)).sum(1)
    return -jax.nn.logsumexp(logs + log_shares(TABLE.concentrations, logs))


def _log_size_share(shares: Mapping[int, float], size: Array) -> Array:
    """ln of the share of this N, which is −∞ where the table has none."""
    listed = jnp.asarray(np.array(list(shares)), size.dtype) == size
    return jnp.where(listed, log_shares(shares, size), -jnp.inf).max()


Rates = tuple[Array, Array, Array]
"""(M,) and (M, M) losses of voters and pairs, and (2,) the fewest rows behind each kind."""


def held_out_rates(data: LabelledOutputs, prior: Array) -> Rates:
    unseen, allowed = data.unseen().astype(prior.dtype), prior > 0
    losses = unseen * (1 - voting.voter_margins(data.outputs, data.labels, data.n_classes)) / 2
    joint, rows = (jnp.matmul(x.T, x, precision="highest") for x in (losses, unseen))
    fewest = jnp.where(allowed[:, None] & allowed[None], rows, jnp.inf)
    n_rows, rows = jnp.stack([fewest.diagonal().min(), fewest.min()]), jnp.maximum(rows, 1)
    return losses.sum(0) / rows.diagonal(), joint / rows, n_rows


def event_log_shares(log_shares: Mapping[str, Array], like: Array) -> Array:
    """ln of the shares of the events about G and about J; −∞ for one that the plan lacks."""
    none = jnp.full((), -jnp.inf, like.dtype)
    return jnp.stack([log_shares.get(event, none) for event in ("gibbs_risk", "tandem_risk")])


def moments(rates: Rates, weights: Array, prior: Array, log_shares: Array) -> list[CertifiedBound]:
    """The three `MOMENT_BOUNDS`. One whose event has no share is 1."""
    single, joint, n_rows = rates
    tandem = (weights * jnp.matmul(joint, weights, precision="highest")).sum()
    kl = kl_divergence(weights, prior)
    bounds = moment_bounds((weights * single).sum(), tandem, kl, n_rows, log_shares)
    return [by_method(name, bound) for name, bound in zip(MOMENT_BOUNDS, bounds, strict=True)]
