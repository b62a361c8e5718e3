"""Voters that give open answers, perhaps several samples each, or none.

Only equality between the answers on one row matters, so each row's answers are numbered afresh. A
voter with several samples is a soft voter with their frequencies. An abstention counts as half a
vote for the true answer and half a vote for each rival, so it moves no lead and cannot win.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._types import Floats, Integers, Mask
from avgbound_jax.certificates import inputs
from avgbound_jax.certificates.votes.ballots import Rows, Votes
from avgbound_jax.risks import Risk

NO_SAMPLE, ABSTAINS, TRUE = -2, -1, 0
"""What `AnswerVotes.values` holds besides the rivals, which are numbered from 1 on each row."""


class AnswerVotes(Votes):
    """`values` is (m, M, samples). Every voter has a first sample, if only an abstention."""

    kind = "answer"

    @property
    def width(self) -> int:
        """M alone: the longest list of samples depends on the rows, and so must shape no prior."""
        return self.n_voters

    @property
    def tolerance(self) -> float:
        return super().tolerance * self.values.shape[2]

    def blocks(self) -> Iterator[slice]:
        return inputs.blocks(self.n_rows, self.values[0].size)

    def read(self, rows: Rows) -> NDArray[Any]:
        return self.values[rows]

    def losses(self, rows: Rows) -> Floats:
        return self._frequency(rows, self.values[rows] > TRUE)

    def backing(self, rows: Rows, rival: Integers) -> Floats:
        return self._frequency(rows, self.values[rows] == rival[:, None, None] + 1)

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
        samples, size = self.values[rows], self.n_classes - NO_SAMPLE
        each = weights / (samples != NO_SAMPLE).sum(2)
        cells = samples - NO_SAMPLE + size * np.arange(len(samples))[:, None, None]
        totals = np.bincount(cells.ravel(), each.repeat(samples.shape[2]), size * len(samples))
        return totals.astype(np.float64).reshape(-1, size)[:, 1:]

    def voter_errors(self, rows: Rows) -> Mask:
        samples = np.sort(self.values[rows], axis=2)
        places = np.arange(samples.shape[2])
        starts = np.where(np.diff(samples, prepend=NO_SAMPLE) != 0, places, 0)
        repeats = places + 1 - np.maximum.accumulate(starts, axis=2)
        return (samples == TRUE).sum(2) <= np.where(samples > TRUE, repeats, 0).max(2)

    def only(self, rows: Integers) -> Votes:
        some = super().only(rows)
        values = some.values[..., : (some.values != NO_SAMPLE).sum(2).max(initial=1)]
        return dataclasses.replace(some, values=values, n_classes=int(values.max(initial=1)) + 1)

    def checked_risks(self, risks: Sequence[Risk]) -> tuple[Risk, ...]:
        for risk in risks:
            if risk.by_class or risk.predicted is not None:
                raise ValueError(
                    f"{risk.name} needs classes that all rows share, and open answers have none: "
                    "for a fixed list of choices, use hard_votes or soft_votes"
                )
        return super().checked_risks(risks)

    def __repr__(self) -> str:
        sizes = "{} rows, {} voters, up to {} samples".format(*self.values.shape)
        return f"Votes(answer, {sizes}{f', {self.n_groups} groups' * (self.groups is not None)})"

    def _frequency(self, rows: Rows, chosen: Mask) -> Floats:
        """(rows, M): the fraction of samples that are `chosen`, where an abstention counts half."""
        samples = self.values[rows]
        return (chosen.sum(2) + (samples == ABSTAINS).sum(2) / 2) / (samples != NO_SAMPLE).sum(2)


def answer_votes(
    answers: Any, gold: ArrayLike, abstain: Any = None, *, groups: ArrayLike | None = None
) -> Votes:
    """Voters that give open answers, such as language models or their prompts.

    Answers are compared by equality alone, so put them in one form first. A voter's samples share
    its weight equally. That certifies a lower bound than making each sample a voter, and holds for
    a vote that draws its samples in the same way on new rows.

    Args:
        answers: (m, M) answers, or (m, M, samples). The lists of samples may differ in length.
            None or NaN is no sample, and a voter with no sample abstains.
        gold: (m,) the right answers.
        abstain: an answer that also abstains, such as "" or "unparsed". An abstention cannot win,
            and a row on which every voter abstains is an error.
        groups: as in `hard_votes`.

    Returns:
        The checked votes, for `certify`, `learn` and `verify`.

    >>> answers = [[["12", "12", "7"], ["7", None]], [[None], ["?", "3"]]]
    >>> answer_votes(answers, ["12", "3"], abstain="?").error([4, 1])
    0.0
    """
    truth = inputs.array("gold", inputs.same_rows("gold", gold, "answers", answers))
    table = _table(answers)
    if truth.shape != (len(table),):
        raise ValueError(f"gold must have one answer a row, {len(table)}, got shape {truth.shape}")
    if abstain in (true := inputs.distinct("gold", truth)):
        raise ValueError(f"gold holds {abstain!r}, which is the answer that abstains")
    votes, named = _numbered(table, truth.tolist(), abstain, inputs.voter_names(answers))
    given = {answer for row in named for answer in row[2:]}
    if given and not (votes.values == TRUE).any() and not _kinds(given) & _kinds(true):
        raise ValueError(
            f"gold ({inputs.examples(true)}) and answers ({inputs.examples(given)}) are never "
            "equal, since only one of them is text: give both in the same type"
        )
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
        (m,) answers, with `abstain` where no answer has any weight.

    >>> majority_answer([[["a", "b", "b"], "a"], [None, None]], [4, 1]).tolist()
    ['b', None]
    """
    table = _table(answers)
    votes, named = _numbered(table, [object()] * len(table), abstain, inputs.voter_names(answers))
    q = votes.checked_weights(weights)
    # No answer is true here, so that column wins only where all are 0.
    winners = votes.by_blocks(lambda rows: votes.totals(rows, q)[:, 1:].argmax(1))
    chosen = (row[1 + k] if k else abstain for row, k in zip(named, winners, strict=True))
    return np.fromiter(chosen, object, len(named))


def _table(answers: Any) -> list[Any]:
    """The rows, each a list with an entry for every voter."""
    inputs.require_concrete(answers)
    table = _listed(answers.to_numpy() if hasattr(answers, "to_numpy") else answers)
    rows = [_listed(row) for row in table] if isinstance(table, list) else []
    widths = {len(row) if isinstance(row, list) else 0 for row in rows}
    if len(widths) != 1 or 0 in widths:
        raise ValueError(
            "answers must have the non-empty shape (rows, voters) or (rows, voters, samples), with "
            "the same voters on every row; give None for a voter that did not answer"
        )
    return rows


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else getattr(value, "tolist", lambda: value)()


def _numbered(
    table: list[Any], gold: list[Any], abstain: Any, voter_names: inputs.Names
) -> tuple[AnswerVotes, list[list[Any]]]:
    """The votes, and for each row the answers that its numbers stand for, from `ABSTAINS` up."""
    lists, named = [], []
    for place, (row, truth) in enumerate(zip(table, gold, strict=True)):
        numbers = {abstain: ABSTAINS, truth: TRUE}
        for cell in map(_listed, row):
            samples = cell if isinstance(cell, list) else [cell]
            try:
                given = (x for x in samples if not inputs.is_missing(x))
                lists.append([numbers.setdefault(x, len(numbers) - 1) for x in given] or [ABSTAINS])
            except (TypeError, ValueError):
                raise TypeError(
                    f"an answer must be text or a number, but row {place} has {cell!r:.60}"
                ) from None
        named.append(list(numbers))
    lengths = np.array([len(samples) for samples in lists])
    values = np.full((len(lists), lengths.max()), NO_SAMPLE, "<i4")
    values[np.arange(lengths.max()) < lengths[:, None]] = [x for each in lists for x in each]
    values, labels = values.reshape(len(table), len(table[0]), -1), np.zeros(len(table), np.uint8)
    n_classes = int(values.max(initial=1)) + 1
    return AnswerVotes(values, labels, n_classes, None, voter_names=voter_names), named


def _kinds(answers: set[Any]) -> set[bool]:
    return {isinstance(answer, str) for answer in answers}
