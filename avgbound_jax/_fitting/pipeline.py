"""The one way from a table to a certified vote, for the command line and the estimator.

The rows are shuffled. The first n are spent on the voters, and on everything that the voters rest
on: which columns are features, their types and categories, the classes, and n itself. The other
rows are then independent of the voters, and the certificate counts them. Where rows come in
groups, whole groups are shuffled, spent and counted in their place.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from avgbound_jax._certificates.votes.ballots import Screened, Votes
from avgbound_jax._certificates.votes.copies import without_seen
from avgbound_jax._doubts import waivers
from avgbound_jax._fitting import screening
from avgbound_jax._fitting.aim import aim_of, class_factors
from avgbound_jax._fitting.columns import CellError, Column, Note, columns_of
from avgbound_jax._fitting.counting import count_votes
from avgbound_jax._fitting.features import Feature, describe, doubts, read
from avgbound_jax._fitting.frame import Frame, read_frame
from avgbound_jax._fitting.goal import ERROR_RATE, Certificates, Goal
from avgbound_jax._fitting.mixed.spending import spend_rows
from avgbound_jax._fitting.mixed.weighting import Fitted
from avgbound_jax._fitting.source import Source
from avgbound_jax._fitting.voters import Average, Builder, Spent, Voters
from avgbound_jax._types import Integers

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
    source: Source,
    order: Integers,
    n_spent: int | None,
    build: Builder,
    certify: Callable[[Votes, Goal], Certificates],
    *,
    delta: float,
    goal: Goal = ERROR_RATE,
    max_votes: float = math.inf,
) -> FittedVote:
    """Builds voters on the first `n_spent` units of `order`, and certifies them on the others.

    With None, more rows are spent for as long as the rows spent so far say that it pays. That
    needs a builder of an `Average`, which estimates its own error.
    """
    truth = np.unique(source.label.as_categories(), return_inverse=True)[1]
    every = [*source.columns, *source.ignored]
    waived = screening.check_ids(every, waivers(source.waive), source.groups, source.keep, truth)
    stages: list[tuple[int, Spent, Integers, list[Note]]] = []

    def first(n: int) -> Spent:
        if stages and n < stages[-1][0]:
            raise RuntimeError("rows that were spent cannot be counted")
        stages[:] = [(n, *_spend(source, order[:n], goal, lenient=n_spent is None))]
        return stages[-1][1]

    def aimed(spent: Spent) -> Voters:
        found = build(spent)
        if not isinstance(found, Average):
            return found
        if spent.aim is not None:
            factors, estimate = class_factors(spent.aim, spent.labels, found.estimate, delta)
            found = found._replace(factors=factors, estimate=estimate)
        return found._replace(soft=goal.needs_leads)

    def try_out(spent: Spent) -> Fitted[Average]:
        average = cast(Average, aimed(spent))
        return Fitted(average, average.estimate)

    if n_spent is None:
        voters: Voters = spend_rows(first, len(order), try_out, delta=delta)[1]
    else:
        voters = aimed(first(n_spent))
    ((n, spent, labels, notes),) = stages
    if len(spent.labels) < _FEW_ROWS:  # These rows were the last, so what they refuse is refused.
        _spend(source, order[:n], goal, lenient=False)
    features, rows = spent.frame.features, np.sort(source.rows_of(order[n:])[0])
    classes = source.named(spent.classes)
    goal = _with_classes(goal, classes, len(spent.classes), notes)
    frame = read_frame(features, source.columns, rows, source.raw)
    groups = None if source.groups is None else source.groups[rows]
    caveats = []
    if source.check_pool and isinstance(voters, Average) and voters.reads_raw:
        caveats = source.check_pool(voters.pool, source, waived)
    votes = count_votes(voters, frame, labels[rows], classes, groups, max_votes)

    screened = _screened(source, voters, frame, truth, waived)
    twins = without_seen(screened.twins, rows)
    votes = dataclasses.replace(votes, _screened=screened._replace(twins=twins))
    found = tuple(
        dataclasses.replace(cert, caveats=(*cert.caveats, *caveats))
        for cert in certify(votes, goal)
    )
    aside = np.delete(np.arange(len(labels)), rows)
    return FittedVote(voters, features, spent.classes, aside, votes, found, notes)


def _screened(
    source: Source, voters: Voters, frame: Frame, labels: Integers, waived: Sequence[str]
) -> Screened:
    """The doubts about the columns that the voters read. `frame` holds the counted rows."""

    def is_read(column: Column) -> bool:
        if frame.raw is None:
            return column.name in frame.arrays
        # The user's own estimator picks its columns from the raw table, whatever was left out.
        names = [each.name for each in columns_of(frame.take(slice(1)).raw)]
        return screening.changes_output(predict, frame.raw, names.index(column.name))

    def predict(raw: Any) -> np.ndarray:
        return voters.choices(dataclasses.replace(frame, raw=raw))

    return screening.screen_table(
        source.columns,
        labels,
        waived=waived,
        groups=source.groups,
        keep=source.keep,
        is_read=is_read,
        compared=[column for column in source.columns if column.name in frame.arrays],
    )


def _with_classes(goal: Goal, classes: Sequence[Any], n_seen: int, notes: list[Note]) -> Goal:
    """The goal with the first `n_seen` classes, those of the spent rows, where it lists none."""
    if any(risk.from_rows for risk in goal.risks) and (unseen := list(classes[n_seen:])):
        text = f"no row set aside is labelled {unseen[0]!r}, so the balanced error leaves that out"
        if n_seen < 2:
            raise ValueError(f"{text}, and one class is left: list the classes in the risk")
        notes.append(Note("classes", f"{text}: list the classes in the risk to include it"))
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
            notes += doubts(feature, column, rows)
    if not features:
        raise ValueError(
            ": ".join(["no column is left to be a feature", *(n.text for n in notes[:1])])
        )
    frame = read_frame(features, source.columns, rows, source.raw)
    seen = source.named(classes)[: len(classes)]
    aim = aim_of(goal.over(seen), seen) if len(seen) > 1 else None
    return Spent(frame, labels[rows], classes, groups, aim), labels, notes
