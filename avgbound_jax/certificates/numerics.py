"""Confidence bounds and divergences in float64, all of which err on the safe side."""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from avgbound_jax._types import Floats, Integers

Numbers = float | Floats

SLACK = 1e-10
"""A relative allowance, far above the rounding error of the special functions used."""


def rounded_up(bound: Numbers) -> float:
    """The number to report: past any rounding error, at most 1, and 1 for NaN."""
    return float(np.fmin(np.multiply(bound, 1 + SLACK), 1))


def kl_upper(rate: Numbers, budget: Numbers) -> Floats:
    """The largest b with kl(rate‖b) ≤ budget, from above."""
    return _boundary(lambda b: _kl(rate, b) > budget, np.minimum(rate, 1), 1.0)


def kl_lower(rate: Numbers, budget: Numbers) -> Floats:
    """The smallest b with kl(rate‖b) ≤ budget, from below."""
    return _boundary(lambda b: _kl(rate, b) > budget, rate, 0.0) * (1 - SLACK)


def catoni(rate: Numbers, budget: Numbers, lambda_: Numbers) -> Floats:
    """Catoni's (2007) bound for a fixed λ. At the best λ it is `kl_upper`."""
    return np.expm1(-np.multiply(lambda_, rate) - budget) / np.expm1(np.negative(lambda_))


@functools.lru_cache
def log_xi(n_rows: int) -> float:
    """ln ξ(m), from above. ξ(m) = 1 + Σₖ Π_{i<k} (1 − i/m), whose terms fall like e^(−k²/2m)."""
    steps = np.arange(min(n_rows, 10 * math.isqrt(n_rows) + 10))
    return math.log1p(np.cumprod(1 - steps / n_rows).sum()) + SLACK


def log_zeta(n_rows: int) -> float:
    """ln ζ(m), from above, where ζ(m) = √π·Γ(m+1)/Γ(m+½) takes ξ's place in an anytime bound."""
    return math.log(math.sqrt(math.pi) * special.poch(n_rows + 0.5, 0.5)) + SLACK


def clopper_pearson(errors: int, n_rows: int, log_level: float) -> float:
    """The error rate at which `errors` or fewer in `n_rows` has chance e^`log_level`."""
    if errors >= n_rows:
        return 1.0
    if log_level > -500:
        level = math.exp(log_level)
        a, b = errors + 1, n_rows - errors
        return float(_boundary(lambda rate: special.betaincc(a, b, rate) < level, 0.0, 1.0))

    def beyond(rate: Floats) -> Floats:
        # So deep in the tail, a geometric series above the terms is all but exact.
        ratio = errors * (1 - rate) / ((n_rows - errors + 1) * rate)
        last = errors * np.log(rate) + special.xlog1py(n_rows - errors, -rate)
        return last - np.log1p(-ratio) + log_choose < log_level

    whole = math.lgamma(n_rows + 1)
    log_choose = whole * (1 + 1e-14) - math.lgamma(errors + 1) - math.lgamma(n_rows - errors + 1)
    return float(_boundary(beyond, errors / n_rows, 1.0))


def compression(size: int, n_rows: int, log_level: float) -> float:
    """Campi and Garatti's (2023) bound for K kept rows, in the form of `compression_at_log`."""
    if size >= n_rows:
        return 1.0
    whole = math.lgamma(n_rows + 1)
    log_choose = whole * (1 + 1e-14) - math.lgamma(size + 1) - math.lgamma(n_rows - size + 1)

    def beyond(rate: Floats) -> Floats:
        at_size = log_choose + special.xlogy(size, rate) + special.xlog1py(n_rows - size, -rate)
        above = special.betainc(size + 1, n_rows - size, rate)
        return np.log(above / (n_rows * rate)) - at_size > -log_level

    return float(_boundary(beyond, size / n_rows, 1.0))


def rough_clopper_pearson(errors: Integers, n_rows: Integers, levels: Floats) -> Floats:
    """Many bounds at once, to choose among; they may round either way."""
    bound = special.betainccinv(errors + 1, np.maximum(n_rows - errors, 1), levels)
    return np.where(errors < n_rows, bound, 1)


def _boundary(beyond: Callable[[Floats], ArrayLike], inside: Numbers, end: Numbers) -> Floats:
    """Bisects from `inside` toward `end`, and returns a point that is beyond, or the end."""
    outside = np.asarray(end)
    for _ in range(72):
        middle = (inside + outside) / 2
        passed = beyond(middle)
        inside, outside = np.where(passed, inside, middle), np.where(passed, middle, outside)
    return outside


def _kl(a: Numbers, b: Floats) -> Floats:
    rest = np.subtract(1, a)
    return (
        special.rel_entr(a, b) + special.xlog1py(rest, np.negative(a)) - special.xlog1py(rest, -b)
    )


_ROUNDING = 1e-12  # Of the largest sum that takes part.


def kl(weights: Floats, prior: Floats) -> float:
    """KL(q‖p)."""
    used = weights > 0
    terms = weights[used] * (np.log(weights[used]) - np.log(prior[used]))
    return float(terms.sum() + _ROUNDING * (1 + abs(terms).sum()))


def urn_divergences(weights: Floats, prior: Floats, n_draws: int, concentrations: Floats) -> Floats:
    """D = KL(Q^N‖urn) at each concentration B, which may be infinite.

        D = N·KL + Σ_{i<N} ln(1 + i/B) − Σⱼ Σ_{i<N} Pr[Bin(N, qⱼ) > i]·ln(1 + i/(B·pⱼ))

    No term of the last sum is negative, so leaving out the unlikely counts only raises D.
    """
    growth = np.log1p(np.arange(n_draws) / concentrations[:, None]).sum(1)
    paid = n_draws * kl(weights, prior) + growth

    # Voters of equal weight and prior share their terms, as do all voters of equal prior.
    used = weights > 0
    pairs, repeats = np.unique(prior[used] + 1j * weights[used], return_counts=True)
    masses, group = np.unique(pairs.real, return_inverse=True)
    mean = n_draws * pairs.imag
    tops = np.minimum(mean + 8 * np.sqrt(mean) + 10, n_draws).astype(np.int64)
    voter, draws = _ranges(tops + 1)
    chance = _binomial(draws, n_draws, pairs.imag[voter])
    chance /= np.bincount(voter, chance)[voter]  # Cancels most of the logarithms' rounding.
    reached = _suffix_sums(chance, voter) - chance
    cells, cell = np.unique(group[voter] * (n_draws + 1) + draws, return_inverse=True)
    expected = np.bincount(cell, reached * repeats[voter])
    balls = concentrations[:, None] * masses[cells // (n_draws + 1)]
    saved = np.log1p(cells % (n_draws + 1) / balls) @ expected
    return paid - saved + 100 * _ROUNDING * paid


def log_sequence(counts: Integers, chances: Floats) -> float:
    """The log-chance of one sequence of independent draws with these counts."""
    return float(special.xlogy(counts, chances).sum())


def log_orderings(counts: Integers) -> float:
    """The log of the number of sequences with these counts."""
    return float(special.gammaln(counts.sum() + 1) - special.gammaln(counts + 1).sum())


def log_urn_mixture(
    counts: Integers, prior: Floats, concentrations: Mapping[float | None, float]
) -> float:
    """The log-chance of one sequence with these counts, when B is drawn from `concentrations`."""
    voter, earlier = _ranges(counts)
    steps = np.arange(len(voter))
    logs = [
        np.log(prior[voter] if b is None else (b * prior[voter] + earlier) / (b + steps)).sum()
        for b in concentrations
    ]
    return float(special.logsumexp(logs, b=list(concentrations.values())) * (1 + 100 * _ROUNDING))


def _ranges(lengths: Integers) -> tuple[Integers, Integers]:
    """For ranges of these lengths laid end to end: which range each place is in, and where."""
    which = np.repeat(np.arange(len(lengths)), lengths)
    return which, np.arange(len(which)) - (lengths.cumsum() - lengths)[which]


def _suffix_sums(values: Floats, which: Integers) -> Floats:
    """The sum from each place to the end of its range, for ranges that each sum to 1."""
    ends = np.diff(which, append=-1) != 0
    # Taking 1 off at each range's end keeps the running sum, and so its rounding, small.
    return (values - ends)[::-1].cumsum()[::-1] + 1


def _binomial(k: Integers, n: int, chance: Floats) -> Floats:
    factorials = special.gammaln(np.arange(n + 1) + 1)
    choose = factorials[n] - factorials[k] - factorials[n - k]
    return np.exp(choose + special.xlogy(k, chance) + special.xlog1py(n - k, -chance))
