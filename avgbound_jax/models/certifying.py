"""The certificate of a trained model, and what it counts for each kind of rows."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._doubts import Check, run_doubts, waivers
from avgbound_jax.certificates import inputs
from avgbound_jax.certificates.inputs import distinct, encode, groups_for, same_rows
from avgbound_jax.certificates.votes import units as copies
from avgbound_jax.certificates.votes.ballots import ALL_ROWS, Screened, Votes
from avgbound_jax.models import voters
from avgbound_jax.models.ensemble import index_columns, is_a, table_columns
from avgbound_jax.models.independence import leaks, row_mixing
from avgbound_jax.models.opaque import DeepEnsemble, predicted_votes, predictions, probability_votes
from avgbound_jax.models.voters import EnsembleRows, ModelVotes
from avgbound_jax.tables import screening
from avgbound_jax.tables.columns import Column, is_frame
from avgbound_jax.tables.fitting.goal import Goal

if TYPE_CHECKING:
    from avgbound_jax.models.refit import ModelAndStandIn, Refit

_ROWS = ("unseen", "out_of_bag", "training")


def checked_labels(y: ArrayLike) -> NDArray[Any]:
    labels = inputs.array("y", y)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim != 1 or not labels.size:
        raise ValueError(
            f"y must hold one label a row, for one row or more, got shape {labels.shape}"
        )
    return labels


def checked_rows(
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
    remedy = 'certify it with rows="unseen"'
    if rows == "training" and not (goal.is_plain and groups is None):
        raise ValueError(f'rows="training" allows no risk, target or groups: {remedy}')
    if rows == "out_of_bag" and groups is not None:
        cause = "a bootstrap of rows is not held out by group"
        raise ValueError(f'rows="out_of_bag" allows no groups, since {cause}: {remedy}')
    if rows == "out_of_bag" and goal.target is not None:
        raise ValueError(f'rows="out_of_bag" allows no target: {remedy}')
    same_rows("groups", groups, "X", X)
    if rows == "training" and unlabelled is None:
        raise ValueError('rows="training" needs unlabelled, further rows that the model never saw')
    if rows != "training" and not (unlabelled is None and refit is None):
        raise ValueError('unlabelled and refit go with rows="training" alone')
    if isinstance(model, DeepEnsemble):
        if rows != "unseen":
            cause = "it was not fitted by bagging, and cannot be fitted again from its outputs"
            raise ValueError(f'a DeepEnsemble needs rows="unseen": {cause}')
        stacked = voters.stack_rows(model, X, labels)
        return dataclasses.replace(stacked, screened=Screened((*waived,))), []
    reads = functools.partial(screening.changes_output, functools.partial(predictions, model), X)
    mixing = row_mixing(model, unlabelled if rows == "training" else X)
    if rows == "out_of_bag":
        bagged = voters.out_of_bag_rows(model, X, labels)
        screened, notes = screen_rows(X, labels, waived, None, reads, row_mixing=mixing)
        screened = screened._replace(twins=copies.all_seen(screened.twins))
        return dataclasses.replace(bagged, screened=screened), notes
    votes = predicted_votes(model, X, labels)  # It checks the labels against the model's classes.
    if rows == "training":
        from avgbound_jax.models.refit import fit_stand_in  # It loads scikit-learn.

        screened, notes = screen_rows(X, labels, waived, None, reads)
        pair = fit_stand_in(model, X, labels, unlabelled, refit, screened)
        return pair, notes + run_doubts(waived, row_mixing=mixing)[1]
    errors, seen = votes.voter_errors(ALL_ROWS)[:, 0], leaks(model, X, labels)
    screened, notes = screen_rows(
        X, labels, waived, groups, reads, errors, row_mixing=mixing, leaks=seen
    )
    if goal.needs_leads:
        votes = probability_votes(model, X, labels)
    if is_a(model, "xgboost", "Booster") and not is_a(X, "xgboost", "DMatrix"):
        notes += ["Only NaN was read as missing; pass a DMatrix if the Booster expects otherwise."]
    return dataclasses.replace(votes, screened=screened), notes


def screen_rows(
    X: Any,
    labels: NDArray[Any],
    waived: Sequence[str],
    groups: Any,
    reads: Callable[[int], bool],
    errors: NDArray[Any] | None = None,
    **checks: Check,
) -> tuple[Screened, list[str]]:
    """What the doubts about a table and the further `checks` make of X, and their caveats.

    `reads` says whether the model's output depends on the column at a place, and `errors` on which
    rows it errs.
    """
    try:
        columns = table_columns(X)
    except (TypeError, ValueError):  # A model may take any object at all.
        columns = []
    if not columns or len(columns[0].codes) != len(labels):
        notes = ["X is no table, so it was not checked for ids or copies."]
        return Screened((*waived,)), notes + run_doubts(waived, (), **checks)[1]

    def is_read(column: Column) -> bool:
        names = [each.name for each in columns]
        return reads(names.index(column.name) if is_frame(X) else int(column.name.split()[-1]))

    codes = encode(labels, tuple(distinct("y", labels))).astype(np.int64)
    units = None if groups is None else groups_for(groups, len(labels))
    survey = screening.Survey(columns, codes, units, index_columns(X))
    checks |= {
        "repeated_ids": survey.repeated_ids(errors),
        "row_counter": survey.row_counter(is_read),
    }
    waived, notes = run_doubts(waived, (), **checks)
    return survey.screened(waived), notes


def certify_model(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    rows: Literal["unseen", "out_of_bag", "training"],
    delta: float = 0.05,
    unlabelled: Any = None,
    refit: "Refit | None" = None,
    check_leaks: bool = True,
    risk: Any = None,
    groups: ArrayLike | None = None,
    target: float | None = None,
    waive: str | Collection[str] = (),
    anytime: bool = False,
) -> Any:
    """A proven bound on the true error of a trained model's `predict`.

    On unseen rows it is the Clopper-Pearson bound for the errors of `predict`, as one voter. Out
    of bag it is the best of the first-order, tandem and Chebyshev-Cantelli bounds for the vote of
    the model's members. On training rows it is the bound for a stand-in, a copy fitted on 60% of
    them, plus the bound for the two models' disagreement on unlabelled rows.

    Args:
        model: any fitted classifier with a `predict` method, a native XGBoost or LightGBM
            Booster, or a `DeepEnsemble`.
        X: rows as `model.predict` takes them; for a `DeepEnsemble`, the stacked outputs.
        y: (m,) their labels, all known to the model.
        rows: "unseen" if these rows took no part in fitting, tuning, stopping or choosing the
            model. "out_of_bag" if they are a bagged model's training rows, in the same order.
            "training" if the model was fitted on them, but its settings were not tuned on them.
        delta: the chance that the certificate is wrong.
        unlabelled: for "training", further rows from the same source, in the form of X, that had
            no part in making or choosing the model.
        refit: for "training", a function that fits a new model on the X and y that it is given
            and returns it. None fits a scikit-learn clone of the model.
        check_leaks: whether to test rows given as unseen against the model's record of its
            training rows. The tests are statistical, so False overrules a false alarm, as
            `waive="leaks"` does.
        risk: one of `avgbound_jax.risks`, or a list of them under one δ; None is the error rate.
            A selective error is for the lead in `predict_proba`. Training rows allow no other
            risk, and out-of-bag rows only those of classes.
        groups: for "unseen", (m,) ids such as each row's patient, of which the model saw none.
            Each group counts once.
        target: for "unseen", a rate at or below which to keep the selective error, or the
            `false_discovery` that `risk` names. The threshold is the `risk.lead` of the result,
            as for `find_threshold`.
        waive: the names of doubts to switch off, such as "repeated_ids". The certificate records
            them.
        anytime: for "unseen", make it hold for every number of rows at once, so that you may add
            rows until it is low enough.

    Returns:
        The `Certificate`, or a tuple of them for a list of risks. Its `caveats` say which checks
        could not be made.

    Raises:
        ValueError: if the model shows that `rows` is untrue, if its output for a row depends on
            the other rows, or if X has repeated ids or a row counter. Exact copies raise the bound.

    References:
        Clopper and Pearson (1934); out of bag, Masegosa et al. (2020) and Wu et al. (2021);
        on training rows, Kääriäinen (2005).

    >>> import numpy as np
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> X = np.random.default_rng(0).choice([-1.0, 1.0], (400, 1))
    >>> forest = RandomForestClassifier(5, random_state=0).fit(X[:300], X[:300, 0] > 0)
    >>> round(certify_model(forest, X[300:], X[300:, 0] > 0, rows="unseen").bound, 4)
    0.0295
    """
    delta, labels = inputs.fraction("delta", delta), checked_labels(same_rows("y", y, "X", X))
    goal = Goal.asked(risk, target)
    if inputs.flag("anytime", anytime) and rows in _ROWS[1:]:
        raise ValueError(
            f'anytime allows no rows="{rows}", since adding such rows changes the model: '
            'certify it with rows="unseen"'
        )
    waived = waivers(waive, None if check_leaks else "leaks")
    found, notes = checked_rows(model, X, labels, rows, unlabelled, refit, waived, groups, goal)
    if rows == "unseen" and (classes := getattr(model, "classes_", None)) is not None:
        goal = goal.over(list(classes))
    if isinstance(found, Votes):
        made = goal.certify(found.having(groups=groups), anytime=anytime, delta=delta)
    elif goal.is_plain and groups is None and not anytime:
        made = (found.certificate(delta),)
    else:
        votes, weights = found.whole()
        votes = votes.having(groups=groups)
        made = goal.certify(votes, anytime=anytime, prior=weights, delta=delta)
    made = tuple(dataclasses.replace(cert, caveats=(*cert.caveats, *notes)) for cert in made)
    return made if isinstance(risk, list | tuple) else made[0]


def model_votes(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    rows: Literal["unseen", "out_of_bag", "training"],
    unlabelled: Any = None,
    refit: "Refit | None" = None,
    check_leaks: bool = True,
    risk: Any = None,
    groups: ArrayLike | None = None,
    target: float | None = None,
    waive: str | Collection[str] = (),
) -> ModelVotes:
    """A model's voters on these rows, and its weights, for `learn`, `certify` and `verify`.

    The arguments and checks are those of `certify_model`. A model that is no ensemble is one voter.
    On training rows there are two voters, the model and its stand-in, which is fitted again.

    Returns:
        A `ModelVotes`. Its weights may serve as the prior, and `verify` checks the result of
        `certify_model` against its votes.

    Raises:
        ValueError: also if the vote of the model's members is not its `predict`.

    >>> from avgbound_jax.models import DeepEnsemble
    >>> stack = [[[0.9, 0.1], [0.4, 0.6]]] * 3
    >>> model_votes(DeepEnsemble("probabilities"), stack, [0, 0, 1], rows="unseen")
    ModelVotes(votes=Votes(soft, 3 rows, 2 voters, 2 classes), weights=array([0.5, 0.5]))
    """
    labels, goal = checked_labels(same_rows("y", y, "X", X)), Goal.asked(risk, target)
    waived = waivers(waive, None if check_leaks else "leaks")
    found, _ = checked_rows(model, X, labels, rows, unlabelled, refit, waived, groups, goal)
    if isinstance(found, Votes):
        return voters.unseen_votes(model, X, labels, found.having(groups=groups))
    votes, weights = found.whole()
    return ModelVotes(votes.having(groups=groups), weights)
