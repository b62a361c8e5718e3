"""Badly conditioned saddle-point systems, solved with matrix products so that float32 will do."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from avgbound_jax._primitives.linalg import cholesky, solve_lower

dot = functools.partial(jnp.matmul, precision="highest")


def saddle_solver(b: Array, h: Array, e: Array) -> Callable[[Array, Array], tuple[Array, Array]]:
    """Maps (f, g) to the (x, y) with h·x − Bᵀy = f and Bx + e·y = g, for positive vectors h, e.

    It eliminates the longer of x and y. What remains has the matrix RᵀR, whose rounding would
    swamp h. So a first factor only whitens R, and a second is taken of the result: the shifted
    Cholesky QR of Fukaya et al. (2020).
    """
    if b.shape[0] < b.shape[1]:
        transposed = saddle_solver(-b.T, e, h)
        return lambda f, g: transposed(g, f)[::-1]
    root = jnp.vstack([b * jax.lax.rsqrt(e)[:, None], jnp.diag(jnp.sqrt(h))])
    whitening = solve_lower(_gram_factor(root), jnp.eye(len(h), dtype=b.dtype))
    factor = _gram_factor(dot(root, whitening.T))

    def roughly(f: Array, g: Array) -> tuple[Array, Array]:
        half = solve_lower(factor, dot(whitening, f + dot(g / e, b)))
        x = dot(solve_lower(factor, half, transposed=True), whitening)
        return x, (g - dot(b, x)) / e

    def refined(f: Array, g: Array) -> tuple[Array, Array]:
        x, y = roughly(f, g)
        dx, dy = roughly(f - h * x + dot(y, b), g - dot(b, x) - e * y)
        return x + dx, y + dy

    return refined


def _gram_factor(root: Array) -> Array:
    """The Cholesky factor of RᵀR, its diagonal raised as little as rounding allows."""
    gram = dot(root.T, root)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        shift = 8 * state[0]
        return shift, cholesky(gram + jnp.diag(shift * jnp.diag(gram)))

    start = jnp.array(jnp.finfo(gram.dtype).eps), jnp.full_like(gram, jnp.nan)
    return jax.lax.while_loop(lambda s: (s[0] < 1) & jnp.isnan(s[1][-1, -1]), attempt, start)[1]
