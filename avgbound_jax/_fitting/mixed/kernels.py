"""Fits a kernel machine with the squared hinge loss, one class against the rest.

That is ridge regression whose targets may move outward, away from the other classes.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from avgbound_jax._fitting.mixed.metric import Inputs, Settings, learn_settings, ridge_inverse
from avgbound_jax._fitting.mixed.rows import Singles, Task
from avgbound_jax._fitting.mixed.voters import (
    KERNEL_ONE,
    METRIC_ONE,
    KernelVoter,
    gram,
    project,
    whole_numbers,
)
from avgbound_jax._types import Integers

_FEW_ROWS, _MOST_EXACT_ROWS = 1800, 4000
_MOST_STORED_CELLS = 1_000_000
_NYSTROM_CENTRES, _NYSTROM_ROWS = 2000, 50_000
_HINGE_STEPS, _MOST_HINGE_TARGETS = 30, 6_000_000  # The second is summed over the steps.

# Takes the rows to leave out, and gives the centres' coefficients and those rows' scores.
_Solver = Callable[[Integers], tuple[Singles, Singles]]


def fit_kernel(task: Task, *, kind: Inputs) -> tuple[KernelVoter, Singles]:
    """The voter, whose kernel is the mean of the folds' kernels, and its out-of-fold scores.

    Each fold's kernel is learned without that fold. Otherwise the scores would flatter it.
    """
    n_rows, width = task.inputs.shape
    most = min(_MOST_EXACT_ROWS, _MOST_STORED_CELLS // (width + task.targets.shape[1]))
    n_centres = n_rows if n_rows <= most else min(most, _NYSTROM_CENTRES)
    offsets = task.targets.mean(0)
    # With two classes, one machine is enough: the second class's score is minus the first's.
    to_classes = np.array([[1, -1]]) if len(offsets) == 2 else np.eye(len(offsets))
    targets = np.ascontiguousarray((task.targets - offsets)[:, : len(to_classes)])

    def solver(settings: Settings) -> _Solver:
        moved = project(task.inputs - task.inputs.mean(0), settings.metric)
        if n_centres == n_rows:
            return _exact(moved, targets, settings)
        return _nystrom(moved, targets, settings, n_centres)

    learned, scores = [], np.zeros_like(task.targets)
    for fold in task.folds:
        rows = task.outside(fold)
        groups = None if task.groups is None else task.groups[rows]
        inputs, known = task.inputs[rows], task.targets[rows]
        learned.append(learn_settings(inputs, known, task.rng, kind=kind, groups=groups))
        solve = solver(learned[-1])
        # A fold of few rows is scored a third at a time. Each machine then lacks only a twelfth of
        # the rows, and does nearly as well as the final one.
        units = np.unique(task.units[fold]) if task.groups is not None else fold
        n_parts = min(3, len(units)) if n_rows <= _FEW_ROWS else 1
        for start in range(n_parts):
            part = fold[np.isin(task.units[fold], units[start::n_parts])]
            scores[part] = solve(part)[1] @ to_classes + offsets
    metrics, powers, ridges = zip(*learned, strict=True)
    ridge = float(np.exp(np.log(ridges).mean()))
    settings = Settings(np.mean(metrics, axis=0), float(np.mean(powers)), ridge)
    if len(learned) > 1:
        del solve  # It holds a large matrix.
        solve = solver(settings)
    coefficients, scale = whole_numbers(solve(np.arange(0))[0] @ to_classes, 20)
    metric, step = whole_numbers(settings.metric, 12)
    voter = KernelVoter(
        f"kernel on {kind} inputs",
        scale / KERNEL_ONE,
        tuple(offsets.tolist()),
        centres=task.inputs[:n_centres].astype(np.int64),
        coefficients=coefficients,
        metric=metric,
        radius=1 / (step * METRIC_ONE),
        power=settings.power,
    )
    return voter, scores[np.concatenate(task.folds)]


def _exact(moved: Singles, targets: Singles, settings: Settings) -> _Solver:
    """Makes every row a centre. Leaving rows out then takes a Schur complement of one inverse."""
    kernel = gram(moved, moved, settings.power)
    whole = ridge_inverse(kernel, settings.ridge)
    roots = np.sqrt(whole.diagonal())[:, None]
    probe = np.random.default_rng(0).standard_normal(roots.shape, np.float32)
    for _ in range(10):  # Power iteration finds the longest step that is stable.
        probe = whole @ (probe / np.linalg.norm(probe) / roots) / roots
    steps = 1 / (1.1 * np.linalg.norm(probe) * roots**2)

    def solve(left_out: Integers) -> tuple[Singles, Singles]:
        rows = whole[left_out]
        removed = np.linalg.solve(rows[:, left_out], rows)

        def alphas(moved_targets: Singles) -> Singles:
            return whole @ moved_targets - rows.T @ (removed @ moved_targets)

        known = targets.copy()
        known[left_out] = 0
        coefficients = alphas(_widened(known, lambda values: steps * alphas(values)))
        return coefficients, kernel[left_out] @ coefficients

    return solve


def _nystrom(moved: Singles, targets: Singles, settings: Settings, n_centres: int) -> _Solver:
    """Makes centres of the first rows alone (Williams and Seeger, 2001)."""
    centres, n_rows = moved[:n_centres], min(len(moved), _NYSTROM_ROWS)
    spectrum, axes = linalg.eigh(gram(centres, centres, settings.power), driver="evd")
    kept = spectrum > 1e-3
    whitening = axes[:, kept] / np.sqrt(spectrum[kept])

    def whitened(rows: Singles) -> Singles:
        result = np.empty((len(rows), whitening.shape[1]), np.float32)
        for start in range(0, len(rows), 1024):
            block = slice(start, start + 1024)
            result[block] = gram(rows[block], centres, settings.power) @ whitening
        return result

    basis = whitened(moved[:n_rows])
    moments = (basis.T @ basis).astype(float) + settings.ridge * np.eye(basis.shape[1])

    def solve(left_out: Integers) -> tuple[Singles, Singles]:
        absent, present = left_out[left_out < n_rows], np.ones((n_rows, 1), np.float32)
        present[absent] = 0
        inverse = np.linalg.inv(moments - basis[absent].T @ basis[absent]).astype(np.float32)

        def regress(values: Singles) -> Singles:
            return inverse @ (basis.T @ (present * values))

        slopes = regress(_widened(targets[:n_rows], lambda v: v - basis @ regress(v)))
        return whitening @ slopes, whitened(moved[left_out]) @ slopes

    return solve


def _widened(targets: Singles, descent: Callable[[Singles], Singles]) -> Singles:
    """The targets, moved away from zero where that lowers the ridge objective.

    `descent` gives that objective's gradient times a stable step. This is FISTA (Beck and
    Teboulle, 2009).
    """
    signs, current, ahead = np.sign(targets), targets, targets
    for step in range(min(_HINGE_STEPS, _MOST_HINGE_TARGETS // targets.size)):
        following = targets + signs * np.maximum(signs * (ahead - descent(ahead) - targets), 0)
        current, ahead = following, following + step / (step + 3) * (following - current)
    return current
