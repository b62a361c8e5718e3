"""What the experiments share: a key for each seed's number, and a page of results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd


def numbered_keys(n_seeds: int) -> jax.Array:
    """The keys of the seeds 0, 1, 2 and so on."""
    return jax.vmap(jax.random.key)(np.arange(n_seeds))


def seed_of(key: jax.Array) -> int:
    """The number of one of `numbered_keys`, with which a host trial seeds NumPy or scikit-learn."""
    return int(jax.random.key_data(key)[-1])


def as_frame(records: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """The sweep of a trial that returns a list of records, with a line for each seed and record."""
    lines = pd.concat(map(pd.DataFrame, records)).rename_axis("seed")
    return lines.sort_index(kind="stable").reset_index()


def write_page(path: Path, title: str, script: str, sections: Mapping[str, Any]) -> None:
    """Writes a Markdown page. Each section is a `results_table`, or Markdown under its heading."""
    parts = [f"# {title}\n", f"Written by `experiments/{Path(script).name}`.\n"]
    for heading, body in sections.items():
        parts += [f"## {heading}\n", body if isinstance(body, str) else body.to_markdown()]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(parts), encoding="utf-8")


def report(path: Path, title: str, script: str, sections: Mapping[str, Any]) -> None:
    """Prints each table under its heading, and writes them all as a page."""
    for heading, table in sections.items():
        print(f"\n{heading}\n{table}")
    write_page(path, title, script, sections)
