"""One call that evaluates every bound that applies to a vote."""

import decimal
import functools
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._text import printable
from avgbound_jax._types import Floats, Mask
from avgbound_jax.bounds.contracts import (
    Bound,
    check_signature,
    contract_of,
    counts_voters,
    refuse_fixed_theta,
)
from avgbound_jax.bounds.exact import exact_averaging_bound
from avgbound_jax.bounds.grid import N_DRAWS, THETAS, best_bound, lowest_cell, searched_grid
from avgbound_jax.bounds.paper import averaging_bound, margin_bound
from avgbound_jax.bounds.published import first_order, margin, second_order
from avgbound_jax.bounds.published.first_order import Risks, margin_risks
from avgbound_jax.bounds.published.offset import (
    bennett_bound,
    split_kl_bound,
    unexpected_bernstein_bound,
)
from avgbound_jax.bounds.published.second_order import c_bound, disagreement_bound, joint_c_bound
from avgbound_jax.certificates import inputs, numerics
from avgbound_jax.certificates.given import certify
from avgbound_jax.certificates.methods.moments import count_pairs, voter_risks
from avgbound_jax.certificates.votes.ballots import Votes, one_batch
from avgbound_jax.certificates.votes.doubts import Waive
from avgbound_jax.certificates.votes.units import require_ungrouped

Scope = Literal["vote", "randomised", "comparison"]

_MARKS = {"randomised": "bounds a randomised vote", "comparison": "for comparison only"}


class Row(NamedTuple):
    """One bound in a `Comparison`. A parameter that the bound does not have is None.

    Attributes:
        name: the bound's name.
        bound: its value, which may exceed 1.
        scope: "vote" if it bounds this vote, "randomised" if it bounds a vote with random weights,
            and "comparison" if it is a formula, published or your own, that is not vouched for.
        theta: the margin threshold θ.
        n_draws: N.
        concentration: K.
        note: anything else that a reader should know.
    """

    name: str
    bound: float
    scope: Scope = "vote"
    theta: float | None = None
    n_draws: int | None = None
    concentration: float | None = None
    note: str = ""


@dataclass(frozen=True, repr=False)
class Comparison:
    """Bounds on one vote, lowest first. Index it by name, iterate over its rows, or print it.

    Attributes:
        rows: the bounds; `pandas.DataFrame(comparison.rows)` makes a frame of them.
        delta: the chance that a row fails, for each row alone.
    """

    rows: tuple[Row, ...]
    delta: float

    def __getitem__(self, name: str) -> Row:
        for row in self:
            if row.name == name:
                return row
        raise KeyError(f"no row {name!r}; this vote has {', '.join(row.name for row in self)}")

    def __contains__(self, name: object) -> bool:
        return any(row.name == name for row in self)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        cells = [("name", "bound", "details")]
        cells += [(printable(row.name), _rounded_up(row.bound), _details(row)) for row in self]
        first, second = (max(len(line[column]) for line in cells) for column in (0, 1))
        lines = [f"{a:{first}}  {b:{second}}  {c}".rstrip() for a, b, c in cells]
        warning = (
            f"Each row spends all of delta = {self.delta:g}, so the rows do not hold together: "
            "the lowest, picked after looking, is not a bound at that level. Quote certify."
        )
        return "\n".join([*lines, "", textwrap.fill(warning, 80)])


def _rounded_up(bound: float) -> str:
    context = decimal.Context(prec=4, rounding=decimal.ROUND_CEILING)
    return f"{context.create_decimal(str(bound)):g}"


def _details(row: Row) -> str:
    values = ("theta={:.3g}", row.theta), ("N={}", row.n_draws), ("K={:,.0f}", row.concentration)
    settings = " ".join(form.format(value) for form, value in values if value is not None)
    return "; ".join(part for part in (_MARKS.get(row.scope), settings, row.note) if part)


def in_sample(risks: Risks, n_classes: int, kl: float, m: float, delta: float) -> Iterator[Row]:
    gibbs, tandem, disagreement = map(float, risks)
    bounds = _any_classes(gibbs, gibbs, tandem, kl, m, m, delta)
    if n_classes <= 2:
        bounds |= _two_class(gibbs, disagreement, kl, m, delta)
    yield from (Row(name, float(bound)) for name, bound in bounds.items())


def out_of_bag(votes: Votes, q: Floats, p: Floats, kl: float, delta: float) -> Iterator[Row]:
    """Each rate is over the rows that its voters never saw, and the fewest such rows count."""
    sums, q = count_pairs(votes, p), q[p > 0]
    single, joint, n_rows, n_pair_rows = voter_risks(sums)
    by_pairs = _gibbs_by_pairs(votes, p > 0, np.outer(q, q) / sums["pair_rows"].clip(1))
    risks = [min(float(risk), 1.0) for risk in (q @ single, by_pairs, q @ joint @ q)]
    counts = np.maximum([n_rows, n_pair_rows], 1.0).tolist()
    for name, bound in _any_classes(*risks, kl, *counts, delta).items():
        if n_rows if name.startswith("first_order") else n_pair_rows:
            yield Row(name, float(bound), note="out of bag")
        else:
            yield Row(name, 1.0, note="some voters have no held-out rows in common")


def _gibbs_by_pairs(votes: Votes, allowed: Mask, by_pair: Floats) -> float:
    """G over the rows that both voters of a pair never saw; each row weighs `by_pair` (M, M)."""
    assert votes.heldout is not None
    total = 0.0
    for rows in inputs.blocks(votes.n_rows, votes.width):
        unseen = votes.heldout[rows][:, allowed]
        total += (votes.losses(rows)[:, allowed] * unseen * (unseen @ by_pair)).sum()
    return total


@jax.jit
def _any_classes(
    gibbs: Array, by_pairs: Array, tandem: Array, kl: Array, m: Array, pairs: Array, delta: Array
) -> dict[str, Array]:
    offset = by_pairs, tandem, kl, pairs, delta
    return {
        "first_order": first_order.first_order_bound(gibbs, kl, m, delta),
        "first_order_lambda": first_order.first_order_lambda_bound(gibbs, kl, m, delta),
        "tandem": second_order.tandem_bound(tandem, kl, pairs, delta),
        "chebyshev_cantelli": second_order.chebyshev_cantelli_bound(
            gibbs, tandem, kl, m, delta, n_pair_rows=pairs
        ),
        "bennett": bennett_bound(*offset),
        "unexpected_bernstein": unexpected_bernstein_bound(*offset),
        "split_kl": split_kl_bound(*offset),
    }


@jax.jit
def _two_class(*terms: Array) -> dict[str, Array]:
    return {
        "disagreement": disagreement_bound(*terms),
        "c": c_bound(*terms),
        "joint_c": joint_c_bound(*terms),
    }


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
    applicable = _in_sample if votes.heldout is None else out_of_bag
    kl = numerics.kl(q, p)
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
    yield from in_sample(risks, votes.n_classes, kl, float(m), delta)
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
        bound, theta, k = map(float, margin.tune_margin(*vote, smoothing))
        note = "posterior blended with the prior" if smoothing else ""
        return Row("dirichlet_margin", bound, theta=theta, concentration=k, note=note)

    smoothings = np.count_nonzero(vote.prior) * np.array([0, 0.25, 0.5, 1, 2])
    yield min(map(with_smoothing, smoothings.tolist()), key=lambda row: row.bound)

    bound, _, k = map(float, margin.tune_stochastic(*vote))
    note = "vacuous at a zero weight" if (vote.weights[vote.prior > 0] == 0).any() else ""
    yield Row("stochastic_dirichlet", bound, "randomised", concentration=k, note=note)
    yield Row("twice_stochastic_dirichlet", 2 * bound, concentration=k, note=note)
