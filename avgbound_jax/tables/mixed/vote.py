"""The mixed vote and each kind of voter in it: their saved forms, and their scores.

Every array holds whole numbers, small enough that each sum of products is exact in float64.
So a row's scores do not depend on the order of summation, or on the rows that come with it.
"""

import functools
import hashlib
from typing import Annotated, Any, Self

import msgspec
import numpy as np

from avgbound_jax._support import serial_blas
from avgbound_jax._types import Floats, Integers
from avgbound_jax.tables.mixed.encoding import Encoding, Singles, encode

KERNEL_ONE = 2**20  # A kernel's values are rounded to multiples of 1 / KERNEL_ONE.
METRIC_ONE = 2**8  # A projected row is divided by this, and rounded.
_FURTHEST = 2**20  # Projected rows are clipped here, which keeps squared distances exact.
_BLOCK_CELLS = 2**18

TURN, WAVE_ONE = 2**40, 2**10  # A phase of TURN is a whole turn, and a wave's height is WAVE_ONE.
_ANGLES = np.arange(1024) * np.pi / 512  # A phase is rounded down to one of these.
_WAVES = np.rint(WAVE_ONE * np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]))
_MOST_DIRECTION_CELLS = 2**22

Real = Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]


class Voter(msgspec.Struct, frozen=True, eq=False):
    """A voter whose probabilities are the softmax of `scale` times its totals, plus `offsets`."""

    name: str
    scale: Real
    offsets: tuple[Real, ...]

    def scores(self, inputs: Singles) -> Floats:
        """The (rows, C) scores of encoded rows."""
        totals = np.empty((len(inputs), len(self.offsets)))
        block = max(_BLOCK_CELLS // self._cells_per_row(), 32)
        for start in range(0, len(inputs), block):
            totals[start : start + block] = self._totals(inputs[start : start + block])
        return self.scale * totals + self.offsets

    def sharpened(self, factor: float) -> Self:
        """The voter whose scores are `factor` times these."""
        offsets = tuple(factor * offset for offset in self.offsets)
        return msgspec.structs.replace(self, scale=factor * self.scale, offsets=offsets)

    def is_sound(self, width: int) -> bool:
        """Whether the arrays agree with each other, and with rows of `width` inputs."""
        raise NotImplementedError

    def _cells_per_row(self) -> int:
        return len(self.offsets)

    def _totals(self, inputs: Singles) -> Floats | Integers:
        raise NotImplementedError


class LinearVoter(Voter, frozen=True, tag="linear"):
    """Totals that are the inputs times (width, C) `coefficients`."""

    coefficients: np.ndarray

    def is_sound(self, width: int) -> bool:
        return self.coefficients.shape == (width, len(self.offsets))

    def _totals(self, inputs: Singles) -> Floats:
        return inputs @ self.coefficients.astype(float)


class KernelVoter(Voter, frozen=True, tag="kernel", dict=True):
    """Totals that are Σᵢ coefficientsᵢ · exp(−(‖(x − centreᵢ) · metric‖ / radius)^power).

    `metric` is a square matrix, or the diagonal of one. The centres are encoded training rows, so
    a new vote keeps a `LandmarkVoter` in its place. Votes saved in version 2 hold this form.
    """

    centres: np.ndarray
    coefficients: np.ndarray
    metric: np.ndarray
    radius: Annotated[float, msgspec.Meta(ge=1e-30, le=1e30)]
    power: Annotated[float, msgspec.Meta(gt=0, le=2)]

    def is_sound(self, width: int) -> bool:
        return (
            self.centres.shape[1:] == (width,)
            and self.coefficients.shape == (len(self.centres), len(self.offsets))
            and self.metric.shape in ((width,), (width, width))
        )

    def _cells_per_row(self) -> int:
        return len(self.centres)

    @functools.cached_property
    def _projected_centres(self) -> Floats:
        return self._projected(self.centres)

    def _projected(self, inputs: np.ndarray) -> Floats:
        return _whole_projection(inputs - self.centres[0], self.metric)

    def _totals(self, inputs: Singles) -> Floats:
        kernel = gram(self._projected(inputs), self._projected_centres, self.power, self.radius)
        kernel *= KERNEL_ONE
        return np.rint(kernel, out=kernel) @ self.coefficients.astype(float)


class LandmarkVoter(KernelVoter, frozen=True, tag="landmarks"):
    """A kernel on random points. They are saved by another name, to tell them from rows."""

    centres: np.ndarray = msgspec.field(name="landmarks")


class FourierVoter(Voter, frozen=True, tag="fourier", dict=True):
    """Totals that are sums of waves, which stand in for a kernel in votes saved in version 3.

    Attributes:
        key: names the waves' directions, which SHAKE-256 regenerates on any machine.
        metric: as in `KernelVoter`.
        rates: (D,). Wave j's phase is ratesⱼ times the product of x · metric and its direction.
        coefficients: (2D, C), for the cosine and the sine of each phase in turn.
    """

    key: int
    metric: np.ndarray
    rates: np.ndarray
    coefficients: np.ndarray

    def is_sound(self, width: int) -> bool:
        return (
            self.rates.ndim == 1
            and 0 < width * len(self.rates) <= _MOST_DIRECTION_CELLS
            and self.coefficients.shape == (2 * len(self.rates), len(self.offsets))
            and self.metric.shape in ((width,), (width, width))
        )

    @functools.cached_property
    def directions(self) -> Floats:
        """(width, D) centred sums of four random bytes, which are nearly Gaussian."""
        shape = len(self.metric), len(self.rates)
        stream = hashlib.shake_256(f"waves {self.key}".encode()).digest(4 * shape[0] * shape[1])
        return np.frombuffer(stream, np.uint8).reshape(*shape, 4).sum(2, dtype=float) - 510

    def _cells_per_row(self) -> int:
        return 4 * len(self.rates)

    def _totals(self, inputs: Singles) -> Floats:
        phases = (_whole_projection(inputs, self.metric) @ self.directions).astype(np.int64)
        phases *= self.rates  # An overflow drops only whole turns.
        phases //= TURN // len(_WAVES)
        phases &= len(_WAVES) - 1
        waves = _WAVES.take(phases, axis=0).reshape(len(inputs), -1)
        return waves @ self.coefficients.astype(float)


class TreeVoter(Voter, frozen=True, tag="trees", dict=True):
    """Totals that are summed over trees, whose nodes are listed level by level, roots first.

    Attributes:
        columns: the input that each node tests, or −1 at a leaf.
        thresholds: one for each node that tests. With T trees, the i-th such node leads to node
            T + 2i, or to the next if the input is above the threshold.
        leaves: for each leaf, its row of `values`.
        values: (any, C).
    """

    columns: np.ndarray
    thresholds: np.ndarray
    leaves: np.ndarray
    values: np.ndarray

    def is_sound(self, width: int) -> bool:
        if self.columns.ndim != 1 or self.values.shape[1:] != (len(self.offsets),):
            return False
        tests = np.flatnonzero(self.columns >= 0)
        return bool(
            self.thresholds.shape == tests.shape
            and self.leaves.shape == (len(self.columns) - len(tests),)
            and self._n_trees > 0
            and (self._n_trees + 2 * np.arange(len(tests)) > tests).all()
            and (self.columns < width).all()
            and ((self.leaves >= 0) & (self.leaves < len(self.values))).all()
        )

    @property
    def _n_trees(self) -> int:
        return len(self.leaves) - len(self.thresholds)

    @functools.cached_property
    def _places(self) -> Integers:
        """Each node's place among the nodes that test, or among the leaves."""
        tests = self.columns >= 0
        return np.where(tests, np.cumsum(tests), np.cumsum(~tests)) - 1

    def _cells_per_row(self) -> int:
        return self._n_trees * max(len(self.offsets) // 2, 4)

    def _totals(self, inputs: Singles) -> Integers:
        nodes = np.repeat(np.arange(self._n_trees), len(inputs))
        starts = np.tile(np.arange(len(inputs)) * inputs.shape[1], self._n_trees)
        moving = np.flatnonzero(self.columns[nodes] >= 0)
        while len(moving):
            here = nodes[moving]
            places = self._places[here]
            above = inputs.take(starts[moving] + self.columns[here]) > self.thresholds[places]
            nodes[moving] = here = self._n_trees + 2 * places + above
            moving = moving[self.columns[here] >= 0]
        values = self.values.take(self.leaves[self._places[nodes]], axis=0)
        return values.reshape(self._n_trees, len(inputs), -1).sum(0)


AnyVoter = FourierVoter | KernelVoter | LandmarkVoter | LinearVoter | TreeVoter


def _whole_projection(inputs: np.ndarray, metric: Integers) -> Floats:
    moved = project(inputs.astype(float), metric)
    return np.clip(np.rint(moved / METRIC_ONE), -_FURTHEST, _FURTHEST)


def project(inputs: np.ndarray, metric: np.ndarray) -> np.ndarray:
    return inputs * metric if metric.ndim == 1 else inputs @ metric


def squared_distances(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    squares = (-2 * rows) @ centres.T
    squares += np.einsum("ij,ij->i", rows, rows)[:, None]
    squares += np.einsum("ij,ij->i", centres, centres)
    return np.maximum(squares, 0, out=squares)


def gram(rows: np.ndarray, centres: np.ndarray, power: float, radius: float = 1) -> np.ndarray:
    """exp(−(‖row − centre‖ / radius)^power) for each pair. Working in place halves the time."""
    exponents = squared_distances(rows, centres)
    exponents /= radius**2
    np.power(exponents, power / 2, out=exponents)
    np.minimum(exponents, 25, out=exponents)  # Smaller values would make subnormal products.
    return np.exp(np.negative(exponents, out=exponents), out=exponents)


def whole_numbers(values: np.ndarray, bits: int) -> tuple[Integers, float]:
    """Whole numbers of at most 2^`bits`, and the step that takes them back to about `values`."""
    step = float(np.abs(values).max() or 1) / 2**bits
    return np.rint(values / step).astype(np.int64), step


class MixedVote(msgspec.Struct, frozen=True, eq=False):
    """Voters that share one encoding of the features, and the weight of each."""

    encoding: Encoding
    voters: tuple[AnyVoter, ...]
    voter_weights: tuple[float, ...]

    @property
    def weights(self) -> Floats:
        return np.array(self.voter_weights)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(voter.name for voter in self.voters)

    def probabilities(self, features: Floats) -> Floats:
        """The (rows, voters, classes) probabilities. A row's do not depend on the other rows."""
        inputs = encode(self.encoding, features)
        with serial_blas():
            scores = np.stack([voter.scores(inputs) for voter in self.voters], axis=1)
        odds = np.exp(scores - scores.max(2, keepdims=True))
        return odds / odds.sum(2, keepdims=True)

    def to_dict(self) -> dict[str, Any]:
        """The vote as strict JSON data, from which `from_dict` restores it exactly."""
        return msgspec.json.decode(msgspec.json.encode(self, enc_hook=np.ndarray.tolist))

    @classmethod
    def from_dict(cls, data: Any, n_columns: int, n_classes: int) -> Self:
        """The vote that `to_dict` gave. Raises `ValueError` if it is damaged."""
        vote = msgspec.convert(data, cls, dec_hook=_whole_array)
        weights = vote.weights
        if len(weights) != len(vote.voters) or not (
            (weights >= 0).all() and abs(weights.sum() - 1) < 1e-9
        ):
            raise ValueError("the mixed vote needs a weight for each voter, and a sum of 1")
        if not vote.encoding or any(part.column >= n_columns for part in vote.encoding):
            raise ValueError(f"the mixed vote does not read a table of {n_columns} columns")
        for voter in vote.voters:
            if len(voter.offsets) != n_classes or not voter.is_sound(len(vote.encoding)):
                raise ValueError(f"the voter {voter.name!r} does not fit its inputs and classes")
        return vote


def _whole_array(_: type, data: Any) -> Integers:
    array = np.array(data)
    if array.size and (array.dtype.kind != "i" or array.max() > 2**31 or array.min() < -(2**31)):
        raise ValueError("Expected an array of whole numbers")
    return array.astype(np.int64)
