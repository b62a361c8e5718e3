"""Certificates for models trained elsewhere, and a scikit-learn classifier that brings its own."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from .certifying import certify_model as certify_model
    from .certifying import model_votes as model_votes
    from .estimator import CertifiedVoteClassifier as CertifiedVoteClassifier
    from .networks import certify_network as certify_network
    from .networks import certify_picked as certify_picked
    from .networks import certify_trained as certify_trained
    from .networks import network_votes as network_votes
    from .opaque import DeepEnsemble as DeepEnsemble
    from .voters import ModelVotes as ModelVotes
    from .voters import predict_vote as predict_vote
else:
    __getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={
        "certifying": ["certify_model", "model_votes"],
        "estimator": ["CertifiedVoteClassifier"],
        "networks": ["certify_network", "certify_picked", "certify_trained", "network_votes"],
        "opaque": ["DeepEnsemble"],
        "voters": ["ModelVotes", "predict_vote"],
    })  # fmt: skip
