"""What a weighted vote says on each row, and how surely, for hard, soft and real voters.

With `n_classes=None` a voter gives h in [-1, 1], which puts (1 + h)/2 on the label 1, and labels
are ±1. With `n_classes=C` labels are 0 to C − 1, and outputs are (m, M) class indices or (m, M, C)
probabilities. Once checked, an abstention is the index −1, or a shortfall in a voter's
probabilities. As in `checks`, traced bad input becomes NaN.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from avgbound_jax.primitives import checks
from avgbound_jax.primitives.checks import alike, floating

_SUM_TOLERANCE = 2e-2  # Lets through a softmax computed in bfloat16.


def class_count(n_classes: int | None) -> int | None:
    return None if n_classes is None else checks.size("n_classes", n_classes, least=2)


def checked_outputs(outputs: ArrayLike, n_classes: int | None) -> Array:
    """The outputs as floats, with each voter's probabilities scaled to sum to 1."""
    if n_classes is None:
        if np.ndim(outputs) == 3:
            raise ValueError("outputs of shape (rows, voters, classes) need n_classes")
        return checks.outputs(outputs)
    if np.ndim(outputs) != 3:
        checks.rank("outputs", outputs, "rows", "voters")
        return checks.indices("outputs", outputs, n_classes)
    form = "have shape (rows, voters, n_classes)"
    checks.shape("outputs", outputs, (None, None, n_classes), form)
    rule = "be probabilities that sum to 1 for each voter (apply a softmax to logits)"
    chances = checks.where_valid("outputs", outputs, _sums_to_one, rule)
    return chances / chances.sum(2, keepdims=True)


def without_abstentions(outputs: Array, n_classes: int | None, abstain: int | None) -> Array:
    """Checked outputs in which the class `abstain` gets no weight."""
    if abstain is None:
        return outputs
    if n_classes is None:
        raise ValueError("abstain names a class, so it needs n_classes; in [-1, 1], 0 abstains")
    if checks.size("abstain", abstain, least=0) >= n_classes:
        raise ValueError(f"abstain must be a class from 0 to {n_classes - 1}, got {abstain}")
    if outputs.ndim == 3:
        return jnp.where((np.arange(n_classes) == abstain)[None, None], 0 * outputs, outputs)
    return jnp.where(outputs == abstain, -1, outputs)


def within_rows(
    outputs: Array, labels: Array, n_classes: int | None
) -> tuple[Array, Array, int | None]:
    """The same three, with each row's classes numbered afresh if that takes fewer numbers.

    Only equality within a row decides a vote, and M hard voters and a label name at most M + 1.
    """
    if n_classes is None or outputs.ndim == 3 or n_classes <= outputs.shape[1] + 1:
        return outputs, labels, n_classes
    places = jax.vmap(lambda row: jnp.searchsorted(jnp.sort(row), row))(outputs)
    numbers = jnp.where(outputs == labels[:, None], 0, 1 + places.astype(outputs.dtype))
    return jnp.where(outputs >= 0, numbers, outputs), 0 * labels, outputs.shape[1] + 1


def checked_labels(
    labels: ArrayLike, n_rows: int, n_classes: int | None, mask: ArrayLike | None = None
) -> Array:
    """The labels as floats. A padding row may carry any label, and is given the label 1."""
    checks.length("labels", labels, n_rows, "row")
    if mask is not None:
        rows = checks.mask(mask, n_rows)
        with jax.ensure_compile_time_eval():  # Concrete labels stay concrete, so that they raise.
            labels = jnp.where(rows, floating(labels), 1)
    if n_classes is None:
        return checks.labels(labels, n_rows)
    return checks.indices("labels", labels, n_classes)


def true_class(labels: Array, n_classes: int | None) -> Array:
    """(m, C) booleans that mark each row's class, from checked labels. The label -1 comes first."""
    classes = np.array([-1, 1]) if n_classes is None else np.arange(n_classes)
    return labels[:, None] == classes[None].astype(labels.dtype)


def voter_margins(outputs: Array, labels: Array, n_classes: int | None) -> Array:
    """(m, M) margins of the single voters, 2·(weight on the true class) − 1, from checked input."""
    labels = labels.astype(outputs.dtype)
    if n_classes is None:
        return labels[:, None] * outputs
    if outputs.ndim == 3:
        right = jnp.where(true_class(labels, n_classes)[:, None], outputs, 0 * outputs).sum(2)
        return 2 * right - 1 + 0 * labels[:, None]
    apart = abs(outputs - labels[:, None])
    return 1 - 2 * jnp.minimum(apart, 1)


def class_totals(outputs: Array, weights: Array, n_classes: int) -> Array:
    """(m, C) sums of `weights` for each class, from checked outputs of the weights' dtype."""
    if outputs.ndim == 3:
        return jnp.einsum("ijc,j->ic", outputs, weights, precision="highest")

    @jax.checkpoint  # A gradient would otherwise keep one (m, M) array for every class.
    def total(index: Array) -> Array:
        return jnp.matmul((outputs == index).astype(weights.dtype), weights, precision="highest")

    totals = jax.lax.map(total, jnp.arange(n_classes, dtype=outputs.dtype)).T
    return totals + 0 * jax.lax.stop_gradient(outputs).sum(1, keepdims=True)


def _sums_to_one(chances: Array) -> Array:
    total = chances.astype(np.float32).sum(2, keepdims=True)
    return (chances >= 0) & (abs(total - 1) <= _SUM_TOLERANCE)


def margins(
    outputs: ArrayLike, labels: ArrayLike, weights: ArrayLike, n_classes: int | None = None
) -> Array:
    """The margin y·Σⱼ qⱼhⱼ(x) of each row, in [-1, 1]. The vote errs only where it is 0 or less.

    With many classes it is 2f − 1, for the true class's weight f in the vote, which every bound
    accepts. The plurality may then be right at a negative margin: `vote_error` gives its error.
    A margin within rounding of 0 is returned as exactly 0, so that a tie counts as an error.

    Args:
        outputs: (m, M) outputs of the voters, in [-1, 1]. With `n_classes`, (m, M) class indices
            or (m, M, C) probabilities.
        labels: (m,) labels in {-1, 1}, or from 0 to C − 1 with `n_classes`.
        weights: (M,) non-negative weights, normalised here; counts will do.
        n_classes: C, static under `jit`.

    Returns:
        (m,) margins.

    >>> margins(jnp.array([[1, 1], [1, -1]]), jnp.array([1, -1]), jnp.array([0.75, 0.25]))
    Array([ 1. , -0.5], dtype=float32)
    """
    n_classes = class_count(n_classes)
    outputs, weights = checked_vote(outputs, weights, n_classes)
    return _margins(outputs, checked_labels(labels, len(outputs), n_classes), weights, n_classes)


def predict(
    outputs: ArrayLike,
    weights: ArrayLike,
    n_classes: int | None = None,
    *,
    abstain: int | None = None,
) -> Array:
    """The vote's prediction on each row: sign Σⱼ qⱼhⱼ(x), or the class with the most weight.

    Args:
        outputs: the voters' outputs, as for `margins`.
        weights: (M,) non-negative weights, normalised here.
        n_classes: C, static under `jit`.
        abstain: a class that stands for no answer, and so cannot win. Static under `jit`.

    Returns:
        (m,) values of -1 or 1, with 0 for a tie. With `n_classes`, class indices, with -1 for a tie
        and for traced bad input.

    >>> predict(jnp.array([[1, 1], [1, -1]]), jnp.array([0.5, 0.5]))
    Array([1., 0.], dtype=float32)
    """
    n_classes = class_count(n_classes)
    outputs, weights = checked_vote(outputs, weights, n_classes)
    return _predictions(without_abstentions(outputs, n_classes, abstain), weights, n_classes)


def margin_loss(margins: ArrayLike, theta: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
    """L(θ), the fraction of rows whose margin is at most θ. L(0) is the sample error.

    Args:
        margins: (m,) margins.
        theta: a scalar threshold.
        mask: (m,) booleans, False for padding rows, which lets one compilation serve every m.

    Returns:
        A scalar in [0, 1].

    >>> float(margin_loss(jnp.array([-0.5, 0.0, 0.25, 1.0]), 0.0))
    0.5
    """
    checks.rank("theta", theta)
    margins, theta = checks.margins(margins), checks.finite("theta", theta)
    return _fraction_at_most(margins, theta.astype(margins.dtype), checks.mask(mask, len(margins)))


def row_mean(values: Array, mask: Array) -> Array:
    """The mean of `values` over the rows that `mask` keeps."""
    return jnp.where(mask, values, 0).sum() / mask.sum().astype(values.dtype)


def checked_vote(outputs: ArrayLike, weights: ArrayLike, n_classes: int | None) -> list[Array]:
    """Checked outputs and weights, in one dtype."""
    outputs, masses = checked_outputs(outputs, n_classes), checks.masses("weights", weights)
    checks.length("weights", masses, outputs.shape[1], "voter")
    return alike(outputs, masses)


@functools.partial(jax.jit, static_argnames="n_classes")
def class_weights(outputs: Array, weights: Array, n_classes: int | None) -> Array:
    """(m, C): each class's weight in the vote, from `checked_vote`. The label -1 comes first."""
    if n_classes is None:
        average = _average(outputs, weights)
        return jnp.stack([1 - average, 1 + average], axis=1) / 2
    weights = _whole_if_equal(weights)
    return jnp.minimum(class_totals(outputs, weights, n_classes) / weights.sum(), 1)


def true_and_rivals(
    outputs: Array, labels: Array, weights: Array, n_classes: int | None
) -> tuple[Array, Array]:
    """The true class's (m,) weight in the vote, and the (m, K) weights of the other classes.

    One of the K is always 0, so a row on which every voter abstains is a tie.
    """
    outputs, labels, n_classes = within_rows(outputs, labels.astype(outputs.dtype), n_classes)
    totals, true = class_weights(outputs, weights, n_classes), true_class(labels, n_classes)
    return jnp.where(true, totals, 0).sum(1), jnp.where(true, 0, totals)


def tie_tolerance(weights: Array) -> float:
    """How far rounding may move a margin, or the gap between two classes' weights."""
    return 2 * float(jnp.finfo(weights.dtype).eps) * len(weights) ** 0.5


@functools.partial(jax.jit, static_argnames="n_classes")
def _margins(outputs: Array, labels: Array, weights: Array, n_classes: int | None) -> Array:
    if n_classes is None:
        return labels.astype(outputs.dtype) * _average(outputs, weights)
    return _average(voter_margins(outputs, labels, n_classes), weights)


@functools.partial(jax.jit, static_argnames="n_classes")
def _predictions(outputs: Array, weights: Array, n_classes: int | None) -> Array:
    if n_classes is None:
        return jnp.sign(_average(outputs, weights))
    numbers, _, n_numbers = within_rows(outputs, outputs[:, 0], n_classes)
    totals = class_weights(numbers, weights, n_numbers)
    leading = totals >= totals.max(1, keepdims=True) - tie_tolerance(weights)
    winners = jnp.where(leading.sum(1) == 1, leading.argmax(1), -1)
    if n_numbers != n_classes:
        winners = jnp.where(numbers == winners.astype(numbers.dtype)[:, None], outputs, -1).max(1)
    return winners.astype(jnp.int32)


@jax.jit
def _fraction_at_most(margins: Array, theta: Array, mask: Array) -> Array:
    below = (margins <= theta).astype(margins.dtype)
    return row_mean(jnp.where(jnp.isnan(margins + theta), jnp.nan, below), mask)


def _average(outputs: Array, weights: Array) -> Array:
    """Σⱼ qⱼhⱼ(x) on each row, with rounding errors at 0 and ±1 removed."""
    weights = _whole_if_equal(weights)
    average = jnp.matmul(outputs, weights, precision="highest") / weights.sum()
    tied = abs(average) <= tie_tolerance(weights)
    return _corrected(average, jnp.where(tied, 0, jnp.clip(average, -1, 1)))


def _whole_if_equal(weights: Array) -> Array:
    """Equal weights as exact ones, whose sums carry no rounding error at all."""
    largest = jax.lax.stop_gradient(weights.max())
    equal = ((weights == 0) | (weights == largest)).all()
    return jnp.where(equal, _corrected(weights / largest, jnp.sign(weights)), weights)


@jax.custom_jvp
def _corrected(value: Array, exact: Array) -> Array:
    """`exact`, with the derivative of `value`."""
    return jnp.where(jnp.isnan(value), value, exact)


_corrected.defjvp(lambda primals, tangents: (_corrected(*primals), tangents[0]))


def vote_error(
    outputs: ArrayLike,
    labels: ArrayLike,
    weights: ArrayLike,
    n_classes: int | None = None,
    *,
    mask: ArrayLike | None = None,
    abstain: int | None = None,
) -> Array:
    """The fraction of rows where some other class has as much weight as the true one, or more.

    Args:
        outputs: (m, M) outputs of the voters, in [-1, 1]. With `n_classes`, (m, M) class indices
            or (m, M, C) probabilities.
        labels: (m,) labels in {-1, 1}, or from 0 to C − 1 with `n_classes`.
        weights: (M,) non-negative weights, normalised here.
        n_classes: C, static under `jit`.
        mask: (m,) booleans, False for padding rows.
        abstain: a class that stands for no answer, and so cannot win. Static under `jit`.

    Returns:
        The sample error of the plurality vote, a scalar. A tie is an error.

    >>> float(vote_error(jnp.array([[0, 0, 1, 2], [0, 0, 1, 1]]), jnp.zeros(2), jnp.ones(4), 3))
    0.5
    """
    n_classes = class_count(n_classes)
    outputs, weights = checked_vote(outputs, weights, n_classes)
    labels = checked_labels(labels, len(outputs), n_classes, mask)
    outputs = without_abstentions(outputs, n_classes, abstain)
    return _error_rate(outputs, labels, weights, checks.mask(mask, len(outputs)), n_classes)


def rival_margins(
    outputs: ArrayLike, labels: ArrayLike, weights: ArrayLike, n_classes: int | None = None
) -> Array:
    """The true class's weight in the vote less each rival's: f_y − f_c.

    The vote errs exactly where the least of a row's values is 0 or less. These are for the `rivals`
    of `averaging_objective`. Their minimum is not a margin that the bounds accept.

    Args:
        outputs: the voters' outputs, as for `margins`.
        labels: (m,) labels, as for `margins`.
        weights: (M,) non-negative weights, normalised here.
        n_classes: C, static under `jit`.

    Returns:
        (m, C) values in [-1, 1]. The true class, and any class without weight, has 1.

    >>> outputs = jnp.array([[0, 0, 0, 1], [0, 0, 1, 1]])
    >>> rival_margins(outputs, jnp.zeros(2), jnp.ones(4), 3).tolist()
    [[1.0, 0.5, 1.0], [1.0, 0.0, 1.0]]
    """
    n_classes = class_count(n_classes)
    outputs, weights = checked_vote(outputs, weights, n_classes)
    return _leads(outputs, checked_labels(labels, len(outputs), n_classes), weights, n_classes)


@functools.partial(jax.jit, static_argnames="n_classes")
def _leads(outputs: Array, labels: Array, weights: Array, n_classes: int | None) -> Array:
    totals, true = class_weights(outputs, weights, n_classes), true_class(labels, n_classes)
    leads = jnp.where(true, totals, 0).sum(1, keepdims=True) - totals
    leads -= jax.lax.stop_gradient(jnp.where(abs(leads) <= tie_tolerance(weights), leads, 0))
    valid = ~jnp.isnan(totals) & ~jnp.isnan(labels)[:, None]
    return jnp.where(valid, jnp.where(true | (totals == 0), 1, leads), jnp.nan)


@functools.partial(jax.jit, static_argnames="n_classes")
def _error_rate(
    outputs: Array, labels: Array, weights: Array, mask: Array, n_classes: int | None
) -> Array:
    own, rivals = true_and_rivals(outputs, labels, weights, n_classes)
    leads = own - rivals.max(1)
    errs = (leads <= tie_tolerance(weights)).astype(leads.dtype)
    return row_mean(jnp.where(jnp.isnan(leads + labels.astype(leads.dtype)), jnp.nan, errs), mask)
