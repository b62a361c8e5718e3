"""The certificate of a trained model, and the votes behind it."""

import dataclasses
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import ArrayLike

from avgbound_jax._certificates import inputs
from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._doubts import waivers
from avgbound_jax._fitting.goal import Goal
from avgbound_jax.models._counted import checked_groups, checked_labels, counted
from avgbound_jax.models._model_votes import (
    ModelVotes,
    unseen_votes,
)
from avgbound_jax.models._rows import aligned

if TYPE_CHECKING:
    from avgbound_jax.models._stand_in import Refit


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
    delta, labels = inputs.fraction("delta", delta), checked_labels(aligned(X, y))
    goal = Goal.asked(risk, target)
    groups = checked_groups(X, groups, rows, goal)
    waived = waivers(waive, None if check_leaks else "leaks")
    found, notes = counted(model, X, labels, rows, unlabelled, refit, waived, groups, goal)
    if rows == "unseen" and (classes := getattr(model, "classes_", None)) is not None:
        goal = goal.over(list(classes))
    if isinstance(found, Votes):
        made = goal.certify(found._with(groups=groups), delta=delta)
    elif goal.is_plain and groups is None:
        made = (found.certificate(delta),)
    else:
        votes, weights = found.whole()
        made = goal.certify(votes._with(groups=groups), prior=weights, delta=delta)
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
    labels, goal = checked_labels(aligned(X, y)), Goal.asked(risk, target)
    groups = checked_groups(X, groups, rows, goal)
    waived = waivers(waive, None if check_leaks else "leaks")
    found, _ = counted(model, X, labels, rows, unlabelled, refit, waived, groups, goal)
    if isinstance(found, Votes):
        return unseen_votes(model, X, labels, found._with(groups=groups))
    votes, weights = found.whole()
    return ModelVotes(votes._with(groups=groups), weights)
