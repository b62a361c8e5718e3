"""Linear voters: their rows, Gaussian posteriors over them, and the exact averaging bound."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from avgbound_jax._types import Floats, Mask
from avgbound_jax.bounds import shares
from avgbound_jax.bounds.shares import ShareTable
from avgbound_jax.certificates import inputs, numerics
from avgbound_jax.certificates.evidence import Voter
from avgbound_jax.certificates.methods import averaging
from avgbound_jax.certificates.methods.method import Block, Bounded, Method
from avgbound_jax.certificates.replay import Fingerprint
from avgbound_jax.certificates.votes.ballots import UNSCREENED, AnyVotes, Claim, Screened, Sums
from avgbound_jax.certificates.votes.doubts import with_index
from avgbound_jax.certificates.votes.kinds import is_positive
from avgbound_jax.risks import Risk

_EPS, _TINY = np.finfo(np.float64).eps, np.finfo(np.float64).tiny


class Mixture(NamedTuple):
    """(K, d) means, covariances shaped (K,), (K, d) or (K, d, d), and (K,) weights.

    The bounds have room for a few roundings of each entry, so they also hold for the exact
    multiple of a classifier that these floats stand for.
    """

    means: Floats
    covariances: Floats
    weights: Floats

    @property
    def rounding(self) -> float:
        """More than the relative error of any sum taken here."""
        return float(4 * (sum(self.means.shape) + 8) * _EPS)

    def scores(self, rows: Floats) -> Floats:
        """(K, m) lower bounds on μ·φ/√(φᵀΣφ); 0 for a row of zeros."""
        rows = rescaled(rows)
        scores = self.means @ rows.T - self.rounding * (abs(self.means) @ abs(rows).T) - _TINY
        variances = _forms(rows, self.covariances)
        doubt = self.rounding * _forms(abs(rows), abs(self.covariances))
        variances = np.maximum(variances + np.sign(scores) * doubt, _TINY)
        return np.where(rows.any(1), scores / np.sqrt(variances), 0)

    def wrong_weights(self, scores: Floats) -> Floats:
        """(m,) upper bounds on the posterior mass of the voters that err."""
        return np.minimum(self.weights @ special.ndtr(-scores) * (1 + self.rounding), 1)

    def errs(self, scores: Floats) -> Any:
        """(m,) booleans, True where the vote is wrong or within rounding of a tie."""
        votes = special.erf(scores / np.sqrt(2))
        return self.weights @ votes <= self.rounding * (self.weights @ abs(votes))

    def spectra(self) -> Floats:
        """(K, d) lower bounds on the covariances' eigenvalues."""
        if self.covariances.ndim < 3:
            return np.broadcast_to(self.covariances.reshape(len(self.means), -1), self.means.shape)
        values = np.linalg.eigvalsh(self.covariances)
        return values - self.rounding * abs(values).max(1, keepdims=True)

    def traces(self) -> Floats:
        full = self.covariances.ndim == 3
        return np.trace(self.covariances, axis1=1, axis2=2) if full else self.spectra().sum(1)

    def kl(self) -> float:
        """An upper bound on the KL: the weighted mean of the components', by convexity."""
        logs, d = np.log(self.spectra()), self.means.shape[1]
        size = self.traces() + (self.means**2).sum(1)
        doubt = self.rounding * (size + d + abs(logs).sum(1))
        return float(self.weights @ (size - d - logs.sum(1) + 2 * doubt) / 2)

    def scaled(self, factors: Floats) -> "Mixture":
        """Each component's voters multiplied by its factor, which changes none of their votes."""
        covariances = (self.covariances.T * factors * factors).T
        return Mixture(self.means * factors[:, None], covariances, self.weights)

    def nearest_prior(self) -> "Mixture":
        """The same vote at the factors with the least KL, where tr Σ + |μ|² = d."""
        return self.scaled(np.sqrt(self.means.shape[1] / (self.traces() + (self.means**2).sum(1))))


def rescaled(rows: Floats) -> Floats:
    """Each row times the power of 2 that puts its largest entry in [½, 1), so nothing overflows."""
    return np.ldexp(rows, -np.frexp(abs(rows).max(1, keepdims=True))[1])


def mixture(classifier: Any, n_features: int) -> Mixture:
    """A checked weight vector, `Gaussian`, `GaussianMixture` or certificate."""
    means, covariances, weights = (_finite(part) for part in _parts(classifier))
    if means.ndim != 2 or means.shape[1] != n_features or not means.size:
        raise ValueError(
            f"the classifier must have one weight for each of {n_features} features, got shape "
            f"{means.shape[1:]}; an intercept is the weight of a constant feature, and "
            "`stabilize` turns several classifiers into one mixture"
        )
    shapes = [means.shape[:1], means.shape, (*means.shape, n_features)]
    if covariances.shape not in shapes or weights.shape != shapes[0]:
        raise ValueError(
            f"means of shape {means.shape} need covariances shaped as one of {shapes} and weights "
            f"shaped {shapes[0]}, got {covariances.shape} and {weights.shape}"
        )
    covariances = _symmetric(covariances)
    result = Mixture(means, covariances, inputs.distribution("weights", weights, len(means)))
    if (result.spectra() <= 0).any():
        raise ValueError("covariance must be positive definite, by more than rounding in float64")
    return _in_range(result)


def _parts(classifier: Any) -> tuple[Any, Any, Any]:
    # The kinds are told apart by their fields, so that this layer need not import JAX.
    if evidence := getattr(classifier, "evidence", None):
        if evidence.means is None:
            raise ValueError("the certificate is for a finite pool, not for linear voters")
        return evidence.means, evidence.covariances, evidence.mixture
    fields = getattr(classifier, "_fields", ())
    if fields == ("means", "covariances", "weights"):
        return tuple(classifier)
    if fields == ("mean", "covariance"):
        return _finite(classifier.mean)[None], _finite(classifier.covariance)[None], [1]
    if fields == ("mean", "std"):
        return _finite(classifier.mean)[None], _finite(classifier.std)[None] ** 2, [1]
    if fields or classifier is None:
        raise TypeError(
            "the classifier must be a weight vector, a Gaussian or a GaussianMixture, such as a "
            f"learner's .posterior, got {type(classifier).__name__}"
        )
    vector = _finite(classifier)
    return (vector / (abs(vector).max(initial=0) or 1))[None], [1], [1]


def _finite(value: Any) -> Floats:
    array = inputs.numbers("the classifier", value).astype(np.float64)
    if not np.isfinite(array).all():
        raise ValueError("the classifier must not hold NaN or infinite values")
    return array


def _symmetric(covariances: Floats) -> Floats:
    if covariances.ndim < 3:
        return covariances
    if abs(covariances - covariances.mT).max() > 1e-4 * abs(covariances).max():
        raise ValueError("covariance must be symmetric: pass Σ itself, not a factor of it")
    return (covariances + covariances.mT) / 2


def _in_range(posterior: Mixture) -> Mixture:
    """Refuses sizes whose squares and ratios could overflow."""
    largest = max(abs(posterior.means).max(), posterior.covariances.max())
    if largest > 1e50 or posterior.spectra().min() < 1e-50:
        raise ValueError("a posterior's means must be below 1e50, and its variances in 1e-50..1e50")
    return posterior


def _forms(rows: Floats, covariances: Floats) -> Floats:
    """(K, m) values of φᵀΣφ."""
    if covariances.ndim == 3:
        return np.stack([((rows @ matrix) * rows).sum(1) for matrix in covariances])
    if covariances.ndim == 2:
        return covariances @ (rows**2).T
    return np.outer(covariances, (rows**2).sum(1))


@dataclass(frozen=True, eq=False, repr=False)
class LinearVotes(AnyVotes):
    """Labelled rows for the voters sign(w·φ(x)), from `linear_votes`.

    Attributes:
        features: (m, d) a read-only float64 copy.
        signs: (m,) 1 where the label is the positive one, and -1 elsewhere.
    """

    kind = "linear"
    refusal = "linear voters are infinitely many"
    features: Floats
    signs: Floats
    screened: Screened = field(default=UNSCREENED, kw_only=True)

    @property
    def n_rows(self) -> int:
        return self.features.shape[0]

    @property
    def n_features(self) -> int:
        return self.features.shape[1]

    def error(self, classifier: Any) -> float:
        """The fraction of rows on which `classifier`, as in `linear_predict`, errs or ties."""
        posterior = mixture(classifier, self.n_features)
        return float(posterior.errs(posterior.scores(self.signed_rows())).mean())

    def __repr__(self) -> str:
        return f"LinearVotes({self.n_rows} rows, {self.n_features} features)"

    @property
    def labels(self) -> Mask:
        """(m,) True where the label is the positive one."""
        return self.signs > 0

    def signed_rows(self) -> Floats:
        """y·φ(x): a voter is right where its score on these is positive."""
        return self.signs[:, None] * self.features

    def features_of_rows(self) -> Floats:
        return self.features

    def add_to(self, fingerprint: Fingerprint) -> None:
        fingerprint.add("features", self.features)
        fingerprint.add("signs", self.signs.astype(np.int8))

    def claim(self, vote: Any, prior: Any, delta: float, risk: Risk) -> Claim:
        """The claim for a classifier, where a weight vector w stands for N(w, I).

        The bound chooses the length of a single Gaussian's mean, which does not change its vote.
        A mixture keeps its vote exactly as given.
        """
        if prior is not None:
            raise ValueError("linear votes have the prior N(0, I): scale the features instead")
        table, posterior = shares.CURRENT.linear, mixture(vote, self.n_features)
        if single := len(posterior.means) == 1:
            share = table.shares("linear", delta)["gaussian"]
            posterior = _stretched(table, posterior, self.signed_rows(), share)
        means, *_ = posterior = posterior.nearest_prior()
        details = dict(zip(("means", "covariances", "mixture"), posterior, strict=True))
        return Claim(table, "linear", delta, np.empty(0), means[0] if single else means, details)


def linear_votes(features: ArrayLike, labels: ArrayLike, *, positive: Any = None) -> LinearVotes:
    """Every linear voter sign(w·φ(x)) under the prior N(0, I), for `certify`, `learn` and `verify`.

    Args:
        features: (m, d) values of φ(x). The map φ, with its scaling and kernel centres, must not
            have seen these rows. For an intercept, add a constant column.
        labels: (m,) true labels of at most two classes.
        positive: the label that a positive score stands for; None is 1, for ±1 or 0/1 labels.

    Returns:
        The checked rows.

    >>> linear_votes([[2, 1], [1, 1]], ["spam", "ham"], positive="spam").error([1, -1])
    0.5
    """
    values = _checked(features)
    truth = inputs.labels_for("features", features, values, labels, "columns")
    signs = np.where(is_positive(truth, positive), 1.0, -1.0)
    values.flags.writeable = signs.flags.writeable = False
    return with_index(LinearVotes(values, signs), features, labels)


def linear_predict(features: ArrayLike, classifier: Any) -> NDArray[np.int8]:
    """The vote on each row: 1 for the positive label, -1 for the other, 0 for a tie.

    Args:
        features: (m, d), from the map that the classifier was learned with.
        classifier: a certificate for linear votes, a `Gaussian`, a `GaussianMixture`, or a (d,)
            weight vector. Given a certificate, this is the very vote that it bounds.

    Returns:
        (m,) predictions.

    >>> linear_predict([[2, 1], [1, 1], [0, 1]], [1, -1]).tolist()
    [1, 0, -1]
    """
    values = _checked(features)
    posterior = mixture(classifier, values.shape[1])
    not_for, not_against = (posterior.errs(posterior.scores(rows)) for rows in (values, -values))
    return not_against.astype(np.int8) - not_for.astype(np.int8)


def _checked(features: ArrayLike) -> Floats:
    values = inputs.numbers("features", features)
    if values.ndim != 2 or not values.size:
        raise ValueError(
            f"features must have the non-empty shape (rows, features), got {values.shape}"
        )
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(f"features must not be NaN or infinite: see row {row}, column {column}")
    return np.add(values, 0.0, dtype=np.float64, order="C")  # A copy, with no negative zero.


def _count(block: Block) -> Sums:
    posterior = Mixture(*block.claim.details.values())
    scores = posterior.scores(block.votes.signed_rows()[block.rows])
    wrong = posterior.wrong_weights(scores)
    tails = [special.betainc(k, n - k + 1, wrong).sum() for n, k in block.claim.table.events]
    return {"rows": len(wrong), "errors": posterior.errs(scores).sum(), "tails": np.array(tails)}


def _bound(claim: Claim, sums: Sums) -> Bounded:
    m, prior = int(sums["rows"]), averaging.product_prior(Mixture(*claim.details.values()).kl())
    losses, share = sums["tails"] / m * (1 + numerics.SLACK), claim.shares["gaussian"]
    bound, evidence = averaging.lowest_bound(claim.table, losses, m, prior, share)
    return bound, dataclasses.replace(evidence, **claim.details)


def _stretched(table: ShareTable, posterior: Mixture, rows: Floats, share: float) -> Mixture:
    """One Gaussian, with its mean at the length where Catoni's form of the bound is least."""
    (m, d), scores = rows.shape, posterior.scores(rows)
    trace, length = posterior.traces()[0], (posterior.means**2).sum()
    if length < 1e-200:
        return posterior
    log_det = np.log(posterior.spectra()).sum()
    n, k = np.array(list(table.events)).T
    lambdas = {lambda_: part for lambda_, part in table.lambdas(m).items() if lambda_ is not None}
    nats = -np.log(share) - np.log(np.outer(list(lambdas.values()), list(table.events.values())))

    def bound(octaves: float) -> float:
        kl = (d * np.log((trace + 4**octaves * length) / d) - log_det) / 2
        wrong = posterior.wrong_weights(2**octaves * scores)
        losses = averaging.summed_tails(table, wrong[:, None], 0) / m
        upper = numerics.catoni(losses, (n * kl + nats) / m, np.array(list(lambdas))[:, None])
        return float((upper / special.betainc(k, n - k + 1, 0.5)).min())

    # Whole octaves from the given length, so that it is among those tried.
    coarse = np.round(np.log2(trace / d / length) / 2) + np.arange(-3, 28, 1 / 4)
    octaves = min(min(coarse, key=bound) + np.arange(-8, 9) / 32, key=bound)
    return posterior._replace(means=2**octaves * posterior.means)


GAUSSIAN = Method(
    "gaussian",
    "the exact averaging bound over linear voters",
    ("gaussian",),
    _bound,
    _count,
    voters=Voter("linear"),
)
