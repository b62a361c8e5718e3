import jax
import numpy as np
import pandas as pd
import pytest

import study
import study_trial


@pytest.mark.slow
def test_a_small_study_writes_its_results_and_resumes(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.integers(4, size=200), "colour": rng.choice(["a", "b"], 200)})
    table.assign(label=table["size"].clip(1)).to_csv(tmp_path / "=$x_$.csv", index=False)
    out = tmp_path / "out"
    monkeypatch.setattr("sys.argv", ["study.py", f"--data={tmp_path}", f"--out={out}", "--seeds=1"])
    study.main()
    first = pd.read_csv(out / "results.csv")
    assert set(first.table) == {"'=$x_$"}
    assert first.query("part == 'methods'").method.nunique() == 7
    assert (first.test_error <= first.certificate).all()
    assert len(list(out.glob("*.png"))) == 5
    assert "| random forest " in (out / "study.md").read_text("utf-8")

    saved = {path: path.stat().st_ino for path in out.rglob("chunk-*")}
    study.main()
    assert len(saved) == 2
    assert saved == {path: path.stat().st_ino for path in out.rglob("chunk-*")}
    pd.testing.assert_frame_equal(pd.read_csv(out / "results.csv"), first)


def test_each_seed_has_its_own_split_and_stumps_that_never_saw_its_sample():
    values = np.arange(80.0)
    table = study.prepare(np.c_[values % 2, values], values % 3, 80)

    @jax.jit
    def pool(key, table):
        aside, sample, test = study_trial.split(key, table)
        rows = [part.numbers[:, 0] for part in (aside, sample, test)]
        return rows, study_trial.stumps(aside, aside)[0], study_trial.stumps(aside, table)[0]

    (rows, on_aside, outputs), (_, _, others) = (pool(jax.random.key(i), table) for i in (0, 1))
    assert list(map(len, rows)) == [6, 54, 20]
    np.testing.assert_array_equal(np.sort(np.concatenate(rows)), values)
    assert outputs.shape == (80, 2 + 2 * study_trial.N_CUTS)
    assert (outputs != others).any()
    moved = table._replace(numbers=np.where(np.isin(table.numbers, rows[0]), table.numbers, 1e3))
    np.testing.assert_array_equal(pool(jax.random.key(0), moved)[1], on_aside)
