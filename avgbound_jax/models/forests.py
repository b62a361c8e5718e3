"""scikit-learn's trees, forests and bagging, with out-of-bag masks where they are really held out.

That takes bags drawn without regard to the rows, members that depend on their own bag alone, and
the training rows in their original order.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avgbound_jax._types import Floats, Mask
from avgbound_jax.models import ensemble
from avgbound_jax.models.ensemble import Codes, Ensemble, LeakTest, is_a, not_held_out
from avgbound_jax.models.leaks import MAX_TREES, LeafCounts, leaf_count_test, midpoint_test

_MAX_SPLITS = 5000


class SubEstimator(NamedTuple):
    """A fitted estimator inside an ensemble. `class_masses` and `leaf_counts` need it to be a tree.

    Attributes:
        model: the estimator.
        classes: the ensemble's position for each of its classes; None for a regression tree.
        features: the ensemble's column for each of its own; None for all in order.
    """

    model: Any
    classes: Codes | None
    features: Codes | None = None

    def own(self, X: Any) -> Any:
        return X if self.features is None else X[:, self.features]

    def class_masses(self, n_classes: int) -> Floats:
        """(nodes, C): the training rows' weight in each leaf, and 0 in the other nodes."""
        nodes = self.model.tree_
        masses = np.zeros((nodes.node_count, n_classes))
        masses[:, self.classes] = nodes.value[:, 0] * nodes.weighted_n_node_samples[:, None]
        return masses * (nodes.children_left < 0)[:, None]

    def leaf_counts(self, X: Any, labels: Codes, n_classes: int) -> LeafCounts:
        """A row whose class has no weight in its leaf is moved to an added, empty leaf."""
        nodes, leaves = self.model.tree_, self.model.tree_.apply(self.own(X))
        if self.classes is not None:
            possible = self.class_masses(n_classes)[leaves, labels] > 0
            leaves = np.where(possible, leaves, nodes.node_count)
        return LeafCounts(leaves, np.append(nodes.n_node_samples * (nodes.children_left < 0), 0))


def is_cart(model: Any) -> bool:
    """Whether a member is a decision tree that takes the ensemble's float32 rows as they are."""
    is_tree = is_a(model, "sklearn", "DecisionTreeClassifier")
    return is_tree and not ensemble.encodes_categories(model)


def cart_tests(
    carts: Sequence[SubEstimator], X: Any, labels: Codes, n_classes: int, bags: Iterable[Codes] = ()
) -> Iterator[LeakTest]:
    """Tests the leaves and thresholds on float32 X. `bags` are each tree's rows, if in order."""
    carts = carts[:MAX_TREES]
    counts = [cart.leaf_counts(X, labels, n_classes) for cart in carts]
    yield leaf_count_test(counts, labels, by_class=carts[0].classes is not None)
    in_bag = [
        tree._replace(loads=np.bincount(bag, minlength=len(labels)) > 0)
        for tree, bag in zip(counts, bags, strict=False)
    ]
    yield leaf_count_test(in_bag, labels)
    splits = itertools.islice(_splits(carts, X), _MAX_SPLITS)
    repeats = np.unique_counts(ensemble.row_hashes(X)).counts
    yield midpoint_test(splits, int(repeats[repeats > 1].sum()), len(labels))


def _splits(carts: Sequence[SubEstimator], X: Any) -> Iterator[tuple[float, Floats, Any, Any]]:
    @functools.cache
    def values(feature: int) -> Floats:
        return ensemble.numeric_column(X, feature)

    for cart in carts:
        nodes, paths = cart.model.tree_, cart.model.tree_.decision_path(cart.own(X)).tocsc()
        rows = np.split(paths.indices, paths.indptr[1:-1])
        features = np.arange(X.shape[1]) if cart.features is None else cart.features
        categorical = getattr(cart.model, "is_categorical_", None)
        sides = zip(nodes.children_left, nodes.children_right, strict=True)
        for cut, feature, (left, right) in zip(nodes.threshold, nodes.feature, sides, strict=True):
            if left >= 0 and (categorical is None or not categorical[feature]):
                yield cut, values(features[feature]), rows[left], rows[right]


_BLIND_SOLVERS = ("auto", "lbfgs", "newton")  # They see only the weighted loss.


def holds_frozen_classifier(model: Any) -> bool:
    """Whether a clone of the model would keep a classifier that is already fitted."""
    return any(hasattr(part, "classes_") for part in ensemble.frozen_parts(model))


def _flaw_in_bags(model: Any) -> str | None:
    if not type(model).__module__.startswith("sklearn."):
        return "a subclass may draw its bags in another way"
    if ensemble.encodes_categories(model):
        return "its encoder of categories was fitted on every row"
    if model.warm_start or len(getattr(model, "_seeds", model)) != len(model):
        return "after warm_start its members may have been fitted on different rows"
    # "balanced_subsample" weighs each bag by its own labels, after it is drawn.
    if getattr(model, "class_weight", None) not in (None, "balanced_subsample"):
        return "class_weight makes its bootstrap depend on every row's label"
    weights = getattr(model, "_sample_weight", None)
    if weights is not None and np.ptp(weights):
        return (
            "sample_weight makes its bootstrap favour some rows, so the others are no fair sample"
        )
    return None


def _flaw_in_member(member: Any) -> str | None:
    if holds_frozen_classifier(member):
        return "a classifier in a FrozenEstimator was not fitted on its bag"
    if not _sees_every_row(member):
        return None
    name = type(member).__name__
    blind = (name in ("DecisionTreeClassifier", "ExtraTreeClassifier") and is_cart(member)) or (
        name == "LogisticRegression" and member.solver.startswith(_BLIND_SOLVERS)
    )
    if not blind:
        return f"each {name} gets every row, and its zero-weight rows can change it"
    if member.class_weight == "balanced":
        return f'each {name} with class_weight="balanced" counts the labels of its zero-weight rows'
    return None


def _sees_every_row(member: Any) -> bool:
    """Whether Bagging passes a bag as weights on all the rows, and not as a selection of them."""
    from sklearn.utils.validation import has_fit_parameter

    return has_fit_parameter(member, "sample_weight")


def _fills_leaves(tree: SubEstimator, X: Any, labels: Codes, bag: Codes, n_classes: int) -> bool:
    """Whether the bag puts the recorded number of rows, and of each class, in every leaf."""
    nodes, leaves = tree.model.tree_, tree.model.apply(tree.own(X))
    counts = np.bincount(leaves[np.unique(bag)], minlength=nodes.node_count)
    if (counts != nodes.n_node_samples * (nodes.children_left < 0)).any():
        return False
    if tree.model.monotonic_cst is not None:  # Its leaves no longer hold the classes' fractions.
        return True
    recorded = tree.class_masses(n_classes)
    found = np.zeros_like(recorded)
    np.add.at(found, (leaves[bag], labels[bag]), 1)
    class_weights = recorded.sum(0) / np.maximum(found.sum(0), 1)
    return np.allclose(found * class_weights, recorded) and (class_weights[labels[bag]] > 0).all()


def _refits(member: SubEstimator, X: Any, labels: Codes, bag: Codes) -> bool:
    """Whether fitting the member again on its bag gives the same voter.

    A model does not record whether metadata routing was on; a member that it reached differs here.
    """
    from sklearn.base import clone

    twin, X = clone(member.model), member.own(X)
    if _sees_every_row(twin):
        twin.fit(X, labels, sample_weight=np.bincount(bag, minlength=len(labels)))
    else:
        twin.fit(X[bag], labels[bag])
    method = next(m for m in ("decision_function", "predict_proba", "predict") if hasattr(twin, m))
    first, second = getattr(member.model, method)(X), getattr(twin, method)(X)
    return first.shape == second.shape and np.allclose(first, second, 1e-6, 1e-6)


def _ignores_labels(member: SubEstimator, X: Any, labels: Codes, bag: Codes) -> bool:
    """Whether the member also comes out the same when its bag's classes are exchanged.

    It was then fitted beforehand, perhaps on every row. A constant member has learned nothing.
    """
    classes = np.unique(labels[bag])
    exchanged = labels.copy()
    exchanged[bag] = np.roll(classes, 1)[classes.searchsorted(labels[bag])]
    varies = len(np.unique(member.model.predict(member.own(X)))) > 1
    return varies and _refits(member, X, exchanged, bag)


def _other_rows(cause: str) -> ValueError:
    return ValueError(
        f'rows="out_of_bag" needs X and y to be the training rows, in the same order: {cause}'
    )


class Bagged(Ensemble):
    """Members see encoded labels, perhaps not all of them, and perhaps only some columns."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if getattr(model, "n_outputs_", 1) != 1:
            raise ensemble.inexpressible(model, "several outputs")
        members = model.estimators_
        features = getattr(model, "estimators_features_", [None] * len(members))
        self.members = [
            SubEstimator(member, member.classes_.astype(int), columns)
            for member, columns in zip(members, features, strict=True)
        ]
        self.kind = "soft" if hasattr(members[0], "predict_proba") else "hard"
        self.classes, self.weights = model.classes_, np.ones(len(members))

    def outputs(self, X: Any) -> NDArray[Any]:
        X = self._validated(X)
        return self.stack((self._output(member, X) for member in self.members), X.shape[0])

    def leak_tests(self, X: Any, labels: Codes) -> Iterator[LeakTest]:
        if is_cart(self.members[0].model):
            same_size = getattr(self.model, "_n_samples", None) == len(labels)
            bags = self.model.estimators_samples_ if same_size else ()
            yield from cart_tests(self.members, self._validated(X), labels, len(self.classes), bags)

    def heldout(self, X: Any, labels: Codes) -> Mask:
        """(m, M) booleans, True where a row is outside a member's bag."""
        model, members, X = self.model, self.members, self._validated(X)
        flaws = filter(None, (_flaw_in_member(member.model) for member in members))
        if cause := _flaw_in_bags(model) or next(flaws, None):
            raise not_held_out(model, cause)
        if model._n_samples != len(labels):
            raise _other_rows(
                f"it was fitted on {model._n_samples} rows, and {len(labels)} were given"
            )
        mask = np.ones((len(labels), len(members)), bool)
        for voter, (member, bag) in enumerate(zip(members, model.estimators_samples_, strict=True)):
            if is_cart(member.model):
                same = _fills_leaves(member, X, labels, bag, len(model.classes_))
            else:
                same = _refits(member, X, labels, bag)
            if not same:
                raise _other_rows(
                    f"member {voter} was not fitted on just the rows that its bag picks out "
                    "(metadata routing can also hand a member every row)"
                )
            if not voter and not is_cart(member.model) and _ignores_labels(member, X, labels, bag):
                raise not_held_out(model, "a member is the same whatever labels its bag holds")
            mask[bag, voter] = False
        if not mask.any():
            raise not_held_out(model, "every member saw every row, as with bootstrap=False")
        return mask

    def _validated(self, X: Any) -> Any:
        dtype = np.float32 if is_cart(self.members[0].model) else None
        return ensemble.validated(self.model, X, dtype)

    def _output(self, member: SubEstimator, X: Any) -> NDArray[Any]:
        if self.kind == "hard":
            return member.model.predict(member.own(X))
        chances = np.zeros((X.shape[0], len(self.classes)))
        options = {"check_input": False} if is_cart(member.model) else {}  # Already encoded.
        chances[:, member.classes] = member.model.predict_proba(member.own(X), **options)
        return chances
