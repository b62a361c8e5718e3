"""Public names of the primitives and the paper's bounds."""

from avgbound_jax._bounds.exact import exact_averaging_bound
from avgbound_jax._bounds.grid import BestBound, best_bound, bound_grid
from avgbound_jax._bounds.paper import (
    averaging_bound,
    entropy_bound,
    fixed_averaging_bound,
    margin_bound,
    occam_bound,
    pac_bayes_bound,
    paper_n_draws,
)
from avgbound_jax._bounds.proof import ProofCheck, ProofStep, check_proof
from avgbound_jax._primitives.divergences import entropy, kl_divergence
from avgbound_jax._primitives.kl_inverse import kl_inverse, kl_inverse_lower
from avgbound_jax._primitives.margins import margin_loss, margins, predict
from avgbound_jax._primitives.sampling import sample_vote
from avgbound_jax._primitives.tails import binomial_tail
from avgbound_jax._primitives.urn import urn_divergence

__all__ = [
    "BestBound",
    "ProofCheck",
    "ProofStep",
    "averaging_bound",
    "best_bound",
    "binomial_tail",
    "bound_grid",
    "check_proof",
    "entropy",
    "entropy_bound",
    "exact_averaging_bound",
    "fixed_averaging_bound",
    "kl_divergence",
    "kl_inverse",
    "kl_inverse_lower",
    "margin_bound",
    "margin_loss",
    "margins",
    "occam_bound",
    "pac_bayes_bound",
    "paper_n_draws",
    "predict",
    "sample_vote",
    "urn_divergence",
]
