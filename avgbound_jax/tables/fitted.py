"""A vote fitted on a file: how it is made, how its recipe saves it, and its votes on rows."""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from avgbound_jax._types import Integers
from avgbound_jax.learners.pools.stumps import StumpPool
from avgbound_jax.tables import layout, samples
from avgbound_jax.tables.columns import Source
from avgbound_jax.tables.features import Feature, Frame, read_frame
from avgbound_jax.tables.fitting import builders
from avgbound_jax.tables.fitting.builders import Average, QuestionTrees, Stumps, is_tree
from avgbound_jax.tables.fitting.goal import Certificates
from avgbound_jax.tables.fitting.pipeline import FittedVote, Plan
from avgbound_jax.tables.mixed.vote import MixedVote
from avgbound_jax.tables.reading import typed
from avgbound_jax.tables.reading.table import Table, listed
from avgbound_jax.tables.samples import FileVotes, Recipe, read_classes, read_groups, read_labelled


def _with_vote(recipe: Recipe, vote: FittedVote) -> Recipe:
    form, is_mixed = vote.voters.pool.to_dict(), isinstance(vote.voters, Average)
    return dataclasses.replace(
        recipe,
        classes=tuple(vote.classes),
        pool=None if is_mixed else form,
        trees=getattr(vote.voters, "trees", None),
        set_aside=vote.spent,
        features=vote.features,
        mixed=form if is_mixed else None,
        factors=getattr(vote.voters, "factors", None),
        soft=getattr(vote.voters, "soft", False),
    )


def load_voters(recipe: Recipe) -> Stumps | QuestionTrees | Average:
    """The recipe's voters. Raises `ValueError` if they are damaged."""
    names, n_classes = tuple(f.name for f in recipe.features or ()), len(recipe.classes)
    if recipe.mixed is not None and names and recipe.set_aside is not None:
        factors = np.ones(n_classes) if recipe.factors is None else recipe.factors
        if factors.shape != (n_classes,) or not ((factors > 0) & (factors <= 1)).all():
            raise ValueError("it needs a factor in (0, 1] for each class")
        vote = MixedVote.from_dict(recipe.mixed, len(names), n_classes)
        return Average(vote, factors=recipe.factors, soft=recipe.soft)
    pool = StumpPool.from_dict(recipe.pool or {})
    sound = all(is_tree(tree, len(pool.questions), n_classes) for tree in recipe.trees or ())
    if not (pool.names and sound) or recipe.set_aside is None or names not in ((), pool.names):
        raise ValueError("its voters are incomplete")
    return QuestionTrees(pool, recipe.trees) if recipe.trees else Stumps(pool, recipe.classes)


def needed_features(recipe: Recipe) -> list[Feature]:
    """The features that a file must have. A file of version 1 shows them by its questions."""
    if recipe.mixed is not None:
        return list(recipe.features or ())
    pool = StumpPool.from_dict(recipe.pool or {})
    asked: dict[int, list] = {question.column: [] for question in pool.questions}
    for column, test, value in pool.questions:
        asked[column] += [value] * (test != "missing")
    if recipe.features:
        return [recipe.features[column] for column in asked]
    return [
        Feature((pool.names or ())[column], "category", tuple(values))
        if all(isinstance(value, str) for value in values)
        else Feature((pool.names or ())[column], "number")
        for column, values in asked.items()
    ]


def read_fitted(path: Path, recipe: Recipe) -> FileVotes:
    """The votes of a fitted vote's voters on the rows of its table that were not set aside."""
    table, label = read_labelled(path, recipe)
    rows = np.setdiff1d(np.arange(len(table.codes)), np.asarray(recipe.set_aside))
    if not len(rows):
        raise table.error("the table has no row beside those set aside")
    voters, needed = load_voters(recipe), needed_features(recipe)
    if recipe.features is None:  # Version 1 took no other spelling for true or false.
        needed = [dataclasses.replace(feature, categories=()) for feature in needed]
    with table.pointing_at_cells():
        frame = read_frame(needed, table.as_columns(f.name for f in needed), rows)
    codes, classes = read_classes(table.take([label]), recipe.classes)
    if (groups := read_groups(table, recipe)) is not None:
        if np.isin(groups[rows], np.delete(groups, rows)).any():
            raise table.error("a group has both rows that were set aside and rows that are counted")
        groups = groups[rows]
    frame, labels = widened(frame, recipe), codes[rows, 0]
    votes = builders.count_votes(voters, frame, labels, classes, groups, typed.MAX_ENTRIES)
    return FileVotes(votes, recipe, table.notes)


def widened(frame: Frame, recipe: Recipe) -> Frame:
    """The frame, with zeros for the columns that a pool names and never asks about."""
    unasked = dict.fromkeys((recipe.pool or {}).get("names", ()), np.zeros(frame.n_rows))
    return dataclasses.replace(frame, arrays=unasked | frame.arrays)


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
    with table.pointing_at_cells():
        vote = plan.fit(_source(table, label, recipe, plan, options), typed.MAX_ENTRIES)
    table.check_mark(vote.spent)
    table.add_notes(vote.notes)
    layout.note_reading(table, vote.features)
    if unseen := read_classes(table.take([label]), vote.classes)[1][len(vote.classes) :]:
        table.notes.append(f"no row set aside is labelled {listed(unseen)}, so no voter says that")
    recipe = _with_vote(dataclasses.replace(recipe, dialect=table.dialect), vote)
    return vote.certificates, FileVotes(vote.votes, recipe, table.notes)


def _source(table: Table, label: int, recipe: Recipe, plan: Plan, options: TableOptions) -> Source:
    def labels(seen: Sequence[str] = ()) -> list[Any]:
        classes = read_classes(table.take([label]), seen)[1]
        return samples.as_labels(classes, plan.goal, table.dialect.match)

    samples.require_classes(table.path, labels(), plan.goal)
    groups, ignore = read_groups(table, recipe), [*options.ignore, *filter(None, [recipe.group])]
    # The spent rows decide which of the named columns are ids.
    chosen = layout.input_columns(table, label, ignore, options.keep, lambda column: None)
    return Source(
        columns=layout.feature_columns(table, chosen, options.categorical),
        label=table.as_column(label),
        classes_of=functools.partial(_classes_of, table.take([label]), plan.pool),
        keep=layout.names_in(table, options.keep),
        categorical=layout.names_in(table, options.categorical),
        ignored=layout.other_columns(table, [label, *chosen]),
        day_first=options.day_first,
        groups=groups,
        named=labels,
        waive=options.waive,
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
        builders.check_size(len(codes) - len(rows), n_pairs, typed.MAX_ENTRIES)
    return seen, codes[:, 0].astype(np.int64)
