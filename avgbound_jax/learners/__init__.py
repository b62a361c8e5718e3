"""Learners as pure functions: outputs and labels in, weights out. `pools` makes the voters."""

from typing import TYPE_CHECKING

from avgbound_jax._support import lazy_exports

__all__ = [
    "GaussianModels", "NaiveBayesModels", "SolverStatus", "StumpPool", "ToyProblem", "adaboost",
    "bagging", "bayes_point", "bayes_posterior", "bounded_outputs", "fourier_features",
    "gaussian_models", "gibbs", "kernel_features", "learn_gaussian", "linear_med", "max_margin",
    "med", "minimize_bound", "mrec", "mrec_path", "mred", "naive_bayes_models", "quantile_cuts",
    "stabilize", "stump_outputs", "stump_pool", "stump_pool_from_ranges", "toy_problem", "winnow",
]  # fmt: skip

if TYPE_CHECKING:
    from avgbound_jax.learners.averagers import bagging, bayes_posterior, gibbs
    from avgbound_jax.learners.boosting import adaboost
    from avgbound_jax.learners.interior_point import max_margin
    from avgbound_jax.learners.linear_posteriors import bayes_point, linear_med
    from avgbound_jax.learners.linear_search import learn_gaussian, stabilize
    from avgbound_jax.learners.minimize import minimize_bound
    from avgbound_jax.learners.online import winnow
    from avgbound_jax.learners.pools.cuts import quantile_cuts, stump_outputs
    from avgbound_jax.learners.pools.discriminants import (
        GaussianModels,
        NaiveBayesModels,
        bounded_outputs,
        gaussian_models,
        naive_bayes_models,
    )
    from avgbound_jax.learners.pools.kernels import fourier_features, kernel_features
    from avgbound_jax.learners.pools.stumps import StumpPool, stump_pool, stump_pool_from_ranges
    from avgbound_jax.learners.pools.toy import ToyProblem, toy_problem
    from avgbound_jax.learners.problem import SolverStatus
    from avgbound_jax.learners.relative_entropy import med, mrec, mrec_path, mred
else:
    __getattr__, __dir__ = lazy_exports(__name__)
