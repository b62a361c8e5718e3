"""The checked form of a pool of all linear voters, and predictions with a posterior over it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._certificates import inputs
from avgbound_jax._certificates.votes.ballots import UNSCREENED, Screened
from avgbound_jax._certificates.votes.constructors import is_positive
from avgbound_jax._certificates.votes.fingerprint import Fingerprint
from avgbound_jax._certificates.votes.gaussians import mixture
from avgbound_jax._types import Floats


@dataclass(frozen=True, eq=False, repr=False)
class LinearVotes:
    """Labelled rows for the voters sign(w·φ(x)), from `linear_votes`.

    Attributes:
        features: (m, d) a read-only float64 copy.
        signs: (m,) 1 where the label is the positive one, and -1 elsewhere.
    """

    features: Floats
    signs: Floats
    _screened: Screened = field(default=UNSCREENED, kw_only=True)

    @property
    def n_rows(self) -> int:
        return self.features.shape[0]

    @property
    def n_features(self) -> int:
        return self.features.shape[1]

    def error(self, classifier: Any) -> float:
        """The fraction of rows on which `classifier`, as in `linear_predict`, errs or ties."""
        posterior = mixture(classifier, self.n_features)
        return float(posterior.errs(posterior.scores(self._rows())).mean())

    def fingerprint(self) -> str:
        """A digest of the features and the signs."""
        fingerprint = Fingerprint()
        self._add_to(fingerprint)
        return fingerprint.hexdigest()

    def __repr__(self) -> str:
        return f"LinearVotes({self.n_rows} rows, {self.n_features} features)"

    def _add_to(self, fingerprint: Fingerprint) -> None:
        fingerprint.add("features", self.features)
        fingerprint.add("signs", self.signs.astype(np.int8))

    def _blocks(self) -> list[slice]:
        return [slice(None)]

    def _rows(self) -> Floats:
        """y·φ(x): a voter is right where its score on these is positive."""
        return self.signs[:, None] * self.features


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
    values, truth = _checked(features), inputs.array("labels", labels)
    if truth.shape != values.shape[:1]:
        raise ValueError(
            f"labels must have one entry a row, but has shape {truth.shape} "
            f"and features has shape {values.shape}"
        )
    signs = np.where(is_positive(truth, positive), 1.0, -1.0)
    values.flags.writeable = signs.flags.writeable = False
    return LinearVotes(values, signs)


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
