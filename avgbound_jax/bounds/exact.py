"""The paper's proof with no step loosened: the exact averaging bound, and each step measured."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.bounds.grid import checked_axes, declare
from avgbound_jax.bounds.paper import hoeffding_tail, log_paper_share
from avgbound_jax.primitives import checks, voting
from avgbound_jax.primitives.batching import replicated, shard_by_shard
from avgbound_jax.primitives.checks import alike, broadcast, floating, is_traced
from avgbound_jax.primitives.divergences import (
    catoni,
    kl_inverse,
    log_xi,
    rounding_error,
    urn_divergences,
)
from avgbound_jax.primitives.sampling import sample_vote
from avgbound_jax.primitives.tails import binomial_tail, tail_and_slope
from avgbound_jax.primitives.voting import margin_loss, row_mean


def _exact_grid(
    margins: Array, kl: Array, thetas: Array, n_draws: Array, delta: Any, *, mask: Array, bins: Any
) -> Array:
    checks.rank("kl", kl)
    divergences, bins = n_draws * kl.astype(n_draws.dtype), bin_count(bins, n_draws)
    return binned_grid(margins, mask, divergences, thetas, n_draws, checks.log_delta(delta), bins)


@declare(grid=_exact_grid)
def exact_averaging_bound(
    margins: ArrayLike,
    kl: ArrayLike,
    theta: ArrayLike,
    n_draws: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    mask: ArrayLike | None = None,
) -> Array:
    """The averaging bound with binomial tails and kl⁻¹, for all weights, θ and N at once.

        kl⁻¹(meanᵢ T(wᵢ), (N·KL + ln(ξ(m)·N(N+1)²/δ)) / m) / T(½)

    Here wᵢ = (1 − marginᵢ)/2, T(w) = Pr[Bin(N, w) ≥ k] and k = ⌈N(2 − θ)/4⌉. It is at most
    `averaging_bound` wherever that is at most 1, and is smooth in `margins` and `kl`.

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

    >>> round(float(exact_averaging_bound(jnp.full(100_000, 0.5), 0.1, 0.1, 200)), 4)
    0.0006
    """
    checks.scalars(theta=theta, n_draws=n_draws)
    margins = checks.margins(margins)
    mask = checks.mask(mask, len(margins))
    n = checks.count("n_draws", n_draws).astype(margins.dtype)
    event = paper_event(mask, checks.positive("theta", theta), n, checks.log_delta(delta))
    return event.bound(margins, mask, checks.non_negative("kl", kl).astype(n.dtype))


class Event(NamedTuple):
    """One event of the averaging bound, or an array of them.

    Attributes:
        n_draws: N.
        n_wrong: k.
        nats: −ln of the event's share of δ, plus ln ξ(m) in the kl form.
        lambda_: λ of Catoni's form, and 0 for the kl form. None is the kl form throughout.
    """

    n_draws: Array
    n_wrong: Array
    nats: Array
    lambda_: Array | None = None

    @jax.jit
    def bound(self, margins: Array, mask: Array, kl: Array) -> Array:
        """The bound of one event under the product prior, where D = N·KL."""
        wrong = jnp.clip((1 - jnp.where(mask, margins, 1)) / 2, 0, 1)
        loss = row_mean(binomial_tail(wrong, self.n_draws, self.n_wrong), mask)
        return self.bound_from_loss(loss, self.n_draws * kl, mask.sum().astype(loss.dtype))

    def bound_from_loss(self, loss: Array, divergence: Array, m: Array) -> Array:
        """The bound, given the mean of T(wᵢ) over m rows and the divergence D."""
        at_tie = binomial_tail(jnp.full((), 0.5, loss.dtype), self.n_draws, self.n_wrong)
        return jnp.divide(*broadcast(self.loss_bound(loss, divergence, m), at_tie))

    def loss_bound(self, loss: Array, divergence: Array, m: Array) -> Array:
        """The PAC-Bayes bound on the expected T(w), which is the bound before dividing by T(½)."""
        divergence, nats = broadcast(divergence, self.nats)
        loss, budget = jnp.minimum(loss, 1), (divergence + nats) / m
        if self.lambda_ is None:
            return kl_inverse(loss, budget)
        fixed = self.lambda_ > 0
        at_lambda = catoni(loss, budget, jnp.where(fixed, self.lambda_, 1))
        return jnp.where(fixed, at_lambda, kl_inverse(loss, budget))


@jax.jit
def paper_event(mask: Array, theta: Array, n_draws: Array, log_delta: Array) -> Event:
    """The event for θ and N in the kl form, with the paper's share of δ."""
    m, log_delta = mask.sum().astype(n_draws.dtype), log_delta.astype(n_draws.dtype)
    n_wrong = wrong_draws(*alike(theta, n_draws)).astype(m.dtype)
    return Event(n_draws, n_wrong, log_xi(m) - log_paper_share(n_draws, log_delta))


def wrong_draws(theta: Array, n_draws: Array) -> Array:
    """k = ⌈N(2 − θ)/4⌉: g's margin is at most θ/2 when k or more of its draws are wrong."""
    exact = jax.lax.stop_gradient(n_draws * (2 - theta) / 4)
    # A whole number that rounding has nudged upward stays itself.
    return jnp.maximum(jnp.ceil(exact * (1 - 2 * jnp.finfo(exact.dtype).eps)), 0)


# For a whole grid of events, the mean of T(wᵢ) is a histogram of w times a table of tails.


def bin_count(bins: int | None, n_draws: ArrayLike) -> int:
    """The caller's `bins`, or enough to keep every cell within 1e-3."""
    if bins is not None:
        return checks.size("bins", bins)
    largest = 16_384 if is_traced(n_draws) else np.asarray(n_draws).max()
    return 512 * math.ceil(24 * math.sqrt(max(largest, 1000)) / 512)


@functools.partial(jax.jit, static_argnames="bins")
def binned_grid(
    margins: Array,
    mask: Array,
    divergences: Array,
    thetas: Array,
    sizes: Array,
    log_delta: Array,
    bins: int,
) -> Array:
    """The exact averaging bound at every θ and N, from above, given the divergence D for each N."""
    m = mask.sum().astype(margins.dtype)
    histogram = _histogram((1 - margins) / 2, mask, bins) / m
    event = paper_event(mask, thetas[None], sizes[:, None], log_delta)

    def means(row: tuple[Array, Array]) -> tuple[Array, Array]:
        tails, at_tie = _tails_from_above(*row, bins)
        return jnp.matmul(tails, histogram, precision="highest"), at_tie

    loss, at_tie = jax.lax.map(means, (sizes, event.n_wrong))
    return (event.loss_bound(loss, divergences[:, None].astype(m.dtype), m) / at_tie).T


def _histogram(wrong: Array, mask: Array, bins: int) -> Array:
    """Divides each row between the two edges of its bin, keeping its mean."""
    position = jnp.where(mask, wrong, 0) * bins
    left = jnp.clip(position.astype(jnp.int32), 0, bins - 1)
    # Rows and offsets are summed apart, and in lanes of 65,536 rows, to stay exact in float32.
    rows = mask.astype(position.dtype) + jnp.zeros_like(position)
    parts = jnp.stack([rows, position - left.astype(position.dtype)], axis=1)
    lanes = jnp.zeros((len(wrong) // 2**16 + 1, bins, 2), parts.dtype)
    lane = jnp.zeros_like(left) + jnp.arange(len(wrong), dtype=jnp.int32) // 2**16
    sums = lanes.at[lane, left].add(parts, out_sharding=replicated(left)).sum(0)
    return jnp.pad(sums[:, 0] - sums[:, 1], (0, 1)) + jnp.pad(sums[:, 1], (1, 0))


def _tails_from_above(n: Array, k: Array, bins: int) -> tuple[Array, Array]:
    """T at the bins' edges for each k, raised so that every chord lies above T; and T(½).

    Left of its steepest point T is convex, and under its chords. In any other bin, of width h,
    it rises above the chord by at most h/4 times the fall in its slope.
    """
    edges, k = jnp.arange(bins + 1, dtype=n.dtype)[None] / bins, k[:, None]
    steepest = jnp.clip((k - 1) / jnp.maximum(n - 1, 1), 0, 1)
    # The two other points ride along as columns, so that the tail is compiled once.
    points = jnp.hstack([edges + 0 * k, steepest, jnp.full_like(k, 0.5)])
    tails, slopes = tail_and_slope(points, n, k)
    slope = jnp.where(edges > steepest, slopes[:, :-2], slopes[:, -2:-1])
    bulge = jnp.pad(jnp.maximum(slope[:, :-1] - slope[:, 1:], 0) / (4 * bins), ((0, 0), (1, 1)))
    return tails[:, :-2] + jnp.maximum(bulge[:, :-1], bulge[:, 1:]), tails[:, -1]


@shard_by_shard
def urn_bound_grid(
    margins: ArrayLike,
    weights: ArrayLike,
    thetas: ArrayLike,
    n_draws: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    prior: ArrayLike | None = None,
    concentrations: ArrayLike | tuple[float, ...] = (1, 4, 16, 64, 256, 1024, 4096, math.inf),
    mask: ArrayLike | None = None,
    bins: int | None = None,
) -> Array:
    """`bound_grid` of `exact_averaging_bound`, with the urn's divergence D in place of N·KL.

        kl⁻¹(meanᵢ T(wᵢ), (min over B of D + ln(ξ(m)·n·N(N+1)²/δ)) / m) / T(½)

    Each of the n concentrations B has the share δ/n, so every cell holds for all weights, θ, N and
    B at once, and the lowest cell is a bound. D grows like ln N, which lets a large N pay off.

    Args:
        margins: (m,) margins of the vote with these weights.
        weights: (M,) non-negative, normalised here.
        thetas: a vector of θ > 0.
        n_draws: a vector of whole N ≥ 1.
        delta: the chance δ that some cell fails.
        prior: (M,) non-negative, normalised here; None is uniform.
        concentrations: a vector of B > 0, chosen without the rows. Infinity is the product prior.
        mask: (m,) booleans, False for padding rows.
        bins: as for `bound_grid`.

    Returns:
        The bounds, with a row for each θ and a column for each N.

    >>> import jax.numpy as jnp
    >>> grid = urn_bound_grid(jnp.full(500, 0.5), jnp.array([9, 1]), [0.1, 0.2], [10, 100, 1000])
    >>> grid.shape, round(float(grid.min()), 2)
    ((2, 3), 0.05)
    """
    checks.rank("delta", delta)
    if isinstance(concentrations, tuple):
        concentrations = np.array(concentrations, floating(margins).dtype)
    checks.rank("concentrations", concentrations, "concentrations")
    urns = checks.where_valid("concentrations", concentrations, lambda b: b > 0, "be positive")
    weights = checks.distribution("weights", weights)
    margins, q, p = alike(checks.margins(margins), weights, checks.prior(prior, len(weights)))
    (thetas, sizes), rows = checked_axes(thetas, n_draws, q), checks.mask(mask, len(margins))
    divergences = urn_divergences(q, p, sizes, urns.astype(q.dtype)).min(1) + rounding_error(sizes)
    log_share, bins = checks.log_delta(delta) - math.log(len(urns)), bin_count(bins, n_draws)
    return binned_grid(margins, rows, divergences, thetas, sizes, log_share, bins)


# The steps of the proof are measured by drawing g ~ Q^N.


class ProofStep(NamedTuple):
    """One quantity three ways: `sampled` estimates `exact`, which is at most `hoeffding`."""

    sampled: Array
    exact: Array
    hoeffding: Array


class ProofCheck(NamedTuple):
    """Three inequalities of the proof, each averaged over the rows.

    Attributes:
        step_12: Pr[y·g − y·f > θ/2] ≤ e^(−Nθ²/8).
        step_16: Pr[y·f ≤ 0] − Pr[y·g ≤ θ/2] ≤ e^(−Nθ²/8).
        step_20: Pr[y·g ≤ θ/2] ≤ L(θ) + e^(−Nθ²/8).
    """

    step_12: ProofStep
    step_16: ProofStep
    step_20: ProofStep


def check_proof(
    key: Array,
    outputs: ArrayLike,
    labels: ArrayLike,
    weights: ArrayLike,
    theta: ArrayLike,
    n_draws: ArrayLike,
    *,
    n_trials: int = 1000,
) -> ProofCheck:
    """A Monte Carlo check of equations (12), (16) and (20), with the rows standing in for D.

    Each of the `n_trials` draws one g. Real-valued outputs are rounded to ±1 at random, keeping
    their mean, as the proof for such voters does.

    Args:
        key: a JAX random key.
        outputs: (m, M) outputs of the voters, in [-1, 1].
        labels: (m,) labels in {-1, 1}.
        weights: (M,) non-negative, normalised here.
        theta: the margin threshold θ > 0.
        n_draws: N, a whole number of 1 or more.
        n_trials: how many votes to draw. Static under `jit`.

    Returns:
        For each of the three steps, its `sampled`, `exact` and `hoeffding` values.

    References:
        Langford, Seeger and Megiddo (2001). An Improved Predictive Accuracy Bound for Averaging
            Classifiers.

    >>> outputs, labels = jnp.array([[1, 1, -1], [1, -1, -1]]), jnp.ones(2)
    >>> step = check_proof(jax.random.key(0), outputs, labels, jnp.ones(3), 0.3, 25).step_20
    >>> bool(abs(step.sampled - step.exact) < 0.03), bool(step.exact <= step.hoeffding)
    (True, True)
    """
    vote = voting.margins(outputs, labels, weights)
    theta, n = checks.positive("theta", theta), checks.draws(n_draws)
    vote, theta, n, labels, outputs = alike(vote, theta, n, floating(labels), floating(outputs))
    wrong = (1 - labels[:, None] * outputs) / 2
    # g's margin is 1 − 2·(wrong draws)/N, so each event is a threshold on the wrong draws.
    k_low, k_above = wrong_draws(theta, n), wrong_draws(theta + 2 * vote, n)

    def trial(key: Array) -> Array:
        draw_key, round_key = jax.random.split(key)
        counts = sample_vote(draw_key, weights, n).astype(n.dtype)[None]
        n_wrong = jax.random.binomial(round_key, counts, wrong, dtype=vote.dtype).sum(1)
        return jnp.stack([n_wrong < k_above, n_wrong >= k_low]).mean(1, dtype=vote.dtype)

    tail, error = hoeffding_tail(theta, n), margin_loss(vote, 0.0)
    sampled = jax.lax.map(trial, jax.random.split(key, checks.size("n_trials", n_trials))).mean(0)
    above, low = jnp.where(jnp.isnan(tail + error), jnp.nan, sampled)
    exact_above = 1 - binomial_tail((1 - vote) / 2, n, k_above).mean()
    exact_low = binomial_tail((1 - vote) / 2, n, k_low).mean()
    return ProofCheck(
        ProofStep(above, exact_above, tail),
        ProofStep(error - low, error - exact_low, tail),
        ProofStep(low, exact_low, margin_loss(vote, theta) + tail),
    )
