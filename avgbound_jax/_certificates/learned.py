"""A checked certificate for a vote that the pure `learn_vote` found."""

import jax
import numpy as np

from avgbound_jax._bounds import shares
from avgbound_jax._bounds.risk import ERROR
from avgbound_jax._certificates import assess, draws, inputs
from avgbound_jax._certificates.certificate import Certificate
from avgbound_jax._certificates.methods import METHODS
from avgbound_jax._certificates.methods.method import Claim
from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._certificates.votes.batches import one_batch
from avgbound_jax._certificates.votes.doubts import Waive, screen
from avgbound_jax._certificates.votes.units import require_ungrouped
from avgbound_jax._learners.vote.learn_vote import LearnedVote

_AGREEMENT = 2e-3  # More than float32 moves a bound.


def certify_learned(votes: Votes, learned: LearnedVote, *, waive: Waive = ()) -> Certificate:
    """The `Certificate` for a result of `learn_vote`, to print, save and `verify`.

    The vote is bounded again in float64, by the same method and with the same share of δ. Its
    bound is `learned.bound` but for rounding. `certify(votes, learned.weights)` would pay for
    other events, and would give another bound.

    Args:
        votes: the same voters and rows in the same order, without any that `mask` left out.
        learned: one result. Take it from a batch with `jax.tree.map(lambda x: x[i], results)`.
        waive: as for `certify`. Copies raise the bound above `learned.bound`.

    Returns:
        The certificate.

    >>> import avgbound_jax as ab
    >>> outputs, labels = np.array([[-1, 1, -1], [1, -1, -1]] * 50), np.array([1, -1] * 50)
    >>> learned = ab.learn_vote(jax.random.key(0), outputs, labels, method="single_voter")
    >>> round(certify_learned(ab.hard_votes(outputs, labels), learned).bound, 3)
    0.04
    """
    require_ungrouped(one_batch(votes), "learn_vote")
    learned, votes = _checked(learned), screen(votes, waive)
    replay, method = learned.replay, METHODS[learned.method_name]
    sizes = int(replay.n_rows), len(learned.weights)
    if sizes != (votes.n_rows, votes.n_voters):
        raise ValueError(
            f"learned is for {sizes[0]} rows and {sizes[1]} voters, and not for {votes}"
        )
    table, key = shares.TABLES[int(replay.table)], draws.spelled(*replay.words)
    plan, p = list(table.plans)[int(replay.plan)], inputs.prior(learned.prior, votes.n_voters)
    if votes.heldout is not None and not replay.out_of_bag:
        raise ValueError("votes has a heldout mask, and learn_vote was not given it")
    if votes.heldout is None and replay.out_of_bag:
        raise ValueError("learn_vote was given a heldout mask, and votes has none: pass it too")
    terms = Claim(table, plan, _delta(np.asarray(replay.log_delta)), p, p)
    if method.name == "prior":
        claim = terms
    elif method.name in ("drawn", "occam"):
        size = int(learned.n_draws)
        details = {"counts": np.rint(learned.weights * size).astype(np.int64)}
        if method.name == "drawn":
            details = draws.replayed(
                key, int(replay.trial), np.asarray(replay.posterior, float), size
            )
        claim = terms.about(details["counts"] / size, **details)
    else:
        claim = terms.about(inputs.weights(learned.weights, p))

    n_spent = int(replay.n_prior_rows)
    spent = draws.some_rows(key, votes.n_rows, n_spent) if n_spent else None
    sums = assess.count_pool(claim, [method], votes)
    sums |= assess.count_rows(claim, [method], votes, assess.other_rows(votes, spent))
    found = assess.best(assess.candidates(claim, [method], sums))
    if not 0.99 * learned.bound - 1e-6 <= found.bound <= learned.bound + _AGREEMENT:
        raise ValueError(
            f"these votes give the bound {found.bound:.4f}, and learned has {learned.bound:.4f}: "
            "pass the rows, in their order, and the heldout mask that learn_vote was given"
        )
    return assess.learned_certificate(
        assess.Assessment(ERROR, [found], claim.delta), votes, spent, key
    )


def _checked(learned: LearnedVote) -> LearnedVote:
    if not isinstance(learned, LearnedVote):
        raise TypeError(f"learned must come from learn_vote, got {type(learned).__name__}")
    learned = jax.tree.map(lambda leaf: inputs.numbers("learned", leaf), learned)
    if learned.bound.ndim:
        raise ValueError("learned is a batch: take one with jax.tree.map(lambda x: x[i], learned)")
    if np.isnan(learned.bound):
        raise ValueError("learned has no bound, because learn_vote was traced with bad input")
    return learned


def _delta(log_delta: np.ndarray) -> float:
    """The δ with the fewest digits that has this logarithm but for rounding, such as 0.05."""
    delta, slack = np.exp(float(log_delta)), 4 * np.finfo(log_delta.dtype).eps * (1 - log_delta)
    rounded = (float(f"{delta:.{digits}e}") for digits in range(17))
    return inputs.fraction("delta", next(x for x in rounded if abs(x / delta - 1) <= slack))
