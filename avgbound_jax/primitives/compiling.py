"""Less waiting for the compiler: a quicker code generator, threads, and few shapes."""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar, cast

import jax
import numpy as np

from avgbound_jax.primitives.checks import is_traced

Function = TypeVar("Function", bound=Callable[..., Any])

QUICK_OPTIONS: dict[str, Any] = {}
"""XLA's older code generator for CPUs, on the release that is known to have it.

It compiles in about half the time, but runs random numbers and long elementwise loops more slowly.
"""
if jax.__version_info__[:2] == (0, 10):
    QUICK_OPTIONS = {
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_parallel_codegen_split_count": 1,
    }

_SMALL = 2**21  # On this many numbers, a program with no long loop runs for a few milliseconds.


def quick_jit(function: Function, brief: bool = False, **options: Any) -> Function:
    """`jax.jit`, with `QUICK_OPTIONS` where the call is a whole program for a CPU.

    A `brief` function has no long loop. On small arguments it is not optimised, which would take
    far longer than it saves.
    """
    usual = jax.jit(function, **options)
    quick = jax.jit(function, compiler_options=QUICK_OPTIONS, **options)
    unoptimised = QUICK_OPTIONS | {"xla_backend_optimization_level": 0}
    plain = jax.jit(function, compiler_options=unoptimised, **options)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_whole_cpu_program(args, kwargs):
            return usual(*args, **kwargs)
        size = sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves((args, kwargs)))
        return (plain if brief and size <= _SMALL else quick)(*args, **kwargs)

    return cast(Function, call)


def with_jax_settings(function: Function) -> Function:
    """`function` for another thread, under the settings that JAX keeps for this one."""
    # Nearly all of JAX's context managers are of one type, which also tells the current value.
    states = [(x, x.value) for x in vars(jax).values() if isinstance(x, type(jax.enable_x64))]
    is_eager, mesh = jax.config.values["jax_disable_jit"], jax.sharding.get_mesh()

    def call(*args: Any) -> Any:
        with jax.disable_jit(is_eager), contextlib.ExitStack() as stack:
            for state, value in states:
                if state.value != value:
                    stack.enter_context(state(value))
            if not mesh.empty:
                stack.enter_context(jax.set_mesh(mesh))
            return function(*args)

    return cast(Function, call)


def side_by_side(first: Callable[[], Any], *others: Callable[[], Any]) -> list[Any]:
    """The results of eager calls, each on its own thread, so that they compile at the same time."""
    with ThreadPoolExecutor() as threads:
        later = [threads.submit(with_jax_settings(call)) for call in others]
        return [first(), *(each.result() for each in later)]


def is_whole_cpu_program(*values: Any) -> bool:
    """Whether a call on these values is compiled by itself and for a CPU, so may take options."""
    # A new array shows whether a trace is open, and which device is the default.
    leaves = [*jax.tree.leaves(values), jax.device_put(np.False_)]
    if is_traced(leaves) or jax.default_backend() != "cpu":
        return False
    arrays = (leaf for leaf in leaves if isinstance(leaf, jax.Array))
    return all(device.platform == "cpu" for array in arrays for device in array.devices())


def is_staged(*values: Any) -> bool:
    """Whether a call on these values would be traced. Under `jit`, even one on constants is."""
    return is_traced(values) or is_traced(jax.device_put(np.False_))


_LEAST_VOTERS, _LEAST_ENTRIES, _MOST_ENTRIES = 128, 2**17, 2**22


def padded_shape(n_rows: int, n_voters: int) -> tuple[int, int]:
    """Powers of two, and no less than a size whose work is negligible beside compiling it."""
    width = max(1 << (n_voters - 1).bit_length(), _LEAST_VOTERS)
    return max(1 << (n_rows - 1).bit_length(), _LEAST_ENTRIES // width), width


class Sample(NamedTuple):
    """The arguments of a pure function that have an entry for each row or each voter, unchecked."""

    outputs: Any
    labels: Any
    mask: Any
    heldout: Any
    prior: Any
    weights: Any = None


def padded(sample: Sample) -> Sample:
    """The same problem in its `padded_shape`: the mask and the prior leave out what is added.

    A sample is left alone if it is traced or sharded, or if its shapes are wrong, which is for the
    caller's checks to report. Nor is it padded beyond 2²² entries, where the added work would cost
    about as much as compiling for its own shape.
    """
    leaves = [x for x in sample if isinstance(x, jax.Array)]
    if is_staged(sample) or any(len(x.devices()) > 1 for x in leaves):
        return sample
    shape = np.shape(sample.outputs)
    wanted = shape, shape[:1], shape[:1], shape[:2], shape[1:2], shape[1:2]
    fits = (x is None or np.shape(x) == own for x, own in zip(sample, wanted, strict=True))
    if len(shape) < 2 or 0 in shape or not all(fits):
        return sample
    (m, n), (height, width) = shape[:2], padded_shape(*shape[:2])
    if height * width * np.prod(shape[2:]) > _MOST_ENTRIES:
        return sample
    rows, voters = (0, height - m), (0, width - n)

    def pad(value: Any, *widths: tuple[int, int], mode: Any = "constant") -> Any:
        if value is None:
            return None
        array = np.asarray(value)
        return np.pad(array, [*widths, (0, 0)][: array.ndim], mode)

    return Sample(
        pad(sample.outputs, rows, voters, mode="edge"),
        pad(sample.labels, rows, mode="edge"),
        pad(np.ones(m, bool) if sample.mask is None else sample.mask, rows),
        pad(sample.heldout, rows, voters),
        pad(np.ones(n, np.int8) if sample.prior is None else sample.prior, voters),
        pad(sample.weights, voters),
    )
