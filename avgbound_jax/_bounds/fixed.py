"""What a search must know of a bound beyond its signature, and how a bound declares it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import jax
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import ClosedJaxpr, Jaxpr

from avgbound_jax._primitives.precision import is_traced

Bound = Callable[..., Array]
Declared = TypeVar("Declared", bound=Callable[..., Any])

_FIXED_THETA = "theta_fixed_in_advance"


class Contract(NamedTuple):
    """The options of `declare`."""

    counts_voters: bool = False
    fixed_theta: bool = False
    grid: Bound | None = None


def declare(
    *, counts_voters: bool = False, fixed_theta: bool = False, grid: Bound | None = None
) -> Callable[[Declared], Declared]:
    """A decorator that tells grids, searches and `check_bound` how to treat a bound.

    The declaration passes through `jax.jit` and `functools.partial`. A function of your own that
    calls a declared bound is a new bound, and inherits only `fixed_theta`, where JAX can trace it.
    An undeclared bound holds for all θ and N, is computed cell by cell, and counts voters only if
    its second parameter is named `n_voters`.

    Args:
        counts_voters: the second argument is M, the size of the pool, and not the KL.
        fixed_theta: it holds for one θ fixed in advance, so a search over θ refuses it.
        grid: a faster way to all the cells, with the arguments of `bound_grid` after the first.

    >>> @declare(fixed_theta=True)
    ... def narrow_margins(margins, kl, theta, n_draws, delta):
    ...     return (margins <= theta).mean()
    >>> contract_of(jax.jit(narrow_margins)).fixed_theta
    True
    """

    def decorate(bound: Declared) -> Declared:
        @functools.wraps(bound)
        def declared(*arguments: Any, **options: Any) -> Any:
            value = bound(*arguments, **options)
            return (
                checkpoint_name(value, _FIXED_THETA) if fixed_theta and is_traced(value) else value
            )

        vars(declared)["_declared"] = declared, Contract(counts_voters, fixed_theta, grid)
        return cast(Declared, declared)

    return decorate


def contract_of(bound: Any) -> Contract:
    """What was declared of `bound`, or what holds of a bound that declares nothing."""
    if isinstance(bound, functools.partial) and not bound.args:
        contract = contract_of(bound.func)
        return contract._replace(grid=None) if bound.keywords else contract
    if isinstance(bound, jax.stages.Wrapped) and hasattr(bound, "__wrapped__"):
        return contract_of(bound.__wrapped__)
    if hasattr(bound, "_declared"):
        # `functools.wraps` copies the attribute to a function that may compute something else.
        owner, contract = bound._declared
        return contract if owner is bound else contract._replace(grid=None)
    return Contract(counts_voters=list(inspect.signature(bound).parameters)[1:2] == ["n_voters"])


def calls_fixed_theta(bound: Bound, *arguments: Any) -> bool:
    """Whether tracing `bound(*arguments)` reaches a bound that declares `fixed_theta`."""

    def reaches(program: Any) -> bool:
        if not isinstance(program, ClosedJaxpr | Jaxpr):
            return isinstance(program, str) and program == _FIXED_THETA
        return any(reaches(part) for step in program.eqns for part in jax.tree.leaves(step.params))

    return reaches(jax.make_jaxpr(bound)(*arguments))
