"""Fits extremely randomised trees and boosted trees, each tree grown by scikit-learn."""

import math
from typing import Any

import numpy as np
from scipy import sparse, special

from avgbound_jax._types import Floats, Integers
from avgbound_jax.tables.mixed.encoding import FEWEST_ROWS, Singles, Task
from avgbound_jax.tables.mixed.vote import TreeVoter

_RANDOM_TREES, _PARTS, _MOST_LEAVES, _MOST_TREE_ROWS = 120, 6, 1500, 12_000
_BOOSTED_TREES, _MOST_SAMPLED_ROWS, _MOST_VALUES, _MOST_UPDATES = 600, 8000, 1_200_000, 6 * 10**8
_MOST_TRIED_CELLS, _VALUE_ONE, _SKETCH = 100_000, 128, 6


def fit_random_trees(task: Task) -> tuple[TreeVoter, Floats]:
    """Extra trees (Geurts, Ernst and Wehenkel, 2006), and their out-of-bag scores.

    Each tree leaves out a sixth of the rows, so no fold needs trees of its own.
    """
    from sklearn.tree import ExtraTreeClassifier

    (n_rows, n_classes), labels = task.targets.shape, task.targets.argmax(1)
    n_units = task.units.max() + 1
    scored, n_parts = np.concatenate(task.folds), min(_PARTS, n_units)
    votes, trees, random = np.zeros((len(scored), n_classes)), [], _legacy(task.rng)
    n_rounds = min(_RANDOM_TREES // _PARTS, n_rows // 8 + 1)
    for _ in range(n_rounds):
        parts = task.rng.permutation(n_units)[task.units] % n_parts
        for part in range(n_parts):
            rows = task.rng.permutation(np.flatnonzero(parts != part))[:_MOST_TREE_ROWS]
            model = ExtraTreeClassifier(
                max_features=_tried(task, 0.5),
                max_leaf_nodes=_MOST_LEAVES,
                min_samples_leaf=FEWEST_ROWS,
                random_state=random,
            ).fit(np.asfortranarray(task.inputs[rows]), labels[rows], check_input=False)
            classes = model.classes_[model.tree_.value[:, 0].argmax(1)]
            unseen = np.flatnonzero(parts[scored] == part)
            votes[unseen, classes[model.tree_.apply(task.inputs[scored[unseen]])]] += 1
            trees.append((_nodes(model.tree_), classes))
    nodes, classes = zip(*trees, strict=True)
    columns, thresholds, leaves = _by_level(nodes)
    voter = TreeVoter(
        "randomised trees",
        1 / len(trees),
        (0.0,) * n_classes,
        columns=columns,
        thresholds=thresholds,
        leaves=np.concatenate(classes)[leaves],
        values=np.eye(n_classes, dtype=np.int64),
    )
    return voter, votes / n_rounds


def fit_boosted_trees(task: Task) -> tuple[TreeVoter, Singles]:
    """The mean of the folds' boosted trees (Friedman, 2001), and their out-of-fold scores.

    The folds advance together, and stop at the round with the best out-of-fold Brier score.
    """
    n_rows, n_classes = task.targets.shape
    n_leaves = int(np.clip(np.sqrt(n_rows) / 2.2, 4, min(64, max(2000 // n_classes, 8))))
    n_trees = min(
        _BOOSTED_TREES,
        _MOST_VALUES // (n_leaves * n_classes),
        _MOST_UPDATES // (n_rows * n_classes),
        2 * n_rows,
    )
    offsets = np.log(task.targets.mean(0) + 1e-6)
    # With only one fold, no tree would learn from that fold's rows. Unless rows are plentiful, an
    # empty fold is added, whose trees learn from all of them.
    folds = task.folds + [np.arange(0)] * (len(task.folds) == 1 and n_rows < 15_000)
    most_rounds = max(n_trees // len(folds), 1)
    rate = min(3 / math.sqrt(most_rounds), 0.3)
    boosters = [_Booster(task, fold, offsets, n_leaves, rate) for fold in folds]
    truth = task.targets[np.concatenate(task.folds)]
    least, n_rounds, best = np.inf, 0, truth
    for round_ in range(1, most_rounds + 1):
        # Random cuts give smooth boundaries, and searched cuts find sharp ones.
        scores = np.concatenate([booster.grow(searched=round_ % 3 == 1) for booster in boosters])
        loss = np.square(special.softmax(scores, axis=1) - truth).sum() + 1
        if loss < least * (1 - 1e-4):
            least, n_rounds, best = loss, round_, scores
        elif round_ > 1.2 * n_rounds + min(30, n_rows / 10):
            break
    nodes, values = zip(*(tree for b in boosters for tree in b.trees[:n_rounds]), strict=True)
    columns, thresholds, leaves = _by_level(nodes)
    distinct, places = np.unique(np.concatenate(values)[leaves], axis=0, return_inverse=True)
    voter = TreeVoter(
        "boosted trees",
        1 / (_VALUE_ONE * len(boosters)),
        tuple(offsets.tolist()),
        columns=columns,
        thresholds=thresholds,
        leaves=places.ravel(),
        values=distinct.astype(np.int64),
    )
    return voter, best


class _Booster:
    """Newton boosting of the log loss on the rows outside a fold, with one tree for all classes."""

    def __init__(
        self, task: Task, fold: Integers, offsets: Singles, n_leaves: int, rate: float
    ) -> None:
        self.task, self.fold, self.n_leaves, self.rate = task, fold, n_leaves, rate
        self.rows, self.random = task.outside(fold), _legacy(task.rng)
        # Classes come first, because sums over a short last axis are slow.
        self.targets = np.ascontiguousarray(task.targets[self.rows].T)
        self.scores = np.repeat(offsets[:, None], len(task.inputs), axis=1)
        self.trees: list[tuple[Integers, Floats]] = []

    def grow(self, *, searched: bool) -> Singles:
        """Adds a tree, and returns the fold's scores."""
        probabilities = special.softmax(self.scores.take(self.rows, axis=1), axis=0)
        gradients, curvatures = self.targets - probabilities, probabilities * (1 - probabilities)
        tree = self._tree(gradients, curvatures.sum(0) + 1e-6, searched)
        leaves = tree.apply(self.task.inputs)
        ones, starts = np.ones(len(self.rows), np.float32), np.arange(len(self.rows) + 1)
        members = sparse.csc_array((ones, leaves[self.rows], starts), (tree.node_count, len(ones)))
        newton = np.clip((members @ gradients.T) / (members @ curvatures.T + 1), -8, 8)
        # With two classes, both scores move the same boundary, so each takes half a step.
        values = np.rint(_VALUE_ONE * self.rate * min(len(gradients) - 1, 2) / 2 * newton)
        self.scores += (values.T / _VALUE_ONE).take(leaves, axis=1)
        self.trees.append((_nodes(tree), values))
        return self.scores[:, self.fold].T

    def _tree(self, gradients: Singles, curvature: Singles, searched: bool) -> Any:
        """A tree on a sample that favours hard rows, with many classes sketched into a few."""
        from sklearn.tree import DecisionTreeRegressor

        rng, n_classes = self.task.rng, len(gradients)
        sizes = np.sqrt(np.square(gradients).sum(0) + 0.1 * curvature**2)
        chances = np.minimum(sizes / sizes.sum() * min(0.6 * len(sizes), _MOST_SAMPLED_ROWS), 1)
        chances[sizes.argmax()] = 1
        sample = np.flatnonzero(rng.random(len(sizes)) < chances)
        steps = (gradients[:, sample] / curvature[sample]).T
        if n_classes > _SKETCH:
            steps = steps @ rng.normal(size=(n_classes, _SKETCH))
        model = DecisionTreeRegressor(
            splitter="best" if searched else "random",
            max_features=_tried(self.task, 0.4 if searched else 0.6),
            max_leaf_nodes=self.n_leaves,
            min_samples_leaf=FEWEST_ROWS,
            random_state=self.random,
        )
        inputs = np.asfortranarray(self.task.inputs[self.rows[sample]])
        weights = (curvature / chances)[sample]
        steps = steps[:, 0] if n_classes == 2 else steps
        return model.fit(inputs, steps, weights.astype(float), check_input=False).tree_


def _tried(task: Task, fraction: float) -> int:
    """The number of inputs that each node tries."""
    n_rows, width = task.inputs.shape
    return min(math.ceil(fraction * width), max(_MOST_TRIED_CELLS // n_rows, 64))


def _nodes(tree: Any) -> Integers:
    """Each node's column, threshold and two children. Inputs are whole, so thresholds can be."""
    parts = tree.feature, np.floor(tree.threshold), tree.children_left, tree.children_right
    return np.column_stack(parts).astype(np.int64)


def _by_level(trees: tuple[Integers, ...]) -> tuple[Integers, Integers, Integers]:
    """A `TreeVoter`'s columns and thresholds, and its leaves' places among all the trees' nodes."""
    sizes, nodes = [len(tree) for tree in trees], np.concatenate(trees)
    roots = np.cumsum(sizes) - sizes
    children, tests = nodes[:, 2:] + np.repeat(roots, sizes)[:, None], nodes[:, 0] >= 0
    levels = [roots]
    while len(level := levels[-1]):
        levels.append(children[level[tests[level]]].ravel())
    order = np.concatenate(levels)
    return np.maximum(nodes[order, 0], -1), nodes[order[tests[order]], 1], order[~tests[order]]


def _legacy(rng: np.random.Generator) -> np.random.RandomState:
    """The older kind of generator, which scikit-learn takes."""
    return np.random.RandomState(rng.integers(2**32))
