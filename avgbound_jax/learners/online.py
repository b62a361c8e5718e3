"""Normalised Winnow: multiplicative updates on the rows that the vote gets wrong."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.learners import problem
from avgbound_jax.learners.problem import SolverStatus
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.linalg import dot
from avgbound_jax.primitives.voting import tie_tolerance


class WinnowVote(NamedTuple):
    """Winnow's vote.

    Attributes:
        weights: (M,) the mean of the weights over the last pass: at convergence, the final ones.
        n_updates: how many updates it made.
        n_epochs: how many passes it took.
        converged: whether a whole pass needed no update, so that every margin is above θ.
        status: a `SolverStatus` code, which `message` explains.
    """

    weights: Array
    n_updates: Array
    n_epochs: Array
    converged: Array
    status: Array

    @property
    def message(self) -> str:
        """What happened and its remedy; for a batch, a line for each outcome."""
        return problem.explain(
            self.status,
            STEP_LIMIT="some margins are still at most theta: raise epochs, or lower rate or "
            "theta; max_margin tells whether any vote can pass theta",
        )


def winnow(
    outputs: ArrayLike,
    labels: ArrayLike,
    rate: ArrayLike = 0.1,
    *,
    theta: ArrayLike = 0.0,
    epochs: int = 50,
    prior: ArrayLike | None = None,
    mask: ArrayLike | None = None,
) -> WinnowVote:
    """Normalised Winnow (Littlestone, 1988, 1991), passing over the rows in their order.

    From the prior on, a row with margin at most θ multiplies each qⱼ by exp(η·y·hⱼ(x)). If some
    vote u has margin γ > θ + η/2, there are at most KL(u‖p) / (η(γ − θ) − η²/2) updates.

    Args:
        outputs: (m, M) outputs of the voters, in [-1, 1].
        labels: (m,) labels in {-1, 1}.
        rate: η > 0, best near γ − θ.
        theta: the margin to pass; at 0 it updates on errors alone.
        epochs: the most passes.
        prior: (M,) non-negative, normalised here; None is uniform.
        mask: (m,) booleans, False for padding rows.

    Returns:
        The vote's `weights`, with `n_updates`, `n_epochs`, `converged` and `status`.

    References:
        Littlestone (1988). Learning Quickly When Irrelevant Attributes Abound: A New Linear-
            Threshold Algorithm.

    >>> vote = winnow(jnp.array([[1, -1], [1, 1]]), jnp.ones(2), 0.5)
    >>> [round(float(weight), 3) for weight in vote.weights], vote.message
    ([0.731, 0.269], 'converged')
    """
    outputs, labels, rows = problem.labelled_rows(outputs, labels, mask)
    checks.scalars(rate=rate, theta=theta, epochs=epochs)
    terms = checks.positive("rate", rate), checks.finite("theta", theta)
    prior, passes = checks.prior(prior, outputs.shape[1]), checks.count("epochs", epochs)
    return _winnow(outputs, labels, rows, prior, *terms, passes)


class _Pass(NamedTuple):
    scores: Array  # Σ y·h(x) over the updates so far
    mean: Array
    n_updates: Array
    n_epochs: Array
    clean: Array


@jax.jit
def _winnow(outputs: Array, labels: Array, rows: Array, *terms: Array) -> WinnowVote:
    prior, rate, theta, epochs = (term.astype(labels.dtype) for term in terms)
    agreements = problem.signed_outputs(checks.outputs(outputs), labels, rows)
    log_prior = jnp.log(prior)
    # A tie that rounding turns into a tiny margin is still an error.
    threshold = theta + tie_tolerance(prior)

    def visit(carry: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[tuple, Array]:
        (scores, total), (agreement, real) = carry, row
        weights = jax.nn.softmax(log_prior + rate * scores)
        update = real & (dot(agreement, weights) <= threshold)
        scores = jnp.where(update, scores + agreement, scores)
        return (scores, jnp.where(real, total + weights, total)), update

    def one_pass(state: _Pass) -> _Pass:
        start = state.scores, jnp.zeros_like(prior)
        (scores, total), updates = jax.lax.scan(visit, start, (agreements, rows))
        count, last = updates.sum(dtype=jnp.int32), jax.nn.softmax(log_prior + rate * scores)
        mean = jnp.where(count == 0, last, total / total.sum())
        return _Pass(scores, mean, state.n_updates + count, state.n_epochs + 1, count == 0)

    start = _Pass(jnp.zeros_like(prior), prior, jnp.int32(0), jnp.int32(0), jnp.array(False))
    end = jax.lax.while_loop(
        lambda s: ~s.clean & (s.n_epochs.astype(epochs.dtype) < epochs), one_pass, start
    )
    valid = jnp.isfinite(agreements.sum() + end.mean.sum() + theta + epochs) & rows.any()
    status = problem.first_status(INVALID=~valid, CONVERGED=end.clean, STEP_LIMIT=~end.clean)
    weights, converged = jnp.where(valid, end.mean, jnp.nan), status == SolverStatus.CONVERGED
    return WinnowVote(weights, end.n_updates, end.n_epochs, converged, status)
