"""The models of `images.py`, for grey images of 28 × 28 bytes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from avgbound_jax.posteriors import Normal

SIDE, N_CLASSES, N_CELLS = 28, 10, 7
N_DIRECTIONS = 8


def smoothing(n_outputs: int, n_inputs: int, width: float) -> np.ndarray:
    """Gaussian means round evenly spaced points on a line, with the `width` in units of a step."""
    centres = (np.arange(n_outputs) + 0.5) * n_inputs / n_outputs - 0.5
    gaps = (np.arange(n_inputs) - centres[:, None]) * n_outputs / n_inputs
    weights = np.exp(-((gaps / width) ** 2) / 2)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def pooling(side: int) -> np.ndarray:
    """(cells, pixels): from a square image to its means on a coarse grid."""
    return np.kron(*[smoothing(N_CELLS, side, 0.5)] * 2)


def normalised(features: Array, axis: int) -> Array:
    """Each image's features, centred and of unit length."""
    centred = features - features.mean(axis, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).sum(axis, keepdims=True) + 1e-6)


def upright(image: Array) -> Array:
    """An image moved, sheared and stretched towards fixed moments."""
    rows, columns = np.mgrid[:SIDE, :SIDE].astype(np.float32) - (SIDE - 1) / 2
    ink = image / (image.sum() + 1e-6)
    top, left = (ink * rows).sum(), (ink * columns).sum()
    height = (ink * (rows - top) ** 2).sum() + 0.1
    slant = (ink * (rows - top) * (columns - left)).sum() / height
    width = (ink * (columns - left) ** 2).sum() - slant**2 * height + 0.1
    down = jnp.sqrt(height / 36) * rows
    places = [down + top, (width / 16) ** 0.25 * columns + slant * down + left]
    return jax.scipy.ndimage.map_coordinates(image, [x + (SIDE - 1) / 2 for x in places], 1)


def neighbours(images: Array, down: int, right: int) -> tuple[Array, Array]:
    """The pixels one such step ahead of each pixel, and one behind."""
    padded = jnp.pad(images, ((0, 0), (2, 2), (2, 2)))
    ahead, behind = (jnp.roll(padded, (s * down, s * right), (1, 2)) for s in (-1, 1))
    return ahead[:, 2:-2, 2:-2], behind[:, 2:-2, 2:-2]


def edges(images: Array, step: int) -> Array:
    """(images, directions, rows, columns): the gradient's strength near each direction."""
    down, right = (
        jnp.subtract(*neighbours(images, *way))[:, None] for way in ((step, 0), (0, step))
    )
    angles = np.linspace(0, 2 * np.pi, N_DIRECTIONS, False, dtype=np.float32)[:, None, None]
    strength = jnp.sqrt(down**2 + right**2 + 1e-12)
    return strength * (jax.nn.relu(np.cos(angles) * down + np.sin(angles) * right) / strength) ** 4


@jax.jit
def fixed_features(pixels: Array, as_strokes: bool) -> Array:
    """Edges at two scales, ridges, valleys and brightness: pooled, evened in contrast and rooted.

    An image that is taken as strokes is first set upright. Otherwise its dark tones are raised.
    """
    images = pixels.astype(jnp.float32) / 255
    images = jax.lax.cond(as_strokes, jax.vmap(upright), jnp.sqrt, images)
    ways = {(1, 0): 1, (0, 1): 1, (1, 1): 1.5, (1, -1): 1.5}
    bends = jnp.stack([(sum(neighbours(images, *w)) - 2 * images) / n for w, n in ways.items()], 1)
    blur = smoothing(SIDE, SIDE, 1.0)
    maps = [edges(images, 1), edges(blur @ images @ blur.T, 2) / 2, 0.3 * images[:, None]]
    maps += [jax.nn.relu(sign * bends) * jnp.where(as_strokes, 0.25, 0.5) for sign in (1, -1)]
    cells = jnp.hstack([x.reshape(len(x), -1, SIDE**2) @ pooling(SIDE).T for x in maps])
    cells /= (cells.mean(1, keepdims=True) + 0.05) ** 0.7
    return normalised(jnp.sqrt(cells).reshape(len(cells), -1), 1)


def dense(layers: Any, pixels: Array) -> Array:
    """The dense network of Pérez-Ortiz et al. (2021), with their scaling of the pixels.

    That scaling is by MNIST's own mean and deviation, for which their protocol pays nothing.
    """
    values = (pixels.reshape(len(pixels), -1).astype(jnp.float32) / 255 - 0.1307) / 0.3081
    for weights, bias in layers[:-1]:
        values = jax.nn.relu(values @ weights + bias)
    return values @ layers[-1][0] + layers[-1][1]


def dense_prior(key: Array) -> Normal:
    """Their prior: a deviation of 0.03 round a random start."""
    shapes = [(SIDE**2, 600), (600, 600), (600, 600), (600, N_CLASSES)]
    layers = [
        (jax.random.truncated_normal(each, -2, 2, shape) / shape[0] ** 0.5, jnp.zeros(shape[1]))
        for each, shape in zip(jax.random.split(key, len(shapes)), shapes, strict=True)
    ]
    return Normal(layers, 0.03)
