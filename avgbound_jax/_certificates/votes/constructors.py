"""Checked ways to say what the voters said."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._certificates import inputs
from avgbound_jax._certificates.votes import arguments, doubts, frames
from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._certificates.votes.classes import distinct, encode, examples, in_order
from avgbound_jax._certificates.votes.kinds import HardVotes, RealVotes, SoftVotes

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
    truth = arguments.labels_for("predictions", predictions, values, labels, "voters")
    predicted, true = distinct("predictions", values), distinct("labels", truth)
    known = (
        predicted | true
        if classes is None
        else distinct("classes", inputs.array("classes", classes))
    )
    if strays := (predicted | true) - known:
        raise ValueError(f"{examples(strays)} occur, but are not among classes ({examples(known)})")
    if classes is None and not predicted & true:
        raise ValueError(
            f"labels ({examples(true)}) and predictions ({examples(predicted)}) have no class in "
            "common: give both in the same type and spelling, or list them all in `classes`"
        )
    if classes is None:
        doubts.warn_of_codes(predicted, true)
    names = spelled = in_order(known)
    codes = encode(truth, names)
    if values.dtype.kind not in "biu":  # Too slow to encode on every pass.
        values, names = _encode_in_blocks(values, names), tuple(range(len(names)))
    mask, voters = arguments.mask_for(heldout, predictions, values), frames.voter_names(predictions)
    votes = HardVotes(values, codes, len(names), mask, names, _names=voters)
    return votes._with(spelled, frames.same_rows("groups", groups, "predictions", predictions))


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
    truth = arguments.labels_for(
        "probabilities", probabilities, values, labels, "voters", "classes"
    )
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
    arguments.require_range("probabilities", values, 0, "apply a softmax to logits")
    for rows in inputs.blocks(len(values), values[0].size):
        sums = values[rows].sum(2, dtype=np.float64)
        if (off := abs(sums - 1) > SUM_TOLERANCE).any():
            raise ValueError(f"each voter's probabilities must sum to 1, got {sums[off][0]:.6g}")
    codes = encode(truth.astype(object), tuple(names.tolist()))
    votes = SoftVotes(values, codes, len(names), arguments.mask_for(heldout, probabilities, values))
    groups = frames.same_rows("groups", groups, "probabilities", probabilities)
    return votes._with(names.tolist(), groups)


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
    truth = arguments.labels_for("outputs", outputs, values, labels, "voters")
    lowest = arguments.require_range(
        "outputs", values, -1, "divide by a limit stated in advance, or clip"
    )
    codes, mask = is_positive(truth, positive), arguments.mask_for(heldout, outputs, values)
    votes = RealVotes(values, codes, 2, mask, _names=frames.voter_names(outputs))
    doubts.warn_of_probabilities(lowest, codes)
    negative = next(iter(truth[codes == 0]), None)
    names = negative, 1 if positive is None else positive
    return votes._with(names, frames.same_rows("groups", groups, "outputs", outputs))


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
    arguments.require_axes("predictions", values, "voters")
    votes = hard_votes(values, values[:, 0])
    q = dataclasses.replace(votes, _names=frames.voter_names(predictions))._weights(weights)

    def winners(rows: slice) -> NDArray[Any]:
        rivals = votes._rivals(rows, q)
        backers = votes._backing(rows, rivals.argmax(1))
        voter = np.where(rivals.max(1) > 1 - rivals.sum(1), backers.argmax(1), 0)
        return np.take_along_axis(values[rows], voter[:, None], 1)[:, 0]

    return votes._map(winners)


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
