import re

import numpy as np
import pandas as pd
import pytest

import linear as experiment


@pytest.mark.parametrize("scaling", ["rank", "standard"])
def test_a_rows_features_depend_only_on_it_and_the_rows_set_aside(scaling):
    table = pd.DataFrame({"size": [1.0, 2.0, 3.0, 90.0], "colour": ["a", "b", "a", "unseen"]})
    whole = experiment.feature_map(table, table[:2], scaling)
    alone = [experiment.feature_map(table[i : i + 1], table[:2], scaling) for i in range(4)]
    np.testing.assert_array_equal(whole, np.concatenate(alone))
    assert whole.shape == (4, 4)


@pytest.mark.slow
def test_prints_a_table_in_which_the_learned_posterior_wins(tmp_path, monkeypatch, capsys):
    # 285 rows leave 200 to certify, with 3 features: the shape that the other tests compile.
    inputs = np.random.default_rng(0).normal(size=(285, 2))
    table = pd.DataFrame(inputs).assign(label=np.where(inputs.sum(1) > 0, "yes", "no"))
    table.to_csv(tmp_path / "plane.csv", index=False)
    options = ["--data", tmp_path, "--tables", "plane", "--seeds", 2, "--out", tmp_path]
    monkeypatch.setattr("sys.argv", ["linear.py", *map(str, options)])
    experiment.main()
    assert "learned" in capsys.readouterr().out
    page = (tmp_path / "linear_rank.md").read_text("utf-8")
    assert re.search(r"\| plane +\| learned +\| +200 \|[^|]+\|[^|]+\| +1.0000 \|", page)
    runs = pd.read_csv(tmp_path / "linear_rank.csv")
    assert runs["seed"].tolist() == [0, 0, 0, 1, 1, 1]
    assert runs["certificate"].nunique() == 6
    assert (runs["test error"] < runs["certificate"]).all()
