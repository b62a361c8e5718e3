"""The votes in the form that the search reads, in float32, and its cheap noise.

Each call of JAX's own generator would add a good part of a second to the search's compilation.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from avgbound_jax.certificates.outputs import LabelledOutputs
from avgbound_jax.primitives.divergences import catoni
from avgbound_jax.primitives.linalg import dot
from avgbound_jax.primitives.voting import within_rows


def uniform(seed: Array, stream: Array | int, *shape: int) -> Array:
    """Numbers strictly between 0 and 1, by the finaliser of Appleby's MurmurHash3."""
    bits = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    start = _mixed(seed + _mixed(jnp.asarray(stream).astype(jnp.uint32)))
    bits = bits * np.uint32(0x9E3779B9) + start
    return ((_mixed(bits) >> 9).astype(jnp.float32) + 0.5) / 2**23


def gumbel(uniforms: Array) -> Array:
    return -jnp.log(-jnp.log(uniforms))


def _mixed(bits: Array) -> Array:
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return bits ^ bits >> 16


TIE = 1e-5
"""A lead this small is taken for a tie."""

LEAST_MASS = 1e-30
"""Float32 must still tell a voter with so little prior mass from one with none."""

_LAMBDAS = np.geomspace(0.003, 10, 64, dtype=np.float32)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Leads:
    """A voter's lead over a rival class is what it gives the true class less what it gives that.

    A vote is right on a row where its weighted lead over every rival is positive.

    Attributes:
        table: (rivals, m, M) leads. Hard voters of many classes have instead (m, M) choices: 0 for
            the true class, 1 plus the rival's number, or more for an abstention.
        mask: (m,) booleans that mark the rows to search on.
        n_rivals: how many rivals a row has.
        emphasis: (m,) what each row weighs; None is the same for all.
    """

    table: Array
    mask: Array
    n_rivals: int = dataclasses.field(metadata={"static": True})
    emphasis: Array | None = None

    @property
    def row_weights(self) -> Array:
        rows = jnp.where(self.mask, jnp.float32(1) if self.emphasis is None else self.emphasis, 0)
        return rows / rows.sum()

    def over(self, rival: Array, rows: Array | slice = slice(None)) -> Array:
        """(rows, M) leads over one rival, or over one rival a row."""
        if self.table.ndim == 2:
            return _from_choices(self.table[rows], rival.reshape(-1, 1))
        if self.n_rivals == 1:
            return self.table[0, rows]
        if rival.ndim == 0:
            return self.table[rival][rows]
        return self.table[rival, jnp.arange(len(self.mask))[rows]]

    def of_voter(self, voter: Array) -> Array:
        """(rivals, m) leads of one voter."""
        if self.table.ndim == 3:
            return self.table[:, :, voter]
        return _from_choices(self.table[None, :, voter], self._rivals[:, None])

    def totals(self, weights: Array) -> Array:
        """(rivals, m) leads of one vote."""
        if self.table.ndim == 3:
            return dot(self.table, weights)
        return jax.lax.map(lambda rival: dot(self.over(rival), weights), self._rivals)

    def error_rates(self, weights: Array) -> Array:
        """The fraction of rows on which each of the (votes, M) weights errs."""

        def lower(least: Array, rival: Array) -> tuple[Array, None]:
            return jnp.minimum(least, dot(self.over(rival), weights.T)), None

        least = dot(self.over(self._rivals[0]), weights.T)
        if self.n_rivals > 1:
            least, _ = jax.lax.scan(lower, least, self._rivals[1:])
        return self.row_weights @ (least <= TIE).astype(jnp.float32)

    def against_strongest(self, seed: Array, turn: Array | int, guess: Array, most: int) -> Array:
        """(most · m, M) leads over a few rivals, mostly those that trouble the weights `guess`."""
        chosen = self._rivals
        if self.n_rivals > most:
            totals = self.totals(guess).T
            trouble = gumbel(uniform(seed, turn, *totals.shape)) - totals
            chosen = jax.lax.top_k(trouble, most)[1].T
        return jnp.concatenate([self.over(rival) for rival in chosen])

    @property
    def _rivals(self) -> Array:
        return jnp.arange(self.n_rivals, dtype=jnp.int32)


class Task(NamedTuple):
    """The `leads` to search on, the (M,) `prior`, and the `n_rows` that the bound will count."""

    leads: Leads
    prior: Array
    n_rows: Array

    def estimate(self, rates: Array, nats: Array) -> tuple[Array, Array]:
        """About kl⁻¹(rates, nats/m), and how many nats one more error is worth there."""
        lambdas = jnp.asarray(_LAMBDAS)
        grid = lambdas.reshape(-1, *[1] * rates.ndim)
        bounds = catoni(rates[None], nats[None] / self.n_rows, grid)
        return bounds.min(0), lambdas[bounds.argmin(0)]


def leads_of(data: LabelledOutputs) -> Leads:
    n_classes, labels = data.n_classes or 2, data.labels.astype(jnp.int32)
    if n_classes == 2:
        return Leads(data.voter_leads().astype(jnp.float32)[None], data.mask, 1)
    if data.outputs.ndim == 2:
        outputs, truth, count = within_rows(data.outputs, data.labels, n_classes)
        n_classes, outputs = count or 2, outputs.astype(jnp.int32)
        choices = (outputs - truth.astype(jnp.int32)[:, None]) % n_classes
        choices = jnp.where(outputs < 0, n_classes, choices)
        return Leads(choices.astype(np.min_scalar_type(n_classes)), data.mask, n_classes - 1)
    order = (labels[:, None] + jnp.arange(n_classes, dtype=jnp.int32)[None]) % n_classes
    chances = jnp.take_along_axis(data.outputs.astype(jnp.float32), order[:, None], 2)
    return Leads(jnp.moveaxis(chances[..., :1] - chances[..., 1:], 2, 0), data.mask, n_classes - 1)


def searchable(prior: Array) -> Array:
    return jnp.where(prior > 0, jnp.maximum(prior, LEAST_MASS), 0).astype(jnp.float32)


def _from_choices(choices: Array, rival: Array) -> Array:
    against = choices == (rival + 1).astype(choices.dtype)
    return (choices == 0).astype(jnp.float32) - against.astype(jnp.float32)
