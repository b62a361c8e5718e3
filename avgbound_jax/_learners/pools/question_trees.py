"""Random decision trees over yes-or-no questions (Breiman, 2001), as plain arrays.

A tree is an (n, 2) array of nodes with its root first. A leaf is (-1, class). Any other node is
(question, child): a no leads to node `child`, and a yes to the one after it.
"""

import math

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

Answers = NDArray[np.bool_]
Integers = NDArray[np.int64]

_ROUNDS = 48


def grow_tree(rng: np.random.Generator, answers: Answers, labels: Integers) -> Integers:
    """A tree on a bootstrap sample of (m, Q) `answers` and class indices, grown a level at a time.

    Each node takes the best of 2√Q random questions by Gini impurity. One that none of them
    splits draws again in the next round.

    >>> answers, labels = np.array([[False], [True]] * 20), np.array([0, 1] * 20)
    >>> grow_tree(np.random.default_rng(0), answers, labels).tolist()
    [[0, 1], [-1, 0], [-1, 1]]
    """
    answers, (n_rows, n_questions) = np.ascontiguousarray(answers), answers.shape
    rows, n_classes = np.sort(rng.integers(n_rows, size=n_rows)), labels.max() + 1
    nodes, places = np.full((1, 2), -1), np.zeros(n_rows, np.int64)
    for round_ in range(_ROUNDS + 1):
        leaves, leaf = np.unique(places, return_inverse=True)
        counts = np.bincount(leaf * n_classes + labels[rows], minlength=len(leaves) * n_classes)
        counts = counts.reshape(-1, n_classes)
        nodes[leaves, 1] = counts.argmax(1)
        mixed = (counts.max(1) < counts.sum(1))[leaf]
        if round_ == _ROUNDS or not mixed.any():
            break
        rows, places, leaf = rows[mixed], places[mixed], leaf[mixed]
        drawn = rng.integers(n_questions, size=(len(leaves), math.ceil(2 * n_questions**0.5)))
        yes = answers.take(drawn.take(leaf, axis=0) + n_questions * rows[:, None])
        purity = _purity(yes, leaf, labels[rows], counts)
        split = np.flatnonzero(purity.max(1) > 0)
        nodes[leaves[split], 0] = drawn[split, purity[split].argmax(1)]
        nodes[leaves[split], 1] = len(nodes) + 2 * np.arange(len(split))
        nodes = np.concatenate([nodes, np.full((2 * len(split), 2), -1)])
        places = _descend(nodes, answers, rows, places)
    return nodes


def tree_classes(nodes: Integers, answers: Answers) -> Integers:
    """The class index that the tree gives each row."""
    places, rows = np.zeros(len(answers), np.int64), np.arange(len(answers))
    while len(rows := rows[nodes[places[rows], 0] >= 0]):
        places[rows] = _descend(nodes, answers, rows, places[rows])
    return nodes[places, 1]


def is_tree(nodes: Integers, n_questions: int, n_classes: int) -> bool:
    """Whether every path through `nodes` asks known questions and ends in a known class."""
    if nodes.shape[1:] != (2,) or not len(nodes):
        return False
    question, target = nodes.T
    leaf = (question == -1) & (target >= 0) & (target < n_classes)
    onward = (target > np.arange(len(nodes))) & (target < len(nodes) - 1)
    return bool((leaf | ((question >= 0) & (question < n_questions) & onward)).all())


def _descend(nodes: Integers, answers: Answers, rows: Integers, places: Integers) -> Integers:
    question, child = nodes[places].T
    return np.where(question < 0, places, child + answers[rows, question])


def _purity(yes: Answers, leaf: Integers, labels: Integers, counts: Integers) -> np.ndarray:
    """(leaves, questions): Σ count²/size over both sides of a split, or 0 if one side is empty."""
    (n_leaves, n_classes), n_drawn = counts.shape, yes.shape[1]
    # Only the pairs of leaf and class that occur are counted, so many classes cost no more.
    pairs, pair = np.unique(leaf * n_classes + labels, return_inverse=True)
    right = _sum_rows(yes, pair, len(pairs))
    purity, sizes = np.zeros((n_leaves, n_drawn)), []
    for side in (right, counts.ravel()[pairs, None] - right):
        sizes.append(_sum_rows(side, pairs // n_classes, n_leaves))
        purity += _sum_rows(side**2, pairs // n_classes, n_leaves) / np.maximum(sizes[-1], 1)
    return np.where(np.minimum(*sizes) > 0, purity, 0)


def _sum_rows(values: np.ndarray, groups: Integers, n_groups: int) -> np.ndarray:
    """The sum of the rows of `values` in each group."""
    entries = np.ones(len(groups)), groups, np.arange(len(groups) + 1)
    return scipy.sparse.csc_array(entries, (n_groups, len(groups))) @ values
