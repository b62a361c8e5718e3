import functools
import os
import signal
import subprocess
import sys
import threading
import warnings
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.special
import sklearn
from sklearn.linear_model import LogisticRegression

import avgbound_jax as ab
from avgbound_jax.sweeps.checkpoint import Checkpoint

KEYS = jax.random.split(jax.random.key(0), 11)
SEEDS = np.array([int(jax.random.bits(key)) for key in KEYS])
SETTINGS = {"shift": 0}


class Pair(NamedTuple):
    seed: int
    name: str


def shifted(key, offset=0):
    print("called")
    return {"seed": int(jax.random.bits(key)) + offset + SETTINGS["shift"], "rest": ("a", None)}


def test_scikit_learn_and_certify_give_what_a_loop_gives():
    def trial(key, table, model):
        rows = np.random.default_rng(int(jax.random.bits(key))).permutation(len(table))
        fit, held = table.iloc[rows[:40]], table.iloc[rows[40:]]
        said = model.fit(fit[["x"]], fit["y"]).predict(held[["x"]])
        cert = ab.certify(ab.hard_votes(said[:, None], held["y"]))
        return {"bound": cert.bound, "method": cert.method}

    x, noise = np.random.default_rng(0).normal(size=(2, 100))
    args = pd.DataFrame({"x": x, "y": x > noise}), LogisticRegression()
    results = ab.sweep(trial, KEYS, args=args, host=True, chunk_size=4)
    expected = [trial(key, *args)["bound"] for key in KEYS]
    assert results["bound"].tolist() == expected
    assert results["method"].tolist() == ["prior"] * 11
    summary = ab.summarize(results["bound"])
    assert summary[:2] == pytest.approx((np.mean(expected), np.std(expected, ddof=1)), rel=1e-14)
    with pytest.raises(TypeError, match="leave text out"):
        ab.summarize(results)


def test_a_summary_keeps_64_bits():
    assert ab.summarize(np.array([5 * 10**9, 7 * 10**9])).mean == 6e9
    assert ab.summarize(np.array([1e-60, 3e-60])).sem == pytest.approx(1e-60, abs=0)


def test_resuming_calls_the_trial_for_the_missing_seeds_and_three_others(tmp_path, capsys):
    ab.sweep(shifted, KEYS, host=True, checkpoint=tmp_path)
    (tmp_path / "chunk-000003.npz").write_bytes((tmp_path / "chunk-000002.npz").read_bytes())
    capsys.readouterr()
    again = ab.sweep(shifted, KEYS, host=True, checkpoint=tmp_path)
    assert capsys.readouterr().out == "called\n" * 4
    np.testing.assert_array_equal(again["seed"], SEEDS)
    assert again["rest"][0].tolist() == ["a"] * 11
    assert again["rest"][1] is None


def test_a_mended_trial_keeps_the_seeds_before_its_failure(tmp_path, computed):
    def trial(key, failing):
        if (seed := int(jax.random.bits(key))) == failing:
            raise RuntimeError("a bug")
        return Pair(seed, str(seed))

    run = functools.partial(ab.sweep, keys=KEYS, host=True, checkpoint=tmp_path, chunk_size=2)
    with pytest.raises(RuntimeError, match="a bug"):
        run(functools.partial(trial, failing=SEEDS[6]))
    assert computed == [0, 1, 2]
    results = run(functools.partial(trial, failing=None))
    assert computed == list(range(6))
    assert results.name.tolist() == list(map(str, SEEDS))


def test_another_trial_or_other_args_are_refused(tmp_path, monkeypatch):
    run = functools.partial(ab.sweep, keys=KEYS, args=(1,), host=True, checkpoint=tmp_path)
    run(shifted)
    with pytest.raises(ValueError, match="other args"):
        run(shifted, args=(2,))
    for other in (lambda key, offset: shifted(key, 2), lambda key, offset: Pair(1, "a")):
        with pytest.raises(ValueError, match="another trial"):
            run(other)
    with pytest.raises(ValueError, match="another trial"):
        run(lambda key, offset: offset, host=False)
    monkeypatch.setitem(SETTINGS, "shift", 1)
    with pytest.raises(ValueError, match="another trial"):
        run(shifted)


def test_workers_run_seeds_at_once_and_a_lock_can_be_checkpointed(tmp_path):
    barrier = threading.Barrier(2, timeout=60)

    def trial(key):
        barrier.wait()
        return int(jax.random.bits(key))

    results = ab.sweep(trial, KEYS[:4], host=True, workers=2, checkpoint=tmp_path)
    np.testing.assert_array_equal(results, SEEDS[:4])


def position(key):
    return SEEDS.tolist().index(int(jax.random.bits(key)))


def test_workers_have_the_callers_settings():
    def trial(key):
        return str(
            [
                jax.random.normal(key, (3,)),
                jax.random.key(0).dtype,
                jax.config.values["jax_disable_jit"],
                jax.sharding.get_abstract_mesh().axis_names,
                sklearn.get_config()["assume_finite"],
                np.geterr()["divide"],
                scipy.special.geterr()["domain"],
            ]
        )

    usual = trial(KEYS[0])
    with (
        jax.threefry_partitionable(False),
        jax.default_prng_impl("rbg"),
        jax.enable_x64(True),
        jax.disable_jit(),
        jax.set_mesh(jax.make_mesh((1,), ("rows",))),
        sklearn.config_context(assume_finite=True),
        np.errstate(divide="raise"),
        np.printoptions(precision=3),
        scipy.special.errstate(domain="raise"),
    ):
        expected = [trial(key) for key in KEYS[:3]]
        assert ab.sweep(trial, KEYS[:3], host=True, workers=2).tolist() == expected
    assert expected[0] != usual


def test_workers_leave_the_warning_filters_as_they_were():
    entered, left = [threading.Event(), threading.Event()], threading.Event()

    def trial(key):
        """The second seed enters after the first and leaves after it, so it restores "ignore"."""
        second = position(key)
        assert not second or entered[0].wait(60)
        with warnings.catch_warnings(action="ignore"):
            entered[second].set()
            assert (left if second else entered[1]).wait(60)
        left.set()
        return 0

    before = list(warnings.filters)
    ab.sweep(trial, KEYS[:2], host=True, workers=2)
    assert warnings.filters == before


def test_a_slow_seed_holds_back_no_other(tmp_path, monkeypatch):
    last_saved, save = threading.Event(), Checkpoint.save
    monkeypatch.setattr(Checkpoint, "save", lambda *a: (save(*a), a[1] == 3 and last_saved.set()))

    def trial(key):
        return position(key) > 0 or last_saved.wait(60)

    assert ab.sweep(trial, KEYS[:4], host=True, workers=2, checkpoint=tmp_path).all()


def test_an_error_interrupts_the_seeds_in_progress():
    begun, ended = threading.Event(), threading.Event()

    def trial(key):
        if position(key) == 0:
            assert begun.wait(60)
            raise RuntimeError("a bug")
        try:
            begun.set()
            while not ended.wait(0.01):
                pass
        finally:
            ended.set()

    with pytest.raises(RuntimeError, match="a bug"):
        ab.sweep(trial, KEYS, host=True, workers=2)
    assert ended.wait(60)


STUCK = """
import threading, jax, avgbound_jax as ab
both = threading.Barrier(2, lambda: print("stuck", flush=True))
def trial(key):
    both.wait()
    threading.Event().wait()
ab.sweep(trial, jax.random.split(jax.random.key(0), 4), host=True, workers=2)
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs SIGINT")
def test_one_interrupt_stops_the_process():
    heed = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen([sys.executable, "-c", heed + STUCK], stdout=subprocess.PIPE) as run:
        try:
            assert run.stdout.readline() == b"stuck\n"
            run.send_signal(signal.SIGINT)
            assert run.wait(60) == -signal.SIGINT
        finally:
            run.kill()


@pytest.mark.parametrize(
    ("usual", "odd", "message"),
    [
        (0.25, "failed", r"result\['x'\] is text for seed 2, but a number for seed 0"),
        (0.25, False, "a bool for seed 2"),
        (0.25, None, "None for seed 2"),
        (np.ones(2), np.ones(3), r"shape \(3,\) for seed 2"),
        ({"a": 1}, {"a": 1, "b": 2}, r"\['b'\] is a number for seed 2, but missing"),
        ([1], (1,), "seed 2 returned"),
        (1, 2**63 + 1, "would round the integer of seed 2"),
    ],
)
def test_another_type_or_shape_is_named_at_once_and_not_saved(usual, odd, message, tmp_path):
    def trial(key):
        assert position(key) <= 2
        return {"x": odd if position(key) == 2 else usual}

    for _ in range(2):  # The second call compares with the saved seeds.
        with pytest.raises(ValueError, match=message):
            ab.sweep(trial, KEYS, host=True, checkpoint=tmp_path)
    assert len(list(tmp_path.glob("chunk-*"))) == 2


def test_integers_stack_with_floats_and_a_reused_array_is_copied():
    buffer = np.zeros(1)

    def trial(key):
        buffer[0] = position(key)
        return max(0, position(key) - 0.5), buffer

    mixed, copies = ab.sweep(trial, KEYS[:3], host=True, chunk_size=3)
    assert (mixed.tolist(), copies.tolist()) == ([0, 0.5, 1.5], [[0], [1], [2]])


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="pass host=True"):
        ab.sweep(shifted, KEYS)
    with pytest.raises(TypeError, match="got object: return the fields"):
        ab.sweep(lambda key: object(), KEYS, host=True)
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda keys: ab.sweep(shifted, keys, host=True))(KEYS)
    with pytest.raises(ValueError, match="mesh"):
        ab.sweep(shifted, KEYS, host=True, mesh=jax.make_mesh((1,), ("seeds",)))
