"""Gradient boosting as an average of bounded voters: scikit-learn's, LightGBM's and XGBoost's.

With one score, a tree is a real voter: its output over its largest absolute leaf, which is its
weight. With a score a class, a round of trees is a soft voter: for its scores s, class c gets
1/C + (s_c − mean s)/W. Its weight W is the least number that keeps this non-negative for every
choice of leaves. In both, the intercept is one more voter, and the vote ranks the classes as the
model's summed scores do.
"""

import abc
import collections
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from numpy.typing import NDArray

from avgbound_jax._types import Floats
from avgbound_jax.models import ensemble
from avgbound_jax.models.ensemble import Codes, Ensemble, LeakTest, inexpressible, is_a
from avgbound_jax.models.forests import SubEstimator, cart_tests
from avgbound_jax.models.leaks import MAX_TREES, LeafCounts, bin_edge_test, leaf_count_test

_MIN_DISTINCT_LOSSES = 10


class BoostedTree(NamedTuple):
    """One tree.

    Attributes:
        round: the round that grew it, from 0.
        score: the score that it adds to.
        values: what each leaf adds; NaN for an index that is no leaf.
        recorded: the training rows' number or load in each leaf.
        cuts: the column and the threshold of each numeric split.
    """

    round: int
    score: int
    values: Floats
    recorded: NDArray[Any]
    cuts: Sequence[tuple[int, float]] = ()


class Boosted(Ensemble):
    """Subclasses read their library's trees, and say which leaf a row falls in."""

    def __init__(
        self, model: Any, classes: Any, trees: list[BoostedTree], intercept: Floats
    ) -> None:
        super().__init__(model)
        self.classes, self.trees, self.intercept = np.asarray(classes), trees, intercept
        self.kind = "real" if len(intercept) == 1 else "soft"
        self._voters = [j if self.kind == "real" else tree.round for j, tree in enumerate(trees)]
        low = self._add_up([np.nanmin(tree.values) for tree in trees])
        high = self._add_up([np.nanmax(tree.values) for tree in trees])
        if self.kind == "real":
            scales = np.maximum(-low, high)[:, 0]
        else:
            scales = (high.sum(1, keepdims=True) - high - (len(intercept) - 1) * low).max(1).clip(0)
        self.weights = scales if scales.any() else np.ones_like(scales)

    @abc.abstractmethod
    def leaves(self, X: Any) -> Codes:
        """(m, trees): indices into each tree's `values`."""

    def outputs(self, X: Any) -> NDArray[Any]:
        scores = self.scores(self.leaves(X))
        if self.kind == "soft":
            scores -= scores.mean(2, keepdims=True)
        scores /= np.where(self.weights > 0, self.weights, np.inf)[:, None]
        if self.kind == "real":
            return scores[..., 0]
        scores += 1 / len(self.classes)
        return scores.clip(0, 1, out=scores)

    def scores(self, leaves: Codes) -> Floats:
        """(m, M, scores): what each voter adds to each score."""
        values = (tree.values[at] for tree, at in zip(self.trees, leaves.T, strict=True))
        return self._add_up(values, len(leaves))

    def leak_tests(self, X: Any, labels: Codes) -> Iterator[LeakTest]:
        batches = ensemble.row_batches(X, len(self.trees))
        leaves = np.concatenate([self.leaves(part)[:, :MAX_TREES].copy() for _, part in batches])
        yield leaf_count_test(self.leaf_counts(leaves, labels), labels)
        cuts = collections.defaultdict(list)
        for feature, cut in (pair for tree in self.trees for pair in tree.cuts):
            cuts[feature].append(cut)
        columns = self.columns(X, list(cuts))
        yield bin_edge_test(zip(columns, map(np.array, cuts.values()), strict=True))
        if losses := self.stopping_losses():
            yield self._early_stopping_test(X, labels, losses)

    def leaf_counts(self, leaves: Codes, labels: Codes) -> list[LeafCounts]:
        """The counts of the first trees, whose leaves are given."""
        return [LeafCounts(at, self.trees[j].recorded) for j, at in enumerate(leaves.T)]

    def columns(self, X: Any, features: list[int]) -> Iterator[Floats]:
        """Some columns, as the trees compare them with their thresholds."""
        return (ensemble.numeric_column(X, feature) for feature in features)

    def stopping_losses(self) -> list[float]:
        """If early stopping chose the number of rounds, the losses of its evaluation sets."""
        return []

    def _early_stopping_test(self, X: Any, labels: Codes, recorded: list[float]) -> LeakTest:
        batches = ensemble.row_batches(X, len(self.trees))
        scores = np.concatenate([self.scores(self.leaves(part)).sum(1) for _, part in batches])
        if self.kind == "real":
            scores = np.pad(scores, [(0, 0), (1, 0)])
        losses = -scipy.special.log_softmax(scores, 1)[np.arange(len(labels)), labels]
        varied = len(np.unique(losses.round(6))) >= _MIN_DISTINCT_LOSSES
        same = varied and np.isclose(recorded, losses.mean(), 5e-7, 0).any()
        return LeakTest(0.0 if same else 1.0, "their log loss is the one that stopped it early")

    def _add_up(self, values: Any, *n_rows: int) -> Floats:
        """Something of each tree, summed by voter and score. The intercept comes last."""
        sums = np.zeros((*n_rows, max(self._voters, default=-1) + 2, len(self.intercept)))
        for voter, tree, value in zip(self._voters, self.trees, values, strict=True):
            sums[..., voter, tree.score] += value
        sums[..., -1, :] = self.intercept
        return sums


class GradientBoosting(Boosted):
    def __init__(self, model: Any) -> None:
        init = model.init_
        dummy = is_a(init, "sklearn", "DummyClassifier") and init.strategy != "stratified"
        if not (dummy or init == "zero"):
            raise inexpressible(model, f"init={type(init).__name__}")
        trees = []
        for (round_, score), tree in np.ndenumerate(model.estimators_):
            nodes = tree.tree_
            values = np.where(nodes.children_left < 0, nodes.value[:, 0, 0], np.nan)
            values *= model.learning_rate
            trees.append(BoostedTree(round_, score, values, nodes.n_node_samples))
        intercept = model._raw_predict_init(np.zeros((1, model.n_features_in_)))[0]
        super().__init__(model, model.classes_, trees, intercept)

    def leaves(self, X: Any) -> Codes:
        X = ensemble.validated(self.model, X, np.float32)
        return np.stack([tree.apply(X) for tree in self.model.estimators_.flat], 1, dtype=np.int32)

    def leak_tests(self, X: Any, labels: Codes) -> Iterator[LeakTest]:
        trees = [SubEstimator(tree, None) for tree in self.model.estimators_.flat]
        X = ensemble.validated(self.model, X, np.float32)
        return cart_tests(trees, X, labels, len(self.classes))


class HistGradientBoosting(Boosted):
    """Its trees give a row's value but not its leaf, so leaves of equal value count as one."""

    def __init__(self, model: Any) -> None:
        trees = [
            _histogram_tree(round_, score, predictor.nodes)
            for round_, predictors in enumerate(model._predictors)
            for score, predictor in enumerate(predictors)
        ]
        super().__init__(model, model.classes_, trees, np.ravel(model._baseline_prediction))

    def leaves(self, X: Any) -> Codes:
        X = self.model._preprocess_X(X, reset=False)
        categories, places = self.model._bin_mapper.make_known_categories_bitsets()
        predictors = [predictor for row in self.model._predictors for predictor in row]
        leaves = np.empty((len(X), len(self.trees)), np.int32)
        for j, (tree, predictor) in enumerate(zip(self.trees, predictors, strict=True)):
            leaves[:, j] = tree.values.searchsorted(predictor.predict(X, categories, places, 1))
        return leaves

    def columns(self, X: Any, features: list[int]) -> Iterator[Floats]:
        return super().columns(self.model._preprocess_X(X, reset=False), features)


def _histogram_tree(round_: int, score: int, nodes: Any) -> BoostedTree:
    leaves = nodes[nodes["is_leaf"] == 1]
    splits = nodes[(nodes["is_leaf"] == 0) & (nodes["is_categorical"] == 0)]
    values, merged = np.unique(leaves["value"], return_inverse=True)
    cuts = splits[["feature_idx", "num_threshold"]].tolist()
    return BoostedTree(round_, score, values, np.bincount(merged, leaves["count"]), cuts)


_LIGHTGBM_OBJECTIVES = ("binary", "cross_entropy", "multiclass", "multiclassova")


class LightGBM(Boosted):
    """The text stops at the best round, as `predict` does. The first trees hold the intercept."""

    def __init__(self, model: Any) -> None:
        self._booster = getattr(model, "booster_", model)
        text = self._booster.model_to_string().partition("\nend of trees")[0]
        header, *sections = map(_fields, text.split("\nTree="))
        objective = header.get("objective", ["custom"])[0]
        if objective not in _LIGHTGBM_OBJECTIVES:
            raise inexpressible(model, f'objective="{objective}"')
        if any(section["is_linear"] == ["1"] for section in sections):
            raise inexpressible(model, "linear_tree=True")
        n_scores = int(header["num_tree_per_iteration"][0])
        trees = [
            _lightgbm_tree(*divmod(j, n_scores), section) for j, section in enumerate(sections)
        ]
        classes = getattr(model, "classes_", np.arange(max(n_scores, 2)))
        super().__init__(model, classes, trees, np.zeros(n_scores))

    def leaves(self, X: Any) -> Codes:
        return self.model.predict(X, pred_leaf=True).reshape(-1, len(self.trees))

    def stopping_losses(self) -> list[float]:
        sets = self._booster.best_score.values() if self._booster.best_iteration > 0 else ()
        return [loss for metrics in sets for loss in metrics.values()]


def is_one_against_all(model: Any) -> bool:
    if not is_a(model, "lightgbm", "LGBMClassifier"):
        return False
    return model.booster_.dump_model(1).get("objective", "").startswith("multiclassova")


def _fields(section: str) -> dict[str, list[str]]:
    lines = (line.partition("=") for line in section.splitlines())
    return {key: value.split() for key, _, value in lines}


def _lightgbm_tree(round_: int, score: int, fields: dict[str, list[str]]) -> BoostedTree:
    splits = zip(fields["split_feature"], fields["threshold"], fields["decision_type"], strict=True)
    # The lowest bit of a decision's type marks a split by category.
    cuts = [(int(feature), float(cut)) for feature, cut, kind in splits if not int(kind) & 1]
    values = np.array(fields["leaf_value"], float)
    return BoostedTree(round_, score, values, np.array(fields["leaf_count"] or ["0"], float), cuts)


_XGBOOST_OBJECTIVES = ("binary:logistic", "binary:hinge", "multi:softprob", "multi:softmax")


class XGBoost(Boosted):
    """After early stopping, XGBClassifier predicts with the best round and Booster with all."""

    def __init__(self, model: Any) -> None:
        self._native = not hasattr(model, "get_booster")
        self._booster = model if self._native else model.get_booster()
        learner = json.loads(self._booster.save_raw("json"))["learner"]
        self._objective, sizes = learner["objective"], learner["learner_model_param"]
        booster = learner["gradient_booster"]
        if variant := _variant(booster, self._objective["name"], sizes):
            raise inexpressible(model, variant)
        best = None if self._native else self._booster.attr("best_iteration")
        n_rounds = self._booster.num_boosted_rounds() if best is None else int(best) + 1
        n_scores = max(int(sizes["num_class"]), 1)
        intercept = np.zeros(n_scores) + np.float32(json.loads(sizes["base_score"]))
        if self._objective["name"] == "binary:logistic":
            intercept = scipy.special.logit(intercept)
        trees = list(_read_trees(booster, n_rounds))
        super().__init__(model, np.arange(max(n_scores, 2)), trees, intercept)

    def leaves(self, X: Any) -> Codes:
        if self._native:
            leaves = self.model.predict(as_matrix(X), pred_leaf=True)
        else:
            leaves = self.model.apply(X)
        return leaves.reshape(-1, len(self.trees)).astype(np.int32)

    def leaf_counts(self, leaves: Codes, labels: Codes) -> list[LeafCounts]:
        """A leaf records the sum of its rows' second derivatives at the start of its round."""
        scores, counts = np.tile(self.intercept, (len(labels), 1)), []
        for j, (tree, at) in enumerate(zip(self.trees, leaves.T, strict=False)):
            if j == 0 or tree.round != self.trees[j - 1].round:
                curvatures = self._curvatures(scores, labels)
            counts.append(LeafCounts(at, tree.recorded, curvatures[:, tree.score]))
            scores[:, tree.score] += tree.values[at]
        return counts

    def columns(self, X: Any, features: list[int]) -> Iterator[Floats]:
        if is_a(X, "xgboost", "QuantileDMatrix"):  # It keeps the edges of bins in place of values.
            return (np.zeros(0) for _ in features)
        X = X.get_data() if is_a(X, "xgboost", "DMatrix") else X
        return (values.astype(np.float32).astype(float) for values in super().columns(X, features))

    def stopping_losses(self) -> list[float]:
        best = self._booster.attr("best_score")
        return [] if best is None else [float(best)]

    def _curvatures(self, scores: Floats, labels: Codes) -> Floats:
        if self.kind == "soft":
            chances = scipy.special.softmax(scores, 1)
            return 2 * chances * (1 - chances)
        positive = float(self._objective.get("reg_loss_param", {}).get("scale_pos_weight", 1))
        chances = scipy.special.expit(scores)
        return chances * (1 - chances) * np.where(labels == 1, positive, 1)[:, None]


def _variant(booster: dict[str, Any], objective: str, sizes: dict[str, str]) -> str | None:
    """What keeps the model from being a vote, if anything does."""
    if booster["name"] == "gblinear":
        return 'booster="gblinear"'
    if objective not in _XGBOOST_OBJECTIVES:
        return f'objective="{objective}"'
    if int(sizes["num_target"]) > 1:
        return "several outputs"
    trees = booster.get("gbtree", booster)["model"]["trees"]
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in trees):
        return 'multi_strategy="multi_output_tree"'
    return None


def _read_trees(booster: dict[str, Any], n_rounds: int) -> Iterator[BoostedTree]:
    forest = booster.get("gbtree", booster)["model"]
    # DART rescales its trees. Newer releases keep the factors beside the trees.
    scales = (booster | forest).get("weight_drop") or [1.0] * len(forest["trees"])
    for round_ in range(n_rounds):
        for j in range(*forest["iteration_indptr"][round_ : round_ + 2]):
            tree = forest["trees"][j]
            numbers = np.array(tree["split_conditions"], np.float32).astype(float)
            split = np.array(tree["left_children"]) >= 0
            # Pruning leaves dead nodes behind, which no split points to.
            children = np.array([tree["left_children"], tree["right_children"]])[:, split]
            leaf = ~split & np.isin(np.arange(len(split)), [0, *children.flat])
            numeric = np.flatnonzero(split & (np.array(tree["split_type"]) == 0))
            yield BoostedTree(
                round_,
                forest["tree_info"][j],
                np.where(leaf, scales[j] * numbers, np.nan),
                np.where(leaf, tree["sum_hessian"], 0),
                [(tree["split_indices"][node], numbers[node]) for node in numeric],
            )


def as_matrix(X: Any) -> Any:
    from xgboost import DMatrix

    return X if isinstance(X, DMatrix) else DMatrix(X, enable_categorical=True)
