"""The vote with the largest margin, and the convex program that it shares with relative entropy.

With A the (m, M) matrix of y·h(x), find weights q and slacks ξ, u ≥ 0 that

    minimise  τ·KL(q‖p) + C·Σᵢ ξᵢ + K·u   subject to   (Aq)ᵢ + ξᵢ + u ≥ θ  on every row.

The slack u, common to all rows, keeps the program strictly feasible whatever θ is. The method is
Mehrotra's (1992) primal-dual predictor-corrector; a step takes O(m·M·min(m, M)) operations.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.learners import problem
from avgbound_jax.learners.problem import MarginVote, SolverStatus
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.divergences import kl_divergence
from avgbound_jax.primitives.linalg import dot, saddle_solver

# Steps without progress, once the barrier is negligible, after which only rounding error is left.
_PATIENCE = 5


class MarginProgram(NamedTuple):
    """A, ln p, θ, τ, C and K. Margins are hard where C ≥ K, and soft where K > m·C."""

    agreements: Array
    log_prior: Array
    theta: Array
    tau: Array
    row_price: Array
    shared_price: Array


class Solution(NamedTuple):
    """A pair of primal and dual solutions, and how good they are.

    Attributes:
        weights: q.
        multipliers: λ.
        gap: the duality gap between them.
        noise: what one rounding of each term would add to that gap.
        margin: the smallest margin.
        reached: whether every margin is at least θ, but for rounding.
    """

    weights: Array
    multipliers: Array
    gap: Array
    noise: Array
    margin: Array
    reached: Array

    @property
    def solved(self) -> Array:
        return self.gap <= 1e-8 + 4 * _roundings(len(self.weights)) * self.noise


class _Point(NamedTuple):
    """(q, u, the surpluses, ξ), their multipliers (z, K − Σλ, λ, C − λ), and that of Σq = 1."""

    primal: Array
    dual: Array
    level: Array


_Progress = tuple[_Point, Solution, Array, Array]


def resolution(array: Array) -> float:
    """The relative accuracy that the solver aims for in this array's dtype."""
    return max(float(jnp.finfo(array.dtype).eps), 1e-13)


def solve(program: MarginProgram, max_steps: Array) -> tuple[Solution, Array]:
    """The iterate with the least duality gap, and the number of steps taken, as a float."""
    m, n = program.agreements.shape
    matrix = jnp.pad(program.agreements, ((0, 1), (0, 1)), constant_values=1).at[m, n].set(0)

    def advance(state: _Progress) -> _Progress:
        point, best, steps, idle = state
        point = _step(program, matrix, point)
        found, barrier = _solution(program, point), dot(point.primal, point.dual)
        noise = 2 * found.noise
        progress = (found.gap < 0.9 * best.gap) | (barrier > 0.01 * best.gap)
        finished = (found.gap <= noise) & (barrier <= 0.01 * noise)
        better = found.gap <= jnp.maximum(best.gap, noise)
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), found, best)
        idle = jnp.where(finished, _PATIENCE, jnp.where(progress, 0, idle + 1))
        return point, best, steps + 1, idle

    start, zero = _start(program), jnp.zeros_like(max_steps)
    _, best, steps, _ = jax.lax.while_loop(
        lambda state: (state[2] < max_steps) & (state[3] < _PATIENCE),
        advance,
        (start, _solution(program, start), zero, jnp.int32(0)),
    )
    return best, steps


def _start(program: MarginProgram) -> _Point:
    """A point that meets the dual constraints, with products primal·dual of like size."""
    a, log_prior, theta, tau, row_price, shared_price = program
    m, n = a.shape
    q = jnp.full(n, 1 / n, a.dtype)
    lam = jnp.full(m, jnp.minimum(shared_price / (m + 1), row_price / 2))
    product = jnp.maximum(2 * lam[0], tau / n)
    costs = tau * (jnp.log(q) - log_prior) - dot(lam, a)
    level = product * n - costs.min()
    kappa, nu = shared_price - lam.sum(), row_price - lam
    u, xi = product / kappa, product / nu
    surplus = jnp.maximum(dot(a, q) + xi + u - theta, 1)
    primal, dual = jnp.hstack([q, u, surplus, xi]), jnp.hstack([costs + level, kappa, lam, nu])
    return _Point(primal, dual, level)


def _solution(program: MarginProgram, point: _Point) -> Solution:
    """The gap is written as a sum of non-negative terms, so that nothing cancels."""
    a, log_prior, theta, tau, row_price, shared_price = program
    m, n = a.shape
    q, lam = point.primal[:n] / point.primal[:n].sum(), point.dual[n + 1 : n + 1 + m]
    margins, scores = dot(a, q), dot(lam, a)
    scores -= scores.max()
    regrets = jnp.where(tau > 0, jnp.log(q) - jax.nn.log_softmax(log_prior + scores), -scores)
    hard = row_price >= shared_price
    u = jnp.where(hard, jnp.maximum(theta - margins.min(), 0), 0)
    surplus = margins + u - theta
    rows = jnp.where(hard | (surplus > 0), lam, row_price - lam) * surplus
    # A shortfall of u may be paid for at its price K, or be read as a solution for θ − u.
    shared = u * jnp.minimum(abs(shared_price - lam.sum()), lam.sum())
    noise = resolution(a) * _row_sizes(program, q)
    return Solution(
        weights=q,
        multipliers=lam,
        gap=abs(dot(q, regrets)) + abs(rows).sum() + shared,
        noise=resolution(a) * tau + dot(lam, noise),
        margin=margins.min(),
        reached=(margins >= theta - _roundings(n) * noise).all(),
    )


def _row_sizes(program: MarginProgram, q: Array) -> Array:
    """The size of the terms in each row's constraint. A discriminant's can be huge on a few."""
    return jnp.maximum(dot(abs(program.agreements), q), jnp.maximum(abs(program.theta), 1e-3))


def _roundings(n_terms: int) -> float:
    """How many roundings a sum of this many terms may be off by."""
    return 8 + n_terms**0.5 / 2


def _step(program: MarginProgram, matrix: Array, point: _Point) -> _Point:
    """Predicts how far the products primal·dual can fall, then aims at an even split of that."""
    direction = _newton(program, matrix, point)
    products = point.primal * point.dual
    predictor = direction(-products)
    trial = _advanced(point, predictor, 1.0)
    centring = jnp.clip((dot(trial.primal, trial.dual) / products.sum()) ** 3, 0.01, 1)
    change = centring * products.mean() - products - predictor.primal * predictor.dual
    return _advanced(point, direction(change), 0.99)


def _advanced(point: _Point, direction: _Point, fraction: float) -> _Point:
    """The full step, or `fraction` of the way to the nearest boundary."""
    fastest = jnp.maximum(-direction.primal / point.primal, -direction.dual / point.dual).max()
    length = fraction / jnp.maximum(fastest, fraction)
    return jax.tree.map(lambda value, change: value + length * change, point, direction)


def _newton(program: MarginProgram, matrix: Array, point: _Point) -> Callable[[Array], _Point]:
    """Maps a wanted change in the products primal·dual to the Newton direction that gives it."""
    m, n = program.agreements.shape
    parts = functools.partial(jnp.split, indices_or_sections=[n + 1, n + 1 + m])
    (x, surplus, xi), (z, lam, nu) = parts(point.primal), parts(point.dual)
    gradient = jnp.append(program.tau * (jnp.log(x[:n]) - program.log_prior), program.shared_price)
    voter_error = dot(jnp.append(lam, -point.level), matrix) + z - gradient
    row_error = jnp.append(program.theta + surplus - xi, 1) - dot(matrix, x)
    price_error = program.row_price - lam - nu
    # Damping keeps rounding errors from driving steps along duplicate rows or voters.
    damping, row_sizes = 32 * resolution(matrix), _row_sizes(program, x[:n])
    size = program.tau + dot(lam, row_sizes)
    voters = program.tau + damping * (size + dot(lam, abs(program.agreements))) / 2
    solver = saddle_solver(
        matrix,
        (z + jnp.append(voters, damping * lam.sum())) / x,
        jnp.append((surplus + damping * row_sizes) / lam + xi / nu, damping / size),
    )

    def direction(change: Array) -> _Point:
        for_x, for_surplus, for_xi = parts(change)
        rows = for_surplus / lam - (for_xi - xi * price_error) / nu
        dx, dy = solver(voter_error + for_x / x, row_error + jnp.append(rows, 0))
        dlam, dnu = dy[:m], price_error - dy[:m]
        return _Point(
            jnp.hstack([dx, (for_surplus - surplus * dlam) / lam, (for_xi - xi * dnu) / nu]),
            jnp.hstack([(for_x - z * dx) / x, dlam, dnu]),
            -dy[m],
        )

    return direction


def max_margin(
    outputs: ArrayLike, labels: ArrayLike, *, mask: ArrayLike | None = None, max_steps: int = 300
) -> MarginVote:
    """The weights that maximise minᵢ yᵢ·Σⱼ qⱼhⱼ(xᵢ), as Theorem 1 recommends.

    This is the linear program of Grove and Schuurmans (1998). Of several optimal votes it gives a
    central one, not a sparse one. The margin is 0 or less where no vote is right on every row.

    Args:
        outputs: (m, M) outputs of the voters, in [-1, 1].
        labels: (m,) labels in {-1, 1}.
        mask: (m,) booleans, False for padding rows.
        max_steps: the most Newton steps; 10 to 40 are usual.

    Returns:
        The vote's `weights`, their `kl` and smallest `margin`, and the solver's `status`.

    References:
        Grove and Schuurmans (1998). Boosting in the Limit: Maximizing the Margin of Learned
            Ensembles.

    >>> vote = max_margin(jnp.array([[-1, 1, 1], [1, -1, 1], [1, 1, -1]]), jnp.ones(3))
    >>> round(float(vote.margin), 4), vote.message
    (0.3333, 'converged')
    """
    outputs, labels, rows = problem.labelled_rows(outputs, labels, mask)
    checks.rank("max_steps", max_steps)
    steps = checks.count("max_steps", max_steps).astype(labels.dtype)
    return _max_margin(outputs, labels, rows, steps)


def margin_ceiling(agreements: Array, multipliers: Array) -> Array:
    """The best voter's mean margin under these row weights, which no smallest margin exceeds."""
    return dot(multipliers, agreements).max() / multipliers.sum()


@jax.jit
def _max_margin(outputs: Array, labels: Array, rows: Array, max_steps: Array) -> MarginVote:
    agreements = problem.signed_outputs(checks.outputs(outputs), labels, rows)
    scale = jnp.where((agreements == 0).all(), 1, abs(agreements).max())
    agreements = jnp.where(rows[:, None], agreements / scale, 2)  # padding never binds
    one, flat = jnp.ones_like(scale), jnp.zeros_like(agreements[0])
    program = MarginProgram(agreements, flat, one, 0 * one, 2 * one, one)
    solution, n_steps = solve(program, max_steps)
    valid = jnp.isfinite(scale + max_steps) & rows.any()
    weights = jnp.where(valid, solution.weights, jnp.nan)
    multipliers = jnp.where(rows, solution.multipliers, 0)
    status = problem.first_status(
        INVALID=~valid, CONVERGED=solution.solved, STEP_LIMIT=n_steps >= max_steps
    )
    return MarginVote(
        weights=weights,
        kl=kl_divergence(weights).astype(weights.dtype),
        margin=solution.margin * jnp.where(valid, scale, jnp.nan),
        theta=margin_ceiling(agreements, multipliers) * scale,
        multipliers=multipliers / multipliers.sum(),
        converged=status == SolverStatus.CONVERGED,
        status=status,
        n_steps=n_steps.astype(jnp.int32),
    )
