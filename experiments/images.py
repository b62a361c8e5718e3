"""What `posteriors` certifies on images with its default settings, from a prior that saw no row.

DATA is an npz with `x_train`, `y_train`, `x_test` and `y_test`, or a folder of MNIST's four IDX
files, which may be gzipped. The first training rows are counted, and the test rows only measure.
Writes posteriors_small.md, or with --large posteriors_large.md.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import avgbound_jax as ab
import image_models as models
from avgbound_jax import posteriors
from image_models import N_CLASSES
from labelled import Rows, read_rows
from reports import numbered_keys, report

FEW_ROWS, HIDDEN = 10_000, 32


def read_images(path: Path) -> tuple[Rows, Rows]:
    parts = read_rows(path)
    if any(x.dtype != np.uint8 or x.size != len(y) * models.SIDE**2 for x, y in parts):
        raise ValueError("it must hold an image of 28 × 28 bytes for each label")
    train, test = ((x.reshape(-1, models.SIDE, models.SIDE), y) for x, y in parts)
    return train, test


def with_features(rows: Rows) -> Rows:
    blocks = np.split(rows[0], range(500, len(rows[0]), 500))
    return jnp.vstack([models.fixed_features(block, True) for block in blocks]), rows[1]


def linear(weights: Array, features: Array) -> Array:
    return features @ weights


def small_dense(params: list[Array], pixels: Array) -> Array:
    return jax.nn.relu(pixels @ params[0] + params[1]) @ params[2] + params[3]


def small_cases(train: Rows, test: Rows) -> dict[str, tuple[Any, ...]]:
    """Each case's `apply`, prior, counted rows and test rows."""
    few = train[0][:FEW_ROWS], train[1][:FEW_ROWS]
    (features, labels), test_features = with_features(train), with_features(test)
    isotropic = posteriors.Normal(jnp.zeros((features.shape[1], N_CLASSES)), 1.0)
    cases: dict[str, tuple[Any, ...]] = {
        f"linear, {n:,} rows": (linear, isotropic, (features[:n], labels[:n]), test_features)
        for n in (len(few[1]), len(labels))
    }
    shapes = (models.SIDE**2, HIDDEN), (HIDDEN,), (HIDDEN, N_CLASSES), (N_CLASSES,)
    prior = posteriors.default_prior([jnp.zeros(shape) for shape in shapes])
    for scale in (1, 10, 0.1):
        rows = ((x.reshape(len(x), -1) * np.float32(scale / 255), y) for x, y in (few, test))
        cases[f"dense, pixels from 0 to {scale}"] = small_dense, prior, *rows
    return cases


def drawn_trial(key: Array, case: tuple[Any, ...], n_steps: int) -> dict[str, Any]:
    """One deterministic classifier."""
    (apply, prior, train, test), start = case, time.process_time()
    posterior = posteriors.fit(key, apply, prior, *train, n_steps=n_steps)
    seconds = time.process_time() - start
    found = posteriors.drawn_bound(key, apply, posterior, prior, *train)
    return {
        "bound": found.bound,
        "sample error": found.error,
        "test error": np.mean(posteriors.predict(apply, found.params, test[0]) != test[1]),
        "divergence": found.divergence,
        "CPU seconds of the fit": seconds,
    }


def gibbs_trial(key: Array, case: tuple[Rows, Rows], n_steps: int) -> dict[str, Any]:
    """The Gibbs classifier under the protocol of Pérez-Ortiz et al. (2021), at δ = 0.025 + 0.01."""
    (train, test), (prior_key, fit_key, test_key) = case, jax.random.split(key, 3)
    prior, start = models.dense_prior(prior_key), time.process_time()
    posterior = posteriors.fit(fit_key, models.dense, prior, *train, n_steps=n_steps)
    seconds, problem = time.process_time() - start, (models.dense, posterior, prior)
    found = posteriors.gibbs_bound(key, *problem, *train, 0.035, sampling_delta=0.01)
    return {
        "bound": found.bound,
        "sample error": found.error,
        "added for Monte Carlo": found.error_limit - found.error,
        "test error": posteriors.gibbs_bound(test_key, *problem, *test, n_draws=500).error,
        "divergence": found.kl,
        "CPU seconds of the fit": seconds,
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--large", action="store_true", help="a network of 1.2 million parameters")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args(arguments)
    if min(options.seeds, options.steps) < 1:
        parser.error("--seeds and --steps must be 1 or more")
    try:
        train, test = read_images(options.data)
    except (KeyError, OSError, ValueError) as error:
        parser.error(f"cannot read {options.data}: {error}")

    size, trial = ("large", gibbs_trial) if options.large else ("small", drawn_trial)
    cases = {"784-600-600-600-10": (train, test)} if options.large else small_cases(train, test)
    results = {
        name: ab.sweep(trial, numbered_keys(options.seeds), args=(case, options.steps), host=True)
        for name, case in cases.items()
    }
    heading = f"{options.data.stem}; seeds: {options.seeds}"
    order = ["bound", "sample error", "test error", "divergence"]
    columns = list(dict.fromkeys([*order, *next(iter(results.values()))]))
    table = ab.results_table(results, levels="model", columns=columns, digits=4)
    path = options.out / f"posteriors_{size}.md"
    report(path, f"Posteriors of {size} models", __file__, {heading: table})


if __name__ == "__main__":
    main()
