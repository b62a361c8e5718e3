"""The tandem loss with an offset, and the split-kl, Bennett and Bernstein bounds on it.

Two drawn voters have the loss ℓ = (first errs − μ)(second errs − μ), for a μ < ½. It is (1 − μ)²
where both err, −μ(1 − μ) where they split and μ² where neither errs, so its moments follow from G
and J. The vote's error is at most E[ℓ]/(½ − μ)².

Their events name μ and a step (γ or λ), so each comes from a grid and pays its share of δ.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.bounds.published.first_order import budget, checked_terms
from avgbound_jax.bounds.published.second_order import checked_mu, from_intervals, vacuous_if
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.divergences import kl_inverse, kl_inverse_lower


def split_kl_bound(
    gibbs: ArrayLike,
    tandem: ArrayLike,
    kl: ArrayLike,
    n_rows: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    mu: ArrayLike | None = None,
) -> Array:
    """The PAC-Bayes-split-kl bound on a vote (Wu and Seldin, 2022).

        (μ² + (1 − 2μ)·J⁺ − μ·d⁻)/(½ − μ)²       if μ ≥ 0
        (μ² + (1 − μ)·J⁺ − μ·A⁺)/(½ − μ)²        if μ < 0

    Two drawn voters split with chance d = 2(G − J), and one or both err with chance A = 2G − J.
    Each of the bounds ⁺ and ⁻ is a kl⁻¹ with the divergence 2·KL.

    Args:
        gibbs: G on the sample; see `vote_risks`.
        tandem: J on the same rows.
        kl: KL(q‖p), for a prior p that never saw these rows.
        n_rows: m, the number of rows.
        delta: the chance δ that the bound fails.
        mu: μ < ½, **fixed without looking at the rows**, for two events at δ/2 each. None takes
            the best μ, for three at δ/3 each, and gives at most 1.

    Returns:
        The bound on the vote's error, in the arguments' broadcast shape.

    References:
        Wu and Seldin (2022). Split-kl and PAC-Bayes-split-kl Inequalities for Ternary Random
            Variables.

    >>> round(float(split_kl_bound(0.1, 0.04, 5.0, 1000)), 4)
    0.3544
    """
    return _split_kl(*offset_terms(gibbs, tandem, kl, n_rows, delta, mu))


def offset_terms(gibbs: Any, tandem: Any, kl: Any, n_rows: Any, delta: Any, mu: Any) -> list[Array]:
    """J, d, the KL, m and ln δ, and then μ if it is given, all checked."""
    risks = checks.probability("gibbs", gibbs), checks.probability("tandem", tandem)
    g, j, *given, kl, m, log_delta = checked_terms(kl, n_rows, delta, *risks, *checked_mu(mu))
    name, excess = "max(tandem − gibbs, 2·gibbs − 1 − tandem)", jnp.maximum(j - g, 2 * g - 1 - j)
    rule = "be 0 or less, as it is when both come from the same rows"
    excess = checks.where_valid(name, excess, lambda x: x <= 1e-5, rule)
    d = jnp.where(jnp.isnan(excess), jnp.nan, jnp.where(g < j, 0, 2 * (g - j)))
    return [j, d, kl, m, log_delta, *given]


@jax.jit
def _split_kl(j: Array, d: Array, kl: Array, m: Array, log_delta: Array, mu: Any = None) -> Array:
    c = budget(2 * kl, m, log_delta - math.log(3 if mu is None else 2))
    both, either = kl_inverse(j, c), kl_inverse(jnp.minimum(j + d, 1), c)
    split = kl_inverse_lower(jnp.minimum(d, 1), c)
    # G is J + d/2 and also (J + A)/2. Each sign of μ takes one of these, with J⁺ for J.
    return from_intervals(both + split / 2, (both + either) / 2, both, mu)


_MUS = np.arange(-8, 8) / 16
_STEPS = 0.5 ** np.arange(1, 17)

_Inequality = Callable[[Array, Array, Array, Array, Array, Array], Array]
"""From μ, ℓ's mean and variance, m, nats and the unused steps, to a bound on E[ℓ] − mean."""


def bennett_bound(
    gibbs: ArrayLike,
    tandem: ArrayLike,
    kl: ArrayLike,
    n_rows: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    mu: ArrayLike | None = None,
) -> Array:
    """The Chebyshev-Cantelli PAC-Bayes-Bennett bound (Wu et al., 2021). It may exceed 1.

        (mean ℓ + R·((e^γ − 1 − γ)·V⁺ + c/m)/γ)/(½ − μ)²,      c = 2·KL + ln(2k/δ)
        V⁺ = min(¼, (V + c/(2λ(m − 1)))/(1 − λ))

    Here ℓ is the tandem loss with the offset μ, R its range, and V the sample variance of ℓ/R over
    rows and pairs of voters. γ and λ are each the best of ½, ¼, …, 2⁻ᵏ, for a k set by m and δ.

    Args:
        gibbs: G on the sample; see `vote_risks`.
        tandem: J on the same rows.
        kl: KL(q‖p), for a prior p that never saw these rows.
        n_rows: m, the number of rows.
        delta: the chance δ that the bound fails.
        mu: μ < ½, **fixed without looking at the rows**. None takes the best of 16, at δ/16 each.

    Returns:
        The bound on the vote's error, in the arguments' broadcast shape.

    References:
        Wu, Masegosa, Lorenzen, Igel and Seldin (2021). Chebyshev-Cantelli PAC-Bayes-Bennett
            Inequality for the Weighted Majority Vote.

    >>> round(float(bennett_bound(0.1, 0.04, 5.0, 1000)), 4)
    0.4095
    """
    return _on_grids(_bennett, *offset_terms(gibbs, tandem, kl, n_rows, delta, mu))


def unexpected_bernstein_bound(
    gibbs: ArrayLike,
    tandem: ArrayLike,
    kl: ArrayLike,
    n_rows: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    mu: ArrayLike | None = None,
) -> Array:
    """The unexpected Bernstein bound on a vote (Wu and Seldin, 2022). It may exceed 1.

        (mean ℓ + b·((−γ − ln(1 − γ))·mean (ℓ/b)² + (2·KL + ln(k/δ))/m)/γ)/(½ − μ)²

    Here ℓ is the tandem loss with the offset μ, and b = (1 − μ)² its largest value. γ is the best
    of ½, ¼, …, 2⁻ᵏ, for a k set by m and δ.

    Args:
        gibbs: G on the sample; see `vote_risks`.
        tandem: J on the same rows.
        kl: KL(q‖p), for a prior p that never saw these rows.
        n_rows: m, the number of rows.
        delta: the chance δ that the bound fails.
        mu: μ < ½, **fixed without looking at the rows**. None takes the best of 16, at δ/16 each.

    Returns:
        The bound on the vote's error, in the arguments' broadcast shape.

    References:
        Mhammedi, Grünwald and Guedj (2019). PAC-Bayes Un-Expected Bernstein Inequality.
        Wu and Seldin (2022). Split-kl and PAC-Bayes-split-kl Inequalities for Ternary Random
            Variables.

    >>> round(float(unexpected_bernstein_bound(0.1, 0.04, 5.0, 1000)), 4)
    0.3564
    """
    return _on_grids(_unexpected_bernstein, *offset_terms(gibbs, tandem, kl, n_rows, delta, mu))


def _bennett(mu: Array, _: Array, variance: Array, m: Array, nats: Array, unused: Array) -> Array:
    steps, width = jnp.asarray(_STEPS, m.dtype), jnp.maximum(1 - mu, 1 - 2 * mu)
    nats += math.log(2)  # The variance and the mean are an event each.
    # One row has no sample variance, but then the second term alone is above ¼.
    spread = (m * variance / width**2 + nats / (2 * steps)) / jnp.maximum(m - 1, 1)
    limit = jnp.minimum(_best(spread / (1 - steps), unused), 0.25)
    slopes = jnp.asarray(np.expm1(_STEPS) / _STEPS - 1, m.dtype)
    return width * _best(slopes * limit + nats / (m * steps), unused)


def _unexpected_bernstein(
    mu: Array, mean: Array, variance: Array, m: Array, nats: Array, unused: Array
) -> Array:
    steps, top = jnp.asarray(_STEPS, m.dtype), (1 - mu) ** 2
    slopes = jnp.asarray(-np.log1p(-_STEPS) / _STEPS - 1, m.dtype)
    return top * _best(slopes * (variance + mean**2) / top**2 + nats / (m * steps), unused)


def _best(by_step: Array, unused: Array) -> Array:
    return _lowest(jnp.where(unused, jnp.inf, by_step))


def _lowest(values: Array) -> Array:
    """`min`, whose own gradient tests for equality, and is lost if XLA rounds a copy otherwise."""
    return values[values.argmin()]


@functools.partial(jax.jit, static_argnums=0)
def _on_grids(inequality: _Inequality, *terms: Array) -> Array:
    return jnp.vectorize(functools.partial(_search, inequality))(*terms)


def _search(
    inequality: _Inequality, j: Array, d: Array, kl: Array, m: Array, log_delta: Array, *mu: Array
) -> Array:
    mus = jnp.stack(mu) if mu else jnp.asarray(_MUS, m.dtype)
    # No sample's best step is far below √(ln(1/δ)/m), so the grid stops there.
    k = jnp.clip(jnp.ceil(jnp.log2(m / -log_delta) / 2 - 1), 1, len(_STEPS))
    unused = jnp.arange(len(_STEPS), dtype=m.dtype) >= k
    nats = 2 * kl + jnp.log(len(mus) * k) - log_delta
    chances = jnp.stack([j, d, 1 - j - d])

    def at(mu: Array) -> Array:
        values = jnp.stack([(1 - mu) ** 2, -mu * (1 - mu), mu**2])
        mean = (chances * values).sum()
        variance = (chances * (values - mean) ** 2).sum()
        return (mean + inequality(mu, mean, variance, m, nats, unused)) / (0.5 - mu) ** 2

    bound = _lowest(jax.vmap(at)(mus))
    return vacuous_if(bound < 0, bound)  # E[ℓ] is the mean of a square, so an event has failed.
