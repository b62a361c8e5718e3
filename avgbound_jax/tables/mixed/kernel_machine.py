"""Learns a kernel, fits a machine with it, and replaces its rows by random features.

With A = (K + ridge · I)⁻¹ and α = AY, row i's leave-one-out scores are Yᵢ − αᵢ/Aᵢᵢ. Their softmax
is scored by its log loss, as in probabilistic least-squares classification (Rasmussen and
Williams, 2006, §6.5). Each step takes a small random batch, so its cost does not grow with n.

That is ridge regression whose targets may move outward, away from the other classes.

The features are those of Rahimi and Recht (2007). Fitted on the rows themselves, their coefficients
would be a Fourier sketch of the rows, from which a search can recover a small table. So they are
fitted to the machine's scores on blends of neighbouring rows, and meet no row and no label.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from scipy import linalg, special

from avgbound_jax._types import Floats, Integers
from avgbound_jax.tables.mixed.encoding import Singles, Task
from avgbound_jax.tables.mixed.vote import (
    KERNEL_ONE,
    METRIC_ONE,
    TURN,
    WAVE_ONE,
    FourierVoter,
    KernelVoter,
    gram,
    project,
    squared_distances,
    whole_numbers,
)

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
    squares = np.maximum(squared_distances(moved, moved), 1e-10)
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


_MOST_WAVES, _WAVES_PER_ROW, _MOST_COEFFICIENTS = 2048, 4, 500_000
_MOST_ROWS, _NEIGHBOURS, _PROBES = 6000, 12, 600
_RIDGE, _RIDGE_PER_BLEND = 1e-3, 2e-6  # Each blend's waves are scaled to a length of one.
# A blend's shares of a row and of five neighbours. The first three draw the row in, and the last
# two spread the blends out again, so that they reach as far as new rows will.
_SHARES = np.array([0.7, 0.1, 0.1, 0.1, 0.3, -0.3], np.float32)


def without_rows(machine: KernelVoter, inputs: Singles, rng: np.random.Generator) -> FourierVoter:
    """A voter whose scores are close to those of `machine`, which was fitted on `inputs`."""
    most = min(_MOST_WAVES, _MOST_COEFFICIENTS // (2 * len(machine.offsets)))
    n_waves = min(_WAVES_PER_ROW * len(inputs), most)
    blends = _blends(inputs[:_MOST_ROWS], machine.metric, rng)
    metric, unit = whole_numbers(machine.metric * _emphasis(machine, blends[:_PROBES], rng), 12)
    voter = FourierVoter(
        machine.name,
        1.0,
        machine.offsets,
        key=int(rng.integers(2**31)),
        metric=metric,
        rates=np.zeros(n_waves, np.int64),
        coefficients=np.zeros(0, np.int64),
    )
    turns = _frequencies(machine.power, inputs.shape[1], n_waves, rng) / (2 * np.pi)
    lengths = machine.radius / unit * np.maximum(np.linalg.norm(voter.directions, axis=0), 1)
    rates = np.minimum(TURN * turns / lengths, 2**31).astype(np.int64)
    voter = msgspec.structs.replace(voter, rates=rates)

    blocks = np.array_split(blends, len(blends) // 128 + 1)
    waves = np.concatenate([voter.waves(block).astype(np.float32) for block in blocks])
    norm = WAVE_ONE * n_waves**0.5
    waves /= norm
    slopes = _regression(waves, (machine.scores(blends) - machine.offsets).astype(np.float32))
    coefficients, step = whole_numbers(slopes, 11)
    return msgspec.structs.replace(voter, scale=step / norm, coefficients=coefficients)


def _emphasis(machine: KernelVoter, points: Singles, rng: np.random.Generator) -> Floats:
    """A scale for each of the metric's axes, which turns the waves to where the scores change.

    It is the square root of the machine's typical slope along that axis at `points`, and it keeps
    the total variance. Each point takes the slope of a random sum of the classes' scores.
    """
    metric = machine.metric / (METRIC_ONE * machine.radius)
    moved, centres = (project(rows - points.mean(0), metric) for rows in (points, machine.centres))
    squares = squared_distances(moved, centres) + 1e-6
    exponents = squares ** (machine.power / 2)
    pulls = rng.normal(size=(len(points), len(machine.offsets))) @ machine.coefficients.T
    pulls *= np.exp(-exponents) * exponents / squares
    slopes = pulls.sum(1, keepdims=True) * moved - pulls @ centres
    scales, variances = (np.square(slopes).sum(0) + 1e-9) ** 0.25, centres.var(0) + 1e-9
    return scales * np.sqrt(variances.sum() / (variances @ scales**2))


def _frequencies(power: float, width: int, count: int, rng: np.random.Generator) -> Floats:
    """Evenly spaced quantiles of ‖ω‖, where the mean of cos(ω · x) is exp(−‖x‖^power).

    Such an ω is Gaussian with a variance of 2S, where S is positive and stable of index power/2.
    Kanter's (1975) formula draws S.
    """
    index, size = power / 2, 16 * count
    angles, waits = rng.uniform(0, np.pi, size), rng.exponential(size=size)
    stable = np.sin(index * angles) / np.sin(angles) ** (1 / index)
    stable *= (np.sin((1 - index) * angles) / waits) ** (1 / index - 1)
    return np.sort(np.sqrt(2 * stable * rng.chisquare(width, size)))[8::16]


def _blends(inputs: Singles, metric: np.ndarray, rng: np.random.Generator) -> Singles:
    """Two points near each row, which mix it with five of its neighbours under the `metric`."""
    moved = project(inputs - inputs.mean(0), metric.astype(np.float32))
    n_near, nearest = min(_NEIGHBOURS, len(inputs) - 1), []
    for rows in np.array_split(np.arange(len(inputs)), len(inputs) // 256 + 1):
        squares = squared_distances(moved[rows], moved)
        squares[np.arange(len(rows)), rows] = np.inf
        nearest.append(squares.argpartition(n_near - 1)[:, :n_near].copy())
    others = rng.permuted(np.concatenate(2 * nearest), axis=1)[:, : len(_SHARES) - 1]
    members = np.column_stack([np.arange(len(others)) % len(inputs), others])
    return np.rint(_SHARES @ inputs[members])


def _regression(design: Singles, targets: Singles) -> Singles:
    """The slopes of ridge regression, from the smaller of its two systems of equations."""
    is_wide = len(design) < design.shape[1]
    products = design @ design.T if is_wide else design.T @ design
    products[np.diag_indices_from(products)] += _RIDGE + _RIDGE_PER_BLEND * len(design)
    factors = linalg.lu_factor(products.T, overwrite_a=True)
    if is_wide:
        return design.T @ linalg.lu_solve(factors, targets)
    return linalg.lu_solve(factors, design.T @ targets)
