"""Learners that average with no search: Gibbs weights, the Bayes posterior and bagging."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlogy
from jax.typing import ArrayLike

from avgbound_jax.learners.problem import labelled_rows, signed_outputs
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import is_traced
from avgbound_jax.primitives.linalg import dot
from avgbound_jax.primitives.voting import class_count


class GibbsVote(NamedTuple):
    """The vote's `weights` (M,), which sum to 1, and the voters' sample `errors` (M,)."""

    weights: Array
    errors: Array


def gibbs(
    outputs: ArrayLike,
    labels: ArrayLike,
    temperature: ArrayLike,
    *,
    prior: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    n_classes: int | None = None,
) -> GibbsVote:
    """The weights qⱼ ∝ pⱼ·exp(−eⱼ/T), which minimise Σⱼ qⱼeⱼ + T·KL(q‖p).

    Here eⱼ is the mean of (1 − y·hⱼ(x))/2, or of the weight that voter j gives to wrong classes:
    the sample error of a hard voter. See Langford, Seeger and Megiddo (2001), section 4.1, where
    the exponent is printed without its minus sign.

    Args:
        outputs: (m, M) outputs of the voters, in [-1, 1]. With `n_classes`, (m, M) class indices
            or (m, M, C) probabilities.
        labels: (m,) labels in {-1, 1}, or from 0 to C − 1 with `n_classes`.
        temperature: T > 0. The errors' own spread suggests 1/√m.
        prior: (M,) non-negative, normalised here; None is uniform.
        mask: (m,) booleans, False for padding rows, which lets one compilation serve every m.
        n_classes: C, static under `jit`.

    Returns:
        The vote's `weights`, and each voter's sample error in `errors`.

    References:
        Langford, Seeger and Megiddo (2001). An Improved Predictive Accuracy Bound for Averaging
            Classifiers.

    >>> vote = gibbs(jnp.array([[1, 1], [1, -1]]), jnp.array([1, 1]), 0.5)
    >>> [round(float(weight), 3) for weight in vote.weights]
    [0.731, 0.269]
    """
    outputs, labels, mask = labelled_rows(outputs, labels, mask, class_count(n_classes))
    checks.rank("temperature", temperature)
    temperature = checks.positive("temperature", temperature).astype(labels.dtype)
    prior = checks.prior(prior, outputs.shape[1]).astype(labels.dtype)
    return _gibbs(outputs, labels, temperature, prior, mask)


@jax.jit
def _gibbs(
    outputs: Array, labels: Array, temperature: Array, prior: Array, mask: Array
) -> GibbsVote:
    agreement = signed_outputs(checks.outputs(outputs), labels, mask).sum(0)
    errors = (1 - agreement / mask.sum().astype(labels.dtype)) / 2
    # Measuring from the best voter in the prior's support keeps a tiny temperature finite.
    best = jax.lax.stop_gradient(jnp.where(prior > 0, errors, 1).min())
    masses = prior * jnp.exp(-jnp.where(prior > 0, errors - best, 0) / temperature)
    return GibbsVote(masses / masses.sum(), errors)


class BayesVote(NamedTuple):
    """The posterior `weights` (M,), and the `log_evidence` ln Pr(labels), to choose a noise by."""

    weights: Array
    log_evidence: Array


def bayes_posterior(
    outputs: ArrayLike,
    labels: ArrayLike,
    noise: ArrayLike,
    *,
    prior: ArrayLike | None = None,
    mask: ArrayLike | None = None,
) -> BayesVote:
    """The posterior if one voter gave the labels and each was then flipped with probability ρ.

        qⱼ ∝ pⱼ·Πᵢ (1 + (1 − 2ρ)·yᵢhⱼ(xᵢ))/2,  or pⱼ·ρᵉ(1 − ρ)ᵐ⁻ᵉ for a ±1 voter with e errors.

    Its vote is the Bayes classifier of Langford, Seeger and Megiddo (2001), section 4.3.

    Args:
        outputs: (m, M) outputs of the voters, in [-1, 1]; h stands for a chance (1 + h)/2 of 1.
        labels: (m,) labels in {-1, 1}.
        noise: ρ in [0, 0.5]. At 0 some voter must make no error.
        prior: (M,) non-negative, normalised here; None is uniform.
        mask: (m,) booleans, False for padding rows.

    Returns:
        The posterior `weights`, and the `log_evidence`.

    References:
        Langford, Seeger and Megiddo (2001). An Improved Predictive Accuracy Bound for Averaging
            Classifiers.

    >>> vote = bayes_posterior(jnp.array([[1, 1], [1, -1]]), jnp.ones(2), 0.1)
    >>> [round(float(weight), 3) for weight in vote.weights]
    [0.9, 0.1]
    """
    outputs, labels, rows = labelled_rows(outputs, labels, mask)
    checks.rank("noise", noise)
    noise = checks.where_valid("noise", noise, lambda x: (x >= 0) & (x <= 0.5), "lie in [0, 0.5]")
    prior = checks.prior(prior, outputs.shape[1]).astype(labels.dtype)
    vote = _bayes_rule(outputs, labels, rows, noise.astype(labels.dtype), prior)
    if not is_traced(vote) and vote.log_evidence == -jnp.inf:
        raise ValueError("noise must be above 0 here: every voter in the prior errs on some row")
    return vote


@jax.jit
def _bayes_rule(
    outputs: Array, labels: Array, rows: Array, noise: Array, prior: Array
) -> BayesVote:
    agreements = signed_outputs(checks.outputs(outputs), labels, rows, padding=1)
    # Outright errors are counted, from the fewest up, so that many rows cost no accuracy.
    wrong, odds = agreements == -1, noise / (1 - noise)
    errors = wrong.sum(0).astype(noise.dtype)
    fewest = jnp.where(prior > 0, errors, jnp.inf).min()
    doubts = jnp.log1p((1 - odds) * jnp.where(wrong, 0, agreements - 1) / 2).sum(0)
    scores = jnp.log(prior) + xlogy(jnp.maximum(errors - fewest, 0), odds) + doubts
    shared = xlogy(fewest, odds) + rows.sum().astype(noise.dtype) * jnp.log1p(-noise)
    weights = jnp.where((shared > -jnp.inf) & rows.any(), jax.nn.softmax(scores), jnp.nan)
    return BayesVote(weights, jax.nn.logsumexp(scores) + shared)


class BaggedVote(NamedTuple):
    """The vote's `weights` (M,), which sum to 1, and the `voters` (rounds,) that were chosen."""

    weights: Array
    voters: Array


def bagging(
    key: Array,
    outputs: ArrayLike,
    labels: ArrayLike,
    rounds: int = 100,
    *,
    mask: ArrayLike | None = None,
) -> BaggedVote:
    """Bagging (Breiman, 1996): the equal vote of each bootstrap sample's best voter.

    A sample draws m rows with replacement; ties between voters are broken at random. Only the
    weights depend on the rows, so `certify` may count them all, with no `heldout` mask.

    Args:
        key: a JAX random key.
        outputs: (m, M) outputs of the voters, in [-1, 1].
        labels: (m,) labels in {-1, 1}.
        rounds: how many samples to draw; static under `jit`.
        mask: (m,) booleans, False for padding rows.

    Returns:
        The vote's `weights`, and the `voters` that the samples chose.

    References:
        Breiman (1996). Bagging Predictors.

    >>> bagging(jax.random.key(0), jnp.array([[1, -1], [1, -1]]), jnp.ones(2)).weights
    Array([1., 0.], dtype=float32)
    """
    return _bag(key, *labelled_rows(outputs, labels, mask), checks.size("rounds", rounds))


@functools.partial(jax.jit, static_argnums=4)
def _bag(key: Array, outputs: Array, labels: Array, rows: Array, rounds: int) -> BaggedVote:
    agreements = signed_outputs(checks.outputs(outputs), labels, rows)
    (n_rows, n_voters), n_real = outputs.shape, rows.sum(dtype=jnp.int32)
    real_rows = jnp.nonzero(rows, size=n_rows)[0]
    counted = jnp.arange(n_rows, dtype=jnp.int32) < n_real

    def choose(key: Array) -> Array:
        row_key, tie_key = jax.random.split(key)
        drawn = real_rows[jax.random.randint(row_key, (n_rows,), 0, n_real, jnp.int32)]
        scores = dot(jnp.zeros_like(labels).at[drawn].add(counted.astype(labels.dtype)), agreements)
        lots = jax.random.uniform(tie_key, (n_voters,), jnp.float32)
        return jnp.where(scores == scores.max(), lots, -1).argmax().astype(jnp.int32)

    voters = jax.lax.map(choose, jax.random.split(key, rounds), batch_size=min(rounds, 100))
    weights = jnp.bincount(voters, length=n_voters).astype(labels.dtype) / rounds
    valid = jnp.isfinite(agreements.sum()) & rows.any()
    return BaggedVote(jnp.where(valid, weights / weights.sum(), jnp.nan), voters)
