"""Orthogonal axes for the two sides of a leaf, seen as a matrix.

A standard normal is the same along any such axes, so they may depend on the rows. A long side is
turned by a few Householder reflections, which place its leading axes and leave the rest almost
where they were. So memory and time grow only in proportion to the leaf.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from avgbound_jax.primitives import linalg
from avgbound_jax.primitives.linalg import dot

_MOST_AXES, _LARGE_LEAF = 128, 2**16


class Side(NamedTuple):
    """An orthogonal n × n matrix U, whose first k columns are chosen.

    Attributes:
        first: (n, k). It is U itself if k = n, and with k = 0 the side is not turned.
        second: None, or else (n, k), and then U = I − first·secondᵀ, a product of k reflections
            (Bischof and Van Loan, 1987).
    """

    first: Array
    second: Array | None

    def times(self, vectors: Array, back: bool = False) -> Array:
        """U, or Uᵀ if `back`, times each vector on the last axis."""
        if self.second is None:
            return (
                dot(vectors, self.first if back else self.first.T) if self.first.size else vectors
            )
        inner, outer = (self.first, self.second) if back else (self.second, self.first)
        return vectors - dot(dot(vectors, inner), outer.T)

    def squared_times(self, vectors: Array) -> Array:
        """As `times`, with each entry of U squared."""
        left, right = self
        if right is None:
            return Side(left**2, None).times(vectors)

        def one(vector: Array) -> Array:
            spread = dot(left, dot(right.T, vector[:, None] * right))
            return vector * (1 - 2 * (left * right).sum(1)) + (spread * left).sum(1)

        return jax.lax.map(one, vectors)

    def renewed(self, sketch: Array) -> "Side":
        """The axes after one step of subspace iteration on C, given its first k rows along them."""
        n, k = self.first.shape
        if not k:
            return self
        sketch = jnp.nan_to_num(sketch / abs(sketch).max())
        if self.second is None:
            vectors = linalg.eigenvectors(-dot(self.first, self.times(sketch)))
            # Left to LAPACK, each one's sign would hang on rounding, and so would the later draws.
            sides = dot(jnp.sqrt(jnp.arange(n, dtype=sketch.dtype) + 2), vectors)
            return Side(jnp.where(sides[None] < 0, -vectors, vectors), None)
        # A trace of noise frees an axis on which no gradient has fallen.
        noise = 1e-7 * jnp.sin(jnp.arange(k * n, dtype=sketch.dtype) ** 1.5).reshape(k, n)
        leading = self.times(dot(linalg.eigenvectors(-sketch[:, :k]).T, sketch) + noise)
        vectors = jnp.tril(linalg.reflectors(leading.T), -1) + jnp.eye(n, k, dtype=sketch.dtype)
        gram = dot(vectors.T, vectors)
        lower = (jnp.tril(gram) + jnp.tril(gram, -1)) / 2
        return Side(linalg.solve_lower(lower, vectors.T).T, vectors)


class Axes(NamedTuple):
    """U and V, which turn a leaf's matrix X to U·X·Vᵀ."""

    rows: Side
    columns: Side

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.first), len(self.columns.first)

    def turn(self, leaves: Array, back: bool = False) -> Array:
        """One leaf or a stack of them, turned from these axes to the leaf's own, or `back`."""
        if not leaves.size:
            return leaves
        turned = self.columns.times(leaves.reshape(-1, *self.shape), back)
        return self.rows.times(turned.mT, back).mT.reshape(leaves.shape)

    def variances(self, leaf: Array) -> Array:
        """The variances of the turned entries, given those of independent ones."""
        turned = self.rows.squared_times(self.columns.squared_times(leaf.reshape(self.shape)).T)
        return jnp.maximum(turned.T.reshape(leaf.shape), 0)

    def sketches(self, gradient: Array) -> tuple[Array, Array]:
        """The leading rows of G·Gᵀ and of Gᵀ·G, for a gradient G along these axes."""
        g = gradient.reshape(self.shape)
        return g[: self.rows.first.shape[1]] @ g.T, g.T[: self.columns.first.shape[1]] @ g

    def renewed(self, sketches: tuple[Array, Array]) -> "Axes":
        return Axes(self.rows.renewed(sketches[0]), self.columns.renewed(sketches[1]))


def own_axes(leaf: Array, n_entries: int) -> Axes:
    """Axes that turn nothing yet, for a leaf of a model that has `n_entries` in all.

    The leaf is cut into the squarest matrix that its shape allows. A vector that is a small part of
    the model, as a bias is, gains too little ever to be turned.
    """
    cuts = range(leaf.ndim + 1)
    sides = min(((math.prod(leaf.shape[:i]), math.prod(leaf.shape[i:])) for i in cuts), key=sum)
    most = _MOST_AXES if leaf.size <= _LARGE_LEAF else _MOST_AXES // 2
    if min(sides) <= 1 and 10 * leaf.size < n_entries:
        most = 0

    def side(n: int) -> Side:
        k = min(n, most, 4 * max(leaf.size, _LARGE_LEAF) // n) if n > 1 else 0
        if k in (0, n):
            return Side(jnp.eye(n, k, dtype=leaf.dtype), None)
        return Side(*jnp.zeros((2, n, k), leaf.dtype))

    return Axes(*map(side, sides))
