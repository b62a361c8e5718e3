"""Voters' predictions and weights, from a table with a column a voter or from an .npz file."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

import msgspec
import numpy as np

from avgbound_jax import _text
from avgbound_jax._doubts import waivers
from avgbound_jax._types import Floats, Mask
from avgbound_jax.certificates.votes.ballots import Screened, Votes
from avgbound_jax.certificates.votes.doubts import may_be_id, noting, screen
from avgbound_jax.certificates.votes.kinds import hard_votes, real_votes
from avgbound_jax.tables import layout, samples, screening
from avgbound_jax.tables.columns import Column, column_of
from avgbound_jax.tables.reading import reader, typed
from avgbound_jax.tables.reading.table import FileError, Table, listed, read_text
from avgbound_jax.tables.samples import FileVotes, Recipe, read_classes

_TRUTH = re.compile(r"y|y.?(test|val|train)|(?!.*pred).*(true|truth|actual|target|label|gold).*")
_REAL = "or pass --positive CLASS if voters give numbers in [-1, 1]"


def check_voters(
    table: Table,
    codes: np.ndarray,
    classes: list[str],
    keep: Collection[str],
    waived: Collection[str],
) -> list[str]:
    """Checks voters against the labels in the last column. `codes` index `classes`.

    It returns "leaks" as a waiver if a voter that looks like a copy of the label was let through.
    """
    votes, labels = codes[:, :-1], codes[:, -1]
    checked = ~np.isin(np.arange(votes.shape[1]), [table.column(name) for name in keep])
    usual = np.isin(np.arange(len(classes)), labels) | np.array([not name for name in classes])
    foreign = ~usual[votes]
    if foreign.any():
        _check_kind(table, foreign & checked)
        _check_classes(table, codes, foreign & checked)
        unknown = listed([classes[code] for code in np.unique(votes[foreign])])
        table.notes.append(
            f"no row is labelled {unknown}, so {np.count_nonzero(foreign):,} of the "
            f"{foreign.size:,} votes count as wrong"
        )
    perfect = np.flatnonzero((votes == labels[:, None]).all(axis=0))
    if "leaks" not in waived:
        _check_perfect(table, [table.names[column] for column in perfect if checked[column]])
    return ["leaks"] * any(_TRUTH.fullmatch(_text.fold(table.names[column])) for column in perfect)


def _check_kind(table: Table, foreign: Mask) -> None:
    """Refuses a vote that is not a whole number, where all the labels are."""
    fractions = table.numbers - np.floor(np.where(np.isinf(table.numbers), np.nan, table.numbers))
    if (fractions[table.codes[:, -1]] == 0).all():
        table.refuse(
            foreign & (fractions != 0)[table.codes[:, :-1]],
            f"is not a whole number like the labels: correct it, --ignore its column, {_REAL}",
        )


def _check_classes(table: Table, codes: np.ndarray, foreign: Mask) -> None:
    """A few votes may be for a class that no label has. Most of a column or a table may not."""
    votes, labels = codes[:, :-1], codes[:, -1]
    n_holders = np.bincount(np.concatenate([np.unique(column) for column in codes.T]))
    private = (foreign & (n_holders == 1)[votes]).mean(axis=0) > 0.5
    unrelated = foreign.all(axis=0) & (votes != votes[0]).any(axis=0)
    respelled = foreign.mean() > 0.2 and np.isin(labels, votes, invert=True).mean() > 0.2
    examples = listed([table.texts[code] for code in np.unique(table.codes[:, -1])], 3)
    table.refuse(
        foreign & (private | unrelated | respelled),
        f"is unlike the labels ({examples}): spell the classes alike, --ignore its column "
        f"(--keep insists on it), {_REAL}",
    )


def _check_perfect(table: Table, names: list[str]) -> None:
    """A voter may be right on every row, unless it is also named like the truth."""
    for name in names:
        if _TRUTH.fullmatch(_text.fold(name)):
            raise layout.copy_error(table, name)
    if names and len(table.codes) >= screening.ENOUGH_ROWS:
        table.notes.append(
            f"right on every row: {listed(names)}; a copy of the label, or a voter trained on "
            "these rows, voids the certificate"
        )


_TEST_ARRAYS = ("test_predictions", "test_labels")
_MASK = re.compile("held|hold|oob|bag|mask", re.IGNORECASE)


def read_archive(path: Path, recipe: Recipe, waive: Collection[str]) -> FileVotes:
    """The votes in `predictions`, `labels` and `heldout`, and in the test arrays if present."""
    names = typed.array_names(path)
    label = "labels" if recipe.label == "label" and "label" not in names else recipe.label
    wanted = ["predictions", label, *{"heldout"}.intersection(names)]
    predictions, labels, *heldout = typed.read_arrays(path, wanted)
    groups = None if recipe.group is None else typed.read_arrays(path, [recipe.group])[0]
    others = [name for name in names if name not in (*wanted, recipe.group, *_TEST_ARRAYS)]
    # Without its mask, a bagged vote would be certified on its own training rows.
    if not heldout and (masks := list(filter(_MASK.search, others))):
        problem = f"{masks[0]!r} looks like an out-of-bag mask: call it 'heldout', or remove it"
        raise FileError(path, problem)
    if recipe.positive is not None:
        recipe = _with_positive(path, recipe, np.unique(labels).astype(str).tolist())
    notes = [f"left out the arrays {listed(others)}"] * bool(others)
    notes += ["pass --group groups to count groups in place of rows"] * ("groups" in others)
    tested = set(_TEST_ARRAYS) <= set(names)
    with noting(notes):
        votes = _votes(path, recipe, predictions, labels, *heldout).having(groups=groups)
        test = _votes(path, recipe, *typed.read_arrays(path, _TEST_ARRAYS)) if tested else None
    votes = _screened(votes, _row_arrays(path, others, labels.shape), waive)
    if test is not None and test.n_voters != votes.n_voters:
        raise FileError(path, f"test_predictions must have {votes.n_voters} voters too")
    return FileVotes(votes, recipe, list(dict.fromkeys(notes)), test)


def _row_arrays(path: Path, names: Sequence[str], shape: tuple[int, ...]) -> Iterator[Column]:
    """The arrays with a value for each row. One that cannot be read matters only if it is an id."""
    for name in names:
        with contextlib.suppress(*[] if may_be_id(name) else [FileError]):
            if (cells := typed.read_arrays(path, [name])[0]).shape in (shape, (*shape, 1)):
                yield column_of(name, cells.ravel())


def _screened(
    votes: Votes, others: Iterable[Column], waive: Collection[str], keep: Collection[str] = ()
) -> Votes:
    """The votes, once the doubts have seen them beside the file's `others` columns."""
    ids = {} if "repeated_ids" in waive else {x.name: screening.ordered(x) for x in others}
    return screen(dataclasses.replace(votes, screened=Screened(ids=ids)), waive, keep)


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


def read_votes(
    path: Path,
    recipe: Recipe,
    *,
    ignore: Collection[str] = (),
    keep: Collection[str] = (),
    waive: Collection[str] = (),
) -> FileVotes:
    """The votes in a file. What `recipe` leaves open is filled in from the file."""
    if typed.is_archive(path):
        if ignore or keep:
            raise FileError(path, "--ignore and --keep name a table's columns, and this is an npz")
        found = read_archive(path, recipe, waive)
    else:
        found = _read_columns(path, recipe, ignore, keep, waive)
    # A fingerprint covers the classes' indices, and not their names.
    saved, classes, match = recipe.classes, found.recipe.classes, recipe.dialect.match
    old, new = ([samples.saved_key(x, match) for x in names] for names in (saved, classes))
    if old and new and old != new:
        problem = f"its classes are {listed(classes)}, and the saved vote's are {listed(saved)}"
        raise FileError(path, f"{problem}: this is another file, or the vote was edited")
    return found


def _read_columns(
    path: Path,
    recipe: Recipe,
    ignore: Collection[str],
    keep: Collection[str],
    waive: Collection[str],
) -> FileVotes:
    table, label = samples.read_labelled(path, recipe)
    recipe = dataclasses.replace(recipe, dialect=table.dialect)
    groups, kept = samples.read_groups(table, recipe), layout.names_in(table, keep)
    if recipe.columns is None:
        ignore = [*ignore, *filter(None, [recipe.group])]
        columns = layout.input_columns(table, label, ignore, keep)
        recipe = dataclasses.replace(recipe, columns=tuple(table.names[c] for c in columns))
    else:
        columns, keep = [table.column(name) for name in recipe.columns], recipe.columns
    # A voter is no id, unless it is named like one.
    voters = [place for place in columns if not may_be_id(table.names[place])]
    others = layout.other_columns(table, [label, *voters])
    if recipe.positive is not None:
        codes, classes = read_classes(table.take([label]))
        recipe = _with_positive(path, recipe, classes)
        outputs, truth = real_outputs(table.take(columns), recipe), np.array(classes)[codes[:, 0]]
        with noting(table.notes):
            votes = real_votes(outputs, truth, positive=recipe.positive, groups=groups)
    else:
        chosen = table.take([*columns, label])
        codes, classes = read_classes(without_gaps(chosen, recipe))
        waive = waivers(waive, check_voters(chosen, codes, classes, keep, waive))
        votes = hard_votes(codes[:, :-1], codes[:, -1])
        votes = votes.having([classes[cast(int, code)] for code in votes.classes], groups)
        recipe = dataclasses.replace(recipe, classes=tuple(classes))
    return FileVotes(_screened(votes, others, waive, kept), recipe, table.notes)


def without_gaps(table: Table, recipe: Recipe) -> Table:
    """The table with every missing cell made empty, which no label is."""
    if not recipe.abstain:
        remedy = "is missing: fill it in, or pass --abstain to count it as a wrong vote"
        table.refuse(table.missing[table.codes], remedy, ignorable=True)
    texts = ["" if gap else text for text, gap in zip(table.texts, table.missing, strict=True)]
    return dataclasses.replace(table, texts=texts)


def real_outputs(voters: Table, recipe: Recipe) -> Floats:
    """Real-valued voters' outputs. An abstention is 0."""
    voters = without_gaps(voters, recipe)
    outputs = np.where(voters.missing, 0, voters.numbers)[voters.codes]
    voters.refuse(
        ~(abs(outputs) <= 1), "is not a number in [-1, 1], as --positive requires", ignorable=True
    )
    return outputs


def _with_positive(path: Path, recipe: Recipe, classes: Sequence[str]) -> Recipe:
    """The recipe with its positive class spelled as the labels spell it."""
    wanted = str(recipe.positive)
    same = [name for name in classes if _text.key(name) == _text.key(wanted)]
    if not same and len(classes) > 1:
        raise FileError(path, f"--positive {wanted!r} is not among the labels {listed(classes)}")
    positive = same[0] if len(same) == 1 else wanted
    return dataclasses.replace(recipe, classes=tuple(classes), positive=positive)


_MOST_TEXT = 8 * 2**20
_INLINE = re.compile(r"[\[(]?[-+\d.eE\s,]+[\])]?")


def read_weights(source: str, voters: Sequence[str] | None) -> np.ndarray:
    """Numbers from a list such as 1,2,1, from FILE.npy or FILE.npz[:ARRAY], or from text.

    Text holds one row or one column of numbers, in the voters' order or beside their names.
    """
    if not os.path.exists(source):
        some_number = any(_text.numeral(part, ".") for part in re.split("[][(),;]", source))
        if source != "-" and (_INLINE.fullmatch(source) or (some_number and "/" not in source)):
            return _numbers(Path(source[:40]), re.findall(r"[^][()\s,]+", source), "point")
        archive, _, name = source.rpartition(":")
        if typed.is_archive(Path(archive)):
            return typed.read_arrays(Path(archive), [name])[0]
    path = Path(source)
    if path.suffix.lower() == ".npy":
        return typed.read_array(path)
    if names := typed.array_names(path):
        if len(names) > 1 and "weights" not in names:
            raise FileError(path, f"say which array, as in {path}:{names[0]}")
        return typed.read_arrays(path, names if len(names) == 1 else ["weights"])[0]
    return _from_text(path, voters)


def _from_text(path: Path, voters: Sequence[str] | None) -> np.ndarray:
    grid = _grid(path)
    for lines in (grid, grid.T):
        if len(lines) == 1:
            return _numbers(path, _without_title(list(lines[0])))
    known = [_text.fold(name) for name in voters or ()]
    # Names beside numbers: in two rows, or in two columns that may have a header.
    for names, values in (lines for lines in (grid, grid.T, grid[1:].T) if len(lines) == 2):
        place = {_text.fold(name): index for index, name in enumerate(names)}
        if len(names) == len(known) and place.keys() == set(known):
            return _numbers(path, list(values))[[place[name] for name in known]]
        if list(names) == [str(index) for index in range(len(names))]:
            return _numbers(path, list(values))
    naming = f", or beside each of the names {listed(voters)}" if voters else ""
    raise FileError(path, f"expected one number a voter, in one row or one column{naming}")


def _grid(path: Path) -> np.ndarray:
    """The cells of delimited text, or of a JSON list or object."""
    text = read_text(path)[0].strip()
    if len(text) > _MOST_TEXT:
        limit = f"more than {_MOST_TEXT >> 20} MiB of text, which is the limit for weights"
        raise FileError(path, f"{limit}; an .npy file may hold more")
    rows: list[list]
    if text.startswith(("[", "{")):
        try:
            found = msgspec.json.decode(text, type=list[float | str] | dict[str, float | str])
        except msgspec.DecodeError as error:
            problem = "this is not JSON with one flat list or object of numbers"
            raise FileError(path, f"{problem}: {error}") from None
        rows = [list(found), list(found.values())] if isinstance(found, dict) else [found]
    else:
        separator = reader.find_separator(text, (), header=False)[0]
        rows = [row for _, row in reader.split(text, separator) if any(map(_text.tidy, row))]
    if len({len(row) for row in rows}) != 1 or not rows[0]:
        raise FileError(path, "its rows must hold numbers, and be of one length")
    return np.array([[_text.tidy(str(cell)) for cell in row] for row in rows], object)


def _without_title(texts: list[str]) -> list[str]:
    return texts[1:] if texts[0][:1].isalpha() and _text.fold(texts[0]) != "nan" else texts


def _numbers(path: Path, texts: list[str], decimal: str | None = None) -> np.ndarray:
    try:
        mark = "," if (decimal or _text.decimal_mark(texts)) == "comma" else "."
    except ValueError:
        raise FileError(path, "write these numbers with a decimal point and no commas") from None
    numerals = [_text.numeral(text, mark) for text in texts]
    if None in numerals:
        raise FileError(path, f"{texts[numerals.index(None)]!r:.40} is not a number")
    return np.array(numerals, float)
