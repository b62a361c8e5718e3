import dataclasses
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import avgbound_jax as ab
from avgbound_jax import _support
from avgbound_jax.sweeps import program as chunk_size
from avgbound_jax.sweeps.program import Program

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
        lambda scale: ab.sweep(lambda key: trial(key, scale), KEYS, workers=2)["draws"].sum(),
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


def test_chunks_are_enough_for_the_workers_unless_most_work_is_common():
    def size(n_common):
        def uneven(key):
            return jnp.sin(jnp.ones(n_common)).sum() + jnp.sin(key[0] * jnp.ones(1000)).sum()

        return Program(uneven, None, None).chunk_size(np.zeros((12, 2), np.uint32), (), 12, 4)

    assert (size(10), size(10**6)) == (3, 12)


def test_chunks_run_on_other_threads_with_the_callers_settings(monkeypatch):
    threads, get = set(), jax.device_get
    monkeypatch.setattr(
        jax, "device_get", lambda x: (threads.add(threading.get_ident()), get(x))[1]
    )
    with jax.enable_x64(True), jax.threefry_partitionable(False):
        alone = ab.sweep(trial, KEYS, args=(np.float64(1e-60),), chunk_size=2, workers=1)
        assert threads == {threading.get_ident()}
        together = ab.sweep(trial, KEYS, args=(np.float64(1e-60),), chunk_size=2, workers=3)
    assert len(threads) > 1
    assert np.asarray(together["draws"]).min() > 0
    np.testing.assert_array_equal(together["draws"], alone["draws"])


@pytest.mark.parametrize(
    ("step", "threads"),
    [(jnp.sin, 4), (jnp.linalg.inv, 4), (jnp.fft.fft, 1), (jax.debug.print, 1)],
)
def test_calls_out_of_xla_keep_to_one_thread(step, threads):
    def stepping(key):
        square = key[0] * jnp.eye(2)
        return step("{}", square) if step is jax.debug.print else step(square)

    assert Program(stepping, None, None).runner(np.zeros((3, 2), np.uint32), (), 4)[1] == threads


def test_debug_nans_reaches_the_trial():
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        ab.sweep(lambda key: jnp.log(-jax.random.uniform(key)), KEYS, chunk_size=2, workers=2)


@pytest.mark.parametrize(("impl", "raw"), [("rbg", False), ("unsafe_rbg", False), ("rbg", True)])
def test_rbg_keys_draw_what_they_draw_alone(impl, raw):
    with jax.default_prng_impl(impl if raw else "threefry2x32"):
        keys = jax.random.split(jax.random.PRNGKey(0) if raw else jax.random.key(0, impl=impl), 5)
        for size in 2, 5:
            draws = ab.sweep(jax.random.uniform, keys, chunk_size=size)
            np.testing.assert_array_equal(draws, [jax.random.uniform(key) for key in keys])


@pytest.mark.parametrize(
    "value",
    [2**32 + 5, 2**70, np.int64(-(2**31) - 1), np.uint64([1, 2**32]), 1e-60, np.array([1.0, 1e60])],
)
def test_args_that_32_bits_cannot_hold_are_refused(value):
    with pytest.raises(ValueError, match=r"args\[0\]\['n'\] holds .*(jax.enable_x64|pass a float)"):
        ab.sweep(lambda key, given: given["n"], KEYS, args=({"n": value},))


def test_args_that_fit_are_passed_on():
    def echo(key, *args):
        return args

    fitting = np.int64(2**31 - 1), np.array([0.0, np.inf, np.nan, 0.5]), True
    for found, given in zip(ab.sweep(echo, KEYS, args=fitting), fitting, strict=True):
        np.testing.assert_array_equal(found[0], given)
    with pytest.warns(RuntimeWarning, match="1e-60"):
        ab.sweep(echo, KEYS, args=(np.array([1, 1e-60]),))
    with jax.enable_x64(True):
        assert ab.sweep(echo, KEYS, args=(np.int64(2**32 + 5),))[0][0] == 2**32 + 5


@pytest.mark.parametrize(
    ("place", "variable", "option", "quiet_seconds", "shown"),
    [
        ("log", "", None, 0, False),
        ("terminal", "", None, 0, True),
        ("terminal", "", None, 1e9, False),
        ("notebook", "", None, 0, True),
        ("log", "1", None, 1e9, True),
        ("log", "0", True, 1e9, True),
        ("terminal", "0", None, 0, False),
        ("terminal", "", False, 0, False),
    ],
)
def test_progress_shows_where_it_is_watched_or_asked_for(
    capsys, monkeypatch, place, variable, option, quiet_seconds, shown
):
    monkeypatch.setenv("AVGBOUND_PROGRESS", variable)
    monkeypatch.setattr(_support, "QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: place == "terminal")
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    ab.sweep(trial, KEYS, chunk_size=3, progress=option)
    printed = capsys.readouterr()
    assert "sweep" in printed.err if shown else not printed.err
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
        ({"workers": 0}, ValueError, "workers"),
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
