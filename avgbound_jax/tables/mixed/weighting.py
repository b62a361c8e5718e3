"""Weights voters by their out-of-fold predictions (Wolpert, 1992), and chooses the rows to spend.

More spent rows give a better vote, and leave fewer rows to count. Two small trial fits show how
fast the error falls, and the choice is the number at which the bound is expected to be lowest.
Where rows come in groups, the groups are counted in their place.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from avgbound_jax._types import Floats, Integers

_LEAST_PROBABILITY = 0.003  # No one row can rule a voter out.
_LEAST_WEIGHT = 0.03  # A lighter voter is not worth storing or running.


class Estimate(NamedTuple):
    """How a vote did out of fold. It guides the choice of rows to spend, and bounds nothing.

    Attributes:
        error: the fraction of rows that it got wrong.
        loss: its Brier score, over that of the class frequencies alone. One row's worth is added
            to both, so it is positive.
        probabilities: (n, C), the vote on those rows.
        labels: (n,), their classes.
        parts: if the vote aims at another risk than its error, that risk's parts.
    """

    error: float
    loss: float
    probabilities: Floats | None = None
    labels: Integers | None = None
    parts: "Parts | None" = None


class Parts(NamedTuple):
    """A risk as a sum of `costs` times rates of `errors`, each among a fraction of the rows."""

    costs: Floats
    fractions: Floats
    errors: Floats

    def expected_bound(self, n_rows: float, delta: float) -> float:
        """The sum of Clopper-Pearson bounds that `n_rows` further rows should give."""
        sizes = np.maximum(self.fractions * n_rows, 1e-3)
        wrong = np.minimum(self.errors, 0.99) * sizes
        return float(self.costs @ special.betainccinv(wrong + 1, sizes - wrong, delta / len(sizes)))


def calibrate(scores: np.ndarray, labels: Integers) -> tuple[float, float]:
    """The factor on (n, C) `scores` whose softmax has the least log loss, and that loss.

    One row's worth of each label is spread over all classes, so that the factor stays finite
    when every row is right.
    """
    right = scores[np.arange(len(labels)), labels]
    smoothed = (right.sum() + scores.mean()) / (len(labels) + 1)

    def loss(log_factor: float) -> float:
        factor = np.exp(log_factor)
        return float(special.logsumexp(factor * scores, axis=1).mean() - factor * smoothed)

    best = optimize.minimize_scalar(loss, bounds=(-3, 4), options={"xatol": 0.02})
    return float(np.exp(best.x)), float(best.fun)


def weigh(probabilities: Floats, labels: Integers) -> tuple[Floats, Estimate]:
    """The weights under which (n, voters, C) `probabilities` are likeliest, and how they do.

    Expectation-maximisation finds them, with three imagined rows in favour of equal weights.

    >>> probabilities = np.array([[[0.9, 0.1], [0.1, 0.9]]] * 90)
    >>> weigh(probabilities, np.zeros(90, int))[0]
    array([1., 0.])
    """
    n_rows, n_voters, n_classes = probabilities.shape
    likelihoods = probabilities[np.arange(n_rows), :, labels] + _LEAST_PROBABILITY
    weights = np.full(n_voters, 1 / n_voters)
    for _ in range(200):
        rows_won = weights * ((1 / (likelihoods @ weights)) @ likelihoods)
        weights = (rows_won + 3 / n_voters) / (n_rows + 3)
    weights[weights < min(_LEAST_WEIGHT, 0.5 / n_voters)] = 0
    weights /= weights.sum()
    vote, truth = weights @ probabilities, np.eye(n_classes)[labels]
    loss = (np.square(vote - truth).sum() + 1) / (np.square(truth.mean(0) - truth).sum() + 1)
    return weights, Estimate(float(np.mean(vote.argmax(1) != labels)), float(loss), vote, labels)


_FEWEST_FOR_TRIALS = 200
_TRIALS = ((0.12, 800), (0.25, 2000))  # Each takes this fraction of the rows, up to this many.
_FRACTIONS = np.linspace(0.35, 0.9, 56)
_MOST_SPENT = 300_000


def rows_to_spend(trial: Callable[[int], Estimate | None], total: int, *, delta: float) -> int:
    """The number n of rows to spend out of `total`, given how a `trial` on the first few does.

    `trial` is called with rising numbers below n, which is below `total`. So the choice to stop at
    n never depends on a later row, and those rows stay independent of the vote.
    """
    n_spent = min((total + 1) // 2, _MOST_SPENT)
    if total >= _FEWEST_FOR_TRIALS:
        few, more = (min(round(fraction * total), most) for fraction, most in _TRIALS)
        earlier, later = trial(few), trial(more)
        if earlier and later:
            exponent = _exponent(earlier, later, more / few)
            parts = later.parts or Parts(np.ones(1), np.ones(1), np.array([later.error]))
            n_spent = _best_size(parts, more, exponent, total, delta)
    return n_spent


def _exponent(earlier: Estimate, later: Estimate, growth: float) -> float:
    """The a for which the error on n rows should fall like n^(−a).

    The slope between two small trials is noisy. So it is averaged with a second guess: a vote that
    is already far better than the class frequencies has little noise in its way, and learns fast.
    """
    slope = np.log(earlier.loss / later.loss) / np.log(growth)
    guess = np.clip(-0.17 * np.log(later.loss), 0, 0.6)
    return max(float(0.4 * slope + 0.5 * guess), 0.05)


def _best_size(parts: Parts, n_rows: int, exponent: float, total: int, delta: float) -> int:
    """The rows to spend for the least expected bound, if `n_rows` rows give these `parts`."""
    sizes = np.minimum((_FRACTIONS * total).round(), _MOST_SPENT)
    errors = np.minimum(parts.errors + 0.5 / np.maximum(parts.fractions * n_rows, 1), 0.99)

    def bound(size: float) -> float:
        fallen = parts._replace(errors=errors * (size / n_rows) ** -exponent)
        return fallen.expected_bound(total - size, delta)

    return int(min(sizes, key=bound))
