"""A saved vote applied to a file of new rows: an answer for each, which rests on that row alone."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from avgbound_jax import _text
from avgbound_jax._types import Floats
from avgbound_jax.certificates.votes.kinds import against_first, majority_vote, real_votes
from avgbound_jax.tables import fitted, layout, voter_files
from avgbound_jax.tables.features import Feature, Frame, read_new_frame
from avgbound_jax.tables.fitting.builders import Average, in_blocks
from avgbound_jax.tables.fitting.goal import ABSTAINS, Goal, class_totals
from avgbound_jax.tables.reading import typed
from avgbound_jax.tables.reading.reader import Reader
from avgbound_jax.tables.reading.table import FileError, Table, listed
from avgbound_jax.tables.samples import Recipe, as_labels, read_classes

_BY_POSITION = "the voters are matched by position, since {} has no names for them"


Answers = list[str | None]  # None is an abstention.


class Rule(NamedTuple):
    """The voters' `weights`, the `goal` that was certified, and how spellings `match`."""

    weights: Floats
    goal: Goal
    match: str | None

    def on_choices(self, choices: np.ndarray, classes: Sequence[str]) -> Answers:
        """The answers of voters whose (m, M) `choices` are places among `classes`."""
        if self.goal.needs_leads:
            return self.on_totals(class_totals(choices, self.weights, len(classes)), classes)
        return [classes[place] for place in majority_vote(choices, self.weights)]

    def on_totals(self, totals: Floats, classes: Sequence[str]) -> Answers:
        """The answers where `classes` have these (m, C) weights in the vote."""
        labels = as_labels(classes, self.goal, self.match)
        absent = [label for label in self.goal.labels if label not in labels]
        places = self.goal.decide(np.pad(totals, [(0, 0), (0, len(absent))]), labels + absent)
        names = [*classes, *map(str, absent)]
        return [None if place == ABSTAINS else names[place] for place in places]


class Predictions(NamedTuple):
    """The vote's `classes`, one a row; the `copied` columns; and `notes` on the reading."""

    classes: Answers
    copied: dict[str, list[str]]
    notes: list[str]


def predict_file(
    path: Path,
    recipe: Recipe,
    rule: Rule,
    *,
    array: str,
    copy: Sequence[str],
    day_first: bool | None,
) -> Predictions:
    """The vote on a table of features or of voters, or on one `array` of an .npz file."""
    if typed.is_archive(path):
        if recipe.is_fitted or copy:
            raise FileError(path, "a fitted vote, and --copy, need a table and not an .npz file")
        return _on_archive(path, recipe, rule, array)
    needed = fitted.needed_features(recipe) if recipe.is_fitted else []
    names = [feature.name for feature in needed] if recipe.is_fitted else recipe.columns
    table = _read(path, recipe, names, copy)
    if recipe.is_fitted:
        rows = table.take([table.column(feature.name) for feature in needed])
        rows = _with_own_marks(rows, [j for j, f in enumerate(needed) if _is_numeric(f)], recipe)
        classes = _on_features(rows, needed, recipe, rule, day_first)
    else:
        rows = table.take(_voter_columns(table, recipe, len(rule.weights), copy))
        if recipe.positive is not None or _are_numbers(recipe.classes):
            rows = _with_own_marks(rows, list(range(len(rows.names))), recipe)
        blank = rows.blank_rows()
        rows = rows.rows(np.flatnonzero(~blank))
        classes = _on_voters(rows, recipe, rule) if len(rows.lines) else []
        if blank.any():
            table.notes.append(f"line {table.lines[blank][0]} has no votes, and so no prediction")
    lines = sorted([*table.lines.tolist(), *table.header_lines])
    copied = {}
    for column in map(table.column, copy):
        texts = (str(table.texts[code]) for code in table.codes[:, column])
        copied[table.names[column]] = [text or "" for text in _on_lines(lines, table, texts)]
    if "prediction" in copied:
        raise table.error("--copy cannot take 'prediction', which names the output's own column")
    return Predictions(_on_lines(lines, rows, classes), copied, table.notes)


def _read(path: Path, recipe: Recipe, names: Sequence[str] | None, copy: Sequence[str]) -> Table:
    """The columns `names`, or all for None, and those to `copy`. A doubtful row gets a note."""
    decimal = recipe.dialect.decimal or recipe.dialect.saved_decimal
    dialect = dataclasses.replace(recipe.dialect, decimal=decimal)
    if names is None:
        table = Reader(path, dialect, [recipe.label, *copy], "new rows by position").read()
        table = dataclasses.replace(table, needed=table.names)
    else:
        table = Reader(path, dialect, [*names, *copy], "new rows").read()
    if inner := [line for line in table.blank_lines if line < table.lines[-1]]:
        table.notes.append(f"an empty line, such as line {inner[0]}, is no row")
    for row, doubt in itertools.islice(layout.doubtful_rows(table), 3):
        table.notes.append(f"line {table.lines[row]} {doubt}, but was read like any other row")
    return table


def _on_lines(lines: list[int], table: Table, values: Iterable[str | None]) -> Answers:
    """The `values` of the table's rows on their `lines`, with None on every other line."""
    return list(map(dict(zip(table.lines.tolist(), values, strict=True)).get, lines))


def _is_numeric(feature: Feature) -> bool:
    """Whether the feature is numbers, or categories that are all numbers."""
    is_listed = bool(feature.categories) and not feature.open_ended
    return feature.kind == "number" or (is_listed and _are_numbers(feature.categories))


def _are_numbers(names: Sequence[str]) -> bool:
    return all(_text.numeral(name, ".") for name in names if name)


def _with_own_marks(table: Table, columns: list[int], recipe: Recipe) -> Table:
    """The table with each number in `columns` that needs the other decimal mark read by that one.

    A number such as 1.234, which either mark reads, goes by the vote's mark. Where other rows cast
    doubt on that it is refused, since they may not change its value.
    """
    if recipe.dialect.decimal:
        return table
    part, other = table.take(columns), "." if table.mark == "," else ","
    unread = np.flatnonzero(np.isnan(part.numbers)).tolist()
    foreign = {c: text for c in unread if (text := _text.numeral(part.texts[c], other))}
    remedy = "pass --decimal comma or --decimal point"
    if not foreign:
        if table.dialect.decimal is None and any("," in text for text in part.texts):
            marks = np.array(list(map(_text.mark_of, part.texts)), object)
            doubtful = (marks == "either") & ("point" not in marks)
            part.refuse(doubtful[part.codes], f"may hold a decimal or a thousands comma: {remedy}")
        return table
    example = part.texts[next(iter(foreign))]
    readings = ([_text.numeral(text, mark) for mark in ".,"] for text in part.texts)
    doubtful = np.array([bool(a and b) and float(a or 0) != float(b or 0) for a, b in readings])
    problem = f"may be read in two ways, and {example!r} has another decimal mark than the vote"
    part.refuse(doubtful[part.codes], f"{problem}: {remedy}")
    mark = "comma" if other == "," else "point"
    table.notes.append(f"read numbers such as {example!r} with a decimal {mark}")
    texts = [_text.Number(foreign[c]) if c in foreign else t for c, t in enumerate(part.texts)]
    codes = table.codes.copy()
    codes[:, columns] = part.codes + len(table.texts)
    return dataclasses.replace(table, texts=[*table.texts, *texts], codes=codes)


def _voter_columns(table: Table, recipe: Recipe, n_voters: int, copy: Sequence[str]) -> list[int]:
    if recipe.columns is not None:
        return [table.column(name) for name in recipe.columns]
    columns = layout.input_columns(table, table.find(recipe.label), copy, ())
    if len(columns) != n_voters:
        raise table.error(
            f"the vote has {n_voters:,} unnamed voters, and the table {len(columns):,}"
        )
    table.notes.append(_BY_POSITION.format("the saved vote"))
    return columns


def _on_archive(path: Path, recipe: Recipe, rule: Rule, array: str) -> Predictions:
    (values,) = typed.read_arrays(path, [array])
    if values.shape[1:] != rule.weights.shape:
        raise FileError(
            path, f"{array!r} must have shape (rows, {len(rule.weights)}), got {values.shape}"
        )
    notes = [] if recipe.columns is None else [_BY_POSITION.format("an .npz file")]
    notes += _positive_notes(recipe)
    return Predictions(_on_array(values, recipe, rule), {}, notes)


def _on_features(
    table: Table, needed: list[Feature], recipe: Recipe, rule: Rule, day_first: bool | None
) -> Answers:
    """A fitted vote's class on each row of a table that holds the `needed` features."""
    voters = fitted.load_voters(recipe)
    with table.pointing_at_cells():
        frame, notes = read_new_frame(needed, table.as_columns(f.name for f in needed), day_first)
    table.add_notes(notes)
    layout.note_reading(table, needed)

    def answers(rows: Frame) -> np.ndarray:
        if isinstance(voters, Average):
            return np.array(rule.on_totals(voters.probabilities(rows), recipe.classes), object)
        return np.array(rule.on_choices(voters.choices(rows), recipe.classes), object)

    return in_blocks(answers, fitted.widened(frame, recipe)).tolist()


def _on_voters(voters: Table, recipe: Recipe, rule: Rule) -> Answers:
    """The vote's class on each row of a table that holds just the voters."""
    if recipe.positive is not None:
        voters.notes.extend(_positive_notes(recipe))
        return _on_array(voter_files.real_outputs(voters, recipe), recipe, rule)
    codes, classes = read_classes(voter_files.without_gaps(voters, recipe), recipe.classes)
    if recipe.classes and (unknown := classes[len(recipe.classes) :]):
        voters.notes.append(f"the certified rows had no {listed(unknown)}")
    return rule.on_choices(codes, classes)


def _on_array(predictions: np.ndarray, recipe: Recipe, rule: Rule) -> Answers:
    """The vote's class on each row of (m, M) predictions."""
    if recipe.positive is None:
        votes = against_first(predictions)
        names = np.array(votes.class_names, predictions.dtype).astype(str).tolist()
        return rule.on_choices(votes.read(slice(None)), names)
    margins = real_votes(predictions, np.ones(len(predictions))).margins(rule.weights)
    totals = 0.5 + np.outer(margins, [-0.5, 0.5])
    return rule.on_totals(totals, [_negative(recipe), recipe.positive])


def _positive_notes(recipe: Recipe) -> list[str]:
    """What the negative class of real-valued voters means, to go with their predictions."""
    if recipe.positive is None:
        return []
    return [
        f"the bound is for {recipe.positive!r} against the rest, so {_negative(recipe)!r} stands "
        "for any other class"
    ]


def _negative(recipe: Recipe) -> str:
    return next((c for c in recipe.classes if c != recipe.positive), f"not {recipe.positive}")
