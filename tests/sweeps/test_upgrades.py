"""Checkpoints outlive the software that wrote them. Releases wrote those in `version_1`.

The folders whose names begin with "sealed" have the second format, and the others the first.
"""

import shutil
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import avgbound_jax as ab
from avgbound_jax.sweeps import program


def boosted(key, n_rows, theta=0.3):
    outputs, labels = ab.toy_problem(key, 40, 30)
    mask = jnp.arange(40) < n_rows
    weights = ab.adaboost(outputs, labels, 10, mask=mask).weights
    margins, kl = ab.margins(outputs, labels, weights), ab.kl_divergence(weights)
    return {"kl": kl, "bound": ab.averaging_bound(margins, kl, theta, 20, mask=mask)}


def plain(key, n):
    return jax.random.normal(key) * n


def timed(key, n):
    return {"draw": float(plain(key, n)), "time": time.time()}


def run(trial, folder, impl="threefry2x32", **options):
    keys = jax.random.split(jax.random.key(0, impl=impl), 10)
    return ab.sweep(trial, keys, args=(30,), chunk_size=2, checkpoint=folder, **options)


def released(name, tmp_path):
    """A copy of the folder, and the first array of its results."""
    folder = shutil.copytree(Path(__file__).with_name("version_1") / name, tmp_path / name)
    chunks = [np.load(path)["arr_0"] for path in sorted(folder.glob("chunk-*"))]
    return folder, np.concatenate(chunks).view(np.float32)


@pytest.mark.parametrize(
    ("name", "impl"),
    [("boosted", "threefry2x32"), ("boosted_rbg", "rbg"), ("sealed_boosted", "threefry2x32")],
)
def test_a_released_checkpoint_resumes_whole(name, impl, tmp_path, computed):
    folder, bounds = released(name, tmp_path)
    (folder / "chunk-000004.npz").unlink()
    found = run(boosted, folder, impl)["bound"]
    assert computed == [4]
    np.testing.assert_array_equal(found[:8], bounds[:8])
    np.testing.assert_allclose(found[8:], bounds[8:], rtol=1e-5)


def test_a_released_host_checkpoint_resumes_whole(tmp_path, computed):
    folder = shutil.copytree(Path(__file__).with_name("version_1") / "sealed_host", tmp_path / "a")
    times = np.concatenate([np.load(path)["arr_2"] for path in sorted(folder.glob("chunk-*"))])
    (folder / "chunk-000004.npz").unlink()
    with pytest.raises(ValueError, match="another trial"):
        run(lambda key, n: timed(key, n + 1), folder, host=True)
    for _ in range(2):
        np.testing.assert_array_equal(run(timed, folder, host=True)["time"][:8], times[:8])
        assert computed == [4]


def test_a_released_checkpoint_refuses_another_trial(tmp_path):
    with pytest.raises(ValueError, match="another trial"):
        run(lambda key, n: boosted(key, n, 0.301), released("boosted", tmp_path)[0])
    with pytest.raises(ValueError, match="another trial"):
        run(lambda key, n: plain(key, n) + 1e-6, released("plain", tmp_path)[0])


@pytest.mark.skipif(jax.__version__ != "0.10.2", reason="the lowered program is JAX 0.10.2's")
def test_a_copy_among_released_chunks_is_computed_again(tmp_path, computed):
    folder, expected = released("plain", tmp_path)
    shutil.copy(folder / "chunk-000001.npz", folder / "chunk-000003.npz")
    for _ in range(2):
        np.testing.assert_allclose(run(plain, folder), expected, rtol=1e-6)
        assert computed == [1, 3]


def test_only_a_new_library_excuses_a_new_program(tmp_path, monkeypatch, computed):
    def entropy_times(factor):
        return lambda key, n: factor * ab.entropy(jax.random.uniform(key, (3,)))

    first = run(entropy_times(1), tmp_path)
    with pytest.raises(ValueError, match="another trial"):
        run(entropy_times(1 + 1e-6), tmp_path)
    monkeypatch.setattr(program, "library_digest", lambda: "next")
    np.testing.assert_array_equal(run(entropy_times(1 + 1e-6), tmp_path), first)
    assert computed == list(range(5))
    with pytest.raises(ValueError, match="another trial"):
        run(entropy_times(1.001), tmp_path)
