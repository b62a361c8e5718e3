"""AdaBoost over a finite pool of voters."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.learners.problem import labelled_rows, signed_outputs
from avgbound_jax.primitives import batching, checks
from avgbound_jax.primitives.voting import class_count

ROWS_AT_ONCE = 8

_take = functools.partial(
    jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False
)


class DenseLosses(NamedTuple):
    """Each voter's loss (1 − y·h(x))/2 on each row, (m, M). A round is one matrix product."""

    losses: Array

    def errors(self, rows: Array, gains: Array, stale: Array) -> Array:
        """Σᵢ rowsᵢ·lossᵢⱼ for each voter j, where `stale` is that sum for `rows - gains`."""
        whole = batching.replicated(rows)
        return jnp.matmul(rows, self.losses, precision="highest", out_sharding=whole)

    def of_voter(self, voter: Array) -> Array:
        return self.losses[:, voter]


class PairedLosses(NamedTuple):
    """The losses of the even and of the odd voters, each (M/2, m).

    Where each odd voter is the `opposite` of the one before, as stumps are, a round reads half.
    """

    even: Array
    odd: Array
    opposite: Array

    def errors(self, rows: Array, gains: Array, stale: Array) -> Array:
        """As `DenseLosses.errors`."""
        even = self.even @ rows
        odd = jax.lax.cond(
            self.opposite, lambda: jnp.maximum(rows.sum() - even, 0), lambda: self.odd @ rows
        )
        return jnp.stack([even, odd], axis=1).ravel()

    def of_voter(self, voter: Array) -> Array:
        return jnp.where(voter % 2 == 0, self.even[voter // 2], self.odd[voter // 2])


class ByteLosses(NamedTuple):
    """Losses as booleans. A round reads only the rows whose weight it raised.

    Those are the rows that its voter got wrong. All terms are positive, so nothing cancels.
    """

    losses: Array

    def errors(self, rows: Array, gains: Array, stale: Array) -> Array:
        """As `DenseLosses.errors`."""
        n_rows, raised = len(gains), gains > 0
        size = n_rows + -n_rows % ROWS_AT_ONCE
        places = jnp.where(raised, raised.cumsum() - 1, size)
        indices = jnp.full(size, n_rows).at[places].set(jnp.arange(n_rows), mode="drop")
        amounts = gains.at[indices].get(mode="fill", fill_value=0).reshape(-1, ROWS_AT_ONCE)
        indices = indices.reshape(amounts.shape)

        def add_group(group: Array, errors: Array) -> Array:
            # Unrolled slices fuse into one pass over the voters; a gather would copy the rows.
            pairs = zip(_take(indices, group), _take(amounts, group), strict=True)
            return errors + sum(jnp.where(_take(self.losses, i), gain, 0) for i, gain in pairs)

        return jax.lax.fori_loop(0, -(-raised.sum() // ROWS_AT_ONCE), add_group, stale)

    def of_voter(self, voter: Array) -> Array:
        return self.losses[:, voter]


Losses = DenseLosses | PairedLosses | ByteLosses


REFRESH_ROUNDS = 128  # Running errors are summed afresh this often, so rounding cannot build up.


class BoostedVote(NamedTuple):
    """AdaBoost's vote and its history.

    The vote after t rounds is `jnp.bincount(voters[:t], steps[:t], length=M)`.

    Attributes:
        weights: (M,) weights that sum to 1.
        voters: (rounds,) the voter that each round chose; 0 after an early end.
        steps: (rounds,) the weight α that each round gave it; 0 after an early end.
        n_rounds: how many rounds ran. At 0 no voter beat chance, and the weights are uniform.
    """

    weights: Array
    voters: Array
    steps: Array
    n_rounds: Array


class Schedule(NamedTuple):
    """What is static in a run."""

    rounds: int
    n_classes: int


class _Round(NamedTuple):
    """A row's weight is exp(`log_rows`), at most 1; `gains` is the part not yet in `errors`."""

    n_rounds: Array
    ended: Array
    log_rows: Array
    gains: Array
    errors: Array
    voters: Array
    steps: Array


def run_rounds(pool: Losses, n_voters: int, rows: Array, schedule: Schedule) -> BoostedVote:
    """Boosts from the weights `rows`: 1 for a real row, and 0 for padding."""
    log_rows, dtype = jnp.log(rows), rows.dtype
    errors = jnp.zeros(n_voters, dtype)
    history = jnp.zeros(schedule.rounds, jnp.int32), jnp.zeros(schedule.rounds, dtype)
    none = (rows < 0).any()  # Unlike a constant False, it is on the rows' mesh, as `vmap` needs.
    end = jax.lax.while_loop(
        lambda state: ~state.ended & (state.n_rounds < schedule.rounds),
        functools.partial(_round, pool, schedule.n_classes),
        _Round(none.astype(jnp.int32), none, log_rows, rows, errors, *history),
    )
    total = end.steps.sum()
    weights = jnp.where(total == 0, 1 / len(errors), errors.at[end.voters].add(end.steps) / total)
    return BoostedVote(weights, end.voters, end.steps, end.n_rounds)


def _round(pool: Losses, n_classes: int, state: _Round) -> _Round:
    rows, fresh = jnp.exp(state.log_rows), state.n_rounds % REFRESH_ROUNDS == 0
    gains, stale = jnp.where(fresh, rows, state.gains), jnp.where(fresh, 0, state.errors)
    errors = pool.errors(rows, gains, stale)
    noise, least = 16 * jnp.finfo(rows.dtype).eps, errors.min()
    voter = _first(errors <= least * (1 + noise))
    # The step comes from the voter's own column, never from the running sums. NaN passes through.
    losses = pool.of_voter(voter).astype(rows.dtype)
    error = (rows * losses).sum() / rows.sum() + 0 * least
    useless = error >= 1 - 1 / n_classes - noise
    step = jnp.log1p((n_classes - 1 - n_classes * error) / error) / 2
    step = jnp.where(useless, 0, jnp.where(error == 0, 1, step))
    log_rows = state.log_rows + 2 * step * losses
    shift = log_rows.max()
    return _Round(
        n_rounds=jnp.where(useless, state.n_rounds, state.n_rounds + 1),
        ended=useless | ~(error > 0),
        log_rows=log_rows - shift,
        gains=rows * jnp.expm1(2 * step * losses) * jnp.exp(-shift),
        errors=errors * jnp.exp(-shift),
        voters=state.voters.at[state.n_rounds].set(jnp.where(useless, 0, voter)),
        steps=state.steps.at[state.n_rounds].set(step),
    )


def _first(flags: Array) -> Array:
    """`flags.argmax()`, as a minimum of floats, which a CPU vectorises."""
    if len(flags) > 2**24:
        return flags.argmax().astype(jnp.int32)
    indices = jnp.arange(len(flags), dtype=jnp.float32)
    return jnp.where(flags, indices, len(flags) - 1).min().astype(jnp.int32)


WIDE_POOL = 2048  # With fewer voters, finding the wrong rows costs more than skipping the rest.


@batching.shard_by_shard
def adaboost(
    outputs: ArrayLike,
    labels: ArrayLike,
    rounds: int = 100,
    *,
    mask: ArrayLike | None = None,
    n_classes: int | None = None,
) -> BoostedVote:
    """AdaBoost (Freund and Schapire, 1997), with Schapire and Singer's (1999) real-valued step.

    Each round takes the voter with the least error ε = Σᵢ Dᵢ(1 − yᵢh(xᵢ))/2, the first of any that
    tie, gives it the step α = ½ ln((1 − ε)/ε), and multiplies Dᵢ by exp(−αyᵢh(xᵢ)). It ends early
    if no voter beats chance, or on a perfect voter, which gets a step of 1 and the whole vote.
    Steps are positive: to let a voter count against itself, add its negation to the pool.

    With C classes it is SAMME (Zhu et al., 2009): chance is ε = 1 − 1/C, and α gains ½ ln(C − 1).
    A voter's loss is then the weight that it gives to wrong classes.

    Args:
        outputs: (m, M) outputs of the voters, in [-1, 1]. With `n_classes`, (m, M) class indices
            or (m, M, C) probabilities.
        labels: (m,) labels in {-1, 1}, or from 0 to C − 1 with `n_classes`.
        rounds: the most rounds to run. Static under `jit`.
        mask: (m,) booleans, False for padding rows, which lets one compilation serve every m.
        n_classes: C, static under `jit`.

    Returns:
        The vote's `weights`, each round's `voters` and `steps`, and `n_rounds`.

    References:
        Freund and Schapire (1997). A Decision-Theoretic Generalization of On-Line Learning and an
            Application to Boosting.
        Schapire and Singer (1999). Improved Boosting Algorithms Using Confidence-Rated Predictions.
        Zhu, Zou, Rosset and Hastie (2009). Multi-class AdaBoost.

    >>> vote = adaboost(jnp.array([[-1, 1, 1], [1, -1, 1], [1, 1, -1]]), jnp.ones(3), rounds=3)
    >>> vote.voters.tolist(), [round(float(step), 3) for step in vote.steps]
    ([0, 1, 2], [0.347, 0.549, 0.805])
    """
    n_classes = class_count(n_classes)
    sample = labelled_rows(outputs, labels, mask, n_classes)
    return _adaboost(*sample, Schedule(checks.size("rounds", rounds), n_classes or 2))


@functools.partial(jax.jit, static_argnames="schedule")
def _adaboost(outputs: Array, labels: Array, mask: Array, schedule: Schedule) -> BoostedVote:
    sample = jax.lax.stop_gradient((outputs, labels, mask))
    dense = functools.partial(_boost_dense, schedule=schedule)
    if batching.is_sharded(*sample):
        return dense(*sample)
    on_cpu = functools.partial(_boost_on_cpu, schedule=schedule)
    return jax.lax.platform_dependent(*sample, cpu=on_cpu, default=dense)


@functools.partial(jax.jit, static_argnames="schedule")
def _boost_dense(outputs: Array, labels: Array, mask: Array, schedule: Schedule) -> BoostedVote:
    losses = _row_losses(outputs, labels, mask)
    rows = mask.astype(labels.dtype) + jnp.zeros_like(losses[:, 0])
    return run_rounds(DenseLosses(losses), outputs.shape[1], rows, schedule)


@functools.partial(jax.jit, static_argnames="schedule")
def _boost_pairs(outputs: Array, labels: Array, mask: Array, schedule: Schedule) -> BoostedVote:
    even, odd = (_row_losses(outputs[:, start::2], labels, mask).T for start in (0, 1))
    pool = PairedLosses(even, odd, ((even + odd == 1) | ~mask[None]).all())
    return run_rounds(pool, outputs.shape[1], mask.astype(labels.dtype), schedule)


def _row_losses(outputs: Array, labels: Array, mask: Array) -> Array:
    return (1 - signed_outputs(checks.outputs(outputs), labels, mask, padding=1)) / 2


@functools.partial(jax.jit, static_argnames="schedule")
def _boost_bytes(outputs: Array, labels: Array, mask: Array, schedule: Schedule) -> BoostedVote:
    """Gives NaN unless every output is ±1."""
    agreement = signed_outputs(outputs, labels, mask, padding=1)
    losses = jnp.where(abs(agreement) == 1, (agreement < 0).astype(jnp.uint8), 2)
    rows = jnp.where(losses.max() <= 1, mask.astype(labels.dtype), jnp.nan)
    return run_rounds(ByteLosses(losses == 1), outputs.shape[1], rows, schedule)


def _boost_on_cpu(outputs: Array, labels: Array, mask: Array, schedule: Schedule) -> BoostedVote:
    """Tries the short cut for a wide pool of ±1 voters first."""
    dense = functools.partial(_boost_dense, schedule=schedule)
    narrow = dense if outputs.shape[1] % 2 else functools.partial(_boost_pairs, schedule=schedule)
    general = functools.partial(batching.one_at_a_time(narrow, dense), outputs, labels, mask)
    if outputs.shape[1] < WIDE_POOL:
        return general()
    short_cut = functools.partial(_boost_bytes, schedule=schedule)
    vote = batching.one_at_a_time(short_cut, dense)(outputs, labels, mask)
    return jax.lax.cond(batching.all_in_batch(vote.steps[0] >= 0), lambda: vote, general)
