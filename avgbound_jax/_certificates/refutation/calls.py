"""Calling a function that may be JAX or NumPy, and may raise or give NaN."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from avgbound_jax._bounds.cells import counts_voters
from avgbound_jax._bounds.fixed import calls_fixed_theta, contract_of
from avgbound_jax._certificates.refutation.sources import RowSource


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
