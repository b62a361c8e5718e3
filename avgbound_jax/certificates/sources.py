"""Sources of rows on which a wrong bound fails, and the search among them. See docs/tutorial.md.

A committee is a set of hard voters whose vote errs on its bad rows and on no others. The prior is
uniform over committees, whose bad rows are independent. The learner takes the committee with the
fewest bad rows in the sample, and may reweight its voters to memorise those rows. All that a bound
is shown then depends on one count, whose distribution is a binomial sum.

Nothing that it finds is trusted: `refutation.py` computes the probability.
"""

import contextlib
import math
import random
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from avgbound_jax._types import Floats
from avgbound_jax.bounds.grid import calls_fixed_theta, contract_of, counts_voters


class RowSource(NamedTuple):
    """One source, with its learner.

    Attributes:
        n_rows: m.
        error: the chance that a row is bad for a committee, which is the vote's true error.
        n_committees: how many committees the learner chooses among.
        good: the margin on a good row, in (0, 1].
        bad: the margin on a bad row, in [-1, 0], and above -1 if any is memorised.
        memorised: the fraction of the sample's bad rows that the learner memorises, rounded up.
        raised: the margin that it gives to those rows.
    """

    n_rows: int
    error: float
    n_committees: int
    good: float
    bad: float
    memorised: float
    raised: float

    def margins(self, n_bad: int) -> Floats:
        """The margins on a sample with `n_bad` bad rows, which come first."""
        margins = np.full(self.n_rows, self.good)
        margins[:n_bad] = self.bad
        margins[: self._n_memorised(n_bad)] = self.raised
        return margins

    def kl(self, n_bad: int) -> float:
        """The price of choosing a committee, and of shifting one coin for each memorised row."""
        choice, rows = math.log(self.n_committees), self._n_memorised(n_bad)
        if not rows:
            return choice
        shift = self.raised - self.bad
        right = special.xlog1py(1 + self.raised, shift / (1 + self.bad))
        wrong = special.xlog1py(1 - self.raised, -shift / (1 - self.bad))
        return choice + rows * float(right + wrong) / 2

    def n_voters(self) -> float:
        """The size of a pool that gives the same margins, if nothing is memorised."""
        return float(self.n_committees + (self.good < 1) + (self.bad > -1))

    def chances(self) -> Floats:
        """The chance that the best committee has 0, 1, ..., m bad rows."""
        m, counts = self.n_rows, np.arange(self.n_rows + 1)
        masses = special.gammaln(m + 1) - special.gammaln(counts + 1)
        masses += special.xlogy(counts, self.error) - special.gammaln(m - counts + 1)
        masses += special.xlog1py(m - counts, -self.error)
        below = np.exp(np.append(-np.inf, np.logaddexp.accumulate(masses)[:-1]))
        at_least = np.logaddexp.accumulate(masses[::-1])[::-1]
        with np.errstate(divide="ignore", invalid="ignore"):
            # Each side is summed from its own end, so that neither loses a tiny probability.
            at_least = np.where(below < 0.5, np.log1p(-below), at_least)
            hazard = np.exp(np.fmin(masses - at_least, 0))
            size = float(self.n_committees)
            return np.exp(size * at_least) * -np.expm1(size * np.log1p(-hazard))

    def chance_of_at_most(self, n_bad: int) -> float:
        """The sum of `chances` up to `n_bad`, found quickly to rank sources."""
        one = special.bdtr(n_bad, self.n_rows, self.error)
        return -math.expm1(special.xlog1py(float(self.n_committees), -one))

    def describe(self) -> str:
        """The source in words."""
        verb = "ties" if self.bad == 0 else f"has margin {self.bad:.4g}"
        rows = "every row"
        if self.error < 1:
            rows = f"a row with probability {self.error:.6g}, and has margin {self.good:.4g} if not"
        text = f"The prior's vote {verb} on {rows}."
        if self.n_committees > 1:
            power = self.n_committees.bit_length() - 1
            count = f"{self.n_committees:,}" if power < 20 else f"2^{power}"
            text = (
                f"The prior is uniform over {count} independent votes. Each {verb} on {rows}. "
                "The learner takes the one with the fewest sample errors."
            )
        if self.memorised:
            some = "all" if self.memorised == 1 else f"{self.memorised:.0%}"
            text += (
                f" The weights memorise {some} of the sample's errors, which raises their margins "
                f"to {self.raised:.4g} and changes nothing on new rows."
            )
        return f"{text} The sample has m = {self.n_rows:,}."

    def _n_memorised(self, n_bad: int) -> int:
        return math.ceil(self.memorised * n_bad)


def largest_error(n_bad: int, n_rows: int, n_committees: int, delta: float) -> float:
    """The true error at which the best committee has at most `n_bad` bad rows with chance δ."""
    if n_bad == n_rows:
        return 1.0
    level = -math.expm1(math.log1p(-delta) / n_committees)
    return float(special.betainccinv(n_bad + 1, n_rows - n_bad, level))


class Call(NamedTuple):
    """One sample of a source, with the θ, N and δ at which the bound is asked about it."""

    source: RowSource
    n_bad: int
    theta: float
    n_draws: int
    delta: float


class Caller:
    """Calls `bound` on samples of one size: compiled if it can be, and in float64 if it can be.

    Attributes:
        counts_voters: whether the second argument is M, as in `margin_bound`, and not KL.
        fixed_theta: whether the bound is declared to hold for one θ fixed in advance.
        n_calls: how many calls were made.
        n_unanswered: how many of them raised or gave NaN, which claims nothing.
        error: the first exception that a call raised.
        doubts: sentences on failures that were seen and could not be counted.
    """

    def __init__(self, bound: Callable[..., Any], n_rows: int) -> None:
        self.counts_voters, self.fixed_theta = counts_voters(bound), contract_of(bound).fixed_theta
        self.n_calls = self.n_unanswered = 0
        self.error: Exception | None = None
        self.doubts: set[str] = set()
        self._bound = bound
        plain = Call(RowSource(n_rows, 0.1, 2, 0.75, 0.0, 0.0, 0.0), n_rows // 10, 0.5, 100, 0.05)
        # A fresh function, since `jit` would reuse a trace made before the bound's globals changed.
        compiled: Callable[..., Any] = jax.jit(lambda *arguments: bound(*arguments))
        precisions = dict.fromkeys([True, jax.enable_x64.value])
        ways = [(compiled, True, x64) for x64 in precisions]
        ways += [(bound, arrays, x64) for x64 in precisions for arrays in (False, True)]
        for way in ways:
            self._function, self._jax_arrays, self._x64 = way
            with contextlib.suppress(Exception), jax.enable_x64(self._x64):
                arguments = self._on_host(plain) if way[0] is compiled else self.arguments(plain)
                self._function(*arguments)
                if self._function is compiled:
                    self.fixed_theta |= calls_fixed_theta(compiled, *arguments)
                break
        else:
            self._function, self._jax_arrays, self._x64 = bound, False, True

    def arguments(self, call: Call, order: Any = slice(None)) -> tuple[Any, ...]:
        """The arguments of a direct call, in the types that the bound takes."""
        arguments = self._on_host(call, order)
        return tuple(map(jnp.asarray, arguments)) if self._jax_arrays else arguments

    def __call__(self, call: Call, order: Any = slice(None)) -> float:
        """The bound's value, with the rows taken in this order."""
        prepare = self.arguments if self._function is self._bound else self._on_host
        with jax.enable_x64(self._x64):
            return self._value(self._function, *prepare(call, order))

    def rerun(self, call: Call) -> float:
        """The value that the user gets from a direct call, under their own JAX settings."""
        return self._value(self._bound, *self.arguments(call))

    def _on_host(self, call: Call, order: Any = slice(None)) -> tuple[Any, ...]:
        second = call.source.n_voters() if self.counts_voters else call.source.kl(call.n_bad)
        # JAX gets N as a float, as from `bound_grid`: N(N + 1)² overflows an int32.
        n_draws = float(call.n_draws) if self._jax_arrays else call.n_draws
        return call.source.margins(call.n_bad)[order], second, call.theta, n_draws, call.delta

    def _value(self, function: Callable[..., Any], *arguments: Any) -> float:
        try:
            result = function(*arguments)
        except (NameError, AttributeError, ImportError):
            raise  # These are slips in the code, and never a condition of the bound.
        except Exception as error:
            self.error, result = self.error or error, math.nan
        try:
            number = complex(np.asarray(result).item())  # Python's (-1) ** 0.5 is complex.
        except (TypeError, ValueError):
            raise TypeError(f"bound must return one number, got {result!r:.80}") from None
        value = math.nan if number.imag else number.real
        self.n_calls += 1
        self.n_unanswered += math.isnan(value)
        return value


Menus = dict[str, Sequence[Any]]

_EXPLORING = 0.4  # The part of the search that draws at random; the rest varies the best calls.
_PARENTS = 4
_MOST_TERMS = 2**25  # A bound may build an array of m × N terms.
_MOST_COUNTS = 20_000  # Past so many rows, only samples with few bad rows are cheap to sum over.

# Each menu is in order, so that a step along it is a small change. Repeats are drawn more often.
_MARGINS = (1, 1, 0.99, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.25, 0.2, 0.15, 0.1, 0.05, 0.02, 5e-3)
_COMMON: Menus = {
    "delta": (1e-30, 1e-30, 1e-12, 1e-4, 0.01, 0.05, 0.05, 0.2, 0.5, 0.9, 0.99),
    "good": (1,) * 16 + _MARGINS,
    "bad": (0, 0, 0, 0, 0, 0, -0.01, -0.2, -0.6, -1, -1, -1),
    "power": (0,),  # There are 2 to this power of committees.
    "memorised": (0,),
    "raised": (0,),
    # θ is this multiple of the least positive margin. Just below it, L(θ) leaves those rows out.
    "theta": (1e-3, 0.1, 0.3, 0.5, 0.7, 0.9, *(0.9999,) * 8, 1, 1.3, 2, 4, 1e6),
    # A whole number is N itself. A float is Nθ², on which the tails depend.
    "draws": (1, 1, 1, 2, 2, 3, 4, 5, *(2 ** (k / 2) for k in range(-4, 19)), 16_384),
}
_POWERS = (1, 2, 3, 5, 7, 10, 14, 20, 30, 50, 80, 120, 200, 400, 800)
_MEMORISING: Menus = {
    "bad": (0,) * 12 + (-0.01, -0.2, -0.6),
    "memorised": (0.1, 0.5, 0.9) + (1,) * 9,
    "raised": _MARGINS,
}


class Suspect(NamedTuple):
    """A call, and the bound's value on it. Its source has the largest error that δ allows."""

    call: Call
    value: float


class Evolution:
    """An evolutionary search, with a population for each kind of source.

    The populations are kept from one sample size to the next, which they start from.
    """

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._best: dict[str, list[dict[str, float]]] = {}

    def run(self, caller: Caller, n_rows: int, seconds: float) -> tuple[list[Suspect], bool]:
        """Every call that was made, and whether the search finished within `seconds`."""
        kinds, start = _kinds(n_rows, caller.counts_voters), time.perf_counter()
        turns = [*kinds, *(["memoriser"] if "memoriser" in kinds else [])]
        starts = {kind: self._best.get(kind, [])[:2] for kind in kinds}
        ranked: dict[str, list[tuple[float, dict[str, float]]]] = {kind: [] for kind in kinds}
        values: dict[Call, float] = {}
        n_steps, spent = _n_steps(n_rows), 0.0
        for step in range(n_steps):
            kind = turns[step % len(turns)]
            if starts[kind]:
                point = starts[kind].pop(0)
            elif ranked[kind] and max(step / n_steps, spent) > _EXPLORING:
                point = self._varied(self._random.choice(ranked[kind])[1], kinds[kind])
            else:
                point = {name: self._random.random() for name in kinds[kind]}
            call = _call(point, kinds[kind], n_rows)
            if call not in values:
                values[call] = caller(call)
                entry = _slack(values[call], call.source.error, kind), point
                ranked[kind] = sorted([entry, *ranked[kind]], key=lambda x: x[0])[:_PARENTS]
            if (spent := (time.perf_counter() - start) / seconds) > 1:
                break
        self._best = {kind: [point for _, point in ranked[kind]] for kind in kinds}
        return [Suspect(*item) for item in values.items()], spent <= 1

    def _varied(self, point: dict[str, float], menus: Menus) -> dict[str, float]:
        """`point`, with up to three of its choices drawn again or moved along their menus."""
        free, varied = [name for name in menus if len(menus[name]) > 1], dict(point)
        for name in self._random.sample(free, self._random.randint(1, 3)):
            moved = point[name] + self._random.gauss(0, 2 / len(menus[name]))
            fresh = self._random.random() < 0.4
            varied[name] = self._random.random() if fresh else min(max(moved, 0), 0.999)
        return varied


def _n_steps(n_rows: int) -> int:
    return max(50, min(400 + 100 * n_rows, 2500, 6_000_000 // n_rows))


def _kinds(n_rows: int, counts_voters: bool) -> dict[str, Menus]:
    """The menus of each kind of source. A memoriser's pool is too large to count."""
    most = n_rows - 1 if n_rows <= _MOST_COUNTS else 20
    counts = np.sort(np.append(np.geomspace(1, most + 1, 16) - 1, np.linspace(0, most, 12)))
    some = _COMMON | {"n_bad": [0] * 6 + [round(count) for count in counts]}
    every = _COMMON | {"n_bad": (n_rows,), "good": (1,)}
    kinds = {"always wrong": every, "fixed": some, "best of many": some | {"power": _POWERS}}
    if not counts_voters:
        kinds["memoriser"] = every | _MEMORISING
        kinds["partial memoriser"] = some | _MEMORISING | {"power": (0,) * 20 + _POWERS}
    return kinds


def _call(point: dict[str, float], menus: Menus, n_rows: int) -> Call:
    """The call that `point` picks from the menus, by a number in [0, 1) for each."""
    choice = {name: menu[int(point[name] * len(menu))] for name, menu in menus.items()}
    n_bad, n_committees, delta = choice["n_bad"], 2 ** choice["power"], choice["delta"]
    good, bad, raised = (_single(choice[name]) for name in ("good", "bad", "raised"))
    error = largest_error(n_bad, n_rows, n_committees, delta)
    source = RowSource(n_rows, error, n_committees, good, bad, choice["memorised"], raised)
    theta, draws = _single(min(choice["theta"] * min(good, raised or 1), 1)), choice["draws"]
    if isinstance(draws, float):
        draws = round(2 ** (round(4 * math.log2(draws / theta**2)) / 4))
    return Call(source, n_bad, theta, max(1, min(draws, 16_384, _MOST_TERMS // n_rows)), delta)


def _single(number: float) -> float:
    """A number that float32 holds, so that margins compare with θ alike in either precision."""
    return float(np.float32(number))


def _slack(value: float, error: float, kind: str) -> float:
    """How far the bound is above the error. Log odds keep the search from drifting to 1 and 1."""
    if math.isnan(value):
        return math.inf
    if kind in ("always wrong", "memoriser"):
        return value
    if value >= 1 or not 0 < error < 1:
        return 1e3 + abs(value)
    return math.log(max(value, 1e-300) / (1 - value) * (1 - error) / error)
