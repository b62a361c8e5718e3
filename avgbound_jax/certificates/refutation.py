"""`check_bound`: from a suspect call to the exact probability that a bound fails."""

import itertools
import math
import textwrap
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from avgbound_jax._types import Floats
from avgbound_jax.bounds.grid import check_signature
from avgbound_jax.certificates.sources import Call, Caller, Evolution, Suspect
from avgbound_jax.primitives import checks


@dataclass(frozen=True, kw_only=True, eq=False)
class Counterexample:
    """A source on which a bound fails more often than δ, and its likeliest failing sample.

    Attributes:
        arguments: that sample's `(margins, kl, theta, n_draws, delta)`.
        value: what `bound(*arguments)` gives.
        true_error: the vote's error on new rows, which is above `value`.
        failure_probability: the chance of a sample on which the bound is below `true_error`.
        delta: the δ that the bound was given, which is below `failure_probability`.
        source: the rows, the voters and the learner, in words.
        best_cell: whether θ and N were chosen after seeing the sample.
    """

    arguments: tuple[Any, ...]
    value: float
    true_error: float
    failure_probability: float
    delta: float
    source: str
    best_cell: bool

    def __str__(self) -> str:
        second, theta, n_draws, delta = map(float, self.arguments[1:])
        levels = zip(*np.unique(np.asarray(self.arguments[0]), return_counts=True), strict=True)
        rows = " + ".join(f"[{level:.6g}] * {count}" for level, count in levels)
        text = (
            f"The bound fails with probability {self.failure_probability:.6g}, where δ = "
            f"{self.delta:g} is allowed. {self.source}"
        )
        if self.best_cell:
            text += (
                " θ and N are chosen after seeing the sample; if the bound needs them fixed in "
                "advance, pass fixed_theta=True."
            )
        return (
            f"{textwrap.fill(text, 96)}\n"
            f"  margins     {rows}\n"
            f"  call        bound(margins, {second:.7g}, {theta:.7g}, {n_draws:.0f}, {delta:g})\n"
            f"  value       {self.value:.6g}\n"
            f"  true error  {self.true_error:.6g}"
        )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BoundCheck:
    """The outcome of `check_bound`. It prints as a report, and is true if the bound passed.

    Attributes:
        counterexample: the worst case found, or None. It has the `arguments` of a failing call,
            their `value`, the `true_error`, the `failure_probability` and `delta`, the `source` in
            words, and `best_cell`, which is True if θ and N were chosen after seeing the sample.
        n_rows: the sample sizes that were tried.
        n_calls: how often the bound was called.
        n_unanswered: how many of those calls raised or gave NaN, and so claimed nothing.
        notes: sentences on whatever narrowed the search.
    """

    counterexample: Counterexample | None
    n_rows: tuple[int, ...]
    n_calls: int
    n_unanswered: int
    notes: tuple[str, ...]

    @property
    def passed(self) -> bool:
        """Whether the bound gave numbers and was not refuted. That is no proof that it is valid."""
        return self.counterexample is None and self.n_unanswered < self.n_calls

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        if self.counterexample is not None:
            return f"Refuted.\n{self.counterexample}"
        if not self.passed:
            return f"Not passed: the bound gave no number in {self.n_calls:,} calls."
        sizes = ", ".join(map(str, sorted(self.n_rows)))
        text = (
            f"Not refuted in {self.n_calls:,} calls, with m = {sizes}. Passing is no proof: the "
            "bound may fail on a source that was not tried, or its slack may hide a wrong step."
        )
        return "\n".join(textwrap.fill(part, 96) for part in (text, *self.notes))


_NEGLIGIBLE = 1e-9  # Samples that are less likely than this part of δ are not counted as failures.
_ATTEMPTS = 6
_GRID = tuple(itertools.product((0.01, 0.1, 0.25, 0.5, 0.75, 1.0), (1, 2, 3, 4, 5, 16, 64, 256)))
_GRID_SAMPLES = 8
_ORDERS = 16


def fails(value: float, error: float) -> bool:
    """Whether `value` is below `error` by more than rounding or a root finder could explain."""
    return value < error * (1 - 1e-4) - 1e-5


def worst_counterexample(
    caller: Caller, suspects: list[Suspect], fixed_theta: bool
) -> Counterexample | None:
    """The worst of the suspects whose failure probability proves to be above δ."""
    lowered = [_halfway(suspect) for suspect in suspects]
    failed = [x for x in lowered if fails(x.value, x.call.source.error)]
    # A bound may mislead the search in one way many times, so each sort of sample gets one attempt.
    sorts: dict[tuple[bool, ...], Call] = {}
    for call, _ in sorted(failed, key=_severity, reverse=True):
        alike = call.n_bad in (0, call.source.n_rows) and call.source.memorised in (0, 1)
        sort = alike, call.source.error == 1, call.source.n_committees == 1, call.delta < 1e-20
        sorts.setdefault(sort, call)
    for call in list(sorts.values())[:_ATTEMPTS]:
        if found := counterexample(caller, call, fixed_theta):
            return found
    return None


def counterexample(caller: Caller, call: Call, fixed_theta: bool) -> Counterexample | None:
    """Calls the bound on every sample of the call's source, and sums the chances of failures."""
    source, chances = call.source, call.source.chances()
    likely = [int(k) for k in np.flatnonzero(chances > _NEGLIGIBLE * call.delta)]
    failed = {k: x for k in likely if fails(caller(x := call._replace(n_bad=k)), source.error)}
    best_cell = not fixed_theta and not _exceeds(chances[list(failed)], call.delta)
    if best_cell:
        others = [k for k in likely if k < call.n_bad and k not in failed]
        for k in others[-_GRID_SAMPLES:]:
            cells = (call._replace(n_bad=k, theta=theta, n_draws=n) for theta, n in _GRID)
            if cell := next((x for x in cells if fails(caller(x), source.error)), None):
                failed[k] = cell
    mixed = [x for k, x in sorted(failed.items()) if np.ptp(source.margins(k))]
    if not all(_ignores_order(caller, x) for x in mixed[:1] + mixed[-1:]):
        caller.doubts.add("Samples on which the value depends on the rows' order were not judged.")
        failed = {k: x for k, x in failed.items() if x not in mixed}
    if not _exceeds(chances[list(failed)], call.delta):
        return None
    shown = failed[max(failed, key=lambda k: chances[k])]
    if not fails(value := caller.rerun(shown), source.error):
        caller.doubts.add("It failed in float64, but not when called again under your settings.")
        return None
    return Counterexample(
        arguments=caller.arguments(shown),
        value=value,
        true_error=source.error,
        failure_probability=min(float(chances[list(failed)].sum()), 1.0),
        delta=call.delta,
        source=source.describe(),
        best_cell=best_cell,
    )


def _halfway(suspect: Suspect) -> Suspect:
    """Lowers the true error halfway to the value, so that both it and the chance are clear."""
    call, value = suspect
    if call.n_bad == call.source.n_rows or not value < call.source.error:
        return suspect
    source = call.source._replace(error=(call.source.error + max(value, 0)) / 2)
    return Suspect(call._replace(source=source), value)


def _severity(suspect: Suspect) -> float:
    """The bound's shortfall, times the excess over δ of the chance of so few bad rows."""
    call, value = suspect
    excess = call.source.chance_of_at_most(call.n_bad) - call.delta
    usual = 1.1 if call.delta == 0.05 else 1  # The usual δ wins among cases that are about as bad.
    return (call.source.error - max(value, -1)) * excess * usual


def _exceeds(chances: Floats, delta: float) -> bool:
    return bool(chances.sum() > delta * (1 + 1e-6))


def _ignores_order(caller: Caller, call: Call) -> bool:
    """One order of the rows stands for all only if the bound ignores order, so others are tried."""
    rows, value, rng = np.arange(call.source.n_rows), caller(call), np.random.default_rng(0)
    orders = [np.roll(rows, len(rows) * step // _ORDERS) for step in range(1, _ORDERS)]
    orders += [rng.permutation(rows) for _ in range(_ORDERS)]
    return all(math.isclose(caller(call, x), value, rel_tol=1e-5, abs_tol=1e-7) for x in orders)


def check_bound(
    bound: Callable[..., Any],
    *,
    fixed_theta: bool = False,
    n_rows: int | Sequence[int] = (200, 1, 8, 20_000),
    seed: int = 0,
    max_seconds: float = 30.0,
) -> BoundCheck:
    """Tries to refute a bound on a vote's error. Passing is no proof that the bound is valid.

    It searches over θ, N, δ and sources whose failure probability is an exact binomial sum:
    memorisers, ties, few rows, the best of many voters, and the best cell of a grid. The bound is
    refuted if on one of them

        Pr[bound(margins, kl, theta, n_draws, delta) < true error] > δ.

    Every source has hard voters and two classes, and a tie is an error.

    Args:
        bound: a function of `(margins, kl, theta, n_draws, delta)` that returns one number, in JAX,
            NumPy or plain Python. A call that raises or gives NaN claims nothing. If the second
            parameter is named `n_voters`, as in `margin_bound`, it is given the size of the pool.
        fixed_theta: True if the bound holds only for θ and N fixed before the rows are seen. It is
            implied for a bound that calls one of ours of that kind, as `fixed_averaging_bound` is.
        n_rows: the sample sizes to try, in order, until one refutes the bound.
        seed: the seed of the search. Another seed tries other calls.
        max_seconds: about how long the search may take, apart from compiling. A bound too slow for
            it gets fewer calls, and the report says so.

    Returns:
        A report, with `passed` and the worst `counterexample` found.

    >>> def no_confidence_term(margins, kl, theta, n_draws, delta):
    ...     return 1 - margins.mean() + (2 * kl / len(margins)) ** 0.5
    >>> check = check_bound(no_confidence_term)
    >>> check.passed
    False
    >>> case = check.counterexample
    >>> float(no_confidence_term(*case.arguments)) < case.true_error
    True
    >>> case.failure_probability > case.delta
    True
    """
    sizes, search = _checked_sizes(n_rows), Evolution(checks.size("seed", seed, least=0))
    check_signature(bound, {})
    if not max_seconds > 0:
        raise ValueError(f"max_seconds must be positive, got {max_seconds}")
    callers: dict[int, Caller] = {}
    found, hurried, seconds_a_row = None, False, 0.0
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for index, size in enumerate(sizes):
            seconds = max_seconds / (len(sizes) - index)
            if seconds_a_row * size > seconds and callers:
                hurried = True
                continue
            caller = callers[size] = Caller(bound, size)
            fixed_theta, start = fixed_theta or caller.fixed_theta, time.perf_counter()
            suspects, finished = search.run(caller, size, seconds)
            spent = time.perf_counter() - start
            if size == max(callers):
                seconds_a_row = spent / caller.n_calls / max(size, 200)
            max_seconds, hurried = max_seconds - min(spent, seconds), hurried or not finished
            if found := worst_counterexample(caller, suspects, fixed_theta):
                break
    n_calls = sum(caller.n_calls for caller in callers.values())
    n_unanswered = sum(caller.n_unanswered for caller in callers.values())
    error = next((caller.error for caller in callers.values() if caller.error), None)
    if error and n_unanswered == n_calls:
        error.add_note("check_bound got no number from the bound, and this was its first error.")
        raise error
    doubts = sorted({doubt for caller in callers.values() for doubt in caller.doubts})
    first = f" The first error was {error!r:.200}." if error else ""
    notes = {
        "θ and N were fixed in advance, so this says nothing about the best cell.": fixed_theta,
        "The second argument was the pool's size, so no memoriser was tried.": caller.counts_voters,
        "The bound is slow, so the search was cut short: raise max_seconds.": hurried,
        f"{n_unanswered:,} calls raised or gave NaN, and were not judged.{first}": n_unanswered > 0,
    }
    return BoundCheck(
        counterexample=found,
        n_rows=tuple(callers),
        n_calls=n_calls,
        n_unanswered=n_unanswered,
        notes=(*(note for note, applies in notes.items() if applies), *doubts),
    )


def _checked_sizes(n_rows: int | Sequence[int]) -> list[int]:
    sizes = [checks.size("n_rows", size) for size in np.atleast_1d(n_rows)]
    if not sizes:
        raise ValueError("n_rows must hold at least one sample size")
    return list(dict.fromkeys(sizes))
