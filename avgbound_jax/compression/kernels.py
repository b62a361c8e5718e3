"""Kernel ridge regression on the picked rows, averaged over its own past.

With LLᵀ the picks' kernel matrix plus the ridge, and z = L⁻¹y, the fit to the first j picks has the
weights L⁻ᵀz once z is set to 0 from j on. So an average of past fits only scales the rows of z.
L grows by rows. It is kept in square tiles, and the loops run over the tiles in use, so that the
time depends on the number of picks and not on the padding.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import fori_loop

from avgbound_jax.compression.learners import Learner, Picks
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.linalg import cholesky, solve_lower
from avgbound_jax.primitives.scoring import PyTree, settled

Kernel = Callable[[Array, Array], Array]

_TILE = 128
_dot = functools.partial(jnp.matmul, precision="highest")


class KernelMachine(NamedTuple):
    """The scores of a row x are Σⱼ k((x − shift)·scale, centresⱼ)·weightsⱼ.

    Attributes:
        shift: (d,) the picks' mean.
        scale: (d,) factors under which two picks are about 1 apart.
        centres: (tiles, 128, d) the picked rows, shifted and scaled.
        weights: (tiles, 128, C), which are 0 beyond the picks.
        n_tiles: how many tiles hold picks.
    """

    shift: Array
    scale: Array
    centres: Array
    weights: Array
    n_tiles: Array


class _State(NamedTuple):
    """The `latest` fit and the `mean` weights. `factor` is L with its diagonal tiles inverted."""

    latest: KernelMachine
    mean: Array
    factor: Array
    z: Array
    ridge: Array
    by_column: Array


def kernel_learner(
    n_classes: int,
    *,
    ridge: float | Sequence[float] = (0.2, 0.02),
    standardise: bool | Sequence[bool] = (False, True),
    kernel: Kernel | None = None,
) -> Learner:
    """A kernel machine for rows of numbers, which needs no tuning.

    It takes its centre, scaling and width from the picked rows. Each pair of a `ridge` and a
    `standardise` is one setting, which `pick` tries and pays for. A cell that is NaN or infinite
    counts as its column's mean. With n picks of d numbers it holds about n² + 2nd numbers, and its
    parameters contain the picked rows.

    Args:
        n_classes: C. The labels are 0 to C − 1.
        ridge: what is added to the kernel's diagonal. Noisy labels want more.
        standardise: whether each column gets its own scale, as columns in different units need.
        kernel: from (a, d) and (b, d) rows, which are centred and about 1 apart, to their positive
            definite (a, b) kernel with values up to about 1. None is 1/(1 + ‖x − x′‖²).

    Returns:
        The learner. Rows of any shape, or pytrees of them, are flattened.
    """
    n_classes = checks.size("n_classes", n_classes, 2)
    ridges = checks.positive("ridge", cast(Array, ridge)).ravel()
    flags = np.array([checks.flag("standardise", flag) for flag in np.ravel(standardise)])
    checks.rank("the settings of ridge and standardise", np.zeros(len(ridges) * len(flags)), "S")

    def init(key: Array, picks: Picks, setting: Array) -> _State:
        rows = _tiled(_flat(picks.inputs))
        weights = jnp.zeros((*rows.shape[:2], n_classes), rows.dtype)
        machine = KernelMachine(rows[0, 0], rows[0, 0], rows, weights, jnp.int32(0))
        factor = jnp.zeros((len(rows), len(rows), _TILE, _TILE), rows.dtype)
        own = ridges[setting % len(ridges)].astype(rows.dtype)
        return _State(
            machine, weights, factor, weights, own, jnp.asarray(flags)[setting // len(ridges)]
        )

    def mean(state: _State) -> KernelMachine:
        return state.latest._replace(weights=state.mean)

    def latest(state: _State) -> KernelMachine:
        return state.latest

    update = functools.partial(_update, kernel=kernel) if kernel else _update
    apply = functools.partial(_scores, kernel=kernel) if kernel else _scores
    return Learner(init, update, apply, mean, latest, n_settings=len(ridges) * len(flags))


def _inverse_quadratic(rows: Array, centres: Array) -> Array:
    squares = (rows**2).sum(1)[:, None] + (centres**2).sum(1)[None] - 2 * _dot(rows, centres.T)
    return 1 / (1 + jnp.maximum(squares, 0))


def _flat(inputs: PyTree) -> Array:
    leaves = (checks.floating(leaf).reshape(len(leaf), -1) for leaf in jax.tree.leaves(inputs))
    return jnp.hstack(checks.alike(*leaves))


def _tiled(rows: Array) -> Array:
    return jnp.pad(rows, ((0, -len(rows) % _TILE), (0, 0))).reshape(-1, _TILE, rows.shape[1])


def _scaled(rows: Array, shift: Array, scale: Array) -> Array:
    return jnp.where(jnp.isfinite(rows), (rows - shift[None]) * scale[None], 0)


@settled
def _scores(machine: KernelMachine, inputs: PyTree, kernel: Kernel = _inverse_quadratic) -> Array:
    rows = _scaled(_flat(inputs), machine.shift, machine.scale)
    centres, weights = jnp.asarray(machine.centres), jnp.asarray(machine.weights)

    def add(tile: Array, scores: Array) -> Array:
        return scores + _dot(kernel(rows, centres[tile]), weights[tile])

    return fori_loop(0, machine.n_tiles, add, jnp.zeros((len(rows), weights.shape[2]), rows.dtype))


def _scaling(rows: Array, real: Array, by_column: Array) -> tuple[Array, Array]:
    """The picks' mean, and factors under which their mean squared distance is 1."""
    known = real[:, None] & jnp.isfinite(rows)
    counts = jnp.maximum(known.sum(0), 1).astype(rows.dtype)
    # Measuring from a value of the column keeps the deviation of a constant one at exactly 0.
    first = jnp.nan_to_num(rows[0], posinf=0, neginf=0)
    shift = first + jnp.where(known, rows - first[None], 0).sum(0) / counts
    variances = (jnp.where(known, rows - shift[None], 0) ** 2).sum(0) / counts
    units = jnp.where(variances > 0, variances, variances.mean())
    units = jnp.where(by_column & (units > 0), units, 1)
    total = 2 * (variances / units).sum()
    return shift, jax.lax.rsqrt(units * jnp.where(total > 0, total, 1))


@settled
def _update(key: Array, state: _State, picks: Picks, kernel: Kernel = _inverse_quadratic) -> _State:
    """Extends L by the new picks. A new scaling starts it again, each time that they double."""
    rows, old = _flat(picks.inputs), state.latest
    anew = (picks.n_picked <= _TILE) | (
        jax.lax.clz(picks.n_picked - 1) != jax.lax.clz(picks.n_old - 1)
    )
    shift, scale = jax.lax.cond(
        anew, lambda: _scaling(rows, picks.mask, state.by_column), lambda: (old.shift, old.scale)
    )
    real, n_classes = _tiled(picks.mask[:, None]), state.z.shape[2]
    targets = jax.nn.one_hot(picks.labels, n_classes, dtype=rows.dtype) - 1 / n_classes
    targets, eye = jnp.where(real, _tiled(targets), 0), jnp.eye(_TILE, dtype=rows.dtype)
    centres = jnp.where(real, _tiled(_scaled(rows, shift, scale)), 0)

    def extend(i: Array, done: tuple[Array, Array]) -> tuple[Array, Array]:
        """Row i of tiles. The padding has no kernel with any row, so its z is 0."""
        factor, z = done

        def remainder(j: Array, row: Array, other: Callable[[Array], Array]) -> Array:
            whole = jnp.where(real[i] & real[j].T, kernel(centres[i], centres[j]), 0)
            return fori_loop(0, j, lambda k, rest: rest - _dot(row[k], other(k).T), whole)

        def below(j: Array, row: Array) -> Array:
            return row.at[j].set(_dot(remainder(j, row, lambda k: factor[j, k]), factor[j, j].T))

        row = fori_loop(0, i, below, jnp.zeros_like(factor[0]))
        corner = remainder(i, row, lambda k: row[k]) + state.ridge * eye
        inverse = solve_lower(cholesky(corner), eye)
        residual = fori_loop(0, i, lambda k, rest: rest - _dot(row[k], z[k]), targets[i])
        return factor.at[i].set(row.at[i].set(inverse)), z.at[i].set(_dot(inverse, residual))

    n_tiles, first = (picks.n_picked + _TILE - 1) // _TILE, jnp.where(anew, 0, picks.n_old // _TILE)
    factor, z = fori_loop(first, n_tiles, extend, (state.factor, state.z))
    # The fits to the last three quarters of the picks are averaged, the latest most heavily.
    ages = 1 - jnp.arange(real.size).reshape(real.shape).astype(z.dtype) / picks.n_picked.astype(
        z.dtype
    )
    both = jnp.concatenate([z, z * jnp.sqrt(jnp.clip(ages / 0.75, 0, 1))], 2)

    def solve_back(done: Array, weights: Array) -> Array:
        i = n_tiles - 1 - done
        later = lambda k, rest: rest - _dot(factor[k, i].T, weights[k])  # noqa: E731
        return weights.at[i].set(_dot(factor[i, i].T, fori_loop(i + 1, n_tiles, later, weights[i])))

    weights, mean = jnp.split(fori_loop(0, n_tiles, solve_back, both), 2, axis=2)
    latest = KernelMachine(shift, scale, centres, weights, n_tiles)
    return state._replace(latest=latest, mean=mean, factor=factor, z=z)
