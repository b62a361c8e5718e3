"""Learns a kernel by descending the leave-one-out loss of kernel ridge regression.

With A = (K + ridge · I)⁻¹ and α = AY, row i's leave-one-out scores are Yᵢ − αᵢ/Aᵢᵢ. Their softmax
is scored by its log loss, as in probabilistic least-squares classification (Rasmussen and
Williams, 2006, §6.5). Each step takes a small random batch, so its cost does not grow with n.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy import linalg, special

from avgbound_jax._fitting.mixed.rows import Singles
from avgbound_jax._fitting.mixed.voters import project, squared_distances
from avgbound_jax._types import Integers

LEAST_RIDGE = 1e-3

# A kernel learns only its width, or also a scale for each input, or also a linear map of them.
Inputs = Literal["plain", "scaled", "mixed"]


class Settings(NamedTuple):
    """The kernel exp(−‖(x − x′) · metric‖^power), and the ridge that goes with it."""

    metric: Singles
    power: float
    ridge: float


class Parameters(NamedTuple):
    """What is learned, in three groups that each have a rate and a decay towards zero.

    Attributes:
        shared: the logs of the inverse width, the ridge, the odds of power/2, and the softmax's
            factor.
        relevance: the log of each input's scale.
        mixing: what is added to the identity to mix the inputs. It is empty for no mixing.
    """

    shared: np.ndarray
    relevance: np.ndarray
    mixing: np.ndarray


_RATES, _DECAYS = (0.15, 0.15, 0.02), (0.0, 1.0, 30.0)


def learn_settings(
    inputs: Singles,
    targets: Singles,
    rng: np.random.Generator,
    *,
    kind: Inputs,
    groups: Integers | None = None,
) -> Settings:
    """The kernel of this `kind` that best predicts rows which are left out.

    A batch takes one row from each of some `groups`, so that leaving it out leaves its group out.
    """
    n_rows, width = inputs.shape
    if groups is not None:
        _, starts, sizes = np.unique(groups, return_index=True, return_counts=True)
        n_rows = len(starts)
    mix = kind == "mixed"
    least_batch, least_steps = {"plain": (256, 20), "scaled": (256, 40), "mixed": (192, 90)}[kind]
    batch = min(n_rows, int(np.clip(n_rows // 12, least_batch, 512)))
    n_steps = min(n_rows // 5, int(np.clip(n_rows // 50, least_steps, 200)))
    inverse_width = 0.8 / np.sqrt(2 * inputs.var(0).sum() + 1)
    point = Parameters(
        np.log([inverse_width, 0.03, 3, 5]), np.zeros(width), np.zeros((width * mix, width))
    )
    means, squares = ([np.zeros_like(group) for group in point] for _ in range(2))
    for step in range(1, n_steps + 1):
        rows = rng.choice(n_rows, batch, replace=False)
        if groups is not None:
            rows = starts[rows] + rng.integers(sizes[rows])
        gradients = loss_gradient(point, inputs[rows], targets[rows])[1]
        pace = min(1, 2 * (n_steps + 1 - step) / n_steps) / (1 - 0.8**step)
        for k, group in enumerate(point):
            if not group.size or (k and kind == "plain"):
                continue
            gradient = gradients[k] + _DECAYS[k] * batch / n_rows * group
            # Adam divides each step by the usual size of that parameter's gradient, so an input
            # with a tiny, noisy gradient would move as fast as one that matters. To slow it, half
            # of an input's squared size is replaced by the mean over its group.
            size = (gradient**2 + np.mean(gradient**2)) / 2 if k else gradient**2
            means[k] += 0.2 * (gradient - means[k])
            squares[k] += 0.05 * (size - squares[k])
            group -= _RATES[k] * pace * means[k] / (np.sqrt(squares[k] / (1 - 0.95**step)) + 1e-6)
    scales, mixing, power, ridge, _ = _unpacked(point, inputs.dtype)
    return Settings(scales[:, None] * mixing if mix else scales, power, ridge + LEAST_RIDGE)


def loss_gradient(
    point: Parameters, inputs: np.ndarray, targets: np.ndarray
) -> tuple[float, Parameters]:
    """The leave-one-out log loss summed over a batch, and its gradient."""
    scales, mixing, power, ridge, factor = _unpacked(point, inputs.dtype)
    scaled = (inputs - inputs.mean(0)) * scales
    moved = project(scaled, mixing)
    squares = np.maximum(squared_distances(moved, moved), 1e-10)
    log_squares = np.log(squares)
    exponents = np.exp(power / 2 * log_squares)
    kernel = np.exp(-np.minimum(exponents, 25))
    inverse = ridge_inverse(kernel, ridge + LEAST_RIDGE)
    alphas, diagonal = inverse @ (targets - targets.mean(0)), inverse.diagonal()[:, None]
    scores = factor * (targets - alphas / diagonal)
    log_probabilities = special.log_softmax(scores, axis=1)

    by_scores = np.exp(log_probabilities) - targets
    by_residuals = factor * by_scores / diagonal
    by_kernel = (inverse @ by_residuals) @ alphas.T
    by_diagonal = (by_residuals * alphas / diagonal).sum(1)
    by_kernel = (by_kernel + by_kernel.T) / 2 - (inverse * by_diagonal) @ inverse
    by_log_exponents = np.where(squares > 1e-5, -by_kernel * kernel * exponents, 0)
    np.fill_diagonal(by_log_exponents, 0)
    by_squares = power / 2 * by_log_exponents / squares
    by_moved = 4 * (by_squares.sum(1)[:, None] * moved - by_squares @ moved)
    by_relevance = (project(by_moved, mixing.T) * scaled).sum(0)
    by_shared = [
        by_relevance.sum(),
        np.trace(by_kernel) * ridge,
        (by_log_exponents * log_squares).sum() * power / 2 * (1 - power / 2),
        (by_scores * scores).sum(),
    ]
    by_mixing = scaled.T @ by_moved if point.mixing.size else point.mixing
    loss = -float((targets * log_probabilities).sum())
    return loss, Parameters(np.array(by_shared), by_relevance, by_mixing)


def ridge_inverse(kernel: np.ndarray, ridge: float) -> np.ndarray:
    """(K + ridge · I)⁻¹. The ridge grows if rounding has left K short of positive definite."""
    factorise, invert = linalg.get_lapack_funcs(("potrf", "potri"), (kernel,))
    for growth in (1, 10, 100, len(kernel) / ridge):  # The last ridge always suffices.
        matrix = kernel.copy()
        np.fill_diagonal(matrix, 1 + growth * ridge)
        triangle, failed = factorise(matrix.T, lower=True, overwrite_a=True)
        if not failed:
            break
    triangle = invert(triangle, lower=True, overwrite_c=True)[0]
    inverse = triangle.T + triangle
    np.fill_diagonal(inverse, triangle.diagonal())
    return inverse


def _unpacked(
    point: Parameters, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray, float, float, float]:
    inverse_width, ridge, odds, factor = np.exp(point.shared).tolist()
    scales, width = inverse_width * np.exp(point.relevance), len(point.relevance)
    mixing = np.eye(width) + point.mixing if point.mixing.size else np.ones(width)
    return scales.astype(dtype), mixing.astype(dtype), 2 * odds / (1 + odds), ridge, factor
