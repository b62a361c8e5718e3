"""Does the averaging bound say anything useful about boosting on real tables?

Writes results.csv, a few figures and study.md. The sweeps are checkpointed, so running the same
command again carries on where it stopped.
"""

import argparse
import hashlib
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from sklearn import datasets
from tqdm import tqdm

import avgbound_jax as ab
from reports import report
from study_host import host_trial
from study_report import draw_figures, summary
from study_trial import Name, Table, stump_trial
from tables import FEWEST_ROWS, as_text


def load_tables(folder: Path | None) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Features and class indices, from a folder of CSV files or from scikit-learn's own data."""
    if folder is None:
        loaders = {"cancer": datasets.load_breast_cancer, "digits": datasets.load_digits}
        return {name: load(return_X_y=True) for name, load in loaders.items()}
    return {path.stem: ab.load_table(path)[:2] for path in sorted(folder.glob("*.csv"))}


def prepare(features: np.ndarray, classes: np.ndarray, max_rows: int) -> Table:
    """Many classes become two: the first half of them, in sorted order, against the second."""
    labels = np.where(classes < (classes.max() + 1) // 2, -1, 1)
    flags = np.isin(features, (0, 1)).all(0)
    rows = np.random.default_rng(0).permutation(len(labels))[:max_rows]
    return Table(features[rows][:, flags], features[rows][:, ~flags], labels[rows])


def table_results(table: Table, n_seeds: int, folder: Path) -> pd.DataFrame:
    """A row for each seed and vote. Both sweeps have the same keys, and so the same splits."""
    keys = jax.random.split(jax.random.key(0), n_seeds)
    # Other data or seeds get another folder, where they would be refused in this one.
    digest = hashlib.sha256(b"".join(part.tobytes() for part in table)).hexdigest()[:16]
    folder /= f"{digest}-{n_seeds}"
    found = jax.device_get(ab.sweep(stump_trial, keys, args=(table,), checkpoint=folder / "stumps"))
    weights = {tuple(name): x.pop("weights") for name, x in found.items() if "weights" in x}
    args = table, keys, weights
    more = ab.sweep(host_trial, keys, args=args, host=True, checkpoint=folder / "host")
    frames = [
        pd.DataFrame({**Name(*name)._asdict(), **found.get(name, {}), **more.get(name, {})})
        for name in found | more
    ]
    results = pd.concat(frames).rename_axis("seed").reset_index()
    return results.assign(majority_error=(1 - abs(table.labels.mean())) / 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="CSV tables with a label column (default: bundled)"
    )
    parser.add_argument("--out", type=Path, default=Path("results/study"))
    parser.add_argument("--seeds", type=int, default=10, help="splits a table")
    parser.add_argument("--max-rows", type=int, default=5000, help="larger tables are sampled")
    options = parser.parse_args()
    ab.use_compilation_cache()
    tables = {name: prepare(*x, options.max_rows) for name, x in load_tables(options.data).items()}
    fewest_rows = min((len(table.labels) for table in tables.values()), default=0)
    if options.seeds < 1 or fewest_rows < FEWEST_ROWS:
        parser.error(
            f"the study needs a seed or more, and .csv tables of {FEWEST_ROWS} rows or more"
        )
    frames = {}
    for name, table in tqdm(tables.items(), "tables", disable=None):
        frames[as_text(name)] = table_results(table, options.seeds, options.out / "checkpoints")
    results = pd.concat(frames, names=["table", "row"]).reset_index("table").reset_index(drop=True)
    results.to_csv(options.out / "results.csv", index=False)
    draw_figures(results, options.out)
    report(options.out / "study.md", "The study on real tables", __file__, summary(results))


if __name__ == "__main__":
    main()
