"""From real weights to the whole counts of voters with the lowest Occam bound.

It adds or removes two voters at a time, which keeps the vote's size odd. The starts take turns
from one budget of moves, the most promising first, so that a batch of problems ends together.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from avgbound_jax.bounds.shares import CURRENT as TABLE
from avgbound_jax.bounds.smooth import log_rising
from avgbound_jax.certificates.search import leads as noise
from avgbound_jax.certificates.search.leads import TIE, Task
from avgbound_jax.primitives.compiling import quick_jit
from avgbound_jax.primitives.linalg import dot

_BANDS = np.array([1, 3, 5, 11, 21, 41, 81, 161, 321, 641], np.float32)
_SCALES = np.geomspace(1, 600, 40, dtype=np.float32)
_CONCENTRATIONS = np.array([1, 4, 16, 64, 256, 4096], np.float32)


def sequence_cost(counts: Array, prior: Array) -> tuple[Array, Array]:
    """About −ln of the urns' chance of one sequence with these counts, and its likeliest B."""
    concentrations = jnp.asarray(_CONCENTRATIONS)
    balls = jnp.maximum(concentrations[:, None] * prior[None], 1e-30)
    rising = jnp.where(counts[None] > 0, log_rising(balls, jnp.maximum(counts, 1)[None]), 0)
    logs = rising.sum(1) - log_rising(concentrations, counts.sum())
    return float(np.log(len(logs))) - jax.nn.logsumexp(logs), concentrations[logs.argmax()]


def occam_cost(counts: Array, prior: Array) -> tuple[Array, Array]:
    """The same for the counts in any order, with the price of their N."""
    (cost, concentration), size = sequence_cost(counts, prior), counts.sum()
    one = jnp.ones_like(size)
    orderings = log_rising(one, size) - log_rising(one, jnp.maximum(counts, 1)).sum()
    prices = np.r_[np.inf, -np.log(list(TABLE.occam_sizes.values())), np.inf].astype(np.float32)
    price = jnp.asarray(prices)[jnp.minimum(size, len(prices) - 1).astype(jnp.int32)]
    return cost - orderings + price, concentration


def rounded_votes(seed: Array, task: Task, guesses: Array, nats: Array) -> tuple[Array, Array]:
    """The best rounding of any of the (guesses, M) weights in each band of N, and its bound."""

    def round_all(weights: Array) -> tuple[Array, Array]:
        votes = jax.vmap(_odd_counts)(jnp.asarray(_SCALES)[:, None] * weights[None])
        costs, _ = jax.vmap(occam_cost, (0, None))(votes, task.prior)
        return votes, task.estimate(task.leads.error_rates(votes), nats + costs)[0]

    votes, bounds = jax.lax.map(round_all, _without_twins(seed, task, guesses))
    votes, bounds = votes.reshape(bounds.size, -1), bounds.reshape(1, -1)
    sizes = votes.sum(1)[None]
    bounds = jnp.where((sizes >= _BANDS[:-1, None]) & (sizes < _BANDS[1:, None]), bounds, jnp.inf)
    return votes[bounds.argmin(1)], bounds.min(1)


def _odd_counts(targets: Array) -> Array:
    """The nearest whole counts. An even vote can tie, so it gets one more where that fits best."""
    counts = jnp.rint(targets)
    most_wanted = jnp.arange(len(targets)) == jnp.where(targets > 0, targets - counts, -1).argmax()
    return jnp.where(most_wanted & (counts.sum() % 2 == 0), counts + 1, counts)


def _without_twins(seed: Array, task: Task, guesses: Array) -> Array:
    """Joins voters that always agree and cancels those that never do, which helps rounding.

    Twins are found by a random linear hash of each voter's leads, which negation negates.
    """
    leads, allowed = task.leads, task.prior > 0
    probes = jnp.rint(1024 * noise.uniform(seed, 0, len(leads.mask), 2) - 512)
    probes = jnp.where(leads.mask[:, None], probes, 0)
    high, low = dot(probes.T, leads.over(jnp.int32(0))).astype(jnp.int32)
    hashes = jnp.where(allowed, high * 40_503 + low, np.iinfo(np.int32).max)
    order = jnp.lexsort((-task.prior, hashes))
    places = jnp.searchsorted(hashes[order], jnp.stack([hashes, -hashes]))
    twin, opposite = order[jnp.minimum(places, len(order) - 1)]
    joined = jnp.zeros_like(guesses).at[:, twin].add(guesses)
    cancelled = jnp.where((hashes[opposite] == -hashes)[None], joined[:, opposite], 0)
    net = jnp.where(allowed[None], jnp.maximum(joined - cancelled, 0), 0)
    net = jnp.where((net > 0).any(1, keepdims=True), net, task.prior[None])
    return net / net.sum(1, keepdims=True)


_MOVES = 300
_PATIENCE = 25  # A start's turn ends after this many moves without a gain.
_HOPELESS = 1.3  # A start this many times the best bound so far gets no turn.
_TENURE = 4  # A move may not be undone for up to this many steps.
_SHORTLIST = 64  # Pairs are priced among this many voters, or twice as many of a large pool.
_FEWEST_ROWS = 512
_BARRED = 1e9


class _Walk(NamedTuple):
    step: Array
    start: Array  # Whose turn it is.
    last_gain: Array
    counts: Array
    totals: Array  # (rivals, m) leads of `counts`.
    barred: Array  # (2, M) until which step each voter may not be added, or removed.
    bounds: Array  # (starts,) the best that each start has reached.
    votes: Array  # (starts, M) its counts there.


@quick_jit
def search_counts(seed: Array, task: Task, guesses: Sequence[Array], nats: Array) -> Array:
    """(3, M) counts, best first, from stacks of real weights and the price of confidence."""
    starts, bounds = rounded_votes(seed, task, jnp.vstack(guesses), nats)
    order = jax.lax.top_k(-bounds, len(bounds))[1]
    starts, bounds = starts[order], bounds[order]
    first_totals, rows = jax.vmap(task.leads.totals)(starts), task.leads.row_weights
    voters = jnp.arange(len(task.prior), dtype=jnp.int32)

    def move(walk: _Walk) -> _Walk:
        step, start, last_gain, counts, totals, barred, reached, votes = walk
        cost, concentration = occam_cost(counts, task.prior)
        rate = jnp.where(totals.min(0) <= TIE, rows, 0).sum()
        bound, worth = task.estimate(rate, nats + cost)
        record = (jnp.arange(len(starts), dtype=jnp.int32) == start) & (bound < reached)
        reached = jnp.where(record, bound, reached)
        votes = jnp.where(record[:, None], counts[None], votes)
        last_gain = jnp.where(record.any(), step, last_gain)

        prices = _prices_of_one(counts, task.prior, concentration)
        alone, own_seed = jnp.where(barred >= step, _BARRED, prices), seed + jnp.uint32(step)
        chosen, signs, price = _best_pair(task, counts, totals, alone, worth, own_seed)
        changes = jnp.where(voters[None] == chosen[:, None], signs[:, None], 0)
        counts += changes.sum(0)
        totals += (signs[:, None, None] * jax.vmap(task.leads.of_voter)(chosen)).sum(0)
        until = step + 1 + (noise.uniform(seed, step, len(voters)) * _TENURE).astype(jnp.int32)
        undoing = jnp.array([[-1], [1]], jnp.float32) * changes.sum(0)[None] > 0
        barred = jnp.where(undoing, until[None], barred)

        over = (step >= last_gain + _PATIENCE) | (price > _BARRED / 2)
        start, last_gain = jnp.where(over, start + 1, start), jnp.where(over, step, last_gain)
        counts = jnp.where(over, starts[start], counts)
        totals, barred = jnp.where(over, first_totals[start], totals), jnp.where(over, 0, barred)
        return _Walk(step + 1, start, last_gain, counts, totals, barred, reached, votes)

    def hopeful(walk: _Walk) -> Array:
        promising = bounds[walk.start] < _HOPELESS * walk.bounds.min()
        return (walk.step <= _MOVES) & (walk.start < len(starts)) & promising

    zero, barred = jnp.int32(0), jnp.zeros((2, len(voters)), jnp.int32)
    first = _Walk(zero + 1, zero, zero, starts[0], first_totals[0], barred, bounds, starts)
    end = jax.lax.while_loop(hopeful, move, first)
    return end.votes[jax.lax.top_k(-end.bounds, 3)[1]]


def _prices_of_one(counts: Array, prior: Array, concentration: Array) -> Array:
    """(2, M) nats that adding, or removing, one of each voter adds to the cost of the counts."""
    before = jnp.stack([counts, jnp.maximum(counts - 1, 0)])
    size = counts.sum() - jnp.array([[0], [1]], jnp.float32)
    balls = jnp.maximum(concentration * prior, 1e-30)[None]
    adding = jnp.log((before + 1) * (concentration + size) / ((balls + before) * (size + 1)))
    possible = jnp.stack([prior > 0, counts > 0])
    return jnp.where(possible, adding * jnp.array([[1], [-1]], jnp.float32), _BARRED)


def _best_pair(
    task: Task, counts: Array, totals: Array, alone: Array, worth: Array, seed: Array
) -> tuple[Array, Array, Array]:
    """The two voters whose moves together cost least, their changes of ±1, and that cost.

    Only rows with a lead within 2 of a tie can change. If two moves shift such a row's lead by a
    and b, each ±1, its error changes by linear·(a + b) + cross·ab and a constant, so one matrix
    product prices every pair. For other voters the same formula interpolates.
    """
    least = totals.min(0)
    rows, stands_for = _some_of(task.leads.mask & (abs(least) <= 2), seed)
    leads = task.leads.over(totals.argmin(0)[rows].astype(jnp.int32), rows)
    nats = stands_for * worth * task.n_rows * task.leads.row_weights[rows] / 4
    down, level, up = (jnp.where(least[rows] + shift <= TIE, nats, 0) for shift in (-2, 0, 2))
    linear, cross = (up - down) @ leads, up - 2 * level + down
    alone += jnp.stack([linear, -linear])

    # A move that looks bad alone can be good in a pair, so the shortlist is partly random.
    spread = 1 + abs(linear).sum() / (task.prior > 0).sum().astype(jnp.float32)
    merit = spread * noise.gumbel(noise.uniform(seed, 2, len(counts))) - alone.min(0)
    merit += jnp.where(counts > 0, 3 * spread, 0)
    n_listed = _SHORTLIST * (2 if len(counts) > 4 * _SHORTLIST else 1)
    _, listed = jax.lax.top_k(merit, min(n_listed, len(counts)))
    leads = leads[:, listed]
    together = leads.T @ (leads * cross[:, None])

    signs, alone = jnp.array([[1, -1], [-1, 1]], jnp.float32), alone[:, listed]
    prices = signs[:, None, :, None] * together[None, :, None]
    prices += alone[:, :, None, None] + alone[None, None]
    # Two moves of one voter must not cancel, and no count or size may fall too low.
    same = jnp.eye(len(listed), dtype=bool)
    too_few = (same & (counts[listed] < 2)[None]) | (counts.sum() < 3)
    void = jnp.stack([jnp.stack([same & False, same], 1), jnp.stack([same, too_few], 1)])
    prices = jnp.where(void, _BARRED, prices)
    first = prices.reshape(2 * len(listed), -1).min(1).argmin()
    partners = prices.reshape(2 * len(listed), -1)[first]
    removes, places = jnp.divmod(jnp.stack([first, partners.argmin()]), len(listed))
    return listed[places], 1 - 2 * removes.astype(jnp.float32), partners.min()


def _some_of(wanted: Array, seed: Array) -> tuple[Array, Array]:
    """A fixed number of the `wanted` rows, and how many rows each stands for."""
    size = min(len(wanted), max(_FEWEST_ROWS, len(wanted) // 4))
    scores, rows = jax.lax.top_k(jnp.where(wanted, noise.uniform(seed, 1, len(wanted)), 0), size)
    return rows, jnp.where(scores > 0, jnp.maximum(wanted.sum().astype(jnp.float32) / size, 1), 0)
