"""Pick-to-Learn: the order of the rows, the rounds, the stops and their shares of δ.

Each pair of a setting and a stop is a learning rule of its own, with an equal share of δ. So the
rows may decide which pairs are run to their end and which is kept, by estimates or in any other
way. Only the kept pair's errors must be counted in full.

One body of code serves both kinds of call. Under a trace its loops are compiled and its arrays have
their full size. An eager call loops in Python, keeps its books in NumPy, and pads the picks only as
far as the next stop needs.
"""

import copy
import functools
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax._support import progress
from avgbound_jax.bounds.picked import compression_at_log
from avgbound_jax.compression import learners
from avgbound_jax.compression.learners import Learner, Picks
from avgbound_jax.primitives import checks, scoring
from avgbound_jax.primitives.batching import shard_by_shard
from avgbound_jax.primitives.compiling import is_staged
from avgbound_jax.primitives.scoring import Apply, PyTree, fresh_jit, jit_with

Carry = TypeVar("Carry")

_ROUNDS_TO_DOUBLE = 20  # A round picks one row, and one more for every 20 picked before.
_BLOCK = 256
_TRIAL_PICKS = 256
_LEAST_SAMPLED, _MOST_SAMPLED = 4096, 32768


class Path(NamedTuple):
    """(settings, stops) figures, which are infinite where a run had already ended.

    On more than 4,096 rows they are estimated from a sample, except at the stop that was kept.

    Attributes:
        picks: how many rows were picked.
        errors: how many of the others the classifier gets wrong.
        bounds: the bound that follows, with every setting and stop paid for.
    """

    picks: Array
    errors: Array
    bounds: Array


class PickedBound(NamedTuple):
    """One classifier, and `compression_bound` of its picks plus its other errors, at δ/S.

    Attributes:
        params: its parameters. The bound does not survive any change to them.
        bound: the bound on its true error.
        picked: (m,) booleans, True for the rows that it learned from.
        n_wrong: how many other counted rows it gets wrong.
        counted: (m,) booleans, which are False for padding and for all but one row of a group.
        n_rows: how many rows are no padding.
        n_choices: S, the number of settings times the number of stops.
        delta: the chance δ that the bound fails.
        setting: the learner's setting that was kept.
        start: that setting's parameters before any row was picked.
        path: the figures at every stop, for `plots.picks`.
    """

    params: PyTree
    bound: Array
    picked: Array
    n_wrong: Array
    counted: Array
    n_rows: Array
    n_choices: Array
    delta: Array
    setting: Array
    start: PyTree
    path: Path

    def __str__(self) -> str:
        if checks.is_traced(self.bound) or np.ndim(self.bound):
            return f"PickedBound(bound={self.bound})"
        return (
            f"With probability 1 − {self.delta:.3g}, this classifier errs on at most "
            f"{np.ceil(1e4 * self.bound) / 100:.2f}% of new rows. It picked {self.picked.sum():,} "
            f"of {self.counted.sum():,} rows, and gets {self.n_wrong:,} others wrong."
        )


@shard_by_shard
@jax.numpy_dtype_promotion("standard")
def pick(
    key: Array,
    learner: Learner,
    inputs: PyTree,
    labels: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    max_picks: int = 2**14,
    mask: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    waive: str | Collection[str] = (),
) -> PickedBound:
    """Trains a learner on the rows that it gets wrong, and bounds its error by their number.

    The rows are put on a cycle in random order. Each round picks the next few that the classifier
    gets wrong, and lets the learner update itself. A run may stop at 4, 6, 8, 11, 16, … picks, up
    to half of the rows, and the stop with the lowest bound is kept.

    Args:
        key: a random key. The best of K calls needs δ/K.
        learner: such as `kernel_learner` or `network_learner` gives, chosen without the rows.
        inputs: an array or a pytree of arrays, with the m rows on the first axis. An eager call
            reads NumPy's arrays a block at a time, so they may be memory-mapped.
        labels: (m,) classes from 0 to C − 1.
        delta: the chance δ that the bound fails.
        max_picks: the last stop. Under a trace, memory is set aside for this many picks.
        mask: (m,) booleans, False for padding.
        groups: (m,) ids such as each row's patient. One random row of each is counted.
        waive: "row_mixing" switches off the check that `apply` treats each row alone.

    Returns:
        The `params` of one classifier, its `bound`, and what that was computed from.

    References:
        Paccagnan, Campi and Garatti (2023). The Pick-to-Learn Algorithm.
        Paccagnan, Marks, Campi and Garatti (2025), for the early stops.

    >>> from avgbound_jax.compression import kernel_learner
    >>> inputs = jax.random.normal(jax.random.key(0), (1000, 2))
    >>> found = pick(jax.random.key(1), kernel_learner(2), inputs, inputs[:, 0] > 0)
    >>> bool(found.bound < 0.06)
    True
    """
    inputs = learners.checked_rows(learner, inputs)
    n_rows, n_settings = scoring.row_count(inputs), checks.size("n_settings", learner.n_settings)
    last = max(min(checks.size("max_picks", max_picks), n_rows // 2), 1)
    stops = sorted({min(round(2 ** (i / 2)), last) for i in range(4, 64)})
    checks.scalars(delta=delta)
    log_level = checks.log_delta(delta) - math.log(n_settings * len(stops))
    for_order, for_groups, key = jax.random.split(key, 3)
    real, order = checks.mask(mask, n_rows), jax.random.permutation(for_order, n_rows)
    counted = _one_of_each(for_groups, real, groups)
    given = key, learner, inputs, learners.gathered(labels), order, counted, stops, waive
    try:
        picker = _Picker(*given, traced=is_staged(key, inputs, labels, counted))
        best, path = picker.search()
    except jax.errors.TracerArrayConversionError:  # The learner reads a traced value of its own.
        picker = _Picker(*given, traced=True)
        best, path = picker.search()
    open_rows = picker.counted & ~best.picked
    n_wrong = (open_rows & (picker.leads(best.params, picker.xp.arange(n_rows)) <= 0)).sum()
    picker.require_unchanged(best)
    picks, errors = jnp.asarray(path[0]), jnp.asarray(path[1]).at[best.place].set(n_wrong)
    sizes = jnp.minimum(jnp.round(picks + errors), counted.sum())
    bounds = jnp.where(picks < np.inf, compression_at_log(sizes, counted.sum(), log_level), np.inf)
    bounds = jnp.where(picker.valid, bounds, jnp.nan)
    return PickedBound(
        best.params,
        bounds[best.place],
        jnp.asarray(best.picked),
        jnp.int32(n_wrong),
        counted,
        real.sum(),
        jnp.int32(n_settings * len(stops)),
        checks.delta(delta),
        jnp.int32(best.place[0]),
        picker.classifier(picker.first_run(best.place[0]).state),
        Path(picks, errors, bounds),
    )


def _one_of_each(key: Array, mask: Array, groups: ArrayLike | None) -> Array:
    """The mask, less all but one random row of each group."""
    if groups is None:
        return mask
    checks.length("groups", groups, len(mask), "row")
    ids = groups if isinstance(groups, Array) else np.unique(groups, return_inverse=True)[1]
    order = jnp.lexsort((jax.random.permutation(key, len(mask)), ~mask, ids))
    ranked = jnp.asarray(ids)[order]
    return mask & jnp.zeros_like(mask).at[order].set(jnp.append(True, ranked[1:] != ranked[:-1]))


class _Run(NamedTuple):
    """One setting's progress. `rows` lists its picks, and `cursor` is its place on the cycle."""

    key: Array
    state: PyTree
    picks: Picks
    rows: Any
    picked: Any
    cursor: Any
    found_none: Any


class _Best(NamedTuple):
    """The classifier at the (setting, stop) with the lowest estimate of K so far."""

    size: Any
    place: tuple[Any, Any]
    params: PyTree
    picked: Any
    probe: Any


class _Sample(NamedTuple):
    """Rows on which errors are estimated, and how many rows each stands for."""

    rows: Any
    weights: Any
    is_focused: Any


class _Picker:
    """A learner with its rows, and the loops of `pick`."""

    def __init__(
        self,
        key: Array,
        learner: Learner,
        inputs: PyTree,
        labels: ArrayLike,
        order: Array,
        counted: Array,
        stops: list[int],
        waive: Any,
        traced: bool,
    ) -> None:
        if traced and not learner.traceable:
            raise TypeError("this learner cannot be traced, so use it outside jit and vmap")
        self.key, self.learner, self.stops, self.waive = key, learner, stops, waive
        self.inputs = scoring.checked_inputs(inputs) if traced else inputs
        self.n_rows, self.traced = len(order), traced
        # An untraceable learner may change its state in place, which must not reach another run.
        self.init: Callable[..., Any] = lambda *args: copy.deepcopy(learner.init(*args))
        self.step: Callable[..., Any] = functools.partial(_step, learner.update)
        self.block_leads: Callable[..., Array] = self._host_leads
        if learner.traceable:
            self.init, self.step = fresh_jit(learner.init), jit_with(_step, learner.update)
            self.block_leads = jit_with(_block_leads, learner.apply)
        start = self.classifier(self.first_run(np.int32(0)).state)
        n_classes, alone = learners.checked_classifier(learner, start, inputs, waive)
        classes, in_range = scoring.checked_labels(labels, self.n_rows, n_classes)
        self.valid = alone & in_range & counted.any()
        self.labels, self.counted, order = map(self.xp.asarray, (classes, counted, order))
        self.cycle = order[self.xp.argsort(~self.counted[order], stable=True)]
        self.n_counted = self.xp.maximum(self.counted.sum(dtype=np.int32), 1)

    @property
    def xp(self) -> Any:
        return jnp if self.traced else np

    def search(self) -> tuple[_Best, Any]:
        """The best stop, and the (2, settings, stops) picks and errors.

        Every setting is first tried on a few picks. The promising ones are then run again in full.
        """
        xp, n_settings, n_stops = self.xp, self.learner.n_settings, len(self.stops)
        n_tried = n_stops if n_settings == 1 else sum(n <= _TRIAL_PICKS for n in self.stops)

        def job(carry: tuple[Any, _Best, Any, _Sample]) -> tuple[Any, _Best, Any, _Sample]:
            number, best, path, sample = carry
            sizes, is_trial = path[..., n_tried - 1].sum(0), number < n_settings
            ranks = xp.where(is_trial, xp.arange(n_settings), xp.argsort(sizes))
            setting = ranks[number % n_settings].astype(np.int32)
            limit = xp.where(is_trial, n_tried, n_stops * self._goes_on(path, setting, n_tried - 1))
            first = xp.where(is_trial, 0, n_tried)
            return number + 1, *self._follow(setting, first, limit, best, path, sample)

        run, zero = self.first_run(np.int32(0)), np.int32(0)
        best = _Best(np.float32("inf"), (zero, zero), self.classifier(run.state), run.picked, None)
        path = xp.full((2, n_settings, n_stops), np.inf, np.float32)
        n_jobs, sample = n_settings * (1 + (n_tried < n_stops)), self._sample(self.cycle, None)
        return self._while(lambda c: c[0] < n_jobs, job, (zero, best, path, sample))[1:3]

    def _follow(
        self, setting: Any, first: Any, limit: Any, best: _Best, path: Any, sample: _Sample
    ) -> Any:
        """Takes one setting from stop to stop, until it stops paying or reaches `limit`.

        The stops before `first` have had their chance, and a second run may not repeat the first.
        """
        xp, stops = self.xp, self.xp.asarray(self.stops, np.int32)

        def going(carry: Any) -> Any:
            stop, run, best, path, _ = carry
            pays = (stop == 0) | self._goes_on(path, setting, stop - 1)
            return (stop < limit) & ~run.found_none & pays & (stops[stop % len(stops)] < best.size)

        def to_next_stop(carry: Any) -> Any:
            stop, run, best, path, sample = carry
            run = self._while(
                lambda run: (run.picks.n_picked < stops[stop]) & ~run.found_none,
                functools.partial(self._round, stops[stop]),
                self._with_room(run, stops[stop]),
            )
            params, count = self.classifier(run.state), run.picks.n_picked
            errors, sample = self._estimate(params, run, sample)
            path = self._put(path, (slice(None), setting, stop), xp.stack([count, errors]))
            size, probe = path[:, setting, stop].sum(), self._probe(params)
            new = _Best(size, (setting, stop), params, run.picked, probe)
            is_best = (size < best.size) & (stop >= first)
            return stop + 1, run, self._choose(is_best, new, best), path, sample

        start = np.int32(0), self.first_run(setting), best, path, sample
        return self._while(going, to_next_stop, start, len(stops))[2:]

    def _goes_on(self, path: Any, setting: Any, stop: Any) -> Any:
        """False once K has risen where picks are a good part of it, or lags another setting's."""
        xp, n_picks = self.xp, path[0, setting, stop]
        sizes = path.sum(0)
        size, so_far = sizes[setting, stop], xp.arange(sizes.shape[1]) <= stop
        has_risen = (so_far & (sizes[setting] < size)).any() & (n_picks > size / 4)
        lags = (size > 1.1 * sizes[:, stop].min()) & (n_picks >= _TRIAL_PICKS)
        return (size < np.inf) & ~has_risen & ~lags

    def first_run(self, setting: Any) -> _Run:
        key, zero = jax.random.fold_in(self.key, setting), np.int32(0)
        picks = self._no_picks(self.stops[-1] if self.traced else min(_BLOCK, self.stops[-1]))
        state = self.init(jax.random.fold_in(key, 1), picks, setting)
        rows, picked = np.zeros(self.stops[-1] + 1, np.int32), np.zeros(self.n_rows, bool)
        return _Run(jax.random.fold_in(key, 2), state, picks, rows, picked, zero, np.False_)

    def _no_picks(self, size: int) -> Picks:
        zero: Any = np.int32(0)
        if not self.learner.traceable:
            none: Any = np.zeros(0, np.int32)
            return Picks(learners.host_picks(self.inputs, none), none, zero, zero)
        row = scoring.take_rows(self.inputs, slice(1))
        inputs = jax.tree.map(lambda x: jnp.zeros((size, *x.shape[1:]), x.dtype), row)
        return Picks(inputs, jnp.zeros(size, np.int32), zero, zero)

    def _with_room(self, run: _Run, n_picks: Any) -> _Run:
        """The run with enough padding for this many picks."""
        if not self.learner.traceable or self.traced or n_picks <= len(run.picks.labels):
            return run
        empty = self._no_picks(min(2 * len(run.picks.labels), self.stops[-1]))
        shapes = jax.eval_shape(lambda *x: self.learner.init(*x), self.key, empty, np.int32(0))
        state, picks = jax.tree.map(_padded, (run.state, run.picks), (shapes, empty))
        return run._replace(state=state, picks=picks)

    def _round(self, stop: Any, run: _Run) -> _Run:
        """Picks the next few errors on the cycle, going round it at most once, and learns them."""
        xp, params, n_old = (
            self.xp,
            (self.learner.picker or self.learner.params)(run.state),
            run.picks.n_picked,
        )
        goal = xp.minimum(n_old + 1 + n_old // _ROUNDS_TO_DOUBLE, stop)

        def look(carry: Any) -> Any:
            n_seen, n_passed, count, rows, picked = carry
            steps = n_seen + xp.arange(_BLOCK, dtype=np.int32)
            block = self.cycle[(run.cursor + steps) % self.n_counted]
            wrong = (self.leads(params, block) <= 0) & ~picked[block] & (steps < self.n_counted)
            places = count + wrong.cumsum(dtype=np.int32) - 1
            taken = wrong & (places < goal)
            if not self.traced and not taken.any():
                return n_seen + _BLOCK, *carry[1:]
            # What is not taken goes to a spare place at the end.
            rows = self._put(rows, xp.where(taken, places, -1), block)
            picked = self._put(xp.append(picked, False), xp.where(taken, block, -1), True)[:-1]
            n_passed = xp.where(taken, steps + 1, n_passed).max()
            return n_seen + _BLOCK, n_passed, count + taken.sum(dtype=np.int32), rows, picked

        start = np.int32(0), np.int32(0), n_old, run.rows, run.picked
        found = self._while(lambda c: (c[0] < self.n_counted) & (c[2] < goal), look, start)
        _, n_passed, count, rows, picked = found
        picks = self._shown(run.picks._replace(n_picked=count, n_old=n_old), rows)
        key, state, n_steps = run.key, run.state, self.learner.n_steps * (count > n_old)
        if self.traced:
            key, state = jax.lax.fori_loop(
                0, n_steps, lambda _, c: self.step(*c, picks), (key, state)
            )
        else:
            for _ in range(n_steps):
                key, state = self.step(key, state, picks)
        cursor = (run.cursor + n_passed) % self.n_counted
        return _Run(key, state, picks, rows, picked, cursor, count == n_old)

    def _shown(self, picks: Picks, rows: Any) -> Picks:
        """`picks` with the rows of this round filled in. No other row reaches the learner."""
        if not self.learner.traceable:
            rows = rows[: picks.n_picked]
            return picks._replace(
                inputs=learners.host_picks(self.inputs, rows), labels=self.labels[rows]
            )
        size = len(picks.labels)
        places = picks.n_old + self.xp.arange(1 + size // _ROUNDS_TO_DOUBLE)
        new = self._block(rows[self.xp.minimum(places, size)], self.labels)
        inputs, labels = _written(
            picks[:2], self.xp.where(places < picks.n_picked, places, size), new
        )
        return picks._replace(inputs=inputs, labels=labels)

    def classifier(self, state: PyTree) -> PyTree:
        """The certified parameters. An untraceable learner may go on to change its own in place."""
        params = self.learner.params(state)
        return params if self.learner.traceable else copy.deepcopy(params)

    def _probe(self, params: PyTree) -> Any:
        if self.learner.traceable:
            return None
        learners.checked_classifier(self.learner, params, self.inputs, self.waive)
        return self.leads(params, self.cycle[:_LEAST_SAMPLED])

    def require_unchanged(self, best: _Best) -> None:
        """Refuses an untraceable learner whose later picks have reached an earlier classifier."""
        if best.probe is not None and not np.allclose(self._probe(best.params), best.probe, 1e-3):
            raise ValueError(
                "the learner's earlier parameters now give other scores, so apply must be reading "
                "something that update changes: keep all that is learned in the state"
            )

    def leads(self, params: PyTree, rows: Any) -> Any:
        """The label's score less the top rival's on each of these rows, with 0 for a NaN."""

        def of_block(block: Any) -> Any:
            return self.block_leads(params, *self._block(block, self.labels))

        blocks = self.xp.resize(rows, (-(-len(rows) // _BLOCK), _BLOCK))
        if self.traced:
            return jax.lax.map(of_block, blocks).ravel()[: len(rows)]
        # Reading a block overlaps with the work on the one before, and with no earlier one.
        found = [of_block(blocks[0])]
        for block in blocks[1:]:
            found.append(of_block(block))
            found[-2] = np.array(found[-2])
        return np.concatenate(found)[: len(rows)]

    def _block(self, rows: Any, labels: Any) -> tuple[PyTree, Any]:
        if not self.learner.traceable:
            return rows, labels[rows]
        return scoring.take_rows(self.inputs, rows), labels[rows]

    def _host_leads(self, params: PyTree, rows: Any, labels: Array) -> Array:
        return _leads(learners.host_scores(self.learner, params, self.inputs, rows), labels)

    def _estimate(self, params: PyTree, run: _Run, sample: _Sample) -> tuple[Any, _Sample]:
        """How many unpicked rows the classifier gets wrong.

        Once the picks are an eighth of K, one pass over all rows finds those with low leads. From
        then on most of the sample is among them, since that is where classifiers differ.
        """

        def errors(sample: _Sample) -> Any:
            wrong = (self.leads(params, sample.rows) <= 0) & ~run.picked[sample.rows]
            return self.xp.where(wrong, sample.weights, 0).sum()

        def focus(carry: tuple[Any, _Sample]) -> tuple[Any, _Sample]:
            leads = self.xp.where(self.counted[self.cycle], self.leads(params, self.cycle), np.inf)
            wrong = (leads <= 0) & ~run.picked[self.cycle]
            sample = self._sample(
                self.cycle[self.xp.argsort(leads, stable=True)], (leads <= 0).sum()
            )
            return wrong.sum().astype(np.float32), sample

        def is_due(carry: tuple[Any, _Sample]) -> Any:
            return ~carry[1].is_focused & (7 * run.picks.n_picked >= carry[0])

        return self._while(is_due, focus, (errors(sample), sample))

    def _sample(self, ranked: Any, n_wrong: Any) -> _Sample:
        """Evenly spaced `ranked` rows, or given `n_wrong`, ever sparser ones beyond that many."""
        xp, m = self.xp, self.n_counted
        if self.n_rows <= _LEAST_SAMPLED:
            return _Sample(ranked, self.counted[ranked].astype(np.float32), np.True_)
        edges = xp.linspace(0, 1, min(max(self.n_rows // 12, _LEAST_SAMPLED), _MOST_SAMPLED) + 1)
        if n_wrong is not None:
            edges = (n_wrong + 1) / m * xp.expm1(edges * xp.log1p(m / (n_wrong + 1)))
        edges = xp.round(edges * m).astype(np.int32)
        rows = ranked[xp.minimum((edges[:-1] + edges[1:]) // 2, m - 1)]
        return _Sample(rows, xp.diff(edges).astype(np.float32), np.bool_(n_wrong is not None))

    def _while(
        self, going: Callable[..., Any], body: Callable[..., Carry], carry: Carry, most: int = 0
    ) -> Carry:
        """`lax.while_loop`, or a loop in Python, which has a bar if given the `most` passes."""
        if self.traced:
            return jax.lax.while_loop(going, body, carry)
        for _ in progress(range(most), "Picking rows") if most else iter(int, 1):
            if not going(carry):
                break
            carry = body(carry)
        return carry

    def _choose(self, first: Any, one: Carry, other: Carry) -> Carry:
        if self.traced:
            return jax.tree.map(
                lambda a, b: jax.lax.select(first, *map(jnp.asarray, (a, b))), one, other
            )
        return one if first else other

    def _put(self, array: Any, places: Any, values: Any) -> Any:
        if self.traced:
            return array.at[places].set(jnp.asarray(values, array.dtype))
        array = array.copy()
        array[places] = values
        return array


def _step(update: Callable[..., PyTree], key: Array, state: PyTree, picks: Picks) -> Any:
    key, own = jax.random.split(key)
    return key, update(own, state, picks)


def _block_leads(apply: Apply, params: PyTree, block: PyTree, labels: Array) -> Array:
    return _leads(jax.vmap(functools.partial(scoring.row_scores, apply, params))(block), labels)


@jax.jit
def _leads(scores: Array, labels: Array) -> Array:
    own = labels[:, None] == jnp.arange(scores.shape[1])[None]
    lead = jnp.where(own, scores, 0).sum(1) - jnp.where(own, -jnp.inf, scores).max(1)
    lead, is_right = jnp.nan_to_num(lead), jax.vmap(scoring.sole_top)(scores) == labels
    return jnp.where(is_right, jnp.maximum(lead, 1e-30), jnp.minimum(lead, 0))


@jax.jit
def _written(arrays: PyTree, places: Array, values: PyTree) -> PyTree:
    return jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), arrays, values)


def _padded(leaf: Any, like: Any) -> Any:
    widths = [(0, new - old) for old, new in zip(np.shape(leaf), like.shape, strict=True)]
    return leaf if np.shape(leaf) == like.shape else jnp.pad(leaf, widths)
