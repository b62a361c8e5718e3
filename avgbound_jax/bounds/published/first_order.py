"""The moments of a vote's wrong weight, and the bounds that need only the first, the Gibbs risk.

The last is for voters that were grown on one half of the rows and are counted on the other.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import alike, broadcast
from avgbound_jax.primitives.divergences import kl_divergence, kl_inverse
from avgbound_jax.primitives.tails import dirichlet_divergence, wrong_majority
from avgbound_jax.primitives.voting import margins, row_mean


class Risks(NamedTuple):
    """Means over the rows, where w = (1 − margin)/2 is the weight of the voters that err.

    Attributes:
        gibbs: G = mean w, the chance that a voter drawn from q errs.
        tandem: J = mean w², the chance that two such voters both err.
        disagreement: d = 2(G − J), the chance that exactly one of them does.
    """

    gibbs: Array
    tandem: Array
    disagreement: Array


def vote_risks(
    outputs: ArrayLike, labels: ArrayLike, weights: ArrayLike, *, mask: ArrayLike | None = None
) -> Risks:
    """The Gibbs risk, tandem risk and disagreement of a vote.

    The disagreement does not depend on the labels, so for unlabelled rows pass all ones.

    Args:
        outputs: (m, M) outputs of the voters, in [-1, 1].
        labels: (m,) labels in {-1, 1}.
        weights: (M,) non-negative weights, normalised here.
        mask: (m,) booleans, False for padding rows.

    Returns:
        The scalars `gibbs`, `tandem` and `disagreement`.

    >>> risks = vote_risks(jnp.array([[1, 1], [1, -1]]), jnp.ones(2), jnp.ones(2))
    >>> [float(risk) for risk in risks]
    [0.25, 0.125, 0.25]
    """
    vote = margins(outputs, labels, weights)
    return margin_risks(vote, checks.mask(mask, len(vote)))


@jax.jit
def margin_risks(margins: Array, mask: Array) -> Risks:
    wrong = (1 - margins) / 2
    return Risks(*(row_mean(x, mask) for x in (wrong, wrong**2, 2 * wrong * (1 - wrong))))


def budget(divergence: Array, n_rows: Array, log_delta: Array) -> Array:
    """(divergence + ln(2√n/δ))/n, the PAC-Bayes-kl bound on kl(sample‖true)."""
    return (divergence + jnp.log(2 * jnp.sqrt(n_rows)) - log_delta) / n_rows


def checked_terms(
    kl: ArrayLike, n_rows: ArrayLike, delta: ArrayLike, *others: Array
) -> list[Array]:
    """The checked `others`, then the arguments of `budget`, ready to be used elementwise."""
    kl, n_rows = checks.non_negative("kl", kl), checks.count("n_rows", n_rows)
    return broadcast(*others, kl, n_rows, checks.log_delta(delta))


def checked_rows(margins: ArrayLike, mask: ArrayLike | None, *others: Array) -> list[Array]:
    """The checked mask, then the margins and `others` in one dtype. Padding gets a margin of 1."""
    margins = checks.margins(margins)
    mask = checks.mask(mask, len(margins))
    return [mask, *alike(jnp.where(mask, margins, 1), *others)]


def checked_weights(weights: ArrayLike, prior: ArrayLike | None) -> tuple[Array, Array]:
    """Weights and prior as distributions."""
    weights = checks.distribution("weights", weights)
    return weights, checks.prior(prior, len(weights))


_ENUMERATED_VOTERS = 12


def first_order_bound(
    gibbs: ArrayLike, kl: ArrayLike, n_rows: ArrayLike, delta: ArrayLike = 0.05
) -> Array:
    """The first-order bound (Langford and Shawe-Taylor, 2002), elementwise. It may exceed 1.

        2·kl⁻¹(G, (KL + ln(2√m/δ))/m)

    Args:
        gibbs: G, the Gibbs risk on the sample; see `vote_risks`.
        kl: KL(q‖p), for a prior p that never saw these rows.
        n_rows: m.
        delta: the chance δ that the bound fails.

    Returns:
        The bound on the vote's error, in the arguments' broadcast shape.

    References:
        Langford and Shawe-Taylor (2002). PAC-Bayes & Margins.

    >>> round(float(first_order_bound(0.1, 5.0, 1000)), 4)
    0.3062
    """
    return _kl_form(*checked_terms(kl, n_rows, delta, checks.probability("gibbs", gibbs)))


def first_order_lambda_bound(
    gibbs: ArrayLike, kl: ArrayLike, n_rows: ArrayLike, delta: ArrayLike = 0.05
) -> Array:
    """The λ form of `first_order_bound` (Thiemann et al., 2017) at its best λ. It is never lower.

        2·min over λ of (G + c/λ)/(1 − λ/2) = 2(G + c + √(c² + 2Gc)),   c = (KL + ln(2√m/δ))/m

    Args:
        gibbs: G, the Gibbs risk on the sample; see `vote_risks`.
        kl: KL(q‖p), for a prior p that never saw these rows.
        n_rows: m, the number of rows.
        delta: the chance δ that the bound fails.

    Returns:
        The bound on the vote's error, in the arguments' broadcast shape.

    References:
        Thiemann, Igel, Wintenberger and Seldin (2017). A Strongly Quasiconvex PAC-Bayesian Bound.

    >>> round(float(first_order_lambda_bound(0.1, 5.0, 1000)), 4)
    0.3258
    """
    gibbs, *terms = checked_terms(kl, n_rows, delta, checks.probability("gibbs", gibbs))
    c = budget(*terms)
    return 2 * (gibbs + c + jnp.sqrt(c * (c + 2 * gibbs)))


def partition_bound(
    margins: ArrayLike,
    weights: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    prior: ArrayLike | None = None,
    mask: ArrayLike | None = None,
) -> Array:
    """The partition bound (Leblanc and Germain, 2025), for hard voters only. It may exceed 1.

        kl⁻¹(G, (KL + ln(2√m/δ))/m) / s

    Here s is a lower bound on the smallest sum of weights that reaches ½. It is that sum, to
    rounding, when at most 13 weights are positive or all but the largest 12 of those are equal.

    Args:
        margins: (m,) margins of the vote with these weights.
        weights: (M,) non-negative, normalised here.
        delta: the chance δ that the bound fails.
        prior: (M,) non-negative, normalised here; None is uniform.
        mask: (m,) booleans, False for padding rows.

    Returns:
        A scalar bound on the vote's error, which may exceed 1.

    References:
        Leblanc and Germain (2025). A Framework for Bounding Deterministic Risk with PAC-Bayes:
            Applications to Majority Votes.

    >>> round(float(partition_bound(jnp.ones(1000), jnp.array([0.8, 0.1, 0.1]))), 4)
    0.0095
    """
    terms = *checked_weights(weights, prior), checks.log_delta(delta)
    return _partition(*checked_rows(margins, mask, *terms))


def smallest_majority(weights: Array) -> Array:
    """A lower bound on the smallest sum of `weights` that reaches ½.

    Every subset of the largest weights is tried. It needs at least k more voters, where the k
    largest of the rest just suffice, and those weigh no less than the k smallest positive ones.
    """
    ordered = jnp.sort(weights, descending=True)
    head, rest = ordered[:_ENUMERATED_VOTERS], ordered[_ENUMERATED_VOTERS:]
    members = (np.arange(2 ** len(head))[:, None] >> np.arange(len(head))) & 1 == 1
    sums = jnp.where(members, head[None], 0).sum(1)
    most = jnp.pad(rest.cumsum(), (1, 0))
    least = jnp.pad(jnp.sort(jnp.where(rest > 0, rest, 1)).cumsum(), (1, 0))
    rounding = 2 * len(weights) * jnp.finfo(weights.dtype).eps
    needed = jnp.searchsorted(most, 0.5 - rounding - sums)
    totals = sums + least.at[needed].get(mode="fill", fill_value=1)
    return jnp.maximum(totals.min() - rounding, 0.5)


@jax.jit
def _kl_form(gibbs: Array, kl: Array, m: Array, log_delta: Array) -> Array:
    return 2 * kl_inverse(gibbs, budget(kl, m, log_delta))


@jax.jit
def _partition(
    mask: Array, margins: Array, weights: Array, prior: Array, log_delta: Array
) -> Array:
    gibbs, m = margin_risks(margins, mask).gibbs, mask.sum().astype(margins.dtype)
    twice = _kl_form(gibbs, kl_divergence(weights, prior), m, log_delta)
    return twice / (2 * smallest_majority(weights))


def cross_fitted_bound(
    margins: ArrayLike,
    weights: ArrayLike,
    delta: ArrayLike = 0.05,
    *,
    concentration: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    mask: ArrayLike | None = None,
) -> Array:
    """The first-order bound for the vote of F pools, each counted on a fold that it never saw.

        2·kl⁻¹(Σ πᵢGᵢ, (KL(π‖1/F) + Σ πᵢ·KL(qᵢ‖pᵢ) + ln(2√n/δ))/n)

    Pool i has πᵢ of the weight, spread as qᵢ, and the Gibbs risk Gᵢ on its fold. The smallest fold
    has n rows. F is usually 2. The folds are drawn without looking at the rows, and each pool and
    its prior are made without its fold, tuning and preprocessing included.

    With a `concentration` it bounds a **randomised** vote of hard voters instead, which for each
    prediction picks pool i with chance πᵢ and draws its weights from Dir(Kᵢqᵢ). The factor 2 goes,
    and each pool has the loss and divergence of `stochastic_dirichlet_bound`. The code of
    Zantedeschi et al. charges ln(1/δ) once for both folds, which is too little.

    Args:
        margins: (F, n) margins of each pool's own vote, with its row of `weights`, on its fold.
        weights: (F, M) non-negative, normalised here as a whole. They may depend on every row.
        delta: the chance δ that the bound fails.
        concentration: (F,) values of K > 0, which may depend on every row.
        prior: (F, M) non-negative, normalised here for each pool; None is uniform.
        mask: (F, n) booleans, False for padding rows.

    Returns:
        A scalar bound on the error of the vote of all F·M voters, which may exceed 1, or on that
        of the randomised vote.

    References:
        Mhammedi, Grünwald and Guedj (2019). PAC-Bayes Un-Expected Bernstein Inequality.
        Zantedeschi, Viallard, Morvant, Emonet, Habrard, Germain and Guedj (2021). Learning
            Stochastic Majority Votes by Minimizing a PAC-Bayes Generalization Bound.

    >>> round(float(cross_fitted_bound(jnp.full((2, 1000), 0.8), jnp.ones((2, 5)))), 4)
    0.2792
    """
    checks.rank("margins", margins, "folds", "rows")
    checks.rank("delta", delta)
    n_folds = np.shape(margins)[0]
    checks.shape("weights", weights, (n_folds, None), "have a row of voters for each fold")
    n_voters = np.shape(weights)[1]

    def by_fold(name: str, value: Any, like: ArrayLike) -> list[Any]:
        if value is None:
            return [None] * n_folds
        checks.shape(name, value, np.shape(like))
        return list(value)

    folds = map(checked_rows, by_fold("margins", margins, margins), by_fold("mask", mask, margins))
    rows, margins = map(jnp.stack, zip(*folds, strict=True))
    priors = jnp.stack([checks.prior(p, n_voters) for p in by_fold("prior", prior, weights)])
    q = checks.distribution("weights", np.reshape(weights, -1)).reshape(n_folds, n_voters)
    terms = margins, q, priors, checks.log_delta(delta)
    if concentration is None:
        return _folds_first_order(rows, *alike(*terms))
    checks.shape("concentration", concentration, (n_folds,), "have one entry for each fold")
    return _folds_stochastic(rows, *alike(*terms, checks.positive("concentration", concentration)))


@jax.jit
def _folds_first_order(
    mask: Array, margins: Array, q: Array, prior: Array, log_delta: Array
) -> Array:
    divergence = kl_divergence(q.ravel(), prior.ravel())
    return 2 * _mean_loss_bound((1 - margins) / 2, mask, q.sum(1), divergence, log_delta)


@jax.jit
def _folds_stochastic(
    mask: Array, margins: Array, q: Array, prior: Array, log_delta: Array, k: Array
) -> Array:
    masses = q.sum(1)
    unused = (masses == 0)[:, None]
    own = jnp.where(unused, prior, q / jnp.where(unused, 1, masses[:, None]))
    divergence = kl_divergence(masses, jnp.ones_like(masses))
    divergence += (masses * jax.vmap(dirichlet_divergence)(own, k, prior)).sum()
    losses = jax.vmap(wrong_majority)(margins, k)
    return _mean_loss_bound(losses, mask, masses, divergence, log_delta)


def _mean_loss_bound(
    losses: Array, mask: Array, masses: Array, divergence: Array, log_delta: Array
) -> Array:
    """PAC-Bayes-kl for a pool drawn by `masses`. Only the smallest fold's size counts."""
    loss = jnp.minimum((masses * jax.vmap(row_mean)(losses, mask)).sum(), 1)
    return kl_inverse(loss, budget(divergence, mask.sum(1).min().astype(loss.dtype), log_delta))
