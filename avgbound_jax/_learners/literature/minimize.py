"""Weights that minimise a published bound on the rows themselves."""

import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax._learners.literature.descent import Point, Problem, descend
from avgbound_jax._learners.literature.targets import TARGETS, Target
from avgbound_jax._primitives import checks
from avgbound_jax._primitives.margins import margins

_TOLERANCE = 1e-2


class Minimized(NamedTuple):
    """What `minimize_bound` found.

    Attributes:
        weights: (M,) the vote, summing to 1.
        bound: the bound at these weights, valid whether or not the search converged.
        converged: whether the search ended at a stationary point, which may be a local minimum,
            with a bound below 1. If not, raise `n_steps`, or try another bound.
        theta: θ for "dirichlet_margin", whose bound is at δ/64 to pay for it; else NaN.
        concentration: K for the two Dirichlet bounds; else NaN.
    """

    weights: Array
    bound: Array
    converged: Array
    theta: Array
    concentration: Array


def minimize_bound(
    outputs: ArrayLike,
    labels: ArrayLike,
    bound: str = "tandem",
    *,
    prior: ArrayLike | None = None,
    delta: ArrayLike = 0.05,
    mask: ArrayLike | None = None,
    n_steps: int = 500,
) -> Minimized:
    """Minimises a published bound over the weights, by Adam from a few starts.

    The voters must not have seen these rows. Each bound holds for all weights at once, so the
    search is free, but the best of K bounds needs δ/K.

    Args:
        outputs: (m, M) outputs of the voters, in [-1, 1]; ±1 for the Dirichlet bounds.
        labels: (m,) labels in {-1, 1}.
        bound: "first_order", "tandem", "chebyshev_cantelli", "c", "joint_c", "dirichlet_margin",
            or "stochastic_dirichlet", which bounds a randomised vote. Static under `jit`.
        prior: (M,) non-negative, normalised here; None is uniform.
        delta: the chance δ that the bound fails.
        mask: (m,) booleans, False for padding rows.
        n_steps: the number of steps. Static under `jit`.

    >>> outputs = jnp.where(jnp.arange(1000)[:, None] < jnp.array([100, 400]), -1, 1)
    >>> found = minimize_bound(outputs, jnp.ones(1000), "first_order")
    >>> round(float(found.weights[0]), 3), round(float(found.bound), 3), bool(found.converged)
    (1.0, 0.283, True)
    """
    if not isinstance(bound, str) or bound not in TARGETS:
        raise ValueError(f"bound must be one of the names {', '.join(TARGETS)}; got {bound!r}")
    checks.count("n_steps", n_steps)
    checks.rank("delta", delta)
    if TARGETS[bound].hard:
        rule = f"be -1 or 1 for {bound}"
        outputs = checks.where_valid("outputs", outputs, lambda x: abs(x) == 1, rule)
    outputs = checks.outputs(outputs)
    n_rows, n_voters = outputs.shape
    signed = outputs * checks.labels(labels, n_rows)[:, None].astype(outputs.dtype)
    mask, prior = checks.mask(mask, n_rows), checks.prior(prior, n_voters)
    signed = jnp.where(mask[:, None], signed, 1).astype(jnp.result_type(signed, prior))
    problem = Problem(signed, mask, prior.astype(signed.dtype), checks.delta(delta))
    return _minimize(problem, TARGETS[bound], operator.index(n_steps))


@functools.partial(jax.jit, static_argnames=("target", "n_steps"))
def _minimize(problem: Problem, target: Target, n_steps: int) -> Minimized:
    def search(start: Point) -> Minimized:
        point, slope = descend(functools.partial(target.objective, problem), start, n_steps)
        weights = point.weights(problem.prior)
        vote = margins(problem.signed, jnp.ones(len(problem.signed), weights.dtype), weights)
        bound, theta, concentration = target.report(problem, vote, weights)
        converged = (slope < _TOLERANCE) & (bound < 1)
        weights = jnp.where(jnp.isnan(bound), jnp.nan, weights)
        return Minimized(weights, bound, converged, theta, concentration)

    found = jax.vmap(search)(target.starts(problem, n_steps))
    return jax.tree.map(lambda leaf: leaf[found.bound.argmin()], found)
