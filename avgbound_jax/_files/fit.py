"""`avgbound fit`: a file as the source of a fit, and the vote as a recipe."""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from avgbound_jax import _cells as cells
from avgbound_jax._files import arrays, features, fitted, screening
from avgbound_jax._files.classes import read_classes
from avgbound_jax._files.rule import as_labels, require_classes
from avgbound_jax._files.sample import FileVotes, Recipe, read_groups, read_labelled
from avgbound_jax._files.table import Table, listed
from avgbound_jax._fitting.counting import check_size
from avgbound_jax._fitting.goal import Certificates
from avgbound_jax._fitting.plan import Plan
from avgbound_jax._fitting.screening import UNNAMED
from avgbound_jax._fitting.source import Source
from avgbound_jax._types import Integers


class TableOptions(NamedTuple):
    """What `--dates`, `--ignore`, `--keep`, `--categorical` and `--waive` say about the table."""

    day_first: bool | None
    ignore: Collection[str]
    keep: Collection[str]
    categorical: Collection[str]
    waive: Collection[str]


def fit_file(
    path: Path, recipe: Recipe, plan: Plan, options: TableOptions
) -> tuple[Certificates, FileVotes]:
    """The certificates of the `plan` on a file, and the votes and the recipe that give them."""
    table, label = read_labelled(path, recipe)
    with features.pointing_into(table):
        vote = plan.fit(_source(table, label, recipe, plan, options), arrays.MAX_ENTRIES)
    table.check_mark(vote.spent)
    table.notes.extend(features.with_remedies(vote.notes))
    features.note_reading(table, vote.features)
    if unseen := read_classes(table.take([label]), vote.classes)[1][len(vote.classes) :]:
        table.notes.append(f"no row set aside is labelled {listed(unseen)}, so no voter says that")
    recipe = fitted.with_vote(dataclasses.replace(recipe, dialect=table.dialect), vote)
    return vote.certificates, FileVotes(vote.votes, recipe, table.notes)


def _source(table: Table, label: int, recipe: Recipe, plan: Plan, options: TableOptions) -> Source:
    def spelled(names: Collection[str]) -> set[str]:
        return {table.names[table.column(name)] for name in names}

    def labels(seen: Sequence[str] = ()) -> list[Any]:
        classes = read_classes(table.take([label]), seen)[1]
        return as_labels(classes, plan.goal, table.dialect.match)

    require_classes(table.path, labels(), plan.goal)
    groups, ignore = read_groups(table, recipe), [*options.ignore, *filter(None, [recipe.group])]
    # Only nameless columns are screened here. Whether others are ids is for the rows set aside.
    named = [name for name in table.names if not UNNAMED.fullmatch(cells.fold(name))]
    chosen = screening.input_columns(table, label, ignore, [*options.keep, *named])
    names = [table.names[column] for column in chosen]
    columns = features.table_columns(table, names, spelled(options.categorical))
    (truth,), keep = features.table_columns(table, [table.names[label]]), spelled(options.keep)
    if "leaks" not in options.waive:
        features.check_for_label(table, (c for c in columns if c.name not in keep), truth)
    kept = (column.as_categories() for column in columns if column.name in keep)
    keeps_label = any((keys == truth.as_categories()).all() for keys in kept)
    return Source(
        columns=columns,
        label=truth,
        classes_of=functools.partial(_classes_of, table.take([label]), plan.pool),
        keep=keep,
        ignored=features.table_columns(table, sorted(spelled(options.ignore))),
        day_first=options.day_first,
        groups=groups,
        named=labels,
        waive=[*options.waive, *["leaks"] * keeps_label],
    )


def _classes_of(labels: Table, kind: object, rows: Integers) -> tuple[list[str], Integers]:
    """The classes of `rows`, as those rows spell them, and every row's place among the classes."""
    seen = read_classes(labels.rows(rows))[1]
    codes, names = read_classes(labels, seen)
    if len(names) < 2 or (len(seen) < 2 and kind != "mixed"):
        remedy = "raise --set-aside" if len(names) > 1 else "a vote needs two classes or more"
        raise labels.error(f"every row set aside is labelled {seen[0]!r}: {remedy}")
    # The mixed vote starts on few rows, among which even true classes may seldom repeat.
    if len(seen) > max(20, len(rows) / 2) and (kind != "mixed" or len(names) > len(codes) / 3):
        raise labels.error(
            f"{labels.names[0]!r} has {len(names):,} values in {len(codes):,} rows, so it looks "
            "like a measurement or an identifier: --label must name a column of classes"
        )
    if kind == "stumps":  # Each pair of classes has a stump at least.
        n_pairs = len(seen) * (len(seen) - 1) // 2
        check_size(len(codes) - len(rows), n_pairs, arrays.MAX_ENTRIES)
    return seen, codes[:, 0].astype(np.int64)
