"""Pools of discriminants L(x) = ln P(x|θ₊)/P(x|θ₋) + b, from class models fitted on other rows.

See Jaakkola, Meila and Jebara (1999), and Langford, Seeger and Megiddo (2001), section 4.2. In
each pool, position 0 of the class axis is the class -1 and position 1 is the class 1.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks, linalg
from avgbound_jax.primitives.checks import alike, floating
from avgbound_jax.primitives.linalg import dot


class GaussianModels(NamedTuple):
    """M pairs of Gaussian class models, each on k of the features.

    Attributes:
        columns: (M, k) the features that each pair reads.
        means: (M, 2, k).
        covariances: (M, 2, k, k), positive definite.
        biases: (M,) b, such as the log-odds of the classes.
    """

    columns: Array
    means: Array
    covariances: Array
    biases: Array

    def discriminants(self, features: ArrayLike) -> Array:
        """(m, M) log-likelihood ratios of (m, d) `features`. Their size has no limit."""
        features = checks.features(features)
        shape = _checked_shape(self.columns, self.biases, features)
        checks.shape("means", self.means, shape)
        checks.shape("covariances", self.covariances, (*shape, shape[-1]))
        terms = alike(features, *map(floating, self[1:]))
        ratios = _gaussian_ratios(jnp.asarray(self.columns), *terms)
        rule = "be finite, from finite means and biases and positive definite covariances"
        return checks.where_valid("discriminants", ratios, lambda x: abs(x) < np.inf, rule)


class NaiveBayesModels(NamedTuple):
    """M pairs of class models in which k of the features, coded 0 to K − 1, are independent.

    Attributes:
        columns: (M, k) the features that each pair reads.
        probabilities: (M, 2, k, K) each value's positive probability, given the class.
        biases: (M,) b, such as the log-odds of the classes.
    """

    columns: Array
    probabilities: Array
    biases: Array

    def discriminants(self, features: ArrayLike) -> Array:
        """(m, M) log-likelihood ratios of (m, d) coded `features`, none above `limit` in size."""
        ratios = self._log_ratios()
        features = checked_codes(features, ratios.shape[-1])
        shape = _checked_shape(self.columns, self.biases, features)
        checks.shape("probabilities", self.probabilities, (*shape, ratios.shape[-1]))
        terms = alike(features, ratios, floating(self.biases))
        return _summed_ratios(jnp.asarray(self.columns), *terms)

    @property
    def limit(self) -> Array:
        """A limit on the size of the discriminants of every possible row, for `bounded_outputs`."""
        ratios = self._log_ratios()
        extremes = jnp.stack([ratios.min(2).sum(1), ratios.max(2).sum(1)])
        largest = abs(extremes + floating(self.biases).astype(ratios.dtype)[None]).max()
        return largest * 1.0001  # This leaves room for rounding in the sums.

    def _log_ratios(self) -> Array:
        checks.rank("probabilities", self.probabilities, "voters", "2", "columns", "values")
        logs = jnp.log(checks.positive("probabilities", self.probabilities))
        return logs[:, 1] - logs[:, 0]


def bounded_outputs(
    discriminants: ArrayLike, limit: ArrayLike | None = None, *, clip: bool = False
) -> Array:
    """Discriminants divided by a `limit` stated in advance: outputs in [-1, 1], for `real_votes`.

    The limit must hold for every row to come, and must not be taken from the certified rows. With
    `clip` any limit will do, and the certificate is for the vote of the clipped discriminants:
    learn and predict with those too.

    Args:
        discriminants: an array of values Lⱼ(x).
        limit: a positive limit on their size.
        clip: whether to clip values beyond the limit, which are otherwise refused.

    Returns:
        Outputs in the shape of `discriminants`.

    >>> bounded_outputs(jnp.array([[1.0, -8.0]]), 4.0, clip=True)
    Array([[ 0.25, -1.  ]], dtype=float32)
    """
    if limit is None:
        raise ValueError(
            "unbounded discriminants cannot be certified: state a limit on their size in advance, "
            "with clip=True unless it holds for every possible row"
        )
    checks.rank("limit", limit)
    limit = checks.positive("limit", limit)
    values = checks.where_valid("discriminants", discriminants, lambda x: x == x, "not be NaN")
    ratios = values / limit.astype(values.dtype)
    if not clip:
        rule = "be bounded by the stated limit (pass clip=True if they are unbounded)"
        return checks.where_valid("discriminants / limit", ratios, lambda x: abs(x) <= 1, rule)
    return jnp.clip(ratios, -1, 1)


def checked_codes(features: ArrayLike, n_values: int) -> Array:
    checks.rank("features", features, "rows", "columns")
    return checks.indices("features", features, n_values)


def _checked_shape(columns: Array, biases: Array, features: Array) -> tuple[int, int, int]:
    """(M, 2, k), once the columns and biases are found to fit the features."""
    checks.rank("columns", columns, "voters", "columns")
    width, (n_voters, k) = features.shape[1], np.shape(columns)
    rule = f"be positions among the {width} columns of features"
    checks.where_valid("columns", columns, lambda x: (x >= 0) & (x < width), rule)
    checks.length("biases", biases, n_voters, "voter")
    return n_voters, 2, k


def _columns_of(features: Array, columns: Array) -> Array:
    return features.at[:, columns].get(mode="fill", fill_value=jnp.nan)


@jax.jit
def _gaussian_ratios(
    columns: Array, features: Array, means: Array, covariances: Array, biases: Array
) -> Array:
    def log_density(rows: Array, mean: Array, covariance: Array) -> Array:
        """Without the constant, which the two classes share."""
        root = linalg.cholesky(covariance)
        whitened = linalg.solve_lower(root, (rows - mean[None]).T)
        return -(whitened**2).sum(0) / 2 - jnp.log(root.diagonal()).sum()

    def ratio(pair: tuple[Array, ...]) -> Array:
        read, mean, covariance = _columns_of(features, pair[0]), pair[1], pair[2]
        negative, positive = (log_density(read, mean[c], covariance[c]) for c in (0, 1))
        return jnp.subtract(positive, negative)

    return jax.lax.map(ratio, (columns, means, covariances)).T + biases[None]


@jax.jit
def _summed_ratios(columns: Array, features: Array, ratios: Array, biases: Array) -> Array:
    def ratio(pair: tuple[Array, Array]) -> Array:
        codes, table = _columns_of(features, pair[0]), pair[1]
        terms = table[jnp.arange(len(table))[None], codes.astype(jnp.int32)]
        return jnp.where(jnp.isnan(codes), jnp.nan, terms).sum(1)

    return jax.lax.map(ratio, (columns, ratios)).T + biases[None]


def gaussian_models(
    key: Array,
    features: ArrayLike,
    labels: ArrayLike,
    n_voters: int = 200,
    *,
    n_columns: int = 3,
    diagonal: bool = False,
) -> GaussianModels:
    """Gaussian class models, each pair fitted on random columns and randomly weighted rows.

    The weights are Rubin's (1981) Bayesian bootstrap. Each class also gets one row's worth of the
    whole table's means and variances, so that no covariance is singular.

    Args:
        key: a JAX random key.
        features: (rows, d) numbers, of rows that will not be certified.
        labels: their labels, in {-1, 1}.
        n_voters: M; static under `jit`, like the options.
        n_columns: how many features a pair reads, or all if there are fewer.
        diagonal: whether features are independent given the class: Gaussian naive Bayes.

    Returns:
        The pool, whose `discriminants` method scores new rows.

    References:
        Rubin (1981). The Bayesian Bootstrap.

    >>> features, labels = jnp.array([[0.0], [1.0], [8.0], [9.0]]), jnp.array([-1, -1, 1, 1])
    >>> models = gaussian_models(jax.random.key(0), features, labels, 2)
    >>> jnp.sign(models.discriminants(jnp.array([[1.0], [8.0]]))).tolist()
    [[-1.0, -1.0], [1.0, 1.0]]
    """
    features = checks.features(features)
    drawn = _resample(key, features, labels, n_voters, n_columns)
    return _fit_gaussians(features, *drawn, diagonal)


def naive_bayes_models(
    key: Array,
    features: ArrayLike,
    labels: ArrayLike,
    n_voters: int = 200,
    *,
    n_columns: int = 3,
    n_values: int = 2,
) -> NaiveBayesModels:
    """As `gaussian_models`, for `features` coded 0 to `n_values` − 1, with Laplace's smoothing.

    `StumpPool.answers` turns any table into such features, with two values.

    Args:
        key: a JAX random key.
        features: (rows, d) codes, of rows that will not be certified.
        labels: (m,) labels in {-1, 1}.
        n_voters: M, the size of the pool.
        n_columns: how many features a pair reads.
        n_values: how many values a feature can take.

    Returns:
        The pool, with a `discriminants` method and the `limit` on their size.

    >>> features, labels = jnp.array([[0], [0], [1], [1]]), jnp.array([-1, -1, 1, 1])
    >>> models = naive_bayes_models(jax.random.key(0), features, labels, 2)
    >>> bool((abs(models.discriminants(features)) <= models.limit).all())
    True
    """
    n_values = checks.size("n_values", n_values)
    features = checked_codes(features, n_values)
    drawn = _resample(key, features, labels, n_voters, n_columns)
    return _fit_frequencies(features, *drawn, n_values)


def _resample(
    key: Array, features: Array, labels: ArrayLike, n_voters: int, n_columns: int
) -> tuple[Array, Array]:
    """Each pair's columns (M, k), and its weights (M, 2, rows) on the rows of each class."""
    n_voters, n_columns = checks.size("n_voters", n_voters), checks.size("n_columns", n_columns)
    (n_rows, width), (column_key, row_key) = features.shape, jax.random.split(key)
    labels = checks.labels(labels, n_rows).astype(features.dtype)
    columns = jax.random.uniform(column_key, (n_voters, width)).argsort()[:, :n_columns]
    weights = jax.random.exponential(row_key, (n_voters, 1, n_rows), features.dtype)
    return columns, weights * jnp.stack([1 - labels, 1 + labels])[None] / 2


def _log_odds(weights: Array) -> Array:
    return jnp.log1p(weights[:, 1].sum(1)) - jnp.log1p(weights[:, 0].sum(1))


@jax.jit
def _fit_gaussians(
    features: Array, columns: Array, weights: Array, diagonal: bool
) -> GaussianModels:
    def fit(read: Array, rows: Array) -> tuple[Array, Array]:
        mean = (dot(rows, read) + read.mean(0)) / (rows.sum() + 1)
        spread = jnp.where(jnp.ptp(read, axis=0) == 0, 1, read.var(0))
        centred = read - mean[None]
        scatter = dot(centred.T * rows[None], centred) + jnp.diag(spread)
        kept = jnp.where(diagonal, jnp.diag(jnp.diag(scatter)), scatter)
        return mean, kept / (rows.sum() + 1)

    def fit_pair(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        return jax.vmap(fit, (None, 0))(features[:, pair[0]], pair[1])

    means, covariances = jax.lax.map(fit_pair, (columns, weights))
    return GaussianModels(columns, means, covariances, _log_odds(weights))


@functools.partial(jax.jit, static_argnums=3)
def _fit_frequencies(
    features: Array, columns: Array, weights: Array, n_values: int
) -> NaiveBayesModels:
    def fit_pair(pair: tuple[Array, Array]) -> Array:
        read = features[:, pair[0], None]
        hits = 1 - jnp.sign(abs(read - jnp.arange(n_values, dtype=read.dtype)[None, None]))
        counts = 1 + jnp.tensordot(pair[1], hits, 1, precision="highest")
        return counts / counts.sum(2, keepdims=True)

    return NaiveBayesModels(columns, jax.lax.map(fit_pair, (columns, weights)), _log_odds(weights))
