"""Certificates for models trained elsewhere, and a scikit-learn classifier that brings its own."""

from typing import TYPE_CHECKING

from avgbound_jax._support import lazy_exports

__all__ = [
    "CertifiedVoteClassifier", "DeepEnsemble", "ModelVotes", "certify_model", "certify_network",
    "model_votes", "network_votes", "predict_vote",
]  # fmt: skip

if TYPE_CHECKING:
    from avgbound_jax.models.certifying import certify_model, model_votes
    from avgbound_jax.models.estimator import CertifiedVoteClassifier
    from avgbound_jax.models.networks import certify_network, network_votes
    from avgbound_jax.models.opaque import DeepEnsemble
    from avgbound_jax.models.voters import ModelVotes, predict_vote
else:
    __getattr__, __dir__ = lazy_exports(__name__)
