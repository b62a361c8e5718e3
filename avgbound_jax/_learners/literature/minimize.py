"""Weights that minimise a published bound, or the caller's, on the rows themselves."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax._bounds.exact import exact_averaging_bound
from avgbound_jax._bounds.fixed import Bound
from avgbound_jax._bounds.literature import second_order
from avgbound_jax._bounds.literature.bernstein import bennett_bound, unexpected_bernstein_bound
from avgbound_jax._bounds.literature.dirichlet import Tuned, not_used
from avgbound_jax._bounds.literature.disagreement import c_bound
from avgbound_jax._bounds.literature.first_order import first_order_bound
from avgbound_jax._bounds.literature.joint import joint_c_bound
from avgbound_jax._bounds.literature.offset import split_kl_bound
from avgbound_jax._bounds.literature.risks import margin_risks
from avgbound_jax._bounds.paper import averaging_bound
from avgbound_jax._learners.literature.any_bound import minimize_any
from avgbound_jax._learners.literature.dirichlet import SEARCHES, minimize_dirichlet
from avgbound_jax._learners.literature.moments import mirror_descent
from avgbound_jax._learners.literature.problem import Problem
from avgbound_jax._primitives import checks, classes
from avgbound_jax._primitives.divergences import kl_divergence
from avgbound_jax._primitives.precision import alike

_TOLERANCE = 1e-2

# Each bound on moments, with the risks that it takes before the KL, m and δ.
_MOMENTS: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "first_order": (first_order_bound, ("gibbs",)),
    "tandem": (second_order.tandem_bound, ("tandem",)),
    "chebyshev_cantelli": (second_order.chebyshev_cantelli_bound, ("gibbs", "tandem")),
    "bennett": (bennett_bound, ("gibbs", "tandem")),
    "unexpected_bernstein": (unexpected_bernstein_bound, ("gibbs", "tandem")),
    "split_kl": (split_kl_bound, ("gibbs", "tandem")),
    "c": (c_bound, ("gibbs", "disagreement")),
    "joint_c": (joint_c_bound, ("gibbs", "disagreement")),
}
_DIRICHLET = tuple(SEARCHES)
_AVERAGING: dict[str, Bound] = {
    "averaging": averaging_bound,
    "exact_averaging": exact_averaging_bound,
}
_NAMES = (*_MOMENTS, *_DIRICHLET, *_AVERAGING)


class Minimized(NamedTuple):
    """What `minimize_bound` found.

    Attributes:
        weights: (M,) the vote, summing to 1.
        bound: the bound at these weights, valid whether or not the search converged.
        converged: whether the search ended at a stationary point, which may be a local minimum,
            with a bound below 1. If not, raise `n_steps`, or try another bound.
        theta: θ, for a bound that has one. A Dirichlet margin bound is at δ/64 to pay for it.
        concentration: K, for the Dirichlet bounds.
        n_draws: N, for an averaging bound or your own. A parameter that the bound lacks is NaN, or
            infinity under `jax_debug_nans`.
    """

    weights: Array
    bound: Array
    converged: Array
    theta: Array
    concentration: Array
    n_draws: Array


def minimize_bound(
    outputs: ArrayLike,
    labels: ArrayLike,
    bound: str | Bound = "tandem",
    *,
    prior: ArrayLike | None = None,
    delta: ArrayLike = 0.05,
    mask: ArrayLike | None = None,
    n_steps: int = 500,
    n_classes: int | None = None,
) -> Minimized:
    """Minimises a published bound, or your own, over the weights, by descent from a few starts.

    The voters must not have seen these rows. Each bound holds for all weights at once, so the
    search is free, but the best of K bounds needs δ/K.

    Args:
        outputs: the voters' outputs, as for `margins`; hard voters for the Dirichlet bounds.
        labels: (m,) labels in {-1, 1}, or from 0 to C − 1 with `n_classes`.
        bound: "first_order", "tandem", "chebyshev_cantelli", "bennett", "unexpected_bernstein",
            "split_kl", "c", "joint_c", "dirichlet_margin", "exact_dirichlet_margin" for its lower
            form with Beta tails, "averaging" for equation (23), "exact_averaging", or
            "stochastic_dirichlet", which bounds a randomised vote. Or a JAX function of (margins,
            kl, theta, n_draws, delta) that holds for all θ and N at once. It needs no gradient, and
            the result is its lowest cell on `best_bound`'s grid. Static under `jit`.
        prior: (M,) non-negative, normalised here; None is uniform.
        delta: the chance δ that the bound fails.
        mask: (m,) booleans, False for padding rows.
        n_steps: the most steps of one descent. Static under `jit`.
        n_classes: C, static under `jit`. The bounds then take the margin 2f − 1.

    Returns:
        The `weights`, their `bound`, `converged`, and the `theta`, `concentration` and `n_draws`
        used.

    >>> outputs = jnp.where(jnp.arange(1000)[:, None] < jnp.array([100, 400]), -1, 1)
    >>> found = minimize_bound(outputs, jnp.ones(1000), "first_order")
    >>> round(float(found.weights[0]), 3), round(float(found.bound), 3), bool(found.converged)
    (1.0, 0.283, True)
    """
    if not (callable(bound) or (isinstance(bound, str) and bound in _NAMES)):
        names = ", ".join(_NAMES)
        raise ValueError(f"bound must be one of the names {names}, or a function; got {bound!r}")
    checks.rank("delta", delta)
    n_classes = classes.class_count(n_classes)
    if bound in _DIRICHLET and n_classes is None:
        rule = f"be -1 or 1 for {bound}"
        outputs = checks.where_valid("outputs", outputs, lambda x: abs(x) == 1, rule)
    elif bound in _DIRICHLET:
        checks.shape("outputs", outputs, (None, None), f"be class indices for {bound}")
    outputs = classes.checked_outputs(outputs, n_classes)
    n_rows, n_voters = outputs.shape[:2]
    labels = classes.checked_labels(labels, n_rows, n_classes, mask)
    signed = classes.voter_margins(outputs, labels, n_classes)
    rows, prior = checks.mask(mask, n_rows), checks.prior(prior, n_voters)
    signed, prior = alike(jnp.where(rows[:, None], signed, 1), prior)
    problem = Problem(signed, rows, prior, checks.delta(delta).astype(prior.dtype))
    bound = _AVERAGING.get(bound, bound) if isinstance(bound, str) else bound
    return _minimize(problem, bound, mask is not None, checks.size("n_steps", n_steps))


@functools.partial(jax.jit, static_argnames=("bound", "masked", "n_steps"))
def _minimize(problem: Problem, bound: str | Bound, masked: bool, n_steps: int) -> Minimized:
    n_draws = unused = not_used(problem.delta)
    if callable(bound):
        weights, settled, (value, theta, n_draws) = minimize_any(problem, bound, masked, n_steps)
        tuned = Tuned(value, theta, unused)
    else:
        weights, slope, tuned = (
            _minimize_moments(problem, bound, n_steps)
            if bound in _MOMENTS
            else minimize_dirichlet(problem, bound, n_steps)
        )
        settled = slope < _TOLERANCE
    weights = jnp.where(jnp.isnan(tuned.bound), jnp.nan, weights)
    return Minimized(weights, tuned.bound, settled & (tuned.bound < 1), *tuned[1:], n_draws)


def _minimize_moments(problem: Problem, name: str, n_steps: int) -> tuple[Array, Array, Tuned]:
    bound, fields = _MOMENTS[name]

    def at(margins: Array, kl: Array) -> Array:
        risks = margin_risks(margins, problem.mask)._asdict()
        return bound(*(risks[field] for field in fields), kl, problem.n_rows, problem.delta)

    weights, slope = mirror_descent(
        lambda q, kl: at(problem.smooth_margins(q), kl),
        problem.prior,
        problem.shortfalls(),
        n_steps,
    )
    value = at(problem.margins(weights), kl_divergence(weights, problem.prior))
    return weights, slope, Tuned(value, not_used(value), not_used(value))
