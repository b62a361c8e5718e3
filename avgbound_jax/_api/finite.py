"""Public names of the methods for finite pools."""

from avgbound_jax._certificates.path import CertifiedPath, certify_path
from avgbound_jax._learners.bagging import BaggedVote, bagging
from avgbound_jax._learners.bayes import BayesVote, bayes_posterior
from avgbound_jax._learners.class_models import gaussian_models, naive_bayes_models
from avgbound_jax._learners.discriminants import GaussianModels, NaiveBayesModels, bounded_outputs
from avgbound_jax._learners.max_margin import max_margin
from avgbound_jax._learners.relative_entropy import med, mrec, mrec_path, mred
from avgbound_jax._learners.status import MarginVote, SolverStatus
from avgbound_jax._learners.stumps import StumpPool, stump_pool, stump_pool_from_ranges
from avgbound_jax._learners.winnow import WinnowVote, winnow

__all__ = [
    "BaggedVote",
    "BayesVote",
    "CertifiedPath",
    "GaussianModels",
    "MarginVote",
    "NaiveBayesModels",
    "SolverStatus",
    "StumpPool",
    "WinnowVote",
    "bagging",
    "bayes_posterior",
    "bounded_outputs",
    "certify_path",
    "gaussian_models",
    "max_margin",
    "med",
    "mrec",
    "mrec_path",
    "mred",
    "naive_bayes_models",
    "stump_pool",
    "stump_pool_from_ranges",
    "winnow",
]
