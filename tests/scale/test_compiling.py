"""Eager calls of many shapes share a few programs, and padding changes no result."""

import collections

import jax
import numpy as np
import pytest

import avgbound_jax as ab
import pools
from avgbound_jax.primitives import compiling

SHAPES = (300, 12), (500, 20), (600, 35), (1000, 100)


@pytest.fixture
def traces():
    """How often each function has been traced, and under "programs" how many were compiled."""
    counts = collections.Counter()

    def listener(event, seconds, fun_name=None, **_):
        counts[fun_name] += event.endswith("jaxpr_trace_duration")
        counts["programs"] += event.endswith("jaxpr_to_mlir_module_duration")

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield counts
    jax.monitoring.unregister_event_duration_listener(listener)


def signs(shape):
    said, labels = pools.predictions(0, *shape)
    return 2 * said - 1, 2 * labels - 1, np.linspace(1, 2, shape[1])


@pytest.mark.parametrize(
    "call",
    [
        lambda h, y, q: ab.certified_bound(h, y, q, delta=len(h) / 1e5),
        lambda h, y, _: ab.learn_vote(jax.random.key(len(h)), h, y, method="single_voter"),
        pytest.param(
            lambda h, y, _: ab.learn_vote(jax.random.key(0), h, y), marks=pytest.mark.slow
        ),
        pytest.param(lambda h, y, q: ab.compare(ab.hard_votes(h, y), q), marks=pytest.mark.slow),
    ],
    ids=["certified_bound", "one_voter", "learn_vote", "compare"],
)
def test_a_new_shape_is_not_traced_again(call, traces):
    call(*signs(SHAPES[0]))
    traces.clear()
    for shape in SHAPES[1:]:
        call(*signs(shape))
    assert +traces == {}


def test_the_count_sees_a_new_trace(traces):
    jax.jit(lambda x: x + 1).lower(1.0)
    assert traces["programs"] == traces["<lambda>"] == 1


def test_the_options_for_a_cpu_go_to_no_other_device(monkeypatch):
    monkeypatch.setattr(compiling, "QUICK_OPTIONS", {"an_option_that_xla_refuses": True})
    double = compiling.quick_jit(lambda x: 2 * x)
    with pytest.raises(jax.errors.JaxRuntimeError, match="an_option_that_xla_refuses"):
        double(1.0)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert double(1.0) == 2


def test_a_padded_call_is_the_traced_one_and_works_inside_a_trace():
    sample = signs(SHAPES[0])
    eager, closed_over = ab.certified_bound(*sample), jax.jit(lambda: ab.certified_bound(*sample))()
    np.testing.assert_allclose(eager, closed_over, rtol=1e-4)
    assert ab.learn_vote(jax.random.key(0), *sample[:2], method="single_voter").weights.shape == (
        12,
    )


def test_a_padded_sample_may_meet_a_batch_of_keys():
    sample, keys = signs(SHAPES[0])[:2], jax.random.split(jax.random.key(0), 2)
    found = jax.vmap(lambda key: ab.learn_vote(key, *sample, method="single_voter"))(keys)
    assert found.weights.shape == found.replay.posterior.shape == (2, 12)
