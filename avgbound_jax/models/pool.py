"""The user's own estimators as a pool, weighted out of fold."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags

from avgbound_jax._support import progress
from avgbound_jax._types import Floats, Integers
from avgbound_jax.tables.columns import columns_of
from avgbound_jax.tables.features import Feature, read_new_frame
from avgbound_jax.tables.fitting.builders import Average, Spent
from avgbound_jax.tables.mixed.encoding import stratified_folds
from avgbound_jax.tables.mixed.weighting import Fitted, weigh


@dataclasses.dataclass(frozen=True, eq=False)
class EstimatorVote:
    """Estimators fitted on class indices, and the weight of each."""

    estimators: tuple[Any, ...]
    weights: Floats
    n_classes: int

    def probabilities(self, X: Any) -> Floats:
        """The (rows, voters, classes) probabilities."""
        return np.stack([_probabilities(one, X, self.n_classes) for one in self.estimators], 1)


def fit_estimators(
    estimators: Sequence[Any],
    X: Any,
    labels: Integers,
    *,
    seed: int,
    groups: Integers | None = None,
) -> Fitted[EstimatorVote]:
    """Copies of `estimators` fitted on the rows, and how their vote does out of fold.

    `seed` fills each `random_state` that is None. A group or row without which a class would
    vanish is in no fold, so every copy meets every class. If that leaves no fold, the weights are
    equal.
    """
    from sklearn.utils import _safe_indexing

    n_classes, folds = int(labels.max()) + 1, _folds(labels, groups)
    weights, estimate = np.full(len(estimators), 1 / len(estimators)), None
    if n_classes > 1 and folds:
        blocks = []
        for fold in progress(folds, f"folds of {len(labels):,} rows"):
            rows = np.delete(np.arange(len(labels)), fold)
            copies = _fitted(estimators, _safe_indexing(X, rows), labels[rows], seed)
            vote = EstimatorVote(copies, weights, n_classes)
            blocks.append(vote.probabilities(_safe_indexing(X, fold)))
        weights, estimate = weigh(np.concatenate(blocks), labels[np.concatenate(folds)])
    return Fitted(EstimatorVote(_fitted(estimators, X, labels, seed), weights, n_classes), estimate)


def _folds(labels: Integers, groups: Integers | None) -> list[Integers]:
    units, folds = np.arange(len(labels)) if groups is None else groups, []
    for fold in stratified_folds(labels, groups):
        needed = fold[~np.isin(labels[fold], np.delete(labels, fold))]
        folds.append(fold[~np.isin(units[fold], units[needed])])
    return [fold for fold in folds if len(fold)]


def _fitted(estimators: Sequence[Any], X: Any, labels: Integers, seed: int) -> tuple[Any, ...]:
    from sklearn.base import clone
    from sklearn.dummy import DummyClassifier

    copies = tuple(clone(one) if labels.any() else DummyClassifier() for one in estimators)
    for copy in copies:
        unset = [name for name, value in copy.get_params().items() if value is None]
        copy.set_params(**{name: seed for name in unset if name.endswith("random_state")})
        copy.fit(X, labels)
    return copies


def _probabilities(estimator: Any, X: Any, n_classes: int) -> Floats:
    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(X), float)
    predictions = np.ravel(estimator.predict(X))
    if not np.isin(predictions, np.arange(n_classes)).all():
        raise ValueError(f"the pool needs classifiers, but {estimator!r} does not predict classes")
    return np.eye(n_classes)[predictions.astype(int)]


def build_estimators(
    spent: Spent, *, estimators: Sequence[Any], names: Sequence[str], seed: int
) -> Average:
    """The estimators' average. `names` are those of the raw table's columns."""
    classes, features = np.asarray(spent.classes), spent.frame.features
    members = [Member(estimator, features, names, classes) for estimator in estimators]
    vote, estimate = fit_estimators(
        members, spent.frame.raw, spent.labels, seed=seed, groups=spent.groups
    )
    return Average(vote, estimate, reads_raw=True)


class Member(ClassifierMixin, BaseEstimator):
    """An estimator that is fitted on the user's own `classes`, and answers in places among them.

    One that encodes columns itself gets the raw table. Any other gets numbers: categories one-hot,
    and gaps filled with the median unless it takes them.
    """

    def __init__(
        self, estimator: Any, features: Sequence[Feature], names: Sequence[str], classes: np.ndarray
    ) -> None:
        self.estimator = estimator
        self.features = features
        self.names = names
        self.classes = classes

    def fit(self, X: Any, y: Integers) -> Self:
        self.classes_, self.imputer_ = np.unique(y), None
        self.raw_ = _encodes_columns(self.estimator)
        table = self._table(X)
        if not (self.raw_ or _input_tag(self.estimator, "allow_nan")):
            self.imputer_ = SimpleImputer(strategy="median", keep_empty_features=True)
            table = self.imputer_.set_output(transform="default").fit_transform(table)
        self.estimator_ = clone(self.estimator, safe=False)
        self.labels_ = self.classes
        try:
            self.estimator_.fit(table, self.labels_[y])
        except ValueError:  # Some estimators, such as XGBoost's, take only the labels 0 to C - 1.
            self.labels_ = np.arange(len(self.classes))
            self.estimator_.fit(table, y)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """The estimator's probabilities or, if it has none, all on the class that it predicts."""
        table, seen = self._table(X), self.labels_[self.classes_]
        if not hasattr(self.estimator_, "predict_proba"):
            return (np.ravel(self.estimator_.predict(table))[:, None] == seen).astype(np.float64)
        named = np.asarray(getattr(self.estimator_, "classes_", seen))
        return self.estimator_.predict_proba(table) @ (named[:, None] == seen).astype(np.float64)

    def predict(self, X: Any) -> Integers:
        return self.classes_[self.predict_proba(X).argmax(1)]

    def _table(self, X: Any) -> Any:
        if self.raw_:
            return X
        table = read_new_frame(self.features, columns_of(X, self.names))[0].one_hot()
        return table if self.imputer_ is None else self.imputer_.transform(table)


def _encodes_columns(estimator: Any) -> bool:
    """Whether one of its steps picks out columns, or takes text or categories."""
    steps = estimator.get_params().values() if hasattr(estimator, "get_params") else ()
    return any(
        isinstance(step, ColumnTransformer | FunctionTransformer)
        or (hasattr(step, "transform") and _input_tag(step, "categorical"))
        for step in steps
    )


def _input_tag(estimator: Any, name: str) -> bool:
    return isinstance(estimator, BaseEstimator) and getattr(get_tags(estimator).input_tags, name)
