"""Statistics over the seeds of a sweep, and the names of what its results measure."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import is_traced


class Summary(NamedTuple):
    """The `mean`, standard deviation `std` and standard error `sem`, each shaped as one trial."""

    mean: Any
    std: Any
    sem: Any


def summarize(results: Any) -> Summary:
    """Reduces each array in the pytree `results` over its first axis, the K seeds of a `sweep`.

    The standard deviation divides by K − 1, so it is NaN for one seed. The standard error of the
    mean is std/√K. A NaN in any seed shows in all three. NumPy's 64-bit arrays, such as a host
    trial's results, are reduced in float64 whatever JAX's precision.

    Args:
        results: a pytree of arrays with the seeds on their first axis, as `sweep` returns it.

    Returns:
        The `mean`, the standard deviation `std` and the standard error `sem`, each a pytree shaped
        like one trial's results.

    >>> summary = summarize({"kl": jnp.array([1.0, 2.0, 3.0])})
    >>> float(summary.mean["kl"]), float(summary.std["kl"]), round(float(summary.sem["kl"]), 3)
    (2.0, 1.0, 0.577)
    """
    values = jax.tree.map(_stacked, results)
    std = jax.tree.map(_deviation, values)
    sem = jax.tree.map(lambda x, spread: spread / len(x) ** 0.5, values, std)
    return Summary(jax.tree.map(lambda x: x.mean(0), values), std, sem)


def _deviation(values: Any) -> Any:
    """NumPy would warn of a single seed, where NaN is the intended answer."""
    return values.std(0, ddof=1) if len(values) > 1 else values[0] * np.nan


def _stacked(leaf: ArrayLike) -> Array | np.ndarray:
    if np.ndim(leaf) == 0 or np.shape(leaf)[0] == 0:
        raise ValueError(
            f"results must be arrays with seeds on the first axis, got shape {np.shape(leaf)}; "
            "stack a list of trials first"
        )
    if isinstance(leaf, np.ndarray):
        if leaf.dtype.kind in "OSU":
            raise TypeError(f"results must be numbers, got {leaf.flat[0]!s:.40}; leave text out")
        if leaf.dtype != jax.dtypes.canonicalize_dtype(leaf.dtype):
            return leaf.astype(np.result_type(leaf, float))
    return checks.floating(jnp.asarray(leaf))


Labels = dict[str | int, Any]
"""What tells rows apart: a field's value under its name, and a nested key under its depth."""


class Observation(NamedTuple):
    labels: Labels
    field: str
    column: str  # The field's name, with an index if it holds an array for each seed.
    value: float


def observations(
    node: Any, by: Sequence[str] | None, labels: Labels, one_trial: bool = False
) -> Iterator[Observation]:
    """Walks lists of records and nested results, down to each seed's numbers."""
    if _is_records(node):
        records = [list(observations(record, by, labels, one_trial)) for record in node]
        if by is None:
            _refuse_alike_sweeps(records)
        yield from itertools.chain(*records)
        return
    fields = {"value": node} if (parts := _fields(node)) is None else parts
    nested = {key: x for key, x in fields.items() if _is_records(x) or _fields(x) is not None}
    arrays = {str(k): _array(k, x) for k, x in fields.items() if k not in nested and x is not None}
    text = [name for name, array in arrays.items() if array.dtype.kind in "OSU"]
    own = {name: arrays[name] for name in (text if by is None else by) if name in arrays}
    if clash := own.keys() & labels.keys():
        raise ValueError(f"two levels of the results have the label {clash.pop()!r}: rename one")
    labels, numbers = labels | own, {k: x for k, x in arrays.items() if k not in (*text, *own)}
    # Arrays that all have a first axis are a sweep's. Any others are one trial's.
    one_trial = one_trial or any(array.ndim == 0 for array in numbers.values())
    yield from _by_seed({k: x[None] if one_trial else x for k, x in numbers.items()}, labels)
    depth = sum(isinstance(name, int) for name in labels)
    for key, child in nested.items():
        keys = dict(enumerate(key if isinstance(key, tuple) else (key,), depth))
        yield from observations(child, by, labels | keys, one_trial)


def _refuse_alike_sweeps(records: list[list[Observation]]) -> None:
    """They may be more seeds of one thing, or the different things that one trial returned."""
    counts = [Counter((tuple(x.labels.items()), x.column) for x in record) for record in records]
    total = Counter(cell for record in counts for cell in record.elements())
    if any(1 < count < total[cell] for record in counts for cell, count in record.items()):
        raise ValueError(
            "two sweeps in a list have the same labels: name them in a dict, or pass by=() to pool "
            "their seeds"
        )


def _by_seed(numbers: dict[str, np.ndarray], labels: Labels) -> Iterator[Observation]:
    varying = {name: x for name, x in labels.items() if np.ndim(x)}
    lengths = {name: len(array) for name, array in (numbers | varying).items()}
    if numbers and len(set(lengths.values())) > 1:
        raise ValueError(f"results must have one entry a seed on their first axis, got {lengths}")
    # A label with further axes names them, so each of its values gets a row.
    axes = max((x.shape for x in varying.values()), key=len, default=(0,))
    for name, array in (numbers | varying).items() if numbers else ():
        n_shared = min(array.ndim, len(axes)) if name in varying else len(axes)
        if array.shape[1:n_shared] != axes[1:n_shared]:
            raise ValueError(f"{name!r} must have the labels' shape {axes}, got {array.shape}")
    for name, array in numbers.items():
        for index, value in np.ndenumerate(array.astype(float)):
            own = {k: _plain(x[index[: x.ndim]] if k in varying else x) for k, x in labels.items()}
            yield Observation(own, name, f"{name}{list(index[len(axes) :]) or ''}", float(value))


def _fields(node: Any) -> Mapping[Any, Any] | None:
    """The named parts of a mapping, named tuple or data frame, and the numbered ones of a tuple."""
    if isinstance(node, Mapping):
        return node
    if hasattr(node, "_asdict"):
        return node._asdict()
    if hasattr(node, "columns"):
        node = node.reset_index() if any(getattr(getattr(node, "index", 0), "names", ())) else node
        return {name: np.asarray(node[name]) for name in node.columns}
    if isinstance(node, tuple) or (isinstance(node, list) and any(map(np.ndim, node))):
        return dict(enumerate(node))
    return None


def _is_records(node: Any) -> bool:
    return isinstance(node, list) and all(isinstance(item, Mapping | tuple) for item in node)


def _array(name: Any, value: Any) -> np.ndarray:
    if is_traced(value):
        raise TypeError("results_table needs values: call it on a sweep's results, outside jit")
    array = np.ma.filled(value.astype(float), np.nan) if np.ma.isMA(value) else np.asarray(value)
    real = jnp.issubdtype(array.dtype, jnp.floating) or array.dtype.kind in "biu"
    odd = [] if real else [x for x in array.flat if not isinstance(x, str)]
    if odd:
        raise TypeError(
            f"{name!r} must be all numbers or all text, got {type(odd[0]).__name__}: "
            "pass the fields that you need, such as a certificate's bound"
        )
    return array


def _plain(label: Any) -> Any:
    """A label as Python's own text or number, with a float32 at its shortest spelling."""
    label = label[()] if isinstance(label, np.ndarray) else label
    if isinstance(label, float | np.floating):
        return "" if np.isnan(label) else float(str(label))
    return label.item() if isinstance(label, np.generic) else label
