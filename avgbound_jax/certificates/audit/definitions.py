"""The bounds' ingredients, written straight from their definitions, and how a certificate fails.

They are slow and plain, and share no numerics with `certify` or `learn`. SciPy's parts are named
in full, so that its slow statistics load only when an audit runs.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np
import scipy

from avgbound_jax._types import Floats, Integers


class VerificationError(ValueError):
    """A certificate does not follow from the votes that it was checked against."""


def require(condition: object, cause: str) -> None:
    if not np.all(condition):  # type: ignore[call-overload]
        raise VerificationError(f"the certificate does not hold: {cause}")


def require_close(name: str, stated: float, recomputed: float, floor: float = 1e-12) -> None:
    close = abs(stated - recomputed) <= 1e-6 * abs(recomputed) + floor
    require(close, f"its {name} is {stated:.9g}, but recomputes to {recomputed:.9g}")


def require_bound(stated: float, recomputed: float) -> None:
    """The stated bound may be above the recomputed one by its upward rounding, and no more."""
    recomputed = min(recomputed, 1)
    close = recomputed <= stated <= min(recomputed * (1 + 1e-5), 1)
    require(close, f"its bound is {stated:.12g}, but recomputes to {recomputed:.12g}")


def kl_bound(rate: float, nats: float, n_rows: int, toward: float = 1.0) -> float:
    """The b furthest from `rate` with m·kl(rate‖b) ≤ nats + ln ξ(m)."""
    if n_rows == 0:
        return toward
    rate, k = min(rate, 1), np.arange(n_rows + 1)
    budget = max(nats + math.log(scipy.stats.binom.pmf(k, n_rows, k / n_rows).sum()), 0) / n_rows
    return _root(lambda b: scipy.stats.entropy([rate, 1 - rate], [b, 1 - b]) - budget, rate, toward)


def hoeffding_bound(rate: float, nats: float, n_units: int) -> float:
    """The largest b with m·kl(rate‖b) ≤ nats, for one fixed loss between 0 and 1."""
    if n_units == 0:
        return 1.0
    sample = [rate, 1 - rate]
    return _root(
        lambda b: n_units * scipy.special.rel_entr(sample, [b, 1 - b]).sum() - nats, rate, 1.0
    )


def anytime_bound(rate: float, nats: float, n_units: int) -> float:
    """The largest b with m·kl(rate‖b) ≤ nats + ln ζ(m), where ζ(m) = Π_{i≤m} i/(i − ½)."""
    log_zeta = -np.log1p(-0.5 / np.arange(1, n_units + 1)).sum()
    return hoeffding_bound(min(rate, 1), nats + log_zeta, n_units)


def catoni_bound(rate: float, nats: float, n_rows: int, lambda_: float) -> float:
    return math.expm1(-lambda_ * rate - nats / n_rows) / math.expm1(-lambda_)


def binomial_bound(errors: int, n_rows: int, nats: float) -> float:
    """The rate at which `errors` or fewer has chance e^(−nats)."""
    if errors >= n_rows:
        return 1.0
    if nats < 50:
        return float(scipy.stats.beta.isf(math.exp(-nats), errors + 1, n_rows - errors))
    k = np.arange(errors + 1)
    return _root(
        lambda b: -scipy.special.logsumexp(scipy.stats.binom.logpmf(k, n_rows, b)) - nats,
        errors / n_rows,
        1,
    )


def compression_bound(size: int, n_rows: int, nats: float) -> float:
    """The φ at which the mean over n < m of C(n, K)/C(m, K)·(1 − φ)^(n−m) is e^nats."""
    if size >= n_rows:
        return 1.0
    gaps = np.arange(1, n_rows - size + 1)
    ratios = np.log1p(-size / (n_rows + 1 - gaps)).cumsum() - math.log(n_rows)
    return _root(
        lambda b: scipy.special.logsumexp(ratios - gaps * math.log1p(-b)) - nats, size / n_rows, 1
    )


def tuple_divergence(q: Floats, p: Floats, n_draws: int, concentration: float | None) -> float:
    """KL(Q^N‖urn), or KL(Q^N‖P^N) for no concentration."""
    if concentration is None:
        return float(n_draws * scipy.stats.entropy(q, p))
    i = np.arange(n_draws)
    nats = np.log(concentration + i).sum() - n_draws * scipy.stats.entropy(q)
    for weight, mass in zip(q[q > 0], p[q > 0], strict=True):
        j = i[: int(n_draws * weight + 12 * math.sqrt(n_draws * weight) + 30)]
        nats -= scipy.special.bdtrc(j, n_draws, weight) @ np.log(concentration * mass + j)
    return float(nats)


def log_multinomial(counts: Integers, chances: Floats) -> float:
    orderings = scipy.special.gammaln(counts.sum() + 1) - scipy.special.gammaln(counts + 1).sum()
    return float(orderings + scipy.special.xlogy(counts, chances).sum())


def log_count_prior(
    counts: Integers, p: Floats, concentrations: Mapping[float | None, float]
) -> float:
    """ln P(c) given N: a mixture of Dirichlet-multinomials."""

    def log_urn(balls: Floats, concentration: float) -> float:
        gammaln = scipy.special.gammaln
        rising = gammaln(counts[counts > 0] + balls) - gammaln(balls)
        whole = gammaln(counts.sum() + concentration) - gammaln(concentration)
        return log_multinomial(counts, np.ones(len(p))) + rising.sum() - whole

    logs = [
        log_multinomial(counts, p) if b is None else log_urn(b * p[counts > 0], b)
        for b in concentrations
    ]
    return float(scipy.special.logsumexp(logs, b=list(concentrations.values())))


def cantelli(low: float, high: float, tandem: float) -> float:
    """Cantelli's inequality for the worst Gibbs risk between its two bounds."""
    gibbs = np.array([low, high, np.clip(2 * tandem, low, high)]).clip(max=0.5)
    variance = (tandem - gibbs**2).clip(0) + 1e-9
    return float(np.max(1 / (1 + (0.5 - gibbs) ** 2 / variance)))


def _root(excess: Callable[[float], float], inside: float, end: float) -> float:
    last = float(np.nextafter(end, inside)) if end else 1e-300
    if inside == end or excess(last) <= 0:
        return end
    if excess(inside) >= 0:
        return inside
    return float(scipy.optimize.brentq(excess, inside, last, xtol=1e-300, rtol=1e-14, maxiter=2000))
