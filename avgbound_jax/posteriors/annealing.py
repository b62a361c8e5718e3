"""A sampler that moves from the prior towards the optimal posterior, and certifies where it ends.

The run is Hamiltonian dynamics with friction, in units of the prior's deviations. Its bound needs
three things of each step, whether or not the run has mixed (see docs/bounds.md):

- the refreshment is reversible for a standard normal velocity;
- the rest keeps volume, as a kick does whose force depends on the position alone;
- the divergence gains all that this rest adds to ½|position|² + ½|velocity|².

So the force, the step sizes and the schedule may depend on the rows and on a pilot run, but the
step sizes and the schedule never on the run's own state. Only the pilot adapts.
"""

import math
from typing import NamedTuple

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
    dtype_of,
    no_candidate,
)
from avgbound_jax.posteriors.model import Apply, Model, PyTree, checked_model, fresh_key, repeat
from avgbound_jax.posteriors.normal import Normal, Params
from avgbound_jax.posteriors.statements import AnnealedBound
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.batching import shard_by_shard
from avgbound_jax.primitives.divergences import kl_inverse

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
    prior: Normal,
    inputs: PyTree,
    labels: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    n_steps: int = 40_000,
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
        labels: (m,) classes from 0 to C − 1.
        delta: the chance δ that the bound fails, over the rows and the run.
        n_steps: the length of the run. Each step takes a gradient on all the rows.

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
    pilot, params = _start_pilot(pilot_key, prior)
    model = checked_model(apply, params, inputs, labels).requiring_numbers(prior)
    delta, log_delta = checked_delta(delta, dtype_of(prior))
    target = _Target(model, prior, _FLOOR * _usual_variance(pilot_key, model, prior))

    stage_steps = max(round(_PILOT_SHARE * n_steps / _STAGES), 4)
    aim = math.sqrt(_WASTE * max(model.n_rows, 2000) / n_steps)
    pilot = repeat(_pilot_stage, pilot, _STAGES, "Pilot", pilot_key, target, stage_steps, aim)

    n_looks = min(math.ceil(_LAST_SHARE * n_steps), _MOST_LOOKS)
    gap = max(int(_LAST_SHARE * n_steps / n_looks), 1)
    nats, (log_angles, depth) = best_of_nats(model, n_looks, log_delta), _schedule(pilot)
    plan = _Plan(log_angles, depth, n_steps - gap * (n_looks - 1), gap)
    run_key = fresh_key(key, _RUN_TAG, prior, model.labels)
    run = _start_run(run_key, prior)
    best = repeat(_run_step, run, n_steps, "Annealing", run_key, target, plan, nats).best
    bound = model.or_nan(best.bound + 0 * nats)
    terms = best.error, best.divergence, jnp.int32(n_looks), delta, jnp.int32(model.n_rows)
    return AnnealedBound(best.params, bound, *terms, prior.mean, jnp.array(False))


class _Target(NamedTuple):
    """The model and its prior, as functions of a flat position whose prior is standard normal.

    `floor` is added to the scores' variance. Where that is near 0, the force would have no limit.
    """

    model: Model
    prior: Normal
    floor: Array

    def params(self, position: Array) -> Params:
        shifts = ravel_pytree(self.prior.mean)[1](position)
        return jax.tree.map(lambda mean, std, shift: mean + std * shift, *self.prior, shifts)

    def energy(self, position: Array, depth: Array) -> Array:
        """λ times a smooth count of errors, which sharpens as λ grows.

        Scores are measured against their spread over the rows, since their scale changes no
        prediction. A score of −∞ rules a class out.
        """
        scores, allowed, variance = _centred_scores(self.model, self.params(position))
        weight = _MOST_LAMBDA * depth**_POWER
        sharpness = (1 + 16 * jnp.sqrt(weight)) * jax.lax.rsqrt(variance + self.floor + 1e-20)
        # Without the barrier, the compiler works these two numbers out again for every row.
        weight, sharpness = jax.lax.optimization_barrier((weight, sharpness))
        chances = jax.nn.softmax(jnp.where(allowed, scores * sharpness, -1e9), axis=0)
        right = jax.nn.one_hot(self.model.labels, len(scores), dtype=bool, axis=0)
        return weight * jnp.where(right, 0, chances).sum()


def _centred_scores(model: Model, params: Params) -> tuple[Array, Array, Array]:
    """(C, m) scores less each row's mean, which of them are above −∞, and their variance."""
    scores = model.scores(params).astype(dtype_of(params)).T
    allowed = scores != -jnp.inf
    scores = jnp.where(allowed, scores, 0)
    scores = jnp.where(allowed, scores - scores.mean(0, keepdims=True, where=allowed), 0)
    return scores, allowed, jnp.square(scores - 0.9 * scores.mean(1, keepdims=True)).mean()


@jax.jit
def _usual_variance(key: Array, model: Model, prior: Normal) -> Array:
    """The median of the scores' variance over a few draws from the prior."""

    def variance(each: Array) -> Array:
        return _centred_scores(model, normal.draw(each, prior))[2]

    return jnp.sort(jax.lax.map(variance, jax.random.split(key, 15)))[7]


class _Point(NamedTuple):
    position: Array
    velocity: Array


def _from_prior(key: Array, prior: Normal) -> _Point:
    flat = ravel_pytree(prior.mean)[0]
    # The steps fold their indices into the key, and never this one.
    key = jax.random.fold_in(key, 2**31 - 1)
    return _Point(*jax.random.normal(key, (2, flat.size), flat.dtype))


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


def _spread_over_leaves(values: Array, prior: Normal) -> Array:
    """One value for each leaf, repeated for each of its coordinates."""
    leaves = jax.tree.leaves(prior.mean)
    return jnp.concatenate([jnp.full(leaf.size, values[i]) for i, leaf in enumerate(leaves)])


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


@jax.jit
def _start_pilot(key: Array, prior: Normal) -> tuple[_Pilot, Params]:
    n_leaves, dtype = len(jax.tree.leaves(prior.mean)), dtype_of(prior)
    shapes = (), (n_leaves,), (), (_STAGES, n_leaves), (_STAGES,)
    rest = (jnp.full(shape, x, dtype) for shape, x in zip(shapes, (-3, 1, 0, 0, 0), strict=True))
    return _Pilot(_from_prior(key, prior), *rest), normal.draw(key, prior)


def _pilot_stage(
    stage: Array, pilot: _Pilot, key: Array, target: _Target, n_steps: Array, aim: Array
) -> _Pilot:
    """Steers the step size so that a step changes the total energy by about `aim`."""
    dtype, unravel = pilot.heat.dtype, ravel_pytree(target.prior.mean)[1]
    count = n_steps.astype(dtype)

    def step(index: Array, pilot: _Pilot) -> _Pilot:
        depth = (stage.astype(dtype) + (index.astype(dtype) + 1) / count) / _STAGES
        log_angles = jnp.minimum(pilot.log_step - jnp.log(pilot.masses) / 2, math.log(_MOST_ANGLE))
        angles = _spread_over_leaves(jnp.exp(log_angles), target.prior)
        step_key = jax.random.fold_in(key, stage * n_steps + index)
        point, heat, gradient = _move(step_key, pilot.point, target, depth, angles)
        ends = jnp.stack([pilot.point.position, point.position])
        before, after = jax.lax.map(lambda position: target.energy(position, depth), ends)
        excess = jnp.minimum(abs(heat.sum() + (after - before)) / aim, 5)
        squares = [
            (leaf**2).sum() / max(leaf.size, 1) for leaf in jax.tree.leaves(unravel(gradient))
        ]
        return pilot._replace(
            point=point,
            log_step=jnp.clip(pilot.log_step + 0.05 * (1 - excess), -8, 0),
            masses=pilot.masses + (1 + jnp.stack(squares) - pilot.masses) / (2 * count),
            heat=pilot.heat + heat.sum(),
            log_angles=pilot.log_angles.at[stage].add(log_angles / count),
        )

    pilot = jax.lax.fori_loop(0, n_steps, step, pilot)
    m, wrong = target.model.n_rows, target.model.wrong(target.params(pilot.point.position))
    error = (wrong.sum().astype(dtype) + 1) / (m + 2)
    bound = kl_inverse(error, (jnp.maximum(pilot.heat, 0) + 10) / m)
    best = jax.scipy.special.logit(bound) - jax.scipy.special.logit(error)
    return pilot._replace(lambdas=pilot.lambdas.at[stage].set(best))


class _Plan(NamedTuple):
    """What is fixed before the run starts.

    Attributes:
        log_angles: (stages, leaves): ln of the step sizes at each stage's depth.
        depth: where the run stops.
        n_rising: the steps that it takes to get there, after which it first looks at its model.
        gap: the steps between looks.
    """

    log_angles: Array
    depth: Array
    n_rising: ArrayLike
    gap: ArrayLike


@jax.jit
def _schedule(pilot: _Pilot) -> tuple[Array, Array]:
    """Smoothed step sizes, and the last depth at which the pilot's bound wanted a larger λ."""
    padded = jnp.pad(pilot.log_angles, ((2, 2), (0, 0)), "edge")
    log_angles = jnp.stack([padded[i : i + _STAGES] for i in range(5)]).mean(0)
    depths = jnp.asarray(np.arange(1, _STAGES + 1) / _STAGES, log_angles.dtype)
    # A smooth loss counts each error a little less than once, so it needs a larger weight.
    wanted = jnp.fmax(1.2 * pilot.lambdas, _LEAST_LAMBDA)
    return log_angles, jnp.where(_MOST_LAMBDA * depths**_POWER <= wanted, depths, 0).max()


class _Run(NamedTuple):
    """The point, the heat so far as a sum and what rounding left out of it, and the best look."""

    point: _Point
    heat: Array
    remainder: Array
    best: Candidate


@jax.jit
def _start_run(key: Array, prior: Normal) -> _Run:
    zero = jnp.zeros((), dtype_of(prior))
    return _Run(_from_prior(key, prior), zero, zero, no_candidate(prior.mean))


def _run_step(
    index: Array, run: _Run, key: Array, target: _Target, plan: _Plan, nats: Array
) -> _Run:
    dtype, done = nats.dtype, index + 1
    depth = plan.depth * jnp.minimum(done.astype(dtype) / jnp.asarray(plan.n_rising, dtype), 1)
    stages = jnp.arange(_STAGES, dtype=dtype)
    log_angles = jax.vmap(jnp.interp, (None, None, 1))(
        depth * _STAGES - 0.5, stages, plan.log_angles
    )
    angles = _spread_over_leaves(jnp.exp(log_angles), target.prior)
    point, heats, _ = _move(jax.random.fold_in(key, index), run.point, target, depth, angles)

    # Kahan's (1965) summation, with an allowance for the rounding of each step's own sum.
    rounding = 4 * float(jnp.finfo(dtype).eps) * (abs(heats.sum()) + jnp.linalg.norm(heats))
    added = heats.sum() + rounding + run.remainder
    heat = run.heat + added
    remainder = added - (heat - run.heat)

    def look(best: Candidate) -> Candidate:
        divergence = jnp.where(jnp.isfinite(point.position).all(), heat + abs(remainder), jnp.inf)
        return better(best, target.params(point.position), divergence, target.model, nats)

    looks = (done >= plan.n_rising) & ((done - plan.n_rising) % plan.gap == 0)
    return _Run(point, heat, remainder, jax.lax.cond(looks, look, lambda best: best, run.best))
