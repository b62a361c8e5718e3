"""Fits every kind of voter on the spent rows, and weights them."""

import functools
import itertools
from collections.abc import Callable

import numpy as np
from scipy import special

from avgbound_jax._fitting.mixed.encoding import NO_INPUT, Encoding, encode, fit_encoding, screen
from avgbound_jax._fitting.mixed.fourier import without_rows
from avgbound_jax._fitting.mixed.kernels import fit_kernel
from avgbound_jax._fitting.mixed.linear import fit_discriminant, fit_linear
from avgbound_jax._fitting.mixed.rows import FEWEST_ROWS, LabelledRows, Task, stratified_folds
from avgbound_jax._fitting.mixed.trees import fit_boosted_trees, fit_random_trees
from avgbound_jax._fitting.mixed.vote import MixedVote
from avgbound_jax._fitting.mixed.voters import AnyVoter, KernelVoter, LinearVoter
from avgbound_jax._fitting.mixed.weighting import Fitted, calibrate, weigh
from avgbound_jax._progress import progress
from avgbound_jax._threads import serial_blas

_MOST_INPUTS = 512
# These cap rows times classes and rows times inputs, and so the memory that a fit takes.
_MOST_TARGETS, _MOST_CELLS = 10**7, 4 * 10**7

# Each gives a voter, and the scores on the folds' rows of voters like it that never saw them.
Fitter = Callable[[Task], tuple[AnyVoter, np.ndarray]]
FITTERS: tuple[Fitter, ...] = (
    functools.partial(fit_kernel, kind="scaled"),
    functools.partial(fit_kernel, kind="mixed"),
    fit_random_trees,
    fit_boosted_trees,
    fit_linear,
)
# These have fewer parameters to learn, which is an advantage only on few rows.
STEADY_FITTERS: tuple[Fitter, ...] = (functools.partial(fit_kernel, kind="plain"), fit_discriminant)
_FEW_ROWS = 500


@serial_blas()  # More threads would gain little, and would change the rounding.
def fit_mixed(rows: LabelledRows, *, seed: int) -> Fitted[MixedVote]:
    """The mixed vote of `rows`, which are in random order, and how it does out of fold.

    The rows of a very rare class are left out, since that class's coefficients would show them.
    """
    import sklearn

    sizes = np.bincount(rows.labels)
    if np.count_nonzero(sizes >= FEWEST_ROWS) < 2:
        offsets = tuple(np.log(sizes + 1e-3).tolist())
        constant = LinearVoter("constant", 0.0, offsets, np.zeros((1, len(sizes)), np.int64))
        return Fitted(MixedVote(NO_INPUT, (constant,), (1.0,)), None)
    encoding, task = _task(rows.where(sizes[rows.labels] >= FEWEST_ROWS), len(sizes), seed)
    labels = task.targets[np.concatenate(task.folds)].argmax(1)
    voters, probabilities = [], []
    fitters = FITTERS + STEADY_FITTERS * (len(rows.labels) < _FEW_ROWS)
    with sklearn.config_context(skip_parameter_validation=True, assume_finite=True):
        for fitter in progress(fitters, f"voters on {len(rows.labels):,} rows"):
            with serial_blas():  # A fit in another thread may have lifted the limit as it ended.
                voter, scores = fitter(task)
            factor = calibrate(scores, labels)[0]
            voters.append(voter.sharpened(factor))
            probabilities.append(special.softmax(factor * scores, axis=1))
    weights, estimate = weigh(np.stack(probabilities, axis=1), labels)
    kept = tuple(
        without_rows(voter, task.inputs, task.rng) if isinstance(voter, KernelVoter) else voter
        for voter in itertools.compress(voters, weights)
    )
    return Fitted(MixedVote(encoding, kept, tuple(weights[weights > 0].tolist())), estimate)


def _task(rows: LabelledRows, n_classes: int, seed: int) -> tuple[Encoding, Task]:
    encoding = fit_encoding(rows)
    labels = rows.labels[: _MOST_TARGETS // n_classes]
    groups = None if rows.groups is None else rows.groups[: len(labels)]
    if groups is not None and not groups.any():  # A lone group cannot be held out.
        groups = None
    folds, most = stratified_folds(labels, groups), min(_MOST_INPUTS, _MOST_CELLS // len(labels))
    if len(encoding) > most:
        # Voters would look too good on rows that helped to choose the inputs. So one fold takes no
        # part in that choice, and the voters are weighted on that fold alone.
        folds = folds[:1]
        encoding = screen(encoding, rows, np.delete(np.arange(len(labels)), folds[0]), most)
    inputs = encode(encoding, rows.features[: len(labels)])
    targets = np.eye(n_classes, dtype=np.float32)[labels]
    return encoding, Task(inputs, targets, folds, np.random.default_rng(seed), groups)
