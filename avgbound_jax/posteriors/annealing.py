"""A sampler that moves from the prior towards the optimal posterior, and certifies where it ends.

The run is Hamiltonian dynamics with friction, in the space of the prior's noise. Its bound needs
three things of each step, whether or not the run has mixed (see docs/bounds.md):

- the refreshment is reversible for a standard normal velocity;
- the rest keeps volume, as a kick does whose force depends on the position alone;
- the divergence gains all that this rest adds to ½|position|² + ½|velocity|².

So the force, the step sizes and the schedule may depend on the rows and on a pilot run, but the
step sizes and the schedule never on the run's own state. Only the pilot adapts.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from avgbound_jax.posteriors import normal
from avgbound_jax.posteriors.classifiers import (
    Candidate,
    best_of_nats,
    better,
    checked_delta,
    no_candidate,
    reported,
)
from avgbound_jax.posteriors.model import (
    Loss,
    Model,
    Waive,
    best_lambda,
    centred,
    checked_model,
    fresh_key,
    repeat,
    require_unit_loss,
    taken,
    where_rows,
)
from avgbound_jax.posteriors.normal import Distribution, Params, dtype_of
from avgbound_jax.posteriors.statements import AnnealedBound
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.batching import shard_by_shard
from avgbound_jax.primitives.scoring import Apply, PyTree, fresh_jit

_PILOT_TAG, _RUN_TAG = 0x70696C6F, 0x616E6E65

# At a depth s from 0 to 1, the loss has the weight λ = _MOST_LAMBDA·s^_POWER. The pilot goes all
# the way in stages. The run stops at a λ that suits the bound, and stays there for its last steps.
_MOST_LAMBDA, _LEAST_LAMBDA, _POWER = 3.0, 0.7, 2.5
_STAGES, _PILOT_SHARE, _LAST_SHARE, _MOST_LOOKS = 48, 0.1, 0.05, 50
_FRICTION, _MOST_ANGLE, _MOST_KICK, _FLOOR = 3.0, 0.5, 4.0, 0.25
# The sum of the steps' squared energy errors at which the pilot aims, in nats² a row.
_WASTE = 5e-5


@shard_by_shard
def anneal(
    key: Array,
    apply: Apply,
    prior: Distribution,
    inputs: PyTree,
    labels: PyTree,
    delta: ArrayLike = 0.05,
    *,
    n_steps: int = 40_000,
    loss: Loss | None = None,
    mask: ArrayLike | None = None,
    waive: Waive = (),
) -> AnnealedBound:
    """Anneals one model from the prior towards P·exp(−λ·errors), and bounds its error.

        kl⁻¹(e(w), max(0, c + ln(R·ξ(m)/δ)) / m)

    The run adds up c as it goes, and returns the best of R points near its end. The bound does not
    assume that the sampler has mixed: a run that is too short only has a larger c. A pilot run of a
    tenth of the steps sets λ and the step sizes. The best of K calls needs δ/K.

    Args:
        key: a random key.
        apply: `apply(params, inputs)` gives (rows, C) scores, and treats each row alone.
        prior: P, chosen without the rows.
        inputs: an array or a pytree of arrays, with the m rows on the first axis.
        labels: (m,) classes from 0 to C − 1, or with a `loss` any array or pytree of targets.
        delta: the chance δ that the bound fails, over the rows and the run.
        n_steps: the length of the run. Each step takes a gradient on all the rows.
        loss: as in `drawn_bound`. The run follows its gradient, so it should have one.
        mask: as in `drawn_bound`.
        waive: as in `drawn_bound`.

    Returns:
        The `params` of one ordinary model, its `bound`, and what that was computed from. A run that
        diverges, as at a gradient of NaN, has the bound 1.

    References:
        Neal (2001). Annealed Importance Sampling.
        Geffner and Domke (2021). MCMC Variational Inference via Uncorrected Hamiltonian Annealing.
        Zhang, Hsu, Li, Finn and Grosse (2021). Differentiable Annealed Importance Sampling and the
            Perils of Gradient Noise.
    """
    n_steps, prior = checks.size("n_steps", n_steps), normal.checked("prior", prior)
    pilot_key = jax.random.fold_in(key, _PILOT_TAG)
    params = normal.drawn(pilot_key, prior)
    model = checked_model(apply, prior, params, inputs, labels, loss, mask, waive)
    delta, log_delta = checked_delta(delta, dtype_of(prior))
    target, pilot = fresh_jit(_start_pilot)(pilot_key, model, prior, params)
    require_unit_loss(target.model.valid)

    stage_steps = max(round(_PILOT_SHARE * n_steps / _STAGES), 4)
    aim = jnp.sqrt(_WASTE * jnp.maximum(model.n_rows, 2000).astype(delta.dtype) / n_steps)
    fixed: tuple[Any, ...] = pilot_key, target, np.int32(stage_steps), aim
    pilot = repeat(_pilot_stage, pilot, _STAGES, "Pilot", *fixed)

    n_looks = min(math.ceil(_LAST_SHARE * n_steps), _MOST_LOOKS)
    gap = max(int(_LAST_SHARE * n_steps / n_looks), 1)
    nats, (log_angles, depth) = best_of_nats(model, n_looks, log_delta), _schedule(pilot)
    plan = _Plan(log_angles, depth, np.int32(n_steps - gap * (n_looks - 1)), np.int32(gap))
    run_key = fresh_key(key, _RUN_TAG, prior, model.labels)
    zero = jnp.zeros_like(nats)
    run = _Run(_from_prior(run_key, pilot.point.position), zero, zero, no_candidate(prior, nats))
    fixed = run_key, target, plan, nats
    best = repeat(_run_step, run, n_steps, "Annealing", *fixed, singly=model.convolves).best
    return AnnealedBound(*reported(best, target.model, prior, n_looks, delta, nats))


class _Target(NamedTuple):
    """The model and its prior, as functions of a flat position whose prior is standard normal.

    Attributes:
        model: the rows that are counted.
        smooth: those that give the force. The rest are masked, and replaced by one that does.
        prior: P.
        floor: added to the scores' variance. Where that is near 0, the force would have no limit.
    """

    model: Model
    smooth: Model
    prior: Distribution
    floor: Array

    def noise(self, position: Array) -> PyTree:
        return ravel_pytree(normal.zero_noise(self.prior))[1](position)

    def params(self, position: Array) -> Params:
        return self.prior.params(self.noise(position))

    def by_leaf(self, values: Array) -> Array:
        """One value for each leaf of the noise, repeated for each of its coordinates."""
        leaves = jax.tree.leaves(normal.zero_noise(self.prior))
        return jnp.concatenate([jnp.full(leaf.size, values[i]) for i, leaf in enumerate(leaves)])

    def energy(self, position: Array, depth: Array) -> Array:
        """λ times the sum of the losses, or times a smooth count of errors that sharpens with λ.

        Scores are measured against their spread over the rows, since their scale changes no
        prediction.
        """
        model, weight = self.smooth, _MOST_LAMBDA * depth**_POWER
        outputs = model.outputs(self.params(position)).astype(position.dtype)
        if model.loss is not None:
            return weight * jax.vmap(model.row_loss)(outputs, model.labels).sum(where=model.mask)
        scores, allowed, variance = _centred_scores(outputs, model.mask)
        sharpness = (1 + 16 * jnp.sqrt(weight)) * jax.lax.rsqrt(variance + self.floor + 1e-20)
        # Without the barrier, the compiler works these two numbers out again for every row.
        weight, sharpness = jax.lax.optimization_barrier((weight, sharpness))
        chances = jax.nn.softmax(jnp.where(allowed, scores * sharpness, -1e9), axis=0)
        right = jax.nn.one_hot(model.labels, len(scores), dtype=bool, axis=0)
        return weight * jnp.where(right | ~model.mask[None], 0, chances).sum()


def _centred_scores(outputs: Array, mask: Array) -> tuple[Array, Array, Array]:
    """(C, m) scores less each row's mean, which of them are above −∞, and their variance."""
    scores, allowed = centred(outputs.T, 0)
    shares = (mask.astype(scores.dtype) / mask.sum().astype(scores.dtype))[None]
    gaps = scores - 0.9 * (shares * scores).sum(1, keepdims=True)
    return scores, allowed, (shares * gaps**2).sum() / len(scores)


class _Point(NamedTuple):
    position: Array
    velocity: Array


@jax.jit
def _from_prior(key: Array, like: Array) -> _Point:
    # The steps fold their indices into the key, and never this one.
    key = jax.random.fold_in(key, 2**31 - 1)
    return _Point(*jax.random.normal(key, (2, like.size), like.dtype))


def _move(
    key: Array, point: _Point, target: _Target, depth: Array, angles: Array
) -> tuple[_Point, Array, Array]:
    """One step: the new point, each coordinate's heat, and the energy's gradient.

    The prior's own dynamics is a rotation, which is taken exactly and adds no heat. So coordinates
    that the rows ignore cost nothing, however many there are. `angles` are the step sizes.
    """
    kept = jnp.exp(-_FRICTION * angles)
    noise = jax.random.normal(key, angles.shape, angles.dtype)
    velocity = kept * point.velocity + jnp.sqrt((1 - kept) * (1 + kept)) * noise
    position, before = _rotated(_Point(point.position, velocity), angles / 2)
    gradient = jax.grad(target.energy)(position, depth)
    after = before - jnp.clip(angles * gradient, -_MOST_KICK, _MOST_KICK)
    heat = (after - before) * (after + before) / 2
    return _rotated(_Point(position, after), angles / 2), heat, gradient


def _rotated(point: _Point, angles: Array) -> _Point:
    """A rotation as three shears, which keep volume however their factors are rounded."""
    tangent = jnp.tan(angles / 2)
    position = point.position + tangent * point.velocity
    velocity = point.velocity - 2 * tangent / (1 + tangent**2) * position
    return _Point(position + tangent * velocity, velocity)


class _Pilot(NamedTuple):
    """A run that adapts, and so certifies nothing.

    Attributes:
        point: where it stands.
        log_step: ln of the step size at unit mass.
        masses: for each leaf, 1 plus its mean squared gradient, which estimates its curvature.
        heat: the heat so far.
        log_angles: (stages, leaves): ln of the step sizes that each stage settled on.
        lambdas: (stages,): the λ that would suit the bound at the end of each stage.
    """

    point: _Point
    log_step: Array
    masses: Array
    heat: Array
    log_angles: Array
    lambdas: Array


def _start_pilot(
    key: Array, model: Model, prior: Distribution, params: Params
) -> tuple[_Target, _Pilot]:
    zero = normal.zero_noise(prior)
    flat, (usable, model) = ravel_pytree(zero)[0], model.trainable(params)

    def replaced(leaf: Array) -> Array:
        return where_rows(usable, leaf, taken(leaf, usable.argmax()[None]))

    inputs, labels = jax.tree.map(replaced, (model.inputs, model.labels))
    smooth = dataclasses.replace(model, inputs=inputs, labels=labels, mask=usable)

    def variance(each: Array) -> Array:
        outputs = smooth.outputs(normal.draw(each, prior)).astype(flat.dtype)
        return _centred_scores(outputs, usable)[2]

    floor = jnp.zeros((), flat.dtype)
    if model.loss is None:  # The median of the variance over a few draws from the prior.
        floor = _FLOOR * jnp.sort(jax.lax.map(variance, jax.random.split(key, 15)))[7]
    n_leaves = len(jax.tree.leaves(zero))
    shapes = (), (n_leaves,), (), (_STAGES, n_leaves), (_STAGES,)
    rest = (jnp.full(n, x, flat.dtype) for n, x in zip(shapes, (-3, 1, 0, 0, 0), strict=True))
    return _Target(model, smooth, prior, floor), _Pilot(_from_prior(key, flat), *rest)


def _pilot_stage(
    stage: Array, pilot: _Pilot, key: Array, target: _Target, n_steps: Array, aim: Array
) -> _Pilot:
    """Steers the step size so that a step changes the total energy by about `aim`."""
    dtype, model = pilot.heat.dtype, target.model
    count = n_steps.astype(dtype)

    def step(index: Array, pilot: _Pilot) -> _Pilot:
        depth = (stage.astype(dtype) + (index.astype(dtype) + 1) / count) / _STAGES
        log_angles = jnp.minimum(pilot.log_step - jnp.log(pilot.masses) / 2, math.log(_MOST_ANGLE))
        angles = target.by_leaf(jnp.exp(log_angles))
        step_key = jax.random.fold_in(key, stage * n_steps + index)
        point, heat, gradient = _move(step_key, pilot.point, target, depth, angles)
        ends = jnp.stack([pilot.point.position, point.position])
        before, after = jax.lax.map(lambda position: target.energy(position, depth), ends)
        excess = jnp.minimum(abs(heat.sum() + (after - before)) / aim, 5)
        leaves = jax.tree.leaves(target.noise(gradient))
        squares = [(leaf**2).sum() / max(leaf.size, 1) for leaf in leaves]
        return pilot._replace(
            point=point,
            log_step=jnp.clip(pilot.log_step + 0.05 * (1 - excess), -8, 0),
            masses=pilot.masses + (1 + jnp.stack(squares) - pilot.masses) / (2 * count),
            heat=pilot.heat + heat.sum(),
            log_angles=pilot.log_angles.at[stage].add(log_angles / count),
        )

    pilot = jax.lax.fori_loop(0, n_steps, step, pilot)
    losses = model.each_row(model.row_loss, target.params(pilot.point.position)).astype(dtype)
    m = model.n_rows.astype(dtype)
    error = (m * model.mean(losses) + 1) / (m + 2)
    best, _ = best_lambda(error, jnp.maximum(pilot.heat, 0) + 10, m)
    return pilot._replace(lambdas=pilot.lambdas.at[stage].set(best))


class _Plan(NamedTuple):
    """What is fixed before the run starts.

    Attributes:
        log_angles: (stages, leaves): ln of the step sizes at each stage's depth.
        depth: where the run stops.
        n_rising: the steps that it takes to get there, after which its model is first scored.
        gap: the steps from one scoring to the next.
    """

    log_angles: Array
    depth: Array
    n_rising: ArrayLike
    gap: ArrayLike


@jax.jit
def _schedule(pilot: _Pilot) -> tuple[Array, Array]:
    """The pilot's step sizes, smoothed over the stages, and the depth at which the run will stop.

    Each stage of the pilot found the λ that would suit its own bound. The run stops at the deepest
    stage whose λ had not yet passed that.
    """
    padded = jnp.pad(pilot.log_angles, ((2, 2), (0, 0)), "edge")
    log_angles = jnp.stack([padded[i : i + _STAGES] for i in range(5)]).mean(0)
    depths = jnp.asarray(np.arange(1, _STAGES + 1) / _STAGES, log_angles.dtype)
    # A smooth loss counts each error a little less than once, so it needs a larger weight.
    wanted = jnp.fmax(1.2 * pilot.lambdas, _LEAST_LAMBDA)
    return log_angles, jnp.where(_MOST_LAMBDA * depths**_POWER <= wanted, depths, 0).max()


class _Run(NamedTuple):
    """Where the certified run stands.

    Attributes:
        point: its position and velocity.
        heat: the sum of the steps' heat so far.
        remainder: the part of that sum which rounding has left out of `heat`.
        best: the model with the lowest bound, among those that have been scored.
    """

    point: _Point
    heat: Array
    remainder: Array
    best: Candidate


def _run_step(
    index: Array, run: _Run, key: Array, target: _Target, plan: _Plan, nats: Array
) -> _Run:
    dtype, done = nats.dtype, index + 1
    depth = plan.depth * jnp.minimum(done.astype(dtype) / jnp.asarray(plan.n_rising, dtype), 1)
    stages = jnp.arange(_STAGES, dtype=dtype)
    log_angles = jax.vmap(jnp.interp, (None, None, 1))(
        depth * _STAGES - 0.5, stages, plan.log_angles
    )
    angles = target.by_leaf(jnp.exp(log_angles))
    point, heats, _ = _move(jax.random.fold_in(key, index), run.point, target, depth, angles)

    # Kahan's (1965) summation, with an allowance for the rounding of each step's own sum.
    rounding = 4 * float(jnp.finfo(dtype).eps) * (abs(heats.sum()) + jnp.linalg.norm(heats))
    added = heats.sum() + rounding + run.remainder
    heat = run.heat + added
    remainder = added - (heat - run.heat)

    def look(best: Candidate) -> Candidate:
        divergence = jnp.where(jnp.isfinite(point.position).all(), heat + abs(remainder), jnp.inf)
        noise = target.noise(point.position)
        return better(best, target.prior, noise, divergence, target.model, nats)

    looks = (done >= plan.n_rising) & ((done - plan.n_rising) % plan.gap == 0)
    return _Run(point, heat, remainder, jax.lax.cond(looks, look, lambda best: best, run.best))
