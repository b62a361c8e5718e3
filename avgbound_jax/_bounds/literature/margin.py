"""Margin bounds that count the voters and ignore the weights' spread."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax._bounds.fixed import declare
from avgbound_jax._bounds.literature.risks import budget, checked_rows
from avgbound_jax._primitives import checks
from avgbound_jax._primitives.kl_inverse import kl_inverse
from avgbound_jax._primitives.margins import margin_loss

# The thresholds that a search may try, at δ/64 each. They crowd toward 0, where many rows make
# small margins useful, and fall just short of round numbers because L(θ) counts a margin of θ.
THETAS = (np.arange(1, 65) / 64) ** 2 - 1e-5


@declare(counts_voters=True, fixed_theta=True)
def kth_margin_bound(
    margins: ArrayLike,
    n_voters: ArrayLike,
    theta: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    mask: ArrayLike | None = None,
) -> Array:
    """The k-th margin bound (Gao and Zhou, 2013), for one θ fixed in advance. It may exceed 1.

        kl⁻¹(L(θ), (8θ⁻²·ln(2M)·ln(2m²/ln M) + ln(mM/δ))/m) + (ln M)/m

    The published condition θ > √(8/M) is not enforced. The best of K thresholds needs δ/K.

    Args:
        margins: (m,) margins of the vote.
        n_voters: M, the size of the pool, with the voters of zero weight.
        theta: the margin threshold θ > 0, which is 2γ in the notation of Biggs et al.
        delta: the chance δ that the bound fails.
        mask: (m,) booleans, False for padding rows.

    Returns:
        A scalar bound on the vote's error, which may exceed 1.

    References:
        Gao and Zhou (2013). On the Doubt about Margin Explanation of Boosting.

    >>> round(float(kth_margin_bound(jnp.ones(10_000), 100, 0.5)), 4)
    0.2595
    """
    return _kth_margin(*_checked_pool(margins, n_voters, theta, delta, mask))


@declare(counts_voters=True, fixed_theta=True)
def biggs_guedj_bound(
    margins: ArrayLike,
    n_voters: ArrayLike,
    theta: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    mask: ArrayLike | None = None,
) -> Array:
    """The margin bound of Biggs and Guedj (2022) in kl form, for one θ fixed in advance.

        kl⁻¹(L(θ) + 1/m, (N ln M + ln(2√m/δ))/m) + 1/m,   N = ⌈8θ⁻² ln m⌉

    Args:
        margins: (m,) margins of the vote.
        n_voters: M, the size of the pool.
        theta: the margin threshold θ > 0.
        delta: the chance δ that the bound fails.
        mask: (m,) booleans, False for padding rows.

    Returns:
        A scalar bound on the vote's error, which may exceed 1.

    References:
        Biggs and Guedj (2022). On Margins and Derandomisation in PAC-Bayes.

    >>> round(float(biggs_guedj_bound(jnp.ones(10_000), 100, 0.5)), 4)
    0.1286
    """
    return _biggs_guedj(*_checked_pool(margins, n_voters, theta, delta, mask))


def derandomised(loss: Array, stray: Array, divergence: Array, m: Array, log_delta: Array) -> Array:
    """kl⁻¹(L(θ) + ε, ·) + ε, where a random vote strays θ/2 to one side with chance at most ε."""
    return kl_inverse(jnp.minimum(loss + stray, 1), budget(divergence, m, log_delta)) + stray


def _checked_pool(
    margins: ArrayLike,
    n_voters: ArrayLike,
    theta: ArrayLike,
    delta: ArrayLike,
    mask: ArrayLike | None,
) -> list[Array]:
    checks.rank("theta", theta)
    scalars = checks.count("n_voters", n_voters), checks.positive("theta", theta)
    return checked_rows(margins, mask, *scalars, checks.log_delta(delta))


@jax.jit
def _kth_margin(
    mask: Array, margins: Array, n_voters: Array, theta: Array, log_delta: Array
) -> Array:
    m, log_pool = mask.sum().astype(margins.dtype), jnp.log(n_voters)
    draws = 8 / theta**2 * jnp.maximum(jnp.log(2 * m**2 / log_pool), 0)
    nats = draws * jnp.log(2 * n_voters) + log_pool + jnp.log(m) - log_delta
    return kl_inverse(margin_loss(margins, theta, mask=mask), nats / m) + log_pool / m


@jax.jit
def _biggs_guedj(
    mask: Array, margins: Array, n_voters: Array, theta: Array, log_delta: Array
) -> Array:
    m = mask.sum().astype(margins.dtype)
    nats = jnp.ceil(8 * jnp.log(m) / theta**2) * jnp.log(n_voters)
    return derandomised(margin_loss(margins, theta, mask=mask), 1 / m, nats, m, log_delta)
