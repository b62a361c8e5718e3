"""A labelled sample from a file, and the recipe that reads it again."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from avgbound_jax import _cells as cells
from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._files import screening
from avgbound_jax._files.classes import check_labels
from avgbound_jax._files.disk import FileError
from avgbound_jax._files.reader import read_table
from avgbound_jax._files.table import Dialect, Table, listed
from avgbound_jax._fitting.features import Feature
from avgbound_jax._types import Floats, Integers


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
    table = read_table(path, recipe.dialect, [recipe.label], inputs)
    label = table.column(recipe.label)
    if not inputs:  # A saved vote's rows were checked when it was made, and its digest holds them.
        screening.check_rows(table.used())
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


def with_positive(path: Path, recipe: Recipe, classes: Sequence[str]) -> Recipe:
    """The recipe with its positive class spelled as the labels spell it."""
    wanted = str(recipe.positive)
    same = [name for name in classes if cells.key(name) == cells.key(wanted)]
    if not same and len(classes) > 1:
        raise FileError(path, f"--positive {wanted!r} is not among the labels {listed(classes)}")
    positive = same[0] if len(same) == 1 else wanted
    return dataclasses.replace(recipe, classes=tuple(classes), positive=positive)
