"""The exact averaging bound, over the table's events, concentrations and values of λ."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np
import scipy.sparse

from avgbound_jax._types import Floats, Integers
from avgbound_jax.bounds.shares import ShareTable
from avgbound_jax.certificates import numerics
from avgbound_jax.certificates.evidence import Evidence
from avgbound_jax.certificates.methods.method import (
    Block,
    Bounded,
    Claim,
    Method,
    count_errors,
    weighted_sum,
)
from avgbound_jax.certificates.votes.ballots import Sums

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
        return weighted_sum(tails.take(binned(wrong), axis=0), row_weights)
    # A row without any rival keeps the first, whose weight is 0.
    row, rival = np.nonzero(
        (rivals > 0) | ((wrong == 0)[:, None] & (np.arange(rivals.shape[1]) == 0))
    )
    places = row, binned((wrong[row] + rivals[row, rival]) / 2)
    pairs = scipy.sparse.csr_array((np.ones(len(row)), places), (len(wrong), len(tails)))
    return weighted_sum(np.minimum(tails[binned(wrong)], pairs @ tails), row_weights)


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
    bounds = np.append(
        numerics.kl_upper(loss, budgets[0] + numerics.log_xi(n_rows) / n_rows),
        numerics.catoni(loss, budgets[1:], lambdas),
    )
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
        if found and _kl_upper_from_below(loss, least / n_rows) / floor > found[0]:
            continue
        _, divergence, prior_share = tuple_prior(event[0])
        least = divergence - math.log(prior_share)
        upper, evidence = loss_bound(table, event, loss, n_rows, tuple_prior, delta)
        bound = float(np.fmin(upper / floor, 1))
        if found is None or bound < found[0]:
            found = bound, dataclasses.replace(evidence, loss=float(min(loss / floor, 1)))
    assert found is not None
    return found


def _kl_upper_from_below(rate: float, budget: float) -> float:
    """Roughly kl⁻¹, for pruning: its own allowance of δ, left out here, covers the roughness."""
    return float(numerics.catoni(rate, max(budget, 0), np.geomspace(1e-4, 20, 400)).min())


def _table(claim: Claim) -> ShareTable:
    return claim.table if claim.rate.lead is None else claim.table.abstaining


def _count(block: Block) -> Sums:
    table, tolerance = _table(block.claim), block.votes.tolerance
    tails = summed_tails(table, block.rivals, tolerance, block.row_weights)
    return count_errors(block) | {"tails": tails}


def _bound(claim: Claim, sums: Sums) -> Bounded:
    m, share = int(sums["rows"]), claim.shares["averaging"]
    return lowest_bound(
        _table(claim), sums["tails"] / m, m, urn_prior(claim), share, claim.rate.wrong_weight()
    )


AVERAGING = Method(
    "averaging",
    "the exact averaging bound",
    ("averaging",),
    _bound,
    _count,
    propose=lambda claim, search, _: [claim.about(search.weights())],
    serves=lambda rate: rate.predicted is None,
)
