"""The same work in NumPy and SciPy, written with care, for the benchmark to measure against."""

import math

import numpy as np
from scipy import optimize, special


def adaboost(outputs: np.ndarray, labels: np.ndarray, rounds: int = 100) -> np.ndarray:
    """The voters chosen: float32, one BLAS product a round, and no large temporary."""
    rows = np.full(len(labels), 1 / len(labels), np.float32)
    edges, voters = np.empty(outputs.shape[1], np.float32), np.empty(rounds, int)
    for index in range(rounds):
        np.dot(rows * labels, outputs, out=edges)
        voters[index] = best = (edges >= edges.max() - 5e-7).argmax()
        rows *= np.exp(-np.arctanh(edges[best]) * labels * outputs[:, best])
        rows /= rows.sum()
    return voters


def bisect_kl(rates: np.ndarray, budgets: np.ndarray) -> np.ndarray:
    """kl⁻¹ to 1e-12 by 40 halvings, with the constant terms hoisted, in blocks that fit a cache."""
    result = rates.copy()
    for start in range(0, len(rates), 16_384):
        a, low = rates[start : start + 16_384], result[start : start + 16_384]
        rest = 1 - a
        floor, width = (
            -special.entr(a) - special.entr(rest) - budgets[start : start + 16_384],
            1 - a,
        )
        for _ in range(40):
            width *= 0.5
            middle = low + width
            low += width * (a * np.log(middle) + rest * np.log(1 - middle) >= floor)
    return result


def brent_kl(rate: float, budget: float) -> float:
    def excess(b: float) -> float:
        return rate * math.log(rate / b) + (1 - rate) * math.log((1 - rate) / (1 - b)) - budget

    return optimize.brentq(excess, rate, 1 - 1e-16, xtol=1e-12)


def exact_bound(margins: np.ndarray, kl: float, theta: float, n: int, log_xi: float) -> float:
    k = math.ceil(round(n * (2 - theta) / 4, 4))
    loss = special.betainc(k, n - k + 1, (1 - margins) / 2).mean()
    budget = (n * kl + log_xi + math.log(n * (n + 1) ** 2 / 0.05)) / len(margins)
    return brent_kl(max(loss, 1e-300), budget) / special.betainc(k, n - k + 1, 0.5)


def margins(predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Float64 margins, in blocks that fit a cache."""
    step = max(2**17 // len(weights), 1)
    right = [
        (predictions[i : i + step] == labels[i : i + step, None]).view(np.uint8).astype(float)
        @ weights
        for i in range(0, len(labels), step)
    ]
    return 2 * np.concatenate(right) - 1
