import math
import subprocess
import sys
from pathlib import Path

import pytest
from scipy.stats import binom

from avgbound_jax._cli import demo

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def smaller(monkeypatch):
    monkeypatch.setattr(demo, "SIZES", (10, 60))
    monkeypatch.setattr(demo, "N_SEEDS", 2)


def test_the_demo_reproduces_the_paper_and_certifies(run):
    found = run("demo --json --out results").json
    few, many = found["experiment"]
    assert few["adaboost_kl"] == pytest.approx(math.log(10_000), abs=1e-3)
    assert many["gibbs_kl"] < 0.1 < 4 < many["adaboost_kl"] < 6
    assert found["test_error"] < found["bound"] < min(1, found["equation_23"])
    learned = found["learned"]
    assert learned["bound"] < found["bound"]
    n_errors = round(learned["test_error"] * demo.N_TEST)
    assert binom.sf(n_errors - 1, demo.N_TEST, learned["bound"]) > 0.05  # The test is no disproof.
    assert found["picked"]["bound"] < 0.2
    verified = run("verify results/certificate.json results/votes.npz --json").json
    assert verified["bound"] == found["bound"]


def test_the_demo_writes_nothing_unasked(run):
    assert "With 95% confidence" in run("demo").out
    assert not list(Path().iterdir())


def test_a_bare_install_runs_the_demo_and_fits():
    script = """
import sys

class Bare:
    def find_spec(name, *_):
        if name in ("pandas", "matplotlib", "pyarrow", "openpyxl"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Bare)
from avgbound_jax._cli import demo, main
demo.SIZES, demo.N_SEEDS = (10,), 2
sys.exit(main.main(["demo"]) or main.main(["fit", "-"]))
"""
    table = "x,label\n" + "".join(f"{row % 7 + row % 3 / 4},{row % 7 > 3}\n" for row in range(40))
    command = [sys.executable, "-c", script]
    found = subprocess.run(command, input=table, text=True, check=True, capture_output=True)
    assert found.stdout.count("With 95% confidence") == 3
