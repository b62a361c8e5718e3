"""Three classifiers that a posterior gives, each with its bound and a way to predict.

They are one drawn model, the Gibbs classifier and the Bayes classifier. docs/bounds.md has the
arguments. The posterior may depend on the rows in any way, but not on the draws that are made here,
so each bound derives a `fresh_key` from the caller's.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy import special

from avgbound_jax.bounds.exact import Event
from avgbound_jax.bounds.means import betting_limit
from avgbound_jax.bounds.shares import CURRENT
from avgbound_jax.posteriors import normal
from avgbound_jax.posteriors.model import (
    Loss,
    Model,
    Waive,
    checked_model,
    fresh_key,
    indices_of,
    over_rows,
    probe,
    repeat,
    require_unit_loss,
    taken,
)
from avgbound_jax.posteriors.normal import Distribution, Params, dtype_of
from avgbound_jax.posteriors.statements import DrawnBound, GibbsBound, VoteBound
from avgbound_jax.primitives import checks, scoring
from avgbound_jax.primitives.batching import is_sharded, shard_by_shard
from avgbound_jax.primitives.checks import is_traced
from avgbound_jax.primitives.divergences import kl_inverse, log_xi
from avgbound_jax.primitives.scoring import Apply, PyTree, fresh_jit

# The tags are large, because folding in a small i gives the same key as `split(key, n)[i]`.
_DRAWN_TAG, _SAMPLING_TAG = 0x64726177, 0x756E6974


@shard_by_shard
def drawn_bound(
    key: Array,
    apply: Apply,
    posterior: Distribution,
    prior: Distribution,
    inputs: PyTree,
    labels: PyTree,
    delta: ArrayLike = 0.05,
    *,
    n_draws: int = 100,
    loss: Loss | None = None,
    mask: ArrayLike | None = None,
    waive: Waive = (),
) -> DrawnBound:
    """Draws R models from the posterior Q, and returns the one with the lowest bound.

        kl⁻¹(e(w), max(0, ln(Q(w)/P(w)) + ln(R·ξ(m)/δ)) / m)

    Here e(w) is the error of the parameters w on the m rows. The best of K calls needs δ/K.

    Args:
        key: a random key. It may be the one that fitted the posterior. The draws also depend on the
            bits of the posterior and the prior, so a change by rounding gives other draws.
        apply: `apply(params, inputs)` gives (rows, C) scores, and treats each row alone.
        posterior: Q, which may depend on the rows.
        prior: P, chosen without the rows.
        inputs: an array or a pytree of arrays, with the m rows on the first axis.
        labels: (m,) classes from 0 to C − 1, or with a `loss` any array or pytree of targets.
        delta: the chance δ that the bound fails, over the rows and the draws.
        n_draws: R. Each draw takes one pass over the rows.
        loss: `loss(output, target)` of one row, in [0, 1], whose mean is bounded in place of the
            error. Then `apply` may give any array for a row. A row with a NaN there costs 1.
        mask: (m,) True for the rows that count, chosen without looking at them. Others are padding.
        waive: "row_mixing" switches off the check that `apply` treats each row alone.

    Returns:
        The `params` of one ordinary model, its `bound`, and what that was computed from.

    References:
        Blanchard and Fleuret (2007). Occam's Hammer.
        Catoni (2007). PAC-Bayesian Supervised Classification.

    >>> from avgbound_jax.posteriors import Normal
    >>> inputs = jnp.linspace(-1, 1, 1000)[:, None]
    >>> posterior, prior = Normal(jnp.array([[-1.0, 1.0]]), 0.5), Normal(jnp.zeros((1, 2)), 1.0)
    >>> problem = lambda w, x: x @ w, posterior, prior, inputs, inputs[:, 0] > 0
    >>> bool(drawn_bound(jax.random.key(0), *problem).bound < 0.02)
    True
    """
    n_draws = checks.size("n_draws", n_draws)
    problem = _checked(key, apply, posterior, prior, inputs, labels, loss, mask, waive)
    model, posterior, prior = problem
    key = fresh_key(key, _DRAWN_TAG, posterior, prior, model.labels)
    delta, log_delta = checked_delta(delta, dtype_of(prior))
    nats = best_of_nats(model, n_draws, log_delta)
    first = no_candidate(posterior, log_delta)
    best = repeat(_draw, first, n_draws, "Drawing", key, *problem, nats)
    return DrawnBound(*reported(best, model, prior, n_draws, delta, nats))


class Candidate(NamedTuple):
    """One model's parameters, with its bound, its mean loss, its divergence and its noise."""

    params: Params
    bound: Array
    error: Array
    divergence: Array
    noise: PyTree


def no_candidate(source: Distribution, like: Array) -> Candidate:
    """What the first candidate replaces."""
    (params, noise), worst = normal.centre(source), jnp.full((), np.inf, like.dtype)
    return Candidate(params, worst, jnp.ones_like(worst), worst, noise)


def reported(
    best: Candidate, model: Model, prior: Distribution, n_draws: int, delta: Array, nats: Array
) -> tuple[Any, ...]:
    """The fields of a `DrawnBound` or an `AnnealedBound`."""
    require_unit_loss(best.error == best.error)
    bound = model.or_nan(jnp.minimum(best.bound, 1) + 0 * nats)
    terms = best.error, best.divergence, jnp.int32(n_draws), delta, model.n_rows
    has_loss = jnp.array(model.loss is not None)
    return best.params, bound, *terms, normal.centre(prior)[0], has_loss, best.noise


def best_of_nats(model: Model, n_candidates: int, log_delta: Array) -> Array:
    """ln(R·ξ(m)/δ)."""
    return _log_xi(model.n_rows.astype(log_delta.dtype)) + math.log(n_candidates) - log_delta


_log_xi = jax.jit(log_xi)


def better(
    best: Candidate, source: Distribution, noise: PyTree, ratio: Array, model: Model, nats: Array
) -> Candidate:
    """The model that this noise gives, if its bound is below `best`'s.

    A log `ratio` that is not finite gives 1. A loss outside [0, 1] gives NaN, which then stays.
    """
    # The barrier keeps the compiler from rounding the scored and the returned copies differently.
    params = jax.lax.optimization_barrier(source.params(noise))
    error = model.mean(model.each_row(model.row_loss, params).astype(nats.dtype))
    ratio = jnp.where(jnp.isfinite(ratio), ratio, jnp.inf).astype(nats.dtype)
    bound = kl_inverse(error, jnp.maximum(ratio + nats, 0) / model.n_rows.astype(nats.dtype))
    new = Candidate(params, jnp.where(ratio < jnp.inf, bound, 1 + 0 * error), error, ratio, noise)
    is_better = (new.bound < best.bound) | jnp.isnan(error)
    return jax.tree.map(functools.partial(jax.lax.select, is_better), new, best)


def _draw(
    index: Array,
    best: Candidate,
    key: Array,
    model: Model,
    posterior: Distribution,
    prior: Distribution,
    nats: Array,
) -> Candidate:
    noise = posterior.noise(jax.random.fold_in(key, index))
    ratio = _one_number("log_ratio", posterior.log_ratio(noise, prior))
    return better(best, posterior, noise, ratio, model, nats)


def _one_number(name: str, value: Array) -> Array:
    if jnp.ndim(value):
        raise ValueError(f"posterior.{name} must give one number, the sum over all the parameters")
    return value


@shard_by_shard
def gibbs_bound(
    key: Array,
    apply: Apply,
    posterior: Distribution,
    prior: Distribution,
    inputs: PyTree,
    labels: PyTree,
    delta: ArrayLike = 0.05,
    *,
    n_draws: int = 5000,
    rows_per_draw: int = 128,
    sampling_delta: ArrayLike | None = None,
    loss: Loss | None = None,
    mask: ArrayLike | None = None,
    waive: Waive = (),
) -> GibbsBound:
    """Bounds the error of the Gibbs classifier, which draws a model afresh for each prediction.

        kl⁻¹(G⁺, (KL + ln(ξ(m)/δ₁)) / m)

    G⁺ is `betting_bound` at δ₂ = δ − δ₁ on the errors of draws that each see a few random rows.
    So the time does not grow with the number of rows. Arguments that are not listed here are
    those of `drawn_bound`.

    Args:
        delta: the chance δ that the bound fails, over the rows and the draws.
        n_draws: how many models are drawn. G⁺ adds about ln(2/δ₂)/`n_draws` or more.
        rows_per_draw: how many rows each is scored on. With m or more, each sees every row once.
        sampling_delta: δ₂, the part of `delta` that pays for Monte Carlo. None is a fifth.

    Returns:
        The `bound`, and what it was computed from.

    References:
        Langford and Seeger (2001). Bounds for Averaging Classifiers.
        Maurer (2004). A Note on the PAC Bayesian Theorem.
    """
    sizes = checks.size("n_draws", n_draws), 1, checks.size("rows_per_draw", rows_per_draw)
    problem = _checked(key, apply, posterior, prior, inputs, labels, loss, mask, waive)
    found = _sampled(key, *problem, delta, sampling_delta, *sizes)
    event = Event(found.n_draws, found.n_wrong, found.nats)
    bound = event.loss_bound(found.limit, found.kl, found.n_rows.astype(found.kl.dtype))
    terms = found.loss[0], found.limit[0], found.kl, found.delta, found.n_rows
    return GibbsBound(bound[0], *terms, jnp.array(loss is not None))


@shard_by_shard
def vote_bound(
    key: Array,
    apply: Apply,
    posterior: Distribution,
    prior: Distribution,
    inputs: PyTree,
    labels: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    n_tuples: int = 4000,
    tuple_size: int = 8,
    rows_per_draw: int = 128,
    sampling_delta: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    waive: Waive = (),
) -> VoteBound:
    """Bounds the error of the Bayes classifier, the class on which most of the posterior votes.

    This is the exact form of the averaging bound, at the best of a fixed list of events (N, k):

        kl⁻¹(L⁺, (N·KL + ln(ξ(m)/δ₁)) / m) / Pr[Bin(N, ½) ≥ k]

    L⁺ is `betting_bound` on the chance that k or more of N draws err on a row. Each event has its
    share of δ₁ and of δ₂. Arguments that are not listed here are those of `drawn_bound`.

    Args:
        delta: the chance δ that the bound fails, over the rows and the draws.
        n_tuples: how many tuples of models are drawn.
        tuple_size: the draws in a tuple, which is the largest N. The list has N = 1, 2, 3, 4, 6, 8,
            32 and 128, and the last two pay only where KL is tiny beside m.
        rows_per_draw: how many rows each tuple is scored on.
        sampling_delta: δ₂, the part of `delta` that pays for Monte Carlo. None is a fifth.

    Returns:
        The `bound`, and what it was computed from.

    References:
        Langford, Seeger and Megiddo (2001). An Improved Predictive Accuracy Bound for Averaging
            Classifiers. Theorem 5.
    """
    sizes = (
        checks.size("n_tuples", n_tuples),
        checks.size("tuple_size", tuple_size),
        checks.size("rows_per_draw", rows_per_draw),
    )
    problem = _checked(key, apply, posterior, prior, inputs, labels, None, mask, waive)
    return _best_event(_sampled(key, *problem, delta, sampling_delta, *sizes))


class _Sampled(NamedTuple):
    """For each event, its N, k, nats, estimated loss and upper limit; and what all share."""

    n_draws: Array
    n_wrong: Array
    nats: Array
    loss: Array
    limit: Array
    kl: Array
    delta: Array
    n_rows: Array


@jax.jit
def _best_event(found: _Sampled) -> VoteBound:
    event, m = Event(found.n_draws, found.n_wrong, found.nats), found.n_rows.astype(found.kl.dtype)
    bounds = event.bound_from_loss(found.limit, found.n_draws * found.kl, m)
    n, k, loss, limit = (x[bounds.argmin()] for x in (*event[:2], found.loss, found.limit))
    sizes = n.astype(jnp.int32), k.astype(jnp.int32)
    return VoteBound(jnp.minimum(bounds.min(), 1), *sizes, loss, limit, *found[-3:])


def _sampled(
    key: Array,
    model: Model,
    posterior: Distribution,
    prior: Distribution,
    delta: ArrayLike,
    sampling_delta: ArrayLike | None,
    n_tuples: int,
    tuple_size: int,
    n_sampled_rows: int,
) -> _Sampled:
    """Upper limits on the losses of the events that a tuple of this size can serve."""
    key = fresh_key(key, _SAMPLING_TAG, posterior, prior, model.labels)
    dtype = dtype_of(prior)
    delta, log_rest, log_sampling = _divided(delta, sampling_delta, dtype)
    events = {event: s for event, s in CURRENT.linear_events.items() if event[0] <= tuple_size}
    shares = np.array(list(events.values()))
    log_shares = jnp.asarray(np.log(shares / shares.sum()), dtype)
    n, k = jnp.asarray(np.array(list(events)).T, dtype)
    tails = jnp.asarray([_subset_tails(tuple_size, *event) for event in events], dtype).T

    kl = _one_number("kl", fresh_jit(normal.kl)(posterior, prior)).astype(dtype)
    if not is_traced(kl) and not kl >= 0:
        raise ValueError(
            f"the posterior's KL from this prior is {kl}: for a large model, pass the prior that "
            "it was fitted under, or use drawn_bound"
        )

    # A histogram of each event's losses stands for them all, so that memory does not grow.
    counts = jnp.zeros((len(events), CURRENT.bins + 2), jnp.int32)
    add = functools.partial(_add_tuple, n_sampled_rows)
    fixed = key, model, posterior, tails, indices_of(model.mask)
    counts = repeat(add, counts, n_tuples, "Sampling", *fixed)
    require_unit_loss(is_inside := ~counts[:, -1].any())
    loss, limit = _mean_and_limit(counts[:, :-1].astype(dtype), log_sampling + log_shares)
    nats = best_of_nats(model, 1, log_rest) - log_shares
    limit = model.or_nan(jnp.where(is_inside & (kl >= 0), limit, jnp.nan))
    return _Sampled(n, k, nats, loss, limit, kl, delta, model.n_rows)


def _subset_tails(size: int, n: int, k: int) -> list[float]:
    """The chance that n of `size` draws hold k or more wrong ones, for each number wrong in all."""
    wrong, held = np.arange(size + 1)[:, None], np.arange(k, n + 1)
    ways = special.comb(wrong, held) * special.comb(size - wrong, n - held)
    return (ways.sum(1) / special.comb(size, n)).tolist()


def _add_tuple(
    n_sampled_rows: int,
    index: Array,
    counts: Array,
    key: Array,
    model: Model,
    posterior: Distribution,
    tails: Array,
    counted: Array,
) -> Array:
    """Draws one tuple of models, scores it on random rows, and adds it to the histograms.

    Each event's loss is rounded up to its bin. One last bin counts losses outside [0, 1].
    """
    rows_key, draws_key = jax.random.split(jax.random.fold_in(key, index))
    if n_sampled_rows < len(counted):
        places = jax.random.randint(rows_key, (n_sampled_rows,), 0, model.n_rows, jnp.int32)
        model = model.take(counted[places])

    def add_draw(draw: Array, wrong: Array) -> Array:
        params = normal.draw(jax.random.fold_in(draws_key, draw), posterior)
        return wrong + model.each_row(model.row_loss, params).astype(wrong.dtype)

    wrong = jax.lax.fori_loop(0, len(tails) - 1, add_draw, jnp.zeros(len(model.mask), tails.dtype))
    losses = model.mean(wrong[None] if model.loss else tails[wrong.astype(jnp.int32)].T)
    bins = jnp.nan_to_num(jnp.ceil(losses * CURRENT.bins), nan=CURRENT.bins + 1)
    return counts.at[jnp.arange(len(counts)), bins.astype(jnp.int32)].add(1)


@jax.jit
def _mean_and_limit(counts: Array, log_deltas: Array) -> tuple[Array, Array]:
    losses = jnp.arange(CURRENT.bins + 1, dtype=counts.dtype) / CURRENT.bins
    limits = jax.lax.map(lambda event: betting_limit(losses, *event), (counts, log_deltas))
    return jnp.matmul(counts, losses, precision="highest") / counts.sum(1), limits


@shard_by_shard
def predict(apply: Apply, params: Params, inputs: PyTree, *, waive: Waive = ()) -> Array:
    """The classes that one model gives, exactly as the bounds count them.

    Args:
        apply: `apply(params, inputs)` gives (rows, C) scores, and treats each row alone.
        params: the parameters, such as those of `drawn_bound` or `anneal`.
        inputs: an array or a pytree of arrays, with the rows on the first axis.
        waive: as in `drawn_bound`.

    Returns:
        (rows,) classes, with −1 where the top scores tie or a score is NaN.

    >>> predict(lambda w, x: x @ w, jnp.eye(2), jnp.array([[0.0, 1.0], [1.0, 1.0]])).tolist()
    [1, -1]
    """
    inputs, _ = _checked_rows(apply, params, inputs, waive)
    return _classes(apply, params, inputs)


def _classes(apply: Apply, params: Params, inputs: PyTree) -> Array:
    classes = functools.partial(over_rows, functools.partial(scoring.top_class, apply))
    return (fresh_jit(classes) if is_sharded(*jax.tree.leaves(inputs)) else classes)(params, inputs)


@shard_by_shard
def gibbs_predict(
    key: Array, apply: Apply, posterior: Distribution, inputs: PyTree, *, waive: Waive = ()
) -> Array:
    """The Gibbs classifier's classes: as `predict`, with a fresh draw for each row."""
    posterior = normal.checked("posterior", posterior)
    inputs, _ = _checked_rows(apply, normal.drawn(key, posterior), inputs, waive)

    def add_row(index: Array, classes: Array, key: Array, source: Any, inputs: PyTree) -> Array:
        params = normal.draw(jax.random.fold_in(key, index), source)
        return classes.at[index].set(_classes(apply, params, taken(inputs, index[None]))[0])

    classes = jnp.zeros(scoring.row_count(inputs), jnp.int32)
    return repeat(add_row, classes, len(classes), "Predicting", key, posterior, inputs)


@shard_by_shard
def vote_predict(
    key: Array,
    apply: Apply,
    posterior: Distribution,
    inputs: PyTree,
    *,
    n_draws: int = 1001,
    waive: Waive = (),
) -> Array:
    """The Bayes classifier's classes: as `predict`, by the vote of `n_draws` draws.

    `vote_bound` is for the vote of the whole posterior. This one can differ from it on a row where
    two classes' shares are within a few times 1/√`n_draws` of each other.
    """
    n_draws, posterior = checks.size("n_draws", n_draws), normal.checked("posterior", posterior)
    inputs, n_classes = _checked_rows(apply, normal.drawn(key, posterior), inputs, waive)

    def add_votes(index: Array, votes: Array, key: Array, source: Any, inputs: PyTree) -> Array:
        classes = _classes(apply, normal.draw(jax.random.fold_in(key, index), source), inputs)
        return votes + jax.nn.one_hot(classes, n_classes, dtype=votes.dtype)

    votes = jnp.zeros((scoring.row_count(inputs), n_classes), jnp.int32)
    votes = repeat(add_votes, votes, n_draws, "Voting", key, posterior, inputs)
    return jax.vmap(scoring.sole_top)(votes)


def _checked_rows(apply: Apply, params: Params, inputs: PyTree, waive: Waive) -> tuple[PyTree, int]:
    """The inputs, and the number of classes."""
    inputs = scoring.checked_inputs(inputs)
    probed = probe(inputs, np.ones(scoring.row_count(inputs), bool))
    n_classes = scoring.class_count(apply, params, probed)
    scoring.treats_rows_alone(apply, params, probed, waive)
    return inputs, n_classes


def _checked(
    key: Array, apply: Apply, posterior: Distribution, prior: Distribution, *rest: Any
) -> tuple[Model, Distribution, Distribution]:
    """`rest` is the inputs, the labels, the loss, the mask and the waivers."""
    pair = normal.checked_pair(posterior, prior)
    return checked_model(apply, pair, normal.drawn(key, pair[0]), *rest), *pair


def checked_delta(delta: ArrayLike, dtype: jnp.dtype) -> tuple[Array, Array]:
    """δ and ln δ."""
    checks.scalars(delta=delta)
    return checks.delta(delta).astype(dtype), checks.log_delta(delta).astype(dtype)


def _divided(
    delta: ArrayLike, sampling_delta: ArrayLike | None, dtype: jnp.dtype
) -> tuple[Array, Array, Array]:
    """δ, ln δ₁ and ln δ₂."""
    whole, log_delta = checked_delta(delta, dtype)
    if sampling_delta is None:
        return whole, log_delta + math.log(0.8), log_delta + math.log(0.2)
    checks.scalars(sampling_delta=sampling_delta)
    share = checks.positive("sampling_delta", sampling_delta).astype(dtype) / whole
    if not is_traced(delta, sampling_delta) and np.greater_equal(sampling_delta, delta):
        raise ValueError(f"sampling_delta is a part of delta, so it must be below {delta}")
    share = jnp.where(share < 1, share, jnp.nan)
    return whole, log_delta + jnp.log1p(-share), log_delta + jnp.log(share)
