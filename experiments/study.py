"""Does the averaging bound say anything useful about boosting on real tables?

Writes results.csv, a few figures and summary.txt. Each finished split is saved, so running the
same command again carries on where it stopped.
"""

import argparse
import hashlib
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from study_report import draw_figures, summary
from study_split import Split, prepare
from tables import FEWEST_ROWS, as_text, read_tables


def split_results(frame: pd.DataFrame, seeds: int, max_rows: int, folder: Path) -> pd.DataFrame:
    """Saved splits are named after the table's contents, so other data never reuses them."""
    digest = hashlib.sha256(f"{max_rows}\n{frame.to_csv()}".encode()).hexdigest()[:16]
    table, parts = prepare(frame, max_rows), []
    for seed in tqdm(range(seeds), "splits", leave=False):
        path = folder / f"{digest}-{seed}.csv"
        if not path.exists():
            pd.DataFrame(Split(table, seed).records()).to_csv(
                path.with_suffix(".part"), index=False
            )
            path.with_suffix(".part").replace(path)
        parts.append(pd.read_csv(path).assign(seed=seed))
    return pd.concat(parts).assign(majority_error=(1 - abs(table.labels.mean())) / 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="CSV tables with a label column (default: bundled)"
    )
    parser.add_argument("--out", type=Path, default=Path("results/study"))
    parser.add_argument("--seeds", type=int, default=10, help="splits a table")
    parser.add_argument("--max-rows", type=int, default=5000, help="larger tables are sampled")
    options = parser.parse_args()
    tables = read_tables(options.data)
    if options.seeds < 1 or options.max_rows < FEWEST_ROWS:
        parser.error(
            f"the study needs a seed or more, and {FEWEST_ROWS} rows or more in each table"
        )
    (options.out / "splits").mkdir(parents=True, exist_ok=True)
    results = pd.concat(
        {
            as_text(name): split_results(
                frame, options.seeds, options.max_rows, options.out / "splits"
            )
            for name, frame in tqdm(tables.items(), "tables")
        },
        names=["table", "row"],
    )
    results = results.reset_index("table").reset_index(drop=True)
    results.to_csv(options.out / "results.csv", index=False)
    draw_figures(results, options.out)
    (options.out / "summary.txt").write_text(text := summary(results), encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()
