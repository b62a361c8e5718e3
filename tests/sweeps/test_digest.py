"""A host checkpoint resumes an unchanged trial, and gives an edited one no stale result."""

import importlib
import os
import subprocess
import sys
import time

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import avgbound_jax as ab

KEYS = np.stack([np.zeros(12), np.arange(12)], 1).astype(np.uint32)  # Seed i has the key (0, i).
SHIFTED = np.roll(KEYS, 2, 0)  # The key (0, 11) comes second, where no sample of the seeds looks.

HELPER = """
import functools
LIMIT = 100
@functools.cache
def clip(x, limit=100):
    return min(x, limit, LIMIT, Scale().top)
class Scale:
    @property
    def top(self):
        return 100
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a module, and has it imported anew."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    yield write
    for name in "own_helper", "own_study":
        sys.modules.pop(name, None)


@pytest.mark.parametrize("edit", ["LIMIT = ", "limit=", "return "])
@pytest.mark.parametrize(
    "study",
    [
        "import own_helper\ndef trial(key): return own_helper.clip(int(key[1]))",
        "import own_helper\ndef trial(key): return getattr(own_helper, 'clip')(int(key[1]))",
        "from own_helper import clip\ntrial = lambda key: [clip(int(k)) for k in key][1]",
        "def trial(key):\n from own_helper import clip\n return clip(int(key[1]))",
    ],
)
def test_an_edited_module_is_noticed_though_only_one_seed_changes(study, edit, write, tmp_path):
    def run(helper):
        write(own_helper=helper, own_study=study)
        trial = importlib.import_module("own_study").trial
        return ab.sweep(trial, SHIFTED, host=True, checkpoint=tmp_path / "run", chunk_size=4)

    run(HELPER)
    with pytest.raises(ValueError, match="another trial"):
        run(HELPER.replace(edit + "100", edit + "10"))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_changed_table_is_noticed_though_only_one_seed_changes(frame, tmp_path):
    def trial(key, table):
        return table["x"][int(key[1])], table["name"][int(key[1])]

    def run(x=1.0, name="a"):
        table = frame({"x": [1.0] * 11 + [x], "name": ["a"] * 11 + [name]})
        return ab.sweep(trial, SHIFTED, args=(table,), host=True, checkpoint=tmp_path)

    run()
    for change in {"x": 1 + 1e-15}, {"name": "b"}:
        with pytest.raises(ValueError, match="another trial"):
            run(**change)


def test_a_file_that_is_read_counts_and_one_that_is_written_does_not(tmp_path):
    table, log = tmp_path / "table.csv", tmp_path / "log"

    def trial(key):
        log.write_text(log.read_text() + ".")
        return pd.read_csv(table)["x"][int(key[1])]

    def run(last):
        table.write_text("x\n" + "1\n" * 11 + last)
        log.write_text("")
        ab.sweep(trial, KEYS, host=True, checkpoint=tmp_path / "run")
        return len(log.read_text())

    assert [run("1"), run("1")] == [12, 3]
    with pytest.raises(ValueError, match="another trial"):
        run("2")


@pytest.mark.parametrize("chunk_size", [1, 12])
def test_a_function_compiled_ahead_of_time_is_noticed_beside_a_timing(chunk_size, tmp_path):
    def run(shift):
        compiled = jax.jit(lambda key: key[1] + shift).lower(KEYS[0]).compile()

        def trial(key):
            return {"both": np.array([compiled(key), time.perf_counter_ns()], float)}

        return ab.sweep(trial, KEYS, host=True, checkpoint=tmp_path, chunk_size=chunk_size)["both"]

    np.testing.assert_array_equal(run(1), run(1))
    with pytest.raises(ValueError, match=r"another trial.*result\['both'\]"):
        run(2)


def test_a_changed_environment_is_noticed_and_no_hook_is_added(tmp_path, monkeypatch):
    def run(size):
        monkeypatch.setenv("STUDY_SIZE", size)
        return ab.sweep(lambda key: os.getenv("STUDY_SIZE"), KEYS, host=True, checkpoint=tmp_path)

    monkeypatch.delattr(sys, "addaudithook")
    assert run("1").tolist() == run("1").tolist() == ["1"] * 12
    with pytest.raises(ValueError, match="another trial"):
        run("2")


def test_a_mended_trial_leaves_nothing_for_the_old_one(tmp_path):
    def run(late):
        def trial(key):
            return 1 / late if key[1] == 11 else 0.0

        return ab.sweep(trial, KEYS, host=True, checkpoint=tmp_path)

    with pytest.raises(ZeroDivisionError):
        run(0)
    assert run(2)[11] == 0.5
    with pytest.raises(ZeroDivisionError):
        run(0)


def test_other_settings_of_jax_are_another_trial(tmp_path):
    ab.sweep(jax.random.uniform, KEYS, host=True, checkpoint=tmp_path)
    with jax.threefry_partitionable(False), pytest.raises(ValueError, match="another trial"):
        ab.sweep(jax.random.uniform, KEYS, host=True, checkpoint=tmp_path)


def test_a_trial_that_changes_its_own_state_resumes(tmp_path):
    calls = []

    def trial(key):
        calls.append(1)
        return np.float64(key[1]), time.perf_counter_ns()

    first, *later = (ab.sweep(trial, KEYS, host=True, checkpoint=tmp_path) for _ in range(3))
    assert len(calls) == 12 + 2 * (3 + 1)
    np.testing.assert_array_equal(later, [first, first])


STUDY = """
import dataclasses, enum, logging, threading, time, typing
import jax, numpy as np, pandas as pd
from sklearn.tree import DecisionTreeClassifier
import avgbound_jax as ab

class Result(typing.NamedTuple):
    value: float
    now: float

@dataclasses.dataclass
class Options:
    names: frozenset = frozenset({"age", "height", "weight", "town"})
    kind: object = enum.Enum("Kind", "A B").A

LOCK, LOG, STARTED = threading.Lock(), logging.getLogger("study"), time.time()
TABLE = pd.DataFrame({"x": [0.0, 1.0], "y": ["a", "b"]})
TREE = DecisionTreeClassifier(random_state=0).fit(TABLE[["x"]], TABLE["y"])
draw = jax.jit(jax.vmap(lambda key: jax.random.uniform(key)))

def trial(key, options):
    "A docstring."
    with LOCK:
        LOG.info("%s", TREE.predict(TABLE[["x"]])[0] in {"a", "b", "c"})
    return Result(float(draw(key[None])[0]), time.time())

keys = jax.random.split(jax.random.key(0), 3)
print(ab.sweep(trial, keys, args=(Options(),), host=True, checkpoint="run").now.tolist())
"""


@pytest.mark.slow
def test_an_unchanged_trial_resumes_in_another_process_and_file(tmp_path):
    printed = []
    for seed, study in enumerate([STUDY, "# A comment.\n" + STUDY.replace("A doc", "Its doc")]):
        (path := tmp_path / f"study{seed}.py").write_text(study)
        env = os.environ | {"PYTHONHASHSEED": str(seed)}
        printed.append(subprocess.check_output([sys.executable, path], cwd=tmp_path, env=env))
    assert printed[0] == printed[1]
