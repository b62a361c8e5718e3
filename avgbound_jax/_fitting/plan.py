"""The options of a fit, and their defaults. The command line and the estimator both fill this in.

Whatever decides the certificate is decided here, so one table and one seed give one certificate.
"""

import collections
import dataclasses
import functools
import math
import numbers
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from avgbound_jax import _cells
from avgbound_jax._certificates import inputs
from avgbound_jax._certificates.shuffle import shuffled
from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._fitting import pipeline, screening, voters
from avgbound_jax._fitting.goal import ERROR_RATE, Certificates, Goal, require_met
from avgbound_jax._fitting.source import Source
from avgbound_jax._types import Integers

KINDS = ("mixed", "trees", "stumps")
N_TREES = 63  # An odd number, so that two classes never tie.
_N_CUTS = {"trees": 32, "stumps": 10}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """How a table becomes a certified vote. None takes the default for the kind of voter.

    Attributes:
        pool: one of `KINDS`, or a builder of an `Average` of the user's own estimators.
        fraction: of the rows, or of the groups, to spend on the voters.
        n_cuts: the most cuts a column, for trees and stumps.
        method: as for `learn`, like `prior_fraction`. Either one asks for a search.
        seed: of the split, the voters and the search.
    """

    pool: str | voters.Builder = "mixed"
    fraction: float | None = None
    n_cuts: int | None = None
    n_trees: int = N_TREES
    max_depth: int | None = None
    method: str | None = None
    prior_fraction: float | None = None
    goal: Goal = ERROR_RATE
    delta: float = 0.05
    seed: int = 0

    def __post_init__(self) -> None:
        inputs.fraction("delta", self.delta)
        if not isinstance(self.n_trees, numbers.Integral) or self.n_trees < 1:
            raise ValueError(f"n_trees must be a whole number of 1 or more, got {self.n_trees!r}")
        if self.goal.target is not None and self._searches:
            raise ValueError(
                "a target needs a vote fixed in advance: any voters but stumps, with no method or "
                "prior fraction"
            )

    def fit(self, source: Source, max_votes: float = math.inf) -> pipeline.FittedVote:
        """Splits the rows, builds the voters and certifies their vote. A missed target raises."""
        n_spent = self._n_spent(source)
        if self.pool in KINDS:  # The user's own estimators may refer to columns by position.
            columns = sorted(source.columns, key=lambda column: _name_order(column.name))
            source = dataclasses.replace(source, columns=columns)
        vote = pipeline.fit_vote(
            source,
            split_order(source, self.seed),
            n_spent,
            self._builder(),
            self._certify,
            delta=self.delta,
            goal=self.goal,
            max_votes=max_votes,
        )
        require_met(vote.certificates)
        return vote

    @property
    def _searches(self) -> bool:
        """Whether the counted rows weight the voters. Otherwise the spent rows fixed the vote."""
        return self.pool == "stumps" or self.method is not None or self.prior_fraction is not None

    def _n_spent(self, source: Source) -> int | None:
        """The number of rows or groups to spend. None leaves it to those that are spent."""
        total = source.n_units
        if total < 3:
            units, unit = ("rows", "sample") if source.groups is None else ("groups", "group")
            raise ValueError(
                f"too few {units}: two must build the voters and one must be counted, and there "
                + (f"is 1 {unit}" if total == 1 else f"are {total}")
            )
        if self.fraction is not None:
            wanted = self.fraction * total
        elif self.pool == "trees":
            wanted = min(0.6 * total, 50_000)
        elif self.pool == "stumps":  # 100 rows place cuts well, and meet all but rare classes.
            wanted = min(max(total / 10, 100), 2000, total / 4)
        else:
            return None
        return min(max(round(wanted), 2), total - 1)

    def _builder(self) -> voters.Builder:
        if callable(self.pool):
            return self.pool
        if self.pool == "mixed":
            return functools.partial(voters.build_mixed, seed=self.seed)
        n_cuts = _N_CUTS[self.pool] if self.n_cuts is None else self.n_cuts
        if self.pool == "stumps":
            return functools.partial(voters.build_stumps, n_cuts=n_cuts)
        forest = {"n_estimators": self.n_trees, "max_depth": self.max_depth}
        return functools.partial(
            voters.build_trees, n_cuts=n_cuts, random_state=self.seed, **forest
        )

    def _certify(self, votes: Votes, goal: Goal) -> Certificates:
        if not self._searches:
            return goal.certify(votes, delta=self.delta)
        search = {"method": self.method, "prior_fraction": self.prior_fraction}
        return goal.learn(self.seed, votes, prior=None, delta=self.delta, **search)


def split_order(source: Source, seed: int) -> Integers:
    """The rows or groups, shuffled by `seed` and by a digest of the table.

    It is not stratified, since the counted rows' labels would then shape the voters.
    """
    return shuffled(seed, source.n_units, _contents(source))


def _contents(source: Source) -> Iterator[np.ndarray]:
    """What the table holds, in a form that is the same for a file and for a DataFrame of it.

    Ids and row numbers are left out, categories count by their sizes and not their spellings, and
    numbers are rounded, since parsers differ in the last digit.
    """
    labels = source.label.as_categories()
    yield _sizes(labels)
    for column in source.columns:
        if screening.names_rows(column.name):
            continue
        cells = column.cells()[~column.gaps()]
        if cells.dtype == object or np.isin(cells, (0, 1)).all():
            yield _sizes(cells)
        elif not np.array_equal(np.sort(cells), cells.min() + np.arange(len(labels))):
            yield cells.clip(-1e38, 1e38).astype(np.float32)


def _sizes(cells: np.ndarray) -> Integers:
    return np.array(list(collections.Counter(cells.tolist()).values()))


def _name_order(name: str) -> list[Any]:
    """Sorts x2 before x10, so that numbered columns keep the order that an array gives them."""
    parts = re.split(r"([0-9]{1,18})", _cells.fold(name))
    return [[int(part) if i % 2 else part for i, part in enumerate(parts)], name]
