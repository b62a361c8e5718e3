"""What the voters said on each row, and the one pass over the rows that counts it.

`AnyVotes` is all that `certify`, `learn` and `verify` ask of a kind of voter. `Votes` adds what the
methods for a finite pool count. Each of its voters divides one unit between the true class and the
rival classes, which are numbered from 0 on each row.
"""

import abc
import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._support import serial_blas
from avgbound_jax._types import Floats, Integers, Mask
from avgbound_jax.bounds import shares
from avgbound_jax.certificates import inputs
from avgbound_jax.certificates.replay import Fingerprint, digest
from avgbound_jax.risks import Label, Rate, Risk, plain_label, require_error_rate, require_in_sample

Rows = slice | Integers


class Screened(NamedTuple):
    """What the doubts made of some rows, which travels with their votes.

    Attributes:
        waived: the doubts that were switched off.
        twins: which rows are copies, as in `copies`; None if none is known to be.
        compared: whether the rows were compared already, so that their votes need not be.
        ids: columns that came with the votes and may be ids, by name, until they are judged.
    """

    waived: tuple[str, ...] = ()
    twins: Integers | None = None
    compared: bool = False
    ids: Mapping[str, Floats] | None = None


UNSCREENED = Screened()


@dataclass(frozen=True)
class Claim:
    """A vote to be bounded, and the terms on which that is done.

    Attributes:
        table: the table of shares.
        plan: the row of that table which divides `delta`, and so selects the methods.
        delta: the confidence parameter.
        prior: (M,) a prior that never saw the counted rows; empty unless the voters are a pool.
        weights: the vote's weights.
        details: what the methods must know of the vote besides, such as its counts.
        rate: what is bounded.
        grouped: whether the units are groups, whose losses are fractions.
        record: fields of `Evidence` that the certificate gets whichever method wins.
    """

    table: shares.ShareTable
    plan: str
    delta: float
    prior: Floats
    weights: Floats
    details: Mapping[str, Any] = field(default_factory=dict)
    rate: Rate = field(default_factory=Rate)
    grouped: bool = False
    record: Mapping[str, Any] = field(default_factory=dict)

    @property
    def shares(self) -> dict[str, float]:
        return self.table.shares(self.plan, self.delta)

    @property
    def sampling(self) -> dict[str, Any]:
        """How the units were gathered, as `counted_bound` takes it."""
        return {"grouped": self.grouped, "anytime": self.table.is_anytime}

    def about(self, weights: Floats, **details: Any) -> "Claim":
        """The same terms for another vote."""
        return dataclasses.replace(self, weights=weights, details=details)


class AnyVotes(abc.ABC):
    """Labelled rows as one kind of voter sees them. Each kind is a frozen dataclass.

    Attributes:
        kind: its name, by which `verify` finds its audit, and `learn` any search of its own.
        refusal: why calls that need a finite pool refuse this kind; None for such a pool.
        parameters: a digest of the parameters, if the voter is a trained model.
        divergence: ln(Q/P) at those parameters, if the caller gave Q and P.
        heldout: (m, M) booleans, True where a voter never saw a row; None if none saw any.
        groups: (m,) each row's group, numbered in order of first appearance; None for no groups.
        row_weights: (m,) what each row adds to a count, or weighs in a search; None is 1.
        screened: what the doubts made of the rows.
    """

    kind: ClassVar[str]
    refusal: str | None = None
    parameters: str | None = None
    divergence: float | None = None
    heldout: Mask | None = None
    groups: Integers | None = None
    row_weights: Floats | None = None
    screened: Screened = UNSCREENED

    @property
    @abc.abstractmethod
    def n_rows(self) -> int: ...

    @property
    def n_groups(self) -> int | None:
        """How many groups the rows form, or None if they were given none."""
        return None if self.groups is None else int(self.groups.max()) + 1

    @abc.abstractmethod
    def error(self, vote: Any, /) -> float:
        """The fraction of rows on which a vote errs or ties."""

    def fingerprint(self) -> str:
        """A digest of the votes, labels, mask and groups. Classes count only by sorted order."""
        fingerprint = Fingerprint()
        self.add_to(fingerprint)
        return fingerprint.hexdigest()

    @abc.abstractmethod
    def add_to(self, fingerprint: Fingerprint) -> None:
        """Adds all that a certificate depends on."""

    def blocks(self) -> Iterable[slice]:
        """Slices that cover the rows, each small enough to copy."""
        return [slice(None)]

    def features_of_rows(self) -> NDArray[Any] | None:
        """(m, d) the rows themselves, to find copies in; None if only their votes are known."""
        return None

    def checked_risks(self, risks: Sequence[Risk]) -> tuple[Risk, ...]:
        """The risks with all their classes named, once these votes are known to allow them."""
        require_error_rate(risks, f"for {self.kind} votes")
        return tuple(risks)

    @abc.abstractmethod
    def claim(self, vote: Any, prior: Any, delta: float, risk: Risk) -> Claim:
        """The claim for the vote and the prior that `certify` was given, once they are checked."""


ALL_ROWS = slice(None)


@dataclass(frozen=True, eq=False, repr=False)
class Votes(AnyVotes):
    """Voters' outputs on labelled rows, from `hard_votes` and the functions beside it.

    It reads the caller's array in place, so a memory-mapped one may be larger than memory. Do not
    change that array afterwards. The methods that take `rows` read one of the `blocks` at a time,
    and are what a certified bound counts with.

    Attributes:
        kind: "hard", "soft", "real" or "answer".
        values: the caller's array.
        labels: (m,) each row's class, as a place in `classes`.
        n_classes: how many classes the labels and the voters name.
        heldout: (m, M) booleans, True where a voter never saw a row; None if none saw any.
        voter_names: the columns of the DataFrame that the votes came from, if they did.
        class_names: each class as the caller gave it; None is 0 to C − 1.
        predicted: for `model_votes`, the model's `predict` as one voter, which `verify` needs.
        unlabelled: for `model_votes`, the votes on unlabelled rows, which `verify` needs.
    """

    values: NDArray[Any]
    labels: NDArray[Any]
    n_classes: int
    heldout: Mask | None = field()
    _: dataclasses.KW_ONLY
    voter_names: inputs.Names = None
    class_names: tuple[Any, ...] | None = None
    groups: Integers | None = None
    row_weights: Floats | None = None
    screened: Screened = UNSCREENED
    predicted: "Votes | None" = None
    unlabelled: "Votes | None" = None

    @property
    def n_rows(self) -> int:
        return len(self.labels)

    @property
    def n_voters(self) -> int:
        return self.values.shape[1]

    @property
    def classes(self) -> list[Label | None]:
        """Each class as a risk names it. Real votes with one label lack a name for the other."""
        names = range(self.n_classes) if self.class_names is None else self.class_names
        return [name if name is None else plain_label(name) for name in names]

    @property
    def width(self) -> int:
        """How many numbers a row holds."""
        return self.values[0].size

    @property
    def tolerance(self) -> float:
        """More than the rounding error of any weight or lead computed here."""
        return 8 * (self.width + 8) * float(np.finfo(np.float64).eps)

    def error(self, weights: ArrayLike | None = None) -> float:
        """The fraction of rows on which the vote errs or ties. No weights is the uniform vote."""
        return float(np.mean(self.leads(ALL_ROWS, self.checked_weights(weights)) <= self.tolerance))

    def margins(self, weights: ArrayLike | None = None) -> Floats:
        """(m,) values of 2f − 1, for the true class's weight f in the vote; ties are exactly 0."""
        q = self.checked_weights(weights)
        margins = self.by_blocks(lambda rows: np.clip(1 - 2 * (self.losses(rows) @ q), -1, 1))
        return np.where(abs(margins) <= self.tolerance, 0, margins)

    def outputs(self) -> Floats:
        """(m, M) margins of the single voters. With labels of 1 they feed the pure functions."""
        return self.by_blocks(lambda rows: np.clip(1 - 2 * self.losses(rows), -1, 1))

    def __repr__(self) -> str:
        sizes = f"{self.n_rows} rows, {self.n_voters} voters, {self.n_classes} classes"
        sizes += f", {self.n_groups} groups" * (self.groups is not None)
        return f"Votes({self.kind}, {sizes}{', out of bag' * (self.heldout is not None)})"

    def read(self, rows: Rows) -> NDArray[Any]:
        """The rows' values in canonical form: class numbers, or float64 with no negative zero."""
        return np.add(self.values[rows], 0.0, dtype=np.float64)

    @abc.abstractmethod
    def losses(self, rows: Rows) -> Floats:
        """(rows, M): what each voter gives to classes other than the true one."""

    def rivals(self, rows: Rows, weights: Floats) -> Floats:
        """(rows, rivals): each rival's weight in the vote. A row sums to its wrong weight."""
        return (self.losses(rows) @ weights)[:, None]

    def backing(self, rows: Rows, rival: Integers) -> Floats:
        """(rows, M): what each voter gives to one chosen rival a row."""
        return self.losses(rows)

    def voter_errors(self, rows: Rows) -> Mask:
        """(rows, M): where each voter alone errs or ties."""
        return 1 - 2 * self.losses(rows) <= self.tolerance

    def leads(self, rows: Rows, weights: Floats, of: int | None = None) -> Floats:
        """The true class's weight in the vote, or that `of` one class, less its strongest rival's.

        The vote errs where the true class's lead is within `tolerance` of 0, or below.
        """
        if of is not None:
            labels = np.broadcast_to(np.min_scalar_type(self.n_classes).type(of), self.n_rows)
            return dataclasses.replace(self, labels=labels).leads(rows, weights)
        return self.by_blocks(lambda some: leads(self.rivals(some, weights)), rows)

    def top_leads(self, rows: Rows, weights: Floats) -> Floats:
        """The top class's weight in the vote less the next one's."""

        def of_block(some: Rows) -> Floats:
            rivals = self.rivals(some, weights)
            second, top = np.partition(np.c_[rivals, 1 - rivals.sum(1)], -2, axis=1)[:, -2:].T
            return top - second

        return self.by_blocks(of_block, rows)

    def code(self, label: Label) -> int:
        """The place of a class in `classes`, or −1 for one that the votes do not know."""
        return self.codes.get(label, self.codes.get(None, -1))  # No name stands for any other.

    @functools.cached_property
    def codes(self) -> dict[Label | None, int]:
        return {name: place for place, name in reversed(list(enumerate(self.classes)))}

    def only(self, rows: Integers) -> "Votes":
        """A copy of some rows that knows nothing of the others, not even their classes."""
        return dataclasses.replace(
            self,
            values=self.values[rows],
            labels=self.labels[rows],
            heldout=None if self.heldout is None else self.heldout[rows],
            groups=None if self.groups is None else inputs.groups_for(self.groups[rows]),
            row_weights=None if self.row_weights is None else self.row_weights[rows],
            predicted=None,
            unlabelled=None,
            screened=self.screened._replace(twins=None, ids=None),
        )

    def having(self, classes: Iterable[Any] | None = None, groups: Any = None) -> Self:
        """The same votes with names for the classes' numbers, or with a group for each row."""
        votes = self if classes is None else dataclasses.replace(self, class_names=(*classes,))
        if groups is None:
            return votes
        codes = inputs.groups_for(groups, self.n_rows)
        inputs.require_whole_groups(self.heldout, codes)
        return dataclasses.replace(votes, groups=codes)

    def blocks(self) -> Iterator[slice]:
        return inputs.blocks(self.n_rows, self.width)

    def add_to(self, fingerprint: Fingerprint) -> None:
        fingerprint.add(f"labels of {self.n_voters} {self.kind} voters", self.labels.astype("<u4"))
        if self.groups is not None:
            fingerprint.add("groups", self.groups.astype("<u8"))
        for rows in self.blocks():
            fingerprint.add("values", self.read(rows))
            if self.heldout is not None:
                fingerprint.add("heldout", self.heldout[rows])

    def checked_risks(self, risks: Sequence[Risk]) -> tuple[Risk, ...]:
        for risk in risks:
            if self.heldout is not None:
                require_in_sample(risk)
            if risk.from_rows and self.groups is not None:
                raise ValueError(
                    f"with groups, {risk.name} needs its classes stated, because its shares of "
                    "delta must not depend on the labels: pass the list of classes"
                )
            if not risk.from_rows:
                _check_classes(risk, self)
        return tuple(with_classes(risk, self) for risk in risks)

    def claim(self, vote: Any, prior: Any, delta: float, risk: Risk) -> Claim:
        names, out_of_bag = self.voter_names, self.heldout is not None
        p = inputs.prior(inputs.by_voter("prior", prior, names), self.n_voters)
        q = p if vote is None else inputs.weights(inputs.by_voter("weights", vote, names), p)
        plan = shares.certify_plan(vote is not None, out_of_bag, risk)
        record = {"digest": digest(q), "out_of_bag": out_of_bag}
        grouped = self.groups is not None
        return Claim(shares.CURRENT, plan, delta, p, q, grouped=grouped, record=record)

    def by_blocks(
        self, function: Callable[[Rows], NDArray[Any]], rows: Rows = ALL_ROWS
    ) -> NDArray[Any]:
        """`function` of one block of rows, or of all of them, which it is given block by block."""
        if rows is not ALL_ROWS:
            return function(rows)
        return np.concatenate([function(block) for block in self.blocks()])

    def checked_weights(self, weights: ArrayLike | None, name: str = "weights") -> Floats:
        """(M,) weights that sum to 1, in the order of the voters. None is the uniform vote."""
        masses = np.ones(self.n_voters) if weights is None else weights
        masses = inputs.by_voter(name, masses, self.voter_names)
        return inputs.distribution(name, masses, self.n_voters)


def leads(rivals: Floats) -> Floats:
    """The true class's weight less its strongest rival's, from the (rows, rivals) weights."""
    return 1 - rivals.sum(1) - rivals.max(1)


def with_classes(risk: Risk, votes: Votes) -> Risk:
    """The risk with the classes that occur in the rows, if it reads them from there."""
    if not risk.from_rows:
        return risk
    names: list[Any] = votes.classes
    return dataclasses.replace(risk, classes=tuple(names[c] for c in np.unique(votes.labels)))


def _check_classes(risk: Risk, votes: Votes) -> None:
    """A class that never occurs has the bound 1, but one that must be a slip is refused."""
    names = votes.classes
    for label in risk.classes:
        if names.count(label) == 1:
            continue
        shown = ", ".join(repr(name) for name in names[:8] if name is not None)
        problem = f"{risk.name} names the class {label!r}, and the votes' classes are {shown}"
        problem += ", ..." * (len(names) > 8)
        complete = votes.kind != "hard" and None not in names
        if complete or inputs.loosely(label) in map(inputs.loosely, names):
            raise ValueError(f"{problem}: give one of them, in the same type and spelling")
        warnings.warn(f"{problem}: a class with no row has the bound 1", stacklevel=4)


def batches(votes: Any) -> Iterator[Any]:
    """Votes of any kind in one piece, or batches of rows, checked to be of the same pool."""
    if isinstance(votes, AnyVotes):
        yield votes
        return
    first = names = grouped = None
    is_stream = isinstance(votes, Iterable) and not hasattr(votes, "shape")
    for batch in map(one_batch, votes if is_stream else [votes]):
        form = batch.kind, batch.n_voters, batch.heldout is not None
        if first and (grouped or batch.groups is not None):
            raise ValueError("votes with groups must be in one piece: batches could split a group")
        grouped = batch.groups is not None
        if form != (first := first or form):
            raise ValueError(f"batches must agree in (kind, voters, heldout): {first} and {form}")
        if batch.voter_names and batch.voter_names != (names := names or batch.voter_names):
            raise ValueError("batches must have the same columns in the same order")
        yield batch
    if first is None:
        raise ValueError("votes has no rows: the batches are empty or already used up")


def is_pool(votes: Any) -> bool:
    """Whether these are the votes of a finite pool, in one piece."""
    return isinstance(votes, Votes) and votes.refusal is None


def one_batch(votes: Any) -> Votes:
    """The votes, once they are known to be of a finite pool and in one piece."""
    if not is_pool(votes):
        inputs.require_concrete(votes)
        cause = f": {votes.refusal}" if isinstance(votes, AnyVotes) else ""
        raise TypeError(
            "votes must come from hard_votes, soft_votes, real_votes or answer_votes, in one "
            f"batch (a memory-mapped array will do), got {type(votes).__name__}{cause}"
        )
    return votes


Sums = dict[str, Any]
_BLOCKS_A_TASK = 16


def tally(votes: AnyVotes, count: Callable[[Rows], Sums], rows: Integers | None = None) -> Sums:
    """The totals of `count` over `rows`, or all rows, a block at a time. Threads split the work."""
    pieces: list[Rows] = list(votes.blocks())
    if rows is not None:
        pieces = [rows[block] for block in pieces if len(rows[block])]
    tasks = [pieces[i : i + _BLOCKS_A_TASK] for i in range(0, len(pieces), _BLOCKS_A_TASK)]
    with serial_blas(), ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        if len(tasks) == 1:
            return add(map(count, pieces))
        return add(pool.map(lambda task: add(map(count, task)), tasks))


def add(parts: Iterable[Sums]) -> Sums:
    total: Sums = {}
    for part in parts:
        total = {name: np.add(total.get(name, 0), value) for name, value in part.items()}
    return total
