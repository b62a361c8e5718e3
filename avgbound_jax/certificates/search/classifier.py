"""The linear classifier with the lowest certificate found."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from avgbound_jax._types import Floats
from avgbound_jax.bounds import shares
from avgbound_jax.bounds.exact import Event
from avgbound_jax.certificates import numerics
from avgbound_jax.certificates.certificate import Certificate
from avgbound_jax.certificates.given import certify
from avgbound_jax.certificates.methods.linear import LinearVotes, rescaled
from avgbound_jax.learners.linear_search import N_DRAWS, Form, Moments, descend_each
from avgbound_jax.primitives.gaussian import Gaussian

_MOST_FOR_FULL = 160
_MOST_FOR_ROTATED = 2048
_MAX_STEPS = 1000.0

Choice = tuple[Any, Any, float | None]
"""N, k and Catoni's λ, which is None for the kl form."""


def learn_linear(votes: LinearVotes, delta: float) -> Certificate:
    """Minimises the bound over Gaussian posteriors in float32, and certifies each result.

    The covariance is full up to 160 features, diagonal along the rows' principal axes up to
    2,048, and diagonal beyond.
    """
    d, rows = votes.n_features, rescaled(votes.signed_rows())
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 0.5)  # Zero rows stay zero.
    form: Form = "full" if d <= _MOST_FOR_FULL else "diagonal"
    axes = np.linalg.eigh(rows.T @ rows)[1] if _MOST_FOR_FULL < d <= _MOST_FOR_ROTATED else None
    rows = rows if axes is None else rows @ axes

    def search(choices: list[Choice], start: Any) -> list[tuple[Certificate, Moments]]:
        stacked, everyone = _events(choices, len(rows), delta), jnp.ones(len(rows), bool)
        table, mean, root = (jnp.asarray(part, jnp.float32) for part in (rows, *start))
        path, _ = descend_each(table, everyone, stacked, (mean, root), _MAX_STEPS, form)
        found = [
            (certify(votes, _gaussian(at, axes), delta=delta), at) for at in zip(*path, strict=True)
        ]
        return sorted(found, key=lambda pair: pair[0].bound)

    mean = rows.sum(0) / (np.linalg.norm(rows.sum(0)) or 1)
    start = mean, np.eye(d) if form == "full" else np.ones(d)
    (first, moments), (second, _), *_ = search([(n, 1, None) for n in N_DRAWS], start)
    polished, _ = search(_choices_near(first, second), moments)[0]
    return min(first, polished, key=lambda certificate: certificate.bound)


def _choices_near(best: Certificate, second: Certificate) -> list[Choice]:
    """The best event at the three values of λ nearest its own, and the runner-up's.

    That makes four choices, as in the first search, so its compiled program serves again.
    """
    terms, other = best.evidence, second.evidence
    forms = shares.CURRENT.linear.lambdas(best.n_rows)
    lambdas = [lambda_ for lambda_ in forms if lambda_ is not None]
    lambdas.sort(key=lambda lambda_: abs(math.log(lambda_ / (terms.slope or 1))))
    near = [(terms.n_draws, terms.n_wrong, lambda_) for lambda_ in (3 * lambdas)[:3]]
    return [*near, (other.n_draws, other.n_wrong, other.slope)]


def _events(choices: list[Choice], n_rows: int, delta: float) -> Event:
    table = shares.CURRENT.linear
    log_share = math.log(table.shares("linear", delta)["gaussian"])

    def event(n: int, k: int, lambda_: float | None) -> tuple[float, ...]:
        nats = -log_share - math.log(table.events[n, k] * table.lambdas(n_rows)[lambda_])
        return n, k, nats + (0 if lambda_ else numerics.log_xi(n_rows)), lambda_ or 0

    return Event(*jnp.array([event(*choice) for choice in choices], jnp.float32).T)


def _gaussian(moments: Moments, axes: Floats | None) -> Gaussian:
    """The posterior in float64, over the votes' own features."""
    mean, root = (np.asarray(part, np.float64) for part in moments)
    if axes is not None:
        mean, root = axes @ mean, axes * root
    if root.ndim == 1:
        return Gaussian(mean, root**2)
    # Widened so that float64 can show it to be positive definite.
    widening = 1e-14 * len(root) * np.linalg.norm(root, 2) ** 2
    return Gaussian(mean, root @ root.T + widening * np.eye(len(root)))
