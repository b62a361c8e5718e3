"""AdaBoost over a finite pool of voters."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax._primitives import checks


class BoostedVote(NamedTuple):
    """AdaBoost's vote and its history.

    The vote after t rounds is `jnp.bincount(voters[:t], steps[:t], length=M)`.

    Attributes:
        weights: (M,) weights that sum to 1.
        voters: (rounds,) the voter that each round chose; 0 after an early end.
        steps: (rounds,) the weight α that each round gave it; 0 after an early end.
        n_rounds: how many rounds ran. At 0 no voter beat chance, and the weights are uniform.
    """

    weights: Array
    voters: Array
    steps: Array
    n_rounds: Array


def adaboost(
    outputs: ArrayLike, labels: ArrayLike, rounds: int = 100, *, mask: ArrayLike | None = None
) -> BoostedVote:
    """AdaBoost (Freund and Schapire, 1997), with Schapire and Singer's (1999) real-valued step.

    >>> outputs = jnp.array([[-1, 1, 1], [1, -1, 1], [1, 1, -1]])
    >>> adaboost(outputs, jnp.ones(3), rounds=3).voters.tolist()
    [0, 1, 2]
    """
    outputs = checks.outputs(outputs)
    checks.count("rounds", rounds)
    labels = checks.labels(labels, len(outputs)).astype(outputs.dtype)
    return _boost(outputs, labels, checks.mask(mask, len(outputs)), int(rounds))


@functools.partial(jax.jit, static_argnames="rounds")
def _boost(outputs: Array, labels: Array, mask: Array, rounds: int) -> BoostedVote:
    wrong = jnp.where(mask[:, None], (1 - labels[:, None] * outputs) / 2, 0)
    noise = 16 * jnp.finfo(wrong.dtype).eps

    def one_round(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple]:
        rows, ended = state
        errors = jnp.matmul(rows, wrong, precision="highest") / rows.sum()
        voter = jnp.argmax(errors <= errors.min() * (1 + noise)).astype(jnp.int32)
        error = errors[voter]
        useless = ended | (error >= 0.5 - noise)
        step = jnp.where(useless, 0, jnp.where(error == 0, 1, jnp.log(1 / error - 1) / 2))
        rows *= jnp.exp(2 * step * wrong[:, voter])
        return (rows / rows.max(), useless | (error == 0)), (jnp.where(useless, 0, voter), step)

    start = mask.astype(wrong.dtype), jnp.array(False)
    voters, steps = jax.lax.scan(one_round, start, length=rounds)[1]
    masses = jnp.zeros(wrong.shape[1], wrong.dtype).at[voters].add(steps)
    masses = jnp.where(steps.sum() == 0, 1, masses)
    return BoostedVote(masses / masses.sum(), voters, steps, (steps > 0).sum())
