"""A scikit-learn classifier that certifies itself."""

import contextlib
import dataclasses
import functools
import numbers
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from avgbound_jax import _text
from avgbound_jax._arrays import index_levels, is_frame, text_of
from avgbound_jax._doubts import Note, worded_for
from avgbound_jax._types import Floats, Integers
from avgbound_jax.certificates import inputs
from avgbound_jax.certificates.inputs import examples, groups_for, same_rows
from avgbound_jax.certificates.votes.ballots import Votes
from avgbound_jax.models.ensemble import index_columns
from avgbound_jax.models.pool import build_estimators, classifiers_in
from avgbound_jax.tables import features
from avgbound_jax.tables.columns import CellError, Column, Source, column_of, columns_of
from avgbound_jax.tables.fitting import builders
from avgbound_jax.tables.fitting.builders import count_votes, in_blocks
from avgbound_jax.tables.fitting.goal import ABSTAINS, Goal, class_totals
from avgbound_jax.tables.fitting.pipeline import KINDS, N_TREES, Plan

_WARNED = ("unseen", "classes")


class CertifiedVoteClassifier(ClassifierMixin, BaseEstimator):
    """A vote of models, with a proven bound on its true error.

    `fit` shuffles the rows, spends the first of them on building the voters, and certifies the
    vote on the others, as `avgbound fit` does. The columns may hold numbers, text, categories,
    dates and gaps, and ids are left out. The certificate is void if an earlier step of a Pipeline
    was fitted on the same rows, and the best of K fits needs δ/K. A search such as `GridSearchCV`
    passes `groups` on only under `sklearn.set_config(enable_metadata_routing=True)`.

    Args:
        pool: "mixed" averages strong models of several kinds, and usually has the lowest bound.
            An unfitted classifier, or a list of them, is used in the same way. "trees" are
            extremely randomised, with equal weights. "stumps" are weighted by `learn`, on the rows
            that the certificate counts.
        pool_fraction: the fraction of the rows to spend. With None, the spent rows themselves
            decide when to stop; trees take 0.6, up to 50,000 rows, and stumps a tenth, from 100 to
            2,000 rows but at most a quarter.
        n_cuts: the most cuts a column; None is 32 for trees and 10 for stumps.
        n_trees: the number of trees, for "trees".
        max_depth: their greatest depth; None grows them in full.
        delta: the chance that the certificate is wrong.
        method: as for `learn`, for stumps and trees. With it, `learn` weights trees too.
        prior_fraction: likewise.
        random_state: seeds the voters and `learn`, and with a digest of the rows the split. None
            draws a seed from NumPy's global generator.
        keep: the names of columns to use although they look like ids, row numbers or the label.
            An array's are "column 0", "column 1" and so on.
        risk: one of `avgbound_jax.risks` or a list of them, to certify and aim at in place of the
            error rate. A balanced error that lists no classes takes those of the spent rows.
        target: a rate at or below which to keep the selective error, or the `false_discovery` that
            `risk` names, by a threshold that `find_threshold` chooses. If none does, `fit` raises.
        waive: the name of a check on the rows to switch off, such as "repeated_ids", or a list of
            them. The certificate says what was waived.

    Attributes:
        certificate_: the certificate of `predict`; for a list of risks, that of the first.
        certificates_: a tuple with the certificate of each risk.
        pool_: the mixed vote, the list of fitted estimators, the trees or a `StumpPool`. Stumps
            and trees leave None if the spent rows had one class.
        pool_classes_: the classes of the spent rows, which are all that the voters can name.
        certified_rows_: the positions of the other rows.
        classes_: every class in y.
        notes_: remarks on how the columns were read. Those that put the result in doubt are also
            issued as warnings.

    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> model = CertifiedVoteClassifier(random_state=0).fit(X, X.sum(1) > 0)
    >>> model.predict([[2.0, -1.0]]).tolist(), model.certificate_.bound < 0.1
    ([True], True)
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        pool: Any = "mixed",
        *,
        pool_fraction: float | None = None,
        n_cuts: int | None = None,
        n_trees: int = N_TREES,
        max_depth: int | None = None,
        delta: float = 0.05,
        method: str | None = None,
        prior_fraction: float | None = None,
        random_state: Any = None,
        keep: Collection[str] = (),
        risk: Any = None,
        target: float | None = None,
        waive: str | Collection[str] = (),
    ) -> None:
        self.pool = pool
        self.pool_fraction = pool_fraction
        self.n_cuts = n_cuts
        self.n_trees = n_trees
        self.max_depth = max_depth
        self.delta = delta
        self.method = method
        self.prior_fraction = prior_fraction
        self.random_state = random_state
        self.keep = keep
        self.risk = risk
        self.target = target
        self.waive = waive

    def fit(self, X: Any, y: ArrayLike, *, groups: Any = None) -> Self:
        """Builds the voters and certifies their vote.

        Args:
            X: (m, d) rows, as an array or a DataFrame.
            y: (m,) their classes.
            groups: (m,) ids, such as each row's patient, or the name of the column or the level of
                the index that holds them. Groups stay whole in every split and count once. That
                column is no feature.

        Returns:
            The classifier itself.

        Raises:
            ValueError: if no threshold guarantees the `target`. The classifier is then unfitted.
        """
        self.__dict__.pop("certificate_", None)
        labels = validate_data(self, y=same_rows("y", y, "X", X))
        indices = [*index_columns(y), *index_columns(X)]
        X = self._validated(X, reset=True)
        check_consistent_length(X, labels)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        columns = columns_of(X)
        self._names = [column.name for column in columns]
        self._groups, group_name = _grouping(X, groups, self._names if is_frame(X) else [])
        plan = self._plan()
        source = Source(
            columns=[column for column in columns if column.name != group_name],
            label=column_of("label", codes),
            classes_of=lambda rows: _seen_first(np.unique(labels[rows]), labels),
            keep=self._kept(indices),
            ignored=indices,
            raw=X if callable(plan.pool) else None,
            groups=self._groups,
            named=lambda seen: _all_classes(seen, self.classes_).tolist(),
            waive=self.waive,
        )
        if not source.columns:
            raise ValueError("X has no column beside the groups")
        with _remedies():
            vote = plan.fit(source)

        self._voters, self._features = vote.voters, vote.features
        self._screened = vote.votes.screened
        self.pool_ = _shown(vote.voters, is_frame(X))
        self.pool_classes_ = np.asarray(vote.classes)
        self.certified_rows_ = np.delete(np.arange(len(labels)), vote.spent)
        self.certificate_, self.certificates_ = vote.certificates[0], vote.certificates
        self.notes_ = _report(vote.notes)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The certified vote.

        Returns:
            (m,) classes. Under a selective error it is a masked array, masked where the vote
            abstains. Any other risk in the list is certified for its `data`, which answers all.
        """
        totals, goal = self.predict_proba(X), Goal.of(self.certificates_)
        places = goal.decide(totals, self.classes_.tolist())
        if not goal.abstains:
            return self.classes_[places]
        return np.ma.array(self.classes_[totals.argmax(1)], mask=places == ABSTAINS)

    def predict_proba(self, X: Any) -> Floats:
        """Each class's weight in the vote, which is not a calibrated probability.

        Returns:
            (m, C) weights that sum to 1 on each row, in the order of `classes_`.
        """
        check_is_fitted(self)
        X = self._validated(X, reset=False)
        with _remedies():
            rows, notes = features.read_new_frame(self._features, columns_of(X, self._names), raw=X)
        _report(notes)
        places = self.classes_.searchsorted(self.pool_classes_)
        totals = np.zeros((len(X), len(self.classes_)))
        if isinstance(self._voters, builders.Average):
            totals[:, places] = in_blocks(self._voters.probabilities, rows)
            return totals
        choices, weights = self._voters.choices, self.certificate_.weights
        totals[:, places] = in_blocks(
            lambda block: class_totals(choices(block), weights, len(places)), rows
        )
        return totals

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy, in which a row that the vote does not answer counts as wrong.

        Returns:
            The fraction of all the rows, or of their `sample_weight`, that is answered correctly.
        """
        said = self.predict(X)
        check_consistent_length(said, sample_weight)
        weights = np.ones(len(said)) if sample_weight is None else np.asarray(sample_weight, float)
        if not (answered := weights * ~np.ma.getmaskarray(said)).any():
            return 0.0
        right = accuracy_score(y, np.ma.getdata(said), normalize=False, sample_weight=answered)
        return float(right / weights.sum())

    def rules(self) -> list[tuple[str, float]]:
        """A vote of stumps in words.

        Returns:
            Every rule that has weight, with that weight, heaviest first.
        """
        check_is_fitted(self)
        if self.pool != "stumps":
            raise ValueError('only pool="stumps" has rules')
        rules, weights = [f"always {self.pool_classes_[0]}"], self.certificate_.weights
        if isinstance(self._voters, builders.Stumps):
            rules = self._voters.rules(self._features)
        heaviest = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        return [(rules[voter], float(weights[voter])) for voter in heaviest]

    def votes(self, X: Any, y: ArrayLike) -> Votes:
        """The votes to `verify` the certificate against, from the X and y given to `fit`.

        Returns:
            The voters' classes on the certified rows. An average of models is one voter.
        """
        check_is_fitted(self)
        X, labels, rows = self._validated(X, reset=False), np.ravel(y), self.certified_rows_
        check_consistent_length(X, labels)
        if len(labels) <= rows[-1] or not np.isin(labels, self.classes_).all():
            raise ValueError("X and y must be the rows that were given to fit")
        places = _seen_first(self.pool_classes_, labels.astype(self.classes_.dtype))[1]
        counted = features.read_frame(self._features, columns_of(X, self._names), rows, X)
        classes = _all_classes(self.pool_classes_, self.classes_).tolist()
        groups = None if self._groups is None else self._groups[rows]
        votes = count_votes(self._voters, counted, places[rows], classes, groups)
        return dataclasses.replace(votes, screened=self._screened)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "certificate_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        # One stump names two classes at most, and the uniform vote of all stumps is a tie.
        weak = self.pool == "stumps" and self.method in ("single_voter", "prior")
        tags.classifier_tags.poor_score = weak
        return tags

    def _plan(self) -> Plan:
        random, pool = check_random_state(self.random_state), self.pool
        stated = isinstance(self.random_state, numbers.Integral)
        seed = int(self.random_state if stated else random.randint(2**31 - 1))
        if not (isinstance(pool, str) and pool in KINDS):
            pool = functools.partial(build_estimators, estimators=classifiers_in(pool), seed=seed)
        goal, fraction = Goal.asked(self.risk, self.target), self.pool_fraction
        if unknown := set(goal.labels) - (known := set(self.classes_.tolist())):
            raise ValueError(
                f"risk names {examples(unknown)}, and the classes of y are {examples(known)}"
            )
        return Plan(
            pool=pool,
            fraction=None if fraction is None else inputs.fraction("pool_fraction", fraction),
            n_cuts=self.n_cuts,
            n_trees=self.n_trees,
            max_depth=self.max_depth,
            method=self.method,
            prior_fraction=self.prior_fraction,
            goal=goal,
            delta=self.delta,
            seed=seed,
        )

    def _kept(self, indices: Sequence[Column]) -> set[str]:
        keep = {self.keep} if isinstance(self.keep, str) else set(map(str, self.keep))
        if unknown := keep - {*self._names, *(level.name for level in indices)}:
            raise ValueError(f"keep names columns that X lacks: {sorted(unknown)}")
        return keep

    def _validated(self, X: Any, *, reset: bool) -> Any:
        if is_frame(X) and len(X):  # One array would lose the types.
            return validate_data(self, X, reset=reset, skip_check_array=True)
        if isinstance(X, list | tuple):
            X = inputs.array("X", X)
        return validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)


def _grouping(X: Any, groups: Any, names: Sequence[str]) -> tuple[Integers | None, str | None]:
    """Each row's group, numbered by its id as a file's is, and the column of X that holds them."""
    if groups is None:
        return None, None
    name = groups if isinstance(groups, str) else getattr(groups, "name", None)
    if isinstance(groups, str):
        if groups in names:
            groups = X[groups]
        elif groups in index_levels(X):
            groups = index_levels(X)[groups]
        elif hasattr(X, "iloc") and groups == X.index.name:
            groups = X.index
        else:
            raise ValueError(f"groups names the column {groups!r}, which X lacks")
    ids = inputs.array("groups", same_rows("groups", groups, "X", X))
    codes = groups_for(ids, len(X))
    texts = list(map(text_of, ids[np.unique(codes, return_index=True)[1]]))
    order = sorted(range(len(texts)), key=lambda code: (_text.key(texts[code]), texts[code]))
    is_column = name is not None and str(name) in names and np.array_equal(X[name], ids)
    return np.argsort(order)[codes], str(name) if is_column else None


def _seen_first(seen: np.ndarray, labels: np.ndarray) -> tuple[Any, Integers]:
    """The `seen` classes, and each of `labels` as a place among those and then the others."""
    classes = _all_classes(seen, labels)
    order = classes.argsort()
    return seen, order[classes.searchsorted(labels, sorter=order)]


def _all_classes(seen: Sequence[Any] | np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.append(seen, np.setdiff1d(labels, seen))


def _shown(found: builders.Voters, named: bool) -> Any:
    """The voters as the attribute `pool_` shows them."""
    if isinstance(found, builders.Stumps) and not named:
        return dataclasses.replace(found.pool, names=None)
    if isinstance(found, builders.Average) and found.reads_raw:
        return [member.estimator for member in found.pool.members]
    return found if isinstance(found, builders.QuestionTrees) else found.pool


def _report(notes: Iterable[Note]) -> list[str]:
    """The notes with their remedies. Those that put the result in doubt are also warnings."""
    topics = {note.worded("estimator"): note.topic for note in notes}
    for remark, topic in topics.items():
        if topic in _WARNED:
            warnings.warn(remark, UserWarning, stacklevel=3)
    return list(topics)


@contextlib.contextmanager
def _remedies() -> Iterator[None]:
    try:
        with worded_for("estimator"):
            yield
    except CellError as error:
        raise ValueError(f"row {error.row}: {error.note.worded('estimator')}") from None
