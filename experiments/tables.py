"""Tables for the experiments: a folder of CSV files, or scikit-learn's bundled data."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from sklearn import datasets

FEWEST_ROWS = 50


def read_tables(folder: Path | None, names: Sequence[str] | None = None) -> dict[str, pd.DataFrame]:
    """The named tables, or all of them, each with its class in the column `label`."""
    if folder is None:
        loaders = {"cancer": datasets.load_breast_cancer, "digits": datasets.load_digits}
        frames = {name: load(as_frame=True).frame for name, load in loaders.items()}
        found = {name: frame.rename(columns={"target": "label"}) for name, frame in frames.items()}
    else:
        found = {path.stem: pd.read_csv(path) for path in sorted(folder.glob("*.csv"))}
    if not found:
        raise SystemExit(f"there is no .csv table in {folder}")
    tables = {name: found.get(name, pd.DataFrame()) for name in (found if names is None else names)}
    for name, table in tables.items():
        labels = table.get("label", pd.Series())
        if len(labels) < FEWEST_ROWS or labels.isna().any() or labels.nunique() < 2:
            raise SystemExit(
                f"{name} must be a table of {FEWEST_ROWS} rows or more, "
                "with a full column 'label' of two classes or more"
            )
    return tables


def as_text(name: str) -> str:
    """A name that a spreadsheet will not take for a formula."""
    return f"'{name}" if name.lstrip().startswith(tuple("=+-@")) else name
