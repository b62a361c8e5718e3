"""The arguments of pure functions: one floating dtype, and values that are in range.

Each check returns its argument as a floating array. A concrete bad value raises `ValueError`. A
traced one cannot raise, so it becomes NaN, which the caller must let through to its result.
"""

import warnings
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

REMEDY = "rescale it, or work in float64 under jax.enable_x64"


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def on_host(value: Any) -> bool:
    """Whether `value` holds no JAX array, and so may be wider than JAX's own dtypes."""
    return not any(isinstance(leaf, Array) for leaf in jax.tree.leaves(value))


def floating(value: ArrayLike) -> Array:
    """`value` as a floating array. Integers take on the precision of whatever they meet.

    Half precision becomes float32: it cannot count rows, and would make bounds too small.
    """
    if on_host(value) and not jax.enable_x64.value:
        with np.errstate(over="ignore"):
            return jax.device_put(np.asarray(value, np.float32))  # As int32, an int64 could wrap.
    array = jax.device_put(value) if isinstance(value, np.ndarray) else jnp.asarray(value)
    if jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(jnp.float32) if array.dtype.itemsize < 4 else array
    with jax.numpy_dtype_promotion("standard"):  # Only a promotion gives a weakly typed float.
        return array * 1.0


def alike(*arrays: Array) -> list[Array]:
    """Floating `arrays` in their widest dtype, to which weakly typed ones adapt."""
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.result_type(*arrays)
    return [array.astype(dtype) for array in arrays]


def broadcast(*arrays: Array) -> list[Array]:
    """`alike`, and of one rank, for an elementwise function. Scalars stay scalars."""
    rank = max(array.ndim for array in arrays)
    return [x[(None,) * (rank - x.ndim)] if 0 < x.ndim < rank else x for x in alike(*arrays)]


def narrowed(host: NDArray[Any]) -> NDArray[Any]:
    """Floats as a device will hold them: in JAX's dtype, with subnormal numbers flushed to 0."""
    if host.dtype not in (np.float32, np.float64):
        return host
    with np.errstate(over="ignore"):
        held = host.astype(jax.dtypes.canonicalize_dtype(host.dtype))
    return np.where(abs(held) < np.finfo(held.dtype).tiny, 0, held)


def on_device(name: str, value: ArrayLike) -> Array:
    """`jnp.asarray(value)`, which refuses to wrap an integer or to overflow a float."""
    if on_host(value):
        host = np.asarray(value)
        if host.dtype.kind in "OSUMm":
            raise TypeError(f"{name} must be numeric, got {value!r:.60}")
        dtype = jax.dtypes.canonicalize_dtype(host.dtype)
        if dtype != host.dtype:
            with np.errstate(over="ignore"):
                held = host.astype(dtype)
            lost = held != host if dtype.kind in "iu" else np.isinf(held) & np.isfinite(host)
            if lost.any():
                raise ValueError(f"{name} holds {host[lost][0]}, too large for {dtype}: {REMEDY}")
        return jax.device_put(host if host.ndim else value)
    return jnp.asarray(value)


Test = Callable[[Any], Any]


def where_valid(name: str, value: ArrayLike, test: Test, rule: str) -> Array:
    """Checks `test(value)` elementwise. `rule` completes the sentence "`name` must ..."."""
    if is_traced(value):
        array = floating(value)
        return jnp.where(test(array), array, jnp.nan)
    if isinstance(value, Array) and not value.is_fully_replicated:
        # Shards are tested where they lie: they may not fit one host, or even be on this one.
        if not test(floating(value)).all():
            raise ValueError(f"{name} must {rule}")
        return floating(value)
    host = valid_on_host(name, value, test, rule)
    if on_host(value) and host.dtype.kind == "f":
        _check_range(name, host, test)
    return floating(value)


def valid_on_host(name: str, value: ArrayLike, test: Test, rule: str) -> NDArray[Any]:
    host = np.asarray(float(value) if type(value) is int and abs(value) >= 2**63 else value)
    if host.dtype.kind in "OSUMmc":
        raise TypeError(f"{name} must be numeric and real, got {value!r:.60}")
    with np.errstate(invalid="ignore"):
        valid = np.asarray(test(host))
    if not valid.all():
        raise ValueError(f"{name} must {rule}, got {np.broadcast_to(host, valid.shape)[~valid][0]}")
    return host


def _check_range(name: str, host: NDArray[Any], test: Test) -> None:
    """Refuses a number that underflow or overflow makes invalid, and warns of a lost row."""
    if host.dtype not in (np.float32, np.float64):
        return
    # Comparisons clear most arrays, without the copies that narrowing a large one takes.
    limits = np.finfo(jax.dtypes.canonicalize_dtype(host.dtype))
    if max(host.max(initial=0), -host.min(initial=0)) <= limits.max:
        small = (host < limits.tiny) & (host > -limits.tiny)
        if not host[small].any():
            return
    held = narrowed(host)
    lost = ((held == 0) != (host == 0)) | (np.isinf(held) != np.isinf(host))
    with np.errstate(invalid="ignore"):
        spoilt = lost & ~test(held)
    if spoilt.any():
        raise ValueError(f"{name} holds {host[spoilt][0]}, which {held.dtype} cannot: {REMEDY}")
    if host.ndim and (lost.any(-1) & ~held.any(-1)).any():
        warnings.warn(f"a row of {name} underflows to 0 in {held.dtype}: {REMEDY}", stacklevel=2)


def logarithm(name: str, value: ArrayLike, test: Test, rule: str) -> Array:
    """The logarithm of a checked number, taken before the number can underflow."""
    if not on_host(value):
        return jnp.log(where_valid(name, value, test, rule))
    with np.errstate(divide="ignore"):
        log = np.log(valid_on_host(name, value, test, rule), dtype=np.float64)
    if isinstance(value, np.ndarray | np.generic) and value.dtype == np.float32:
        return floating(log.astype(np.float32))
    return floating(log if log.ndim else float(log))  # A Python float adapts to what it meets.


def any_real(name: str, value: ArrayLike) -> Array:
    """Any real numbers, NaN and infinities included, that the dtype can hold."""
    if on_host(value):
        host = valid_on_host(name, value, lambda x: np.True_, "")
        _check_range(name, host, lambda held: np.isinf(held) == np.isinf(host))
    return floating(value)


_DELTA: tuple[Test, str] = lambda x: (x > 0) & (x < 1), "lie strictly in (0, 1)"
_PROBABILITY: tuple[Test, str] = lambda x: (x >= 0) & (x <= 1), "lie in [0, 1]"


def finite(name: str, value: ArrayLike) -> Array:
    return where_valid(name, value, lambda x: abs(x) < np.inf, "be finite")


def positive(name: str, value: ArrayLike) -> Array:
    return where_valid(name, value, lambda x: (x > 0) & (x < np.inf), "be positive and finite")


def non_negative(name: str, value: ArrayLike) -> Array:
    """Allows infinity, which is an honest value for a divergence."""
    return where_valid(name, value, lambda x: x >= 0, "be zero or more")


def probability(name: str, value: ArrayLike) -> Array:
    return where_valid(name, value, *_PROBABILITY)


def log_probability(name: str, value: ArrayLike) -> Array:
    return logarithm(name, value, *_PROBABILITY)


def count(name: str, value: ArrayLike) -> Array:
    rule = "be a whole number of 1 or more"
    return where_valid(name, value, lambda x: (x >= 1) & (x % 1 == 0), rule)


def draws(value: ArrayLike) -> Array:
    """A `count` that is returned as an int32."""
    rule = "be a whole number from 1 to 2**30"
    return where_valid("n_draws", value, lambda x: (x >= 1) & (x <= 2**30) & (x % 1 == 0), rule)


def delta(value: ArrayLike) -> Array:
    return where_valid("delta", value, *_DELTA)


def log_delta(value: ArrayLike) -> Array:
    """ln δ, which is right for a concrete δ too small for the dtype."""
    return logarithm("delta", value, *_DELTA)


def size(name: str, value: Any, least: int = 1) -> int:
    """A whole number that sets a shape or the length of a loop, and so cannot be traced."""
    if is_traced(value):
        raise TypeError(f"{name} must be known when tracing: under jit, put it in static_argnames")
    rank(name, value)
    rule = f"be a whole number of {least} or more"
    return int(valid_on_host(name, value, lambda x: (x >= least) & (x % 1 == 0), rule))


def flag(name: str, value: Any) -> bool:
    """A switch that chooses the program, and so cannot be traced."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False: under jit, put it in static_argnames")
    return bool(value)


def shape(name: str, value: ArrayLike, sizes: tuple[int | None, ...], rule: str = "") -> None:
    """Requires these sizes, where None is any size but 0. Shapes are known even when traced."""
    found, message = np.shape(value), f"{name} must {rule or f'have shape {sizes}'}"
    chex.assert_shape(
        jax.ShapeDtypeStruct(found, bool), sizes, custom_message=message, exception_type=ValueError
    )
    if 0 in found:
        raise ValueError(f"{name} must be non-empty, got shape {found}")


def rank(name: str, value: ArrayLike, *axes: str) -> None:
    """Requires one non-empty axis for each name in `axes`."""
    wanted = f"have the non-empty shape ({', '.join(axes)})" if axes else "be a scalar"
    shape(name, value, (None,) * len(axes), f"{wanted}; batch with jax.vmap")


def scalars(**values: ArrayLike) -> None:
    for name, value in values.items():
        rank(name, value)


def length(name: str, value: ArrayLike, n_items: int, item: str) -> None:
    """Requires a vector with one entry for each of `n_items`."""
    rule = f"have one entry a {item}; rows go on the first axis and voters on the second"
    shape(name, value, (n_items,), rule)


def features(value: ArrayLike, name: str = "features") -> Array:
    rank(name, value, "rows", "columns")
    return finite(name, value)


def masses(name: str, value: ArrayLike) -> Array:
    """A vector of finite, non-negative weights that are not all zero, and whose sum is safe."""
    rank(name, value, "voters")
    rule = "be finite, non-negative and not all zero"

    def test(x: Any) -> Any:
        return (x >= 0) & (x < np.inf) & (x > 0).any()

    if on_host(value):
        return floating(_near_one(valid_on_host(name, value, test, rule)))
    return _safe_to_sum(where_valid(name, value, test, rule))


@jax.jit
def _safe_to_sum(array: Array) -> Array:
    return jnp.where(array.max() > 2.0**64, array * 2.0**-64, array)


def _near_one(host: NDArray[Any]) -> NDArray[Any]:
    """Floats scaled by a power of 2, which rounds nothing, so that the largest is near 1."""
    return np.ldexp(host, -np.frexp(host.max())[1]) if host.dtype in (np.float32, float) else host


def distribution(name: str, value: ArrayLike) -> Array:
    """`masses`, scaled to sum to 1."""
    return _normalised(masses(name, value))


@jax.jit
def _normalised(array: Array) -> Array:
    return array / array.sum()


def prior(value: ArrayLike | None, n_voters: int) -> Array:
    """A distribution over `n_voters`; None is the uniform one."""
    if value is None:
        return jnp.full(n_voters, 1 / n_voters)
    length("prior", value, n_voters, "voter")
    checked = distribution("prior", value)
    if on_host(value):
        host = _near_one(np.asarray(value))
        if (narrowed(host / host.sum())[host > 0] == 0).any():
            message = f"prior has masses too small for {checked.dtype}, which count as 0: {REMEDY}"
            warnings.warn(message, stacklevel=2)
    return checked


def margins(value: ArrayLike) -> Array:
    """A vector of margins. A caller's own float32 sums may pass ±1 by a rounding error."""
    rank("margins", value, "rows")
    return _clipped(where_valid("margins", value, lambda x: abs(x) <= 1 + 1e-5, "lie in [-1, 1]"))


@jax.jit
def _clipped(array: Array) -> Array:
    return jnp.where(abs(array) > 1, jnp.sign(array), array)


def outputs(value: ArrayLike) -> Array:
    rank("outputs", value, "rows", "voters")
    rule = "lie in [-1, 1] (divide by a limit stated in advance, or clip; classes need n_classes)"
    return where_valid("outputs", value, lambda x: (x >= -1) & (x <= 1), rule)


def labels(value: ArrayLike, n_rows: int) -> Array:
    length("labels", value, n_rows, "row")
    rule = "be -1 or 1 (for 0/1 labels pass 2 * labels - 1, or n_classes where it is taken)"
    return where_valid("labels", value, lambda x: (x == 1) | (x == -1), rule)


def _is_whole(x: Any) -> Any:
    return x == x.round() if jnp.issubdtype(x.dtype, jnp.floating) else x == x


def indices(name: str, value: ArrayLike, n_values: int) -> Array:
    rule = f"be whole numbers from 0 to {n_values - 1}"
    return where_valid(name, value, lambda x: (x >= 0) & (x < n_values) & _is_whole(x), rule)


def mask(value: ArrayLike | None, n_rows: int) -> Array:
    """A boolean vector that marks the real rows among padding; None marks them all."""
    if value is None:
        return jax.device_put(np.ones(n_rows, bool))
    length("mask", value, n_rows, "row")
    with jax.ensure_compile_time_eval():  # A concrete mask may be closed over by a trace.
        rows = jnp.asarray(value)
        if rows.dtype != bool:
            raise TypeError("mask must be boolean, True for the rows that count")
        if not is_traced(value) and not np.any(value):
            raise ValueError("mask must keep at least one row")
    return rows
