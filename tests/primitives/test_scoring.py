import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from avgbound_jax.primitives import scoring

ROWS = np.random.default_rng(0).normal(size=(1100, 3)).astype(np.float32)


def by_callback(weights):
    shape = jax.ShapeDtypeStruct((1, 3), jnp.float32)
    return lambda x: jax.pure_callback(
        lambda rows: np.asarray(rows) @ weights, shape, x, vmap_method="expand_dims"
    )


def exported(weights):
    program = jax.export.export(jax.jit(lambda x: x @ weights))(ROWS[:1])
    return program.call


class Backbone:
    def __init__(self, weights):
        self.weights = weights

    @functools.partial(jax.jit, static_argnums=0)
    def __call__(self, x):
        return x @ self.weights


@pytest.mark.parametrize(
    "load",
    [
        lambda w: lambda x: x @ w,
        lambda w: jax.jit(lambda x: x @ w),
        Backbone,
        by_callback,
        exported,
    ],
)
def test_a_replaced_backbone_is_the_one_that_runs(load):
    held = {}

    def apply(params, x):
        return held["backbone"](x)

    for sign in (1, -1):
        held["backbone"] = load(sign * np.eye(3, dtype=np.float32))
        found = scoring.fresh_jit(apply)(None, ROWS[:1])
        np.testing.assert_allclose(found, sign * ROWS[:1], rtol=1e-3)


def test_the_same_computation_is_compiled_once(monkeypatch):
    monkeypatch.setattr(scoring, "_PROGRAMS", {})
    for weights in (np.eye(3), -np.eye(3)):
        found = scoring.top_class(lambda _, x, w=weights: x @ jnp.asarray(w), None, ROWS)
        np.testing.assert_array_equal(found, (ROWS @ weights).argmax(1))
    assert len(scoring._PROGRAMS) == 1


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_ties_in_half_precision_are_ties(wrap, dtype):
    def apply(_, x):
        return (1 + x / 500).astype(dtype)

    scores = np.asarray(apply(None, jnp.asarray(ROWS)), np.float32)
    tied = (scores == scores.max(1, keepdims=True)).sum(1) > 1
    found = wrap(lambda x: scoring.top_class(apply, None, x))(ROWS)
    assert tied.mean() > 0.1
    assert np.mean((found == scoring.NO_CLASS) != tied) < 0.01


def test_no_label_is_the_code_for_a_tie():
    with pytest.raises(ValueError, match="labels must be whole numbers from 0 to 1"):
        scoring.checked_labels(np.array([1, -1]), 2, 2)


def test_mixing_rows_is_a_doubt_that_can_be_waived():
    def apply(_, x):
        return x - x.mean(0)

    with pytest.raises(ValueError, match='waive="row_mixing"'):
        scoring.treats_rows_alone(apply, None, ROWS)
    assert scoring.treats_rows_alone(apply, None, ROWS, "row_mixing")
    assert not jax.jit(lambda x: scoring.treats_rows_alone(apply, None, x))(ROWS)
