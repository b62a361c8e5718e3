"""The bound for a classifier that a few of the rows determine. It pays by their number."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import broadcast, floating, is_traced
from avgbound_jax.primitives.tails import log_mass, term_ratio_sum


def compression_bound(size: ArrayLike, n_rows: ArrayLike, delta: ArrayLike = 0.05) -> Array:
    """The bound on the error of a learner that picks its own rows, as in `compression.pick`.

    It is 1 if K = m, and otherwise the φ at which

        (1/m) Σ_{n=K}^{m−1} C(n, K)/C(m, K) · (1 − φ)^(n−m) = 1/δ

    That is about K/m + 3.5√K/m. It is elementwise, and has no gradient. The best of S stops or
    settings needs δ/S.

    Args:
        size: K, the rows that were picked plus the other rows that the classifier gets wrong.
        n_rows: m.
        delta: the chance δ that the bound fails.

    Returns:
        The bound, in the arguments' broadcast shape.

    References:
        Campi and Garatti (2023). Compression, Generalization and Learning. Theorem 4.

    >>> round(float(compression_bound(1179, 43200, 0.005)), 5)
    0.03055
    """
    rule = "be a whole number from 0 to n_rows (a count, not a rate)"
    kept = checks.where_valid("size", size, lambda k: (k >= 0) & (k % 1 == 0), rule)
    rows, log_delta = checks.count("n_rows", n_rows), checks.log_delta(delta)
    if not is_traced(size, n_rows):
        with jax.ensure_compile_time_eval():
            if jnp.greater(*broadcast(floating(size), floating(n_rows))).any():
                raise ValueError(f"size must {rule}")
    return compression_at_log(kept, rows, log_delta)


@jax.jit
def compression_at_log(size: Array, n_rows: Array, log_level: Array) -> Array:
    """`compression_bound` at δ = exp(`log_level`), unchecked.

    The sum is a negative binomial's, and equals Pr[B > K]/(mφ·Pr[B = K]) for B ~ Bin(m, φ). It
    rises with φ, and is at most 1 at K/m. The bisection ends above the root.
    """
    arguments = jnp.broadcast_arrays(*broadcast(*map(floating, (size, n_rows, log_level))))
    size, m, log_level = jax.lax.stop_gradient(arguments)
    k, precision = jnp.minimum(size, m - 1), jnp.finfo(m.dtype)

    def halve(_: Array, interval: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = interval
        u = jnp.sqrt(low * high)
        chance, rest = -jnp.expm1(-u), jnp.exp(-u)
        at_k = log_mass(chance, rest, m, k)
        up_to_k = at_k + jnp.log(term_ratio_sum(rest / chance, m, k + 1, False))
        above = jnp.log(-jnp.expm1(up_to_k)) - at_k - jnp.log(m * chance) >= -log_level
        return jnp.where(above, low, u), jnp.where(above, u, high)

    certain = jnp.full_like(m, 2 - math.log(precision.eps))  # At this u = −ln(1 − φ), φ is 1.
    start = jnp.log1p(jnp.maximum(k, precision.eps) / (m - k)), certain
    _, u = jax.lax.fori_loop(0, precision.nmant + 7, halve, start)
    bound = jnp.where(size == m, 1, -jnp.expm1(-u))
    return jnp.where((size <= m) & ~jnp.isnan(log_level), bound, jnp.nan)
