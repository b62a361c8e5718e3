"""The error where a vote answers, and how often it answers, for every lead at once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from avgbound_jax._types import Floats, Integers
from avgbound_jax.bounds import shares
from avgbound_jax.certificates import assess, inputs
from avgbound_jax.certificates.methods import averaging
from avgbound_jax.certificates.methods.method import Claim
from avgbound_jax.certificates.numerics import rounded_up
from avgbound_jax.certificates.votes.ballots import ALL_ROWS, Votes, one_batch
from avgbound_jax.certificates.votes.doubts import Waive, screen
from avgbound_jax.certificates.votes.units import counted_rows, units
from avgbound_jax.risks import LEAD_SLACK, Risk, checked_risk, combined, rates_of


class SelectiveCurve(NamedTuple):
    """The result of `selective_curve`. With probability 1 − `delta`, all of its bounds hold.

    Attributes:
        leads: (K,) the least leads at which the vote answers.
        bounds: (K,) upper bounds on its error among the rows that it answers.
        answered: (K,) lower bounds on the fraction of rows that it answers.
        sample_errors: (K,) that error on the sample; NaN where it answers no row.
        sample_answered: (K,) that fraction on the sample.
        delta: the confidence parameter.
    """

    leads: Floats
    bounds: Floats
    answered: Floats
    sample_errors: Floats
    sample_answered: Floats
    delta: float


def selective_curve(
    votes: Votes,
    weights: ArrayLike,
    leads: ArrayLike | None = None,
    *,
    prior: ArrayLike | None = None,
    delta: float = 0.05,
    waive: Waive = (),
) -> SelectiveCurve:
    """Bounds on the selective error and on the fraction answered, for every lead at once.

    The weights and the lead may both be chosen from these rows, at no cost in δ. For the lead that
    you choose, `certify(votes, weights, risk=selective_error(lead))` gives the same two bounds as a
    certificate.

    Args:
        votes: from `hard_votes`, `soft_votes` or `real_votes`, with no heldout mask.
        weights: (M,) non-negative, normalised for you.
        leads: (K,) leads above 0 and at most 1; None is 0.01 to 1 in steps of 0.01.
        prior: (M,) non-negative; None is uniform.
        delta: the chance that any of the bounds is wrong.
        waive: as for `certify`.

    Returns:
        The bounds and the sample's figures at each lead.

    >>> from avgbound_jax import hard_votes
    >>> votes = hard_votes([[1, 1, 1]] * 900 + [[0, 0, 1]] * 100, [1] * 1000)
    >>> curve = selective_curve(votes, [1, 1, 1], [0.2, 0.6])
    >>> curve.bounds.round(2), curve.answered.round(2)
    (array([0.16, 0.02]), array([0.84, 0.84]))
    """
    votes, delta = screen(one_batch(votes), waive), inputs.fraction("delta", delta)
    if weights is None:
        raise ValueError("selective_curve needs weights; for the prior's own vote, give the prior")
    leads = np.arange(1, 101) / 100 if leads is None else inputs.numbers("leads", leads)
    if leads.ndim != 1 or not leads.size:
        raise ValueError(f"leads must be a list of one number or more, got shape {leads.shape}")
    leads = leads.astype(np.float64)
    risks = [checked_risk(Risk("selective_error", lead=float(lead))) for lead in leads]
    (first,) = votes.checked_risks(risks[:1])
    claim = assess.part_claims(votes.claim(weights, prior, delta, first), first)[0]
    counts = [_loss_bounds(claim, votes, rows) for rows in counted_rows(votes)]

    def at(risk: Risk, uppers: Floats) -> tuple[float, float]:
        rates, table = rates_of(risk, by_selection=False), shares.CURRENT.abstaining
        floors = (table.least_losses(rate.wrong_weight()) for rate in rates)
        return combined(risk, rates, [rounded_up((uppers / floor).min()) for floor in floors])

    found = np.array([[at(risk, uppers) for risk in risks] for uppers in counts])
    bounds = np.minimum(found[..., 0].max(0) * assess.SUM_ROUNDING, 1)
    answered = found[..., 1].min(0)
    on_sample = _sample_figures(votes, claim.weights, leads)
    return SelectiveCurve(leads, bounds, answered, *on_sample, delta)


def _loss_bounds(claim: Claim, votes: Votes, rows: Integers | None) -> Floats:
    """U for each of the table's events. They are the same for every lead, and for both rates."""
    sums = assess.count_rows(claim, [averaging.AVERAGING], votes, rows)
    table = claim.table.abstaining
    if not sums:
        return np.ones(len(table.events))
    m, urns, share = round(sums["rows"]), averaging.urn_prior(claim), claim.shares["averaging"]
    losses = zip(table.events, np.minimum(sums["tails"] / m, 1), strict=True)
    return np.array([averaging.loss_bound(table, *each, m, urns, share)[0] for each in losses])


def _sample_figures(votes: Votes, weights: Floats, leads: Floats) -> tuple[Floats, Floats]:
    top = votes.top_leads(ALL_ROWS, weights)
    wrong = votes.leads(ALL_ROWS, weights) <= votes.tolerance
    each = units(votes, None, None)[0].row_weights
    figures = [
        [np.average(rows, weights=each) for rows in (answers & wrong, answers)]
        for answers in (top >= lead - LEAD_SLACK for lead in leads)
    ]
    lost, answered = np.array(figures).T
    return lost / np.where(answered > 0, answered, np.nan), answered
