"""Three classifiers that a posterior gives, each with its bound and a way to predict.

They are one drawn model, the Gibbs classifier and the Bayes classifier. docs/bounds.md has the
arguments. The posterior may depend on the rows in any way, but not on the draws that are made here,
so each bound derives a `fresh_key` from the caller's.
"""

import functools
import math
from typing import NamedTuple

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
    Apply,
    Model,
    PyTree,
    as_it_is_now,
    by_row,
    checked_inputs,
    checked_model,
    class_count,
    fresh_key,
    repeat,
    row_count,
    row_scores,
    sole_top,
    top_class,
    treats_rows_alone,
)
from avgbound_jax.posteriors.normal import Normal, Params
from avgbound_jax.posteriors.statements import DrawnBound, GibbsBound, VoteBound
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.batching import shard_by_shard
from avgbound_jax.primitives.checks import is_traced
from avgbound_jax.primitives.divergences import kl_inverse, log_xi

# The tags are large, because folding in a small i gives the same key as `split(key, n)[i]`.
_DRAWN_TAG, _SAMPLING_TAG = 0x64726177, 0x756E6974


@shard_by_shard
def drawn_bound(
    key: Array,
    apply: Apply,
    posterior: Normal,
    prior: Normal,
    inputs: PyTree,
    labels: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    n_draws: int = 100,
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
        labels: (m,) classes from 0 to C − 1.
        delta: the chance δ that the bound fails, over the rows and the draws.
        n_draws: R. Each draw takes one pass over the rows.

    Returns:
        The `params` of one ordinary model, its `bound`, and what that was computed from.

    References:
        Blanchard and Fleuret (2007). Occam's Hammer.
        Catoni (2007). PAC-Bayesian Supervised Classification.

    >>> inputs = jnp.linspace(-1, 1, 1000)[:, None]
    >>> posterior, prior = Normal(jnp.array([[-1.0, 1.0]]), 0.5), Normal(jnp.zeros((1, 2)), 1.0)
    >>> problem = lambda w, x: x @ w, posterior, prior, inputs, inputs[:, 0] > 0
    >>> bool(drawn_bound(jax.random.key(0), *problem).bound < 0.02)
    True
    """
    n_draws = checks.size("n_draws", n_draws)
    model, posterior, prior = _checked(key, apply, posterior, prior, inputs, labels)
    key = fresh_key(key, _DRAWN_TAG, posterior, prior, model.labels)
    dtype = dtype_of(prior)
    delta, log_delta = checked_delta(delta, dtype)
    nats = best_of_nats(model, n_draws, log_delta)
    first = no_candidate(posterior.mean)
    best = repeat(_draw, first, n_draws, "Drawing", key, model, posterior, prior, nats)
    bound = model.or_nan(jnp.minimum(best.bound, 1) + 0 * nats)
    terms = *best[2:], jnp.int32(n_draws), delta, jnp.int32(model.n_rows)
    return DrawnBound(best.params, bound, *terms, prior.mean, jnp.array(False))


class Candidate(NamedTuple):
    """One model's parameters, with its bound, its error on the rows and its divergence."""

    params: Params
    bound: Array
    error: Array
    divergence: Array


def no_candidate(like: Params) -> Candidate:
    """What the first candidate replaces."""
    return Candidate(like, *(jnp.full((), x, dtype_of(like)) for x in (np.inf, 1, np.inf)))


def best_of_nats(model: Model, n_candidates: int, log_delta: Array) -> Array:
    """ln(R·ξ(m)/δ)."""
    return _log_xi(jnp.asarray(model.n_rows, log_delta.dtype)) + math.log(n_candidates) - log_delta


_log_xi = jax.jit(log_xi)


def better(
    best: Candidate, params: Params, divergence: Array, model: Model, nats: Array
) -> Candidate:
    """`params` if their bound is below `best`'s. A divergence that is not finite gives 1."""
    # The barrier keeps the compiler from rounding the scored and the returned copies differently.
    params = jax.lax.optimization_barrier(params)
    error = model.wrong(params).sum().astype(nats.dtype) / model.n_rows
    divergence = jnp.where(jnp.isfinite(divergence), divergence, jnp.inf)
    bound = kl_inverse(error, jnp.maximum(divergence + nats, 0) / model.n_rows)
    new = Candidate(params, jnp.where(divergence < jnp.inf, bound, 1), error, divergence)
    return jax.tree.map(functools.partial(jnp.where, new.bound < best.bound), new, best)


def _draw(
    index: Array,
    best: Candidate,
    key: Array,
    model: Model,
    posterior: Normal,
    prior: Normal,
    nats: Array,
) -> Candidate:
    """Scores one more draw.

    The parameters are a real draw, rounded. The argument needs the density ratio at the real draw,
    which the noise gives however small a deviation is. Rounding can move it either way, so the
    ratio at the rounded parameters is used only where it is larger.
    """
    noise = normal.noise(jax.random.fold_in(key, index), posterior.mean)
    params = jax.tree.map(lambda mean, std, z: mean + std * z, *posterior, noise)
    eps = float(jnp.finfo(nats.dtype).eps)

    def terms(z: Array, q_mean: Array, q_std: Array, p_mean: Array, p_std: Array) -> Array:
        from_prior = ((q_mean - p_mean) + q_std * z) / p_std
        log_stds = jnp.log(p_std / q_std)
        return log_stds + (from_prior - z) * (from_prior + z) / 2

    real = jax.tree.map(terms, noise, *posterior, *prior)
    ratio = jnp.maximum(normal.total(real), normal.log_ratio(params, posterior, prior))
    rounding = eps * normal.total(jax.tree.map(lambda term: 1 + 8 * abs(term), real))
    return better(best, params, ratio + rounding, model, nats)


@shard_by_shard
def gibbs_bound(
    key: Array,
    apply: Apply,
    posterior: Normal,
    prior: Normal,
    inputs: PyTree,
    labels: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    n_draws: int = 5000,
    rows_per_draw: int = 128,
    sampling_delta: ArrayLike | None = None,
) -> GibbsBound:
    """Bounds the error of the Gibbs classifier, which draws a model afresh for each prediction.

        kl⁻¹(G⁺, (KL + ln(ξ(m)/δ₁)) / m)

    G⁺ is `betting_bound` at δ₂ = δ − δ₁ on the errors of draws that each see a few random rows.
    So the time does not grow with the number of rows. The first six arguments are those of
    `drawn_bound`.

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
    found = _sampled(key, apply, posterior, prior, inputs, labels, delta, sampling_delta, *sizes)
    event = Event(found.n_draws, found.n_wrong, found.nats)
    bound = event.loss_bound(found.limit, found.kl, found.n_rows.astype(found.kl.dtype))
    return GibbsBound(bound[0], found.loss[0], found.limit[0], found.kl, found.delta, found.n_rows)


@shard_by_shard
def vote_bound(
    key: Array,
    apply: Apply,
    posterior: Normal,
    prior: Normal,
    inputs: PyTree,
    labels: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    n_tuples: int = 4000,
    tuple_size: int = 8,
    rows_per_draw: int = 128,
    sampling_delta: ArrayLike | None = None,
) -> VoteBound:
    """Bounds the error of the Bayes classifier, the class on which most of the posterior votes.

    This is the exact form of the averaging bound, at the best of a fixed list of events (N, k):

        kl⁻¹(L⁺, (N·KL + ln(ξ(m)/δ₁)) / m) / Pr[Bin(N, ½) ≥ k]

    L⁺ is `betting_bound` on the chance that k or more of N draws err on a row. Each event has its
    share of δ₁ and of δ₂. The first six arguments are those of `drawn_bound`.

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
    found = _sampled(key, apply, posterior, prior, inputs, labels, delta, sampling_delta, *sizes)
    return _best_event(found)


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
    apply: Apply,
    posterior: Normal,
    prior: Normal,
    inputs: PyTree,
    labels: ArrayLike,
    delta: ArrayLike,
    sampling_delta: ArrayLike | None,
    n_tuples: int,
    tuple_size: int,
    n_sampled_rows: int,
) -> _Sampled:
    """Upper limits on the losses of the events that a tuple of this size can serve."""
    model, posterior, prior = _checked(key, apply, posterior, prior, inputs, labels)
    key = fresh_key(key, _SAMPLING_TAG, posterior, prior, model.labels)
    dtype = dtype_of(prior)
    delta, log_rest, log_sampling = _divided(delta, sampling_delta, dtype)
    events = {event: s for event, s in CURRENT.linear_events.items() if event[0] <= tuple_size}
    shares = np.array(list(events.values()))
    log_shares = jnp.asarray(np.log(shares / shares.sum()), dtype)
    n, k = jnp.asarray(np.array(list(events)).T, dtype)
    tails = jnp.asarray([_subset_tails(tuple_size, *event) for event in events], dtype).T

    # A histogram of each event's losses stands for them all, so that memory does not grow.
    counts = jnp.zeros((len(events), CURRENT.bins + 1), jnp.int32)
    rows = jnp.arange(min(n_sampled_rows, model.n_rows))
    counts = repeat(_add_tuple, counts, n_tuples, "Sampling", key, model, posterior, tails, rows)
    loss, limit = _mean_and_limit(counts.astype(dtype), log_sampling + log_shares)
    nats = best_of_nats(model, 1, log_rest) - log_shares
    kl = _divergence(posterior, prior)
    return _Sampled(n, k, nats, loss, model.or_nan(limit), kl, delta, jnp.int32(model.n_rows))


_divergence = jax.jit(normal.divergence)


def _subset_tails(size: int, n: int, k: int) -> list[float]:
    """The chance that n of `size` draws hold k or more wrong ones, for each number wrong in all."""
    wrong, held = np.arange(size + 1)[:, None], np.arange(k, n + 1)
    ways = special.comb(wrong, held) * special.comb(size - wrong, n - held)
    return (ways.sum(1) / special.comb(size, n)).tolist()


def _add_tuple(
    index: Array,
    counts: Array,
    key: Array,
    model: Model,
    posterior: Normal,
    tails: Array,
    rows: Array,
) -> Array:
    """Scores a fresh tuple on as many fresh rows as `rows` has, and bins its losses upward."""
    rows_key, draws_key = jax.random.split(jax.random.fold_in(key, index))
    if len(rows) < model.n_rows:
        model = model.take(jax.random.randint(rows_key, rows.shape, 0, model.n_rows))

    def add_draw(draw: Array, wrong: Array) -> Array:
        params = normal.draw(jax.random.fold_in(draws_key, draw), posterior)
        return wrong + model.wrong(params).astype(wrong.dtype)

    wrong = jax.lax.fori_loop(0, len(tails) - 1, add_draw, jnp.zeros_like(rows))
    bins = jnp.minimum(jnp.ceil(tails[wrong].mean(0) * CURRENT.bins), CURRENT.bins)
    return counts.at[jnp.arange(len(counts)), bins.astype(jnp.int32)].add(1)


@jax.jit
def _mean_and_limit(counts: Array, log_deltas: Array) -> tuple[Array, Array]:
    losses = jnp.arange(CURRENT.bins + 1, dtype=counts.dtype) / CURRENT.bins
    limits = jax.lax.map(lambda event: betting_limit(losses, *event), (counts, log_deltas))
    return jnp.matmul(counts, losses, precision="highest") / counts.sum(1), limits


@shard_by_shard
def predict(apply: Apply, params: Params, inputs: PyTree) -> Array:
    """The classes that one model gives, exactly as the bounds count them.

    Args:
        apply: `apply(params, inputs)` gives (rows, C) scores, and treats each row alone.
        params: the parameters, such as those of `drawn_bound` or `anneal`.
        inputs: an array or a pytree of arrays, with the rows on the first axis.

    Returns:
        (rows,) classes, with −1 where the top scores tie or a score is NaN.

    >>> predict(lambda w, x: x @ w, jnp.eye(2), jnp.array([[0.0, 1.0], [1.0, 1.0]])).tolist()
    [1, -1]
    """
    apply, inputs, _ = _checked_rows(apply, params, inputs)
    return _top_class(apply, params, inputs)


_top_class = jax.jit(top_class)


def scores(apply: Apply, params: Params, inputs: PyTree) -> Array:
    """The (rows, C) scores whose top class `predict` gives."""
    apply, inputs, _ = _checked_rows(apply, params, inputs)
    return by_row(functools.partial(row_scores, apply, params), inputs)


@shard_by_shard
def gibbs_predict(key: Array, apply: Apply, posterior: Normal, inputs: PyTree) -> Array:
    """The Gibbs classifier's classes: as `predict`, with a fresh draw for each row."""
    posterior = normal.checked("posterior", posterior)
    apply, inputs, _ = _checked_rows(apply, _sample(key, posterior), inputs)
    classes = jnp.zeros(row_count(inputs), jnp.int32)
    fixed = key, apply, posterior, inputs
    return repeat(_predict_row, classes, len(classes), "Predicting", *fixed)


def _predict_row(
    index: Array, classes: Array, key: Array, apply: Apply, posterior: Normal, inputs: PyTree
) -> Array:
    params = normal.draw(jax.random.fold_in(key, index), posterior)
    row = jax.tree.map(lambda leaf: leaf[index][None], inputs)
    return classes.at[index].set(top_class(apply, params, row)[0])


@shard_by_shard
def vote_predict(
    key: Array, apply: Apply, posterior: Normal, inputs: PyTree, *, n_draws: int = 1001
) -> Array:
    """The Bayes classifier's classes: as `predict`, by the vote of `n_draws` draws.

    `vote_bound` is for the vote of the whole posterior. This one can differ from it on a row where
    two classes' shares are within a few times 1/√`n_draws` of each other.
    """
    n_draws, posterior = checks.size("n_draws", n_draws), normal.checked("posterior", posterior)
    apply, inputs, n_classes = _checked_rows(apply, _sample(key, posterior), inputs)
    votes = jnp.zeros((row_count(inputs), n_classes), jnp.int32)
    fixed = key, apply, posterior, inputs
    return jax.vmap(sole_top)(repeat(_add_votes, votes, n_draws, "Voting", *fixed))


def _add_votes(
    index: Array, votes: Array, key: Array, apply: Apply, posterior: Normal, inputs: PyTree
) -> Array:
    classes = top_class(apply, normal.draw(jax.random.fold_in(key, index), posterior), inputs)
    return votes + jax.nn.one_hot(classes, votes.shape[1], dtype=votes.dtype)


_sample = jax.jit(normal.draw)


def _checked_rows(apply: Apply, params: Params, inputs: PyTree) -> tuple[Apply, PyTree, int]:
    """`apply` as an argument for `jit`, the inputs, and the number of classes."""
    inputs = checked_inputs(inputs)
    n_classes = class_count(apply, params, inputs)
    apply = as_it_is_now(apply, params, inputs)
    treats_rows_alone(apply, params, inputs)
    return jax.tree_util.Partial(apply), inputs, n_classes


def _checked(
    key: Array, apply: Apply, posterior: Normal, prior: Normal, inputs: PyTree, labels: ArrayLike
) -> tuple[Model, Normal, Normal]:
    posterior, prior = normal.checked_pair(posterior, prior)
    model = checked_model(apply, _sample(key, posterior), inputs, labels)
    return model.requiring_numbers((posterior, prior)), posterior, prior


def dtype_of(tree: PyTree) -> jnp.dtype:
    """The dtype of a checked Gaussian, or of its parameters."""
    return jax.tree.leaves(tree)[0].dtype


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
