"""The user's own estimators as a pool, weighted out of fold."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyClassifier
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags

from avgbound_jax._doubts import Check
from avgbound_jax._support import progress
from avgbound_jax._types import Floats, Integers
from avgbound_jax.models.ensemble import settings_of
from avgbound_jax.models.independence import frozen_leaks, row_mixing
from avgbound_jax.tables.columns import Source
from avgbound_jax.tables.features import Feature, Frame, read_frame
from avgbound_jax.tables.fitting.builders import Average, Spent
from avgbound_jax.tables.mixed.encoding import stratified_folds
from avgbound_jax.tables.mixed.weighting import weigh


class Member:
    """A copy of an estimator, fitted on rows whose `labels` are places among the user's `classes`.

    One that encodes columns itself gets the raw table. Any other gets numbers: categories one-hot,
    and gaps filled with the median unless it takes them. `seed` fills each `random_state` that is
    None.
    """

    def __init__(
        self, estimator: Any, frame: Frame, labels: Integers, classes: np.ndarray, seed: int
    ) -> None:
        self.estimator = clone(estimator, safe=False) if len(classes) > 1 else DummyClassifier()
        settings = settings_of(self.estimator)
        if unset := [x for x in settings if x.endswith("random_state") and settings[x] is None]:
            self.estimator.set_params(**dict.fromkeys(unset, seed))
        self.reads_raw, self.imputer = any(map(_encodes_columns, settings.values())), None
        if not (self.reads_raw or _input_tag(self.estimator, "allow_nan")):
            imputer = SimpleImputer(strategy="median", keep_empty_features=True)
            self.imputer = imputer.set_output(transform="default").fit(frame.one_hot())
        table, self.classes = self.table(frame), classes
        try:
            self.estimator.fit(table, classes[labels])
        except ValueError:  # Some estimators, such as XGBoost's, take only the labels 0 to C - 1.
            self.classes = np.arange(len(classes))
            self.estimator.fit(table, labels)

    def table(self, frame: Frame) -> Any:
        """The rows as the estimator takes them."""
        if self.reads_raw:
            return frame.raw
        return frame.one_hot() if self.imputer is None else self.imputer.transform(frame.one_hot())

    def probabilities(self, frame: Frame) -> Floats:
        """The estimator's probabilities or, if it has none, all on the class that it predicts."""
        table = self.table(frame)
        if not hasattr(self.estimator, "predict_proba"):
            return (np.ravel(self.estimator.predict(table))[:, None] == self.classes).astype(float)
        named = np.asarray(getattr(self.estimator, "classes_", self.classes))
        places = (named[:, None] == self.classes).astype(float)
        return np.asarray(self.estimator.predict_proba(table) @ places, float)


@dataclasses.dataclass(frozen=True, eq=False)
class EstimatorVote:
    """The fitted `members`, the weight of each, and the `classes` of the spent rows."""

    members: tuple[Member, ...]
    weights: Floats
    classes: np.ndarray

    def probabilities(self, frame: Frame) -> Floats:
        """The (rows, voters, classes) probabilities."""
        return np.stack([member.probabilities(frame) for member in self.members], 1)

    def checks(self, source: Source, features: Sequence[Feature]) -> dict[str, Check]:
        """For `run_doubts`: whether a member mixes rows, or saw them."""
        frame = read_frame(features, source.columns, raw=source.raw)
        labels = np.sort(source.named([*self.classes]))[source.label.as_numbers().astype(int)]
        fitted = [(member.estimator, member.table(frame)) for member in self.members]
        return {
            "row_mixing": (found for pair in fitted for found in row_mixing(*pair)),
            "leaks": (found for pair in fitted for found in frozen_leaks(*pair, labels)),
        }


def classifiers_in(pool: Any) -> list[Any]:
    """The estimators that the user gave as `pool`, alone or in a list."""
    estimators = list(pool) if isinstance(pool, list | tuple) else [pool]
    if estimators and all(map(_is_classifier, estimators)):
        return estimators
    raise ValueError(
        f'pool must be "mixed", "stumps", "trees", a classifier or a list of them, got {pool!r}'
    )


def build_estimators(spent: Spent, *, estimators: Sequence[Any], seed: int) -> Average:
    """The average of copies of `estimators`, with equal weights if the rows allow no fold."""
    classes, labels, folds = np.asarray(spent.classes), spent.labels, _folds(spent)
    weights, estimate = np.full(len(estimators), 1 / len(estimators)), None

    def fitted(frame: Frame, known: Integers) -> EstimatorVote:
        members = (Member(estimator, frame, known, classes, seed) for estimator in estimators)
        return EstimatorVote(tuple(members), weights, classes)

    if len(classes) > 1 and folds:
        blocks = []
        for fold in progress(folds, f"folds of {len(labels):,} rows"):
            rows = np.delete(np.arange(len(labels)), fold)
            vote = fitted(spent.frame.take(rows), labels[rows])
            blocks.append(vote.probabilities(spent.frame.take(fold)))
        weights, estimate = weigh(np.concatenate(blocks), labels[np.concatenate(folds)])
    return Average(fitted(spent.frame, labels), estimate, reads_raw=True)


def _folds(spent: Spent) -> list[Integers]:
    """A group or row without which a class would vanish is in no fold, so each fit meets all."""
    labels, folds = spent.labels, []
    units = np.arange(len(labels)) if spent.groups is None else spent.groups
    for fold in stratified_folds(labels, spent.groups):
        needed = fold[~np.isin(labels[fold], np.delete(labels, fold))]
        folds.append(fold[~np.isin(units[fold], units[needed])])
    return [fold for fold in folds if len(fold)]


def _is_classifier(estimator: Any) -> bool:
    if isinstance(estimator, BaseEstimator) and is_regressor(estimator):
        return False
    has_methods = hasattr(estimator, "fit") and hasattr(estimator, "predict")
    return has_methods and not isinstance(estimator, type)


def _encodes_columns(step: Any) -> bool:
    """Whether a step picks out columns, or takes text or categories."""
    is_encoder = hasattr(step, "transform") and _input_tag(step, "categorical")
    return is_encoder or isinstance(step, ColumnTransformer | FunctionTransformer)


def _input_tag(estimator: Any, name: str) -> bool:
    return isinstance(estimator, BaseEstimator) and getattr(get_tags(estimator).input_tags, name)
