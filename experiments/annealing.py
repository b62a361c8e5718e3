"""Bounds on a small network from a prior that saw no row: annealed, and drawn from a Gaussian.

Each seed shuffles a table. Its first rows fix the columns' scales, the next are counted, and any
that are left only measure the test error. The network has one hidden layer and the prior N(0, I).
Writes annealing.md.
"""

import argparse
import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

import avgbound_jax as ab
from avgbound_jax import posteriors
from reports import report
from tables import read_tables

HIDDEN, SCALING_ROWS = 12, 100


def network(params: dict[str, Array], inputs: Array) -> Array:
    """Two classes share one output, so that it needs no more weights than it must have."""
    hidden = jax.nn.relu(inputs @ params["A"] / inputs.shape[1] ** 0.5 + params["b"])
    scores = 8 * (hidden @ params["u"] / HIDDEN**0.5 + params["c"])
    return scores if scores.ndim == 2 else jnp.stack([-scores, scores], axis=1)


def trial(
    key: Array, table: Array, labels: Array, *, n_classes: int, n_rows: int, n_steps: int
) -> dict[str, Array]:
    order_key, key = jax.random.split(key)
    order = jax.random.permutation(order_key, len(labels))
    aside, counted, test = jnp.split(order, [SCALING_ROWS, SCALING_ROWS + n_rows])
    varies = jnp.ptp(table[aside], axis=0) > 0
    inputs = (table - table[aside].mean(0)) / jnp.where(varies, table[aside].std(0), 1)
    outputs = (n_classes,) if n_classes > 2 else ()
    shapes = {"A": (table.shape[1], HIDDEN), "b": (HIDDEN,), "u": (HIDDEN, *outputs), "c": outputs}
    prior = posteriors.Normal({name: jnp.zeros(shape) for name, shape in shapes.items()}, 1.0)
    problem = prior, inputs[counted], labels[counted]

    drawn = posteriors.drawn_bound(key, network, posteriors.fit(key, network, *problem), *problem)
    annealed = posteriors.anneal(key, network, *problem, n_steps=n_steps)
    wrong = posteriors.predict(network, annealed.params, inputs[test]) != labels[test]
    return {
        "drawn": drawn.bound,
        "annealed": annealed.bound,
        "ratio": annealed.bound / drawn.bound,
        "sample error": annealed.error,
        "test error": wrong.mean(),
        "divergence": annealed.divergence,
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of NAME.csv tables")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--rows", type=int, default=2000, help="the most rows to count")
    parser.add_argument("--steps", type=int, default=40_000)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args(arguments)
    ab.use_compilation_cache()
    if min(args.rows, args.steps, args.seeds) < 1:
        parser.error("--rows, --steps and --seeds must be 1 or more")
    tables = read_tables(args.data, args.tables)
    if any(len(table) < 2 * SCALING_ROWS for table in tables.values()):
        parser.error(f"each table needs {2 * SCALING_ROWS} rows or more")

    keys, results = jax.random.split(jax.random.key(0), args.seeds), {}
    for name, table in tables.items():
        # The lists of categories and of classes are taken as known, like the list of columns.
        labels, classes = pd.factorize(table["label"], sort=True)
        inputs = pd.get_dummies(table.drop(columns="label"), drop_first=True).to_numpy(np.float32)
        n_rows = min(args.rows, (len(table) - SCALING_ROWS) * 4 // 5)
        one = functools.partial(trial, n_classes=len(classes), n_rows=n_rows, n_steps=args.steps)
        results[name] = ab.sweep(one, keys, args=(inputs, labels), chunk_size=1)
    ratios = np.array([result["ratio"] for result in results.values()])
    columns = ["drawn", "annealed", "ratio", "sample error", "test error", "divergence"]
    table = ab.results_table(results, levels="table", columns=columns)
    heading = f"Annealed over drawn has the geometric mean {np.exp(np.log(ratios).mean()):.3f}"
    report(args.out / "annealing.md", "Annealing", __file__, {heading: table})


if __name__ == "__main__":
    main()
