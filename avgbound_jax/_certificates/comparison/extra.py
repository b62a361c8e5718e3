"""The rows of a comparison for the caller's own bounds."""

from collections.abc import Iterable, Mapping

import jax.numpy as jnp

from avgbound_jax._bounds.cells import check_signature, counts_voters, refuse_fixed_theta
from avgbound_jax._bounds.fixed import Bound, contract_of
from avgbound_jax._bounds.grid import N_DRAWS, THETAS, lowest_cell, searched_grid
from avgbound_jax._certificates.comparison.table import Row
from avgbound_jax._types import Floats

Extra = Bound | Iterable[Bound] | Mapping[str, Bound]


def named_bounds(extra: Extra) -> list[tuple[str, Bound]]:
    """Each bound with its key, or else with its function's name."""
    if isinstance(extra, Mapping):
        pairs = [(str(name), bound) for name, bound in extra.items()]
    else:
        bounds = extra if isinstance(extra, Iterable) and not isinstance(extra, str) else [extra]
        pairs = [(getattr(getattr(f, "func", f), "__name__", "extra"), f) for f in bounds]
    for _, bound in pairs:
        if not callable(bound):
            raise TypeError(
                "extra must hold functions of (margins, kl, theta, n_draws, delta), "
                f"got {bound!r:.60}"
            )
    return pairs


def extra_row(
    name: str, bound: Bound, margins: Floats, kl: float, n_voters: int, delta: float
) -> Row:
    """The lowest cell of `best_bound`'s grid. A cell that is NaN claims nothing."""
    try:
        check_signature(bound, {})
        refuse_fixed_theta(contract_of(bound).fixed_theta)
        second = float(n_voters) if counts_voters(bound) else kl
        # A fresh function, since `jit` would reuse a trace made before the bound's globals changed.
        grid = searched_grid(lambda *x: bound(*x), margins, second, THETAS, N_DRAWS, delta)
        value, theta, n = map(float, lowest_cell(grid, jnp.asarray(THETAS), jnp.asarray(N_DRAWS)))
        if not value >= 0:
            raise ValueError(f"bound must be 0 or more, got {value} at θ = {theta:.2f}, N = {n:g}")
    except Exception as error:
        error.add_note(f"This is from the extra bound {name!r}.")
        raise
    return Row(name, value, "comparison", theta, int(n), note="your own bound")
