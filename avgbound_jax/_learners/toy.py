"""The paper's example: a pool of independent voters that are all equally good."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax._primitives import checks


class ToyProblem(NamedTuple):
    """A sample of ±1 `outputs` (m, M) and `labels` (m,)."""

    outputs: Array
    labels: Array


def toy_problem(
    key: Array, n_rows: int, n_voters: int = 10_000, *, margin: ArrayLike = 0.5
) -> ToyProblem:
    """Draws the data of Langford, Seeger and Megiddo (2001), section 4.1.

    Each label is a fair coin, and each voter gives it with probability (1 + margin)/2,
    independently of the rest. The best vote is the uniform one, with margins near `margin`.
    `n_rows` and `n_voters` are static under `jit`.

    >>> outputs, labels = toy_problem(jax.random.key(0), 150)
    >>> outputs.shape, round(float((labels @ outputs).mean()) / 150, 2)
    ((150, 10000), 0.5)
    """
    checks.count("n_rows", n_rows)
    checks.count("n_voters", n_voters)
    checks.rank("margin", margin)
    margin = checks.where_valid("margin", margin, lambda x: abs(x) <= 1, "lie in [-1, 1]")
    label_key, voter_key = jax.random.split(key)
    # Drawing in float32 gives a key the same sample whatever the caller's precision.
    labels = jnp.where(jax.random.uniform(label_key, (n_rows,), "float32") < 0.5, 1, -1)
    draws = jax.random.uniform(voter_key, (n_rows, n_voters), "float32")
    agreement = jnp.where(draws < (1 + margin) / 2, 1, -1) + 0 * margin
    labels = labels.astype(margin.dtype)
    return ToyProblem(labels[:, None] * agreement, labels)
