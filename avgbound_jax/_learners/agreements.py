"""How far each voter agrees with each label."""

import jax.numpy as jnp
from jax import Array


def signed_outputs(outputs: Array, labels: Array, rows: Array, padding: float = 0) -> Array:
    """The (m, M) values of y·h(x) in the labels' dtype, and `padding` outside the real `rows`."""
    return jnp.where(rows[:, None], labels[:, None] * outputs.astype(labels.dtype), padding)
