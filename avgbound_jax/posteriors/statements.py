"""What the bounds on a model return. Each result says in words what it bounds."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.posteriors.normal import Params
from avgbound_jax.primitives.checks import is_traced


class DrawnBound(NamedTuple):
    """One ordinary model, and kl⁻¹(error, max(0, divergence + ln(R·ξ(m)/δ))/m).

    Attributes:
        params: its parameters. The bound does not survive any change to them.
        bound: the bound on its true error.
        error: the share of the rows on which it errs.
        divergence: ln(Q(w)/P(w)) at its parameters, in nats, rounded upward.
        n_draws: R, the number of draws of which it is the best.
        delta: the chance δ that the bound fails.
        n_rows: m.
        centre: the parameters at the prior's centre.
        has_loss: whether `bound` and `error` are means of the caller's `loss`, and not error rates.
        noise: the posterior's noise that gave `params`.
    """

    params: Params
    bound: Array
    error: Array
    divergence: Array
    n_draws: Array
    delta: Array
    n_rows: Array
    centre: Params = None
    has_loss: ArrayLike = False
    noise: Any = None

    def __str__(self) -> str:
        return _sentences(self, lambda one: f"this model, the best of {one.n_draws:,} draws,")


class AnnealedBound(NamedTuple):
    """The model at the end of an annealing run, with a bound of the same form as `DrawnBound`'s.

    Attributes:
        params: its parameters. The bound does not survive any change to them.
        bound: the bound on its true error, which is 1 if the run diverged.
        error: the share of the rows on which it errs.
        divergence: the run's c, in nats, rounded upward. It is infinite if the run diverged.
        n_draws: R, the number of the run's points of which it is the best.
        delta: the chance δ that the bound fails.
        n_rows: m.
        centre: the parameters at the prior's centre.
        has_loss: whether `bound` and `error` are means of the caller's `loss`, and not error rates.
        noise: the prior's noise that gives `params`.
    """

    params: Params
    bound: Array
    error: Array
    divergence: Array
    n_draws: Array
    delta: Array
    n_rows: Array
    centre: Params = None
    has_loss: ArrayLike = False
    noise: Any = None

    @property
    def diverged(self) -> Array:
        """Whether the run met a number that was not finite before it could certify a model."""
        return self.divergence == np.inf

    def __str__(self) -> str:
        return _sentences(
            self, lambda one: f"this model, from a run that {_OUTCOMES[bool(one.diverged)]},"
        )


class GibbsBound(NamedTuple):
    """The bound on the Gibbs classifier, which draws fresh parameters for each prediction.

    Attributes:
        bound: the bound on its true error, the Gibbs risk.
        error: the Monte Carlo estimate of its error on the rows.
        error_limit: the upper limit on that error which the bound uses.
        kl: KL(posterior‖prior), in nats.
        delta: the chance δ that the bound fails, the Monte Carlo part included.
        n_rows: m.
        has_loss: whether the first three are means of the caller's `loss`, and not error rates.
    """

    bound: Array
    error: Array
    error_limit: Array
    kl: Array
    delta: Array
    n_rows: Array
    has_loss: ArrayLike = False

    def __str__(self) -> str:
        def subject(one: Any) -> str:
            noun = "predictor" if one.has_loss else "classifier"
            return f"the Gibbs {noun}, a fresh draw for each prediction,"

        return _sentences(self, subject)


class VoteBound(NamedTuple):
    """The bound on the Bayes classifier, the vote of the whole posterior.

    Attributes:
        bound: the bound on its true error, at most 1.
        n_draws: N of the event that gave the bound.
        n_wrong: k of that event.
        loss: the Monte Carlo estimate of the chance that k or more of N draws err on a row.
        loss_limit: the upper limit on that chance which the bound uses.
        kl: KL(posterior‖prior), in nats.
        delta: the chance δ that the bound fails, the Monte Carlo part included.
        n_rows: m.
    """

    bound: Array
    n_draws: Array
    n_wrong: Array
    loss: Array
    loss_limit: Array
    kl: Array
    delta: Array
    n_rows: Array

    def __str__(self) -> str:
        return _sentences(self, lambda _: "the Bayes classifier, the whole posterior's vote,")


_OUTCOMES = {False: "annealed it", True: "diverged"}


def _sentences(result: Any, subject: Callable[[Any], str]) -> str:
    """A sentence for the result, or one for each result of a batch."""
    trees = "params", "centre", "noise"
    fields = {name: x for name, x in result._asdict().items() if name not in trees}
    if is_traced(fields):
        return repr(result)
    arrays = dict(zip(fields, np.broadcast_arrays(*fields.values()), strict=True))
    ones = (
        result._replace(**{name: array[index] for name, array in arrays.items()})
        for index in np.ndindex(arrays["bound"].shape)
    )
    return "\n".join(_sentence(one, subject(one)) for one in ones)


def _sentence(one: Any, subject: str) -> str:
    if np.isnan(one.bound):
        return "There is no bound: an argument was invalid. Call outside jit and vmap to see which."
    rounded = math.ceil(float(one.bound) * 10_000)
    claim = f"errs on at most {rounded / 100:.2f}% of"
    if getattr(one, "has_loss", False):
        claim = f"has a mean loss of at most {rounded / 10_000:.4f} on"
    return (
        f"With probability at least 1 − {one.delta:.6g}, {subject} {claim} new rows. This assumes "
        f"that the {one.n_rows:,} rows are independent draws from the same source, that their "
        "number was fixed beforehand, and that the prior and the model's design were chosen "
        "without them."
    )
