"""The Bayes classifier and the Bayes point machine, by expectation propagation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from avgbound_jax._primitives import checks, linalg
from avgbound_jax._primitives.gaussian import Gaussian, signed_rows, unit_rows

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
