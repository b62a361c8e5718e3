"""Certificates for trained models: drawn from a posterior, taught by picks, or trained as usual."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any, Literal

import jax
import numpy as np
from numpy.typing import ArrayLike

from avgbound_jax import compression
from avgbound_jax._doubts import run_doubts, waivers
from avgbound_jax.bounds import shares
from avgbound_jax.certificates import inputs as checked
from avgbound_jax.certificates import numerics
from avgbound_jax.certificates.assess import as_asked
from avgbound_jax.certificates.certificate import Certificate
from avgbound_jax.certificates.given import certify_claim, certify_claims
from avgbound_jax.certificates.methods.stand_in import with_unlabelled
from avgbound_jax.certificates.votes.ballots import ALL_ROWS, Claim, Votes
from avgbound_jax.certificates.votes.unlabelled import unlabelled_votes
from avgbound_jax.compression import Learner, PickedBound
from avgbound_jax.models.trained import Trained, screened, screened_unlabelled, shared_leaves
from avgbound_jax.posteriors import AnnealedBound, DrawnBound
from avgbound_jax.posteriors.normal import recomputed_ratio
from avgbound_jax.primitives.scoring import Apply, PyTree, class_count
from avgbound_jax.risks import asked_risks

Waive = str | Collection[str]
StandIn = tuple[Learner, PickedBound]

_NETWORK, _STAND_IN = np.eye(2)


def certify_network(
    found: DrawnBound | AnnealedBound,
    apply: Apply,
    inputs: PyTree,
    labels: ArrayLike,
    *,
    risk: Any = None,
    groups: ArrayLike | None = None,
    waive: Waive = (),
) -> Any:
    """The `Certificate` for a result of `drawn_bound` or `anneal`, to print, save and `verify`.

    The network's errors are counted again, and bounded in float64 at the result's δ. For the error
    rate that gives `found.bound` but for rounding. Its divergence is recorded, and `verify`
    recomputes that of a draw if `network_votes` is given the posterior and the prior.

    Args:
        found: one result. Take it from a batch with `jax.tree.map(lambda x: x[i], results)`.
        apply: the function that it was found with.
        inputs: the rows that it was found on.
        labels: (m,) their classes, from 0 to C − 1.
        risk: one of `avgbound_jax.risks`, or a list of them under one δ; None is the error rate.
            A selective error is for the lead in the softmax of the scores.
        groups: (m,) ids such as each row's patient. Each group counts once.
        waive: the names of doubts to switch off, which the certificate records. "trained_start"
            states that a prior which already predicts the labels came from other rows.

    Returns:
        The certificate, or a tuple of them for a list of risks. It holds only a digest of the
        parameters, so keep `found.params` beside it.
    """
    if not isinstance(found, DrawnBound | AnnealedBound):
        raise TypeError(f"found must come from drawn_bound or anneal, got {type(found).__name__}")
    _require_one_result(found, found.divergence)
    if found.has_loss:
        raise ValueError("found bounds a loss of your own, and a certificate is for errors")
    votes = network_votes(
        apply, found.params, inputs, labels, risk=risk, groups=groups, waive=waive
    )
    m = int(found.n_rows)
    _require_same_errors(votes.n_rows, round(votes.error() * votes.n_rows), m, found.error * m)
    nats = (
        float(found.divergence) + numerics.log_xi(m) + math.log(int(found.n_draws) / _delta(found))
    )
    _require_own_bound(found, numerics.kl_upper(float(found.error), max(nats, 0) / m))
    if found.centre is not None:
        model = Trained(apply, found.params, votes.screened.waived)
        check = model.trained_start(found.centre, inputs, labels, "the prior's centre")
        run_doubts(waive, trained_start=check)
    plan = "drawn_network" if isinstance(found, DrawnBound) else "annealed_network"
    details = {"divergence": float(found.divergence), "n_trials": int(found.n_draws)}
    return _certificates(votes, plan, _delta(found), risk, details, {})


def certify_picked(
    found: PickedBound,
    learner: Learner,
    inputs: PyTree,
    labels: ArrayLike,
    *,
    risk: Any = None,
    groups: ArrayLike | None = None,
    waive: Waive = (),
) -> Any:
    """The `Certificate` for a result of `compression.pick`, to print, save and `verify`.

    The classifier's errors are counted again, and bounded in float64 at the result's δ. Which rows
    it picked is taken as recorded. The arguments are those of `certify_network`, with the `learner`
    in place of `apply`. Any `groups` must be those that `pick` was given.

    Returns:
        The certificate, or a tuple of them for a list of risks. It holds only a digest of the
        parameters, so keep `found.params` beside it.
    """
    _require_picked(found, learner)
    options: dict[str, Any] = {"risk": risk, "groups": groups, "waive": waive}
    votes = network_votes(learner, found.params, inputs, labels, **options)
    record = _picks(found, learner, inputs, labels, votes, np.ones(1))
    return _certificates(votes, "picked", _delta(found), risk, _choices(found), record)


def certify_trained(
    apply: Apply,
    params: PyTree,
    inputs: PyTree,
    labels: ArrayLike,
    unlabelled: PyTree,
    *,
    stand_in: StandIn | None = None,
    delta: float = 0.05,
    waive: Waive = (),
) -> Certificate:
    """A certificate for a network that was trained on every labelled row, in any way.

    It is the bound for a stand-in that picked its rows, plus the bound for their disagreement on
    the unlabelled rows. Each gets half of δ.

    Args:
        apply: `apply(params, inputs)` gives (rows, C) scores, and treats each row alone.
        params: the trained parameters.
        inputs: the labelled rows, which the network may have seen.
        labels: (m,) their classes, from 0 to C − 1.
        unlabelled: further inputs from the same source, which had no part in making the network.
        stand_in: `(learner, found)`, from `compression.pick` on the labelled rows. None picks with
            `kernel_learner` on the inputs. A learner that suits them better gives a lower bound.
        delta: the chance that the certificate is wrong.
        waive: the names of doubts to switch off, which the certificate records.

    Returns:
        The certificate. `verify` takes the `network_votes` of the same arguments.

    References:
        Kääriäinen (2005). Generalization Error Bounds Using Unlabeled Data.
        Bazinet et al. (2026). Bound to Disagree.
    """
    delta = checked.fraction("delta", delta)
    learner, found = stand_in = _stand_in(stand_in, apply, params, inputs, labels, waive)
    _require_picked(found, learner)
    run_doubts(waive, trained_start=shared_leaves(found.start, params))
    options: dict[str, Any] = {"unlabelled": unlabelled, "stand_in": stand_in, "waive": waive}
    votes = network_votes(apply, params, inputs, labels, **options)
    assert votes.unlabelled is not None
    record = _picks(found, learner, inputs, labels, votes, _STAND_IN)
    record["parameters"], details = (
        votes.parameters,
        _choices(found) | {"stand_in": _STAND_IN.copy()},
    )
    terms = shares.CURRENT, "picked_stand_in", delta, np.full(2, 0.5), _NETWORK, details
    claim = with_unlabelled(Claim(*terms, record=record), votes.unlabelled)
    return certify_claim(claim, votes, votes.unlabelled)


def network_votes(
    apply: Apply | Learner,
    params: PyTree,
    inputs: PyTree,
    labels: ArrayLike,
    *,
    risk: Any = None,
    groups: ArrayLike | None = None,
    waive: Waive = (),
    rows: Literal["training", "unseen"] = "training",
    unlabelled: PyTree = None,
    stand_in: StandIn | None = None,
    posterior: Any = None,
    prior: Any = None,
    noise: PyTree = None,
) -> Votes:
    """A trained model's votes on these rows, against which `verify` checks its certificate.

    The arguments and checks are those of the call that made the certificate, and `apply` may be a
    learner. The votes are the classes that `predict` gives, or for a risk that selects rows the
    softmax of the scores.

    Args:
        rows: "unseen" states that the model never saw these rows. Only then do `certify` and
            `compare` take its votes.
        stand_in: the pair that `certify_trained` was given, or its `apply` and parameters.
        posterior: what `drawn_bound` was given. With it `verify` recomputes the divergence.
        prior: the prior that goes with `posterior`.
        noise: `found.noise`, which `default_prior` and a distribution of your own also need.

    Returns:
        The checked votes.
    """
    if rows not in ("training", "unseen"):
        raise ValueError(f'rows must be "training" or "unseen", got {rows!r:.60}')
    if unlabelled is None and stand_in is not None:
        raise ValueError("a stand_in needs unlabelled rows, on which the two are compared")
    checked.require_concrete((params, inputs, labels))
    waived = waivers(waive)
    model = Trained(apply, params, waived)
    truth = model.checked_labels(inputs, labels)
    if unlabelled is None:
        votes = model.votes(inputs, truth, any(each.selects for each in asked_risks(risk)))
    else:
        further = screened_unlabelled(model, unlabelled, inputs)
        learner, own = _stand_in(stand_in, apply, params, inputs, labels, waive)
        other = Trained(learner, own.params if isinstance(own, PickedBound) else own, waived)
        votes = model.votes(inputs, truth, False, other.classes(inputs))
        pairs = np.stack([model.classes(unlabelled), other.classes(unlabelled)], 1)
        pair = dataclasses.replace(unlabelled_votes(pairs, votes), screened=further)
        votes = dataclasses.replace(votes, unlabelled=pair)
    found = screened(model, inputs, truth, groups, votes.voter_errors(ALL_ROWS)[:, 0])
    changes: dict[str, Any] = {"refusal": None} if rows == "unseen" else {}
    if any(given is not None for given in (posterior, prior, noise)):
        changes["divergence"] = recomputed_ratio(params, posterior, prior, noise)
    return dataclasses.replace(votes, screened=found, **changes).having(groups=groups)


def _stand_in(
    given: StandIn | None, apply: Any, params: PyTree, inputs: PyTree, labels: Any, waive: Waive
) -> StandIn:
    if given is None:
        learner = compression.kernel_learner(class_count(apply, params, inputs))
        return learner, compression.pick(jax.random.key(0), learner, inputs, labels, waive=waive)
    if not isinstance(given, tuple) or len(given) != 2:
        raise TypeError("stand_in must be the pair (learner, found), from compression.pick")
    return given


def _certificates(
    votes: Votes, plan: str, delta: float, risk: Any, details: Any, record: Mapping[str, Any]
) -> Any:
    record, grouped = {**record, "parameters": votes.parameters}, votes.groups is not None
    alone = shares.CURRENT, plan, delta, np.ones(1), np.ones(1), details
    claim = Claim(*alone, grouped=grouped, record=record)
    claims = [(each, claim) for each in votes.checked_risks(asked_risks(risk))]
    return as_asked(certify_claims(claims, [votes]), risk)


def _picks(
    found: PickedBound, learner: Learner, inputs: PyTree, labels: Any, votes: Votes, weights: Any
) -> dict[str, Any]:
    """The evidence of the picks, once the voter with these weights is seen to be the result's."""
    picked, counted = np.asarray(found.picked), np.asarray(found.counted)
    _require_same_errors(votes.n_rows, 0, len(picked), 0)
    units = np.arange(len(picked)) if votes.groups is None else votes.groups
    if found.n_rows != len(picked) or (np.bincount(units, counted) != 1).any():
        raise ValueError(
            "found must count one row of each group, or every row if there are none: give pick "
            "the same groups, and no mask"
        )
    wrong = votes.leads(ALL_ROWS, weights) <= votes.tolerance
    m, n_wrong = int(counted.sum()), int(found.n_wrong)
    _require_same_errors(m, int((wrong & counted & ~picked).sum()), m, n_wrong)
    level = math.log(_delta(found) / int(found.n_choices))
    _require_own_bound(found, numerics.compression(int(picked.sum()) + n_wrong, m, level))
    model = Trained(learner, found.params, votes.screened.waived)
    check = model.trained_start(found.start, inputs, labels, "the learner's start")
    run_doubts(model.waived, trained_start=check)
    chosen = None if votes.groups is None else np.flatnonzero(counted)
    return {"picked": np.flatnonzero(picked), "representatives": chosen}


def _choices(found: PickedBound) -> dict[str, Any]:
    return {"n_trials": int(found.n_choices)}


def _delta(found: Any) -> float:
    """The δ that the caller wrote, which float32 has rounded."""
    return checked.fraction("delta", float(str(np.asarray(found.delta))))


def _require_picked(found: Any, learner: Any) -> None:
    if not isinstance(found, PickedBound):
        raise TypeError(f"found must come from compression.pick, got {type(found).__name__}")
    if not isinstance(learner, Learner):
        raise TypeError(f"learner must be the Learner that pick was given, got {learner!r:.60}")
    _require_one_result(found)


def _require_one_result(found: Any, divergence: Any = 0.0) -> None:
    checked.require_concrete(found)
    if np.ndim(found.bound):
        raise ValueError("found is a batch: take one with jax.tree.map(lambda x: x[i], found)")
    if not math.isfinite(float(found.bound) + float(divergence)):
        raise ValueError("found has no bound: its run diverged, or was traced with bad input")


def _require_same_errors(n_rows: int, n_wrong: int, own_rows: int, own_wrong: Any) -> None:
    """A near tie may be rounded either way by another program, so a few rows may differ."""
    if n_rows != own_rows:
        cause = f"there are {n_rows:,} rows, and found has {own_rows:,}"
    elif not -min(own_wrong / 100, n_rows / 1000) - 1.01 < n_wrong - own_wrong < 2 + n_rows / 1000:
        cause = f"the model errs on {n_wrong:,} of these rows, and found has {own_wrong:,.0f}"
    else:
        return
    raise ValueError(f"{cause}: pass the apply and the rows behind it")


def _require_own_bound(found: Any, bound: Any) -> None:
    if not math.isclose(found.bound, bound, rel_tol=2e-4):
        raise ValueError(
            f"found has the bound {found.bound:.5g}, but its other fields give {bound:.5g}: "
            "pass the result as it was returned"
        )
