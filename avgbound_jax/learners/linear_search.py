"""Gaussian posteriors over linear voters that are chosen to lower the exact averaging bound.

The search is L-BFGS, which shortens any step that fails to descend. Optax's line searches would
evaluate the bound in several places of the program, which then compiles several times as slowly.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from avgbound_jax.bounds.exact import Event, paper_event
from avgbound_jax.primitives import checks, gaussian, linalg
from avgbound_jax.primitives.gaussian import Gaussian, GaussianMixture, Posterior

# At θ = 1 these charge a loss when any draw is wrong. N·KL seldom lets a larger N win.
N_DRAWS = (1, 2, 3, 4)


class GaussianFit(NamedTuple):
    """The result of `learn_gaussian` or `stabilize`.

    Attributes:
        posterior: the posterior with the lowest bound found.
        bound: its `exact_averaging_bound`. `certify` divides δ better, and usually gives less.
        n_draws: the N of that bound.
        converged: whether the search came to rest within its steps, or its range of scales.
    """

    posterior: Posterior
    bound: Array
    n_draws: Array
    converged: Array


def checked_problem(
    features: ArrayLike, labels: ArrayLike, theta: ArrayLike, n_draws: Any, delta: Any, mask: Any
) -> tuple[Array, Array, Event]:
    """The rows y·φ(x)/|φ(x)|, their mask, and the events of `exact_averaging_bound`."""
    rows, mask = gaussian.signed_rows(features, labels, mask)
    sizes = checks.count("n_draws", np.array(n_draws) if isinstance(n_draws, tuple) else n_draws)
    checks.rank("n_draws", sizes.reshape(sizes.shape or 1), "n_draws")
    checks.scalars(theta=theta, delta=delta)
    sizes, theta = jnp.atleast_1d(sizes).astype(rows.dtype), checks.positive("theta", theta)
    return gaussian.unit_rows(rows), mask, paper_event(mask, theta, sizes, checks.log_delta(delta))


def lowest(fits: GaussianFit) -> GaussianFit:
    """The best of fits stacked on the first axis; a NaN bound wins, so that it shows."""
    return jax.tree.map(lambda leaf: leaf[fits.bound.argmin()], fits)


_LONGEST = 8.0  # The first move has length 1, and no later one is longer than this.


class _Search(NamedTuple):
    point: Array
    value: Array
    move: Array
    memory: Any
    first_value: Array
    step: Array


def lbfgs(objective: Callable[[Array], Array], start: Array, n_steps: int) -> tuple[Array, Array]:
    """The best point of at most `n_steps` evaluations, and how far the objective fell."""
    directions = optax.scale_by_lbfgs()

    def advance(state: _Search) -> _Search:
        trial = state.point + state.move
        value, slope = jax.value_and_grad(objective)(trial)
        first_value = jnp.where(state.step == 0, value, state.first_value)
        state = state._replace(first_value=first_value, step=state.step + 1)

        def accept() -> _Search:
            with jax.numpy_dtype_promotion("standard"):  # Optax keeps some scalars in float64.
                direction, memory = directions.update(slope, state.memory, trial)
            length = jnp.linalg.norm(direction)
            scale = jnp.where(state.step == 1, 1 / length, jnp.minimum(1, _LONGEST / length))
            # Where the objective curves downward L-BFGS may point uphill, and is turned round.
            move = jnp.where(length > 0, -jnp.sign(direction @ slope) * scale * direction, 0)
            return state._replace(point=trial, value=value, move=move, memory=memory)

        return jax.lax.cond(
            value < state.value, accept, lambda: state._replace(move=state.move / 4)
        )

    def unfinished(state: _Search) -> Array:
        return (state.step == 0) | ((state.step < n_steps) & (abs(state.move).max() > 1e-6))

    unknown = jnp.full((), jnp.inf, start.dtype)
    first = _Search(start, unknown, 0 * start, directions.init(start), unknown, jnp.int32(0))
    end = jax.lax.while_loop(unfinished, advance, first)
    return end.point, end.first_value - end.value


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
    mean = jnp.where(jnp.isnan(steps), jnp.nan, gaussian.unit_rows(rows.sum(0)))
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
    margins = gaussian.vote_from_root(rows, *moments)
    return event.bound(margins, mask, gaussian.kl_from_root(*moments))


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


_OCTAVES, _STEPS_AN_OCTAVE = 20, 8


def stabilize(
    features: ArrayLike,
    labels: ArrayLike,
    classifiers: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    theta: ArrayLike = 1.0,
    n_draws: ArrayLike | tuple[int, ...] = N_DRAWS,
    delta: ArrayLike = 0.05,
    mask: ArrayLike | None = None,
) -> GaussianFit:
    """Puts a Gaussian round each classifier, as wide as the exact averaging bound likes best.

        Q = Σₖ qₖ N(σ·s·wₖ/|wₖ|, σ²I),    σ² = d/(d + s²),    KL ≤ (d/2)·ln(1 + s²/d)

    The margins depend on the scale s alone, and this σ has the least KL for it. One classifier
    gives a `Gaussian`, whose vote is that classifier. Several give a `GaussianMixture`, whose vote
    only tends to theirs as s grows: predict with the mixture, since the bound is about it.
    The step is that of Langford, Seeger and Megiddo (2001), section 3.

    Args:
        features: (m, d) features.
        labels: (m,) labels in {-1, 1}.
        classifiers: (d,) or (K, d) weight vectors, which may have been fitted on these rows.
        weights: (K,) their weights in the vote, normalised here; None is uniform.
        theta: the bound's θ.
        n_draws: the bound's N, or several to choose from.
        delta: the chance δ that the bound fails.
        mask: (m,) booleans, False for padding rows.

    Returns:
        The `posterior`, its `bound`, the `n_draws` of that bound, and `converged`.

    References:
        Langford, Seeger and Megiddo (2001). An Improved Predictive Accuracy Bound for Averaging
            Classifiers.

    >>> fit = stabilize(jnp.ones((200, 3)), jnp.ones(200), jnp.ones((2, 3)))
    >>> round(float(fit.bound), 1), fit.posterior.weights.tolist()
    (0.1, [0.5, 0.5])
    """
    rows, mask, events = checked_problem(features, labels, theta, n_draws, delta, mask)
    classifiers, d = checks.finite("classifiers", classifiers), rows.shape[1]
    if classifiers.shape[-1:] != (d,) or classifiers.ndim > 2 or not classifiers.size:
        raise ValueError(f"classifiers must have shape ({d},) or (K, {d}), got {classifiers.shape}")
    centres = jnp.atleast_2d(classifiers).astype(rows.dtype)
    weights = jnp.ones(len(centres)) if weights is None else weights
    checks.length("weights", weights, len(centres), "classifier")
    weights = checks.distribution("weights", weights).astype(centres.dtype)
    fit = _best_scale(rows, mask, events, centres, weights)
    if classifiers.ndim == 2:
        return fit
    return fit._replace(posterior=Gaussian(*(leaf[0] for leaf in fit.posterior[:2])))


@jax.jit
def _best_scale(
    rows: Array, mask: Array, events: Event, centres: Array, weights: Array
) -> GaussianFit:
    directions, d = gaussian.unit_rows(centres), centres.shape[1]
    cosines = jnp.matmul(rows, directions.T, precision="highest")
    steps = jnp.arange(_OCTAVES * _STEPS_AN_OCTAVE, dtype=cosines.dtype)
    scales = 2 ** (steps / _STEPS_AN_OCTAVE - 2)

    def bounds(scale: Array) -> Array:
        margins = (jax.scipy.special.erf(scale * cosines / 2**0.5) * weights[None]).sum(1)
        kl = d / 2 * jnp.log1p(scale**2 / d)
        return jax.vmap(lambda event: event.bound(margins, mask, kl))(events)

    def at_best_scale(n: Array, path: Array) -> GaussianFit:
        scale = jnp.where(jnp.isnan(path.min()), jnp.nan, scales[path.argmin()])
        variance = d / (d + scale**2)
        means = jnp.sqrt(variance) * scale * directions
        posterior = GaussianMixture(means, jnp.full_like(weights, variance), weights)
        return GaussianFit(posterior, path.min(), n.astype(jnp.int32), scale < scales[-1])

    return lowest(jax.vmap(at_best_scale)(events.n_draws, jax.lax.map(bounds, scales).T))
