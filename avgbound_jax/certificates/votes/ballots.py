"""What the voters said on each row, and the one pass over the rows that counts it.

Every kind of voter is seen the same way: on each row it divides one unit between the true class
and the rivals, which are numbered from 0 on that row.
"""

import abc
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._support import serial_blas
from avgbound_jax._types import Floats, Integers, Mask
from avgbound_jax.certificates import inputs
from avgbound_jax.certificates.replay import Fingerprint
from avgbound_jax.risks import Label, plain_label

Rows = slice | Integers


class Screened(NamedTuple):
    """What the doubts made of some rows, which travels with their votes.

    Attributes:
        waived: the doubts that were switched off.
        twins: which rows are copies, as in `copies`; None if none is known to be.
        compared: whether the rows were compared already, so that their votes need not be.
    """

    waived: tuple[str, ...] = ()
    twins: Integers | None = None
    compared: bool = False


UNSCREENED = Screened()


@dataclass(frozen=True, eq=False, repr=False)
class Votes(abc.ABC):
    """Voters' outputs on labelled rows, from `hard_votes`, `soft_votes` or `real_votes`.

    It reads the caller's array in place, so a memory-mapped one may be larger than memory. Do not
    change that array afterwards.

    Attributes:
        kind: "hard", "soft" or "real".
        n_classes: how many classes the labels and the voters name.
        heldout: (m, M) booleans, True where a voter never saw a row; None if none saw any.
    """

    kind: ClassVar[str]
    _values: NDArray[Any]
    _labels: NDArray[Any]
    n_classes: int
    heldout: Mask | None
    _names: inputs.Names = field(default=None, kw_only=True)
    # Each class as the user spelled it; None is 0 to C − 1.
    _class_names: tuple[Any, ...] | None = field(default=None, kw_only=True)
    # Each row's group, numbered in order of first appearance.
    _groups: Integers | None = field(default=None, kw_only=True)
    # What each row adds to a count, or weighs in a search; None is 1.
    _row_weights: Floats | None = field(default=None, kw_only=True)
    # `model_votes` adds what `verify` needs for a model's certificate: its `predict` as one voter,
    # or the votes on unlabelled rows.
    _predicted: "Votes | None" = field(default=None, kw_only=True)
    _unlabelled: "Votes | None" = field(default=None, kw_only=True)
    _screened: Screened = field(default=UNSCREENED, kw_only=True)

    @property
    def n_rows(self) -> int:
        return len(self._labels)

    @property
    def n_voters(self) -> int:
        return self._values.shape[1]

    @property
    def n_groups(self) -> int | None:
        """How many groups the rows form, or None if they were given none."""
        return None if self._groups is None else int(self._groups.max()) + 1

    def error(self, weights: ArrayLike | None = None) -> float:
        """The fraction of rows on which the vote errs or ties. No weights is the uniform vote."""
        q = self._weights(weights)
        return float(self._map(lambda rows: self._errs(self._rivals(rows, q))).mean())

    def margins(self, weights: ArrayLike | None = None) -> Floats:
        """(m,) values of 2f − 1, for the true class's weight f in the vote; ties are exactly 0."""
        q = self._weights(weights)
        margins = self._map(lambda rows: np.clip(1 - 2 * (self._losses(rows) @ q), -1, 1))
        return np.where(abs(margins) <= self._tolerance, 0, margins)

    def outputs(self) -> Floats:
        """(m, M) margins of the single voters. With labels of 1 they feed the pure functions."""
        return self._map(lambda rows: np.clip(1 - 2 * self._losses(rows), -1, 1))

    def fingerprint(self) -> str:
        """A digest of the votes, labels, mask and groups. Classes count only by sorted order."""
        fingerprint = Fingerprint()
        self._add_to(fingerprint)
        return fingerprint.hexdigest()

    def __repr__(self) -> str:
        sizes = f"{self.n_rows} rows, {self.n_voters} voters, {self.n_classes} classes"
        sizes += f", {self.n_groups} groups" * (self._groups is not None)
        return f"Votes({self.kind}, {sizes}{', out of bag' * (self.heldout is not None)})"

    def _read(self, rows: Rows) -> NDArray[Any]:
        """The rows' values in canonical form: class numbers, or float64 with no negative zero."""
        return np.add(self._values[rows], 0.0, dtype=np.float64)

    @abc.abstractmethod
    def _losses(self, rows: Rows) -> Floats:
        """(rows, M): what each voter gives to classes other than the true one."""

    def _rivals(self, rows: Rows, weights: Floats) -> Floats:
        """(rows, rivals): each rival's weight in the vote."""
        return (self._losses(rows) @ weights)[:, None]

    def _backing(self, rows: Rows, rival: Integers) -> Floats:
        """(rows, M): what each voter gives to one chosen rival a row."""
        return self._losses(rows)

    def _voter_errors(self, rows: Rows) -> Mask:
        """(rows, M): where each voter alone errs or ties."""
        return 1 - 2 * self._losses(rows) <= self._tolerance

    @property
    def _width(self) -> int:
        """How many numbers a row holds."""
        return self._values[0].size

    @property
    def _tolerance(self) -> float:
        """More than the rounding error of any weight or lead computed here."""
        return 8 * (self._width + 8) * float(np.finfo(np.float64).eps)

    def _errs(self, rivals: Floats) -> Mask:
        return leads(rivals) <= self._tolerance

    def _only(self, rows: Integers) -> "Votes":
        """A copy of some rows that knows nothing of the others, not even their classes."""
        return dataclasses.replace(
            self,
            _values=self._values[rows],
            _labels=self._labels[rows],
            heldout=None if self.heldout is None else self.heldout[rows],
            _groups=None if self._groups is None else inputs.groups_for(self._groups[rows]),
            _row_weights=None if self._row_weights is None else self._row_weights[rows],
            _predicted=None,
            _unlabelled=None,
            _screened=self._screened._replace(twins=None),
        )

    def _with(self, classes: Iterable[Any] | None = None, groups: Any = None) -> "Votes":
        """The same votes with names for the classes' numbers, or with a group for each row."""
        votes = self if classes is None else dataclasses.replace(self, _class_names=(*classes,))
        if groups is None:
            return votes
        codes = inputs.groups_for(groups, self.n_rows)
        inputs.require_whole_groups(self.heldout, codes)
        return dataclasses.replace(votes, _groups=codes)

    @property
    def _spelled(self) -> list[Label | None]:
        """Each class as a risk names it. Real votes with one label lack a name for the other."""
        names = range(self.n_classes) if self._class_names is None else self._class_names
        return [name if name is None else plain_label(name) for name in names]

    def _code(self, label: Label) -> int:
        """The number of a class, or −1 for one that the votes do not know."""
        names = self._spelled
        name = label if label in names else None  # A class without a name is any other label.
        return names.index(name) if name in names else -1

    def _leads_of(self, code: int, rows: Rows, weights: Floats) -> Floats:
        """One class's weight in the vote less its strongest rival's."""
        labels = np.broadcast_to(np.min_scalar_type(self.n_classes).type(code), self.n_rows)
        return leads(dataclasses.replace(self, _labels=labels)._rivals(rows, weights))

    def _top_leads(self, rows: Rows, weights: Floats) -> Floats:
        """The top class's weight in the vote less the next one's."""
        rivals = self._rivals(rows, weights)
        second, top = np.partition(np.c_[rivals, 1 - rivals.sum(1)], -2, axis=1)[:, -2:].T
        return top - second

    def _blocks(self) -> Iterator[slice]:
        return inputs.blocks(self.n_rows, self._width)

    def _map(self, function: Callable[[slice], NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate([function(rows) for rows in self._blocks()])

    def _weights(self, weights: ArrayLike | None) -> Floats:
        masses = np.ones(self.n_voters) if weights is None else weights
        return inputs.distribution("weights", self._by_voter("weights", masses), self.n_voters)

    def _by_voter(self, name: str, value: Any) -> Any:
        return inputs.by_voter(name, value, self._names)

    def _add_to(self, fingerprint: Fingerprint) -> None:
        fingerprint.add(f"labels of {self.n_voters} {self.kind} voters", self._labels.astype("<u4"))
        if self._groups is not None:
            fingerprint.add("groups", self._groups.astype("<u8"))
        for rows in self._blocks():
            fingerprint.add("values", self._read(rows))
            if self.heldout is not None:
                fingerprint.add("heldout", self.heldout[rows])


def leads(rivals: Floats) -> Floats:
    """The true class's weight less its strongest rival's. The vote errs where that is 0 or less."""
    return 1 - rivals.sum(1) - rivals.max(1)


def batches(votes: Votes | Iterable[Votes]) -> Iterator[Votes]:
    """The votes as one or more batches of rows, checked to be of the same voters."""
    single = isinstance(votes, Votes) or hasattr(votes, "shape") or not isinstance(votes, Iterable)
    first = names = grouped = None
    given: Any = [votes] if single else votes
    for batch in map(one_batch, given):
        form = batch.kind, batch.n_voters, batch.heldout is not None
        if first and (grouped or batch._groups is not None):
            raise ValueError("votes with groups must be in one piece: batches could split a group")
        grouped = batch._groups is not None
        if form != (first := first or form):
            raise ValueError(f"batches must agree in (kind, voters, heldout): {first} and {form}")
        if batch._names and batch._names != (names := names or batch._names):
            raise ValueError("batches must have the same columns in the same order")
        yield batch
    if first is None:
        raise ValueError("votes has no rows: the batches are empty or already used up")


def one_batch(votes: Any) -> Votes:
    if not isinstance(votes, Votes):
        inputs.require_concrete(votes)
        raise TypeError(
            "votes must come from hard_votes, soft_votes or real_votes, in one batch "
            f"(a memory-mapped array will do), got {type(votes).__name__}"
        )
    return votes


Sums = dict[str, Any]
_BLOCKS_A_TASK = 16


def tally(votes: Any, count: Callable[[Rows], Sums], rows: Integers | None = None) -> Sums:
    """The totals of `count` over `rows`, or all rows, a block at a time. Threads split the work."""
    pieces: list[Rows] = list(votes._blocks())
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
