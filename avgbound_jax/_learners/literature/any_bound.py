"""The weights that minimise any bound of (margins, kl, θ, N, δ), without its gradient.

A bound that counts the margins below θ has no gradient in them. So each round probes the bound for
the loss that it charges a row at each margin, and for its price on the KL, and descends on a
blurred copy of that loss. For a bound that is concave in its mean loss and its KL, as kl⁻¹ is, this
is the alternation of Thiemann et al. (2017).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from avgbound_jax._bounds.cells import counts_voters
from avgbound_jax._bounds.fixed import Bound
from avgbound_jax._bounds.grid import N_DRAWS, THETAS, BestBound, lowest_cell, searched_grid
from avgbound_jax._learners.literature.moments import mirror_steps
from avgbound_jax._learners.literature.problem import Problem
from avgbound_jax._primitives.divergences import kl_divergence
from avgbound_jax._primitives.margins import row_mean

_KNOTS = np.linspace(-1, 1, 129)  # The margins at which the loss is probed.
_PROBED = 32  # One row in this many is moved to a knot.
_STARTS = np.searchsorted(THETAS, [0.03, 0.07, 0.15, 0.3, 0.5, 0.8]).astype(np.int32)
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
    by_count = counts_voters(bound)
    thetas, sizes, knots, blurs = (
        jnp.asarray(x, prior.dtype) for x in (THETAS, N_DRAWS, _KNOTS, _BLURS)
    )

    def terms(weights: Array) -> tuple[Array, Array]:
        kl = kl_divergence(weights, prior)
        return problem.margins(weights), jnp.full_like(kl, len(prior)) if by_count else kl

    def descend(logits: Array, losses: Array, price: Array, rows: Array, columns: Array) -> _Vote:
        """Minimises the mean of `losses` plus the priced KL, and takes the best of these cells."""

        def objective(q: Array, kl: Array) -> Array:
            loss = row_mean(_interpolated(losses, problem.smooth_margins(q)), problem.mask)
            return loss + price * (kl + 1)

        end, steps = mirror_steps(objective, prior, logits, n_steps)
        rows, columns = jnp.clip(rows, 0, len(thetas) - 1), jnp.clip(columns, 0, len(sizes) - 1)
        grid = searched_grid(bound, *terms(end.weights), thetas[rows], sizes[columns], delta, mask)
        return _Vote(end.logits, end.weights, steps < n_steps, *lowest_cell(grid, rows, columns))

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
        grid = searched_grid(bound, *terms(weights), thetas, sizes, delta, mask)
        return lowest_cell(jnp.where(grid < 0, jnp.nan, grid), thetas, sizes)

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
