"""Fitting a Gaussian posterior so that its PAC-Bayes bound is low.

Nothing here is trusted: a bound holds for a posterior however it was found. Three choices spare the
caller any tuning. Steps are taken in the prior's noise, so the scale of a parameter does not
matter. The smooth loss measures scores against their spread between draws, so the scale of the
scores does not matter either. And each leaf is turned to the axes along which its gradients vary
most, so that the posterior narrows only where the rows ask for it.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from avgbound_jax.posteriors import normal
from avgbound_jax.posteriors.axes import Axes, own_axes
from avgbound_jax.posteriors.model import (
    Loss,
    Model,
    Waive,
    best_lambda,
    checked_model,
    indices_of,
    repeat,
    require_unit_loss,
)
from avgbound_jax.posteriors.normal import Distribution, Fitted, ScaledNoise, dtype_of
from avgbound_jax.posteriors.smooth import in_spreads, log_right, loss_slopes, mirrored, row_losses
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.batching import all_in_batch, shard_by_shard
from avgbound_jax.primitives.checks import is_traced
from avgbound_jax.primitives.gaussian import standard_kl
from avgbound_jax.primitives.scoring import Apply, PyTree, fresh_jit

# The loss's temperature at the first and last steps, as a share of the scores' spread.
_TEMPERATURES = 0.3, 0.15
# Over this share of the steps, cross-entropy at a fixed λ gives way to the bound itself. Begun on
# the bound, a fit may stay at the prior, which is often a local minimum.
_WARM_UP, _WARM_LAMBDA = 0.25, 2.0
# The axes are renewed when these shares of the steps are over.
_RENEWALS = 0.01, 0.02, 0.04, 0.07, 0.11, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7
# The mean's rate is in the posterior's deviations. The other is for logarithms of scales.
_MEAN_RATE, _LOG_RATE = 1.2, 0.02
_CANDIDATES, _LEAST_DOUBT = 16, 0.05
# Adam is given gradients in nats a deviation. Below 1 it does not magnify them, so that a direction
# which the rows ignore settles at the prior.
_ADAM = optax.scale_by_adam(b2=0.99, eps=1.0)


@shard_by_shard
def fit(
    key: Array,
    apply: Apply,
    prior: Distribution,
    inputs: PyTree,
    labels: PyTree,
    *,
    optimizer: optax.GradientTransformation | None = None,
    n_steps: int = 4000,
    batch_size: int = 256,
    start: Distribution | None = None,
    loss: Loss | None = None,
    mask: ArrayLike | None = None,
    waive: Waive = (),
) -> Fitted:
    """A Gaussian posterior with a low bound on these rows.

    It minimises Catoni's (2007) form of the Gibbs bound, a smooth loss plus KL/(λm), and keeps λ
    at its best for the current error rate and KL. The loss passes from cross-entropy to that of
    `objective`. Rows that are in doubt are read more often, and weighted to make up for it. Beyond
    the inputs and a few numbers a row, memory depends on the model and on `batch_size` alone.

    Args:
        key: a random key.
        apply: `apply(params, inputs)` gives (rows, C) scores, and treats each row alone.
        prior: P, chosen without these rows.
        inputs: an array or a pytree of arrays, with the m rows on the first axis.
        labels: (m,) classes from 0 to C − 1, or with a `loss` any array or pytree of targets.
        optimizer: any optax optimiser that needs only gradients and parameters. It moves the mean,
            which it sees in the parameters' own structure and shapes, as offsets from the prior's
            centre in the prior's deviations, along turned axes. Let its learning rate fall to 0,
            since noise that is left in them adds to the KL. None is Adam, at a rate set by the
            numbers of rows, parameters and steps.
        n_steps: the number of steps. More of them help most where there are many rows.
        batch_size: about how many rows a step reads, each under two draws.
        start: a posterior to go on from, such as an earlier fit's. None starts near the prior.
        loss: as in `drawn_bound`. Where it is flat, as a step is, it is smoothed.
        mask: as in `drawn_bound`.
        waive: as in `drawn_bound`.

    Returns:
        Q, whose `mean` and `std` have the parameters' structure. It can be another fit's prior.

    >>> from avgbound_jax import posteriors
    >>> inputs = jax.random.normal(jax.random.key(0), (500, 3))
    >>> prior = posteriors.Normal(jnp.zeros((3, 2)), 1.0)
    >>> def apply(weights, inputs):
    ...     return inputs @ weights
    >>> posterior = posteriors.fit(jax.random.key(1), apply, prior, inputs, inputs[:, 0] > 0)
    >>> bool(posterior.mean[0, 1] > 1)
    True
    """
    sizes: dict[str, Any] = {"n_steps": n_steps, "batch_size": batch_size, "optimizer": optimizer}
    state = init(
        key, apply, prior, inputs, labels, **sizes, start=start, loss=loss, mask=mask, waive=waive
    )
    plan, task = state.plan, state.task

    now = repeat(
        lambda _, now, task: _advance(plan, task, now)[0],
        *(state.now, plan.n_steps, "Fitting", task),
        prepare=lambda now, task: _renewed(plan, task, now),
        pauses=plan.renewals.tolist(),
        singly=task.model.convolves,
    )
    return state._replace(now=now).posterior


def init(
    key: Array,
    apply: Apply,
    prior: Distribution,
    inputs: PyTree,
    labels: PyTree,
    *,
    optimizer: optax.GradientTransformation | None = None,
    n_steps: int = 4000,
    batch_size: int = 256,
    start: Distribution | None = None,
    loss: Loss | None = None,
    mask: ArrayLike | None = None,
    waive: Waive = (),
) -> "State":
    """The first state of a fit. With the same arguments, `fit` is this and `n_steps` of `step`.

    Returns:
        A pytree that holds the rows and the key. Its `posterior` is the fit so far.
    """
    prior = normal.checked("prior", prior)
    if start is not None:
        start, prior = normal.checked_pair(start, prior)
    if not (optimizer is None or isinstance(optimizer, optax.GradientTransformation)):
        raise TypeError(f"optimizer must be like optax.adam(0.01), got {optimizer!r:.60}")
    n_steps, batch_size = checks.size("n_steps", n_steps), checks.size("batch_size", batch_size)
    plan, params = _Plan(optimizer, n_steps, batch_size, start is None), normal.drawn(key, prior)
    model = checked_model(apply, (prior, start), params, inputs, labels, loss, mask, waive)
    begin = fresh_jit(functools.partial(_begin, plan))
    valid, *fixed, now = begin(model, prior, start, params)
    require_unit_loss(valid)
    return State(plan, _Task(key, dataclasses.replace(model, valid=valid), prior, *fixed), now)


def step(state: "State") -> "tuple[State, Info]":
    """One step of a fit, for a loop in Python or in `jax.lax.scan`.

    Args:
        state: from `init` or from the last step.

    Returns:
        The next state, and the `error`, the `kl` and the `bound` so far. These are estimates for a
        training curve, and only the bounds of this module prove anything.

    >>> inputs = jax.random.normal(jax.random.key(0), (500, 3))
    >>> problem = lambda w, x: x @ w, normal.Normal(jnp.zeros((3, 2)), 1.0), inputs
    >>> state = init(jax.random.key(1), *problem, inputs[:, 0] > 0, n_steps=200)
    >>> state, curve = jax.lax.scan(lambda state, _: step(state), state, length=200)
    >>> bool(curve.bound[-1] < curve.bound[0])
    True
    """
    now, info = state.plan.program(state.task, state.now)
    return state._replace(now=now), info


class Info(NamedTuple):
    """What a step reports.

    Attributes:
        error: a running mean of the draws' error rate, or of their loss, over some 50 steps.
        kl: the posterior's KL from the prior before the step, in nats.
        bound: the Gibbs bound that these two would give at δ = 0.05. It is an estimate.
    """

    error: Array
    kl: Array
    bound: Array


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class _Plan:
    """The options that shape a fit's program. No two fits' plans are equal."""

    optimizer: optax.GradientTransformation | None
    n_steps: int
    batch_size: int
    warms_up: bool

    @functools.cached_property
    def program(self) -> Callable[..., Any]:
        return fresh_jit(lambda task, now: _advance(self, task, _renewed(self, task, now)))

    @property
    def renewals(self) -> np.ndarray:
        return np.ceil(np.multiply(_RENEWALS, self.n_steps)).astype(np.int32)

    def phase(self, now: "_Progress") -> tuple[Array, Array, Array]:
        """The shares of the fit and of its warm-up that are over, and the temperature."""
        done = jnp.minimum(now.n_taken.astype(now.error.dtype) / self.n_steps, 1)
        warm = jnp.minimum(done / _WARM_UP, 1) if self.warms_up else jnp.ones_like(done)
        first, last = _TEMPERATURES
        return done, warm, first * (last / first) ** done


class _Task(NamedTuple):
    """What stays the same through a fit.

    Attributes:
        key: from which each step's key is derived.
        model: the model on all the rows.
        prior: P.
        rows: their indices, of which the first `n_usable` are read.
        n_usable: how many give a gradient.
        first_narrowing: ln(1/σ² − 1) of each coordinate at the start.
    """

    key: Array
    model: Model
    prior: Distribution
    rows: Array
    n_usable: Array
    first_narrowing: Array

    def tree(self, flat: Array) -> PyTree:
        """A flat vector, or a stack of them, in the structure of the prior's noise."""
        unravel = ravel_pytree(normal.zero_noise(self.prior))[1]
        return unravel(flat) if flat.ndim == 1 else jax.vmap(unravel)(flat)


class _Progress(NamedTuple):
    """Where a fit stands. The prior's noise is laid out flat, along each leaf's axes.

    Attributes:
        n_taken: the steps so far.
        n_skipped: those whose gradient was not finite.
        error: a running mean of the draws' error rate.
        doubts: for each row, about how large a gradient it gave when it was last read.
        axes: the `Axes` of each leaf.
        sketches: the sum of their `sketches` since they were renewed.
        offset: the mean.
        narrowing: a number for each row and each column of each leaf. See `_log_std`.
        moments: the optimisers' states.
    """

    n_taken: Array
    n_skipped: Array
    error: Array
    doubts: Array
    axes: PyTree
    sketches: PyTree
    offset: Array
    narrowing: Array
    moments: tuple[optax.OptState, optax.OptState]


class State(NamedTuple):
    """A fit between two steps. Only `posterior` is public."""

    plan: _Plan
    task: _Task
    now: _Progress

    @property
    def posterior(self) -> Fitted:
        """The posterior so far. Under a trace it is NaN if the fit has failed."""
        posterior, sound = fresh_jit(_finish)(self.task, self.now)
        if not is_traced(sound) and not sound:
            raise ValueError(
                "the fit failed, since most of its steps had a gradient that was not finite: look "
                "for NaN or infinity in the scores of apply, or lower the learning rate"
            )
        return posterior


def _finish(task: _Task, now: _Progress) -> tuple[Fitted, Array]:
    sound = 2 * now.n_skipped <= now.n_taken
    parts = now.offset, _log_std(task, now.axes, now.narrowing)
    trees = (task.tree(task.model.or_nan(jnp.where(sound, x, jnp.nan))) for x in parts)
    return normal.fitted(task.prior, now.axes, *trees), sound


def _flat(tree: PyTree) -> Array:
    return ravel_pytree(tree)[0]


def _sides(axes: PyTree) -> list[int]:
    leaves = jax.tree.leaves(axes, lambda node: isinstance(node, Axes))
    return [side for own in leaves for side in own.shape]


def _log_std(task: _Task, axes: PyTree, narrowing: Array) -> Array:
    """ln σ, where ln(1/σ² − 1) has moved by one number for its row, and one for its column.

    The gradient of one coordinate's σ is mostly noise, which a row or a column averages away.
    """
    parts = jax.lax.split(narrowing, _sides(axes))
    moves = [a[:, None] + b[None] for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return -jnp.log1p(jnp.exp(jnp.minimum(task.first_narrowing + _flat(moves), 40))) / 2


def _reach(model: Model, offset: Array) -> Array:
    """How far every coordinate could move for a KL of m/10, but at most 1. It sets the start."""
    return jnp.minimum(1, jnp.sqrt(0.2 * model.n_rows.astype(offset.dtype) / offset.size))


def _parted(noise: PyTree) -> tuple[PyTree, Array]:
    """The parameters' part of a prior's noise, and that of their scales, which may be empty."""
    return noise if isinstance(noise, ScaledNoise) else (noise, jnp.zeros(0, dtype_of(noise)))


def _begin(
    plan: _Plan, model: Model, prior: Distribution, start: Any, params: PyTree
) -> tuple[Any, ...]:
    """Whether the model is valid, the last three fields of the task, and the first progress."""
    (usable, model), zero = model.trainable(params), normal.zero_noise(prior)
    offset, dtype = _flat(zero), dtype_of(zero)
    axes = jax.tree.map(lambda leaf: own_axes(leaf, offset.size), zero)
    is_scale = jnp.arange(offset.size) >= offset.size - _parted(zero)[1].size
    log_std = jnp.where(is_scale, -3, -1.5 * _reach(model, offset))
    if start is not None:
        ones = jax.tree.map(jnp.ones_like, zero)
        middle, edge = (normal.under_prior(start, prior, z)[0] for z in (zero, ones))
        log_std = jnp.log(abs(_flat(edge) - _flat(middle)))
        if isinstance(start, Fitted):
            axes, log_std = start.axes, _flat(start.log_std)
        offset = _flat(normal.turned(middle, axes, back=True))
    elif model.loss is None:  # A classifier recovers more easily from scales that are too large.
        offset = jnp.where(is_scale, 1, offset)
    first = jnp.log(jnp.expm1(-2 * jnp.clip(log_std, -15, -1e-4)))
    narrowing = jnp.zeros(sum(_sides(axes)), dtype)
    sketches = jax.tree.map(lambda leaf, own: own.sketches(leaf), zero, axes)
    theirs = (
        plan.optimizer.init(_parted(ravel_pytree(zero)[1](offset))[0]) if plan.optimizer else ()
    )
    moments = theirs, _ADAM.init((offset, narrowing))
    counts = jnp.int32(0), jnp.int32(0), jnp.zeros((), dtype), jnp.ones(len(usable), dtype)
    now = _Progress(*counts, axes, sketches, offset, narrowing, moments)
    return model.valid, indices_of(usable), usable.sum(dtype=jnp.uint32), first, now


def _batch(key: Array, task: _Task, doubts: Array, size: int) -> tuple[Array, Array]:
    """Rows, each picked from a few random ones by its doubt, and the weights that undo that."""
    # The remainder is a little uneven, which does no harm here, and compiles faster than randint.
    rows = task.rows[jax.random.bits(key, (size, _CANDIDATES), jnp.uint32) % task.n_usable]
    ends = doubts[rows] @ jnp.tri(_CANDIDATES, dtype=doubts.dtype).T
    places = ends[:, -1:] * (jnp.arange(size, dtype=ends.dtype)[:, None] * 0.618034 % 1)
    rows = rows[jnp.arange(size), (ends <= places).sum(1)]
    return rows, ends[:, -1] / _CANDIDATES / doubts[rows]


def _smooth_loss(
    noise: Array, key: Array, plan: _Plan, task: _Task, now: _Progress
) -> tuple[Array, tuple[Array, Array]]:
    """The loss on a batch, at the first of `noise` plus and minus each other one, on its own rows.

    It also gives the batch's error rate, and the new doubts.
    """
    model, n_pairs, (warm, temperature) = task.model, len(noise) - 1, plan.phase(now)[1:]
    rows, weights = _batch(key, task, now.doubts, plan.batch_size // n_pairs * n_pairs)
    turned = normal.turned(task.tree(noise), now.axes)

    def pair(rows: Array, index: ArrayLike) -> Array:
        middle, shift = (jax.tree.map(lambda x, i=i: x[i], turned) for i in (0, index))
        return mirrored(model.take(rows), task.prior, middle, shift)

    if n_pairs == 1:
        outputs = pair(rows, 1)
    else:
        pairs = jax.vmap(pair, 0, 1)(rows.reshape(n_pairs, -1), jnp.arange(n_pairs) + 1)
        outputs = pairs.reshape(2, len(rows), *pairs.shape[3:])
    batch, fixed = model.take(rows), jax.lax.stop_gradient(outputs)
    if model.loss is not None:
        slopes = loss_slopes(jax.random.fold_in(key, 0), batch, fixed, temperature)
        error = jnp.nan_to_num(row_losses(batch, fixed), nan=1).mean()
        return (outputs * slopes).sum() / (2 * len(rows)), (error, now.doubts)
    scores = in_spreads(outputs)
    # (1 − pᵃ)/a is cross-entropy as a tends to 0, and 1 − p at a = 1 (Zhang and Sabuncu, 2018).
    power = jnp.maximum(warm, 0.01)
    losses = -jnp.expm1(power * log_right(scores, batch.labels, temperature)) / power
    missed = -jnp.expm1(log_right(scores.mean(0, keepdims=True), batch.labels, 0.5)[0])
    doubts = now.doubts.at[rows].set(_LEAST_DOUBT + jnp.sqrt(jnp.fmin(missed, 1)))
    wrong = scores.argmax(-1).astype(jnp.int32) != batch.labels[None]
    return (losses.mean(0) * weights).mean(), (jnp.where(wrong, weights[None], 0).mean(), doubts)


def _advance(plan: _Plan, task: _Task, now: _Progress) -> tuple[_Progress, Info]:
    """One step along the present axes, in which a gradient that is not finite counts as 0."""
    model, dtype, (done, warm, temperature) = task.model, now.error.dtype, plan.phase(now)
    noise_key, row_key = jax.random.split(jax.random.fold_in(task.key, now.n_taken))
    # A small model gets several pairs of draws, since its draws cost little.
    n_pairs = 1 if model.convolves else max(1, min(4, 20_000 // now.offset.size, plan.batch_size))
    noise = jax.random.normal(noise_key, (n_pairs, now.offset.size), dtype)
    log_std, pull_back = jax.vjp(functools.partial(_log_std, task, now.axes), now.narrowing)
    # The softmax blurs the scores as more noise would, so the draws are narrowed to make up for it.
    blur = (4.2 if model.loss is None else 0) * temperature**2
    shifts = noise * jnp.exp(log_std)[None] / jnp.sqrt(1 + blur)
    n_weights = now.offset.size - _parted(task.tree(now.offset))[1].size
    is_weight = jnp.arange(now.offset.size) < n_weights
    # At the prior's centre hidden units are alike, and mirrored draws may be too. So the gradient
    # is taken a random nudge away, and each leaf is given that nudge with its first move.
    nudge = jnp.where(is_weight, 0.5 * _reach(model, now.offset) * jnp.flip(noise[0]), 0)
    middle = now.offset + jnp.where(now.offset[:n_weights].any(), 0, nudge)
    slopes, (error, doubts) = jax.grad(_smooth_loss, has_aux=True)(
        jnp.vstack([middle[None], shifts]), row_key, plan, task, now
    )
    finite = jnp.isfinite(slopes.sum())
    slopes, m = jnp.where(finite, slopes, 0), model.n_rows.astype(dtype)

    kl, by_kl = jax.value_and_grad(standard_kl, (0, 1))(now.offset, log_std)
    error = 1 + (error - 1) * task.n_usable.astype(dtype) / m
    error = now.error + jnp.maximum(1 / (now.n_taken.astype(dtype) + 1), 0.02) * (error - now.error)
    lambda_, bound = best_lambda(error, kl + jnp.log(25 * jnp.sqrt(m)), m)
    in_nats = _WARM_LAMBDA ** (1 - warm) * lambda_**warm * m
    by_offset = in_nats * slopes[0] + by_kl[0]
    (by_narrowing,) = pull_back(in_nats * (slopes[1:] * shifts).sum(0) + by_kl[1])

    # A narrowing is a logarithm, which has far to go on a faint gradient, so Adam magnifies that.
    std, (theirs, ours) = jnp.exp(log_std), now.moments
    with jax.numpy_dtype_promotion("standard"):  # optax needs this.
        (moves, narrowings), ours = _ADAM.update((std * by_offset, 1e4 * by_narrowing), ours)
    rate = min(2.0, math.sqrt(2000 / plan.n_steps)) * jnp.minimum(0.01 + 50 * done, 1 - done)
    # Noise in the mean adds to the KL. It is larger where a batch is a small share of the rows, and
    # counts for more where the parameters outnumber them, so either makes the steps shorter.
    shares = jnp.minimum(32 * plan.batch_size / m, 1), jnp.minimum(4 * m / now.offset.size, 1)
    mean_rate = _MEAN_RATE * (1 - done) ** 2 * jnp.sqrt(shares[0]) * shares[1]
    scale_rate = _LOG_RATE * (1 if model.loss else warm)  # A classifier's weights learn first.
    moves *= -rate * jnp.where(is_weight, mean_rate * std, scale_rate)
    is_first = jnp.full_like(is_weight, now.n_taken == 0) & plan.warms_up
    if plan.optimizer is not None:
        by_weights, weights = (_parted(task.tree(x))[0] for x in (by_offset / in_nats, now.offset))
        updates, theirs = plan.optimizer.update(by_weights, theirs, weights)
        moves = moves.at[:n_weights].set(_flat(updates))
        firsts = jax.tree.map(lambda w, u: jnp.full(w.shape, ~w.any() & u.any()), weights, updates)
        is_first = is_first.at[:n_weights].set(_flat(firsts))
    moves += jnp.where(is_first, nudge, 0)
    sketches = jax.tree.map(lambda g, own: own.sketches(g), task.tree(slopes[0]), now.axes)
    return now._replace(
        n_taken=now.n_taken + 1,
        n_skipped=now.n_skipped + (~finite).astype(jnp.int32),
        error=error,
        doubts=doubts,
        sketches=optax.tree.add(now.sketches, sketches),
        offset=now.offset + moves,
        narrowing=now.narrowing - _LOG_RATE * rate * narrowings,
        moments=(theirs, ours),
    ), Info(error, kl, bound)


def _renewed(plan: _Plan, task: _Task, now: _Progress) -> _Progress:
    """`now`, with new axes if they are due, and the same mean along them.

    The narrowing stays as it is, since old and new axes are both in order of their gradients' size.
    """

    def renew(now: _Progress) -> _Progress:
        offset = task.tree(now.offset)
        axes = jax.tree.map(lambda _, own, sums: own.renewed(sums), offset, now.axes, now.sketches)
        offset = _flat(normal.turned(normal.turned(offset, now.axes), axes, back=True))
        return now._replace(axes=axes, sketches=optax.tree.zeros_like(now.sketches), offset=offset)

    is_due = (now.n_taken == plan.renewals).any()
    return jax.lax.cond(all_in_batch(is_due), renew, lambda same: same, now)
