"""A bound over a grid of (θ, N), and the search for its best cell."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.bounds.contracts import (
    Bound,
    Cells,
    cell_by_cell,
    contract_of,
    refuse_fixed_theta,
)
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import floating

# The default grid of a search. Each θ is just short of a round number, since L(θ) counts a margin
# that equals θ.
THETAS = np.arange(1, 101) / 100 - 1e-5
N_DRAWS = np.unique(np.rint(2 ** (np.arange(57) / 4)))


class BestBound(NamedTuple):
    """The lowest cell of a grid: its `bound`, `theta` and `n_draws`."""

    bound: Array
    theta: Array
    n_draws: Array


def bound_grid(
    bound: Bound,
    margins: ArrayLike,
    kl: ArrayLike,
    thetas: ArrayLike,
    n_draws: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    mask: ArrayLike | None = None,
    bins: int | None = None,
) -> Array:
    """`bound(margins, kl, θ, N, delta)` at every θ and N, shaped (len(thetas), len(n_draws)).

    No array of m × θ × N values is built. A bound may `declare` a faster way to its grid. That of
    `exact_averaging_bound` bins the margins, erring upward, so that a `vmap` over seeds uses one
    table of tails and becomes a matrix product. Cells are then at most 1e-3 above the bound itself.

    Args:
        bound: a bound of this library, or your own with the same arguments. Static under `jit`.
            It is compiled once, so it must not read a global that changes later. Outside `jit` it
            may use NumPy or SciPy, and is then called once for each cell.
        margins: (m,) margins.
        kl: the bound's second argument: KL, or M for `margin_bound`.
        thetas: a vector of θ > 0.
        n_draws: a vector of whole N ≥ 1.
        delta: the chance δ that the bound fails.
        mask: (m,) booleans, False for padding rows.
        bins: how many bins the exact bound uses. The default suits the largest N, or N up to
            16,384 if `n_draws` is traced. Past that, pass about 24√N to keep within 1e-3.

    Returns:
        The bounds, with a row for each θ and a column for each N.

    >>> from avgbound_jax import exact_averaging_bound
    >>> thetas, n_draws = jnp.array([0.1, 0.2]), jnp.array([10, 100, 1000])
    >>> bound_grid(exact_averaging_bound, jnp.full(500, 0.5), 0.1, thetas, n_draws).shape
    (2, 3)
    """
    return searched_grid(bound, margins, kl, thetas, n_draws, delta, mask, bins, searched=False)


def best_bound(
    bound: Bound,
    margins: ArrayLike,
    kl: ArrayLike,
    thetas: ArrayLike | None = None,
    n_draws: ArrayLike | None = None,
    delta: ArrayLike = 0.05,
    *,
    mask: ArrayLike | None = None,
) -> BestBound:
    """The lowest cell of `bound_grid`. The bound must hold for all (θ, N) at once.

    A bound that declares `fixed_theta` is refused, even inside your own function, provided that
    JAX can trace it.

    The default grid has 100 values of θ in (0, 1], each just short of a round number because
    L(θ) counts a margin equal to θ, and N from 1 to 16,384 in steps of about 19%.

    Args:
        bound: a bound with the arguments of `averaging_bound`. Static under `jit`.
        margins: (m,) margins of the vote.
        kl: the bound's second argument.
        thetas: a vector of θ, or None for the default.
        n_draws: a vector of whole N ≥ 1, or None for the default.
        delta: the chance δ that the bound fails.
        mask: (m,) booleans, False for padding rows.

    Returns:
        The lowest `bound`, with its `theta` and `n_draws`.

    >>> from avgbound_jax import averaging_bound
    >>> best = best_bound(averaging_bound, jnp.full(100_000, 0.5), 0.1)
    >>> round(float(best.bound), 3), round(float(best.theta), 2), int(best.n_draws)
    (0.018, 0.5, 256)
    """
    thetas = THETAS.astype(floating(margins).dtype) if thetas is None else thetas
    n_draws = N_DRAWS if n_draws is None else n_draws
    grid = searched_grid(bound, margins, kl, thetas, n_draws, delta, mask)
    best = lowest_cell(grid, floating(thetas), checks.draws(n_draws).astype(jnp.int32))
    return best._replace(bound=grid.min())  # NaN in any cell shows.


def lowest_cell(grid: Array, thetas: Array, n_draws: Array) -> BestBound:
    """The lowest cell that is not NaN, if there is one."""
    if grid.ndim != 2:
        raise ValueError(f"bound must return one number, got the shape {grid.shape[2:]}")
    row, column = jnp.unravel_index(jnp.where(jnp.isnan(grid), jnp.inf, grid).argmin(), grid.shape)
    return BestBound(grid[row, column], thetas[row], n_draws[column])


def checked_axes(thetas: ArrayLike, n_draws: ArrayLike, like: Array) -> tuple[Array, Array]:
    """A grid's θ, and its N in the dtype of `like`."""
    checks.rank("thetas", thetas, "thetas")
    checks.rank("n_draws", n_draws, "n_draws")
    return checks.positive("thetas", thetas), checks.count("n_draws", n_draws).astype(like.dtype)


def searched_grid(
    bound: Bound,
    margins: ArrayLike,
    kl: ArrayLike,
    thetas: ArrayLike,
    n_draws: ArrayLike,
    delta: ArrayLike,
    mask: ArrayLike | None = None,
    bins: int | None = None,
    searched: bool = True,
) -> Array:
    """`bound_grid`. If it is to be `searched`, a bound that needs θ fixed in advance is refused."""
    checks.rank("delta", delta)
    with jax.ensure_compile_time_eval():  # What is concrete stays so, for the bound's own checks.
        margins, kl = checks.margins(margins), checks.non_negative("kl", kl)
        thetas, sizes = checked_axes(thetas, n_draws, margins)
        rows = checks.mask(mask, len(margins))
    contract = contract_of(bound)
    refuse_fixed_theta(searched and contract.fixed_theta)
    if contract.grid is not None:
        return contract.grid(margins, kl, thetas, sizes, delta, mask=rows, bins=bins)
    options = {} if mask is None else {"mask": rows}
    cells = Cells(margins, kl, thetas, sizes, checks.delta(delta), options)
    return cell_by_cell(bound, cells, searched)
