"""An upper confidence limit on the mean of bounded losses, by betting against each value of it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax._primitives import checks
from avgbound_jax._primitives.precision import alike

_BETS = 0.5 ** np.arange(8)
_SHARES = np.array([1 / 2] + 7 * [1 / 14])


def betting_bound(losses: ArrayLike, delta: ArrayLike = 0.05) -> Array:
    """An upper limit on the common mean of independent losses in [0, 1].

    It is the μ at which the wealth

        W(μ) = Σⱼ sⱼ Πᵢ (1 − bⱼ + bⱼ(1 − xᵢ)/(1 − μ))

    reaches 1/δ, for the bets b = 1, ½, …, 1/128, with half of the shares s on the first. W rises
    with μ, and at the true mean it is a martingale of mean 1. So the limit holds for every number
    of losses at once, and it is far below the kl bound where the losses vary little. Rounding errs
    upward. It has no gradient.

    Args:
        losses: (n,) in [0, 1].
        delta: the chance δ that the limit is below the mean.

    Returns:
        A scalar, from the mean of `losses` to 1.

    References:
        Waudby-Smith and Ramdas (2024). Estimating Means of Bounded Random Variables by Betting.

    >>> round(float(betting_bound(jnp.full(1000, 0.1))), 4)
    0.1033
    """
    checks.rank("losses", losses, "draws")
    checks.scalars(delta=delta)
    losses, log_delta = alike(checks.probability("losses", losses), checks.log_delta(delta))
    return betting_limit(losses, jnp.ones_like(losses), log_delta)


@jax.jit
def betting_limit(losses: Array, counts: Array, log_delta: Array) -> Array:
    """`betting_bound`, unchecked, where each of `losses` was seen `counts` times."""
    losses, counts, log_delta = jax.lax.stop_gradient((losses, counts, log_delta))
    bets, log_shares = (jnp.asarray(x, losses.dtype) for x in (_BETS, np.log(_SHARES)))
    precision = jnp.finfo(losses.dtype)
    eps = float(precision.eps)

    def refuted(mean: Array) -> Array:
        """Whether the wealth reaches 1/δ, even if every rounding has favoured it."""
        gains = (mean - losses) / (1 - mean)
        gains = jnp.maximum(gains - 4 * eps * abs(gains), -1)
        logs = jnp.log1p(bets[:, None] * jnp.where(counts > 0, gains, 0)[None]) * counts[None]
        log_wealth = (logs - 64 * eps * abs(logs)).sum(1) + log_shares
        return jax.nn.logsumexp(log_wealth) >= 8 * eps - log_delta * (1 + 8 * eps)

    def halve(_: Array, interval: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = interval
        middle = (low + high) / 2
        above = refuted(jnp.where(middle < 1, middle, low))
        return jnp.where(above, low, middle), jnp.where(above, middle, high)

    start = jnp.zeros_like(losses, shape=()), jnp.ones_like(losses, shape=())
    _, limit = jax.lax.fori_loop(0, precision.nmant + 16, halve, start)
    return jnp.where(jnp.isnan(losses.sum() + log_delta), jnp.nan, limit)
