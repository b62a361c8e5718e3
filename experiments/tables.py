"""Tables for the experiments: a folder of CSV files, or scikit-learn's bundled data."""

from pathlib import Path

import pandas as pd
from sklearn import datasets


def read_tables(folder: Path | None) -> dict[str, pd.DataFrame]:
    """Each table by name, with its class in the column `label`."""
    if folder is None:
        loaders = {"breast_cancer": datasets.load_breast_cancer, "digits": datasets.load_digits}
        frames = {name: load(as_frame=True).frame for name, load in loaders.items()}
        return {name: frame.rename(columns={"target": "label"}) for name, frame in frames.items()}
    tables = {path.stem: pd.read_csv(path) for path in sorted(folder.glob("*.csv"))}
    if not tables:
        raise SystemExit(f"{folder} holds no CSV file")
    for name, table in tables.items():
        if "label" not in table or table["label"].isna().any() or table["label"].nunique() < 2:
            raise SystemExit(
                f"{name}.csv needs a column 'label' with two classes or more, and no gaps"
            )
    return tables


def as_text(name: str) -> str:
    """A name that a spreadsheet will not take for a formula."""
    return f"'{name}" if name.lstrip().startswith(tuple("=+-@")) else name
