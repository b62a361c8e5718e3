"""Checked outputs of any kind of voter inside a trace, and what a pure method returns for them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks, voting
from avgbound_jax.primitives.voting import class_weights, tie_tolerance
from avgbound_jax.risks import LEAD_SLACK, Rate


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LabelledOutputs:
    """Outputs and labels as `classes` describes them, in one dtype.

    Attributes:
        outputs: (m, M), or (m, M, C) for soft voters.
        labels: (m,).
        mask: (m,) booleans that mark the counted rows.
        heldout: (m, M) booleans, True where a voter never saw a row; None if none saw any.
        n_classes: C, or None for outputs in [-1, 1].
        rate: what counts as a loss. A condition on the label is already in `mask`.
    """

    outputs: Array
    labels: Array
    mask: Array
    heldout: Array | None
    n_classes: int | None = dataclasses.field(metadata={"static": True})
    rate: Rate = dataclasses.field(default_factory=Rate, metadata={"static": True})

    def count(self, rows: Array | bool = True) -> Array:
        """How many of the counted rows are among `rows`."""
        return (self.mask & rows).sum().astype(self.outputs.dtype)

    def split(self, weights: Array) -> tuple[Array, Array]:
        """The true class's (m,) weight in the vote, and the rivals' (m, C), with 0 for the true."""
        totals = class_weights(self.outputs, weights, self.n_classes)
        true = voting.true_class(self.labels, self.n_classes)
        return jnp.where(true, totals, 0).sum(1), jnp.where(true, 0, totals)

    def leads(self, weights: Array) -> Array:
        """(m,) the true class's weight less its strongest rival's."""
        own, rivals = self.split(weights)
        return own - rivals.max(1)

    def errors(self, weights: Array) -> Array:
        """How many counted rows are a loss: by default, those where the vote errs or ties."""
        return self.count(self.outcomes(weights)[1])

    def outcomes(self, weights: Array) -> tuple[Array | bool, Array]:
        """Which rows meet the rate's condition, and which of them are a loss."""
        tolerance, selected = tie_tolerance(weights), None
        if self.rate.lead is not None:
            top, _ = jax.lax.top_k(class_weights(self.outputs, weights, self.n_classes), 2)
            gaps = top[:, 0] - top[:, 1]
            selected = (gaps >= self.rate.lead - lead_slack(weights)) & (gaps > tolerance)
        elif self.rate.predicted is not None:
            labels = jnp.full_like(self.labels, float(self.rate.predicted))
            selected = dataclasses.replace(self, labels=labels).leads(weights) >= -tolerance
        return self.rate.outcomes(self.leads(weights) <= tolerance, selected)

    def voter_leads(self) -> Array:
        """(m, M) the lead of each voter alone."""
        if self.outputs.ndim == 2:
            return voting.voter_margins(self.outputs, self.labels, self.n_classes)
        true = voting.true_class(self.labels, self.n_classes)[:, None]
        return jnp.where(true, self.outputs, 0).sum(2) - jnp.where(true, 0, self.outputs).max(2)

    def unseen(self) -> Array:
        """(m, M) booleans that mark the counted rows that each voter never saw."""
        counted = jnp.broadcast_to(self.mask[:, None], self.outputs.shape[:2])
        return counted if self.heldout is None else counted & self.heldout

    def poisoned(self, bound: Array, *others: Array) -> Array:
        """`bound`, or NaN where traced input was bad or no row is counted."""
        total = sum(x.sum() for x in (self.outputs, self.labels, *others))
        return jnp.where(jnp.isnan(total) | ~self.mask.any(), jnp.nan, bound)


def lead_slack(weights: Array) -> float:
    """By how much a vote may fall short of a lead and still answer, unless it ties."""
    return max(LEAD_SLACK, tie_tolerance(weights))


def labelled_outputs(
    outputs: Array,
    labels: ArrayLike,
    n_classes: int | None,
    mask: ArrayLike | None,
    heldout: ArrayLike | None,
) -> LabelledOutputs:
    """Checks the other arguments against `outputs`, which are checked already."""
    if heldout is not None:
        checks.shape("heldout", heldout, outputs.shape[:2])
        if (heldout := jnp.asarray(heldout)).dtype != bool:
            raise TypeError("heldout must be boolean, True where a voter never saw a row")
    truth = voting.checked_labels(labels, len(outputs), n_classes, mask).astype(outputs.dtype)
    return LabelledOutputs(outputs, truth, checks.mask(mask, len(outputs)), heldout, n_classes)


METHOD_NAMES = (
    "prior",
    "single_voter",
    "occam",
    "drawn",
    "averaging",
    "near_prior",
    "first_order",
    "tandem",
    "chebyshev_cantelli",
)
"""A traced result cannot hold a name, so it holds a position here. Add only at the end."""

Tree = TypeVar("Tree")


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
        return method_name(self.method)


def method_name(number: Array) -> Any:
    return np.array(METHOD_NAMES, object)[np.asarray(number)]


def by_method(name: str, bound: Array, **parameters: Array | int) -> CertifiedBound:
    n_draws, n_wrong = (
        jnp.asarray(parameters.get(x, 0), jnp.int32) for x in ("n_draws", "n_wrong")
    )
    concentration = jnp.asarray(parameters.get("concentration", 0), bound.dtype)
    number = jnp.int32(METHOD_NAMES.index(name))
    return CertifiedBound(
        jnp.minimum(bound, 1), number, n_draws, n_wrong, concentration, jnp.ones_like(bound)
    )


def lowest(bounds: list[Array], options: list[Tree]) -> Tree:
    """The option with the lowest bound, or the first of equals. A NaN wins, so that it shows."""
    best = jnp.stack(bounds).argmin().astype(jnp.int32)
    return jax.tree.map(lambda *leaves: jax.lax.select_n(best, *leaves), *options)


def log_shares(shares: Mapping[Any, float], like: Array) -> Array:
    return jnp.asarray(np.log(list(shares.values())), like.dtype)
