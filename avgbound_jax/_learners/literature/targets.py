"""For each bound that `minimize_bound` knows: where to start, what to descend, what to report."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array

from avgbound_jax._bounds.literature import dirichlet
from avgbound_jax._bounds.literature.beta import dirichlet_divergence
from avgbound_jax._bounds.literature.first_order import first_order_bound
from avgbound_jax._bounds.literature.joint import joint_c_bound
from avgbound_jax._bounds.literature.margin import THETAS
from avgbound_jax._bounds.literature.risks import margin_risks
from avgbound_jax._bounds.literature.second_order import (
    c_bound,
    chebyshev_cantelli_bound,
    tandem_bound,
)
from avgbound_jax._learners.literature.descent import Point, Problem, descend
from avgbound_jax._primitives.divergences import kl_divergence
from avgbound_jax._primitives.margins import row_mean


class Target(Protocol):
    @property
    def hard(self) -> bool:
        """Whether the bound needs outputs of ±1."""

    def starts(self, problem: Problem, steps: int) -> Point:
        """A batch of starting points."""

    def objective(self, problem: Problem, point: Point) -> Array:
        """The bound, or a smooth stand-in."""

    def report(self, problem: Problem, margins: Array, weights: Array) -> dirichlet.Tuned:
        """The bound itself."""


@dataclass(frozen=True)
class _Moments:
    """A bound that is a function of (risks, KL, m, δ)."""

    bound: Callable[..., Array]
    hard: bool = False

    def starts(self, problem: Problem, steps: int) -> Point:
        # The C-bounds are flat at 1 around a poor vote, so neither start is the prior.
        logits = jnp.stack([problem.gibbs_logits(0.5), problem.gibbs_logits(4)])
        return Point(jnp.maximum(logits, -10), *jnp.zeros((2, 2), logits.dtype))

    def objective(self, problem: Problem, point: Point) -> Array:
        weights = point.weights(problem.prior)
        return self.report(problem, problem.smooth_margins(weights), weights).bound

    def report(self, problem: Problem, margins: Array, weights: Array) -> dirichlet.Tuned:
        risks, kl = margin_risks(margins, problem.mask), kl_divergence(weights, problem.prior)
        bound = self.bound(risks, kl, problem.n_rows, problem.delta)
        return dirichlet.Tuned(bound, *jnp.full(2, jnp.nan, bound.dtype))


class _DirichletMargin:
    hard = True

    def starts(self, problem: Problem, steps: int) -> Point:
        return _dirichlet_starts(problem, steps, (0.04, 0.12, 0.4))

    def objective(self, problem: Problem, point: Point) -> Array:
        weights = point.weights(problem.prior)
        theta, k = jnp.exp(point.log_theta), jnp.exp(point.log_concentration)
        narrow = jax.nn.sigmoid(10 * (1 - problem.smooth_margins(weights) / theta))
        loss, divergence = (
            row_mean(narrow, problem.mask),
            dirichlet_divergence(weights, k, problem.prior),
        )
        share = problem.delta / len(THETAS)
        return dirichlet.bound_from_margin_loss(loss, theta, k, divergence, problem.n_rows, share)

    def report(self, problem: Problem, margins: Array, weights: Array) -> dirichlet.Tuned:
        return dirichlet.tune_margin(margins, problem.mask, weights, problem.prior, problem.delta)


class _StochasticDirichlet:
    hard = True

    def starts(self, problem: Problem, steps: int) -> Point:
        return _dirichlet_starts(problem, steps, (0.12,))

    def objective(self, problem: Problem, point: Point) -> Array:
        weights, k = point.weights(problem.prior), jnp.exp(point.log_concentration)
        margins = problem.smooth_margins(weights)
        return dirichlet.stochastic_dirichlet_bound(
            margins, weights, k, problem.delta, prior=problem.prior, mask=problem.mask
        )

    def report(self, problem: Problem, margins: Array, weights: Array) -> dirichlet.Tuned:
        return dirichlet.tune_stochastic(
            margins, problem.mask, weights, problem.prior, problem.delta
        )


def _dirichlet_starts(problem: Problem, steps: int, thetas: tuple[float, ...]) -> Point:
    """A vote near the prior's, for good voters, and logistic fits at margins θ, for weak ones."""
    prior, size = problem.prior, (problem.prior > 0).sum().astype(problem.prior.dtype)

    def fit(theta: Array) -> Point:
        def logistic(point: Point) -> Array:
            margins = problem.smooth_margins(point.weights(prior))
            return (
                row_mean(jax.nn.softplus(-4 * margins / theta), problem.mask) + 1 / problem.n_rows
            )

        k = 40 / theta**2
        start = Point(jnp.zeros_like(prior), jnp.log(theta), jnp.log(k + size))
        fitted, _ = descend(logistic, start, steps // 2 + 1)
        # A weight near 0 has an enormous divergence, so the prior's own parameters are added.
        ratio = fitted.weights(prior) / jnp.where(prior > 0, prior, 1)
        return start._replace(logits=jnp.log1p(ratio * k / size))

    fits = jax.vmap(fit)(jnp.array(thetas, prior.dtype))
    spread = Point(jnp.maximum(problem.gibbs_logits(0.1), -2), jnp.log(0.1), jnp.log(4000 + size))
    return jax.tree.map(lambda many, one: jnp.concatenate([many, one[None]]), fits, spread)


TARGETS: dict[str, Target] = {
    "first_order": _Moments(lambda r, *rest: first_order_bound(r.gibbs, *rest)),
    "tandem": _Moments(lambda r, *rest: tandem_bound(r.tandem, *rest)),
    "chebyshev_cantelli": _Moments(
        lambda r, *rest: chebyshev_cantelli_bound(r.gibbs, r.tandem, *rest)
    ),
    "c": _Moments(lambda r, *rest: c_bound(r.gibbs, r.disagreement, *rest)),
    "joint_c": _Moments(lambda r, *rest: joint_c_bound(r.gibbs, r.disagreement, *rest)),
    "dirichlet_margin": _DirichletMargin(),
    "stochastic_dirichlet": _StochasticDirichlet(),
}
