"""The steps of the paper's proof, measured by drawing g ~ Q^N."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.bounds.exact import wrong_draws
from avgbound_jax.bounds.paper import hoeffding_tail
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import alike, floating
from avgbound_jax.primitives.sampling import sample_vote
from avgbound_jax.primitives.tails import binomial_tail
from avgbound_jax.primitives.voting import margin_loss, margins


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
    vote = margins(outputs, labels, weights)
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
