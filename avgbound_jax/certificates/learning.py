"""The vote with the lowest certificate, found here or by the pure `learn_vote`."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypedDict, Unpack, overload

import jax
import numpy as np
from numpy.typing import ArrayLike

from avgbound_jax._support import progress, serial_blas
from avgbound_jax.bounds import shares
from avgbound_jax.certificates import assess, inputs
from avgbound_jax.certificates import replay as draws
from avgbound_jax.certificates.certificate import Certificate
from avgbound_jax.certificates.methods import METHODS, paid_for
from avgbound_jax.certificates.methods.method import Claim, Method
from avgbound_jax.certificates.search.classifier import learn_linear
from avgbound_jax.certificates.search.proposals import checked_keys
from avgbound_jax.certificates.search.sample import HostSearch, emphasised, learned_prior
from avgbound_jax.certificates.traced import LearnedVote, learn_plan, rows_for_prior
from avgbound_jax.certificates.votes import units
from avgbound_jax.certificates.votes.ballots import AnyVotes, Sums, Votes, one_batch
from avgbound_jax.certificates.votes.doubts import Waive, screen
from avgbound_jax.risks import ERROR, Risk, asked_risks, require_error_rate

_OWN_SEARCHES: dict[str, Callable[[Any, float], Certificate]] = {"linear": learn_linear}
"""For each kind of voter that is no finite pool, the way from votes and δ to a low certificate."""


class _LearnOptions(TypedDict, total=False):
    prior: ArrayLike | None
    delta: float
    method: str | None
    prior_fraction: float | None
    waive: Waive


@overload
def learn(
    key: jax.Array, votes: AnyVotes, *, risk: Sequence[Risk], **options: Unpack[_LearnOptions]
) -> tuple[Certificate, ...]: ...
@overload
def learn(
    key: jax.Array, votes: AnyVotes, *, risk: Risk | None = None, **options: Unpack[_LearnOptions]
) -> Certificate: ...
def learn(
    key: jax.Array,
    votes: AnyVotes,
    *,
    prior: ArrayLike | None = None,
    delta: float = 0.05,
    method: str | None = None,
    prior_fraction: float | None = None,
    risk: Risk | Sequence[Risk] | None = None,
    waive: Waive = (),
) -> Any:
    """Finds a deterministic vote with a low certificate, and returns that certificate.

    Under one division of δ it weighs the prior's own vote, the best single voter, searched counts
    of voters, a vote drawn from learned weights, and the weights that minimise the averaging
    bound. Out of bag it weighs the best single voter and the three bounds of `method` that allow a
    `heldout` mask. The same key gives the same result. Keeping the best of K calls, with other
    keys or options, needs δ/K in each. `learn_vote` runs the same search under `jit` and `vmap`.

    Args:
        key: a JAX random key, chosen without looking at the rows. For `prior_fraction` a digest of
            the votes is mixed in, since one fixed key does not put sorted rows in random order.
        votes: from `hard_votes`, `soft_votes`, `real_votes` or `linear_votes`.
        prior: (M,) non-negative; None is uniform.
        delta: the chance that the certificate is wrong.
        method: one method, which then has all of δ: "prior", "single_voter", "occam", "drawn" or
            "averaging"; or "first_order", "tandem" or "chebyshev_cantelli", which work out of bag.
        prior_fraction: a fraction of the rows, or of the groups, drawn at random, on which to fit
            the prior. The weights may use every row and the bound counts the rest. Try 0.3.
        risk: what to minimise and bound, from `avgbound_jax.risks`; None is the error rate. For a
            list of risks it minimises the sum of their bounds, which hold together.
        waive: the names of doubts to switch off, such as "inverted_mask" or "copies". The
            certificate records them.

    Returns:
        The certificate, whose `weights` are the vote, or a tuple with one for each risk in a list.

    >>> from avgbound_jax import hard_votes
    >>> votes = hard_votes([[0, 1, 0], [1, 0, 0]] * 50, [1, 0] * 50)
    >>> cert = learn(jax.random.key(0), votes, method="single_voter")
    >>> cert.weights.tolist(), round(cert.bound, 3)
    ([0.0, 1.0, 0.0], 0.04)
    """
    inputs.require_concrete(key)
    risks, delta = asked_risks(risk), inputs.fraction("delta", delta)
    if not isinstance(votes, AnyVotes) or (search := _OWN_SEARCHES.get(votes.kind)) is None:
        pool = screen(one_batch(votes), waive)
        terms = pool.claim(None, prior, delta, ERROR)
        found = _learn_pool(key, pool, terms, pool.checked_risks(risks), method, prior_fraction)
        return assess.as_asked(found, risk)
    checked_keys(key)
    if any(option is not None for option in (prior, method, prior_fraction)):
        raise ValueError(f"{votes.kind} votes take no prior, method or prior_fraction")
    require_error_rate(risks, f"for {votes.kind} votes")
    return assess.as_asked([search(screen(votes, waive), delta)], risk)


def _learn_pool(
    key: jax.Array,
    votes: Votes,
    terms: Claim,
    risks: Sequence[Risk],
    method: str | None,
    prior_fraction: float | None,
) -> list[Certificate]:
    plan = learn_plan(method, votes.heldout is not None, prior_fraction is not None)
    terms = dataclasses.replace(terms, plan=plan)
    methods = _methods(terms, method, risks)
    # The search runs in float32, so that the caller's JAX setting changes nothing.
    with jax.enable_x64(False), serial_blas():
        keys, spent = checked_keys(key), None
        rng = np.random.default_rng(int(keys.search))
        if prior_fraction is not None:
            digest = bytes.fromhex(units.columns_digest(units.some_columns(votes)))
            keys = keys._replace(rows=keys.rows ^ np.frombuffer(digest, "<u4")[:2])
            fraction = inputs.fraction("prior_fraction", prior_fraction)
            count = rows_for_prior(fraction, votes.n_groups or votes.n_rows)
            spent = units.some_units(votes, draws.key_text(*keys[1:]), count)
            p = learned_prior(votes, spent, terms.prior, rng, risks)
            terms = dataclasses.replace(terms, prior=p, weights=p)
        counted = assess.other_rows(votes, spent)
        pool = _pool_sums(methods)
        searches = [
            HostSearch(terms, each, counted, keys, rng, pool) for each in emphasised(votes, risks)
        ]
        found = _assessments(terms, risks, methods, searches, votes)
        best = min(found, key=lambda each: sum(one.bounds[0] for one in each))
    return [assess.learned_certificate(x, votes, spent, draws.key_text(*keys[1:])) for x in best]


def _methods(terms: Claim, name: str | None, risks: Sequence[Risk]) -> list[Method]:
    """The methods that propose votes and can bound every risk."""
    methods = [METHODS[name]] if name else paid_for(terms.shares)
    for risk in risks:
        rate = assess.part_claims(terms, risk)[0].rate
        if not (methods := [method for method in methods if method.serves(rate)]):
            raise ValueError(f'method "{name}" cannot bound {risk.name}: leave method out')
    return [method for method in methods if method.propose]


def _pool_sums(methods: Sequence[Method]) -> Callable[[Claim, Votes], Sums]:
    """`assess.count_pool`, which counts once for each set of votes and each class."""
    known: dict[tuple[Any, ...], Sums] = {}

    def pool(claim: Claim, source: Votes) -> Sums:
        if (place := (id(source), claim.rate.label, claim.rate.others)) not in known:
            known[place] = assess.count_pool(claim, methods, source)
        return known[place]

    return pool


def _assessments(
    terms: Claim,
    risks: Sequence[Risk],
    methods: Sequence[Method],
    searches: Sequence[HostSearch],
    votes: Votes,
) -> Iterator[list[assess.Assessment]]:
    """For each vote that a method proposes, that method's bounds on all the risks."""
    pool = searches[0].pool_sums

    def assessed(vote: Claim, risk: Risk, method: Method) -> assess.Assessment:
        parts = []
        for part in assess.part_claims(vote, risk, len(risks)):
            sums = pool(part, votes) | assess.count_rows(part, [method], votes, searches[0].counted)
            parts.append(assess.best(assess.candidates(part, [method], sums)))
        return assess.Assessment(risk, parts, terms.delta, len(risks))

    # Only R votes may be drawn in all, so only the first search draws any.
    steps = [(searches[0], method) for method in methods]
    steps += [(s, m) for s in searches[1:] for m in methods if m.name not in ("prior", "drawn")]
    for search, method in progress(steps, "learning"):
        assert method.propose
        for vote in method.propose(terms, search):
            yield [assessed(vote, risk, method) for risk in risks]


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
    units.require_ungrouped(one_batch(votes), "learn_vote")
    learned, votes = _checked(learned), screen(votes, waive)
    replay, method = learned.replay, METHODS[learned.method_name]
    sizes = int(replay.n_rows), len(learned.weights)
    if sizes != (votes.n_rows, votes.n_voters):
        raise ValueError(
            f"learned is for {sizes[0]} rows and {sizes[1]} voters, and not for {votes}"
        )
    table, key = shares.TABLES[int(replay.table)], draws.key_text(*replay.words)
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
            posterior = np.asarray(replay.posterior, float)
            details = draws.replayed(key, int(replay.trial), posterior, size)
        claim = terms.about(details["counts"] / size, **details)
    else:
        claim = terms.about(inputs.weights(learned.weights, p))

    n_spent = int(replay.n_prior_rows)
    spent = draws.some_rows(key, votes.n_rows, n_spent) if n_spent else None
    found = assess.assess(claim, [method], votes, assess.other_rows(votes, spent))
    if not 0.99 * learned.bound - 1e-6 <= found.bound <= learned.bound + _AGREEMENT:
        raise ValueError(
            f"these votes give the bound {found.bound:.4f}, and learned has {learned.bound:.4f}: "
            "pass the rows, in their order, and the heldout mask that learn_vote was given"
        )
    assessment = assess.Assessment(ERROR, [found], claim.delta)
    return assess.learned_certificate(assessment, votes, spent, key)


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
