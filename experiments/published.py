"""Reruns the protocols behind published tables, and sets this library's certificates beside them.

FOLDER holds `data/TABLE.csv`, and `published.csv` with the columns table, bound, value, test_error
and protocol. The sweeps are checkpointed, so the same command carries on where it stopped.
"""

import argparse
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import avgbound_jax as ab
import published_trials as trials
from reports import report
from tables import read_tables

# How each protocol's description starts, its voters, and the bounds that it serves.
PROTOCOLS = {
    "100 bagged trees": (trials.bagged, ("first_order", "tandem")),
    "20 stumps a feature": (trials.stumps, ("stochastic_dirichlet",)),
    "two cross-fitted forests": (trials.cross_fitted, ("stochastic_dirichlet",)),
}
SECTIONS = {
    "Reproduced": ["published", "ours", "ratio", "their constant", "published error", "our error"],
    "Certified": ["published", "learn", "learn error", "mixed", "mixed error"],
}


def read_published(folder: Path) -> pd.DataFrame:
    """The published figures, with the function that grows each one's voters."""
    path, columns = folder / "published.csv", ["table", "bound", "value", "test_error", "protocol"]
    published = pd.read_csv(path, dtype={"table": str}) if path.is_file() else pd.DataFrame()
    if published.empty or not set(columns) <= set(published):
        raise SystemExit(f"{path} must be a table with the columns {', '.join(columns)}")
    protocols = published.protocol.mask(published.protocol == "as above").ffill()
    growers = []
    for protocol, bound in zip(protocols, published.bound, strict=True):
        grow, bounds = PROTOCOLS.get(str(protocol).partition(",")[0], (None, ()))
        if bound not in bounds:
            raise SystemExit(f"cannot run the bound {bound!r} under the protocol {protocol!r}")
        growers.append(grow)
    return published.assign(grow=growers)


def records(published: pd.DataFrame, swept: Callable[..., Any]) -> Iterator[dict[str, Any]]:
    """For each published figure, ours for the same bound and then our certificates, by seed."""
    for row in published.itertuples():
        same = swept(trials.reproduced, row.table, row.grow)[row.bound]
        learned, mixed = swept(trials.learned, row.table, row.grow), swept(trials.mixed, row.table)
        ones = np.ones_like(same["bound"])
        yield {
            "table": row.table,
            "bound": row.bound,
            "published": row.value * ones,
            "ours": same["bound"],
            "ratio": same["bound"] / row.value,
            "their constant": same.get("their_constant"),
            "published error": None if pd.isna(row.test_error) else row.test_error * ones,
            "our error": same.get("test_error"),
            "learn": learned["bound"],
            "learn error": learned["test_error"],
            "mixed": mixed["bound"],
            "mixed error": mixed["test_error"],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("results/published"))
    args = parser.parse_args()
    ab.use_compilation_cache()
    if args.seeds < 1:
        parser.error("--seeds must be 1 or more")
    published = read_published(args.folder)
    tables = read_tables(args.folder / "data", list(published.table))
    keys = jax.random.split(jax.random.key(0), args.seeds)

    @functools.cache
    def swept(trial: Callable[..., Any], name: str, *grow: trials.Grow) -> Any:
        saved = "-".join([name, *(f.__name__ for f in (trial, *grow)), str(args.seeds)])
        options = {"args": (tables[name], *grow), "checkpoint": args.out / saved}
        return ab.sweep(trial, keys, host=True, **options)

    rows = list(records(published, swept))
    ab.results_table(rows).to_csv(args.out / "published.csv")
    sections = {}
    for title, columns in SECTIONS.items():
        shown = [name for name in columns if any(row[name] is not None for row in rows)]
        sections[title] = ab.results_table(rows, columns=shown, digits=4)
    report(args.out / "published.md", "Published tables", __file__, sections)


if __name__ == "__main__":
    main()
