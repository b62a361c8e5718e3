"""The paper's example: a pool of independent voters that are all equally good."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks
from avgbound_jax.primitives.batching import shard_by_shard


class ToyProblem(NamedTuple):
    """A sample of ±1 `outputs` (m, M) and `labels` (m,)."""

    outputs: Array
    labels: Array


@shard_by_shard
def toy_problem(
    key: Array, n_rows: int, n_voters: int = 10_000, *, margin: ArrayLike = 0.5
) -> ToyProblem:
    """Draws the data of Langford, Seeger and Megiddo (2001), section 4.1.

    Each label is a fair coin, and each voter gives it with probability (1 + margin)/2,
    independently of the rest. The best vote is the uniform one, with margins near `margin`.
    `n_rows` and `n_voters` are static under `jit`.

    Args:
        key: a JAX random key.
        n_rows: m, the number of rows.
        n_voters: M, the size of the pool.
        margin: each voter's expected margin, in [-1, 1].

    Returns:
        The ±1 `outputs` (m, M) and `labels` (m,).

    References:
        Langford, Seeger and Megiddo (2001). An Improved Predictive Accuracy Bound for Averaging
            Classifiers.

    >>> outputs, labels = toy_problem(jax.random.key(0), 150)
    >>> outputs.shape, round(float((labels @ outputs).mean()) / 150, 2)
    ((150, 10000), 0.5)
    """
    checks.rank("margin", margin)
    margin = checks.where_valid("margin", margin, lambda x: abs(x) <= 1, "lie in [-1, 1]")
    n_rows, n_voters = checks.size("n_rows", n_rows), checks.size("n_voters", n_voters)
    return _draw_problem(key, margin, n_rows, n_voters)


@functools.partial(jax.jit, static_argnames=("n_rows", "n_voters"))
def _draw_problem(key: Array, margin: Array, n_rows: int, n_voters: int) -> ToyProblem:
    label_key, voter_key = jax.random.split(key)
    one = 1 + 0 * margin  # NaN for a bad margin
    labels = jnp.where(jax.random.bits(label_key, (n_rows,), "uint8") & 1, one, -one)
    words = _biased_bits(voter_key, (1 + margin) / 2, (math.ceil(n_rows / 32), 1, n_voters))
    right = (words >> jnp.arange(32, dtype=words.dtype)[None, :, None]) & 1
    right = right.astype(bool).reshape(-1, n_voters)[:n_rows]
    return ToyProblem(jnp.where(right, labels[:, None], -labels[:, None]), labels)


def _biased_bits(key: Array, chance: Array, shape: tuple[int, ...]) -> Array:
    """32-bit words whose bits are each 1 with probability `chance`.

    Every bit tosses a coin until heads, which takes i tosses with probability 2⁻ⁱ, and becomes the
    i-th binary digit of `chance`. At 0.75 that is two random bits a draw in place of 32.
    """

    def toss(state: tuple[Array, ...]) -> tuple[Array, ...]:
        key, digits, waiting, ones = state
        key, toss_key = jax.random.split(key)
        heads, digit = jax.random.bits(toss_key, shape, "uint32"), digits >= 0.5
        ones = jnp.where(digit, ones | (waiting & heads), ones)
        return key, 2 * digits - digit.astype(digits.dtype), waiting & ~heads, ones

    none = jnp.zeros(shape, "uint32")
    start: tuple[Array, ...] = key, chance, ~none, none
    return jax.lax.while_loop(lambda state: (state[1] > 0) & state[2].any(), toss, start)[-1]
