"""The exact averaging bound, over the table's events, concentrations and values of λ."""

import bisect
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse

from avgbound_jax._types import Floats, Integers
from avgbound_jax.bounds.shares import ShareTable
from avgbound_jax.certificates import numerics
from avgbound_jax.certificates.evidence import Evidence
from avgbound_jax.certificates.methods import method
from avgbound_jax.certificates.methods.method import Block, Bounded, Method, Traced
from avgbound_jax.certificates.votes.ballots import Claim, Sums

if TYPE_CHECKING:
    from jax import Array

    from avgbound_jax.certificates.outputs import TracedClaim

TuplePrior = Callable[[int], tuple[float | None, float, float]]
"""From N to the cheapest prior on N-tuples: its concentration, its D and its share."""


def summed_tails(
    table: ShareTable, rivals: Floats, tolerance: float, row_weights: Floats | None = None
) -> Floats:
    """For each event, a bound on the rows' total expected loss.

    Args:
        table: gives the events and the bins.
        rivals: (rows, rivals) each rival's weight in the vote; two classes have one column.
        tolerance: more than those weights' rounding error.
        row_weights: (rows,) what each row counts for; None is 1.
    """
    tails = table.tails

    def binned(wrong: Floats) -> Integers:
        return np.minimum(np.ceil((wrong + tolerance) * table.bins), table.bins).astype(np.int64)

    wrong = rivals.sum(1)
    if rivals.shape[1] == 1:
        histogram = np.bincount(binned(wrong), row_weights)
        return histogram[histogram > 0] @ tails[np.flatnonzero(histogram)]
    # A row without any rival keeps the first, whose weight is 0.
    row, rival = np.nonzero(
        (rivals > 0) | ((wrong == 0)[:, None] & (np.arange(rivals.shape[1]) == 0))
    )
    places = row, binned((wrong[row] + rivals[row, rival]) / 2)
    pairs = scipy.sparse.csr_array((np.ones(len(row)), places), (len(wrong), len(tails)))
    return method.weighted_sum(np.minimum(tails[binned(wrong)], pairs @ tails), row_weights)


def product_prior(kl: float) -> TuplePrior:
    """P^N alone, for a pool of which only KL(q‖p) is known."""
    return lambda n_draws: (None, n_draws * kl, 1.0)


def urn_prior(claim: Claim) -> TuplePrior:
    """The cheapest of the table's urns for the claim's vote."""
    urns = claim.table.concentrations
    concentrations = np.array([math.inf if b is None else b for b in urns])

    def cheapest_urn(n_draws: int) -> tuple[float | None, float, float]:
        nats = numerics.urn_divergences(claim.weights, claim.prior, n_draws, concentrations)
        offers = zip(urns, nats, urns.values(), strict=True)
        return min(offers, key=lambda offer: offer[1] - math.log(offer[2]))

    return functools.cache(cheapest_urn)


def loss_bound(
    table: ShareTable,
    event: tuple[int, int],
    loss: float,
    n_rows: int,
    tuple_prior: TuplePrior,
    delta: float,
) -> Bounded:
    """U, the bound on one event's expected loss, in the best form. Its evidence has that loss."""
    forms = table.lambdas(n_rows)
    lambdas = np.array([lambda_ for lambda_ in forms if lambda_ is not None])
    concentration, divergence, prior_share = tuple_prior(event[0])
    shares = delta * table.events[event] * prior_share * np.array(list(forms.values()))
    budgets = (divergence - np.log(shares)) / n_rows
    log_moment = (numerics.log_zeta if table.is_anytime else numerics.log_xi)(n_rows)
    by_catoni = numerics.catoni(loss, budgets[1:], lambdas)
    budget = budgets[0] + log_moment / n_rows
    # Inverting kl takes most of a small call's time, so it is left out where it clearly loses.
    is_beaten = 0.999 * _rough_kl_upper(loss, budget) > by_catoni.min()
    bounds = np.append(np.inf if is_beaten else numerics.kl_upper(loss, budget), by_catoni)
    form = int(bounds.argmin())
    return float(bounds[form]), Evidence(
        loss=float(loss),
        divergence=float(divergence),
        share=float(shares[form]),
        n_draws=event[0],
        n_wrong=event[1],
        strength=concentration,
        slope=list(forms)[form],
    )


def lowest_bound(
    table: ShareTable,
    losses: Floats,
    n_rows: int,
    tuple_prior: TuplePrior,
    delta: float,
    wrong_weight: float = 0.5,
) -> Bounded:
    """The lowest bound on the chance of `wrong_weight` or more, given each event's mean loss."""
    found, least = None, 0.0
    floors = table.least_losses(wrong_weight)
    for event, loss, floor in zip(table.events, np.minimum(losses, 1), floors, strict=True):
        # D only grows with N, so the last one seen can rule an event out before its D is known.
        if found and _rough_kl_upper(loss, least / n_rows) / floor > found[0]:
            continue
        _, divergence, prior_share = tuple_prior(event[0])
        least = divergence - math.log(prior_share)
        upper, evidence = loss_bound(table, event, loss, n_rows, tuple_prior, delta)
        bound = float(np.fmin(upper / floor, 1))
        if found is None or bound < found[0]:
            found = bound, dataclasses.replace(evidence, loss=float(min(loss / floor, 1)))
    assert found is not None
    return found


_FINE_LAMBDAS = np.geomspace(1e-4, 20, 400)


def _rough_kl_upper(rate: float, budget: float) -> float:
    """About kl⁻¹, by Catoni's form at many λ. It only rules out bounds that would lose."""
    return float(numerics.catoni(rate, max(budget, 0), _FINE_LAMBDAS).min())


def _table(claim: Claim) -> ShareTable:
    return claim.table if claim.rate.lead is None else claim.table.abstaining


def _count(block: Block) -> Sums:
    table, tolerance = _table(block.claim), block.votes.tolerance
    tails = summed_tails(table, block.rivals, tolerance, block.row_weights)
    return method.count_errors(block) | {"tails": tails}


def _bound(claim: Claim, sums: Sums) -> Bounded:
    m, share = int(sums["rows"]), claim.shares["averaging"]
    losses, wrong_weight = sums["tails"] / m, claim.rate.wrong_weight()
    return lowest_bound(_table(claim), losses, m, urn_prior(claim), share, wrong_weight)


def _pure(claim: "TracedClaim") -> Traced:
    import jax.numpy as jnp

    from avgbound_jax.bounds.means import pac_bayes_kl_at_log
    from avgbound_jax.primitives.divergences import catoni, rounding_error, urn_divergences

    data, m = claim.data, claim.data.count()
    table = claim.table if data.rate.lead is None else claim.table.abstaining
    events = np.array(list(table.events))
    sizes, size_of_event = np.unique(events[:, 0], return_inverse=True)

    # For each N, the least of D plus the price of its urn's share.
    urns = jnp.asarray(np.array([b or math.inf for b in table.concentrations]), m.dtype)
    by_urn = urn_divergences(claim.weights, claim.prior, jnp.asarray(sizes, m.dtype), urns)
    by_urn -= claim.logs(table.concentrations)[None]
    nats = (by_urn.min(1) + rounding_error(jnp.asarray(sizes, m.dtype)))[size_of_event]
    nats -= claim.logs(table.events) + claim.log_shares["averaging"]

    losses = jnp.minimum(_pure_summed_tails(claim, table) / m, 1)
    lambdas, firsts, prices = (jnp.asarray(x, m.dtype) for x in _forms(table, len(data.mask)))
    prices = prices[(m >= firsts).sum() - 1]
    by_kl = pac_bayes_kl_at_log(losses, nats, m, -prices[0], table.is_anytime)
    by_catoni = catoni(losses[None], (nats[None] + prices[1:, None]) / m, lambdas[:, None])
    floors = jnp.asarray(table.least_losses(data.rate.wrong_weight(claim.lead_slack)), m.dtype)
    bounds = jnp.minimum(by_kl, by_catoni.min(0)) / floors
    n, k, size = jnp.asarray(np.c_[events, size_of_event], jnp.int32)[bounds.argmin()]
    return Traced(bounds.min(), n, k, urns[by_urn[size].argmin()])


def _pure_summed_tails(claim: "TracedClaim", table: ShareTable) -> "Array":
    """As `summed_tails`. An abstainer counts as half wrong, against every rival."""
    import jax.numpy as jnp

    data, tails = claim.data, jnp.asarray(table.tails, claim.weights.dtype)

    def tail(wrong: "Array") -> "Array":
        bins = jnp.ceil((wrong + claim.tolerance) * table.bins)
        return tails[jnp.clip(bins, 0, table.bins).astype(jnp.int32)]

    own, rivals = data.split(claim.weights)
    against = rivals.sum(1)
    not_for = 1 - own if data.abstains else against
    losses = tail((against + not_for) / 2)
    if rivals.shape[1] > 2:
        pairs = jnp.where(rivals[..., None] > 0, tail((not_for[:, None] + rivals) / 2), 0).sum(1)
        losses = jnp.where(against[:, None] > 0, jnp.minimum(losses, pairs), losses)
    return jnp.where(data.mask[:, None], losses, 0).sum(0)


def _forms(table: ShareTable, most_rows: int) -> tuple[Floats, Floats, Floats]:
    """Catoni's λ, the least m of each list of them, and each list's prices in nats.

    The table's list grows with m, which a mask makes a traced number. So every list up to the
    longest is laid out, with the kl form first and an infinite price for a λ that it lacks.
    """
    longest, counts = table.lambdas(most_rows), range(1, most_rows + 1)
    firsts = [
        1 + bisect.bisect_left(counts, length, key=lambda m: len(table.lambdas(m)))
        for length in range(len(table.lambdas(1)), len(longest) + 1)
    ]
    prices = np.full((len(firsts), len(longest)), np.inf)
    for row, first in zip(prices, firsts, strict=True):
        shares = list(table.lambdas(first).values())
        row[: len(shares)] = -np.log(shares)
    return np.array(list(longest)[1:]), np.array(firsts, float), prices


AVERAGING = Method(
    "averaging",
    "the exact averaging bound",
    ("averaging",),
    _bound,
    _count,
    pure=_pure,
    propose=lambda claim, search: [claim.about(search.weights())],
    serves=lambda rate: rate.predicted is None,
)
