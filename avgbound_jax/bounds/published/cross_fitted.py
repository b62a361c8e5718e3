"""Bounds for voters that were grown on one half of the rows and are counted on the other."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.bounds.published.first_order import budget, checked_rows
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import alike
from avgbound_jax.primitives.divergences import kl_divergence, kl_inverse
from avgbound_jax.primitives.tails import dirichlet_divergence, wrong_majority
from avgbound_jax.primitives.voting import row_mean


def cross_fitted_bound(
    margins: ArrayLike,
    weights: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    concentration: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    mask: ArrayLike | None = None,
) -> Array:
    """The first-order bound for the vote of F pools, each counted on a fold that it never saw.

        2·kl⁻¹(Σ πᵢGᵢ, (KL(π‖1/F) + Σ πᵢ·KL(qᵢ‖pᵢ) + ln(2√n/δ))/n)

    Pool i has πᵢ of the weight, spread as qᵢ, and the Gibbs risk Gᵢ on its fold. The smallest fold
    has n rows. F is usually 2. The folds are drawn without looking at the rows, and each pool and
    its prior are made without its fold, tuning and preprocessing included.

    With a `concentration` it bounds a **randomised** vote of hard voters instead, which for each
    prediction picks pool i with chance πᵢ and draws its weights from Dir(Kᵢqᵢ). The factor 2 goes,
    and each pool has the loss and divergence of `stochastic_dirichlet_bound`. The code of
    Zantedeschi et al. charges ln(1/δ) once for both folds, which is too little.

    Args:
        margins: (F, n) margins of each pool's own vote, with its row of `weights`, on its fold.
        weights: (F, M) non-negative, normalised here as a whole. They may depend on every row.
        delta: the chance δ that the bound fails.
        concentration: (F,) values of K > 0, which may depend on every row.
        prior: (F, M) non-negative, normalised here for each pool; None is uniform.
        mask: (F, n) booleans, False for padding rows.

    Returns:
        A scalar bound on the error of the vote of all F·M voters, which may exceed 1, or on that
        of the randomised vote.

    References:
        Mhammedi, Grünwald and Guedj (2019). PAC-Bayes Un-Expected Bernstein Inequality.
        Zantedeschi, Viallard, Morvant, Emonet, Habrard, Germain and Guedj (2021). Learning
            Stochastic Majority Votes by Minimizing a PAC-Bayes Generalization Bound.

    >>> round(float(cross_fitted_bound(jnp.full((2, 1000), 0.8), jnp.ones((2, 5)))), 4)
    0.2792
    """
    checks.rank("margins", margins, "folds", "rows")
    checks.rank("delta", delta)
    n_folds = np.shape(margins)[0]
    checks.shape("weights", weights, (n_folds, None), "have a row of voters for each fold")
    n_voters = np.shape(weights)[1]

    def by_fold(name: str, value: Any, like: ArrayLike) -> list[Any]:
        if value is None:
            return [None] * n_folds
        checks.shape(name, value, np.shape(like))
        return list(value)

    folds = map(checked_rows, by_fold("margins", margins, margins), by_fold("mask", mask, margins))
    rows, margins = map(jnp.stack, zip(*folds, strict=True))
    priors = jnp.stack([checks.prior(p, n_voters) for p in by_fold("prior", prior, weights)])
    q = checks.distribution("weights", np.reshape(weights, -1)).reshape(n_folds, n_voters)
    terms = margins, q, priors, checks.log_delta(delta)
    if concentration is None:
        return _first_order(rows, *alike(*terms))
    checks.shape("concentration", concentration, (n_folds,), "have one entry for each fold")
    return _stochastic(rows, *alike(*terms, checks.positive("concentration", concentration)))


@jax.jit
def _first_order(mask: Array, margins: Array, q: Array, prior: Array, log_delta: Array) -> Array:
    divergence = kl_divergence(q.ravel(), prior.ravel())
    return 2 * _mean_loss_bound((1 - margins) / 2, mask, q.sum(1), divergence, log_delta)


@jax.jit
def _stochastic(
    mask: Array, margins: Array, q: Array, prior: Array, log_delta: Array, k: Array
) -> Array:
    masses = q.sum(1)
    unused = (masses == 0)[:, None]
    own = jnp.where(unused, prior, q / jnp.where(unused, 1, masses[:, None]))
    divergence = kl_divergence(masses, jnp.ones_like(masses))
    divergence += (masses * jax.vmap(dirichlet_divergence)(own, k, prior)).sum()
    losses = jax.vmap(wrong_majority)(margins, k)
    return _mean_loss_bound(losses, mask, masses, divergence, log_delta)


def _mean_loss_bound(
    losses: Array, mask: Array, masses: Array, divergence: Array, log_delta: Array
) -> Array:
    """PAC-Bayes-kl for a pool drawn by `masses`. Only the smallest fold's size counts."""
    loss = jnp.minimum((masses * jax.vmap(row_mean)(losses, mask)).sum(), 1)
    return kl_inverse(loss, budget(divergence, mask.sum(1).min().astype(loss.dtype), log_delta))
