"""PAC-Bayes bounds for any JAX model: a posterior over its parameters, and what it proves.

Every function here is pure. `apply(params, inputs)` gives (rows, C) scores and treats each row
alone, labels are 0 to C − 1, and `params` is any pytree of arrays. The prior and the model must be
chosen without the rows that a bound counts.
"""

from avgbound_jax.posteriors.gaussian import Normal, kl, log_ratio, sample

__all__ = ["Normal", "kl", "log_ratio", "sample"]
