"""Learns a kernel, fits a machine with it, and replaces its rows by random points.

With A = (K + ridge · I)⁻¹ and α = AY, row i's leave-one-out scores are Yᵢ − αᵢ/Aᵢᵢ. Their softmax
is scored by its log loss, as in probabilistic least-squares classification (Rasmussen and
Williams, 2006, §6.5). Each step takes a small random batch, so its cost does not grow with n.

That is ridge regression whose targets may move outward, away from the other classes.

The saved machine has the same kernel on other centres, which are drawn at random near the rows.
Fitted on the rows themselves, its coefficients would be a sketch of them, from which a search can
recover a small table. So they are fitted to the first machine's scores on blends of neighbouring
rows, and meet no row and no label.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy import linalg, special

from avgbound_jax._types import Integers
from avgbound_jax.tables.mixed import vote
from avgbound_jax.tables.mixed.encoding import Singles, Task
from avgbound_jax.tables.mixed.vote import KernelVoter, LandmarkVoter, gram, project

LEAST_RIDGE = 1e-3

# A kernel learns only its width, or also a scale for each input, or also a linear map of them.
Inputs = Literal["plain", "scaled", "mixed"]


class Settings(NamedTuple):
    """The kernel exp(−‖(x − x′) · metric‖^power), and the ridge that goes with it."""

    metric: Singles
    power: float
    ridge: float


class Parameters(NamedTuple):
    """What is learned, in three groups that each have a rate and a decay towards zero.

    Attributes:
        shared: the logs of the inverse width, the ridge, the odds of power/2, and the softmax's
            factor.
        relevance: the log of each input's scale.
        mixing: what is added to the identity to mix the inputs. It is empty for no mixing.
    """

    shared: np.ndarray
    relevance: np.ndarray
    mixing: np.ndarray


_RATES, _DECAYS = (0.15, 0.15, 0.02), (0.0, 1.0, 30.0)


def learn_settings(
    inputs: Singles,
    targets: Singles,
    rng: np.random.Generator,
    *,
    kind: Inputs,
    groups: Integers | None = None,
) -> Settings:
    """The kernel of this `kind` that best predicts rows which are left out.

    A batch takes one row from each of some `groups`, so that leaving it out leaves its group out.
    """
    n_rows, width = inputs.shape
    if groups is not None:
        _, starts, sizes = np.unique(groups, return_index=True, return_counts=True)
        n_rows = len(starts)
    mix = kind == "mixed"
    least_batch, least_steps = {"plain": (256, 20), "scaled": (256, 40), "mixed": (192, 90)}[kind]
    batch = min(n_rows, int(np.clip(n_rows // 12, least_batch, 512)))
    n_steps = min(n_rows // 5, int(np.clip(n_rows // 50, least_steps, 200)))
    inverse_width = 0.8 / np.sqrt(2 * inputs.var(0).sum() + 1)
    point = Parameters(
        np.log([inverse_width, 0.03, 3, 5]), np.zeros(width), np.zeros((width * mix, width))
    )
    means, squares = ([np.zeros_like(group) for group in point] for _ in range(2))
    for step in range(1, n_steps + 1):
        rows = rng.choice(n_rows, batch, replace=False)
        if groups is not None:
            rows = starts[rows] + rng.integers(sizes[rows])
        gradients = loss_gradient(point, inputs[rows], targets[rows])[1]
        pace = min(1, 2 * (n_steps + 1 - step) / n_steps) / (1 - 0.8**step)
        for k, group in enumerate(point):
            if not group.size or (k and kind == "plain"):
                continue
            gradient = gradients[k] + _DECAYS[k] * batch / n_rows * group
            # Adam divides each step by the usual size of that parameter's gradient, so an input
            # with a tiny, noisy gradient would move as fast as one that matters. To slow it, half
            # of an input's squared size is replaced by the mean over its group.
            size = (gradient**2 + np.mean(gradient**2)) / 2 if k else gradient**2
            means[k] += 0.2 * (gradient - means[k])
            squares[k] += 0.05 * (size - squares[k])
            group -= _RATES[k] * pace * means[k] / (np.sqrt(squares[k] / (1 - 0.95**step)) + 1e-6)
    scales, mixing, power, ridge, _ = _unpacked(point, inputs.dtype)
    return Settings(scales[:, None] * mixing if mix else scales, power, ridge + LEAST_RIDGE)


def loss_gradient(
    point: Parameters, inputs: np.ndarray, targets: np.ndarray
) -> tuple[float, Parameters]:
    """The leave-one-out log loss summed over a batch, and its gradient."""
    scales, mixing, power, ridge, factor = _unpacked(point, inputs.dtype)
    scaled = (inputs - inputs.mean(0)) * scales
    moved = project(scaled, mixing)
    squares = np.maximum(vote.squared_distances(moved, moved), 1e-10)
    log_squares = np.log(squares)
    exponents = np.exp(power / 2 * log_squares)
    kernel = np.exp(-np.minimum(exponents, 25))
    inverse = ridge_inverse(kernel, ridge + LEAST_RIDGE)
    alphas, diagonal = inverse @ (targets - targets.mean(0)), inverse.diagonal()[:, None]
    scores = factor * (targets - alphas / diagonal)
    log_probabilities = special.log_softmax(scores, axis=1)

    by_scores = np.exp(log_probabilities) - targets
    by_residuals = factor * by_scores / diagonal
    by_kernel = (inverse @ by_residuals) @ alphas.T
    by_diagonal = (by_residuals * alphas / diagonal).sum(1)
    by_kernel = (by_kernel + by_kernel.T) / 2 - (inverse * by_diagonal) @ inverse
    by_log_exponents = np.where(squares > 1e-5, -by_kernel * kernel * exponents, 0)
    np.fill_diagonal(by_log_exponents, 0)
    by_squares = power / 2 * by_log_exponents / squares
    by_moved = 4 * (by_squares.sum(1)[:, None] * moved - by_squares @ moved)
    by_relevance = (project(by_moved, mixing.T) * scaled).sum(0)
    by_shared = [
        by_relevance.sum(),
        np.trace(by_kernel) * ridge,
        (by_log_exponents * log_squares).sum() * power / 2 * (1 - power / 2),
        (by_scores * scores).sum(),
    ]
    by_mixing = scaled.T @ by_moved if point.mixing.size else point.mixing
    loss = -float((targets * log_probabilities).sum())
    return loss, Parameters(np.array(by_shared), by_relevance, by_mixing)


def ridge_inverse(kernel: np.ndarray, ridge: float) -> np.ndarray:
    """(K + ridge · I)⁻¹. The ridge grows if rounding has left K short of positive definite."""
    factorise, invert = linalg.get_lapack_funcs(("potrf", "potri"), (kernel,))
    for growth in (1, 10, 100, len(kernel) / ridge):  # The last ridge always suffices.
        matrix = kernel.copy()
        np.fill_diagonal(matrix, 1 + growth * ridge)
        triangle, failed = factorise(matrix.T, lower=True, overwrite_a=True)
        if not failed:
            break
    triangle = invert(triangle, lower=True, overwrite_c=True)[0]
    inverse = triangle.T + triangle
    np.fill_diagonal(inverse, triangle.diagonal())
    return inverse


def _unpacked(
    point: Parameters, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray, float, float, float]:
    inverse_width, ridge, odds, factor = np.exp(point.shared).tolist()
    scales, width = inverse_width * np.exp(point.relevance), len(point.relevance)
    mixing = np.eye(width) + point.mixing if point.mixing.size else np.ones(width)
    return scales.astype(dtype), mixing.astype(dtype), 2 * odds / (1 + odds), ridge, factor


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
    coefficients, scale = vote.whole_numbers(solve(np.arange(0))[0] @ to_classes, 20)
    metric, step = vote.whole_numbers(settings.metric, 12)
    voter = KernelVoter(
        f"kernel on {kind} inputs",
        scale / vote.KERNEL_ONE,
        tuple(offsets.tolist()),
        centres=task.inputs[:n_centres].astype(np.int64),
        coefficients=coefficients,
        metric=metric,
        radius=1 / (step * vote.METRIC_ONE),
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


_FEW_CENTRES, _MOST_CENTRES, _MOST_SAVED_CELLS = 1200, 2000, 250_000
_MOST_ROWS, _NEIGHBOURS, _SCATTER = 6000, 12, 0.8
# A blend's shares of a row and of five neighbours. The first three draw the row in, and the last
# two spread the blends out again, so that they reach as far as new rows will.
_SHARES = np.array([0.7, 0.1, 0.1, 0.1, 0.4, -0.4], np.float32)


def without_rows(machine: KernelVoter, inputs: Singles, rng: np.random.Generator) -> LandmarkVoter:
    """A voter whose scores are close to those of `machine`, which was fitted on `inputs`."""
    inputs, metric = inputs[:_MOST_ROWS], machine.metric / (vote.METRIC_ONE * machine.radius)
    (n_rows, width), middle = inputs.shape, inputs.mean(0)
    nearest = _neighbours(project(inputs - middle, metric.astype(np.float32)))
    wanted = np.clip(n_rows // 2, _FEW_CENTRES, _MOST_CENTRES)
    n_centres = min(2 * n_rows, wanted, _MOST_SAVED_CELLS // (width + len(machine.offsets)) + 1)
    centres = _centres(inputs, nearest, n_centres, rng)
    moved = project(centres - middle, metric)
    # The ridge is on the function's norm, and a trace of one on the coefficients keeps them small.
    products = 1e-5 * gram(moved, moved, machine.power) + 1e-8 * np.eye(n_centres)
    moments = np.zeros((n_centres, len(machine.offsets)))
    rows = np.arange(max(4 * n_centres, 2 * n_rows)) % n_rows
    for some in np.array_split(rows, len(rows) // 1024 + 1):
        blends = _blends(inputs, some, nearest, rng)
        kernel = gram(project(blends - middle, metric), moved, machine.power)
        products += kernel.T @ kernel
        moments += kernel.T @ (machine.scores(blends) - machine.offsets)
    coefficients, step = vote.whole_numbers(np.linalg.solve(products, moments), 20)
    shape = machine.metric, machine.radius, machine.power
    return LandmarkVoter(
        machine.name, step / vote.KERNEL_ONE, machine.offsets, centres, coefficients, *shape
    )


def _neighbours(moved: Singles) -> Integers:
    """For each row, the nearest of the others."""
    n_near, nearest = min(_NEIGHBOURS, len(moved) - 1), []
    for rows in np.array_split(np.arange(len(moved)), len(moved) // 256 + 1):
        squares = vote.squared_distances(moved[rows], moved)
        squares[np.arange(len(rows)), rows] = np.inf
        nearest.append(squares.argpartition(n_near - 1)[:, :n_near].copy())
    return np.concatenate(nearest)


def _centres(inputs: Singles, nearest: Integers, count: int, rng: np.random.Generator) -> Integers:
    """Means of neighbourhoods, with Gaussian noise nearly as wide as the rows lie about them.

    The noise follows the inputs' correlations only as far as there are rows to spare, since the
    covariance of a few wide rows would show the space that they span.
    """
    (n_rows, width), means = inputs.shape, sum(inputs[k] for k in nearest.T) / nearest.shape[1]
    residuals = (inputs - means).astype(float)
    covariance = residuals.T @ residuals / n_rows
    covariance += min(4 * width / n_rows, 1) * (np.diag(covariance.diagonal()) - covariance)
    noise = rng.normal(size=(count, width)) @ linalg.cholesky(covariance + np.eye(width))
    return np.rint(means[np.arange(count) % n_rows] + _SCATTER * noise).astype(np.int64)


def _blends(
    inputs: Singles, rows: Integers, nearest: Integers, rng: np.random.Generator
) -> Singles:
    """A point near each of `rows`, which mixes it with five of its neighbours."""
    others = rng.permuted(nearest[rows], axis=1)[:, : len(_SHARES) - 1]
    return np.rint(_SHARES @ inputs[np.column_stack([rows, others])])
