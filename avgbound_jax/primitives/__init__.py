"""Margins, divergences, tails and sampling: the pure functions that the bounds are made of."""

from typing import TYPE_CHECKING

from avgbound_jax._support import lazy_exports

__all__ = [
    "Gaussian", "GaussianMixture", "binomial_tail", "entropy", "gaussian_kl", "gaussian_margins",
    "gaussian_vote", "kl_divergence", "kl_inverse", "kl_inverse_lower", "margin_loss", "margins",
    "predict", "rival_margins", "sample_linear_vote", "sample_vote", "split_rows", "urn_divergence",
    "vote_error",
]  # fmt: skip

if TYPE_CHECKING:
    from avgbound_jax.primitives.divergences import (
        entropy,
        kl_divergence,
        kl_inverse,
        kl_inverse_lower,
        urn_divergence,
    )
    from avgbound_jax.primitives.gaussian import (
        Gaussian,
        GaussianMixture,
        gaussian_kl,
        gaussian_margins,
        gaussian_vote,
        sample_linear_vote,
    )
    from avgbound_jax.primitives.sampling import sample_vote, split_rows
    from avgbound_jax.primitives.tails import binomial_tail
    from avgbound_jax.primitives.voting import (
        margin_loss,
        margins,
        predict,
        rival_margins,
        vote_error,
    )
else:
    __getattr__, __dir__ = lazy_exports(__name__)
