"""Weights that minimise a published bound, or the caller's, on the rows themselves.

A bound that counts the margins below θ has no gradient in them. So each round probes the bound for
the loss that it charges a row at each margin, and for its price on the KL, and descends on a
blurred copy of that loss. For a bound that is concave in its mean loss and its KL, as kl⁻¹ is, this
is the alternation of Thiemann et al. (2017).
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.bounds import grid
from avgbound_jax.bounds.catalogue import CATALOGUE, moments_of
from avgbound_jax.bounds.exact import exact_averaging_bound
from avgbound_jax.bounds.grid import BestBound, Bound, lowest_cell, searched_grid
from avgbound_jax.bounds.paper import averaging_bound
from avgbound_jax.bounds.published.margin import Tuned, not_used
from avgbound_jax.learners import published_search
from avgbound_jax.learners.published_search import Problem, mirror_descent
from avgbound_jax.primitives import checks, voting
from avgbound_jax.primitives.checks import alike
from avgbound_jax.primitives.divergences import kl_divergence
from avgbound_jax.primitives.voting import row_mean

_KNOTS = np.linspace(-1, 1, 129)  # The margins at which the loss is probed.
_PROBED = 32  # One row in this many is moved to a knot.
_STARTS = np.searchsorted(grid.THETAS, [0.03, 0.07, 0.15, 0.3, 0.5, 0.8]).astype(np.int32)
_NEARBY = np.array([-6, -2, -1, 0, 1, 2, 6], np.int32)  # How far a round may move on the grid.
_BLURS = np.array([0.3, 0.2, 0.15, 0.1, 0.07, 0.05, 0.03, 0.02])  # As fractions of θ, by round.


class _Vote(NamedTuple):
    logits: Array
    weights: Array
    settled: Array
    bound: Array
    row: Array  # The index of θ in `THETAS`.
    column: Array  # The index of N in `N_DRAWS`.


def minimize_any(
    problem: Problem, bound: Bound, masked: bool, n_steps: int
) -> tuple[Array, Array, BestBound]:
    """The best of a few searches: its weights, whether its descent came to rest, and its bound."""
    prior, delta, mask = problem.prior, problem.delta, problem.mask if masked else None
    by_count = grid.counts_voters(bound)
    thetas, sizes, knots, blurs = (
        jnp.asarray(x, prior.dtype) for x in (grid.THETAS, grid.N_DRAWS, _KNOTS, _BLURS)
    )

    def terms(weights: Array) -> tuple[Array, Array]:
        kl = kl_divergence(weights, prior)
        return problem.margins(weights), jnp.full_like(kl, len(prior)) if by_count else kl

    def descend(logits: Array, losses: Array, price: Array, rows: Array, columns: Array) -> _Vote:
        """Minimises the mean of `losses` plus the priced KL, and takes the best of these cells."""

        def objective(q: Array, kl: Array) -> Array:
            loss = row_mean(_interpolated(losses, problem.smooth_margins(q)), problem.mask)
            return loss + price * (kl + 1)

        end, steps = published_search.mirror_steps(objective, prior, logits, n_steps)
        rows, columns = jnp.clip(rows, 0, len(thetas) - 1), jnp.clip(columns, 0, len(sizes) - 1)
        cells = searched_grid(bound, *terms(end.weights), thetas[rows], sizes[columns], delta, mask)
        return _Vote(end.logits, end.weights, steps < n_steps, *lowest_cell(cells, rows, columns))

    def start(row: Array) -> _Vote:
        """A logistic fit at the margin θ, where the KL costs about what N draws would."""
        losses = jax.nn.softplus(4 * (1 - knots / thetas[row])) / 4
        price = 1 / (thetas[row] ** 2 * problem.n_rows)
        columns = jnp.arange(0, len(sizes), 2, dtype=jnp.int32)
        return descend(jnp.zeros_like(prior), losses, price, row + _NEARBY, columns)

    def improve(old: _Vote, blur: Array) -> tuple[_Vote, None]:
        theta, options = thetas[old.row], {"mask": mask} if masked else {}

        def at(margins: Array, kl: Array) -> Array:
            return bound(margins, kl, theta, sizes[old.column], delta, **options)

        losses, price = _probe(at, *terms(old.weights), problem.mask, knots)
        window = jax.nn.softmax(-(((knots[:, None] - knots[None]) / (blur * theta)) ** 2))
        losses = jnp.matmul(window, losses, precision="highest")
        new = descend(old.logits, losses, price, old.row + _NEARBY, old.column + _NEARBY)
        return jax.tree.map(lambda a, b: jnp.where(new.bound <= old.bound, a, b), new, old), None

    def on_whole_grid(weights: Array) -> BestBound:
        cells = searched_grid(bound, *terms(weights), thetas, sizes, delta, mask)
        return lowest_cell(jnp.where(cells < 0, jnp.nan, cells), thetas, sizes)

    ends = jax.lax.map(lambda row: jax.lax.scan(improve, start(row), blurs)[0], _STARTS)
    best = jnp.nanargmin(ends.bound)
    finalists = jnp.stack([ends.weights[best], prior])
    cells = jax.lax.map(on_whole_grid, finalists)
    winner = jnp.nanargmin(cells.bound)
    return finalists[winner], ends.settled[best], jax.tree.map(lambda x: x[winner], cells)


def _probe(
    at: Callable[[Array, Array], Array], margins: Array, kl: Array, mask: Array, knots: Array
) -> tuple[Array, Array]:
    """The bound's slope in the fraction of rows at each knot, and its slope in the KL."""
    moved = mask & (mask.cumsum() % _PROBED == 1)
    values = jax.lax.map(lambda knot: at(jnp.where(moved, knot, margins), kl), knots, batch_size=43)
    fraction = row_mean(moved.astype(kl.dtype), mask)
    step = (kl + 1) / 16
    price = (at(margins, kl + step) - at(margins, kl)) / step
    return (values - values.min()) / fraction, jnp.maximum(price, 1e-9)


def _interpolated(losses: Array, margins: Array) -> Array:
    position = (margins + 1) * (len(losses) - 1) / 2
    left = jnp.clip(position.astype(jnp.int32), 0, len(losses) - 2)
    return losses[left] + (position - left.astype(position.dtype)) * jnp.diff(losses)[left]


_TOLERANCE = 1e-2

_MOMENTS = tuple(name for name, entry in CATALOGUE.items() if entry.on_moments)
_DIRICHLET = tuple(published_search.SEARCHES)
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
        bound: "first_order", "first_order_lambda", "tandem", "chebyshev_cantelli", "bennett",
            "unexpected_bernstein", "split_kl", "disagreement", "c", "joint_c",
            "dirichlet_margin", "exact_dirichlet_margin" for its lower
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
    n_classes = voting.class_count(n_classes)
    if bound in _DIRICHLET and n_classes is None:
        rule = f"be -1 or 1 for {bound}"
        outputs = checks.where_valid("outputs", outputs, lambda x: abs(x) == 1, rule)
    elif bound in _DIRICHLET:
        checks.shape("outputs", outputs, (None, None), f"be class indices for {bound}")
    outputs = voting.checked_outputs(outputs, n_classes)
    n_rows, n_voters = outputs.shape[:2]
    labels = voting.checked_labels(labels, n_rows, n_classes, mask)
    signed = voting.voter_margins(outputs, labels, n_classes)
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
            else published_search.minimize_dirichlet(problem, bound, n_steps)
        )
        settled = slope < _TOLERANCE
    weights = jnp.where(jnp.isnan(tuned.bound), jnp.nan, weights)
    return Minimized(weights, tuned.bound, settled & (tuned.bound < 1), *tuned[1:], n_draws)


def _minimize_moments(problem: Problem, name: str, n_steps: int) -> tuple[Array, Array, Tuned]:
    def at(margins: Array, kl: Array) -> Array:
        return CATALOGUE[name].at(moments_of(margins, problem.mask, kl, problem.delta))

    weights, slope = mirror_descent(
        lambda q, kl: at(problem.smooth_margins(q), kl),
        problem.prior,
        problem.shortfalls(),
        n_steps,
    )
    value = at(problem.margins(weights), kl_divergence(weights, problem.prior))
    return weights, slope, Tuned(value, not_used(value), not_used(value))
