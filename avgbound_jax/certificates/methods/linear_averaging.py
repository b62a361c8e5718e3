"""The exact averaging bound for a Gaussian posterior over linear voters, or a mixture of them."""

import dataclasses
from typing import Any

import numpy as np
from scipy import special

from avgbound_jax._types import Floats
from avgbound_jax.bounds import shares
from avgbound_jax.bounds.shares import ShareTable
from avgbound_jax.certificates import numerics
from avgbound_jax.certificates.methods import averaging
from avgbound_jax.certificates.methods.method import Block, Bounded, Claim, Method
from avgbound_jax.certificates.votes.ballots import Sums
from avgbound_jax.certificates.votes.linear import LinearVotes, Mixture, mixture


def linear_claim(votes: LinearVotes, classifier: Any, delta: float) -> Claim:
    """The claim for `classifier`, where a weight vector w stands for N(w, I).

    The length of a single Gaussian's mean, which does not change its vote, is chosen by the bound.
    A mixture keeps its vote exactly as given.
    """
    table, posterior = shares.CURRENT.linear, mixture(classifier, votes.n_features)
    if single := len(posterior.means) == 1:
        share = table.shares("linear", delta)["gaussian"]
        posterior = _stretched(table, posterior, votes._rows(), share)
    means, *_ = posterior = posterior.nearest_prior()
    details = dict(zip(("means", "covariances", "mixture"), posterior, strict=True))
    return Claim(table, "linear", delta, np.empty(0), means[0] if single else means, details)


def _count(block: Block) -> Sums:
    posterior = Mixture(*block.claim.details.values())
    scores = posterior.scores(block.votes._rows()[block.rows])
    wrong = posterior.wrong_weights(scores)
    tails = [special.betainc(k, n - k + 1, wrong).sum() for n, k in block.claim.table.events]
    return {"rows": len(wrong), "errors": posterior.errs(scores).sum(), "tails": np.array(tails)}


def _bound(claim: Claim, sums: Sums) -> Bounded:
    m, prior = int(sums["rows"]), averaging.product_prior(Mixture(*claim.details.values()).kl())
    losses, share = sums["tails"] / m * (1 + numerics.SLACK), claim.shares["gaussian"]
    bound, evidence = averaging.lowest_bound(claim.table, losses, m, prior, share)
    return bound, dataclasses.replace(evidence, **claim.details)


def _stretched(table: ShareTable, posterior: Mixture, rows: Floats, share: float) -> Mixture:
    """One Gaussian, with its mean at the length where Catoni's form of the bound is least."""
    (m, d), scores = rows.shape, posterior.scores(rows)
    trace, length = posterior.traces()[0], (posterior.means**2).sum()
    if length < 1e-200:
        return posterior
    log_det = np.log(posterior.spectra()).sum()
    n, k = np.array(list(table.events)).T
    lambdas = {lambda_: part for lambda_, part in table.lambdas(m).items() if lambda_ is not None}
    nats = -np.log(share) - np.log(np.outer(list(lambdas.values()), list(table.events.values())))

    def bound(octaves: float) -> float:
        kl = (d * np.log((trace + 4**octaves * length) / d) - log_det) / 2
        wrong = posterior.wrong_weights(2**octaves * scores)
        losses = averaging.summed_tails(table, wrong[:, None], 0) / m
        upper = numerics.catoni(losses, (n * kl + nats) / m, np.array(list(lambdas))[:, None])
        return float((upper / special.betainc(k, n - k + 1, 0.5)).min())

    # Whole octaves from the given length, so that it is among those tried.
    coarse = np.round(np.log2(trace / d / length) / 2) + np.arange(-3, 28, 1 / 4)
    octaves = min(min(coarse, key=bound) + np.arange(-8, 9) / 32, key=bound)
    return posterior._replace(means=2**octaves * posterior.means)


GAUSSIAN = Method(
    "gaussian", "the exact averaging bound over linear voters", ("gaussian",), _bound, _count
)
