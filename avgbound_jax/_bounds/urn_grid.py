"""The exact averaging bound under the urn prior, over a grid of (θ, N)."""

import math

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax._bounds.exact import bin_count, binned_grid
from avgbound_jax._bounds.grid import checked_axes
from avgbound_jax._primitives import checks
from avgbound_jax._primitives.precision import alike, floating
from avgbound_jax._primitives.sharded_batch import shard_by_shard
from avgbound_jax._primitives.urn import rounding_error, urn_divergences


@shard_by_shard
def urn_bound_grid(
    margins: ArrayLike,
    weights: ArrayLike,
    thetas: ArrayLike,
    n_draws: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    prior: ArrayLike | None = None,
    concentrations: ArrayLike | tuple[float, ...] = (1, 4, 16, 64, 256, 1024, 4096, math.inf),
    mask: ArrayLike | None = None,
    bins: int | None = None,
) -> Array:
    """`bound_grid` of `exact_averaging_bound`, with the urn's divergence D in place of N·KL.

        kl⁻¹(meanᵢ T(wᵢ), (min over B of D + ln(ξ(m)·n·N(N+1)²/δ)) / m) / T(½)

    Each of the n concentrations B has the share δ/n, so every cell holds for all weights, θ, N and
    B at once, and the lowest cell is a bound. D grows like ln N, which lets a large N pay off.

    Args:
        margins: (m,) margins of the vote with these weights.
        weights: (M,) non-negative, normalised here.
        thetas: a vector of θ > 0.
        n_draws: a vector of whole N ≥ 1.
        delta: the chance δ that some cell fails.
        prior: (M,) non-negative, normalised here; None is uniform.
        concentrations: a vector of B > 0, chosen without the rows. Infinity is the product prior.
        mask: (m,) booleans, False for padding rows.
        bins: as for `bound_grid`.

    Returns:
        The bounds, with a row for each θ and a column for each N.

    >>> import jax.numpy as jnp
    >>> grid = urn_bound_grid(jnp.full(500, 0.5), jnp.array([9, 1]), [0.1, 0.2], [10, 100, 1000])
    >>> grid.shape, round(float(grid.min()), 2)
    ((2, 3), 0.05)
    """
    checks.rank("delta", delta)
    if isinstance(concentrations, tuple):
        concentrations = np.array(concentrations, floating(margins).dtype)
    checks.rank("concentrations", concentrations, "concentrations")
    urns = checks.where_valid("concentrations", concentrations, lambda b: b > 0, "be positive")
    weights = checks.distribution("weights", weights)
    margins, q, p = alike(checks.margins(margins), weights, checks.prior(prior, len(weights)))
    (thetas, sizes), rows = checked_axes(thetas, n_draws, q), checks.mask(mask, len(margins))
    divergences = urn_divergences(q, p, sizes, urns.astype(q.dtype)).min(1) + rounding_error(sizes)
    log_share = checks.log_delta(delta) - math.log(len(urns))
    return binned_grid(
        margins, rows, divergences, thetas, sizes, log_share, bin_count(bins, n_draws)
    )
