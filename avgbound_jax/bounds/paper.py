"""The bounds of Langford, Seeger and Megiddo (2001), with their constants made explicit.

Each holds with probability 1 − δ over the rows, and may exceed 1.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.bounds.grid import declare
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import broadcast
from avgbound_jax.primitives.divergences import kl_divergence
from avgbound_jax.primitives.voting import margin_loss


def occam_bound(
    error: ArrayLike, prior_mass: ArrayLike, n_rows: ArrayLike, delta: ArrayLike = 0.05
) -> Array:
    """Theorem 3 (Blumer et al., 1987), for one voter: e + √((ln 1/p(h) + ln 1/δ) / 2m).

    Args:
        error: e, the sample error.
        prior_mass: p(h), the voter's mass under the prior.
        n_rows: m, the number of rows.
        delta: the chance δ that the bound fails.

    Returns:
        A bound on the voter's error, which may exceed 1.

    References:
        Blumer, Ehrenfeucht, Haussler and Warmuth (1987). Occam's Razor.

    >>> round(float(occam_bound(0.1, 0.01, 1000)), 4)
    0.1616
    """
    error, log_mass, m, log_delta = broadcast(
        checks.probability("error", error),
        checks.log_probability("prior_mass", prior_mass),
        checks.count("n_rows", n_rows),
        checks.log_delta(delta),
    )
    return error + occam_gap(-log_mass - log_delta, m)


def pac_bayes_bound(
    error: ArrayLike, kl: ArrayLike, n_rows: ArrayLike, delta: ArrayLike = 0.05
) -> Array:
    """Theorem 2 (McAllester, 1999): e + √((KL + ln 1/δ + ln m + 2) / (2m − 1)).

    It bounds a voter drawn from q, whose mean sample error is e, and not the vote.

    Args:
        error: e, the sample error.
        kl: KL(q‖p), for a prior p that never saw these rows.
        n_rows: m, the number of rows.
        delta: the chance δ that the bound fails.

    Returns:
        A bound on the Gibbs risk, which may exceed 1.

    References:
        McAllester (1999). PAC-Bayesian Model Averaging.

    >>> round(float(pac_bayes_bound(0.1, 5.0, 1000)), 4)
    0.192
    """
    error, kl = checks.probability("error", error), checks.non_negative("kl", kl)
    error, kl, m, log_delta = broadcast(
        error, kl, checks.count("n_rows", n_rows), checks.log_delta(delta)
    )
    return error + pac_bayes_gap(kl - log_delta, m)


@jax.jit
def occam_gap(nats: Array, n_rows: Array) -> Array:
    return jnp.sqrt(nats / (2 * n_rows))


@jax.jit
def pac_bayes_gap(nats: Array, n_rows: Array) -> Array:
    return jnp.sqrt((nats + jnp.log(n_rows) + 2) / (2 * n_rows - 1))


@declare(counts_voters=True)
def margin_bound(
    margins: ArrayLike,
    n_voters: ArrayLike,
    theta: ArrayLike,
    n_draws: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    mask: ArrayLike | None = None,
) -> Array:
    """Theorem 1 (Schapire et al., 1998), for all weights, θ and N at once.

        L(θ) + 2e^(−Nθ²/8) + √((N ln M + ln(N(N+1)²/δ)) / 2m)

    Args:
        margins: (m,) margins of the vote.
        n_voters: M, the size of the pool.
        theta: the margin threshold θ > 0.
        n_draws: N, a whole number of 1 or more.
        delta: the chance δ that the bound fails.
        mask: (m,) booleans, False for padding rows.

    Returns:
        A scalar bound on the vote's error, which may exceed 1.

    References:
        Schapire, Freund, Bartlett and Lee (1998). Boosting the Margin: A New Explanation for the
            Effectiveness of Voting Methods.

    >>> round(float(margin_bound(jnp.full(100_000, 0.5), 100, 0.4, 200)), 4)
    0.1052
    """
    kl = jnp.log(checks.count("n_voters", n_voters))
    loss, kl, n, m, log_delta = _margin_terms(margins, kl, theta, n_draws, delta, mask)
    return loss + occam_gap(n * kl - log_paper_share(n, log_delta), m)


@declare(fixed_theta=True)
def fixed_averaging_bound(
    margins: ArrayLike,
    kl: ArrayLike,
    theta: ArrayLike,
    n_draws: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    mask: ArrayLike | None = None,
) -> Array:
    """Equation (21), for one θ and N fixed before the rows are seen; do not minimise it over them.

        L(θ) + 2e^(−Nθ²/8) + √((N·KL + ln m + ln 1/δ + 2) / (2m − 1))

    Args:
        margins: (m,) margins of the vote.
        kl: KL(q‖p), for a prior p that never saw these rows.
        theta: the margin threshold θ > 0.
        n_draws: N, a whole number of 1 or more.
        delta: the chance δ that the bound fails.
        mask: (m,) booleans, False for padding rows.

    Returns:
        A scalar bound on the vote's error, which may exceed 1.

    References:
        Langford, Seeger and Megiddo (2001). An Improved Predictive Accuracy Bound for Averaging
            Classifiers.

    >>> round(float(fixed_averaging_bound(jnp.full(100_000, 0.5), 0.1, 0.4, 200)), 4)
    0.0501
    """
    loss, kl, n, m, log_delta = _margin_terms(margins, kl, theta, n_draws, delta, mask)
    return loss + pac_bayes_gap(n * kl - log_delta, m)


def averaging_bound(
    margins: ArrayLike,
    kl: ArrayLike,
    theta: ArrayLike,
    n_draws: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    mask: ArrayLike | None = None,
) -> Array:
    """Theorem 5 in the form of equation (23), for all weights, θ and N at once.

        L(θ) + 2e^(−Nθ²/8) + √((N·KL + ln m + ln 1/δ + 3 ln(N+1) + 2) / (2m − 1))

    Args:
        margins: (m,) margins of the vote, from ±1 or bounded real-valued voters.
        kl: KL(q‖p), for a prior p that never saw these rows.
        theta: the margin threshold θ > 0.
        n_draws: N, a whole number of 1 or more.
        delta: the chance δ that the bound fails.
        mask: (m,) booleans, False for padding rows.

    Returns:
        A scalar bound on the vote's error, which may exceed 1.

    References:
        Langford, Seeger and Megiddo (2001). An Improved Predictive Accuracy Bound for Averaging
            Classifiers.

    >>> round(float(averaging_bound(jnp.full(100_000, 0.5), 0.1, 0.4, 200)), 4)
    0.0528
    """
    loss, kl, n, m, log_delta = _margin_terms(margins, kl, theta, n_draws, delta, mask)
    return loss + pac_bayes_gap(n * kl - log_delta + 3 * jnp.log1p(n), m)


def entropy_bound(
    margins: ArrayLike,
    weights: ArrayLike,
    theta: ArrayLike,
    n_draws: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    mask: ArrayLike | None = None,
) -> Array:
    """Theorem 4: `averaging_bound` under a uniform prior, where KL = ln M − H(q).

    Args:
        margins: (m,) margins of the vote.
        weights: (M,) non-negative, normalised here.
        theta: the margin threshold θ > 0.
        n_draws: N, a whole number of 1 or more.
        delta: the chance δ that the bound fails.
        mask: (m,) booleans, False for padding rows.

    Returns:
        A scalar bound on the vote's error, which may exceed 1.

    References:
        Langford, Seeger and Megiddo (2001). An Improved Predictive Accuracy Bound for Averaging
            Classifiers.

    >>> round(float(entropy_bound(jnp.full(100_000, 0.5), jnp.ones(100), 0.4, 200)), 4)
    0.0494
    """
    return averaging_bound(margins, kl_divergence(weights), theta, n_draws, delta, mask=mask)


def paper_n_draws(kl: ArrayLike, theta: ArrayLike, n_rows: ArrayLike) -> Array:
    """The paper's choice N = ⌈4θ⁻² ln(m/(KL + 1))⌉, kept at 1 or more, as a whole float.

    Args:
        kl: KL(q‖p), for a prior p that never saw these rows.
        theta: the margin threshold θ > 0.
        n_rows: m, the number of rows.

    Returns:
        N, in the arguments' broadcast shape.

    References:
        Langford, Seeger and Megiddo (2001). An Improved Predictive Accuracy Bound for Averaging
            Classifiers.

    >>> float(paper_n_draws(1.0, 0.5, 1000))
    100.0
    """
    kl, theta = checks.non_negative("kl", kl), checks.positive("theta", theta)
    kl, theta, m = broadcast(kl, theta, checks.count("n_rows", n_rows))
    return jnp.maximum(jnp.ceil(4 * jnp.log(m / (kl + 1)) / theta**2), 1)


def log_paper_share(n_draws: Array, log_delta: Array) -> Array:
    """ln δ/(N(N+1)²), the paper's share for each of the N + 1 events with N draws."""
    return log_delta - jnp.log(n_draws) - 2 * jnp.log1p(n_draws)


def hoeffding_tail(theta: Array, n_draws: Array) -> Array:
    """e^(−Nθ²/8), a bound on the chance that g's margin strays θ/2 to one side of the vote's."""
    return jnp.exp(-n_draws * theta**2 / 8)


def _margin_terms(
    margins: ArrayLike, kl: ArrayLike, theta: ArrayLike, n_draws: ArrayLike, delta: Any, mask: Any
) -> tuple[Array, Array, Array, Array, Array]:
    """L(θ) + 2e^(−Nθ²/8), KL, N, m and ln δ."""
    margins, theta = checks.margins(margins), checks.positive("theta", theta)
    kl, n = checks.non_negative("kl", kl), checks.count("n_draws", n_draws)
    mask = checks.mask(mask, len(margins))
    loss = margin_loss(margins, theta, mask=mask)
    loss, kl, theta, n, log_delta = broadcast(loss, kl, theta, n, checks.log_delta(delta))
    return loss + 2 * hoeffding_tail(theta, n), kl, n, mask.sum().astype(loss.dtype), log_delta
