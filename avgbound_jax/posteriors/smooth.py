"""Smooth stand-ins for a posterior's mean loss, from pairs of draws that mirror each other."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.posteriors import normal
from avgbound_jax.posteriors.model import (
    Loss,
    Model,
    Waive,
    centred,
    checked_model,
    over_rows,
    require_unit_loss,
)
from avgbound_jax.posteriors.normal import Distribution, dtype_of
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.divergences import kl_inverse, log_xi
from avgbound_jax.primitives.scoring import Apply, PyTree


def objective(
    key: Array,
    apply: Apply,
    posterior: Distribution,
    prior: Distribution,
    inputs: PyTree,
    labels: PyTree,
    delta: ArrayLike = 0.05,
    *,
    n_rows: ArrayLike | None = None,
    temperature: ArrayLike = 0.2,
    loss: Loss | None = None,
    waive: Waive = (),
) -> Array:
    """A smooth, random stand-in for the Gibbs classifier's bound, to minimise in your own loop.

    It is kl⁻¹(L, (KL + ln(ξ(m)/δ))/m). L is the mean of 1 − softmax at the label, over the rows
    and over two draws that mirror each other about the mean. **It is not a bound.**

    Args:
        key: use a new one at each step.
        apply: `apply(params, inputs)` gives (rows, C) scores, and treats each row alone.
        posterior: Q. Keep its deviations positive, for instance by training their logarithms.
        prior: P.
        inputs: an array or a pytree of arrays, with the rows of one batch on the first axis.
        labels: (rows,), from 0 to C − 1.
        delta: the confidence parameter.
        n_rows: m, the number of rows that the bound will count. None is those of this batch.
        temperature: that of the softmax, as a share of the mean gap between the two draws'
            scores. A lower one is closer to the error rate, and has a noisier gradient.
        loss: as in `drawn_bound`. Its mean is then L.
        waive: as in `drawn_bound`.

    Returns:
        A scalar from 0 to 1, which is differentiable in `posterior`.
    """
    posterior, prior = normal.checked_pair(posterior, prior)
    checks.scalars(delta=delta, temperature=temperature, n_rows=1 if n_rows is None else n_rows)
    noise = posterior.noise(key)
    params = jax.lax.stop_gradient(posterior.params(noise))
    model = checked_model(apply, (), params, inputs, labels, loss, None, waive)
    m = checks.count("n_rows", len(model.mask) if n_rows is None else n_rows)
    outputs = mirrored(model, posterior, jax.tree.map(jnp.zeros_like, noise), noise)
    if loss is None:
        temperature = checks.positive("temperature", temperature)
        losses = -jnp.expm1(log_right(in_spreads(outputs), model.labels, temperature))
    else:
        losses = row_losses(model, outputs)
        require_unit_loss(~jnp.isnan(losses).any())
    budget = (normal.kl(posterior, prior) + log_xi(m) - checks.log_delta(delta)) / m
    return model.or_nan(kl_inverse(jnp.clip(losses.mean(), 0, 1), budget))


def mirrored(model: Model, source: Distribution, middle: PyTree, shift: PyTree) -> Array:
    """(2, rows, ...) outputs at the noise middle ± shift, which mostly cancels in a gradient."""

    def outputs(sign: ArrayLike) -> Array:
        params = source.params(jax.tree.map(lambda m, s: m + sign * s, middle, shift))
        return over_rows(model.apply, params, model.inputs).astype(dtype)

    dtype = dtype_of(shift)
    if model.convolves:
        return jnp.stack([outputs(1), outputs(-1)])
    return jax.vmap(outputs)(jnp.array([1, -1], dtype))


def in_spreads(scores: Array) -> Array:
    """(2, rows, C) mirrored scores, centred and in units of the mean gap between the two.

    The gradient passes through that unit, for otherwise it would spend KL on larger scores, which
    change no prediction. A class that is ruled out has no part in it.
    """
    n_classes, (scores, allowed) = scores.shape[-1], centred(scores, -1)
    # The second term serves a model whose mirrored draws happen to agree.
    spread = abs(scores[0] - scores[1]).mean() + 1e-3 * abs(scores).mean() + 1e-12
    return jnp.where(allowed, scores / (spread * math.sqrt(n_classes / (n_classes - 1))), -1e9)


def log_right(scores: Array, labels: Array, temperature: ArrayLike) -> Array:
    """ln softmax at the label, for (draws, rows, C) scores."""
    right = jax.nn.one_hot(labels, scores.shape[-1], dtype=bool)[None]
    return jnp.where(right, jax.nn.log_softmax(scores / temperature), 0).sum(-1)


def row_losses(model: Model, outputs: Array) -> Array:
    """(draws, rows) losses of (draws, rows, ...) outputs."""
    return jax.vmap(lambda each: jax.vmap(model.row_loss)(each, model.labels))(outputs)


def loss_slopes(key: Array, model: Model, outputs: Array, width: Array) -> Array:
    """The gradient of each output's loss. Where that is 0, it is the loss's mean slope nearby."""
    slopes = jnp.nan_to_num(jax.grad(lambda x: row_losses(model, x).sum())(outputs), False, 0, 0, 0)
    width *= abs(outputs[0] - outputs[1]).mean() + 1e-12

    def slope(noise: Array) -> Array:
        rise = row_losses(model, outputs + width * noise) - row_losses(
            model, outputs - width * noise
        )
        return (noise.T * jnp.nan_to_num(rise).T[(None,) * (noise.ndim - 2)]).T / (2 * width)

    nearby = jax.vmap(slope)(jax.random.normal(key, (4, *outputs.shape), outputs.dtype)).mean(0)
    is_flat = (slopes == 0).all(tuple(range(2, outputs.ndim)), keepdims=True)
    return jnp.where(is_flat, nearby, slopes)
