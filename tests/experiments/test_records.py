"""The experiment on picked rows, on small made-up images."""

import jax
import numpy as np
import pytest

import digits
import patches
import records
from labelled import read_rows, write_rows

RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=600)
BARS = np.arange(28)[:, None] // 9 == LABELS[:, None, None]
PIXELS = (RNG.integers(60, size=(600, 28, 28)) + 190 * BARS).astype(np.uint8)


def test_the_mirror_kernel_is_the_mean_over_an_image_and_its_mirror():
    rows, centres = RNG.normal(size=(2, 5, 4)).astype("f")
    kernels = [
        1 / (1 + ((rows[:, None] - x) ** 2).sum(2)) for x in (centres, centres * [1, 1, -1, -1])
    ]
    np.testing.assert_allclose(patches.mirror_kernel(rows, centres), np.mean(kernels, 0), 1e-4)


def test_a_warp_keeps_most_of_an_image():
    change = abs(digits.warped(jax.random.key(0), PIXELS[:20]) - PIXELS[:20]).mean()
    assert 1 < change < abs(PIXELS[:20] - 1.0 * PIXELS[20:40]).mean()


@pytest.mark.slow
def test_a_line_of_results_is_added_or_replaced(tmp_path, monkeypatch):
    write_rows(tmp_path / "bars.npz", (PIXELS, LABELS), (PIXELS[:50], LABELS[:50]))
    np.testing.assert_equal(read_rows(tmp_path / "bars.npz")[0], (PIXELS, LABELS))
    page = tmp_path / "records.md"
    page.write_text("|---|\n| bars | old |\n| other | kept |\n")
    options = ["bars", "kernel", tmp_path / "bars.npz", "--seeds=1", f"--out={page}"]
    monkeypatch.setattr("sys.argv", ["records.py", *map(str, options)])
    records.main()
    ours, other = page.read_text("utf-8").splitlines()[-2:]
    assert other == "| other | kept |"
    assert float(ours.split("|")[4].split()[0]) < 0.1
