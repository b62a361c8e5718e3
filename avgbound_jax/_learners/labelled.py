"""The checked sample that the paper's learners start from."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax._primitives import checks


def labelled_rows(
    outputs: ArrayLike, labels: ArrayLike, mask: ArrayLike | None
) -> tuple[Array, Array, Array]:
    """The outputs as given, the labels in the dtype to work in (float32 or wider), and the mask.

    Traced outputs still need `checks.outputs`, which makes a floating copy: call it where that
    copy is used. A padding row may carry any label, such as the 0 that `np.pad` gives it.
    """
    dtype = checks.outputs(outputs).dtype
    outputs = jnp.asarray(outputs)
    rows = checks.mask(mask, len(outputs))
    if mask is not None:
        checks.length("labels", labels, len(outputs), "row")
        labels = jnp.where(rows, jnp.asarray(labels), 1)
    return outputs, checks.labels(labels, len(outputs)).astype(dtype), rows


def signed_outputs(outputs: Array, labels: Array, rows: Array, padding: float = 0) -> Array:
    """The (m, M) values of y·h(x) in the labels' dtype, and `padding` outside the real `rows`."""
    return jnp.where(rows[:, None], labels[:, None] * outputs.astype(labels.dtype), padding)
