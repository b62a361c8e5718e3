"""Bounds for voters that each saw some of the rows (Masegosa et al., 2020; Wu et al., 2021)."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from avgbound_jax._certificates import complexity, limits
from avgbound_jax._certificates.ballots import Votes
from avgbound_jax._certificates.candidates import Candidate
from avgbound_jax._certificates.certificate import Evidence, Floats


class Risks(NamedTuple):
    """Sums over the rows that voters never saw. They add up across batches.

    Attributes:
        losses: (M,) each voter's loss on its own held-out rows.
        joint: (M, M) the product of two voters' losses, on the rows that neither saw.
        rows: (M, M) how many such rows there are.
    """

    losses: Floats
    joint: Floats
    rows: Floats


def held_out_risks(votes: Votes, voters: Floats) -> Risks:
    """The risks of the voters whose entry in `voters` is positive."""
    size = np.count_nonzero(voters)
    risks = Risks(np.zeros(size), np.zeros((size, size)), np.zeros((size, size)))
    for rows in votes._blocks():
        losses = votes._losses(rows)[:, voters > 0]
        unseen = (
            np.ones_like(losses) if votes.heldout is None else votes.heldout[rows][:, voters > 0]
        )
        losses, unseen = losses * unseen, unseen.astype(np.float64)
        for total, part in zip(
            risks, (losses.sum(0), losses.T @ losses, unseen.T @ unseen), strict=True
        ):
            total += part
    return risks


def moment_candidates(
    risks: Risks, weights: Floats, prior: Floats, budget: Mapping[str, float]
) -> Iterator[Candidate]:
    """Each of the three bounds whose events have a part of δ in `budget`."""
    q, kl = weights[prior > 0], complexity.kl(weights, prior)
    single = risks.rows.diagonal()
    gibbs = min(q @ (risks.losses / np.maximum(single, 1)), 1)
    tandem = min(q @ (risks.joint / np.maximum(risks.rows, 1)) @ q, 1)

    def candidate(method: str, bound: float, loss: float, order: int, share: float) -> Candidate:
        evidence = Evidence(loss=float(min(loss, 1)), divergence=order * kl, share=share)
        return Candidate(limits.rounded_up(bound), method, weights, evidence)

    if "gibbs_risk" in budget:
        low, high = _interval(gibbs, kl, int(single.min()), budget["gibbs_risk"])
        yield candidate("first_order", 2 * high, 2 * gibbs, 1, budget["gibbs_risk"])
    if "tandem_risk" in budget:
        _, joint = _interval(tandem, 2 * kl, int(risks.rows.min()), budget["tandem_risk"])
        yield candidate("tandem", 4 * joint, 4 * tandem, 2, budget["tandem_risk"])
    if "gibbs_risk" in budget and "tandem_risk" in budget:
        bound, loss = _cantelli(low, high, joint), _cantelli(gibbs, gibbs, tandem)
        share = budget["gibbs_risk"] + budget["tandem_risk"]
        yield candidate("chebyshev_cantelli", bound, loss, 2, share)


def _interval(rate: float, nats: float, n_rows: int, delta: float) -> tuple[float, float]:
    """Both limits on a risk, from one PAC-Bayes-kl event."""
    if n_rows == 0:
        return 0.0, 1.0
    budget = (nats + limits.log_xi(n_rows) - math.log(delta)) / n_rows
    return float(limits.kl_lower(rate, budget)), limits.rounded_up(limits.kl_upper(rate, budget))


def _cantelli(low: float, high: float, tandem: float) -> float:
    """min over μ < ½ of (J − 2μG + μ²)/(½ − μ)², with G at whichever limit is worse."""
    # J < G² is impossible for the true risks, so no μ is built on limits that suggest it.
    shifts = [(g / 2 - tandem) / (0.5 - g) for g in (low, high) if g < 0.5 and g**2 <= tandem]
    return min(
        (tandem - 2 * mu * (low if mu >= 0 else high) + mu**2) / (0.5 - mu) ** 2
        for mu in [0.0, *shifts]
    )
