"""One call that evaluates every bound that applies to a vote."""

import decimal
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from avgbound_jax._text import printable
from avgbound_jax._types import Floats, Mask
from avgbound_jax.bounds import catalogue, grid
from avgbound_jax.bounds.catalogue import CATALOGUE, Found, Moments, Scope, Vote
from avgbound_jax.bounds.grid import N_DRAWS, THETAS, Bound
from avgbound_jax.certificates import inputs, numerics
from avgbound_jax.certificates.given import certify
from avgbound_jax.certificates.methods.moments import count_pairs, voter_risks
from avgbound_jax.certificates.traced import certified_bound
from avgbound_jax.certificates.votes.ballots import Votes, one_batch
from avgbound_jax.certificates.votes.doubts import Waive
from avgbound_jax.certificates.votes.units import require_ungrouped
from avgbound_jax.primitives import checks, voting
from avgbound_jax.primitives.batching import shard_by_shard
from avgbound_jax.primitives.compiling import Sample, padded, padded_shape
from avgbound_jax.primitives.divergences import kl_divergence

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


def _in_sample(votes: Votes, q: Floats, p: Floats, kl: float, delta: float) -> Iterator[Row]:
    """The rows and the voters are padded, so that a few compilations serve every problem."""
    (m, n), (height, width) = (votes.n_rows, len(q)), padded_shape(max(votes.n_rows, 8192), len(q))
    margins = np.pad(votes.margins(q), (0, height - m))
    masses = np.pad([q, p], [(0, 0), (0, width - n)])
    vote = Vote(margins, np.arange(height) < m, masses[0], masses[1], *np.array([delta, kl, n]))
    needs = catalogue.needs_met(votes.n_classes <= 2, votes.kind == "hard")
    for name, found in catalogue.every_bound(vote, needs).items():
        vacuous = name.endswith("stochastic_dirichlet") and (q[p > 0] == 0).any()
        yield _row(name, found, "vacuous at a zero weight" if vacuous else CATALOGUE[name].note)


def _row(name: str, found: Found, note: str) -> Row:
    bound, theta, n, k, blended = (None if x is None else x.item() for x in found)
    note = "posterior blended with the prior" if blended else note
    return Row(name, bound or 0.0, CATALOGUE[name].scope, theta, n, k, note)


def _out_of_bag(votes: Votes, q: Floats, p: Floats, kl: float, delta: float) -> Iterator[Row]:
    """Each rate is over the rows that its voters never saw, and the fewest such rows count."""
    sums, q = count_pairs(votes, p), q[p > 0]
    single, joint, n_rows, n_pair_rows = voter_risks(sums)
    by_pairs = _gibbs_by_pairs(votes, p > 0, np.outer(q, q) / sums["pair_rows"].clip(1))
    gibbs, by_pairs, tandem = (min(float(x), 1) for x in (q @ single, by_pairs, q @ joint @ q))
    terms = [gibbs, by_pairs, tandem, 0, kl, max(n_rows, 1), max(n_pair_rows, 1), delta]
    for name, found in catalogue.every_bound(Moments(*np.array(terms)), ["moments"]).items():
        if n_rows if name.startswith("first_order") else n_pair_rows:
            yield _row(name, found, "out of bag")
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
        grid.check_signature(bound, {})
        grid.refuse_fixed_theta(grid.contract_of(bound).fixed_theta)
        second = float(n_voters) if grid.counts_voters(bound) else kl
        # A fresh function, since `jit` would reuse a trace made before the bound's globals changed.
        cells = grid.searched_grid(lambda *x: bound(*x), margins, second, THETAS, N_DRAWS, delta)
        best = grid.lowest_cell(cells, jnp.asarray(THETAS), jnp.asarray(N_DRAWS))
        value, theta, n = map(float, best)
        if not value >= 0:
            raise ValueError(f"bound must be 0 or more, got {value} at θ = {theta:.2f}, N = {n:g}")
    except Exception as error:
        error.add_note(f"This is from the extra bound {name!r}.")
        raise
    return Row(name, value, "comparison", theta, int(n), note="your own bound")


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
    `compare_bounds` gives the same bounds under `jit`.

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
    require_ungrouped(one_batch(votes), "compare")
    certificate = certify(votes, weights, prior=prior, delta=delta, waive=waive)
    if (own := named_bounds(extra)) and votes.heldout is not None:
        raise ValueError(
            "extra bounds take margins on rows that no voter saw, which out-of-bag votes lack"
        )
    q, p, delta = certificate.weights, np.asarray(certificate.prior), certificate.delta
    rows = [Row("certify", certificate.bound, note=f"by {certificate.method}")]
    applicable = _in_sample if votes.heldout is None else _out_of_bag
    kl = numerics.kl(q, p)
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        rows += applicable(votes, q, p, kl, delta)
        for name, bound in own:
            if any(row.name == name for row in rows):
                raise ValueError(f"two rows are named {name!r}: pass extra={{'a name': bound}}")
            rows.append(extra_row(name, bound, votes.margins(q), kl, len(q), delta))
    return Comparison(tuple(sorted(rows, key=lambda row: row.bound)), delta)


@shard_by_shard
def compare_bounds(
    outputs: ArrayLike,
    labels: ArrayLike,
    weights: ArrayLike | None,
    n_classes: int | None = None,
    *,
    prior: ArrayLike | None = None,
    delta: jax.typing.ArrayLike = 0.05,
    mask: ArrayLike | None = None,
) -> dict[str, Array]:
    """The bounds of `compare`, as a pure function for `jit` and `vmap`.

    Each spends the whole δ, so **the lowest of them is not a bound**. They are as exact as their
    dtype. Soft voters get none of the bounds that need hard ones. Where outputs in [-1, 1] are not
    all ±1, which a trace cannot know beforehand, those bounds are 1.

    Args:
        outputs: the voters' outputs, as for `certified_bound`.
        labels: (m,) labels in {-1, 1}, or from 0 to C − 1 with `n_classes`.
        weights: (M,) non-negative, normalised here. None is the prior's own vote.
        n_classes: C, static under `jit`.
        prior: (M,) non-negative; None is uniform.
        delta: the chance that a bound is wrong, for each one alone.
        mask: (m,) booleans, True for the rows that count, so that one program serves every m.

    Returns:
        A scalar under the name of each of `compare`'s rows. Some may exceed 1.
    """
    problem: Any = outputs, labels, weights, n_classes
    options: Any = {"prior": prior, "delta": delta, "mask": mask}
    certified = certified_bound(*problem, **options).bound  # It checks every argument.
    n_voters = np.shape(outputs)[1]
    sample = padded(Sample(outputs, labels, mask, None, prior, weights))
    checked = voting.checked_outputs(sample.outputs, n_classes)
    p = checks.prior(sample.prior, checked.shape[1])
    q = p if weights is None else checks.distribution("weights", sample.weights)
    checked, q, p = checks.alike(checked, q, p)
    truth = voting.checked_labels(sample.labels, len(checked), n_classes, sample.mask)
    margins = voting.margins(checked, truth, q, n_classes)
    rows = checks.mask(sample.mask, len(checked))
    terms = checks.delta(delta).astype(p.dtype), kl_divergence(q, p), jnp.asarray(n_voters, p.dtype)
    vote = jax.lax.stop_gradient(Vote(margins, rows, q, p, *terms))
    needs = catalogue.needs_met(n_classes in (None, 2), checked.ndim == 2)
    found = catalogue.every_bound(vote, needs)
    is_hard = n_classes is not None or ((abs(checked) == 1) | ~rows[:, None]).all()

    def bound(name: str) -> Array:
        holds = CATALOGUE[name].needs != "hard_voters" or is_hard
        return jnp.where(holds, found[name].bound, 1) + 0 * certified  # NaN marks bad input.

    return {"certify": certified} | {name: bound(name) for name in found}
