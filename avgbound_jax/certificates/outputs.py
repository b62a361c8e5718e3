"""What a method's pure form is given: checked outputs of any kind of voter, and a claim."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.bounds.shares import ShareTable
from avgbound_jax.primitives import checks, voting
from avgbound_jax.primitives.voting import tie_tolerance
from avgbound_jax.risks import LEAD_SLACK, Rate


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LabelledOutputs:
    """Outputs and labels as `voting` describes them, in one dtype.

    Attributes:
        outputs: (m, M), or (m, M, C) for soft voters.
        labels: (m,).
        mask: (m,) booleans that mark the counted rows.
        heldout: (m, M) booleans, True where a voter never saw a row; None if none saw any.
        n_classes: C, or None for outputs in [-1, 1].
        abstains: whether some of a voter's weight may go to no class.
        rate: what counts as a loss. A condition on the label is already in `mask`.
    """

    outputs: Array
    labels: Array
    mask: Array
    heldout: Array | None
    n_classes: int | None = dataclasses.field(metadata={"static": True})
    abstains: bool = dataclasses.field(default=False, metadata={"static": True})
    rate: Rate = dataclasses.field(default_factory=Rate, metadata={"static": True})

    def count(self, rows: Array | bool = True) -> Array:
        """How many of the counted rows are among `rows`."""
        return (self.mask & rows).sum().astype(self.outputs.dtype)

    def split(self, weights: Array) -> tuple[Array, Array]:
        """The true class's (m,) weight in the vote, and the rivals' (m, K), of which one is 0."""
        return voting.true_and_rivals(self.outputs, self.labels, weights, self.n_classes)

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
            top, _ = jax.lax.top_k(jnp.column_stack(self.split(weights)), 2)
            gaps = top[:, 0] - top[:, 1]
            selected = (gaps >= self.rate.lead - lead_slack(weights)) & (gaps > tolerance)
        elif self.rate.predicted is not None:
            labels = jnp.full_like(self.labels, float(self.rate.predicted))
            selected = dataclasses.replace(self, labels=labels).leads(weights) >= -tolerance
        return self.rate.outcomes(self.leads(weights) <= tolerance, selected)

    def voter_margins(self) -> Array:
        """(m, M) the margin of each voter alone, which is 0 where it abstains."""
        margins = voting.voter_margins(self.outputs, self.labels, self.n_classes)
        if not self.abstains:
            return margins
        is_soft = self.outputs.ndim == 3
        return margins + (1 - self.outputs.sum(2) if is_soft else jnp.maximum(-self.outputs, 0))

    def voter_leads(self) -> Array:
        """(m, M) the lead of each voter alone."""
        if self.outputs.ndim == 2:
            return self.voter_margins()
        true = voting.true_class(self.labels, self.n_classes)[:, None]
        return jnp.where(true, self.outputs, 0).sum(2) - jnp.where(true, 0, self.outputs).max(2)

    def unseen(self) -> Array:
        """(m, M) booleans that mark the counted rows that each voter never saw."""
        counted = jnp.broadcast_to(self.mask[:, None], self.outputs.shape[:2])
        return counted if self.heldout is None else counted & self.heldout

    def voter_risks(self, prior: Array) -> tuple[Array, Array, Array]:
        """(M,) and (M, M) held-out losses of voters and pairs, and the fewest rows behind each."""
        unseen, allowed = self.unseen().astype(prior.dtype), prior > 0
        losses = unseen * (1 - self.voter_margins()) / 2
        joint, rows = (jnp.matmul(x.T, x, precision="highest") for x in (losses, unseen))
        fewest = jnp.where(allowed[:, None] & allowed[None], rows, jnp.inf)
        n_rows, rows = jnp.stack([fewest.diagonal().min(), fewest.min()]), jnp.maximum(rows, 1)
        return losses.sum(0) / rows.diagonal(), joint / rows, n_rows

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
    abstain: int | None,
) -> LabelledOutputs:
    """Checks the other arguments against `outputs`, which are checked already."""
    if heldout is not None:
        checks.shape("heldout", heldout, outputs.shape[:2])
        if (heldout := jnp.asarray(heldout)).dtype != bool:
            raise TypeError("heldout must be boolean, True where a voter never saw a row")
    truth = voting.checked_labels(labels, len(outputs), n_classes, mask).astype(outputs.dtype)
    outputs = voting.without_abstentions(outputs, n_classes, abstain)
    rows = checks.mask(mask, len(outputs))
    return LabelledOutputs(outputs, truth, rows, heldout, n_classes, abstain is not None)


class TracedClaim(NamedTuple):
    """A `Claim` with its rows, inside a trace.

    Attributes:
        data: the rows, and the rate that is bounded.
        table: the table of shares.
        log_shares: ln of each event's share of δ.
        prior: (M,) a prior that never saw the counted rows.
        weights: (M,) the vote.
        details: what the methods must know of the vote besides, such as its counts.
    """

    data: LabelledOutputs
    table: ShareTable
    log_shares: Mapping[str, Array]
    prior: Array
    weights: Array
    details: Mapping[str, Array]

    def about(self, weights: Array, **details: Array) -> "TracedClaim":
        """The same terms for another vote."""
        return self._replace(weights=weights, details=details)

    @property
    def tolerance(self) -> float:
        return tie_tolerance(self.weights)

    @property
    def lead_slack(self) -> float:
        return lead_slack(self.weights)

    def logs(self, shares: Mapping[Any, float]) -> Array:
        """ln of each share in one of the table's divisions."""
        return jnp.asarray(np.log(list(shares.values())), self.prior.dtype)

    def moment_shares(self) -> Array:
        """ln of the shares of the events about G and about J; −∞ for one that the plan lacks."""
        none = jnp.full((), -jnp.inf, self.prior.dtype)
        return jnp.stack([self.log_shares.get(x, none) for x in ("gibbs_risk", "tandem_risk")])

    def count_cost(
        self, counts: Array, sizes: Mapping[int, float], posterior: Array | None = None
    ) -> Array:
        """−ln of the prior chance of these counts, whose N must be among `sizes`.

        With the `posterior` that drew them, it is ln of their chance under that over their prior
        chance. Either is a sum over one sequence of the draws. Taking each draw's ratio first keeps
        large logarithms, and their rounding, out of that sum.
        """
        dtype, ends, urns = counts.dtype, counts.cumsum(), self.table.concentrations
        step = jnp.arange(max(sizes), dtype=dtype)
        voter = jnp.minimum(jnp.searchsorted(ends, step, side="right"), len(counts) - 1)
        earlier, used = step - (ends - counts)[voter], (step < ends[-1])[None]
        # Among the orderings of the counts, a draw has the first of these chances.
        own = (earlier + 1) / (step + 1) if posterior is None else posterior[voter].astype(dtype)
        inverse = jnp.asarray(np.array([1 / (b or math.inf) for b in urns]), dtype)[:, None]
        by_urn = (self.prior[voter][None] + earlier[None] * inverse) / (1 + step[None] * inverse)
        logs = jnp.log(jnp.where(used, by_urn, 1) / jnp.where(used, own[None], 1)).sum(1)
        listed = jnp.asarray(np.array(list(sizes)), dtype) == ends[-1]
        log_size = jnp.where(listed, self.logs(sizes), -jnp.inf).max()
        return -jax.nn.logsumexp(logs + self.logs(urns)) - log_size
