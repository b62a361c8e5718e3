"""Decision stumps as pure functions, so that each seed of a trial can have a pool of its own."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks
from avgbound_jax.primitives.batching import shard_by_shard
from avgbound_jax.primitives.checks import alike, any_real
from avgbound_jax.primitives.voting import class_count


def quantile_cuts(features: ArrayLike, n_cuts: int = 10, *, mask: ArrayLike | None = None) -> Array:
    """Thresholds for `stump_outputs`, near each column's quantiles 1/(n + 1) to n/(n + 1).

    Take them from rows set aside: a bound on the rows that placed the cuts is void. Each cut lies
    midway between two neighbouring values, so it divides the rows unless the column is constant. A
    column with few values repeats its cuts.

    Args:
        features: (rows, d) numbers. NaN, for a missing value, and infinities are left out.
        n_cuts: n, the number of cuts a column. Static under `jit`.
        mask: (rows,) booleans, False for padding rows.

    Returns:
        (d, n) cuts, in rising order for each column.

    >>> quantile_cuts(jnp.array([[1.0], [2.0], [4.0], [8.0]]), 2).tolist()
    [[3.0, 6.0]]
    """
    features = _with_gaps(features)
    return _quantile_cuts(features, checks.mask(mask, len(features)), checks.size("n_cuts", n_cuts))


@shard_by_shard
def stump_outputs(features: ArrayLike, cuts: ArrayLike, n_classes: int | None = None) -> Array:
    """What the stumps "is this column above this cut?" say on each row.

    Stumps are ordered by column, then by cut. Each question has two voters: one says 1 for yes and
    -1 for no, and the next says the opposite. With C classes it has C(C − 1), one for each ordered
    pair of classes.

    Args:
        features: (m, d) numbers. NaN is a missing value, which is above no cut.
        cuts: (d, n) thresholds that never saw these rows, such as `quantile_cuts` of other rows.
        n_classes: C, static under `jit`.

    Returns:
        (m, 2·d·n) outputs of ±1, or with `n_classes` (m, C(C − 1)·d·n) class indices. They are
        int8 up to 128 classes. A traced NaN cut gives an invalid output, which leads to NaN.

    >>> stump_outputs(jnp.array([[1.0], [5.0]]), jnp.array([[3.0, 6.0]])).tolist()
    [[-1, 1, -1, 1], [1, -1, -1, 1]]
    """
    features = _with_gaps(features)
    rule = "have a row of cuts for each column of features"
    checks.shape("cuts", cuts, (features.shape[1], None), rule)
    cuts = checks.where_valid("cuts", cuts, lambda x: x == x, "not be NaN")
    return _stump_outputs(*alike(features, cuts), class_count(n_classes))


def _with_gaps(features: ArrayLike) -> Array:
    checks.rank("features", features, "rows", "columns")
    return any_real("features", features)


@functools.partial(jax.jit, static_argnames="n_cuts")
def _quantile_cuts(features: Array, mask: Array, n_cuts: int) -> Array:
    known = jnp.isfinite(features.T) & mask[None]
    values = _sorted_rows(jnp.where(known, features.T, jnp.inf))
    last = jnp.maximum(known.sum(1, keepdims=True, dtype=jnp.int32) - 1, 0)
    steps = jnp.arange(1, n_cuts + 1, dtype=jnp.int32)[None]
    whole, part = jnp.divmod(last, n_cuts + 1)  # ⌊steps·last/(n + 1)⌋, without overflow.
    places = steps * whole + steps * part // (n_cuts + 1)
    quantiles, top = (jnp.take_along_axis(values, at, 1) for at in (places, last))
    # A quantile at the largest value would divide nothing, so it moves to the value before.
    second = jnp.where(values < top, values, values[:, :1]).max(1, keepdims=True)
    low = jnp.minimum(quantiles, second)
    high = jnp.where(values[:, None] > low[..., None], values[:, None], top[..., None]).min(2)
    middle = low / 2 + high / 2
    return jnp.where(jnp.isinf(top), 0, jnp.where(middle < high, middle, low))


def _sorted_rows(values: Array) -> Array:
    """Sorts floats as integers of the same order, which a CPU does three times as fast."""
    integer = jnp.int64 if values.dtype == jnp.float64 else jnp.int32

    def reflected(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ jnp.iinfo(integer).max, bits)

    bits = reflected(jax.lax.stop_gradient(values).view(integer))
    return reflected(jnp.sort(bits, axis=1, stable=False)).view(values.dtype)


@functools.partial(jax.jit, static_argnames="n_classes")
def _stump_outputs(features: Array, cuts: Array, n_classes: int | None) -> Array:
    values = (-1, 1) if n_classes is None else range(n_classes)
    dtype = np.min_scalar_type(-len(values))
    pairs = np.tile(np.array(list(itertools.permutations(values, 2)), dtype).T, cuts.shape[1])
    # One long last axis, of a column's voters, is faster than a short one of each question's.
    repeated = jnp.repeat(cuts, len(values) * (len(values) - 1), axis=1)[None]
    no, yes = (jnp.where(jnp.isnan(repeated), np.iinfo(dtype).min, x[None, None]) for x in pairs)
    return jnp.where(features[:, :, None] > repeated, yes, no).reshape(len(features), -1)
