"""The kinds of voter: how each is built from the spent rows, and how it votes on the others.

A tree is an (n, 2) array of nodes with its root first. A leaf is (-1, class). Any other node is
(question, child): a no leads to node `child`, and a yes to the one after it.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from avgbound_jax._text import date_text
from avgbound_jax._types import Floats, Integers, Mask
from avgbound_jax.certificates.votes.ballots import Votes
from avgbound_jax.certificates.votes.kinds import hard_votes, soft_votes
from avgbound_jax.learners.pools.stumps import Question, StumpPool, stump_pool
from avgbound_jax.tables.features import Feature, Frame
from avgbound_jax.tables.fitting.goal import Aim
from avgbound_jax.tables.mixed.encoding import LabelledRows
from avgbound_jax.tables.mixed.stacking import fit_mixed


def from_ranks(tree: Any, starts: Integers) -> Integers:
    """A scikit-learn tree whose feature j counts the yeses among the questions from `starts[j]`."""
    inner = tree.children_left >= 0
    order = np.append(0, np.c_[tree.children_left, tree.children_right][inner])
    question = starts[tree.feature.clip(0)] + tree.threshold.astype(np.int64)
    target = np.where(inner, 2 * inner.cumsum() - 1, tree.value[:, 0].argmax(1))
    return np.c_[np.where(inner, question, -1), target][order]


def tree_classes(nodes: Integers, answers: Mask) -> Integers:
    """The class index that the tree gives each row."""
    places, rows = np.zeros(len(answers), np.int64), np.arange(len(answers))
    while len(rows := rows[nodes[places[rows], 0] >= 0]):
        question, child = nodes[places[rows]].T
        places[rows] = child + answers[rows, question]
    return nodes[places, 1]


def is_tree(nodes: Integers, n_questions: int, n_classes: int) -> bool:
    """Whether every path through `nodes` asks known questions and ends in a known class."""
    if nodes.shape[1:] != (2,) or not len(nodes):
        return False
    question, target = nodes.T
    leaf = (question == -1) & (target >= 0) & (target < n_classes)
    onward = (target > np.arange(len(nodes))) & (target < len(nodes) - 1)
    return bool((leaf | ((question >= 0) & (question < n_questions) & onward)).all())


_STEPS = 2**16


class Spent(NamedTuple):
    """All that a builder sees: the spent rows, and their `labels` as places among `classes`.

    `groups` rise from 0, and are None for independent rows. `aim` is None for the error rate.
    """

    frame: Frame
    labels: Integers
    classes: Sequence[Any]
    groups: Integers | None = None
    aim: Aim | None = None


class Constant:
    """The only voter that rows of one class can give."""

    pool: Any = None

    def choices(self, frame: Frame) -> np.ndarray:
        return np.zeros((frame.n_rows, 1), np.uint8)


class Stumps(NamedTuple):
    pool: StumpPool
    classes: Sequence[Any]

    def choices(self, frame: Frame) -> np.ndarray:
        return self.pool.class_indices(frame, self.classes)

    def rules(self, features: Sequence[Feature]) -> list[str]:
        """Each voter in words. A date is written as one."""
        questions = [
            f"{features[q.column].name} is after {date_text(float(q.value or 0))}"
            if q.test == "above" and features[q.column].kind == "date"
            else self.pool._words(q)
            for q in self.pool.questions
        ]
        return self.pool._rules(self.classes, questions)


class QuestionTrees(NamedTuple):
    """Trees that ask a pool's questions, in the form that is saved."""

    pool: StumpPool
    trees: tuple[Integers, ...]

    def choices(self, frame: Frame) -> np.ndarray:
        answers = self.pool.answers(frame)
        return _narrow([tree_classes(tree, answers) for tree in self.trees])


class Average(NamedTuple):
    """A weighted mean of models' probabilities, with an `estimate` of its error, out of fold.

    Its weights are fixed before the counted rows are seen, so it is certified as one voter. Only
    its classes enter the certificate's fingerprint, which rounding therefore seldom changes.

    Attributes:
        reads_raw: whether the pool is the user's own estimators, which may read `Frame.raw`.
        factors: (C,), by which the classes' probabilities are multiplied to serve a risk.
        soft: whether it is certified as a soft voter, as a threshold needs. Its probabilities are
            then rounded, so that another machine seldom gives another fingerprint.
    """

    pool: Any
    estimate: Any = None
    reads_raw: bool = False
    factors: Floats | None = None
    soft: bool = False

    def probabilities(self, frame: Frame) -> Floats:
        table = frame if self.reads_raw else frame.matrix()
        found = self.pool.weights @ self.pool.probabilities(table)
        if self.factors is not None:
            found = _normalised(found * self.factors)
        return _normalised(np.rint(found * _STEPS)) if self.soft else found

    def choices(self, frame: Frame) -> np.ndarray:
        return _narrow([self.probabilities(frame).argmax(1)])


# Each has a `pool`, which its voters are made of, and their (m, M) `choices` on a frame, as places
# among the classes of the spent rows.
Voters = Constant | Stumps | QuestionTrees | Average


def build_mixed(spent: Spent, seed: int) -> Average:
    categorical = np.array([feature.kind == "category" for feature in spent.frame.features])
    rows = LabelledRows(spent.frame.matrix(), categorical, spent.labels, spent.groups)
    return Average(*fit_mixed(rows, seed=seed))


def build_stumps(spent: Spent, *, n_cuts: int) -> Voters:
    if len(spent.classes) == 1:
        return Constant()
    labels = np.asarray(spent.classes)[spent.labels]
    return Stumps(_questions(spent.frame, n_cuts, labels), spent.classes)


def build_trees(spent: Spent, *, n_cuts: int, **options: Any) -> Voters:
    """Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), on `n_cuts` cuts a column."""
    from sklearn.ensemble import ExtraTreesClassifier

    frame, labels = spent.frame, spent.labels
    if len(spent.classes) == 1:
        return Constant()
    if spent.aim is not None:
        # Pure leaves would ignore the weights, so each must weigh as much as one heaviest row.
        weights = spent.aim.row_weights(labels)
        least = min(0.99 * weights.max() / weights[labels].sum(), 0.05)
        options |= {"class_weight": dict(enumerate(weights)), "min_weight_fraction_leaf": least}
    pool = _questions(frame, n_cuts)
    # A column's cuts are in order, so the number that a row passes gives all of its answers.
    tests = [(question.column, question.test) for question in pool.questions]
    starts = [i for i, t in enumerate(tests) if not i or t != tests[i - 1] or t[1] != "above"]
    ranks = np.add.reduceat(pool.answers(frame), starts, axis=1, dtype=np.float32)
    n_tried = min(len(starts), math.ceil(2 * len(starts) ** 0.5))
    forest = ExtraTreesClassifier(max_features=n_tried, **options).fit(ranks, labels)
    trees = (from_ranks(tree.tree_, np.array(starts)) for tree in forest)
    return QuestionTrees(pool, tuple(trees))


def _questions(frame: Frame, n_cuts: int, labels: np.ndarray | None = None) -> StumpPool:
    """The pool, without the questions that would save a category which its feature leaves out."""
    categorical = [feature.name for feature in frame.features if feature.kind == "category"]
    pool = stump_pool(frame, labels=labels, n_cuts=n_cuts, categorical=categorical)
    known = [feature.categories for feature in frame.features]
    kept = [q.test != "equals" or q.value in known[q.column] for q in pool.questions]
    if not any(kept):  # A pool needs a question, and this one tells of no cell.
        return dataclasses.replace(pool, questions=(Question(0, "missing"),), yes_rates={})
    rates = {label: [*compress(each, kept)] for label, each in pool.yes_rates.items()}
    return dataclasses.replace(pool, questions=(*compress(pool.questions, kept),), yes_rates=rates)


def _normalised(masses: Floats) -> Floats:
    return masses / masses.sum(1, keepdims=True)


def _narrow(columns: list[Integers]) -> np.ndarray:
    choices = np.stack(columns, axis=1)
    return choices.astype(np.min_scalar_type(choices.max()))


_BLOCK_ROWS = 2**13


def count_votes(
    voters: Voters,
    frame: Frame,
    labels: Integers,
    classes: Sequence[Any],
    groups: Integers | None,
    max_votes: float = math.inf,
) -> Votes:
    """The votes on rows whose `labels` are places among `classes`."""
    if isinstance(voters, Average) and voters.soft:
        chances = in_blocks(voters.probabilities, frame)
        chances = np.pad(chances, [(0, 0), (0, len(classes) - chances.shape[1])])
        return soft_votes(chances[:, None], labels).having(classes=classes, groups=groups)
    check_size(frame.n_rows, voters.choices(frame.take(slice(1))).size, max_votes)
    choices = in_blocks(voters.choices, frame)
    # The fingerprint numbers the classes that occur, so the others come after them.
    present = np.union1d(np.unique(choices), labels)
    places = np.append(present, np.setdiff1d(np.arange(len(classes)), present)).astype(int)
    codes = places.argsort().astype(np.min_scalar_type(len(classes)))
    if len(present) < len(classes):
        choices, labels = codes[choices], codes[labels]
    votes = hard_votes(choices, labels, classes=np.arange(len(classes)))
    return votes.having(classes=[classes[place] for place in places], groups=groups)


def in_blocks(function: Callable[[Frame], np.ndarray], frame: Frame) -> np.ndarray:
    """A function of rows, applied to a block of them at a time."""
    blocks = (slice(row, row + _BLOCK_ROWS) for row in range(0, frame.n_rows, _BLOCK_ROWS))
    return np.concatenate([function(frame.take(rows)) for rows in blocks])


def check_size(n_rows: int, n_voters: int, max_votes: float) -> None:
    if n_rows * n_voters > max_votes:
        raise ValueError(
            f"{n_rows:,} rows by {n_voters:,} voters is past the limit of {max_votes:,}: "
            "use fewer rows, columns or cuts"
        )
