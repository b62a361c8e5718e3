"""How often the doubts pass a table of independent rows, and catch one of dependent rows.

Each table is drawn afresh for every seed, and given to the estimator with one decision tree. A
doubt catches it if the fit stops, or if copies raise the bound by more than a tenth. With a folder,
each of its CSV files is tried once too. Writes doubts.md.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from sklearn.tree import DecisionTreeClassifier

import avgbound_jax as ab
from reports import report

Table = tuple[pd.DataFrame, Any]
N_ROWS = 800


def frame(cells: Any, **columns: Any) -> pd.DataFrame:
    return pd.DataFrame(cells).add_prefix("x").assign(**columns)


def beside(random: Generator, name: str, n_values: int, effect: float) -> Table:
    """Numbers, and a category that moves the log odds by about `effect`."""
    cells, values = random.normal(size=(N_ROWS, 3)), random.integers(n_values, size=N_ROWS)
    odds = 2 * cells[:, 0] + effect * random.normal(size=n_values)[values]
    return frame(cells, **{name: values}), random.logistic(size=N_ROWS) < odds


def scores(random: Generator, top: int) -> Table:
    """Eight correlated answers from 1 to `top`."""
    mood = random.normal(size=N_ROWS)
    cells = top * (0.7 + 0.24 * mood[:, None] + 0.07 * random.normal(size=(N_ROWS, 8)))
    return frame(np.rint(cells).clip(1, top)), random.logistic(size=N_ROWS) < 5 * mood


def symptoms(random: Generator) -> Table:
    kind, profiles = random.integers(6, size=N_ROWS), random.integers(2, size=(6, 20))
    flips = random.random((N_ROWS, 21)) < 0.03
    return frame(profiles[kind] ^ flips[:, 1:]), (kind < 3) ^ flips[:, 0]


def orders(random: Generator) -> Table:
    """The price and weight of an item from a catalogue, and a quantity."""
    goods = random.integers(100, size=(150, 2))[np.minimum(random.zipf(1.3, N_ROWS), 150) - 1]
    labels = (goods[:, 0] > 50) ^ (random.random(N_ROWS) < 0.03)
    return frame(goods, quantity=random.integers(1, 4, N_ROWS)), labels


def by_feature(random: Generator, draw: str) -> Table:
    size = np.sort(getattr(random, draw)(size=N_ROWS))
    return frame(random.normal(size=(N_ROWS, 3)), size=size), size > np.median(size)


def subjects(random: Generator, name: str, count: int, spread: float, flips: float) -> Table:
    """Each subject has a centre, and a coin's label that a fraction of its rows get wrong."""
    who = random.integers(count, size=N_ROWS)
    cells = spread * random.normal(size=(count, 6))[who] + random.normal(size=(N_ROWS, 6))
    labels = random.permutation(np.arange(count) % 2)[who] ^ (random.random(N_ROWS) < flips)
    return frame(cells, **{name: who}), labels


def clock(random: Generator, start: float) -> Table:
    """One class was collected first, and the rows are a little out of order."""
    seconds = start + random.exponential(60, N_ROWS).cumsum() + random.normal(0, 30, N_ROWS)
    cells = random.normal(size=(N_ROWS, 3))
    return frame(cells, when=seconds.round(2)), np.arange(N_ROWS) < N_ROWS / 2


def copied(random: Generator, make: Callable[[Generator], Table], count: int) -> Table:
    """Draws from `count` rows, whose labels are coin flips."""
    picks = random.integers(count, size=N_ROWS)
    return make(random)[0].iloc[picks].reset_index(drop=True), random.integers(2, size=count)[picks]


def with_label(random: Generator) -> Table:
    labels = random.integers(3, size=N_ROWS)
    return frame(random.normal(size=(N_ROWS, 3)), a=labels == 0, b=labels == 1), labels


HONEST: dict[str, Callable[[Generator], Table]] = {
    "`store_id` of noise, 5 values": partial(beside, name="store_id", n_values=5, effect=0),
    "`store_id` of noise, 200 values": partial(beside, name="store_id", n_values=200, effect=0),
    "a telling category, 8 values": partial(beside, name="town", n_values=8, effect=3),
    "a telling category, 40 values": partial(beside, name="town", n_values=40, effect=1.5),
    "a decisive category, 40 values": partial(beside, name="town", n_values=40, effect=5),
    "scores from 1 to 5": partial(scores, top=5),
    "scores from 1 to 10": partial(scores, top=10),
    "symptoms": symptoms,
    "orders": orders,
    "sorted by a normal feature": partial(by_feature, draw="normal"),
    "sorted by a uniform feature": partial(by_feature, draw="uniform"),
}
DEPENDENT: dict[str, Callable[[Generator], Table]] = {
    "4 of `patient`": partial(subjects, name="patient", count=4, spread=3, flips=0),
    "200 of `patient`, faintly": partial(
        subjects, name="patient", count=200, spread=0.5, flips=0.3
    ),
    "5 of `who`": partial(subjects, name="who", count=5, spread=3, flips=0),
    "10 of `who`": partial(subjects, name="who", count=10, spread=3, flips=0),
    "20 of `who`, in labels alone": partial(subjects, name="who", count=20, spread=0, flips=0),
    "100 of `who`, noisy labels": partial(subjects, name="who", count=100, spread=1, flips=0.2),
    "Unix time": partial(clock, start=1.7e9),
    "elapsed time": partial(clock, start=0),
    "copies of numbers": partial(copied, make=partial(by_feature, draw="normal"), count=400),
    "copies of scores": partial(copied, make=partial(scores, top=5), count=150),
    "copies of symptoms": partial(copied, make=symptoms, count=150),
    "the label in two flags": with_label,
}


def fitted(table: Table) -> ab.Certificate | None:
    """The certificate, or None if a doubt stops the fit."""
    tree = DecisionTreeClassifier(random_state=0)
    model = ab.models.CertifiedVoteClassifier(tree, pool_fraction=0.5, random_state=0)
    try:
        return model.fit(*table).certificate_
    except ValueError as error:
        if "pass waive=" not in str(error):
            raise
        return None


def is_caught(table: Table) -> bool:
    if (cert := fitted(table)) is None or cert.copies is None:
        return cert is None
    return cert.bound > 1.1 * cert.copies.counts[0].bound


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="tables with a column `label`")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args(arguments)
    found = {}
    for heading, makers in {"pass": HONEST, "caught": DEPENDENT}.items():
        shares = {}
        for name, make in makers.items():
            caught = [is_caught(make(np.random.default_rng(seed))) for seed in range(options.seeds)]
            shares[name] = np.mean(caught) if heading == "caught" else 1 - np.mean(caught)
        shares["all"] = np.mean([*shares.values()])
        found[heading] = {name: {heading: share} for name, share in shares.items()}
    if options.folder:
        tables = map(pd.read_csv, sorted(options.folder.glob("*.csv")))
        passed = [fitted((table, table.pop("label"))) is not None for table in tables]
        found["pass"][f"{len(passed)} real tables, not stopped"] = {"pass": np.mean(passed)}
    sections = {
        f"{title} rows, {options.seeds} seeds": ab.results_table(found[key], levels=["table"])
        for title, key in [("Independent", "pass"), ("Dependent", "caught")]
    }
    report(options.out / "doubts.md", "The doubts in both directions", __file__, sections)


if __name__ == "__main__":
    main()
