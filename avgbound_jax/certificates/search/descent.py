"""Gradient descent from many starts in one batch: on a logistic loss, and on a smoothed bound."""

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

from avgbound_jax.bounds.smooth import smooth_divergence, smooth_tail
from avgbound_jax.certificates.search import leads as noise
from avgbound_jax.certificates.search.leads import Leads, Task
from avgbound_jax.primitives.divergences import catoni

N_STARTS = 8
_LOGISTIC_RIVALS, _POSTERIOR_RIVALS = 4, 2
_POSTERIOR_STEPS, _POSTERIOR_RATE = 200, 0.3


class Posteriors(NamedTuple):
    """The (starts, M) weights at which each descent `ends`, and the `best` of them, with its N."""

    ends: Array
    best: Array
    n_draws: Array


class _Logs(NamedTuple):
    """Logarithms of what the descent on a bound moves."""

    weights: Array
    extra_draws: Array  # N − 1.
    concentration: Array
    lambda_: Array
    deviations: Array  # θ, in standard deviations of a drawn vote's margin.


_FIRST = {"concentration": 8, "lambda_": 1, "deviations": 3}
_LARGEST = {"extra_draws": 16_384, "concentration": 4096, "lambda_": 8, "deviations": 4.5}


def fit_logistic(seed: Array, task: Task, lasso: Any, ridge: Any, steps: int) -> Array:
    """(starts, M) non-negative weights that minimise a penalised logistic loss.

    Args:
        seed: chooses among the rivals, where there are too many to fit against all at once.
        task: a voter's L1 penalty grows with its cost under the prior.
        lasso: (starts,) L1 penalties.
        ridge: (starts,) L2 penalties.
        steps: how many steps of Adam to take.
    """
    allowed = task.prior > 0
    n_voters = allowed.sum().astype(jnp.float32)
    costs = (1 - jnp.log(jnp.where(allowed, task.prior, 1))) / (1 + jnp.log(n_voters))

    def fit(weights: Array, turn: Array) -> tuple[Array, None]:
        leads = task.leads.against_strongest(seed, turn, weights.mean(0), _LOGISTIC_RIVALS)
        rows = jnp.tile(task.leads.row_weights, len(leads) // len(task.leads.mask))
        squares = rows @ leads**2 @ allowed.astype(jnp.float32) / (n_voters * rows.sum())
        size = jnp.maximum(jnp.sqrt(squares), 1e-6)
        prices = size * lasso[:, None] * costs[None]

        def gradient(weights: Array) -> tuple[Array, None]:
            pull = rows[:, None] * jax.nn.sigmoid(-(leads @ weights.T))
            return prices + size**2 * ridge[:, None] * weights - pull.T @ leads, None

        def project(weights: Array) -> Array:
            return jnp.where(allowed[None], jnp.maximum(weights, 0), 0)

        rate = jnp.minimum(0.05, jax.lax.rsqrt(n_voters)) / size / turn
        return _adam(gradient, weights, rate, steps, project)[0], None

    # Where only some rivals fit, those that come out strongest are taken up for another turn.
    n_turns = 1 if task.leads.n_rivals <= _LOGISTIC_RIVALS else 3
    turns = jnp.arange(1, n_turns + 1, dtype=jnp.float32)
    return jax.lax.scan(fit, jnp.zeros((len(lasso), len(allowed)), jnp.float32), turns)[0]


@functools.partial(jax.jit, static_argnames="averaging")
def fit_posteriors(
    seed: Array, task: Task, fits: Array, nats: Array, averaging: bool
) -> Posteriors:
    """Descends on the averaging bound, or else on the expected bound of a drawn vote.

    Args:
        seed: chooses among the rivals.
        task: what to minimise.
        fits: (starts, M) logistic weights, loosest first. The prior takes the first one's place.
        nats: about what the bound pays for confidence.
        averaging: which bound.
    """
    prior, sizes = task.prior, fits[1:].sum(1)
    starts = fits[1:] / jnp.maximum(sizes, 1e-9)[:, None] + 0.02 * prior[None]
    starts = jnp.vstack([prior, starts])
    n_draws = jnp.pad(sizes**2, (1, 0), constant_values=100) * (4 if averaging else 1)
    guess = jnp.sqrt(n_draws) @ starts / len(starts)
    leads = task.leads.against_strongest(seed, 0, guess, _POSTERIOR_RIVALS)
    rows = jnp.tile(task.leads.row_weights, len(leads) // len(task.leads.mask))

    def log_weights(logs: _Logs) -> Array:
        return jax.nn.log_softmax(jnp.where(prior > 0, logs.weights, -1e4))

    def objective(logs: _Logs) -> Array:
        log_q, n = log_weights(logs), 1 + jnp.exp(logs.extra_draws)
        q = jnp.exp(log_q)
        theta = jnp.exp(logs.deviations) * jax.lax.rsqrt(n) if averaging else 0 * n
        loss = (rows * smooth_tail(leads @ q, theta, n, _rough_erfc)).sum()
        divergence = smooth_divergence(q, log_q, prior, n, jnp.exp(logs.concentration))
        bound = catoni(loss, (divergence + nats) / task.n_rows, jnp.exp(logs.lambda_))
        return bound / smooth_tail(0 * theta, theta, n, _rough_erfc) if averaging else bound

    def pack(logs: _Logs) -> Array:
        return ravel_pytree(logs)[0]

    # Adam moves one vector a start, which compiles to much less code than five arrays.
    largest = {name: jnp.float32(math.log(value)) for name, value in _LARGEST.items()}
    ceiling, unpack = ravel_pytree(_Logs(jnp.full_like(prior, jnp.inf), **largest))
    rest = {name: jnp.full_like(n_draws, math.log(value)) for name, value in _FIRST.items()}
    first = jax.vmap(pack)(_Logs(jnp.log(starts + 1e-30), jnp.log(n_draws.clip(2, 3000)), **rest))
    slopes = jax.vmap(jax.value_and_grad(lambda vector: objective(unpack(vector))))
    last, values = _adam(
        lambda vectors: slopes(vectors)[::-1],
        first,
        _POSTERIOR_RATE,
        _POSTERIOR_STEPS,
        lambda vectors: jnp.minimum(vectors, ceiling[None]),
        jnp.zeros_like(n_draws),
    )
    logs = jax.vmap(unpack)(last)
    weights, best = jnp.exp(jax.vmap(log_weights)(logs)), values.argmin()
    return Posteriors(weights, weights[best], 1 + jnp.exp(logs.extra_draws[best]))


def _rough_erfc(x: Array) -> Array:
    """It loses the far tail, which the search does not need, and is far less code than `erfc`."""
    return 1 - jax.lax.erf(x)


def _adam(
    gradient: Callable[[Array], tuple[Array, Any]],
    params: Array,
    rate: Array | float,
    steps: int,
    project: Callable[[Array], Array],
    values: Array | None = None,
) -> tuple[Array, Any]:
    """Projected Adam (Kingma and Ba, 2015) at a falling rate, and `gradient`'s last `values`."""
    adam = optax.scale_by_adam(b2=0.99, eps=1e-12)

    def step(index: Array, state: tuple[Array, Any, Any]) -> tuple[Array, Any, Any]:
        slopes, values = gradient(state[0])
        with jax.numpy_dtype_promotion("standard"):  # Optax raises a float to an integer power.
            update, moments = adam.update(slopes, state[2])
        size = rate * (0.02 + jnp.cos(jnp.pi / 2 * jnp.float32(index) / jnp.float32(steps)) ** 2)
        return project(state[0] - size * jnp.asarray(update)), values, moments

    return jax.lax.fori_loop(0, steps, step, (params, values, adam.init(params)))[:2]


_RIDGES = np.geomspace(0.1, 200, N_STARTS, dtype=np.float32)  # Against the loss summed over rows.
_LASSO = 0.05
_FOLDS = 4
_STEPS = 300
_FLOOR = 1e-4  # The weight that stays with the caller's prior, so that no voter is ruled out.


@jax.jit
def fit_prior(seed: Array, leads: Leads, base: Array) -> Array:
    """Logistic weights, with the ridge penalty chosen by cross-validation on the same rows."""
    folds = (noise.uniform(seed, 0, len(leads.mask)) * _FOLDS).astype(jnp.int32)

    def fit(left_out: Array) -> tuple[Array, Array]:
        """The fits without one fold, and their losses on it. The last turn leaves nothing out."""
        rest = leads.mask & (folds != left_out)
        rest = jnp.where(rest.any(), rest, leads.mask)
        m = rest.sum().astype(jnp.float32)
        task = Task(dataclasses.replace(leads, mask=rest), base, m)
        fits = fit_logistic(seed, task, jnp.full(N_STARTS, _LASSO / m), _RIDGES / m, _STEPS)
        losses = jax.nn.softplus(jax.nn.logsumexp(-jax.vmap(leads.totals)(fits), 1))
        return fits, jnp.where((leads.mask & ~rest)[None], losses, 0).sum(1)

    fits, losses = jax.lax.map(fit, jnp.arange(_FOLDS + 1, dtype=jnp.int32))
    weights = fits[-1, losses.sum(0).argmin()]
    weights = weights / jnp.maximum(weights.sum(), 1e-30) + _FLOOR * base
    return weights / weights.sum()
