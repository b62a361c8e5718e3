"""PAC-Bayes bounds for any JAX model: a posterior over its parameters, and what it proves.

Every function here is pure. `apply(params, inputs)` gives (rows, C) scores and treats each row
alone, labels are 0 to C − 1, and `params` is any pytree of arrays. The prior and the model must be
chosen without the rows that a bound counts.
"""

from avgbound_jax.posteriors.annealing import anneal
from avgbound_jax.posteriors.classifiers import (
    drawn_bound,
    gibbs_bound,
    gibbs_predict,
    predict,
    vote_bound,
    vote_predict,
)
from avgbound_jax.posteriors.normal import (
    Distribution,
    Fitted,
    Normal,
    default_prior,
    kl,
    log_ratio,
    sample,
)
from avgbound_jax.posteriors.smooth import objective
from avgbound_jax.posteriors.statements import AnnealedBound, DrawnBound, GibbsBound, VoteBound
from avgbound_jax.posteriors.training import fit, init, step

__all__ = [
    "AnnealedBound",
    "Distribution",
    "DrawnBound",
    "Fitted",
    "GibbsBound",
    "Normal",
    "VoteBound",
    "anneal",
    "default_prior",
    "drawn_bound",
    "fit",
    "gibbs_bound",
    "gibbs_predict",
    "init",
    "kl",
    "log_ratio",
    "objective",
    "predict",
    "sample",
    "step",
    "vote_bound",
    "vote_predict",
]
