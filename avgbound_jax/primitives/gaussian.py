"""Gaussian posteriors over the linear voters sign(w·φ(x)), under the prior N(0, I)."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erf
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks, linalg
from avgbound_jax.primitives.checks import alike


class Gaussian(NamedTuple):
    """The posterior N(μ, Σ). Its vote is the single classifier sign(μ·φ(x)).

    A `posteriors.Normal` of a vector may stand in its place. The functions of `posteriors` take it
    too, and there `mean` may be any pytree, whose leaves Σ takes in the order of `ravel_pytree`.

    Attributes:
        mean: (d,) μ.
        covariance: Σ, as a scalar variance, (d,) variances or a (d, d) matrix.
    """

    mean: ArrayLike
    covariance: ArrayLike = 1.0


class GaussianMixture(NamedTuple):
    """A mixture of K Gaussians. Its vote is not the vote of its centres: use `gaussian_vote`.

    Attributes:
        means: (K, d) centres.
        covariances: (K,) scalar variances, (K, d) diagonals or (K, d, d) matrices.
        weights: (K,) non-negative, normalised where they are used.
    """

    means: ArrayLike
    covariances: ArrayLike
    weights: ArrayLike


Posterior = Gaussian | GaussianMixture


def gaussian_vote(features: ArrayLike, posterior: Posterior) -> Array:
    """f(x) = E sign(w·φ) = erf(μ·φ / √(2 φᵀΣφ)) on each row; a mixture averages these.

    Its sign is the prediction. A tie, which a row of zeros always is, gives exactly 0.

    Args:
        features: (m, d) features φ(x), from a map that never saw these rows.
        posterior: a `Gaussian` or a `GaussianMixture`.

    Returns:
        (m,) values in [-1, 1].

    >>> gaussian_vote(jnp.eye(2), Gaussian(jnp.array([1.0, 0.0]))).round(2)
    Array([0.68, 0.  ], dtype=float32)
    """
    features, (means, roots, weights) = checks.features(features), _factored(posterior)
    if means.shape[1] != features.shape[1]:
        raise ValueError(
            f"features has {features.shape[1]} columns, but the posterior is over "
            f"{means.shape[1]}; use the feature map that it was learned with"
        )
    return _vote(*alike(features, means, roots, weights))


def gaussian_margins(features: ArrayLike, labels: ArrayLike, posterior: Posterior) -> Array:
    """The margins y·f(x) of `gaussian_vote`, for `labels` (m,) in {-1, 1}.

    With `gaussian_kl` they feed any bound that takes margins and a KL.

    Args:
        features: (m, d) features.
        labels: (m,) labels in {-1, 1}.
        posterior: a `Gaussian` or a `GaussianMixture`.

    Returns:
        (m,) margins.

    >>> gaussian_margins(jnp.eye(2), -jnp.ones(2), Gaussian(jnp.array([1.0, -9.0]))).round(2)
    Array([-0.68,  1.  ], dtype=float32)
    """
    vote = gaussian_vote(features, posterior)
    return checks.labels(labels, len(vote)).astype(vote.dtype) * vote


def gaussian_kl(posterior: Posterior) -> Array:
    """KL(N(μ, Σ)‖N(0, I)) = ½(tr Σ + |μ|² − d − ln det Σ).

    For a mixture it is the weighted mean over the components, an upper bound on the mixture's KL.

    Args:
        posterior: a `Gaussian` or a `GaussianMixture`.

    Returns:
        The divergence in nats, a scalar.

    >>> float(gaussian_kl(Gaussian(jnp.array([3.0, 4.0]))))
    12.5
    """
    means, roots, weights = _factored(posterior)
    return (weights * jax.vmap(kl_from_root)(means, roots)).sum()


def sample_linear_vote(key: Array, posterior: Posterior, n_draws: int) -> Array:
    """N independent voters from the posterior, as (N, d) weight vectors: g ~ Q^N, equation (9).

    The outputs of g's voters are `jnp.sign(features @ draws.T)`. N is static under `jit`.

    Args:
        key: a JAX random key.
        posterior: a `Gaussian` or a `GaussianMixture`.
        n_draws: N, a whole number of 1 or more.

    Returns:
        (N, d) weight vectors, one a voter.

    >>> sample_linear_vote(jax.random.key(0), Gaussian(jnp.zeros(3)), 5).shape
    (5, 3)
    """
    return _draw_voters(key, *_factored(posterior), checks.size("n_draws", n_draws))


def signed_rows(
    features: ArrayLike, labels: ArrayLike, mask: ArrayLike | None
) -> tuple[Array, Array]:
    """The checked rows y·φ(x), with padding rows set to zero, and the mask."""
    features = checks.features(features)
    mask = checks.mask(mask, len(features))
    labels = checks.labels(labels, len(features)).astype(features.dtype)
    return jnp.where(mask[:, None], labels[:, None] * features, 0), mask


@jax.jit
def unit_rows(rows: Array) -> Array:
    """Each row at length 1, which no voter can tell from the row itself. Zero rows stay zero."""
    largest = jax.lax.stop_gradient(abs(rows).max(-1, keepdims=True))
    # The barrier stops the compiler from squaring before it divides, which could overflow.
    rows = jax.lax.optimization_barrier(rows / jnp.where(largest == 0, 1, largest))
    return rows / jnp.sqrt(jnp.where(largest == 0, 1, (rows**2).sum(-1, keepdims=True)))


def vote_from_root(rows: Array, mean: Array, root: Array) -> Array:
    """f(x) for Σ = root·rootᵀ, where `root` is a (d,) diagonal or a lower triangle."""
    spread = rows * root[None] if root.ndim == 1 else jnp.matmul(rows, root, precision="highest")
    variance = (spread**2).sum(1)
    score = jnp.matmul(rows, mean, precision="highest")
    return erf(score / jnp.sqrt(2 * jnp.where(variance == 0, 1, variance)))


def standard_kl(mean: Array, log_std: Array) -> Array:
    """The KL from N(0, I) of independent coordinates, as a sum of terms that are never negative."""
    return (mean**2 + jnp.maximum(jnp.expm1(2 * log_std) - 2 * log_std, 0)).sum() / 2


def kl_from_root(mean: Array, root: Array) -> Array:
    """The KL from N(0, I), where `root` is as in `vote_from_root`."""
    tilt = 0 if root.ndim == 1 else (jnp.tril(root, -1) ** 2).sum()
    return standard_kl(mean, jnp.log(root if root.ndim == 1 else jnp.diagonal(root))) + tilt / 2


def covariance_root(covariance: ArrayLike, mean: Array) -> Array:
    """The checked root of one covariance, for a (d,) mean."""
    return _roots(checks.finite("covariance", covariance)[None], mean[None])[0]


def _factored(posterior: Posterior) -> tuple[Array, Array, Array]:
    """Checked (K, d) means, K roots of the covariances, and (K,) weights that sum to 1."""
    if getattr(posterior, "_fields", None) == ("mean", "std"):  # A `posteriors.Normal`.
        posterior = Gaussian(posterior[0], checks.positive("std", posterior[1]) ** 2)
    if isinstance(posterior, Gaussian):
        checks.rank("mean", posterior.mean, "features")
        mean = checks.finite("mean", posterior.mean)
        root = covariance_root(posterior.covariance, mean)
        return mean[None], root[None], jnp.ones(1, mean.dtype)
    if isinstance(posterior, GaussianMixture):
        checks.rank("means", posterior.means, "components", "features")
        means = checks.finite("means", posterior.means)
        checks.length("weights", posterior.weights, len(means), "component")
        weights = checks.distribution("weights", posterior.weights).astype(means.dtype)
        return means, _roots(checks.finite("covariances", posterior.covariances), means), weights
    raise TypeError(
        f"posterior must be a Gaussian or a GaussianMixture, got {type(posterior).__name__}; "
        "for a weight vector w pass Gaussian(w)"
    )


_factors = jax.jit(jax.vmap(linalg.cholesky))


def _roots(covariances: Array, means: Array) -> Array:
    (count, d), covariances = means.shape, covariances.astype(means.dtype)
    if covariances.shape not in [(count,), (count, d), (count, d, d)]:
        raise ValueError(
            f"covariance must be a scalar, ({d},) or ({d}, {d}) for each of {count} mean(s), "
            f"got shape {covariances.shape[1:]} for {covariances.shape[:1]}"
        )
    if covariances.ndim < 3:
        deviations = jnp.sqrt(checks.positive("covariance", covariances))
        return jnp.broadcast_to(deviations.reshape(count, -1), means.shape)
    skew = abs(covariances - covariances.mT).max() > 1e-4 * abs(covariances).max()
    roots = jnp.where(skew, jnp.nan, _factors(covariances))
    rule = "be symmetric and positive definite"
    return checks.where_valid("covariance", roots, lambda root: root == root, rule)


@jax.jit
def _vote(features: Array, means: Array, roots: Array, weights: Array) -> Array:
    rows = unit_rows(features)
    votes = jax.vmap(vote_from_root, (None, 0, 0))(rows, means, roots)
    eps = 2 * jnp.finfo(votes.dtype).eps
    scores = jnp.matmul(means, rows.T, precision="highest")
    tied = abs(scores) <= eps * means.shape[1] ** 0.5 * (abs(means) @ abs(rows).T)
    votes = weights[:, None] * _zeroed(votes, tied)
    total = votes.sum(0)
    total = _zeroed(total, abs(total) <= eps * len(weights) ** 0.5 * abs(votes).sum(0))
    return jnp.where(abs(total) > 1, jnp.sign(total), total)


def _zeroed(value: Array, tied: Array) -> Array:
    """0 where `tied`, keeping the derivative and any NaN."""
    return value - jax.lax.stop_gradient(jnp.where(tied, value, 0))


@functools.partial(jax.jit, static_argnames="n_draws")
def _draw_voters(key: Array, means: Array, roots: Array, weights: Array, n_draws: int) -> Array:
    pick, shake = jax.random.split(key)
    component = jax.random.categorical(pick, jnp.log(weights), shape=(n_draws,))
    noise = jax.random.normal(shake, (n_draws, means.shape[1]), means.dtype)
    if roots.ndim == 2:
        shifts = noise * roots[component]
    else:
        shifts = jnp.einsum("kij,nj->nki", roots, noise, precision="highest")
        shifts = shifts[jnp.arange(n_draws), component]
    return jnp.where(jnp.isnan(weights.sum()), jnp.nan, means[component] + shifts)
