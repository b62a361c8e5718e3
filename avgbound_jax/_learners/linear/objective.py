"""The exact averaging bound as the objective of a search over Gaussian posteriors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax._bounds.exact import wrong_draws
from avgbound_jax._bounds.paper import log_paper_share
from avgbound_jax._primitives import checks
from avgbound_jax._primitives.divergences import log_xi
from avgbound_jax._primitives.gaussian import Posterior, signed_rows, unit_rows
from avgbound_jax._primitives.kl_inverse import kl_inverse
from avgbound_jax._primitives.margins import row_mean
from avgbound_jax._primitives.tails import binomial_tail

# At θ = 1 these charge a loss when any draw is wrong. N·KL seldom lets a larger N win.
N_DRAWS = (1, 2, 3, 4)


class GaussianFit(NamedTuple):
    """The result of `learn_gaussian` or `stabilize`.

    Attributes:
        posterior: the posterior with the lowest bound found.
        bound: its `exact_averaging_bound`. `certify` divides δ better, and usually gives less.
        n_draws: the N of that bound.
        converged: whether the search came to rest within its steps, or its range of scales.
    """

    posterior: Posterior
    bound: Array
    n_draws: Array
    converged: Array


class Event(NamedTuple):
    """One event of the bound, or a stack of them.

    Attributes:
        n_draws: N.
        n_wrong: k.
        nats: the price of the event's share of δ, with ln ξ(m) in the kl form.
        slope: λ of Catoni's form, or 0 for the kl form.
    """

    n_draws: Array
    n_wrong: Array
    nats: Array
    slope: Array

    def bound(self, margins: Array, mask: Array, kl: Array) -> Array:
        n, k, nats, slope = self
        # A tie rides along as a last row, so that the tail is compiled once.
        tails = binomial_tail(jnp.clip((1 - jnp.pad(margins, (0, 1))) / 2, 0, 1), n, k)
        loss, budget = jnp.minimum(row_mean(tails[:-1], mask), 1), (n * kl + nats) / mask.sum()
        catoni = jnp.expm1(-slope * loss - budget) / jnp.expm1(-jnp.where(slope > 0, slope, 1))
        return jnp.where(slope > 0, catoni, kl_inverse(loss, budget)) / tails[-1]


def checked_problem(
    features: ArrayLike,
    labels: ArrayLike,
    theta: ArrayLike,
    n_draws: ArrayLike | tuple[int, ...],
    delta: ArrayLike,
    mask: ArrayLike | None,
) -> tuple[Array, Array, Event]:
    """The rows y·φ(x)/|φ(x)|, their mask, and the events of `exact_averaging_bound`."""
    rows, mask = signed_rows(features, labels, mask)
    sizes = checks.count("n_draws", np.array(n_draws) if isinstance(n_draws, tuple) else n_draws)
    checks.rank("n_draws", sizes.reshape(sizes.shape or 1), "n_draws")
    checks.rank("theta", theta)
    checks.rank("delta", delta)
    return _problem(rows, mask, checks.positive("theta", theta), sizes, checks.delta(delta))


def lowest(fits: GaussianFit) -> GaussianFit:
    """The best of fits stacked on the first axis; a NaN bound wins, so that it shows."""
    return jax.tree.map(lambda leaf: leaf[fits.bound.argmin()], fits)


@jax.jit
def _problem(
    rows: Array, mask: Array, theta: Array, sizes: Array, delta: Array
) -> tuple[Array, Array, Event]:
    n = jnp.atleast_1d(sizes).astype(rows.dtype)
    nats = log_xi(mask.sum().astype(n.dtype)) - log_paper_share(n, delta).astype(n.dtype)
    return unit_rows(rows), mask, Event(n, wrong_draws(theta, n).astype(n.dtype), nats, 0 * n)
