"""The one list of the paper's bounds and the published ones, each at its best settings.

`compare_bounds` and `compare` show every entry that applies to a vote, and `minimize_bound` can
minimise every bound on moments.
"""

import collections
import functools
from collections.abc import Callable, Collection
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from avgbound_jax.bounds import paper
from avgbound_jax.bounds.exact import exact_averaging_bound
from avgbound_jax.bounds.grid import best_bound
from avgbound_jax.bounds.published import first_order, margin, offset, second_order
from avgbound_jax.primitives.compiling import is_whole_cpu_program, quick_jit, side_by_side

Scope = Literal["vote", "randomised", "comparison"]
Needs = Literal["moments", "two_classes", "margins", "hard_voters"]

_N_DRAWS = np.unique(np.rint(2 ** (np.arange(43) / 3)))
_SMOOTHINGS = np.array([0, 0.25, 0.5, 1, 2])  # For each voter in the prior's support.


class Moments(NamedTuple):
    """A vote's risks on the sample. Out of bag, pairs of voters share only `n_pair_rows` rows.

    `pair_gibbs` is the Gibbs risk on those rows.
    """

    gibbs: Any
    pair_gibbs: Any
    tandem: Any
    disagreement: Any
    kl: Any
    n_rows: Any
    n_pair_rows: Any
    delta: Any


def moments_of(margins: Array, mask: Array, kl: Array, delta: Array) -> Moments:
    """The moments of a vote on rows that no voter saw."""
    gibbs, tandem, disagreement = first_order.margin_risks(margins, mask)
    m = mask.sum().astype(margins.dtype)
    return Moments(gibbs, gibbs, tandem, disagreement, kl, m, m, delta)


class Vote(NamedTuple):
    """A vote on rows that no voter saw. Its rows and its `n_voters` voters may be padded."""

    margins: Any
    mask: Any
    weights: Any
    prior: Any
    delta: Any
    kl: Any
    n_voters: Any


class Found(NamedTuple):
    """A bound, with the θ, N and K that it has, and whether it blended q with the prior."""

    bound: Array
    theta: Array | None = None
    n_draws: Array | None = None
    concentration: Array | None = None
    blended: Array | None = None


class Entry(NamedTuple):
    """One bound.

    Attributes:
        at: its value from `Moments` if it needs "moments" or "two_classes", and otherwise its
            `Found` from a `Vote`.
        needs: what it takes of the voters.
        scope: what it bounds, as in a row of `compare`.
        note: where it comes from, if its name does not say.
        of: an earlier entry, if `at` takes that one's `Found` in place of the vote.
        brief: whether it has no long loop, and so is not worth optimising for a small vote.
    """

    at: Callable[[Any], Any]
    needs: Needs
    scope: Scope = "vote"
    note: str = ""
    of: str = ""
    brief: bool = True

    @property
    def on_moments(self) -> bool:
        return self.needs in ("moments", "two_classes")


def _of(bound: Callable[..., Array], needs: Needs, *fields: str) -> Entry:
    """The entry of a bound that takes these moments, and then δ."""
    return Entry(lambda x: bound(*(getattr(x, field) for field in fields), x.delta), needs)


def _cantelli(x: Moments) -> Array:
    return second_order.chebyshev_cantelli_bound(
        x.gibbs, x.tandem, x.kl, x.n_rows, x.delta, n_pair_rows=x.n_pair_rows
    )


def _printed(bound: Callable[..., Array], size: str, vote: Vote) -> Found:
    best = best_bound(bound, vote.margins, getattr(vote, size), delta=vote.delta, mask=vote.mask)
    return Found(*best)


def _exact(vote: Vote) -> Found:
    """The grid's bins err upward, so its best cell is computed again without them."""
    terms, grid = (vote.margins, vote.kl), (margin.THETAS[1::2].astype(vote.kl.dtype), _N_DRAWS)
    _, theta, n = best_bound(exact_averaging_bound, *terms, *grid, vote.delta, mask=vote.mask)
    return Found(exact_averaging_bound(*terms, theta, n, vote.delta, mask=vote.mask), theta, n)


def _at_each_theta(bound: Callable[..., Array], vote: Vote) -> Found:
    thetas, share = jnp.asarray(margin.THETAS, vote.kl.dtype), vote.delta / len(margin.THETAS)
    at = functools.partial(bound, vote.margins, vote.n_voters, delta=share, mask=vote.mask)
    bounds = jax.lax.map(at, thetas)
    return Found(bounds.min(), thetas[bounds.argmin()])


def _partition(vote: Vote) -> Found:
    terms = vote.margins, vote.weights, vote.delta
    return Found(first_order.partition_bound(*terms, prior=vote.prior, mask=vote.mask))


def _dirichlet_margin(vote: Vote) -> Found:
    size = (vote.prior > 0).sum().astype(vote.kl.dtype)
    smoothings = size * jnp.asarray(_SMOOTHINGS, size.dtype)
    bounds, thetas, ks = jax.lax.map(lambda b: margin.tune_margin(*vote[:5], b), smoothings)
    best = bounds.argmin()
    return Found(bounds[best], thetas[best], concentration=ks[best], blended=best > 0)


def _stochastic(vote: Vote) -> Found:
    bound, _, k = margin.tune_stochastic(*vote[:5])
    return Found(bound, concentration=k)


def _twice(found: Found) -> Found:
    return found._replace(bound=2 * found.bound)


_ONE, _PAIRS = ("kl", "n_rows"), ("tandem", "kl", "n_pair_rows")
_DISAGREEMENT = "gibbs", "disagreement", "kl", "n_rows"

CATALOGUE = {
    "first_order": _of(first_order.first_order_bound, "moments", "gibbs", *_ONE),
    "first_order_lambda": _of(first_order.first_order_lambda_bound, "moments", "gibbs", *_ONE),
    "tandem": _of(second_order.tandem_bound, "moments", *_PAIRS),
    "chebyshev_cantelli": Entry(_cantelli, "moments"),
    "bennett": _of(offset.bennett_bound, "moments", "pair_gibbs", *_PAIRS),
    "unexpected_bernstein": _of(
        offset.unexpected_bernstein_bound, "moments", "pair_gibbs", *_PAIRS
    ),
    "split_kl": _of(offset.split_kl_bound, "moments", "pair_gibbs", *_PAIRS),
    "disagreement": _of(second_order.disagreement_bound, "two_classes", *_DISAGREEMENT),
    "c": _of(second_order.c_bound, "two_classes", *_DISAGREEMENT),
    "joint_c": _of(second_order.joint_c_bound, "two_classes", *_DISAGREEMENT),
    "margin": Entry(
        functools.partial(_printed, paper.margin_bound, "n_voters"), "margins", note="Theorem 1"
    ),
    "averaging": Entry(
        functools.partial(_printed, paper.averaging_bound, "kl"), "margins", note="equation (23)"
    ),
    "exact_averaging": Entry(_exact, "margins", brief=False),
    "kth_margin": Entry(
        functools.partial(_at_each_theta, margin.kth_margin_bound), "margins", "comparison"
    ),
    "biggs_guedj": Entry(
        functools.partial(_at_each_theta, margin.biggs_guedj_bound), "margins", "comparison"
    ),
    "partition": Entry(_partition, "hard_voters"),
    "dirichlet_margin": Entry(_dirichlet_margin, "hard_voters"),
    "stochastic_dirichlet": Entry(_stochastic, "hard_voters", "randomised", brief=False),
    "twice_stochastic_dirichlet": Entry(
        _twice, "hard_voters", of="stochastic_dirichlet", brief=False
    ),
}


def every_bound(given: Vote | Moments, needs: Collection[Needs]) -> dict[str, Found]:
    """Each entry with one of these needs. Those of like needs and length make one program."""
    programs: dict[tuple[Needs, bool], tuple[str, ...]] = collections.defaultdict(tuple)
    for name, entry in CATALOGUE.items():
        if entry.needs in needs:
            programs[entry.needs, entry.brief] += (name,)
    calls = [functools.partial(_EVALUATE[brief], x, given) for (_, brief), x in programs.items()]
    parts = side_by_side(*calls) if is_whole_cpu_program(given) else [call() for call in calls]
    found = collections.ChainMap(*parts)
    return {name: found[name] for name in CATALOGUE if name in found}


def needs_met(two_classes: bool, hard_voters: bool) -> list[Needs]:
    """What a vote of such voters offers, on rows that none of them saw."""
    met: dict[Needs, bool] = {"two_classes": two_classes, "hard_voters": hard_voters}
    return ["moments", "margins", *(needs for needs in met if met[needs])]


def _evaluate(names: tuple[str, ...], given: Vote | Moments) -> dict[str, Found]:
    moments = given
    if isinstance(given, Vote):
        moments = moments_of(given.margins, given.mask, given.kl, given.delta)
    found: dict[str, Found] = {}
    for name in names:
        entry = CATALOGUE[name]
        value = entry.at(moments if entry.on_moments else found.get(entry.of, given))
        found[name] = Found(value) if entry.on_moments else value
    return found


_EVALUATE = {brief: quick_jit(_evaluate, brief, static_argnums=0) for brief in (False, True)}
