"""A model that saw every labelled row, certified through a copy that saw only some of them."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from avgbound_jax._arrays import take_rows
from avgbound_jax._doubts import Check, Finding, run_doubts
from avgbound_jax.bounds import shares
from avgbound_jax.certificates.certificate import Certificate
from avgbound_jax.certificates.given import certify_claim
from avgbound_jax.certificates.methods.method import Claim
from avgbound_jax.certificates.methods.stand_in import StandInRows, with_stand_in
from avgbound_jax.certificates.replay import digest
from avgbound_jax.certificates.votes import units
from avgbound_jax.certificates.votes.ballots import Screened, Votes
from avgbound_jax.certificates.votes.doubts import reused_rows
from avgbound_jax.certificates.votes.kinds import hard_votes
from avgbound_jax.certificates.votes.unlabelled import ENOUGH_VARIETY, unlabelled_votes
from avgbound_jax.models.ensemble import is_a, table_columns, table_length
from avgbound_jax.models.forests import holds_frozen_classifier
from avgbound_jax.models.opaque import predictions
from avgbound_jax.models.voters import ModelVotes
from avgbound_jax.tables import screening
from avgbound_jax.tables.columns import Column, column_of

Refit = Callable[[Any, NDArray[Any]], Any]

_MODEL, _STAND_IN = np.eye(2)


class ModelAndStandIn(NamedTuple):
    """The model and its stand-in as two hard voters, on the labelled and the unlabelled rows."""

    votes: Votes
    unlabelled: Votes
    rows: StandInRows

    def whole(self) -> ModelVotes:
        votes = dataclasses.replace(self.votes, unlabelled=self.unlabelled)
        return ModelVotes(votes, _MODEL.copy())

    def certificate(self, delta: float) -> Certificate:
        claim = Claim(shares.CURRENT, "stand_in", delta, np.full(2, 0.5), _MODEL)
        claim = with_stand_in(claim, _STAND_IN.copy(), self.rows, self.unlabelled)
        return certify_claim(
            claim, self.votes, self.unlabelled, digest=digest(_MODEL), out_of_bag=True
        )


def fit_stand_in(
    model: Any,
    X: Any,
    labels: NDArray[Any],
    unlabelled: Any,
    refit: Refit | None,
    screened: Screened,
) -> ModelAndStandIn:
    """Fits the stand-in on the spent rows. It is given neither the others nor the unlabelled."""
    if not table_length(unlabelled):
        raise ValueError("unlabelled has no rows")
    own, own_unlabelled = predictions(model, X), predictions(model, unlabelled)
    ours = table_columns(X)
    further = _screened(ours, table_columns(unlabelled), screened)
    rows = StandInRows.draw(len(labels), [*(column.cells() for column in ours), labels])
    fit = refit or _refitter(model)
    heldout = np.zeros((len(labels), 2), bool)
    heldout[:, 1] = ~np.isin(np.arange(len(labels)), rows.spent)
    stand_in = fit(take_rows(X, rows.spent), labels[rows.spent])
    pairs = _side_by_side(own, predictions(stand_in, X))
    unlabelled_pairs = _side_by_side(own_unlabelled, predictions(stand_in, unlabelled))
    # This comes last, since a second fit may overwrite the stand-in.
    if stand_in is model or _is_the_model(pairs, fit, X, labels, rows):
        raise ValueError(
            "the stand-in is the same whatever labels it is fitted on, so it keeps what the model "
            "learned from every row: give a refit(X, y) that trains a new model from the start"
        )
    classes = np.array(list({*pairs.flat, *labels.tolist()}), object)
    votes = hard_votes(pairs, labels, heldout=heldout, classes=classes)
    others = dataclasses.replace(unlabelled_votes(unlabelled_pairs, votes), screened=further)
    screened = screened._replace(waived=further.waived)
    return ModelAndStandIn(dataclasses.replace(votes, screened=screened), others, rows)


def _refitter(model: Any) -> Refit:
    """Fits clones of the model, which are seeded so that `model_votes` can repeat them."""
    name, remedy = type(model).__name__, "give refit, a function that fits its learner on X and y"
    if not (hasattr(model, "get_params") and hasattr(model, "fit")):
        raise TypeError(f"a {name} cannot be cloned: {remedy}")
    if holds_frozen_classifier(model):
        raise ValueError(f"a clone would keep the classifier in its FrozenEstimator: {remedy}")
    unset = (key for key, value in model.get_params().items() if value is None)
    seeds = {key: 0 for key in unset if key.rpartition("__")[2] == "random_state"}

    def fit(X: Any, labels: NDArray[Any]) -> Any:
        state = np.random.get_state()  # noqa: NPY002
        np.random.seed(0)  # noqa: NPY002  # Some steps draw from it and have no random_state.
        try:
            # CatBoost copies a list of cat_features, which `clone` takes for a fault.
            is_catboost = is_a(model, "catboost", "CatBoostClassifier")
            copy = type(model)(**model.get_params()) if is_catboost else clone(model)
            copy.set_params(**seeds).fit(X, labels)
        except Exception as error:
            raise ValueError(f"fitting a copy of this {name} failed ({error}): {remedy}") from error
        finally:
            np.random.set_state(state)  # noqa: NPY002
        return copy

    return fit


def _side_by_side(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    return np.stack([first.astype(object), second.astype(object)], 1)


def _is_the_model(
    pairs: NDArray[Any], fit: Refit, X: Any, labels: NDArray[Any], rows: StandInRows
) -> bool:
    """Whether a stand-in that predicts as the model does still does so with exchanged classes."""
    if (pairs[:, 0] != pairs[:, 1]).any() or len(set(pairs[:, 0])) == 1:
        return False
    classes, codes = np.unique(labels[rows.spent], return_inverse=True)
    other = fit(take_rows(X, rows.spent), np.roll(classes, 1)[codes])
    return np.array_equal(predictions(other, X), pairs[:, 0])


def _screened(labelled: list[Column], unlabelled: list[Column], known: Screened) -> Screened:
    """The doubts about the unlabelled rows, which must not repeat labelled rows or their ids."""
    m, pairs = len(labelled[0].codes), list(zip(labelled, unlabelled, strict=False))
    both = [
        dataclasses.replace(column_of(a.name, np.concatenate([a.cells(), b.cells()])), kind=a.kind)
        for a, b in pairs
    ]
    cells = list(map(screening.comparable, screening.without_ids(both)))
    twins = units.without_seen(units.table_twins(cells, None), np.arange(m, len(cells[0])))

    def reused() -> Check:
        ours, theirs = ([column.cells() for column in side] for side in (labelled, unlabelled))
        is_varied = sum(len(set(column)) for column in ours) >= ENOUGH_VARIETY
        if is_varied and units.columns_digest(ours) == units.columns_digest(theirs):
            yield Finding("unlabelled holds the rows of X")
        yield from reused_rows(*np.split(units.row_numbers(cells), [m]))
        if twins is not None and (share := np.mean(twins == units.SEEN)) > 0.5:
            yield Finding(f"{share:.0%} of the unlabelled rows are rows of X")

    ids = screening.Survey(both, np.zeros(len(cells[0]), np.int64)).repeated_ids()
    waived, _ = run_doubts(known.waived, reused_rows=reused(), repeated_ids=ids)
    if "reused_rows" in waived and twins is not None:
        twins = units.table_twins([column[m:] for column in cells], None)
    return Screened(waived, None if "copies" in waived else twins, compared=True)
