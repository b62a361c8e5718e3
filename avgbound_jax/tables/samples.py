"""A labelled sample from a file: its classes, and the recipe that reads it again."""

import collections
import dataclasses
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avgbound_jax import _text
from avgbound_jax._types import Floats, Integers
from avgbound_jax.certificates.votes.ballots import Votes
from avgbound_jax.tables import layout
from avgbound_jax.tables.features import Feature
from avgbound_jax.tables.fitting.goal import Goal
from avgbound_jax.tables.reading.reader import Reader
from avgbound_jax.tables.reading.table import Dialect, FileError, Table, listed

# Spellings that may well be different classes: a and A, 01 and 1, 1.10 and 1.1.
_MAY_DIFFER = re.compile(r"(?!no$|ok$)[^\W\d]{1,2}|0\d+|\d+\.\d*[1-9]0+", re.IGNORECASE)


def read_classes(table: Table, known: Sequence[str] = ()) -> tuple[NDArray[np.integer], list[str]]:
    """Each cell's class index, and the classes' names: those `known`, then the others.

    The others are spelled as the last column mostly spells them, and ordered as by `hard_votes`.
    """
    keys, match = [table.key(text) for text in table.texts], table.dialect.match
    counts = np.bincount(table.codes[:, -1], minlength=len(keys))
    spelling = {keys[code]: str(table.texts[code]) for code in np.argsort(counts, kind="stable")}
    names = {saved_key(name, match): name for name in known}
    for key in sorted(spelling.keys() - names.keys(), key=lambda key: _order(key, spelling[key])):
        names[key] = spelling[key] if saved_key(spelling[key], match) == key else key
    place = {key: index for index, key in enumerate(names)}
    places = np.array([place[key] for key in keys], np.min_scalar_type(len(names)))
    return places[table.codes], list(names.values())


def is_ordered(classes: list[str]) -> bool:
    """Whether `read_classes` or NumPy could have put the classes in this order."""
    by_value = sorted(classes, key=lambda name: _order(_text.key(name), name))
    by_spelling = sorted(classes, key=lambda name: _order(name, name))  # As with --match exact.
    return classes in (by_value, by_spelling, sorted(classes))


def check_labels(labels: Table) -> None:
    """Refuses a one-column table with a gap, or with two spellings that may be two classes."""
    labels.refuse(
        labels.missing[labels.codes],
        "is a missing label: fill it in or delete the row (--missing says which values are gaps)",
    )
    spellings = collections.defaultdict(list)
    for text in labels.texts:
        spellings[labels.key(text)].append(text)
    for first, second, *rest in (texts for texts in spellings.values() if len(texts) > 1):
        if labels.dialect.match is None and any(map(_MAY_DIFFER.fullmatch, [first, second, *rest])):
            raise labels.error(
                f"the labels hold both {first!r} and {second!r}: pass --match exact if these are "
                "two classes, or --match loose if they are one"
            )
        if not _text.numeral(first, labels.mark):
            labels.notes.append(f"read the labels {first!r} and {second!r} as one class")
    _note_rare(labels, [texts[0] for texts in spellings.values() if len(texts) == 1])


def _note_rare(labels: Table, spellings: Collection[str]) -> None:
    """Notes the classes of one row, which are often typing errors."""
    counts = dict(zip(labels.texts, np.bincount(labels.codes[:, 0]), strict=True))
    rare = [text for text in spellings if counts[text] == 1]
    if rare and len(labels.codes) >= 5 * len(counts):
        labels.notes.append(f"only one row is labelled {listed(rare)}: check the spelling")


def saved_key(name: str, match: str | None) -> str:
    """What a saved class is compared by. Its decimal mark is a point, whatever the table's is."""
    return name if match == "exact" else _text.key(name)


def _is_number(key: str) -> bool:
    return _text.numeral(key, ".") == key


def _order(key: str, spelling: str) -> tuple[bool, float, str]:
    return (False, float(key), spelling) if _is_number(key) else (True, 0, spelling)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a file gave a certificate's votes, so that they can be made again or on new rows.

    Attributes:
        label: the column or array of true labels.
        columns: the columns of the voters, or of the features; None for an array.
        classes: the classes, as `predict` spells them.
        dialect: how the text was read.
        positive: the class that real-valued voters mean by +1.
        abstain: whether a voter's missing cell is an abstention.
        pool: for a fitted vote, the stumps, as `StumpPool.to_dict` gives them.
        trees: for a fitted vote of trees, their nodes, which ask the stumps' questions.
        set_aside: for a fitted vote, the rows that placed the voters, counting from 0.
        features: for a fitted vote, its columns' types. A file of version 1 has none.
        mixed: for a mixed vote, its models, as `MixedVote.to_dict` gives them.
        group: the column or array that names each row's group.
        factors: for a mixed vote aimed at a risk, what each class's probability is multiplied by.
        soft: whether a mixed vote was certified by its probabilities, as a threshold needs.
    """

    label: str = "label"
    columns: tuple[str, ...] | None = None
    classes: tuple[str, ...] = ()
    dialect: Dialect = dataclasses.field(default_factory=Dialect)
    positive: str | None = None
    abstain: bool = False
    pool: dict[str, Any] | None = None
    trees: tuple[Integers, ...] | None = None
    set_aside: Integers | None = None
    features: tuple[Feature, ...] | None = None
    mixed: dict[str, Any] | None = None
    group: str | None = None
    factors: Floats | None = None
    soft: bool = False

    @property
    def is_fitted(self) -> bool:
        """Whether `fit` made the voters, so that a file holds features and not their votes."""
        return self.pool is not None or self.mixed is not None


class FileVotes(NamedTuple):
    """A file's `votes`, their `recipe`, `notes` on the reading, and votes on `test` rows."""

    votes: Votes
    recipe: Recipe
    notes: list[str]
    test: Votes | None = None


def read_labelled(path: Path, recipe: Recipe) -> tuple[Table, int]:
    """A table whose rows are all labelled data, and its label's column."""
    features = [feature.name for feature in recipe.features or ()]
    inputs = recipe.columns or features or (recipe.pool or {}).get("names") or ()
    table = Reader(path, recipe.dialect, [recipe.label], inputs=inputs).read()
    label = table.column(recipe.label)
    if not inputs:  # A saved vote's rows were checked when it was made, and its digest holds them.
        layout.check_rows(table.used())
    check_labels(table.take([label]))
    return table, label


def read_groups(table: Table, recipe: Recipe) -> Integers | None:
    """Each row's group, numbered in the order of their names and not in that of the rows."""
    if recipe.group is None:
        return None
    if table.column(recipe.group) == table.column(recipe.label):
        raise table.error("--group and --label name the same column")
    ids = table.take([table.column(recipe.group)])
    ids.refuse(ids.missing[ids.codes], "is a missing group: fill it in or delete the row")
    keys = np.array([ids.key(text) for text in ids.texts], object)
    return np.unique(keys, return_inverse=True)[1][ids.codes[:, 0]].astype(np.int64)


def as_labels(classes: Iterable[Any], goal: Goal, match: str | None) -> list[Any]:
    """A file's classes as the goal's risks spell them, or else as `label_of` reads them."""
    asked = {saved_key(str(label), match): label for label in goal.labels}
    return [
        c if c is None else asked.get(saved_key(str(c), match), label_of(str(c))) for c in classes
    ]


def require_classes(path: Path, labels: Sequence[Any], goal: Goal) -> None:
    """Refuses a risk's class that the file lacks, which is most often a slip."""
    if unknown := [str(label) for label in goal.labels if label not in labels]:
        known = listed([str(label) for label in labels if label is not None])
        raise FileError(path, f"--risk names {listed(unknown)}, and the classes are {known}")


def label_of(text: str) -> int | str:
    """A whole number is that number, as Python would read it, so certificates pass between both."""
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,14}", text) else text
