"""Certifies one classifier from picked rows of a public data set, and updates its line of results.

Every bound is a certificate that `verify` has checked. The test rows only measure.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

import avgbound_jax as ab
import digits
from avgbound_jax import compression, models
from avgbound_jax.compression import Learner
from image_models import fixed_features
from labelled import LAYOUTS, Rows, read_rows
from patches import mirror_kernel
from reports import numbered_keys, seed_of, write_page

DESIGN_BITS, HELD_OUT, UNLABELLED = 256, 0.2, 10_000
COLUMNS = "case", "rows", "seeds", "bound", "picked + wrong", "with 256 bits", "test error"
HEADING = (
    "Means over the seeds, with the bound's range. The hold-out is the first seed's: the same "
    "learner picks from 80% of the rows, and gets the Clopper-Pearson bound on the rest. Minutes "
    "are of processor time for one seed's `pick`, once the features exist.\n\n"
    f"| {' | '.join(COLUMNS)} | hold-out | minutes |\n|{'---|' * (len(COLUMNS) + 2)}\n"
)


def strokes(pixels: Any) -> Array:
    return fixed_features(pixels.reshape(-1, digits.SIDE, digits.SIDE), True)


def stroke_features(pixels: np.ndarray) -> np.ndarray:
    return np.vstack([strokes(pixels[i : i + 500]) for i in range(0, len(pixels), 500)])


def kernel(key: Array, n_classes: int) -> Learner:
    """The columns of features share a unit, so only the ridge is left to choose."""
    return compression.kernel_learner(n_classes, standardise=False)


def mirrored(key: Array, n_classes: int) -> Learner:
    return compression.kernel_learner(n_classes, ridge=0.1, standardise=False, kernel=mirror_kernel)


def convolutions(key: Array, n_classes: int) -> Learner:
    optimizer = optax.adamw(5e-3, weight_decay=0.3)
    options: dict[str, Any] = {"optimizer": optimizer, "augment": digits.warped, "batch_size": 32}
    return compression.network_learner(digits.network, digits.start(key), n_steps=60, **options)


class Model(NamedTuple):
    learner: Callable[[Array, int], Learner]
    features: Callable[[np.ndarray], np.ndarray] = np.asarray


MODELS = {
    "kernel": Model(kernel),
    "strokes": Model(kernel, stroke_features),
    "mirrored": Model(mirrored),
    "network": Model(convolutions),
    "trained": Model(kernel, stroke_features),
}


def trained_as_usual(key: Array, pixels: np.ndarray, labels: np.ndarray, epochs: int = 6) -> Any:
    """The network of `digits`, by AdamW on every one of these rows."""
    n_steps, params = epochs * len(labels) // 64, digits.start(key)
    optimizer = optax.adamw(optax.cosine_onecycle_schedule(n_steps, 1e-2), weight_decay=0.05)

    @jax.jit
    def step(params: Any, state: Any, number: Array, x: Array, y: Array) -> Any:
        def loss(params: Any) -> Array:
            scores = digits.network(params, digits.warped(jax.random.fold_in(key, number), x))
            return optax.softmax_cross_entropy_with_integer_labels(scores, y).mean()

        updates, state = optimizer.update(jax.grad(loss)(params), state, params)
        return optax.apply_updates(params, updates), state

    state, batches = optimizer.init(params), jax.random.randint(key, (n_steps, 64), 0, len(labels))
    for number, rows in enumerate(np.asarray(batches)):
        params, state = step(params, state, number, pixels[rows], labels[rows])
    return params


def trial(key: Array, options: argparse.Namespace, raw: Any, train: Rows, test: Rows) -> Any:
    for_rows, for_start, for_picks = jax.random.split(key, 3)
    is_trained, order = options.model == "trained", jax.random.permutation(for_rows, len(raw[0]))
    n_rows = options.rows or len(order) - UNLABELLED * is_trained
    rows, others = np.split(np.asarray(order), [n_rows])
    x, y = (part[rows] for part in train) if len(others) else train
    learner = MODELS[options.model].learner(for_start, int(y.max()) + 1)
    began = time.process_time()
    found = compression.pick(for_picks, learner, x, y, options.delta)
    minutes, n_picked = (time.process_time() - began) / 60, int(found.picked.sum())
    if is_trained:
        params = trained_as_usual(for_start, raw[0][rows], y)
        on_pixels = learner._replace(apply=lambda machine, x: learner.apply(machine, strokes(x)))
        given = digits.network, params, raw[0][rows], y
        terms: dict[str, Any] = {"unlabelled": raw[0][others], "stand_in": (on_pixels, found)}
        cert = models.certify_trained(*given, **terms, delta=options.delta)
        ab.verify(cert, models.network_votes(*given, **terms))
        classes = ab.posteriors.predict(digits.network, params, raw[1])
    else:
        cert = models.certify_picked(found, learner, x, y)
        ab.verify(cert, models.network_votes(learner, found.params, x, y))
        classes = compression.predict(learner, found.params, test[0])
    # Only the picks' own term is affected: a disagreement is counted on fresh rows.
    shares = cert.evidence.share * np.array([1, 2.0**-DESIGN_BITS])
    paid, dearer = ab.compression_bound(round(cert.evidence.loss * n_rows), n_rows, shares)
    held = np.nan
    if is_trained:
        n_wrong = np.sum(ab.posteriors.predict(*given[:2], raw[0][others]) != train[1][others])
        held = float(ab.clopper_pearson_bound(n_wrong, len(others), options.delta))
    elif seed_of(key) == 0:
        held = hold_out(for_picks, learner, x, y, options.delta)
    error, with_design = np.mean(classes != test[1]), cert.bound + dearer - paid
    print(cert, flush=True)
    return np.array(
        [n_rows, cert.bound, n_picked, found.n_wrong, with_design, error, held, minutes]
    )


def hold_out(key: Array, learner: Learner, x: np.ndarray, y: np.ndarray, delta: float) -> float:
    held = np.random.default_rng(0).permutation(len(y)) < HELD_OUT * len(y)
    found = compression.pick(key, learner, x, y, mask=~held)
    n_wrong = np.sum(compression.predict(learner, found.params, x[held]) != y[held])
    return float(ab.clopper_pearson_bound(n_wrong, held.sum(), delta))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="what the line of results is called")
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("data", type=Path, help=LAYOUTS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, help="count only this many random rows")
    parser.add_argument("--delta", type=float, default=0.05)
    parser.add_argument("--out", type=Path, default=Path("docs/results/records.md"))
    options = parser.parse_args()
    (x, y), (x_test, y_test) = read_rows(options.data)
    features = MODELS[options.model].features
    given = options, (x, x_test), (features(x), y), (features(x_test), y_test)
    results = np.asarray(ab.sweep(trial, numbered_keys(options.seeds), args=given, host=True))
    n_rows, bound, n_picked, n_wrong, with_design, error, _, minutes = np.mean(results, 0)
    line = (
        f"| {options.name} | {n_rows:,.0f} | {options.seeds} | {bound:.4f} "
        f"({results[:, 1].min():.4f} to {results[:, 1].max():.4f}) | {n_picked:,.0f} + "
        f"{n_wrong:,.0f} | {with_design:.4f} | {error:.4f} | {results[0, 6]:.4f} | "
        f"{minutes:.1f} |\n"
    )
    old = options.out.read_text(encoding="utf-8") if options.out.exists() else ""
    lines = {x.split("|")[1]: x for x in [*old.partition("---|\n")[2].splitlines(True), line]}
    table = HEADING + "".join(sorted(lines.values()))
    write_page(options.out, "Certificates from picked rows", __file__, {"Records": table})
    print(line)


if __name__ == "__main__":
    main()
