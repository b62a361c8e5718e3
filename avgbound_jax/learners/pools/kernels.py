"""Features under which linear voters are Gaussian-kernel classifiers.

Both maps have φ(x)·φ(x′) ≈ k(x, x′) = exp(−|x − x′|²/2σ²), so the prior N(0, I) on w is nearly
the Gaussian process with that kernel. The key, the centers and σ must not depend on the rows that
are certified.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks, linalg


def fourier_features(
    key: Array, inputs: ArrayLike, n_features: int, *, bandwidth: ArrayLike = 1.0
) -> Array:
    """Random Fourier features √(2/d)·cos(ωⱼ·x + bⱼ), shaped (m, d) (Rahimi and Recht, 2007).

    Args:
        key: draws ω ~ N(0, I/σ²) and the phases b. The same key gives the same map for new rows,
            in either precision.
        inputs: (m, n) rows.
        n_features: d, static under `jit`.
        bandwidth: σ > 0.

    Returns:
        (m, d) features.

    References:
        Rahimi and Recht (2007). Random Features for Large-Scale Kernel Machines.

    >>> fourier_features(jax.random.key(0), jnp.zeros((5, 2)), 64).shape
    (5, 64)
    """
    inputs = _scaled("inputs", inputs, bandwidth)
    d, (first, second) = checks.size("n_features", n_features), jax.random.split(key)
    # Draws of another dtype would be other numbers, and so another map.
    frequencies = jax.random.normal(first, (inputs.shape[1], d), jnp.float32)
    turns = jax.random.uniform(second, (d,), jnp.float32).astype(inputs.dtype)
    angles = jnp.matmul(inputs, frequencies.astype(inputs.dtype), precision="highest")
    return (2 / d) ** 0.5 * jnp.cos(angles + 2 * jnp.pi * turns[None])


def kernel_features(inputs: ArrayLike, centers: ArrayLike, *, bandwidth: ArrayLike = 1.0) -> Array:
    """Nyström features L⁻¹k(centers, x), shaped (m, d) (Williams and Seeger, 2001).

    LLᵀ is the centers' kernel matrix plus 10⁻³·I, which allows repeated centers.

    Args:
        inputs: (m, n) rows.
        centers: (d, n) points, such as rows set aside.
        bandwidth: σ > 0.

    Returns:
        (m, d) features.

    References:
        Williams and Seeger (2001). Using the Nyström Method to Speed Up Kernel Machines.

    >>> features = kernel_features(jnp.eye(2), jnp.eye(2))
    >>> round(float(features[0] @ features[1]), 2)  # exp(-1)
    0.37
    """
    inputs, centers = _scaled("inputs", inputs, bandwidth), _scaled("centers", centers, bandwidth)
    if centers.shape[1] != inputs.shape[1]:
        raise ValueError(
            f"centers must have the {inputs.shape[1]} columns of inputs, got {centers.shape[1]}"
        )
    return _nystrom(inputs, centers.astype(inputs.dtype))


def _scaled(name: str, points: ArrayLike, bandwidth: ArrayLike) -> Array:
    checks.rank("bandwidth", bandwidth)
    points = checks.features(points, name)
    return points / checks.positive("bandwidth", bandwidth).astype(points.dtype)


@jax.jit
def _nystrom(inputs: Array, centers: Array) -> Array:
    def kernel(points: Array) -> Array:
        return jnp.exp(-((centers[:, None] - points[None]) ** 2).sum(-1) / 2)

    root = linalg.cholesky(kernel(centers) + 1e-3 * jnp.eye(len(centers), dtype=centers.dtype))
    return linalg.solve_lower(root, kernel(inputs)).T
