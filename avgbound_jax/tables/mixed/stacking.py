"""Fits the linear voters and every other kind on the spent rows, and weights them."""

import functools
import itertools
from collections.abc import Callable

import numpy as np
from scipy import optimize, special

from avgbound_jax._support import progress, serial_blas
from avgbound_jax._types import Floats, Integers
from avgbound_jax.tables.mixed import encoding, vote
from avgbound_jax.tables.mixed.encoding import FEWEST_ROWS, LabelledRows, Singles, Task
from avgbound_jax.tables.mixed.kernel_machine import fit_kernel, without_rows
from avgbound_jax.tables.mixed.trees import fit_boosted_trees, fit_random_trees
from avgbound_jax.tables.mixed.vote import AnyVoter, KernelVoter, LinearVoter, MixedVote
from avgbound_jax.tables.mixed.weighting import Estimate, calibrate, weigh

_PENALTIES = (50.0, 10.0, 2.0, 0.4, 0.08)
_SHRINKAGES = (0.02, 0.15, 0.5, 0.9)
_MOST_ROWS = 30_000


def fit_linear(task: Task) -> tuple[LinearVoter, Floats]:
    """The mean of the folds' models, and their out-of-fold scores."""
    design, labels = _design(task)
    trained = [task.outside(fold)[:_MOST_ROWS] for fold in task.folds]
    models = [np.zeros((design.shape[1], task.targets.shape[1]))] * len(trained)
    path = []
    for penalty in _PENALTIES:
        models = [
            _logistic(design[rows], task.targets[rows], penalty, start)
            for rows, start in zip(trained, models, strict=True)
        ]
        scores = np.concatenate([design[f] @ m for f, m in zip(task.folds, models, strict=True)])
        path.append((calibrate(scores, labels)[1], np.mean(models, axis=0), scores))
        if len(path) > 1 and path[-1][0] > path[-2][0]:
            break
    _, model, scores = min(path, key=lambda entry: entry[0])
    return _voter("logistic regression", model, task), scores


def fit_discriminant(task: Task) -> tuple[LinearVoter, Floats]:
    """Fisher's discriminant, its covariance shrunk to the diagonal, and its out-of-fold scores."""
    design, labels = _design(task)

    def model(rows: Integers | slice, shrinkage: float) -> Floats:
        inputs, targets = design[rows, :-1].astype(float), task.targets[rows]
        means = targets.T @ inputs / (targets.sum(0)[:, None] + 1e-3)
        residuals = inputs - targets @ means
        covariance = residuals.T @ residuals / len(inputs)
        covariance += shrinkage * (np.diag(covariance.diagonal() + 0.02) - covariance)
        slopes = np.linalg.solve(covariance, means.T)
        return np.vstack([slopes, np.log(targets.mean(0) + 1e-3) - (means.T * slopes).sum(0) / 2])

    scores = {
        shrinkage: np.concatenate(
            [design[f] @ model(task.outside(f), shrinkage) for f in task.folds]
        )
        for shrinkage in _SHRINKAGES
    }
    best = min(scores, key=lambda shrinkage: calibrate(scores[shrinkage], labels)[1])
    return _voter("linear discriminant", model(slice(None), best), task), scores[best]


def _design(task: Task) -> tuple[Singles, Integers]:
    """The centred inputs with a last column of ones, and the labels of the folds' rows."""
    centred = (task.inputs - task.inputs.mean(0)) / encoding.UNIT
    labels = task.targets[np.concatenate(task.folds)].argmax(1)
    return np.column_stack([centred, np.ones_like(centred[:, 0])]), labels


def _voter(name: str, model: Floats, task: Task) -> LinearVoter:
    """The voter whose scores are the design times `model`."""
    coefficients, scale = vote.whole_numbers(model[:-1] / encoding.UNIT, 14)
    offsets = model[-1] - scale * (task.inputs.mean(0) @ coefficients)
    return LinearVoter(name, scale, tuple(offsets.tolist()), coefficients)


def _logistic(design: Singles, targets: Singles, penalty: float, start: Floats) -> Floats:
    """The coefficients of `design`, whose last column is for the intercept."""
    penalties = np.append(np.full(len(start) - 1, penalty), 0.01)[:, None]

    def objective(flat: Floats) -> tuple[float, Floats]:
        model = flat.reshape(start.shape)
        logs = special.log_softmax(model.T.astype(np.float32) @ design.T, axis=0).T
        loss = (penalties * model**2).sum() / 2 - (targets * logs).sum(dtype=float)
        return loss, (design.T @ (np.exp(logs) - targets) + penalties * model).ravel()

    options = {"maxiter": 40, "ftol": 1e-4}
    found = optimize.minimize(
        objective, start.ravel(), method="L-BFGS-B", jac=True, options=options
    )
    return found.x.reshape(start.shape)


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
def fit_mixed(rows: LabelledRows, *, seed: int) -> tuple[MixedVote, Estimate | None]:
    """The mixed vote of `rows`, which are in random order, and how it does out of fold.

    The rows of a very rare class are left out, since that class's coefficients would show them.
    There is no estimate if the rows are too few or all of one class.
    """
    import sklearn

    sizes = np.bincount(rows.labels)
    if np.count_nonzero(sizes >= FEWEST_ROWS) < 2:
        offsets = tuple(np.log(sizes + 1e-3).tolist())
        constant = LinearVoter("constant", 0.0, offsets, np.zeros((1, len(sizes)), np.int64))
        return MixedVote(encoding.NO_INPUT, (constant,), (1.0,)), None
    parts, task = encoding.task_of(rows.where(sizes[rows.labels] >= FEWEST_ROWS), len(sizes), seed)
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
    return MixedVote(parts, kept, tuple(weights[weights > 0].tolist())), estimate
