"""Random draws: the small vote g ~ Q^N of the paper's proof, and a split of the rows."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks
from avgbound_jax.primitives.batching import shard_by_shard
from avgbound_jax.primitives.checks import is_traced, on_device

Rows = TypeVar("Rows")


def sample_vote(key: Array, weights: ArrayLike, n_draws: ArrayLike) -> Array:
    """How often each voter comes up in N independent draws from q: equation (9).

    The counts are the weights of g, ready for `margins` or `predict`. N may be traced. Traced bad
    input gives all-zero counts, which those functions turn into NaN.

    Args:
        key: a JAX random key.
        weights: (M,) non-negative, normalised here.
        n_draws: N, a whole number of 1 or more.

    Returns:
        (M,) whole counts that sum to N.

    References:
        Langford, Seeger and Megiddo (2001). An Improved Predictive Accuracy Bound for Averaging
            Classifiers.

    >>> sample_vote(jax.random.key(0), jnp.array([0.0, 1.0]), 5)
    Array([0, 5], dtype=int32)
    """
    checks.rank("n_draws", n_draws)
    weights, n_draws = checks.distribution("weights", weights), checks.draws(n_draws)
    return _draw_counts(key, weights, n_draws.astype(weights.dtype))


@jax.jit
def _draw_counts(key: Array, weights: Array, n_draws: Array) -> Array:
    """Halves the pool again and again, dividing the draws binomially at each level."""
    depth = (len(weights) - 1).bit_length()
    leaves = jnp.pad(weights, (0, 2**depth - len(weights)))
    levels = [leaves.reshape(2**level, -1).sum(1) for level in range(1, depth + 1)]
    valid = ~jnp.isnan(weights.sum() + n_draws)
    if not levels:
        return jnp.where(valid, n_draws, 0).astype(jnp.int32)[None]
    # Every level is padded to the last one's width, so that one compiled step serves them all.
    masses = jnp.stack([jnp.pad(level, (0, len(leaves) - len(level))) for level in levels])

    def divide(counts: Array, level: tuple[Array, Array]) -> tuple[Array, None]:
        key, mass = level
        left, right, parents = mass[0::2], mass[1::2], counts[: len(mass) // 2]
        chance = jnp.where(right > 0, left / jnp.where(right > 0, left + right, 1), 1)
        taken = jax.random.binomial(key, parents, chance, dtype=counts.dtype)
        return jnp.stack([taken, parents - taken], axis=1).ravel(), None

    root = jnp.zeros_like(leaves).at[0].set(jnp.where(valid, n_draws, 0).astype(leaves.dtype))
    counts, _ = jax.lax.scan(divide, root, (jax.random.split(key, depth), masses))
    return jnp.where(valid, counts[: len(weights)], 0).astype(jnp.int32)


@shard_by_shard
def split_rows(key: Array, arrays: Rows, fraction: float) -> tuple[Rows, Rows]:
    """Shuffles the rows of some arrays together, and divides them in two.

    The split is not stratified, so each part is an independent sample: voters and cuts made from
    one part can be certified on the other. Choose the key without looking at the rows.

    Args:
        key: a JAX random key.
        arrays: an array, or a tuple or other pytree of them, with the rows on the first axis.
        fraction: how much of the rows the first part gets, to the nearest row. Static under `jit`.

    Returns:
        The first part and the rest, each with the structure of `arrays`.

    >>> (x, y), (rest, _) = split_rows(jax.random.key(0), (jnp.eye(8), jnp.arange(8)), 0.25)
    >>> x.shape, y.shape, rest.shape
    ((2, 8), (2,), (6, 8))
    """
    if is_traced(fraction):
        raise TypeError("fraction must be known when tracing: under jit, put it in static_argnames")
    checks.rank("fraction", fraction)
    checks.probability("fraction", fraction)
    arrays = jax.tree.map(lambda leaf: on_device("arrays", leaf), arrays)
    shapes = [leaf.shape for leaf in jax.tree.leaves(arrays)]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise ValueError(f"arrays must have the same rows on their first axis, got {shapes!s:.80}")
    n_rows = shapes[0][0]
    n_first = round(float(fraction) * n_rows)
    if not 0 < n_first < n_rows:
        raise ValueError(f"fraction={fraction} of {n_rows} rows leaves one part with none")
    order = jax.random.permutation(key, n_rows)
    first, rest = order[:n_first], order[n_first:]
    return jax.tree.map(lambda x: x[first], arrays), jax.tree.map(lambda x: x[rest], arrays)
