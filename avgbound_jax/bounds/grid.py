"""A bound over a grid of (θ, N), and the search for its best cell.

Grids and searches call any bound of (margins, kl, θ, N, δ), and heed what it declares.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import ClosedJaxpr, Jaxpr
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import floating, is_traced

Bound = Callable[..., Array]
Declared = TypeVar("Declared", bound=Callable[..., Any])

_FIXED_THETA = "theta_fixed_in_advance"


class Contract(NamedTuple):
    """The options of `declare`."""

    counts_voters: bool = False
    fixed_theta: bool = False
    grid: Bound | None = None


def declare(
    *, counts_voters: bool = False, fixed_theta: bool = False, grid: Bound | None = None
) -> Callable[[Declared], Declared]:
    """A decorator that tells grids, searches and `check_bound` how to treat a bound.

    The declaration passes through `jax.jit` and `functools.partial`. A function of your own that
    calls a declared bound is a new bound, and inherits only `fixed_theta`, where JAX can trace it.
    An undeclared bound holds for all θ and N, is computed cell by cell, and counts voters only if
    its second parameter is named `n_voters`.

    Args:
        counts_voters: the second argument is M, the size of the pool, and not the KL.
        fixed_theta: it holds for one θ fixed in advance, so a search over θ refuses it.
        grid: a faster way to all the cells, with the arguments of `bound_grid` after the first.

    >>> @declare(fixed_theta=True)
    ... def narrow_margins(margins, kl, theta, n_draws, delta):
    ...     return (margins <= theta).mean()
    >>> contract_of(jax.jit(narrow_margins)).fixed_theta
    True
    """

    def decorate(bound: Declared) -> Declared:
        @functools.wraps(bound)
        def declared(*arguments: Any, **options: Any) -> Any:
            value = bound(*arguments, **options)
            is_marked = fixed_theta and is_traced(value)
            return checkpoint_name(value, _FIXED_THETA) if is_marked else value

        vars(declared)["_declared"] = declared, Contract(counts_voters, fixed_theta, grid)
        return cast(Declared, declared)

    return decorate


def contract_of(bound: Any) -> Contract:
    """What was declared of `bound`, or what holds of a bound that declares nothing."""
    if isinstance(bound, functools.partial) and not bound.args:
        contract = contract_of(bound.func)
        return contract._replace(grid=None) if bound.keywords else contract
    if isinstance(bound, jax.stages.Wrapped) and hasattr(bound, "__wrapped__"):
        return contract_of(bound.__wrapped__)
    if hasattr(bound, "_declared"):
        # `functools.wraps` copies the attribute to a function that may compute something else.
        owner, contract = bound._declared
        return contract if owner is bound else contract._replace(grid=None)
    return Contract(counts_voters=list(inspect.signature(bound).parameters)[1:2] == ["n_voters"])


def calls_fixed_theta(bound: Bound, *arguments: Any) -> bool:
    """Whether tracing `bound(*arguments)` reaches a bound that declares `fixed_theta`."""

    def reaches(program: Any) -> bool:
        if not isinstance(program, ClosedJaxpr | Jaxpr):
            return isinstance(program, str) and program == _FIXED_THETA
        return any(reaches(part) for step in program.eqns for part in jax.tree.leaves(step.params))

    return reaches(jax.make_jaxpr(bound)(*arguments))


def check_signature(bound: Bound, options: dict[str, Array]) -> None:
    try:
        inspect.signature(bound).bind(*range(5), **options)
    except TypeError as error:
        masked = ", and mask as a keyword to leave padding rows out" if options else ""
        message = f"bound must take (margins, kl, theta, n_draws, delta){masked}: {error}"
        raise TypeError(message) from None


def counts_voters(bound: Bound) -> bool:
    """Whether the bound's second argument is M, as in `margin_bound`, and not the KL."""
    if list(inspect.signature(bound).parameters)[1:2] == ["weights"]:
        raise TypeError(
            "bound must take kl as its second argument, not weights: pass the same formula as a "
            "function of KL, which for entropy_bound is averaging_bound"
        )
    return contract_of(bound).counts_voters


def refuse_fixed_theta(is_fixed: bool) -> None:
    if is_fixed:
        raise ValueError(
            "this bound holds for one theta fixed in advance: search averaging_bound, or take the "
            "lowest cell of bound_grid with delta divided by the number of cells"
        )


class Cells(NamedTuple):
    """The checked arguments of a grid. `options` holds the mask, if the caller gave one."""

    margins: Any
    kl: Any
    thetas: Any
    sizes: Any
    delta: Any
    options: dict[str, Any]

    def at(self, bound: Bound, theta: Any, n_draws: Any) -> Array:
        return bound(self.margins, self.kl, theta, n_draws, self.delta, **self.options)


def cell_by_cell(bound: Bound, cells: Cells, searched: bool) -> Array:
    """The grid of a bound: compiled if JAX can trace it, and otherwise by a loop in Python."""
    check_signature(bound, cells.options)
    try:
        grid = _compiled(bound, cells, searched)
    except (TypeError, IndexError) as error:
        if is_traced(cells):
            error.add_note("JAX must trace this bound: write it with jax.numpy, and without `if`.")
            raise
        host = jax.tree.map(lambda leaf: np.asarray(leaf)[()], cells)
        rows = [[host.at(bound, theta, int(n)) for n in host.sizes] for theta in host.thetas]
        return jnp.asarray(np.array(rows, host.margins.dtype))
    # The cells were traced, so bad input made NaN of them. A direct call raises and names it.
    for row, column in [(0, 0)] if is_traced(grid) else np.argwhere(np.isnan(grid))[:1]:
        cells.at(bound, cells.thetas[row], cells.sizes[column])
    return grid


@functools.partial(jax.jit, static_argnames=("bound", "searched"))
def _compiled(bound: Bound, cells: Cells, searched: bool) -> Array:
    (margins, kl, thetas, sizes, delta, options), cell = cells, functools.partial(cells.at, bound)
    refuse_fixed_theta(searched and calls_fixed_theta(cell, thetas[0], sizes[0]))
    grid = jax.lax.map(lambda theta: jax.vmap(cell, (None, 0))(theta, sizes), thetas)
    # A caller's comparisons are false for NaN, which would turn bad input into a low bound.
    bad = jnp.isnan(margins).any(where=options.get("mask")) | jnp.isnan(kl).any() | jnp.isnan(delta)
    bad |= jnp.isnan(thetas)[:, None] | jnp.isnan(sizes)[None]
    return jnp.where(bad.reshape(bad.shape + (1,) * (grid.ndim - 2)), jnp.nan, grid)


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
