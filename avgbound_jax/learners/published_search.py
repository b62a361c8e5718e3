"""Searches for the weights that minimise a bound on two moments, or a Dirichlet bound."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from avgbound_jax.bounds.published import margin
from avgbound_jax.bounds.published.margin import THETAS
from avgbound_jax.bounds.published.second_order import moment_bounds
from avgbound_jax.primitives.tails import dirichlet_divergence
from avgbound_jax.primitives.voting import margins, row_mean


class Problem(NamedTuple):
    """A checked sample, prior and δ. `signed` holds y·h(x), shaped (m, M)."""

    signed: Array
    mask: Array
    prior: Array
    delta: Array

    @property
    def n_rows(self) -> Array:
        return self.mask.sum().astype(self.signed.dtype)

    def margins(self, weights: Array) -> Array:
        return margins(self.signed, jnp.ones(len(self.signed), weights.dtype), weights)

    def smooth_margins(self, weights: Array) -> Array:
        """`margins` without the checks and the care for ties, for use inside a search."""
        return jnp.clip(jnp.matmul(self.signed, weights, precision="highest"), -1, 1)

    def shortfalls(self) -> Array:
        errors = jax.vmap(row_mean, (1, None))((1 - self.signed) / 2, self.mask)
        return shortfalls(errors, self.n_rows, self.prior)


def shortfalls(errors: Array, n_rows: Array, prior: Array) -> Array:
    """How far each voter's error is above the best one's, in units of 1/√m."""
    return jnp.sqrt(n_rows) * jnp.maximum(errors - errors.min(where=prior > 0, initial=1), 0)


Objective = Callable[[Array, Array], Array]
"""A bound as a function of the weights and, separately, of their KL from the prior."""


class _Iterate(NamedTuple):
    logits: Array  # ln(q/p)
    weights: Array
    value: Array  # The logarithm of the bound.
    gradient: Array  # Its derivative in the weights, less that derivative's mean under q.
    price: Array  # Its derivative in the KL.


@jax.jit
def minimize_moment_bound(
    which: Array | int,
    errors: Array,
    joint_errors: Array,
    prior: Array,
    n_rows: Array,
    log_deltas: Array,
) -> Array:
    """The weights with the lowest `moment_bounds(...)[which]` found. No step touches the rows.

    `errors` (M,) and `joint_errors` (M, M) are the loss rates of voters and of pairs of voters.
    """

    def objective(weights: Array, kl: Array) -> Array:
        tandem = weights @ jnp.matmul(joint_errors, weights, precision="highest")
        return moment_bounds(weights @ errors, tandem, kl, n_rows, log_deltas)[which]

    return mirror_descent(objective, prior, shortfalls(errors, n_rows[0], prior), 200)[0]


def mirror_descent(
    objective: Objective, prior: Array, behind: Array, n_steps: int
) -> tuple[Array, Array]:
    """The better of two descents: its weights, and the 1-norm of its last gradient in the logits.

    The C-bounds are flat at 1 around a poor vote, so neither starts from the prior. They start
    from a broad and a narrow vote, whose weights fall with how far each voter is `behind`.
    """
    starts = -jnp.minimum(jnp.stack([behind / 2, 4 * behind]), 10)
    ends, _ = jax.vmap(lambda start: mirror_steps(objective, prior, start, n_steps))(starts)
    best = ends.value.argmin()
    return ends.weights[best], abs(ends.weights * ends.gradient).sum(1)[best]


def mirror_steps(
    objective: Objective, prior: Array, start: Array, n_steps: int
) -> tuple[_Iterate, Array]:
    """Moves the logits against the gradient in the weights, by Barzilai and Borwein's (1988) step.

    The longest step, 1/price, goes to the Gibbs posterior that minimises the linearised bound,
    which is the alternation of Thiemann et al. (2017). A step that does not descend is shortened.
    The result is the last point, and the number of steps taken.
    """
    slopes = jax.value_and_grad(lambda q, kl: jnp.log(objective(q, kl)), (0, 1))

    def visit(logits: Array) -> _Iterate:
        logits -= jax.nn.logsumexp(logits + jnp.log(prior))
        q = jnp.exp(logits + jnp.log(prior))
        value, (by_weight, price) = slopes(q, jnp.maximum((q * logits).sum(), 0))
        gradient = by_weight + price * logits
        return _Iterate(logits, q, value, gradient - (q * gradient).sum(), price)

    def advance(state: tuple[_Iterate, Array, Array]) -> tuple[_Iterate, Array, Array]:
        old, length, step = state
        new = visit(old.logits - length * old.gradient)
        moved = new.weights - old.weights
        spread = (moved * (new.logits - old.logits)).sum()
        bend = (moved * (new.gradient - old.gradient)).sum()
        known = (step > 0) & (spread > 0)
        curvature = jnp.where(known, bend / jnp.where(known, spread, 1), 1)
        better = new.value < old.value
        length = jnp.where(better, 1 / jnp.maximum(curvature, new.price + 1e-9), length / 4)
        return jax.tree.map(lambda a, b: jnp.where(better, a, b), new, old), length, step + 1

    def unfinished(state: tuple[_Iterate, Array, Array]) -> Array:
        at, length, step = state
        return (step == 0) | ((step < n_steps) & (length * abs(at.gradient).max() > 1e-5))

    # The first step has no length and only evaluates the start, so the bound is compiled once.
    zero = jnp.zeros_like(start[0])
    first = _Iterate(start, prior, zero + jnp.inf, jnp.zeros_like(start), zero)
    end, _, steps = jax.lax.while_loop(unfinished, advance, (first, zero, jnp.int32(0)))
    return end, steps


_LEARNING_RATE = 0.2


class _Variables(NamedTuple):
    """The variables of a search: ln(q/p) up to a constant, ln θ and ln K."""

    logits: Array
    log_theta: Array
    log_concentration: Array

    def weights(self, prior: Array) -> Array:
        return jax.nn.softmax(self.logits + jnp.log(prior))


def minimize_dirichlet(
    problem: Problem, name: str, n_steps: int
) -> tuple[Array, Array, margin.Tuned]:
    """The best of a few descents: its weights, the 1-norm of its last gradient, and its bound."""
    objective, finish, thetas = SEARCHES[name]

    def search(start: _Variables) -> tuple[Array, Array, margin.Tuned]:
        end, slope = _adam(lambda at: objective(problem, at), start, n_steps)
        q = end.weights(problem.prior)
        return q, slope, finish(problem, q, jnp.exp(end.log_concentration))

    found = jax.vmap(search)(_dirichlet_starts(problem, n_steps, thetas))
    return jax.tree.map(lambda leaf: leaf[found[2].bound.argmin()], found)


def _margin_objective(problem: Problem, at: _Variables) -> Array:
    """The Dirichlet margin bound, with a sigmoid in place of the step in L(θ)."""
    weights = at.weights(problem.prior)
    theta, k = jnp.exp(at.log_theta), jnp.exp(at.log_concentration)
    narrow = jax.nn.sigmoid(10 * (1 - problem.smooth_margins(weights) / theta))
    divergence = dirichlet_divergence(weights, k, problem.prior)
    loss, log_share = row_mean(narrow, problem.mask), jnp.log(problem.delta / len(THETAS))
    return margin.bound_from_margin_loss(loss, theta, k, divergence, problem.n_rows, log_share)


def _exact_objective(problem: Problem, at: _Variables) -> Array:
    weights, k = at.weights(problem.prior), jnp.exp(at.log_concentration)
    theta = jnp.exp(jnp.minimum(at.log_theta, 0))
    return _exact_bound(problem, problem.smooth_margins(weights), weights, theta, k)


def _exact_bound(problem: Problem, margins: Array, weights: Array, theta: Array, k: Array) -> Array:
    share = problem.delta / len(THETAS)
    return margin.dirichlet_margin_bound(
        margins, weights, theta, k, share, prior=problem.prior, mask=problem.mask, exact=True
    )


def _stochastic_objective(problem: Problem, at: _Variables) -> Array:
    weights, k = at.weights(problem.prior), jnp.exp(at.log_concentration)
    margins = problem.smooth_margins(weights)
    return margin.stochastic_dirichlet_bound(
        margins, weights, k, problem.delta, prior=problem.prior, mask=problem.mask
    )


def _finish_margin(problem: Problem, q: Array, _: Array) -> margin.Tuned:
    return margin.tune_margin(problem.margins(q), problem.mask, q, problem.prior, problem.delta)


def _finish_exact(problem: Problem, q: Array, k: Array) -> margin.Tuned:
    """The descent's θ is any real number, but only those of `THETAS` have a share of δ."""
    margins, thetas = problem.margins(q), jnp.asarray(THETAS, k.dtype)
    bounds = jax.lax.map(lambda theta: _exact_bound(problem, margins, q, theta, k), thetas)
    return margin.Tuned(bounds.min(), thetas[bounds.argmin()], k)


def _finish_stochastic(problem: Problem, q: Array, _: Array) -> margin.Tuned:
    margins = problem.margins(q)
    return margin.tune_stochastic(margins, problem.mask, q, problem.prior, problem.delta)


# For each bound: what Adam descends, the bound at its last weights and K, and θ at the starts.
SEARCHES = {
    "dirichlet_margin": (_margin_objective, _finish_margin, (0.04, 0.12, 0.4)),
    "exact_dirichlet_margin": (_exact_objective, _finish_exact, (0.04, 0.12, 0.4)),
    "stochastic_dirichlet": (_stochastic_objective, _finish_stochastic, (0.12,)),
}


def _dirichlet_starts(problem: Problem, steps: int, thetas: tuple[float, ...]) -> _Variables:
    """A vote near the prior's, for good voters, and logistic fits at margins θ, for weak ones."""
    prior, size = problem.prior, (problem.prior > 0).sum().astype(problem.prior.dtype)

    def fit(theta: Array) -> _Variables:
        def logistic(at: _Variables) -> Array:
            losses = jax.nn.softplus(-4 * problem.smooth_margins(at.weights(prior)) / theta)
            return row_mean(losses, problem.mask) + 1 / problem.n_rows

        k = 40 / theta**2
        start = _Variables(jnp.zeros_like(prior), jnp.log(theta), jnp.log(k + size))
        fitted, _ = _adam(logistic, start, steps // 2 + 1)
        # A weight near 0 has an enormous divergence, so the prior's own parameters are added.
        ratio = fitted.weights(prior) / jnp.where(prior > 0, prior, 1)
        return start._replace(logits=jnp.log1p(ratio * k / size))

    fits = jax.vmap(fit)(jnp.array(thetas, prior.dtype))
    logits = -jnp.minimum(problem.shortfalls() / 10, 2)
    spread = _Variables(logits, jnp.log(0.1), jnp.log(4000 + size))
    return jax.tree.map(lambda many, one: jnp.concatenate([many, one[None]]), fits, spread)


def _adam(
    objective: Callable[[_Variables], Array], start: _Variables, steps: int
) -> tuple[_Variables, Array]:
    """Descends ln `objective`. Gives the last point, and the 1-norm of the last gradient."""
    gradient = jax.grad(lambda point: jnp.log(objective(point)))
    schedule = optax.cosine_decay_schedule(_LEARNING_RATE, steps)
    optimiser = optax.adam(schedule, b2=0.99, eps=1e-12)

    def step(_: Array, state: tuple) -> tuple:
        point, moments, _ = state
        slopes = gradient(point)
        with jax.numpy_dtype_promotion("standard"):  # Optax mixes its step count with floats.
            updates, moments = optimiser.update(slopes, moments)
        return optax.apply_updates(point, updates), moments, optax.tree.norm(slopes, ord=1)

    state = start, optimiser.init(start), jnp.zeros_like(start.log_theta)
    point, _, slope = jax.lax.fori_loop(0, steps, step, state)
    return point, slope
