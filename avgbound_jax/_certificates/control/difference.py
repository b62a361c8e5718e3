"""Whether one fixed vote beats another, from the rows on which just one of them errs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from avgbound_jax._certificates import inputs, wording
from avgbound_jax._certificates.control.counting import Units
from avgbound_jax._certificates.votes.ballots import Votes, leads
from avgbound_jax._certificates.votes.batches import one_batch
from avgbound_jax._certificates.votes.doubts import Waive, screen
from avgbound_jax._certificates.votes.units import counted_rows
from avgbound_jax._types import Floats


@dataclass(frozen=True, kw_only=True)
class Difference:
    """With probability 1 − `delta`, the first vote's error less the second's is at most `bound`.

    Attributes:
        bound: the upper bound on that difference, from −1 to 1.
        only_first_errs: the fraction of rows on which the first vote errs and the second does not.
        only_second_errs: the fraction on which the second errs and the first does not.
        delta: the confidence parameter.
        n_rows: the number of rows.
        n_groups: the number of groups, over which the fractions are then averaged, or None.
    """

    bound: float
    only_first_errs: float
    only_second_errs: float
    delta: float
    n_rows: int
    n_groups: int | None

    @property
    def first_is_better(self) -> bool:
        """Whether the first vote is proved to err less. False does not prove the opposite."""
        return self.bound < 0

    def __str__(self) -> str:
        points = wording.percent_up(self.bound).strip("-%")
        claim = f"beats the second: its error is lower by at least {points} percentage points"
        if not self.first_is_better:
            claim = (
                f"errs more than the second by at most {points} percentage points, which does not "
                "show that it is better"
            )
        sample, units = wording.sample(self.n_rows, self.n_groups)
        return (
            f"With {wording.confidence(self.delta)} confidence, the first vote {claim}. Only the "
            f"first errs on {self.only_first_errs:.2%} of {sample}, and only the second on "
            f"{self.only_second_errs:.2%}. This assumes that the {units} are drawn independently "
            "from the same source, and that neither vote saw them."
        )


def bound_difference(
    first: Votes,
    second: Votes,
    *,
    first_prior: ArrayLike | None = None,
    second_prior: ArrayLike | None = None,
    delta: float = 0.05,
    waive: Waive = (),
) -> Difference:
    """An upper bound on the first vote's true error less the second's, paired on the same rows.

    Both votes, their weights included, must have been fixed without looking at the rows, and so
    must the choice of which comes first. The first vote's ties count as wrong and the second's
    as right, so the bound holds however either breaks them.

    Args:
        first: the votes of the challenger. One model's predictions are the votes of one voter.
        second: the votes of its rival, on the same rows in the same order, with the same groups.
        first_prior: (M,) the first vote's weights; None is uniform.
        second_prior: the second vote's weights.
        delta: the confidence parameter.
        waive: as for `certify`.

    Returns:
        The bound, which is negative if the first vote is proved better. It prints as a sentence.

    >>> from avgbound_jax import hard_votes
    >>> new = hard_votes([[0]] * 20 + [[1]] * 180, [1] * 200)
    >>> old = hard_votes([[0]] * 40 + [[1]] * 160, [1] * 200)
    >>> round(bound_difference(new, old).bound, 4)
    -0.0439
    """
    delta = inputs.fraction("delta", delta)
    _require_same_rows(one_batch(first), one_batch(second))
    first_errs = _true_leads(first, "first_prior", first_prior) <= first._tolerance
    second_errs = _true_leads(second, "second_prior", second_prior) < -second._tolerance
    units = Units(first)
    counts = [Units(v, rows) for v in (first, second) for rows in counted_rows(screen(v, waive))]
    worse, better = first_errs & ~second_errs, second_errs & ~first_errs
    return Difference(
        bound=max(x.upper(worse, delta / 2) - x.lower(better, delta / 2) for x in counts),
        only_first_errs=units.total(worse) / units.count,
        only_second_errs=units.total(better) / units.count,
        delta=delta,
        n_rows=first.n_rows,
        n_groups=first.n_groups,
    )


def _true_leads(votes: Votes, name: str, prior: ArrayLike | None) -> Floats:
    masses = np.ones(votes.n_voters) if prior is None else votes._by_voter(name, prior)
    weights = inputs.distribution(name, masses, votes.n_voters)
    return votes._map(lambda rows: leads(votes._rivals(rows, weights)))


def _require_same_rows(first: Votes, second: Votes) -> None:
    if first.heldout is not None or second.heldout is not None:
        raise ValueError("a paired bound needs rows that no voter saw, so it takes no heldout mask")
    if first.n_rows != second.n_rows:
        raise ValueError(
            f"first and second must be on the same rows, got {first.n_rows} and {second.n_rows}"
        )
    # The two may number or spell their classes differently, but must match them one to one.
    pairs = np.unique(np.stack([first._labels, second._labels], 1), axis=0)
    ours, theirs = (
        [v._spelled[c] for c in codes] for v, codes in zip((first, second), pairs.T, strict=True)
    )
    swapped = ours != theirs and {*ours} == {*theirs}
    if swapped or min(len({*ours}), len({*theirs})) < len(pairs):
        raise ValueError("first and second differ in their labels: give the same rows in one order")
    if np.any(first._groups != second._groups):
        raise ValueError("first and second differ in their groups: give both the same groups")
