"""A second opinion on a certificate for linear voters, sharing no numerics with its maker."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy

from avgbound_jax._types import Floats, Integers
from avgbound_jax.bounds.shares import ShareTable
from avgbound_jax.certificates.audit.definitions import require, require_close
from avgbound_jax.certificates.audit.rederive import event_share, pac_bayes, pieces
from avgbound_jax.certificates.certificate import Certificate


class _Component(NamedTuple):
    """One Gaussian's z = y·μ·φ/√(φᵀΣφ) and KL, each as computed and at its worst after rounding."""

    scores: Floats
    kl: Floats


def verify_linear(
    cert: Certificate, votes: Any, table: ShareTable, copies: Integers | None = None
) -> None:
    """Raises `VerificationError` unless the certificate follows from the rows but `copies`.

    Each stated figure must be no less than its recomputed value, and above it by no more than
    upward rounding explains.
    """
    require(cert.method == "gaussian", "it is for a finite pool, and the votes are linear")
    require(pieces(cert)[0] is cert, "linear votes have no risk or groups")
    same = cert.n_rows == votes.n_rows and cert.fingerprint == votes.fingerprint()
    require(same, "these are not the votes it was made for")
    require(cert.plan == "linear", f"plan {cert.plan!r} gives its method no share")
    kept = np.delete(np.arange(cert.n_rows), [] if copies is None else copies)
    terms, delta = cert.evidence, table.shares(cert.plan, cert.delta)["gaussian"]
    share = delta * event_share(table.linear, terms, len(kept))
    require_close("share of delta", terms.share, share, 0)
    means, covariances, mixture = _posterior(cert, votes.n_features)

    rows = votes.signs[:, None] * votes.features
    rows = rows / 2.0 ** np.floor(np.log2(np.maximum(abs(rows).max(1, keepdims=True), 1e-300)))
    room = 16 * (sum(means.shape) + 8) * math.ulp(1)
    parts = [_component(rows, *part, room) for part in zip(means, covariances, strict=True)]
    scores = np.stack([part.scores for part in parts], axis=-1)
    vote = np.sign(scores) * scipy.stats.halfnorm.cdf(abs(scores))
    errors = (vote @ mixture <= np.array([[0], [room]]) * (abs(vote) @ mixture)).mean(1)
    n, k = terms.n_draws or 0, terms.n_wrong or 0
    wrong = np.minimum(scipy.stats.norm.sf(scores[:, kept]) @ mixture, 1)
    losses = scipy.stats.binom.sf(k - 1, n, wrong).mean(1)
    divergences = n * (mixture @ [part.kl for part in parts])
    at_tie = scipy.stats.binom.sf(k - 1, n, 0.5)
    bounds = [
        pac_bayes(cert, loss, divergence - math.log(share), len(kept)) / at_tie
        for loss, divergence in zip(losses, divergences, strict=True)
    ]
    _require_between("sample error", cert.sample_error, *errors)
    _require_between("divergence", terms.divergence, *divergences)
    _require_between("loss", terms.loss, *np.minimum(losses / at_tie, 1))
    require(cert.bound <= 1, "its bound is above 1")
    _require_between("bound", cert.bound, *np.minimum(bounds, 1))


def _posterior(cert: Certificate, d: int) -> tuple[Floats, Floats, Floats]:
    terms = cert.evidence
    plain = cert.prior is None and terms.strength is None and terms.prior_rows is None
    require(plain and not terms.out_of_bag, "linear voters have the prior N(0, I) and every row")
    means, covariances, mixture = (
        np.asarray(part, np.float64) for part in (terms.means, terms.covariances, terms.mixture)
    )
    count = mixture.size
    shaped = mixture.shape == (count,) and means.shape == (count, d)
    shaped &= covariances.shape in [(count,), (count, d), (count, d, d)]
    require(shaped, f"it holds no posterior over {d} features")
    finite = (abs(means) < 1e60).all() and (abs(covariances) < 1e60).all()
    require(finite, "its posterior is not finite")
    require((mixture >= 0).all() and abs(mixture.sum() - 1) < 1e-13, "its mixture must sum to 1")
    centres = means[0] if count == 1 else means
    require(np.array_equal(cert.weights, centres), "its weights are not its posterior's mean")
    return means, covariances, mixture


def _component(rows: Floats, mean: Floats, covariance: Floats, room: float) -> _Component:
    d = len(mean)
    if covariance.ndim == 2:
        require(covariance == covariance.T, "its covariance is not symmetric")
        root, failed = scipy.linalg.lapack.dpotrf(covariance, lower=True)
        require(not failed, "its covariance is not positive definite")
        spectrum, deviations = scipy.linalg.svdvals(root) ** 2, np.linalg.norm(rows @ root, axis=1)
        drift = room * d * spectrum[0] / spectrum[-1]
    else:
        require(covariance > 0, "its variances are not positive")
        spectrum, drift = covariance * np.ones(d), room
        deviations = np.linalg.norm(rows * np.sqrt(spectrum), axis=1)
    deviations[deviations == 0] = 1
    scores = rows @ mean / deviations
    worst = scores - drift * abs(scores) - room * (abs(rows) @ abs(mean)) / deviations
    kl = (math.fsum(spectrum - 1 - np.log(spectrum)) + mean @ mean) / 2
    return _Component(np.stack([scores, worst]), np.array([kl, kl + drift * 4 * (d + kl)]))


def _require_between(name: str, stated: float, recomputed: float, worst: float) -> None:
    close = recomputed <= stated <= worst * (1 + 1e-8) + 1e-200
    require(close, f"its {name} is {stated:.12g}, but recomputes to {recomputed:.12g}")
