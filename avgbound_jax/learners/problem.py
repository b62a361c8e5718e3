"""The checked sample that the paper's learners start from, and how a solver reports its end."""

import enum
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks, voting


def labelled_rows(
    outputs: ArrayLike, labels: ArrayLike, mask: ArrayLike | None, n_classes: int | None = None
) -> tuple[Array, Array, Array]:
    """Outputs in [-1, 1], labels of ±1 in the dtype to work in (float32 or wider), and the mask.

    Traced outputs still need `checks.outputs`, which makes a floating copy: call it where that
    copy is used. With `n_classes` the outputs are the voters' own margins, and the labels are 1.
    """
    checked = voting.checked_outputs(outputs, n_classes)
    signs = voting.checked_labels(labels, len(checked), n_classes, mask).astype(checked.dtype)
    rows = checks.mask(mask, len(checked))
    if n_classes is None:
        is_copied = getattr(outputs, "dtype", None) == checked.dtype and checks.on_host(outputs)
        return checked if is_copied else jnp.asarray(outputs), signs, rows
    return voting.voter_margins(checked, signs, n_classes), jnp.ones_like(signs), rows


def signed_outputs(outputs: Array, labels: Array, rows: Array, padding: float = 0) -> Array:
    """The (m, M) values of y·h(x) in the labels' dtype, and `padding` outside the real `rows`."""
    return jnp.where(rows[:, None], labels[:, None] * outputs.astype(labels.dtype), padding)


class SolverStatus(enum.IntEnum):
    """The values of a result's `status`."""

    CONVERGED = 0
    UNREACHABLE = 1
    STEP_LIMIT = 2
    STALLED = 3
    INVALID = 4


class MarginVote(NamedTuple):
    """A vote found under constraints on its margins.

    Attributes:
        weights: (M,) weights that sum to 1. They can be certified whatever the status.
        kl: their divergence from the prior.
        margin: their smallest margin.
        theta: the margin that was asked for; for `max_margin`, a bound on every vote's margin.
        multipliers: (m,) the dual solution λ, near 0 on the rows that do not matter.
        converged: whether the problem as posed was solved.
        status: a `SolverStatus` code, which `message` explains.
        n_steps: how many Newton steps it took.
    """

    weights: Array
    kl: Array
    margin: Array
    theta: Array
    multipliers: Array
    converged: Array
    status: Array
    n_steps: Array

    @property
    def message(self) -> str:
        """What happened and its remedy; for a batch, a line for each outcome."""
        reachable = np.asarray(self.margin)[np.asarray(self.status) == SolverStatus.UNREACHABLE]
        return explain(
            self.status,
            UNREACHABLE=f"theta is unreachable: the largest margin is "
            f"{reachable.min(initial=np.inf):.6g}; lower theta, or soften it by a penalty",
            STEP_LIMIT="the solver ran out of steps: raise max_steps",
        )


def explain(status: Array, **wording: str) -> str:
    """A line for each distinct code in `status`; `wording` gives a solver's own, by name."""
    wording = {
        "CONVERGED": "converged",
        "STALLED": "rounding stopped the solver short: use float64, by jax.enable_x64",
        "INVALID": "an argument is invalid: make the same call outside jit and vmap to see which",
    } | wording
    return "\n".join(wording[SolverStatus(code).name] for code in np.unique(status).tolist())


def first_status(**conditions: Array) -> Array:
    """The code of the first status, by name, whose condition holds; failing all, STALLED."""
    codes = [jnp.int32(SolverStatus[name]) for name in conditions]
    return jnp.select(list(conditions.values()), codes, jnp.int32(SolverStatus.STALLED))
