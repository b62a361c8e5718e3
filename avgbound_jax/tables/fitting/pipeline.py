"""The one way from a table to a certified vote, for the command line and the estimator.

The rows are shuffled. The first n are spent on the voters, and on everything that the voters rest
on: which columns are features, their types and categories, the classes, and n itself. The other
rows are then independent of the voters, and the certificate counts them. Where rows come in
groups, whole groups are shuffled, spent and counted in their place.

Whatever decides the certificate is decided here, so one table and one seed give one certificate.
"""

import collections
import dataclasses
import functools
import math
import numbers
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from avgbound_jax import _text
from avgbound_jax._doubts import Note, run_doubts
from avgbound_jax._types import Integers
from avgbound_jax.certificates import inputs
from avgbound_jax.certificates.votes.ballots import Votes
from avgbound_jax.certificates.votes.units import shuffled, without_seen
from avgbound_jax.tables import screening
from avgbound_jax.tables.columns import CellError, Column, Source, columns_of
from avgbound_jax.tables.features import Feature, Frame, describe, misgivings, read, read_frame
from avgbound_jax.tables.fitting import builders
from avgbound_jax.tables.fitting.builders import Average, Spent, Voters, count_votes
from avgbound_jax.tables.fitting.goal import Certificates, Goal, aim_of, class_factors, require_met
from avgbound_jax.tables.mixed.weighting import Estimate, rows_to_spend

_FEW_ROWS = 500  # A trial on fewer rows may mistake a column's type by chance.


class FittedVote(NamedTuple):
    """The `voters`, what the `spent` rows decided, and the `votes` on the counted rows."""

    voters: Voters
    features: tuple[Feature, ...]
    classes: Sequence[Any]
    spent: Integers
    votes: Votes
    certificates: Certificates
    notes: list[Note]


def fit_vote(
    plan: "Plan", source: Source, order: Integers, n_spent: int | None, max_votes: float = math.inf
) -> FittedVote:
    """Builds voters on the first `n_spent` units of `order`, and certifies them on the others.

    With None, more rows are spent for as long as the rows spent so far say that it pays. That
    needs a plan for an `Average`, which estimates its own error.
    """
    truth = np.unique(source.label.as_categories(), return_inverse=True)[1]
    survey = screening.Survey(source.columns, truth, source.groups, source.ignored)
    vouched = {*source.keep, *source.categorical}
    waived, _ = run_doubts(source.waive, vouched, repeated_ids=survey.repeated_ids())
    n_seen, lenient = 0, n_spent is None

    def first(n: int) -> tuple[Spent, Integers, list[Note]]:
        nonlocal n_seen
        if n < n_seen:
            raise RuntimeError("rows that were spent cannot be counted")
        n_seen = n
        return _spend(source, order[:n], plan.goal, lenient=lenient)

    def trial(n: int) -> Estimate | None:
        return plan.average(first(n)[0]).estimate

    if n_spent is None:
        n_spent = rows_to_spend(trial, len(order), delta=plan.delta)
    spent, labels, notes = first(n_spent)
    voters = plan.build(spent)
    if len(spent.labels) < _FEW_ROWS:
        # No more rows will be spent, so an unreadable cell now raises.
        _spend(source, order[:n_spent], plan.goal, lenient=False)
    features, rows = spent.frame.features, np.sort(source.rows_of(order[n_spent:])[0])
    classes = source.named(spent.classes)
    goal = _with_classes(plan.goal, classes, len(spent.classes), notes)
    frame = read_frame(features, source.columns, rows, source.raw)
    groups = None if source.groups is None else source.groups[rows]
    is_read = functools.partial(_is_read, voters, frame)
    checks = {"row_counter": survey.row_counter(is_read), "leaks": survey.label(is_read)}
    waived, caveats = run_doubts(waived, source.keep, **checks)
    if isinstance(voters, Average) and voters.reads_raw:
        caveats += run_doubts(waived, **voters.pool.checks(source, features))[1]
    votes = count_votes(voters, frame, labels[rows], classes, groups, max_votes)

    # Text that never repeats has no category, so only voters that read raw rows can see it.
    unseen = [x.name for x in features if x.kind == "category" and not x.categories]
    seen = frame.arrays.keys() - (unseen if frame.raw is None else ())
    screened = survey.screened(waived, [x for x in source.columns if x.name in seen])
    twins = without_seen(screened.twins, rows)
    votes = dataclasses.replace(votes, screened=screened._replace(twins=twins))
    found = tuple(
        dataclasses.replace(cert, caveats=(*cert.caveats, *caveats))
        for cert in plan.certify(votes, goal)
    )
    aside = np.delete(np.arange(len(labels)), rows)
    return FittedVote(voters, features, spent.classes, aside, votes, found, notes)


def _is_read(voters: Voters, frame: Frame, column: Column) -> bool:
    """Whether the voters depend on a column. `frame` holds the counted rows."""
    if frame.raw is None:
        return column.name in frame.arrays

    def predict(raw: Any) -> np.ndarray:
        return voters.choices(read_frame(frame.features, columns_of(raw), raw=raw))

    # The user's own estimator picks its columns from the raw table, whatever was left out.
    names = [each.name for each in columns_of(frame.take(slice(1)).raw)]
    return screening.changes_output(predict, frame.raw, names.index(column.name))


def _with_classes(goal: Goal, classes: Sequence[Any], n_seen: int, notes: list[Note]) -> Goal:
    """The goal with the first `n_seen` classes, those of the spent rows, where it lists none."""
    if any(risk.from_rows for risk in goal.risks) and (unseen := list(classes[n_seen:])):
        text = f"no row set aside is labelled {unseen[0]!r}, so the balanced error leaves that out"
        if n_seen < 2:
            raise ValueError(f"{text}, and one class is left: list the classes in the risk")
        notes.append(Note("classes", text))
    return goal.over(classes[:n_seen])


def _spend(
    source: Source, units: Integers, goal: Goal, *, lenient: bool
) -> tuple[Spent, Integers, list[Note]]:
    """What `units` alone decide, with every row's label in those terms and notes on the columns.

    If `lenient` and the rows are few, a column that its type cannot read is taken as categories.
    """
    rows, groups = source.rows_of(units)
    classes, labels = source.classes_of(rows)
    features, notes = [], []
    for column in source.columns:
        if column.is_absent(rows):
            continue
        if reason := column.name not in source.keep and screening.why_left_out(column, rows):
            notes.append(Note("keep", f"left out {column.name!r}, which {reason}"))
        else:
            feature = describe(column, rows, source.day_first)
            try:
                if lenient and len(rows) < _FEW_ROWS:
                    read(feature, column, rows)
            except CellError:
                feature = Feature(column.name, "category")
            features.append(feature)
            notes += misgivings(feature, column, rows)
    if not features:
        cause = f": {notes[0].text}" if notes else ""
        raise ValueError(f"no column is left to be a feature{cause}")
    frame = read_frame(features, source.columns, rows, source.raw)
    seen = source.named(classes)[: len(classes)]
    aim = aim_of(goal.over(seen), seen) if len(seen) > 1 else None
    return Spent(frame, labels[rows], classes, groups, aim), labels, notes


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

    pool: str | Callable[[Spent], Average] = "mixed"
    fraction: float | None = None
    n_cuts: int | None = None
    n_trees: int = N_TREES
    max_depth: int | None = None
    method: str | None = None
    prior_fraction: float | None = None
    goal: Goal = dataclasses.field(default_factory=Goal)
    delta: float = 0.05
    seed: int = 0

    def __post_init__(self) -> None:
        inputs.fraction("delta", self.delta)
        if not isinstance(self.n_trees, numbers.Integral) or self.n_trees < 1:
            raise ValueError(f"n_trees must be a whole number of 1 or more, got {self.n_trees!r}")
        if self.goal.target is not None and self.searches:
            raise ValueError(
                "a target needs a vote fixed in advance: any voters but stumps, with no method or "
                "prior fraction"
            )

    def fit(self, source: Source, max_votes: float = math.inf) -> FittedVote:
        """Splits the rows, builds the voters and certifies their vote. A missed target raises."""
        n_spent = self._n_spent(source)
        if self.pool in KINDS:  # The user's own estimators may refer to columns by position.
            columns = sorted(source.columns, key=lambda column: _name_order(column.name))
            source = dataclasses.replace(source, columns=columns)
        vote = fit_vote(self, source, split_order(source, self.seed), n_spent, max_votes)
        require_met(vote.certificates)
        return vote

    @property
    def searches(self) -> bool:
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

    def build(self, spent: Spent) -> Voters:
        if callable(self.pool) or self.pool == "mixed":
            return self.average(spent)
        n_cuts = _N_CUTS[self.pool] if self.n_cuts is None else self.n_cuts
        if self.pool == "stumps":
            return builders.build_stumps(spent, n_cuts=n_cuts)
        sizes = {"n_estimators": self.n_trees, "max_depth": self.max_depth}
        return builders.build_trees(spent, n_cuts=n_cuts, random_state=self.seed, **sizes)

    def average(self, spent: Spent) -> Average:
        """The mixed vote or the user's estimators, aimed at the goal."""
        found = self.pool(spent) if callable(self.pool) else builders.build_mixed(spent, self.seed)
        if spent.aim is not None:
            factors, estimate = class_factors(spent.aim, spent.labels, found.estimate, self.delta)
            found = found._replace(factors=factors, estimate=estimate)
        return found._replace(soft=self.goal.needs_leads)

    def certify(self, votes: Votes, goal: Goal) -> Certificates:
        if not self.searches:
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
    parts = re.split(r"([0-9]{1,18})", _text.fold(name))
    return [[int(part) if i % 2 else part for i, part in enumerate(parts)], name]
