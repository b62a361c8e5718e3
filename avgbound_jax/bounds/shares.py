"""The one table that divides δ.

A plan divides δ among families of events, and each family divides its share among its own
choices. Every division depends on the number of rows and the caller's options alone, and sums to
at most 1. Saved certificates name their table's version, so a released table never changes: add
a new one and make it `CURRENT`.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np
from scipy import special

from avgbound_jax._types import Floats
from avgbound_jax.risks import ERROR, Risk

Choice = TypeVar("Choice")

_ANYTIME_ROWS = 2**20  # An anytime bound takes the list of λ that suits this many rows.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ShareTable:
    """Each mapping gives the share that goes to each choice.

    Attributes:
        version: what a certificate records.
        plans: for each kind of call, its families of events. Add only at the end.
        events: the (N, k) of the averaging bound.
        linear_events: the same for linear voters, where with no urn few draws do best.
        lead_events: the same for a vote that may abstain, where k ranges from 1 to N.
        bins: that bound rounds wrong weights up to multiples of 1/bins.
        concentrations: the urn's B; None is the product prior.
        radii: bounds on ‖q − p‖₁ for a vote near the prior's.
        occam_sizes: the N of searched counts.
        drawn_sizes: the N of a drawn vote.
        n_trials: R, how many votes are drawn. Each gets an equal share.
        is_anytime: whether every event must hold for all numbers of rows at once.
    """

    version: int
    plans: Mapping[str, Mapping[str, float]]
    events: Mapping[tuple[int, int], float]
    linear_events: Mapping[tuple[int, int], float]
    lead_events: Mapping[tuple[int, int], float]
    bins: int
    concentrations: Mapping[float | None, float]
    radii: Mapping[float, float]
    occam_sizes: Mapping[int, float]
    drawn_sizes: Mapping[int, float]
    n_trials: int
    is_anytime: bool = False

    def lambdas(self, n_rows: int) -> Mapping[float | None, float]:
        """Catoni's λ, from 6 down to the least that m rows can want; None is the kl form."""
        n_rows = _ANYTIME_ROWS if self.is_anytime else n_rows
        count = max(math.ceil(math.log(n_rows * 9 / 16, 2.25)), 0) + 1
        return _divide({None: count / 3} | {6 * 2**i / 3**i: 1 for i in range(count)})

    @functools.cached_property
    def anytime(self) -> "ShareTable":
        """This table for rows that may be added until a bound is low. No share depends on m."""
        return dataclasses.replace(self, is_anytime=True)

    @functools.cached_property
    def linear(self) -> "ShareTable":
        """This table as linear voters use it."""
        return dataclasses.replace(self, events=self.linear_events)

    @functools.cached_property
    def abstaining(self) -> "ShareTable":
        """This table as a vote that answers only at some lead uses it."""
        return dataclasses.replace(self, events=self.lead_events, bins=self.bins // 4)

    @functools.cached_property
    def tails(self) -> Floats:
        """(bins + 1, events): T(w) = Pr[Bin(N, w) ≥ k] at the top of each bin."""
        n, k = np.array(list(self.events)).T
        return special.betainc(k, n - k + 1, np.linspace(0, 1, self.bins + 1)[:, None])

    def least_losses(self, wrong_weight: float) -> Floats:
        """Each event's T at this wrong weight. Its floor gives a bound of 1 where T is 0."""
        n, k = np.array(list(self.events)).T
        return np.maximum(special.betainc(k, n - k + 1, wrong_weight), 1e-30)

    def shares(self, plan: str, delta: float) -> dict[str, float]:
        """Each family's share of δ."""
        return {family: delta * share for family, share in self.plans[plan].items()}


def certify_plan(has_weights: bool, out_of_bag: bool, risk: Risk = ERROR) -> str:
    """The plan for a given vote. Without weights, that is the prior's own vote."""
    if out_of_bag:
        return "certify_out_of_bag" if has_weights else "chebyshev_cantelli"
    if not has_weights:
        return "prior"
    if risk.predicted is not None:
        return "certify_counts"
    return "averaging" if risk.abstains else "certify"


def require_anytime(out_of_bag: bool) -> None:
    """Refuses voters that would change as rows arrive."""
    if out_of_bag:
        raise ValueError(
            "anytime allows no heldout mask or out-of-bag rows, since a bootstrap changes when "
            "rows are added: count rows that no voter saw"
        )


def _divide(weights: Mapping[Choice, float]) -> dict[Choice, float]:
    """Shares in proportion to `weights`, whose sum no rounding can take past 1."""
    total = math.fsum(weights.values()) * (1 + 1e-12 * (len(weights) > 1))
    return {choice: weight / total for choice, weight in weights.items()}


def _evenly(choices: Iterable[Choice]) -> dict[Choice, float]:
    return _divide(dict.fromkeys(choices, 1))


def _below_half(n_draws: int, deviations: float) -> tuple[int, int]:
    return n_draws, max(round((n_draws - deviations * math.sqrt(n_draws)) / 2), 1)


_ALONE = ("prior", "single_voter", "occam", "drawn", "averaging")
_GIVEN = {"averaging": 7, "near_prior": 6, "occam": 2, "single_voter": 1}

_FIRST = ShareTable(
    version=1,
    plans={
        **{method: {method: 1.0} for method in _ALONE},
        "certify": _divide(_GIVEN),
        "learn": _divide(
            {"prior": 45, "single_voter": 20, "occam": 30, "drawn": 4, "averaging": 1}
        ),
        "learned_prior": _divide({"prior": 95, "occam": 2, "drawn": 2, "averaging": 1}),
        "linear": {"gaussian": 1.0},
        # Out of bag there is one event for the Gibbs risk, and one for the tandem risk.
        "first_order": {"gibbs_risk": 1.0},
        "tandem": {"tandem_risk": 1.0},
        "chebyshev_cantelli": _evenly(["gibbs_risk", "tandem_risk"]),
        "certify_out_of_bag": _divide({"gibbs_risk": 7, "tandem_risk": 7, "single_voter": 2}),
        "learn_out_of_bag": _divide({"gibbs_risk": 1, "tandem_risk": 1, "single_voter": 8}),
        # With unlabelled rows, a given vote keeps a tenth of δ for the bounds that need none.
        "stand_in": _divide({"stand_in": 3, "disagreement": 2}),
        "certify_unlabelled": _divide(_GIVEN | {"stand_in": 86, "disagreement": 58}),
        "certify_counts": _divide({"occam": 2, "single_voter": 1}),
        **{method: {method: 1.0} for method in ("drawn_network", "annealed_network", "picked")},
        "picked_stand_in": _evenly(["picked_stand_in", "disagreement"]),
    },
    events=_evenly(
        [(1, 1), (2, 2), (3, 2)]
        + [_below_half(2**i, deviations) for i in range(2, 15) for deviations in (0.75, 1.5, 2.25)]
    ),
    linear_events=_divide(
        {(1, 1): 12, (2, 1): 8, (3, 1): 4, (4, 1): 2}
        | dict.fromkeys([(6, 1), (4, 2), (8, 2), (8, 3), (32, 11), (128, 52)], 1)
    ),
    lead_events=_evenly(
        (n, k) for n in (2**i for i in range(11)) for k in range(1, n + 1, max(n // 32, 1))
    ),
    bins=8192,
    concentrations=_divide({None: 2} | {2.0**i: 1 for i in range(9)} | {1024.0: 1, 4096.0: 1}),
    radii=_divide({0.0: 6} | {2 ** (-i / 2): 1 for i in range(1, 15)}),
    # An even vote can tie, so odd sizes get most.
    occam_sizes=_divide({n: (1 if n % 2 else 0.1) / n for n in range(1, 1024)}),
    drawn_sizes=_evenly(2 * round(2 ** (i / 2)) + 1 for i in range(24)),
    n_trials=1024,
)

TABLES = {table.version: table for table in [_FIRST]}
CURRENT = _FIRST
