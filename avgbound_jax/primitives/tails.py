"""Binomial, beta and Dirichlet arithmetic that stays accurate in float32, where `betainc` does not.

`betainc` has no gradient in its shape parameters, and in float32 differences of `gammaln` lose
whole nats. Here the large terms of Stirling's formula cancel by hand.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import digamma, gammaln
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import broadcast

_TERMS_A_PASS = 16


def binomial_tail(share: ArrayLike, n_draws: ArrayLike, n_wrong: ArrayLike) -> Array:
    """T(w) = Pr[Bin(N, w) ≥ k], elementwise, with a gradient in w.

    Args:
        share: w, the wrong weight: the weight of the voters that err, in [0, 1].
        n_draws: N, a whole number of 1 or more.
        n_wrong: k, a whole number.

    Returns:
        The probability, in the arguments' broadcast shape.

    References:
        Loader (2000). Fast and Accurate Computation of Binomial Probabilities.

    >>> round(float(binomial_tail(0.5, 3, 2)), 4)
    0.5
    """
    share, n_draws = checks.probability("share", share), checks.count("n_draws", n_draws)
    n_wrong = checks.where_valid("n_wrong", n_wrong, lambda k: k % 1 == 0, "be a whole number")
    return _tail(*broadcast(share, n_draws.astype(share.dtype), n_wrong.astype(share.dtype)))


@jax.jit
def tail_and_slope(w: Array, n: Array, k: Array) -> tuple[Array, Array]:
    """T(w) and T′(w). It sums the terms on the side of k away from the mean, where they fall."""
    slope, inner = tail_slope(w, n, k), jnp.clip(k, 1, n)
    upper = inner > n * w
    p, rest = jnp.where(upper, w, 1 - w), jnp.where(upper, 1 - w, w)
    total = term_ratio_sum(p / rest, n, inner, upper)
    side = total * slope * p / jnp.where(upper, inner, n - inner + 1)
    tail = jnp.where(k < 1, 1, jnp.where(k > n, 0, jnp.where(upper, side, 1 - side)))
    return jnp.where(jnp.isnan(w + n + k), jnp.nan, jnp.clip(tail, 0, 1)), slope


@jax.jit
def tail_slope(w: Array, n: Array, k: Array) -> Array:
    """T′(w) = N·Pr[Bin(N − 1, w) = k − 1], which peaks at w = (k − 1)/(N − 1)."""
    mass = jnp.exp(log_mass(w, 1 - w, n - 1, jnp.clip(k, 1, n) - 1))
    return jnp.where((k < 1) | (k > n), 0, n * mass)


@jax.custom_jvp
def _tail(w: Array, n: Array, k: Array) -> Array:
    return tail_and_slope(w, n, k)[0]


@_tail.defjvp
def _tail_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return _tail(*primals), tail_slope(*primals) * tangents[0]


def term_ratio_sum(odds: Array, n: Array, k: Array, upper: Array | bool) -> Array:
    """The binomial terms from k up if `upper`, else from k − 1 down, summed over the first of them.

    `odds` are those of a step in that direction. The terms are log-concave, so once one is a
    negligible fraction of the first, all later ones are as negligible a fraction of the sum.
    """

    n, k = jnp.broadcast_arrays(n, k)
    nats = 2 - math.log(jnp.finfo(odds.dtype).eps)
    first = jnp.nanmax(odds * jnp.where(upper, (n - k) / (k + 1), (k - 1) / (n - k + 2)), initial=0)
    # The terms fall at least geometrically, and from their peak about as a normal density does.
    width = jnp.nanmax(jnp.minimum(jnp.sqrt(2 * nats * k * (n - k + 1) / n) + nats, n), initial=0)
    terms = jnp.where(first < 1, jnp.minimum(width, nats / abs(jnp.log(first))), 2 * width)
    passes = jnp.ceil(terms / _TERMS_A_PASS)

    def add_terms(done: Array, total: Array) -> Array:
        """Horner's rule, from the smallest term."""
        back = jnp.arange(1, _TERMS_A_PASS + 1, dtype=k.dtype).reshape(-1, *(1,) * k.ndim)
        steps = (passes - done.astype(k.dtype)) * _TERMS_A_PASS - back
        ups = jnp.maximum((n - k)[None] - steps, 0) / (k[None] + 1 + steps)
        downs = jnp.maximum(k[None] - 1 - steps, 0) / ((n - k)[None] + 2 + steps)
        for up, down in zip(ups, downs, strict=True):
            total = 1 + odds * jnp.where(upper, up, down) * total
        return total

    return jax.lax.fori_loop(jnp.int32(0), passes.astype(jnp.int32), add_terms, jnp.ones_like(odds))


def log_mass(w: Array, rest: Array, n: Array, k: Array) -> Array:
    """ln Pr[Bin(n, w) = k], for `rest` = 1 − w, in Loader's (2000) form: no large logs cancel."""
    interior = (k > 0) & (k < n)
    wrong, right = jnp.where(interior, k, 1), jnp.where(interior, n - k, 1)
    errors = stirling_error(jnp.stack([wrong + right, wrong, right]))
    scale = errors[0] - errors[1] - errors[2]
    scale -= jnp.log(2 * jnp.pi * wrong * (right / (wrong + right))) / 2
    excess = jnp.where(w < 0.5, n * w - k, (n - k) - n * rest)
    deviance = _count_deviance(k, n * w, excess) + _count_deviance(n - k, n * rest, -excess)
    return jnp.where(interior, scale, 0) - deviance


def _count_deviance(k: Array, mean: Array, excess: Array) -> Array:
    """k ln(k/mean) + mean − k, given `excess` = mean − k."""
    near, count = 2 * mean > k, jnp.maximum(k, 1)
    log_ratio = jnp.where(
        near,
        jnp.log1p(jnp.where(near, excess, 0) / count),
        jnp.log(jnp.where(k > 0, mean, 1) / count),
    )
    return jnp.where(k > 0, excess - k * log_ratio, mean)


def stirling_error(n: Array) -> Array:
    """ln n! less Stirling's approximation of it, for real n ≥ 1.

    A small n is first raised by whole steps, to where the asymptotic series is exact.
    """
    steps = 15 if n.dtype == jnp.float64 else 2
    small = jnp.minimum(n, steps + 1)
    raised = jnp.where(n > steps, n, n + steps)
    x = 1 / raised**2
    series = (1 / 12 - x * (1 / 360 - x * (1 / 1260 - x * (1 / 1680 - x / 1188)))) / raised
    product = math.prod((small + i) / (small + steps) for i in range(1, steps))
    shift = (small + 0.5) * jnp.log1p(steps / small) - jnp.log(product) - steps
    return series + jnp.where(n > steps, 0, shift)


# A double-exponential rule for ∫₀^∞, from the substitution u = exp(x − e^(−x)).
_X, _STEP = np.linspace(-3.6, 4, 64, retstep=True)
_NODES = np.exp(_X - np.exp(-_X))
_WIDTHS = _STEP * _NODES * (1 + np.exp(-_X))


def dirichlet_divergence(weights: Array, concentration: Array, prior: Array) -> Array:
    """KL(Dir(K·q)‖Dir(M·p)), where M counts p's support. Infinite if the supports differ."""
    support = prior > 0
    size = support.sum().astype(weights.dtype)
    # A parameter too small to differentiate counts as 0, which errs upward.
    both = support & (concentration * weights > float(jnp.finfo(weights.dtype).tiny) ** 0.3)
    terms = _gamma_divergence(
        concentration * jnp.where(both, weights, 1), size * jnp.where(both, prior, 1)
    )
    value = jnp.where(both, terms, 0).sum() - _gamma_divergence(concentration, size)
    value = jnp.where((both == (support | (weights > 0))).all(), value, jnp.inf)
    return jnp.where(jnp.isnan(weights.sum() + prior.sum() + concentration), jnp.nan, value)


def wrong_majority(margins: Array, concentration: Array, level: Array | float = 0.0) -> Array:
    """For each row, the chance that weights drawn from Dir(K·q) have a margin of `level` or less.

    Their wrong weight is Beta(Kw, K(1 − w)), where w = (1 − margin)/2. The density of its logit is
    integrated from the level, which is 0 to ½, over the side where it only falls.
    """
    k, level = concentration, jnp.asarray(level, margins.dtype)
    right = margins > level
    lead, edge = jnp.where(right, margins, -margins), jnp.where(right, level, -level)
    unanimous = lead >= 1
    lead = jnp.where(unanimous, edge, lead)
    gap = lead - edge

    scale = 2 / jnp.minimum(k, jnp.sqrt(k))
    z, widths = (scale * x.astype(margins.dtype) for x in (_NODES, _WIDTHS))
    shapes = jnp.stack([widths * jnp.exp(-k * _cumulant(z / 2, s)) for s in (level, -level)], 1)
    # Not a product and a sum: under vmap, jaxlib 0.10 on a CPU fuses those wrongly.
    sides = jnp.matmul(jnp.exp(-k * gap[:, None] * z[None] / 2), shapes, precision="highest")
    integral = jnp.where(right, sides[:, 0], sides[:, 1])

    a, b = k * (1 - lead) / 2, k * (1 + lead) / 2
    log_density = _remainder(k) - _remainder(a) - _remainder(b)
    log_density -= a * _log_ratio(1 - lead, -gap, 1 - edge) + b * jnp.log1p(gap / (1 + edge))
    tail = jnp.sqrt(a / k * b / (2 * jnp.pi)) * jnp.exp(log_density) * integral
    tail = jnp.where(unanimous, 0, tail)
    return jnp.where(right, tail, 1 - tail)


def _gamma_divergence(a: Array, b: Array) -> Array:
    """KL(Gamma(a)‖Gamma(b)) − a. The subtracted terms cancel in a Dirichlet divergence."""
    remainder, slope = jax.jvp(_remainder, (a,), (jnp.ones_like(a),))
    own = a * slope - remainder + (jnp.log(a / (2 * jnp.pi)) - 1) / 2  # aψ(a) − ln Γ(a) − a
    return own + gammaln(b) - b * digamma(a)


def _remainder(a: Array) -> Array:
    """ln Γ(a) less Stirling's approximation, by way of a + 1 so that a may be tiny."""
    return stirling_error(a + 1) + (a + 0.5) * jnp.log1p(1 / a) - 1


def _log_ratio(top: Array, difference: Array, bottom: Array) -> Array:
    """ln(top/bottom), given top − bottom, for a ratio near 1 or near 0."""
    near = 2 * top > bottom
    return jnp.where(
        near, jnp.log1p(jnp.where(near, difference, 0) / bottom), jnp.log(top / bottom)
    )


def _cumulant(x: Array, s: Array) -> Array:
    """ln(cosh x − s·sinh x) + sx, the cumulant function of a ±1 variable of mean −s, centred."""
    small = jnp.minimum(x, 1)
    near = jnp.log1p(2 * jnp.sinh(small / 2) ** 2 - s * jnp.sinh(small))
    far = jnp.logaddexp(x + jnp.log1p(-s), jnp.log1p(s) - x) - jnp.log(2)
    return jnp.where(x < 1, near, far) + s * x
