"""What unlabelled rows do for the certificate of AdaBoost trained on every labelled row.

    python experiments/unlabelled.py --data DIR

It uses the two-class tables that have enough rows, and writes unlabelled.md.
"""

import argparse
import warnings
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
from sklearn.ensemble import AdaBoostClassifier

import avgbound_jax as ab
from avgbound_jax.models import certify_model
from reports import numbered_keys, report, seed_of
from tables import read_tables

N_FOR_CUTS = 150
ROUNDS = 100
COLUMNS = ["certify", "certify, unlabelled", "certify_model", "test error"]
COLUMNS += ["scikit-learn's", "its test error"]


def boost(outputs: np.ndarray, labels: np.ndarray) -> SimpleNamespace:
    """AdaBoost over ±1 stumps, as a model with `weights` and `predict`."""
    weights = np.asarray(ab.adaboost(outputs, labels, ROUNDS).weights, float)
    return SimpleNamespace(weights=weights, predict=lambda h: np.where(h @ weights > 0, 1, -1))


def trial(key: jax.Array, frame: pd.DataFrame, n_labelled: int, n_unlabelled: int) -> dict:
    """The first rows of the table place the stumps. The unlabelled rows' labels only measure."""
    features = pd.get_dummies(frame.drop(columns="label"), dtype=float).to_numpy(float)
    labels = np.where(frame["label"] == frame["label"].min(), -1, 1)
    stumps = ab.stump_pool(frame.drop(columns="label")[:N_FOR_CUTS], n_cuts=10)
    outputs = stumps.outputs(frame.drop(columns="label"))
    order = N_FOR_CUTS + np.random.default_rng(seed_of(key)).permutation(len(frame) - N_FOR_CUTS)
    seen, new = order[:n_labelled], order[n_labelled : n_labelled + n_unlabelled]
    h, y, unlabelled = outputs[seen], labels[seen], outputs[new]
    votes, vote = ab.hard_votes(h, y), boost(h, y)
    copied = certify_model(vote, h, y, rows="training", unlabelled=unlabelled, refit=boost)
    model = AdaBoostClassifier(n_estimators=ROUNDS, random_state=0).fit(features[seen], y)
    cloned = certify_model(model, features[seen], y, rows="training", unlabelled=features[new])
    return {
        "certify": ab.certify(votes, vote.weights).bound,
        "certify, unlabelled": ab.certify(votes, vote.weights, unlabelled=unlabelled).bound,
        "certify_model": copied.bound,
        "test error": np.mean(vote.predict(unlabelled) != labels[new]),
        "scikit-learn's": cloned.bound,
        "its test error": 1 - model.score(features[new], labels[new]),
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a folder of CSV tables with a `label` column")
    parser.add_argument("--labelled", type=int, default=1000)
    parser.add_argument("--unlabelled", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args(arguments)
    ab.use_compilation_cache()
    if options.seeds < 1:
        parser.error("--seeds must be 1 or more")
    # Different rows often give the same stumps' outputs, and some tables repeat rows.
    warnings.filterwarnings("ignore", ".*an exact copy")
    keys = numbered_keys(options.seeds)
    sizes, results = (options.labelled, options.unlabelled), {}
    for name, frame in read_tables(options.data).items():
        if frame["label"].nunique() == 2 and len(frame) >= N_FOR_CUTS + sum(sizes):
            shuffled = frame.sample(frac=1, random_state=0)
            results[name] = ab.sweep(trial, keys, args=(shuffled, *sizes), host=True)
    if not results:
        raise SystemExit(f"no two-class table has {N_FOR_CUTS + sum(sizes):,} rows")
    means = pd.concat(map(pd.DataFrame, results.values())).groupby(level=0).mean()
    overall = {"mean": means, "mean / certify's": means / means["certify"].mean()}
    table = ab.results_table(results | overall, levels="table", columns=COLUMNS)
    sections = {f"Bounds and test errors, over {options.seeds} splits": table}
    report(options.out / "unlabelled.md", "AdaBoost with unlabelled rows", __file__, sections)


if __name__ == "__main__":
    main()
