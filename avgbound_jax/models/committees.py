"""AdaBoost and Voting, and the way to any ensemble inside a Pipeline or a search."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avgbound_jax.models import boosted, ensemble
from avgbound_jax.models.ensemble import Codes, Ensemble, LeakTest, inexpressible, is_a
from avgbound_jax.models.forests import Bagged, SubEstimator, cart_tests, is_cart


class AdaBoost(Ensemble):
    """SAMME, whose members predict the original labels."""

    kind = "hard"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if getattr(model, "algorithm", None) == "SAMME.R":
            raise inexpressible(model, 'algorithm="SAMME.R"')
        self.classes = model.classes_
        # After an early stop, the weights are padded with zeros.
        self.weights = model.estimator_weights_[: len(model.estimators_)]

    def outputs(self, X: Any) -> NDArray[Any]:
        X, members = ensemble.validated(self.model, X), self.model.estimators_
        choices = (self.classes.searchsorted(member.predict(X)) for member in members)
        return self.stack(choices, X.shape[0])

    def leak_tests(self, X: Any, labels: Codes) -> Iterator[LeakTest]:
        if is_cart(self.model.estimators_[0]):
            places = np.arange(len(self.classes))
            trees = [SubEstimator(tree, places) for tree in self.model.estimators_]
            X = ensemble.validated(self.model, X, np.float32)
            yield from cart_tests(trees, X, labels, len(self.classes))


class Voting(Ensemble):
    """Members of any kind, which predict encoded labels.

    LightGBM's one-against-all scores s do not sum to 1, and the model adds them as they are. Such
    a member becomes the voter 1/C + (s − mean s)/(C − 1), with C − 1 times its weight.
    """

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        weights = np.ones(len(model.estimators)) if model.weights is None else model.weights
        kept = [member != "drop" for _, member in model.estimators]
        self.kind, self.classes = model.voting, model.classes_
        self._unnormalised = [
            self.kind == "soft" and boosted.is_one_against_all(unwrap(m)[1])
            for m in model.estimators_
        ]
        scales = np.where(self._unnormalised, len(self.classes) - 1, 1)
        self.weights = scales * np.asarray(weights, float)[kept]
        if (self.weights < 0).any():
            raise inexpressible(model, "negative weights")

    def outputs(self, X: Any) -> NDArray[Any]:
        method = "predict_proba" if self.kind == "soft" else "predict"
        outputs = (getattr(member, method)(X) for member in self.model.estimators_)
        found = self.stack(outputs, ensemble.table_length(X))
        n_classes = len(self.classes)
        for voter in np.flatnonzero(self._unnormalised):
            centred = found[:, voter] - found[:, voter].mean(1, keepdims=True)
            found[:, voter] = (1 / n_classes + centred / (n_classes - 1)).clip(0, 1)
        return found


class Tree(Ensemble):
    """A decision tree, as a vote of one."""

    kind = "soft"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if model.n_outputs_ != 1:
            raise inexpressible(model, "several outputs")
        self.classes, self.weights = model.classes_, np.ones(1)

    def outputs(self, X: Any) -> NDArray[Any]:
        return self.model.predict_proba(X)[:, None]

    def leak_tests(self, X: Any, labels: Codes) -> Iterator[LeakTest]:
        tree = SubEstimator(self.model, np.arange(len(self.classes)))
        X = ensemble.validated(self.model, X, np.float32)
        return cart_tests([tree], X, labels, len(self.classes))


_FIXED_STEPS = ("FunctionTransformer", "Normalizer", "Binarizer", "FrozenEstimator")
_FAMILIES: dict[tuple[str, str], Callable[[Any], Ensemble]] = {
    ("sklearn", "RandomForestClassifier"): Bagged,
    ("sklearn", "ExtraTreesClassifier"): Bagged,
    ("sklearn", "BaggingClassifier"): Bagged,
    ("sklearn", "AdaBoostClassifier"): AdaBoost,
    ("sklearn", "VotingClassifier"): Voting,
    ("sklearn", "DecisionTreeClassifier"): Tree,
    ("sklearn", "GradientBoostingClassifier"): boosted.GradientBoosting,
    ("sklearn", "HistGradientBoostingClassifier"): boosted.HistGradientBoosting,
    ("xgboost", "XGBClassifier"): boosted.XGBoost,
    ("xgboost", "Booster"): boosted.XGBoost,
    ("lightgbm", "LGBMClassifier"): boosted.LightGBM,
    ("lightgbm", "Booster"): boosted.LightGBM,
}


def unwrap(model: Any) -> tuple[list[Any], Any]:
    """The searches, transformers and samplers round a classifier, in order, and the classifier."""
    steps: list[Any] = []
    while True:
        if is_a(model, "sklearn", "FrozenEstimator"):
            model = model.estimator
        elif is_a(model, "sklearn", "Pipeline"):
            *earlier, model = (step for _, step in model.steps)
            steps += [step for step in earlier if step not in (None, "passthrough")]
        elif is_a(model, "sklearn", "BaseSearchCV"):
            if not hasattr(model, "best_estimator_"):
                raise ValueError(
                    f"{type(model).__name__} has no best_estimator_: fit it, with refit"
                )
            steps.append(model)
            model = model.best_estimator_
        else:
            return steps, model


def is_transformer(step: Any) -> bool:
    """Whether a step changes the rows when predicting. A sampler acts only in training."""
    return not (is_a(step, "sklearn", "BaseSearchCV") or hasattr(step, "fit_resample"))


def step_inputs(steps: Sequence[Any], X: Any) -> Iterator[Any]:
    """The rows that each step receives, and last those that the classifier receives."""
    for step in steps:
        yield X
        X = step.transform(X) if is_transformer(step) else X
    yield X


def open_ensemble(classifier: Any) -> Ensemble | None:
    """A classifier's voters and weights, or None if it is of no family that is read as a vote."""
    family = next((family for key, family in _FAMILIES.items() if is_a(classifier, *key)), None)
    if family and is_a(classifier, "sklearn", "BaseEstimator"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(classifier)
    return family(classifier) if family else None


def require_fixed_steps(model: Any) -> None:
    """Refuses a step that learned from the training rows, since no row is held out from it."""
    for step in unwrap(model)[0]:
        name = type(step).__name__
        if is_a(step, "sklearn", "BaseSearchCV"):
            raise ensemble.not_held_out(model, f"{name} chose its parameters on the same rows")
        if not _is_fixed(step):
            raise ensemble.not_held_out(model, f"its step {name} was fitted on the same rows")


def _is_fixed(step: Any) -> bool:
    """Whether fitting a Pipeline leaves this step as it was."""
    if is_a(step, "sklearn", "Pipeline"):
        return all(_is_fixed(inner) for _, inner in step.steps)
    if is_a(step, "sklearn", "ColumnTransformer"):
        return all(_is_fixed(inner) for _, inner, _ in step.transformers_)
    return step in (None, "passthrough", "drop") or type(step).__name__ in _FIXED_STEPS
