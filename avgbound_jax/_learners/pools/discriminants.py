"""Pools of discriminants L(x) = ln P(x|θ₊)/P(x|θ₋) + b, and the limit that a certificate needs.

See Jaakkola, Meila and Jebara (1999), and Langford, Seeger and Megiddo (2001), section 4.2. In
each pool, position 0 of the class axis is the class -1 and position 1 is the class 1.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax._primitives import checks, linalg
from avgbound_jax._primitives.precision import alike, floating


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
        ratios = _gaussian_ratios(
            jnp.asarray(self.columns), *alike(features, *map(floating, self[1:]))
        )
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
        return _summed_ratios(
            jnp.asarray(self.columns), *alike(features, ratios, floating(self.biases))
        )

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
    limit = limit.astype(values.dtype)
    if not clip:
        rule = "be bounded by the stated limit (pass clip=True if they are unbounded)"
        excess = checks.where_valid("discriminants / limit", values / limit, _within_one, rule)
        values = jnp.where(jnp.isnan(excess), jnp.nan, values)
    return jnp.clip(values / limit, -1, 1)


def checked_codes(features: ArrayLike, n_values: int) -> Array:
    checks.rank("features", features, "rows", "columns")
    return checks.indices("features", features, n_values)


def _within_one(x: Array) -> Array:
    return abs(x) <= 1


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
