"""One call that evaluates every bound that applies to a vote."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._bounds.exact import exact_averaging_bound
from avgbound_jax._bounds.grid import best_bound
from avgbound_jax._bounds.literature import dirichlet, first_order, margin
from avgbound_jax._bounds.literature.risks import margin_risks
from avgbound_jax._bounds.paper import averaging_bound, margin_bound
from avgbound_jax._certificates.certify import certify
from avgbound_jax._certificates.comparison import moments
from avgbound_jax._certificates.comparison.extra import Extra, extra_row, named_bounds
from avgbound_jax._certificates.comparison.table import Comparison, Row
from avgbound_jax._certificates.numerics import complexity
from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._certificates.votes.batches import one_batch
from avgbound_jax._certificates.votes.doubts import Waive
from avgbound_jax._certificates.votes.units import require_ungrouped
from avgbound_jax._types import Floats

_N_DRAWS = np.unique(np.rint(2 ** (np.arange(43) / 3)))

_best_bound = jax.jit(best_bound, static_argnums=0)


class _Vote(NamedTuple):
    """Margins padded to a power of two, so that a few compilations serve every m."""

    margins: Floats
    mask: NDArray[np.bool_]
    weights: Floats
    prior: Floats
    delta: float


def compare(
    votes: Votes,
    weights: ArrayLike | None = None,
    *,
    prior: ArrayLike | None = None,
    delta: float = 0.05,
    extra: Extra = (),
    waive: Waive = (),
) -> Comparison:
    """Every bound that applies to this vote: `certify`, the paper's and the published ones.

    Each row spends the whole δ, part of it on any threshold that it searched for. **The rows do
    not hold together**, so the lowest of them is not a bound. All are computed in float64 on the
    CPU, whatever JAX's settings. Bounds that do not apply to the votes are left out.

    Args:
        votes: from `hard_votes`, `soft_votes` or `real_votes`.
        weights: (M,) non-negative, normalised for you. None is the prior's own vote.
        prior: (M,) non-negative; None is uniform.
        delta: the chance that a row is wrong, for each row alone.
        extra: your own bounds: a function of (margins, kl, theta, n_draws, delta), a list of them,
            or a mapping from names to them. Each must hold for all θ and N at once, since its row
            is its lowest cell on `best_bound`'s grid. Its scope is "comparison".
        waive: as for `certify`. Copies raise its row alone; the others are as published.

    Returns:
        The bounds, lowest first.

    >>> from avgbound_jax import hard_votes
    >>> unseen = np.ones((1000, 2), bool)
    >>> votes = hard_votes([[1, 1]] * 800 + [[1, 0], [0, 1]] * 100, [1] * 1000, heldout=unseen)
    >>> round(compare(votes, [1, 1])["first_order"].bound, 4)
    0.2792
    """
    require_ungrouped(votes, "compare")
    certificate = certify(one_batch(votes), weights, prior=prior, delta=delta, waive=waive)
    if (own := named_bounds(extra)) and votes.heldout is not None:
        raise ValueError(
            "extra bounds take margins on rows that no voter saw, which out-of-bag votes lack"
        )
    q, p, delta = certificate.weights, np.asarray(certificate.prior), certificate.delta
    rows = [Row("certify", certificate.bound, note=f"by {certificate.method}")]
    applicable = _in_sample if votes.heldout is None else moments.out_of_bag
    kl = complexity.kl(q, p)
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        rows += applicable(votes, q, p, kl, delta)
        for name, bound in own:
            if any(row.name == name for row in rows):
                raise ValueError(f"two rows are named {name!r}: pass extra={{'a name': bound}}")
            rows.append(extra_row(name, bound, votes.margins(q), kl, len(q), delta))
    return Comparison(tuple(sorted(rows, key=lambda row: row.bound)), delta)


def _in_sample(votes: Votes, q: Floats, p: Floats, kl: float, delta: float) -> Iterator[Row]:
    m = votes.n_rows
    size = max(1 << (m - 1).bit_length(), 8192)
    vote = _Vote(np.pad(votes.margins(q), (0, size - m)), np.arange(size) < m, q, p, delta)
    risks = margin_risks(vote.margins, vote.mask)
    yield from moments.in_sample(risks, votes.n_classes, kl, float(m), delta)
    yield from _by_margin(vote, kl)
    if votes.kind == "hard":
        yield from _for_hard_voters(vote)


def _by_margin(vote: _Vote, kl: float) -> Iterator[Row]:
    n_voters = float(len(vote.weights))
    for name, printed, size, note in (
        ("margin", margin_bound, n_voters, "Theorem 1"),
        ("averaging", averaging_bound, kl, "equation (23)"),
    ):
        best = _best_bound(printed, vote.margins, size, delta=vote.delta, mask=vote.mask)
        yield Row(name, float(best.bound), "vote", float(best.theta), int(best.n_draws), note=note)
    bound, theta, n = _exact(vote.margins, vote.mask, kl, vote.delta)
    yield Row("exact_averaging", float(bound), "vote", float(theta), int(n))
    for name, published in (
        ("kth_margin", margin.kth_margin_bound),
        ("biggs_guedj", margin.biggs_guedj_bound),
    ):
        bounds = np.asarray(_at_each_theta(published, *vote[:2], n_voters, vote.delta))
        yield Row(name, float(bounds.min()), "comparison", float(margin.THETAS[bounds.argmin()]))


@jax.jit
def _exact(margins: Array, mask: Array, kl: Array, delta: Array) -> tuple[Array, Array, Array]:
    """The grid's bins err upward, so its best cell is computed again without them."""
    grid = margin.THETAS[1::2], _N_DRAWS
    _, theta, n = best_bound(exact_averaging_bound, margins, kl, *grid, delta, mask=mask)
    return exact_averaging_bound(margins, kl, theta, n, delta, mask=mask), theta, n


@functools.partial(jax.jit, static_argnums=0)
def _at_each_theta(
    bound: Callable[..., Array], margins: Array, mask: Array, n_voters: Array, delta: Array
) -> Array:
    share = delta / len(margin.THETAS)
    thetas = jnp.asarray(margin.THETAS)
    return jax.lax.map(lambda theta: bound(margins, n_voters, theta, share, mask=mask), thetas)


def _for_hard_voters(vote: _Vote) -> Iterator[Row]:
    partition = jax.jit(first_order.partition_bound)(
        vote.margins, vote.weights, vote.delta, prior=vote.prior, mask=vote.mask
    )
    yield Row("partition", float(partition))

    def with_smoothing(smoothing: float) -> Row:
        bound, theta, k = map(float, dirichlet.tune_margin(*vote, smoothing))
        note = "posterior blended with the prior" if smoothing else ""
        return Row("dirichlet_margin", bound, theta=theta, concentration=k, note=note)

    smoothings = np.count_nonzero(vote.prior) * np.array([0, 0.25, 0.5, 1, 2])
    yield min(map(with_smoothing, smoothings.tolist()), key=lambda row: row.bound)

    bound, _, k = map(float, dirichlet.tune_stochastic(*vote))
    note = "vacuous at a zero weight" if (vote.weights[vote.prior > 0] == 0).any() else ""
    yield Row("stochastic_dirichlet", bound, "randomised", concentration=k, note=note)
    yield Row("twice_stochastic_dirichlet", 2 * bound, concentration=k, note=note)
