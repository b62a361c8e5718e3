"""Public names for continuous pools: Gaussian posteriors over linear voters."""

from avgbound_jax._certificates.linear.votes import LinearVotes, linear_predict, linear_votes
from avgbound_jax._learners.linear.bayes_point import BayesPoint, bayes_point
from avgbound_jax._learners.linear.kernels import fourier_features, kernel_features
from avgbound_jax._learners.linear.med import LinearMED, linear_med
from avgbound_jax._learners.linear.minimize import learn_gaussian
from avgbound_jax._learners.linear.objective import GaussianFit
from avgbound_jax._learners.linear.stability import stabilize
from avgbound_jax._primitives.gaussian import (
    Gaussian,
    GaussianMixture,
    gaussian_kl,
    gaussian_margins,
    gaussian_vote,
    sample_linear_vote,
)

__all__ = [
    "BayesPoint",
    "Gaussian",
    "GaussianFit",
    "GaussianMixture",
    "LinearMED",
    "LinearVotes",
    "bayes_point",
    "fourier_features",
    "gaussian_kl",
    "gaussian_margins",
    "gaussian_vote",
    "kernel_features",
    "learn_gaussian",
    "linear_med",
    "linear_predict",
    "linear_votes",
    "sample_linear_vote",
    "stabilize",
]
