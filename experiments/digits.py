"""A small convolutional network for digits of 28 × 28 bytes, and random warps of such digits."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from image_models import N_CLASSES, SIDE, smoothing

# The side of each layer's filters, their number, and their stride.
LAYERS = (5, 24, 2), (3, 48, 2), (3, 64, 1)
_PLACES = np.mgrid[:SIDE, :SIDE].astype(np.float32) - (SIDE - 1) / 2
_BENDS = smoothing(4, SIDE, 0.6).T * SIDE / 4


def start(key: Array) -> Any:
    widths = [1, *(width for _, width, _ in LAYERS)]
    shapes = [(side, side, a, b) for (side, b, _), a in zip(LAYERS, widths, strict=False)]
    keys, draw = jax.random.split(key, len(shapes)), jax.nn.initializers.he_normal()
    layers = [(draw(each, x), jnp.zeros(x[-1])) for each, x in zip(keys, shapes, strict=True)]
    return layers, jnp.zeros((9 * widths[-1], N_CLASSES))


def network(params: Any, pixels: Array) -> Array:
    """Three convolutions, each normalised within its own image, then pooling and a linear layer."""
    maps = pixels.reshape(-1, SIDE, SIDE, 1).astype(jnp.float32) / 255
    for (filters, bias), (_, _, stride) in zip(params[0], LAYERS, strict=True):
        axes = "NHWC", "HWIO", "NHWC"
        maps = jax.lax.conv_general_dilated(
            maps, filters, (stride, stride), "SAME", None, None, axes
        )
        maps = jax.nn.relu(
            maps * jax.lax.rsqrt((maps**2).mean((1, 2, 3), keepdims=True) + 1e-6) + bias
        )
    means = np.kron(*[smoothing(3, maps.shape[1], 0.4)] * 2)
    cells = jnp.einsum("cp,ipf->icf", means, maps.reshape(len(maps), -1, maps.shape[3]))
    return cells.reshape(len(cells), -1) @ params[1]


def warped(key: Array, pixels: Array) -> Array:
    """Each image turned, stretched, moved and bent a little, with thinner or thicker strokes."""

    def warp(key: Array, image: Array) -> Array:
        linear, shift, bend, ink = jax.random.split(key, 4)
        matrix = jnp.eye(2) + 0.1 * jax.random.normal(linear, (2, 2))
        places = jnp.einsum("ab,byx->ayx", matrix, _PLACES) + (SIDE - 1) / 2
        places += jax.random.normal(shift, (2, 1, 1))
        places += 2 * _BENDS @ jax.random.normal(bend, (2, 4, 4)) @ _BENDS.T
        moved = jax.scipy.ndimage.map_coordinates(image / 255, list(places), 1)
        return 255 * moved ** jnp.exp(0.4 * jax.random.normal(ink))

    images = pixels.reshape(-1, SIDE, SIDE).astype(jnp.float32)
    return jax.vmap(warp)(jax.random.split(key, len(images)), images)
