"""Voters that give open answers, perhaps several samples each, or none.

Only equality between the answers on one row matters, so each row's answers are numbered afresh. A
voter with several samples is a soft voter with their frequencies. An abstention counts as half a
vote for the true answer and half a vote for each rival, so it moves no lead and cannot win.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray
from scipy import special

from avgbound_jax._types import Floats, Integers, Mask
from avgbound_jax.certificates import inputs
from avgbound_jax.certificates.votes import doubts, units
from avgbound_jax.certificates.votes.ballots import Rows, Votes
from avgbound_jax.risks import Risk

NO_SAMPLE, ABSTAINS, TRUE = -2, -1, 0
"""The numbers of the samples that are no rivals. Rivals are numbered from 1 on each row."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class AnswerVotes(Votes):
    """A cell is one voter's samples on one row. It has a first sample, if only an abstention.

    Attributes:
        values: (m, M) digests of each cell's answers and gold, by which copies are found.
        samples: the numbers of all the samples, cell after cell.
        starts: (m,) where each row begins in `samples`.
        lengths: (m, M) how many samples each cell has.
        longest: the largest of those.
    """

    kind = "answer"
    samples: NDArray[np.int32]
    starts: Integers
    lengths: Integers
    longest: int

    @property
    def tolerance(self) -> float:
        return super().tolerance * self.longest

    def blocks(self) -> Iterator[slice]:
        return inputs.blocks(self.n_rows, self.n_voters * self.longest)

    def read(self, rows: Rows) -> NDArray[Any]:
        """(rows, M, longest): the samples' numbers, padded with `NO_SAMPLE`."""
        samples, lengths = self._cells(rows)
        padded = np.full((*lengths.shape, self.longest), NO_SAMPLE, "<i4")
        padded.put(_spans(self.longest * np.arange(lengths.size), lengths.ravel()), samples)
        return padded

    def losses(self, rows: Rows) -> Floats:
        samples, lengths = self._cells(rows)
        return _frequency(samples > TRUE, samples, lengths)

    def backing(self, rows: Rows, rival: Integers) -> Floats:
        samples, lengths = self._cells(rows)
        return _frequency(samples == rival.repeat(lengths.sum(1)) + 1, samples, lengths)

    def rivals(self, rows: Rows, weights: Floats) -> Floats:
        """Each rival that has weight, or else one empty rival, gains half the abstaining weight.

        The wrong weight gains that half only once, so a last column takes the surplus back.
        """
        abstaining, _, rivals = np.split(self.totals(rows, weights), [1, 2], axis=1)
        stands = rivals > 0
        stands[:, 0] |= ~stands.any(1)
        surplus = stands.sum(1, keepdims=True) - 1
        return np.hstack([rivals + stands * abstaining / 2, -surplus * abstaining / 2])

    def totals(self, rows: Rows, weights: Floats) -> Floats:
        """(rows, 1 + C): the weight that abstains, that of the true answer, and the rivals'."""
        (samples, lengths), size = self._cells(rows), self.n_classes - ABSTAINS
        places = samples + (size * np.arange(len(lengths)) - ABSTAINS).repeat(lengths.sum(1))
        each = (weights / lengths).repeat(lengths.ravel())
        return np.bincount(places, each, size * len(lengths)).astype(np.float64).reshape(-1, size)

    def voter_errors(self, rows: Rows) -> Mask:
        samples, lengths = self._cells(rows)
        cells, most = _runs(lengths), np.zeros(lengths.size, int)
        rivals, counts = np.unique_counts((cells * self.n_classes + samples)[samples > TRUE])
        np.maximum.at(most, rivals // self.n_classes, counts)
        right = np.bincount(cells[samples == TRUE], minlength=lengths.size)
        return (right <= most).reshape(lengths.shape)

    def only(self, rows: Integers) -> Votes:
        samples, lengths = self._cells(rows)
        return dataclasses.replace(cast(AnswerVotes, super().only(rows)), **_laid(samples, lengths))

    def checked_risks(self, risks: Sequence[Risk]) -> tuple[Risk, ...]:
        for risk in risks:
            if risk.by_class or risk.predicted is not None:
                raise ValueError(
                    f"{risk.name} needs classes that all rows share, and open answers have none: "
                    "for a fixed list of choices, use hard_votes or soft_votes"
                )
        return super().checked_risks(risks)

    def __repr__(self) -> str:
        sizes = f"{self.n_rows} rows, {self.n_voters} voters, up to {self.longest} samples"
        return f"Votes(answer, {sizes}{f', {self.n_groups} groups' * (self.groups is not None)})"

    def _cells(self, rows: Rows) -> tuple[NDArray[np.int32], Integers]:
        """The samples of some rows, and the lengths of their cells."""
        starts, lengths = self.starts[rows], self.lengths[rows]
        if isinstance(rows, slice) and rows.step is None and len(starts):
            return self.samples[starts[0] : starts[-1] + lengths[-1].sum()], lengths
        return self.samples[_spans(starts, lengths.sum(1))], lengths


def answer_votes(
    answers: Any,
    gold: ArrayLike,
    abstain: Any = None,
    *,
    groups: ArrayLike | None = None,
    exact: bool = False,
) -> Votes:
    """Voters that give open answers, such as language models or their prompts.

    Answers are compared by equality alone, so put them in one form first. A voter's samples share
    its weight equally. That certifies a lower bound than making each sample a voter, and holds for
    a vote that draws its samples in the same way on new rows.

    Args:
        answers: (m, M) answers, or (m, M, samples). The lists of samples may differ in length.
            None or NaN is no sample, and a voter with no sample abstains.
        gold: (m,) the right answers.
        abstain: an answer that also abstains, such as "", or a list of them. An abstention cannot
            win, and a row on which every voter abstains is an error.
        groups: as in `hard_votes`, such as the ids of questions that were asked more than once.
        exact: whether an answer is meant to be wrong if it differs from the gold only in type or
            spelling. Otherwise a few such answers give a warning, and many are refused.

    Returns:
        The checked votes, for `certify`, `learn` and `verify`.

    >>> answers = [[["12", "12", "7"], ["7", None]], [[""], ["?", "3"]]]
    >>> answer_votes(answers, ["12", "3"], abstain=["?", ""]).error([4, 1])
    0.0
    """
    truth = inputs.array("gold", inputs.same_rows("gold", gold, "answers", answers))
    table, marks = _table(answers), _marks(abstain)
    if truth.shape != (len(table),):
        raise ValueError(f"gold must have one answer a row, {len(table)}, got shape {truth.shape}")
    if both := inputs.distinct("gold", truth).intersection(marks):
        raise ValueError(f"gold holds {inputs.examples(both)}, which is the answer that abstains")
    parts = (_numbered(table[rows], truth[rows].tolist(), marks)[:3] for rows in _blocks(table))
    digests, samples, lengths = map(np.concatenate, zip(*parts, strict=True))
    votes = _votes(digests, samples, lengths, inputs.voter_names(answers))
    if not inputs.flag("exact", exact):
        rows = inputs.spread_rows(len(table), len(votes.samples))
        _, samples, lengths, said = _numbered(table[rows], truth[rows].tolist(), marks)
        row, voter = np.divmod(_runs(lengths)[samples != ABSTAINS], votes.n_voters)
        remedy = "give both in one form, or pass exact=True if such answers are wrong"
        inputs.check_spelling(said[samples != ABSTAINS], truth[rows][row], voter, remedy)
    votes = doubts.with_index(votes, answers, gold)
    if groups is None and (twins := _questions(votes, truth)) is not None:
        screened = votes.screened._replace(twins=twins, compared=True)
        return dataclasses.replace(votes, screened=screened)
    return votes.having(groups=inputs.same_rows("groups", groups, "answers", answers))


def majority_answer(
    answers: Any, weights: ArrayLike | None = None, abstain: Any = None
) -> NDArray[np.object_]:
    """The answer with the most weight on each row, by the vote that `answer_votes` certifies.

    Args:
        answers: as for `answer_votes`, from the same voters.
        weights: (M,) such as a certificate's; None is uniform.
        abstain: as for `answer_votes`.

    Returns:
        (m,) answers, with `abstain`, or the first of its list, where no answer has any weight.

    >>> majority_answer([[["a", "b", "b"], "a"], [None, None]], [4, 1]).tolist()
    ['b', None]
    """
    table, marks = _table(answers), _marks(abstain)

    def winners(some: Any) -> NDArray[np.object_]:
        digests, samples, lengths, said = _numbered(some, [object()] * len(some), marks)
        votes = _votes(digests, samples, lengths, inputs.voter_names(answers))
        q = votes.checked_weights(weights)
        # No answer is true here, so that column wins only where all are 0.
        best = votes.by_blocks(lambda rows: votes.totals(rows, q)[:, 1:].argmax(1))
        rows, chosen = _runs(lengths.sum(1)), np.full(len(some), marks[0], object)
        chosen[rows[samples == best[rows]]] = said[samples == best[rows]]
        return chosen

    return np.concatenate([winners(table[rows]) for rows in _blocks(table)])


def _marks(abstain: Any) -> list[Any]:
    """The answers that abstain. None is among them if there is no other."""
    marks = list(inputs.in_order({*abstain})) if isinstance(abstain, set | frozenset) else abstain
    return _samples(marks) or [None]


def _samples(cell: Any) -> list[Any]:
    listed = cell.tolist() if hasattr(cell, "tolist") else cell
    return list(listed) if isinstance(listed, list | tuple) else [listed]


def _table(answers: Any) -> Any:
    """An array of (rows, voters, samples), or else a sequence of rows of one length."""
    inputs.require_concrete(answers)
    table = answers.to_numpy() if hasattr(answers, "to_numpy") else answers
    if hasattr(table, "shape"):
        table = np.asanyarray(table)
        if table.size and (table.ndim == 3 or (table.ndim == 2 and table.dtype != object)):
            return table.reshape(*table.shape[:2], -1)
        table = list(table) if table.ndim else None
    rows = table if isinstance(table, list | tuple) else []
    widths = {len(row) if isinstance(row, list | tuple) or np.ndim(row) else 0 for row in rows}
    if len(widths) != 1 or 0 in widths:
        raise ValueError(
            "answers must have the non-empty shape (rows, voters) or (rows, voters, samples), with "
            "the same voters on every row; give None for a voter that did not answer"
        )
    return rows


def _blocks(table: Any) -> Iterator[slice]:
    width = table[0].size if isinstance(table, np.ndarray) else 8 * len(table[0])
    return inputs.blocks(len(table), width)


def _coded(table: Any, places: dict[Any, int]) -> tuple[Integers, Integers]:
    """Each sample's place in a dictionary that adds any new key, and each cell's length."""
    if isinstance(table, np.ndarray):
        flat, lengths = table.ravel().tolist(), np.full(table.shape[:2], table.shape[2])
    else:
        cells = [x if type(x) is list else _samples(x) for row in table for x in _samples(row)]
        flat = list(itertools.chain.from_iterable(cells))
        lengths = np.fromiter(map(len, cells), np.int64).reshape(len(table), -1)
    rest = iter(flat)
    try:
        return np.fromiter(map(places.__getitem__, rest), np.int64, len(flat)), lengths
    except TypeError:
        odd = flat[-1 - sum(1 for _ in rest)]
        raise TypeError(f"an answer must be text or a number, got {odd!r:.60}") from None


def _numbered(table: Any, gold: list[Any], marks: list[Any]) -> tuple[Any, ...]:
    """The cells' digests, the samples' numbers, the cells' lengths, and the samples as given."""
    silent = {mark: 0 for mark in marks if not inputs.is_missing(mark)}
    places = collections.defaultdict(itertools.count(1).__next__, silent)
    (codes, lengths), true = _coded(table, places), np.array([places[answer] for answer in gold])
    names = np.fromiter([None, *itertools.islice(places, len(silent), None)], object)
    missing = np.array([False, *map(inputs.is_missing, names[1:])])
    if missing.any() or not lengths.all():
        kept = ~missing[codes]
        counts = np.bincount(_runs(lengths)[kept], minlength=lengths.size)
        codes = np.insert(codes[kept], counts.cumsum()[counts == 0], 0)
        lengths = counts.clip(1).reshape(lengths.shape)

    rows, samples = _runs(lengths.sum(1)), np.where(codes, np.int32(TRUE), np.int32(ABSTAINS))
    wrong = np.flatnonzero((codes != true[rows]) & (codes > 0))
    keys = rows[wrong] * len(names) + codes[wrong]
    rivals, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    # A row's rivals are numbered in order of first appearance, after all those of earlier rows.
    ranks = np.bincount(firsts).cumsum()[firsts]
    earlier = rivals.searchsorted(len(names) * np.arange(len(true)))
    samples[wrong] = (ranks - earlier[rivals // len(names)])[which]

    texts = (str(name).encode(errors="replace") for name in names)
    hashes = np.fromiter(map(xxhash.xxh32_intdigest, texts), np.uint32)
    sums = np.add.reduceat(hashes[codes], _starts(lengths).ravel(), dtype=np.uint32)
    return sums.reshape(lengths.shape) + 2 * hashes[true, None], samples, lengths, names[codes]


def _votes(digests: Any, samples: Any, lengths: Integers, names: inputs.Names) -> AnswerVotes:
    labels = np.zeros(len(digests), np.uint8)
    return AnswerVotes(digests, labels, heldout=None, voter_names=names, **_laid(samples, lengths))


def _laid(samples: NDArray[np.int32], lengths: Integers) -> dict[str, Any]:
    """The fields of `AnswerVotes` that follow from the samples."""
    sizes = {"n_classes": int(samples.max(initial=1)) + 1, "longest": int(lengths.max(initial=1))}
    return {"samples": samples, "starts": _starts(lengths.sum(1)), "lengths": lengths, **sizes}


def _questions(votes: AnswerVotes, gold: NDArray[Any]) -> Integers | None:
    """The twins of a log that asks each question k times, even if the answers then differ.

    In such a log too many golds occur just k times, and the rows of one gold are alike in their
    losses, by an analysis of variance. Those with the nearest losses are taken as one question.
    """
    golds = inputs.groups_for(gold)
    if (size := units.repetition(counts := np.bincount(golds))) == 1:
        return None
    losses = votes.by_blocks(votes.losses).mean(1)
    means = (np.bincount(golds, losses) / counts)[golds]
    spread = means.var() / losses.var() if np.ptp(losses) else 1
    between, within = len(counts) - 1, len(gold) - len(counts)  # Degrees of freedom.
    if special.betaincc(between / 2, within / 2, min(spread, 1)) > 1e-3:
        return None
    places = np.lexsort([votes.values.sum(1), losses, golds]).argsort()
    return units.row_numbers([golds, (places - _starts(counts)[golds]) // size])


def _starts(lengths: Integers) -> Integers:
    return lengths.cumsum().reshape(lengths.shape) - lengths


def _runs(lengths: Integers) -> Integers:
    """For runs of these lengths, laid end to end, the run that each place is in."""
    return np.arange(lengths.size).repeat(lengths.ravel())


def _spans(starts: Integers, lengths: Integers) -> Integers:
    """The places from each start, as many as its length."""
    return np.arange(lengths.sum()) + (starts - _starts(lengths)).repeat(lengths)


def _frequency(chosen: Mask, samples: NDArray[np.int32], lengths: Integers) -> Floats:
    """(rows, M): the fraction of samples that are `chosen`, where an abstention counts half."""
    halves = 2 * chosen.view(np.uint8) + (samples == ABSTAINS)
    sums = np.add.reduceat(halves, _starts(lengths).ravel(), dtype=np.int64)
    return sums.reshape(lengths.shape) / (2 * lengths)
