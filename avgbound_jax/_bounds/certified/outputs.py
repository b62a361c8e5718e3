"""Checked outputs of any kind of voter, and what the certified methods count on them."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax._bounds.risk import LEAD_SLACK, Rate
from avgbound_jax._primitives import checks, classes
from avgbound_jax._primitives.margins import class_weights, tie_tolerance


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
        true = classes.true_class(self.labels, self.n_classes)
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
            return classes.voter_margins(self.outputs, self.labels, self.n_classes)
        true = classes.true_class(self.labels, self.n_classes)[:, None]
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
    truth = classes.checked_labels(labels, len(outputs), n_classes, mask).astype(outputs.dtype)
    return LabelledOutputs(outputs, truth, checks.mask(mask, len(outputs)), heldout, n_classes)
