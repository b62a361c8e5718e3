"""Replaces a kernel machine, whose centres are rows, by random features that hold no row.

The features are those of Rahimi and Recht (2007). Fitted on the rows themselves, their coefficients
would be a Fourier sketch of the rows, from which a search can recover a small table. So they are
fitted to the machine's scores on blends of neighbouring rows, and meet no row and no label.
"""

import msgspec
import numpy as np
from scipy import linalg

from avgbound_jax._fitting.mixed.rows import Singles
from avgbound_jax._fitting.mixed.voters import (
    METRIC_ONE,
    TURN,
    WAVE_ONE,
    FourierVoter,
    KernelVoter,
    project,
    squared_distances,
    whole_numbers,
)
from avgbound_jax._types import Floats

_MOST_WAVES, _WAVES_PER_ROW, _MOST_COEFFICIENTS = 2048, 4, 500_000
_MOST_ROWS, _NEIGHBOURS, _PROBES = 6000, 12, 600
_RIDGE, _RIDGE_PER_BLEND = 1e-3, 2e-6  # Each blend's waves are scaled to a length of one.
# A blend's shares of a row and of five neighbours. The first three draw the row in, and the last
# two spread the blends out again, so that they reach as far as new rows will.
_SHARES = np.array([0.7, 0.1, 0.1, 0.1, 0.3, -0.3], np.float32)


def without_rows(machine: KernelVoter, inputs: Singles, rng: np.random.Generator) -> FourierVoter:
    """A voter whose scores are close to those of `machine`, which was fitted on `inputs`."""
    most = min(_MOST_WAVES, _MOST_COEFFICIENTS // (2 * len(machine.offsets)))
    n_waves = min(_WAVES_PER_ROW * len(inputs), most)
    blends = _blends(inputs[:_MOST_ROWS], machine.metric, rng)
    metric, unit = whole_numbers(machine.metric * _emphasis(machine, blends[:_PROBES], rng), 12)
    voter = FourierVoter(
        machine.name,
        1.0,
        machine.offsets,
        key=int(rng.integers(2**31)),
        metric=metric,
        rates=np.zeros(n_waves, np.int64),
        coefficients=np.zeros(0, np.int64),
    )
    turns = _frequencies(machine.power, inputs.shape[1], n_waves, rng) / (2 * np.pi)
    lengths = machine.radius / unit * np.maximum(np.linalg.norm(voter.directions, axis=0), 1)
    rates = np.minimum(TURN * turns / lengths, 2**31).astype(np.int64)
    voter = msgspec.structs.replace(voter, rates=rates)

    blocks = np.array_split(blends, len(blends) // 128 + 1)
    waves = np.concatenate([voter.waves(block).astype(np.float32) for block in blocks])
    norm = WAVE_ONE * n_waves**0.5
    waves /= norm
    slopes = _regression(waves, (machine.scores(blends) - machine.offsets).astype(np.float32))
    coefficients, step = whole_numbers(slopes, 11)
    return msgspec.structs.replace(voter, scale=step / norm, coefficients=coefficients)


def _emphasis(machine: KernelVoter, points: Singles, rng: np.random.Generator) -> Floats:
    """A scale for each of the metric's axes, which turns the waves to where the scores change.

    It is the square root of the machine's typical slope along that axis at `points`, and it keeps
    the total variance. Each point takes the slope of a random sum of the classes' scores.
    """
    metric = machine.metric / (METRIC_ONE * machine.radius)
    moved, centres = (project(rows - points.mean(0), metric) for rows in (points, machine.centres))
    squares = squared_distances(moved, centres) + 1e-6
    exponents = squares ** (machine.power / 2)
    pulls = rng.normal(size=(len(points), len(machine.offsets))) @ machine.coefficients.T
    pulls *= np.exp(-exponents) * exponents / squares
    slopes = pulls.sum(1, keepdims=True) * moved - pulls @ centres
    scales, variances = (np.square(slopes).sum(0) + 1e-9) ** 0.25, centres.var(0) + 1e-9
    return scales * np.sqrt(variances.sum() / (variances @ scales**2))


def _frequencies(power: float, width: int, count: int, rng: np.random.Generator) -> Floats:
    """Evenly spaced quantiles of ‖ω‖, where the mean of cos(ω · x) is exp(−‖x‖^power).

    Such an ω is Gaussian with a variance of 2S, where S is positive and stable of index power/2.
    Kanter's (1975) formula draws S.
    """
    index, size = power / 2, 16 * count
    angles, waits = rng.uniform(0, np.pi, size), rng.exponential(size=size)
    stable = np.sin(index * angles) / np.sin(angles) ** (1 / index)
    stable *= (np.sin((1 - index) * angles) / waits) ** (1 / index - 1)
    return np.sort(np.sqrt(2 * stable * rng.chisquare(width, size)))[8::16]


def _blends(inputs: Singles, metric: np.ndarray, rng: np.random.Generator) -> Singles:
    """Two points near each row, which mix it with five of its neighbours under the `metric`."""
    moved = project(inputs - inputs.mean(0), metric.astype(np.float32))
    n_near, nearest = min(_NEIGHBOURS, len(inputs) - 1), []
    for rows in np.array_split(np.arange(len(inputs)), len(inputs) // 256 + 1):
        squares = squared_distances(moved[rows], moved)
        squares[np.arange(len(rows)), rows] = np.inf
        nearest.append(squares.argpartition(n_near - 1)[:, :n_near].copy())
    others = rng.permuted(np.concatenate(2 * nearest), axis=1)[:, : len(_SHARES) - 1]
    members = np.column_stack([np.arange(len(others)) % len(inputs), others])
    return np.rint(_SHARES @ inputs[members])


def _regression(design: Singles, targets: Singles) -> Singles:
    """The slopes of ridge regression, from the smaller of its two systems of equations."""
    is_wide = len(design) < design.shape[1]
    products = design @ design.T if is_wide else design.T @ design
    products[np.diag_indices_from(products)] += _RIDGE + _RIDGE_PER_BLEND * len(design)
    factors = linalg.lu_factor(products.T, overwrite_a=True)
    if is_wide:
        return design.T @ linalg.lu_solve(factors, targets)
    return linalg.lu_solve(factors, design.T @ targets)
