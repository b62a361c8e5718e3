"""Maximum entropy discrimination with linear discriminants and a Gaussian prior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax._primitives import checks, linalg
from avgbound_jax._primitives.gaussian import Gaussian, signed_rows


class LinearMED(NamedTuple):
    """The result of `linear_med`.

    Attributes:
        posterior: N(μ, I).
        multipliers: (m,) the dual solution λ, with μ = Σ λᵢyᵢφ(xᵢ).
        converged: whether the duality gap closed. If not, θ is out of reach of a hard margin, or
            the features need scaling, float64 or more steps.
        n_steps: the number of Newton steps.
    """

    posterior: Gaussian
    multipliers: Array
    converged: Array
    n_steps: Array


class _Multipliers(NamedTuple):
    mean: Array
    anchor: Array
    stiffness: Array
    multipliers: Array
    gap: Array
    step: Array


def linear_med(
    features: ArrayLike,
    labels: ArrayLike,
    theta: ArrayLike = 1.0,
    *,
    penalty: ArrayLike | None = 1.0,
    max_steps: int = 300,
    mask: ArrayLike | None = None,
) -> LinearMED:
    """The Q nearest N(0, I) in KL with every y·E_Q[w·φ] ≥ θ (Jaakkola, Meila and Jebara, 1999).

        Q = N(Σ λᵢyᵢφᵢ, I),    λ maximising θΣλᵢ − ½|Σ λᵢyᵢφᵢ|² over 0 ≤ λ ≤ C

    At θ = 1 its mean is the support vector machine with no separate intercept. The discriminants
    w·φ are unbounded, but their average has the sign of the vote of the bounded voters sign(w·φ),
    so a certificate for Q holds for the MED classifier.

    Args:
        features: (m, d) features.
        labels: (m,) labels in {-1, 1}.
        theta: θ > 0, the margin asked of the discriminant.
        penalty: C > 0, the price in nats of each unit of margin missed. None is a hard margin.
        max_steps: the most Newton steps.
        mask: (m,) booleans, False for padding rows.

    Returns:
        The Gaussian `posterior`, the `multipliers` λ, `converged` and `n_steps`.

    References:
        Jaakkola, Meila and Jebara (1999). Maximum Entropy Discrimination.

    >>> fit = linear_med(jnp.ones((200, 3)), jnp.ones(200))
    >>> round(float(fit.posterior.mean[0]), 2), bool(fit.converged)
    (0.33, True)
    """
    rows, mask = signed_rows(features, labels, mask)
    penalty = jnp.inf if penalty is None else penalty
    checks.scalars(theta=theta, penalty=penalty, max_steps=max_steps)
    targets = mask.astype(rows.dtype) * checks.positive("theta", theta).astype(rows.dtype)
    penalty = checks.where_valid("penalty", penalty, lambda c: c > 0, "be positive")
    return _method_of_multipliers(
        rows,
        targets,
        penalty.astype(rows.dtype),
        checks.count("max_steps", max_steps).astype(rows.dtype),
    )


@jax.jit
@jax.default_matmul_precision("highest")
def _method_of_multipliers(
    rows: Array, targets: Array, penalty: Array, max_steps: Array
) -> LinearMED:
    """The method of multipliers, with Newton steps on the piecewise quadratic inner problem."""
    eps = jnp.finfo(rows.dtype).eps
    softest = jnp.sign(targets).sum() / jnp.maximum((rows**2).sum(), eps**2)

    def advance(state: _Multipliers) -> _Multipliers:
        def pressure(scores: Array) -> Array:
            return state.anchor + state.stiffness * (targets - scores)

        before = pressure(rows @ state.mean)
        direction = _newton_direction(rows, state, before, penalty)
        mean = state.mean + direction * _length(rows, state, before, penalty, direction)
        after = pressure(rows @ mean)
        multipliers = jnp.clip(after, 0, penalty)
        residual = jnp.linalg.norm(mean - multipliers @ rows)
        moved = jnp.linalg.norm(multipliers - state.anchor) / jnp.sqrt(state.stiffness)
        stalled = jnp.linalg.norm(mean - state.mean) <= 64 * eps * jnp.linalg.norm(mean)
        solved = stalled | (residual <= moved / 2)
        stiffer = jnp.minimum(4 * state.stiffness, softest / eps**0.7)
        anchor = jnp.where(solved, multipliers, state.anchor)
        gap = _relative_gap(rows, targets, penalty, mean, multipliers)
        stiffness = jnp.where(solved, stiffer, state.stiffness)
        return _Multipliers(mean, anchor, stiffness, multipliers, gap, state.step + 1)

    zeros, tolerance = jnp.zeros_like(targets), eps**0.55
    start = _Multipliers(0 * rows[0], zeros, softest, zeros, jnp.inf + zeros[0], jnp.int32(0))
    end = jax.lax.while_loop(
        lambda s: (s.gap > tolerance) & (s.step.astype(rows.dtype) < max_steps), advance, start
    )
    mean = jnp.where(jnp.isnan(max_steps), jnp.nan, end.mean)
    posterior = Gaussian(mean, jnp.ones((), rows.dtype))
    return LinearMED(posterior, end.multipliers, end.gap <= tolerance, end.step)


def _newton_direction(rows: Array, state: _Multipliers, pressure: Array, penalty: Array) -> Array:
    free = (pressure > 0) & (pressure < penalty)
    hessian = (
        jnp.eye(rows.shape[1], dtype=rows.dtype)
        + state.stiffness * jnp.where(free[:, None], rows, 0).T @ rows
    )
    return linalg.solve_symmetric(hessian, jnp.clip(pressure, 0, penalty) @ rows - state.mean)


def _length(
    rows: Array, state: _Multipliers, pressure: Array, penalty: Array, direction: Array
) -> Array:
    """The step in [0, 1] that minimises the inner problem, by bisection on its slope."""
    along = rows @ direction

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, width = bracket[0], bracket[1] / 2
        multipliers = jnp.clip(pressure - (low + width) * state.stiffness * along, 0, penalty)
        slope = (state.mean + (low + width) * direction) @ direction - multipliers @ along
        return jnp.where(slope < 0, low + width, low), width

    one = jnp.ones((), rows.dtype)
    low, width = jax.lax.fori_loop(0, 24, halve, (0 * one, one))
    return low + width


def _relative_gap(
    rows: Array, targets: Array, penalty: Array, mean: Array, multipliers: Array
) -> Array:
    """1 − dual/primal. Under a hard margin the primal point is μ, stretched until feasible."""
    scores = rows @ mean
    soft = mean @ mean / 2 + penalty * jnp.maximum(targets - scores, 0).sum()
    reached = jnp.where(targets == 0, jnp.inf, scores / targets).min()
    hard = jnp.where(reached <= 0, jnp.inf, mean @ mean / (2 * reached**2))
    dual = multipliers @ targets - ((multipliers @ rows) ** 2).sum() / 2
    return 1 - dual / jnp.fmin(soft, hard)
