"""A Gaussian posterior learned by minimising the exact averaging bound."""

import functools
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from avgbound_jax._bounds.exact import Event
from avgbound_jax._learners.linear.lbfgs import lbfgs
from avgbound_jax._learners.linear.objective import N_DRAWS, GaussianFit, checked_problem, lowest
from avgbound_jax._primitives import checks, linalg
from avgbound_jax._primitives.gaussian import Gaussian, kl_from_root, unit_rows, vote_from_root

Form = Literal["isotropic", "diagonal", "full"]
Moments = tuple[Array, Array]
"""A mean, and a root of the covariance: (d,) deviations or a lower triangle."""

_STEPS_A_ROUND = 25
_TOLERANCE = 1e-4  # The fraction of the bound that a round must gain for another to follow.


def learn_gaussian(
    features: ArrayLike,
    labels: ArrayLike,
    *,
    covariance: Form = "full",
    theta: ArrayLike = 1.0,
    n_draws: ArrayLike | tuple[int, ...] = N_DRAWS,
    delta: ArrayLike = 0.05,
    max_steps: int = 1000,
    mask: ArrayLike | None = None,
) -> GaussianFit:
    """The N(μ, Σ) with the lowest `exact_averaging_bound` that L-BFGS finds.

    This is the criterion that Langford, Seeger and Megiddo (2001) propose: wide margins and a
    small KL together. The objective is not convex, so the minimum is a local one; the bound holds
    wherever the search stops. A step costs m·d² operations for a full Σ, and m·d otherwise.

    Args:
        features: (m, d) features.
        labels: (m,) labels in {-1, 1}.
        covariance: the form of Σ: "isotropic", "diagonal" or "full". Static under `jit`.
        theta: the bound's θ.
        n_draws: the bound's N, or several, each of which starts from the last one's result.
        delta: the chance δ that the bound fails.
        max_steps: the most steps for each N, taken in rounds of 25.
        mask: (m,) booleans, False for padding rows.

    Returns:
        The `posterior`, its `bound`, the `n_draws` of that bound, and `converged`.

    References:
        Langford, Seeger and Megiddo (2001). An Improved Predictive Accuracy Bound for Averaging
            Classifiers.

    >>> fit = learn_gaussian(jnp.ones((200, 3)), jnp.ones(200))
    >>> round(float(fit.bound), 1), bool(fit.converged)
    (0.1, True)
    """
    if covariance not in ("isotropic", "diagonal", "full"):
        raise ValueError(
            f'covariance must be "isotropic", "diagonal" or "full", got {covariance!r:.60}'
        )
    checks.rank("max_steps", max_steps)
    rows, mask, events = checked_problem(features, labels, theta, n_draws, delta, mask)
    steps = checks.count("max_steps", max_steps).astype(rows.dtype)
    mean = jnp.where(jnp.isnan(steps), jnp.nan, unit_rows(rows.sum(0)))
    root = jnp.diag(jnp.ones_like(mean)) if covariance == "full" else jnp.ones_like(mean)
    path, converged = descend_each(rows, mask, events, (mean, root), steps, covariance)
    return _best_fit(rows, mask, events, path, converged, covariance)


@functools.partial(jax.jit, static_argnames="form")
def _best_fit(
    rows: Array, mask: Array, events: Event, path: Moments, converged: Array, form: Form
) -> GaussianFit:
    def fit(event: Event, moments: Moments, converged: Array) -> GaussianFit:
        covariance, root = _squared(moments[1], form)
        bound = _event_bound(rows, mask, event, (moments[0], root))
        posterior = Gaussian(jnp.where(jnp.isnan(bound), jnp.nan, moments[0]), covariance)
        size = event.n_draws.astype(jnp.int32)
        return GaussianFit(posterior, bound, size, converged & ~jnp.isnan(bound))

    return lowest(jax.vmap(fit)(events, path, converged))


@functools.partial(jax.jit, static_argnames="form")
@jax.default_matmul_precision("highest")
def descend_each(
    rows: Array, mask: Array, events: Event, start: Moments, max_steps: ArrayLike, form: Form
) -> tuple[Moments, Array]:
    """For each event in turn, the moments at a minimum and whether the search came to rest."""

    def follow(start: Moments, event: Event) -> tuple[Moments, tuple[Moments, Array]]:
        end, gain = _whitened_rounds(
            lambda at: jnp.log(_event_bound(rows, mask, event, at)), start, max_steps, form
        )
        return end, (end, gain <= _TOLERANCE)

    return jax.lax.scan(follow, start, events)[1]


def _event_bound(rows: Array, mask: Array, event: Event, moments: Moments) -> Array:
    return event.bound(vote_from_root(rows, *moments), mask, kl_from_root(*moments))


def _whitened_rounds(
    objective: Callable[[Moments], Array], start: Moments, max_steps: ArrayLike, form: Form
) -> tuple[Moments, Array]:
    """Rounds of L-BFGS, each in the coordinates that whiten the posterior it starts from.

    That is what makes the search indifferent to the scale of the features. Returns the last
    round's gain too.
    """
    mean, root = start
    still, unravel = ravel_pytree((0 * mean, 0 * (root[0] if form == "isotropic" else root)))

    def one_round(state: tuple[Moments, Array, Array]) -> tuple[Moments, Array, Array]:
        moments, _, steps = state
        move, gain = lbfgs(
            lambda v: objective(_shifted(moments, unravel(v))), still, _STEPS_A_ROUND
        )
        return _shifted(moments, unravel(move)), gain, steps + _STEPS_A_ROUND

    first = start, jnp.full((), jnp.inf, mean.dtype), jnp.zeros((), mean.dtype)
    end = jax.lax.while_loop(lambda s: (s[1] > _TOLERANCE) & (s[2] < max_steps), one_round, first)
    return end[:2]


def _shifted(moments: Moments, move: Moments) -> Moments:
    (mean, root), (shift, stretch) = moments, move
    if root.ndim == 1:
        return mean + root * shift, root * jnp.exp(stretch)
    triangle = jnp.tril(stretch, -1) + jnp.diag(jnp.exp(jnp.diagonal(stretch)))
    return mean + root @ shift, root @ triangle


def _squared(root: Array, form: Form) -> tuple[Array, Array]:
    """Σ, widened just enough to stay positive definite after rounding, and its root."""
    if form != "full":
        return root[0] ** 2 if form == "isotropic" else root**2, root
    covariance = jnp.matmul(root, root.T, precision="highest")
    widening = 4 * len(root) ** 0.5 * jnp.finfo(root.dtype).eps * jnp.diagonal(covariance)
    covariance = (covariance + covariance.T) / 2 + jnp.diag(widening)
    return covariance, linalg.cholesky(covariance)
