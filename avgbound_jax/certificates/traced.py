"""`certify` and `learn` as pure functions."""

import dataclasses
import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.bounds import shares
from avgbound_jax.bounds.means import clopper_pearson_at_log, pac_bayes_kl_at_log
from avgbound_jax.bounds.published.second_order import MOMENT_BOUNDS
from avgbound_jax.certificates.methods import LEARNABLE, METHODS, paid_for
from avgbound_jax.certificates.methods.method import Counted, Method, Traced
from avgbound_jax.certificates.outputs import LabelledOutputs, TracedClaim, labelled_outputs
from avgbound_jax.certificates.search import proposals as draws
from avgbound_jax.certificates.search.descent import fit_prior
from avgbound_jax.certificates.search.leads import Task, leads_of, searchable
from avgbound_jax.certificates.search.proposals import Search
from avgbound_jax.learners.published_search import minimize_moment_bound
from avgbound_jax.primitives import checks, voting
from avgbound_jax.primitives.batching import one_at_a_time, shard_by_shard
from avgbound_jax.primitives.checks import alike, is_traced
from avgbound_jax.primitives.compiling import Sample, padded, quick_jit
from avgbound_jax.risks import Risk, checked_risk, combined, rates_of, require_in_sample


class CertifiedBound(NamedTuple):
    """The result of `certified_bound`. A parameter that the method does not have is 0.

    Attributes:
        bound: the generalization bound on the vote's error, at most 1, or on its risk.
        method: the number of the method that gave it; `method_name` spells it. For a risk of
            several parts, this and the next three are those of the first.
        n_draws: N, of the averaging bound or of a vote of whole counts.
        n_wrong: k, the number of wrong draws that the averaging bound counts as a loss.
        concentration: the urn's B in the averaging bound; infinity is the product prior.
        answered: a lower bound on the fraction of rows answered; 1 unless the vote may abstain.
    """

    bound: Array
    method: Array
    n_draws: Array
    n_wrong: Array
    concentration: Array
    answered: Array

    @property
    def method_name(self) -> Any:
        """The name that a `Certificate` would give, or an array of them. Not under a trace."""
        return _method_name(self.method)


def _method_name(number: Array) -> Any:
    return np.array(list(METHODS), object)[np.asarray(number)]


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
    anytime: bool = False,
    abstain: int | None = None,
) -> CertifiedBound:
    """The bound that `certify` gives, as a pure function for `jit` and `vmap`.

    It divides δ by the same table and takes the lowest of the same methods, so it holds for all
    weights at once. The voters and the prior must not have seen the rows, except as `heldout`
    says. It is as exact as its dtype, and has no gradient: minimise `averaging_objective` instead.

    Args:
        outputs: (m, M) outputs in [-1, 1]. With `n_classes`, (m, M) class indices or (m, M, C)
            probabilities. Give abstentions a class of their own, and name it as `abstain`.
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
        anytime: make it hold for every number of rows at once, as for `certify`. `mask` may then
            keep the rows up to any stopping time. Static under `jit`.
        abstain: a class that stands for no answer, and so cannot win. Static under `jit`.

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
    n_classes, anytime = voting.class_count(n_classes), checks.flag("anytime", anytime)
    outputs, labels, mask, heldout, prior, weights = padded(
        Sample(outputs, labels, mask, heldout, prior, weights)
    )
    outputs = voting.checked_outputs(outputs, n_classes)
    p = checks.prior(prior, outputs.shape[1])
    if weights is not None:
        checks.length("weights", weights, len(p), "voter")
    q = p if weights is None else checks.distribution("weights", weights)
    outputs, q, p = alike(outputs, q, p)
    if not is_traced(q, p) and ((np.asarray(q) > 0) & (np.asarray(p) == 0)).any():
        raise ValueError("weights must be 0 wherever the prior is 0")
    checks.rank("delta", delta)
    data = labelled_outputs(outputs, labels, n_classes, mask, heldout, abstain)
    risk = _with_known_classes(checked_risk(risk), n_classes, abstain)
    if heldout is not None:
        require_in_sample(risk)
    if anytime:
        shares.require_anytime(heldout is not None)
    plan = shares.certify_plan(weights is not None, heldout is not None, risk)
    table = shares.CURRENT.anytime if anytime else shares.CURRENT
    return _risk_bound((data, q, p, checks.log_delta(delta)), table, plan, risk)


def _with_known_classes(risk: Risk, n_classes: int | None, abstain: int | None) -> Risk:
    known = (-1, 1) if n_classes is None else range(n_classes)
    if strays := [label for label in risk.classes if label not in known]:
        labels = "-1 and 1" if n_classes is None else f"0 to {n_classes - 1}"
        raise ValueError(f"risk names the class {strays[0]!r}, and the labels are {labels}")
    classes = tuple(label for label in known if label != abstain)
    return dataclasses.replace(risk, classes=classes) if risk.from_rows else risk


@functools.partial(quick_jit, brief=True, static_argnames=("table", "plan", "risk"))
def _risk_bound(terms: tuple, table: shares.ShareTable, plan: str, risk: Risk) -> CertifiedBound:
    data, q, p, log_delta = jax.lax.stop_gradient(terms)
    log_delta = log_delta.astype(p.dtype)
    rates = rates_of(risk, by_selection=plan == "prior")
    log_shares = _log_shares(plan, log_delta - math.log(len(rates)))

    def lowest(data: LabelledOutputs) -> CertifiedBound:
        claim = TracedClaim(data, table, log_shares, p, q, {})
        return _lowest([(method, [claim]) for method in paid_for(log_shares)])[0]

    def of_class(label: Array) -> CertifiedBound:
        mask = data.mask & (data.labels == label)
        # A class with no row has the bound 1. Other rows keep NaN out of the unused result.
        some = dataclasses.replace(data, mask=jnp.where(mask.any(), mask, data.mask))
        found = lowest(some)
        return found._replace(bound=jnp.where(mask.any(), found.bound, 1))

    if risk.by_class:
        stacked = jax.lax.map(of_class, jnp.array([float(c) for c in risk.class_costs], p.dtype))
        first, bounds = jax.tree.map(lambda leaf: leaf[0], stacked), list(stacked.bound)
    else:
        parts = [lowest(dataclasses.replace(data, rate=rate)) for rate in rates]
        first, bounds = parts[0], [part.bound for part in parts]
    bound, answered = combined(risk, rates, bounds)
    outside = jnp.where(((q > 0) & (p == 0)).any(), jnp.nan, log_delta)
    answered = first.answered if answered is None else answered
    bound, answered = (data.poisoned(x, q, p, outside) for x in (bound, answered))
    return first._replace(bound=bound, answered=answered)


def _log_shares(plan: str, log_delta: Array) -> dict[str, Array]:
    return {event: math.log(x) + log_delta for event, x in shares.CURRENT.plans[plan].items()}


def _lowest(votes: Sequence[tuple[Method, Sequence[TracedClaim]]]) -> tuple[CertifiedBound, Array]:
    """The lowest of each method's bounds on its claims, and that claim's place among them all.

    The first of equals wins, and so does a NaN, so that it shows.
    """
    found = [each for method, claims in votes for each in _pure_bounds(method, claims)]
    numbers = [list(METHODS).index(method.name) for method, claims in votes for _ in claims]
    claim, bounds = votes[0][1][0], [each.bound for each in found]
    if counts := [bound for bound in bounds if isinstance(bound, Counted)]:
        limits = iter(_limits(Counted(*map(jnp.stack, zip(*counts, strict=True))), claim.table))
        bounds = [next(limits) if isinstance(bound, Counted) else bound for bound in bounds]
    capped = jnp.minimum(jnp.stack(bounds), 1)
    best, dtype = capped.argmin(), capped.dtype
    terms = [[number, *each[1:]] for number, each in zip(numbers, found, strict=True)]
    row = jnp.stack([jnp.asarray(x, dtype) for row in terms for x in row]).reshape(-1, 4)[best]
    number, n, k = row[:3].astype(jnp.int32)
    return CertifiedBound(capped[best], number, n, k, row[3], jnp.ones((), dtype)), best


def _pure_bounds(method: Method, claims: Sequence[TracedClaim]) -> list[Traced]:
    """Several claims go through one `vmap`, so that the method is compiled once."""
    if (pure := method.pure) is None:
        raise NotImplementedError(f"the method {method.name!r} has a share, but no pure form")
    if len(claims) == 1:
        return [pure(claims[0])]
    votes = jax.tree.map(lambda *x: jnp.stack(x), *((c.weights, c.details) for c in claims))
    stacked = jax.vmap(lambda weights, details: pure(claims[0].about(weights, **details)))(*votes)
    return [jax.tree.map(operator.itemgetter(place), stacked) for place in range(len(claims))]


def _limits(counts: Counted, table: shares.ShareTable) -> Array:
    """`counted_bound` for each count. With no rows it is 1."""
    if not table.is_anytime:
        return clopper_pearson_at_log(*counts)
    m = jnp.maximum(counts.n_rows, 1)
    rates = jnp.where(counts.n_rows > 0, counts.errors / m, 1)
    return pac_bayes_kl_at_log(rates, 0 * m, m, counts.log_level, anytime=True)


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
    allowed = tuple(name for name in LEARNABLE if {*plans[name]} <= events)
    if method is not None and method not in allowed:
        raise ValueError(f"method must be one of {allowed}{case}, got {method!r}")
    return method or plan


def rows_for_prior(fraction: float, n_rows: int) -> int:
    count = round(fraction * n_rows)
    if not 0 < count < n_rows:
        raise ValueError(f"prior_fraction={fraction} of {n_rows} rows leaves one side with none")
    return count


@dataclasses.dataclass(frozen=True)
class _TracedSearch:
    """What a method's `propose` is given under a trace, in the dtype of the `claim`.

    `searched` holds what `Search` found for each method that needs it.
    """

    claim: TracedClaim
    searched: Mapping[str, Any]
    moment_names: Sequence[str]

    def best_voter(self) -> Array:
        data, prior = self.claim.data, self.claim.prior
        errs, unseen = data.voter_leads() <= self.claim.tolerance, data.unseen()
        errors, rows = (x.sum(0).astype(prior.dtype) for x in (errs & unseen, unseen))
        log_levels = self.claim.log_shares["single_voter"] + jnp.log(prior)
        bounds = jnp.where(prior > 0, clopper_pearson_at_log(errors, rows, log_levels), jnp.inf)
        return (jnp.arange(len(prior)) == bounds.argmin()).astype(prior.dtype)

    def counts(self) -> Array:
        return self.searched["occam"].astype(self.claim.prior.dtype)

    def draw(self) -> dict[str, Array]:
        draw = self.searched["drawn"]
        return draw._asdict() | {"counts": draw.counts.astype(self.claim.prior.dtype)}

    def weights(self) -> Array:
        weights = self.searched["averaging"].astype(self.claim.prior.dtype)
        return weights / weights.sum()

    def moment_weights(self, method: str) -> Array:
        return self._moment_weights[self.moment_names.index(method)]

    @functools.cached_property
    def _moment_weights(self) -> Array:
        single, joint, n_rows = self.claim.data.voter_risks(self.claim.prior)
        which = jnp.array([MOMENT_BOUNDS.index(name) for name in self.moment_names], jnp.int32)
        terms = single, joint, self.claim.prior, n_rows, self.claim.moment_shares()
        return jax.vmap(lambda index: minimize_moment_bound(index, *terms))(which)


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
        return _method_name(self.method)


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
    abstain: int | None = None,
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
        abstain: a class that stands for no answer, and so cannot win. Static under `jit`.

    Returns:
        The vote and its bound. `certify_learned` turns it into a checked `Certificate`.

    >>> outputs, labels = jnp.array([[-1, 1, -1], [1, -1, -1]] * 50), jnp.array([1, -1] * 50)
    >>> found = learn_vote(jax.random.key(0), outputs, labels, method="single_voter")
    >>> found.weights.tolist(), round(float(found.bound), 3)
    ([0.0, 1.0, 0.0], 0.04)
    """
    n_classes, shape = voting.class_count(n_classes), np.shape(outputs)
    outputs, labels, mask, heldout, prior, _ = padded(Sample(outputs, labels, mask, heldout, prior))
    outputs = voting.checked_outputs(outputs, n_classes)
    outputs, p = alike(outputs, checks.prior(prior, outputs.shape[1]))
    data = labelled_outputs(outputs, labels, n_classes, mask, heldout, abstain)
    plan = learn_plan(method, heldout is not None, prior_fraction is not None)
    if prior_fraction is not None:
        if is_traced(prior_fraction):
            raise TypeError("prior_fraction must be known when tracing: put it in static_argnames")
        rows_for_prior(prior_fraction := float(prior_fraction), shape[0])
    checks.rank("delta", delta)
    problem = jax.lax.stop_gradient((draws.checked_keys(key), data, p, checks.log_delta(delta)))
    learn = functools.partial(_learn, plan=plan, fraction=prior_fraction)
    # On a CPU a loop over a batch compiles far sooner, and no search waits for a longer one.
    in_turn = is_traced(problem) and jax.default_backend() == "cpu"
    found = (one_at_a_time(learn, learn) if in_turn else learn)(problem)
    if len(p) == shape[1]:
        return found
    by_voter = found.weights, found.prior, found.replay.posterior
    # Cutting on the host spares a compilation for each M.
    weights, p, posterior = jax.device_put([x[: shape[1]] for x in jax.device_get(by_voter)])
    replay = found.replay._replace(posterior=posterior)
    return found._replace(weights=weights, prior=p, replay=replay)


def _learn(problem: tuple, plan: str, fraction: float | None) -> LearnedVote:
    """Outside a trace, each stage is a program of its own, and only the searches are optimised."""
    keys, data, prior, log_delta = problem
    counted = data
    if fraction is not None:
        prior, mask = _learned_prior(keys, data, prior, fraction)
        counted = dataclasses.replace(data, mask=mask)
    search = Search(keys, *_task(data, counted.mask, prior, log_delta, plan))
    stages = {"occam": search.counts, "drawn": search.draw, "averaging": search.weights}
    searched = {name: stage() for name, stage in stages.items() if name in search.log_shares}
    is_brief = not {"gibbs_risk", "tandem_risk"} & {*search.log_shares}
    return _JUDGES[is_brief]((keys, counted, prior, log_delta), data.mask, searched, plan)


@functools.partial(quick_jit, brief=True, static_argnames="plan")
def _task(
    data: LabelledOutputs, counted: Array, prior: Array, log_delta: Array, plan: str
) -> tuple[Task, dict[str, Array]]:
    task = Task(leads_of(data), searchable(prior), counted.sum().astype(jnp.float32))
    return task, _log_shares(plan, log_delta.astype(jnp.float32))


def _judge(problem: tuple, given: Array, searched: Mapping[str, Any], plan: str) -> LearnedVote:
    """The vote with the lowest bound on the problem's rows, which are among those `given`."""
    keys, counted, prior, log_delta = problem
    n_rows, log_delta = given.sum(dtype=jnp.int32), log_delta.astype(prior.dtype)
    n_spent = n_rows - counted.mask.sum(dtype=jnp.int32)
    table, log_shares = shares.CURRENT, _log_shares(plan, log_delta)
    claim = TracedClaim(counted, table, log_shares, prior, prior, {})
    methods = [METHODS[plan]] if plan in METHODS else paid_for(log_shares)
    names = [method.name for method in methods if method.name in MOMENT_BOUNDS]
    search = _TracedSearch(claim, searched, names)
    votes = [(method, list(method.propose(claim, search))) for method in methods if method.propose]
    best, place = _lowest(votes)

    tried = [vote for _, claims in votes for vote in claims]
    drawn = {"posterior": jnp.zeros(len(prior), jnp.float32), "trial": jnp.uint32(0)}
    posterior, trial = (
        jnp.stack([x.details.get(k, v) for x in tried])[place] for k, v in drawn.items()
    )
    terms = jnp.int32(table.version), jnp.int32(list(table.plans).index(plan)), log_delta
    out_of_bag = jnp.bool_(counted.heldout is not None)
    replay = Replay(*terms, n_rows, n_spent, jnp.stack(keys[1:]), posterior, trial, out_of_bag)
    weights = jnp.stack([vote.weights for vote in tried])[place]
    bound = counted.poisoned(best.bound, prior, log_delta)
    return LearnedVote(weights, bound, best.method, best.n_draws, prior, replay)


_JUDGES = {brief: quick_jit(_judge, brief, static_argnames="plan") for brief in (False, True)}


@functools.partial(jax.jit, static_argnames="fraction")
def _learned_prior(
    keys: draws.Keys, data: LabelledOutputs, base: Array, fraction: float
) -> tuple[Array, Array]:
    """The prior that a random `fraction` of the rows gives, and the mask of the others."""
    n_spent = jnp.rint(data.mask.sum().astype(jnp.float32) * fraction).astype(jnp.int32)
    spent = draws.some_rows(keys.rows, data.mask, n_spent)
    rows = jnp.argsort(~spent, stable=True)[: math.ceil(fraction * len(spent))]
    part = dataclasses.replace(
        data, outputs=data.outputs[rows], labels=data.labels[rows], mask=spent[rows]
    )
    prior = fit_prior(keys.search, leads_of(part), searchable(base)).astype(base.dtype)
    return prior / prior.sum(), data.mask & ~spent
