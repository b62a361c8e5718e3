"""The kinds of voter, each with the builder that makes it from the spent rows."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from avgbound_jax._dates import date_text
from avgbound_jax._fitting.aim import Aim
from avgbound_jax._fitting.features import Feature
from avgbound_jax._fitting.frame import Frame
from avgbound_jax._fitting.mixed.fit import fit_mixed
from avgbound_jax._fitting.mixed.rows import LabelledRows
from avgbound_jax._learners.pools import question_trees
from avgbound_jax._learners.pools.stumps import StumpPool, stump_pool
from avgbound_jax._types import Floats, Integers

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


class Voters(Protocol):
    @property
    def pool(self) -> Any:
        """What the voters are made of."""

    def choices(self, frame: Frame) -> np.ndarray:
        """(m, M): each voter's class, as a place among the classes of the spent rows."""


Builder = Callable[[Spent], Voters]


class Constant:
    """The only voter that rows of one class can give."""

    pool = None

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
        return _narrow([question_trees.tree_classes(tree, answers) for tree in self.trees])


class Average(NamedTuple):
    """A weighted mean of models' probabilities, with an `estimate` of its error, out of fold.

    Its weights are fixed before the counted rows are seen, so it is certified as one voter. Only
    its classes enter the certificate's fingerprint, which rounding therefore seldom changes.

    Attributes:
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
        table = frame.raw if self.reads_raw else frame.matrix()
        found = self.pool.weights @ self.pool.probabilities(table)
        if self.factors is not None:
            found = _normalised(found * self.factors)
        return _normalised(np.rint(found * _STEPS)) if self.soft else found

    def choices(self, frame: Frame) -> np.ndarray:
        return _narrow([self.probabilities(frame).argmax(1)])


def build_mixed(spent: Spent, *, seed: int) -> Average:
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
    trees = (question_trees.from_ranks(tree.tree_, np.array(starts)) for tree in forest)
    return QuestionTrees(pool, tuple(trees))


def _questions(frame: Frame, n_cuts: int, labels: np.ndarray | None = None) -> StumpPool:
    categorical = [feature.name for feature in frame.features if feature.kind == "category"]
    return stump_pool(frame, labels=labels, n_cuts=n_cuts, categorical=categorical)


def _normalised(masses: Floats) -> Floats:
    return masses / masses.sum(1, keepdims=True)


def _narrow(columns: list[Integers]) -> np.ndarray:
    choices = np.stack(columns, axis=1)
    return choices.astype(np.min_scalar_type(choices.max()))
