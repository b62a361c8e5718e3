"""Models that are known only by their outputs: any classifier, and deep ensembles."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
import scipy.special
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._types import Floats
from avgbound_jax.certificates import inputs
from avgbound_jax.certificates.inputs import distinct, encode, examples
from avgbound_jax.certificates.votes.ballots import Votes
from avgbound_jax.certificates.votes.kinds import SUM_TOLERANCE, hard_votes, soft_votes
from avgbound_jax.models.boosted import as_matrix
from avgbound_jax.models.ensemble import Ensemble, is_a

_CLASSIFYING = ("binary", "multi", "cross_entropy", "reg:logistic")  # Prefixes of objectives.


def predictions(model: Any, X: Any) -> NDArray[Any]:
    """(m,) labels from `model.predict`; for a native Booster, the most probable class."""
    name = type(model).__name__
    if not callable(getattr(model, "predict", None)):
        raise TypeError(
            f"model must have a predict method, but is a {name}; for the stacked outputs of "
            "networks, pass them as X and a DeepEnsemble as the model"
        )
    if _is_regressor(model):
        raise TypeError(f"{name} is not a classifier")
    if is_a(model, "xgboost", "Booster"):
        objective = json.loads(model.save_config())["learner"]["objective"]["name"]
        return _most_probable(model.predict(as_matrix(X), output_margin=True), objective)
    if is_a(model, "lightgbm", "Booster"):
        objective = model.dump_model(1).get("objective", "custom")
        return _most_probable(model.predict(X, raw_score=True), objective)
    found = inputs.array("the result of predict", model.predict(X))
    if found.ndim == 2 and getattr(model, "objective", None) == "multi:softprob":
        return found.argmax(1)  # With two classes, XGBClassifier returns a column for each.
    found = found[:, 0] if found.shape[1:] == (1,) else found
    if found.ndim != 1:
        raise ValueError(
            f"{name}.predict must return one label a row, but gave the shape {found.shape}: "
            "take the argmax of scores, and certify several outputs one at a time"
        )
    return found


def predicted_votes(model: Any, X: Any, labels: NDArray[Any]) -> Votes:
    """The model's predictions, as the votes of one hard voter."""
    predicted = predictions(model, X)
    require_one_label_a_row(len(predicted), labels)
    named, true = distinct("the result of predict", predicted), distinct("y", labels)
    if getattr(model, "classes_", None) is not None:
        require_known(true, model.classes_)
    elif scores := {value for value in named - true if isinstance(value, float) and value % 1}:
        raise ValueError(f"predict must return labels, but gave scores ({examples(scores)})")
    elif not named & true:
        raise ValueError(
            f"y ({examples(true)}) and the result of predict ({examples(named)}) have no class in "
            "common: give both in the same type and spelling"
        )
    return hard_votes(predicted[:, None], labels, classes=np.array(list(named | true), object))


def probability_votes(model: Any, X: Any, labels: NDArray[Any]) -> Votes:
    """The model's probabilities, as the votes of one soft voter, whose lead a threshold tests."""
    if not hasattr(model, "predict_proba") or getattr(model, "classes_", None) is None:
        raise TypeError(
            f"a selective error or a target needs predict_proba and classes_, which this "
            f"{type(model).__name__} lacks: pass its probabilities to soft_votes and certify"
        )
    chances, classes = np.asarray(model.predict_proba(X)), np.asarray(model.classes_)
    votes = soft_votes(chances[:, None], labels, classes=classes)
    own = encode(predictions(model, X).astype(object), tuple(classes.tolist()))
    if (differs := chances.max(1) - chances[np.arange(len(own)), own] > 1e-6).any():
        raise ValueError(
            f"a threshold applies to the most probable class, and predict gives another on "
            f"{differs.sum():,} rows: to certify that class, pass predict_proba to soft_votes"
        )
    return votes


def require_one_label_a_row(n_rows: int, labels: NDArray[Any]) -> None:
    if n_rows != len(labels):
        raise ValueError(f"X has {n_rows} rows, but y has {len(labels)} labels")


def require_known(labels: set[Any], classes: Any) -> None:
    known = set(np.asarray(classes).tolist())
    if unknown := labels - known:
        raise ValueError(
            f"y has labels that the model does not know ({examples(unknown)}); its classes "
            f"are {examples(known)}. Give them in the same type and spelling, and do not drop "
            "such rows: the model errs on them"
        )


def _is_regressor(model: Any) -> bool:
    if is_a(model, "sklearn", "BaseEstimator"):
        return model.__sklearn_tags__().estimator_type == "regressor"
    return getattr(model, "_estimator_type", None) == "regressor"


def _most_probable(scores: NDArray[Any], objective: str) -> NDArray[Any]:
    if not objective.startswith(_CLASSIFYING):
        raise TypeError(
            f'a Booster with objective="{objective}" is not a classifier: wrap it in an object '
            "whose predict returns labels"
        )
    if scores.ndim == 2 and not objective.startswith("multi"):
        raise ValueError("this Booster has several outputs: certify them one at a time")
    return scores.argmax(1) if scores.ndim == 2 else (scores > 0).astype(int)


_FORMS = ("probabilities", "logits")


@dataclass(frozen=True, eq=False)
class DeepEnsemble:
    """An ensemble of networks from any framework. Pass their stacked outputs as X.

    X has the shape (rows, members, classes) or (members, rows, classes). For two classes it may
    drop the last axis, and hold the second class's probability or logit.

    Attributes:
        outputs: what X holds, "probabilities" or "logits".
        average: what the ensemble averages. Logits are unbounded, so their mean is one voter.
        classes: the labels that the last axis stands for; None is 0 to C − 1.
        weights: the members' weights, fixed without the certified rows; None is equal.
        member_axis: 0 or 1. None finds it from the number of labels or of weights, or else takes 1.

    >>> from avgbound_jax.models import certify_model
    >>> logits = np.stack([[[2.0, 0.0]] * 100, [[-1.0, 0.0]] * 100])
    >>> round(certify_model(DeepEnsemble("logits"), logits, [0] * 100, rows="unseen").bound, 4)
    0.0295
    """

    outputs: Literal["probabilities", "logits"]
    _: KW_ONLY
    average: Literal["probabilities", "logits"] = "probabilities"
    classes: Sequence[Any] | ArrayLike | None = None
    weights: ArrayLike | None = None
    member_axis: int | None = None

    def __post_init__(self) -> None:
        for name in ("outputs", "average"):
            if not isinstance(value := getattr(self, name), str) or value not in _FORMS:
                raise ValueError(f"{name} must be one of {_FORMS}, got {value!r:.60}")
        if self.average == "logits" != self.outputs:
            raise ValueError('average="logits" needs outputs="logits"')
        if self.member_axis not in (None, 0, 1):
            raise ValueError(f"member_axis must be 0, 1 or None, got {self.member_axis!r}")


def rows_first(
    model: DeepEnsemble, X: Any, *, n_rows: int | None = None, n_members: int | None = None
) -> NDArray[Any]:
    """The stack as (rows, members, outputs). Either number tells the first two axes apart."""
    stack = inputs.numbers("X", X)
    if stack.ndim not in (2, 3) or not stack.size:
        raise ValueError(f"X must have the shape (rows, members, classes), got {stack.shape}")
    axis = model.member_axis
    if axis is None and n_rows == stack.shape[0] == stack.shape[1] > 1:
        raise ValueError(f"X has {n_rows} rows and as many members: give member_axis")
    if axis is None and n_rows is n_members is None and stack.shape[0] < stack.shape[1]:
        cause = f"X is read as {stack.shape[0]} rows of {stack.shape[1]} members"
        warnings.warn(f"{cause}: give member_axis to say which axis is which", stacklevel=3)
    swapped = n_rows == stack.shape[1] or n_members == stack.shape[0] != stack.shape[1]
    return np.atleast_3d(stack.swapaxes(0, 1) if axis == 0 or (axis is None and swapped) else stack)


class Stacked(Ensemble):
    """Takes stacks from `rows_first`, of which `shape` is the last two axes."""

    kind = "soft"

    def __init__(self, model: DeepEnsemble, shape: tuple[int, ...]) -> None:
        super().__init__(model)
        n_members, n_classes = shape[0], max(shape[1], 2)
        self.classes = np.asarray(np.arange(n_classes) if model.classes is None else model.classes)
        if self.classes.shape != (n_classes,) or len(set(self.classes.tolist())) != n_classes:
            raise ValueError(f"classes must list {n_classes} distinct labels, got {self.classes}")
        masses = np.ones(n_members) if model.weights is None else model.weights
        self._mixture = inputs.distribution("weights", masses, n_members)
        self.weights = np.ones(1) if model.average == "logits" else self._mixture

    def outputs(self, X: Any) -> NDArray[Any]:
        values = np.asarray(X, float)
        if self.model.outputs == "probabilities":
            return _checked_probabilities(values)
        if values.shape[2] == 1:
            values = np.pad(values, [(0, 0), (0, 0), (1, 0)])
        if not np.isfinite(values.max(2)).all():
            raise ValueError("X must not hold logits that are NaN or infinite")
        if self.model.average == "logits":
            values = (self._mixture @ values)[:, None]
        return scipy.special.softmax(values, 2)


def _checked_probabilities(values: Floats) -> Floats:
    if values.shape[2] == 1:
        values = np.concatenate([1 - values, values], 2)
    sums = values.sum(2, keepdims=True)
    if not (values.min() >= 0 and abs(sums - 1).max() <= SUM_TOLERANCE):
        raise ValueError(
            "X must hold probabilities that are non-negative and sum to 1 on its last axis; "
            'for logits, use DeepEnsemble("logits")'
        )
    return values / sums
