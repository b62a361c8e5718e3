"""Fitting a Gaussian posterior so that its PAC-Bayes bound is low.

Nothing here is trusted: a bound holds for a posterior however it was found. Two choices spare the
caller any tuning. Steps are taken in units of the prior's deviations, so the scale of a parameter
does not matter. The smooth loss measures scores against their spread between draws, so the scale
of the scores does not matter either.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from avgbound_jax.posteriors import normal
from avgbound_jax.posteriors.model import (
    Apply,
    Model,
    PyTree,
    checked_inputs,
    checked_model,
    repeat,
    row_count,
)
from avgbound_jax.posteriors.normal import Normal, Params
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.batching import shard_by_shard
from avgbound_jax.primitives.checks import is_traced
from avgbound_jax.primitives.divergences import kl_inverse, log_xi

# The loss's temperature at the first and last steps, as a share of the scores' spread.
_TEMPERATURES = 0.3, 0.1
# Over this share of the steps, cross-entropy at a fixed λ gives way to the bound itself. Begun on
# the bound, a fit may stay at the prior, which is often a local minimum.
_WARM_UP, _WARM_LAMBDA = 0.25, 2.0
_RATE, _RADIUS = 0.1, 0.2


def objective(
    key: Array,
    apply: Apply,
    posterior: Normal,
    prior: Normal,
    inputs: PyTree,
    labels: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    n_rows: ArrayLike | None = None,
    temperature: ArrayLike = 0.2,
) -> Array:
    """A smooth, random stand-in for the Gibbs classifier's bound, to minimise in your own loop.

    It is kl⁻¹(L, (KL + ln(ξ(m)/δ))/m). L is the mean of 1 − softmax at the label, over the rows
    and over two draws that mirror each other about the mean. **It is not a bound.**

    Args:
        key: use a new one at each step.
        apply: `apply(params, inputs)` gives (rows, C) scores, and treats each row alone.
        posterior: Q. Keep its deviations positive, for instance by training their logarithms.
        prior: P.
        inputs: an array or a pytree of arrays, with the rows of one batch on the first axis.
        labels: (rows,), from 0 to C − 1.
        delta: the confidence parameter.
        n_rows: m, the number of rows that the bound will count. None is those of this batch.
        temperature: that of the softmax, as a share of the mean gap between the two draws'
            scores. A lower one is closer to the error rate, and has a noisier gradient.

    Returns:
        A scalar from 0 to 1, which is differentiable in `posterior`.
    """
    posterior, prior = normal.checked_pair(posterior, prior)
    checks.scalars(delta=delta, temperature=temperature, n_rows=1 if n_rows is None else n_rows)
    shift = jax.tree.map(jnp.multiply, posterior.std, normal.noise(key, prior.mean))
    params = jax.lax.stop_gradient(jax.tree.map(jnp.add, posterior.mean, shift))
    model = checked_model(apply, params, inputs, labels)
    m = checks.count("n_rows", model.n_rows if n_rows is None else n_rows)
    scores = _mirrored_scores(model, posterior.mean, shift)
    log_right = _log_right(scores, model.labels, checks.positive("temperature", temperature))
    loss = jnp.clip(-jnp.expm1(log_right).mean(), 0, 1)
    budget = (normal.divergence(posterior, prior) + log_xi(m) - checks.log_delta(delta)) / m
    return model.or_nan(kl_inverse(loss, budget))


@shard_by_shard
def fit(
    key: Array,
    apply: Apply,
    prior: Normal,
    inputs: PyTree,
    labels: ArrayLike,
    *,
    optimizer: optax.GradientTransformation | None = None,
    n_steps: int = 4000,
    batch_size: int = 256,
    start: Normal | None = None,
) -> Normal:
    """A Gaussian posterior with a low bound on these rows.

    It minimises Catoni's (2007) form of the Gibbs bound, a smooth loss plus KL/(λm), and keeps λ
    at its best for the current error rate and KL. The loss passes from cross-entropy to that of
    `objective`. Beyond the inputs, memory depends on the model and on `batch_size` alone.

    Args:
        key: a random key.
        apply: `apply(params, inputs)` gives (rows, C) scores, and treats each row alone.
        prior: P, chosen without these rows.
        inputs: an array or a pytree of arrays, with the m rows on the first axis.
        labels: (m,), from 0 to C − 1.
        optimizer: any optax optimiser that needs only gradients and parameters. It moves two flat
            vectors, (mean − prior.mean)/prior.std and ln(std/prior.std). Let its learning rate
            fall to 0, since noise that is left in them adds to the KL. None is Adam, at a rate
            set by the numbers of rows, parameters and steps.
        n_steps: the number of steps. More of them help most where there are many rows.
        batch_size: about how many rows a step reads, each under two draws.
        start: a posterior to go on from, such as an earlier fit's. None starts near the prior.

    Returns:
        Q, with the structure of `prior.mean`, and a deviation for every coordinate.

    >>> from avgbound_jax import posteriors
    >>> inputs = jax.random.normal(jax.random.key(0), (500, 3))
    >>> prior = posteriors.Normal(jnp.zeros((3, 2)), 1.0)
    >>> def apply(weights, inputs):
    ...     return inputs @ weights
    >>> posterior = posteriors.fit(jax.random.key(1), apply, prior, inputs, inputs[:, 0] > 0)
    >>> bool(posterior.mean[0, 1] > 1)
    True
    """
    prior = normal.checked("prior", prior)
    if start is not None:
        start, prior = normal.checked_pair(start, prior)
    if not (optimizer is None or isinstance(optimizer, optax.GradientTransformation)):
        raise TypeError(f"optimizer must be like optax.adam(0.01), got {optimizer!r:.60}")
    n_steps, batch_size = checks.size("n_steps", n_steps), checks.size("batch_size", batch_size)
    inputs, size = checked_inputs(inputs), sum(leaf.size for leaf in jax.tree.leaves(prior.mean))
    reach = min(1.0, math.sqrt(_RADIUS * row_count(inputs) / size))
    plan = _Plan(optimizer, n_steps, batch_size, reach, start is None)
    state, params = _start(plan, key, prior, start)
    model = checked_model(apply, params, inputs, labels)
    state = repeat(_step, state, n_steps, "Fitting", plan, key, model, prior)
    posterior, sound = _finish(plan, model, prior, state)
    if not is_traced(sound) and not sound:
        raise ValueError(
            "the fit failed, since most of its steps had a gradient that was not finite: look for "
            "NaN or infinity in inputs and in the scores of apply, or lower the learning rate"
        )
    return posterior


def _mirrored_scores(model: Model, mean: Params, shift: Params) -> Array:
    """(2, rows, C) scores at mean ± shift. Most of the draw's noise cancels in their gradient."""

    def scores(sign: Array) -> Array:
        params = jax.tree.map(lambda m, s: m + sign.astype(m.dtype) * s, mean, shift)
        return model.apply(params, model.inputs)

    return jax.vmap(scores)(jnp.array([1, -1])).astype(jax.tree.leaves(mean)[0].dtype)


def _log_right(scores: Array, labels: Array, temperature: Array) -> Array:
    """ln softmax at the label, for (2, rows, C) mirrored scores in units of their spread.

    The gradient passes through the spread, for otherwise it would spend KL on larger scores,
    which change no prediction. A score of −∞ rules a class out, and has no part in the spread.
    """
    n_classes, allowed = scores.shape[-1], scores != -jnp.inf
    scores = jnp.where(allowed, scores, 0)
    scores = jnp.where(allowed, scores - scores.mean(-1, keepdims=True, where=allowed), 0)
    # The second term serves a model whose mirrored draws happen to agree.
    spread = abs(scores[0] - scores[1]).mean() + 1e-3 * abs(scores).mean() + 1e-12
    unit = temperature * spread * math.sqrt(n_classes / (n_classes - 1))
    logs = jax.nn.log_softmax(jnp.where(allowed, scores / unit, -1e9))
    return jnp.where(jax.nn.one_hot(labels, n_classes, dtype=bool)[None], logs, 0).sum(-1)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Plan:
    """The options of `fit` that shape its program.

    `reach` is how far every coordinate could move, in the prior's deviations, for a KL of m/10. It
    is at most 1, and sets the size of the steps and of the start's distance from the prior.
    """

    optimizer: optax.GradientTransformation | None
    n_steps: int
    batch_size: int
    reach: float
    warms_up: bool

    def warmth(self, done: Array) -> Array:
        """How much of the warm-up is over, when the fraction `done` of the fit is."""
        return jnp.minimum(done / _WARM_UP, 1) if self.warms_up else jnp.ones_like(done)

    def chosen_optimizer(self) -> optax.GradientTransformation:
        peak = _RATE * self.reach * min(2.0, math.sqrt(2000 / self.n_steps))

        def rate(step: ArrayLike) -> Array:
            done = jnp.asarray(step, float) / self.n_steps
            return peak * jnp.minimum(0.01 + 50 * done, 1 - done)

        return self.optimizer or optax.adam(rate, b2=0.99, eps=1e-12)


class _State(NamedTuple):
    """Where a fit stands.

    Attributes:
        position: flat vectors of (mean − prior.mean)/prior.std and ln(std/prior.std).
        moments: the optimiser's state.
        error: a running mean of the draws' error rate.
        n_skipped: the steps so far whose gradient was not finite.
    """

    position: tuple[Array, Array]
    moments: optax.OptState
    error: Array
    n_skipped: Array


@jax.jit
def _start(plan: _Plan, key: Array, prior: Normal, start: Normal | None) -> tuple[_State, Params]:
    """The first state and its mean. With no `start`, noise makes the hidden units differ."""
    flat, scale = (ravel_pytree(part)[0] for part in prior)
    offset = 0.5 * plan.reach * jax.random.normal(key, flat.shape, flat.dtype)
    position = offset, jnp.full_like(flat, -1.5 * plan.reach)
    if start is not None:
        mean, std = (ravel_pytree(part)[0] for part in start)
        position = (mean - flat) / scale, jnp.log(std / scale)
    moments, error = plan.chosen_optimizer().init(position), jnp.full((), 0.5, flat.dtype)
    return _State(position, moments, error, jnp.int32(0)), _posterior(position, prior).mean


def _posterior(position: tuple[Array, Array], prior: Normal) -> Normal:
    (centre, unravel), scale = ravel_pytree(prior.mean), ravel_pytree(prior.std)[0]
    return Normal(unravel(centre + scale * position[0]), unravel(scale * jnp.exp(position[1])))


def _standard_kl(position: tuple[Array, Array]) -> Array:
    offset, log_std = position
    return (offset**2 + jnp.expm1(2 * log_std) - 2 * log_std).sum() / 2


def _best_lambda(error: Array, kl: Array, n_rows: int) -> Array:
    """The λ at which Catoni's form meets kl⁻¹, with about the budget that δ = 0.05 gives."""
    error = jnp.clip(error, 0.1 / n_rows, 0.9)
    bound = jnp.minimum(kl_inverse(error, (kl + math.log(25 * n_rows**0.5)) / n_rows), 0.999)
    return jax.scipy.special.logit(bound) - jax.scipy.special.logit(error)


def _smooth_loss(
    position: tuple[Array, Array], key: Array, done: Array, model: Model, prior: Normal, plan: _Plan
) -> tuple[Array, Array]:
    """The loss and the error rate on a batch of rows, when the fraction `done` of the fit is over.

    A small model gets several pairs of draws, each on its own rows, since its draws cost little.
    """
    (noise_key, row_key), posterior = jax.random.split(key), _posterior(position, prior)
    n_pairs = max(1, min(4, 20_000 // position[0].size, n_rows := plan.batch_size))
    # The remainder is a little uneven, which does no harm here, and compiles faster than randint.
    rows = jax.random.bits(row_key, (n_pairs, n_rows // n_pairs), jnp.uint32) % model.n_rows
    std, unravel = ravel_pytree(posterior.std)
    shifts = jax.vmap(unravel)(
        std[None] * jax.random.normal(noise_key, (n_pairs, std.size), std.dtype)
    )
    pairs = jax.vmap(lambda r, shift: _mirrored_scores(model.take(r), posterior.mean, shift), 0, 1)
    scores = pairs(rows, shifts).reshape(2, rows.size, -1)
    labels = model.labels[rows.ravel()]
    first, last = _TEMPERATURES
    log_right = _log_right(scores, labels, first * (last / first) ** done)
    # (1 − pᵃ)/a is cross-entropy as a tends to 0, and 1 − p at a = 1 (Zhang and Sabuncu, 2018).
    power = jnp.maximum(plan.warmth(done), 0.01)
    error = jnp.mean(scores.argmax(-1).astype(jnp.int32) != labels[None], dtype=std.dtype)
    return -jnp.expm1(power * log_right).mean() / power, error


def _step(
    index: Array, state: _State, plan: _Plan, key: Array, model: Model, prior: Normal
) -> _State:
    """One step of the optimiser, in which a gradient that is not finite counts as 0."""
    done, key = index.astype(state.error.dtype) / plan.n_steps, jax.random.fold_in(key, index)
    by_loss, error = jax.grad(_smooth_loss, has_aux=True)(
        state.position, key, done, model, prior, plan
    )
    kl, by_kl = jax.value_and_grad(_standard_kl)(state.position)
    warm = plan.warmth(done)
    lambda_ = _WARM_LAMBDA ** (1 - warm) * _best_lambda(state.error, kl, model.n_rows) ** warm
    gradient = optax.tree.add_scale(by_loss, 1 / (lambda_ * model.n_rows), by_kl)
    finite = jnp.isfinite(optax.tree.sum(gradient))
    gradient = jax.tree.map(lambda part: jnp.where(finite, part, 0), gradient)
    updates, moments = plan.chosen_optimizer().update(gradient, state.moments, state.position)
    return _State(
        optax.apply_updates(state.position, updates),
        moments,
        state.error + 0.02 * (error - state.error),
        state.n_skipped + (~finite).astype(jnp.int32),
    )


@jax.jit
def _finish(plan: _Plan, model: Model, prior: Normal, state: _State) -> tuple[Normal, Array]:
    """The posterior, and whether most steps were sound. If they were not, it is NaN."""
    sound = 2 * state.n_skipped <= plan.n_steps
    offset, log_std = (model.or_nan(jnp.where(sound, x, jnp.nan)) for x in state.position)
    return _posterior((offset, log_std), prior), sound
