"""Four routes from one dense network to a certificate, on a small problem and a large one.

The small one is scikit-learn's digits, and the large one is DATA. Each route has the same labelled
rows, and only the last one has unlabelled rows too. The test rows only measure.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from sklearn.datasets import load_digits

import avgbound_jax as ab
from avgbound_jax import compression, models, posteriors
from labelled import LAYOUTS, Rows, read_rows
from reports import numbered_keys, report

HIDDEN, N_STEPS, BATCH, HELD_OUT = 64, 6000, 64, 0.3


def apply(params: list[Array], inputs: Array) -> Array:
    return jax.nn.relu(inputs @ params[0] + params[1]) @ params[2] + params[3]


@jax.jit
def trained(key: Array, start: list[Array], x: Array, y: Array) -> list[Array]:
    optimizer = optax.adamw(optax.cosine_decay_schedule(3e-3, N_STEPS), weight_decay=0.05)

    def step(now: Any, rows: Array) -> tuple[Any, None]:
        def loss(params: list[Array]) -> Array:
            scores = apply(params, x[rows])
            return optax.softmax_cross_entropy_with_integer_labels(scores, y[rows]).mean()

        updates, state = optimizer.update(jax.grad(loss)(now[0]), now[1], now[0])
        return (optax.apply_updates(now[0], updates), state), None

    batches = jax.random.randint(key, (N_STEPS, BATCH), 0, len(y))
    return jax.lax.scan(step, (start, optimizer.init(start)), batches)[0][0]


def hold_out(key: Array, start: Any, x: Any, y: Any, unlabelled: Any) -> tuple[Any, Any]:
    n_held = round(HELD_OUT * len(y))
    params = trained(key, start, x[n_held:], y[n_held:])
    votes = models.network_votes(apply, params, x[:n_held], y[:n_held], rows="unseen")
    return ab.certify(votes), params


def picked_rows(key: Array, start: Any, x: Any, y: Any, unlabelled: Any) -> tuple[Any, Any]:
    learner = compression.network_learner(apply, start)
    found = compression.pick(key, learner, x, y)
    return models.certify_picked(found, learner, x, y), found.params


def posterior(key: Array, start: Any, x: Any, y: Any, unlabelled: Any) -> tuple[Any, Any]:
    prior = posteriors.default_prior(start)
    found = posteriors.drawn_bound(key, apply, posteriors.fit(key, apply, prior, x, y), prior, x, y)
    return models.certify_network(found, apply, x, y), found.params


def unlabelled_rows(key: Array, start: Any, x: Any, y: Any, unlabelled: Any) -> tuple[Any, Any]:
    params = trained(key, start, x, y)
    return models.certify_trained(apply, params, x, y, unlabelled), params


def trial(key: Array, route: Any, pool: Rows, n_unlabelled: int, test: Rows) -> dict[str, Any]:
    for_rows, for_start, key = jax.random.split(key, 3)
    others, rows = np.split(
        np.asarray(jax.random.permutation(for_rows, len(pool[1]))), [n_unlabelled]
    )
    width, n_classes = pool[0].shape[1], pool[1].max() + 1
    first = jax.random.normal(for_start, (width, HIDDEN)) / width**0.5
    start = [first, jnp.zeros(HIDDEN), jnp.zeros((HIDDEN, n_classes)), jnp.zeros(n_classes)]
    began = time.process_time()
    cert, params = route(key, start, pool[0][rows], pool[1][rows], pool[0][others])
    seconds, classes = time.process_time() - began, posteriors.predict(apply, params, test[0])
    return {"bound": cert.bound, "test error": np.mean(classes != test[1]), "CPU seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help=LAYOUTS)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    pixels, labels = load_digits(return_X_y=True)
    test, pool = ab.split_rows(jax.random.key(0), (pixels / 16, labels), 297 / len(labels))
    large = [(x.reshape(len(x), -1) / np.float32(255), y) for x, y in read_rows(options.data)]
    problems = {
        "digits, 1,000 rows": (jax.device_get(pool), 500, test),
        f"{options.data.stem}, {len(large[0][1]) - 10_000:,} rows": (large[0], 10_000, large[1]),
    }
    results = {
        (name, route.__name__.replace("_", " ")): ab.sweep(
            trial, numbered_keys(options.seeds), args=(route, *problem), host=True
        )
        for name, problem in problems.items()
        for route in (hold_out, picked_rows, posterior, unlabelled_rows)
    }
    table = ab.results_table(results, levels=("problem", "route"))
    heading = f"{HIDDEN} hidden units, default settings, {options.seeds} seeds, compiling included"
    report(options.out / "choosing.md", "Four routes", __file__, {heading: table})


if __name__ == "__main__":
    main()
