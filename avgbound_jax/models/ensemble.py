"""A trained model seen as a weighted vote, and the kinds of table that it takes."""

import abc
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import xxhash
from numpy.typing import NDArray

from avgbound_jax._arrays import index_levels, is_frame
from avgbound_jax._types import Floats, Mask
from avgbound_jax.certificates.inputs import encode
from avgbound_jax.certificates.votes.ballots import Votes
from avgbound_jax.certificates.votes.kinds import HardVotes, real_votes, soft_votes
from avgbound_jax.tables.columns import Column, column_of, columns_of
from avgbound_jax.tables.fitting.goal import class_totals

_BATCH_ENTRIES = 2**23
_WIDE, _OUTER = 200, 8


def table_length(X: Any) -> int:
    if hasattr(X, "num_row"):
        return X.num_row()
    return X.shape[0] if hasattr(X, "shape") else len(X)


def row_batches(X: Any, width: int) -> Iterator[tuple[slice, Any]]:
    """Slices of the rows, each with its part of X, for work that takes `width` numbers a row."""
    n_rows = table_length(X)
    step = n_rows if hasattr(X, "num_row") else max(_BATCH_ENTRIES // width, 1)
    table = X.tocsr() if scipy.sparse.issparse(X) else getattr(X, "iloc", X)
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        yield rows, X if step >= n_rows else table[rows]


def numeric_column(X: Any, index: int) -> Floats:
    """One column as numbers. A category is its code."""
    if scipy.sparse.issparse(X):
        return X.tocsr()[:, [index]].toarray()[:, 0].astype(float)
    if not hasattr(X, "iloc"):
        return np.asarray(np.asarray(X)[:, index], float)
    values = X.iloc[:, index]
    return (values.cat.codes if hasattr(values, "cat") else values).to_numpy(float, na_value=np.nan)


def row_hashes(X: Any) -> NDArray[np.uint64]:
    """A hash of each row in float32, so that neither its type nor a last digit matters."""
    factors = np.random.default_rng(0).integers(2**63, size=np.shape(X)[1], dtype=np.uint64) * 2 + 1
    if not scipy.sparse.issparse(X):
        return np.einsum("ij,j->i", (np.asarray(X, np.float32) + 0).view(np.uint32), factors)
    X = scipy.sparse.csr_array(X, dtype=np.float32)
    entries = (X.data + 0).view(np.uint32), X.indices, X.indptr
    return scipy.sparse.csr_array(entries, X.shape) @ factors


def table_columns(X: Any) -> list[Column]:
    """The columns of any model's input. A wide array gives its outer ones, and a row's digest."""
    if is_frame(X):
        return columns_of(X)
    X = X.get_data() if hasattr(X, "get_data") else X
    if scipy.sparse.issparse(X):
        X = scipy.sparse.csr_array(X, copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
        parts = (
            np.split(part, X.indptr[1:-1]) for part in (X.indices.astype(int), X.data.astype(float))
        )
        rows: Any = (at.tobytes() + data.tobytes() for at, data in zip(*parts, strict=True))
    else:
        X = np.asarray(X, dtype=object if isinstance(X, list | tuple) else None)
        X = X.astype(np.float32) if "float" in X.dtype.name and X.dtype.kind == "V" else X
        X = X.reshape(len(X), -1)
        rows = (
            repr(r.tolist()).encode() if X.dtype.kind not in "biuf" else (r + 0.0).tobytes()
            for r in X
        )
    places = np.arange(X.shape[1])
    if is_wide := X.shape[1] > _WIDE:
        places = np.r_[:_OUTER, X.shape[1] - _OUTER : X.shape[1]]
    shown = X[:, places].toarray() if scipy.sparse.issparse(X) else X[:, places]
    columns = columns_of(shown, [f"column {place}" for place in places])
    if is_wide:
        digests = [f"x{xxhash.xxh3_64_hexdigest(row)}" for row in rows]  # The x keeps them text.
        columns.append(column_of("digest", np.array(digests)))
    return columns


def index_columns(X: Any) -> list[Column]:
    """The levels of a pandas index, where an id may be."""
    return [column_of(name, level) for name, level in index_levels(X).items()]


Codes = NDArray[np.integer]  # Classes, as positions in `Ensemble.classes`.


class LeakTest(NamedTuple):
    """A test of the hypothesis that a model never saw some rows, and what speaks against it."""

    p_value: float
    finding: str = ""


class Ensemble(abc.ABC):
    """Voters and weights that are read from the model alone, never from the rows to be certified.

    Attributes:
        kind: "hard", "soft" or "real", as for `Votes`.
        classes: (C,) the model's labels. Real voters are positive for the second.
        weights: (M,) non-negative, of any sum.
    """

    kind: str
    classes: NDArray[Any]
    weights: Floats

    def __init__(self, model: Any) -> None:
        self.model = model

    @abc.abstractmethod
    def outputs(self, X: Any) -> NDArray[Any]:
        """(m, M) class positions, (m, M, C) probabilities or (m, M) numbers in [-1, 1]."""

    def batched_outputs(self, X: Any) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Slices of the rows, each with its `outputs`."""
        batches = row_batches(X, len(self.weights) * len(self.classes))
        return ((rows, self.outputs(part)) for rows, part in batches)

    def choices(self, X: Any, weights: Floats) -> NDArray[Any]:
        """(m,) the label with the most weight on each row."""
        parts = [self.class_weights(b, weights).argmax(1) for _, b in self.batched_outputs(X)]
        return self.classes[np.concatenate(parts)]

    def codes(self, labels: NDArray[Any]) -> Codes:
        return encode(labels.astype(object), tuple(self.classes.tolist()))

    def leak_tests(self, X: Any, labels: Codes) -> Iterator[LeakTest]:
        """Tests these rows against what the model recorded of its training rows."""
        return iter(())

    def heldout(self, X: Any, labels: Codes) -> Mask:
        """(m, M): the training rows that each voter never saw."""
        raise not_held_out(self.model, "it was not fitted by bagging")

    def votes(self, outputs: NDArray[Any], labels: Codes, heldout: Mask | None) -> Votes:
        if self.kind == "soft":
            return soft_votes(outputs, labels, heldout=heldout)
        if self.kind == "real":
            return real_votes(outputs, labels, heldout=heldout)
        return HardVotes(outputs, labels, len(self.classes), heldout, (*range(len(self.classes)),))

    def class_weights(self, outputs: NDArray[Any], weights: Floats) -> Floats:
        """(m, C): each class's weight in the vote, for weights that sum to 1."""
        if self.kind == "soft":
            return weights @ outputs
        if self.kind == "real":
            return 0.5 + np.outer(outputs @ weights, [-0.5, 0.5])
        return class_totals(outputs, weights, len(self.classes))

    def stack(self, voters: Iterator[NDArray[Any]], n_rows: int) -> NDArray[Any]:
        """The voters' outputs side by side, without a second copy of them all."""
        shape = (n_rows, len(self.weights), len(self.classes))[: 3 if self.kind == "soft" else 2]
        dtype = np.min_scalar_type(len(self.classes)) if self.kind == "hard" else float
        outputs = np.empty(shape, dtype)
        for voter, values in enumerate(voters):
            outputs[:, voter] = values
        return outputs


class NotAVoteError(ValueError):
    """A variant of a model that cannot be written as a weighted vote of bounded voters."""


def inexpressible(model: Any, variant: str) -> NotAVoteError:
    return NotAVoteError(f"{type(model).__name__} with {variant} is not a vote of bounded voters")


def not_held_out(model: Any, cause: str) -> ValueError:
    return ValueError(
        f'rows="out_of_bag" is not valid for this {type(model).__name__}: {cause}. '
        'Certify it on rows that it never saw, with rows="unseen"'
    )


def is_a(model: Any, library: str, *names: str) -> bool:
    """`isinstance`, for a library that need not be installed."""
    bases = type(model).__mro__
    return any(b.__name__ in names and b.__module__.partition(".")[0] == library for b in bases)


def settings_of(model: Any) -> dict[str, Any]:
    """A model's parameters and those of its parts, if it lists them as scikit-learn's do."""
    return model.get_params() if hasattr(model, "get_params") else {}


def frozen_parts(model: Any) -> list[Any]:
    """The parts that a clone of the model would keep as they were fitted."""
    parts = model, *settings_of(model).values()
    return [part for part in parts if is_a(part, "sklearn", "FrozenEstimator")]


def encodes_categories(model: Any) -> bool:
    """Whether a tree or a forest has its own encoder for `categorical_features`."""
    return getattr(model, "_preprocessor", None) is not None


def validated(model: Any, X: Any, dtype: Any = None) -> Any:
    """X as a scikit-learn ensemble hands it to its members."""
    from sklearn.utils.validation import validate_data

    if encodes_categories(model):
        return model._preprocess_X(X, reset=False)
    return validate_data(
        model, X, reset=False, dtype=dtype, accept_sparse="csr", ensure_all_finite=False
    )
