"""PAC-Bayes for one draw from a posterior (Blanchard and Fleuret, 2007; Catoni, 2007).

The draw is a vote of a pool's voters, whose divergence is computed here, or a network from
`posteriors`, whose divergence was recorded when it was drawn or annealed.
"""

import math
from typing import TYPE_CHECKING, Any

from avgbound_jax.certificates import numerics
from avgbound_jax.certificates.evidence import Evidence, Voter
from avgbound_jax.certificates.methods.method import Bounded, Claim, Method, Traced, any_rate
from avgbound_jax.certificates.votes.ballots import Sums

if TYPE_CHECKING:
    from avgbound_jax.certificates.outputs import TracedClaim


def _best_of(sums: Sums, delta: float, divergence: float, n_trials: int, **details: Any) -> Bounded:
    """The bound for any one of R draws, each of which has an equal share of `delta`."""
    m, share = int(sums["rows"]), delta / n_trials
    loss, nats = min(float(sums["errors"]) / m, 1.0), numerics.log_xi(m) - math.log(share)
    evidence = Evidence(loss=loss, divergence=divergence, share=share, n_trials=n_trials, **details)
    return float(numerics.kl_upper(loss, max(divergence + nats, 0) / m)), evidence


def _bound(claim: Claim, sums: Sums) -> Bounded:
    table, counts = claim.table, claim.details["counts"]
    size = int(counts.sum())
    divergence = -math.log(table.drawn_sizes[size])
    divergence += numerics.log_sequence(counts, claim.details["posterior"])
    divergence -= numerics.log_urn_mixture(counts, claim.prior, table.concentrations)
    share = claim.shares["drawn"]
    return _best_of(sums, share, divergence, table.n_trials, n_draws=size, **claim.details)


def _pure(claim: "TracedClaim") -> Traced:
    from avgbound_jax.bounds.means import pac_bayes_kl_at_log

    table, counts, m = claim.table, claim.details["counts"], claim.data.count()
    divergence = claim.count_cost(counts, table.drawn_sizes, claim.details["posterior"])
    log_level = claim.log_shares["drawn"] - math.log(table.n_trials)
    bound = pac_bayes_kl_at_log(claim.data.errors(counts) / m, divergence, m, log_level)
    return Traced(bound, n_draws=counts.sum())


def _propose(claim: Any, search: Any) -> list[Any]:
    details = search.draw()
    return [claim.about(details["counts"] / details["counts"].sum(), **details)]


_NETWORK = Voter(
    "network",
    "network",
    "the prior and the network's design were chosen without them",
    lambda terms: [
        f"Its divergence of {terms.divergence:,.1f} nats, and that it is the best of "
        f"{terms.n_trials or 0:,}, are taken as recorded."
    ],
)


def _for_network(name: str, argument: str) -> Method:
    def bound(claim: Claim, sums: Sums) -> Bounded:
        return _best_of(sums, claim.shares[name], **claim.details)

    return Method(name, argument, (name,), bound, serves=any_rate, voters=_NETWORK)


DRAWN = Method(
    "drawn",
    "PAC-Bayes for a drawn vote",
    ("drawn",),
    _bound,
    pure=_pure,
    propose=_propose,
    serves=any_rate,
)
DRAWN_NETWORK = _for_network("drawn_network", "PAC-Bayes for one draw from a posterior")
ANNEALED_NETWORK = _for_network("annealed_network", "PAC-Bayes for the end of an annealing run")
