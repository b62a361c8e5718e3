"""`certify` and `learn` as pure functions."""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.bounds import shares
from avgbound_jax.bounds.published.second_order import MOMENT_BOUNDS
from avgbound_jax.bounds.shares import CURRENT as TABLE
from avgbound_jax.certificates.methods import pure
from avgbound_jax.certificates.methods.pure import averaging
from avgbound_jax.certificates.outputs import (
    METHOD_NAMES,
    CertifiedBound,
    LabelledOutputs,
    by_method,
    labelled_outputs,
    lowest,
    method_name,
)
from avgbound_jax.certificates.search import proposals as draws
from avgbound_jax.certificates.search.descent import fit_prior
from avgbound_jax.certificates.search.leads import Task, leads_of, searchable
from avgbound_jax.certificates.search.proposals import Search
from avgbound_jax.learners.published_search import minimize_moment_bound
from avgbound_jax.primitives import checks, voting
from avgbound_jax.primitives.batching import shard_by_shard
from avgbound_jax.primitives.checks import alike, is_traced
from avgbound_jax.primitives.voting import tie_tolerance
from avgbound_jax.risks import Risk, checked_risk, combined, rates_of, require_in_sample


@shard_by_shard
def certified_bound(
    outputs: ArrayLike,
    labels: ArrayLike,
    weights: ArrayLike | None,
    n_classes: int | None = None,
    *,
    prior: ArrayLike | None = None,
    delta: ArrayLike = 0.05,
    mask: ArrayLike | None = None,
    heldout: ArrayLike | None = None,
    risk: Risk | None = None,
) -> CertifiedBound:
    """The bound that `certify` gives, as a pure function for `jit` and `vmap`.

    It divides δ by the same table and takes the lowest of the same methods, so it holds for all
    weights at once. The voters and the prior must not have seen the rows, except as `heldout`
    says. It is as exact as its dtype, and has no gradient: minimise `averaging_objective` instead.

    Args:
        outputs: (m, M) outputs in [-1, 1]. With `n_classes`, (m, M) class indices or (m, M, C)
            probabilities. Give abstentions a class of their own.
        labels: (m,) labels in {-1, 1}, or from 0 to C − 1 with `n_classes`.
        weights: (M,) non-negative, normalised here. None is the prior's own vote, which was fixed
            in advance and so earns the Clopper-Pearson bound.
        n_classes: C, static under `jit`.
        prior: (M,) non-negative; None is uniform.
        delta: the confidence parameter, which is the chance that the bound fails.
        mask: (m,) booleans, True for the rows that count. It must not depend on their contents.
        heldout: (m, M) booleans, True where a voter never saw a row, for out-of-bag bounds.
        risk: one risk from `avgbound_jax.risks`, static under `jit`; None is the error rate.
            `balanced_error()` is over all the classes. `false_discovery` gives 1 for weights that
            `certify` refuses.

    Returns:
        The bound, the method that gave it, and that method's N, k and concentration.

    References:
        Langford, Seeger and Megiddo (2001), with the PAC-Bayes bounds of Langford and Seeger
        (2001), Maurer (2004) and Catoni (2007).

    >>> outputs = jnp.array([[1, 1, -1]] * 90 + [[-1, -1, 1]] * 10)
    >>> found = certified_bound(outputs, jnp.ones(100), None)
    >>> round(float(found.bound), 4), found.method_name
    (0.1637, 'prior')
    """
    n_classes = voting.class_count(n_classes)
    outputs = voting.checked_outputs(outputs, n_classes)
    p = checks.prior(prior, outputs.shape[1])
    if weights is not None:
        checks.length("weights", weights, len(p), "voter")
    q = p if weights is None else checks.distribution("weights", weights)
    outputs, q, p = alike(outputs, q, p)
    if not is_traced(q, p):
        with jax.ensure_compile_time_eval():
            if ((q > 0) & (p == 0)).any():
                raise ValueError("weights must be 0 wherever the prior is 0")
    checks.rank("delta", delta)
    data = labelled_outputs(outputs, labels, n_classes, mask, heldout)
    risk = _with_known_classes(checked_risk(risk), n_classes)
    if heldout is not None:
        require_in_sample(risk)
    plan = shares.certify_plan(weights is not None, heldout is not None, risk)
    return _risk_bound(data, q, p, checks.log_delta(delta).astype(p.dtype), plan, risk)


def _with_known_classes(risk: Risk, n_classes: int | None) -> Risk:
    known = (-1, 1) if n_classes is None else tuple(range(n_classes))
    if strays := [label for label in risk.classes if label not in known]:
        labels = "-1 and 1" if n_classes is None else f"0 to {n_classes - 1}"
        raise ValueError(f"risk names the class {strays[0]!r}, and the labels are {labels}")
    return dataclasses.replace(risk, classes=known) if risk.from_rows else risk


@functools.partial(jax.jit, static_argnames=("plan", "risk"))
def _risk_bound(
    data: LabelledOutputs, q: Array, p: Array, log_delta: Array, plan: str, risk: Risk
) -> CertifiedBound:
    data, q, p, log_delta = jax.lax.stop_gradient((data, q, p, log_delta))
    rates = rates_of(risk, by_selection=plan == "prior")
    terms = q, p, log_delta - math.log(len(rates)), plan

    def of_class(label: Array) -> CertifiedBound:
        mask = data.mask & (data.labels == label)
        # A class with no row has the bound 1. Other rows keep NaN out of the unused result.
        some = dataclasses.replace(data, mask=jnp.where(mask.any(), mask, data.mask))
        found = _lowest_bound(some, *terms)
        return found._replace(bound=jnp.where(mask.any(), found.bound, 1))

    if risk.by_class:
        stacked = jax.lax.map(of_class, jnp.array([float(c) for c in risk.class_costs], p.dtype))
        first, bounds = jax.tree.map(lambda leaf: leaf[0], stacked), list(stacked.bound)
    else:
        parts = [_lowest_bound(dataclasses.replace(data, rate=rate), *terms) for rate in rates]
        first, bounds = parts[0], [part.bound for part in parts]
    bound, answered = combined(risk, rates, bounds)
    outside = jnp.where(((q > 0) & (p == 0)).any(), jnp.nan, log_delta)
    answered = first.answered if answered is None else answered
    bound, answered = (data.poisoned(x, q, p, outside) for x in (bound, answered))
    return first._replace(bound=bound, answered=answered)


def _lowest_bound(
    data: LabelledOutputs, q: Array, p: Array, log_delta: Array, plan: str
) -> CertifiedBound:
    events = shares.CURRENT.plans[plan]
    log_share = {event: math.log(share) + log_delta for event, share in events.items()}
    found = []
    if "prior" in events:
        found.append(pure.prior_vote(data, p, log_share["prior"]))
    if "single_voter" in events:
        found.append(pure.single_voter(data, q, p, log_share["single_voter"]))
    if "occam" in events:
        counts = pure.whole_counts(q)
        found.append(pure.occam(data, counts, data.errors(q), p, log_share["occam"]))
    if "averaging" in events:
        found.append(averaging(data, q, p, log_share["averaging"]))
    if "near_prior" in events:
        found.append(pure.near_prior(data, q, p, log_share["near_prior"]))
    if "gibbs_risk" in events:
        rates = pure.held_out_rates(data, p)
        found += pure.moments(rates, q, p, pure.event_log_shares(log_share, p))
    return lowest([each.bound for each in found], found)


def learn_plan(method: str | None, out_of_bag: bool, learns_prior: bool) -> str:
    """The plan for these options. A method that is asked for by name has a plan of its own."""
    plans = shares.CURRENT.plans
    if out_of_bag and learns_prior:
        raise ValueError("prior_fraction needs rows that no voter saw, so no heldout mask")
    plan, case, events = "learn", "", {*plans["learn"], *plans["learn_out_of_bag"]}
    if out_of_bag:
        plan, case = "learn_out_of_bag", " with a heldout mask"
        events = {*plans[plan]}
    elif learns_prior:
        plan, case, events = "learned_prior", " with prior_fraction", {*plans["learn"]}
    allowed = tuple(name for name in METHOD_NAMES if name in plans and {*plans[name]} <= events)
    if method is not None and method not in allowed:
        raise ValueError(f"method must be one of {allowed}{case}, got {method!r}")
    return method or plan


def rows_for_prior(fraction: float, n_rows: int) -> int:
    count = round(fraction * n_rows)
    if not 0 < count < n_rows:
        raise ValueError(f"prior_fraction={fraction} of {n_rows} rows leaves one side with none")
    return count


class Proposal(NamedTuple):
    """A vote's `bound` and `masses`, and for a drawn vote its `posterior` and `trial`."""

    bound: CertifiedBound
    masses: Array
    posterior: Array
    trial: Array


def proposals(data: LabelledOutputs, prior: Array, search: Search, plan: str) -> Iterator[Proposal]:
    """The votes of the plan's methods, in the order in which `learn` tries them."""
    log_share, dtype = search.log_shares, prior.dtype

    def proposal(bound: CertifiedBound, masses: Array) -> Proposal:
        return Proposal(bound, masses, jnp.zeros(len(prior), jnp.float32), jnp.uint32(0))

    if "prior" in log_share:
        yield proposal(pure.prior_vote(data, prior, log_share["prior"]), prior)
    if "single_voter" in log_share:
        errs = data.voter_leads() <= tie_tolerance(prior)
        bounds = pure.voter_bounds(data, errs, prior, log_share["single_voter"])
        chosen = (jnp.arange(len(prior)) == bounds.argmin()).astype(dtype)
        yield proposal(by_method("single_voter", bounds.min(), n_draws=1), chosen)
    if "occam" in log_share:
        votes = search.counts().astype(dtype)
        found = jax.vmap(lambda c: pure.occam(data, c, data.errors(c), prior, log_share["occam"]))(
            votes
        )
        yield proposal(*jax.tree.map(lambda leaf: leaf[found.bound.argmin()], (found, votes)))
    if "drawn" in log_share:
        counts, posterior, trial = search.draw()
        counts, q = counts.astype(dtype), posterior.astype(dtype)
        bound = pure.drawn(data, counts, q, prior, log_share["drawn"])
        yield Proposal(bound, counts, posterior, trial)
    if "averaging" in log_share:
        q = search.weights().astype(dtype)
        yield proposal(averaging(data, q / q.sum(), prior, log_share["averaging"]), q)
    yield from (proposal(*pair) for pair in _by_moments(data, prior, log_share, plan))


def _by_moments(
    data: LabelledOutputs, prior: Array, log_share: Mapping[str, Array], plan: str
) -> list[tuple[CertifiedBound, Array]]:
    paid = [name for name in MOMENT_BOUNDS if {*TABLE.plans[name]} <= {*log_share}]
    which = [MOMENT_BOUNDS.index(name) for name in ([plan] if plan in MOMENT_BOUNDS else paid)]
    if not which:
        return []
    rates, logs = pure.held_out_rates(data, prior), pure.event_log_shares(log_share, prior)
    single, joint, n_rows = rates

    def minimise(index: Array) -> tuple[CertifiedBound, Array]:
        q = minimize_moment_bound(index, single, joint, prior, n_rows, logs)
        found = pure.moments(rates, q, prior, logs)
        return jax.tree.map(lambda *leaves: jax.lax.select_n(index, *leaves), *found), q

    stacked = jax.vmap(minimise)(jnp.array(which, jnp.int32))
    return [jax.tree.map(operator.itemgetter(place), stacked) for place in range(len(which))]


class Replay(NamedTuple):
    """What `certify_learned` needs to bound the same vote on the same terms."""

    table: Array
    plan: Array
    log_delta: Array
    n_rows: Array
    n_prior_rows: Array
    words: Array
    posterior: Array
    trial: Array
    out_of_bag: Array


class LearnedVote(NamedTuple):
    """The result of `learn_vote`.

    Attributes:
        weights: (M,) the vote, summing to 1.
        bound: the generalization bound on its error, at most 1.
        method: the number of the method that gave it; `method_name` spells it.
        n_draws: N, of the averaging bound or of a vote of whole counts, and otherwise 0.
        prior: (M,) the prior, which `prior_fraction` learns.
        replay: the record from which `certify_learned` makes a checked `Certificate`.
    """

    weights: Array
    bound: Array
    method: Array
    n_draws: Array
    prior: Array
    replay: Replay

    @property
    def method_name(self) -> Any:
        """The name that a `Certificate` would give, or an array of them. Not under a trace."""
        return method_name(self.method)


@shard_by_shard
def learn_vote(
    key: Array,
    outputs: ArrayLike,
    labels: ArrayLike,
    n_classes: int | None = None,
    *,
    prior: ArrayLike | None = None,
    delta: ArrayLike = 0.05,
    mask: ArrayLike | None = None,
    heldout: ArrayLike | None = None,
    method: str | None = None,
    prior_fraction: float | None = None,
) -> LearnedVote:
    """Finds a vote with a low bound, as `learn` does, in a pure function for `jit` and `vmap`.

    The search runs in float32, and the bound is as exact as the dtype of `outputs`. Keeping the
    best of K calls, with other keys or options, needs δ/K in each.

    Args:
        key: a JAX random key, chosen without looking at the rows. The bound's probability is over
            the key as well as the rows.
        outputs: the voters' outputs, as for `certified_bound`.
        labels: (m,) labels in {-1, 1}, or from 0 to C − 1 with `n_classes`.
        n_classes: C, static under `jit`.
        prior: (M,) non-negative; None is uniform.
        delta: the confidence parameter, which is the chance that the bound fails.
        mask: (m,) booleans, True for the rows to use. It must not depend on their contents.
        heldout: (m, M) booleans, True where a voter never saw a row, for out-of-bag bounds.
        method: one method, which then has all of δ, as for `learn`. Static under `jit`.
        prior_fraction: a fraction of the rows on which to fit the prior. Static under `jit`.

    Returns:
        The vote and its bound. `certify_learned` turns it into a checked `Certificate`.

    >>> outputs, labels = jnp.array([[-1, 1, -1], [1, -1, -1]] * 50), jnp.array([1, -1] * 50)
    >>> found = learn_vote(jax.random.key(0), outputs, labels, method="single_voter")
    >>> found.weights.tolist(), round(float(found.bound), 3)
    ([0.0, 1.0, 0.0], 0.04)
    """
    n_classes = voting.class_count(n_classes)
    outputs = voting.checked_outputs(outputs, n_classes)
    outputs, p = alike(outputs, checks.prior(prior, outputs.shape[1]))
    data = labelled_outputs(outputs, labels, n_classes, mask, heldout)
    plan = learn_plan(method, heldout is not None, prior_fraction is not None)
    if prior_fraction is not None:
        if is_traced(prior_fraction):
            raise TypeError("prior_fraction must be known when tracing: put it in static_argnames")
        rows_for_prior(prior_fraction := float(prior_fraction), len(outputs))
    checks.rank("delta", delta)
    log_delta = checks.log_delta(delta).astype(p.dtype)
    return _learn(draws.checked_keys(key), data, p, log_delta, plan, prior_fraction)


@functools.partial(jax.jit, static_argnames=("plan", "fraction"))
def _learn(
    keys: draws.Keys,
    data: LabelledOutputs,
    prior: Array,
    log_delta: Array,
    plan: str,
    fraction: float | None,
) -> LearnedVote:
    data, prior, log_delta = jax.lax.stop_gradient((data, prior, log_delta))
    counted, n_rows = data, data.mask.sum(dtype=jnp.int32)
    n_spent = jnp.rint(n_rows.astype(jnp.float32) * (fraction or 0)).astype(jnp.int32)
    if fraction is not None:
        spent = draws.some_rows(keys.rows, data.mask, n_spent)
        prior = _learned_prior(keys, data, spent, prior, math.ceil(fraction * len(spent)))
        counted = dataclasses.replace(data, mask=data.mask & ~spent)
    task = Task(leads_of(data), searchable(prior), counted.count().astype(jnp.float32))
    log_shares = {event: math.log(x) + log_delta for event, x in TABLE.plans[plan].items()}
    found = list(proposals(counted, prior, Search(keys, task, log_shares), plan))
    best, masses, posterior, trial = lowest([each.bound.bound for each in found], found)

    terms = jnp.int32(TABLE.version), jnp.int32(list(TABLE.plans).index(plan)), log_delta
    out_of_bag = jnp.bool_(data.heldout is not None)
    replay = Replay(*terms, n_rows, n_spent, jnp.stack(keys[1:]), posterior, trial, out_of_bag)
    bound = counted.poisoned(best.bound, prior, log_delta)
    return LearnedVote(masses / masses.sum(), bound, best.method, best.n_draws, prior, replay)


def _learned_prior(
    keys: draws.Keys, data: LabelledOutputs, spent: Array, base: Array, most_rows: int
) -> Array:
    rows = jnp.argsort(~spent, stable=True)[:most_rows]
    part = LabelledOutputs(data.outputs[rows], data.labels[rows], spent[rows], None, data.n_classes)
    prior = fit_prior(keys.search, leads_of(part), searchable(base)).astype(base.dtype)
    return prior / prior.sum()
