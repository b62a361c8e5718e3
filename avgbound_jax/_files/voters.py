"""Voters' predictions, from a table with a column a voter or from an .npz file."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from avgbound_jax import _cells as cells
from avgbound_jax._certificates.votes.ballots import Screened
from avgbound_jax._certificates.votes.constructors import hard_votes, real_votes
from avgbound_jax._certificates.votes.doubts import noting
from avgbound_jax._doubts import waivers
from avgbound_jax._files import arrays, features, screening
from avgbound_jax._files.archive import read_archive
from avgbound_jax._files.classes import read_classes
from avgbound_jax._files.disk import FileError
from avgbound_jax._files.rule import Answers, Rule
from avgbound_jax._files.sample import FileVotes, Recipe, read_groups, read_labelled, with_positive
from avgbound_jax._files.strays import check_voters
from avgbound_jax._files.table import Table, listed
from avgbound_jax._fitting.screening import check_ids, may_be_id
from avgbound_jax._types import Floats, Integers


def read_votes(
    path: Path,
    recipe: Recipe,
    *,
    ignore: Collection[str] = (),
    keep: Collection[str] = (),
    waive: Collection[str] = (),
) -> FileVotes:
    """The votes in a file. What `recipe` leaves open is filled in from the file."""
    if arrays.is_archive(path):
        if ignore or keep:
            raise FileError(path, "--ignore and --keep name a table's columns, and this is an npz")
        found = _waiving(read_archive(path, recipe, waive), waive)
    else:
        found = _read_columns(path, recipe, ignore, keep, waive)
    # A fingerprint covers the classes' indices, and not their names.
    saved, classes = recipe.classes, found.recipe.classes
    if saved and classes and _keys(saved, recipe) != _keys(classes, recipe):
        problem = f"its classes are {listed(classes)}, and the saved vote's are {listed(saved)}"
        raise FileError(path, f"{problem}: this is another file, or the vote was edited")
    return found


def _keys(classes: Sequence[str], recipe: Recipe) -> list[str]:
    return list(classes if recipe.dialect.match == "exact" else map(cells.key, classes))


def _read_columns(
    path: Path,
    recipe: Recipe,
    ignore: Collection[str],
    keep: Collection[str],
    waive: Collection[str],
) -> FileVotes:
    table, label = read_labelled(path, recipe)
    recipe, groups = dataclasses.replace(recipe, dialect=table.dialect), read_groups(table, recipe)
    ids = features.table_columns(
        table,
        [
            x
            for x in table.names
            if table.names.count(x) == 1 and may_be_id(x) and x != table.names[label]
        ],
    )
    waived = check_ids(ids, waivers(waive), groups, {table.names[table.column(x)] for x in keep})
    if recipe.columns is None:
        ignore = [*ignore, *filter(None, [recipe.group])]
        columns = screening.input_columns(table, label, ignore, keep)
        recipe = dataclasses.replace(recipe, columns=tuple(table.names[c] for c in columns))
    else:
        columns, keep = [table.column(name) for name in recipe.columns], recipe.columns
    if recipe.positive is not None:
        return _waiving(
            _real_sample(table.take(columns), table.take([label]), recipe, groups), waived
        )
    chosen = table.take([*columns, label])
    codes, classes = read_classes(_without_gaps(chosen, recipe))
    waived = waivers(waived, check_voters(chosen, codes, classes, keep, waived))
    votes = hard_votes(codes[:, :-1], codes[:, -1])
    votes = votes._with([classes[cast(int, code)] for code in votes._spelled], groups)
    recipe = dataclasses.replace(recipe, classes=tuple(classes))
    return _waiving(FileVotes(votes, recipe, table.notes), waived)


def _waiving(sample: FileVotes, waived: Collection[str]) -> FileVotes:
    votes = dataclasses.replace(sample.votes, _screened=Screened(waivers(waived)))
    return sample._replace(votes=votes)


def vote_on_table(voters: Table, recipe: Recipe, rule: Rule) -> Answers:
    """The vote's class on each row of a table that holds just the voters."""
    if recipe.positive is not None:
        voters.notes.extend(positive_notes(recipe))
        return vote_on_array(_outputs(voters, recipe), recipe, rule)
    codes, classes = read_classes(_without_gaps(voters, recipe), recipe.classes)
    if recipe.classes and (unknown := classes[len(recipe.classes) :]):
        voters.notes.append(f"the certified rows had no {listed(unknown)}")
    return rule.on_choices(codes, classes)


def vote_on_array(predictions: np.ndarray, recipe: Recipe, rule: Rule) -> Answers:
    """The vote's class on each row of (m, M) predictions."""
    if recipe.positive is None:
        votes = hard_votes(predictions, predictions[:, 0])
        names = np.array(votes._class_names, predictions.dtype).astype(str).tolist()
        return rule.on_choices(votes._read(slice(None)), names)
    margins = real_votes(predictions, np.ones(len(predictions))).margins(rule.weights)
    totals = 0.5 + np.outer(margins, [-0.5, 0.5])
    return rule.on_totals(totals, [_negative(recipe), recipe.positive])


def positive_notes(recipe: Recipe) -> list[str]:
    """What the negative class of real-valued voters means, to go with their predictions."""
    if recipe.positive is None:
        return []
    return [
        f"the bound is for {recipe.positive!r} against the rest, so {_negative(recipe)!r} stands "
        "for any other class"
    ]


def _negative(recipe: Recipe) -> str:
    return next((c for c in recipe.classes if c != recipe.positive), f"not {recipe.positive}")


def _without_gaps(table: Table, recipe: Recipe) -> Table:
    """The table with every missing cell made empty, which no label is."""
    if not recipe.abstain:
        remedy = "is missing: fill it in, or pass --abstain to count it as a wrong vote"
        table.refuse(table.missing[table.codes], remedy, ignorable=True)
    texts = ["" if gap else text for text, gap in zip(table.texts, table.missing, strict=True)]
    return dataclasses.replace(table, texts=texts)


def _outputs(voters: Table, recipe: Recipe) -> Floats:
    """Real-valued voters' outputs. An abstention is 0."""
    voters = _without_gaps(voters, recipe)
    outputs = np.where(voters.missing, 0, voters.numbers)[voters.codes]
    voters.refuse(
        ~(abs(outputs) <= 1), "is not a number in [-1, 1], as --positive requires", ignorable=True
    )
    return outputs


def _real_sample(
    voters: Table, labels: Table, recipe: Recipe, groups: Integers | None
) -> FileVotes:
    codes, classes = read_classes(labels)
    truth = np.array(classes)[codes[:, 0]]
    recipe = with_positive(labels.path, recipe, classes)
    outputs = _outputs(voters, recipe)
    with noting(voters.notes):
        votes = real_votes(outputs, truth, positive=recipe.positive, groups=groups)
    return FileVotes(votes, recipe, voters.notes)
