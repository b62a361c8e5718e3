"""The vote nearest to the prior among those with margin θ: MREC, MRED and MED."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.learners import interior_point, problem
from avgbound_jax.learners.interior_point import MarginProgram, Solution, margin_ceiling, max_margin
from avgbound_jax.learners.problem import MarginVote, SolverStatus
from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import is_traced
from avgbound_jax.primitives.divergences import kl_divergence
from avgbound_jax.primitives.voting import row_mean


@jax.jit
def nearest_vote(discriminants: Array, labels: Array, rows: Array, *terms: Array) -> MarginVote:
    prior, theta, penalty, max_steps = (term.astype(discriminants.dtype) for term in terms)
    stand_ins, split_prior = without_zeros(prior)
    agreements = problem.signed_outputs(discriminants[:, stand_ins], labels, rows)
    scale = jnp.where((agreements == 0).all(), 1, row_mean(abs(agreements).mean(1), rows))
    # Every θ beyond the margins' range has the same solution, and padding rows never bind.
    reach = abs(agreements).max() / scale + 0.5
    target, price = jnp.clip(theta / scale, -reach, reach), penalty * scale
    program = MarginProgram(
        agreements=jnp.where(rows[:, None], agreements / scale, jnp.maximum(target + 1, reach)),
        log_prior=jnp.log(split_prior),
        theta=target,
        tau=jnp.ones_like(price),
        row_price=price,
        shared_price=2 * len(rows) * price,
    )
    solution, n_steps = _solve_at_rising_prices(program, max_steps)
    valid = jnp.isfinite(scale + theta + prior.sum() + max_steps) & (penalty > 0) & rows.any()
    weights = jnp.zeros_like(prior).at[stand_ins].add(solution.weights)
    weights = jnp.where(valid, weights, jnp.nan)
    short, hopeless = _shortfall(program, solution)
    status = problem.first_status(
        INVALID=~valid,
        CONVERGED=solution.solved & ~short,
        STEP_LIMIT=n_steps >= max_steps,
        UNREACHABLE=hopeless,
    )
    return MarginVote(
        weights=weights,
        kl=kl_divergence(weights, prior),
        margin=solution.margin * jnp.where(valid, scale, jnp.nan),
        theta=theta,
        multipliers=jnp.where(rows, solution.multipliers / scale, 0),
        converged=status == SolverStatus.CONVERGED,
        status=status,
        n_steps=n_steps.astype(jnp.int32),
    )


def without_zeros(prior: Array) -> tuple[Array, Array]:
    """Replaces each voter without prior mass by a copy of one that has some, splitting its mass."""
    stand_ins = jnp.where(prior > 0, jnp.arange(len(prior)), prior.argmax())
    copies = jnp.bincount(stand_ins, length=len(prior))[stand_ins]
    return stand_ins, prior[stand_ins] / copies.astype(prior.dtype)


def _solve_at_rising_prices(program: MarginProgram, max_steps: Array) -> tuple[Solution, Array]:
    """A soft margin takes one solve. A hard one puts a price on falling short of θ.

    Any price above Σλ gives the exact solution, and rounding errors grow with the price. So it
    starts low, and rises only while the vote falls short.
    """
    hard, dtype = jnp.isinf(program.row_price), program.theta.dtype
    highest = min(0.1 / interior_point.resolution(program.theta), 1e9)

    def attempt(state: tuple[Solution, Array, Array]) -> tuple[Solution, Array, Array]:
        _, spent, price = state
        priced = program._replace(
            row_price=jnp.where(hard, 2 * price, program.row_price),
            shared_price=jnp.where(hard, price, program.shared_price),
        )
        solution, steps = interior_point.solve(priced, max_steps - spent)
        short, hopeless = _shortfall(program, solution)
        higher = jnp.where(hopeless, highest, jnp.minimum(30 * price, highest))
        return solution, spent + steps, jnp.where(short & (price < highest), higher, 0)

    m, n = program.agreements.shape
    zero = jnp.zeros((), dtype)
    nothing = Solution(jnp.zeros(n, dtype), jnp.zeros(m, dtype), zero, zero, zero, jnp.array(False))
    start = nothing, zero, jnp.array(1e3, dtype)
    return jax.lax.while_loop(lambda s: (s[2] > 0) & (s[1] < max_steps), attempt, start)[:2]


def _shortfall(program: MarginProgram, solution: Solution) -> tuple[Array, Array]:
    """Whether the vote misses a hard θ, and whether its multipliers prove that every vote does."""
    short = jnp.isinf(program.row_price) & ~solution.reached
    return short, short & (margin_ceiling(program.agreements, solution.multipliers) < program.theta)


_PATH_POINTS = 12


def mrec(
    outputs: ArrayLike,
    labels: ArrayLike,
    theta: ArrayLike,
    *,
    prior: ArrayLike | None = None,
    penalty: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    max_steps: int = 300,
) -> MarginVote:
    """Minimum relative entropy classification (Langford, Seeger and Megiddo, 2001, section 4.2).

        hard:  minimise KL(q‖p) subject to every margin ≥ θ
        soft:  minimise KL(q‖p) + C·Σᵢ max(0, θ − marginᵢ)

    If no vote reaches a hard θ, the status says so and the weights have the largest margin.

    Args:
        outputs: (m, M) outputs of the voters, in [-1, 1].
        labels: (m,) labels in {-1, 1}.
        theta: the margin θ to ask of every row.
        prior: (M,) non-negative, normalised here; None is uniform.
        penalty: C > 0, in nats for each row and unit of shortfall; None or infinity is hard.
        mask: (m,) booleans, False for padding rows.
        max_steps: the most Newton steps; 10 to 60 are usual.

    Returns:
        The vote's `weights`, their `kl` and smallest `margin`, and the solver's `status`.

    References:
        Langford, Seeger and Megiddo (2001). An Improved Predictive Accuracy Bound for Averaging
            Classifiers.

    >>> outputs = jnp.array([[1, -1], [1, 1]])
    >>> [round(float(weight), 4) for weight in mrec(outputs, jnp.ones(2), 0.5).weights]
    [0.75, 0.25]
    """
    values = checks.outputs(outputs)
    return mred(values, labels, theta, prior=prior, penalty=penalty, mask=mask, max_steps=max_steps)


def mred(
    discriminants: ArrayLike,
    labels: ArrayLike,
    theta: ArrayLike,
    *,
    prior: ArrayLike | None = None,
    penalty: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    max_steps: int = 300,
) -> MarginVote:
    """Minimum relative entropy discrimination (Jaakkola, Meila and Jebara, 1999).

    It is `mrec` for (m, M) `discriminants` Lⱼ(x) of any finite size, with θ in their units. The
    vote is the sign of Σⱼ qⱼLⱼ(x). To certify it, see `bounded_outputs`.

    Args:
        discriminants: (m, M) finite values Lⱼ(x).
        labels: (m,) labels in {-1, 1}.
        theta: the margin θ to ask of every row.
        prior: (M,) non-negative, normalised here; None is uniform.
        penalty: C > 0, the price of a shortfall; None is a hard margin.
        mask: (m,) booleans, False for padding rows.
        max_steps: the most Newton steps.

    Returns:
        The vote's `weights`, their `kl` and smallest `margin`, and the solver's `status`.

    References:
        Jaakkola, Meila and Jebara (1999). Maximum Entropy Discrimination.

    >>> vote = mred(jnp.array([[6.0, -2.0], [3.0, 4.0]]), jnp.ones(2), 5.0)
    >>> vote.message.partition(";")[0]
    'theta is unreachable: the largest margin is 3.33333'
    """
    checks.rank("discriminants", discriminants, "rows", "voters")
    discriminants = checks.finite("discriminants", discriminants)
    _, labels, rows = problem.labelled_rows(jnp.zeros_like(discriminants[:, :1]), labels, mask)
    penalty = jnp.inf if penalty is None else penalty
    checks.scalars(theta=theta, penalty=penalty, max_steps=max_steps)
    prior, theta = checks.prior(prior, discriminants.shape[1]), checks.finite("theta", theta)
    penalty = checks.where_valid("penalty", penalty, lambda x: x > 0, "be positive")
    steps = checks.count("max_steps", max_steps)
    return nearest_vote(discriminants, labels, rows, prior, theta, penalty, steps)


def med(
    discriminants: ArrayLike,
    labels: ArrayLike,
    theta: ArrayLike,
    *,
    penalty: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    max_steps: int = 300,
) -> MarginVote:
    """Maximum entropy discrimination: `mred` under a uniform prior, where KL = ln M − H(q).

    Args:
        discriminants: (m, M) finite values Lⱼ(x).
        labels: (m,) labels in {-1, 1}.
        theta: the margin θ to ask of every row.
        penalty: C > 0, the price of a shortfall; None is a hard margin.
        mask: (m,) booleans, False for padding rows.
        max_steps: the most Newton steps.

    Returns:
        The vote's `weights`, their `kl` and smallest `margin`, and the solver's `status`.

    References:
        Jaakkola, Meila and Jebara (1999). Maximum Entropy Discrimination.

    >>> vote = med(jnp.array([[6.0, -2.0], [3.0, 4.0]]), jnp.ones(2), 3.0)
    >>> [round(float(weight), 4) for weight in vote.weights]
    [0.625, 0.375]
    """
    return mred(discriminants, labels, theta, penalty=penalty, mask=mask, max_steps=max_steps)


def mrec_path(
    outputs: ArrayLike,
    labels: ArrayLike,
    thetas: ArrayLike | None = None,
    *,
    prior: ArrayLike | None = None,
    penalty: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    max_steps: int = 300,
) -> MarginVote:
    """`mrec` at each of `thetas`, stacked on a leading axis, for `certify_path` to choose from.

    None takes 12 even steps from 0, which is left out, up to the largest margin if the margin is
    hard and some vote has a positive one, and up to 1 otherwise.

    Args:
        outputs: (m, M) outputs of the voters, in [-1, 1].
        labels: (m,) labels in {-1, 1}.
        thetas: a vector of θ, or None for the default.
        prior: (M,) non-negative, normalised here; None is uniform.
        penalty: C > 0, the price of a shortfall; None is a hard margin.
        mask: (m,) booleans, False for padding rows.
        max_steps: the most Newton steps.

    Returns:
        The results of `mrec`, with a leading axis for θ in every field.

    >>> path = mrec_path(jnp.array([[1, -1], [1, 1]]), jnp.ones(2), jnp.array([0.0, 0.5, 1.0]))
    >>> [round(float(kl), 3) for kl in path.kl]
    [0.0, 0.131, 0.693]
    """
    if thetas is None:
        top = _top_of_path(checks.outputs(outputs), labels, prior, penalty, mask)
        thetas = top * jnp.arange(1, _PATH_POINTS + 1, dtype=top.dtype) / _PATH_POINTS
    checks.rank("thetas", thetas, "points")
    thetas = checks.finite("thetas", thetas)

    options: Any = {"prior": prior, "penalty": penalty, "mask": mask, "max_steps": max_steps}
    point = functools.partial(mrec, outputs, labels, **options)
    # Eager calls reuse `mrec`'s compilation; a trace must hold the solver once, not once a point.
    if is_traced(outputs, labels, thetas, prior, penalty, mask):
        return jax.lax.map(point, thetas)
    return jax.tree.map(lambda *values: jnp.stack(values), *map(point, thetas))


def _top_of_path(outputs: Array, labels: ArrayLike, prior: Any, penalty: Any, mask: Any) -> Array:
    if penalty is not None:
        return jnp.ones((), outputs.dtype)
    stand_ins, _ = without_zeros(checks.prior(prior, outputs.shape[1]))
    margin = max_margin(outputs[:, stand_ins], labels, mask=mask).margin
    return jnp.where(margin > 1e-5, margin, 1)
