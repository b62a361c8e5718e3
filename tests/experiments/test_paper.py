import csv
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

SCRIPT = Path(__file__).parents[2] / "experiments" / "paper.py"


@pytest.mark.slow
def test_the_papers_figure(tmp_path):
    paper = runpy.run_path(str(SCRIPT))
    curves = paper["complexities"](jax.random.key(0), 4, 10_000)
    paper["tabulate"](tmp_path / "kl.csv", paper["PAPER_SIZES"], curves)
    with (tmp_path / "kl.csv").open(encoding="utf-8") as file:
        kl = {
            (row["quantity"], int(row["n_rows"])): float(row["mean"])
            for row in csv.DictReader(file)
        }
    assert kl["AdaBoost", 10] == kl["AdaBoost", 20] == pytest.approx(np.log(10_000), abs=1e-4)
    assert kl["AdaBoost", 150] == pytest.approx(4.7, abs=0.06)
    assert [kl["Gibbs at T = 1/√m", m] for m in (10, 150)] == pytest.approx([0.09] * 2, abs=0.01)
    assert kl["Gibbs at T = 1/√M", 10] == pytest.approx(2.9, abs=0.1)
