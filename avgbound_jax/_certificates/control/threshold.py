"""The lowest threshold on the lead that guarantees a target."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from avgbound_jax._bounds import shares
from avgbound_jax._bounds.risk import LEAD_SLACK, Risk
from avgbound_jax._certificates import asked, assess, inputs
from avgbound_jax._certificates.certificate import Certificate
from avgbound_jax._certificates.certify import certify
from avgbound_jax._certificates.control import procedures
from avgbound_jax._certificates.control.counting import Units
from avgbound_jax._certificates.control.record import METHOD, ThresholdSearch
from avgbound_jax._certificates.curve import selective_curve
from avgbound_jax._certificates.evidence import Copies, Evidence, Part
from avgbound_jax._certificates.methods.method import Claim
from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._certificates.votes.batches import one_batch
from avgbound_jax._certificates.votes.copies import copied_rows
from avgbound_jax._certificates.votes.doubts import Waive, screen
from avgbound_jax._certificates.votes.fingerprint import digest
from avgbound_jax._certificates.votes.units import counted_rows
from avgbound_jax._types import Floats, Mask


def find_threshold(
    votes: Votes,
    target: float,
    weights: ArrayLike | None = None,
    *,
    risk: Risk | None = None,
    leads: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    delta: float = 0.05,
    procedure: str = "holm",
    waive: Waive = (),
) -> Certificate:
    """The lowest threshold on the vote's lead at which a risk is guaranteed to meet a target.

    The target, the list of leads and the procedure must be fixed without looking at the rows.

    Args:
        votes: from `hard_votes`, `soft_votes` or `real_votes`, with no heldout mask. Give one
            model's probabilities as one soft voter.
        target: the most that the risk may be.
        weights: None is the prior's own vote, which was fixed in advance. Other weights may depend
            on the rows, and take their lead from `selective_curve`.
        risk: None is the error on the rows where the top class leads the next by the threshold.
            `risks.false_discovery(c)` is that of saying c wherever it leads by the threshold, which
            may be negative: with two classes, a probability of p is a lead of 2p − 1.
        leads: the thresholds to try; None is 100 evenly spaced ones.
        prior: (M,) non-negative; None is uniform.
        delta: the chance that the threshold misses the target. For a fixed vote, the bound on the
            fraction answered has a `delta` of its own.
        procedure: how a fixed vote's thresholds share δ: "holm", "fallback" or "fixed_sequence".
        waive: as for `certify`.

    Returns:
        A certificate whose `risk.lead` is the threshold, whose `bound` is at most the target, and
        whose `answered` bounds the fraction of rows selected from below. If no threshold passes,
        `risk.lead` is None, `bound` is 1, and its sentence says so.

    References:
        Angelopoulos et al. (2021), with the procedures of Holm (1979) and Wiens (2003).

    >>> from avgbound_jax import real_votes
    >>> votes = real_votes([[0.9]] * 400 + [[0.2]] * 50 + [[-0.2]] * 50, [1] * 500)
    >>> cert = find_threshold(votes, 0.02)
    >>> cert.risk.lead, cert.bound, round(cert.answered, 2)
    (0.21, 0.02, 0.74)
    """
    votes, risk = screen(one_batch(votes), waive), _checked_risk(risk, weights)
    target, delta = inputs.fraction("target", target), inputs.fraction("delta", delta)
    if procedure not in procedures.PROCEDURES:
        raise ValueError(f"procedure must be one of {(*procedures.PROCEDURES,)}, got {procedure!r}")
    asked.resolved([risk], votes)
    tried = _checked_leads(leads, risk, weights)
    p = q = inputs.prior(votes._by_voter("prior", prior), votes.n_voters)
    if weights is not None:
        curve = selective_curve(votes, weights, tried, prior=prior, delta=delta)
        if (met := curve.bounds <= target).any():
            risk = dataclasses.replace(risk, lead=float(tried[met][0]))
            return certify(votes, weights, prior=prior, delta=delta, risk=risk)
        q, procedure = inputs.weights(votes._by_voter("weights", weights), p), "averaging"
    claim, error = Claim(shares.CURRENT, METHOD, delta, p, q), votes.error(q)
    evidence = Evidence(loss=1.0, divergence=0.0, share=delta, digest=digest(q))
    vacuous = assess.Candidate(1.0, METHOD, claim, evidence, error, 0)
    sample = votes.n_rows, votes.fingerprint(), error, votes.n_groups
    nothing = dataclasses.replace(
        assess.certificate(assess.Assessment(risk, [vacuous], delta), *sample),
        parts=None,
        search=ThresholdSearch(target=target, leads=(*tried.tolist(),), procedure=procedure),
        waived=votes._screened.waived,
    )
    return nothing if weights is not None else _tested(nothing, votes)


def _tested(cert: Certificate, votes: Votes) -> Certificate:
    """A fixed vote's certificate at the lowest lead that passes, or unchanged if none does."""
    assert cert.search is not None
    assert cert.risk is not None
    search, target, leads = cert.search, cert.search.target, np.array(cert.search.leads)
    counts = [Units(votes, rows) for rows in counted_rows(votes)]
    if len(counts) > 1:
        cert = dataclasses.replace(cert, copies=Copies(rows=copied_rows(votes)))
        assert cert.risk is not None
    row_leads, errs = _outcomes(votes, cert.weights, cert.risk)
    n_reached = np.searchsorted(leads - LEAD_SLACK, row_leads, side="right")

    def at_each_lead(units: Units, rows: Mask) -> Floats:
        each = rows if units.row_weights is None else rows * units.row_weights
        return np.bincount(n_reached, each, len(leads) + 1)[:0:-1].cumsum()[::-1]

    def passing(units: Units) -> Mask:
        wrong, right = at_each_lead(units, errs), at_each_lead(units, ~errs)
        if not units.count:
            return np.zeros(len(leads), bool)
        if units.grouped:
            p_values = procedures.group_p_values(wrong, right, units.count, target)
        else:
            p_values = procedures.row_p_values(wrong, right, target)
        return procedures.PROCEDURES[search.procedure](p_values, cert.delta)

    wrong, right = at_each_lead(counts[0], errs), at_each_lead(counts[0], ~errs)
    passed = np.all([passing(units) for units in counts], axis=0)
    if not passed.any():
        return cert
    lowest = passed.argmax()
    rate = float(wrong[lowest] / (wrong + right)[lowest])
    evidence = dataclasses.replace(cert.evidence, loss=rate)
    part = Part(
        rate="error_if_selected",
        bound=target,
        sample_rate=rate,
        n_units=votes.n_groups or round((wrong + right)[lowest]),
        method=METHOD,
        evidence=evidence,
    )
    return dataclasses.replace(
        cert,
        bound=target,
        evidence=evidence,
        risk=dataclasses.replace(cert.risk, lead=float(leads[lowest])),
        parts=(part,),
        answered=min(units.lower(n_reached > lowest, cert.delta / len(leads)) for units in counts),
    )


def _outcomes(votes: Votes, weights: Floats, risk: Risk) -> tuple[Floats, Mask]:
    """Each row's lead, and whether it is an error if it is selected."""
    if not risk.classes:
        errs = votes._map(lambda rows: votes._errs(votes._rivals(rows, weights)))
        return votes._map(lambda rows: votes._top_leads(rows, weights)), errs
    if (code := votes._code(risk.classes[0])) < 0:  # No row has that class, so none can pass.
        return np.zeros(votes.n_rows), np.ones(votes.n_rows, bool)
    return votes._map(lambda rows: votes._leads_of(code, rows, weights)), votes._labels != code


def _checked_risk(risk: Risk | None, weights: ArrayLike | None) -> Risk:
    if risk is None:
        return Risk("selective_error")
    if not isinstance(risk, Risk) or risk.name != "false_discovery" or risk.lead is not None:
        raise ValueError(
            "risk must be risks.false_discovery(label), or None for the selective error, whose "
            f"thresholds go in `leads`; got {risk!r}"
        )
    if weights is not None:
        raise ValueError(
            "a threshold for false_discovery needs a vote that never saw the rows: if these "
            "weights did not, give them as `prior`"
        )
    return risk


def _checked_leads(leads: ArrayLike | None, risk: Risk, weights: ArrayLike | None) -> Floats:
    """The distinct leads in rising order."""
    if leads is None:
        steps = np.arange(100)
        return (steps - 50) / 50 if risk.classes else (steps + (weights is not None)) / 100
    values, least = inputs.numbers("leads", leads).astype(np.float64), -1 if risk.classes else 0
    if values.ndim != 1 or not values.size or not ((least <= values) & (values <= 1)).all():
        raise ValueError(f"leads must be a list of one or more numbers from {least} to 1")
    return np.unique(values)
