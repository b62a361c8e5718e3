"""Relative entropies: of weights, of draws from an urn, and the Bernoulli one with its inverse.

Both directions solve one equation. With ā = 1 − a and 1 − b = ā·e^(−u),

    kl(a‖b) = ā·u − a·ln(1 + ā(1 − e^(−u))/a),

which is convex in u and nearly straight, so two steps of Householder's fourth-order method reach
full precision. The lower inverse swaps a and ā.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import alike, broadcast


def entropy(weights: ArrayLike) -> Array:
    """H(q) = −Σ qⱼ ln qⱼ in nats, for `weights` (M,) normalised here.

    Args:
        weights: (M,) non-negative, normalised here.

    Returns:
        A scalar from 0 to ln M.

    >>> round(float(entropy(jnp.array([0.5, 0.5, 0.0]))), 4)
    0.6931
    """
    weights = checks.distribution("weights", weights)
    return (weights * -_log_or_zero(weights)).sum()


def kl_divergence(weights: ArrayLike, prior: ArrayLike | None = None) -> Array:
    """KL(q‖p) = Σ qⱼ ln(qⱼ/pⱼ) in nats; infinite if q has weight where p has none.

    Args:
        weights: (M,) non-negative, normalised here. The gradient is finite at a zero weight.
        prior: (M,) non-negative, normalised here; None is uniform.

    Returns:
        A scalar, zero or more.

    >>> round(float(kl_divergence(jnp.array([1.0, 0.0]), jnp.array([0.5, 0.5]))), 4)
    0.6931
    """
    weights = checks.distribution("weights", weights)
    return _divergence_from(*alike(weights, checks.prior(prior, len(weights))))


def log_xi(n_rows: ArrayLike) -> Array:
    """ln ξ(m), where ξ(m) = Σₖ C(m,k)(k/m)ᵏ(1−k/m)ᵐ⁻ᵏ ≤ 2√m (Maurer, 2004).

    ξ(m) is 1 plus Ramanujan's Q(m) = Σₖ Π_{i<k} (1 − i/m). The sum serves up to m = 3000, and
    its asymptotic series, there exact to float64, beyond.
    """
    m = checks.count("n_rows", n_rows)
    steps = jnp.arange(512, dtype=m.dtype)[(None,) * m.ndim]
    summed = jnp.cumprod(jnp.maximum(1 - steps / m[..., None], 0), axis=-1).sum(-1)
    x = 1 / m
    series = jnp.sqrt(jnp.pi * m / 2) * (1 + x / 12 + x**2 / 288 - 139 * x**3 / 51840)
    series += -1 / 3 - 4 * x / 135 + 8 * x**2 / 2835
    return jnp.log1p(jnp.where(m <= 3000, summed, series))


def _log_or_zero(x: Array) -> Array:
    """ln x, but 0 at x = 0, with a finite gradient there."""
    return jnp.log(jnp.where(x == 0, 1, x))


@jax.jit
def _divergence_from(q: Array, p: Array) -> Array:
    """Σ q ln(q/p) − q + p. The added terms sum to 0 and make each one positive, so none cancel."""
    near = abs(q - p) < p / 2
    relative = jnp.where(near, q - p, 0) / jnp.where(near, p, 1)
    log_ratio = jnp.where(near, jnp.log1p(relative), _log_or_zero(q) - _log_or_zero(p))
    value = q * log_ratio - (q - p)
    return jnp.where((p == 0) & (q > 0), jnp.inf, jnp.where(value < 0, 0, value)).sum()


_STEPS = 2


def kl_inverse(rate: ArrayLike, budget: ArrayLike) -> Array:
    """kl⁻¹(a, c): the largest b with kl(a‖b) ≤ c, elementwise.

    The gradient is implicit. At a = 0 and at c = 0, where the true one is infinite, it is large
    and finite.

    Args:
        rate: a, in [0, 1].
        budget: c ≥ 0, in nats a row.

    Returns:
        b, from a to 1, in the arguments' broadcast shape.

    >>> round(float(kl_inverse(0.1, 0.05)), 4)
    0.2201
    """
    return _inverse(True, *_checked_rate(rate, budget))


def kl_inverse_lower(rate: ArrayLike, budget: ArrayLike) -> Array:
    """The smallest b with kl(a‖b) ≤ c, elementwise, with a gradient as in `kl_inverse`.

    Args:
        rate: a, in [0, 1].
        budget: c ≥ 0, in nats a row.

    Returns:
        b, from 0 to a, in the arguments' broadcast shape.

    >>> round(float(kl_inverse_lower(0.1, 0.05)), 4)
    0.0313
    """
    return _inverse(False, *_checked_rate(rate, budget))


def catoni(rate: ArrayLike, budget: ArrayLike, lambda_: ArrayLike) -> Array:
    """Catoni's (2007) form (1 − e^(−λa − c))/(1 − e^(−λ)), for λ > 0. It checks nothing.

    Its minimum over λ is kl⁻¹(a, c). At a λ fixed in advance, c needs no ln ξ(m).
    """
    return jnp.expm1(-jnp.multiply(lambda_, rate) - budget) / jnp.expm1(jnp.negative(lambda_))


def _checked_rate(rate: ArrayLike, budget: ArrayLike) -> list[Array]:
    rate, budget = checks.probability("rate", rate), checks.non_negative("budget", budget)
    return list(jnp.broadcast_arrays(*broadcast(rate, budget)))


def _floor(like: Array) -> float:
    """A positive number too small to matter, whose square is still a normal float."""
    return float(jnp.finfo(like.dtype).tiny) ** 0.45


def _rise(u: Array) -> Array:
    """1 − e^(−u), in half the time that XLA takes for `expm1`."""
    half = jnp.tanh(u / 2)
    return 2 * half / (1 + half)


def _solve(a: Array, rest: Array, budget: Array) -> Array:
    """The u > 0 at which the divergence equals `budget`, or a tiny one for 0; `rest` is 1 − a."""
    floor = _floor(a)
    a, rest, c = jnp.maximum(a, floor), jnp.maximum(rest, floor), jnp.clip(budget, floor, 1e4)
    u = (c + jnp.minimum(jnp.sqrt(2 * a * rest) * jnp.sqrt(c), jnp.sqrt(a) * rest)) / rest
    for _ in range(_STEPS):
        gap = rest * _rise(u)
        b = a + gap
        newton = (rest * u - a * jnp.log1p(gap / a) - c) / gap  # Newton's step, over b.
        bend = newton * a * (rest - gap)
        scale = (gap - bend / 2) / jnp.maximum(gap - bend * (1 + newton * (2 - b) / 6), gap / 4)
        step = newton * b * scale
        u -= jnp.clip(step, -u, u / 2)  # Limits steps made of rounding noise, at tiny budgets.
    return u


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _inverse(upper: bool, rate: Array, budget: Array) -> Array:
    return _root_and_u(upper, rate, budget)[0]


@_inverse.defjvp
def _inverse_jvp(upper: bool, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    root, by_rate, by_budget = _root_and_slopes(upper, *primals)
    return root, by_rate * tangents[0] + by_budget * tangents[1]


@functools.partial(jax.jit, static_argnums=0)
def _root_and_u(upper: bool, rate: Array, budget: Array) -> tuple[Array, Array]:
    """The root b, and its u."""
    u = _solve(rate, 1 - rate, budget) if upper else _solve(1 - rate, rate, budget)
    root = jnp.minimum(rate + (1 - rate) * _rise(u), 1) if upper else rate * jnp.exp(-u)
    return jnp.where(budget == 0, rate, root), u


@functools.partial(jax.jit, static_argnums=0)
def _root_and_slopes(upper: bool, rate: Array, budget: Array) -> tuple[Array, Array, Array]:
    """b, ∂b/∂a and ∂b/∂c, by the implicit function theorem."""
    root, u = _root_and_u(upper, rate, budget)
    a, rest = (rate, 1 - rate) if upper else (1 - rate, rate)
    a, rest = jnp.maximum(a, _floor(a)), jnp.maximum(rest, _floor(a))
    gap = rest * _rise(u)
    by_budget = (a + gap) * rest * jnp.exp(-u) / gap
    return root, by_budget * (u + jnp.log1p(gap / a)), by_budget if upper else -by_budget


def urn_divergence(
    weights: ArrayLike, prior: ArrayLike | None, n_draws: ArrayLike, strength: ArrayLike
) -> Array:
    """D = KL(Q^N‖U), for the urn U that starts with B·pⱼ balls of each voter.

        D = N·KL(q‖p) + Σ_{i<N} ln(1 + i/B) − Σⱼ Σ_{i<N} Pr[Bin(N, qⱼ) > i]·ln(1 + i/(B·pⱼ))

    The urn pays for a favourite voter mostly the first time that it is drawn, so D grows like
    ln N. To use it in `exact_averaging_bound`, pass D/N as `kl`, with B fixed in advance. It is
    smooth in the weights and B. Its absolute error is about N·ln N times the dtype's epsilon.

    Args:
        weights: (M,) non-negative, normalised here.
        prior: (M,) non-negative, normalised here; None is uniform.
        n_draws: N, a whole number of 1 or more.
        strength: the urn's concentration B > 0. Infinity gives N·KL.

    Returns:
        D in nats, a scalar.

    >>> round(float(urn_divergence(jnp.array([0.6, 0.3, 0.1]), None, 7, 1.5)), 4)
    1.1128
    """
    checks.scalars(n_draws=n_draws, strength=strength)
    weights = checks.distribution("weights", weights)
    q, p = alike(weights, checks.prior(prior, len(weights)))
    n = checks.count("n_draws", n_draws).astype(q.dtype)
    b = checks.where_valid("strength", strength, lambda b: b > 0, "be positive").astype(q.dtype)
    return urn_divergences(q, p, n[None], b[None])[0, 0]


@jax.jit
def urn_divergences(q: Array, p: Array, sizes: Array, concentrations: Array) -> Array:
    """D with a row for each N and a column for each B, from checked arguments of one dtype."""
    eps = float(jnp.finfo(q.dtype).eps)
    product = concentrations > 1 / eps**2  # Such an urn is the product prior, to rounding.
    # The term Σ ln(1 + i/B) is that of one more voter with all of q and p, but for its sign.
    chances, masses = (jnp.pad(x, (0, 1), constant_values=1) for x in (q, jnp.where(p > 0, p, 1)))
    signs = jnp.pad(-jnp.ones_like(q), (0, 1), constant_values=1)
    balls = masses[:, None] * jnp.where(product, 1, concentrations)[None]
    n = sizes[:, None]
    value = n * kl_divergence(q, p) + jnp.where(product[None], 0, _rising(chances, balls, signs, n))
    # Only a value within rounding of 0 is raised to it; a bug stays visible.
    return jnp.where((value < 0) & (value > -64 * eps * n * (1 + jnp.log(n))), 0, value)


def rounding_error(sizes: Array) -> Array:
    """More than the error of `urn_divergences`, which is a difference of terms several times N."""
    return 32 * float(jnp.finfo(sizes.dtype).eps) * sizes


def _rising(q: Array, balls: Array, signs: Array, n: Array) -> Array:
    """Σⱼ ±E[Σ_{i<cⱼ} ln(1 + i/βⱼ)] for cⱼ ~ Bin(N, qⱼ), each N in a column and each column of β.

    By Frullani's integral, ln((β + i)/(β + 1)) = ∫ e^(−βt)(e^(−t) − e^(−it)) dt/t, and the sum
    over 1 ≤ i < c has a closed expectation. The integrand is analytic in ln t, so the trapezoid
    rule converges geometrically; below the first node it is summed as a geometric series. One set
    of nodes serves every N and B, so the sum over voters is a matrix product.
    """
    nodes = 192 if q.dtype == jnp.float64 else 64
    lowest = jax.lax.stop_gradient(-nodes / 8 - 2 - jnp.log(n.max() + balls.max()))
    step = (math.log(40) - lowest) / (nodes - 1)
    t = jnp.exp(lowest + step * jnp.arange(nodes, dtype=q.dtype))[:, None, None]
    widths = jnp.full_like(t, step).at[0].divide(-jnp.expm1(-step))

    def repeats(chance: Array) -> Array:
        """The expected number of draws, after the first, of a voter with this chance."""
        log_missed = jnp.log1p(-jnp.minimum(chance, 1 - jnp.finfo(q.dtype).eps))
        return n[None] * chance + jnp.expm1(n[None] * log_missed)

    q, balls, signs, decay = q[None, None], balls[None], signs[None, :, None], -jnp.expm1(-t)
    integrand = repeats(q * decay) / decay - decay * repeats(q)
    integral = widths * jnp.matmul(integrand, signs * jnp.exp(-balls * t), precision="highest")
    at_one = jnp.matmul(repeats(q), signs * jnp.log1p(1 / balls), precision="highest")[0]
    return integral.sum(0) + at_one
