"""The exact averaging bound: the paper's proof with no step loosened."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax._bounds.paper import log_paper_share
from avgbound_jax._primitives import checks
from avgbound_jax._primitives.divergences import log_xi
from avgbound_jax._primitives.kl_inverse import kl_inverse
from avgbound_jax._primitives.margins import row_mean
from avgbound_jax._primitives.tails import binomial_tail


def exact_averaging_bound(
    margins: ArrayLike,
    kl: ArrayLike,
    theta: ArrayLike,
    n_draws: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    mask: ArrayLike | None = None,
) -> Array:
    """The averaging bound with binomial tails and kl⁻¹, for all weights, θ and N at once.

        kl⁻¹(meanᵢ T(wᵢ), (N·KL + ln(ξ(m)·N(N+1)²/δ)) / m) / T(½)

    Here wᵢ = (1 − marginᵢ)/2, T(w) = Pr[Bin(N, w) ≥ k] and k = ⌈N(2 − θ)/4⌉. It takes the
    arguments of `averaging_bound`, is at most that bound wherever that is at most 1, and may
    exceed 1 itself. It is smooth in `margins` and `kl`.

    >>> round(float(exact_averaging_bound(jnp.full(100_000, 0.5), 0.1, 0.1, 200)), 4)
    0.0006
    """
    checks.rank("theta", theta)
    checks.rank("n_draws", n_draws)
    margins = checks.margins(margins)
    mask = checks.mask(mask, len(margins))
    n = checks.count("n_draws", n_draws).astype(margins.dtype)
    k = wrong_draws(checks.positive("theta", theta), n)
    return _bound(margins, mask, checks.non_negative("kl", kl), n, k, checks.delta(delta))


def wrong_draws(theta: Array, n_draws: Array) -> Array:
    """k = ⌈N(2 − θ)/4⌉: g's margin is at most θ/2 when k or more of its draws are wrong."""
    exact = jax.lax.stop_gradient(n_draws * (2 - theta) / 4)
    # A whole number that rounding has nudged upward stays itself.
    return jnp.maximum(jnp.ceil(exact * (1 - 2 * jnp.finfo(exact.dtype).eps)), 0)


def bound_from_loss(loss: Array, m: Array, kl: Array, n: Array, k: Array, delta: Array) -> Array:
    """The exact averaging bound, given the mean of T(wᵢ) over m rows."""
    budget = (n * kl + log_xi(m) - log_paper_share(n, delta)) / m
    at_tie = binomial_tail(jnp.full((), 0.5, loss.dtype), n, k)
    return kl_inverse(jnp.minimum(loss, 1), budget) / at_tie


@jax.jit
def _bound(margins: Array, mask: Array, kl: Array, n: Array, k: Array, delta: Array) -> Array:
    loss = row_mean(binomial_tail((1 - jnp.where(mask, margins, 1)) / 2, n, k), mask)
    return bound_from_loss(loss, mask.sum().astype(loss.dtype), kl, n, k, delta)
