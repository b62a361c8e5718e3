import io
import os
import shutil
import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import avgbound_jax as ab

KEYS = jax.random.split(jax.random.key(0), 7)
TABLE = np.arange(5000.0)

KILLED_WHILE_SAVING = """
import os, signal, sys, jax, numpy as np
from avgbound_jax import sweep

table, calls = np.arange(5000.0), []
def fsync(descriptor):
    calls.append(descriptor)
    if len(calls) == 4:  # The settings and two chunks are in place; the third is being written.
        os.kill(os.getpid(), signal.SIGKILL)
os.fsync = fsync
trial = lambda key: jax.random.choice(key, table)
keys = jax.random.split(jax.random.key(0), 7)
sweep(trial, keys, chunk_size=2, checkpoint=sys.argv[1], workers=1)
"""


def choosing_from(table):
    return lambda key: jax.random.choice(key, table)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    ab.sweep(choosing_from(TABLE), KEYS, chunk_size=2, checkpoint=folder)
    return folder


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_resumes_after_a_kill(tmp_path, computed):
    run = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, tmp_path], timeout=300)
    assert run.returncode == -signal.SIGKILL
    resumed = ab.sweep(choosing_from(TABLE), KEYS, checkpoint=tmp_path)
    assert computed == [2, 3]
    np.testing.assert_array_equal(resumed, jax.vmap(choosing_from(TABLE))(KEYS))


def test_any_dtype_survives_and_a_damaged_chunk_is_run_again(tmp_path, computed):
    def trial(key):
        draw = jax.random.uniform(key, (2, 3))
        return {
            "key": key,
            "short": draw.astype(jnp.bfloat16),
            "rest": (draw > 0.5, draw[:0], None),
        }

    folder = tmp_path / "new" / "folder"
    first = ab.sweep(trial, KEYS, checkpoint=str(folder))
    assert computed == list(range(7))
    damaged = folder / "chunk-000005.npz"
    damaged.write_bytes(damaged.read_bytes()[:-30])
    computed.clear()
    again = ab.sweep(trial, KEYS, checkpoint=folder)
    assert computed == [5]
    assert jax.tree.all(
        jax.tree.map(lambda a, b: a.dtype == b.dtype and (a == b).all(), first, again)
    )


def test_every_kind_of_damage_costs_one_chunk(finished, tmp_path, computed):
    shutil.copytree(finished, tmp_path / "run")
    ab.sweep(choosing_from(TABLE), KEYS[::-1], chunk_size=2, checkpoint=tmp_path / "other")
    trial, path = choosing_from(TABLE), tmp_path / "run" / "chunk-000001.npz"
    good, expected = path.read_bytes(), jax.vmap(trial)(KEYS)
    arrays, directory = dict(np.load(path)), good.index(b"PK\x01\x02")

    def saved(save, *args, **kwargs):
        save(file := io.BytesIO(), *args, **kwargs)
        return file.getvalue()

    def flipped(place, bits):
        return good[:place] + bytes([good[place] ^ bits]) + good[place + 1 :]

    for content in (
        b"",
        flipped(good.index(arrays["arr_0"].tobytes()), 1),
        flipped(directory + 8, 1),  # marks the array as encrypted
        flipped(directory + 10, 8),  # marks it as compressed
        saved(np.save, arrays["arr_0"]),
        saved(np.savez, arrays["arr_0"]),
        saved(np.savez, arrays["arr_0"][::-1], seal=arrays["seal"]),
        path.with_name("chunk-000000.npz").read_bytes(),
        (tmp_path / "other" / path.name).read_bytes(),
    ):
        path.write_bytes(content)
        computed.clear()
        np.testing.assert_array_equal(ab.sweep(trial, KEYS, checkpoint=path.parent), expected)
        assert computed == [1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keys": KEYS[::-1]}, "other keys"),
        ({"keys": KEYS[:6]}, "other keys"),
        ({"trial": lambda key: -jax.random.choice(key, TABLE)}, "another trial"),
        ({"trial": choosing_from(np.where(TABLE == 2500, 0, TABLE))}, "another trial"),
        ({"trial": jax.jit(choosing_from(jnp.array(TABLE).at[2500].set(0)))}, "another trial"),
        ({"chunk_size": 3}, "another chunk size"),
    ],
)
def test_refuses_other_settings_and_keeps_the_files(finished, change, message):
    before = {path: path.read_bytes() for path in finished.iterdir()}
    with pytest.raises(ValueError, match=message):
        ab.sweep(**{"trial": choosing_from(TABLE), "keys": KEYS, **change}, checkpoint=finished)
    assert {path: path.read_bytes() for path in finished.iterdir()} == before


def test_notices_changes_behind_the_same_function(tmp_path):
    settings = {"shift": 1.0, "table": np.arange(5000.0)}

    def trial(key, scale):
        table = settings["table"]
        return jax.jit(lambda i: jnp.asarray(table)[i])(key[0]) * scale + settings["shift"]

    def run(scale=1.0):
        return ab.sweep(trial, jax.random.key_data(KEYS), args=(scale,), checkpoint=tmp_path)

    run()
    with pytest.raises(ValueError, match="other args"):
        run(2.0)
    for change in {"shift": 1 + 1e-6}, {"shift": 1.0, "table": np.where(TABLE == 2500, 0, TABLE)}:
        settings.update(change)
        with pytest.raises(ValueError, match="another trial"):
            run()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("chunk-000000.npz", "", "no sweep.json"),
        ("sweep.json", "{", "not a sweep's settings"),
        ("sweep.json", "[]", "not a sweep's settings"),
        ("sweep.json", '{"version": 99, "chunk_size": 2}', "another version"),
    ],
)
def test_refuses_a_folder_it_cannot_account_for(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        ab.sweep(choosing_from(TABLE), KEYS, checkpoint=tmp_path)


def test_refuses_a_file_or_a_trace(finished):
    with pytest.raises(ValueError, match="must be a folder"):
        ab.sweep(choosing_from(TABLE), KEYS, checkpoint=finished / "sweep.json")
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda keys: ab.sweep(choosing_from(TABLE), keys, checkpoint=finished))(KEYS)
