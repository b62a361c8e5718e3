"""The three kinds of voter in a finite pool, hard, soft and real, and their constructors."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._types import Floats, Integers, Mask
from avgbound_jax.certificates import inputs
from avgbound_jax.certificates.inputs import distinct, encode, examples, in_order, loosely
from avgbound_jax.certificates.votes import doubts
from avgbound_jax.certificates.votes.ballots import Rows, Votes, leads

_BITS_OF_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0).astype(np.float64)


@dataclass(frozen=True, eq=False, repr=False)
class HardVotes(Votes):
    """Each voter names one class. `_symbols` lists the values that stand for them, in order."""

    kind = "hard"
    _symbols: tuple[Any, ...]

    def read(self, rows: Rows) -> NDArray[Any]:
        return encode(self.values[rows], self._symbols)

    def voter_errors(self, rows: Rows) -> Mask:
        return self.read(rows) != self.labels[rows, None]

    def losses(self, rows: Rows) -> Floats:
        return self.voter_errors(rows).view(np.uint8).astype(np.float64)

    def rivals(self, rows: Rows, weights: Floats) -> Floats:
        if self.n_classes <= 2:
            return _weighted_bits(self.read(rows), self.labels[rows], weights)[:, None]
        choices = self.choices(rows)
        starts = np.arange(0, choices.size + 1, self.n_voters, dtype=np.int32)
        shape = len(choices), min(self.n_classes, self.n_voters + 1)
        entries = np.tile(weights, len(choices)), choices.ravel(), starts
        return scipy.sparse.csr_array(entries, shape).toarray()[:, 1:]  # Repeats add up.

    def backing(self, rows: Rows, rival: Integers) -> Floats:
        return (self.choices(rows) == rival[:, None] + 1).astype(np.float64)

    def only(self, rows: Integers) -> Votes:
        values, labels = self.read(rows), self.labels[rows]
        present = np.union1d(values, labels)
        classes, names = tuple(present.tolist()), self.classes
        return dataclasses.replace(
            cast(HardVotes, super().only(rows)),
            values=values,
            labels=present.searchsorted(labels),
            n_classes=len(classes),
            _symbols=classes,
            class_names=tuple(names[code] for code in classes),
        )

    def blocks(self) -> Iterator[slice]:
        """Two classes take a byte an entry, and threads wait less for each other on long blocks."""
        return inputs.blocks(self.n_rows, self.width // (16 if self.n_classes <= 2 else 1) + 16)

    def choices(self, rows: Rows) -> NDArray[np.int32]:
        """0 where a voter is right, and otherwise 1 plus its rival's number, which is below M."""
        choices = self.read(rows).astype(np.int32) - self.labels[rows, None].astype(np.int32)
        choices += (choices < 0) * np.int32(self.n_classes)
        if self.n_classes > self.n_voters + 1:
            order = choices.argsort(1)
            steps = np.diff(np.take_along_axis(choices, order, 1), prepend=0) > 0
            np.put_along_axis(choices, order, steps.cumsum(1), 1)
        return choices


def _weighted_bits(bits: NDArray[Any], labels: NDArray[Any], weights: Floats) -> Floats:
    """(bits != labels) @ weights, by looking up the weight of eight voters at a time."""
    packed = np.packbits(bits, axis=1) ^ (255 * labels.astype(np.uint8))[:, None]
    sums = np.append(weights, np.zeros(-len(weights) % 8)).reshape(-1, 8) @ _BITS_OF_BYTES
    # The allocator reuses one block of memory, where it would map two afresh for every call.
    places, found = np.empty((2, *packed.shape), np.int64)
    np.add(packed, np.arange(0, sums.size, 256), out=places)
    return np.einsum("ij->i", sums.take(places, out=found.view(np.float64), mode="clip"))


class SoftVotes(Votes):
    """Each voter gives every class a probability."""

    kind = "soft"

    def losses(self, rows: Rows) -> Floats:
        return self._others(rows).sum(2)

    def rivals(self, rows: Rows, weights: Floats) -> Floats:
        return weights @ self._others(rows)

    def backing(self, rows: Rows, rival: Integers) -> Floats:
        return np.take_along_axis(self._others(rows), rival[:, None, None], 2)[..., 0]

    def voter_errors(self, rows: Rows) -> Mask:
        others = self._others(rows)
        own_leads = leads(others.reshape(-1, others.shape[2]))
        return own_leads.reshape(others.shape[:2]) <= self.tolerance

    def _others(self, rows: Rows) -> Floats:
        """(rows, M, C): normalised probabilities, with the true class's set to 0."""
        chances = self.read(rows)
        chances /= chances.sum(2, keepdims=True)
        chances[np.arange(len(chances)), :, self.labels[rows]] = 0
        return chances


class RealVotes(Votes):
    """Each voter gives a number h in [-1, 1], which puts (1 + h)/2 on class 1."""

    kind = "real"

    def losses(self, rows: Rows) -> Floats:
        return 0.5 + (0.5 - self.labels[rows, None]) * self.read(rows)


SUM_TOLERANCE = 0.02  # Lets through a softmax computed in bfloat16.


def hard_votes(
    predictions: ArrayLike,
    labels: ArrayLike,
    *,
    heldout: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Votes:
    """Voters that each name a class. Any value that is not the row's label is a rival class.

    Args:
        predictions: (m, M) predicted labels of any kind: integers, strings, booleans.
        labels: (m,) true labels.
        heldout: (m, M) booleans, True where a voter never saw a row, for out-of-bag bounds.
        classes: every value that may occur. Only batches need it, where one may lack a class.
        groups: (m,) ids of any kind, where rows are not independent but groups of them are, such
            as a patient's. Bounds then count each group once. The voters saw no row of any group,
            except as `heldout` says, which must keep groups whole.

    Returns:
        The checked votes, for `certify`, `learn` and `verify`.

    >>> hard_votes([["cat", "cat", "dog"], ["dog", "cat", "cat"]], ["cat", "dog"]).error()
    0.5
    """
    values = inputs.array("predictions", predictions)
    truth = inputs.labels_for("predictions", predictions, values, labels, "voters")
    predicted, true = distinct("predictions", values), distinct("labels", truth)
    known = predicted | true
    if classes is not None:
        known = distinct("classes", inputs.array("classes", classes))
    if strays := (predicted | true) - known:
        raise ValueError(f"{examples(strays)} occur, but are not among classes ({examples(known)})")
    if classes is None and not predicted & true:
        raise ValueError(
            f"labels ({examples(true)}) and predictions ({examples(predicted)}) have no class in "
            "common: give both in the same type and spelling, or list them all in `classes`"
        )
    if classes is None:
        doubts.warn_of_codes(predicted, true)
        if (strays := predicted - true) and {*map(loosely, strays)} & {*map(loosely, true)}:
            some = values[rows := inputs.spread_rows(len(values), values.size)]
            row, voter = np.indices(some.shape).reshape(2, -1)
            remedy = "give both in one form, or list them all in `classes`"
            inputs.check_spelling(some.ravel(), truth[rows][row], voter, remedy)
    names = class_names = in_order(known)
    codes = encode(truth, names)
    if values.dtype.kind not in "biu":  # Too slow to encode on every pass.
        values, names = _encode_in_blocks(values, names), tuple(range(len(names)))
    mask, voters = inputs.mask_for(heldout, predictions, values), inputs.voter_names(predictions)
    votes = HardVotes(values, codes, len(names), mask, names, voter_names=voters)
    votes = doubts.with_index(votes, predictions, labels)
    return votes.having(class_names, inputs.same_rows("groups", groups, "predictions", predictions))


def soft_votes(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    heldout: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Votes:
    """Voters that give each class a probability. The vote picks the largest weighted mean.

    Args:
        probabilities: (m, M, C). Each voter's must sum to 1 within 0.02. The certificate is for
            the vote after each voter's are scaled to sum to 1, so scale them when you predict too.
        labels: (m,) true labels, all among `classes`.
        classes: the C labels that the last axis stands for; None is 0 to C − 1.
        heldout: as in `hard_votes`.
        groups: as in `hard_votes`.

    Returns:
        The checked votes.

    >>> soft_votes([[[0.9, 0.1], [0.4, 0.6]]], ["no"], classes=["no", "yes"]).error()
    0.0
    """
    values = inputs.numbers("probabilities", probabilities)
    truth = inputs.labels_for("probabilities", probabilities, values, labels, "voters", "classes")
    names = np.arange(values.shape[2]) if classes is None else inputs.array("classes", classes)
    if names.shape != values.shape[2:] or len(distinct("classes", names)) != len(names):
        raise ValueError(
            f"classes must name each of the {values.shape[2]} entries on the last axis of "
            f"probabilities once, got {names.tolist()}; the axes are (rows, voters, classes)"
        )
    true, known = distinct("labels", truth), set(names.tolist())
    if true - known:
        cause = "are not among" if true & known else "have no class in common with"
        raise ValueError(f"labels ({examples(true - known)}) {cause} classes ({examples(known)})")
    low, high = inputs.extremes("probabilities", values)
    if (is_far := max(-low, high - 1) > SUM_TOLERANCE) or low < 0:
        remedy = "apply a softmax if they are logits" if is_far else "clip rounding errors at 0"
        raise ValueError(
            f"probabilities must lie in the range [0, 1], got {low} to {high}: {remedy}"
        )
    for rows in inputs.blocks(len(values), values[0].size):
        sums = values[rows].sum(2, dtype=np.float64)
        if (off := abs(sums - 1) > SUM_TOLERANCE).any():
            raise ValueError(f"each voter's probabilities must sum to 1, got {sums[off][0]:.6g}")
    codes = encode(truth.astype(object), tuple(names.tolist()))
    votes = SoftVotes(values, codes, len(names), inputs.mask_for(heldout, probabilities, values))
    groups = inputs.same_rows("groups", groups, "probabilities", probabilities)
    return doubts.with_index(votes, probabilities, labels).having(names.tolist(), groups)


def real_votes(
    outputs: ArrayLike,
    labels: ArrayLike,
    *,
    positive: Any = None,
    heldout: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Votes:
    """Voters that give a number in [-1, 1] for two classes. The vote is the weighted sum's sign.

    Args:
        outputs: (m, M). Never rescaled, since a scale taken from these rows would void the bound.
        labels: (m,) true labels of at most two classes.
        positive: the label that positive outputs stand for; None is 1, for ±1 or 0/1 labels.
        heldout: as in `hard_votes`.
        groups: as in `hard_votes`.

    Returns:
        The checked votes.

    >>> real_votes([[0.5, -0.2], [0.3, -0.1]], ["spam", "ham"], positive="spam").error()
    0.5
    """
    values = inputs.numbers("outputs", outputs)
    truth = inputs.labels_for("outputs", outputs, values, labels, "voters")
    lowest, highest = inputs.extremes("outputs", values)
    if lowest < -1 or highest > 1:
        raise ValueError(
            f"outputs must lie in the range [-1, 1], got {lowest} to {highest}: divide by a limit "
            "stated in advance, or clip"
        )
    codes, mask = is_positive(truth, positive), inputs.mask_for(heldout, outputs, values)
    votes = RealVotes(values, codes, 2, mask, voter_names=inputs.voter_names(outputs))
    doubts.warn_of_probabilities(lowest, codes)
    negative = next(iter(truth[codes == 0]), None)
    names = negative, 1 if positive is None else positive
    votes = doubts.with_index(votes, outputs, labels)
    return votes.having(names, inputs.same_rows("groups", groups, "outputs", outputs))


def majority_vote(predictions: ArrayLike, weights: ArrayLike | None = None) -> NDArray[Any]:
    """The label with the most weight on each row. A certificate holds however ties are broken.

    Args:
        predictions: (m, M) predicted labels of any kind.
        weights: (M,) such as a certificate's; None is uniform.

    Returns:
        (m,) predicted labels.

    >>> majority_vote([["cat", "dog", "dog"]], [0.6, 0.2, 0.2]).tolist()
    ['cat']
    """
    values = inputs.array("predictions", predictions)
    inputs.require_axes("predictions", values, "voters")
    votes = against_first(values)
    named = dataclasses.replace(votes, voter_names=inputs.voter_names(predictions))
    q = named.checked_weights(weights)

    def winners(rows: Rows) -> NDArray[Any]:
        rivals = votes.rivals(rows, q)
        backers = votes.backing(rows, rivals.argmax(1))
        voter = np.where(rivals.max(1) > 1 - rivals.sum(1), backers.argmax(1), 0)
        return np.take_along_axis(values[rows], voter[:, None], 1)[:, 0]

    return votes.by_blocks(winners)


def against_first(predictions: NDArray[Any]) -> Votes:
    """Hard votes on rows that have no labels, where the first voter's choices take their place."""
    classes = np.fromiter(distinct("predictions", predictions), object)
    return hard_votes(predictions, predictions[:, 0], classes=classes)


def is_positive(labels: NDArray[Any], positive: Any) -> NDArray[np.uint8]:
    """1 where a label of two classes is `positive`, and 0 elsewhere."""
    true = distinct("labels", labels)
    if len(true) > 2:
        raise ValueError(f"labels must have two classes at most, got {examples(true)}")
    if positive is None and not (true <= {-1, 1} or true <= {0, 1}):
        raise ValueError(f"positive must say which of {examples(true)} positive outputs stand for")
    name = 1 if positive is None else np.asarray(positive).item()
    negative, is_text = true - {name}, any(isinstance(label, str) for label in true)
    if negative == true and (len(true) == 2 or isinstance(name, str) != is_text):
        raise ValueError(
            f"positive ({name!r}) and labels ({examples(true)}) have no class in common"
        )
    return (encode(labels.astype(object), (name, *negative)) == 0).view(np.uint8)


def _encode_in_blocks(values: NDArray[Any], classes: tuple[Any, ...]) -> NDArray[Any]:
    codes = np.empty(values.shape, np.min_scalar_type(len(classes)))
    for rows in inputs.blocks(*values.shape):
        codes[rows] = encode(values[rows], classes)
    return codes
