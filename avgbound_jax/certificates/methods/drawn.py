"""PAC-Bayes for one vote drawn from a posterior (Blanchard and Fleuret, 2007; Catoni, 2007)."""

import math
from typing import Any

from avgbound_jax.certificates import numerics
from avgbound_jax.certificates.evidence import Evidence
from avgbound_jax.certificates.methods.method import Bounded, Claim, Method, any_rate
from avgbound_jax.certificates.votes.ballots import Sums


def _bound(claim: Claim, sums: Sums) -> Bounded:
    table, counts, m = claim.table, claim.details["counts"], int(sums["rows"])
    size, share = int(counts.sum()), claim.shares["drawn"] / table.n_trials
    divergence = -math.log(table.drawn_sizes[size])
    divergence += numerics.log_sequence(counts, claim.details["posterior"])
    divergence -= numerics.log_urn_mixture(counts, claim.prior, table.concentrations)
    loss, nats = min(float(sums["errors"]) / m, 1.0), numerics.log_xi(m) - math.log(share)
    details = {"n_draws": size, "n_trials": table.n_trials, **claim.details}
    evidence = Evidence(loss=loss, divergence=divergence, share=share, **details)
    return float(numerics.kl_upper(loss, max(divergence + nats, 0) / m)), evidence


def _propose(claim: Claim, search: Any, _: Sums) -> list[Claim]:
    details = search.draw()
    return [claim.about(details["counts"] / details["counts"].sum(), **details)]


DRAWN = Method(
    "drawn", "PAC-Bayes for a drawn vote", ("drawn",), _bound, propose=_propose, serves=any_rate
)
