"""A smooth stand-in for the averaging bound, to minimise by gradient descent.

It is not a bound: N is real, the binomial tail is replaced by a normal one, D is approximate,
and nothing is paid for choosing θ, N and B. Pass the weights that it finds to `certify`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc
from jax.typing import ArrayLike

from avgbound_jax.bounds.grid import declare
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import alike
from avgbound_jax.primitives.divergences import kl_inverse
from avgbound_jax.primitives.voting import row_mean


@declare(fixed_theta=True)
def averaging_objective(
    margins: ArrayLike,
    weights: ArrayLike,
    theta: ArrayLike,
    n_draws: ArrayLike,
    strength: ArrayLike,
    *,
    prior: ArrayLike | None = None,
    delta: ArrayLike = 0.05,
    mask: ArrayLike | None = None,
    rivals: ArrayLike | None = None,
    n_rows: ArrayLike | None = None,
    hinge: ArrayLike = 0.0,
) -> Array:
    """The exact averaging bound under the urn prior, made smooth in its first five arguments.

        kl⁻¹(meanᵢ Φ(√N·(θ/2 − tᵢ)/√(1 − tᵢ²)), (D + ln(2√m/δ)) / m) / Φ(√N·θ/2)
            + hinge · √(N/2π) · meanᵢ max(0, θ/2 − tᵢ)

    **To train the voters themselves, pass `hinge=1`**, and hold θ and N fixed. Φ is flat on a row
    that the vote gets clearly wrong, so without the hinge networks give up on such rows, and often
    settle on the commonest class. The voters have then seen these rows: certify them on others.

    Args:
        margins: (m,) margins t of the vote, computed from `weights` so that gradients flow.
        weights: (M,) non-negative, normalised here.
        theta: θ > 0; about 3/√N is a good start.
        n_draws: a real N ≥ 1.
        strength: the urn's concentration B > 0; start near the number of voters in use.
        prior: (M,) non-negative; None is uniform.
        delta: the chance δ that the bound fails.
        mask: (m,) booleans, False for padding rows.
        rivals: (m, C) `rival_margins`, for many classes. A row's loss is then the lesser of that at
            its margin and the sum of those at its rivals' margins, as in `certified_bound`.
            The hinge then acts on the lead over the strongest rival.
        n_rows: m, if `margins` is a minibatch from m rows. None counts the rows that `mask`
            keeps. The means are over those rows either way.
        hinge: the weight of the hinge loss, 0 or more. At 1 its slope is about that of Φ at the
            margin θ/2.

    Returns:
        A scalar, which is not itself a bound. Without the hinge it is near the bound.

    >>> value = averaging_objective(jnp.full(1000, 0.5), jnp.array([0.7, 0.3]), 0.4, 100.0, 2.0)
    >>> round(float(value), 3)
    0.01
    >>> batch = jnp.full(50, 0.5), jnp.array([0.7, 0.3]), 0.4, 100.0, 2.0
    >>> [round(float(averaging_objective(*batch, n_rows=m)), 2) for m in (None, 1000)]
    [0.14, 0.01]
    """
    margins, weights = checks.margins(margins), checks.distribution("weights", weights)
    mask, theta = checks.mask(mask, len(margins)), checks.positive("theta", theta)
    n = checks.where_valid("n_draws", n_draws, lambda n: n >= 1, "be 1 or more")
    p, strength = checks.prior(prior, len(weights)), checks.positive("strength", strength)
    if rivals is not None:
        checks.shape("rivals", rivals, (len(margins), None), "have shape (rows, classes)")
        rivals = checks.where_valid("rivals", rivals, lambda x: abs(x) <= 1, "lie in [-1, 1]")
    if n_rows is not None:
        checks.rank("n_rows", n_rows)
        n_rows = checks.count("n_rows", n_rows)
    checks.rank("hinge", hinge)
    rule = "be finite, and zero or more"
    hinge = checks.where_valid("hinge", hinge, lambda x: (x >= 0) & (x < jnp.inf), rule)
    terms = alike(margins, weights, theta, n, strength, p, checks.log_delta(delta))
    return _objective(mask, rivals, n_rows, hinge, terms)


@jax.jit
def _objective(
    mask: Array, rivals: Array | None, n_rows: Array | None, hinge: Array, terms: list[Array]
) -> Array:
    margins, q, theta, n, b, p, log_delta = terms
    leads = jnp.where(mask, margins, 1)
    losses = smooth_tail(leads, theta, n)
    if rivals is not None:
        rivals = jnp.where(mask[:, None], rivals, 1).astype(losses.dtype)
        losses = jnp.minimum(losses, smooth_tail(rivals, theta, n).sum(1))
        leads = jnp.maximum(leads, rivals.min(1))
    loss = row_mean(losses, mask)
    m = (mask.sum() if n_rows is None else n_rows).astype(loss.dtype)
    log_q = jnp.log(jnp.maximum(q, jnp.finfo(q.dtype).tiny))
    nats = smooth_divergence(q, log_q, p, n, b) + jnp.log(2 * jnp.sqrt(m)) - log_delta
    nats = jnp.where(((q > 0) & (p == 0)).any(), jnp.inf, jnp.maximum(nats, 0))
    bound = kl_inverse(jnp.minimum(loss, 1), nats / m) / smooth_tail(0.0, theta, n)
    # The hinge is outside kl⁻¹, which is flat where nearly every row is lost.
    shortfall = row_mean(jax.nn.relu(theta / 2 - leads), mask)
    return bound + hinge.astype(loss.dtype) * jnp.sqrt(n / (2 * jnp.pi)) * shortfall


def smooth_tail(
    margins: Array | float, theta: Array, n: Array, erfc: Callable[[Array], Array] = erfc
) -> Array:
    """About Pr[g's margin ≤ θ/2], on a row where the vote has this margin."""
    variance = jnp.maximum(1 - margins**2, 0) + 1e-3
    return erfc((margins - theta / 2) * jnp.sqrt(n / (2 * variance))) / 2


def smooth_divergence(q: Array, log_q: Array, p: Array, n: Array, b: Array) -> Array:
    """About the urn's D, within a few percent. It is much cheaper than `urn_divergence`.

    D needs E[ln Γ(c + β) − ln Γ(β)] for each voter's count c. That is 0 if the voter is not drawn,
    and otherwise is expanded to second order about the mean of c.
    """
    balls, chance = jnp.maximum(b * p, 1e-30), jnp.clip(q, 1e-12, 1 - 1e-6)
    drawn = -jnp.expm1(n * jnp.log1p(-chance))
    mean = n * chance / drawn
    variance = mean * (1 + (n - 1) * chance - mean)
    rising = log_rising(balls, mean) + variance / (2 * (mean + balls))
    return log_rising(b, n) + (n * q * log_q - drawn * rising).sum()


def log_rising(start: Array, count: Array) -> Array:
    """ln Γ(start + count) − ln Γ(start) for count ≥ 1, by Stirling's series."""
    first, last = start + 1, start + count
    growth = (first - 0.5) * jnp.log1p((count - 1) / first) + (count - 1) * (jnp.log(last) - 1)
    return jnp.log(start) + growth + (1 / last - 1 / first) / 12
