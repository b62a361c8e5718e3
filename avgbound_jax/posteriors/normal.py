"""Distributions over a model's parameters: their interface, and the Gaussian ones.

Each Gaussian maps standard normal noise to parameters. Two are compared by finding the noise under
which the prior gives the posterior's draw, so one log ratio and one KL serve every pair.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from avgbound_jax.primitives import checks, linalg
from avgbound_jax.primitives.batching import all_in_batch
from avgbound_jax.primitives.checks import alike, is_traced
from avgbound_jax.primitives.gaussian import Gaussian, covariance_root, standard_kl
from avgbound_jax.primitives.scoring import fresh_jit

Params = Any
"""Any pytree of arrays."""

_MOST_COMPARED = 50_000  # The KL of unrelated Gaussians takes time in the square of their size.


@runtime_checkable
class Distribution(Protocol):
    """All that the bounds read of a posterior or a prior. Yours must be a pytree of arrays.

    The bounds trust these methods. A prior needs only the first two, and zero noise should give its
    centre. `fit` and `anneal` take a prior's noise to be standard normal.
    """

    def noise(self, key: Array) -> Any:
        """A pytree of random numbers."""

    def params(self, noise: Any) -> Params:
        """The parameters that this noise gives."""

    def log_ratio(self, noise: Any, prior: Any) -> Array:
        """ln(Q/P) at the draw that this noise gives, in nats, or an upper limit on it."""

    def kl(self, prior: Any) -> Array:
        """KL(Q‖P) in nats, or an upper limit on it."""


class _Comparable:
    """The two comparisons of a `Distribution`, which all the Gaussians share."""

    def log_ratio(self: Any, noise: Any, prior: Any) -> Array:
        """ln(Q/P) at the draw that this noise gives, raised by its rounding error.

        The argument needs the ratio at the real draw, which the noise gives however small σ is.
        Rounding the parameters can move it either way, so that counts only where it is larger.
        """
        posterior, prior = checked_pair(self, prior)
        ratio, size = _ratio(posterior, prior, noise)
        if isinstance(posterior, Normal):
            rounded = _noise_of(posterior, posterior.params(noise))
            ratio = jnp.maximum(ratio, _ratio(posterior, prior, rounded)[0])
        n_entries = sum(leaf.size for leaf in jax.tree.leaves(noise))
        return ratio + float(jnp.finfo(ratio.dtype).eps) * (n_entries + 8 * size)

    def kl(self: Any, prior: Any) -> Array:
        return _divergence(*checked_pair(self, prior))


def kl(posterior: Distribution | Gaussian, prior: Distribution | Gaussian) -> Array:
    """KL(posterior‖prior), in nats.

    >>> float(kl(Normal(jnp.array([3.0, 4.0]), 1.0), Normal(jnp.zeros(2), 1.0)))
    12.5
    """
    q, p = checked_pair(posterior, prior)
    return jnp.asarray(q.kl(p))


class Normal(NamedTuple):
    """A Gaussian with independent coordinates, over any pytree of parameters.

    Attributes:
        mean: a pytree of arrays, which the model's `apply` takes as its parameters. Keys, integers
            and booleans in it stay as they are.
        std: the standard deviations, where 0 freezes a parameter. This is one number, or a pytree
            like `mean` in which one number may stand for a whole leaf or subtree.

    >>> prior = Normal({"weights": jnp.zeros((3, 2)), "bias": jnp.zeros(2)}, 0.1)
    >>> by_layer = Normal(prior.mean, {"weights": 0.1, "bias": 1.0})
    """

    mean: Params
    std: Any

    def noise(self, key: Array) -> Params:
        return standard_noise(key, _zeros(self.mean))

    def params(self, noise: Params) -> Params:
        def leaf(mean: Array, std: Array, z: Array) -> Array:
            return mean + std * z if _is_float(mean) else mean

        return jax.tree.map(leaf, self.mean, jax.tree.broadcast(self.std, self.mean), noise)

    def log_ratio(self, noise: Params, prior: Any) -> Array:
        return _Comparable.log_ratio(self, noise, prior)

    def kl(self, prior: Any) -> Array:
        return _Comparable.kl(self, prior)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Correlated(_Comparable):
    """A `Gaussian` with the full covariance root·rootᵀ, over its leaves laid end to end."""

    mean: Params
    root: Array

    def noise(self, key: Array) -> Params:
        return standard_noise(key, self.mean)

    def params(self, noise: Params) -> Params:
        return jax.tree.map(jnp.add, self.mean, _shifts(self, noise))


class ScaledNoise(NamedTuple):
    """The noise of `default_prior`: that of the parameters, and (leaves,) ln of their scales."""

    weights: Params
    log_scales: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Scaled(_Comparable):
    """`base`, with each leaf's deviation times e^t, for a standard normal t of its own."""

    base: Normal

    def noise(self, key: Array) -> ScaledNoise:
        weights = _zeros(self.base.mean)
        scales = jnp.zeros(len(jax.tree.leaves(weights)), dtype_of(weights))
        return standard_noise(key, ScaledNoise(weights, scales))

    def params(self, noise: ScaledNoise) -> Params:
        leaves, structure = jax.tree.flatten(noise.weights)
        scaled = map(jnp.multiply, leaves, jnp.unstack(jnp.exp(noise.log_scales)))
        return self.base.params(jax.tree.unflatten(structure, scaled))


def default_prior(params: Params) -> Distribution:
    """A prior that needs no tuning: each leaf is centred on 0, at a scale that is learned.

    A leaf is e^t·u/√n, where t and the entries of u are standard normal, and n is the product of
    its axes but the last, or 10 for a vector. A posterior moves t like any other parameter, so the
    KL pays for the scale, and δ need not be divided.

    Args:
        params: any pytree of arrays. Only the shapes of its floating leaves are read, so they may
            be trained weights. Keys, integers and booleans stay as they are, so those must not
            depend on the rows.

    Returns:
        The prior, for `fit`, `anneal` and the bounds.

    >>> sample(jax.random.key(0), default_prior({"weights": jnp.ones((3, 2))}))["weights"].shape
    (3, 2)
    """

    def zeroed(leaf: Any) -> Any:
        return jnp.zeros_like(leaf) if _is_float(leaf) else leaf

    def std(leaf: Any) -> float:
        return max(math.prod(np.shape(leaf)[:-1]) if np.ndim(leaf) > 1 else 10, 1) ** -0.5

    return _Scaled(checked("params", Normal(*(jax.tree.map(f, params) for f in (zeroed, std)))))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Fitted(_Comparable):
    """What `fit` returns: a Gaussian over its prior's noise, diagonal along turned axes.

    Each leaf of that noise is U(offset + e^log_std ⊙ ε)Vᵀ, for a standard normal ε.

    Attributes:
        mean: the parameters at its centre. This and `std` only describe it.
        std: each parameter's deviation, at the central scales. It is approximate if `prior` is
            itself fitted. `Normal(mean, std)` drops the correlations, and has a higher bound.
        prior: the prior that it was fitted under.
        axes: U and V for each leaf.
        offset: the mean along those axes.
        log_std: ln of the deviations along them.
    """

    mean: Params
    std: Params
    prior: Any
    axes: Any
    offset: Any
    log_std: Any

    def noise(self, key: Array) -> Any:
        return standard_noise(key, self.offset)

    def params(self, noise: Any) -> Params:
        return self.prior.params(_placed(self, noise))


def fitted(prior: Any, axes: Any, offset: Any, log_std: Any) -> Fitted:
    """The `Fitted` with these fields, and with the mean and the deviations that they give."""
    found = Fitted(None, None, prior, axes, offset, log_std)
    zero = zero_noise(found)
    std = _deviations(found, zero, jax.tree.map(jnp.ones_like, zero))
    return dataclasses.replace(found, mean=found.params(zero), std=std)


def _deviations(normal: Any, middle: Any, variances: Any) -> Params:
    """The parameters' deviations, for independent noise of these variances round `middle`."""
    if isinstance(normal, Fitted):
        parts = variances, normal.log_std, normal.axes
        variances = jax.tree.map(lambda v, s, axes: axes.variances(v * jnp.exp(2 * s)), *parts)
        return _deviations(normal.prior, _placed(normal, middle), variances)
    if isinstance(normal, _Correlated):
        return jax.tree.map(jnp.sqrt, _shifts(_Correlated(None, normal.root**2), variances))
    stds = jax.tree.map(jnp.sqrt, variances)
    if isinstance(stds, ScaledNoise):
        stds = stds._replace(log_scales=0 * stds.log_scales)
    slopes = jax.jvp(normal.params, (middle,), (stds,))[1]
    return jax.tree.map(lambda x: abs(x) if _is_float(x) else jnp.zeros(0, dtype_of(stds)), slopes)


def turned(noise: Any, axes: Any, back: bool = False) -> Any:
    return jax.tree.map(lambda leaf, own: own.turn(leaf, back), noise, axes)


def _placed(normal: Fitted, noise: Any) -> Any:
    """The noise of `normal.prior` that this noise gives."""
    moved = jax.tree.map(lambda z, m, s: m + jnp.exp(s) * z, noise, normal.offset, normal.log_std)
    return turned(moved, normal.axes)


def _shifts(normal: Normal | _Correlated, noise: Params) -> Params:
    if isinstance(normal, Normal):
        return jax.tree.map(jnp.multiply, normal.std, noise)
    flat, unravel = ravel_pytree(noise)
    return unravel(linalg.dot(normal.root, flat))


def _noise_of(normal: Normal | _Correlated, params: Params, shifts: Params = None) -> Params:
    """The noise that gives `params` plus `shifts`, which are added only after the subtraction."""
    gaps = jax.tree.map(
        lambda w, mean, zero: w - mean if _is_float(mean) else zero,
        *(params, normal.mean, _zeros(normal.mean)),
    )
    gaps = gaps if shifts is None else jax.tree.map(jnp.add, gaps, shifts)
    if isinstance(normal, Normal):
        return jax.tree.map(lambda gap, std: gap / jnp.where(std == 0, 1, std), gaps, normal.std)
    flat, unravel = ravel_pytree(gaps)
    return unravel(linalg.solve_lower(normal.root, flat))


def under_prior(posterior: Any, prior: Any, noise: Any) -> tuple[Any, Array]:
    """The prior's noise for the posterior's draw, and ln of that map's determinant."""
    if isinstance(posterior, Fitted):
        noise, log_det = under_prior(posterior.prior, prior, _placed(posterior, noise))
        return noise, log_det + total(posterior.log_std)
    if isinstance(prior, Fitted):
        noise, log_det = under_prior(posterior, prior.prior, noise)
        parts = turned(noise, prior.axes, True), prior.offset, prior.log_std
        noise = jax.tree.map(lambda u, m, s: (u - m) * jnp.exp(-s), *parts)
        return noise, log_det - total(prior.log_std)
    if not isinstance(prior, Normal | _Correlated):  # Then `checked_pair` has found them equal.
        return noise, jnp.zeros((), dtype_of(noise))
    found = _noise_of(prior, posterior.mean, _shifts(posterior, noise))
    q, p = _diagonal(posterior), _diagonal(prior)
    # A frozen parameter has the same noise under both, which neither uses.
    found = jax.tree.map(lambda std, z, u: jnp.where(std == 0, z, u), p, noise, found)
    return found, total(jax.tree.map(_log_share, q, p))


def _diagonal(normal: Normal | _Correlated) -> Params:
    if isinstance(normal, Normal):
        return normal.std
    return ravel_pytree(normal.mean)[1](jnp.diagonal(normal.root))


def _log_share(q_std: Array, p_std: Array) -> Array:
    return jnp.log(jnp.where(p_std == 0, 1, q_std) / jnp.where(p_std == 0, 1, p_std))


def _ratio(posterior: Any, prior: Any, noise: Any) -> tuple[Array, Array]:
    """The log ratio, and the size of the terms that were added up to give it."""
    found, log_det = under_prior(posterior, prior, noise)
    terms = jax.tree.map(lambda u, z: (u - z) * (u + z) / 2, found, noise)
    return total(terms) - log_det, total(jax.tree.map(abs, terms)) + abs(log_det)


def _divergence(posterior: Any, prior: Any) -> Array:
    zero = zero_noise(posterior)

    def diagonal(offset: Any, log_std: Any) -> Array:
        return total(jax.tree.map(standard_kl, offset, log_std))

    def column_by_column() -> Array:
        """Under the prior, the noise is c + Aε, and the KL is ½(|c|² + |A|² − d) − ln det A."""
        flat, unravel = ravel_pytree(zero)
        if flat.size > _MOST_COMPARED:
            return jnp.full((), jnp.nan, flat.dtype)
        (shift, log_det), linear = jax.linearize(lambda z: under_prior(posterior, prior, z), zero)

        def column(index: Array) -> Array:
            unit = unravel(jax.nn.one_hot(index, flat.size, dtype=flat.dtype))
            return total(jax.tree.map(jnp.square, linear(unit)[0])) - 1

        spread = jax.lax.map(column, jnp.arange(flat.size), batch_size=min(flat.size, 64)).sum()
        return jnp.maximum((total(jax.tree.map(jnp.square, shift)) + spread) / 2 - log_det, 0)

    if isinstance(posterior, Normal) and isinstance(prior, Normal):
        log_std = jax.tree.map(_log_share, posterior.std, prior.std)
        return diagonal(under_prior(posterior, prior, zero)[0], log_std)
    if not isinstance(posterior, Fitted):
        return column_by_column()
    is_own = _are_equal(posterior.prior, prior)
    own = functools.partial(diagonal, posterior.offset, posterior.log_std)
    if is_traced(is_own):
        return jax.lax.cond(all_in_batch(is_own), own, column_by_column)
    return own() if is_own else column_by_column()


def sample(key: Array, normal: Distribution | Gaussian) -> Params:
    """One draw of the parameters, which is differentiable in the mean and the deviations.

    >>> sample(jax.random.key(0), Normal({"bias": jnp.zeros(2)}, 1.0))["bias"].shape
    (2,)
    """
    return draw(key, checked("normal", normal))


def log_ratio(
    params: Params, posterior: Distribution | Gaussian, prior: Distribution | Gaussian
) -> Array:
    """ln(Q(w)/P(w)) at the parameters w, in nats. Its mean over draws from Q is KL(Q‖P).

    It needs Gaussians whose parameters show their noise, which a learned scale does not.

    >>> float(log_ratio(jnp.array([2.0]), Normal(jnp.ones(1), 1.0), Normal(jnp.zeros(1), 1.0)))
    1.5
    """
    q, p = checked_pair(posterior, prior)
    return _ratio(q, p, noise_behind(params, q))[0]


def noise_behind(params: Params, normal: Any) -> Any:
    """The noise under which a checked Gaussian gives `params`."""
    base = _base(normal)
    if not isinstance(base, Normal | _Correlated):
        raise TypeError(
            "the parameters do not show the noise that drew them from this posterior: give "
            "found.noise to posterior.log_ratio(noise, prior), or to network_votes(noise=)"
        )
    _require_like("params", params, base.mean)
    noise = _noise_of(base, params)
    return under_prior(base, normal, noise)[0] if isinstance(normal, Fitted) else noise


def recomputed_ratio(params: Params, posterior: Any, prior: Any, noise: Any = None) -> float:
    """The log ratio at `params`, having checked that this noise gives them but for rounding."""
    q, p = checked_pair(posterior, prior)
    noise = noise_behind(params, q) if noise is None else noise

    def agree(given: Array, own: Array) -> Array | bool:
        if not _is_float(own):
            return _are_equal(jnp.asarray(given), own)
        return (abs(given - own) <= 1e-5 * abs(own).max(initial=0)).all()

    _require_like("params", params, own := q.params(noise))
    if not all(jax.tree.leaves(jax.tree.map(agree, params, own))):
        raise ValueError("params are not the posterior's draw at this noise")
    return float(q.log_ratio(noise, p))


def checked(name: str, given: Any) -> Any:
    """A distribution as arrays. A `Normal` gets one floating dtype and a deviation for each entry.

    A traced mean that is not finite, or deviation that is negative, becomes NaN.
    """
    if isinstance(given, Gaussian):
        mean = jax.tree.map(functools.partial(checks.finite, f"{name}.mean"), given.mean)
        flat, unravel = ravel_pytree(mean)
        root = covariance_root(given.covariance, flat)
        return _Correlated(mean, root) if root.ndim == 2 else Normal(mean, unravel(root))
    if not (hasattr(given, "noise") and hasattr(given, "params")):
        raise TypeError(
            f"{name} must be a Normal(mean, std), a Gaussian(mean, covariance) or another "
            f"Distribution, got {type(given).__name__}"
        )
    for leaf in jax.tree.leaves(given):
        if not isinstance(leaf, Array | np.ndarray | np.generic | float | int):
            raise TypeError(
                f"{name} must be a pytree that holds only arrays, got {leaf!r:.60}: split a model "
                "into its parameters and the rest, and join them again inside apply"
            )
    if not isinstance(given, Normal):
        return jax.tree.map(functools.partial(checks.on_device, name), given)
    if not any(map(_is_float, jax.tree.leaves(given.mean))):
        raise ValueError(f"{name}.mean holds no arrays of floats")
    try:
        stds = jax.tree.broadcast(given.std, given.mean)
    except ValueError as error:
        raise ValueError(f"{name}.std must be one number, or a pytree like {name}.mean") from error

    def finite(mean: Any) -> Array:
        return (checks.finite if _is_float(mean) else checks.on_device)(f"{name}.mean", mean)

    def deviation(mean: Array, std: Any) -> Array:
        if not _is_float(mean):
            return jnp.zeros(0, dtype_of(means))
        if np.shape(std) not in ((), mean.shape):
            raise ValueError(
                f"{name}.std has shape {np.shape(std)} where {name}.mean has {mean.shape}"
            )
        rule = "be finite, and zero or more"
        std = checks.where_valid(f"{name}.std", std, lambda x: (x >= 0) & (x < np.inf), rule)
        return jnp.broadcast_to(std.astype(mean.dtype), mean.shape)

    means = _alike(jax.tree.map(finite, given.mean))
    return Normal(means, jax.tree.map(deviation, means, stds))


def checked_pair(posterior: Any, prior: Any) -> tuple[Any, Any]:
    """Both `checked`, and required to be comparable. Under a trace, if they are not, Q is NaN."""
    q, p = _alike((checked("posterior", posterior), checked("prior", prior)))
    if not isinstance(q, Normal | _Comparable):
        if not isinstance(q, Distribution):
            raise TypeError("posterior must have the methods noise, params, log_ratio and kl")
        return q, p
    ours, theirs = _base(q), _base(p)
    if isinstance(ours, Normal | _Correlated) and isinstance(theirs, Normal | _Correlated):
        _require_like("posterior.mean", ours.mean, theirs.mean)
        agree = _freeze_alike(ours.mean, _diagonal(ours), theirs.mean, _diagonal(theirs))
        rule = (
            "posterior.std must be positive where prior.std is, and elsewhere 0 with the prior's "
            "mean; and the two must hold the same keys, integers and booleans"
        )
    else:
        agree = _are_equal(ours, theirs)
        rule = "this posterior must come from fit, under the prior that is passed with it"
    if is_traced(agree):
        return jax.tree.map(lambda x: jnp.where(agree, x, jnp.nan) if _is_float(x) else x, q), p
    if not agree:
        raise ValueError(rule)
    return q, p


def _base(normal: Any) -> Any:
    return _base(normal.prior) if isinstance(normal, Fitted) else normal


@jax.jit
def _freeze_alike(*trees: Params) -> Array:
    def agree(q_mean: Array, q_std: Array, p_mean: Array, p_std: Array) -> Array:
        if not (_is_float(q_mean) and _is_float(p_mean)):
            return jnp.asarray(_are_equal(q_mean, p_mean))
        return jnp.where(p_std == 0, (q_std == 0) & (q_mean == p_mean), q_std > 0).all()

    return jnp.stack(jax.tree.leaves(jax.tree.map(agree, *trees))).all()


def _are_equal(one: Any, other: Any) -> Array | bool:
    def layout(tree: Any) -> Any:
        return jax.tree.structure(tree), [(x.shape, x.dtype) for x in jax.tree.leaves(tree)]

    return layout(one) == layout(other) and _equal_leaves(*map(jax.tree.leaves, (one, other)))


@jax.jit
def _equal_leaves(ones: list[Array], others: list[Array]) -> Array:
    return jnp.array([(a == b).all() for a, b in zip(ones, others, strict=True)], bool).all()


def _require_like(name: str, params: Params, mean: Params) -> None:
    found, wanted = (
        (jax.tree.structure(tree), [np.shape(leaf) for leaf in jax.tree.leaves(tree)])
        for tree in (params, mean)
    )
    if found != wanted:
        raise ValueError(
            f"{name} must have the structure and shapes of prior.mean, {wanted}, got {found}"
        )


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float) or jnp.issubdtype(getattr(leaf, "dtype", int), jnp.floating)


def dtype_of(tree: Any) -> jnp.dtype:
    """The widest dtype of the floating leaves, and at least float32."""
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(np.float32, *filter(_is_float, jax.tree.leaves(tree)))


def _alike(tree: Any) -> Any:
    floats = iter(alike(*filter(_is_float, jax.tree.leaves(tree))))
    return jax.tree.map(lambda leaf: next(floats) if _is_float(leaf) else leaf, tree)


def _zeros(mean: Params) -> Params:
    """Zeros in the shape of the noise, which is empty for a leaf that is not floating."""
    dtype = dtype_of(mean)
    return jax.tree.map(lambda x: jnp.zeros(np.shape(x) if _is_float(x) else 0, dtype), mean)


def zero_noise(normal: Any) -> Any:
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: normal.noise(jax.random.key(0))))


def standard_noise(key: Array, like: Any) -> Any:
    """Standard normal numbers in the shape of `like`, whose leaves have one dtype."""
    # One call to the generator compiles far faster than one for each leaf.
    flat, unravel = ravel_pytree(like)
    return unravel(jax.random.normal(key, flat.shape, flat.dtype))


def draw(key: Array, normal: Any) -> Params:
    """`sample`, for a `checked` distribution."""
    return normal.params(normal.noise(key))


def drawn(key: Array, normal: Any) -> Params:
    """`draw` as one program. A caller's own distribution may have changed, as a model may."""
    return fresh_jit(draw)(key, normal)


def centre(normal: Any) -> tuple[Params, Any]:
    """The parameters at zero noise, and that noise."""
    return fresh_jit(lambda given: (given.params(zero := zero_noise(given)), zero))(normal)


def total(tree: Any) -> Array:
    """The sum of every entry of every leaf."""
    return jnp.stack([leaf.sum() for leaf in jax.tree.leaves(tree)]).sum()
