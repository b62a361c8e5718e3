"""A trained model's voters on some rows, checked to be the model's own vote."""

import dataclasses
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._types import Floats, Mask
from avgbound_jax.certificates import inputs
from avgbound_jax.certificates.certificate import Certificate
from avgbound_jax.certificates.given import certify
from avgbound_jax.certificates.inputs import distinct
from avgbound_jax.certificates.votes.ballots import UNSCREENED, Screened, Votes
from avgbound_jax.models import opaque
from avgbound_jax.models.boosted import Boosted
from avgbound_jax.models.committees import open_ensemble, require_fixed_steps, step_inputs, unwrap
from avgbound_jax.models.ensemble import Codes, Ensemble, not_held_out, table_length
from avgbound_jax.models.opaque import DeepEnsemble, Stacked, predictions, rows_first

_TIE = 1e-6  # A lead that a library which sums in float32 may reverse.
_MANY_TIES = 0.01


class ModelVotes(NamedTuple):
    """A model as a vote: `votes` on the rows, and its own (M,) `weights`, which sum to 1."""

    votes: Votes
    weights: Floats


@dataclasses.dataclass(frozen=True)
class EnsembleRows:
    """An ensemble and labelled rows, from which its votes are made whole or in batches.

    Attributes:
        ensemble: the voters and weights.
        X: the rows as the ensemble receives them.
        labels: (m,) the true classes.
        predicted: (m,) the classes from the model's own `predict`; None if it has none.
        heldout: (m, M) the out-of-bag mask, if the rows are the training rows.
        screened: what the doubts made of the rows.
    """

    ensemble: Ensemble
    X: Any
    labels: Codes
    predicted: Codes | None = None
    heldout: Mask | None = None
    screened: Screened = UNSCREENED

    @property
    def weights(self) -> Floats:
        return inputs.distribution("weights", self.ensemble.weights, len(self.ensemble.weights))

    def whole(self) -> ModelVotes:
        return ModelVotes(self._votes(slice(0, None), self.ensemble.outputs(self.X)), self.weights)

    def certificate(self, delta: float) -> Certificate:
        if self.screened.twins is not None or not self.screened.compared:  # Copies need one piece.
            return certify(self.whole().votes, prior=self.weights, delta=delta)
        batches = (self._votes(*batch) for batch in self.ensemble.batched_outputs(self.X))
        return certify(batches, prior=self.weights, delta=delta)

    def _votes(self, rows: slice, outputs: NDArray[Any]) -> Votes:
        if self.predicted is not None:
            totals, own = self.ensemble.class_weights(outputs, self.weights), self.predicted[rows]
            differs = ~(totals.max(1) - totals[np.arange(len(own)), own] <= _TIE)
            if differs.any():
                raise ValueError(
                    f"the vote of this {type(self.ensemble.model).__name__}'s members differs from "
                    f"its predict, first on row {rows.start + differs.argmax()}. certify_model "
                    'with rows="unseen" certifies predict itself, whose votes are '
                    "hard_votes(model.predict(X)[:, None], y)"
                )
        heldout = None if self.heldout is None else self.heldout[rows]
        votes = self.ensemble.votes(outputs, self.labels[rows], heldout)
        votes = dataclasses.replace(votes, screened=self.screened)
        return votes.having(classes=self.ensemble.classes.tolist())


def stack_rows(model: DeepEnsemble, X: Any, labels: NDArray[Any]) -> EnsembleRows:
    stack = rows_first(model, X, n_rows=len(labels))
    return _labelled(Stacked(model, stack.shape[1:]), stack, labels)


def out_of_bag_rows(model: Any, X: Any, labels: NDArray[Any]) -> EnsembleRows:
    """Raises `ValueError` unless the rows outside each member's bag are really held out."""
    predicted = predictions(model, X)
    require_fixed_steps(model)
    steps, classifier = unwrap(model)
    if not (ensemble := open_ensemble(classifier)):
        raise not_held_out(model, "it was not fitted by bagging")
    rows = _labelled(ensemble, [*step_inputs(steps, X)][-1], labels)
    heldout = ensemble.heldout(rows.X, rows.labels)
    return dataclasses.replace(rows, predicted=ensemble.codes(predicted), heldout=heldout)


def unseen_votes(model: Any, X: Any, labels: NDArray[Any], predicted: Votes) -> ModelVotes:
    """The ensemble's votes, or `predicted` if there is none. The rows have no say in which."""
    try:
        steps, classifier = unwrap(model)
        ensemble = open_ensemble(classifier)
    except Exception as error:  # The adapters read private parts of other libraries, which change.
        name, ensemble = type(model).__name__, None
        warnings.warn(f"this {name} is given as one voter, its predict: {error}", stacklevel=3)
    if not ensemble:
        return ModelVotes(predicted, np.ones(1))
    rows = _labelled(ensemble, [*step_inputs(steps, X)][-1], labels)
    own = predictions(model, X)
    if not distinct("predict", own) <= set(ensemble.classes.tolist()):
        raise ValueError(f"{type(model).__name__}.predict gives labels that its members do not")
    rows = dataclasses.replace(rows, predicted=ensemble.codes(own), screened=predicted.screened)
    votes, weights = rows.whole()
    votes = votes.having(groups=predicted.groups)
    if isinstance(ensemble, Boosted) and votes.error(weights) > predicted.error() + _MANY_TIES:
        warnings.warn(
            f"the vote errs or ties on {votes.error(weights):.1%} of the rows, and predict errs on "
            f"{predicted.error():.1%}: beside a few huge leaves the others round to nothing. "
            "certify_model certifies predict itself",
            stacklevel=3,
        )
    return ModelVotes(dataclasses.replace(votes, predicted=predicted), weights)


def predict_vote(model: Any, X: Any, weights: ArrayLike) -> NDArray[Any]:
    """The labels that a model's voters choose under other weights, such as those from `learn`.

    Args:
        model: as for `model_votes`.
        X: rows as `model.predict` takes them; for a `DeepEnsemble`, the stacked outputs.
        weights: (M,) one for each voter of `model_votes`. A single weight, as in a certificate
            for unseen rows, stands for the model's own `predict`.

    Returns:
        (m,) labels.

    >>> from avgbound_jax.models import DeepEnsemble
    >>> ensemble = DeepEnsemble("probabilities", classes=["no", "yes"])
    >>> predict_vote(ensemble, [[[0.9, 0.1], [0.4, 0.6]]], [0, 1]).tolist()
    ['yes']
    """
    n_weights = inputs.numbers("weights", weights).size
    ensemble: Ensemble | None = None
    if isinstance(model, DeepEnsemble):
        known = None if model.weights is None else np.size(model.weights)
        X = rows_first(model, X, n_members=known if model.average == "logits" else n_weights)
        ensemble = Stacked(model, X.shape[1:])
    elif n_weights > 1:
        steps, classifier = unwrap(model)
        ensemble, X = open_ensemble(classifier), [*step_inputs(steps, X)][-1]
    q = inputs.distribution("weights", weights, len(ensemble.weights) if ensemble else 1)
    if not table_length(X):
        raise ValueError("X has no rows")
    return ensemble.choices(X, q) if ensemble else predictions(model, X)


def _labelled(ensemble: Ensemble, X: Any, labels: NDArray[Any]) -> EnsembleRows:
    opaque.require_one_label_a_row(table_length(X), labels)
    opaque.require_known(distinct("y", labels), ensemble.classes)
    return EnsembleRows(ensemble, X, ensemble.codes(labels))
