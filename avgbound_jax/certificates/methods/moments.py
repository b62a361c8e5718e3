"""Bounds from the Gibbs and tandem risks, which can be estimated out of bag.

They are the first-order bound (Langford and Shawe-Taylor, 2002), the tandem bound (Masegosa et
al., 2020) and the Chebyshev-Cantelli bound (Wu et al., 2021).
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from avgbound_jax._types import Floats
from avgbound_jax.certificates import inputs, numerics
from avgbound_jax.certificates.evidence import Evidence
from avgbound_jax.certificates.methods.method import Bounded, Claim, Method, Traced, in_class
from avgbound_jax.certificates.votes.ballots import Sums, Votes
from avgbound_jax.risks import Rate

if TYPE_CHECKING:
    from avgbound_jax.certificates.outputs import TracedClaim

Formula = Callable[[float, float, float], float]
"""From a lower and an upper bound on G, and an upper bound on J, to a bound on the error."""


_MOST_VOTERS = 10_000  # A table of pairs then takes 0.8 GB.


class VoterRisks(NamedTuple):
    """Means over the rows that voters never saw.

    Attributes:
        single: (M,) each voter's loss.
        joint: (M, M) the product of two voters' losses.
        n_rows: the fewest rows behind an entry of `single`.
        n_pair_rows: the fewest rows behind an entry of `joint`.
    """

    single: Floats
    joint: Floats
    n_rows: int
    n_pair_rows: int


def count_pairs(votes: Votes, prior: Floats, rate: Rate | None = None) -> Sums:
    """Sums for each voter and pair in the prior's support, over the rows that they never saw."""
    size = np.count_nonzero(prior)
    if size > _MOST_VOTERS:
        raise ValueError(
            f"out-of-bag and tandem bounds count every pair of voters, so they take at most "
            f"{_MOST_VOTERS:,} voters, got {size:,}: use fewer, give the rest a prior of 0, or "
            'call learn with method="single_voter"'
        )
    allowed = slice(None) if size == len(prior) else prior > 0
    single, joint, pair_rows = np.zeros(size), np.zeros((size, size)), np.zeros((size, size))
    # Float32 counts a block's rows exactly. Blocks are long, since each adds to the whole table.
    hard = votes.kind == "hard"
    for rows in inputs.blocks(votes.n_rows, min(votes.width, 256 * votes.width // votes.n_voters)):
        losses: Any = (votes.voter_errors(rows) if hard else votes.losses(rows))[:, allowed]
        if rate is not None and rate.others is not None:
            losses = np.where(in_class(votes, rows, rate), losses, rate.others)
        held = votes.heldout
        unseen = np.ones(losses.shape, bool) if held is None else held[rows][:, allowed]
        losses = (losses * unseen).astype(np.float32 if hard else np.float64)
        unseen = unseen.astype(np.float32)
        weighted: tuple[Any, ...] = losses, unseen
        if votes.row_weights is not None:
            weighted = tuple(votes.row_weights[rows, None] * x for x in weighted)
        single += weighted[0].sum(0)
        joint += weighted[0].T @ losses
        pair_rows += weighted[1].T @ unseen
    return {"single": single, "joint": joint, "pair_rows": pair_rows}


def voter_risks(sums: Sums) -> VoterRisks:
    rows = sums["pair_rows"]
    means = sums["single"] / rows.diagonal().clip(1), sums["joint"] / rows.clip(1)
    return VoterRisks(*means, round(rows.diagonal().min()), round(rows.min()))


def _interval(rate: float, nats: float, n_rows: int, delta: float) -> tuple[float, float]:
    """Both bounds on a risk, from one PAC-Bayes-kl event."""
    if n_rows == 0:
        return 0.0, 1.0
    rate = min(rate, 1)
    budget = (nats + numerics.log_xi(n_rows) - math.log(delta)) / n_rows
    upper = numerics.rounded_up(numerics.kl_upper(rate, budget))
    return float(numerics.kl_lower(rate, budget)), upper


def _cantelli(low: float, high: float, tandem: float) -> float:
    """min over μ < ½ of (J − 2μG + μ²)/(½ − μ)², with G at whichever end is worse.

    The best μ has the sign of G/2 − J, so the worst G is the one nearest 2J.
    """
    gibbs = min(max(low, 2 * tandem), high, 0.5)
    # The floor keeps rounding out of the ratio where every row has the same wrong weight.
    variance = max(tandem - gibbs**2, 0) + 1e-9
    return variance / (variance + (0.5 - gibbs) ** 2)


def _method(name: str, argument: str, formula: Formula, *events: str) -> Method:
    def bound(claim: Claim, sums: Sums) -> Bounded:
        risks, q = voter_risks(sums), claim.weights[claim.prior > 0]
        gibbs, tandem = float(q @ risks.single), float(q @ risks.joint @ q)
        kl = numerics.kl(claim.weights, claim.prior)
        shares = {event: claim.shares[event] for event in events}
        low, high, joint = 0.0, 1.0, 1.0
        if "gibbs_risk" in shares:
            low, high = _interval(gibbs, kl, risks.n_rows, shares["gibbs_risk"])
        if "tandem_risk" in shares:
            _, joint = _interval(tandem, 2 * kl, risks.n_pair_rows, shares["tandem_risk"])
        # No true risks have J < G², so bounds that say so have failed.
        return 1.0 if joint < low**2 else formula(low, high, joint), Evidence(
            loss=min(formula(gibbs, gibbs, tandem), 1),
            divergence=2 * kl if "tandem_risk" in events else kl,
            share=sum(shares.values()),
        )

    def pure(claim: "TracedClaim") -> Traced:
        from avgbound_jax.bounds.published.second_order import MOMENT_BOUNDS, moment_bounds
        from avgbound_jax.primitives.divergences import kl_divergence

        (single, joint, n_rows), q = claim.data.voter_risks(claim.prior), claim.weights
        risks = (q * single).sum(), q.dot(joint, precision="highest").dot(q, precision="highest")
        bounds = moment_bounds(*risks, kl_divergence(q, claim.prior), n_rows, claim.moment_shares())
        return Traced(bounds[MOMENT_BOUNDS.index(name)])

    return Method(
        name,
        argument,
        events,
        bound,
        count_pool=count_pairs,
        pure=pure,
        propose=lambda claim, search: [claim.about(search.moment_weights(name))],
        out_of_bag=True,
    )


FIRST_ORDER = _method(
    "first_order", "the first-order bound", lambda low, high, joint: 2 * high, "gibbs_risk"
)
TANDEM = _method("tandem", "the tandem bound", lambda low, high, joint: 4 * joint, "tandem_risk")
CHEBYSHEV_CANTELLI = _method(
    "chebyshev_cantelli", "the Chebyshev-Cantelli bound", _cantelli, "gibbs_risk", "tandem_risk"
)
