"""The persistent cache of compiled programs."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import jax
import platformdirs
import pytest
from jax._src.compilation_cache import compress_executable

import avgbound_jax as ab

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tests set XDG_CACHE_HOME")

FOLDER, SIZE = "jax_compilation_cache_dir", "jax_compilation_cache_max_size"
SECONDS, ENABLED = "jax_persistent_cache_min_compile_time_secs", "jax_enable_compilation_cache"
DEFAULTS = {FOLDER: None, SIZE: -1, SECONDS: 1.0, ENABLED: True}


@pytest.fixture
def use(tmp_path, monkeypatch):
    """Calls the function under JAX's defaults and the user's changes, and gives the settings."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("AVGBOUND_CACHE", *map(str.upper, DEFAULTS)):
        monkeypatch.delenv(name, raising=False)
    before = {name: jax.config.values[name] for name in DEFAULTS}

    def use(**changes):
        for name, value in (DEFAULTS | changes).items():
            jax.config.update(name, value)
        ab.use_compilation_cache()
        return {name: jax.config.values[name] for name in DEFAULTS}

    yield use
    for name, value in before.items():
        jax.config.update(name, value)


def test_the_folder_is_private_and_limited(use, tmp_path):
    found = use()
    assert found[FOLDER] == str(tmp_path / "cache" / "avgbound_jax" / "compiled")
    assert stat.S_IMODE(os.stat(found[FOLDER]).st_mode) == 0o700
    assert found[SIZE] == 256 * 2**20


def test_the_user_s_settings_win(use, monkeypatch):
    for changes in ({FOLDER: "mine"}, {ENABLED: False}):
        assert use(**changes) == DEFAULTS | changes
    assert use(**{SIZE: 5, SECONDS: 9.0}).items() >= {SIZE: 5, SECONDS: 9.0}.items()
    monkeypatch.setenv(SIZE.upper(), "-1")
    assert use()[SIZE] == -1


def test_it_can_be_off_or_unwritable(use, tmp_path, monkeypatch):
    monkeypatch.setenv("AVGBOUND_CACHE", "0")
    assert use() == DEFAULTS
    assert not list(tmp_path.iterdir())
    monkeypatch.delenv("AVGBOUND_CACHE")
    (tmp_path / "cache").write_text("a file, where a folder should be")
    assert use() == DEFAULTS


@pytest.mark.parametrize(
    ("name", "mode"), [("compiled", 0o777), ("compiled", 0o770), (".", 0o707), ("..", 0o777)]
)
def test_a_folder_that_others_can_write_or_replace_is_not_used(use, name, mode):
    (Path(use()[FOLDER]).parent / name).chmod(mode)
    assert use() == DEFAULTS


def test_a_folder_of_another_user_is_not_used(use, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert use() == DEFAULTS


def test_it_is_off_without_a_home_folder(use, tmp_path, monkeypatch):
    def homeless(*_, **__):
        raise RuntimeError("could not determine the home directory")

    monkeypatch.chdir(tmp_path)
    for answer in homeless, lambda *_, **__: Path("~/.cache/avgbound_jax"):
        monkeypatch.setattr(platformdirs, "user_cache_path", answer)
        assert use() == DEFAULTS
    assert not list(tmp_path.iterdir())


def test_unfinished_entries_are_dropped_or_completed(use):
    folder, whole = Path(use()[FOLDER]), compress_executable(os.urandom(5000))
    for _ in range(2):
        for name, content in {"whole": whole, "cut": whole[:-1], "empty": b""}.items():
            (folder / f"{name}-cache").write_bytes(content)
        (folder / "cut-atime").touch()
        assert use()[FOLDER] == str(folder)
        assert {path.name for path in folder.glob("*-*")} == {"whole-cache", "whole-atime"}


@pytest.mark.slow
def test_only_a_command_that_compiles_fills_it(use, tmp_path):
    def avgbound(command, *options):
        program = [sys.executable, "-m", "avgbound_jax", command, "votes.csv", *options]
        return subprocess.run(program, cwd=tmp_path, capture_output=True, check=True)

    (tmp_path / "votes.csv").write_text("a,b,label\n" + "1,1,1\n0,1,0\n1,0,0\n" * 10)
    avgbound("certify")
    assert not (tmp_path / "cache").exists()
    first = avgbound("learn", "--method", "tandem")
    assert list((tmp_path / "cache").rglob("*-cache"))
    again = avgbound("learn", "--method", "tandem")
    assert (again.stdout, again.stderr) == (first.stdout, b"")
