"""Bounds from two moments of the wrong weight w: the tandem bound, the C-bound and their kin.

For any t ≥ 0 the vote errs only where (1 − t·margin)² ≥ 1, so its error is at most

    1 − 2t·E[margin] + t²·E[margin²] = (1 − t)² + 4t(1 − t)·G + 4t²·J.

The tandem and disagreement bounds take t = 1, the Chebyshev-Cantelli bound t = 1/(1 − 2μ), and the
C-bound the best t. All are elementwise.

Two voters drawn from q both err, split, or are both right, with chances P = (J, d, 1 − J − d).
PAC-Bayes confines P to a ball KL(P̂‖P) ≤ c, over which the C-bound's supremum is wanted. Searching
the ball would approach it from below, so the dual is searched instead: for any t ≥ 0, with
v = ((1 + t)², 1 − t², (1 − t)²), and any ν ≥ (1 + t)²,

    C-bound ≤ P·v ≤ ν − exp(Σ P̂ₖ ln(ν − vₖ) − c).

Every (t, ν) gives a valid bound, and the best gives the supremum.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.bounds.published.first_order import budget, checked_terms
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import broadcast
from avgbound_jax.primitives.divergences import kl_inverse, kl_inverse_lower, log_xi

MOMENT_BOUNDS = ("first_order", "tandem", "chebyshev_cantelli")


def tandem_bound(
    tandem: ArrayLike, kl: ArrayLike, n_rows: ArrayLike, delta: ArrayLike = 0.05
) -> Array:
    """The tandem bound (Masegosa et al., 2020), from the tandem risk J. It may exceed 1.

        4·kl⁻¹(J, (2·KL + ln(2√m/δ))/m)

    Args:
        tandem: J, the tandem risk on the sample.
        kl: KL(q‖p), for a prior p that never saw these rows.
        n_rows: m, the number of rows.
        delta: the chance δ that the bound fails.

    Returns:
        The bound on the vote's error, in the arguments' broadcast shape.

    References:
        Masegosa, Lorenzen, Igel and Seldin (2020). Second Order PAC-Bayesian Bounds for the
            Weighted Majority Vote.

    >>> round(float(tandem_bound(0.04, 5.0, 1000)), 4)
    0.3482
    """
    return _tandem_kl_form(*checked_terms(kl, n_rows, delta, checks.probability("tandem", tandem)))


def chebyshev_cantelli_bound(
    gibbs: ArrayLike,
    tandem: ArrayLike,
    kl: ArrayLike,
    n_rows: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    mu: ArrayLike | None = None,
    n_pair_rows: ArrayLike | None = None,
) -> Array:
    """The Chebyshev-Cantelli bound with the tandem risk (Wu et al., 2021), for all μ at once.

        (J⁺ − 2μ·G± + μ²)/(½ − μ)²

    J⁺ is an upper bound; G± is a lower bound if μ ≥ 0, else an upper one. Each takes δ/2.

    Args:
        gibbs: G on the sample.
        tandem: J on the sample.
        kl: KL(q‖p), for a prior p that never saw these rows.
        n_rows: the number of rows behind G.
        delta: the chance δ that the bound fails.
        mu: μ < ½. None takes the best, which costs nothing and gives at most 1.
        n_pair_rows: the number of rows behind J, if not `n_rows`.

    Returns:
        The bound on the vote's error, in the arguments' broadcast shape.

    References:
        Wu, Masegosa, Lorenzen, Igel and Seldin (2021). Chebyshev-Cantelli PAC-Bayes-Bennett
            Inequality for the Weighted Majority Vote.

    >>> round(float(chebyshev_cantelli_bound(0.1, 0.04, 5.0, 1000)), 4)
    0.3503
    """
    given = checks.probability("gibbs", gibbs), checks.probability("tandem", tandem)
    return _chebyshev_cantelli(*two_events(kl, n_rows, delta, n_pair_rows, *given, *checked_mu(mu)))


def moment_bounds(
    gibbs: Array, tandem: Array, kl: Array, n_rows: Array, log_deltas: Array
) -> Array:
    """The three `MOMENT_BOUNDS` as a certificate states them, with ξ(m). They may exceed 1.

    `n_rows` and `log_deltas` each hold two numbers: for the event about G, then for that about J.
    An event with no rows, or with no share of δ, says nothing.
    """
    m, useful = jnp.maximum(n_rows, 1), (n_rows != 0) & (log_deltas != -jnp.inf)
    nats = jnp.stack([kl, 2 * kl]) + log_xi(m) - jnp.where(useful, log_deltas, 0)
    # The lower bound on G is one less the upper bound on 1 − G, so one inversion serves all three.
    events = jnp.array([0, 1, 0])
    rates = jnp.where(useful[events], jnp.clip(jnp.stack([gibbs, tandem, 1 - gibbs]), 0, 1), 1)
    high, joint, right = kl_inverse(rates, (nats / m)[events])
    return jnp.stack([2 * high, 4 * joint, from_intervals(1 - right, high, joint, None)])


def two_events(kl: Any, n_rows: Any, delta: Any, n_pair_rows: Any, *others: Array) -> list[Array]:
    """The KL, the rows behind each event and ln δ/2, and then `others`, all checked."""
    pairs = checks.count("n_rows", n_rows)
    pairs = pairs if n_pair_rows is None else checks.count("n_pair_rows", n_pair_rows)
    *rest, pairs, kl, m, log_delta = checked_terms(kl, n_rows, delta, *others, pairs)
    return [kl, m, pairs, log_delta - math.log(2), *rest]


def checked_mu(mu: ArrayLike | None) -> list[Array]:
    """The checked μ, or nothing where it is left to the bound."""
    if mu is None:
        return []
    return [checks.where_valid("mu", mu, lambda x: (x < 0.5) & (x > -jnp.inf), "be below 1/2")]


def vacuous_if(condition: Array, bound: Array) -> Array:
    """1 where `condition` holds, as for intervals that no vote could meet. NaN stays NaN."""
    return jnp.where(condition & ~jnp.isnan(bound), 1, bound)


def safe_ratio(above: Array, below: Array) -> Array:
    return above / jnp.maximum(below, jnp.finfo(below.dtype).eps)


@jax.jit
def _tandem_kl_form(tandem: Array, kl: Array, m: Array, log_delta: Array) -> Array:
    return 4 * kl_inverse(tandem, budget(2 * kl, m, log_delta))


@jax.jit
def _chebyshev_cantelli(
    kl: Array, m: Array, pairs: Array, log_share: Array, gibbs: Array, tandem: Array, mu: Any = None
) -> Array:
    c = budget(kl, m, log_share)
    low, high = kl_inverse_lower(gibbs, c), kl_inverse(gibbs, c)
    return from_intervals(low, high, kl_inverse(tandem, budget(2 * kl, pairs, log_share)), mu)


def from_intervals(low: Array, high: Array, joint: Array, mu: Array | None) -> Array:
    """The Chebyshev-Cantelli bound where `low` ≤ G ≤ `high` and J ≤ `joint`."""

    def at(t: Array) -> Array:
        return (1 - t) ** 2 + 4 * t * (1 - t) * jnp.where(t < 1, high, low) + 4 * t**2 * joint

    def best(risk: Array) -> Array:
        return jax.lax.stop_gradient(safe_ratio(1 - 2 * risk, 1 - 4 * (risk - joint)))

    if mu is None:
        bound = jnp.minimum(at(jnp.clip(best(high), 0, 1)), at(jnp.maximum(best(low), 1)))
    else:
        bound = at(1 / (1 - 2 * mu))
    return vacuous_if(joint < low**2, bound)


def disagreement_bound(
    gibbs: ArrayLike,
    disagreement: ArrayLike,
    kl: ArrayLike,
    n_rows: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    n_pair_rows: ArrayLike | None = None,
) -> Array:
    """The disagreement bound 4G⁺ − 2d⁻ (Masegosa et al., 2020), at δ/2 a term. It may exceed 1.

    With two classes d needs no labels: measure it on labelled and unlabelled rows together, and
    give their number as `n_pair_rows`.

    Args:
        gibbs: G, the Gibbs risk on the sample; see `vote_risks`.
        disagreement: d, the disagreement on the sample.
        kl: KL(q‖p), for a prior p that never saw these rows.
        n_rows: m, the number of rows.
        delta: the chance δ that the bound fails.
        n_pair_rows: the number of rows behind d, if not `n_rows`.

    Returns:
        The bound on the vote's error, in the arguments' broadcast shape.

    References:
        Masegosa, Lorenzen, Igel and Seldin (2020). Second Order PAC-Bayesian Bounds for the
            Weighted Majority Vote.

    >>> round(float(disagreement_bound(0.1, 0.12, 2.0, 1000, n_pair_rows=100_000)), 4)
    0.3597
    """
    risks = checked_risks(gibbs, disagreement)
    return _disagreement(*two_events(kl, n_rows, delta, n_pair_rows, *risks))


def c_bound(
    gibbs: ArrayLike,
    disagreement: ArrayLike,
    kl: ArrayLike,
    n_rows: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    n_pair_rows: ArrayLike | None = None,
) -> Array:
    """The C-bound with separate bounds on G and d (Germain et al., 2015), at δ/2 each.

        1 − (1 − 2G⁺)²/(1 − 2d⁻) if G⁺ < ½, else 1

    Its authors' constant is ξ(m) in place of 2√m. Unlabelled rows count as in `disagreement_bound`.

    Args:
        gibbs: G, the Gibbs risk on the sample; see `vote_risks`.
        disagreement: d, the disagreement on the sample.
        kl: KL(q‖p), for a prior p that never saw these rows.
        n_rows: m, the number of rows.
        delta: the chance δ that the bound fails.
        n_pair_rows: the number of rows behind d, if not `n_rows`.

    Returns:
        The bound on the vote's error, in the arguments' broadcast shape.

    References:
        Germain, Lacasse, Laviolette, Marchand and Roy (2015). Risk Bounds for the Majority Vote:
            From a PAC-Bayesian Analysis to a Learning Algorithm.

    >>> round(float(c_bound(0.1, 0.12, 5.0, 1000)), 4)
    0.4444
    """
    risks = checked_risks(gibbs, disagreement)
    return _c_bound(*two_events(kl, n_rows, delta, n_pair_rows, *risks))


def checked_risks(gibbs: ArrayLike, disagreement: ArrayLike) -> tuple[Array, Array]:
    return checks.probability("gibbs", gibbs), checks.probability("disagreement", disagreement)


@jax.jit
def _disagreement(
    kl: Array, m: Array, pairs: Array, log_share: Array, gibbs: Array, d: Array
) -> Array:
    high = kl_inverse(gibbs, budget(kl, m, log_share))
    low = kl_inverse_lower(d, budget(2 * kl, pairs, log_share))
    return vacuous_if(_too_diverse(high, low), 4 * high - 2 * low)


@jax.jit
def _c_bound(kl: Array, m: Array, pairs: Array, log_share: Array, gibbs: Array, d: Array) -> Array:
    high = kl_inverse(gibbs, (kl + log_xi(m) - log_share) / m)
    low = kl_inverse_lower(d, (2 * kl + log_xi(pairs) - log_share) / pairs)
    # The same as 1 − (1 − 2G)²/(1 − 2d), without the cancellation at small risks.
    bound = safe_ratio(4 * high * (1 - high) - 2 * low, 1 - 2 * low)
    edge = (high >= 0.5) | (1 - 2 * low < jnp.finfo(low.dtype).eps)
    return vacuous_if(edge | _too_diverse(high, low), bound)


def _too_diverse(gibbs: Array, disagreement: Array) -> Array:
    """Whether no vote has a Gibbs risk this low and a disagreement this high: d ≤ 2G(1 − G)."""
    gibbs = jnp.minimum(gibbs, 0.5)
    return disagreement > 2 * gibbs * (1 - gibbs)


_POINTS = 7


def joint_c_bound(
    gibbs: ArrayLike,
    disagreement: ArrayLike,
    kl: ArrayLike,
    n_rows: ArrayLike,
    delta: ArrayLike = 0.05,
) -> Array:
    """The C-bound with one confidence region for G and d (Germain et al., 2015), elementwise.

        sup of 1 − (1 − 2J − d)²/(1 − 2d) where kl(Ĵ, d̂‖J, d) ≤ (2·KL + ln((ξ(m) + m)/δ))/m

    Here kl is the divergence between three-sided dice and Ĵ = Ĝ − d̂/2, so both risks must come
    from the same m rows. The result is at most 1, and errs upward.

    Args:
        gibbs: G, the Gibbs risk on the sample; see `vote_risks`.
        disagreement: d, the disagreement on the sample.
        kl: KL(q‖p), for a prior p that never saw these rows.
        n_rows: m, the number of rows.
        delta: the chance δ that the bound fails.

    Returns:
        The bound on the vote's error, in the arguments' broadcast shape.

    References:
        Germain, Lacasse, Laviolette, Marchand and Roy (2015). Risk Bounds for the Majority Vote:
            From a PAC-Bayesian Analysis to a Learning Algorithm.

    >>> round(float(joint_c_bound(0.1, 0.12, 5.0, 1000)), 4)
    0.3606
    """
    gibbs, disagreement = broadcast(*checked_risks(gibbs, disagreement))
    excess = disagreement - 2 * gibbs * (1 - gibbs)
    rule = "be 0 or less, as it is when both come from the same rows"
    excess = checks.where_valid("disagreement − 2G(1 − G)", excess, lambda x: x <= 1e-5, rule)
    disagreement = jnp.where(jnp.isnan(excess), jnp.nan, disagreement)
    return _joint(*checked_terms(kl, n_rows, delta, gibbs, disagreement))


@jax.jit
def _joint(gibbs: Array, d: Array, kl: Array, m: Array, log_delta: Array) -> Array:
    c = (2 * kl + jnp.logaddexp(log_xi(m), jnp.log(m)) - log_delta) / m
    return jnp.vectorize(_supremum)(gibbs, d, c)


def _supremum(gibbs: Array, d: Array, c: Array) -> Array:
    chances = jnp.stack([gibbs - d / 2, d, 1 - gibbs - d / 2])
    chances = jnp.where(chances < 0, 0, chances)
    # The minimiser is held fixed, which by the envelope theorem gives the right gradient.
    fixed = jax.lax.stop_gradient((chances, c))
    dtype = jnp.result_type(chances, c)

    def best_r(x: Array) -> Array:
        return _argmin(lambda r: _dual(*fixed, x, r), dtype)

    x = _argmin(lambda x: _dual(*fixed, x, best_r(x)), dtype)
    return jnp.minimum(_dual(chances, c, x, best_r(x)), 1)


def _dual(chances: Array, c: Array, x: Array, r: Array) -> Array:
    """The dual at t = x/(1 − x) and ν = (1 + t)²/r, raised by more than its rounding error."""
    terms = chances * jnp.log1p(-r * jnp.stack([1 + 0 * x, 1 - 2 * x, (1 - 2 * x) ** 2]))
    rounding = 8 * jnp.finfo(x.dtype).eps * (abs(terms).sum() + c)
    return -jnp.expm1(terms.sum() - c - rounding) / (r * (1 - x) ** 2)


def _argmin(function: Callable[[Array], Array], dtype: jnp.dtype) -> Array:
    """Where in (0, 1) a function with one valley is lowest, by ever finer grids."""
    offsets = jnp.arange(_POINTS, dtype=dtype) - _POINTS // 2

    def refine(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        centre, step = state
        points = centre + step * offsets
        return points[jax.vmap(function)(points).argmin()], step / 4

    # Each round takes two more bits. Stopping short of the last keeps every point below 1.
    rounds = min(jnp.finfo(dtype).nmant // 2, 20)
    start = jnp.full((), 1 / 2, dtype), jnp.full((), 1 / 8, dtype)
    return jax.lax.fori_loop(0, rounds, refine, start)[0]
