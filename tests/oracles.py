"""Slow, plain computations that share no code with the library."""

import itertools
import math

import mpmath
import numpy as np
from scipy import stats


def kl_inverse(rate, budget, toward=1):
    """Bisection at 60 digits, from the rate toward 1 or 0."""
    with mpmath.workdps(60):
        a = inside = mpmath.mpf(float(rate))
        outside = mpmath.mpf(toward)
        for _ in range(130):
            b = (inside + outside) / 2
            if b in (0, 1):
                break
            kl = sum(x * mpmath.log(x / y) for x, y in ((a, b), (1 - a, 1 - b)) if x > 0)
            inside, outside = (b, outside) if kl <= float(budget) else (inside, b)
        return float(inside)


def xi(m):
    k = np.arange(m + 1)
    return stats.binom.pmf(k, m, k / m).sum()


def exact_averaging_bound(margins, kl, theta, n, delta=0.05):
    m, k = len(margins), math.ceil(round(n * (2 - theta) / 4, 5))
    loss = stats.binom.sf(k - 1, n, (1 - np.asarray(margins, float)) / 2).mean()
    budget = (n * kl + math.log(xi(m) * n * (n + 1) ** 2 / delta)) / m
    return kl_inverse(loss, budget) / stats.binom.sf(k - 1, n, 0.5)


def urn_chance(draws, prior, strength):
    """The chance that the urn gives exactly this sequence of voters."""
    if strength == math.inf:
        return math.prod(prior[j] for j in draws)
    return math.prod(
        (strength * prior[j] + draws[:i].count(j)) / (strength + i) for i, j in enumerate(draws)
    )


def urn_divergence(weights, prior, n, strength):
    """By enumeration of every sequence of n draws."""
    total = 0.0
    for draws in itertools.product(np.flatnonzero(weights), repeat=n):
        chance = math.prod(weights[j] for j in draws)
        total += chance * math.log(chance / urn_chance(draws, prior, strength))
    return total


def clopper_pearson(errors, m, delta):
    return 1.0 if errors == m else stats.beta.isf(delta, errors + 1, m - errors)
