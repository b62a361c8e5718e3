"""Certificates of linear classifiers on real tables: learned, the Bayes point and an SVM.

Each seed splits a table three ways. A tenth of the rows fixes the feature map, seven tenths train
and certify, and the last fifth only measures the test error. Writes linear_SCALING.md, and every
seed's figures in linear_SCALING.csv.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

import avgbound_jax as ab
from reports import as_frame, numbered_keys, report, seed_of
from tables import as_text, read_tables

Floats = NDArray[np.float64]

SLACKS = (0.03, 0.1, 0.3, 1.0)
PENALTIES = (0.01, 0.1, 1.0, 10.0)


def feature_map(table: pd.DataFrame, aside: pd.DataFrame, scaling: str) -> Floats:
    """Indicators of the categories in `aside`, numbers scaled by `aside`, and a constant."""
    seen = pd.get_dummies(aside)
    values = pd.get_dummies(table).reindex(columns=seen.columns, fill_value=0).to_numpy(float)
    known = np.sort(seen.to_numpy(float), axis=0)
    if scaling == "rank":
        pairs = zip(known.T, values.T, strict=True)
        ranks = [ours.searchsorted(x, "left") + ours.searchsorted(x, "right") for ours, x in pairs]
        scaled = np.stack(ranks, axis=1) / len(known) - 1
    else:
        scaled = (values - known.mean(0)) / np.where(np.ptp(known, axis=0) > 0, known.std(0), 1)
    return np.column_stack([scaled, np.ones(len(scaled))])


def certificates(key: jax.Array, features: Floats, labels: Floats) -> dict[str, ab.Certificate]:
    """Each method at its best setting. One event covers all posteriors, so choosing is free."""
    votes = ab.linear_votes(features, labels)

    def best(fits: list[Any]) -> ab.Certificate:
        found = (ab.certify(votes, fit.posterior) for fit in fits)
        return min(found, key=lambda cert: cert.bound)

    found = {
        "learned": ab.learn(key, votes),
        "Bayes point": best([ab.bayes_point(features, labels, slack=s) for s in SLACKS]),
        "SVM": best([ab.linear_med(features, labels, penalty=c) for c in PENALTIES]),
    }
    for cert in found.values():
        ab.verify(cert, votes)
    return found


def trial(key: jax.Array, table: pd.DataFrame, scaling: str) -> list[dict[str, Any]]:
    order = np.random.default_rng(seed_of(key)).permutation(len(table))
    aside, train, test = np.split(order, [len(order) // 10, len(order) * 8 // 10])
    inputs, labels = table.drop(columns="label"), table["label"].to_numpy()
    features = feature_map(inputs, inputs.iloc[aside], scaling)
    signs = np.where(labels == labels[aside[0]], 1.0, -1.0)
    return [
        {
            "method": method,
            "rows": cert.n_rows,
            "certificate": cert.bound,
            "sample error": cert.sample_error,
            "test error": ab.linear_votes(features[test], signs[test]).error(cert),
        }
        for method, cert in certificates(key, features[train], signs[train]).items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder of NAME.csv tables")
    parser.add_argument("--tables", nargs="+", default=["wdbc", "spambase", "mushroom"])
    parser.add_argument("--scaling", choices=["rank", "standard"], default="rank")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    ab.use_compilation_cache()
    if args.seeds < 1:
        parser.error("--seeds must be 1 or more")
    tables = read_tables(args.data, args.tables)
    if any(table["label"].nunique() > 2 for table in tables.values()):
        parser.error("linear voters need tables of two classes")

    args.out.mkdir(parents=True, exist_ok=True)
    keys, frames = numbered_keys(args.seeds), []
    for name, table in tables.items():
        records = ab.sweep(trial, keys, args=(table, args.scaling), host=True)
        frames.append(as_frame(records).assign(table=as_text(name)))
    runs = pd.concat(frames, ignore_index=True).set_index(["table", "method"])
    runs.to_csv(args.out / f"linear_{args.scaling}.csv")

    lowest = runs.groupby(["table", "seed"])["certificate"].transform("min")
    runs["worst split"] = runs.groupby(["table", "method"])["certificate"].transform("max")
    runs["lowest"] = runs["certificate"] == lowest
    columns = ["rows", "certificate", "worst split", "lowest", "sample error", "test error"]
    heading = f"Means over {args.seeds} splits, and how often each certificate is the lowest"
    sections = {heading: ab.results_table(runs, columns=columns, digits=4)}
    report(args.out / f"linear_{args.scaling}.md", "Linear voters", __file__, sections)


if __name__ == "__main__":
    main()
