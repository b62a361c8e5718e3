"""The measurement of the doubts runs, and its tables are what they are called."""

import pytest

import doubts


@pytest.mark.slow
def test_one_seed_gives_both_directions(tmp_path):
    doubts.main(["--seeds", "1", "--out", str(tmp_path)])
    rows = [line.split("|") for line in (tmp_path / "doubts.md").read_text().splitlines()]
    passed, caught = (float(row[2]) for row in rows if len(row) > 2 and row[1].strip() == "all")
    assert min(passed, caught) > 0.7
