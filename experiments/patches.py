"""Saves the features of two layers of filters, clustered from the patches of a few images.

Those images are left out of the saved training rows, so the features are fixed without the rows
that a bound counts. The design follows Coates, Ng and Lee (2011) and Mairal (2016). An image is
described by its left half and by that of its mirror image, so that `mirror_kernel` can treat an
image and its mirror alike.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from image_models import smoothing
from labelled import LAYOUTS, read_rows, write_rows

N_ASIDE, N_CELLS, BATCH = 300, 4, 4
Map = Callable[[Any], Array]


def patches(maps: Array, side: int) -> Array:
    """From (images, rows, columns, channels) to the same, with a whole patch as the channels."""
    rows, columns = (n - side + 1 for n in maps.shape[1:3])
    shifts = [maps[:, i : i + rows, j : j + columns] for i in range(side) for j in range(side)]
    return jnp.concatenate(shifts, -1)


def axes(values: Any, power: float, floor: float, count: int | None = None) -> tuple[Any, Any]:
    """The mean of the last axis, and its leading principal axes, evened to this power."""
    flat = np.reshape(values, (-1, values.shape[-1]))
    variances, vectors = np.linalg.eigh(np.cov(flat.T, dtype=np.float32))
    factors = (variances / variances.mean() + floor) ** -power
    variances, scaled = (variances * factors**2)[::-1][:count], (vectors * factors)[:, ::-1]
    return flat.mean(0), scaled[:, :count] / np.sqrt(variances.sum())


def projection(values: Any, power: float, count: int) -> Map:
    mean, kept = axes(values, power, 0.01, count)
    return lambda maps: (maps - mean) @ kept


def layer(found: Any, n_filters: int, floor: float, bias: float) -> Map:
    """Rectified filters, from spherical k-means on whitened patches."""
    flat = np.random.default_rng(0).permutation(np.reshape(found, (-1, found.shape[-1])))[:40_000]
    mean, whitening = axes(flat, 0.5, floor)
    white = (flat - mean) @ whitening
    centres = white[:n_filters].copy()
    for _ in range(6):
        np.add.at(centres, (white @ centres.T).argmax(1), white)
        centres /= np.linalg.norm(centres, axis=1, keepdims=True) + 1e-9
    filters = whitening @ centres.T
    return lambda found: jax.nn.relu(found @ filters - (mean @ filters + bias))


def pooled(maps: Array, side: int, n_columns: int) -> Array:
    """The roots of local means on a square grid, of which the left columns are kept."""
    n, height, width, depth = maps.shape
    down = smoothing(side, height, 0.5)
    rows = jnp.broadcast_to(down, (n, side, height)) @ maps.reshape(n, height, -1)
    across = jnp.broadcast_to(down[:n_columns, :width], (n * side, n_columns, width))
    cells = across @ rows.reshape(n * side, width, depth)
    return jnp.sqrt(cells.reshape(n, side, n_columns, depth) + 1e-4)


def in_batches(function: Map, rows: Any) -> np.ndarray:
    compiled = jax.jit(function)
    return np.vstack([compiled(rows[i : i + BATCH]) for i in range(0, len(rows), BATCH)])


def fit_features(images: np.ndarray) -> Map:
    """The features of any images, with filters and axes from these ones."""
    half = images.shape[1] // 2 - 1
    n_columns = half // 2 + 3  # The left half, and a margin.
    both = np.concatenate([images, images[:, :, ::-1]])

    def of_pixels(pixels: Any) -> Array:
        pixels = pixels.reshape(*pixels.shape[:3], -1).astype(jnp.float32)
        padded = jnp.pad(pixels, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
        found = patches(padded[:, :, : 2 * n_columns + 5], 5)
        found -= found.mean(-1, keepdims=True)
        return found / jnp.sqrt(found.var(-1, keepdims=True) + 10)

    first = layer(in_batches(of_pixels, both[::3]), 256, 0.1, 0.1)

    def fine(pixels: Any) -> Array:
        return pooled(first(of_pixels(pixels)), half, n_columns)

    narrow = projection(in_batches(fine, both[::3]), 0.1, 64)

    def of_maps(pixels: Any) -> Array:
        found = patches(jnp.pad(narrow(fine(pixels)), ((0, 0), (1, 1), (1, 0), (0, 0))), 3)
        return found / ((found**2).sum(-1, keepdims=True) + 1) ** 0.25

    second = layer(in_batches(of_maps, both), 768, 2.0, 0.05)

    def cells(pixels: Any) -> Array:
        maps = first(of_pixels(pixels)), second(of_maps(pixels))
        return jnp.concatenate([pooled(each, N_CELLS, N_CELLS // 2) for each in maps], -1)

    low, high = np.split(in_batches(cells, both), [256], -1)
    lower, upper = projection(low, 0.42, 80), projection(high, 0.42, 144)

    def left(pixels: Any) -> Array:
        low, high = jnp.split(cells(pixels), [256], -1)
        return jnp.concatenate([0.8 * lower(low), upper(high)], -1).reshape(len(pixels), -1)

    def features(pixels: Any) -> Array:
        own, mirrored = left(pixels), left(pixels[:, :, ::-1])
        found = jnp.hstack([own + mirrored, own - mirrored])
        return found / jnp.linalg.norm(found, axis=1, keepdims=True)

    return features


def mirror_kernel(rows: Array, centres: Array) -> Array:
    """The mean of 1/(1 + ‖x − x′‖²) over x′ and its mirror, which negates its second half."""
    half = rows.shape[1] // 2
    even = 1 + (rows**2).sum(1)[:, None] + (centres**2).sum(1)[None]
    even -= 2 * jnp.matmul(rows[:, :half], centres[:, :half].T, precision="highest")
    odd = 2 * jnp.matmul(rows[:, half:], centres[:, half:].T, precision="highest")
    return even / (even**2 - odd**2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=LAYOUTS)
    parser.add_argument("out", type=Path, help="the npz to write")
    options = parser.parse_args()
    (x, y), (x_test, y_test) = read_rows(options.data)
    aside, counted = np.split(np.random.default_rng(0).permutation(len(x)), [N_ASIDE])
    features = fit_features(x[aside])
    train = in_batches(features, x[counted]), y[counted]
    write_rows(options.out, train, (in_batches(features, x_test), y_test))


if __name__ == "__main__":
    main()
