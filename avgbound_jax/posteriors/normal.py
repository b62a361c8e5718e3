"""Gaussians over a model's parameters: draws, densities and the KL divergence."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import alike

Params = Any
"""Any pytree of arrays."""


class Normal(NamedTuple):
    """A Gaussian with independent coordinates, over any pytree of parameters.

    Attributes:
        mean: a pytree of arrays, which the model's `apply` takes as its parameters.
        std: the standard deviations, all positive. This is one number, or a pytree like `mean` in
            which one number may stand for a whole leaf or subtree.

    >>> prior = Normal({"weights": jnp.zeros((3, 2)), "bias": jnp.zeros(2)}, 0.1)
    >>> by_layer = Normal(prior.mean, {"weights": 0.1, "bias": 1.0})
    """

    mean: Params
    std: Any


def sample(key: Array, normal: Normal) -> Params:
    """One draw of the parameters, which is differentiable in the mean and the deviations.

    >>> sample(jax.random.key(0), Normal({"bias": jnp.zeros(2)}, 1.0))["bias"].shape
    (2,)
    """
    return draw(key, checked("normal", normal))


def kl(posterior: Normal, prior: Normal) -> Array:
    """KL(posterior‖prior), in nats.

    >>> float(kl(Normal(jnp.array([3.0, 4.0]), 1.0), Normal(jnp.zeros(2), 1.0)))
    12.5
    """
    return divergence(*checked_pair(posterior, prior))


def log_ratio(params: Params, posterior: Normal, prior: Normal) -> Array:
    """ln(Q(w)/P(w)) at the parameters w, in nats. Its mean over draws from Q is KL(Q‖P).

    >>> float(log_ratio(jnp.array([2.0]), Normal(jnp.ones(1), 1.0), Normal(jnp.zeros(1), 1.0)))
    1.5
    """
    posterior, prior = checked_pair(posterior, prior)
    _require_like("params", params, prior.mean)

    def terms(w: Array, q_mean: Array, q_std: Array, p_mean: Array, p_std: Array) -> Array:
        from_q, from_p = (w - q_mean) / q_std, (w - p_mean) / p_std
        return jnp.log(p_std / q_std) + (from_p - from_q) * (from_p + from_q) / 2

    return total(jax.tree.map(terms, params, *posterior, *prior))


def checked(name: str, normal: Normal) -> Normal:
    """`normal` in one floating dtype, with a deviation for every coordinate.

    A traced mean that is not finite, or deviation that is not positive, becomes NaN.
    """
    if not isinstance(normal, Normal):
        raise TypeError(f"{name} must be a Normal(mean, std), got {type(normal).__name__}")
    means, structure = jax.tree.flatten(normal.mean)
    if not means:
        raise ValueError(f"{name}.mean holds no arrays")
    for leaf in means:
        if not isinstance(leaf, Array | np.ndarray | np.number | float | int):
            raise TypeError(
                f"{name}.mean must hold only arrays, got {leaf!r:.60}: split the model into its "
                "parameters and the rest, and join them again inside apply"
            )
    try:
        stds = jax.tree.leaves(jax.tree.broadcast(normal.std, normal.mean))
    except ValueError as error:
        raise ValueError(f"{name}.std must be one number, or a pytree like {name}.mean") from error
    means = alike(*(checks.finite(f"{name}.mean", mean) for mean in means))
    for index, (mean, std) in enumerate(zip(means, stds, strict=True)):
        if np.shape(std) not in ((), mean.shape):
            raise ValueError(
                f"{name}.std has shape {np.shape(std)} where {name}.mean has {mean.shape}"
            )
        std = checks.positive(f"{name}.std", std).astype(mean.dtype)
        stds[index] = jnp.broadcast_to(std, mean.shape)
    return Normal(jax.tree.unflatten(structure, means), jax.tree.unflatten(structure, stds))


def checked_pair(posterior: Normal, prior: Normal) -> tuple[Normal, Normal]:
    """Both `checked`, and required to be over the same parameters."""
    posterior, prior = checked("posterior", posterior), checked("prior", prior)
    _require_like("posterior.mean", posterior.mean, prior.mean)
    leaves, structure = jax.tree.flatten((posterior, prior))
    return jax.tree.unflatten(structure, alike(*leaves))


def _require_like(name: str, params: Params, mean: Params) -> None:
    found, wanted = (
        (jax.tree.structure(tree), [np.shape(leaf) for leaf in jax.tree.leaves(tree)])
        for tree in (params, mean)
    )
    if found != wanted:
        raise ValueError(
            f"{name} must have the structure and shapes of prior.mean, {wanted}, got {found}"
        )


def noise(key: Array, like: Params) -> Params:
    """Standard normal numbers in the shape of `like`, whose leaves have one dtype."""
    leaves, structure = jax.tree.flatten(like)
    sizes = [leaf.size for leaf in leaves]
    # One call to the generator compiles far faster than one for each leaf.
    parts = jax.lax.split(jax.random.normal(key, (sum(sizes),), leaves[0].dtype), sizes)
    shaped = (x.reshape(leaf.shape) for x, leaf in zip(parts, leaves, strict=True))
    return jax.tree.unflatten(structure, shaped)


def draw(key: Array, normal: Normal) -> Params:
    """`sample`, for a `checked` Gaussian."""
    return jax.tree.map(lambda mean, std, z: mean + std * z, *normal, noise(key, normal.mean))


def divergence(posterior: Normal, prior: Normal) -> Array:
    """`kl`, for a `checked_pair`."""

    def terms(q_mean: Array, q_std: Array, p_mean: Array, p_std: Array) -> Array:
        shrink = 2 * jnp.log(q_std / p_std)
        return (((q_mean - p_mean) / p_std) ** 2 + (jnp.expm1(shrink) - shrink)) / 2

    return jnp.maximum(total(jax.tree.map(terms, *posterior, *prior)), 0)


def total(tree: Params) -> Array:
    """The sum of every entry of every leaf."""
    return jnp.stack([leaf.sum() for leaf in jax.tree.leaves(tree)]).sum()
