import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import avgbound_jax as ab
from avgbound_jax import _progress
from avgbound_jax._sweeps import chunk_size
from avgbound_jax._sweeps.program import Program

KEYS = jax.random.split(jax.random.key(0), 7)


def trial(key, scale=1.0):
    return {"draws": scale * jax.random.uniform(key, (3,)), "constant": 2}


EXPECTED = np.stack([trial(key)["draws"] for key in KEYS])


@pytest.fixture
def compilations():
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize("size", [None, 1, 3, 100])
def test_any_chunk_size_gives_each_key_its_own_result(size):
    results = ab.sweep(trial, KEYS, chunk_size=size)
    np.testing.assert_array_equal(results["draws"], EXPECTED)
    np.testing.assert_array_equal(results["constant"], np.full(7, 2))


def test_raw_keys_stay_raw_and_typed_keys_typed():
    raw = jax.random.key_data(KEYS)
    np.testing.assert_array_equal(ab.sweep(lambda key: key, raw, chunk_size=3), raw)
    assert (ab.sweep(lambda key: key, KEYS, chunk_size=3) == KEYS).all()


def test_compiles_once_for_all_chunks_calls_and_args(compilations):
    def own_trial(key, scale):
        return trial(key, scale)

    ab.sweep(trial, KEYS)
    compilations.clear()
    for scale in 1.0, 2.0:
        results = ab.sweep(own_trial, KEYS, args=(scale,), chunk_size=3)
        np.testing.assert_array_equal(results["draws"], scale * EXPECTED)
    assert len(compilations) == 1


def test_an_unhashable_trial():
    @dataclasses.dataclass
    class Trial:
        scale: float

        def __call__(self, key):
            return trial(key, self.scale)["draws"]

    np.testing.assert_array_equal(ab.sweep(Trial(2.0), KEYS), 2 * EXPECTED)


def test_works_under_jit_and_grad():
    jitted = jax.jit(lambda keys: ab.sweep(trial, keys, chunk_size=3))
    np.testing.assert_array_equal(jitted(KEYS)["draws"], EXPECTED)
    for total in (
        lambda scale: ab.sweep(trial, KEYS, args=(scale,))["draws"].sum(),
        lambda scale: ab.sweep(lambda key: trial(key, scale), KEYS)["draws"].sum(),
    ):
        assert jax.grad(total)(2.0) == pytest.approx(EXPECTED.sum())


def chosen_size(function, n_seeds):
    seeds = np.zeros((n_seeds, 2), np.uint32)
    return Program(function, None, None).chunk_size(seeds, (), n_seeds)


def test_chunks_fit_memory_by_the_compilers_own_count():
    def heavy(key, n_tables):
        """Work that the seeds share makes larger chunks worth their memory."""
        shared = sum(jnp.sin(jnp.ones((2000, 500)))[0, 0] for _ in range(n_tables))
        return shared + jnp.sort(key[0] * jnp.arange(2e6))[5]

    small, large = (chosen_size(lambda key, n=n: heavy(key, n), 10_000) for n in (0, 20))
    assert 1 < small < large < 10_000
    batch = jax.jit(jax.vmap(lambda key: heavy(key, 20))).lower(np.zeros((large, 2), np.uint32))
    used = batch.compile().memory_analysis().temp_size_in_bytes
    assert chunk_size.HOST_BYTES / 8 < used <= chunk_size.HOST_BYTES


def test_a_trial_too_large_to_pair_runs_alone():
    assert chosen_size(lambda key: (key[0] * jnp.ones(2**29)).sum(), 10) == 1


def test_only_long_work_shows_progress(capsys, monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    monkeypatch.setattr(_progress, "QUIET_SECONDS", 1e9)
    ab.sweep(trial, KEYS, chunk_size=3)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(_progress, "QUIET_SECONDS", 0)
    ab.sweep(trial, KEYS, chunk_size=3)
    printed = capsys.readouterr()
    assert "sweep" in printed.err
    assert not printed.out


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"keys": KEYS[0]}, ValueError, "split"),
        ({"keys": KEYS[:0]}, ValueError, "non-empty"),
        ({"keys": jax.random.PRNGKey(0)}, ValueError, "split"),
        ({"keys": np.arange(5)}, TypeError, "random keys"),
        ({"keys": 5}, TypeError, "random keys"),
        ({"chunk_size": 0}, ValueError, "chunk_size"),
        ({"args": 2.0}, TypeError, "tuple"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        ab.sweep(**{"trial": trial, "keys": KEYS, **change})


def test_summary_matches_scipy(variant):
    summary = variant(ab.summarize)({"draws": EXPECTED, "wins": EXPECTED[:, 0] > 0.5})
    np.testing.assert_allclose(summary.mean["draws"], EXPECTED.mean(0), rtol=1e-6)
    np.testing.assert_allclose(summary.std["draws"], scipy.stats.tstd(EXPECTED), rtol=1e-6)
    np.testing.assert_allclose(summary.sem["draws"], scipy.stats.sem(EXPECTED), rtol=1e-6)
    assert summary.mean["wins"] == pytest.approx((EXPECTED[:, 0] > 0.5).mean())


def test_summary_claims_no_spread_for_one_seed_and_refuses_a_list():
    assert np.isnan(ab.summarize(np.ones(1)).std)
    with pytest.raises(ValueError, match="first axis"):
        ab.summarize([1.0, 2.0])
