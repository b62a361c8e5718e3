"""What a certified method is, and what it is given.

A method's module states its bound twice: on the host, rounded upward, and as a pure function. The
pure form imports JAX inside itself, so that `certify` never loads it.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from avgbound_jax._types import Floats, Mask
from avgbound_jax.certificates import numerics
from avgbound_jax.certificates.evidence import POOL, Evidence, Voter
from avgbound_jax.certificates.votes.ballots import Claim, Rows, Sums, Votes, leads
from avgbound_jax.risks import LEAD_SLACK, Rate

Bounded = tuple[float, Evidence]


@dataclasses.dataclass
class Block:
    """Some rows, and what a claim's vote makes of them, computed once for all methods."""

    claim: Claim
    votes: Any
    rows: Rows

    @functools.cached_property
    def rivals(self) -> Floats:
        return self.rivals_under(self.claim.weights)

    def rivals_under(self, weights: Floats) -> Floats:
        """(rows, rivals): each rival's weight in a vote, as the claim's rate counts it."""
        rivals, rate = self.votes.rivals(self.rows, weights), self.claim.rate
        if rate.others is None:
            return rivals
        one_rival = rate.others * (np.arange(rivals.shape[1]) == 0)
        return np.where(in_class(self.votes, self.rows, rate), rivals, one_rival)

    @functools.cached_property
    def outcomes(self) -> tuple[Mask, Mask]:
        """Which rows meet the condition of the claim's rate, and which of them are a loss."""
        wrong = leads(self.rivals) <= self.votes.tolerance
        counted, lost = self.claim.rate.outcomes(wrong, self._selected())
        return np.broadcast_to(counted, wrong.shape), lost

    @property
    def row_weights(self) -> Floats | None:
        return None if self.votes.row_weights is None else self.votes.row_weights[self.rows]

    def total(self, values: Any) -> Any:
        return weighted_sum(values, self.row_weights)

    def _selected(self) -> Mask | bool:
        votes, rate, weights = self.votes, self.claim.rate, self.claim.weights
        if rate.lead is not None:
            return votes.top_leads(self.rows, weights) >= rate.lead - LEAD_SLACK
        if rate.predicted is None or (code := votes.code(rate.predicted)) < 0:
            return np.zeros(len(self.rivals), bool)
        return votes.leads(self.rows, weights, code) >= -votes.tolerance


def in_class(votes: Votes, rows: Rows, rate: Rate) -> Mask:
    """(rows, 1): whether each row is of the rate's class."""
    assert rate.label is not None
    return votes.labels[rows, None].astype(np.int64) == votes.code(rate.label)


def weighted_sum(values: Any, row_weights: Floats | None) -> Any:
    """The sum over rows, which are on the first axis."""
    return values.sum(0) if row_weights is None else row_weights @ values


def count_errors(block: Block) -> Sums:
    counted, lost = block.outcomes
    return {"rows": block.total(counted), "errors": block.total(lost)}


class Counted(NamedTuple):
    """The arguments of a pure `counted_bound`. All methods' are inverted together, in one call."""

    errors: Any
    n_rows: Any
    log_level: Any


class Traced(NamedTuple):
    """The result of a method's pure form, with the N, k and B of its event where it has them."""

    bound: Any
    n_draws: Any = 0
    n_wrong: Any = 0
    concentration: Any = 0


@dataclasses.dataclass(frozen=True)
class Method:
    """One argument that bounds a vote's error.

    Attributes:
        name: what a certificate records.
        argument: how its sentence names the argument.
        events: the events whose shares of δ it spends.
        bound: the bound from the counted sums, or None where the method does not apply to the vote.
        count: sums over a block of rows, "rows" and "errors" among them.
        count_pool: sums over all rows that depend on the voters and the prior, and not on the vote.
        pure: the bound from a `TracedClaim`. A pure function refuses a plan that lacks one.
        propose: the votes that `learn` and `learn_vote` try, from a claim and their search.
        out_of_bag: whether it holds for voters that saw some of the rows.
        serves: whether it bounds a rate. By default it bounds errors, of all classes or of one.
        voters: the kind of voter that it is for.
    """

    name: str
    argument: str
    events: tuple[str, ...]
    bound: Callable[[Claim, Sums], Bounded | None]
    count: Callable[[Block], Sums] = count_errors
    count_pool: Callable[[Votes, Floats, Rate], Sums] | None = None
    pure: Callable[[Any], Traced] | None = None
    propose: Callable[[Any, Any], Iterable[Any]] | None = None
    out_of_bag: bool = False
    serves: Callable[[Rate], bool] = lambda rate: not rate.selects
    voters: Voter = POOL


def any_rate(rate: Rate) -> bool:
    """An argument about the very vote that is counted holds for any loss of that vote."""
    return True


def counted_bound(
    total: float,
    n_units: float,
    share: float,
    divergence: float = 0.0,
    *,
    grouped: bool = False,
    anytime: bool = False,
    **details: Any,
) -> Bounded:
    """The bound on the mean of a fixed loss whose prior chance is e^(−divergence).

    It is Clopper-Pearson for rows, and kl⁻¹ for the fractional losses of groups (Hoeffding, 1963).
    For every number of units at once it is kl⁻¹ with ζ(m) (Jang et al., 2023).
    """
    n_units, nats = round(n_units), divergence - math.log(share)
    loss = min(float(total) / n_units, 1.0) if n_units else 1.0
    if grouped or anytime:
        nats += numerics.log_zeta(n_units) if anytime else 0
        bound = float(numerics.kl_upper(loss, nats / max(n_units, 1)))
    else:
        bound = numerics.clopper_pearson(int(total), n_units, -nats)
    return bound, Evidence(loss=loss, divergence=divergence, share=share, **details)
