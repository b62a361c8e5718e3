"""Learners as pure functions: outputs and labels in, weights out. `pools` makes the voters."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from .averagers import bagging as bagging
    from .averagers import bayes_posterior as bayes_posterior
    from .averagers import gibbs as gibbs
    from .boosting import adaboost as adaboost
    from .interior_point import max_margin as max_margin
    from .linear_posteriors import bayes_point as bayes_point
    from .linear_posteriors import linear_med as linear_med
    from .linear_search import learn_gaussian as learn_gaussian
    from .linear_search import stabilize as stabilize
    from .minimize import minimize_bound as minimize_bound
    from .online import winnow as winnow
    from .pools.cuts import quantile_cuts as quantile_cuts
    from .pools.cuts import stump_outputs as stump_outputs
    from .pools.discriminants import GaussianModels as GaussianModels
    from .pools.discriminants import NaiveBayesModels as NaiveBayesModels
    from .pools.discriminants import bounded_outputs as bounded_outputs
    from .pools.discriminants import gaussian_models as gaussian_models
    from .pools.discriminants import naive_bayes_models as naive_bayes_models
    from .pools.kernels import fourier_features as fourier_features
    from .pools.kernels import kernel_features as kernel_features
    from .pools.stumps import StumpPool as StumpPool
    from .pools.stumps import stump_pool as stump_pool
    from .pools.stumps import stump_pool_from_ranges as stump_pool_from_ranges
    from .pools.toy import ToyProblem as ToyProblem
    from .pools.toy import toy_problem as toy_problem
    from .problem import SolverStatus as SolverStatus
    from .relative_entropy import med as med
    from .relative_entropy import mrec as mrec
    from .relative_entropy import mrec_path as mrec_path
    from .relative_entropy import mred as mred
else:
    __getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={
        "averagers": ["bagging", "bayes_posterior", "gibbs"],
        "boosting": ["adaboost"],
        "interior_point": ["max_margin"],
        "linear_posteriors": ["bayes_point", "linear_med"],
        "linear_search": ["learn_gaussian", "stabilize"],
        "minimize": ["minimize_bound"],
        "online": ["winnow"],
        "pools.cuts": ["quantile_cuts", "stump_outputs"],
        "pools.discriminants": [
            "GaussianModels", "NaiveBayesModels", "bounded_outputs", "gaussian_models",
            "naive_bayes_models",
        ],
        "pools.kernels": ["fourier_features", "kernel_features"],
        "pools.stumps": ["StumpPool", "stump_pool", "stump_pool_from_ranges"],
        "pools.toy": ["ToyProblem", "toy_problem"],
        "problem": ["SolverStatus"],
        "relative_entropy": ["med", "mrec", "mrec_path", "mred"],
    })  # fmt: skip
