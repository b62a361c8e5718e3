"""Any function of (margins, kl, θ, N, δ), called once for each cell of a grid."""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from avgbound_jax._bounds.fixed import Bound, calls_fixed_theta, contract_of
from avgbound_jax._primitives.precision import is_traced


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


def cell_by_cell(
    bound: Bound,
    margins: Array,
    kl: Array,
    thetas: Array,
    sizes: Array,
    delta: Array,
    options: dict[str, Array],
    searched: bool,
) -> Array:
    """The grid of a bound: compiled if JAX can trace it, and otherwise by a loop in Python."""
    check_signature(bound, options)
    arguments = margins, kl, thetas, sizes, delta, options
    try:
        grid = _compiled(bound, searched, *arguments)
    except (TypeError, IndexError) as error:
        if is_traced(arguments):
            error.add_note("JAX must trace this bound: write it with jax.numpy, and without `if`.")
            raise
        return _looped(bound, *jax.device_get(arguments))
    # The cells were traced, so bad input made NaN of them. A direct call raises and names it.
    failed = [(0, 0)] if is_traced(grid) else np.argwhere(np.isnan(grid))[:1]
    for row, column in failed:
        bound(margins, kl, thetas[row], sizes[column], delta, **options)
    return grid


@functools.partial(jax.jit, static_argnames=("bound", "searched"))
def _compiled(
    bound: Bound,
    searched: bool,
    margins: Array,
    kl: Array,
    thetas: Array,
    sizes: Array,
    delta: Array,
    options: dict[str, Array],
) -> Array:
    def cell(theta: Array, n: Array) -> Array:
        return bound(margins, kl, theta, n, delta, **options)

    refuse_fixed_theta(searched and calls_fixed_theta(cell, thetas[0], sizes[0]))
    grid = jax.lax.map(lambda theta: jax.vmap(cell, (None, 0))(theta, sizes), thetas)
    # A caller's comparisons are false for NaN, which would turn bad input into a low bound.
    bad = jnp.isnan(margins).any(where=options.get("mask")) | jnp.isnan(kl).any() | jnp.isnan(delta)
    bad |= jnp.isnan(thetas)[:, None] | jnp.isnan(sizes)[None]
    return jnp.where(bad.reshape(bad.shape + (1,) * (grid.ndim - 2)), jnp.nan, grid)


def _looped(
    bound: Bound,
    margins: np.ndarray,
    kl: np.ndarray,
    thetas: np.ndarray,
    sizes: np.ndarray,
    delta: np.ndarray,
    options: dict[str, np.ndarray],
) -> Array:
    draws = [int(n) for n in sizes]
    rows = [[bound(margins, kl[()], t, n, delta[()], **options) for n in draws] for t in thetas]
    return jnp.asarray(np.array(rows, margins.dtype))
