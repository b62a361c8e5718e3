"""Gradient descent over a vote's weights."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from avgbound_jax._primitives.margins import row_mean

_LEARNING_RATE = 0.2


class Problem(NamedTuple):
    """`signed` holds y·h(x), shaped (m, M)."""

    signed: Array
    mask: Array
    prior: Array
    delta: Array

    @property
    def n_rows(self) -> Array:
        return self.mask.sum().astype(self.signed.dtype)

    def smooth_margins(self, weights: Array) -> Array:
        return jnp.clip(jnp.matmul(self.signed, weights, precision="highest"), -1, 1)

    def gibbs_logits(self, sharpness: float) -> Array:
        """Log-odds, at most 0, that fall by `sharpness` for each 1/√m of a voter's error."""
        means = jax.vmap(row_mean, (1, None))(self.signed, self.mask)
        best = means.max(where=self.prior > 0, initial=-1)
        return sharpness * jnp.sqrt(self.n_rows) * jnp.minimum(means - best, 0) / 2


class Point(NamedTuple):
    """The variables of a search: ln(q/p) up to a constant, ln θ and ln K."""

    logits: Array
    log_theta: Array
    log_concentration: Array

    def weights(self, prior: Array) -> Array:
        return jax.nn.softmax(self.logits + jnp.log(prior))


def descend(objective: Callable[[Point], Array], start: Point, steps: int) -> tuple[Point, Array]:
    """Runs Adam on ln `objective`. Gives the last point, and the 1-norm of the last gradient."""
    gradient = jax.grad(lambda point: jnp.log(objective(point)))
    schedule = optax.cosine_decay_schedule(_LEARNING_RATE, steps)
    optimiser = optax.adam(schedule, b2=0.99, eps=1e-12)

    def step(_: Array, state: tuple) -> tuple:
        point, moments, _ = state
        slopes = gradient(point)
        updates, moments = optimiser.update(slopes, moments)
        return optax.apply_updates(point, updates), moments, optax.tree.norm(slopes, ord=1)

    state = start, optimiser.init(start), jnp.zeros_like(start.log_theta)
    point, _, slope = jax.lax.fori_loop(0, steps, step, state)
    return point, slope
