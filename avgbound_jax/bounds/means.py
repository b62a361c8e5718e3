"""Upper limits on the mean of a loss in [0, 1]. No vote is involved."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks
from avgbound_jax.primitives.batching import shard_by_shard
from avgbound_jax.primitives.checks import alike, broadcast, floating, is_traced
from avgbound_jax.primitives.divergences import catoni, kl_inverse, log_xi
from avgbound_jax.primitives.tails import log_mass, term_ratio_sum


def pac_bayes_kl_bound(
    loss: ArrayLike,
    kl: ArrayLike,
    n_rows: ArrayLike,
    delta: ArrayLike = 0.05,
    anytime: bool = False,
) -> Array:
    """The PAC-Bayes-kl bound on a posterior's true mean loss, for all posteriors at once.

        kl⁻¹(L, (KL + ln(ξ(m)/δ)) / m),        ξ(m) ≤ 2√m

    If the loss is convex in the prediction, it also bounds the loss of the averaged predictor. A
    clipped loss is not convex: for that claim, keep the predictions and the targets within limits
    instead. It is elementwise, and differentiable in `loss`, `kl` and `delta`.

    Args:
        loss: L, the mean of a loss in [0, 1] over the posterior and the rows. It must be exact or
            an upper limit, such as `betting_bound` of a Monte Carlo estimate.
        kl: KL(posterior‖prior) in nats, for a prior that never saw these rows.
        n_rows: m, which was fixed before the rows were seen unless `anytime` is set.
        delta: the chance δ that the bound fails.
        anytime: make it hold for every m at once, so that rows may be added until it is low
            enough. Then ζ(m) = √π·Γ(m+1)/Γ(m+½) takes the place of ξ(m), for about 0.35 nats.

    Returns:
        The bound, from `loss` to 1, in the arguments' broadcast shape.

    References:
        Langford and Seeger (2001). Bounds for Averaging Classifiers.
        Maurer (2004). A Note on the PAC Bayesian Theorem.
        Jang, Jun, Kuzborskij and Orabona (2023). Tighter PAC-Bayes Bounds Through Coin-Betting.

    >>> round(float(pac_bayes_kl_bound(0.1, 0.0, 1000, anytime=True)), 3)
    0.139
    """
    anytime = checks.flag("anytime", anytime)
    return pac_bayes_kl_at_log(*broadcast(*_checked(loss, kl, n_rows, delta)), anytime)


@functools.partial(jax.jit, static_argnames="anytime")
def pac_bayes_kl_at_log(
    loss: Array, divergence: Array, n_rows: ArrayLike, log_delta: Array, anytime: bool = False
) -> Array:
    """`pac_bayes_kl_bound` at δ = exp(`log_delta`), for checked arguments.

    `divergence` may be the log density ratio of one draw, which can be negative.
    """
    m = jnp.asarray(n_rows).astype(loss.dtype)
    nats = divergence + (log_zeta(m) if anytime else log_xi(m)) - log_delta
    return kl_inverse(loss, jnp.maximum(nats, 0) / m)


def log_zeta(m: Array) -> Array:
    """ln ζ(m), where ζ(m) = √π·Γ(m+1)/Γ(m+½), for floating m ≥ 1.

    A difference of two `gammaln` would be off by a nat at m = 10⁶ in float32. This is the
    asymptotic series at m + 32, which is exact to float64, brought back by Γ's recurrence.
    """
    steps = jnp.arange(1, 33, dtype=m.dtype)[(None,) * m.ndim]
    x = m + 32.25
    series = jnp.log(jnp.pi * x) / 2 + x**-2 / 64 - 5 * x**-4 / 2048 + 61 * x**-6 / 49152
    return series + jnp.log1p(-0.5 / (m[..., None] + steps)).sum(-1)


def running_bound(losses: ArrayLike, delta: ArrayLike = 0.05) -> Array:
    """The anytime bound on a fixed classifier's mean loss, after each row in turn.

    With probability 1 − δ all of them hold, so you may stop at any, or take the lowest.

    Args:
        losses: (m,) in [0, 1] or booleans, in the order in which the rows arrived.
        delta: the chance δ that any of the bounds fails.

    Returns:
        (m,) `pac_bayes_kl_bound` with `anytime=True`, on the first 1 to m rows.

    >>> round(float(running_bound(jnp.arange(1000) % 10 == 0)[-1]), 3)
    0.139
    """
    checks.rank("losses", losses, "rows")
    checks.scalars(delta=delta)
    losses, log_delta = alike(checks.probability("losses", losses), checks.log_delta(delta))
    m = jnp.arange(1, len(losses) + 1).astype(losses.dtype)
    return pac_bayes_kl_at_log(jnp.minimum(losses.cumsum() / m, 1), 0 * m, m, log_delta, True)


def catoni_bound(
    loss: ArrayLike, kl: ArrayLike, n_rows: ArrayLike, lambda_: ArrayLike, delta: ArrayLike = 0.05
) -> Array:
    """Catoni's bound on a posterior's true mean loss, for all posteriors and every m at once.

        (1 − exp(−λL − (KL + ln(1/δ))/m)) / (1 − exp(−λ))

    It saves the ln ξ(m) of `pac_bayes_kl_bound`, but λ must be fixed before the rows are seen, and
    the best of K values needs δ/K. The posterior prior·exp(−λmL) minimises it. It is elementwise,
    and differentiable in all but `n_rows`.

    Args:
        loss: L, the mean of a loss in [0, 1] over the posterior and the rows.
        kl: KL(posterior‖prior) in nats, for a prior that never saw these rows.
        n_rows: m. Rows may be added until the bound is low enough, if λ stays the same.
        lambda_: λ > 0. For a bound near b, the best is logit(b) − logit(L).
        delta: the chance δ that the bound fails.

    Returns:
        The bound, which may exceed 1, in the arguments' broadcast shape.

    References:
        Catoni (2007). PAC-Bayesian Supervised Classification. Theorem 1.2.6.

    >>> round(float(catoni_bound(0.1, 5.0, 1000, 0.5)), 4)
    0.1432
    """
    checked = *_checked(loss, kl, n_rows, delta), checks.positive("lambda_", lambda_)
    loss, kl, m, log_delta, lambda_ = broadcast(*checked)
    return catoni(loss, (kl - log_delta) / m, lambda_)


def _checked(loss: ArrayLike, kl: ArrayLike, n_rows: ArrayLike, delta: ArrayLike) -> list[Array]:
    """L, KL, m and ln δ."""
    rule = "lie in [0, 1] (divide by its largest possible value, stated in advance)"
    loss = checks.where_valid("loss", loss, lambda x: (x >= 0) & (x <= 1), rule)
    kl, m = checks.non_negative("kl", kl), checks.count("n_rows", n_rows)
    return [loss, kl, m, checks.log_delta(delta)]


_MAX_STEPS = 50


@shard_by_shard
def clopper_pearson_bound(n_errors: ArrayLike, n_rows: ArrayLike, delta: ArrayLike = 0.05) -> Array:
    """The largest error rate b with Pr[Bin(m, b) ≤ e] ≥ δ, elementwise.

    This is the hold-out bound. Nothing in the classifier may depend on the rows, and the best of K
    classifiers needs δ/K. It has no gradient.

    Args:
        n_errors: e, how many rows the classifier errs or ties on.
        n_rows: m.
        delta: the chance δ that the bound fails.

    Returns:
        The bound on the classifier's error, in the arguments' broadcast shape.

    References:
        Clopper and Pearson (1934). The Use of Confidence or Fiducial Limits Illustrated in the Case
            of the Binomial.

    >>> round(float(clopper_pearson_bound(0, 100)), 4)
    0.0295
    """
    rule = "be a whole number from 0 to n_rows (a count, not a rate)"
    errors = checks.where_valid("n_errors", n_errors, lambda e: (e >= 0) & (e % 1 == 0), rule)
    rows, log_delta = checks.count("n_rows", n_rows), checks.log_delta(delta)
    if not is_traced(n_errors, n_rows):
        with jax.ensure_compile_time_eval():
            if jnp.greater(*broadcast(floating(n_errors), floating(n_rows))).any():
                raise ValueError(f"n_errors must {rule}")
    return clopper_pearson_at_log(errors, rows, log_delta)


@jax.jit
def clopper_pearson_at_log(errors: Array, n_rows: Array, log_level: Array) -> Array:
    """`clopper_pearson_bound` at δ = exp(`log_level`), unchecked. δ = 0, or no rows, gives 1.

    ln Pr[Bin(m, b) ≤ e] is concave in u = −ln(1 − b), so after its first step Newton's method
    descends on the root from above.
    """
    arguments = broadcast(*map(floating, (errors, n_rows, log_level)))
    errors, n_rows, log_level = jax.lax.stop_gradient(arguments)
    m = jnp.maximum(n_rows, 1)
    e, eps = jnp.minimum(errors, m - 1), float(jnp.finfo(m.dtype).eps)
    certain = 2 - math.log(eps)  # At this u, b rounds to 1.

    def newton(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        u, _, steps = state
        b, rest = -jnp.expm1(-u), jnp.exp(-u)
        total = term_ratio_sum(rest / b, m, e + 1, False)
        excess = log_mass(b, rest, m, e) + jnp.log(total) - log_level
        moved = jnp.clip(u + excess * total / (m - e), u / 16, certain)
        return moved, (abs(moved - u) > eps**0.75 * u).any(), steps + 1

    rate, right, budget = e / m, (m - e) / m, -log_level / m
    spread = jnp.sqrt(rate * right) * jnp.minimum(jnp.sqrt(2 * budget), jnp.sqrt(right))
    start = jnp.minimum(jnp.log1p(e / (m - e)) + (budget + spread) / right, certain)
    first = start, ~jnp.isnan(start).all(), jnp.int32(0)
    u, _, _ = jax.lax.while_loop(lambda s: s[1] & (s[2] < _MAX_STEPS), newton, first)
    bound = jnp.where(errors == n_rows, 1, -jnp.expm1(-u))
    return jnp.where((errors <= n_rows) & ~jnp.isnan(log_level), bound, jnp.nan)


_BETS = 0.5 ** np.arange(8)
_SHARES = np.array([1 / 2] + 7 * [1 / 14])


@shard_by_shard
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
