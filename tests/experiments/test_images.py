"""The experiments on images, language models and annealing, on small made-up data."""

import gzip
import json

import jax
import numpy as np
import pandas as pd
import pytest

import annealing
import images
import language_models

RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=600).astype(np.uint8)
BARS = np.arange(28)[:, None] // 9 == LABELS[:, None, None]
PIXELS = (RNG.integers(60, size=(600, 28, 28)) + 190 * BARS).astype(np.uint8)


@pytest.fixture
def archive(tmp_path):
    np.savez(
        tmp_path / "bars.npz",
        x_train=PIXELS,
        y_train=LABELS,
        x_test=PIXELS[:50],
        y_test=LABELS[:50],
    )
    return tmp_path / "bars.npz"


def test_idx_files_give_the_rows_of_an_npz(archive, tmp_path):
    for name, array in [("images-idx3", PIXELS), ("labels-idx1", LABELS)]:
        for part, rows, pack in [("train", array, gzip.compress), ("t10k", array[:50], bytes)]:
            header = bytes([0, 0, 8, rows.ndim]) + np.array(rows.shape, ">u4").tobytes()
            (tmp_path / f"{part}-{name}-ubyte").write_bytes(pack(header + rows.tobytes()))
    np.testing.assert_equal(images.read_rows(tmp_path), images.read_rows(archive))


def test_bad_data_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit):
        images.main([str(tmp_path)])
    assert "no file named train-images" in capsys.readouterr().err


@pytest.mark.slow
def test_the_linear_model_is_certified(archive, tmp_path, monkeypatch):
    cases = images.small_cases
    monkeypatch.setattr(images, "small_cases", lambda *rows: dict([*cases(*rows).items()][:1]))
    images.main([str(archive), "--seeds=1", "--steps=400", f"--out={tmp_path}"])
    cells = (tmp_path / "posteriors_small.md").read_text("utf-8").splitlines()[-1].split("|")
    bound, sample_error = map(float, cells[2:4])
    assert sample_error < bound < 0.4


def test_the_large_model_gives_ten_scores():
    models, key = images.models, jax.random.key(0)
    assert models.dense(models.dense_prior(key).mean, PIXELS[:2]).shape == (2, 10)


@pytest.mark.slow
def test_a_good_language_model_is_found(tmp_path, capsys):
    for model, error in enumerate([0.02, 0.6, 0.6, 0.6, 0.6]):
        with (tmp_path / f"analysis_math500_{model}.jsonl").open("w") as file:
            for number, is_wrong in enumerate(RNG.random(300) < error):
                said = [[str(number + is_wrong), 99], ["", 99]]
                line = {"problem_num": number, "gold_answer": str(number), "all_answers": said}
                print(json.dumps(line), file=file)
    language_models.main([str(tmp_path), "--samples=2", f"--out={tmp_path}"])
    plain, best = (line.split() for line in capsys.readouterr().out.splitlines()[3:5])
    assert float(best[-2]) < 0.1 < float(plain[-2])


@pytest.mark.slow
def test_annealing_reports_both_bounds(tmp_path):
    table = pd.DataFrame(RNG.normal(size=(600, 2)), columns=["a", "b"]).eval("label = a > b")
    table.to_csv(tmp_path / "plane.csv", index=False)
    # The default number of steps is needed, since shorter runs are loose for some seeds.
    annealing.main([f"--data={tmp_path}", "--seeds=1", f"--out={tmp_path}"])
    cells = (tmp_path / "annealing.md").read_text("utf-8").splitlines()[-1].split("|")
    assert max(map(float, cells[2:4])) < 0.2
