"""Margins, divergences, tails and sampling: the pure functions that the bounds are made of."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from .divergences import entropy as entropy
    from .divergences import kl_divergence as kl_divergence
    from .divergences import kl_inverse as kl_inverse
    from .divergences import kl_inverse_lower as kl_inverse_lower
    from .divergences import urn_divergence as urn_divergence
    from .gaussian import Gaussian as Gaussian
    from .gaussian import GaussianMixture as GaussianMixture
    from .gaussian import gaussian_kl as gaussian_kl
    from .gaussian import gaussian_margins as gaussian_margins
    from .gaussian import gaussian_vote as gaussian_vote
    from .gaussian import sample_linear_vote as sample_linear_vote
    from .sampling import sample_vote as sample_vote
    from .sampling import split_rows as split_rows
    from .tails import binomial_tail as binomial_tail
    from .voting import margin_loss as margin_loss
    from .voting import margins as margins
    from .voting import predict as predict
    from .voting import rival_margins as rival_margins
    from .voting import vote_error as vote_error
else:
    __getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={
        "divergences": [
            "entropy", "kl_divergence", "kl_inverse", "kl_inverse_lower", "urn_divergence",
        ],
        "gaussian": [
            "Gaussian", "GaussianMixture", "gaussian_kl", "gaussian_margins", "gaussian_vote",
            "sample_linear_vote",
        ],
        "sampling": ["sample_vote", "split_rows"],
        "tails": ["binomial_tail"],
        "voting": ["margin_loss", "margins", "predict", "rival_margins", "vote_error"],
    })  # fmt: skip
