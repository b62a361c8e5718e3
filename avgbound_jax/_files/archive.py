"""Voters' predictions in an .npz file."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._certificates.votes.constructors import hard_votes, real_votes
from avgbound_jax._certificates.votes.doubts import noting
from avgbound_jax._doubts import waivers
from avgbound_jax._files import arrays
from avgbound_jax._files.disk import FileError
from avgbound_jax._files.sample import FileVotes, Recipe, with_positive
from avgbound_jax._files.table import listed
from avgbound_jax._fitting.columns import column_of
from avgbound_jax._fitting.screening import check_ids, may_be_id

_TEST_ARRAYS = ("test_predictions", "test_labels")
_MASK = re.compile("held|hold|oob|bag|mask", re.IGNORECASE)


def read_archive(path: Path, recipe: Recipe, waive: Collection[str]) -> FileVotes:
    """The votes in `predictions`, `labels` and `heldout`, and in the test arrays if present."""
    names = arrays.array_names(path)
    label = "labels" if recipe.label == "label" and "label" not in names else recipe.label
    wanted = ["predictions", label, *{"heldout"}.intersection(names)]
    predictions, labels, *heldout = arrays.read_arrays(path, wanted)
    groups = None if recipe.group is None else arrays.read_arrays(path, [recipe.group])[0]
    others = [name for name in names if name not in (*wanted, recipe.group, *_TEST_ARRAYS)]
    # Without its mask, a bagged vote would be certified on its own training rows.
    if not heldout and (masks := list(filter(_MASK.search, others))):
        problem = f"{masks[0]!r} looks like an out-of-bag mask: call it 'heldout', or remove it"
        raise FileError(path, problem)
    if recipe.positive is not None:
        recipe = with_positive(path, recipe, np.unique(labels).astype(str).tolist())
    notes = [f"left out the arrays {listed(others)}"] * bool(others)
    notes += ["pass --group groups to count groups in place of rows"] * ("groups" in others)
    tested = set(_TEST_ARRAYS) <= set(names)
    with noting(notes):
        votes = _votes(path, recipe, predictions, labels, *heldout)._with(groups=groups)
        test = _votes(path, recipe, *arrays.read_arrays(path, _TEST_ARRAYS)) if tested else None
    # An array called `groups`, or like an id, says that the rows are not independent.
    named = [name for name in others if may_be_id(name)]
    ids = zip(named, arrays.read_arrays(path, named), strict=True)
    columns = [column_of(name, cells) for name, cells in ids if cells.shape == labels.shape]
    check_ids(columns, waivers(waive), votes._groups)
    if test is not None and test.n_voters != votes.n_voters:
        raise FileError(path, f"test_predictions must have {votes.n_voters} voters too")
    return FileVotes(votes, recipe, list(dict.fromkeys(notes)), test)


def _votes(
    path: Path,
    recipe: Recipe,
    values: np.ndarray,
    labels: np.ndarray,
    heldout: np.ndarray | None = None,
) -> Votes:
    try:
        if recipe.positive is not None:
            return real_votes(values, labels.astype(str), positive=recipe.positive, heldout=heldout)
        if values.dtype.kind == "f" and _fractional(values) and not _fractional(labels):
            raise ValueError("predictions are not classes: for numbers in [-1, 1] pass --positive")
        return hard_votes(values, labels, heldout=heldout)
    except (TypeError, ValueError) as error:
        raise FileError(path, str(error)) from None


def _fractional(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((values > np.floor(values)).any())
