"""A trained model as a kind of voter: its votes, the digest of its parameters, and their doubts."""

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from avgbound_jax._doubts import Check, Finding, run_doubts
from avgbound_jax._types import Integers
from avgbound_jax.certificates.votes import units
from avgbound_jax.certificates.votes.ballots import Claim, Screened, Votes
from avgbound_jax.certificates.votes.doubts import reused_rows
from avgbound_jax.certificates.votes.kinds import HardVotes, SoftVotes, hard_votes, soft_votes
from avgbound_jax.compression import learners
from avgbound_jax.compression.learners import Learner
from avgbound_jax.models.certifying import screen_rows
from avgbound_jax.primitives import scoring
from avgbound_jax.primitives.scoring import Apply, PyTree
from avgbound_jax.risks import Risk
from avgbound_jax.tables.columns import is_frame

SAW_THE_ROWS = (
    "a trained model may have seen these rows, so certify it with certify_trained, "
    'certify_picked or certify_network; if it never saw them, give network_votes rows="unseen"'
)
_DEVIATIONS, _N_REDRAWS, _MOST_REDRAWS, _MOST_ROWS = 4, 16, 200, 2048


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrainedVotes(Votes):
    """A trained model's outputs. They are a voter for `certify` only on rows that it never saw."""

    parameters: str | None
    refusal: str | None
    divergence: float | None = None

    def claim(self, vote: Any, prior: Any, delta: float, risk: Risk) -> Claim:
        if self.refusal is not None:
            raise ValueError(self.refusal)
        claim = super().claim(vote, prior, delta, risk)
        return dataclasses.replace(claim, record={**claim.record, "parameters": self.parameters})


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Classes(TrainedVotes, HardVotes):
    """Its classes, beside those of its stand-in if it has one."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Probabilities(TrainedVotes, SoftVotes):
    """The softmax of its scores, for a risk that selects rows."""


class Trained:
    """A classifier with its parameters. The `apply` of a learner need not be traceable."""

    def __init__(self, apply: Apply | Learner, params: PyTree, waived: Sequence[str]) -> None:
        untrained: Any = None
        self.learner = apply if isinstance(apply, Learner) else Learner(untrained, untrained, apply)
        self.params, self.waived = params, waived

    def classes(self, inputs: PyTree) -> Integers:
        return np.asarray(learners.predict(self.learner, self.params, inputs, waive=self.waived))

    def checked_labels(self, inputs: PyTree, labels: Any) -> Integers:
        inputs = learners.checked_rows(self.learner, inputs)
        n_classes, _ = learners.checked_classifier(self.learner, self.params, inputs, "row_mixing")
        classes, _ = scoring.checked_labels(
            np.asarray(labels), scoring.row_count(inputs), n_classes
        )
        return np.asarray(classes, np.int64)

    def votes(self, inputs: PyTree, labels: Integers, soft: bool, *beside: Integers) -> Votes:
        """Its votes on rows that it may have seen, with a stand-in's classes `beside` its own."""
        classes = np.stack([self.classes(inputs), *beside], 1)
        if soft:
            given = self.learner, self.params, inputs, self.waived
            scores = np.asarray(learners.of_each_row(lambda scores: scores, *given), np.float64)
            # A row with no top class gets equal probabilities, which make it a tie of every class.
            scores = np.where(classes < 0, 0, scores).clip(-1e300, 1e300)
            plain = soft_votes(special.softmax(scores, axis=1)[:, None], labels)
        else:
            plain = hard_votes(classes, labels, classes=np.union1d(classes, labels))
        fields = {field.name: getattr(plain, field.name) for field in dataclasses.fields(plain)}
        kind = _Probabilities if soft else _Classes
        return kind(**fields, parameters=self.digest(), refusal=SAW_THE_ROWS)

    def digest(self) -> str:
        """SHA-256 of the leaves' shapes and values. Saved certificates hold it: it must not change.

        An object that is no array, such as a fitted estimator, counts only by its type's name.
        """
        digest = hashlib.sha256()
        for leaf in jax.tree.leaves(self.params):
            if not hasattr(leaf, "dtype") and not isinstance(leaf, int | float):
                digest.update(type(leaf).__name__.encode())
                continue
            is_key = hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
            values = np.asarray(jax.random.key_data(leaf) if is_key else leaf)
            digest.update(str(values.shape).encode())
            if values.dtype.kind in "OSUc":
                digest.update(str(values.tolist()).encode())
            else:
                digest.update(np.ascontiguousarray(values, "<f8").data)
        return digest.hexdigest()[:32]

    def trained_start(self, start: PyTree, inputs: PyTree, labels: Any, what: str) -> Check:
        """Finds a `start` that predicts the labels too well to have been chosen without them.

        With few inputs a random start is often far better than chance. So one is let pass if other
        random parameters spread as widely, and some of them do clearly better.
        """
        labels = np.asarray(labels).astype(np.int64)
        rows = np.unique(np.linspace(0, len(labels) - 1, _MOST_ROWS, dtype=int))
        take = scoring.take_rows if self.learner.traceable else learners.host_rows
        some, truth = take(learners.checked_rows(self.learner, inputs), rows), labels[rows]

        def classes(params: PyTree) -> Integers:
            return Trained(self.learner, params, ["row_mixing"]).classes(some)

        own = classes(start)
        if _skill(own, truth) < _DEVIATIONS:
            return
        rng = np.random.default_rng(0)
        redrawn = (classes(_redrawn(rng, start)) for _ in range(_MOST_REDRAWS))
        others = list(itertools.islice(redrawn, _N_REDRAWS))
        skills = np.array([_skill(each, truth) for each in others])
        is_lucky = _skill(own, truth) < skills.mean() + _DEVIATIONS * skills.std()
        gains = (1.0 * (x == truth) - (own == truth) for x in itertools.chain(others, redrawn))
        if not (is_lucky and any(gain.sum() > 3 * np.linalg.norm(gain) for gain in gains)):
            yield Finding(f"{what} already gets {np.mean(own == truth):.0%} of these rows right")


def _skill(classes: Integers, labels: Integers) -> float:
    """By how many deviations the classes agree with the labels more than shuffled ones would."""
    size = max(classes.max(), labels.max()) + 2
    p, q = (np.bincount(each + 1, minlength=size) / len(labels) for each in (classes, labels))
    variance = (p @ q + (p @ q) ** 2 - p * q @ (p + q)) / len(labels)
    return float((np.mean(classes == labels) - p @ q) / np.sqrt(variance + 1e-12))


def _redrawn(rng: np.random.Generator, params: PyTree) -> PyTree:
    """Random parameters whose floating leaves have the same means and deviations."""

    def draw(leaf: Any) -> Any:
        if not _is_floating(leaf):
            return leaf
        values = np.asarray(leaf, np.float64)
        return np.asarray(rng.normal(values.mean(), values.std(), values.shape)).astype(leaf.dtype)

    return jax.tree.map(draw, params)


def shared_leaves(start: PyTree, trained: PyTree) -> Check:
    """Finds a part of the trained network in a stand-in's start, such as its body."""
    own, others = (
        [x for x in jax.tree.leaves(tree) if _is_floating(x) and np.size(x) and np.ptp(x) > 0]
        for tree in (start, trained)
    )
    if any(np.array_equal(leaf, np.asarray(x, leaf.dtype)) for leaf in own for x in others):
        yield Finding("the stand-in starts from some of the network's own parameters")


def _is_floating(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)


def _as_table(inputs: PyTree, learner: Learner) -> Any:
    """A frame as it is, and otherwise the leaves side by side."""
    if is_frame(inputs):
        return inputs
    leaves = jax.tree.leaves(learners.checked_rows(learner, inputs))
    if len(leaves) == 1:
        return np.asarray(leaves[0]) if isinstance(leaves[0], jax.Array) else leaves[0]
    return np.hstack([np.reshape(np.asarray(leaf), (len(leaf), -1)) for leaf in leaves])


def screened(
    model: Trained, inputs: PyTree, labels: Integers, groups: Any = None, errors: Any = None
) -> Screened:
    """What the doubts make of a model's rows. It is taken to read every one of its inputs."""
    table = _as_table(inputs, model.learner)
    return screen_rows(table, labels, model.waived, groups, lambda place: True, errors)[0]


def screened_unlabelled(model: Trained, unlabelled: PyTree, inputs: PyTree) -> Screened:
    """The same for unlabelled rows, which must not repeat the labelled ones in any dtype."""
    if is_frame(inputs) and is_frame(unlabelled) and [*inputs.columns] != [*unlabelled.columns]:
        raise ValueError("unlabelled must have the columns of inputs, in the same order")
    sides = [np.asarray(_as_table(x, model.learner), np.float32) for x in (inputs, unlabelled)]
    hashes = np.concatenate([units.row_hashes(x.reshape(len(x), -1), 0) for x in sides])
    ours, theirs = np.split(np.unique(hashes, return_inverse=True)[1], [len(sides[0])])
    run_doubts(model.waived, reused_rows=reused_rows(ours, theirs))
    return screened(model, unlabelled, np.zeros(len(theirs), np.int64))
