"""The certificate of a network that `posteriors` drew or annealed."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from avgbound_jax._doubts import waivers
from avgbound_jax.certificates import inputs as checked
from avgbound_jax.certificates.assess import as_asked
from avgbound_jax.certificates.given import certify_claims
from avgbound_jax.certificates.votes.ballots import Votes
from avgbound_jax.certificates.votes.kinds import hard_votes, soft_votes
from avgbound_jax.models.certifying import screen_rows
from avgbound_jax.posteriors import AnnealedBound, DrawnBound, classifiers
from avgbound_jax.posteriors.model import Apply, PyTree
from avgbound_jax.risks import asked_risks


def certify_network(
    found: DrawnBound | AnnealedBound,
    apply: Apply,
    inputs: PyTree,
    labels: ArrayLike,
    *,
    risk: Any = None,
    groups: ArrayLike | None = None,
    waive: str | Collection[str] = (),
) -> Any:
    """The `Certificate` for a result of `drawn_bound` or `anneal`, to print, save and `verify`.

    The network's errors are counted again, and bounded in float64 at the result's δ. For the error
    rate that gives `found.bound` but for rounding. Its divergence is taken as recorded.

    Args:
        found: one result. Take it from a batch with `jax.tree.map(lambda x: x[i], results)`.
        apply: the function that it was found with.
        inputs: the rows that it was found on.
        labels: (m,) their classes, from 0 to C − 1.
        risk: one of `avgbound_jax.risks`, or a list of them under one δ; None is the error rate.
            A selective error is for the lead in the softmax of the scores.
        groups: (m,) ids such as each row's patient. Each group counts once.
        waive: the names of doubts to switch off, such as "copies". The certificate records them.

    Returns:
        The certificate, or a tuple of them for a list of risks. It does not hold the parameters,
        so keep `found.params` beside it.
    """
    if not isinstance(found, DrawnBound | AnnealedBound):
        raise TypeError(f"found must come from drawn_bound or anneal, got {type(found).__name__}")
    checked.require_concrete(found)
    if np.ndim(found.bound):
        raise ValueError("found is a batch: take one with jax.tree.map(lambda x: x[i], found)")
    if not math.isfinite(float(found.bound) + float(found.divergence)):
        raise ValueError("found has no bound: its run diverged, or was traced with bad input")
    options = {"risk": risk, "groups": groups, "waive": waive}
    votes = network_votes(apply, found.params, inputs, labels, **options)
    # A tie may be rounded either way by another program, so a few rows may differ.
    if votes.n_rows != found.n_rows or abs(votes.error() - found.error) > 1e-3 + 1 / votes.n_rows:
        raise ValueError(
            f"the network errs on {votes.error():.2%} of these {votes.n_rows:,} rows, and found "
            f"has {found.error:.2%} of {found.n_rows:,}: pass the apply and the rows behind it"
        )
    plan = "drawn_network" if isinstance(found, DrawnBound) else "annealed_network"
    details = {"divergence": float(found.divergence), "n_trials": int(found.n_draws)}
    delta, risks = float(str(np.asarray(found.delta))), votes.checked_risks(asked_risks(risk))
    claim = dataclasses.replace(
        votes.claim(None, None, delta, risks[0]), plan=plan, details=details
    )
    return as_asked(certify_claims([(each, claim) for each in risks], [votes]), risk)


def network_votes(
    apply: Apply,
    params: PyTree,
    inputs: PyTree,
    labels: ArrayLike,
    *,
    risk: Any = None,
    groups: ArrayLike | None = None,
    waive: str | Collection[str] = (),
) -> Votes:
    """A network as one voter on these rows, against which `verify` checks `certify_network`.

    The arguments and checks are those of `certify_network`. The votes are those of
    `posteriors.predict`, or for a risk that selects rows the softmax of the scores. A network that
    saw these rows is no voter for `certify`.

    Returns:
        The checked votes.
    """
    classes, truth = np.asarray(classifiers.predict(apply, params, inputs)), np.asarray(labels)
    if truth.shape != classes.shape or truth.dtype.kind not in "biuf" or (truth % 1 != 0).any():
        raise ValueError(f"labels must be {len(classes):,} class numbers, one for each row")
    truth = truth.astype(np.int64)
    if any(each.selects for each in asked_risks(risk)):
        scores = np.asarray(classifiers.scores(apply, params, inputs), np.float64)
        # A row with no top class gets equal probabilities, which make it a tie of every class.
        scores = np.where(classes[:, None] < 0, 0, scores).clip(-1e300, 1e300)
        votes = soft_votes(special.softmax(scores, axis=1)[:, None], truth)
    else:
        votes = hard_votes(classes[:, None], truth, classes=np.union1d(classes, truth))
    table = np.hstack([np.reshape(leaf, (len(truth), -1)) for leaf in jax.tree.leaves(inputs)])
    # A network reads every one of its inputs.
    screened, _ = screen_rows(table, truth, waivers(waive), groups, lambda place: True)
    return dataclasses.replace(votes, screened=screened).having(groups=groups)
