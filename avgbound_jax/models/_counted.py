"""What a model's certificate counts, for each kind of rows, once the call is checked."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._certificates import inputs
from avgbound_jax._certificates.votes import copies
from avgbound_jax._certificates.votes.arguments import groups_for
from avgbound_jax._certificates.votes.ballots import Screened, Votes
from avgbound_jax._certificates.votes.classes import distinct, encode
from avgbound_jax._certificates.votes.frames import same_rows
from avgbound_jax._fitting import screening
from avgbound_jax._fitting.columns import Column, is_frame
from avgbound_jax._fitting.goal import Goal
from avgbound_jax.models._deep import DeepEnsemble
from avgbound_jax.models._ensemble import is_a
from avgbound_jax.models._leaks.check import check_unseen
from avgbound_jax.models._model_votes import (
    EnsembleRows,
    out_of_bag_rows,
    stack_rows,
)
from avgbound_jax.models._predictions import predicted_votes, predictions, probability_votes
from avgbound_jax.models._row_wise import check_row_wise
from avgbound_jax.models._rows import index_columns, table_columns

if TYPE_CHECKING:
    from avgbound_jax.models._stand_in import ModelAndStandIn, Refit

_ROWS = ("unseen", "out_of_bag", "training")


def checked_groups(X: Any, groups: Any, rows: str, goal: Goal) -> Any:
    """The groups, once they and the goal are known to go with this kind of rows."""
    remedy = 'certify it with rows="unseen"'
    if rows == "training" and not (goal.is_plain and groups is None):
        raise ValueError(f'rows="training" allows no risk, target or groups: {remedy}')
    if rows == "out_of_bag" and groups is not None:
        cause = "a bootstrap of rows is not held out by group"
        raise ValueError(f'rows="out_of_bag" allows no groups, since {cause}: {remedy}')
    if rows == "out_of_bag" and goal.target is not None:
        raise ValueError(f'rows="out_of_bag" allows no target: {remedy}')
    return same_rows("groups", groups, "X", X)


def checked_labels(y: ArrayLike) -> NDArray[Any]:
    labels = inputs.array("y", y)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim != 1 or not labels.size:
        raise ValueError(
            f"y must hold one label a row, for one row or more, got shape {labels.shape}"
        )
    return labels


def counted(
    model: Any,
    X: Any,
    labels: NDArray[Any],
    rows: str,
    unlabelled: Any,
    refit: "Refit | None",
    waived: Sequence[str],
    groups: Any,
    goal: Goal,
) -> tuple["Votes | EnsembleRows | ModelAndStandIn", list[str]]:
    """What the certificate counts, which the kind of call alone decides, and its notes."""
    if not isinstance(rows, str) or rows not in _ROWS:
        raise ValueError(f"rows must be one of {_ROWS}, got {rows!r:.60}")
    if rows == "training" and unlabelled is None:
        raise ValueError('rows="training" needs unlabelled, further rows that the model never saw')
    if rows != "training" and not (unlabelled is None and refit is None):
        raise ValueError('unlabelled and refit go with rows="training" alone')
    if isinstance(model, DeepEnsemble):
        if rows != "unseen":
            cause = "it was not fitted by bagging, and cannot be fitted again from its outputs"
            raise ValueError(f'a DeepEnsemble needs rows="unseen": {cause}')
        return dataclasses.replace(stack_rows(model, X, labels), screened=Screened((*waived,))), []
    if rows == "out_of_bag":
        bagged = out_of_bag_rows(model, X, labels)
        screened, notes = _screened(model, X, labels, waived, None)
        bagged = dataclasses.replace(
            bagged, screened=screened._replace(twins=copies.all_seen(screened.twins))
        )
        return bagged, notes + check_row_wise(model, X, waived)
    votes = predicted_votes(model, X, labels)  # It checks the labels against the model's classes.
    screened, notes = _screened(model, X, labels, waived, groups)
    if rows == "training":
        from avgbound_jax.models._stand_in import fit_stand_in  # It loads scikit-learn.

        pair = fit_stand_in(model, X, labels, unlabelled, refit, screened)
        return pair, notes + check_row_wise(model, unlabelled, waived)
    notes += check_row_wise(model, X, waived)
    if goal.needs_leads:
        votes = probability_votes(model, X, labels)
    if is_a(model, "xgboost", "Booster") and not is_a(X, "xgboost", "DMatrix"):
        notes += ["Only NaN was read as missing; pass a DMatrix if the Booster expects otherwise."]
    notes += [] if "leaks" in waived else check_unseen(model, X, labels)
    return dataclasses.replace(votes, _screened=screened), notes


def _screened(
    model: Any, X: Any, labels: NDArray[Any], waived: Sequence[str], groups: Any
) -> tuple[Screened, list[str]]:
    """What the doubts about a table make of X, and a note if it cannot be read as one."""
    try:
        columns = table_columns(X)
    except (TypeError, ValueError):  # A model may take any object at all.
        columns = []
    if not columns or len(columns[0].codes) != len(labels):
        return Screened((*waived,)), ["X is no table, so it was not checked for ids or copies."]
    codes = encode(labels, tuple(distinct("y", labels))).astype(np.int64)
    units = None if groups is None else groups_for(groups, len(labels))
    waived = screening.check_ids([*columns, *index_columns(X)], waived, units, labels=codes)

    def is_read(column: Column) -> bool:
        names = [each.name for each in columns]
        place = names.index(column.name) if is_frame(X) else int(column.name.split()[-1])
        return screening.changes_output(functools.partial(predictions, model), X, place)

    return screening.screen_table(columns, codes, waived=waived, groups=units, is_read=is_read), []
