"""Sixteen small networks trained on the averaging objective, and on four other losses.

    python experiments/networks.py --data DIR --tables phoneme [--trace]

For each seed, 70% of the rows fix the scaling and train the networks, and the others only measure.
Every loss gets the same split, the same start and the same minibatches.
"""

import argparse
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax import Array

import avgbound_jax as ab
from tables import read_tables

SPENT = 0.7
N_NETWORKS, WIDTH = 16, 16
N_DRAWS = 100.0
LOSSES = ("objective", "objective, N annealed", "objective, hinge=1", "logistic", "tandem")
HINGES = {"objective": 0.0, "objective, hinge=1": 1.0}
TRACED_STEPS = (0, 1, 2, 3, 5, 10, 100)

Rows = tuple[Array, Array]


class Training(NamedTuple):
    """Adam's first learning rate, its steps, and the rows of a step, where 0 is all of them."""

    rate: float
    steps: int
    batch: int


class Networks(NamedTuple):
    """The parameters of networks with one hidden layer."""

    hidden: Array
    hidden_bias: Array
    last: Array
    last_bias: Array

    def scores(self, features: Array) -> Array:
        """(rows, networks, classes) logits."""
        hidden = jax.nn.relu(jnp.tensordot(features, self.hidden, 1) + self.hidden_bias)
        return jnp.einsum("imh,mhc->imc", hidden, self.last) + self.last_bias

    def vote(self, rows: Rows) -> tuple[Array, Array, Array, int]:
        """The uniform vote on these rows, as the arguments of `ab.margins`."""
        return uniform_vote(self.scores(rows[0]), rows[1])


def uniform_vote(scores: Array, labels: Array) -> tuple[Array, Array, Array, int]:
    return jax.nn.softmax(scores), labels, jnp.ones(N_NETWORKS), scores.shape[2]


def start(key: Array, n_features: int, n_classes: int) -> Networks:
    """Random networks whose outputs are near the uniform distribution."""
    first, second = jax.random.split(key)
    return Networks(
        jax.random.normal(first, (n_features, N_NETWORKS, WIDTH)) / n_features**0.5,
        jnp.zeros((N_NETWORKS, WIDTH)),
        jax.random.normal(second, (N_NETWORKS, WIDTH, n_classes)) * 0.1 / WIDTH**0.5,
        jnp.zeros((N_NETWORKS, n_classes)),
    )


def objective(margins: Array, n_draws: Array | float = N_DRAWS, **options: Any) -> Array:
    """The uniform vote's objective, at θ = 3/√N or 0.6, whichever is less."""
    theta = jnp.minimum(3 / n_draws**0.5, 0.6)
    weights = jnp.ones(N_NETWORKS)
    return ab.averaging_objective(margins, weights, theta, n_draws, N_NETWORKS, **options)


def loss(scores: Array, labels: Array, which: Array, progress: Array, n_rows: int) -> Array:
    """The loss `LOSSES[which]`, when `progress` of the steps have been made."""
    vote = uniform_vote(scores, labels)

    def averaging() -> Array:
        n_draws = N_DRAWS ** jnp.where(which == LOSSES.index("objective, N annealed"), progress, 1)
        hinge = jnp.where(which == LOSSES.index("objective, hinge=1"), 1.0, 0.0)
        options = {"rivals": ab.rival_margins(*vote), "n_rows": n_rows, "hinge": hinge}
        return objective(ab.margins(*vote), n_draws, **options)

    def logistic() -> Array:
        return -jnp.take_along_axis(jax.nn.log_softmax(scores), labels[:, None, None], 2).mean()

    def tandem() -> Array:
        return ab.tandem_bound(jnp.mean((1 - ab.margins(*vote)) ** 2) / 4, 0.0, n_rows)

    return jax.lax.switch(jnp.array([0, 0, 0, 1, 2])[which], [averaging, logistic, tandem])


def train(
    key: Array, rows: Rows, n_classes: int, training: Training, which: Array, until: Array | int
) -> Networks:
    """The networks after `until` steps of Adam, whose learning rate falls to 0 along a cosine."""
    (features, labels), (start_key, batch_key) = rows, jax.random.split(key)
    optimizer = optax.adam(optax.cosine_decay_schedule(training.rate, training.steps))
    batches = jax.random.choice(batch_key, len(labels), (training.steps, training.batch))

    def batch_loss(networks: Networks, step: Array) -> Array:
        batch = batches[step] if training.batch else slice(None)
        scores = networks.scores(features[batch])
        return loss(scores, labels[batch], which, step / training.steps, len(labels))

    def update(step: Array, state: tuple) -> tuple:
        updates, moments = optimizer.update(jax.grad(batch_loss)(state[0], step), state[1])
        return optax.apply_updates(state[0], updates), moments

    networks = start(start_key, features.shape[1], n_classes)
    return jax.lax.fori_loop(0, until, update, (networks, optimizer.init(networks)))[0]


def split(key: Array, rows: Rows) -> list[Rows]:
    """The training and test rows, both scaled by the training rows."""
    spent, test = ab.split_rows(key, rows, SPENT)
    mean, scale = spent[0].mean(0), jnp.where(jnp.ptp(spent[0], 0) > 0, spent[0].std(0), 1)
    return [((features - mean) / scale, labels) for features, labels in (spent, test)]


def compare(key: Array, rows: Rows, n_classes: int, training: Training) -> dict[str, dict]:
    """Each loss's test error, and the objective without the hinge where its training ends."""
    split_key, train_key = jax.random.split(key)
    spent, test = split(split_key, rows)

    def measure(which: Array) -> dict[str, Array]:
        networks = train(train_key, spent, n_classes, training, which, training.steps)
        vote = networks.vote(spent)
        return {
            "test error": ab.vote_error(*networks.vote(test)),
            "training objective": objective(ab.margins(*vote), rivals=ab.rival_margins(*vote)),
        }

    found = unstacked(LOSSES, jax.lax.map(measure, jnp.arange(len(LOSSES))))
    commonest = jnp.bincount(spent[1], length=n_classes).argmax()
    return found | {"commonest class": {"test error": jnp.mean(test[1] != commonest)}}


def trace(key: Array, rows: Rows, n_classes: int, training: Training) -> dict[tuple, dict]:
    """The first steps on the training rows. The slopes leave out rivals, so suit two classes."""
    split_key, train_key = jax.random.split(key)
    spent, _ = split(split_key, rows)
    rare = spent[1] != jnp.bincount(spent[1], length=n_classes).argmax()

    def measure(case: tuple[Array, Array, Array]) -> dict[str, Array]:
        which, hinge, step = case
        vote = train(train_key, spent, n_classes, training, which, step).vote(spent)
        margins = ab.margins(*vote)
        slopes = -len(margins) * jax.grad(objective)(margins, hinge=hinge)
        return {
            "error": ab.vote_error(*vote),
            "rare margin": margins.mean(where=rare),
            "rare slope": slopes.mean(where=rare),
            "common slope": slopes.mean(where=~rare),
        }

    names = [(name, step) for name in HINGES for step in TRACED_STEPS if step <= training.steps]
    cases = zip(*((LOSSES.index(name), HINGES[name], step) for name, step in names), strict=True)
    return unstacked(names, jax.lax.map(measure, tuple(map(jnp.array, cases))))


def unstacked(names: Sequence, found: dict[str, Array]) -> dict:
    return {name: {field: x[i] for field, x in found.items()} for i, name in enumerate(names)}


def run(trial: Callable, table: pd.DataFrame, n_seeds: int, training: Training) -> dict:
    """`compare` or `trace` for each seed."""
    classes, labels = np.unique(table["label"], return_inverse=True)
    rows = table.drop(columns="label").to_numpy(np.float32), labels
    one_seed = functools.partial(trial, n_classes=len(classes), training=training)
    keys = jax.random.split(jax.random.key(0), n_seeds)
    return ab.sweep(one_seed, keys, args=(rows,), chunk_size=1)


def is_numeric(table: pd.DataFrame) -> bool:
    numbers = table.drop(columns="label").apply(pd.to_numeric, errors="coerce").to_numpy(float)
    return bool(numbers.size and (abs(numbers) < np.finfo(np.float32).max).all())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a folder of CSV tables with a `label` column")
    parser.add_argument("--tables", nargs="+", help="their names; by default, all")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--rate", type=float, default=0.05, help="Adam's first learning rate")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch", type=int, default=128, help="rows a step; 0 is all of them")
    parser.add_argument("--trace", action="store_true", help="show the first steps instead")
    options = parser.parse_args(arguments)
    ab.use_compilation_cache()
    if min(options.seeds, options.steps) < 1 or options.batch < 0 or not 0 < options.rate < np.inf:
        parser.error("--seeds, --steps and --rate must be positive, and --batch 0 or more")
    tables = read_tables(options.data, options.tables)
    if refused := [name for name, table in tables.items() if not is_numeric(table)]:
        parser.error(f"features must be finite numbers: choose --tables without {refused}")
    training = Training(options.rate, options.steps, options.batch)
    trial = trace if options.trace else compare
    for name, table in tables.items():
        results = run(trial, table, options.seeds, training)
        print(f"\n{name}\n{ab.results_table(results, levels=['loss', 'step'])}", flush=True)


if __name__ == "__main__":
    main()
