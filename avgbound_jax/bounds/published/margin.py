"""Margin bounds for hard voters: those that count the voters, and those that draw from Dir(K·q).

The prior is Dir(M·p), which for a uniform p is uniform on the simplex. K belongs to the posterior,
so choosing it costs nothing.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.bounds.grid import declare
from avgbound_jax.bounds.paper import hoeffding_tail
from avgbound_jax.bounds.published.first_order import budget, checked_rows, checked_weights
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.divergences import kl_inverse
from avgbound_jax.primitives.tails import dirichlet_divergence, wrong_majority
from avgbound_jax.primitives.voting import margin_loss, row_mean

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


def _checked_pool(margins: Any, n_voters: Any, theta: Any, delta: Any, mask: Any) -> list[Array]:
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


_CONCENTRATIONS = 2 ** (np.arange(121) / 4)


class Tuned(NamedTuple):
    """A Dirichlet bound at its best parameters. θ is NaN for the bound that has none."""

    bound: Array
    theta: Array
    concentration: Array


def not_used(like: Array) -> Array:
    """NaN, for a parameter that a bound lacks; infinity where NaN would trip `jax_debug_nans`."""
    return jnp.full_like(like, jnp.inf if jax.debug_nans.value else jnp.nan)


class _Dirichlet(NamedTuple):
    """A checked vote, with the concentration `k` of its posterior."""

    mask: Array
    margins: Array
    weights: Array
    prior: Array
    k: Array
    log_delta: Array

    @jax.jit
    def margin_bound(self, theta: Array) -> Array:
        loss = margin_loss(self.margins, theta, mask=self.mask)
        return bound_from_margin_loss(loss, theta, self.k, *self._budget_terms())

    @jax.jit
    def exact_margin_bound(self, theta: Array) -> Array:
        with_tie = wrong_majority(jnp.pad(self.margins, (0, 1)), self.k, theta / 2)
        return self._mean_loss_bound(with_tie[:-1]) / with_tie[-1]

    @jax.jit
    def stochastic_bound(self) -> Array:
        return self._mean_loss_bound(wrong_majority(self.margins, self.k))

    def _mean_loss_bound(self, losses: Array) -> Array:
        return kl_inverse(row_mean(losses, self.mask), budget(*self._budget_terms()))

    def _budget_terms(self) -> tuple[Array, Array, Array]:
        m = self.mask.sum().astype(self.k.dtype)
        return dirichlet_divergence(self.weights, self.k, self.prior), m, self.log_delta


@declare(fixed_theta=True)
def dirichlet_margin_bound(
    margins: ArrayLike,
    weights: ArrayLike,
    theta: ArrayLike,
    concentration: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    prior: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    exact: bool = False,
) -> Array:
    """The Dirichlet margin bound (Biggs et al., 2022), for hard voters and one θ fixed in advance.

        kl⁻¹(L(θ) + ε, (KL(Dir(Kq)‖Dir(Mp)) + ln(2√m/δ))/m) + ε,   ε = e^(−(K+1)θ²/8)

    The authors' code has twice this exponent, which the Beta tail does not support. The `exact`
    form is lower, from the same event. Let T(v) be the chance that weights drawn from Dir(Kq) have
    a margin of θ/2 or less, on a row where those of q have the margin v:

        kl⁻¹(meanᵢ T(marginᵢ), (KL(Dir(Kq)‖Dir(Mp)) + ln(2√m/δ))/m) / T(0)

    Both are vacuous if a voter that the prior allows has no weight.

    Args:
        margins: (m,) margins of the vote with these weights.
        weights: (M,) non-negative, normalised here.
        theta: the margin threshold θ > 0, the authors' 2γ. The best of n thresholds needs δ/n.
        concentration: K > 0, which may be chosen after seeing the rows.
        delta: the chance δ that the bound fails.
        prior: (M,) non-negative, normalised here; None is uniform.
        mask: (m,) booleans, False for padding rows.
        exact: whether to compute the Beta tails, for θ ≤ 1. That form is smooth in the margins,
            the weights, θ and K. Static under `jit`.

    Returns:
        A scalar bound on the vote's error, which may exceed 1.

    References:
        Biggs, Zantedeschi and Guedj (2022). On Margins and Generalisation for Voting Classifiers.

    >>> round(float(dirichlet_margin_bound(jnp.full(1000, 0.6), jnp.ones(5), 0.5, 300)), 4)
    0.0142
    """
    checks.rank("theta", theta)
    vote = _checked_posterior(margins, mask, weights, prior, concentration, delta)
    if exact:
        theta = checks.where_valid("theta", theta, lambda x: x <= 1, "be at most 1 when exact")
    theta = checks.positive("theta", theta).astype(vote.k.dtype)
    return vote.exact_margin_bound(theta) if exact else vote.margin_bound(theta)


def stochastic_dirichlet_bound(
    margins: ArrayLike,
    weights: ArrayLike,
    concentration: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    prior: ArrayLike | None = None,
    mask: ArrayLike | None = None,
) -> Array:
    """A bound on a **randomised** vote of hard voters (Zantedeschi et al., 2021).

        kl⁻¹(meanᵢ I_½(K(1 − wᵢ), Kwᵢ), (KL(Dir(Kq)‖Dir(Mp)) + ln(2√m/δ))/m)

    That vote draws fresh weights from Dir(Kq) for each prediction. Twice the result bounds the
    vote with weights q. It is smooth in the margins, the weights and K.

    Args:
        margins: (m,) margins of the vote.
        weights: (M,) non-negative, normalised here.
        concentration: K > 0, which may be chosen after seeing the rows.
        delta: the chance δ that the bound fails.
        prior: (M,) non-negative, normalised here; None is uniform.
        mask: (m,) booleans, False for padding rows.

    Returns:
        A scalar bound on the randomised vote's error, at most 1.

    References:
        Zantedeschi, Viallard, Morvant, Emonet, Habrard, Germain and Guedj (2021). Learning
            Stochastic Majority Votes by Minimizing a PAC-Bayes Generalization Bound.

    >>> round(float(stochastic_dirichlet_bound(jnp.full(1000, 0.6), jnp.ones(5), 30)), 4)
    0.0105
    """
    vote = _checked_posterior(margins, mask, weights, prior, concentration, delta)
    return vote.stochastic_bound()


def bound_from_margin_loss(
    loss: Array, theta: Array, k: Array, divergence: Array, m: Array, log_delta: Array
) -> Array:
    """The Dirichlet margin bound, given L(θ) and the divergence."""
    return derandomised(loss, hoeffding_tail(theta, k + 1), divergence, m, log_delta)


@jax.jit
def tune_margin(
    margins: Array, mask: Array, weights: Array, prior: Array, delta: Array, smoothing: float = 0.0
) -> Tuned:
    """The lowest Dirichlet margin bound over K and `THETAS`, which have equal shares of δ.

    A `smoothing` b > 0 keeps a zero weight from making the divergence infinite. It centres the
    posterior on (1 − t)q + tp with t = b/(K + b), and ε pays for how far that can move a margin.
    """
    thetas, ks = (jnp.asarray(x, margins.dtype) for x in (THETAS, _CONCENTRATIONS))
    losses = jax.lax.map(lambda theta: margin_loss(margins, theta, mask=mask), thetas)
    blends = smoothing / (ks + smoothing)
    centres = weights[None] + blends[:, None] * (prior - weights)[None]
    divergences = jax.vmap(dirichlet_divergence, (0, 0, None))(centres, ks, prior)
    room = jnp.maximum(thetas[:, None] - 2 * blends[None] * (1 + thetas[:, None]), 0)
    m, log_share = mask.sum().astype(margins.dtype), jnp.log(delta / len(thetas))
    grid = bound_from_margin_loss(losses[:, None], room, ks[None], divergences[None], m, log_share)
    row, column = jnp.unravel_index(grid.argmin(), grid.shape)
    return Tuned(grid.min(), thetas[row], ks[column])


@jax.jit
def tune_stochastic(
    margins: Array, mask: Array, weights: Array, prior: Array, delta: Array
) -> Tuned:
    """The lowest stochastic Dirichlet bound over K."""
    ks, vote = jnp.asarray(_CONCENTRATIONS[:81], margins.dtype), (mask, margins, weights, prior)
    bounds = jax.lax.map(lambda k: _Dirichlet(*vote, k, jnp.log(delta)).stochastic_bound(), ks)
    return Tuned(bounds.min(), not_used(bounds[0]), ks[bounds.argmin()])


def _checked_posterior(
    margins: Any, mask: Any, weights: Any, prior: Any, concentration: Any, delta: Any
) -> _Dirichlet:
    checks.rank("concentration", concentration)
    scalars = checks.positive("concentration", concentration), checks.log_delta(delta)
    return _Dirichlet(*checked_rows(margins, mask, *checked_weights(weights, prior), *scalars))
