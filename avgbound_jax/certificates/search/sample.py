"""The pure search, run on a weighted sample of the votes, with its results brought to the host.

Shapes are padded to powers of two, so that few compilations serve every problem.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._types import Floats, Integers
from avgbound_jax.bounds.published.second_order import MOMENT_BOUNDS
from avgbound_jax.certificates import inputs, numerics, replay
from avgbound_jax.certificates.methods.method import Claim, weighted_sum
from avgbound_jax.certificates.methods.moments import voter_risks
from avgbound_jax.certificates.search.descent import fit_prior
from avgbound_jax.certificates.search.leads import LEAST_MASS, Leads, Task
from avgbound_jax.certificates.search.proposals import Keys, Search
from avgbound_jax.certificates.votes.ballots import Rows, Sums, Votes, tally, with_classes
from avgbound_jax.certificates.votes.kinds import HardVotes
from avgbound_jax.certificates.votes.units import units
from avgbound_jax.learners.published_search import minimize_moment_bound
from avgbound_jax.primitives.compiling import padded_shape
from avgbound_jax.risks import ERROR, Label, Risk

# A vote can make few false discoveries by making few discoveries, so several trade-offs are tried:
# what all the other rows weigh, against 1 for the rows of the class.
_FALSE_ALARMS = (3.0, 1.0, 10.0, 40.0)
_FLOOR = 1e-6


def emphasised(votes: Votes, risks: Sequence[Risk]) -> list[Votes]:
    """The votes with one or more sets of row weights, whose error stands in for the risks' sum.

    Each set sums to the number of rows that would pay as much for complexity as the risks do.
    """
    if votes.groups is None and not any(risk.classes or risk.by_class for risk in risks):
        return [votes]
    discovers = any(risk.predicted is not None for risk in risks)
    return [_weighted(votes, risks, ratio) for ratio in _FALSE_ALARMS[: None if discovers else 1]]


def _weighted(votes: Votes, risks: Sequence[Risk], false_alarms: float) -> Votes:
    def of_class(label: Label | None) -> np.ndarray:
        counted, rows = units(votes, label, np.arange(votes.n_rows))
        if counted.groups is None:
            return np.bincount(np.asarray(rows), minlength=votes.n_rows).astype(float)
        return np.asarray(counted.row_weights)

    everyone, terms = of_class(None), []
    for risk in risks:
        if risk.predicted is not None:
            own = everyone * (of_class(risk.predicted) > 0)
            terms += [(1 / (1 + false_alarms), own), (1 / (1 + 1 / false_alarms), everyone - own)]
        elif risk.by_class:
            costs = with_classes(risk, votes).class_costs
            terms += [(cost, of_class(label)) for label, cost in costs.items()]
        else:
            terms.append((1.0, everyone))
    terms = [(cost, rows) for cost, rows in terms if rows.any()] or [(1.0, everyone)]
    total = sum(cost for cost, _ in terms)
    weights = np.sum([cost / total * rows / rows.sum() for cost, rows in terms], axis=0)
    n_rows = (total / sum(cost / np.sqrt(rows.sum()) for cost, rows in terms)) ** 2
    # The weights already count each group once, so the search must not weigh groups again.
    return dataclasses.replace(votes, row_weights=max(n_rows, 1) * weights + _FLOOR, groups=None)


_MOST_ENTRIES = 2**24
_FEWEST_ROWS = 2048
_MOST_RIVALS = 32


def affordable(rows: Integers, width: int, rng: np.random.Generator) -> Integers:
    """As many of `rows` as a search can hold at `width` numbers each."""
    most = max(_MOST_ENTRIES // width, _FEWEST_ROWS)
    return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))


def take_sample(votes: Votes, prior: Floats, rng: np.random.Generator) -> Leads:
    """As many rows as a search can afford, with each row's strongest rivals."""
    voters, n_rivals = np.flatnonzero(prior), int(np.clip(votes.n_classes - 1, 1, _MOST_RIVALS))
    compact = isinstance(votes, HardVotes) and n_rivals > 1
    entries = len(voters) * (min(n_rivals, 4) if compact else n_rivals)
    rows = affordable(np.arange(votes.n_rows), entries, rng)

    def read(some: Integers) -> NDArray[Any]:
        order = np.argsort(-votes.rivals(some, (prior > 0) / len(voters)), axis=1, kind="stable")
        if compact and isinstance(votes, HardVotes):
            places = np.pad(np.minimum(order.argsort(1), n_rivals) + 1, ((0, 0), (1, 0)))
            return np.take_along_axis(places, votes.choices(some)[:, voters], 1).astype(np.uint8)
        right = 1 - votes.losses(some)
        leads = [(right - votes.backing(some, rival))[:, voters] for rival in order.T[:n_rivals]]
        return np.array(leads, np.float32)

    parts = [read(rows[block]) for block in inputs.blocks(len(rows), votes.width)]
    table, (height, width) = np.concatenate(parts, axis=-2), padded_shape(len(rows), len(voters))
    padding = [(0, 0), (0, height - len(rows)), (0, width - len(voters))][-table.ndim :]
    mask: Any = np.arange(height) < len(rows)
    weights = np.ones(len(rows)) if votes.row_weights is None else votes.row_weights[rows]
    emphasis: Any = np.pad(weights.astype(np.float32), (0, height - len(rows)))
    padded: Any = np.pad(table, padding)
    return Leads(padded, mask, n_rivals, emphasis)


def padded_prior(prior: Floats) -> Any:
    masses = prior[prior > 0].clip(LEAST_MASS).astype(np.float32)
    return np.pad(masses, (0, padded_shape(1, len(masses))[1] - len(masses)))


def widened(found: ArrayLike, prior: Floats) -> Floats:
    """The search's values for the prior's voters, with zeros for the rest of the pool."""
    values = np.asarray(found)
    result = np.zeros((*values.shape[:-1], len(prior)))
    result[..., prior > 0] = values[..., : np.count_nonzero(prior)]
    return result


def learned_prior(
    votes: Votes,
    rows: Integers,
    base: Floats,
    rng: np.random.Generator,
    risks: Sequence[Risk] = (ERROR,),
) -> Floats:
    """Logistic weights from these `rows` alone, within the support of `base`."""
    with jax.enable_x64(False):
        spent = votes.only(affordable(rows, votes.width, rng))
        leads = take_sample(emphasised(spent, risks)[0], base, rng)
        seed = rng.integers(2**32, dtype=np.uint32)
        prior = widened(fit_prior(seed, leads, padded_prior(base)), base)
    return prior / prior.sum()


@dataclasses.dataclass(frozen=True)
class HostSearch:
    """What a method's `propose` is given. It may look at all of `votes`, counted or not.

    `pool_sums` gives the methods' sums that do not depend on the vote, which are counted once.
    """

    claim: Claim
    votes: Votes
    counted: Integers | None
    keys: Keys
    rng: np.random.Generator
    pool_sums: Callable[[Claim, Votes], Sums]

    def best_voter(self) -> Floats:
        """The weights of the voter with the lowest bound, judged on every counted row."""
        votes, prior = self.votes, self.claim.prior

        def count(rows: Rows) -> Sums:
            errors = votes.voter_errors(rows)
            unseen = np.ones_like(errors) if votes.heldout is None else votes.heldout[rows]
            each = None if votes.row_weights is None else votes.row_weights[rows]
            rates = {"errors": errors & unseen, "rows": unseen}
            return {name: weighted_sum(values, each) for name, values in rates.items()}

        sums = tally(votes, count, self.counted)
        levels = np.maximum(self.claim.shares["single_voter"] * prior, 1e-100)
        bounds = numerics.rough_clopper_pearson(sums["errors"], sums["rows"], levels)
        return 1.0 * (np.arange(len(prior)) == np.where(prior > 0, bounds, np.inf).argmin())

    def counts(self) -> Integers:
        return widened(self._search.counts(), self.claim.prior).astype(np.int64)

    def draw(self) -> dict[str, Any]:
        counts, posterior, trial = self._search.draw()
        key, q = replay.key_text(*self.keys[1:]), widened(posterior, self.claim.prior)
        return replay.replayed(key, int(trial), q, int(np.sum(np.asarray(counts))))

    def weights(self) -> Floats:
        weights = widened(self._search.weights(), self.claim.prior)
        return weights / weights.sum()

    def moment_weights(self, method: str) -> Floats:
        risks = voter_risks(self.pool_sums(self.claim, self.votes))
        prior = padded_prior(self.claim.prior)
        extra = 0, len(prior) - len(risks.single)
        single, joint = (np.pad(x.astype(np.float32), extra) for x in risks[:2])
        logs = [self._log_shares.get(event, -math.inf) for event in ("gibbs_risk", "tandem_risk")]
        terms = np.array([risks[2:], logs], np.float32)
        found = minimize_moment_bound(MOMENT_BOUNDS.index(method), single, joint, prior, *terms)
        weights = widened(found, self.claim.prior)
        return weights / weights.sum()

    @property
    def _log_shares(self) -> dict[str, float]:
        return {event: math.log(share) for event, share in self.claim.shares.items()}

    @functools.cached_property
    def _search(self) -> Search:
        leads = take_sample(self.votes, self.claim.prior, self.rng)
        n_rows = self.votes.n_rows if self.counted is None else len(self.counted)
        if (weights := self.votes.row_weights) is not None:
            n_rows = max(round(n_rows * weights.mean()), 1)
        # Were complexity priced for far more rows than the search sees, it would overfit those.
        n_rows = min(n_rows, 2 * int(np.count_nonzero(leads.mask)))
        size: Any = np.float32(n_rows)
        task = jax.device_put(Task(leads, padded_prior(self.claim.prior), size))
        return Search(self.keys, task, self._log_shares)
