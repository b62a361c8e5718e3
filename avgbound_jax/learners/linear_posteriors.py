"""The paper's posteriors over linear voters: the Bayes point and maximum entropy discrimination."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks, linalg
from avgbound_jax.primitives.gaussian import Gaussian, signed_rows, unit_rows

_DAMPING = 0.7


class BayesPoint(NamedTuple):
    """The result of `bayes_point`.

    Attributes:
        posterior: the Gaussian that approximates the Bayes posterior; its mean is the Bayes point.
        converged: False if the sweeps ran out or broke down; raise `slack` or `max_steps`.
        n_steps: the number of sweeps over the rows.
    """

    posterior: Gaussian
    converged: Array
    n_steps: Array


class _Sites(NamedTuple):
    """Each row's site exp(shift·s − precision·s²/2) in s = y·w·φ, and their product's moments."""

    precisions: Array
    shifts: Array
    mean: Array
    covariance: Array
    change: Array
    step: Array


def bayes_point(
    features: ArrayLike,
    labels: ArrayLike,
    *,
    noise: ArrayLike = 0.0,
    slack: ArrayLike = 0.1,
    max_steps: int = 100,
    mask: ArrayLike | None = None,
) -> BayesPoint:
    """The Bayes posterior over linear voters by expectation propagation (Minka, 2001).

        prior N(0, I),    likelihood ε + (1 − 2ε)·Φ(y·w·φ / (σ|φ|))

    With ε = σ = 0 the posterior is the prior restricted to the version space, and its mean is the
    Bayes point of Herbrich, Graepel and Campbell (2001). Rows that no line separates need ε > 0
    or σ > 0. The vote of a Gaussian is the sign of its mean's score, so under this approximation
    the Bayes classifier and the Bayes point are one classifier, with one certificate.

    Args:
        features: (m, d) features.
        labels: (m,) labels in {-1, 1}.
        noise: ε in [0, ½), the chance that a label is flipped.
        slack: σ ≥ 0, the deviation of Gaussian noise on the score of a row of length 1.
        max_steps: the most sweeps over the rows.
        mask: (m,) booleans, False for padding rows.

    Returns:
        The Gaussian `posterior`, `converged` and `n_steps`.

    References:
        Minka (2001). Expectation Propagation for Approximate Bayesian Inference.
        Herbrich, Graepel and Campbell (2001). Bayes Point Machines.

    >>> fit = bayes_point(jnp.eye(200, 3), jnp.ones(200), slack=0.0)
    >>> round(float(fit.posterior.mean[0]), 2), bool(fit.converged)  # √(2/π)
    (0.8, True)
    """
    rows, _ = signed_rows(features, labels, mask)
    checks.scalars(noise=noise, slack=slack, max_steps=max_steps)
    noise = checks.where_valid("noise", noise, lambda e: (e >= 0) & (e < 0.5), "lie in [0, 0.5)")
    slack = checks.non_negative("slack", checks.finite("slack", slack))
    steps = checks.count("max_steps", max_steps).astype(rows.dtype)
    return _propagate(rows, noise.astype(rows.dtype), slack.astype(rows.dtype), steps)


@jax.jit
@jax.default_matmul_precision("highest")
def _propagate(rows: Array, noise: Array, slack: Array, max_steps: Array) -> BayesPoint:
    rows, (m, d) = unit_rows(rows), rows.shape
    tolerance = jnp.finfo(rows.dtype).eps ** (1 / 3)

    def advance(state: _Sites) -> _Sites:
        new = _sweep(rows, state, noise, slack)
        # A sweep that breaks down is dropped; its change of NaN ends the loop.
        kept = jax.tree.map(lambda a, b: jnp.where(jnp.isnan(new.change), a, b), state, new)
        return kept._replace(change=new.change, step=new.step)

    zeros, eye = jnp.zeros(m, rows.dtype), jnp.eye(d, dtype=rows.dtype)
    start = _Sites(zeros, zeros, 0 * eye[0], eye, jnp.inf + zeros[0], jnp.int32(0))
    end = jax.lax.while_loop(
        lambda s: (s.change > tolerance) & (s.step.astype(rows.dtype) < max_steps), advance, start
    )
    mean = jnp.where(jnp.isnan(rows.sum() + noise + slack + max_steps), jnp.nan, end.mean)
    return BayesPoint(Gaussian(mean, end.covariance), end.change <= tolerance, end.step)


def _sweep(rows: Array, state: _Sites, noise: Array, slack: Array) -> _Sites:
    """Updates each row's site in turn, then rebuilds the moments to shed rounding errors."""

    def visit(moments: tuple[Array, Array], site: tuple[Array, ...]) -> tuple[tuple, tuple]:
        (mean, covariance), (row, precision, shift) = moments, site
        along = covariance @ row
        score, variance = row @ mean, row @ along
        by_precision, by_shift, miss = _site_step(score, variance, precision, shift, noise, slack)
        gain = along / (1 + by_precision * variance)
        mean += (by_shift - by_precision * score) * gain
        covariance -= by_precision * jnp.outer(gain, along)
        return (mean, covariance), (precision + by_precision, shift + by_shift, miss)

    sites = (rows, state.precisions, state.shifts)
    _, (precisions, shifts, misses) = jax.lax.scan(visit, (state.mean, state.covariance), sites)
    eye = jnp.eye(rows.shape[1], dtype=rows.dtype)
    root = linalg.cholesky(eye + (rows.T * precisions[None]) @ rows)
    inverse = linalg.solve_lower(root, eye)
    mean = inverse.T @ (inverse @ (shifts @ rows))
    # With no noise model, rows that no line separates squeeze the posterior to a point.
    intact = jnp.isfinite(mean).all() & (abs(inverse).max() > jnp.finfo(rows.dtype).eps ** 0.5)
    change = jnp.where(intact, jnp.where(rows.any(1), misses, 0).max(), jnp.nan)
    return _Sites(precisions, shifts, mean, inverse.T @ inverse, change, state.step + 1)


def _site_step(
    score: Array, variance: Array, precision: Array, shift: Array, noise: Array, slack: Array
) -> tuple[Array, Array, Array]:
    """Damped changes in a site's precision and shift, and how far its moments were from matching.

    A row of zeros says nothing. A site whose cavity is improper waits for the next sweep.
    """
    remainder = 1 - precision * variance
    cavity_mean, cavity_variance = (score - shift * variance) / remainder, variance / remainder
    width = jnp.sqrt(cavity_variance + slack**2)
    z, log_right = cavity_mean / width, jnp.log1p(-2 * noise)
    log_evidence = jnp.logaddexp(jnp.log(noise), log_right + norm.logcdf(z))
    ratio = jnp.exp(log_right + norm.logpdf(z) - log_evidence)
    slope, bend = ratio / width, ratio * (ratio + z) / width**2
    shrink = 1 - bend * cavity_variance
    by_precision = bend / shrink - precision
    by_shift = (slope + bend * cavity_mean) / shrink - shift
    miss = abs(by_precision) * variance + abs(by_shift - by_precision * score) * jnp.sqrt(variance)
    usable = (variance > 0) & (remainder > 0) & (shrink > 0)
    by_precision, by_shift = jnp.where(usable, _DAMPING * jnp.stack([by_precision, by_shift]), 0)
    return by_precision, by_shift, jnp.where(usable, miss, jnp.inf)


class LinearMED(NamedTuple):
    """The result of `linear_med`.

    Attributes:
        posterior: N(μ, I).
        multipliers: (m,) the dual solution λ, with μ = Σ λᵢyᵢφ(xᵢ).
        converged: whether the duality gap closed. If not, θ is out of reach of a hard margin, or
            the features need scaling, float64 or more steps.
        n_steps: the number of Newton steps.
    """

    posterior: Gaussian
    multipliers: Array
    converged: Array
    n_steps: Array


class _Multipliers(NamedTuple):
    mean: Array
    anchor: Array
    stiffness: Array
    multipliers: Array
    gap: Array
    step: Array


def linear_med(
    features: ArrayLike,
    labels: ArrayLike,
    theta: ArrayLike = 1.0,
    *,
    penalty: ArrayLike | None = 1.0,
    max_steps: int = 300,
    mask: ArrayLike | None = None,
) -> LinearMED:
    """The Q nearest N(0, I) in KL with every y·E_Q[w·φ] ≥ θ (Jaakkola, Meila and Jebara, 1999).

        Q = N(Σ λᵢyᵢφᵢ, I),    λ maximising θΣλᵢ − ½|Σ λᵢyᵢφᵢ|² over 0 ≤ λ ≤ C

    At θ = 1 its mean is the support vector machine with no separate intercept. The discriminants
    w·φ are unbounded, but their average has the sign of the vote of the bounded voters sign(w·φ),
    so a certificate for Q holds for the MED classifier.

    Args:
        features: (m, d) features.
        labels: (m,) labels in {-1, 1}.
        theta: θ > 0, the margin asked of the discriminant.
        penalty: C > 0, the price in nats of each unit of margin missed. None is a hard margin.
        max_steps: the most Newton steps.
        mask: (m,) booleans, False for padding rows.

    Returns:
        The Gaussian `posterior`, the `multipliers` λ, `converged` and `n_steps`.

    References:
        Jaakkola, Meila and Jebara (1999). Maximum Entropy Discrimination.

    >>> fit = linear_med(jnp.ones((200, 3)), jnp.ones(200))
    >>> round(float(fit.posterior.mean[0]), 2), bool(fit.converged)
    (0.33, True)
    """
    rows, mask = signed_rows(features, labels, mask)
    penalty = jnp.inf if penalty is None else penalty
    checks.scalars(theta=theta, penalty=penalty, max_steps=max_steps)
    targets = mask.astype(rows.dtype) * checks.positive("theta", theta).astype(rows.dtype)
    penalty = checks.where_valid("penalty", penalty, lambda c: c > 0, "be positive")
    steps = checks.count("max_steps", max_steps).astype(rows.dtype)
    return _method_of_multipliers(rows, targets, penalty.astype(rows.dtype), steps)


@jax.jit
@jax.default_matmul_precision("highest")
def _method_of_multipliers(
    rows: Array, targets: Array, penalty: Array, max_steps: Array
) -> LinearMED:
    """The method of multipliers, with Newton steps on the piecewise quadratic inner problem."""
    eps = jnp.finfo(rows.dtype).eps
    softest = jnp.sign(targets).sum() / jnp.maximum((rows**2).sum(), eps**2)

    def advance(state: _Multipliers) -> _Multipliers:
        def pressure(scores: Array) -> Array:
            return state.anchor + state.stiffness * (targets - scores)

        before = pressure(rows @ state.mean)
        direction = _newton_direction(rows, state, before, penalty)
        mean = state.mean + direction * _length(rows, state, before, penalty, direction)
        after = pressure(rows @ mean)
        multipliers = jnp.clip(after, 0, penalty)
        residual = jnp.linalg.norm(mean - multipliers @ rows)
        moved = jnp.linalg.norm(multipliers - state.anchor) / jnp.sqrt(state.stiffness)
        stalled = jnp.linalg.norm(mean - state.mean) <= 64 * eps * jnp.linalg.norm(mean)
        solved = stalled | (residual <= moved / 2)
        stiffer = jnp.minimum(4 * state.stiffness, softest / eps**0.7)
        anchor = jnp.where(solved, multipliers, state.anchor)
        gap = _relative_gap(rows, targets, penalty, mean, multipliers)
        stiffness = jnp.where(solved, stiffer, state.stiffness)
        return _Multipliers(mean, anchor, stiffness, multipliers, gap, state.step + 1)

    zeros, tolerance = jnp.zeros_like(targets), eps**0.55
    start = _Multipliers(0 * rows[0], zeros, softest, zeros, jnp.inf + zeros[0], jnp.int32(0))
    end = jax.lax.while_loop(
        lambda s: (s.gap > tolerance) & (s.step.astype(rows.dtype) < max_steps), advance, start
    )
    mean = jnp.where(jnp.isnan(max_steps), jnp.nan, end.mean)
    posterior = Gaussian(mean, jnp.ones((), rows.dtype))
    return LinearMED(posterior, end.multipliers, end.gap <= tolerance, end.step)


def _newton_direction(rows: Array, state: _Multipliers, pressure: Array, penalty: Array) -> Array:
    free = (pressure > 0) & (pressure < penalty)
    bend = state.stiffness * jnp.where(free[:, None], rows, 0).T @ rows
    hessian = jnp.eye(len(bend), dtype=rows.dtype) + bend
    return linalg.solve_symmetric(hessian, jnp.clip(pressure, 0, penalty) @ rows - state.mean)


def _length(
    rows: Array, state: _Multipliers, pressure: Array, penalty: Array, direction: Array
) -> Array:
    """The step in [0, 1] that minimises the inner problem, by bisection on its slope."""
    along = rows @ direction

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, width = bracket[0], bracket[1] / 2
        multipliers = jnp.clip(pressure - (low + width) * state.stiffness * along, 0, penalty)
        slope = (state.mean + (low + width) * direction) @ direction - multipliers @ along
        return jnp.where(slope < 0, low + width, low), width

    one = jnp.ones((), rows.dtype)
    low, width = jax.lax.fori_loop(0, 24, halve, (0 * one, one))
    return low + width


def _relative_gap(
    rows: Array, targets: Array, penalty: Array, mean: Array, multipliers: Array
) -> Array:
    """1 − dual/primal. Under a hard margin the primal point is μ, stretched until feasible."""
    scores = rows @ mean
    soft = mean @ mean / 2 + penalty * jnp.maximum(targets - scores, 0).sum()
    reached = jnp.where(targets == 0, jnp.inf, scores / targets).min()
    hard = jnp.where(reached <= 0, jnp.inf, mean @ mean / (2 * reached**2))
    dual = multipliers @ targets - ((multipliers @ rows) ** 2).sum() / 2
    return 1 - dual / jnp.fmin(soft, hard)
